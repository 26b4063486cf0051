"""Tables whose cells DuckDB can query, and the two kinds that are typed."""

import gzip
import re
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import pandas as pd
lazy import duckdb
lazy from duckdb import DuckDBPyConnection

from opebench.core.errors import InputError
from opebench.io.columns import tidy

MAX_ROWS = 50_000_000
MAX_COLUMNS = 10_000
MAX_CELLS = 500_000_000
CHUNK_CELLS = 2**21
VECTOR_ROWS = 2048  # DuckDB hands over rows in multiples of this
PARQUET = (".parquet", ".pq")

# Nothing is downloaded, and nothing spills into the user's working directory.
SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",
}


class NoRowsError(InputError):
    """A table is empty, which some readers allow."""

    names: Sequence[str] = ()
    """Its header, if it has one."""


class RawTable(ABC):
    """Rows under a header. In SQL, column ``i`` is ``c{i}``, so no user's name needs quoting."""

    typed: Collection[int] = ()
    """Columns that hold numbers already, and need no parsing."""

    categorical: Collection[int] = ()
    """Columns that the source declares to be categories."""

    nested: Collection[int] = ()
    """Columns whose cells are lists or records."""

    notes: Sequence[str] = ()
    """What the user should know about how the rows were found."""

    extras: Collection[str] = ()
    """Further columns of the relation, which ``scan`` itself needs to see in each chunk."""

    def __init__(self, title: str, names: Sequence[str], max_rows: int) -> None:
        check_limit(title, "rows", max_rows, MAX_ROWS)
        check_limit(title, "columns", len(names), MAX_COLUMNS)
        if max_rows == 0:
            raise no_rows(title, names)
        self.title, self.names, self.max_rows = title, list(map(tidy, names)), max_rows

    @abstractmethod
    def relation(self, connection: DuckDBPyConnection, columns: Collection[int]) -> str:
        """A query for the rows, with at least these columns."""

    @abstractmethod
    def locate(self, row: int) -> str:
        """Say where the user will find a row."""

    def audit(self) -> object:
        """Go slowly through a source that DuckDB could not read, and raise at the fault."""
        return None

    def scan(self, columns: Collection[int], select: str) -> Iterator[pd.DataFrame]:
        """Yield chunks of the query ``select``, which reads these ``columns`` from ``source``."""
        check_limit(self.title, "cells to read", self.max_rows * len(columns), MAX_CELLS)
        for column in set(columns) & set(self.nested):
            raise InputError(
                f"{self.title}, column {self.names[column]!r}: its cells hold several values. "
                "Give each value a column of its own"
            )
        vectors = max(1, min(64, CHUNK_CELLS // (VECTOR_ROWS * len(columns))))
        with connect(self.title, self.audit) as connection:
            source = self.relation(connection, columns)
            result = connection.execute(f"WITH source AS ({source}) {select}")
            while len(chunk := result.fetch_df_chunk(vectors)):
                yield chunk

    def text(self, column: int, row: int) -> str:
        """One cell as it is written, for a message."""
        query = f"SELECT coalesce(c{column}::VARCHAR, '') FROM source LIMIT 1 OFFSET {row}"
        (chunk,) = RawTable.scan(self, [column], query)
        return str(chunk.iloc[0, 0]).strip()


class Frame(RawTable):
    """A pandas DataFrame."""

    def __init__(self, frame: pd.DataFrame, title: str = "the DataFrame") -> None:
        super().__init__(title, [str(name) for name in frame.columns], len(frame))
        self.frame = frame
        kinds = dict(enumerate(frame.dtypes))
        # A float32 goes through text, which turns it into the 0.1 that its CSV would show.
        self.typed = {
            place
            for place, kind in kinds.items()
            if kind.kind in "iub" or str(kind).lower() == "float64"
        }
        self.categorical = {place for place, kind in kinds.items() if kind == "category"}
        self.nested = {
            place
            for place, kind in kinds.items()
            if kind == "object" and frame.iloc[:100, place].map(pd.api.types.is_list_like).any()
        }

    def relation(self, connection: DuckDBPyConnection, columns: Collection[int]) -> str:
        used = {f"c{column}": self._plain(column) for column in columns}
        connection.register("frame", pd.DataFrame(used, copy=False))
        return "FROM frame"

    def locate(self, row: int) -> str:
        label = str(self.frame.index[row])
        return f"row {row} (counting from 0{'' if label == str(row) else f', index {label}'})"

    def _plain(self, column: int) -> pd.Series[Any]:
        values = self.frame.iloc[:, column].reset_index(drop=True)
        if column in self.typed or values.dtype == "float32":
            return values.copy()  # DuckDB cannot scan a view with reversed strides
        return values.astype("string").astype(object).where(values.notna(), None)


class Parquet(RawTable):
    """A Parquet file."""

    def __init__(self, path: Path) -> None:
        self.source = f"read_parquet({sql_path(path)}, hive_partitioning = false)"
        with connect(str(path)) as connection:
            rows = connection.sql(f"FROM {self.source}")
            names, kinds = rows.columns, [kind.id for kind in rows.types]
            super().__init__(str(path), names, len(rows))
        self.floats = {place for place, kind in enumerate(kinds) if kind in ("float", "double")}
        self.typed = {
            place
            for place, kind in enumerate(kinds)
            if kind.endswith(("int", "integer", "double", "decimal", "boolean"))
        }
        self.nested = {
            place for place, kind in enumerate(kinds) if kind in ("list", "array", "struct", "map")
        }

    def relation(self, connection: DuckDBPyConnection, columns: Collection[int]) -> str:
        # Parquet has both null and NaN. In a float column, either is an empty cell.
        cells = (
            f"nullif(#{c + 1}, 'nan') AS c{c}" if c in self.floats else f"#{c + 1} AS c{c}"
            for c in columns
        )
        return f"SELECT {', '.join(cells)} FROM {self.source}"

    def locate(self, row: int) -> str:
        return f"row {row + 1} (counting from 1)"


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Open a text file, gzipped or not, with a message for whatever keeps it from being read."""
    opener = gzip.open if compression(path) == "gzip" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError:
        raise InputError(
            f"{path} is not UTF-8 text. Save it as CSV in UTF-8, as JSON Lines or as .parquet"
        ) from None
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read {path}: {cause}") from None


@contextmanager
def connect(title: str, audit: Callable[[], object] = lambda: None) -> Iterator[DuckDBPyConnection]:
    """Open DuckDB. If it fails on a file, ``audit`` gets the first try at saying why."""
    try:
        with duckdb.connect(config=SETTINGS) as connection:
            connection.execute("SET enable_progress_bar = false")
            yield connection
    except duckdb.Error as error:
        audit()
        raise InputError(f"cannot read {title}: {str(error).splitlines()[0]}") from None


def compression(path: Path) -> str:
    return "gzip" if path.suffix.lower() == ".gz" else "uncompressed"


def sql_text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def sql_path(path: Path) -> str:
    """Name one local file. DuckDB would take ``log[1].csv`` for a pattern, ``s3:`` for a host."""
    return sql_text(re.sub(r"[*?[]", r"[\g<0>]", str(path.absolute())))


def check_limit(title: str, what: str, count: int, limit: int) -> None:
    if count > limit:
        raise InputError(f"{title} has more than {limit:,} {what}, which is the limit")


def no_rows(title: str, names: Sequence[str] = ()) -> NoRowsError:
    error = NoRowsError(f"{title} has no rows")
    error.names = list(map(tidy, names))
    return error
