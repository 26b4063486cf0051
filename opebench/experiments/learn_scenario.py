"""A cell of ``learn``: each trial draws a task, and trains and scores every learner on it."""

import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from typing import Any

import numpy as np

from opebench.core.errors import FitWarning, InputError
from opebench.core.method import Request
from opebench.experiments.cells import Cell
from opebench.experiments.fingerprint import digest
from opebench.experiments.isolation import collected_warnings
from opebench.experiments.learn_log import OwnLog
from opebench.experiments.outcomes import LearnerOutcome, MethodId, Outcome, error_text
from opebench.experiments.runner import method_id
from opebench.policies.devices import choose_device, within_memory
from opebench.policies.holdout import whole_of
from opebench.policies.learners import adapted, check_learner, source_of
from opebench.policies.ranker import Ranker
from opebench.policies.saved import trained_policy
from opebench.policies.search import Search
from opebench.policies.task import Task
from opebench.policies.tree import rules_of
from opebench.policies.zoo import STAND_IN, parse_network
from opebench.synthetic.learning import CrossFitted, LearningTrial
from opebench.synthetic.scenario import HasData


def draw_trial(cell: Cell[Any], world: HasData, seed: int, trial: int) -> tuple[LearningTrial, int]:
    """Return one trial of a cell, and the seed of its search for hyperparameters."""
    for_trial, for_search = np.random.default_rng([seed, trial]).spawn(2)
    return cell.settings.make_trial(world, for_trial), int(for_search.integers(2**31))


@dataclass(frozen=True)
class DrawnTrial:
    """What the learners of one trial share."""

    trial: LearningTrial
    seed: int
    is_first: bool
    searches: dict[int, tuple[Task, Search]] = field(default_factory=dict)
    """One for each task that was trained on, by the task's id."""


@dataclass(frozen=True, eq=False)
class LearningScenario:
    """Implements `runner.Scenario` for any `Learning` scenario."""

    cell: Cell[Any]
    world: HasData
    methods: Sequence[Request]
    device: str
    """It may be ``auto``, which each worker then settles for itself."""
    gpu_share: float
    """The share of the GPU's memory that one worker may take."""
    folder: str
    """Where the first trial's policies go, within the run's folder."""
    must_save: bool
    """Whether to warn of a policy that cannot be saved."""
    about: Mapping[str, Any] = field(default_factory=dict)

    def checked(self, seed: int) -> LearningScenario:
        """Refuse learners whose needs the cell does not meet, and fill in `about`."""
        cell = self.cell
        with collected_warnings():  # the first trial will give them again
            trial, _ = draw_trial(cell, self.world, seed, 0)
        where = "this log" if cell.scenario == "log" else cell.scenario
        for learner in self.methods:
            check_learner(learner, trial.task, cell.settings, where)
        notes, budget = list(trial.notes), cell.settings.budget
        if cell.settings.is_tuned(trial.task):
            notes.append(
                "Learners keep the settings that one search of equal size chose for each of them, "
                f"unless tuned=false. For any others they chose among at most {budget} "
                "configurations."
            )
            budget = None
        about = {
            **self.about,
            "shown": cell.shown,
            "settings": cell.coordinates,
            "rows": whole_of(trial.task).log.n,
            "actions": trial.task.log.n_actions,
            "size": trial.size,
            "budget": budget,
            "validation": trial.validation,
            "notes": notes,
            "minimize": isinstance(self.world, OwnLog) and self.world.log.minimize,
        }
        if trial.known_values is not None:
            about["logging_value"], about["optimum"] = trial.known_values()
        return replace(self, about=about)

    @property
    def key(self) -> str:
        return self.cell.key()

    @property
    def draw_key(self) -> str:
        return self.key

    def identity(self) -> dict[str, str]:
        return {"scenario and settings": self.key, "data": self.world.data}

    def code(self) -> dict[str, Any]:
        settings = self.cell.settings
        code = {self.cell.scenario: type(settings).__bases__[0], **self.cell.models}
        if settings.policy is not None:
            network = parse_network(settings.policy).method
            code[network.name] = network.function
        return code

    def batches(self, methods: Sequence[Request], workers: int) -> list[Sequence[Request]]:
        """Keep the learners together, to share fitted models, unless a worker would be idle."""
        count = len(methods) if self.cell.settings.slow_learners else min(workers, len(methods))
        return [methods[first::count] for first in range(count)]

    def draw(self, seed: int, trial: int) -> DrawnTrial:
        return DrawnTrial(*draw_trial(self.cell, self.world, seed, trial), is_first=trial == 0)

    def score(self, drawn: DrawnTrial, methods: Sequence[Request]) -> dict[MethodId, Outcome]:
        return {method_id(learner): self._outcome(learner, drawn) for learner in methods}

    def _outcome(self, learner: Request, drawn: DrawnTrial) -> LearnerOutcome:
        def search(task: Task) -> Search:
            if id(task) not in drawn.searches:
                new = Search(task, self.cell.settings, drawn.seed, device)
                drawn.searches[id(task)] = task, new
            return drawn.searches[id(task)][1]

        trial = drawn.trial
        source, stand_in = source_of(learner, trial.task), learner.method.source == STAND_IN
        try:
            device = "cpu" if self.device == "cpu" else choose_device(self.device)
            with within_memory(device, self.gpu_share):
                learned = search(trial.task)(own := adapted(learner, trial.task))
                if isinstance(trial.score, CrossFitted):
                    scores = trial.score.score(lambda task: search(task)(own).policy)
                else:
                    scores = trial.score(learned.policy)
        except Exception as error:  # one learner's fault must not cost the others their rows
            return LearnerOutcome(propensities=source, stand_in=stand_in, error=error_text(error))
        if self.about["minimize"] and trial.task.holdout is None:  # it was validated by its gain
            curve = [-score for score in learned.curve]
            learned = replace(learned, validation=-learned.validation, curve=curve)
        folder, files = f"{self.folder}/{_folder_name(learner.label)}", {}
        if drawn.is_first:
            about = {"chosen": learned.chosen, "validation": learned.validation}
            files = self._files(learner, learned.policy, trial, about)
        return LearnerOutcome(
            propensities=source,
            stand_in=stand_in,
            scores=scores,
            chosen=dict(learned.chosen),
            validation=learned.validation,
            curve=list(learned.curve),
            rules=rules_of(learned.policy, trial.schema),
            device=device,
            folder=folder if files else None,
            files={f"{folder}/{name}": content for name, content in files.items()},
        )

    def _files(
        self, learner: Request, policy: Ranker, trial: LearningTrial, about: Mapping[str, Any]
    ) -> dict[str, bytes]:
        about = {"learner": learner.label, **about, **self.cell.shown, "data": self.world.data}
        try:
            if find_spec("safetensors"):
                rows = trial.training_rows() if trial.training_rows else None
                return trained_policy(policy, trial.schema, trial.task.space, about, rows).files()
        except InputError as error:
            if self.must_save:
                warnings.warn(f"{learner.label} was not saved: {error}.", FitWarning, stacklevel=2)
        return {}


def _folder_name(label: str) -> str:
    """Turn a learner's label into a folder name that is its own, and that any system allows."""
    name = re.sub(r"[^\w=+.-]", "_", label)
    if name != label.replace(":", "_") or "_" in label or name.startswith("."):
        return f"{name.lstrip('.')[:80]}-{digest(repr(label), '')[:6]}"
    return name
