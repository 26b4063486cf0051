"""The meta-paths that a graph's relations offer, for methods that take no meta graphs."""

from opebench.datasets.graphs.graph import ITEM, LIKED, USER, Graph
from opebench.datasets.graphs.metagraph import MetaGraph, Path


def round_trips(graph: Graph, kind: str) -> list[MetaGraph]:
    """From a type back to it along each of its relations: item-genre-item, or user-user."""
    steps = [step for step in graph.steps if step.start == kind]
    return [MetaGraph.of(x) if x.end == kind else MetaGraph.of(x, x.back()) for x in steps]


def user_to_item(graph: Graph) -> list[Path]:
    """A like and then an item's round trip, or a user's round trip and then a like."""
    paths = [(LIKED, *each.paths[0]) for each in round_trips(graph, ITEM)]
    paths += [(*each.paths[0], LIKED) for each in round_trips(graph, USER)]
    return list(dict.fromkeys(paths))
