"""Our ranker for MGPolicy, which orders candidates by instance counts and the network's score."""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from opebench.datasets.graphs.graph import Graph
from opebench.policies.batch import Batch, BatchData
from opebench.policies.graph.counts import COLLABORATIVE, InstanceCounts, counted_patterns
from opebench.policies.graph.network import GAP, draw
from opebench.policies.graph.reserve import fitted_rows, is_reserved, train_pilot
from opebench.policies.graph.tasks import SelfSelected
from opebench.policies.objectives import base_log_odds
from opebench.policies.optimizer import Optimizer
from opebench.policies.task import Task
from opebench.policies.trainer import reproducible

SHORTLIST = 256
"""The ranker orders this many items. The nominator chooses half, and the counts the rest."""

SIGNED = 2
"""The first features, the network's score and the discounted count, may be negative."""

BLOCK_CELLS = 2**20
HIDDEN, STEPS, BATCH, RATE = 32, 300, 2048, 0.03
PENALTY, UNIT_PENALTY = 50.0, 2.0
"""The precisions of the Gaussian priors: on each linear weight, and on each of the perceptron's,
over the square root of the number of likes."""

MIN_LIKES = 20
"""With fewer reserved likes, the network ranks alone."""

type Stages = Callable[[Tensor], tuple[Tensor, Tensor]]
"""From some users to the network's (users, items) scores: the nominator's and the ranker's."""


class _Block(NamedTuple):
    """What is known of some users and every item."""

    user: Tensor
    nominated: Tensor
    value: Tensor
    """(users, items): the logarithm of an item's softmax share, times the number of items."""

    liked: Tensor
    counts: Sequence[Tensor]
    """These and ``liked`` are (items, users)."""


