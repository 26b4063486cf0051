"""What every format of table has in common, and the table that is a DataFrame."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence, Set
from typing import Any

import pandas as pd

from opebench.core.errors import InputError
from opebench.io.columns import Layout, tidy
from opebench.io.numbers import Form

MAX_ROWS = 50_000_000
MAX_COLUMNS = 10_000
MAX_CELLS = 500_000_000
MAX_LABELS = 20_000_000

type TypedColumns = dict[int, pd.Series[Any]]
"""Columns by their place in the header. Each holds numbers, times or text."""


class NoRowsError(InputError):
    """A table has no rows, which some readers allow. ``names`` is its header, if it has one."""

    def __init__(self, title: str, names: Sequence[str] = ()) -> None:
        super().__init__(title, names)
        self.title, self.names = title, [tidy(name) for name in names]

    def __str__(self) -> str:
        return f"{self.title} has no rows"


class RawTable(ABC):
    """Rows under a header, whose columns have not been given a meaning yet.

    Args:
        title: What messages call the table.
        names: The header.
        max_rows: The number of rows, or a bound on it.
    """

    categorical: Collection[int] = ()
    """The columns that the source declares to be categories."""

    nested: Collection[int] = ()
    """The columns whose values are lists or records."""

    decimal_marks: Set[Form] = frozenset()
    """The decimal marks of the text columns that ``read`` has returned as numbers."""

    notes: Sequence[str] = ()
    """What the user should know about how the rows were found."""

    layout: Layout | None = None
    """What the format itself says about the parts that the columns play."""

    def __init__(self, title: str, names: Sequence[str], max_rows: int) -> None:
        check_limit(title, "rows", max_rows, MAX_ROWS)
        check_limit(title, "columns", len(names), MAX_COLUMNS)
        if max_rows == 0:
            raise NoRowsError(title, names)
        self.title, self.names, self.max_rows = title, [tidy(name) for name in names], max_rows

    def read(self, labels: Set[int], others: Set[int]) -> TypedColumns:
        """Read columns. The ``labels`` keep their spelling, and the ``others`` may be parsed."""
        wanted = labels | others
        check_limit(self.title, "cells to read", self.max_rows * len(wanted), MAX_CELLS)
        if nested := wanted & set(self.nested):
            raise several_values(self, min(nested))
        return self._read(labels, others)

    @abstractmethod
    def _read(self, labels: Set[int], others: Set[int]) -> TypedColumns: ...

    def locate(self, row: int) -> str:
        """Say where the user will find a row."""
        return f"{self.title}, row {row + 1} (counting from 1)"

    def describe(self, place: int) -> str:
        """Name a column in a message."""
        return f"column {self.names[place]!r}"


class Frame(RawTable):
    """A pandas DataFrame."""

    def __init__(self, frame: pd.DataFrame, title: str = "the DataFrame") -> None:
        super().__init__(title, [str(name) for name in frame.columns.tolist()], len(frame))
        self.frame = frame
        self.categorical = {
            place
            for place, kind in enumerate(frame.dtypes)
            if isinstance(kind, pd.CategoricalDtype)
        }

    def _read(self, labels: Set[int], others: Set[int]) -> TypedColumns:
        columns = {place: self.frame.iloc[:, place] for place in labels | others}
        for place, column in columns.items():
            if column.dtype == object:
                if any(map(pd.api.types.is_list_like, column.to_numpy()[:100])):
                    raise several_values(self, place)
                columns[place] = column if place in labels else column.infer_objects()
        return columns

    def locate(self, row: int) -> str:
        label = str(self.frame.index[row])
        index = "" if label == str(row) else f", index {label}"
        return f"{self.title}, row {row} (counting from 0{index})"


def check_limit(title: str, what: str, count: int, limit: int) -> None:
    """Refuse a table that has more of something than the documented limit."""
    if count > limit:
        raise InputError(f"{title} has more than {limit:,} {what}, which is the limit")


def several_values(table: RawTable, place: int) -> InputError:
    """Build the error for a column of lists or records."""
    return InputError(
        f"{table.title}, {table.describe(place)}: its cells hold several values. "
        "Give each value a column of its own"
    )
