"""Degree-normalised counts of the instances that lead from a user to each item.

They are never stored. Each is a few sparse products, applied to a block of users at a time.
"""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from opebench.datasets.graphs.graph import ITEM, LIKED, LIKES, USER, Graph
from opebench.datasets.graphs.metagraph import MetaGraph
from opebench.policies.graph.edges import WithConstants, weighted_sums
from opebench.policies.graph.paths import round_trips

NEIGHBOURS = 32
"""A meta graph with branches is counted at this many ends of each node. A meta-path is exact."""

COLLABORATIVE = 4
"""The number of tables that follow likes alone. They come first."""

RIDGE, RIDGE_STEPS = 4.0, 8
"""The λ of `InstanceCounts._discounted`, over a user's mean number of likes, and its steps."""


class Hop(WithConstants):
    """Carries (sources, users) amounts along weighted edges, to (targets, users).

    Each edge is divided by its source's degree to the power ``out``, and its target's to ``into``.
    """

    starts: Tensor
    source: Tensor
    weight: Tensor

    def __init__(self, matrix: sparse.csr_array, out: float, into: float) -> None:
        super().__init__()
        rows = sparse.diags_array(_degrees(matrix, 1) ** -out)
        back = sparse.csr_array(
            (rows @ matrix @ sparse.diags_array(_degrees(matrix, 0) ** -into)).T
        )
        self.constants(
            starts=back.indptr.astype(np.int32),
            source=back.indices.astype(np.int32),
            weight=back.data.astype(np.float32),
        )

    def forward(self, amounts: Tensor) -> Tensor:
        return weighted_sums(self.source, self.starts, self.weight, amounts)


class InstanceCounts(WithConstants):
    """Counts the instances of user-item-user-item, of each meta graph, and of each meta-path.

    A pattern that starts at an item starts at each of the user's likes. One that ends at a user
    goes on to that user's likes.
    """

    user_degree: Tensor
    item_degree: Tensor
    diagonal: Tensor

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        likes, fans = graph.matrix(LIKED), graph.matrix(LIKED.back())
        self.liked, self.to_items = Hop(likes, 0, 0), Hop(likes, 0.5, 0.5)
        self.to_users, self.overlap = Hop(fans, 0.5, 0.5), Hop(fans, 0, 0.5)
        self.fans = Hop(fans, 0, 0)
        degree = likes.sum(axis=1)
        self.penalty = RIDGE * max(float(degree.mean()), 1)
        self.constants(
            user_degree=np.pad(degree, (0, 1)).astype(np.float32),
            item_degree=likes.sum(axis=0).astype(np.float32),
            diagonal=(degree[:, None] + self.penalty).astype(np.float32),
        )
        self.patterns = counted_patterns(graph)
        self.walks = nn.ModuleList(self._walk(graph, each) for each in self.patterns)

    def forward(self, user: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
        """Return (items, users) tables: which items each user likes, and each pattern's counts.

        The counts are 0 at the user's own likes, and their sizes have a mean of 1.
        """
        own = self.one_hot(user)
        liked, others = self.liked(own), 1 - own
        near = self.to_items(self.to_users(liked).mul_(others))
        tables = [
            self._discounted(own),
            near,
            self.to_items(self.to_users(near)),
            self.liked(self.overlap(liked).mul_(others).pow_(3)),  # the most similar users' likes
        ]
        for pattern, walk in zip(self.patterns, self.walks, strict=True):
            tables.append(walk(liked if pattern.start == ITEM else own))
        own_likes = liked.nonzero(as_tuple=True)
        for number, table in enumerate(tables):
            table.index_put_(own_likes, table.new_zeros(()))
            table *= len(table) / (table if number else table.abs()).sum(0).clamp_(min=1e-20)
        return liked, tables

    def one_hot(self, user: Tensor) -> Tensor:
        """Return the (all users, users) table from which walks start."""
        everyone = torch.arange(len(self.diagonal), device=user.device)
        return (everyone[:, None] == user).to(self.diagonal.dtype)

    def _walk(self, graph: Graph, pattern: MetaGraph) -> nn.Sequential:
        if len(pattern.paths) > 1:
            hops = [Hop(graph.sampled_instances(pattern, NEIGHBOURS), 0.5, 0)]
        else:
            first, *later = map(graph.matrix, pattern.paths[0])
            hops = [Hop(first, 0.5, 0), *(Hop(each, 1, 0) for each in later)]
        return nn.Sequential(*hops, *([self.to_items] if pattern.end == USER else []))

    def _discounted(self, own: Tensor) -> Tensor:
        """Count user-item-user-item without what several similar users say twice.

        This is −Xᵀ(XXᵀ + λI)⁻¹e for the likes X, in which the walks of every length have
        alternating signs. But for a factor for each item, it is EASE's score (Steck 2019). It is
        solved by conjugate gradients.
        """
        solution, residual = torch.zeros_like(own), -own
        direction = residual / self.diagonal
        size = (residual * direction).sum(0)
        for _ in range(RIDGE_STEPS):
            image = self.fans(self.liked(direction)).add_(direction, alpha=self.penalty)
            step = size / ((direction * image).sum(0) + 1e-30)
            solution.addcmul_(step, direction)
            scaled = residual.addcmul_(step, image, value=-1) / self.diagonal
            size, before = (residual * scaled).sum(0), size
            direction = scaled.addcmul_(size / (before + 1e-30), direction)
        counts: Tensor = self.liked(solution)
        return counts


def counted_patterns(graph: Graph) -> list[MetaGraph]:
    """List the graph's meta graphs, and the meta-paths along each of its side relations."""
    trips = (each for kind in (ITEM, USER) for each in round_trips(graph, kind))
    sides = (each for each in trips if each.paths[0][0].relation != LIKES)
    return list(dict.fromkeys([*graph.metagraphs, *sides]))


def _degrees(matrix: sparse.csr_array, axis: int) -> np.ndarray:
    return np.asarray(np.maximum(matrix.sum(axis=axis), 1))
