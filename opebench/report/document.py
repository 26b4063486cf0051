"""A result laid out for reading, before it is given a format."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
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


@dataclass(frozen=True)
class Document:
    parts: Sequence[Table | str]
    """Tables and paragraphs, for people."""

    rows: Sequence[Mapping[Any, Any]]
    """Flat records at full precision, for programs."""

    extras: Mapping[str, Any] = field(default_factory=dict)
    """What stands beside ``rows`` in JSON."""


def number(value: float | None, spec: str = ".4g") -> str:
    return "-" if value is None or math.isnan(value) else format(value, spec)


def plus_minus(value: float, error: float, spec: str = ".4g", error_spec: str = ".2g") -> str:
    if math.isnan(error):
        return number(value, spec)
    return f"{number(value, spec)} ± {number(error, error_spec)}"
