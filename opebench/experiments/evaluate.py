"""``evaluate``: what a user's own log says about target policies."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from opebench.core import checks
from opebench.core.errors import FitWarning, InputError, RowError
from opebench.core.log import Log
from opebench.core.method import Method, Request
from opebench.core.overlap import Overlap, find_overlap, row_fingerprints
from opebench.core.plugins import load_plugins
from opebench.core.policy import Target
from opebench.core.sample import Sample, Source
from opebench.datasets.downloads import data_folder
from opebench.estimators.apply import ORACLE, parse_estimators, selector_of
from opebench.estimators.limits import Limits
from opebench.experiments.assessment import ASSESSMENT, assess
from opebench.experiments.config import EvaluateConfig, RunConfig
from opebench.experiments.estimation import estimator_outcome
from opebench.experiments.evaluation import Evaluation
from opebench.experiments.fingerprint import log_digest, table_digest, value_digest
from opebench.experiments.isolation import isolated
from opebench.experiments.options import documents
from opebench.experiments.outcomes import MethodId, Outcome
from opebench.experiments.parallel import Pool
from opebench.experiments.runner import method_id, run_scenarios
from opebench.experiments.store import check_folder
from opebench.io.columns import fold
from opebench.io.logs import LoggedData
from opebench.io.obp import at_positions
from opebench.models.external import resolve_model
from opebench.policies.saved import TrainedPolicy
from opebench.targets.policies import load_policies
from opebench.targets.resolve import by_name, read_with_targets
from opebench.verdicts.audit import Audit

MIN_UNSEEN_ROWS = 100


@documents(EvaluateConfig)
def evaluate(
    log: Log | Mapping[str, Any] | pd.DataFrame | str | Path,
    target: Any = None,
    estimators: str | Iterable[Any] | None = None,
    **options: Any,
) -> Evaluation:
    """Estimate the value of target policies from a log, and compare each with the logging policy.

    Args:
        log: A `Log`, obp's ``bandit_feedback`` dict, a DataFrame or a file.
        target: A (rows, actions) array or DataFrame of probabilities, obp's ``action_dist``, a
            function from a block of contexts to such an array, a trained policy, or the name of
            a policy of the zoo or of a learner. For several targets, a dict of these by name.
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

    data, given, source = read_own_log(config)
    try:
        limits = Limits.of(
            data.log, config.reward_range, config.min_propensity, config.level, source == "logged"
        )
    except RowError as error:
        if isinstance(log, Log | Mapping):
            raise
        column = config.columns.get(error.field) or error.field
        raise InputError(f"data row {error.row + 1}, column {column!r}: {error.problem}") from None
    whole, scenarios = audit_of(data.log, source, config), []
    for name, each in data.targets.items():
        audit, notes, doubts = whole, data.notes, []
        if isinstance(policy := given.get(name), TrainedPolicy) and (
            unseen := _unseen_rows(policy, data.log)
        ):
            if len(unseen.fresh) < MIN_UNSEEN_ROWS or isinstance(config.reward_model, np.ndarray):
                doubts.append(
                    f"{name} was trained on this log, with {unseen.count:,} of its {data.log.n:,} "
                    "rows, so its value here is too high. Evaluate it on a later log."
                )
            else:
                part, each = _on_rows(data.log, each, unseen.fresh)
                audit = audit_of(part, source, config)
                notes = [*notes, f"{name} is scored on the {part.n:,} rows that did not train it."]
        sample = audit.sample(each)
        chosen = methods or _default_methods(sample)
        for method in chosen:
            method.check(sample, "this log" if len(data.targets) == 1 else f"this log with {name}")
        scenarios.append(TargetScenario(name, sample, audit, chosen, limits, notes, doubts))

    stored = run_scenarios(config, scenarios, trials=1, pool=Pool(workers=1))
    # A flawed fit must reach even the user who reads nothing but the value.
    for text in dict.fromkeys(x for each in stored.outcomes.values() for x in each.warnings):
        warnings.warn(text, FitWarning, stacklevel=2)
    return Evaluation(stored)


