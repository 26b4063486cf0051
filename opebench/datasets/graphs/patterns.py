"""Meta graphs for a data set that declares none."""

from collections.abc import Mapping

import numpy as np

from opebench.datasets.graphs.graph import ITEM, USER, Relation

MAX_PATTERNS = 4


def derive_patterns(sizes: Mapping[str, int], relations: Mapping[str, Relation]) -> list[str]:
    """Join items, and users, through the side relations that cover the most of them."""
    items, users = (_branches(kind, sizes, relations) for kind in (ITEM, USER))
    patterns = [f"item-{_all(items[:2])}-item"] if items else []
    patterns.append(f"item-{_all([USER, *items[:1]])}-item")
    if users:
        # In braces even one branch is a stage, which cannot lead back to the user's own likes.
        patterns.append(f"user-{{{' & '.join(users[:2])}}}-user-item")
    patterns += [f"item-{branch}-item" for branch in items[2:]]
    return patterns[:MAX_PATTERNS]


def _all(branches: list[str]) -> str:
    return branches[0] if len(branches) == 1 else f"{{{' & '.join(branches)}}}"


def _branches(kind: str, sizes: Mapping[str, int], relations: Mapping[str, Relation]) -> list[str]:
    """List the paths from one node of this type to another, best first."""
    ranked = []
    for name, (start, end, edges) in relations.items():
        if kind not in (start, end):
            continue
        if start == end:
            branch, joined = f"[{name}]", edges[:, edges[0] != edges[1]].ravel()
        else:
            other, (nodes, values) = (end, edges) if start == kind else (start, edges[::-1])
            rivals = sum({start, end} == {each.start, each.end} for each in relations.values())
            branch = other if rivals == 1 else f"[{name}]-{other}-[{name}]"
            joined = nodes[np.bincount(values)[values] > 1]
        if len(joined):
            # Of relations that cover about as many nodes, the one with more to say comes first.
            cover = round(len(np.unique(joined)) / sizes[kind], 1)
            ranked.append(
                (-cover, -edges.shape[1], -sizes[end if start == kind else start], branch)
            )
    return [branch for *_, branch in sorted(ranked)]
