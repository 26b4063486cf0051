"""What an objective sees: some contexts, all their rows, and the policy's scores for them."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
lazy import torch

from opebench.core.actions import from_table, offer_mask
from opebench.core.blocks import Index, Table, read_only, row_sums
from opebench.core.policy import Target
from opebench.core.sample import Prediction, Sample, Source
from opebench.policies.holdout import reward_model
from opebench.policies.task import Task, compute_once
lazy from opebench.policies.networks import to_tensors

if TYPE_CHECKING:
    from torch import Tensor
else:  # objectives use only a tensor's methods, so that they can be listed without torch
    Tensor = Any

__all__ = ["EXCLUDED", "Batch", "BatchData", "Tensor", "split_by_context"]

MIN_CONTEXTS = 512
STEPS_A_PASS = 64
MAX_ENTRIES = 2**22
"""The most contexts × actions in one batch."""
EXCLUDED = -1e9
"""Added to a score, this leaves the action no probability, and keeps 0 × log π a number."""


class BatchData:
    """The rows of one minibatch, with their models. Implements ``core.sample.Models``.

    What does not depend on the policy is computed once, for every step of every learner.

    Args:
        contexts: The task's contexts that it holds, with all their rows.
        in_batch: Whether a softmax runs over the actions of these rows, and not over all actions.
        rows: With these it holds only some rows, and ``contexts`` must be all of the task's.
    """

    has_all_scores: ClassVar[bool] = True
    """Whether its batches score every action, as the warm-up's weight rule needs."""
    scale_batches: ClassVar[int] = 16
    """The number of such batches on which the size of a loss's first gradient is measured."""

    def __init__(
        self,
        task: Task,
        contexts: np.ndarray,
        in_batch: bool = False,
        rows: np.ndarray | None = None,
    ) -> None:
        self.task, self.contexts, self.seed = task, read_only(contexts), task.models.seed
        self.log, rows = task.log.select(contexts) if rows is None else (task.log.take(rows), rows)
        self.rows = read_only(rows)
        counts = np.bincount(self.log.action, minlength=self.log.n_actions)
        self.action_counts = read_only(counts) if in_batch else None
        self._cache: dict[Hashable, Any] = {}

    def cached[T](self, key: Hashable, compute: Callable[[], T], table: bool = False) -> T:
        """Compute something once. A (contexts, actions) ``table`` is kept only in a small log."""
        if table and not self.task.is_small:
            return compute()
        return compute_once(self._cache, key, compute)

    def batch(self, network: Any, source: Source, baseline: float, device: str) -> Batch:
        """Score these contexts with a network."""
        inputs = self.cached("inputs", lambda: to_tensors(self.task.inputs[self.contexts], device))
        return Batch(self, network(*(each.clone() for each in inputs)), source, baseline)

    def logging(self, source: Source) -> Prediction:
        def compute() -> Prediction:
            found = self._own_rows(self.task.models.logging(source), source)
            if (counts := self.action_counts) is None:
                return found

            def table(contexts: Index) -> np.ndarray:
                mass = found.table(contexts) * counts
                probs: np.ndarray = mass / row_sums(mass)[:, None]
                return probs

            return Prediction(self.log.at_logged(from_table(table)), from_table(table))

        return self.cached(("logging", source), compute)

    def uncertainty(self) -> np.ndarray:
        whole = self.task.models.uncertainty
        own: np.ndarray = self.cached("uncertainty", lambda: whole()[self.rows])
        return own

    def reward(self, weight: np.ndarray | None = None) -> Prediction:
        if weight is not None:
            raise ValueError("a reward model cannot be refitted on a batch")
        return self.cached("reward model", lambda: self._own_rows(reward_model(self.task), "q"))

    def reward_models(self) -> Mapping[str, Prediction]:
        models = self.task.models.reward_models().items()
        return {name: self._own_rows(model, f"q {name}") for name, model in models}

    def _own_rows(self, whole: Prediction, name: str) -> Prediction:
        def table(contexts: Index) -> np.ndarray:
            if not self.task.is_small:
                return whole.table(self.contexts[contexts])
            return self.cached(("table", name), lambda: whole.table(self.contexts))[contexts]

        return Prediction(whole.logged[self.rows], from_table(table))


