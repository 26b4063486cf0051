"""A user's own graph: a folder with a table for each relation, and perhaps one of ratings."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from opebench.core.errors import InputError
from opebench.datasets.graphs.attributes import Field, as_relations, omitted, unmatched
from opebench.datasets.graphs.graph import ITEM, LIKES, USER
from opebench.datasets.graphs.own_tables import GraphFile, identifier
from opebench.datasets.graphs.rated_graph import Edges, Ids, Rated, RatedGraph, assemble
from opebench.io.files import COMPRESSED, File
from opebench.io.formats import TABLES

RATINGS, PATTERNS = "ratings", "metagraphs.txt"
SYNONYMS = {"label": "rating", "liked": "rating", "timestamp": "time", "date": "time"}
HEADS = [name + suffix for name in (USER, ITEM) for suffix in ("", "id", "_id", "_1")]
ADVICE = ". If it has no rating, list it in users.csv or items.csv"


def read_edge_lists(path: Path, threshold: float) -> RatedGraph:
    """Read a folder laid out as in ``docs/graph-data.md``. Likes are from ``threshold`` up."""
    files, others = _files(path)
    if RATINGS not in files:
        raise InputError(f"{path} has no ratings.csv (or .tsv, .csv.gz or .parquet)")
    table = GraphFile(files.pop(RATINGS), [*HEADS, "rating"])
    rated = _ratings(table, threshold)
    sides = _sides(files, others, [rated.user, rated.item])
    nodes, notes = [rated.user, rated.item, *sides.listed], [*table.notes, *sides.notes]
    found = assemble(rated, sides.relations, nodes, notes=notes, advice=ADVICE)
    return _with_patterns(found, sides.declared)


def read_log_graph(path: Path, users: Ids, items: Ids) -> RatedGraph:
    """Read the edge lists that describe a log's ``users`` and ``items``. It gives no ratings.

    Its nodes are those of the log and of any file. The notes count the log's that no file has.
    """
    files, others = _files(path)
    ignored = [files.pop(RATINGS).name] if RATINGS in files else []
    if not files:
        raise InputError(f"{path} has no edge list, such as genre.csv with the header item,genre")
    sides = _sides(files, others, [])
    named = [*sides.listed, *(end for ends in sides.relations.values() for end in ends)]
    named = [each for each in named if each.kind in (USER, ITEM)]
    notes, matched = [*sides.notes, *omitted("the log gives the feedback", ignored)], False
    for logged in (users, items):
        own = logged.labels.categories
        known = {x for each in named if each.kind == logged.kind for x in each.labels.categories}
        missing = own[~own.isin(known)]
        matched |= len(missing) < len(own)
        if known and len(missing):
            notes.append(
                f"The graph lacks {len(missing):,} of the log's {len(own):,} {logged.kind}s, such "
                f"as {missing[0]!r}, which have {logged.labels.isin(missing).sum():,} rows. They "
                f"are kept, without attributes. The graph's ids are such as {min(known)!r}."
            )
    if named and not matched:
        raise InputError(" ".join([f"no user or item of the log is in {path}.", *notes]))
    no_user, no_item = (replace(each, labels=each.labels[:0]) for each in (users, items))
    nobody = Rated(no_user, no_item, np.zeros(0, bool))
    found = assemble(nobody, sides.relations, [users, items, *named], notes=notes)
    return _with_patterns(found, sides.declared)


class _Sides(NamedTuple):
    """What a folder says of users and items, apart from their ratings."""

    relations: dict[str, Edges]
    listed: list[Ids]
    """The ids in users.csv and items.csv."""

    declared: Path | None
    """The file of meta graphs."""

    notes: list[str]


def _sides(files: Mapping[str, Path], others: dict[str, Path], rated: Sequence[Ids]) -> _Sides:
    tables = {name: GraphFile(file, [*HEADS, "rating"]) for name, file in files.items()}
    notes = [note for table in tables.values() for note in table.notes]
    nodes, fields = [], []
    for name, kind in (("items", ITEM), ("users", USER)):
        if table := tables.pop(name, None):
            ids, described = _listed(table, kind)
            for used in rated:
                notes += unmatched(table.path, ids, used) if described and used.kind == kind else []
            nodes.append(ids)
            fields += described
    relations = {}
    for name, table in tables.items():
        relations[name], further = _relation(name, table)
        notes += omitted(f"{table.path.name} is one relation", further)
    kinds = {end.kind for ends in relations.values() for end in ends}
    attributes, dropped = as_relations(fields, taken={*relations, *kinds})
    relations |= attributes
    _refuse_disconnected(relations, tables)

    declared = others.pop(PATTERNS, None)
    unread = [file.name for file in others.values()]
    notes += [*dropped, *omitted("they are not CSV, TSV or Parquet files", unread)]
    return _Sides(relations, nodes, declared, notes)


def _files(folder: Path) -> tuple[dict[str, Path], dict[str, Path]]:
    """Return the tables by their relations' names, and the other files by lower-case name."""
    try:
        files = sorted(file for file in folder.iterdir() if file.name[0] not in ".~")
    except OSError as error:
        raise InputError(
            f"cannot read {folder}: {error.strerror}. The path must be a folder of tables"
        ) from None
    tables: dict[str, Path] = {}
    others = {}
    for file in files:
        bare = Path(file.stem.lower() if file.suffix.lower() in COMPRESSED else file.name.lower())
        if bare.suffix not in TABLES:
            others[file.name.lower()] = file
        elif (first := tables.setdefault(identifier(bare.stem), file)) != file:
            raise InputError(f"{first} and {file.name} have the same name. Keep one of them")
    return tables, others


