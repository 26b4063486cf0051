"""``evaluate``: what a user's own log says about target policies."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import joblib
import numpy as np
import pandas as pd
from annotated_types import Interval

from opebench.core import checks
from opebench.core.errors import FitWarning, InputError, RowError
from opebench.core.log import Log
from opebench.core.method import Request
from opebench.core.plugins import load_plugins
from opebench.core.sample import Sample, Source
from opebench.core.settings import Setting
from opebench.estimators.apply import ORACLE, parse_estimators, selector_of
from opebench.estimators.intervals import Bounds, assumed_range
from opebench.experiments.assessment import Assessment
from opebench.experiments.cells import SEED
from opebench.experiments.evaluation import Evaluation
from opebench.experiments.fingerprint import fingerprint, log_digest, table_digest
from opebench.experiments.isolation import isolated
from opebench.experiments.policy_targets import load_policies
from opebench.experiments.sources import by_name, read_with_targets
from opebench.experiments.store import Key, Outcome, check_folder, open_store
from opebench.io.obp import at_positions
from opebench.models.external import resolve_model
from opebench.models.fitted import FittedModels

LEVEL = Setting("level", Annotated[float, Interval(ge=0.5, le=0.9999)], 0.95)
MIN_PROPENSITY = Setting("min_propensity", Annotated[float, Interval(ge=1e-12, le=1)], None)
PROPENSITIES = Setting("propensities", Literal["logged", "estimated"], None)


def evaluate(
    log: Log | Mapping[str, Any] | pd.DataFrame | str | Path,
    target: Any = None,
    estimators: str | Iterable[Any] | None = None,
    *,
    target_action: Any = None,
    target_prob: Any = None,
    target_policy: str | Path | Iterable[str | Path] = (),
    reward_range: str | Sequence[float] | None = None,
    min_propensity: float | None = None,
    level: float = LEVEL.default,
    propensities: Literal["logged", "estimated"] | None = None,
    reward_model: Any = None,
    logging_model: Any = None,
    seed: int = SEED.default,
    out: str | Path | None = None,
    plugins: Iterable[str | Path] = (),
    **columns: Any,
) -> Evaluation:
    """Estimate the value of target policies. Input is checked now, and results are lazy.

    Args:
        log: A `Log`, obp's ``bandit_feedback`` dict, a DataFrame or a file.
        target: A (rows, actions) array or DataFrame of probabilities, obp's ``action_dist``, a
            function from a block of contexts to such an array, a trained policy, or the name of
            a policy of the zoo or of a learner. For several targets, a dict of these by name.
        estimators: The first gives the headline value. By default ``auto`` and a few rivals.
        target_action: The action that a deterministic target takes in each row, or its column.
        target_prob: A target's probability of each row's logged action, or its column.
        target_policy: Folders in which `learn` saved policies.
        reward_range: The lowest and highest reward that is possible.
        min_propensity: The lowest probability that logging gives any action that a target takes.
        level: The intervals' confidence level.
        propensities: By default "logged" if the log has them, and else "estimated".
        reward_model: A scikit-learn model, or (rows, actions) predictions.
        logging_model: A scikit-learn classifier, which is cross-fitted.
        seed: Decides the folds.
        out: A folder in which to keep the result.
        plugins: Python files that register estimators.
        columns: For a file or a DataFrame, the names of its columns: ``action``, ``reward``,
            ``propensity``, ``context``, ``group``, ``position``, and the prefix ``target_probs``.
    """
    arguments = dict(locals())
    with isolated():
        load_plugins(plugins)
    methods = None if estimators is None else parse_estimators(estimators)
    if oracles := [method.label for method in methods or () if selector_of(method) == ORACLE]:
        raise InputError(f"{oracles[0]} needs the true value, which only `run` knows")
    level, seed = LEVEL.read(level), SEED.read(seed)
    floor, asked = MIN_PROPENSITY.read(min_propensity), PROPENSITIES.read(propensities)
    stated = None if reward_range is None else _read_range(reward_range)
    if out is not None:
        check_folder(out)

    given = by_name(target) | load_policies(target_policy)
    by_row = {"target_action": target_action, "target_prob": target_prob}
    data = read_with_targets(log, given, by_row, columns, seed)
    source: Source = asked or ("estimated" if data.log.propensity is None else "logged")
    try:
        _check_limits(data.log, stated, floor if source == "logged" else None)
    except RowError as error:
        if isinstance(log, Log | Mapping):
            raise
        where = f"data row {error.row + 1}, column {columns.get(error.field) or error.field!r}"
        raise InputError(f"{where}: {error.problem}") from None
    models = _models(data.log, reward_model, logging_model, seed)
    samples = {name: Sample(data.log, each, models, source) for name, each in data.targets.items()}
    chosen = {name: methods or _default_methods(sample) for name, sample in samples.items()}
    for name, sample in samples.items():
        for method in chosen[name]:
            method.check(sample, "this log" if len(samples) == 1 else f"this log with {name}")

    limits, notes = stated or assumed_range(data.log.reward), list(data.notes)
    if stated is None and not np.isin(data.log.reward, (0, 1)).all():
        notes.append(
            f"Rewards were assumed to lie between {limits[0]:g} and {limits[1]:g}. "
            "If others are possible, give --reward-range."
        )
    assessment = Assessment(samples, chosen, limits, level, floor or 0, notes)
    if out is not None:
        _store(assessment, models, out, arguments)
    return Evaluation(assessment.plan, partial(_with_warnings, assessment, set()))


def _with_warnings(assessment: Assessment, said: set[str], key: Key) -> Outcome:
    """A flawed fit must reach even the user who reads nothing but the value."""
    outcome = assessment.outcome(key)
    for message in sorted(set(outcome["fit_warnings"]) - said):
        said.add(message)
        warnings.warn(message, FitWarning, stacklevel=2)
    return outcome


def _read_range(given: str | Sequence[float]) -> Bounds:
    try:
        low, high = map(float, given.split(",") if isinstance(given, str) else given)
    except TypeError, ValueError:
        low = high = np.nan
    if not -np.inf < low < high < np.inf:
        raise InputError(f"the reward range must be two rising numbers, as in 1,5, not {given}")
    return low, high


def _check_limits(log: Log, limits: Bounds | None, floor: float | None) -> None:
    reward, propensity = log.reward, log.propensity
    if limits is not None:
        checks.refuse(
            "reward",
            (reward < limits[0]) | (reward > limits[1]),
            lambda row: f"{reward[row]:g} is outside the reward range {limits[0]:g},{limits[1]:g}",
        )
    if floor is not None and propensity is not None:
        checks.refuse(
            "propensity",
            propensity < floor * 0.99,  # allowing for rounding
            lambda row: f"{propensity[row]:g} is below the minimum propensity {floor:g}",
        )


def _models(log: Log, reward_model: Any, logging_model: Any, seed: int) -> FittedModels:
    if isinstance(reward_model, np.ndarray):
        reward_model = at_positions("reward_model", reward_model, log.position)
        reward_model = checks.snapshot(np.asarray(reward_model, float))
        if reward_model.shape != (shape := (log.n_contexts, log.n_actions)):
            raise InputError(f"reward_model has shape {reward_model.shape}, but needs {shape}")
        finite = np.isfinite(reward_model).all(axis=1)
        checks.refuse("reward_model", ~finite, lambda _: "a prediction is NaN or infinite")
    elif reward_model is not None:
        reward_model = resolve_model("reward model", reward_model)
    if logging_model is None:
        return FittedModels(log, seed, "same", reward_model=reward_model, adapt=True)
    own = resolve_model("logging model", logging_model)
    return FittedModels(log, seed, "cross", logging_model=own, reward_model=reward_model)


def _default_methods(sample: Sample) -> list[Request]:
    weighting = ["ips"] if sample.source == "logged" else ["bips", "uips"]
    with_model = ["dm", "sndr"] if sample.target.policy else []
    return parse_estimators(["auto", *weighting, "snips", *with_model])


def _store(
    assessment: Assessment, models: FittedModels, out: str | Path, arguments: Mapping[str, Any]
) -> None:
    log, sample = models.log, next(iter(assessment.samples.values()))
    identity = {
        "targets": sorted(assessment.samples),
        "data": log_digest(log),
        "target probabilities": [_digest(each) for _, each in sorted(assessment.samples.items())],
        "seed": models.seed,
        "propensities": sample.source,
        "reward range": list(map(str, assessment.reward_range)),
        "level": assessment.level,
        "minimum propensity": assessment.min_propensity,
    }
    codes = {label: fingerprint(*code) for label, code in assessment.code.items()}
    meta = {
        "command": "evaluate",
        "arguments": arguments,
        "identity": identity,
        "basis": fingerprint(models.reward_model, models.logging_model),
        "plan": assessment.plan,
    }
    with open_store(out, meta, codes, trials=1) as store:
        stored = store.read()
        assessment.known.update({k: each for k, each in stored.outcomes.items() if stored.done(k)})
        for key in assessment.parts():
            store.save([(key, assessment.outcome(key))])


def _digest(sample: Sample) -> str:
    table = sample.target.policy
    return (
        str(joblib.hash(sample.target_prob))
        if table is None
        else table_digest(sample.log, table.prob)
    )
