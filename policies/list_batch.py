"""Minibatches of ranked lists, on which any objective trains a Plackett-Luce ranker.

A batch has a row for each slot. Its π is the ranker's probability of what may sway the row's
reward: the item in that slot, the list down to it, or the whole list, as the click model says.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
lazy import torch

from opebench.core.policy import Target
from opebench.core.sample import Prediction, Sample, Source
from opebench.policies.batch import EXCLUDED, MAX_ENTRIES, Batch, BatchData, Tensor
from opebench.policies.restated import RestatedLog, RestatedModels
from opebench.policies.task import Task
lazy from opebench.policies.networks import to_tensors

MIN_LISTS, STEPS_A_PASS = 256, 32
DRAWS = 8
"""A slot's marginal probabilities are estimated from this many draws of the slots above it."""
LEAST_LOG_PROB = -20.0


def split_by_list(
    task: Task, size: int | None, in_batch: bool, rng: np.random.Generator
) -> list[BatchData]:
    """Shuffle the lists into minibatches of at most ``size``, which keep each list whole."""
    assert task.log.decision is not None
    count = task.log.decision.max() + 1
    if size is None:
        room = MAX_ENTRIES * count // (task.log.n * task.log.n_actions)
        size = max(1, min(max(MIN_LISTS, count // STEPS_A_PASS), room))
    batch = (rng.permutation(count) % -(-count // size))[task.log.decision]
    rows = np.split(np.argsort(batch, kind="stable"), np.bincount(batch).cumsum()[:-1])
    return [ListData(task, each) for each in rows]


class ListData(BatchData):
    """The rows of some whole lists."""

    log: RestatedLog

    @cached_property
    def lists(self) -> np.ndarray:
        """The index of each row's list among the batch's."""
        assert self.log.decision is not None
        return self.log.decision

    @cached_property
    def first_rows(self) -> np.ndarray:
        """One row of each list."""
        return np.unique(self.lists, return_index=True)[1]

    @cached_property
    def shown(self) -> np.ndarray:
        """The (lists, slots) logged actions. ``n_actions`` fills the slots that a list lacks."""
        shown = np.full((len(self.first_rows), self.log.slot.max() + 1), self.log.n_actions)
        shown[self.lists, self.log.slot] = self.log.action
        return shown

    def batch(self, network: Any, source: Source, baseline: float, device: str) -> Batch:
        def tensors() -> tuple[Tensor, ...]:
            inputs = self.task.inputs[self.contexts[self.first_rows]].for_policy
            return torch.tensor(self.lists, device=device), *to_tensors(inputs, device)

        lists, *inputs = self.cached("inputs", tensors)
        scores = network(*(each.clone() for each in inputs)).index_select(0, lists)
        return ListBatch(self, scores, source, baseline)

    def logging(self, source: Source) -> Prediction:
        models = self.task.models
        assert isinstance(models, RestatedModels)
        return self.cached(source, lambda: self._own_rows(models.of_lists(source), source))


@dataclass(frozen=True, eq=False)
class ListBatch(Batch):
    """In this batch each slot is a context, and all the slots of a list have the same scores."""

    data: ListData

    @cached_property
    def log_probs(self) -> Tensor:
        """(rows, actions): the log of each item's marginal probability in the row's slot."""
        every = torch.arange(self.scores.shape[1], device=self.scores.device)
        return self._marginal(every.expand(len(self.scores), -1))

    @cached_property
    def log_prob(self) -> Tensor:
        data, (lists, slot) = self.data, self._place
        if data.log.click_model == "independent":
            return self._marginal(self.constant("action", lambda: data.log.action[:, None]))[:, 0]
        shown = self.constant("shown", lambda: data.shown)
        steps = self._steps(shown[:, None])[0][:, 0] * (shown < data.log.n_actions)
        if data.log.click_model == "whole":
            return steps.sum(dim=1)[lists]
        return steps.cumsum(dim=1)[lists, slot]

    @cached_property
    def sample(self) -> Sample:
        scores, log = self.scores.detach(), self.data.log
        frozen = ListBatch(self.data, scores, self.source)

        def table(rows: Any) -> np.ndarray:
            return frozen.log_probs[rows].cpu().double().exp().numpy()

        prob = self.log_prob.detach().cpu().double().exp().numpy()
        return Sample(log, Target.of(table, log.space, prob), self.data, self.source)

    @cached_property
    def _place(self) -> tuple[Tensor, Tensor]:
        """Each row's list and slot."""
        data = self.data
        return self.constant("list", lambda: data.lists), self.constant(
            "slot", lambda: data.log.slot
        )

    @cached_property
    def _logits(self) -> Tensor:
        """The (lists, actions + 1) scores. The last, like any not on offer, has no chance."""
        scores = self.scores
        if self.data.log.candidates is not None:
            scores = scores.masked_fill(~self.offered, EXCLUDED)
        scores = scores.index_select(0, self.constant("first rows", lambda: self.data.first_rows))
        return torch.nn.functional.pad(scores, (0, 1), value=EXCLUDED)

    def _steps(self, orders: Tensor) -> tuple[Tensor, Tensor]:
        """Follow some (lists, draws, slots) orders of items.

        Returns:
            Each item's log-probability given those above it, and the log of that softmax's sum.
        """
        logits = self._logits[:, None].expand(-1, orders.shape[1], -1)
        own, rest = logits.gather(2, orders), logits.scatter(2, orders, EXCLUDED).logsumexp(dim=2)
        totals = [rest]
        for each in reversed(own.unbind(dim=2)):
            totals.append(totals[-1].logaddexp(each))
        remaining = torch.stack(totals[:0:-1], dim=2)
        return own - remaining, remaining

    @cached_property
    def _draws(self) -> tuple[Tensor, Tensor]:
        """Draw lists from the ranker, and return their items' slots and each slot's log-factor.

        An item that is not above a slot has the probability exp(score + factor) in it, summed over
        the draws. The factor's gradient includes that of the chance of drawing the slots above.
        """
        logits, slots = self._logits.detach(), self.data.shown.shape[1]
        noise = logits.new_empty(len(logits), DRAWS, logits.shape[1]).uniform_(1e-12)
        orders = (logits[:, None] - noise.log_().neg_().log_()).topk(slots).indices
        steps, remaining = self._steps(orders)
        above = steps.cumsum(dim=2) - steps
        places = torch.arange(slots, device=orders.device).expand_as(orders)
        slot_of = orders.new_full(noise.shape, slots).scatter_(2, orders, places)
        return slot_of, (above - above.detach()).log_softmax(dim=1) - remaining

    def _marginal(self, actions: Tensor) -> Tensor:
        """Estimate the log marginal probability of (rows, m) actions, each in its row's slot."""
        (lists, slot), (slot_of, factor) = self._place, self._draws
        is_above = slot_of[lists[:, None], :, actions] < slot[:, None, None]
        terms = self._logits[lists[:, None], actions, None] + factor[lists, None, :, slot].reshape(
            len(lists), 1, DRAWS
        )
        return terms.masked_fill(is_above, LEAST_LOG_PROB).logsumexp(dim=2)