def _kinds(table: GraphFile) -> dict[int, str]:
    """Say what each named column holds. ``User ID`` and ``user_2`` both hold users."""
    kinds = {}
    for place, name in enumerate(map(identifier, table.names)):
        if name:
            main = re.fullmatch(rf"({USER}|{ITEM})(_?id)?(_?\d)?", name)
            kinds[place] = main[1] if main else name.removesuffix("_id")
    return kinds


def _column(table: GraphFile, kind: str) -> int | None:
    """Find the one column that holds ``kind``, or failing that a synonym of it."""
    kinds = _kinds(table)
    for name in (kind, *(synonym for synonym in SYNONYMS if SYNONYMS[synonym] == kind)):
        places = [place for place in kinds if kinds[place] == name]
        if len(places) > 1:
            raise table.lacks(f"single column {name!r}, but {len(places)}")
        if places:
            return places[0]
    return None


def _required(table: GraphFile, kind: str) -> int:
    if (place := _column(table, kind)) is None:
        raise table.lacks(f"column {kind!r}")
    return place


def _ratings(table: GraphFile, threshold: float) -> Rated:
    user, item, rating = (_required(table, kind) for kind in (USER, ITEM, "rating"))
    return table.rated(user, item, rating, _column(table, "time"), threshold)


def _listed(table: GraphFile, kind: str) -> tuple[Ids, list[Field]]:
    """Read the nodes of users.csv or items.csv, and what its further columns say of them."""
    key, kinds = _required(table, kind), _kinds(table)
    if {USER, ITEM} <= {*kinds.values()}:
        raise table.leak()
    labels = table.labels(kinds)
    ids = table.ids(kind, labels.pop(key))
    values = {kinds[place]: pd.Series(labels[place], dtype=object) for place in sorted(labels)}
    return ids, [Field(name, ids.having(name, cells)) for name, cells in values.items()]


def _relation(name: str, table: GraphFile) -> tuple[Edges, list[str]]:
    """Return the edges, and the names of any further columns, such as a weight."""
    kinds = _kinds(table)
    if name in ("", LIKES):
        raise InputError(f"{table.path}: a relation cannot be named {name!r}. Rename the file")
    if {USER, ITEM} <= {*kinds.values()}:
        raise table.leak()
    meant = (USER, ITEM, name, name.removesuffix("s"))
    ends = [place for place in kinds if len(kinds) == 2 or kinds[place] in meant]
    if len(ends) != 2:
        raise table.lacks("header of exactly two node types, such as item,genre")
    first, second = sorted(ends, key=lambda place: kinds[place] not in (USER, ITEM))
    labels = table.labels(ends)
    start = table.ids(kinds[first], labels[first])
    edges = start.having(kinds[second], pd.Series(labels[second], dtype=object))
    return edges, [table.names[place] for place in kinds if place not in ends]


def _refuse_disconnected(relations: Mapping[str, Edges], tables: Mapping[str, GraphFile]) -> None:
    """Refuse a relation that reaches no user or item, as when a header says ``movie``."""
    joins = {name: {end.kind for end in ends} for name, ends in relations.items()}
    reached = {USER, ITEM}
    for _ in joins:
        reached = reached.union(*(kinds for kinds in joins.values() if kinds & reached))
    for name, kinds in joins.items():
        if not kinds & reached:
            raise tables[name].lacks(
                "column of users, of items, or of a type that is joined to them"
            )


def _with_patterns(found: RatedGraph, path: Path | None) -> RatedGraph:
    if path is None:
        return found
    lines = {line: text.partition("#")[0].strip() for line, text in File.at(path).lines()}
    graph = found.graph
    patterns: list[str] = []
    for line, text in lines.items():
        if text:
            patterns.append(text)
            try:
                graph = replace(graph, patterns=tuple(patterns))
            except InputError as error:
                raise InputError(f"{path}, line {line}: {error}") from None
    return replace(found, graph=graph)
