"""What every network on a graph has, and the parts that several share."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from opebench.datasets.graphs.graph import ITEM, USER, Graph
from opebench.datasets.graphs.metagraph import MetaGraph
from opebench.policies.batch import BatchData
from opebench.policies.graph.attention import LevelRange, Nodes
from opebench.policies.graph.edges import WithConstants
from opebench.policies.graph.rows import split_by_row
from opebench.policies.task import Space, Task

INITIAL_SCALE = 0.05
"""The standard deviation of a new embedding's entries."""

EMBEDDING_RATE, SHARED_RATE, PENALISED_RATE = 0.3, 0.1, 0.02
"""The learning rates of embeddings, of the weights that all nodes share, and of those of them that
are penalised, as fractions of the ``lr`` setting."""

GAP = 30.0
"""The margin by which candidates outscore other items, which leaves those no probability."""

CHUNK_ENTRIES = 2**20
"""Pairs of a user and an item are scored in chunks of about this many numbers."""


class Encoding(NamedTuple):
    """The vectors that one pass over the graph makes: users' states, items', and any others."""

    states: Tensor
    items: Tensor
    more: tuple[Tensor, ...] = ()


class GraphNetwork(WithConstants):
    """A policy that encodes the whole graph once, and then scores pairs of a user and an item.

    One extra user stands for all unknown users. ``step`` is the number of a user's likes that came
    before a row; without it they all did. It implements the hooks that ``policies.networks`` lists.
    """

    split_log: Callable[[Task, int | None], list[BatchData]] = staticmethod(split_by_row)
    has_correction = False
    """Whether `value` adds a slow ``correction`` to `dot_product`, which is then fitted apart."""

    def __init__(self, space: Space, types: Iterable[str], dim: int) -> None:
        super().__init__()
        self.graph, self.types = space.require_graph(), list(dict.fromkeys([ITEM, *types]))
        self.embeddings = nn.ParameterList(
            INITIAL_SCALE * torch.randn(self.graph.sizes[kind], dim) for kind in self.types
        )
        self.bias = nn.Parameter(torch.zeros(space.n_actions))
        self.user_offset = nn.Parameter(torch.randn(dim) / dim**0.5)
        """A vector that is added to every user's state."""
        self.register_load_state_dict_pre_hook(_rename_format_1_keys)  # type: ignore[no-untyped-call]
        self._codes: Encoding | None = None
        self.steps_taken = 0

    def encode(self, hidden: LevelRange | None) -> Encoding:
        """Pass messages over the graph, leaving out the likes whose level is in ``hidden``."""
        raise NotImplementedError

    def state(self, encoding: Encoding, user: Tensor, step: Tensor | None = None) -> Tensor:
        """Return each row's (rows, dim) user state."""
        return encoding.states.index_select(0, user)

    def value(
        self, encoding: Encoding, state: Tensor, user: Tensor, action: Tensor | None
    ) -> Tensor:
        """Return the score that is fitted to rewards, for (rows, m) actions or for all of them."""
        return self.dot_product(encoding, state, action)

    def dot_product(self, encoding: Encoding, state: Tensor, action: Tensor | None) -> Tensor:
        """Return the part of `value` that all networks have: a dot product and the item's bias."""
        return bilinear(state + self.user_offset, encoding.items, action) + pick(self.bias, action)

    def ranking_scores(self, encoding: Encoding, user: Tensor, action: Tensor | None) -> Tensor:
        """Return the scores by which the trained policy ranks the actions."""
        return self.value(encoding, self.state(encoding, user), user, action)

    def forward(self, features: Tensor, user: Tensor) -> Tensor:
        return self.scores_at_actions(features, user, None)

    def scores_at_actions(self, features: Tensor, user: Tensor, action: Tensor | None) -> Tensor:
        if self.training:
            return self.ranking_scores(self.encode(None), user, action)
        if self._codes is None:
            self._codes = self.encode(None)
        return self.ranking_scores(self._codes, user, action)

    def train(self, mode: bool = True) -> Self:
        self._codes = None
        return super().train(mode)

    def nodes(self) -> Nodes:
        return dict(zip(self.types, self.embeddings, strict=True))

    def penalised(self) -> list[Tensor]:
        """List any shared weights that are penalised as the embeddings are."""
        return []

    def parameter_groups(self, lr: float, penalty: float) -> list[dict[str, object]]:
        """Penalise each node's own weights, which see few rows, and any that are `penalised`."""
        penalised = self.penalised()
        named = {id(each) for each in (*self.embeddings, self.bias, *penalised)}
        shared = [each for each in self.parameters() if id(each) not in named]
        return [
            {"params": list(self.embeddings), "lr": lr * EMBEDDING_RATE, "weight_decay": penalty},
            {"params": [self.bias], "lr": lr, "weight_decay": penalty * 0.1},
            {"params": shared, "lr": lr * SHARED_RATE, "weight_decay": 0},
            {"params": penalised, "lr": lr * PENALISED_RATE, "weight_decay": penalty},
        ]


