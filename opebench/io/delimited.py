"""CSV and TSV files, and files with spaces between their columns.

DuckDB reads the values, but its guesses are not trusted. One ragged row makes it pick another
delimiter or skip the rows above, and one unclosed quote makes it swallow the rows below. So the
header is found by the names that the user asked for, and the rows are counted against the lines.
"""

import csv
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import pandas as pd

from opebench.core.errors import InputError
from opebench.io import tables
from opebench.io.columns import fold
from opebench.io.files import HEAD_LINES, File
from opebench.io.sql import TextTable, sql_path, sql_text
from opebench.io.tables import NoRowsError

DELIMITERS = ",;\t|"
SPACES = " "
MAX_LINE_BYTES = 2**21
NOT_BLANK = r"[^\s\pZ\x0b\x1c-\x1f\x85]"  # what str.strip would leave
RAGGED = -1  # the place of a computed column that marks rows of the wrong length


class Header(NamedTuple):
    """A line that may be the header."""

    names: list[str]
    delimiter: str
    records: int
    """The number of records down to the header, itself included."""

    lines: int
    """The same in lines. A quoted value may span several."""


class Delimited(TextTable):
    """A delimited text file, whose header is the line with the most of the ``wanted`` names."""

    def __init__(self, file: File, wanted: Collection[str]) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
        self.file = file
        self.survey = file.survey(MAX_LINE_BYTES)
        self.header, has_row_above = _find_header(file, wanted)
        if has_row_above:
            self.notes = [f"The header is line {self.header.lines}. Lines above it are not read."]
        rows = max(0, self.survey.lines - self.header.lines)
        super().__init__(file.title, self.header.names, rows)
        self.verified = False
        self.plain = self._single_spaced() if self.header.delimiter == SPACES else file.as_utf8()

    def relation(self, places: Collection[int]) -> str:
        columns = [f"c{place}" for place in range(len(self.names) + 1)]  # one spare, for long rows
        # No value can equal this nullstr, so NULL is left to mean that a row has ended.
        return f"""
            FROM read_csv(
                {sql_path(self.plain.path)}, compression = '{self.plain.compression}',
                columns = {dict.fromkeys(columns, "VARCHAR")}, skip = {self.header.records},
                delim = {sql_text(self.header.delimiter)}, quote = '"', escape = '"',
                auto_detect = false, header = false, hive_partitioning = false,
                strict_mode = false, null_padding = true, nullstr = chr(10),
                allow_quoted_nulls = false, parallel = {not self.survey.has_quotes},
                max_line_size = {MAX_LINE_BYTES}, buffer_size = {4 * MAX_LINE_BYTES}
            )
            WHERE CASE
                WHEN ascii(c0) BETWEEN 33 AND 126 THEN true
                ELSE regexp_matches(concat({", ".join(columns)}), '{NOT_BLANK}')
            END"""

    def chunks(self, select: Mapping[int, str], limit: int | None = None) -> Iterator[pd.DataFrame]:
        width, rows, ragged = len(self.names), 0, False
        check = {RAGGED: f"c{width - 1} IS NULL OR c{width} IS NOT NULL"}
        for chunk in super().chunks({**select, **check}, limit):
            rows, ragged = rows + len(chunk), ragged or bool(chunk[str(RAGGED)].any())
            yield chunk
        if limit is None and not self.verified:
            if (ragged or rows != self.max_rows) and rows != self.audit():
                raise InputError(
                    f"cannot tell where the rows of {self.title} end. Check its quotes"
                )
            self.verified = True

    def locate(self, row: int) -> str:
        return f"{self.title}, line {next(islice(self._rows(), row, None))[0]} (data row {row + 1})"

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
            f"{self.title}, line {line}: the header has {width} cells, "
            f"but this row has {cells}{advice}"
        )

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield the first line and the cells of each row that is not blank."""
        delimiter = self.header.delimiter
        with self.file.open() as file:
            body = _lines(islice(file, self.header.lines, None), delimiter)
            reader = csv.reader(body, delimiter=delimiter, strict=True)
            line = first = self.header.lines + 1
            try:
                for cells in reader:
                    if any(map(str.strip, cells)):
                        yield line, cells
                    line = first + reader.line_num
            except csv.Error as error:
                raise InputError(
                    f"{self.title}, line {line}: a cell is too long or badly quoted ({error})"
                ) from None

    def _single_spaced(self) -> File:
        copy = File.temporary(self.title)
        with self.file.open() as file, copy.path.open("w", encoding="utf-8") as out:
            out.writelines(_lines(file, SPACES))
        return copy


def count_wanted(names: Sequence[str], wanted: Collection[str]) -> int:
    """Count the wanted names in a row that may be the header."""
    return len({fold(name) for name in wanted}.intersection(map(fold, names[: tables.MAX_COLUMNS])))


def _find_header(file: File, wanted: Collection[str]) -> tuple[Header, bool]:
    """Return the header, and whether a line above it is as full as a row, unlike a title."""
    with file.open() as text:
        head = [text.readline(MAX_LINE_BYTES) for _ in range(HEAD_LINES)]
    headers = [header for delimiter in DELIMITERS for header in _records(head, delimiter)]
    if not headers:
        raise NoRowsError(file.title)
    best = max(headers, key=lambda each: (count_wanted(each.names, wanted), len(each.names)))
    if (found := count_wanted(best.names, wanted)) < 2:
        # Titles and names have spaces in them too, so spaces are the last resort.
        for header in _records(head, SPACES):
            count = count_wanted(header.names, wanted)
            if count > max(found, 1) and not re.search("[,;|]", head[header.lines - 1]):
                best, found = header, count
    above = [h for h in headers if h.delimiter == best.delimiter and h.lines < best.lines]
    return best, any(len(header.names) >= len(best.names) for header in above)


def _records(head: list[str], delimiter: str) -> Iterator[Header]:
    reader = csv.reader(_lines(head, delimiter), delimiter=delimiter, skipinitialspace=True)
    try:
        for count, names in enumerate(reader, start=1):
            while names and not names[-1].strip():
                names.pop()
            if names:
                yield Header(names, delimiter, count, reader.line_num)
    except csv.Error:  # With the wrong delimiter, a quote may never close.
        return


def _lines(lines: Iterable[str], delimiter: str) -> Iterable[str]:
    """Where spaces are the delimiter, make each run of them, of any kind, a single one."""
    return (" ".join(line.split()) + "\n" for line in lines) if delimiter == SPACES else lines
