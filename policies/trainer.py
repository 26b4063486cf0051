"""The one training loop."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from opebench.core.method import Request
from opebench.core.sample import Source
from opebench.estimators import RULES
from opebench.policies.batch import Batch, Part
from opebench.policies.graph.network import GraphNetwork
from opebench.policies.graph.rows import RowPart
from opebench.policies.learners import weighted
from opebench.policies.networks import Networks
from opebench.policies.task import Inputs, Task
from opebench.policies.training import Training

Loss = Callable[[Batch], torch.Tensor]

ROUND_STEPS = 10
MAX_SCORE = 1e6
"""Float32 can no longer tell near probabilities apart at such scores: training has run away."""


class Diverged(ArithmeticError):
    """A loss or a score is no longer a usable number."""


@dataclass(frozen=True, eq=False)
class Trainer:
    """Trains any number of policies on one task."""

    task: Task
    training: Training
    parts: Sequence[Part]
    device: str

    def fit(
        self, loss: Loss, source: Source, spec: Request, lr: float, decay: float, seed: int
    ) -> tuple[Networks, list[float]]:
        """Return the network of the best round, and every round's validation score."""
        with reproducible(seed, self.device):
            module = spec(self.task.space).to(self.device)
            network = Networks(torch.nn.ModuleList([module]), [spec.spelled_out], self.device)
            watched = self.training.ranker(_Checked(network))
            optimizer = self._optimizer(module, lr, decay / self.task.log.n)
            curve: list[float] = []
            rng = np.random.default_rng(seed)
            for objective, own_source, scale in self._schedule(module, loss, source):
                module.train()
                total = torch.zeros((), device=self.device)
                for _ in range(max(1, ROUND_STEPS // len(self.parts))):
                    for k in rng.permutation(len(self.parts)):
                        optimizer.zero_grad()
                        value = objective(self._batch(module, self.parts[k], own_source)) / scale
                        torch.autograd.backward(value)
                        optimizer.step()
                        total += value.detach()
                if not total.isfinite():
                    raise Diverged(f"the loss became {total.item()} in round {len(curve) + 1}")
                module.eval()
                curve.append(self.task.validate(watched))
                if (since := len(curve) - 1 - int(np.argmax(curve))) == 0:
                    best = deepcopy(module.state_dict())
                elif since >= self.training.patience:
                    break
            module.load_state_dict(best)
            module.eval()  # a graph network then drops what it encoded with later weights
        return network, curve

    def _optimizer(
        self, module: torch.nn.Module, lr: float, penalty: float
    ) -> torch.optim.Optimizer:
        groups: Any = module.parameters()
        if isinstance(module, GraphNetwork):
            groups = module.groups(lr, penalty)
        if self.training.optimizer_on(self.task) == "adam":
            return torch.optim.Adam(groups, lr, weight_decay=penalty, fused=True)
        fused = self.device == "cpu" or None  # few releases of torch can fuse it on a GPU
        return torch.optim.Adagrad(groups, lr, weight_decay=penalty, fused=fused)

    def _schedule(
        self, module: torch.nn.Module, loss: Loss, source: Source
    ) -> list[tuple[Loss, Source, float]]:
        """Each round's objective, its propensities and its scale."""
        rounds = [(loss, source, self._scale(module, loss, source))] * self.training.rounds
        if self.training.warmup is None or isinstance(self.parts[0], RowPart):
            return rounds
        capped = partial(weighted, RULES["bips-cap"], cap=self.training.warmup)
        return [(capped, "estimated", self._scale(module, capped, "estimated")), *rounds]

    def _scale(self, module: torch.nn.Module, loss: Loss, source: Source) -> float:
        """How hard a loss pulls on a new policy's scores.

        Divided by it, every objective meets the same penalty, in any unit of reward.
        """
        pulls = []
        for part in self.parts[: 1 if isinstance(self.parts[0], RowPart) else 16]:
            batch = self._batch(module, part, source)
            pulls.append(torch.autograd.grad(loss(batch), batch.scores)[0].abs().sum().item())
        return float(np.mean(pulls)) or 1.0

    def _batch(self, module: torch.nn.Module, part: Part, source: Source) -> Batch:
        return part.batch(module, source, self.training.baseline, self.device)


@dataclass(frozen=True)
class _Checked:
    """A scorer that notices when training has run away."""

    network: Networks

    def __call__(self, inputs: Inputs) -> np.ndarray:
        return self._usable(self.network(inputs))

    def at(self, inputs: Inputs, actions: np.ndarray) -> np.ndarray:
        return self._usable(self.network.at(inputs, actions))

    def _usable(self, scores: np.ndarray) -> np.ndarray:
        if not (size := np.abs(scores).max()) < MAX_SCORE:
            raise Diverged(f"the scores reached {size:.3g}")
        return scores


@contextmanager
def reproducible(seed: int, device: str) -> Iterator[None]:
    """One thread and a seed of its own. The caller's settings and random state come back after."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # a sharp softmax makes many, and they are very slow
    try:
        with torch.random.fork_rng([] if device == "cpu" else [torch.cuda.current_device()]):
            torch.manual_seed(seed)
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)
