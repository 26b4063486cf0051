"""A user's own log as a scenario of ``learn``."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from annotated_types import Interval

from opebench.core.adaptive import AdaptiveLog
from opebench.core.blocks import Index, blocks
from opebench.core.continuous import ContinuousLog
from opebench.core.errors import InputError
from opebench.core.log import Log
from opebench.core.overlap import row_fingerprints
from opebench.core.policy import Deterministic, Target
from opebench.core.sample import Source
from opebench.experiments.config import LearnConfig
from opebench.experiments.fingerprint import log_digest
from opebench.experiments.learn_estimates import PolicyEstimates, Questions
from opebench.models.folds import assign_folds
from opebench.policies.holdout import LOG_VALIDATION, own_log_task, split
from opebench.policies.schema import Schema
from opebench.policies.task import Inputs, Policy, Task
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

    @classmethod
    def read(cls, config: LearnConfig) -> OwnLog:
        found, questions = Questions.read(config)
        _check_learnable(found.log)
        return cls(found.log, questions, found.notes)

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
        seen, held_out = self._divided(log, rng)
        task, schema = task_of(seen, rng=rng)
        estimates = PolicyEstimates(world.questions, log, source, task.models.seed, held_out)
        score: Callable[[Policy], Scores] | CrossFitted
        if held_out is None:
            folds = _Folds(log, task_of, task.models.seed)
            score = CrossFitted(lambda train: estimates.of(folds.target(train), WIDENING))
            note = (
                f"Values are cross-fitted: each learner was run {folds.count} more times, and each "
                "row is scored by the policy that did not see it. The saved policies saw all rows."
            )
        else:

            def score(policy: Policy) -> Scores:
                inputs = schema.inputs_of(log)
                return estimates.of(Target.of(lambda x: policy.probs(inputs[x]), log.space))

            note = f"Values are estimated on {len(held_out):,} held-out rows."
            if isinstance(log, AdaptiveLog):
                note += " They are the latest, since later rows' actions depend on earlier rewards."
        return LearningTrial(
            task,
            schema,
            score,
            LOG_VALIDATION,
            [note, *world.notes],
            training_rows=partial(row_fingerprints, seen),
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