class _Examples(NamedTuple):
    """Pairs of a block's row and an item, with their rewards, usual log-odds and weights."""

    row: Tensor
    item: Tensor
    reward: Tensor
    offset: Tensor
    weight: Tensor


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
        width = COLLABORATIVE + len(counted_patterns(graph)) + 3
        self.linear = nn.Linear(width, 1)
        self.perceptron = nn.Sequential(nn.Linear(width, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 1))
        for name, start in {"mean": 0.0, "spread": 1.0, "least": -torch.inf}.items():
            self.register_buffer(name, torch.full((width,), start))
        self.register_buffer("fitted", torch.tensor(False))
        self.register_buffer("repeats", torch.tensor(True))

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

    def likes_last(self, scores: Tensor, user: Tensor) -> Tensor:
        """Put each user's known likes last among (users, items) scores, unless likes repeat."""
        if self.repeats:
            return scores
        for some, own in zip(torch.split(user, 256), torch.split(scores, 256), strict=True):
            liked = self.counts.liked(self.counts.one_hot(some)).T
            own -= liked * (own.amax(1, keepdim=True) - own.amin(1, keepdim=True) + GAP)
        return scores

    def orders(self, action: Tensor | None) -> bool:
        """Say whether it orders these (users, m) actions, or with None the catalogue.

        Asked for so few of a large catalogue's items that none is likely to be on the shortlist,
        it leaves them to the network, as it does all items that are not on it.
        """
        items = len(self.counts.item_degree)
        return bool(self.fitted) and (action is None or action.shape[1] * SHORTLIST >= items)

    def fit(self, task: Task) -> None:
        """Fit the ranker. No network has a say in that, so all those of one task share the work."""

        def fitted() -> dict[str, Tensor]:
            with reproducible(task.models.seed, self.mean.device.type):
                self._fit(task)
            return deepcopy(self.state_dict())

        key = ("count ranker", self.only_nominated, self.mean.device)
        self.load_state_dict(task.cached(key, fitted))

    def _fit(self, task: Task) -> None:
        """Fit a logistic loss on the reserved rows, with the pilot's scores as the network's.

        If users chose what to rate, every item on a user's shortlist counts as such a row.
        """
        log, device = task.log, self.mean.device
        user, liked = task.inputs.user[log.context_index], task.fraction > 0.5
        pairs = (user * log.n_actions + log.action)[liked]
        self.repeats.fill_(len(np.unique(pairs)) < len(pairs))
        reserved = is_reserved(user, log.action, task.space.n_users)
        if liked[reserved].sum() < MIN_LIKES or reserved.all():
            return
        pilot = train_pilot(task, reserved, device.type)

        def stages(some: Tensor) -> tuple[Tensor, Tensor]:
            scores = pilot(self.mean, some)
            return scores, scores

        rows, weights = fitted_rows(task, reserved)
        users, owner = np.unique(user[rows], return_inverse=True)
        batch = Batch(BatchData(task, np.arange(log.n_contexts), rows=rows), self.mean, task.source)
        row, item, weight = map(batch.tensor, (owner, log.action[rows], weights))
        logged = _Examples(row, item, batch.fraction, base_log_odds(batch), weight * batch.weight)
        counts, parts, first = InstanceCounts(pilot.graph).to(device), [], 0
        with torch.no_grad():
            for block in self._blocks(counts, stages, torch.tensor(users, device=device)):
                span = slice(*np.searchsorted(owner, [first, first + len(block.user)]))
                own = _Examples(logged.row[span] - first, *(each[span] for each in logged[1:]))
                own = self._against_shortlist(block, own) if isinstance(task, SelfSelected) else own
                parts.append((self._features(counts, block, own.row, own.item), *own[2:]))
                first += len(block.user)
        self._descend(*(torch.cat(each) for each in zip(*parts, strict=True)))

    def _against_shortlist(self, block: _Block, likes: _Examples) -> _Examples:
        """Return every shortlisted pair, rewarded if it is one of the reserved ``likes``."""
        liked = torch.zeros_like(block.value).index_put_((likes.row, likes.item), likes.reward)
        items = self._shortlist(block)
        rows = torch.arange(len(items), device=items.device)[:, None].expand_as(items)
        reward, odds = liked.gather(1, items), liked.mean(1).log()[rows]
        return _Examples(*map(torch.flatten, (rows, items, reward, odds, torch.ones_like(odds))))

    def _descend(self, features: Tensor, reward: Tensor, offset: Tensor, weight: Tensor) -> None:
        self.mean.copy_(features.mean(0))
        self.spread.copy_(features.std(0).clamp(min=0.1))
        self.least[SIGNED:] = features[:, SIGNED:].amin(0)
        for weights in self.parameters():
            nn.init.zeros_(weights)
        for weights in self.perceptron[0].parameters():
            nn.init.normal_(weights, std=0.15)
        # The perceptron's penalty grows as the noise in its gradient does, and so, like a lasso's,
        # it removes the units that fit only noise.
        penalties = {
            self.linear: PENALTY,
            self.perceptron: UNIT_PENALTY * reward.sum().sqrt().item(),
        }
        groups = [
            {"params": list(part.parameters()), "weight_decay": penalty / weight.sum().item()}
            for part, penalty in penalties.items()
        ]
        optimizer = Optimizer("adam", groups, RATE, 0)
        chance = reward + 3 * reward.mean() + 1e-6  # likes are rare, so they are drawn more often
        weight = weight / weight.mean() * chance.mean() / chance
        for step, some in enumerate(draw(chance.double(), STEPS * BATCH).view(STEPS, BATCH)):
            for group in optimizer.groups:
                group["lr"] = RATE * (1 - step / STEPS)
            odds = self._score(features.index_select(0, some)) + offset[some]
            optimizer.step(
                nn.functional.binary_cross_entropy_with_logits(odds, reward[some], weight[some])
            )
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
        return torch.stack([block.value[row, item], *logs], -1)

    def _score(self, features: Tensor) -> Tensor:
        standard = (features.maximum(self.least) - self.mean) / self.spread
        scores: Tensor = (
            features[..., 0] + (self.linear(standard) + self.perceptron(standard))[..., 0]
        )
        return scores
