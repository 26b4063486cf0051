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

from opebench.core.continuous import ContinuousLog
from opebench.core.errors import InputError
from opebench.core.log import Log
from opebench.core.method import Method
from opebench.core.needs import NEEDS, Need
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

_WITHOUT_PROPENSITIES = ("DirectMethod", "ReplayMethod")

NEEDS["embedding-probs"] = Need(
    "the embedding's distribution (p_e_a). Without it, obp's own code fails on a current "
    "scikit-learn, whose OneHotEncoder has no argument 'sparse'. Our mips does without",
    lambda sample: sample.log.embedding_probs is not None,
)

_predictions: WeakKeyDictionary[Log, dict[tuple[str, int], np.ndarray]] = WeakKeyDictionary()


def adapt(instance: Any) -> Method:
    """Wrap an estimator object of obp's. It is given our reward model's predictions."""
    kind = type(instance).__name__
    if kind.startswith(("Slate", "SelfNormalizedSlate", "MultiLoggers", "Balanced")):
        raise InputError(f"obp's {kind} cannot be a row of our tables. docs/obp.md names our own")
    method = _declare(instance.estimator_name, partial(_given, instance), kind)
    if hasattr(instance, "bandwidth"):
        return replace(method, needs=("obp", "target-number"))
    if hasattr(instance, "pi_a_x_e_estimator"):
        return replace(method, needs=(*method.needs, "all-propensities", "embedding-probs"))
    return method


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
    inputs = {"reward": log.reward.copy()}
    if sample.target.policy is not None and isinstance(log, ContinuousLog):
        chosen = sample.target.policy.support(log.context_index)[0]
        inputs["action_by_behavior_policy"] = log.action.copy()
        inputs["action_by_evaluation_policy"] = np.array(chosen).ravel()
    else:
        inputs["action"] = log.action.copy()
        inputs["action_dist"] = sample.cached(
            "obp's action_dist", lambda: dense(log, sample.policy.prob)
        )
    if hasattr(instance, "pi_a_x_e_estimator"):
        assert log.embedding is not None
        assert log.embedding_probs is not None
        inputs["action_embed"] = log.embedding.copy()
        inputs["p_e_a"] = log.embedding_probs.swapaxes(1, 2).copy()
        inputs["pi_b"] = dense(log, sample.models.logging(sample.source).table)
    elif kind not in _WITHOUT_PROPENSITIES:
        inputs["pscore"] = inputs["estimated_pscore"] = sample.propensity.copy()
    if "InverseProbability" not in kind and kind != "ReplayMethod":
        inputs["estimated_rewards_by_reg_model"] = _predict(sample, model)
    return float(instance.estimate_policy_value(**inputs))


def _predict(sample: Sample, model: Model) -> np.ndarray:
    log, seed = sample.log, sample.models.seed
    if isinstance(log, ContinuousLog):
        return sample.q_target.copy()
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
        propensities="none" if kind in _WITHOUT_PROPENSITIES else None,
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