def split_by_context(
    task: Task, size: int | None, in_batch: bool, rng: np.random.Generator
) -> list[BatchData]:
    """Shuffle the contexts that have rows into minibatches of at most ``size``."""
    contexts = rng.permutation(np.flatnonzero(np.bincount(task.log.context_index)))
    if size is None:
        wanted = max(MIN_CONTEXTS, len(contexts) // STEPS_A_PASS)
        size = max(1, min(wanted, MAX_ENTRIES // task.log.n_actions))
    shares = np.array_split(contexts, -(-len(contexts) // size))
    return [BatchData(task, np.sort(share), in_batch) for share in shares]


@dataclass(frozen=True, eq=False)
class Batch:
    """A batch is the data of one gradient step, as torch tensors, for a learner's loss.

    A context may have several logged rows. A tensor has one entry a row, unless its shape is given
    as (contexts, actions). Each is the learner's own copy, so an in-place edit harms no other step.

    Attributes:
        data: The minibatch's log and models, which all steps and learners share.
        scores: (contexts, actions): the network's output, with gradients. It covers the whole
            catalogue. `log_probs` keeps to each context's offer.
        source: Where the propensities come from.
        baseline: The ``baseline`` setting.
    """

    data: BatchData
    scores: Tensor
    source: Source
    baseline: float = 0.0

    @cached_property
    def log_probs(self) -> Tensor:
        """(contexts, actions): log π, with gradients. π is 0 for what is not on offer."""
        scores = self.scores
        if (counts := self.data.action_counts) is not None:
            scores = scores + self.constant("counts", lambda: np.log(counts + 1e-30))
        if self.data.log.candidates is not None:
            scores = scores.masked_fill(~self.offered, EXCLUDED)
        return scores.T.log_softmax(dim=0).T if _is_by_action(scores) else scores.log_softmax(dim=1)

    @cached_property
    def log_prob(self) -> Tensor:
        """log π(a|x): the log-probability of the logged action, with gradients."""
        return self.at_logged(self.log_probs)

    @cached_property
    def ratio(self) -> Tensor:
        """ρ = π/β: the importance weight, with gradients. ``sample.ratio`` has none."""
        return self.log_prob.exp() / self.propensity

    @property
    def propensity(self) -> Tensor:
        """β(a|x): the logging policy's probability of the logged action."""
        source = self.source
        return self.constant(("propensity", source), lambda: self.data.logging(source).logged)

    @property
    def reward(self) -> Tensor:
        """r: the reward, rescaled so that a low one is 0 and a high one 1, less ``baseline``."""
        return self.constant(("r", self.baseline), lambda: self.data.log.reward - self.baseline)

    @property
    def fraction(self) -> Tensor:
        """r without the ``baseline``, which is the target of a logistic loss."""
        return self.constant("fraction", lambda: self.data.log.reward)

    @cached_property
    def weight(self) -> Tensor:
        """The row's sampling weight, which is 1 in a log without weights. See `mean`."""
        whole, rows = self.data.task.log.weight, self.data.rows
        return self.constant("weight", lambda: np.ones(len(rows)) if whole is None else whole[rows])

    def mean(self, values: Tensor) -> Tensor:
        """Average one value a row, by the rows' sampling weights if the log has any."""
        return (values if self.data.task.log.weight is None else self.weight * values).mean()

    @property
    def logging(self) -> Tensor:
        """(contexts, actions): β, the logging policy's probabilities."""
        return self._table(self.source, self.data.logging(self.source).table)

    @property
    def q(self) -> Tensor:
        """(contexts, actions): q̂, the cross-fitted reward model, less the ``baseline`` setting."""
        return self._table("q", self.data.reward().table) - self.baseline

    @property
    def offered(self) -> Tensor:
        """(contexts, actions): whether the context offers the action."""
        log = self.data.log
        if (candidates := log.candidates) is None:
            return torch.ones_like(self.scores, dtype=torch.bool)
        return self.constant("offered", lambda: offer_mask(candidates, log.n_actions), table=True)

    @property
    def context(self) -> Tensor:
        """The index of each row's context among the batch's."""
        return self.constant("context", lambda: self.data.log.context_index)

    @property
    def flat_index(self) -> Tensor:
        """The index of each row's context and action in a flattened (contexts, actions) tensor."""
        log = self.data.log
        return self.constant("flat index", lambda: log.context_index * log.n_actions + log.action)

    @cached_property
    def sample(self) -> Sample:
        """The batch as a `Sample`, without gradients. Its target is the policy as it stands."""

        def probs(log_probs: Tensor) -> np.ndarray:
            return log_probs.detach().cpu().double().exp().numpy()

        every = self.log_probs  # not self, which would tie the step's memory up in a cycle
        target = Target.of(
            lambda contexts: probs(every[contexts]), self.data.log.space, probs(self.log_prob)
        )
        return Sample(self.data.log, target, self.data, self.source)

    def at_logged(self, table: Tensor) -> Tensor:
        """Read a (contexts, actions) tensor at each row's context and action."""
        if not _is_by_action(table):
            return table.reshape(-1).index_select(0, self.flat_index)
        log = self.data.log
        index = self.constant("by action", lambda: log.action * len(table) + log.context_index)
        return table.T.reshape(-1).index_select(0, index)

    def tensor(self, array: np.ndarray) -> Tensor:
        """Copy an array to the scores' device, and to their precision if it holds floats."""
        kind = self.scores.dtype if array.dtype.kind == "f" else None
        return torch.tensor(array, dtype=kind, device=self.scores.device)

    def constant(
        self, key: Hashable, compute: Callable[[], np.ndarray], table: bool = False
    ) -> Tensor:
        """Return a tensor that depends only on the batch's data, computing it once for all steps.

        Args:
            key: Names the result. Include any parameter that it depends on.
            compute: Makes it as an array, the first time that ``key`` is asked for.
            table: Whether it is (contexts, actions), and so too large to keep in a large log.
        """
        kept = self.data.cached(("tensor", key), lambda: self.tensor(compute()), table)
        return kept.clone()  # torch has no read-only tensors

    def _table(self, key: str, table: Table) -> Tensor:
        return self.constant(("table", key), lambda: table(slice(None)), table=True)


def _is_by_action(table: Tensor) -> bool:
    """Say whether each action's entries lie side by side. Work on the transpose is then faster."""
    return table.stride(0) < table.stride(1)
