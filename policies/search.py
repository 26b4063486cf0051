"""Choosing a learner's configuration on validation data, with one budget for all."""

import warnings
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from opebench.core.errors import FitWarning
from opebench.core.method import Request
from opebench.policies.learners import Objective, Procedure, source_of, trains
from opebench.policies.ranker import Ranker, Scorer
from opebench.policies.task import Policy, Task
from opebench.policies.training import Training
from opebench.policies.tuned import searched_ranges, tuned_settings
from opebench.policies.zoo import parse_network
lazy from opebench.policies.networks import Networks
lazy from opebench.policies.trainer import Diverged, Trainer

RANGES = {
    "adam": {"lr": (0.015, 0.1), "decay": (3.0, 250.0)},
    "adagrad": {"lr": (0.015, 0.6), "decay": (3.0, 250.0)},
}
"""The ends of the ranges that are searched, on a logarithmic scale."""


@dataclass(frozen=True)
class Learned:
    """What a learner made of a task.

    Attributes:
        validation: The policy's score on data that did not train it.
        chosen: The configuration that the search chose.
        curve: That configuration's validation score after each round.
    """

    policy: Ranker
    validation: float
    chosen: Mapping[str, Any] = field(default_factory=dict)
    curve: Sequence[float] = ()


class Configuration(NamedTuple):
    """One point of a search: the settings that all learners share, and the objective's own."""

    shared: dict[str, Any]
    own: dict[str, Any]


type _Networks = Networks  # a dataclass resolves its annotations, which would import torch


@dataclass(frozen=True)
class _Trained:
    network: _Networks
    curve: list[float]
    configuration: Configuration
    seed: int

    @property
    def rounds(self) -> int:
        return int(np.argmax(self.curve)) + 1


