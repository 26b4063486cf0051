"""``evaluate``: what a user's own log says about target policies."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from opebench.core import checks
from opebench.core.candidates import CandidateLog
from opebench.core.errors import FitWarning, InputError, RowError
from opebench.core.log import Log
from opebench.core.method import Request
from opebench.core.overlap import Overlap
from opebench.core.plugins import load_plugins
from opebench.core.sample import Source
from opebench.datasets.downloads import data_folder
from opebench.estimators.apply import ORACLE, check_methods, parse_estimators, selector_of
from opebench.estimators.limits import Limits
from opebench.experiments.assessment import Comparison
from opebench.experiments.config import EvaluateConfig, LearnConfig, RunConfig
from opebench.experiments.counts import unmerged
from opebench.experiments.evaluation import Evaluation
from opebench.experiments.isolation import isolated
from opebench.experiments.log_options import LogOptions
from opebench.experiments.options import documents
from opebench.experiments.parallel import Pool
from opebench.experiments.runner import run_scenarios
from opebench.experiments.store import check_folder
from opebench.experiments.target_scenario import TargetScenario
from opebench.experiments.unseen import on_rows, unseen_rows
from opebench.io.builder import LoggedData
from opebench.io.obp import at_positions
from opebench.models.external import resolve_model
from opebench.policies.saved import TrainedPolicy
from opebench.targets.policies import load_policies
from opebench.targets.resolve import by_name, column_names, read_with_targets
from opebench.verdicts.audit import Audit, audit_log
from opebench.verdicts.breakdown import divide
from opebench.verdicts.stopping import allowing_for_learning

MIN_UNSEEN_ROWS = 100


@documents(EvaluateConfig)
def evaluate(
    log: Log | Mapping[str, Any] | pd.DataFrame | str | Path,
    target: Any = None,
    estimators: str | Iterable[Any] | None = None,
    **options: Any,
) -> Evaluation:
    """Estimate the value of target policies from a log, and compare each with a baseline.

    The baseline is by default the logging policy.

    Args:
        log: A `Log`, obp's ``bandit_feedback`` dict, a DataFrame or a file.
        target: ``"always:LABEL"``, a (rows, actions) array or DataFrame of probabilities, obp's
            ``action_dist``, a fitted scikit-learn model, a function of the DataFrame that returns
            actions or probabilities, a trained policy, or the name of a built-in policy or of a
            learner. For several targets, a dict of these by name.
        estimators: The first gives the headline value. By default ``auto`` and a few rivals.
        target_action: The action that a deterministic target takes in each row, or its column.
        target_prob: A target's probability of each row's logged action, or its column.
        reward_model: A scikit-learn model, its import path, or (rows, actions) predictions.
        options: The keywords below.

    Returns:
        The result, with the ``value``, ``interval`` and ``verdict`` of a single target, and a row
        for each target in ``targets``.
    """
    config = EvaluateConfig.read({"log": log, "target": target, "estimators": estimators} | options)
    with isolated():
        load_plugins(config.plugins)
    methods = None if config.estimators is None else parse_estimators(config.estimators)
    if oracles := [method.label for method in methods or () if selector_of(method) == ORACLE]:
        raise InputError(f"{oracles[0]} needs the true value, which only `run` knows")
    if config.out is not None:
        check_folder(config.out)

    own = read_own_log(config)
    rewards: Sequence[tuple[str | None, np.ndarray]]
    rewards = list(own.data.rewards.items()) or [(None, own.data.log.reward)]
    if len(rewards) > 1 and isinstance(config.reward_model, np.ndarray):
        raise InputError("reward_model holds the predictions of one reward. Evaluate each alone")
    count = len(rewards) * max(1, len(set(own.asked) - {own.baseline}))
    scenarios = [
        each
        for name, reward in rewards
        for each in _scenarios(config, own, own.data.log.with_reward(reward), name, methods, count)
    ]
    stored = run_scenarios(config, scenarios, trials=1, pool=Pool(workers=1))
    # A flawed fit must reach even the user who reads nothing but the value.
    for text in dict.fromkeys(x for each in stored.outcomes.values() for x in each.warnings):
        warnings.warn(text, FitWarning, stacklevel=2)
    return Evaluation(stored)


@dataclass(frozen=True, eq=False)
class OwnData:
    """A user's log and targets, as a command's options describe them."""

    data: LoggedData
    given: Mapping[str, Any]
    """The targets that are no columns, as they were given."""
    asked: Sequence[str]
    """The names of the targets, without a baseline that is not one of them."""
    baseline: str | None
    source: Source


def read_own_log(config: EvaluateConfig | RunConfig) -> OwnData:
    """Read the log, and make its targets and its baseline."""
    given = by_name(config.target) | load_policies(config.target_policy)
    by_row = {"target_action": config.target_action, "target_prob": config.target_prob}
    named = {*given, *config.target_probs, *config.target_scores}.union(
        *map(column_names, by_row.values()), by_row
    )
    with isolated():
        data, baseline = read_with_targets(
            located(config), given, by_row, config.columns, config.seed, config.baseline
        )
    asked = [name for name in data.targets if name != baseline or name in named]
    source: Source = config.propensities or (
        "estimated" if data.log.propensity is None else "logged"
    )
    return OwnData(unmerged(data), given, asked, baseline, source)


def _scenarios(
    config: EvaluateConfig,
    own: OwnData,
    log: Log,
    reward: str | None,
    methods: Sequence[Request] | None,
    count: int,
) -> Iterator[TargetScenario]:
    """Yield each target's scenario, for a log with one of the rewards."""
    limits, whole = limits_of(config, log, own.source, reward), audit_of(log, own.source, config)
    comparisons: dict[Audit, Comparison] = {}
    for name in own.asked:
        audit, notes, doubts = whole, own.data.notes, []
        targets = {x: own.data.targets[x] for x in (name, own.baseline) if x is not None}
        if (found := rows_to_score(own, list(targets))) is not None:
            trained, unseen = found
            if len(unseen.fresh) < MIN_UNSEEN_ROWS or isinstance(config.reward_model, np.ndarray):
                doubts.append(
                    f"{trained} was trained on this log, with {unseen.count:,} of its {log.n:,} "
                    f"{log.unit}, so its value here is too high. Evaluate it on a later log."
                )
            else:
                part, targets = on_rows(log, targets, unseen.fresh)
                audit, it = audit_of(part, own.source, config), "it" if trained == name else trained
                notes = [
                    *notes,
                    f"{name} is scored on the {part.n:,} {log.unit} that did not train {it}.",
                ]
        if audit not in comparisons:
            baseline = None if own.baseline is None else audit.sample(targets[own.baseline])
            parts = divide(audit.log.segment), divide(audit.log.time)
            comparisons[audit] = Comparison(baseline, own.baseline, *parts, count)
        comparison = comparisons[audit]
        sample = comparison.baseline if name == own.baseline else None
        sample = sample or audit.sample(targets[name])
        chosen = methods or parse_estimators(audit.default_estimators(sample))
        check_methods(chosen, sample, "this log" if count == 1 else f"this log with {name}")
        if comparison.baseline is not None:
            check_methods(chosen[:1], comparison.baseline, f"the baseline {own.baseline}")
        yield TargetScenario(name, sample, audit, chosen, limits, notes, doubts, comparison, reward)


