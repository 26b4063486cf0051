"""MGPolicy's network (Wang et al. 2022): a nominator and a ranker on one encoder."""

import math

import torch
from torch import Tensor, nn

from opebench.datasets.graphs.graph import ITEM, USER, Graph
from opebench.datasets.graphs.metagraph import MetaGraph
from opebench.policies.graph.attention import AttentionStack, LevelRange
from opebench.policies.graph.network import (
    Additive,
    Encoding,
    GraphNetwork,
    HistoryEncoder,
    Neighbourhood,
    pick,
    with_unknown_user,
)
from opebench.policies.task import Space

HIDDEN = 8
"""The width of the nominator's attention."""

CATALOGUE_DRAWS, NEIGHBOUR_DRAWS = 16, 3
"""The numbers of sampled items that approximate the nominator's softmax in a training step."""

GAP = 30.0
"""The margin by which candidates outscore other items, which leaves those no probability."""


class MGPolicy(GraphNetwork):
    """The ranker h(s, a) is `value`. The nominator is

        p(a|s) ∝ (1 + c × ways) exp(vᵀ ReLU(W_s s + W_z z_a + b) + sg h(s, a))

    where ``ways`` counts how often the item is a neighbour of the user or of their likes. The
    term h is there if ``guided``, and the user's own node adds to s if ``profile``.
    """

    def __init__(
        self,
        space: Space,
        *,
        dim: int,
        layers: int,
        heads: int,
        neighbours: int,
        candidates: int,
        strict: bool,
        attentive: bool,
        guided: bool,
        profile: bool,
    ) -> None:
        graph = space.require_graph()
        patterns = [x for x in _message_patterns(graph) if layers and (profile or x.start == ITEM)]
        super().__init__(space, [USER, *(each.end for each in patterns)], dim)
        self.stack = (
            AttentionStack(graph, patterns, dim, layers, heads, neighbours) if patterns else None
        )
        self.guided, self.profile = guided, profile
        # A new GRU's states are far longer than new embeddings, and would drown them.
        self.gate = nn.Parameter(torch.tensor(0.2 if profile else 1.0))
        self.memory = HistoryEncoder(space, dim)
        self.reach = Neighbourhood(space, graph, graph.metagraphs, neighbours)
        self.attention = Additive(dim, HIDDEN) if attentive else None
        self.pull = nn.Parameter(torch.zeros(()))
        """log c."""
        self.candidates, self.strict = min(candidates, space.n_actions), strict
        self.uniform = not (attentive or guided)
        """Whether all neighbours are nominated alike."""

    def encode(self, hidden: LevelRange | None) -> Encoding:
        nodes = self.nodes()
        made = nodes if self.stack is None else nodes | dict(self.stack(nodes, hidden))
        items, users = made[ITEM], with_unknown_user(made[USER])
        keys = items if self.attention is None else self.attention.of_item(items)
        return Encoding(self.memory(items), items, (keys, users))

    def state(self, encoding: Encoding, user: Tensor, step: Tensor | None = None) -> Tensor:
        state = self.gate * self.memory.read(encoding.states, user, step)
        return state + pick(encoding.more[1], user) if self.profile else state

    def ranking_scores(self, encoding: Encoding, user: Tensor, action: Tensor | None) -> Tensor:
        """The nominator's top n in order of π ∝ p q, and then the rest in the nominator's order."""
        state, ways = self.state(encoding, user), self.reach.count(user, action)
        nominated = self._attend(encoding, state, action) + self._log_weight(ways)
        value = self.value(encoding, state, user, action)
        if self.guided:
            nominated = nominated + value
        if self.strict:
            nominated = nominated - GAP * (ways == 0)
        both = nominated + value
        if action is not None or self.training:
            return both
        nominated = nominated - 2 * GAP * self.reach.liked(user)
        if self.uniform:
            nominated += 1e-3 * _tie_breaks(user, nominated.shape[1])
        highest, chosen = nominated.topk(self.candidates)
        scores = both.gather(1, chosen)
        rest = nominated + (scores.amin(1, keepdim=True) - GAP - highest[:, :1])
        return rest.scatter_(1, chosen, scores)

    def log_prob(
        self,
        encoding: Encoding,
        state: Tensor,
        user: Tensor,
        step: Tensor,
        action: Tensor,
        alpha: float,
    ) -> Tensor:
        """An estimate of log π at each row's action, whose gradient is `two_stage`'s."""
        action = action[:, None]
        with torch.no_grad():
            popular = (encoding.items @ (state.mean(0) + self.user_offset) + self.bias).softmax(0)
            chance = 0.75 * popular + 0.25 / len(popular)
            some = _draw(chance, CATALOGUE_DRAWS)
        near, ways = self.reach.sample(user, step, NEIGHBOUR_DRAWS)
        own = torch.cat([action, near], 1)
        weights = [
            self._log_weight(self.reach.count(user, action, step)),
            (ways * (near != action)).log() + self.pull,
            ((some != action) / (len(some) * chance[some])).log(),
        ]
        shared = Encoding(encoding.states, encoding.items[some], (encoding.more[0][some],))
        logits = torch.cat(
            [self._attend(encoding, state, own), self._attend(shared, state, None)], 1
        )
        with torch.no_grad():
            far = (state + self.user_offset) @ shared.items.T + self.bias[some]
            ranks = torch.cat([self.value(encoding, state, user, own), far], 1)
        log_p = (logits + torch.cat(weights, 1) + self.guided * ranks).log_softmax(1)
        return two_stage(log_p, ranks, _draw(log_p.detach().exp(), self.candidates - 1), alpha)

    def _attend(self, encoding: Encoding, state: Tensor, action: Tensor | None) -> Tensor:
        if self.attention is None:
            return state.new_zeros(
                len(state), len(encoding.items) if action is None else action.shape[1]
            )
        scores: Tensor = self.attention(state, pick(encoding.more[0], action))
        return scores

    def _log_weight(self, ways: Tensor) -> Tensor:
        return (self.pull.exp() * (ways > 0 if self.uniform else ways)).log1p()


