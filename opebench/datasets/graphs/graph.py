"""A graph of users, items and what is known of them, and the neighbours that patterns find."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import add, matmul
from typing import NamedTuple

import numpy as np
from scipy import sparse

from opebench.core.blocks import read_only
from opebench.core.errors import InputError
from opebench.datasets.graphs.metagraph import MetaGraph, Path, Stage, Step

USER, ITEM, LIKES = "user", "item", "likes"
LIKED = Step(LIKES, USER, ITEM)
BLOCK_CELLS, KEPT_CELLS = 2**22, 2**24
POINTWISE_COST = 10
"""Counting the instances between one pair of nodes costs about as much as following this many."""
LEAST_SAMPLE = 32
"""At least this many neighbours are drawn, so that one draw serves all the usual requests."""


class Relation(NamedTuple):
    """Edges between two node types. They can be walked in either direction."""

    start: str
    end: str
    edges: np.ndarray
    """A (2, edges) array of each edge's node of type ``start`` and its node of type ``end``."""


class Neighbours(NamedTuple):
    """A sample of the end nodes that a pattern reaches from each start node."""

    ends: np.ndarray
    """(start nodes, k) distinct nodes, padded with -1."""

    instances: np.ndarray
    """The number of instances that lead to each of them."""


@dataclass(frozen=True, eq=False)
class Graph:
    """A heterogeneous graph, whose nodes count from 0 in each type. Item j is action j."""

    sizes: Mapping[str, int]
    """The number of nodes of each type, ``user`` and ``item`` among them."""

    relations: Mapping[str, Relation]
    """``likes`` is always there. It is empty until `with_likes` gives it training positives."""

    patterns: Sequence[str] = ()
    """The meta graphs, as text. Each leads from a user or an item to an item."""

    _walk_counts: dict[Path, np.ndarray] = field(default_factory=dict, init=False, repr=False)
    _with_likes: dict[MetaGraph, Neighbours] = field(default_factory=dict, init=False, repr=False)
    _without_likes: dict[MetaGraph, Neighbours] = field(
        default_factory=dict, init=False, repr=False
    )
    """Graphs that differ only in their likes share these samples."""

    def __post_init__(self) -> None:
        none = Relation(USER, ITEM, np.zeros((2, 0), np.int32))
        given = {LIKES: none, **self.relations}.items()
        shared = {name: each._replace(edges=read_only(each.edges)) for name, each in given}
        object.__setattr__(self, "relations", shared)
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
        graph = replace(self, relations={**self.relations, LIKES: likes})
        object.__setattr__(graph, "_without_likes", self._without_likes)
        return graph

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
        followers = [self._follower(stage, size) for stage in stages[1:]]
        for first in range(0, count, size):
            nodes = np.arange(first, min(first + size, count))
            counts = self._stage(stages[0], nodes)
            for follow in followers:
                counts = follow(counts)
            yield first, _without(counts, nodes) if pattern.start == pattern.end else counts

    def neighbours(self, pattern: MetaGraph | Step, k: int) -> np.ndarray:
        """Return a (start nodes, at most k) array of distinct end nodes, padded with -1.

        They are drawn in proportion to their instances, and are the same in every process.
        """
        pattern = MetaGraph.of(pattern) if isinstance(pattern, Step) else pattern
        ends = self._sample(pattern, k).ends[:, :k]
        return ends[:, : max(1, (ends >= 0).any(axis=0).sum())]

    def sampled_instances(self, pattern: MetaGraph, k: int) -> sparse.csr_array:
        """Return the (start nodes, end nodes) counts of instances, at each node's `neighbours`."""
        ends, instances = (each[:, :k] for each in self._sample(pattern, k))
        entries = np.nonzero(found := ends >= 0)[0], ends[found]
        return sparse.csr_array((instances[found], entries), (len(ends), self.sizes[pattern.end]))

    def _sample(self, pattern: MetaGraph, k: int) -> Neighbours:
        """Draw at least k neighbours. The first k of a larger sample are the smaller sample."""
        kept = self._with_likes if pattern.follows(LIKES) else self._without_likes
        if pattern not in kept or kept[pattern].ends.shape[1] < k:
            shape = self.sizes[pattern.start], max(k, LEAST_SAMPLE)
            found = Neighbours(np.full(shape, -1, np.int32), np.zeros(shape, np.float32))
            for first, counts in self.instances(pattern):
                row, place, entry = _draw(counts, first, shape[1])
                found.ends[first + row, place] = counts.indices[entry]
                found.instances[first + row, place] = counts.data[entry]
            kept[pattern] = found
        return kept[pattern]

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
        """Count the instances of a stage that start at some nodes, its sparsest branch first."""
        sparsest, *others = sorted(stage, key=lambda path: self._walks(path)[nodes].sum())
        counts = self._path(sparsest, nodes)
        for path in others:
            if len(path) == 2 and POINTWISE_COST * counts.nnz < self._walks(path)[nodes].sum():
                counts = counts.copy()
                start = self.matrix(path[0])[np.repeat(nodes, np.diff(counts.indptr))]
                end = self.matrix(path[1].back())[counts.indices]
                counts.data *= start.multiply(end).sum(axis=1)
                counts.eliminate_zeros()
            else:
                counts = sparse.csr_array(counts.multiply(self._path(path, nodes)))
        return _without(counts, nodes) if sparsest[0].start == sparsest[-1].end else counts

    def _path(self, path: Path, nodes: np.ndarray) -> sparse.csr_array:
        return reduce(matmul, map(self.matrix, path[1:]), self.matrix(path[0])[nodes])

    def _walks(self, path: Path) -> np.ndarray:
        """Return the number of a path's instances that start at each node."""
        if path not in self._walk_counts:
            later = self._walks(path[1:]) if path[1:] else np.ones(self.sizes[path[0].end])
            self._walk_counts[path] = self.matrix(path[0]) @ later
        return self._walk_counts[path]

    def _follower(self, stage: Stage, size: int) -> Callable[[sparse.csr_array], sparse.csr_array]:
        """Return a function that extends instances by one stage.

        A stage with few instances is counted once. Any other is counted again at each call, from
        no more than ``size`` of the instances' ends at a time.
        """
        if (
            len(stage) == len(stage[0]) == 1
            or min(self._walks(x).sum() for x in stage) < KEPT_CELLS
        ):
            every = np.arange(self.sizes[stage[0][0].start])
            shares = np.array_split(every, len(every) // size + 1)
            whole = sparse.csr_array(sparse.vstack([self._stage(stage, k) for k in shares], "csr"))
            return lambda counts: counts @ whole

        def follow(counts: sparse.csr_array) -> sparse.csr_array:
            reached = np.unique(counts.indices)
            shares = np.array_split(reached, len(reached) // size + 1)
            parts = (counts[:, nodes] @ self._stage(stage, nodes) for nodes in shares)
            return sparse.csr_array(reduce(add, parts))

        return follow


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
    """Sample k entries a row by an exponential race, and return their rows, ranks and places."""
    row = np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))
    # Offset, so that the draw is independent of the share of a log that a pair falls in.
    time = -np.log(pair_level(counts.indices + 1, row + first)) / counts.data
    # Few entries can be among the first, so only those are sorted, unless a row would fall short.
    early = time < (4 * k / np.maximum(counts.sum(axis=1), 1))[row]
    early |= (np.bincount(row[early], minlength=counts.shape[0]) < k)[row]
    entry = np.flatnonzero(early)
    row = row[entry]
    order = np.lexsort((counts.indices[entry], time[entry], row))
    rank = np.arange(len(row)) - np.searchsorted(row, row)
    return row[rank < k], rank[rank < k], entry[order][rank < k]
