"""Our ranker for MGPolicy, which orders candidates by instance counts and the network's scores.

A network fits its own training rows too well, and a like is among the instances that lead to its
own item. So some rows are reserved: the network never trains on them, and the ranker learns from
them alone, with their likes left out of the graph.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

from opebench.datasets.graphs.graph import LIKES, Graph
from opebench.policies.batch import Batch, BatchData
from opebench.policies.graph.counts import COLLABORATIVE, InstanceCounts, counted_patterns
from opebench.policies.graph.network import GAP
from opebench.policies.graph.rows import is_reserved
from opebench.policies.graph.tasks import SelfSelected
from opebench.policies.objectives import base_log_odds
from opebench.policies.task import Space, Task

SHORTLIST = 256
"""The ranker orders this many items. The nominator chooses half, and the counts the rest."""

SIGNED = 3
"""The first features, the two scores and the discounted count, may be negative."""

BLOCK_CELLS = 2**20
HIDDEN, STEPS, BATCH, RATE = 32, 400, 4096, 0.03
PENALTY = 5.0
"""The precision of the Gaussian prior on each weight."""

MIN_LIKES = 20
"""With fewer reserved likes, the network ranks alone."""

type Stages = Callable[[Tensor], tuple[Tensor, Tensor]]
"""From some users to the network's (users, items) scores: the nominator's and the ranker's."""

_unreserved: WeakKeyDictionary[Graph, Graph] = WeakKeyDictionary()


def without_reserved(space: Space) -> Space:
    """Return the space in which the reserved rows' likes never happened."""
    graph, history = space.require_graph(), space.history
    if graph not in _unreserved:  # every network then shares its samples of neighbours
        user, item = graph.relations[LIKES].edges
        kept = ~is_reserved(user, item, space.n_users)
        _unreserved[graph] = graph.with_likes(user[kept], item[kept])
    hidden = is_reserved(np.arange(space.n_users)[:, None], history, space.n_users)
    history = np.where(hidden, space.n_actions, history)
    order = np.argsort(history == space.n_actions, axis=1, kind="stable")
    return replace(space, history=np.take_along_axis(history, order, 1), graph=_unreserved[graph])


class _Block(NamedTuple):
    """What is known of some users and every item."""

    user: Tensor
    nominated: Tensor
    value: Tensor
    """(users, items): the logarithm of an item's softmax share, times the number of items."""

    liked: Tensor
    counts: Sequence[Tensor]
    """These and ``liked`` are (items, users)."""


