"""A user's own log as a scenario of ``learn``."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from annotated_types import Interval

from opebench.core.blocks import Index, blocks
from opebench.core.errors import InputError
from opebench.core.log import Log
from opebench.core.overlap import row_fingerprints
from opebench.core.policy import Deterministic, Target
from opebench.core.sample import Source
from opebench.estimators.apply import parse_estimators
from opebench.estimators.limits import Bounds, Limits
from opebench.experiments.config import EvaluateConfig, LearnConfig
from opebench.experiments.evaluation import Evaluation
from opebench.experiments.fingerprint import log_digest
from opebench.experiments.parallel import Pool
from opebench.experiments.runner import run_scenarios
from opebench.experiments.target_scenario import TargetScenario
from opebench.models.folds import assign_folds
from opebench.policies.holdout import LOG_VALIDATION, own_log_task, split
from opebench.policies.schema import Schema
from opebench.policies.task import Inputs, Policy, Task
from opebench.synthetic.learning import CrossFitted, Learning, LearningTrial
from opebench.synthetic.metrics import VALUE, Scores
from opebench.targets.resolve import read_source
from opebench.verdicts.audit import Audit
from opebench.verdicts.verdict import UNCLEAR, Judgement

FOLDS, LONG_LOG = 4, 20_000
"""A log of at least this many rows gets one fold fewer."""
MIN_UNITS = 24
WIDENING = 1.4
"""How much wider a cross-fitted interval is than that of a policy which is fixed in advance.

A row's noise reaches the estimate twice: in its own term, and through the policies that it trained
for the other folds. Where noise alone decides the policy, that can double the variance.
"""


@dataclass(frozen=True, eq=False)
class OwnLog:
    log: Log
    limits: Limits
    notes: Sequence[str]

    @classmethod
    def read(cls, config: LearnConfig) -> OwnLog:
        found = read_source(config.log, config.columns)
        _check_learnable(found.log)
        limits = Limits.of(found.log, config.reward_range, config.min_propensity, 0.95, logged=True)
        return cls(found.log, limits, [*found.notes, *limits.notes])

    @cached_property
    def data(self) -> str:
        return f"{log_digest(self.log)} {self.limits.reward_range} {self.limits.min_propensity}"


def _check_learnable(log: Log) -> None:
    if np.ptp(log.reward) == 0:
        raise InputError(f"every reward is {log.reward[0]:g}: there is nothing to learn")
    if np.ptp(log.action) == 0:
        raise InputError(
            f"every row has the action {log.actions[log.action[0]]}: there is nothing to compare "
            "it with. Log some other actions too"
        )
    kind = "groups" if log.group is not None else "rows" if log.n == log.n_contexts else "contexts"
    if (count := len(np.unique(log.context_index if log.group is None else log.group))) < MIN_UNITS:
        raise InputError(
            f"the log has {count} {kind}: too few to hold some out. Learning needs {MIN_UNITS}"
        )


@dataclass(frozen=True, kw_only=True)
class Logged(Learning[OwnLog]):
    """Your own log. Each learner's value is cross-fitted, and its policy is trained on all rows."""

    test: Annotated[
        float | None,
        Interval(ge=0.01, le=0.9),
        "Hold out this share of the log, and estimate the values on it alone.",
    ] = None
    user: Annotated[str | None, "A context column of users' ids, for two-tower."] = None
    propensities: Annotated[
        Literal["logged", "estimated"] | None, "By default logged, if the log has them."
    ] = None

    def world(self, data_dir: Path | None) -> OwnLog:
        raise InputError("name the log to learn from")

    def source(self, log: Log) -> Source:
        """Say where the log's propensities come from."""
        source = self.propensities or ("estimated" if log.propensity is None else "logged")
        if source == "logged" and log.propensity is None:
            raise InputError("propensities=logged, but the log has none. Name them (--propensity)")
        return source

    def make_trial(self, world: OwnLog, rng: np.random.Generator) -> LearningTrial:
        log, source = world.log, self.source(world.log)
        task_of = partial(own_log_task, source=source, user_column=self.user)
        seen, tested = log, log
        if self.test is not None:
            seen, tested = (log.select(x)[0] for x in split(log, [1 - self.test, self.test], rng))
        task, schema = task_of(seen, rng=rng)
        estimates = Estimates(Audit.of(tested, source, task.models.seed), world.limits)
        score: Callable[[Policy], Scores] | CrossFitted
        if self.test is None:
            folds = _Folds(log, task_of, task.models.seed)
            score = CrossFitted(lambda train: estimates.of(folds.target(train), WIDENING))
            note = (
                f"Values are cross-fitted: each learner was run {folds.count} more times, and each "
                "row is scored by the policy that did not see it. The saved policies saw all rows."
            )
        else:

            def score(policy: Policy) -> Scores:
                inputs = schema.inputs_of(tested)
                return estimates.of(Target.of(lambda x: policy.probs(inputs[x]), tested.space))

            note = f"Values are estimated on {tested.n:,} held-out rows."
        note += f" The logging policy's mean reward is {tested.reward.mean():.4g}."
        return LearningTrial(
            task,
            schema,
            score,
            LOG_VALIDATION,
            [note, *world.notes],
            training_rows=partial(row_fingerprints, seen),
        )


