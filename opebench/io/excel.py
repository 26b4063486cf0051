"""Excel workbooks."""

import re
from collections.abc import Collection
from typing import Any
lazy import zipfile

import pandas as pd
lazy import python_calamine

from opebench.core.errors import InputError
from opebench.io.delimited import count_wanted
from opebench.io.files import HEAD_LINES, File, reading
from opebench.io.tables import Frame, NoRowsError, check_limit

MAX_UNPACKED_BYTES = 1_000_000_000
MAX_SHEET_CELLS = 20_000_000


class Worksheet(Frame):
    """The sheet of a workbook whose header has the most of the ``wanted`` names."""

    def __init__(self, file: File, wanted: Collection[str]) -> None:
        _check_size(file)
        try:
            with file.path.open("rb") as content:
                book = python_calamine.CalamineWorkbook.from_filelike(content)
            headers = [(*_find_header(book, name, wanted), name) for name in book.sheet_names]
            _, header, name = max(headers, key=lambda found: found[0])
            rows = book.get_sheet_by_name(name).to_python(skip_empty_area=False)
        except python_calamine.CalamineError as error:
            raise InputError(f"cannot read {file.title}: {error}") from None
        title = f"{file.title}, sheet {name!r}" if len(headers) > 1 else file.title
        if not rows:
            raise NoRowsError(title)
        # The index is the row's number as Excel shows it.
        filled = {
            number: list(map(_as_shown, row))
            for number, row in enumerate(rows[header + 1 :], start=header + 2)
            if any(str(value).strip() for value in row)
        }
        names = [str(_as_shown(value) if value != "" else "") for value in rows[header]]
        frame = pd.DataFrame(list(filled.values()), list(filled), names, dtype=object)
        super().__init__(frame, title)
        if len(headers) > 1:
            self.notes = [f"Of the workbook's {len(headers)} sheets, only {name!r} is read."]

    def locate(self, row: int) -> str:
        return f"{self.title}, row {self.frame.index[row]}"


def is_workbook(archive: File) -> bool:
    """Tell a workbook from the other zip archives."""
    with reading(archive.title), zipfile.ZipFile(archive.path) as content:
        return "xl/workbook.xml" in content.namelist()


def _check_size(file: File) -> None:
    """A sheet is loaded whole, empty cells included, so check the size that it declares."""
    with reading(file.title), zipfile.ZipFile(file.path) as content:
        size = sum(member.file_size for member in content.infolist())
        check_limit(file.title, "bytes when unpacked", size, MAX_UNPACKED_BYTES)
        for name in content.namelist():
            if name.startswith("xl/worksheets/") and name.endswith(".xml"):
                with content.open(name) as sheet:
                    end = re.search(rb'dimension ref="(?:\w+:)?([A-Z]+)(\d+)"', sheet.read(4096))
                if end:
                    width = sum((code - 64) * 26**k for k, code in enumerate(reversed(end[1])))
                    cells = width * int(end[2])
                    check_limit(file.title, "cells in a sheet", cells, MAX_SHEET_CELLS)


def _find_header(
    book: python_calamine.CalamineWorkbook, name: str, wanted: Collection[str]
) -> tuple[tuple[int, int], int]:
    """Return how well a sheet's best row fits as the header, and that row's index."""
    rows = book.get_sheet_by_name(name).to_python(skip_empty_area=False, nrows=HEAD_LINES)
    heads = ([str(value) for value in row if value != ""] for row in rows)
    fits = [(count_wanted(names, wanted), len(names)) for names in heads] or [(0, 0)]
    return max(fits), fits.index(max(fits))


def _as_shown(value: Any) -> Any:
    """Excel stores every number as a float, and an empty cell is read as empty text."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return None if value == "" else value
