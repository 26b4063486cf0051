"""A graph of users, items and what is known of them, and the neighbours that patterns find."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import matmul
from typing import NamedTuple

import numpy as np
from scipy import sparse

from opebench.core.errors import InputError
from opebench.datasets.graphs.metagraph import MetaGraph, Stage, Step

USER, ITEM, LIKES = "user", "item", "likes"
LIKED = Step(LIKES, USER, ITEM)
BLOCK_CELLS = 2**22


class Relation(NamedTuple):
    """Edges between two node types. They can be walked in either direction."""

    start: str
    end: str
    edges: np.ndarray
    """A (2, edges) array of each edge's node of type ``start`` and its node of type ``end``."""


@dataclass(frozen=True, eq=False)
class Graph:
    """A heterogeneous graph, whose nodes count from 0 in each type. Item j is action j."""

    sizes: Mapping[str, int]
    """The number of nodes of each type, ``user`` and ``item`` among them."""

    relations: Mapping[str, Relation]
    """``likes`` is always there. It is empty until `with_likes` gives it training positives."""

    patterns: Sequence[str] = ()
    """The meta graphs, as text. Each leads from a user or an item to an item."""

    _sampled: dict[tuple[MetaGraph, int], np.ndarray] = field(
        default_factory=dict, init=False, repr=False
    )

    def __post_init__(self) -> None:
        none = Relation(USER, ITEM, np.zeros((2, 0), np.int32))
        object.__setattr__(self, "relations", {LIKES: none, **self.relations})
        for name, (start, end, edges) in self.relations.items():
            for kind, nodes in zip((start, end), edges, strict=True):
                if kind not in self.sizes:
                    raise InputError(f"the relation {name} joins {kind}, which is not a node type")
                if len(outside := nodes[(nodes < 0) | (nodes >= self.sizes[kind])]):
                    raise InputError(
                        f"the relation {name} has an edge to {kind} {outside[0]}, "
                        f"but there are only {self.sizes[kind]:,} nodes of that type"
                    )
        for text, found in zip(self.patterns, self.metagraphs, strict=True):
            if found.start not in (USER, ITEM) or found.end != ITEM:
                raise InputError(f"the meta graph {text!r} must lead from user or item to item")

    @cached_property
    def metagraphs(self) -> list[MetaGraph]:
        joins = {name: (each.start, each.end) for name, each in self.relations.items()}
        return [MetaGraph.parse(text, self.sizes, joins) for text in self.patterns]

    @property
    def steps(self) -> list[Step]:
        """The steps that follow each relation, in both directions."""
        forward = [Step(name, each.start, each.end) for name, each in self.relations.items()]
        return list(dict.fromkeys(way for step in forward for way in (step, step.back())))

    def with_likes(self, user: np.ndarray, item: np.ndarray) -> Graph:
        """Return the graph with an edge from each of these users to the item that they liked."""
        likes = Relation(USER, ITEM, np.array([user, item], np.int32))
        return replace(self, relations={**self.relations, LIKES: likes})

    def matrix(self, step: Step) -> sparse.csr_array:
        """Return the (start nodes, end nodes) adjacency matrix of a step."""
        return self._matrices[step]

    def instances(self, pattern: MetaGraph) -> Iterator[tuple[int, sparse.csr_array]]:
        """Yield the first node of a block, and its counts of instances that reach each end node.

        No stage may lead back to the node that it left, nor may the whole pattern.
        """
        stages = pattern.stages
        width = max(self.sizes[step.end] for each in stages for path in each for step in path)
        count, size = self.sizes[pattern.start], max(1, BLOCK_CELLS // max(width, 1))
        for first in range(0, count, size):
            nodes = np.arange(first, min(first + size, count))
            counts = self._stage(stages[0], nodes)
            for stage in stages[1:]:
                counts = self._follow(counts, stage, size)
            yield first, _without(counts, nodes) if pattern.start == pattern.end else counts

    def neighbours(self, pattern: MetaGraph | Step, k: int) -> np.ndarray:
        """Return a (start nodes, at most k) array of distinct end nodes, padded with -1.

        They are drawn in proportion to their instances, and are the same in every process.
        """
        pattern = MetaGraph.of(pattern) if isinstance(pattern, Step) else pattern
        if (pattern, k) not in self._sampled:
            table = np.full((self.sizes[pattern.start], k), -1, np.int32)
            for first, counts in self.instances(pattern):
                row, place, end = _draw(counts, first, k)
                table[first + row, place] = end
            self._sampled[pattern, k] = table[:, : max(1, (table >= 0).any(axis=0).sum())]
        return self._sampled[pattern, k]

    @cached_property
    def _matrices(self) -> dict[Step, sparse.csr_array]:
        matrices = {}
        for step in self.steps:
            start, end, edges = self.relations[step.relation]
            if start == end:
                edges = np.hstack([edges, edges[::-1]])
            row, column = edges if step.start == start else edges[::-1]
            shape = (self.sizes[step.start], self.sizes[step.end])
            matrix = sparse.csr_array((np.ones(len(row), np.float32), (row, column)), shape)
            matrices[step] = matrix.sign()
        return matrices

    def _stage(self, stage: Stage, nodes: np.ndarray) -> sparse.csr_array:
        branches = (
            reduce(matmul, map(self.matrix, rest), self.matrix(first)[nodes])
            for first, *rest in stage
        )
        counts: sparse.csr_array = reduce(lambda a, b: a.multiply(b), branches)
        return _without(counts, nodes) if stage[0][0].start == stage[0][-1].end else counts

    def _follow(self, counts: sparse.csr_array, stage: Stage, size: int) -> sparse.csr_array:
        """Extend instances by one stage, from no more than ``size`` of their ends at a time."""
        reached = np.unique(counts.indices)
        size = len(reached) if len(stage) == len(stage[0]) == 1 else size
        shares = np.array_split(reached, -(-len(reached) // max(size, 1)) or 1)
        parts = (counts[:, nodes] @ self._stage(stage, nodes) for nodes in shares)
        return sparse.csr_array(reduce(lambda a, b: a + b, parts))


def pair_level(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Hash each pair of nodes to a number in (0, 1) that looks random but never changes."""
    mixed = first.astype(np.uint32) * np.uint32(0x9E3779B1) + second.astype(np.uint32)
    for factor in (0x85EBCA6B, 0xC2B2AE35):
        mixed ^= mixed >> np.uint32(15)
        mixed *= np.uint32(factor)
    level: np.ndarray = ((mixed >> np.uint32(9)).astype(np.float32) + 0.5) / 2**23
    return level


def _without(counts: sparse.csr_array, nodes: np.ndarray) -> sparse.csr_array:
    """Drop each row's own node."""
    counts.data[counts.indices == np.repeat(nodes, np.diff(counts.indptr))] = 0
    counts.eliminate_zeros()
    return counts


def _draw(counts: sparse.csr_array, first: int, k: int) -> tuple[np.ndarray, ...]:
    """Sample k entries a row by an exponential race, and return their rows, ranks and columns."""
    row = np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))
    # Offset, so that the draw is independent of the share of a log that a pair falls in.
    time = -np.log(pair_level(counts.indices + 1, row + first)) / counts.data
    # Few entries can be among the first, so only those are sorted, unless a row would fall short.
    early = time < (4 * k / np.maximum(counts.sum(axis=1), 1))[row]
    early |= (np.bincount(row[early], minlength=counts.shape[0]) < k)[row]
    row, time, column = row[early], time[early], counts.indices[early]
    order = np.lexsort((column, time, row))
    rank = np.arange(len(row)) - np.searchsorted(row, row)
    return row[rank < k], rank[rank < k], column[order][rank < k]
