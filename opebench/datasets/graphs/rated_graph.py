"""Ratings with side information: what every reader of a graph data set returns."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from opebench.core.errors import InputError
from opebench.core.log import MAX_ACTIONS
from opebench.datasets.graphs.graph import ITEM, USER, Graph, Relation
from opebench.datasets.graphs.patterns import derive_patterns
from opebench.datasets.ratings import Feedback
from opebench.io.labels import lookalikes
from opebench.io.tables import check_limit


@dataclass(frozen=True, eq=False)
class RatedGraph:
    """Ratings, and a graph that describes their users and items."""

    ratings: Feedback
    """One row for each pair that was rated, sorted by time (if any), then user, then item."""

    graph: Graph
    """The side relations, with the data set's own meta graphs. It holds no rating."""

    users: pd.Index
    """Each user's id, as text."""

    items: pd.Index
    """Each item's id, as text."""

    notes: Sequence[str] = ()
    """The caveats that a result on this data set should state."""


@dataclass(frozen=True, eq=False)
class Ids:
    """A column of a file whose cells name nodes of one type."""

    kind: str
    labels: pd.Categorical[Any]
    locate: Callable[[int], str]
    """This names the file and the place of a row."""

    @classmethod
    def numbered(cls, kind: str, path: Path, numbers: pd.Series[Any]) -> Ids:
        """Take ids from a column of whole numbers, in a file with no header."""
        labels = pd.Categorical(numbers.to_numpy(np.int64)).rename_categories(str)
        return cls(kind, labels, lambda row: f"{path}, row {row + 1:,}")

    def having(self, kind: str, values: pd.Series[Any]) -> Edges:
        """Join these nodes to the ``values`` that are not missing, whose index holds their rows."""
        values = values.dropna()
        rows = values.index.to_numpy(np.intp)

        def locate(edge: int) -> str:
            return self.locate(rows[edge])

        ends = pd.Categorical(values.astype(str))
        return Ids(self.kind, self.labels[rows], locate), Ids(kind, ends, locate)


Edges = tuple[Ids, Ids]


class Rated(NamedTuple):
    """The rows of a file of ratings."""

    user: Ids
    item: Ids
    liked: np.ndarray
    time: np.ndarray | None = None


def assemble(
    rated: Rated,
    relations: Mapping[str, Edges],
    nodes: Iterable[Ids],
    patterns: Sequence[str] | None = None,
    notes: Sequence[str] = (),
    advice: str = "",
) -> RatedGraph:
    """Number the nodes and the edges.

    Args:
        nodes: The columns that list the users and items. Other nodes exist by having an edge.
        patterns: The meta graphs. Without them, some are derived from the relations.
        advice: What to do about an edge to a user or an item that is not listed.
    """
    sides = [end for ends in relations.values() for end in ends if end.kind not in (USER, ITEM)]
    names: dict[str, set[str]] = {USER: set(), ITEM: set()}
    for column in (*nodes, *sides):
        names.setdefault(column.kind, set()).update(column.labels.categories.tolist())
    known = {kind: pd.Index(sorted(ids, key=_natural), dtype=str) for kind, ids in names.items()}
    check_limit("the data set", "items", len(known[ITEM]), MAX_ACTIONS)

    def numbers(column: Ids) -> np.ndarray:
        places = known[column.kind].get_indexer(column.labels.categories)
        found: np.ndarray = np.append(places, -1).astype(np.int32)[column.labels.codes]
        if (found < 0).any():
            row = int(found.argmin())
            label = column.labels[row]
            problem = "is missing" if pd.isna(label) else f"{label!r} is unknown{advice}"
            raise InputError(f"{column.locate(row)}: the {column.kind} {problem}")
        return found

    ratings = _latest(Feedback(numbers(rated.user), numbers(rated.item), rated.liked), rated.time)
    if repeats := len(rated.liked) - len(ratings.liked):
        notes = [*notes, f"Of a pair's ratings only the last is kept, which drops {repeats:,}."]
    notes = [*notes, *(n for kind in known for n in lookalikes(f"the {kind} ids", known[kind]))]
    joins = {
        name: Relation(start.kind, end.kind, _distinct(numbers(start), numbers(end)))
        for name, (start, end) in sorted(relations.items())
    }
    sizes = {kind: len(known[kind]) for kind in (USER, ITEM, *sorted({*known} - {USER, ITEM}))}
    graph = Graph(sizes, joins, derive_patterns(sizes, joins) if patterns is None else patterns)
    return RatedGraph(ratings, graph, known[USER], known[ITEM], tuple(notes))


def _natural(label: str) -> tuple[float, str]:
    """Sort 9 before 10, and both before words."""
    return len(label) if label.isdecimal() else np.inf, label


def _pairs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    pairs: np.ndarray = first.astype(np.int64) << 32 | second
    return pairs


def _distinct(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    pairs = np.sort(pd.unique(_pairs(start, end)))
    return np.array(np.divmod(pairs, 2**32), np.int32)


def _latest(rows: Feedback, time: np.ndarray | None) -> Feedback:
    pairs = _pairs(rows.user, rows.item)
    order = np.argsort(pairs, kind="stable") if time is None else np.lexsort((time, pairs))
    last = order[np.diff(pairs[order], append=-1) != 0]
    return rows.where(last if time is None else last[np.argsort(time[last], kind="stable")])
