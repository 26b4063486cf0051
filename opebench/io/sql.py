"""Files that DuckDB reads. In a query, column ``i`` is ``c{i}``, so no user's name needs quotes."""

import re
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Set
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
lazy import duckdb

from opebench.core.errors import InputError
from opebench.io import tables
from opebench.io.files import File
from opebench.io.numbers import DECIMAL_MARKS, MISSING, Form, plain_form
from opebench.io.tables import NoRowsError, RawTable, TypedColumns, check_limit

CHUNK_CELLS = 2**21
VECTOR_ROWS = 2048  # DuckDB hands over rows in multiples of this.
SAMPLE_ROWS = 200
NO_ID = -(2**63) + 1
"""It stands for a gap among whole numbers that are labels, which floats would round."""

# Nothing is downloaded, nothing spills into the working directory, and no file stays in memory.
SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",
    "enable_external_file_cache": False,
}

# Each casts the plain numbers of one form, and gives NULL for anything else.
CASTS = {
    Form.WHOLE: "CASE WHEN TRY_CAST({0} AS BIGINT)::VARCHAR = {0} THEN {0}::BIGINT END",
    Form.POINT: "CASE WHEN NOT contains({0}, '_') THEN TRY_CAST({0} AS DOUBLE) END",
    Form.COMMA: """CASE WHEN NOT contains({0}, '_') AND NOT contains({0}, '.')
        THEN TRY_CAST(replace({0}, ',', '.') AS DOUBLE) END""",
}


