"""Choosing a learner's configuration on validation data, with one budget for all."""

import warnings
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from opebench.core.errors import FitWarning
from opebench.core.method import Request
from opebench.policies.learners import source_of, trains
from opebench.policies.ranker import Ranker
from opebench.policies.task import Task
from opebench.policies.training import Training
from opebench.policies.tuned import TUNED
from opebench.policies.zoo import parse_network
lazy from opebench.policies.networks import Networks
lazy from opebench.policies.trainer import Diverged, Trainer

RANGES = {
    "adam": {"lr": (0.015, 0.1), "decay": (3.0, 250.0)},
    "adagrad": {"lr": (0.015, 0.6), "decay": (3.0, 250.0)},
}
"""Searched on a logarithmic scale."""


@dataclass(frozen=True)
class Learned:
    policy: Ranker
    validation: float
    chosen: Mapping[str, Any] = field(default_factory=dict)
    curve: Sequence[float] = ()
    """The best configuration's validation score after each round."""


@dataclass(frozen=True, eq=False)
class Search:
    """Every learner gets the same batches, the same starting weights and the same settings to try,
    so that what differs between them is their objective."""

    task: Task
    training: Training
    seed: int
    device: str = "cpu"

    def __call__(self, learner: Request) -> Learned:
        if not trains(learner):
            return self._fixed(learner)
        kept: list[tuple[Networks, list[float], dict[str, Any]]] = []
        failures = []
        for number, (shared, own) in enumerate(self.configurations(learner)):
            try:
                network, curve = self._trainer.fit(
                    partial(learner.method.function, **own),
                    source_of(learner, self.task) or self.task.source,
                    parse_network(shared["policy"]),
                    shared["lr"],
                    shared["decay"],
                    seed=self.seed + number,
                    own_network=learner.method.network is not None,
                )
            except Diverged as error:
                failures.append(error)
                continue
            kept.append((network, curve, {**shared, **own, "round": int(np.argmax(curve)) + 1}))
            kept.sort(key=lambda each: -max(each[1]))
            del kept[learner.options.get("average", self.training.average) :]
        if not kept:
            raise Diverged(f"training diverged in every configuration: {failures[0]}")
        if failures:
            message = f"{learner.label} diverged in some configurations, which were left out."
            warnings.warn(message, FitWarning, stacklevel=2)
        policy = self.training.ranker(Networks.mean([network for network, _, _ in kept]))
        _, curve, chosen = kept[0]
        return Learned(policy, self.task.validate(policy), chosen, curve)

    def configurations(self, learner: Request) -> list[tuple[dict[str, Any], dict[str, Any]]]:
        """The shared settings and the objective's parameters of each: a Latin hypercube."""
        budget, shared = self.training.budget, dict[str, Any]()
        tuned = _tuned(learner) if self.training.is_tuned(self.task) else {}
        if trains(learner):
            for key, ends in RANGES[self.training.optimizer_on(self.task)].items():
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
        points = list(zip(self._spread(shared), self._spread(own), strict=True))
        distinct = [point for k, point in enumerate(points) if point not in points[:k]]
        # With nothing left to choose, those that are averaged differ in their seeds.
        copies = learner.options.get("average", self.training.average) if trains(learner) else 1
        return distinct if len(distinct) > 1 else points[:copies]

    def _fixed(self, learner: Request) -> Learned:
        found = []
        for _, own in self.configurations(learner):
            policy = learner(self.task, **own)
            chosen = own if learner.method.grid else {}
            found.append(Learned(policy, self.task.validate(policy), chosen))
        return max(found, key=lambda each: each.validation)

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


def _tuned(learner: Request) -> Mapping[str, float]:
    """What a learner need not search for. A form of mgpolicy that has none takes mgpolicy's."""
    network = learner.method.network
    return TUNED.get(learner.method.name) or TUNED.get(str(network), {})