def _rename_format_1_keys(_: nn.Module, state: dict[str, Tensor], prefix: str, *__: object) -> None:
    if f"{prefix}taste" in state:
        state[f"{prefix}user_offset"] = state.pop(f"{prefix}taste")


def with_unknown_user(users: Tensor) -> Tensor:
    """Append a vector of zeros, which stands for every unknown user."""
    return nn.functional.pad(users, (0, 0, 0, 1))


def pick(by_item: Tensor, action: Tensor | None) -> Tensor:
    """Return the entries of (rows, m) actions, or those of all items."""
    if action is None:
        return by_item
    return torch.unflatten(by_item.index_select(0, action.flatten()), 0, action.shape)


def shortlist_first(rest: Tensor, shortlist: Tensor, scores: Tensor) -> Tensor:
    """Give the (rows, m) items of a shortlist their scores, and put all others far below them."""
    below = scores.amin(1, keepdim=True) - GAP - rest.amax(1, keepdim=True)
    return (rest + below).scatter_(1, shortlist, scores)


def draw(probs: Tensor, count: int) -> Tensor:
    """Draw independently along the last axis. Unlike ``multinomial``, it never waits for a GPU."""
    total = probs.cumsum(-1)
    levels = 1 - torch.rand(*probs.shape[:-1], count, device=probs.device)
    # Only the probabilities of a network that has diverged lead past the end.
    return torch.searchsorted(total, levels * total[..., -1:]).clamp_(max=probs.shape[-1] - 1)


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
        chunks = own.split(max(1, CHUNK_ENTRIES // keys.numel()))
        return torch.cat([(chunk + keys).relu_() @ self.output for chunk in chunks])


class HistoryEncoder(WithConstants):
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
        """Return every state that any user passes through, for `read` to look up."""
        states = [items.new_zeros(1, items.shape[1])]
        for step, liked in enumerate(
            torch.split(items.index_select(0, self.liked), self.sizes or [0])
        ):
            states.append(self._step(liked, states[-1][: len(liked)] if step else None))
        return torch.cat(states)

    def _step(self, liked: Tensor, state: Tensor | None) -> Tensor:
        """Apply the GRU. On a CPU this is faster than its own step, which slices wide products."""
        of_item, of_state, item_bias, state_bias = (x.chunk(3) for x in self.gru.parameters())

        def gate(k: int) -> Tensor:
            odds = torch.addmm(item_bias[k] + state_bias[k], liked, of_item[k].T)
            return (odds if state is None else odds.addmm_(state, of_state[k].T)).sigmoid_()

        past = state_bias[2] if state is None else torch.addmm(state_bias[2], state, of_state[2].T)
        new = torch.addmm(item_bias[2], liked, of_item[2].T).addcmul_(gate(0), past).tanh_()
        return new.lerp(new.new_zeros(()) if state is None else state, gate(1))

    def read(self, states: Tensor, user: Tensor, step: Tensor | None) -> Tensor:
        return states.index_select(
            0, self.slot[user, -1 if step is None else step.clamp(max=self.slot.shape[1] - 1)]
        )


class Neighbourhood(WithConstants):
    """The items that meta graphs connect to a user, or to an item that the user liked.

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
        """Count the paths that lead to each of (rows, m) actions, or to every item."""
        reached = self.reached.index_select(0, user)
        if step is not None:
            later = torch.arange(reached.shape[1], device=user.device) >= self._open(step)
            reached = reached.masked_fill_(later, self.none)
        if action is None:
            return self._tally(reached.long())
        return (reached[:, None] == action.int()[:, :, None]).sum(2, dtype=torch.int32)

    def sample(self, user: Tensor, step: Tensor, m: int) -> tuple[Tensor, Tensor]:
        """Draw (rows, m) items at the ends of random paths, and say how many each stands for."""
        ways = self._open(step)
        place = (torch.rand(len(user), m, device=user.device) * ways).long()
        found = self.reached[user[:, None], place.minimum(ways - 1)].long()
        return found % self.none, (found < self.none) * (ways / m)

    def without_liked(self, scores: Tensor, user: Tensor) -> Tensor:
        """Return (rows, items) scores, with those of the user's history far lower."""
        history = self.history.index_select(0, user)
        padded = nn.functional.pad(scores, (0, 1))
        return padded.scatter_(1, history, padded.gather(1, history) - 2 * GAP)[:, :-1]

    def _open(self, step: Tensor) -> Tensor:
        return (self.first + self.each * step.clamp(max=self.history.shape[1]))[:, None]

    def _tally(self, items: Tensor) -> Tensor:
        counts = torch.zeros(len(items), self.none + 1, device=items.device)
        return counts.scatter_add_(1, items, counts.new_ones(1).expand(items.shape))[:, :-1]
