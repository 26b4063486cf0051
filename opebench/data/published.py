"""Files in a publisher's fixed layout, which need no sniffing."""

import csv
from collections.abc import Mapping
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from opebench.core.errors import InputError
from opebench.core.log import MAX_ACTIONS

Bounds = tuple[int, int]
ID = (0, MAX_ACTIONS - 1)


def numbers(
    path: Path,
    columns: Bounds | Mapping[Any, Bounds | None],
    width: int | None = None,
    gaps: str | None = None,
) -> pd.DataFrame:
    """Read a CSV's named columns, or lines of numbers with no header."""
    named = isinstance(columns, Mapping) and all(isinstance(name, str) for name in columns)
    rows = table(path, usecols=list(columns)) if named else table(path, sep=r"\s+", header=None)
    if width not in (None, rows.shape[1]):
        raise InputError(f"{path} has {rows.shape[1]} numbers a line, but needs {width}")
    wanted = columns if isinstance(columns, Mapping) else dict.fromkeys(rows.columns, columns)
    return checked(path, rows, wanted, gaps)


def fields(path: Path, separator: str, width: int, text: tuple[int, ...] = ()) -> pd.DataFrame:
    """Read lines with no header or quotes. The columns ``text`` are kept as they are written."""
    rows = table(
        path,
        separator,
        header=None,
        quoting=csv.QUOTE_NONE,
        encoding="latin-1",
        keep_default_na=False,
        na_values=[""],
        dtype=dict.fromkeys(text, str),
    )
    if rows.shape[1] != width:
        raise InputError(
            f"{path}, row 1: expected {width} fields with {separator!r} between them, "
            f"but found {rows.shape[1]}"
        )
    return rows


def checked(
    path: Path, rows: pd.DataFrame, columns: Mapping[Any, Bounds | None], gaps: str | None = None
) -> pd.DataFrame:
    """The columns as floats. One with bounds holds whole numbers. Only ``gaps`` may have any."""
    found = {}
    for name, bounds in columns.items():
        cells = rows[name].to_numpy()
        found[name] = values = np.asarray(pd.to_numeric(cells, errors="coerce"), dtype=float)
        bad = ~np.isfinite(values) & (name != gaps or pd.notna(cells))
        if bounds is not None:
            bad |= (values < bounds[0]) | (values > bounds[1]) | (np.floor(values) != values)
        if bad.any():
            row = int(bad.argmax())
            kind = "a whole number from {:,} to {:,}".format(*bounds) if bounds else "a number"
            cell = "nothing" if pd.isna(cells[row]) else repr(str(cells[row]))
            where = f"row {row + 1:,}, column {name if isinstance(name, str) else int(name) + 1}"
            raise InputError(f"{path}, {where}: expected {kind}, but found {cell}")
    return pd.DataFrame(found, copy=False)


def table(path: Path, separator: str | None = None, **options: Any) -> pd.DataFrame:
    try:
        source: Path | BytesIO = path
        if separator is not None:
            # pandas' fast parser takes only one character, and MovieLens uses "::".
            source = BytesIO(path.read_bytes().replace(separator.encode(), b"\x1f"))
            options |= {"sep": "\x1f", "low_memory": False}
        rows: pd.DataFrame = pd.read_csv(source, **{"encoding": "utf-8-sig", **options})
    except (OSError, ValueError, OverflowError) as error:
        raise InputError(f"cannot read {path}: {str(error).strip()}") from None
    if rows.empty:
        raise InputError(f"{path} has no rows")
    return rows
