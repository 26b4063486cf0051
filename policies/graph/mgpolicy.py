"""MGPolicy's network (Wang et al. 2022): a nominator and a ranker on one encoder."""

import math
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from opebench.datasets.graphs.graph import ITEM, USER, Graph
from opebench.datasets.graphs.metagraph import MetaGraph
from opebench.policies.graph.attention import AttentionStack, LevelRange
from opebench.policies.graph.count_ranker import CountRanker, without_reserved
from opebench.policies.graph.network import (
    GAP,
    Additive,
    Encoding,
    GraphNetwork,
    HistoryEncoder,
    Neighbourhood,
    draw,
    pick,
    shortlist_first,
    with_unknown_user,
)
from opebench.policies.graph.rows import split_unreserved
from opebench.policies.task import Space, Task

HIDDEN = 8
"""The width of the nominator's attention."""

CATALOGUE_DRAWS, NEIGHBOUR_DRAWS = 16, 3
"""The numbers of sampled items that approximate the nominator's softmax in a training step."""


class MGPolicy(GraphNetwork):
    """The ranker h(s, a) is `value`. The nominator is

        p(a|s) ∝ (1 + c × ways) exp(vᵀ ReLU(W_s s + W_z z_a + b) + sg h(s, a))

    where ``ways`` counts how often the item is a neighbour of the user or of their likes. The
    term h is there if ``guided``, and the user's own node adds to s if ``profile``. With
    ``counts``, a `CountRanker` has the last word.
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
        counts: bool,
        memory: int,
    ) -> None:
        whole, space = space.require_graph(), without_reserved(space) if counts else space
        graph, space = space.require_graph(), replace(space, history=space.history[:, :memory])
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
        self.ranker = CountRanker(whole, self.candidates if strict else None) if counts else None
        if counts:
            self.split_log = split_unreserved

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
        """Rank the candidates, and then the rest in the nominator's order.

        Once the count ranker is fitted, it ranks its shortlist. Until then, or without one, the
        nominator's top n are in order of π ∝ p q.
        """
        if not self.training and self.ranker is not None and self.ranker.fitted:
            items, scores, rest = self.ranker(partial(self._stages, encoding), user, action)
            return shortlist_first(rest, items, scores) if action is None else scores
        nominated, value = self._stages(encoding, user, action)
        both = nominated + value
        if action is not None or self.training:
            return both
        nominated = nominated - 2 * GAP * self.reach.liked(user)
        chosen = nominated.topk(self.candidates).indices
        return shortlist_first(nominated, chosen, both.gather(1, chosen))

    def finish(self, task: Task) -> None:
        """Fit the count ranker to the trained network."""
        if self.ranker is not None:
            with torch.no_grad():
                encoding = self.encode(None)
            self.ranker.fit(partial(self._stages, encoding), task)

    def _stages(
        self, encoding: Encoding, user: Tensor, action: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the nominator's scores, and h."""
        state, ways = self.state(encoding, user), self.reach.count(user, action)
        nominated = self._attend(encoding, state, action) + self._log_weight(ways)
        value = self.value(encoding, state, user, action)
        if self.guided:
            nominated = nominated + value
        if self.strict:
            nominated = nominated - GAP * (ways == 0)
        if self.uniform and action is None and not self.training:
            nominated += 1e-3 * _tie_breaks(user, nominated.shape[1])
        return nominated, value

    def log_prob(
        self,
        encoding: Encoding,
        state: Tensor,
        user: Tensor,
        step: Tensor,
        action: Tensor,
        alpha: float,
    ) -> Tensor:
        """Estimate log π at each row's action, with the gradient of `two_stage`."""
        action = action[:, None]
        with torch.no_grad():
            popular = (encoding.items @ (state.mean(0) + self.user_offset) + self.bias).softmax(0)
            chance = 0.75 * popular + 0.25 / len(popular)
            some = draw(chance, CATALOGUE_DRAWS)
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
        return two_stage(log_p, ranks, draw(log_p.detach().exp(), self.candidates - 1), alpha)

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


def _tie_breaks(user: Tensor, count: int) -> Tensor:
    """(users, items) numbers in [0, 1) that break ties as if at random, but always alike."""
    item = torch.arange(count, device=user.device)
    mixed = (user[:, None] * 7919 + item * 104729 + 12345) % 65521
    return mixed * (mixed + item) % 65521 / 65521
