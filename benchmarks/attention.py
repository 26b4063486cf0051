"""One attention layer, forward and backward, beside PyTorch Geometric's HGTConv on one graph."""

import json
import resource
import sys
import time
from collections.abc import Callable, Iterator

import numpy as np
import psutil
import torch
from measure import python, table

from opebench.datasets.graphs.graph import Graph, Relation
from opebench.datasets.graphs.metagraph import MetaGraph, Step
from opebench.policies.graph.attention import Attention, build_edges

SHAPES = [(10_000, 32, 128, 8), (40_000, 32, 32, 2), (3_000, 64, 64, 4)]
"""Nodes, the neighbours of each, the dimension and the heads."""

KINDS = [("user", "user"), ("user", "item"), ("item", "user"), ("item", "item")]


def layer_of(side: str, nodes: int, neighbours: int, dim: int, heads: int) -> Callable[[], None]:
    """Two node types and four edge types. Both sides get the very same edges."""
    rng, count, k = np.random.default_rng(0), nodes // 2, neighbours // 2
    steps = [Step(f"r{number}", *kind) for number, kind in enumerate(KINDS)]
    ends = [np.repeat(np.arange(count), k), rng.integers(count, size=(len(steps), count * k))]
    relations = {
        step.relation: Relation(step.start, step.end, np.array([ends[0], drawn]))
        for step, drawn in zip(steps, ends[1], strict=True)
    }
    graph = Graph({"user": count, "item": count}, relations)
    vectors = {kind: torch.randn(count, dim, requires_grad=True) for kind in graph.sizes}
    if side == "opebench":
        kinds, edges = build_edges(graph, [MetaGraph.of(step) for step in steps], k, heads)
        layer = Attention(kinds, dim, heads)
    else:
        from torch_geometric.nn import HGTConv

        edges = {}
        for step in steps:
            found = graph.neighbours(step, k)
            pairs = [found[found >= 0], np.nonzero(found >= 0)[0]]
            edges[step.end, step.relation, step.start] = torch.tensor(np.array(pairs, np.int64))
        layer = HGTConv(dim, dim, (list(graph.sizes), list(edges)), heads)
    return lambda: sum(each.square().sum() for each in layer(vectors, edges).values()).backward()


def measure(side: str, *shape: int) -> dict[str, float]:
    """The median time, and the peak memory above that of the imports."""
    torch.set_num_threads(1)
    layer_of(side, 100, 4, *shape[2:])()
    before = psutil.Process().memory_info().rss
    step, seconds = layer_of(side, *shape), []
    for _ in range(5):
        start = time.process_time()
        step()
        seconds.append(time.process_time() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (sys.platform == "darwin" or 1024)
    return {"seconds": float(np.median(seconds)), "megabytes": (peak - before) / 2**20}


def comparison() -> Iterator[list[str]]:
    for shape in SHAPES:
        ours, theirs = (
            json.loads(python(__file__, side, *shape, one_thread=True).output)
            for side in ("opebench", "pyg")
        )
        row = [f"{each:,}" for each in shape]
        for key, form in [("seconds", ".3f"), ("megabytes", ",.0f")]:
            row += [format(ours[key], form), format(theirs[key], form)]
            row.append(f"{theirs[key] / ours[key]:.1f}")
        yield row


def main() -> None:
    sides = ["our CPU s", "PyG's", "ratio", "our MB", "PyG's", "ratio"]
    table(["nodes", "neighbours", "d", "heads", *sides], comparison())


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], *map(int, sys.argv[2:]))))
