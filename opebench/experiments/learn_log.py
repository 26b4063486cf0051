"""A user's own log as a scenario of ``learn``."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from annotated_types import Interval

from opebench.core.adaptive import AdaptiveLog
from opebench.core.continuous import ContinuousLog
from opebench.core.errors import InputError
from opebench.core.log import Log
from opebench.core.policy import Target
from opebench.core.sample import Source
from opebench.experiments.config import LearnConfig
from opebench.experiments.fingerprint import log_digest
from opebench.experiments.learn_estimates import PolicyEstimates, Questions
from opebench.models.folds import assign_folds
from opebench.policies.acting import Actor, target_of
from opebench.policies.holdout import LOG_VALIDATION, split
from opebench.policies.log_tasks import log_task
from opebench.policies.pair_inputs import PairSchema
from opebench.policies.ranker import Ranker
from opebench.policies.schema import Schema
from opebench.policies.task import Task
from opebench.synthetic.learning import CrossFitted, Learning, LearningTrial
from opebench.synthetic.metrics import Scores

FOLDS, LONG_LOG = 4, 20_000
"""A log of at least this many rows gets one fold fewer."""
MIN_UNITS = 24
WIDENING = 1.4
"""How much wider a cross-fitted interval is than that of a policy which is fixed in advance.

A row's noise reaches the estimate twice: in its own term, and through the policies that it trained
for the other folds. Where noise alone decides the policy, that can double the variance.
"""
ADAPTIVE_TEST = 0.5
"""The share of an adaptive log, its latest rows, on which policies are scored by default."""


@dataclass(frozen=True, eq=False)
class OwnLog:
    """A user's log, with what is asked about the policies that are learned from it."""

    log: Log
    questions: Questions
    notes: Sequence[str]
    names: Mapping[str, Any] = field(default_factory=dict, kw_only=True)
    """The columns of decisions and of items, as a `PairSchema` takes them."""

    @classmethod
    def read(cls, config: LearnConfig) -> OwnLog:
        found, questions = Questions.read(config)
        _check_learnable(found.log)
        names = {"decision_column": config.decision, "item_column": config.action}
        return cls(found.log, questions, found.notes, names={k: x for k, x in names.items() if x})

    @cached_property
    def data(self) -> str:
        return f"{log_digest(self.log)} {self.questions.digest(self.log)}"


def _check_learnable(log: Log) -> None:
    if isinstance(log, ContinuousLog):
        raise InputError(
            "learn has no learner for continuous actions. Round the actions to a few values and "
            "leave out --continuous, or give opebench evaluate a policy of your own"
        )
    if np.ptp(log.reward) == 0:
        raise InputError(f"every reward is {log.reward[0]:g}: there is nothing to learn")
    if np.ptp(log.action) == 0:
        raise InputError(
            f"every row has the action {log.actions[log.action[0]]}: there is nothing to compare "
            "it with. Log some other actions too"
        )
    kind = log.unit if log.n == log.n_contexts else "contexts"
    if log.group is not None:
        is_lists = log.decision is not None and np.array_equal(log.group, log.decision)
        kind = "lists" if is_lists else "groups"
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
        task_of = partial(log_task, source=source, user_column=self.user)
        seen, held_out = self._divided(log, rng)
        task, schema = task_of(seen, rng=rng)
        if isinstance(schema, PairSchema):
            schema = replace(schema, **world.names)
        estimates = PolicyEstimates(world.questions, log, source, task.models.seed, held_out)
        score: Callable[[Ranker], Scores] | CrossFitted
        if held_out is None:
            folds = _Folds(log, task_of, task.models.seed)
            score = CrossFitted(lambda train: estimates.of(folds.target(train), WIDENING))
            note = (
                f"Values are cross-fitted: each learner was run {folds.count} more times, and each "
                "row is scored by the policy that did not see it. The saved policies saw all rows."
            )
        else:

            def score(policy: Ranker) -> Scores:
                return estimates.of(target_of(log, [Actor(policy, schema)]))

            note = f"Values are estimated on {estimates.count:,} held-out {log.unit}."
            if isinstance(log, AdaptiveLog):
                note += " They are the latest, since later rows' actions depend on earlier rewards."
        return LearningTrial(
            task,
            schema,
            score,
            LOG_VALIDATION,
            [note, *world.notes],
            training_rows=partial(schema.fingerprints, seen),
            size=seen.size if "catalogue" in seen.lacks else None,
        )

    def _divided(self, log: Log, rng: np.random.Generator) -> tuple[Log, np.ndarray | None]:
        """Return the log to learn from, and any rows that are held out of it."""
        if isinstance(log, AdaptiveLog):
            kept, left = np.split(log.order, [round(log.n * (1 - (self.test or ADAPTIVE_TEST)))])
        elif self.test is not None:
            kept, left = split(log, [1 - self.test, self.test], rng)
        else:
            return log, None
        return log.select(kept)[0], np.sort(log.select(left)[1])


@dataclass(frozen=True, eq=False)
class _Folds:
    """The folds of a log, each with the task of learning from the others."""

    log: Log
    task_of: Callable[..., tuple[Task, Schema]]
    seed: int

    @property
    def count(self) -> int:
        return FOLDS if self.log.n < LONG_LOG else FOLDS - 1

    def target(self, train: Callable[[Task], Ranker]) -> Target:
        """Return the target that acts on each fold as the policy from the other folds does."""
        actors = [Actor(train(task), schema) for task, schema in self._tasks]
        return target_of(self.log, actors, self._fold)

    @cached_property
    def _fold(self) -> np.ndarray:
        return assign_folds(self.log, self.seed + 1, self.count)

    @cached_property
    def _tasks(self) -> list[tuple[Task, Schema]]:
        others = (self.log.select(np.flatnonzero(self._fold != k))[0] for k in range(self.count))
        rngs = (np.random.default_rng([self.seed, k]) for k in range(self.count))
        return [self.task_of(log, rng=rng) for log, rng in zip(others, rngs, strict=True)]
