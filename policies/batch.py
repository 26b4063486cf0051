"""What an objective sees: some contexts, all their rows, and the policy's scores for them."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from opebench.core.actions import from_table
from opebench.core.blocks import Index, Table, row_sums
from opebench.core.policy import Target
from opebench.core.sample import Prediction, Sample, Source
from opebench.policies.task import Task

if TYPE_CHECKING:
    from torch import Tensor
else:  # objectives use only a tensor's methods, so that they can be listed without torch
    Tensor = Any

T = TypeVar("T")

__all__ = ["Batch", "Part", "Tensor", "cut"]

MIN_CONTEXTS = 512
STEPS_A_PASS = 64
MAX_CELLS = 2**22
KEPT_CELLS = 2**23
"""A log with no more contexts × actions than this keeps its models' tables between steps."""


class Part:
    """A fixed share of a task's contexts. Implements ``core.sample.Models`` for their rows.

    What does not depend on the policy is worked out once, for every step of every learner.
    """

    def __init__(
        self,
        task: Task,
        contexts: np.ndarray,
        in_batch: bool = False,
        rows: np.ndarray | None = None,
    ) -> None:
        """With ``rows`` it has only those, and ``contexts`` are all of the task's."""
        self.task, self.contexts, self.seed = task, contexts, task.models.seed
        self.log, self.rows = (
            task.log.select(contexts) if rows is None else (task.log.take(rows), rows)
        )
        self.shown = (
            np.bincount(self.log.action, minlength=self.log.n_actions) if in_batch else None
        )
        """For an in-batch softmax: how many of its columns each action would fill."""
        self.is_small = task.log.n_contexts * task.log.n_actions <= KEPT_CELLS
        self._kept: dict[Hashable, Any] = {}

    def keep(self, key: Hashable, compute: Callable[[], T], table: bool = False) -> T:
        """Compute something once. A (contexts, actions) ``table`` is kept only in a small log."""
        if table and not self.is_small:
            return compute()
        if key not in self._kept:
            self._kept[key] = compute()
        value: T = self._kept[key]
        return value

    def batch(self, network: Any, source: Source, baseline: float, device: str) -> Batch:
        """Score this part with a network."""
        from opebench.policies.networks import to_tensors

        inputs = self.keep("inputs", lambda: to_tensors(self.task.inputs[self.contexts], device))
        return Batch(self, network(*inputs), source, baseline)

    def logging(self, source: Source) -> Prediction:
        def compute() -> Prediction:
            found = self._share(self.task.models.logging(source), source)
            if (shown := self.shown) is None:
                return found

            def table(contexts: Index) -> np.ndarray:
                mass = found.table(contexts) * shown
                probs: np.ndarray = mass / row_sums(mass)[:, None]
                return probs

            return Prediction(self.log.at_logged(from_table(table)), from_table(table))

        return self.keep(("logging", source), compute)

    def uncertainty(self) -> np.ndarray:
        whole = self.task.models.uncertainty
        own: np.ndarray = self.keep("uncertainty", lambda: whole()[self.rows])
        return own

    def reward(self, weight: np.ndarray | None = None) -> Prediction:
        if weight is not None:
            raise ValueError("a reward model cannot be refitted on a batch")
        return self.keep("reward model", lambda: self._share(self.task.models.reward(), "q"))

    def reward_models(self) -> Mapping[str, Prediction]:
        models = self.task.models.reward_models().items()
        return {name: self._share(model, f"q {name}") for name, model in models}

    def _share(self, whole: Prediction, name: str) -> Prediction:
        def table(contexts: Index) -> np.ndarray:
            if not self.is_small:
                return whole.table(self.contexts[contexts])
            return self.keep(("table", name), lambda: whole.table(self.contexts))[contexts]

        return Prediction(whole.logged[self.rows], from_table(table))


