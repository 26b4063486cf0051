"""One trial of ``learn``: a fresh task, and what each learner makes of it."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from opebench.core.errors import FitWarning, InputError
from opebench.core.method import Request
from opebench.experiments.cells import Cell
from opebench.experiments.isolation import collected_warnings
from opebench.experiments.store import Key, Outcome
from opebench.policies.devices import within_memory
from opebench.policies.learners import source_of
from opebench.policies.saved import TrainedPolicy
from opebench.policies.search import Search
from opebench.policies.zoo import STAND_IN
from opebench.synthetic.learning import Problem


class Lesson(NamedTuple):
    """What one learner made of one trial."""

    key: Key
    outcome: Outcome
    files: dict[str, bytes]
    """Its policy, if that is to be saved. Workers need not share the caller's folders."""


@dataclass(frozen=True)
class LearningTrial:
    """A pure function of its fields. A learner's lesson does not depend on the other learners."""

    cell: Cell
    world: Any
    learners: Sequence[Request]
    seed: int
    number: int
    device: str
    save: bool
    share: float = 1.0
    """Of the GPU's memory."""

    def __call__(self) -> list[Lesson]:
        problem, seed = draw_problem(self.cell, self.world, self.seed, self.number)
        search = Search(problem.task, self.cell.settings, seed, self.device)
        with collected_warnings() as warned:
            lessons = [self._attempt(learner, search, problem) for learner in self.learners]
        for lesson in lessons:
            lesson.outcome["warnings"] = warned
        return lessons

    def _attempt(self, learner: Request, search: Search, problem: Problem) -> Lesson:
        key = Key(self.cell.key(), self.number, learner.label)
        files: dict[str, bytes] = {}
        outcome: Outcome = {
            "source": source_of(learner, problem.task),
            "stand_in": learner.method.source == STAND_IN,
        }
        try:
            with within_memory(self.device, self.share):
                learned = search(learner)
                about = {"chosen": learned.chosen, "validation": learned.validation}
                outcome |= {**problem.score(learned.policy), **about, "curve": learned.curve}
        except Exception as error:  # one learner's fault must not cost the others their rows
            return Lesson(key, outcome | {"error": f"{type(error).__name__}: {error}"}, files)
        if self.save:
            about = {"learner": learner.label, **about, **self.cell.shown}
            about["data"] = self.world.data
            try:
                files = TrainedPolicy(
                    learned.policy, problem.schema, problem.task.space, about
                ).files()
            except InputError as error:
                warnings.warn(f"{learner.label} was not saved: {error}.", FitWarning, stacklevel=2)
        return Lesson(key, outcome | {"device": self.device}, files)


def draw_problem(cell: Cell, world: Any, seed: int, trial: int) -> tuple[Problem, int]:
    """A trial's problem, and the seed of its search."""
    for_problem, for_search = np.random.default_rng([seed, trial]).spawn(2)
    return cell.settings.make_trial(world, for_problem), int(for_search.integers(2**31))
