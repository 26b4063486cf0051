"""CSV and TSV files.

DuckDB reads the cells, but not unwatched. One ragged row makes its sniffer pick another delimiter
or skip the rows above, and one unclosed quote makes its reader swallow the rows below. So the
header is found by the names that the user asked for, and the rows are counted against the lines.
"""

import csv
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pandas as pd
lazy from duckdb import DuckDBPyConnection

from opebench.core.errors import InputError
from opebench.io import tables
from opebench.io.columns import fold
from opebench.io.tables import RawTable, compression, no_rows, open_text, sql_path, sql_text

DELIMITERS = ",;\t|"
HEAD_LINES = 100
MAX_LINE_BYTES = 2**21
NOT_BLANK = r"[^\s\pZ\x0b\x1c-\x1f\x85]"  # what str.strip would leave


class Header(NamedTuple):
    names: list[str]
    delimiter: str
    records: int
    """How many records the file has down to the header, itself included."""

    lines: int


class Delimited(RawTable):
    """A delimited text file, whose header is the line with the most of the ``wanted`` names."""

    extras = ("ragged",)

    def __init__(self, path: Path, wanted: Collection[str]) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
        self.path = path
        self.header, row_above = _find_header(path, wanted)
        if row_above:
            self.notes = [f"The header is line {self.header.lines}. Lines above it are not read."]
        lines, self.has_quotes = _survey(path)
        super().__init__(str(path), self.header.names, max(0, lines - self.header.lines))
        self.verified = False

    def relation(self, connection: DuckDBPyConnection, columns: Collection[int]) -> str:
        width = len(self.names)
        cells = [f"c{column}" for column in range(width + 1)]  # a spare one catches long rows
        # No cell can equal this nullstr, so NULL is left to mean that a row has ended.
        return f"""
            SELECT *, c{width - 1} IS NULL OR c{width} IS NOT NULL AS ragged
            FROM read_csv(
                {sql_path(self.path)}, compression = '{compression(self.path)}',
                columns = {dict.fromkeys(cells, "VARCHAR")}, skip = {self.header.records},
                delim = {sql_text(self.header.delimiter)}, quote = '"', escape = '"',
                auto_detect = false, header = false, hive_partitioning = false,
                strict_mode = false, null_padding = true, nullstr = chr(10),
                allow_quoted_nulls = false, parallel = {not self.has_quotes},
                max_line_size = {MAX_LINE_BYTES}, buffer_size = {4 * MAX_LINE_BYTES}
            )
            WHERE CASE
                WHEN ascii(c0) BETWEEN 33 AND 126 THEN true
                ELSE regexp_matches(concat({", ".join(cells)}), '{NOT_BLANK}')
            END"""

    def scan(self, columns: Collection[int], select: str) -> Iterator[pd.DataFrame]:
        rows, ragged = 0, False
        for chunk in super().scan(columns, select):
            rows, ragged = rows + len(chunk), ragged or bool(chunk["ragged"].any())
            yield chunk
        if not self.verified and (ragged or rows != self.max_rows) and rows != self.audit():
            raise InputError(f"cannot tell where the rows of {self.path} end. Check its quotes")
        self.verified = True

    def locate(self, row: int) -> str:
        return f"line {next(islice(self._rows(), row, None))[0]} (data row {row + 1})"

    def audit(self) -> int:
        """Count the rows, each of which must have a cell for every column and no more."""
        rows, width = 0, len(self.names)
        first_line: dict[int, int] = {}
        for line, cells in self._rows():
            if len(cells) < width or "".join(cells[width:]).strip():
                raise self._ragged(line, len(cells))
            rows += 1
            first_line.setdefault(len(cells), line)
        # Every row may end in a delimiter. If only some do, a stray one may have shifted them.
        if len(first_line) > 1:
            raise self._ragged(first_line[max(first_line)], max(first_line))
        return rows

    def _ragged(self, line: int, cells: int) -> InputError:
        width = len(self.names)
        advice = f". Quote cells that hold {self.header.delimiter!r}" if cells > width else ""
        return InputError(
            f"{self.path}, line {line}: the header has {width} cells, but this row {cells}{advice}"
        )

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield the first line and the cells of each row that is not blank."""
        with open_text(self.path) as file:
            body = islice(file, self.header.lines, None)
            reader = csv.reader(body, delimiter=self.header.delimiter, strict=True)
            line = first = self.header.lines + 1
            try:
                for cells in reader:
                    if any(map(str.strip, cells)):
                        yield line, cells
                    line = first + reader.line_num
            except csv.Error as error:
                raise InputError(
                    f"{self.path}, line {line}: a cell is too long or badly quoted ({error})"
                ) from None


def _find_header(path: Path, wanted: Collection[str]) -> tuple[Header, bool]:
    """Return the header, and whether a line above it is as full as a row, unlike a title."""
    with open_text(path) as file:
        head = [file.readline(MAX_LINE_BYTES) for _ in range(HEAD_LINES)]
    folded = set(map(fold, wanted))
    headers = [header for delimiter in DELIMITERS for header in _records(head, delimiter)]
    if not headers:
        raise no_rows(str(path))

    def fit(header: Header) -> tuple[int, int]:
        names = header.names[: tables.MAX_COLUMNS]
        return len(folded.intersection(map(fold, names))), len(header.names)

    best = max(headers, key=fit)
    above = [h for h in headers if h.delimiter == best.delimiter and h.lines < best.lines]
    return best, any(len(header.names) >= len(best.names) for header in above)


def _records(head: list[str], delimiter: str) -> Iterator[Header]:
    reader = csv.reader(head, delimiter=delimiter, skipinitialspace=True)
    try:
        for count, names in enumerate(reader, start=1):
            while names and not names[-1].strip():
                names.pop()
            if names:
                yield Header(names, delimiter, count, reader.line_num)
    except csv.Error:  # with the wrong delimiter, a quote may never close
        return


def _survey(path: Path) -> tuple[int, bool]:
    """Count the lines down to the last that is filled, and see whether any has a quote."""
    breaks, lines, has_quotes = 0, 0, False
    with open_text(path) as file:
        while (text := file.read(2**18)) and lines <= tables.MAX_ROWS + HEAD_LINES:
            breaks += text.count("\n")
            if filled := len(text.rstrip()):
                lines = breaks - text.count("\n", filled) + 1
            has_quotes = has_quotes or '"' in text
    return lines, has_quotes