class CountRanker(nn.Module):
    """Adds a small perceptron of a pair's log counts, degrees and scores to the network's score."""

    fitted: Tensor
    repeats: Tensor
    """Whether a user may be shown what they already like. They may if the log has such a like."""

    mean: Tensor
    spread: Tensor
    least: Tensor
    """Smaller counts than any that were fitted, such as a new item's, are raised to these."""

    def __init__(self, graph: Graph, only_nominated: int | None) -> None:
        """With ``only_nominated``, the shortlist is that many of the nominator's items."""
        super().__init__()
        self.counts, self.only_nominated = InstanceCounts(graph), only_nominated
        width = COLLABORATIVE + len(counted_patterns(graph)) + 4
        self.linear = nn.Linear(width, 1)
        self.perceptron = nn.Sequential(nn.Linear(width, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 1))
        for name, start in {"mean": 0.0, "spread": 1.0, "least": -torch.inf}.items():
            self.register_buffer(name, torch.full((width,), start))
        for name in ("fitted", "repeats"):
            self.register_buffer(name, torch.tensor(False))

    def forward(
        self, stages: Stages, user: Tensor, action: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Score (users, m) actions, or else each user's shortlist.

        Returns:
            Those actions, their scores, and the nominator's scores of all items.
        """
        parts, first = [], 0
        for block in self._blocks(self.counts, stages, user):
            count = len(block.user)
            items = self._shortlist(block) if action is None else action[first : first + count]
            row, first = torch.arange(count, device=user.device)[:, None], first + count
            scores = self._score(self._features(self.counts, block, row, items))
            if action is None:  # a small catalogue's shortlist holds the user's own likes too
                scores -= 2 * GAP * ~self.repeats * block.liked[items, row]
            parts.append((items, scores, block.nominated))
        items, scores, nominated = (torch.cat(each) for each in zip(*parts, strict=True))
        return items, scores, nominated

    def fit(self, stages: Stages, task: Task) -> None:
        """Fit a logistic loss on the reserved rows.

        If users chose what to rate, every item on a user's shortlist counts as such a row.
        """
        log, device = task.log, self.mean.device
        user, liked = task.inputs.user[log.context_index], task.fraction > 0.5
        rows = np.flatnonzero(is_reserved(user, log.action, task.space.n_users))
        if liked[rows].sum() < MIN_LIKES:
            return
        pairs = (user * log.n_actions + log.action)[liked]
        self.repeats.fill_(len(np.unique(pairs)) < len(pairs))
        chose = isinstance(task, SelfSelected)
        rows = rows[liked[rows]] if chose else rows
        rows = rows[np.argsort(user[rows], kind="stable")]
        users, owner = np.unique(user[rows], return_inverse=True)
        batch = Batch(BatchData(task, np.arange(log.n_contexts), rows=rows), self.mean, task.source)
        logged = [
            *map(batch.tensor, (owner, log.action[rows])),
            batch.fraction,
            base_log_odds(batch),
        ]

        counts = InstanceCounts(without_reserved(task.space).require_graph()).to(device)
        examples, first = [], 0
        with torch.no_grad():
            for block in self._blocks(counts, stages, torch.tensor(users, device=device)):
                own = slice(*np.searchsorted(owner, [first, first + len(block.user)]))
                row, item, reward, offset = (each[own] for each in logged)
                row, first = row - first, first + len(block.user)
                if chose:
                    row, item, reward, offset = self._against_shortlist(block, row, item)
                examples.append((self._features(counts, block, row, item), reward, offset))
        self._descend(*(torch.cat(each) for each in zip(*examples, strict=True)))

    def _against_shortlist(self, block: _Block, row: Tensor, item: Tensor) -> list[Tensor]:
        """Return each shortlisted pair, whether it is a reserved like, and its user's log-odds."""
        likes = torch.zeros_like(block.value).index_put_((row, item), block.value.new_ones(()))
        items = self._shortlist(block)
        rows = torch.arange(len(items), device=row.device)[:, None].expand_as(items)
        odds = likes.mean(1).log()[rows]
        return [each.flatten() for each in (rows, items, likes.gather(1, items), odds)]

    def _descend(self, features: Tensor, reward: Tensor, offset: Tensor) -> None:
        self.mean.copy_(features.mean(0))
        self.spread.copy_(features.std(0).clamp(min=0.1))
        self.least[SIGNED:] = features[:, SIGNED:].amin(0)
        for layer in (self.linear, self.perceptron[-1]):
            for weights in layer.parameters():
                nn.init.zeros_(weights)
        optimizer = torch.optim.Adam(self.parameters(), RATE, weight_decay=PENALTY / len(reward))
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.01, STEPS)
        for _ in range(STEPS):
            some = torch.randint(len(reward), (min(BATCH, len(reward)),), device=reward.device)
            odds = self._score(features.index_select(0, some)) + offset[some]
            optimizer.zero_grad()
            torch.autograd.backward(
                nn.functional.binary_cross_entropy_with_logits(odds, reward[some])
            )
            optimizer.step()
            schedule.step()
        self.fitted.fill_(True)

    def _blocks(self, counts: InstanceCounts, stages: Stages, user: Tensor) -> Iterator[_Block]:
        nodes = max(len(counts.item_degree), len(counts.user_degree))
        for some in torch.split(user, max(32, BLOCK_CELLS // nodes) * (16 if user.is_cuda else 1)):
            nominated, value = stages(some)
            liked, tables = counts(some)
            value = value.log_softmax(1) + np.log(value.shape[1])
            yield _Block(some, nominated, value, liked, tables)

    def _shortlist(self, block: _Block) -> Tensor:
        barred = block.liked.T * (~self.repeats * 1e9)
        size = min(self.only_nominated or SHORTLIST, block.value.shape[1])
        if self.only_nominated:
            return (block.nominated - barred).topk(size).indices
        nominated = (block.nominated - barred).topk(size // 2, sorted=False).indices
        votes = block.counts[0] + block.counts[1]
        for table in block.counts[2:]:
            votes.add_(table, alpha=1 / len(block.counts))
        votes = (votes.T - barred).contiguous().scatter_(1, nominated, torch.inf)
        return votes.topk(size, sorted=False).indices

    @staticmethod
    def _features(counts: InstanceCounts, block: _Block, row: Tensor, item: Tensor) -> Tensor:
        """Describe the pairs of one of the block's rows and an item, along a new last axis."""
        sizes = [table[item, row] for table in block.counts]
        sizes += [counts.item_degree[item], counts.user_degree[block.user[row]].expand_as(item)]
        logs = [each.sign() * each.abs().log1p() for each in sizes]
        nominated = block.nominated[row, item] - block.nominated.amax(1)[row]
        return torch.stack([block.value[row, item], nominated.clamp(min=-30), *logs], -1)

    def _score(self, features: Tensor) -> Tensor:
        standard = (features.maximum(self.least) - self.mean) / self.spread
        scores: Tensor = (
            features[..., 0] + (self.linear(standard) + self.perceptron(standard))[..., 0]
        )
        return scores
