"""The networks that MGPolicy is measured against: HGT, HAN, KGQR and LightGCN."""

from collections.abc import Sequence
from copy import deepcopy
from itertools import cycle
from typing import Self

import torch
from torch import Tensor, nn

from opebench.datasets.graphs.graph import ITEM, USER, Graph
from opebench.datasets.graphs.metagraph import MetaGraph
from opebench.policies.graph.attention import AttentionStack, EdgeType, LevelRange, build_edges
from opebench.policies.graph.edges import Edges
from opebench.policies.graph.mgpolicy import HIDDEN
from opebench.policies.graph.network import (
    EMBEDDING_RATE,
    GAP,
    Additive,
    Encoding,
    GraphNetwork,
    HistoryEncoder,
    Neighbourhood,
    bilinear,
    pick,
    with_unknown_user,
)
from opebench.policies.graph.passes import LikePasses
from opebench.policies.graph.paths import round_trips
from opebench.policies.task import Space


class HGT(GraphNetwork):
    """Typed attention along every relation, in both directions."""

    def __init__(
        self, space: Space, dim: int, layers: int, heads: int, neighbours: int, authors: bool
    ) -> None:
        graph = space.require_graph()
        super().__init__(space, (step.start for step in graph.steps), dim)
        patterns = [MetaGraph.of(step) for step in graph.steps]
        self.stack = AttentionStack(graph, patterns, dim, layers, heads, neighbours, authors)

    def encode(self, hidden: LevelRange | None) -> Encoding:
        nodes = self.stack(self.nodes(), hidden)
        return Encoding(with_unknown_user(nodes[USER]), nodes[ITEM])


class HAN(GraphNetwork):
    """Attention over each meta-path's neighbours, and then over the meta-paths."""

    def __init__(
        self, space: Space, dim: int, layers: int, heads: int, neighbours: int, authors: bool
    ) -> None:
        graph = space.require_graph()
        super().__init__(space, [USER], dim)
        self.towers = nn.ModuleList(
            _Tower(graph, round_trips(graph, kind), dim, layers, heads, neighbours, authors)
            for kind in (USER, ITEM)
        )

    def encode(self, hidden: LevelRange | None) -> Encoding:
        nodes = self.nodes()
        return Encoding(with_unknown_user(self.towers[0](nodes[USER])), self.towers[1](nodes[ITEM]))


