"""A result laid out as tables and paragraphs, before it is given a format."""

import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import batched
from typing import Any


@dataclass(frozen=True)
class Table:
    """A table whose entries are already text.

    Attributes:
        best: The rows to mark as the best. Their first two entries are bold.
        left: The columns that hold words, and so are aligned to the left.
        peaks: The row and column of each further entry that is bold.
        main: Whether the report's page puts this table first.
        detail: Whether the page keeps this table folded until the reader opens it.
        together: After the first, columns come in sets of this many, which are never separated.
        starred: Whether a terminal also stars the peaks, since a pipe loses bold.
        label: What LaTeX's label for it is made from. By default, its title.
    """

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    best: Sequence[int] = ()
    left: Sequence[int] = (0,)
    peaks: Collection[tuple[int, int]] = ()
    main: bool = False
    detail: bool = False
    together: int = 1
    starred: bool = False
    label: str = ""

    def is_bold(self, row: int, column: int) -> bool:
        return (row in self.best and column < 2) or (row, column) in self.peaks

    def escaped_rows(self, escape: Callable[[str], str], bold: str) -> list[list[str]]:
        """Return the escaped rows, with each bold entry put into the format string ``bold``."""
        return [
            [(bold if self.is_bold(k, j) else "{}").format(escape(x)) for j, x in enumerate(row)]
            for k, row in enumerate(self.rows)
        ]

    def split_columns(self, widths: Sequence[int], room: float) -> list[list[int]]:
        """Divide the columns into parts of at most ``room`` characters, each with the first."""
        parts = [[0]]
        for columns in batched(range(1, len(widths)), self.together, strict=True):
            if len(parts[-1]) > 1 and sum(widths[j] + 2 for j in [*parts[-1], *columns]) - 2 > room:
                parts.append([0])
            parts[-1] += columns
        return parts


@dataclass(frozen=True)
class Document:
    """A result in the two forms from which every output format is made.

    Attributes:
        parts: The tables and paragraphs, for people.
        rows: Flat records at full precision, for programs.
        extras: The other keys of the JSON output, beside ``rows``.
        findings: The paragraphs that give the answer. The report's page starts with them.
        alerts: The paragraphs that give reasons for doubt. The page puts them next.
    """

    parts: Sequence[Table | str]
    rows: Sequence[Mapping[Any, Any]]
    extras: Mapping[str, Any] = field(default_factory=dict)
    findings: Sequence[str] = ()
    alerts: Sequence[str] = ()


UNFINISHED = "This run is not finished. To resume it, repeat the command that started it."

OPEN_TABLES, OPEN_ROWS = 6, 60
"""The page folds the cells' tables if there are more cells, and other tables if they are longer."""


def one_line(text: str) -> str:
    """Replace line breaks and other control characters with spaces."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)


def number(value: float | None, spec: str = ".4g") -> str:
    return "-" if value is None or math.isnan(value) else format(value, spec)


def plus_minus(value: float, error: float, spec: str = ".4g", error_spec: str = ".2g") -> str:
    if math.isnan(error):
        return number(value, spec)
    return f"{number(value, spec)} ± {number(error, error_spec)}"
