"""What a scenario of ``learn`` is, and how any scenario of ``run`` becomes one."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, ClassVar

import numpy as np
from annotated_types import Interval

from opebench.core.registry import Registry
from opebench.models.fitted import FittedModels
from opebench.policies.fixed import eps_greedy
from opebench.policies.holdout import LOG_VALIDATION, logged_task
from opebench.policies.ranker import Ranker
from opebench.policies.schema import Schema
from opebench.policies.task import Task
from opebench.synthetic.metrics import Scores
from opebench.synthetic.scenario import HasData, ScenarioSettings, Simulated, registrar
from opebench.synthetic.scoring import RankingScorer, uncertainty_of
from opebench.synthetic.world import World

Cutoff = Annotated[int, Interval(ge=1, le=10**6), "The K of P@K, R@K, NDCG@K and MAP@K."]


@dataclass(frozen=True)
class CrossFitted:
    """A way of scoring that runs the learner again, on tasks such as the folds of a log."""

    score: Callable[[Callable[[Task], Ranker]], Scores]
    """It gets a function that trains the learner on any task, its search included."""


@dataclass(frozen=True)
class LearningTrial:
    """One trial of a learning scenario. Learners get its task, and never its scorer."""

    task: Task
    schema: Schema
    score: Callable[[Ranker], Scores] | CrossFitted
    """It scores the policy that was trained on `task`, or else the learner itself."""
    validation: str
    """What ``task.validate`` measures, in words."""
    notes: Sequence[str] = ()
    """What else the results must be read with."""
    known_values: Callable[[], tuple[float, float]] | None = None
    """It gives the logging policy's true value and the optimum, where those are known."""
    training_rows: Callable[[], np.ndarray] | None = None
    """It gives the fingerprints of the rows that train the policies, on a user's log."""
    size: str | None = None
    """The size of the training log in words, where its rows and actions do not say it."""


@dataclass(frozen=True, kw_only=True)
class Learning[W: HasData](ScenarioSettings[W]):
    """The base of a scenario that only `learn` has. A subclass defines `world` and `make_trial`."""

    slow_learners: ClassVar[bool] = False
    """Whether learners take long and share little, so that each is run and stored by itself."""

    @abstractmethod
    def make_trial(self, world: W, rng: np.random.Generator) -> LearningTrial:
        """Draw a trial, and leave all fitting until it is needed."""


LEARNING: Registry[type[Learning[Any]]] = Registry("scenario")
"""The scenarios that only ``learn`` has."""


def learning_scenario[S: type](name: str) -> Callable[[S], S]:
    """Register a class that extends `Learning`. Its annotated attributes are its own settings."""
    return registrar(LEARNING, name, Learning)


@dataclass(frozen=True, kw_only=True)
class SimulatedLearning(Learning[World]):
    """Added to a `Simulated` scenario: its log is drawn on the training contexts."""

    k: Cutoff = 5

    def trial_settings(self) -> list[str]:
        return ["k"]

    def make_trial(self, world: World, rng: np.random.Generator) -> LearningTrial:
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

        def known_values() -> tuple[float, float]:
            return world.value(self.logging_policy(world)), world.value(eps_greedy(world.reward, 0))

        return LearningTrial(task, schema, scorer, LOG_VALIDATION, known_values=known_values)


def drawn_task(settings: Simulated, world: World, rng: np.random.Generator) -> tuple[Task, Schema]:
    """Draw a log on a world's training contexts, to learn from."""
    for_log, for_separate, for_task = rng.spawn(3)
    draw = partial(settings.drawing(world), world.train, settings.n or world.rows)
    fit = partial(settings.models, separate=lambda: draw(for_separate)[0])
    return logged_task(draw(for_log)[0], settings.propensities, for_task, fit)