class _Tower(nn.Module):
    """HAN's layers for one node type. Each adds to what it was given.

    With ``by_path`` each meta-path has its own projection, and otherwise they share one.
    """

    def __init__(
        self,
        graph: Graph,
        paths: Sequence[MetaGraph],
        dim: int,
        layers: int,
        heads: int,
        k: int,
        by_path: bool,
    ) -> None:
        super().__init__()
        self.edges = nn.ModuleList(build_edges(graph, [path], k, heads)[1] for path in paths)
        self.project = nn.ModuleList(
            nn.Linear(dim, dim * (len(paths) if by_path else 1), bias=False) for _ in range(layers)
        )
        self.ends = nn.Parameter(0.1 * torch.randn(layers, len(paths), 2, heads, dim // heads))
        self.semantic = nn.ModuleList(
            nn.Sequential(nn.Linear(dim, dim), nn.Tanh(), nn.Linear(dim, 1, bias=False))
            for _ in range(layers)
        )

    def forward(self, nodes: Tensor) -> Tensor:
        for project, ends, semantic in zip(self.project, self.ends, self.semantic, strict=True):
            maps, messages = cycle(torch.split(project.get_parameter("weight"), nodes.shape[1])), []
            for edges, weight, of_path in zip(self.edges, maps, ends, strict=False):
                assert isinstance(edges, Edges)
                mapped = nodes @ weight.T
                own, other = torch.einsum(
                    "nhw,ehw->enh", torch.unflatten(mapped, 1, ends.shape[2:]), of_path
                )
                logits = own.flatten().index_select(0, edges.target)
                logits = logits + other.flatten().index_select(0, edges.source)
                weights = edges.softmax(nn.functional.leaky_relu(logits, 0.2))
                messages.append(nn.functional.elu(edges.sums(weights, mapped)))
            by_path = torch.stack(messages)
            nodes = nodes + torch.tensordot(semantic(by_path).mean((1, 2)).softmax(0), by_path, 1)
        return nodes


class KGQR(GraphNetwork):
    """A GCN on what is known of items, a GRU state, and a dueling Q-network."""

    def __init__(self, space: Space, dim: int, layers: int, neighbours: int, strict: bool) -> None:
        graph = space.require_graph()
        facts = [step for step in graph.steps if USER not in (step.start, step.end)]
        if not any(step.start == ITEM for step in facts):
            facts = []
        super().__init__(space, (step.start for step in facts), dim)
        self.strict, self.kinds = strict, list[EdgeType]()
        if facts:
            self.kinds, self.edges = build_edges(
                graph, list(map(MetaGraph.of, facts)), neighbours, 1
            )
        self.layers = nn.ModuleList(nn.Linear(dim, dim) for _ in range(layers * bool(facts)))
        self.memory = HistoryEncoder(space, dim)
        self.reach = Neighbourhood(space, graph, round_trips(graph, ITEM), neighbours)
        self.head = Dueling(dim)
        self._target: tuple[Encoding, Dueling, Tensor, Tensor] | None = None

    def encode(self, hidden: LevelRange | None) -> Encoding:
        nodes = self.nodes()
        targets = list(dict.fromkeys(kind.target for kind in self.kinds))
        for layer in self.layers:
            sources = torch.cat([nodes[kind.source] for kind in self.kinds])
            mean = self.edges.sums(self.edges.softmax(self.edges.label), sources)
            shares = layer(mean).relu().split([len(nodes[kind]) for kind in targets])
            nodes |= {kind: nodes[kind] + x for kind, x in zip(targets, shares, strict=True)}
        return Encoding(self.memory(nodes[ITEM]), nodes[ITEM])

    def state(self, encoding: Encoding, user: Tensor, step: Tensor | None = None) -> Tensor:
        return self.memory.read(encoding.states, user, step)

    def value(
        self, encoding: Encoding, state: Tensor, user: Tensor, action: Tensor | None
    ) -> Tensor:
        q: Tensor = self.head(state, encoding.items, action)
        return q + super().value(encoding, state, user, action)

    def ranking_scores(self, encoding: Encoding, user: Tensor, action: Tensor | None) -> Tensor:
        q = super().ranking_scores(encoding, user, action)
        return q - GAP * (self.reach.count(user, action) == 0) if self.strict else q

    @torch.no_grad()
    def bootstrap(self, encoding: Encoding, user: Tensor, step: Tensor, candidates: int) -> Tensor:
        """Return the target network's Q-value of the candidate that the online network prefers.

        The target network is a copy that is taken at the start of each round.
        """
        if self._target is None:
            frozen = Encoding(encoding.states.clone(), encoding.items.clone())
            self._target = frozen, deepcopy(self.head), self.user_offset.clone(), self.bias.clone()
        near, ways = self.reach.sample(user, step, candidates)
        near = near.where(ways > 0, torch.randint_like(near, len(encoding.items)))
        q = self.value(encoding, self.state(encoding, user, step), user, near)
        best = near.gather(1, q.argmax(1, keepdim=True))
        frozen, head, user_offset, bias = self._target
        state = self.state(frozen, user, step)
        q = head.forward(state, frozen.items, best) + bilinear(
            state + user_offset, frozen.items, best
        )
        return (q + pick(bias, best))[:, 0]

    def train(self, mode: bool = True) -> Self:
        self._target = None
        return super().train(mode)


class LightGCN(GraphNetwork):
    """A node's vector is the mean of its embedding and of each normalised pass over the likes."""

    def __init__(self, space: Space, dim: int, layers: int) -> None:
        super().__init__(space, [USER], dim)
        self.passes = LikePasses(self.graph, layers)

    def encode(self, hidden: LevelRange | None) -> Encoding:
        nodes, terms = self.nodes(), self.passes.count + 1
        users, items = self.passes(nodes[USER], nodes[ITEM], hidden)
        return Encoding(with_unknown_user(users / terms), items / terms)

    def parameter_groups(self, lr: float, penalty: float) -> list[dict[str, object]]:
        """Make up for the mean, which shrinks a node's own embedding, so that the ranges that are
        searched suit this network as they do the others."""
        embeddings, *others = super().parameter_groups(lr, penalty)
        terms = self.passes.count + 1
        own = {"lr": lr * EMBEDDING_RATE * terms**0.5, "weight_decay": penalty / terms}
        return [embeddings | own, *others]


class Dueling(nn.Module):
    """V(s) + A(s, a)."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.worth = nn.Sequential(nn.Linear(dim, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 1))
        self.advantage = Additive(dim, HIDDEN)

    def forward(self, state: Tensor, items: Tensor, action: Tensor | None) -> Tensor:
        keys = pick(self.advantage.of_item(items), action)
        q: Tensor = self.worth(state) + self.advantage(state, keys)
        return q
