"""MGPolicy's network (Wang et al. 2022): a nominator and a ranker on one encoder."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn

from opebench.core.graph import ITEM
from opebench.core.metagraph import MetaGraph
from opebench.core.task import Space
from opebench.policies.graph.attention import AttentionStack, Span
from opebench.policies.graph.network import Additive, Codes, GraphNetwork, Memory, Reach, pick

HIDDEN = 16
"""The width of the nominator's attention."""

CATALOGUE_DRAWS, NEIGHBOUR_DRAWS = 32, 4
"""The items that stand for the others in the nominator's softmax, in one step of training."""

GAP = 30.0
"""Between the scores of candidates and of other items: e^−30 is nothing to a softmax."""


class MGPolicy(GraphNetwork):
    """The nominator is p(a|s) ∝ (1 + c·ways) exp(vᵀ ReLU(W_s s + W_z z_a + b)), where ``ways``
    counts how often the item is a neighbour of the user or their likes. The ranker is `value`."""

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
    ) -> None:
        graph = space.graph_needed()
        # An item hears from the far end of each meta graph, and from the nodes next to it there.
        last = (path[-1].back() for each in graph.metagraphs for path in each.stages[-1])
        heard = [*map(MetaGraph.of, last), *(each.back() for each in graph.metagraphs)]
        heard = list(dict.fromkeys(heard)) if layers else []
        super().__init__(space, (each.end for each in heard), dim)
        self.stack = AttentionStack(graph, heard, dim, layers, heads, neighbours) if heard else None
        self.memory = Memory(space, dim)
        self.reach = Reach(space, graph, graph.metagraphs, neighbours)
        self.attention = Additive(dim, HIDDEN) if attentive else None
        self.pull = nn.Parameter(torch.zeros(()))
        """log c."""
        self.candidates, self.strict = min(candidates, space.n_actions), strict or not attentive

    def encode(self, hidden: Span | None) -> Codes:
        nodes = self.nodes()
        items = (nodes if self.stack is None else self.stack(nodes, hidden))[ITEM]
        keys = () if self.attention is None else (self.attention.of_item(items),)
        return Codes(self.memory(items), items, keys)

    def state(self, codes: Codes, user: Tensor, step: Tensor | None = None) -> Tensor:
        return self.memory.read(codes.states, user, step)

    def serve(self, codes: Codes, user: Tensor, action: Tensor | None) -> Tensor:
        """The nominator's top n in order of π ∝ p q, and then the rest in the nominator's order."""
        state, ways = self.state(codes, user), self.reach.count(user, action)
        nominated = self._attend(codes, state, action) + self._log_weight(ways)
        if self.strict:
            nominated = nominated - GAP * (ways == 0)
        both = nominated + self.value(codes, state, user, action)
        if action is not None or self.training:
            return both
        nominated = nominated - 2 * GAP * self.reach.liked(user)
        if self.attention is None:
            nominated += 1e-3 * _scatter(user, nominated.shape[1])
        highest, chosen = nominated.topk(self.candidates)
        scores = both.gather(1, chosen)
        rest = nominated + (scores.amin(1, keepdim=True) - GAP - highest[:, :1])
        return rest.scatter_(1, chosen, scores)

    def log_prob(
        self, codes: Codes, state: Tensor, user: Tensor, step: Tensor, action: Tensor, alpha: float
    ) -> Tensor:
        """An estimate of log π at each row's action, whose gradient is `two_stage`'s."""
        count, action = len(codes.items), action[:, None]
        some = torch.randperm(count, device=user.device)[:CATALOGUE_DRAWS]
        near, ways = self.reach.sample(user, step, NEIGHBOUR_DRAWS)
        own = torch.cat([action, near], 1)
        weights = [
            self._log_weight(self.reach.count(user, action, step)),
            (ways * (near != action)).log() + self.pull,
            (some != action).log() + math.log(count / len(some)),
        ]
        shared = Codes(codes.states, codes.items[some], tuple(keys[some] for keys in codes.more))
        logits = torch.cat([self._attend(codes, state, own), self._attend(shared, state, None)], 1)
        log_p = (logits + torch.cat(weights, 1)).log_softmax(1)
        with torch.no_grad():
            far = (state + self.taste) @ shared.items.T + self.bias[some]
            ranks = torch.cat([self.value(codes, state, user, own), far], 1)
            levels = torch.rand(len(user), self.candidates - 1, device=user.device)
            total = log_p.exp().cumsum(1)
            others = torch.searchsorted(total, (1 - levels) * total[:, -1:])
        return two_stage(log_p, ranks, others, alpha)

    def _attend(self, codes: Codes, state: Tensor, action: Tensor | None) -> Tensor:
        if self.attention is None:
            return state.new_zeros(
                len(state), len(codes.items) if action is None else action.shape[1]
            )
        scores: Tensor = self.attention(state, pick(codes.more[0], action))
        return scores

    def _log_weight(self, ways: Tensor) -> Tensor:
        return (self.pull.exp() * (ways > 0 if self.attention is None else ways)).log1p()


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


def _scatter(user: Tensor, count: int) -> Tensor:
    """(users, items) numbers in [0, 1) that break ties as if at random, but always alike."""
    item = torch.arange(count, device=user.device)
    mixed = (user[:, None] * 7919 + item * 104729 + 12345) % 65521
    return mixed * (mixed + item) % 65521 / 65521