def cut(task: Task, size: int | None, in_batch: bool, rng: np.random.Generator) -> list[Part]:
    """Deal the contexts that have rows into parts of at most ``size``."""
    contexts = rng.permutation(np.flatnonzero(np.bincount(task.log.context_index)))
    if size is None:
        wanted = max(MIN_CONTEXTS, len(contexts) // STEPS_A_PASS)
        size = max(1, min(wanted, MAX_CELLS // task.log.n_actions))
    shares = np.array_split(contexts, -(-len(contexts) // size))
    return [Part(task, np.sort(share), in_batch) for share in shares]


@dataclass(frozen=True, eq=False)
class Batch:
    """One step's data. Tensors have one entry a row, unless they are (contexts, actions)."""

    part: Part
    scores: Tensor
    """(contexts, actions): the policy's scores, through which gradients flow."""

    source: Source
    baseline: float = 0.0

    @cached_property
    def log_probs(self) -> Tensor:
        """(contexts, actions): log π."""
        if (shown := self.part.shown) is None:
            return self.scores.log_softmax(dim=1)
        return (self.scores + self.constant("shown", lambda: np.log(shown + 1e-30))).log_softmax(1)

    @cached_property
    def log_prob(self) -> Tensor:
        """log π(a|x)."""
        return self.at_logged(self.log_probs)

    @cached_property
    def ratio(self) -> Tensor:
        """ρ = π/β, through which gradients flow. ``sample.ratio`` is the same without them."""
        return self.log_prob.exp() / self.propensity

    @property
    def propensity(self) -> Tensor:
        """β(a|x)."""
        source = self.source
        return self.constant(("propensity", source), lambda: self.part.logging(source).logged)

    @property
    def reward(self) -> Tensor:
        """r, less the ``baseline`` setting."""
        return self.constant(("r", self.baseline), lambda: self.part.log.reward - self.baseline)

    @property
    def fraction(self) -> Tensor:
        """r as a fraction of the training rewards' range, for a logistic loss."""
        return self.constant("fraction", lambda: self.part.task.fraction[self.part.rows])

    @property
    def logging(self) -> Tensor:
        """(contexts, actions): β."""
        return self._table(self.source, self.part.logging(self.source).table)

    @property
    def q(self) -> Tensor:
        """(contexts, actions): the cross-fitted reward model, less the ``baseline`` setting."""
        return self._table("q", self.part.reward().table) - self.baseline

    @property
    def context(self) -> Tensor:
        """Each row's place among the contexts."""
        return self.constant("context", lambda: self.part.log.context_index)

    @property
    def cell(self) -> Tensor:
        """Each row's place in a flattened (contexts, actions) tensor."""
        log = self.part.log
        return self.constant("cell", lambda: log.context_index * log.n_actions + log.action)

    @cached_property
    def sample(self) -> Sample:
        """The batch as a weight rule sees it, with the policy as it stands for the target."""

        def probs(log_probs: Tensor) -> np.ndarray:
            return log_probs.detach().cpu().double().exp().numpy()

        every = self.log_probs  # not self, which would tie the step's memory up in a cycle
        target = Target.of(
            lambda contexts: probs(every[contexts]), self.part.log.space, probs(self.log_prob)
        )
        return Sample(self.part.log, target, self.part, self.source)

    def at_logged(self, table: Tensor) -> Tensor:
        """Read a (contexts, actions) tensor at each row's context and action."""
        return table.reshape(-1).index_select(0, self.cell)

    def tensor(self, array: np.ndarray) -> Tensor:
        """Copy an array to the scores' device, and to their precision if it holds floats."""
        import torch

        kind = self.scores.dtype if array.dtype.kind == "f" else None
        return torch.tensor(array, dtype=kind, device=self.scores.device)

    def constant(
        self, key: Hashable, compute: Callable[[], np.ndarray], table: bool = False
    ) -> Tensor:
        """A tensor that depends only on the batch's data, and is kept for later steps."""
        return self.part.keep(("tensor", key), lambda: self.tensor(compute()), table)

    def _table(self, key: str, table: Table) -> Tensor:
        return self.constant(("table", key), lambda: table(slice(None)), table=True)
