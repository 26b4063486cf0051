"""Open Bandit Pipeline's own estimators, as rows of our tables."""

import logging
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from typing import Any, Literal
from weakref import WeakKeyDictionary

import numpy as np
lazy from sklearn import ensemble, linear_model

from opebench.core.log import Log
from opebench.core.method import Method
from opebench.core.sample import Sample
from opebench.core.settings import settings_of
from opebench.estimators.registry import ESTIMATORS
from opebench.io.obp import MAX_DENSE_CELLS, dense, to_obp

Model = Literal["logistic", "boosting", "ours"]
"""obp's cross-fitted ``RegressionModel`` around one of scikit-learn's, or our own predictions."""

Tuning = Literal["slope", "mse"]

THRESHOLDS = [1, 5, 10, 50, 100, 500, 1000, 5000, 10_000, np.inf]
MIXTURES = [1e-4, 5e-4, 1e-3, 5e-3, 0.01, 0.05, 0.1, 0.5, 1.0]

_CLASSES: dict[str, tuple[str, list[float] | None]] = {
    "ipw": ("InverseProbabilityWeighting", None),
    "snipw": ("SelfNormalizedInverseProbabilityWeighting", None),
    "dm": ("DirectMethod", None),
    "dr": ("DoublyRobust", None),
    "sndr": ("SelfNormalizedDoublyRobust", None),
    "clipped-ipw": ("InverseProbabilityWeightingTuning", THRESHOLDS),
    "clipped-dr": ("DoublyRobustTuning", THRESHOLDS),
    "switch-dr": ("SwitchDoublyRobustTuning", THRESHOLDS),
    "dros": ("DoublyRobustWithShrinkageTuning", THRESHOLDS),
    "sg-ipw": ("SubGaussianInverseProbabilityWeightingTuning", MIXTURES),
    "sg-dr": ("SubGaussianDoublyRobustTuning", MIXTURES),
}

_predictions: WeakKeyDictionary[Log, dict[tuple[str, int], np.ndarray]] = WeakKeyDictionary()


def adapt(instance: Any) -> Method:
    """Wrap an estimator object of obp's. It is given our reward model's predictions."""
    return _declare(instance.estimator_name, partial(_given, instance), type(instance).__name__)


def _given(instance: Any, sample: Sample) -> float:
    # obp's tuners remember their first choice, so each log gets a fresh copy.
    return _estimate(deepcopy(instance), sample, "ours")


def _built_in(
    name: str, sample: Sample, model: Model = "logistic", tuning: Tuning = "slope"
) -> float:
    kind, lambdas = _CLASSES[name]
    options = {} if lambdas is None else {"lambdas": list(lambdas), "tuning_method": tuning}
    return _estimate(getattr(_ope(), kind)(**options), sample, model)


def _estimate(instance: Any, sample: Sample, model: Model) -> float:
    log, kind = sample.log, type(instance).__name__
    inputs = {
        "reward": log.reward.copy(),
        "action": log.action.copy(),
        "action_dist": sample.cached("obp's action_dist", lambda: dense(log, sample.policy.prob)),
    }
    if kind != "DirectMethod":
        inputs["pscore"] = inputs["estimated_pscore"] = sample.propensity.copy()
    if "InverseProbability" not in kind:
        inputs["estimated_rewards_by_reg_model"] = _predict(sample, model)
    return float(instance.estimate_policy_value(**inputs))


def _predict(sample: Sample, model: Model) -> np.ndarray:
    log, seed = sample.log, sample.models.seed
    if model == "ours":
        return sample.cached("obp's rewards", lambda: dense(log, sample.models.reward().table))
    known = _predictions.setdefault(log, {})
    if (model, seed) not in known:
        feedback = to_obp(log)
        regression = _ope().RegressionModel(_regressor(model, log, seed), log.n_actions)
        known[model, seed] = regression.fit_predict(
            feedback["context"], log.action, log.reward, n_folds=3, random_state=seed
        )
    return known[model, seed]


def _regressor(model: Model, log: Log, seed: int) -> Any:
    binary = np.isin(log.reward, (0, 1)).all()
    if model == "logistic":
        return linear_model.LogisticRegression(max_iter=1000) if binary else linear_model.Ridge()
    boosting = (
        ensemble.HistGradientBoostingClassifier
        if binary
        else ensemble.HistGradientBoostingRegressor
    )
    return boosting(random_state=seed)


@cache
def _ope() -> Any:
    """Import obp, and undo what its import does to the root logger."""
    root = logging.getLogger()
    level, handlers = root.level, list(root.handlers)
    ope = import_module("obp.ope")
    root.setLevel(level)
    root.handlers[:] = handlers
    return ope


def _declare(name: str, function: Callable[..., float], kind: str) -> Method:
    return Method(
        kind="estimator",
        name=f"obp-{name}".lower(),
        function=function,
        params=settings_of(function, skip=1),
        propensities="none" if kind == "DirectMethod" else None,
        needs=("obp", "catalogue", "all-target-probs"),
        max_cells=MAX_DENSE_CELLS,
        source="Saito et al. 2021",
        doc=f"obp's {kind}.",
    )


def _register() -> None:
    for name, (kind, lambdas) in _CLASSES.items():
        unused = ["model"] * ("InverseProbability" in kind) + ["tuning"] * (lambdas is None)
        params = {k: v for k, v in settings_of(_built_in, skip=2).items() if k not in unused}
        row = replace(_declare(name, partial(_built_in, name), kind), params=params)
        ESTIMATORS.add({row.name: row}, __name__)


_register()