def limits_of(config: LogOptions, log: Log, source: Source, reward: str | None) -> Limits:
    """Check a log against the stated limits. ``reward`` names its reward, if there are several."""
    stated = config.reward_range, config.min_propensity, config.level
    try:
        limits = Limits.of(log, *stated, source == "logged")
    except RowError as error:
        if isinstance(config.log, Log | Mapping):
            raise
        column = config.columns.get(error.field) or error.field
        column = reward if reward and error.field == "reward" else column
        row = error.row
        row = log.sets.source_row[log.chosen[row]] if isinstance(log, CandidateLog) else row
        raise InputError(f"data row {row + 1}, column {column!r}: {error.problem}") from None
    notes = [f"{reward}: {note}" if reward else note for note in limits.notes]
    return allowing_for_learning(replace(limits, notes=notes), log)


def rows_to_score(own: OwnData, names: Sequence[str]) -> tuple[str, Overlap] | None:
    """Name the policies that were trained on this log, and find the rows that trained none."""
    policies = {x: each for x in names if isinstance(each := own.given.get(x), TrainedPolicy)}
    found = {x: rows for x, each in policies.items() if (rows := unseen_rows(each, own.data.log))}
    if not found:
        return None
    fresh = reduce(np.intersect1d, (each.fresh for each in found.values()))
    return " or ".join(found), Overlap(max(each.count for each in found.values()), fresh)


def located(config: EvaluateConfig | RunConfig | LearnConfig) -> Any:
    """Look in the data folder for a log's file that is not where its path says."""
    log, folder = config.log, data_folder(config.data_dir)
    if folder and isinstance(log, str | Path) and not Path(log).exists():
        return folder / log if (folder / log).exists() else log
    return log


def audit_of(log: Log, source: Source, config: EvaluateConfig | RunConfig) -> Audit:
    """Prepare a user's log, with any models of their own."""
    reward_model = config.reward_model
    if isinstance(reward_model, np.ndarray) and isinstance(log, CandidateLog):
        reward_model = log.numbers_by_candidate("reward_model", reward_model)
    elif isinstance(reward_model, np.ndarray):
        reward_model = np.asarray(at_positions("reward_model", reward_model, log.position), float)
        if log.n_actions == 1:  # as with continuous actions, whose target has one prediction a row
            reward_model = reward_model.reshape(-1, 1)
        if reward_model.shape != (shape := (log.n_contexts, log.n_actions)):
            raise InputError(f"reward_model has shape {reward_model.shape}, but needs {shape}")
        finite = np.isfinite(reward_model).all(axis=1)
        checks.refuse("reward_model", ~finite, lambda _: "a prediction is NaN or infinite")
    elif reward_model is not None:
        reward_model = resolve_model("reward model", reward_model)
    logging_model = config.logging_model
    if logging_model is not None:
        logging_model = resolve_model("logging model", logging_model)
    return audit_log(log, source, config.seed, reward_model, logging_model)
