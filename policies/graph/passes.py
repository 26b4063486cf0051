"""Degree-normalised passes over the likes: LightGCN's propagation, which MGPolicy uses too."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from opebench.datasets.graphs.graph import LIKED, Graph, pair_level
from opebench.policies.graph.attention import LevelRange
from opebench.policies.graph.edges import WithConstants, weighted_sums


class LikePasses(WithConstants):
    """Sums the nodes' vectors and each of ``count`` passes of them along the likes.

    A like's weight is 1/√(its user's degree × its item's degree). There is nothing to learn.
    """

    starts: Tensor
    source: Tensor
    weight: Tensor
    level: Tensor

    def __init__(self, graph: Graph, count: int) -> None:
        super().__init__()
        likes = graph.matrix(LIKED).tocoo()
        entries = likes.row, likes.col
        levels = sparse.csr_array((pair_level(*entries), entries), likes.shape)
        blocks: Any = [[None, levels], [levels.T, None]]
        both = sparse.csr_array(sparse.block_array(blocks))
        both.sort_indices()
        degree = np.diff(both.indptr)
        product = degree.astype(np.float32)[both.indices] * degree.astype(np.float32).repeat(degree)
        self.count = count
        self.constants(
            starts=both.indptr.astype(np.int32),
            source=both.indices.astype(np.int32),
            weight=1 / np.sqrt(product),
            level=both.data,
        )

    def forward(self, users: Tensor, items: Tensor, hidden: LevelRange | None) -> list[Tensor]:
        """Return the users' and the items' sums, without the likes whose level is in ``hidden``."""
        weight = self.weight
        if hidden is not None:
            weight = weight * ((self.level < hidden[0]) | (hidden[1] <= self.level))
        total: Tensor = _Symmetric.apply(self, weight, torch.cat([users, items]))
        return list(total.split_with_sizes([len(users), len(items)]))

    def summed(self, weight: Tensor, nodes: Tensor) -> Tensor:
        total = nodes
        for _ in range(self.count):
            total = weighted_sums(self.source, self.starts, weight, total).add_(nodes)
        return total


class _Symmetric(torch.autograd.Function):
    """The passes multiply by a symmetric matrix, so their gradient is the same product."""

    @staticmethod
    def forward(ctx: Any, passes: LikePasses, weight: Tensor, nodes: Tensor) -> Tensor:
        ctx.passes, ctx.weight = passes, weight
        return passes.summed(weight, nodes)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, None, Tensor]:
        return None, None, ctx.passes.summed(ctx.weight, grad)
