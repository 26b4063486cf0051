"""The one training loop."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch

from opebench.core.errors import InputError
from opebench.core.method import Request
from opebench.core.sample import Source
from opebench.estimators import RULES
from opebench.policies.batch import Batch, BatchData, split_by_context
from opebench.policies.learners import weighted
from opebench.policies.networks import Networks
from opebench.policies.optimizer import Optimizer
from opebench.policies.ranker import Scorer
from opebench.policies.task import Inputs, Task
from opebench.policies.training import Training

Loss = Callable[[Batch], torch.Tensor]

ROUND_STEPS = 10
MAX_SCORE = 1e6
"""Float32 can no longer tell near probabilities apart at such scores: training has diverged."""


class Diverged(ArithmeticError):
    """A loss or a score is no longer a usable number."""


@dataclass(frozen=True, eq=False)
class Trainer:
    """A trainer fits any number of networks to one task, on the same minibatches."""

    task: Task
    training: Training
    seed: int
    device: str
    _splits: dict[Any, list[BatchData]] = field(default_factory=dict, init=False, repr=False)

    def fit(
        self,
        loss: Loss,
        source: Source,
        spec: Request,
        lr: float,
        decay: float,
        seed: int,
        stop: Callable[[Scorer], float] | int,
        own_network: bool = False,
        to_beat: float = -np.inf,
    ) -> tuple[Networks, list[float]]:
        """Return the network of the best round, and every round's validation score.

        Args:
            stop: A function that validates the network after each round, for early stopping. Or
                the number of rounds to train for, without any validation.
            own_network: Whether the loss is written for this network, and so for its minibatches.
            to_beat: The validation score of a rival. Training stops once it is out of reach.
        """
        with reproducible(seed, self.device):
            module = self.task.space.build(spec).to(self.device)
            batches = self._batches(getattr(module, "split_log", None) if own_network else None)
            network = Networks(torch.nn.ModuleList([module]), [spec.spelled_out], self.device)
            optimizer = self._optimizer(module, lr, decay / self.task.log.n)
            curve: list[float] = []
            rng = np.random.default_rng(seed)
            schedule = self._schedule(module, batches, loss, source)
            for number, (objective, own_source, scale) in enumerate(schedule, 1):
                module.train()
                total = torch.zeros((), device=self.device)
                for _ in range(max(1, ROUND_STEPS // len(batches))):
                    for k in rng.permutation(len(batches)):
                        value = objective(self._batch(module, batches[k], own_source)) / scale
                        optimizer.step(value)
                        total += value.detach()
                if not total.isfinite():
                    raise Diverged(f"the loss became {total.item()} in round {number}")
                module.eval()
                if isinstance(stop, int):
                    if number == stop:
                        best = module.state_dict()
                        break
                    continue
                curve.append(stop(_Checked(network)))
                if (since := len(curve) - 1 - int(np.argmax(curve))) == 0:
                    best = deepcopy(module.state_dict())
                if since >= self.training.patience or _is_beaten(curve, to_beat):
                    break
            module.load_state_dict(best)
            module.eval()  # a network then drops anything that it cached under later weights
            if own_network and hasattr(module, "finish"):
                module.finish(self.task)
        return network, curve

    def _batches(self, split_log: Callable[..., list[BatchData]] | None) -> list[BatchData]:
        if split_log not in self._splits:
            size, in_batch = self.training.batch, self.training.softmax == "batch"
            usual = self.task.split_log or split_by_context
            self._splits[split_log] = (
                usual(self.task, size, in_batch, np.random.default_rng(self.seed))
                if split_log is None
                else split_log(self.task, size)
            )
        return self._splits[split_log]

    def _optimizer(self, module: torch.nn.Module, lr: float, penalty: float) -> Optimizer:
        hook = getattr(module, "parameter_groups", None)
        groups = [{"params": module.parameters()}] if hook is None else hook(lr, penalty)
        return Optimizer(self.training.optimizer_on(self.task), groups, lr, penalty)

    def _schedule(
        self, module: torch.nn.Module, batches: Sequence[BatchData], loss: Loss, source: Source
    ) -> list[tuple[Loss, Source, float]]:
        """List each round's objective, the source of its propensities, and its scale."""
        rounds = [(loss, source, self._scale(module, batches, loss, source))] * self.training.rounds
        if self.training.warmup is None or not batches[0].has_all_scores:
            return rounds
        capped = partial(weighted, RULES["bips-cap"], cap=self.training.warmup)
        return [(capped, "estimated", self._scale(module, batches, capped, "estimated")), *rounds]

    def _scale(
        self, module: torch.nn.Module, batches: Sequence[BatchData], loss: Loss, source: Source
    ) -> float:
        """Measure the L1 norm of a loss's gradient in a new network's scores.

        Divided by it, every objective meets the same penalty, in any unit of reward.
        """
        norms = []
        for data in batches[: batches[0].scale_batches]:
            batch = self._batch(module, data, source)
            norms.append(torch.autograd.grad(loss(batch), batch.scores)[0].abs().sum().item())
            if self.task.log.weight is not None and "weight" not in vars(batch):
                raise InputError(
                    "the log has weights, which this learner's loss ignores. "
                    "It must average its rows with batch.mean(values), or read batch.weight"
                )
        return float(np.mean(norms)) or 1.0

    def _batch(self, module: torch.nn.Module, data: BatchData, source: Source) -> Batch:
        return data.batch(module, source, self.training.baseline, self.device)


def _is_beaten(curve: Sequence[float], to_beat: float) -> bool:
    """Say whether twice the gain of the last two rounds would still leave a curve below a score."""
    return len(curve) > 2 and max(curve) + 2 * (max(curve) - max(curve[:-2])) < to_beat


@dataclass(frozen=True)
class _Checked:
    """A scorer that notices when training has diverged."""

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
    """Run torch on one thread and with its own seed, and then restore the caller's state."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # a sharp softmax makes many, and they are very slow
    try:
        with torch.random.fork_rng([] if device == "cpu" else [torch.cuda.current_device()]):
            # torch.manual_seed would also seed every GPU, whose states are not all restored.
            torch.default_generator.manual_seed(seed)
            if device != "cpu":
                torch.cuda.manual_seed(seed)
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)
