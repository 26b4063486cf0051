"""Excel workbooks."""

import re
from collections.abc import Collection, Iterator
from typing import IO, Any, NamedTuple
lazy import zipfile

import pandas as pd
lazy import python_calamine

from opebench.core.errors import InputError
from opebench.io.delimited import count_wanted
from opebench.io.files import BLOCK_SIZE, HEAD_LINES, File, reading
from opebench.io.tables import Frame, NoRowsError, check_limit

MAX_UNPACKED_BYTES = 1_000_000_000
MAX_SHEET_CELLS = 20_000_000

_FILLED_CELL = re.compile(rb'c (?:[^>]* )?r="([A-Z]{1,3})(\d{1,7})"[^>/]*>')

type Sheet = python_calamine.CalamineSheet  # An alias is lazy, which keeps the import lazy.


class Header(NamedTuple):
    """A row of a sheet that may be the header."""

    sheet: Sheet
    row: int
    names: list[str]


class Worksheet(Frame):
    """The sheet of a workbook whose header has the most of the ``wanted`` names."""

    def __init__(self, file: File, wanted: Collection[str]) -> None:
        _check_size(file)

        def fit(header: Header) -> tuple[int, int]:
            return count_wanted(header.names, wanted), sum(map(bool, header.names))

        try:
            with file.path.open("rb") as content:
                book = python_calamine.CalamineWorkbook.from_filelike(content)
            header = max(_headers(book), key=fit, default=None)
        except python_calamine.CalamineError as error:
            raise InputError(f"cannot read {file.title}: {error}") from None
        if header is None:
            raise NoRowsError(file.title)
        title, name = file.title, header.sheet.name
        if len(book.sheet_names) > 1:
            title += f", sheet {name!r}"
            self.notes = [f"Of the workbook's {len(book.sheet_names)} sheets, {name!r} is read."]
        rows: list[Any] = header.sheet.to_python(skip_empty_area=False, preserve_errors=True)
        # The index is the row's number as Excel shows it.
        filled = {
            number: list(map(_as_shown, row))
            for number, row in enumerate(rows[header.row + 1 :], start=header.row + 2)
            if any(str(value).strip() for value in row)
        }
        frame = pd.DataFrame(list(filled.values()), list(filled), header.names, dtype=object)
        super().__init__(frame, title)

    def locate(self, row: int) -> str:
        return f"{self.title}, row {self.frame.index[row]}"


def is_workbook(archive: File) -> bool:
    """Tell a workbook from the other zip archives."""
    with reading(archive.title), zipfile.ZipFile(archive.path) as content:
        return "xl/workbook.xml" in content.namelist()


def _check_size(file: File) -> None:
    with reading(file.title), zipfile.ZipFile(file.path) as content:
        size = sum(member.file_size for member in content.infolist())
        check_limit(file.title, "bytes when unpacked", size, MAX_UNPACKED_BYTES)
        for name in content.namelist():
            if name.startswith("xl/worksheets/") and name.endswith(".xml"):
                with content.open(name) as sheet:
                    _check_area(file.title, sheet)


def _check_area(title: str, sheet: IO[bytes]) -> None:
    """A sheet is loaded as one rectangle, so a single distant cell could use up the memory."""
    width = height = 0
    tail = b""
    while block := sheet.read(BLOCK_SIZE):
        if cells := _FILLED_CELL.findall(tail + block):
            columns, rows = map(set, zip(*cells, strict=True))
            width = max(width, *map(_column_number, columns))
            height = max(height, *map(int, rows))
            check_limit(title, "cells in a sheet", width * height, MAX_SHEET_CELLS)
        tail = block[-200:]


def _column_number(letters: bytes) -> int:
    return int(sum((code - ord("A") + 1) * 26**k for k, code in enumerate(reversed(letters))))


def _headers(book: python_calamine.CalamineWorkbook) -> Iterator[Header]:
    for name in book.sheet_names:
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        for row, values in enumerate(sheet.to_python(skip_empty_area=False, nrows=HEAD_LINES)):
            yield Header(sheet, row, [str(_as_shown(v)) if v != "" else "" for v in values])


def _as_shown(value: Any) -> Any:
    """Undo Excel's storing of whole numbers as floats, and give errors such as #N/A as text."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, python_calamine.CellError):
        return str(value)
    return None if value == "" else value
