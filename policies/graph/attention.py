"""Typed attention: the layer of HGT (Hu et al. 2020), which MGPolicy runs on meta graphs."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from opebench.datasets.graphs.graph import ITEM, LIKED, Graph, pair_level
from opebench.datasets.graphs.metagraph import MetaGraph
from opebench.policies.graph.edges import HIDDEN, Edges

Nodes = dict[str, Tensor]
"""(nodes, dim) vectors, by type."""

LevelRange = tuple[float, float]
"""A range of `pair_level`, a hash of a user and an item. The likes within it are being predicted,
so their edges are left out of message passing."""


class EdgeType(NamedTuple):
    """A type of edge, along which ``source`` nodes send messages to ``target`` nodes."""

    target: str
    source: str


def build_edges(
    graph: Graph, patterns: Sequence[MetaGraph], k: int, heads: int
) -> tuple[list[EdgeType], Edges]:
    """Give each pattern's first node an incoming edge from up to k of its last nodes.

    Targets are stacked by type, and sources by pattern. A like is labelled with its level.
    """
    kinds = [EdgeType(each.start, each.end) for each in patterns]
    targets = list(dict.fromkeys(kind.target for kind in kinds))
    first = dict(zip(targets, np.cumsum([0, *map(graph.sizes.get, targets)]), strict=False))
    shape = sum(graph.sizes[kind] for kind in targets)
    blocks = []
    for pattern in patterns:
        table = graph.neighbours(pattern, k)
        row, place = np.nonzero(table >= 0)
        column, label = table[row, place], np.full(len(row), 2, np.float32)
        if pattern in (MetaGraph.of(LIKED), MetaGraph.of(LIKED.back())):
            label = pair_level(*((column, row) if pattern.start == ITEM else (row, column)))
        entries = (row + first[pattern.start], column)
        blocks.append(sparse.csr_array((label, entries), (shape, graph.sizes[pattern.end])))
    return kinds, Edges(sparse.csr_array(sparse.hstack(blocks, format="csr")), heads)


class Residual(nn.Module):
    """Adds an update to a node's vector."""

    def forward(self, node: Tensor, update: Tensor) -> Tensor:
        return node + update


class GatedSkip(nn.Module):
    """LayerNorm(α Dropout(update) + (1 − α) node), with a learned α, as in HGT's own code."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.gate, self.dropout = nn.Parameter(torch.ones(())), nn.Dropout(0.2)
        self.norm = nn.LayerNorm(dim)
        nn.init.constant_(
            self.norm.weight, dim**-0.5
        )  # these vectors go straight into dot products

    def forward(self, node: Tensor, update: Tensor) -> Tensor:
        mixed: Tensor = self.norm(node.lerp(self.dropout(update), self.gate.sigmoid()))
        return mixed


class Attention(nn.Module):
    """One layer. For an edge of kind e from s to t, and in each head:

    logit   = (K_s z_s)ᵀ A_e (Q_t z_t) μ_e / √(dim / heads)
    message = M_e V_s z_s
    z_t    += O_t GELU(Σ softmax(logit) message)

    If ``gated``, the last line is that of `GatedSkip`.
    """

    def __init__(self, kinds: Sequence[EdgeType], dim: int, heads: int, gated: bool) -> None:
        super().__init__()
        self.kinds, self.heads = kinds, heads
        self.targets = list(dict.fromkeys(kind.target for kind in kinds))
        self.sources = list(dict.fromkeys(kind.source for kind in kinds))
        self.key, self.value, self.query, self.output = (
            nn.ModuleList(nn.Linear(dim, dim) for _ in types)
            for types in (self.sources, self.sources, self.targets, self.targets)
        )
        alike = torch.eye(dim // heads).expand(len(kinds), heads, -1, -1)
        self.affinity, self.message = nn.Parameter(alike.clone()), nn.Parameter(alike.clone())
        self.prior = nn.Parameter(torch.ones(len(kinds), heads, 1, 1))
        self.skip = nn.ModuleList(GatedSkip(dim) if gated else Residual() for _ in self.targets)

    def forward(self, nodes: Nodes, edges: Edges, mask: Tensor | None = None) -> Nodes:
        """``mask`` is added to the edges' logits."""
        affinity = self.affinity * self.prior / self.affinity.shape[-1] ** 0.5
        queries = [layer(nodes[kind]) for kind, layer in zip(self.targets, self.query, strict=True)]
        logits = edges.dots(_stack(queries), self._project(nodes, self.key, affinity))
        weights = edges.softmax(logits if mask is None else logits + mask)
        messages = edges.sums(weights, self._project(nodes, self.value, self.message))
        shares = torch.split(nn.functional.gelu(messages), [len(each) for each in queries])
        return nodes | {
            kind: skip(nodes[kind], layer(share))
            for kind, skip, layer, share in zip(
                self.targets, self.skip, self.output, shares, strict=True
            )
        }

    def _project(self, nodes: Nodes, by_type: nn.ModuleList, by_kind: Tensor) -> Tensor:
        """A type's map and then a kind's, composed first, so that each node is multiplied once."""
        projected = []
        for kind, matrices in zip(self.kinds, by_kind, strict=True):
            layer, own = by_type[self.sources.index(kind.source)], nodes[kind.source]
            weight, bias = (
                (matrices.mT @ each.reshape(self.heads, matrices.shape[1], -1)).flatten(0, 1)
                for each in layer.parameters()
            )
            projected.append(torch.addmm(bias.T, own, weight.T))
        return _stack(projected)


class AttentionStack(nn.Module):
    """Layers on one set of edges. A node's vector is the mean of the layers' outputs."""

    def __init__(
        self,
        graph: Graph,
        patterns: Sequence[MetaGraph],
        dim: int,
        layers: int,
        heads: int,
        k: int,
        gated: bool = False,
    ) -> None:
        super().__init__()
        kinds, self.edges = build_edges(graph, patterns, k, heads)
        self.layers = nn.ModuleList(Attention(kinds, dim, heads, gated) for _ in range(layers))
        self.targets = {kind.target: None for kind in kinds}

    def start_as_mean(self) -> None:
        """Let each layer start by adding half the mean of a node's neighbours to its vector.

        A node's attributes then reach it from the first step, before any map has been learned.
        """
        for layer in self.layers:
            assert isinstance(layer, Attention)
            for linear in (*layer.value, *layer.output):
                nn.init.eye_(linear.get_parameter("weight"))
                nn.init.zeros_(linear.get_parameter("bias"))

    def forward(self, nodes: Nodes, hidden: LevelRange | None) -> Mapping[str, Tensor]:
        level, mask = self.edges.label, None
        if hidden is not None:
            mask = ((hidden[0] <= level) & (level < hidden[1])) * HIDDEN
        made = []
        for layer in self.layers:
            made.append(nodes := layer(nodes, self.edges, mask))
        return {kind: torch.stack([x[kind] for x in made]).mean(0) for kind in self.targets}


def _stack(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)