@dataclass(frozen=True, eq=False)
class Search:
    """A search trains any learner on one task.

    Every learner gets the same batches, the same starting weights and the same settings to try, so
    that what differs between them is their objective.
    """

    task: Task
    training: Training
    seed: int
    device: str = "cpu"

    def __call__(self, learner: Request) -> Learned:
        """Train a learner. Its validation scores are in the unit of the log's own rewards."""
        learned = self.rescaled(learner)
        if self.task.holdout is None:
            return learned
        undo = self.task.holdout.scale.undo
        curve = [undo(score) for score in learned.curve]
        return replace(learned, validation=undo(learned.validation), curve=curve)

    def rescaled(self, learner: Request) -> Learned:
        """Train a learner, and leave its validation scores on the scale that it saw."""
        if isinstance(learner.method, Procedure):
            learned: Learned = learner(self, **learner.options)
            return learned
        return self._trained(learner) if trains(learner) else self._fixed(learner)

    def configurations(self, learner: Request) -> list[Configuration]:
        """List the configurations that a learner tries, which form a Latin hypercube."""
        budget, shared = self.training.budget, dict[str, Any]()
        tuned = tuned_settings(learner, self.task) if self.training.is_tuned(self.task) else {}
        if trains(learner):
            optimizer = self.training.optimizer_on(self.task)
            for key, ends in (RANGES[optimizer] | searched_ranges(optimizer, self.task)).items():
                spaced = np.geomspace(*ends, 2 * budget + 1)[1::2]
                shared[key] = [tuned[key]] if key in tuned else [float(f"{x:.2g}") for x in spaced]
            shared["policy"] = ["two-tower"] if self.task.space.n_users else ["linear", "mlp"]
            given = {key: learner.options.get(key, getattr(self.training, key)) for key in shared}
            shared |= {key: [value] for key, value in given.items() if value is not None}
        own, grid = learner.axes(self.task.sample()), learner.method.grid
        for key in own.keys() & tuned.keys():
            # A grid that follows from the log is tuned by place, so that it suits any rewards.
            own[key] = [own[key][int(tuned[key])] if callable(grid.get(key)) else tuned[key]]
        own |= {key: [value] for key, value in learner.params.items()}
        points = list(map(Configuration, self._spread(shared), self._spread(own), strict=True))
        distinct = [point for k, point in enumerate(points) if point not in points[:k]]
        # With nothing left to choose, those that are averaged differ in their seeds.
        copies = self._averaged(learner) if trains(learner) else 1
        return distinct if len(distinct) > 1 else points[:copies]

    def _trained(self, learner: Request) -> Learned:
        kept: list[_Trained] = []
        failures = []
        for seed, configuration in enumerate(self.configurations(learner), self.seed):
            validate = partial(self._validate, learner, configuration)
            is_raced = self.training.race and self.task.space.graph is None
            is_full = len(kept) == self._averaged(learner)
            to_beat = max(kept[-1].curve) if is_raced and is_full else -np.inf
            try:
                network, curve = self._fit(learner, configuration, seed, validate, to_beat)
            except Diverged as error:
                failures.append(error)
                continue
            kept.append(_Trained(network, curve, configuration, seed))
            kept.sort(key=lambda each: -max(each.curve))
            del kept[self._averaged(learner) :]
        if not kept:
            raise Diverged(f"training diverged in every configuration: {failures[0]}")
        if failures:
            message = f"{learner.label} diverged in some configurations, which were left out."
            warnings.warn(message, FitWarning, stacklevel=2)
        best, networks = kept[0], Networks.mean([each.network for each in kept])
        validation = self.task.validate(self._policy(learner, best.configuration, networks))
        if (final := self._on_all_rows) is not None:
            again = (final._fit(learner, x.configuration, x.seed, x.rounds)[0] for x in kept)
            networks = Networks.mean(list(again))
        chosen = {**best.configuration.shared, **best.configuration.own, "round": best.rounds}
        policy = (final or self)._policy(learner, best.configuration, networks)
        return Learned(policy, validation, chosen, best.curve)

    def _fit(
        self,
        learner: Request,
        configuration: Configuration,
        seed: int,
        stop: Callable[[Scorer], float] | int,
        to_beat: float = -np.inf,
    ) -> tuple[Networks, list[float]]:
        shared, own = configuration
        return self._trainer.fit(
            partial(learner.method.function, **own),
            source_of(learner, self.task) or self.task.source,
            parse_network(shared["policy"]),
            shared["lr"],
            shared["decay"],
            seed,
            stop,
            own_network=learner.method.network is not None,
            to_beat=to_beat,
        )

    def _policy(self, learner: Request, configuration: Configuration, network: Scorer) -> Ranker:
        if isinstance(method := learner.method, Objective) and method.scorer is not None:
            network = method.scorer(self.task, network, **configuration.own)
        return self.training.ranker(network)

    def _validate(self, learner: Request, configuration: Configuration, network: Scorer) -> float:
        validate: Callable[[Policy], float] = self.task.validate
        if isinstance(learner.method, Objective) and self.task.holdout is not None:
            validate = self.task.holdout.doubly_robust
        return validate(self._policy(learner, configuration, network))

    def _fixed(self, learner: Request) -> Learned:
        tried = [(learner(self.task, **own), own) for _, own in self.configurations(learner)]
        scores = [self.task.validate(policy) for policy, _ in tried]
        policy, own = tried[int(np.argmax(scores))]
        if (final := self._on_all_rows) is not None:
            policy = learner(final.task, **own)
        return Learned(policy, max(scores), own if learner.method.grid else {})

    def _averaged(self, learner: Request) -> int:
        return int(learner.options.get("average", self.training.average))

    def _spread(self, axes: Mapping[str, Any]) -> list[dict[str, Any]]:
        """Cover each axis evenly, in an order that depends only on its name and the seed."""
        budget = self.training.budget
        points: list[dict[str, Any]] = [{} for _ in range(budget)]
        for key, axis in axes.items():
            values = [np.asarray(value).tolist() for value in axis]
            order = np.random.default_rng([self.seed, zlib.crc32(key.encode())]).permutation(budget)
            for point, place in zip(points, order, strict=True):
                point[key] = values[int((place + 0.5) * len(values) / budget)]
        return points

    @cached_property
    def _trainer(self) -> Trainer:
        return Trainer(self.task, self.training, self.seed, self.device)

    @cached_property
    def _on_all_rows(self) -> Search | None:
        """The search that trains a chosen configuration again, if the task asks for that."""
        holdout = self.task.holdout
        if holdout is None or not holdout.refit:
            return None
        return replace(self, task=holdout.final_task())
