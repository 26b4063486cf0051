"""A table in several files, such as a folder that Spark, Hive or BigQuery wrote."""

from collections.abc import Callable, Sequence, Set
from pathlib import PurePath
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from opebench.core.errors import InputError
from opebench.io import tables
from opebench.io.files import File
from opebench.io.labels import listed
from opebench.io.tables import NoRowsError, RawTable, TypedColumns, check_limit

HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class Part:
    """One file, and the columns that the folders above it give, as in ``day=2026-03-01/``."""

    def __init__(self, table: RawTable, partitions: dict[str, str]) -> None:
        self.table, self.partitions = table, partitions
        self.names = [*table.names, *(key for key in partitions if key not in table.names)]
        self.rows = table.max_rows

    def read(self, names: Sequence[str], labels: Set[int], others: Set[int]) -> TypedColumns:
        """Read columns by their places in ``names``, which is the first part's header."""
        same_order = names == self.names
        own = {k: k if same_order else self.names.index(names[k]) for k in labels | others}
        stored = {k for k in own if own[k] < len(self.table.names)}
        # Some column must be read to count the rows.
        texts = {own[k] for k in labels & stored} if stored else {0}
        found = self.table.read(texts, {own[k] for k in others & stored})
        self.rows = len(next(iter(found.values())))
        return {k: found[own[k]] if k in stored else self._constant(names[k]) for k in own}

    def _constant(self, name: str) -> pd.Series[Any]:
        value = self.partitions[name]
        categories = pd.Index(["" if value == HIVE_NULL else value], dtype=object)
        return pd.Series(pd.Categorical.from_codes(np.zeros(self.rows, np.int8), categories))


class Parts(RawTable):
    """The rows of several files that have the same columns, one file after another.

    Args:
        title: What messages call the whole.
        files: The files, in order.
        root: The folder under which names such as ``day=2026-03-01`` are columns.
        open_file: Opens one file.
    """

    def __init__(
        self, title: str, files: Sequence[File], root: str, open_file: Callable[[File], RawTable]
    ) -> None:
        self.parts: list[Part] = []
        rows = 0
        for file in files:
            try:
                self.parts.append(Part(open_file(file), partitions(file, root)))
            except NoRowsError:
                continue
            _check_same_columns(self.parts[0], self.parts[-1])
            rows += self.parts[-1].rows
            check_limit(title, "rows", rows, tables.MAX_ROWS)
        super().__init__(title, self.parts[0].names if self.parts else [], rows)
        own_notes = (f"{p.table.title}: {note}" for p in self.parts for note in p.table.notes)
        self.notes = [f"The rows come from {len(files):,} files.", *list(own_notes)[:3]]

    def _read(self, labels: Set[int], others: Set[int]) -> TypedColumns:
        pieces = [part.read(self.names, labels, others) for part in self.parts]
        self.decimal_marks = set().union(*(part.table.decimal_marks for part in self.parts))
        # If the parts disagree on what a column holds, its text decides.
        if mixed := {k for k in others if len({piece[k].dtype.kind for piece in pieces}) > 1}:
            for piece, part in zip(pieces, self.parts, strict=True):
                piece |= part.read(self.names, mixed, set())
        return {k: self._joined([piece.pop(k) for piece in pieces]) for k in labels | others}

    def locate(self, row: int) -> str:
        ends = np.cumsum([part.rows for part in self.parts])
        place = int(np.searchsorted(ends, row, side="right"))
        return self.parts[place].table.locate(row - int(ends[place]) + self.parts[place].rows)

    def _joined(self, pieces: list[pd.Series[Any]]) -> pd.Series[Any]:
        if not all(isinstance(piece.dtype, pd.CategoricalDtype) for piece in pieces):
            return pd.concat(pieces, ignore_index=True)
        joined = union_categoricals(pieces)
        check_limit(self.title, "distinct labels", len(joined.categories), tables.MAX_LABELS)
        return pd.Series(joined)


def partitions(file: File, root: str) -> dict[str, str]:
    """Return the Hive partitions in the folders between ``root`` and a file."""
    folders = PurePath(file.title).relative_to(root).parent.parts
    pairs = (folder.partition("=") for folder in folders)
    return {unquote(key): unquote(value) for key, sign, value in pairs if key and sign}


def _check_same_columns(first: Part, part: Part) -> None:
    if sorted(part.names) != sorted(first.names):
        lacks = [name for name in first.names if name not in part.names]
        adds = [name for name in part.names if name not in first.names]
        changes = [
            f"{verb} {listed(names)}" for verb, names in (("lacks", lacks), ("adds", adds)) if names
        ]
        raise InputError(
            f"{part.table.title} does not have the columns of {first.table.title}: "
            f"it {' and '.join(changes) or 'repeats one'}. Every part needs the same columns"
        )