class SqlTable(RawTable):
    """A table that is read by a query, a chunk of rows at a time."""

    @abstractmethod
    def relation(self, places: Collection[int]) -> str:
        """Return a query for the rows, with at least these columns."""

    def audit(self) -> object:
        """Go slowly through a file that DuckDB could not read, and raise an error at the fault."""
        return None

    def chunks(self, select: Mapping[int, str], limit: int | None = None) -> Iterator[pd.DataFrame]:
        """Yield the rows of an expression for each of some columns."""
        expressions = ", ".join(f'{sql} AS "{place}"' for place, sql in select.items())
        query = f"SELECT {expressions} FROM ({self.relation(select)})"
        vectors = max(1, min(64, CHUNK_CELLS // (VECTOR_ROWS * len(select))))
        with connect(self.title, self.audit) as connection:
            result = connection.execute(query if limit is None else f"{query} LIMIT {limit}")
            while len(chunk := result.fetch_df_chunk(vectors)):
                yield chunk

    def fetch(self, labels: Mapping[int, str], typed: Mapping[int, str]) -> TypedColumns:
        """Evaluate an expression for each column. Each distinct label is in memory only once."""
        known = {place: _Labels(self.max_rows) for place in labels}
        arrays: dict[int, np.ndarray] = {}
        select, rows = {**labels, **typed}, 0
        for chunk in self.chunks(select):
            for place, each in known.items():
                each.add(chunk[str(place)])
            for place in typed:
                values = chunk[str(place)].to_numpy()
                if place not in arrays:
                    arrays[place] = np.empty(self.max_rows, values.dtype)
                arrays[place][rows : rows + len(chunk)] = values
            rows += len(chunk)
            self._check_labels(known.values())
        if rows == 0:
            raise NoRowsError(self.title, self.names)
        columns: TypedColumns = {p: pd.Series(arrays[p][:rows], copy=False) for p in typed}
        columns |= {place: each.finished() for place, each in known.items()}
        self._check_labels(known.values())
        return columns

    def _check_labels(self, known: Iterable[_Labels]) -> None:
        distinct = sum(each.distinct for each in known)
        check_limit(self.title, "distinct labels", distinct, tables.MAX_LABELS)


class TextTable(SqlTable):
    """A table whose values are all text.

    Parsing in Python is slow, so DuckDB casts each column whose first rows are plain numbers. If a
    later value is anything else, the column is read again as text.
    """

    def _read(self, labels: Set[int], others: Set[int]) -> TypedColumns:
        forms = {}
        for sample in self.chunks(_as_text(others), SAMPLE_ROWS) if others else ():
            for place in others:
                if form := plain_form(set(sample[str(place)].dropna())):
                    forms[place] = form
        casts = {place: _cast(f"c{place}", form) for place, form in forms.items()}
        columns = self.fetch(_as_text((labels | others) - forms.keys()), casts)
        if failed := {place for place in forms if np.isinf(columns[place].to_numpy()).any()}:
            columns |= self.fetch(_as_text(failed), {})
        self.decimal_marks = DECIMAL_MARKS & {forms[place] for place in forms.keys() - failed}
        return columns


class Parquet(SqlTable):
    """A Parquet file."""

    def __init__(self, file: File) -> None:
        self.source = f"read_parquet({sql_path(file.path)}, hive_partitioning = false)"
        with connect(file.title) as connection:
            rows = connection.sql(f"FROM {self.source}")
            self.kinds = [kind.id for kind in rows.types]
            super().__init__(file.title, rows.columns, len(rows))
        self.nested = {
            place
            for place, kind in enumerate(self.kinds)
            if kind in ("list", "array", "struct", "map")
        }

    def relation(self, places: Collection[int]) -> str:
        return f"SELECT {', '.join(f'#{p + 1} AS c{p}' for p in places)} FROM {self.source}"

    def _read(self, labels: Set[int], others: Set[int]) -> TypedColumns:
        texts, typed = {}, {}
        for place in labels | others:
            kind, column = self.kinds[place], f"c{place}"
            is_whole = kind.endswith(("int", "integer"))
            if place in labels and kind in ("float", "double"):
                texts[place] = f"nullif({column}, 'nan')::VARCHAR"
            elif place in labels and is_whole and "huge" not in kind and kind != "ubigint":
                typed[place] = f"coalesce({column}::BIGINT, {NO_ID})"
            elif place in labels:
                texts[place] = f"{column}::VARCHAR"
            elif is_whole or kind in ("float", "double", "decimal", "boolean"):
                typed[place] = column if kind == "float" else f"{column}::DOUBLE"
            elif kind == "date" or kind.startswith("timestamp"):
                typed[place] = f"make_timestamp(epoch_us({column}))"
            else:
                texts[place] = f"{column}::VARCHAR"
        columns = self.fetch(texts, typed)
        for place in labels & typed.keys():
            if (gaps := (ids := columns[place].to_numpy()) == NO_ID).any():
                columns[place] = pd.Series(pd.arrays.IntegerArray(ids, gaps))
        return columns


@contextmanager
def connect(
    title: str, audit: Callable[[], object] = lambda: None
) -> Iterator[duckdb.DuckDBPyConnection]:
    """Connect to DuckDB. If it fails on a file, ``audit`` gets the first try at saying why."""
    try:
        with _database().cursor() as connection:
            connection.execute("SET enable_progress_bar = false")
            yield connection
    except duckdb.Error as error:
        audit()
        raise InputError(f"cannot read {title}: {str(error).splitlines()[0]}") from None


@cache
def _database() -> duckdb.DuckDBPyConnection:
    """Start DuckDB once, because that takes longer than reading a small file."""
    return duckdb.connect(config=SETTINGS)


def sql_text(text: str) -> str:
    """Quote text for a query."""
    return "'" + text.replace("'", "''") + "'"


def sql_path(path: Path) -> str:
    """Name one local file. DuckDB would take ``log[1].csv`` for a pattern, ``s3:`` for a host."""
    return sql_text(re.sub(r"[*?[]", r"[\g<0>]", str(path.absolute())))


def _as_text(places: Set[int]) -> dict[int, str]:
    return {place: f"c{place}" for place in places}


def _cast(column: str, form: Form) -> str:
    """Give a plain number its value, a missing one NaN, and anything else infinity."""
    missing = f"lower(trim(coalesce({column}, ''))) IN ({', '.join(map(sql_text, MISSING))})"
    return f"coalesce({CASTS[form].format(column)}, if({missing}, 'nan', 'inf')::DOUBLE)"


class _Labels:
    """A column of labels that arrives in chunks. Each chunk numbers its own, until they merge."""

    def __init__(self, max_rows: int) -> None:
        self.codes, self.rows = np.empty(max_rows, np.int32), 0
        self.parts: list[np.ndarray] = []
        self.count = self.distinct = 0
        """The labels in the parts, and those that were distinct at the last merge."""

    def add(self, column: pd.Series[Any]) -> None:
        codes, labels = pd.factorize(column)
        self.codes[self.rows : self.rows + len(codes)] = np.where(codes < 0, -1, codes + self.count)
        self.parts.append(labels.to_numpy(object))
        self.rows, self.count = self.rows + len(codes), self.count + len(labels)
        if self.count > 4 * self.distinct + CHUNK_CELLS // 2:
            self._merge()

    def finished(self) -> pd.Series[Any]:
        self._merge()
        labels = pd.Index(self.parts[0], dtype=object)
        return pd.Series(pd.Categorical.from_codes(self.codes[: self.rows], labels, validate=False))

    def _merge(self) -> None:
        places, labels = pd.factorize(np.concatenate(self.parts))
        self.codes[: self.rows] = np.append(places, -1).astype(np.int32)[self.codes[: self.rows]]
        self.parts, self.count, self.distinct = [labels], len(labels), len(labels)
