"""A result laid out for reading, before it is given a format."""

import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    best: Sequence[int] = ()
    """The rows to mark."""

    left: Sequence[int] = (0,)
    """The columns that hold words, not numbers."""

    peaks: Collection[tuple[int, int]] = ()
    """The row and the column of each further best score."""

    main: bool = False
    """A page starts with it. In a terminal it comes last, where the eye falls."""

    detail: bool = False
    """One of many, or long: a page keeps it folded until it is asked for."""

    def is_bold(self, row: int, column: int) -> bool:
        """True for the name and the score of a marked row, and for the peaks."""
        return (row in self.best and column < 2) or (row, column) in self.peaks

    def marked(
        self, escape: Callable[[str], str], bold: str, rows: slice = slice(None)
    ) -> list[list[str]]:
        """The rows, escaped, with what is bold put into the template ``bold``."""
        return [
            [
                bold.format(escape(cell)) if self.is_bold(k, j) else escape(cell)
                for j, cell in enumerate(self.rows[k])
            ]
            for k in range(len(self.rows))[rows]
        ]


@dataclass(frozen=True)
class Document:
    parts: Sequence[Table | str]
    """Tables and paragraphs, for people."""

    rows: Sequence[Mapping[Any, Any]]
    """Flat records at full precision, for programs."""

    extras: Mapping[str, Any] = field(default_factory=dict)
    """What stands beside ``rows`` in JSON."""

    findings: Sequence[str] = ()
    alerts: Sequence[str] = ()
    """Those of the paragraphs that a page puts first: the answers, and the reasons for doubt."""


UNFINISHED = "This run is not finished. The command that started it resumes it."

OPEN_TABLES, OPEN_ROWS = 6, 60
"""A page folds the cells' tables if there are more, and any other table that is longer."""


def one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)


def number(value: float | None, spec: str = ".4g") -> str:
    return "-" if value is None or math.isnan(value) else format(value, spec)


def plus_minus(value: float, error: float, spec: str = ".4g", error_spec: str = ".2g") -> str:
    if math.isnan(error):
        return number(value, spec)
    return f"{number(value, spec)} ± {number(error, error_spec)}"
