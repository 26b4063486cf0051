"""One trial of ``run``: a fresh log, and every estimator's answer on it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from opebench.core.blocks import Table
from opebench.core.method import Request
from opebench.core.policy import Target
from opebench.core.sample import Sample, Source
from opebench.estimators import apply
from opebench.experiments.isolation import collected_warnings
from opebench.experiments.store import Key, Outcome
from opebench.models.fitted import FittedModels
from opebench.synthetic import Simulated, World


@dataclass(frozen=True)
class Question:
    """What is still to be computed for one cell."""

    cell: str
    settings: Simulated
    target: Table
    truth: float
    methods: Sequence[Request]


@dataclass(frozen=True)
class Trial:
    """A pure function of its fields. Its cells differ only in ways that let them share a log."""

    world: World
    questions: Sequence[Question]
    seed: int
    number: int

    def __call__(self) -> list[tuple[Key, Outcome]]:
        outcomes = []
        with collected_warnings() as warned:
            drawn = Draw.of(self.world, self.questions[0].settings, self.seed, self.number)
            for question in self.questions:
                sample = drawn.sample(question.target, question.settings.propensities)
                for method in question.methods:
                    known = {"truth": question.truth, "source": method.propensities(sample.source)}
                    key = Key(question.cell, self.number, method.label)
                    outcomes.append((key, known | _attempt(method, sample)))
        return [(key, outcome | {"warnings": warned}) for key, outcome in outcomes]


@dataclass(frozen=True)
class Draw:
    """One trial's log, with the models that all its targets share."""

    models: FittedModels
    ids: np.ndarray
    """The world's indices of the log's contexts."""

    @classmethod
    def of(cls, world: World, settings: Simulated, seed: int, trial: int) -> Draw:
        for_log, for_separate, for_models = np.random.default_rng([seed, trial]).spawn(3)
        logging, n = settings.logging_policy(world), settings.n or world.rows
        log, ids = world.draw(logging, world.test, n, for_log)
        separate_rows = max(1, round(n * len(world.train) / len(world.test)))
        models = settings.models(
            log,
            seed=int(for_models.integers(2**31)),
            separate=lambda: world.draw(logging, world.train, separate_rows, for_separate)[0],
        )
        return cls(models, ids)

    def sample(self, policy: Table, source: Source) -> Sample:
        target = Target.of(lambda contexts: policy(self.ids[contexts]), self.models.log.space)
        return Sample(self.models.log, target, self.models, source)


def draw_sample(world: World, settings: Simulated, seed: int = 0, trial: int = 0) -> Sample:
    """What estimators see in one trial of one cell."""
    drawn = Draw.of(world, settings, seed, trial)
    return drawn.sample(settings.target_policy(world), settings.propensities)


def _attempt(method: Request, sample: Sample) -> Outcome:
    try:
        if method.method.kind == "interval":
            return {"interval": method(sample)}
        if apply.selector_of(method) == apply.ORACLE:
            grid = apply.grid_points(method, sample)
            values = [apply.estimate_at(method, sample, point).value for point in grid]
            if not np.isfinite(values).any():
                raise ValueError(f"it returned {values[0]}")
            return {"candidates": values, "grid": grid}
        estimate = apply.estimate(method, sample)
    except Exception as error:  # one estimator's fault must not cost the others their rows
        return {"error": f"{type(error).__name__}: {error}"}
    return {
        "value": estimate.value,
        "chosen": dict(estimate.chosen),
        "tuning": apply.selector_of(method),
    }
