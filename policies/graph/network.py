"""What every network on a graph has, and the parts that several share."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from opebench.datasets.graphs.graph import ITEM, USER, Graph
from opebench.datasets.graphs.metagraph import MetaGraph
from opebench.policies.graph.attention import Nodes, Span
from opebench.policies.graph.edges import Tables
from opebench.policies.task import Space

SPREAD = 0.05
"""Of a new embedding's entries."""

SHARED_PACE = 0.1
"""The share of the learning rate at which weights that all nodes share are moved."""

CHUNK_CELLS = 2**20
"""Pairs of a user and an item are scored in chunks of about this many numbers."""


class Codes(NamedTuple):
    """What one pass over the graph makes."""

    states: Tensor
    items: Tensor
    more: tuple[Tensor, ...] = ()


class GraphNetwork(Tables):
    """A policy that encodes the whole graph once, and then scores pairs of a user and an item.

    A last user stands for those who are not known. ``step`` is the number of a user's likes that
    came before a row; without it they all did.
    """

    def __init__(self, space: Space, types: Iterable[str], dim: int) -> None:
        super().__init__()
        self.graph, self.types = space.graph_needed(), list(dict.fromkeys([ITEM, *types]))
        self.embeddings = nn.ParameterList(
            SPREAD * torch.randn(self.graph.sizes[kind], dim) for kind in self.types
        )
        self.bias = nn.Parameter(torch.zeros(space.n_actions))
        self.taste = nn.Parameter(torch.randn(dim) / dim**0.5)
        """What all users have in common."""
        self._codes: Codes | None = None

    def encode(self, hidden: Span | None) -> Codes:
        raise NotImplementedError

    def state(self, codes: Codes, user: Tensor, step: Tensor | None = None) -> Tensor:
        """(rows, dim)."""
        return codes.states.index_select(0, user)

    def value(self, codes: Codes, state: Tensor, user: Tensor, action: Tensor | None) -> Tensor:
        """What is fitted to rewards, for (rows, m) actions or, without any, for all of them."""
        return bilinear(state + self.taste, codes.items, action) + pick(self.bias, action)

    def serve(self, codes: Codes, user: Tensor, action: Tensor | None) -> Tensor:
        """What the actions are ranked by."""
        return self.value(codes, self.state(codes, user), user, action)

    def forward(self, features: Tensor, user: Tensor, action: Tensor | None = None) -> Tensor:
        if self.training:
            return self.serve(self.encode(None), user, action)
        if self._codes is None:
            self._codes = self.encode(None)
        return self.serve(self._codes, user, action)

    def train(self, mode: bool = True) -> Self:
        self._codes = None
        return super().train(mode)

    def nodes(self) -> Nodes:
        return dict(zip(self.types, self.embeddings, strict=True))

    def groups(self, lr: float, penalty: float) -> list[dict[str, object]]:
        """For the optimiser. Only a node's own weights, which see few rows, are penalised."""
        own = {id(each) for each in (*self.embeddings, self.bias)}
        shared = [each for each in self.parameters() if id(each) not in own]
        return [
            {"params": list(self.embeddings), "lr": lr * 0.3, "weight_decay": penalty},
            {"params": [self.bias], "lr": lr, "weight_decay": penalty * 0.1},
            {"params": shared, "lr": lr * SHARED_PACE, "weight_decay": 0},
        ]


def with_nobody(users: Tensor) -> Tensor:
    return nn.functional.pad(users, (0, 0, 0, 1))


def pick(by_item: Tensor, action: Tensor | None) -> Tensor:
    """The entries of (rows, m) actions, or all of them."""
    if action is None:
        return by_item
    return torch.unflatten(by_item.index_select(0, action.flatten()), 0, action.shape)


def bilinear(state: Tensor, items: Tensor, action: Tensor | None) -> Tensor:
    return state @ items.T if action is None else (state[:, None] * pick(items, action)).sum(2)


