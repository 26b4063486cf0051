"""Choosing, among the fields that describe users and items, those worth a node type."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from opebench.datasets.graphs.graph import ITEM, LIKES, USER
from opebench.datasets.graphs.own_tables import identifier
from opebench.datasets.graphs.rated_graph import Edges, Ids

PROSE = re.compile(r"(^|_)(title|name|description|summary|text|url)$")
"""Fields whose words would join nodes by "the" and "of"."""


class Field(NamedTuple):
    """A column that describes users or items, as edges from them to its values."""

    name: str
    edges: Edges
    words: bool = False
    """Whether each cell was split at its spaces."""


def useful(field: Field) -> bool:
    """Tell whether a field has several values, and half of its nodes share one with another."""
    nodes, values = (end.labels.codes for end in field.edges)
    counts = np.bincount(values)
    joined = np.unique(nodes[counts[values] > 1])
    prose = field.words and PROSE.search(identifier(field.name))
    return not prose and len(counts) > 1 and 2 * len(joined) >= len(np.unique(nodes))


def unmatched(path: Path, listed: Ids, rated: Ids) -> list[str]:
    """Return a note if a table describes no rated node, as when it spells ids another way."""
    ours, theirs = listed.labels.categories, rated.labels.categories
    if ours.empty or ours.isin(theirs).any():
        return []
    return [
        f"No {listed.kind} in {path.name} has a rating. Its ids are such as {ours[0]!r}, "
        f"and those of the ratings such as {theirs[0]!r}."
    ]


def as_relations(
    fields: Iterable[Field], taken: Collection[str] = ()
) -> tuple[dict[str, Edges], list[str]]:
    """Make each useful field a node type and a relation of one name, with a note on the rest."""
    relations: dict[str, Edges] = {}
    left_out = []
    for field in fields:
        if not useful(field):
            left_out.append(field.name)
            continue
        owner, values = field.edges
        name = identifier(field.name)
        while name in ("", USER, ITEM, LIKES, *taken, *relations):
            name = f"{owner.kind}_{name}"
        relations[name] = owner, replace(values, kind=name)
    return relations, omitted("they are titles, constant or nearly unique", left_out)


def omitted(reason: str, names: Collection[str]) -> list[str]:
    """Return a note that names what was left out, if anything was."""
    return [f"Left out, because {reason}: {', '.join(names)}."] if names else []
