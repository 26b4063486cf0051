"""Typed graphs, and the meta graphs that find neighbours in them."""

import tracemalloc
from collections import Counter
from math import prod
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opebench.core.errors import InputError
from opebench.datasets.graphs.graph import LIKED, Graph, Relation
from opebench.datasets.graphs.metagraph import MetaGraph, Step

JOINS = {
    "likes": ("user", "item"),
    "genre": ("item", "genre"),
    "wrote": ("person", "item"),
    "starred": ("item", "person"),
    "friend": ("user", "user"),
    "age": ("user", "age"),
}
TYPES = ("user", "item", "genre", "person", "age")
PATTERNS = [
    "user-item",
    "item-genre-item",
    "item-{genre & user}-item",
    "item-{genre & [wrote]-person-[starred] & user-[friend]-user}-item",
    "item-[wrote]-person-[wrote]-item-genre-item",
    "user-user-item",
    "user-{age & [friend]}-user-item",
    "user-item-{genre & user}-item",
    "user-{item & age}-user-{[likes] & item-genre}-item",
]
block_cells = st.sampled_from([1, 7, 20, 2**22])


@st.composite
def graphs(draw):
    """Small, with repeated edges, loops, empty relations and types that have no node."""
    sizes = {kind: draw(st.integers(kind in ("user", "item"), 6)) for kind in TYPES}
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    relations = {}
    for name, ends in JOINS.items():
        count = int(rng.choice([0, 0.4, 1, 1]) * prod(sizes[end] for end in ends))
        edges = [rng.integers(max(sizes[end], 1), size=count) for end in ends]
        relations[name] = Relation(*ends, np.array(edges))
    return Graph(sizes, relations, PATTERNS)


def walks(graph, node, path):
    """The end of every walk along a path."""
    if not path:
        return [node]
    start, end, edges = graph.relations[path[0].relation]
    arcs = {((start, a), (end, b)) for a, b in edges.T.tolist()}
    arcs |= {(b, a) for a, b in arcs}
    return [last for a, b in arcs if a == node for last in walks(graph, b, path[1:])]


def enumerated(graph, pattern):
    counts = np.zeros((graph.sizes[pattern.start], graph.sizes[pattern.end]))
    for row in range(len(counts)):
        reached = Counter([first := (pattern.start, row)])
        for stage in pattern.stages:
            before, reached = reached, Counter()
            for node, ways in before.items():
                branches = [Counter(walks(graph, node, path)) for path in stage]
                for end in branches[0].keys() - {node}:
                    reached[end] += ways * prod(branch[end] for branch in branches)
        for end in reached.keys() - {first}:
            counts[row, end[1]] = reached[end]
    return counts


def counted(graph, pattern):
    counts = np.zeros((graph.sizes[pattern.start], graph.sizes[pattern.end]))
    for first, block in graph.instances(pattern):
        counts[first : first + block.shape[0]] += block.toarray()
    return counts


@settings(max_examples=25)
@given(graphs(), block_cells)
def test_instances_are_those_that_enumeration_finds(graph, cells):
    with patch("opebench.datasets.graphs.graph.BLOCK_CELLS", cells):
        for pattern in graph.metagraphs:
            expected = enumerated(graph, pattern)
            np.testing.assert_array_equal(counted(graph, pattern), expected)
            np.testing.assert_array_equal(counted(graph, pattern.back()), expected.T)


@given(graphs(), st.integers(0, len(PATTERNS) - 1), st.integers(1, 5), block_cells)
def test_neighbours_are_real_distinct_and_as_many_as_can_be(graph, which, k, cells):
    pattern = graph.metagraphs[which]
    table = graph.neighbours(pattern, k)
    assert 1 <= table.shape[1] <= k
    for row, counts in zip(table, enumerated(graph, pattern), strict=True):
        count = min(k, np.count_nonzero(counts))
        assert len(set(row[:count]) & set(np.flatnonzero(counts))) == count
        assert (row[count:] == -1).all()
    with patch("opebench.datasets.graphs.graph.BLOCK_CELLS", cells):
        again = Graph(graph.sizes, graph.relations).neighbours(pattern, k)
    np.testing.assert_array_equal(again, table)


@given(graphs())
def test_a_step_finds_the_ends_of_its_edges(graph):
    for step in graph.steps:
        for node, row in enumerate(graph.neighbours(step, 6)):
            ends = set(walks(graph, (step.start, node), [step])) - {(step.start, node)}
            assert {(step.end, end) for end in row[row >= 0]} == ends


