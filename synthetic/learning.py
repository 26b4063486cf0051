"""What a scenario of ``learn`` is, and how any scenario of ``run`` becomes one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any, TypeVar

import numpy as np

from opebench.core.blocks import Table, blocks
from opebench.core.log import Log
from opebench.core.registry import Registry
from opebench.core.settings import Between
from opebench.core.task import Inputs, Policy, Task
from opebench.models.fitted import FittedModels
from opebench.policies.holdout import logged_task
from opebench.policies.schema import Schema
from opebench.synthetic.ranking import METRICS, ranking_metrics
from opebench.synthetic.scenario import Simulated, registrar
from opebench.synthetic.world import World

S = TypeVar("S", bound="type[Learning]")

Cutoff = Annotated[int, Between(1, 10**6), "The K of P@K, R@K, NDCG@K and MAP@K."]


@dataclass(frozen=True)
class Problem:
    """One trial. Learners get the task, and never the scorer."""

    task: Task
    schema: Schema
    score: Callable[[Policy], dict[str, Any]]
    """A policy's test results: numbers by name under ``metrics``, and any other facts."""

    validation: str
    """What ``task.validate`` measures, in words."""

    notes: Sequence[str] = ()
    """What else the results must be read with."""


@dataclass(frozen=True, kw_only=True)
class Learning(ABC):
    """A scenario's settings."""

    @abstractmethod
    def world(self, data_dir: Path | None) -> Any:
        """Load what all trials share. Its ``data`` is a digest of the files that it read."""

    @abstractmethod
    def pose(self, world: Any, rng: np.random.Generator) -> Problem:
        """Draw a trial, and leave all fitting until it is needed."""


LEARNING: Registry[type[Learning]] = Registry("scenario")
"""The scenarios that only ``learn`` has."""


def learning_scenario(name: str) -> Callable[[S], S]:
    """Register a class that extends `Learning`. Its annotated attributes are its own settings."""
    return registrar(LEARNING, name, Learning)


@dataclass(frozen=True, eq=False)
class Exam:
    """Contexts whose rewards are known, on which policies are scored."""

    inputs: Inputs
    gains: Table
    """Each candidate's reward, or its expectation."""

    candidates: np.ndarray | None
    """The actions that each context ranks, padded with -1. Without it, it ranks all of them, and
    a policy's true value is known."""

    n_actions: int
    k: int
    seed: int
    uncertainty: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
    """U for pairs of one of these contexts and an action."""

    def __call__(self, policy: Policy) -> dict[str, Any]:
        values = self.by_context(policy)
        names = [f"{name}@{self.k}" for name in METRICS]
        metrics = dict(zip([*names, "value"], values.mean(axis=1), strict=False))
        for half, members in self._halves.items():
            means = values[: len(names), members].mean(axis=1)
            metrics |= {f"{name}:{half}": mean for name, mean in zip(names, means, strict=True)}
        return {"metrics": {name: float(value) for name, value in metrics.items()}}

    def by_context(self, policy: Policy) -> np.ndarray:
        """(metrics, contexts): `METRICS`, and then the value if it is known."""
        rng, columns = np.random.default_rng(self.seed), []
        for block in blocks(len(self.inputs), self.n_actions):
            scores, gains = policy.scores(self.inputs[block]), self.gains(block)
            if not np.isfinite(scores).all():
                raise ValueError("the policy gave an action a score that is not finite")
            value = []
            if self.candidates is None:
                value = [np.einsum("ca,ca->c", policy.probs(self.inputs[block]), gains)]
            else:
                offered = self.candidates[block]
                scores = np.where(offered < 0, -1e38, np.take_along_axis(scores, offered, axis=1))
            columns.append([*ranking_metrics(scores, gains, self.k, rng), *value])
        return np.concatenate(columns, axis=1)

    @cached_property
    def _halves(self) -> dict[str, np.ndarray]:
        """The contexts above and below the median of the mean U of their positive actions.

        Where gains are not 0 or 1, a context's positive is its best action.
        """
        if self.uncertainty is None:
            return {}
        pairs = []
        for block in blocks(len(self.inputs), self.n_actions):
            gains = self.gains(block)
            row, place = np.nonzero((gains > 0) & (gains == gains.max(axis=1, keepdims=True)))
            row += block.start
            pairs.append([row, place if self.candidates is None else self.candidates[row, place]])
        context, action = np.concatenate(pairs, axis=1)
        if not len(context):
            return {}
        members, index, counts = np.unique(context, return_inverse=True, return_counts=True)
        mean = np.bincount(index, self.uncertainty(context, action)) / counts
        high = mean > np.median(mean)
        return {"high": members[high], "low": members[~high]} if high.any() else {}


def uncertainty_of(
    models: FittedModels, contexts: Any
) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """The training log's U, for pairs of one of ``contexts`` and an action."""

    def uncertainty(context: np.ndarray, action: np.ndarray) -> np.ndarray:
        actions = models.log.actions
        pairs = Log(
            action=actions[action],
            reward=np.zeros(len(action)),
            context=contexts,
            context_index=context,
            actions=actions,
        )
        return models.uncertainty_on(pairs)

    return uncertainty


@dataclass(frozen=True, kw_only=True)
class Drawn(Learning):
    """Added to a `Simulated` scenario: its log is drawn on the training contexts."""

    k: Cutoff = 5

    def pose(self, world: World, rng: np.random.Generator) -> Problem:
        assert isinstance(self, Simulated)
        for_task, for_exam = rng.spawn(2)
        task, schema = drawn_task(self, world, for_task)
        assert isinstance(task.models, FittedModels)
        contexts = world.context[world.test]
        exam = Exam(
            schema.inputs(contexts),
            lambda block: world.reward(world.test[block]),
            None,
            world.n_actions,
            self.k,
            int(for_exam.integers(2**31)),
            uncertainty_of(task.models, contexts),
        )
        return Problem(task, schema, exam, "SNIPS on a fifth of the log")


def drawn_task(settings: Simulated, world: World, rng: np.random.Generator) -> tuple[Task, Schema]:
    """Draw a log on a world's training contexts, to learn from."""
    for_log, for_separate, for_task = rng.spawn(3)
    draw = partial(
        world.draw, settings.logging_policy(world), world.train, settings.n or world.rows
    )
    fit = partial(settings.models, separate=lambda: draw(for_separate)[0])
    return logged_task(draw(for_log)[0], settings.propensities, for_task, fit)