def _message_patterns(graph: Graph) -> list[MetaGraph]:
    """List the patterns that carry messages: between the two ends of each meta graph, and to
    users and items from the nodes that are next to them in one."""
    steps = (step for each in graph.metagraphs for path in each.paths for step in path)
    ways = (way for step in steps for way in (step, step.back()) if way.start in (USER, ITEM))
    ends = (way for each in graph.metagraphs for way in (each, each.back()))
    return list(dict.fromkeys([*map(MetaGraph.of, ways), *ends]))


def two_stage(log_p: Tensor, ranks: Tensor, others: Tensor, alpha: float = 1.0) -> Tensor:
    """log of k p(a) q(a | C + a), an unbiased estimate of π(a) (Ma et al. 2020).

    The gradient of its exponential is unbiased for ∇π(a) too, if α = 1. Less has less variance.

    Args:
        log_p: (rows, items) log-probabilities of the nominator. The action a is column 0.
        ranks: (rows, items) scores of the ranker. q is their softmax over a list.
        others: (rows, k − 1) columns: the rest of the list, C, drawn from the nominator.
    """
    listed = ranks.gather(1, nn.functional.pad(others, (1, 0)))
    drawn = log_p.gather(1, others).sum(1)
    log_q = listed[:, 0] - listed.logsumexp(1)
    return math.log(listed.shape[1]) + log_p[:, 0] + log_q + alpha * (drawn - drawn.detach())


def _draw(probs: Tensor, count: int) -> Tensor:
    """Independent draws along the last axis. Unlike ``multinomial``, it never waits for a GPU."""
    total = probs.cumsum(-1)
    levels = 1 - torch.rand(*probs.shape[:-1], count, device=probs.device)
    return torch.searchsorted(total, levels * total[..., -1:])


def _tie_breaks(user: Tensor, count: int) -> Tensor:
    """(users, items) numbers in [0, 1) that break ties as if at random, but always alike."""
    item = torch.arange(count, device=user.device)
    mixed = (user[:, None] * 7919 + item * 104729 + 12345) % 65521
    return mixed * (mixed + item) % 65521 / 65521
