"""What a scenario of ``learn`` is, and how any scenario of ``run`` becomes one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypeVar

import numpy as np
from annotated_types import Interval

from opebench.core.registry import Registry
from opebench.models.fitted import FittedModels
from opebench.policies.holdout import logged_task
from opebench.policies.schema import Schema
from opebench.policies.task import Policy, Task
from opebench.synthetic.scenario import Simulated, registrar
from opebench.synthetic.scoring import RankingScorer, uncertainty_of
from opebench.synthetic.world import World

S = TypeVar("S", bound="type[Learning]")

Cutoff = Annotated[int, Interval(ge=1, le=10**6), "The K of P@K, R@K, NDCG@K and MAP@K."]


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
    def make_trial(self, world: Any, rng: np.random.Generator) -> Problem:
        """Draw a trial, and leave all fitting until it is needed."""


LEARNING: Registry[type[Learning]] = Registry("scenario")
"""The scenarios that only ``learn`` has."""


def learning_scenario(name: str) -> Callable[[S], S]:
    """Register a class that extends `Learning`. Its annotated attributes are its own settings."""
    return registrar(LEARNING, name, Learning)


@dataclass(frozen=True, kw_only=True)
class Drawn(Learning):
    """Added to a `Simulated` scenario: its log is drawn on the training contexts."""

    k: Cutoff = 5

    def make_trial(self, world: World, rng: np.random.Generator) -> Problem:
        assert isinstance(self, Simulated)
        for_task, for_scorer = rng.spawn(2)
        task, schema = drawn_task(self, world, for_task)
        assert isinstance(task.models, FittedModels)
        contexts = world.context[world.test]
        scorer = RankingScorer(
            schema.inputs(contexts),
            lambda block: world.reward(world.test[block]),
            None,
            world.n_actions,
            self.k,
            int(for_scorer.integers(2**31)),
            uncertainty_of(task.models, contexts),
        )
        return Problem(task, schema, scorer, "SNIPS on a fifth of the log")


def drawn_task(settings: Simulated, world: World, rng: np.random.Generator) -> tuple[Task, Schema]:
    """Draw a log on a world's training contexts, to learn from."""
    for_log, for_separate, for_task = rng.spawn(3)
    draw = partial(
        world.draw, settings.logging_policy(world), world.train, settings.n or world.rows
    )
    fit = partial(settings.models, separate=lambda: draw(for_separate)[0])
    return logged_task(draw(for_log)[0], settings.propensities, for_task, fit)
