"""MGPolicy's network (Wang et al. 2022): a nominator and a ranker on one encoder."""

import math
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from opebench.datasets.graphs.graph import ITEM, LIKES, USER, Graph
from opebench.datasets.graphs.metagraph import MetaGraph
from opebench.policies.graph.attention import AttentionStack, LevelRange
from opebench.policies.graph.count_ranker import CountRanker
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
from opebench.policies.graph.passes import LikePasses
from opebench.policies.networks import Networks
from opebench.policies.ranker import Ranker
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
    ``passes``, attention follows only the patterns without likes, and `LikePasses` does the rest.
    With ``counts``, a `CountRanker` has the last word.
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
        passes: int,
    ) -> None:
        graph, space = space.require_graph(), replace(space, history=space.history[:, :memory])
        patterns = _message_patterns(graph, along_likes=not passes) if layers else []
        patterns = [each for each in patterns if profile or passes or each.start == ITEM]
        super().__init__(space, [USER, *(each.end for each in patterns)], dim)
        self.stack = (
            AttentionStack(graph, patterns, dim, layers, heads, neighbours) if patterns else None
        )
        self.passes = LikePasses(graph, passes) if passes else None
        if passes and self.stack is not None:
            self.stack.start_as_mean()
        self.guided, self.profile = guided, profile
        # A new GRU's states are far longer than new embeddings, and would drown them. If the passes
        # bring the user's likes too, a gate that could open would only let the GRU overfit.
        if profile and passes:
            self.gate = nn.Parameter(torch.tensor(0.03), requires_grad=False)
        else:
            self.gate = nn.Parameter(torch.tensor(0.2 if profile else 1.0))
        self.memory = HistoryEncoder(space, dim)
        self.reach = Neighbourhood(space, graph, graph.metagraphs, neighbours)
        self.attention = Additive(dim, HIDDEN) if attentive else None
        self.pull = nn.Parameter(torch.tensor(-2.0 if guided else 0.0))
        """log c."""
        self.candidates, self.strict = min(candidates, space.n_actions), strict
        self.uniform = not (attentive or guided)
        """Whether all neighbours are nominated alike."""
        self.ranker = CountRanker(graph, self.candidates if strict else None) if counts else None

    def encode(self, hidden: LevelRange | None) -> Encoding:
        nodes = self.nodes()
        made = nodes if self.stack is None else nodes | dict(self.stack(nodes, hidden))
        users, items = made[USER], made[ITEM]
        if self.passes is not None:
            scale = (self.passes.count + 1) ** -0.5
            users, items = (scale * each for each in self.passes(users, items, hidden))
        keys = items if self.attention is None else self.attention.of_item(items)
        return Encoding(self.memory(items), items, (keys, with_unknown_user(users)))

    def state(self, encoding: Encoding, user: Tensor, step: Tensor | None = None) -> Tensor:
        state = self.gate * self.memory.read(encoding.states, user, step)
        return state + pick(encoding.more[1], user) if self.profile else state

    def ranking_scores(self, encoding: Encoding, user: Tensor, action: Tensor | None) -> Tensor:
        """Rank the candidates, and then the rest in the nominator's order.

        Once the count ranker is fitted, it ranks its shortlist. Until then, or without one, the
        nominator's top n are in order of π ∝ p q.
        """
        if not self.training and self.ranker is not None and self.ranker.orders(action):
            items, scores, rest = self.ranker(partial(self._proposal, encoding), user, action)
            return shortlist_first(rest, items, scores) if action is None else scores
        nominated, value = self._stages(encoding, user, action)
        if action is not None or self.training:
            return nominated + value
        barred = self.reach.without_liked(nominated, user)
        chosen = barred.topk(self.candidates).indices
        both = nominated.gather(1, chosen) + value.gather(1, chosen)
        scores = shortlist_first(barred, chosen, both)
        return scores if self.ranker is None else self.ranker.likes_last(scores, user)

    def finish(self, task: Task) -> None:
        """Fit the count ranker, and keep it if it raises the validation score."""
        if self.ranker is None:
            return
        self.ranker.fit(task)
        if self.ranker.fitted:
            policy = Ranker(Networks(nn.ModuleList([self]), [], self.bias.device.type))
            ranked = task.validate(policy)
            self.ranker.fitted.fill_(False)
            self.ranker.fitted.fill_(ranked > task.validate(policy))

    def penalised(self) -> list[Tensor]:
        """List the weights of each part that only adds to what the embeddings can learn alone."""
        parts = [
            self.stack if self.passes else None,
            self.memory if self.profile and self.passes else None,
            self.attention if self.guided else None,
        ]
        return [x for part in parts if part is not None for x in part.parameters()]

    def _proposal(self, encoding: Encoding, user: Tensor) -> tuple[Tensor, Tensor]:
        """Return the nominator's scores, and log p q on the scale of h."""
        nominated, value = self._stages(encoding, user)
        return nominated, value.add_(nominated).div_(2 if self.guided else 1)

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


def _message_patterns(graph: Graph, along_likes: bool) -> list[MetaGraph]:
    """List the patterns that carry messages: between the two ends of each meta graph, and to
    users and items from the nodes that are next to them in one.

    Unless ``along_likes``, those that follow a like are left out.
    """
    steps = (step for each in graph.metagraphs for path in each.paths for step in path)
    ways = (way for step in steps for way in (step, step.back()) if way.start in (USER, ITEM))
    ends = (way for each in graph.metagraphs for way in (each, each.back()))
    return [
        each
        for each in dict.fromkeys([*map(MetaGraph.of, ways), *ends])
        if along_likes or not each.follows(LIKES)
    ]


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