class Additive(nn.Module):
    """vᵀ ReLU(W_s s + W_z z + b)."""

    def __init__(self, dim: int, hidden: int) -> None:
        super().__init__()
        self.of_state, self.of_item = nn.Linear(dim, hidden), nn.Linear(dim, hidden, bias=False)
        self.output = nn.Parameter(torch.randn(hidden) / hidden)

    def forward(self, state: Tensor, keys: Tensor) -> Tensor:
        """``keys`` come from ``of_item``: (m, hidden) for all rows alike, or (rows, m, hidden)."""
        own = self.of_state(state)[:, None]
        if keys.ndim == 3 or keys.is_cuda or torch.is_grad_enabled():
            scores: Tensor = (own + keys).relu_() @ self.output
            return scores
        chunks = own.split(max(1, CHUNK_CELLS // keys.numel()))
        return torch.cat([(chunk + keys).relu_() @ self.output for chunk in chunks])


class Memory(Tables):
    """A GRU over each user's liked items, in order, from the state 0."""

    liked: Tensor
    slot: Tensor

    def __init__(self, space: Space, dim: int) -> None:
        super().__init__()
        self.gru = nn.GRUCell(dim, dim)
        length = (space.history < space.n_actions).sum(axis=1)
        order = np.argsort(-length, kind="stable")
        step, rank = np.nonzero(space.n_actions > space.history[order].T)
        slot = np.zeros((space.n_users + 1, space.history.shape[1] + 1), np.int64)
        slot[order[rank], step + 1] = np.arange(len(step)) + 1
        self.constants(liked=space.history[order[rank], step], slot=np.maximum.accumulate(slot, 1))
        self.sizes = np.bincount(step).tolist()
        """How many users take each step. Those with the most likes come first."""

    def forward(self, items: Tensor) -> Tensor:
        """Every state that any user passes through, for `read`."""
        states = [items.new_zeros(1, items.shape[1])]
        for step, liked in enumerate(
            torch.split(items.index_select(0, self.liked), self.sizes or [0])
        ):
            states.append(self.gru(liked, states[-1][: len(liked)] if step else None))
        return torch.cat(states)

    def read(self, states: Tensor, user: Tensor, step: Tensor | None) -> Tensor:
        return states.index_select(0, self.slot[user, -1 if step is None else step])


class Reach(Tables):
    """The items that patterns lead to, from a user and then from each item that they liked.

    Each pattern gives the first half of its ``k`` neighbours.
    """

    reached: Tensor
    history: Tensor

    def __init__(self, space: Space, graph: Graph, patterns: Sequence[MetaGraph], k: int) -> None:
        super().__init__()
        self.none = none = space.n_actions

        def table(kind: str) -> np.ndarray:
            found = [
                graph.neighbours(each, k)[:, : -(-k // 2)]
                for each in patterns
                if each.start == kind
            ]
            joined = np.hstack([np.full((graph.sizes[kind], 1), -1, np.int32), *found])
            return np.pad(
                np.where(joined < 0, none, joined), [(0, 1), (0, 0)], constant_values=none
            )

        own, of_item = table(USER), table(ITEM)[:, 1:]
        history = np.pad(space.history, [(0, 1), (0, 0)], constant_values=none)
        self.first, self.each = int(own.shape[1]), int(of_item.shape[1])
        reached = np.hstack([own, of_item[history].reshape(len(history), -1)])
        self.constants(reached=reached, history=history)

    def count(self, user: Tensor, action: Tensor | None, step: Tensor | None = None) -> Tensor:
        """How many ways lead to each of (rows, m) actions or, without any, to every item."""
        reached = self.reached.index_select(0, user)
        if step is not None:
            later = torch.arange(reached.shape[1], device=user.device) >= self._open(step)
            reached = reached.masked_fill_(later, self.none)
        if action is None:
            return self._tally(reached.long())
        return (reached[:, None] == action.int()[:, :, None]).sum(2, dtype=torch.int32)

    def sample(self, user: Tensor, step: Tensor, m: int) -> tuple[Tensor, Tensor]:
        """(rows, m) items at the ends of random ways, and how many ways each stands for."""
        ways = self._open(step)
        place = (torch.rand(len(user), m, device=user.device) * ways).long()
        found = self.reached[user[:, None], place.minimum(ways - 1)].long()
        return found % self.none, (found < self.none) * (ways / m)

    def liked(self, user: Tensor) -> Tensor:
        """(rows, items): whether each is in the user's history."""
        return self._tally(self.history.index_select(0, user)) > 0

    def _open(self, step: Tensor) -> Tensor:
        return (self.first + self.each * step)[:, None]

    def _tally(self, items: Tensor) -> Tensor:
        counts = torch.zeros(len(items), self.none + 1, device=items.device)
        return counts.scatter_add_(1, items, counts.new_ones(1).expand(items.shape))[:, :-1]