@pytest.mark.parametrize("k", [1, 2])
def test_neighbours_are_drawn_in_proportion_to_their_instances(k):
    users, weights = 20_000, np.array([1, 1, 2, 4, 8, 1, 3, 1, 1, 2])
    tags = weights.max()
    relations = {
        "follows": Relation("user", "tag", np.indices((users, tags)).reshape(2, -1)),
        "has": Relation("tag", "item", np.array(np.nonzero(np.arange(tags)[:, None] < weights))),
    }
    graph = Graph({"user": users, "item": len(weights), "tag": tags}, relations, ["user-tag-item"])
    drawn = graph.neighbours(graph.metagraphs[0], k)[:, -1]
    chance = weights / weights.sum()
    if k == 2:  # the second is drawn from what the first left
        odds = chance / (1 - chance)
        chance = chance * (odds.sum() - odds)
    assert (abs(np.bincount(drawn) / users - chance) < 4 * np.sqrt(chance / users)).all()


@pytest.mark.parametrize("text", ["item-{genre & year}-item", "user-item-{genre & year}-item"])
def test_no_items_by_items_array_is_built(text):
    items, rng = 4000, np.random.default_rng(0)
    sizes = {"user": 4, "item": items, "genre": 2, "year": 50}
    relations = {
        kind: Relation(
            "item", kind, np.array([range(items), rng.integers(sizes[kind], size=items)])
        )
        for kind in ("genre", "year")
    }
    graph = Graph(sizes, relations, [text]).with_likes(np.arange(items) % 4, np.arange(items))
    tracemalloc.start()
    with patch("opebench.datasets.graphs.graph.BLOCK_CELLS", 2**18):
        table = graph.neighbours(graph.metagraphs[0], 5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (table >= 0).all()
    assert peak < items**2 / 2  # half of all pairs share a genre, at 8 bytes a pair


def test_likes_replace_earlier_ones_and_leave_the_first_graph_alone():
    empty = Graph({"user": 2, "item": 3}, {})
    assert (empty.neighbours(LIKED, 2) == -1).all()
    graph = empty.with_likes(np.array([0]), np.array([2])).with_likes(np.array([1]), np.array([0]))
    assert graph.neighbours(LIKED, 2).tolist() == [[-1], [0]]
    assert empty.matrix(LIKED).nnz == 0


@pytest.mark.parametrize(
    ("relation", "patterns", "message"),
    [
        (Relation("item", "genre", np.array([[0], [2]])), [], "has an edge to genre 2"),
        (Relation("item", "genre", np.array([[-1], [0]])), [], "has an edge to item -1"),
        (Relation("item", "year", np.array([[0], [0]])), [], "year, which is not a node type"),
        (Relation("item", "genre", np.array([[0], [0]])), ["item-genre"], "must lead from"),
    ],
)
def test_a_bad_graph_is_refused(relation, patterns, message):
    with pytest.raises(InputError, match=message):
        Graph({"user": 1, "item": 1, "genre": 2}, {"has": relation}, patterns)


def test_a_pattern_is_read_as_stages_of_branches():
    pattern = MetaGraph.parse(" User - {Age, [friend]} - user-item ", TYPES, JOINS)
    age, friend = Step("age", "user", "age"), Step("friend", "user", "user")
    assert pattern.stages == (((age, age.back()), (friend,)), ((LIKED,),))
    assert pattern.paths == [(age, age.back(), LIKED), (friend, LIKED)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("item-genres-item", "unknown node type 'genres'. Did you mean genre"),
        ("item-{genre & year}-item", "unknown node type 'year'"),
        ("user-[friends]-user-item", "unknown relation 'friends'. Did you mean friend"),
        ("item-age-item", "nothing joins item and age"),
        ("user-[age]-item", "the relation age does not join user and item"),
        ("item-person-item", r"Name one, as in item-\[wrote\]-person"),
        ("item-{genre & user-item", "write it as"),
        ("", "write it as"),
        ("item" + "-genre-item" * 20, "limit"),
    ],
)
def test_a_bad_pattern_names_its_fault(text, message):
    with pytest.raises(InputError, match=message):
        MetaGraph.parse(text, TYPES, JOINS)


@settings(max_examples=200)
@given(
    st.sampled_from(PATTERNS),
    st.integers(0, 40),
    st.integers(0, 8),
    st.text(max_size=3)
    | st.sampled_from([*"-&,{}[] ", "-[friend]", "-user", "-{genre}", "&[age]"]),
)
def test_a_damaged_pattern_is_refused_or_can_be_walked(text, place, cut, inserted):
    try:
        pattern = MetaGraph.parse(text[:place] + inserted + text[place + cut :], TYPES, JOINS)
    except InputError:
        return
    assert pattern.back().back() == pattern
    for path in pattern.paths:
        ends = [pattern.start, *(step.end for step in path)]
        assert ends == [*(step.start for step in path), pattern.end]