@dataclass(frozen=True, eq=False)
class TargetScenario:
    """A cell of ``evaluate``: one target on the user's log, which is its only trial."""

    key: str
    sample: Sample
    audit: Audit
    estimators: Sequence[Request]
    limits: Limits
    notes: Sequence[str] = ()
    doubts: Sequence[str] = ()
    """Reasons to give no verdict that only the caller knows."""
    draw_key: None = None

    @property
    def methods(self) -> list[Request]:
        """The estimators, and the assessment, which is out of date once they change."""
        labels = {"estimators": [method.label for method in self.estimators]}
        method = Method("assessment", ASSESSMENT.label, assess, {})
        return [*self.estimators, Request(ASSESSMENT.label, method, labels)]

    @property
    def about(self) -> dict[str, Any]:
        log = self.sample.log
        return {
            "estimators": [method.label for method in self.estimators],
            "rows": log.n,
            "actions": log.n_actions,
            "groups": None if log.group is None else int(log.group.max()) + 1,
            "propensities": self.sample.source,
            "logging_fit": self.audit.models.logging_fit,
            "reward_range": list(self.limits.reward_range),
            "level": self.limits.level,
            "notes": [*self.notes, *self.audit.notes, *self.limits.notes],
        }

    def identity(self) -> dict[str, Any]:
        return {
            "targets": self.key,
            **sample_identity(self.sample),
            "reward range": " to ".join(map(str, self.limits.reward_range)),
            "level": self.limits.level,
            "minimum propensity": self.limits.min_propensity,
        }

    def code(self) -> dict[str, Any]:
        return {"": [self.audit.models.reward_model, self.audit.models.logging_model]}

    def batches(self, methods: Sequence[Request], workers: int) -> list[Sequence[Request]]:
        return [methods]

    def draw(self, seed: int, trial: int) -> None:
        """Draw nothing, since the log is given."""

    def score(self, drawn: None, methods: Sequence[Request]) -> dict[MethodId, Outcome]:
        """Score all the methods if any is missing, since the assessment reads every estimate."""
        estimates = {
            method.label: estimator_outcome(method, self.sample, fatal=(InputError,))
            for method in self.estimators
        }
        return {
            **{method_id(method): estimates[method.label] for method in self.estimators},
            ASSESSMENT: assess(
                self.sample, self.audit, self.limits, self.estimators, estimates, self.doubts
            ),
        }


def read_own_log(config: EvaluateConfig | RunConfig) -> tuple[LoggedData, dict[str, Any], Source]:
    """Return the log with its targets, those targets as they were given, and the propensities."""
    given = by_name(config.target) | load_policies(config.target_policy)
    by_row = {"target_action": config.target_action, "target_prob": config.target_prob}
    with isolated():
        data = read_with_targets(_located(config), given, by_row, config.columns, config.seed)
    source: Source = config.propensities or (
        "estimated" if data.log.propensity is None else "logged"
    )
    return data, given, source


def sample_identity(sample: Sample) -> dict[str, Any]:
    """Return what a stored run must share with a user's log and target to be resumed."""
    log, policy = sample.log, sample.target.policy
    probs = table_digest(log, policy.prob) if policy else value_digest(sample.target_prob)
    return {"data": log_digest(log), "target probabilities": probs, "propensities": sample.source}


def _located(config: EvaluateConfig | RunConfig) -> Any:
    """Look in the data folder for a log's file that is not where its path says."""
    log, folder = config.log, data_folder(config.data_dir)
    if folder and isinstance(log, str | Path) and not Path(log).exists():
        return folder / log if (folder / log).exists() else log
    return log


def _unseen_rows(policy: TrainedPolicy, log: Log) -> Overlap | None:
    """Return the rows of a log that did not train a policy, or None if that is all of them."""
    if (training := policy.training_rows) is None:  # format 1 has only a digest
        is_same = policy.about.get("data", "").startswith(log_digest(log))
        return Overlap(log.n, np.zeros(0, np.intp)) if is_same else None
    read = set(map(fold, policy.schema.columns))
    columns = [str(name) for name in pd.DataFrame(log.context) if fold(str(name)) in read]
    return find_overlap(training, row_fingerprints(log, columns))


def _on_rows(log: Log, target: Target, rows: np.ndarray) -> tuple[Log, Target]:
    """Keep only some rows of a log, and of a target on it."""
    part, contexts, policy = log.take(rows).per_row(), log.context_index[rows], target.policy
    assert policy is not None
    return part, Target.of(lambda some: policy.prob(contexts[some]), part.space)


def audit_of(log: Log, source: Source, config: EvaluateConfig | RunConfig) -> Audit:
    """Prepare a user's log, with any models of their own."""
    reward_model = config.reward_model
    if isinstance(reward_model, np.ndarray):
        reward_model = np.asarray(at_positions("reward_model", reward_model, log.position), float)
        if reward_model.shape != (shape := (log.n_contexts, log.n_actions)):
            raise InputError(f"reward_model has shape {reward_model.shape}, but needs {shape}")
        finite = np.isfinite(reward_model).all(axis=1)
        checks.refuse("reward_model", ~finite, lambda _: "a prediction is NaN or infinite")
    elif reward_model is not None:
        reward_model = resolve_model("reward model", reward_model)
    logging_model = config.logging_model
    if logging_model is not None:
        logging_model = resolve_model("logging model", logging_model)
    return Audit.of(log, source, config.seed, reward_model, logging_model)


def _default_methods(sample: Sample) -> list[Request]:
    weighting = ["ips"] if sample.source == "logged" else ["bips", "uips"]
    with_model = ["dm", "sndr"] if sample.target.policy else []
    return parse_estimators(["auto", *weighting, "snips", *with_model])