@dataclass(frozen=True, eq=False)
class _Folds:
    """The folds of a log, each with the task of learning from the others."""

    log: Log
    task_of: Callable[..., tuple[Task, Schema]]
    seed: int

    @property
    def count(self) -> int:
        return FOLDS if self.log.n < LONG_LOG else FOLDS - 1

    def target(self, train: Callable[[Task], Policy]) -> Target:
        """Return the target that acts on each fold as the policy from the other folds does."""
        log, fold, policies = self.log, self._fold, [train(task) for task, _ in self._tasks]
        place = pd.Series(fold).groupby(fold).cumcount().to_numpy()

        def probs(contexts: Index) -> np.ndarray:
            folds, places = fold[contexts], place[contexts]
            block = np.empty((len(folds), log.n_actions), np.float32)
            for k in np.unique(folds):
                block[folds == k] = policies[k].probs(self._tasks[k][1][places[folds == k]])
            return block

        choice = np.empty(log.n_contexts, np.intp)
        for contexts in blocks(log.n_contexts, log.n_actions):
            if (block := probs(contexts)).max(axis=1).min() < 1:
                return Target.of(probs, log.space)
            choice[contexts] = block.argmax(axis=1)
        return Target(Deterministic(choice, log.n_actions))  # which need not be scored again

    @cached_property
    def _fold(self) -> np.ndarray:
        return assign_folds(self.log, self.seed + 1, self.count)

    @cached_property
    def _tasks(self) -> list[tuple[Task, Inputs]]:
        found = []
        for k in range(self.count):
            own, others = (np.flatnonzero(x) for x in (self._fold == k, self._fold != k))
            rng = np.random.default_rng([self.seed, k])
            task, schema = self.task_of(self.log.select(others)[0], rng=rng)
            found.append((task, schema.inputs_of(self.log.select(own)[0])))
        return found


@dataclass(frozen=True, eq=False)
class Estimates:
    """What ``evaluate`` says of targets on one log."""

    audit: Audit
    limits: Limits

    def of(self, target: Target, widening: float = 1.0) -> Scores:
        sample = self.audit.sample(target)
        one = TargetScenario("policy", sample, self.audit, parse_estimators("auto"), self.limits)
        found = Evaluation(run_scenarios(EvaluateConfig(log=sample.log), [one], 1, Pool(workers=1)))
        [summary] = found.targets.to_dict("records")

        def widened(centre: float, *ends: str) -> Bounds:
            lower, upper = (centre + widening * (summary[end] - centre) for end in ends)
            return min(lower, summary[ends[0]]), max(upper, summary[ends[1]])

        possible = sample.log.rows_per_decision * np.array(self.limits.reward_range)
        lower, upper = np.clip(widened(found.value, "lower", "upper"), *possible).tolist()
        lift = widened(summary["lift"], "lift_lower", "lift_upper")
        estimate = {
            "lower": lower,
            "upper": upper,
            "lift": summary["lift"],
            "lift_lower": lift[0],
            "lift_upper": lift[1],
            "verdict": summary["verdict"] if Judgement.decide(lift) != UNCLEAR else UNCLEAR,
            "ess": summary["ess"],
            "se": widening * found.table["se"].item(),
            "warnings": " ".join(found.warnings),
        }
        return Scores([(VALUE, found.value)], estimate)
