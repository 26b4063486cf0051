"""Files in a publisher's fixed layout, whose format need not be detected."""

import csv
import re
import warnings
from codecs import BOM_UTF8
from collections.abc import Mapping
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from opebench.core.errors import InputError
from opebench.core.log import MAX_ACTIONS
from opebench.io.files import File

Bounds = tuple[int, int]
ID = (0, MAX_ACTIONS - 1)
_OTHER_SPACES = re.compile(r"[^\S \t\n]")  # such as the non-breaking space


def numbers(
    path: Path,
    columns: Bounds | Mapping[Any, Bounds | None],
    width: int | None = None,
    optional: str | None = None,
) -> pd.DataFrame:
    """Read a CSV's named columns, or lines of numbers with no header."""
    named = isinstance(columns, Mapping) and all(isinstance(name, str) for name in columns)
    if named:
        rows = table(path, usecols=list(columns))
    else:
        with File.at(path).open() as file:
            content = _OTHER_SPACES.sub(" ", file.read()).encode()
        rows = table(path, content, sep=r"\s+", header=None)
    if width not in (None, rows.shape[1]):
        raise InputError(f"{path} has {rows.shape[1]} numbers a line, but needs {width}")
    wanted = columns if isinstance(columns, Mapping) else dict.fromkeys(rows.columns, columns)
    return checked(path, rows, wanted, optional)


def fields(path: Path, separator: str, width: int, text: tuple[int, ...] = ()) -> pd.DataFrame:
    """Read Latin-1 lines with no header or quotes. The columns ``text`` are not parsed."""
    try:
        # pandas' fast parser splits at one character only, and MovieLens uses "::".
        content = path.read_bytes().removeprefix(BOM_UTF8).replace(separator.encode(), b"\x1f")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    # pandas would take a line that was cut short for one whose last fields are empty.
    for number, line in enumerate(content.splitlines(), start=1):
        if (found := line.count(b"\x1f") + 1) != width and line.strip():
            raise InputError(
                f"{path}, line {number:,}: expected {width} fields with {separator!r} between "
                f"them, but found {found}"
            )
    return table(
        path,
        content,
        sep="\x1f",
        header=None,
        quoting=csv.QUOTE_NONE,
        encoding="latin-1",
        keep_default_na=False,
        na_values=[""],
        dtype=dict.fromkeys(text, "string"),
    )


def checked(
    path: Path,
    rows: pd.DataFrame,
    columns: Mapping[Any, Bounds | None],
    optional: str | None = None,
) -> pd.DataFrame:
    """Return columns as floats.

    A column with bounds must hold whole numbers. Only the ``optional`` one may lack values.
    """
    found = {}
    for name, bounds in columns.items():
        given = rows[name].to_numpy()
        found[name] = values = np.asarray(pd.to_numeric(given, errors="coerce"), dtype=float)
        bad = ~np.isfinite(values) & (name != optional or pd.notna(given))
        if bounds is not None:
            bad |= (values < bounds[0]) | (values > bounds[1]) | (np.floor(values) != values)
        if bad.any():
            row = int(bad.argmax())
            kind = "a whole number from {:,} to {:,}".format(*bounds) if bounds else "a number"
            shown = "nothing" if pd.isna(given[row]) else repr(str(given[row]))
            where = f"row {row + 1:,}, column {name if isinstance(name, str) else int(name) + 1}"
            raise InputError(f"{path}, {where}: expected {kind}, but found {shown}")
    return pd.DataFrame(found, copy=False)


def table(path: Path, content: bytes | None = None, **options: Any) -> pd.DataFrame:
    """Read a file, or its ``content``, with these options of ``pandas.read_csv``."""
    source = path if content is None else BytesIO(content)
    try:
        with warnings.catch_warnings():
            # A word among numbers is reported by ``checked``, with its place.
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            rows: pd.DataFrame = pd.read_csv(source, **{"encoding": "utf-8-sig", **options})
    except (OSError, ValueError, OverflowError) as error:
        raise InputError(f"cannot read {path}: {str(error).strip()}") from None
    if rows.empty:
        raise InputError(f"{path} has no rows")
    return rows
