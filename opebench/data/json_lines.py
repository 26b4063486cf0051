"""JSON Lines files."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opebench.core.errors import InputError
from opebench.data.tables import RawTable, compression, connect, open_text, sql_path, sql_text

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


class JsonLines(RawTable):
    """One JSON object a line, or one array of them. Nested keys are joined with dots."""

    def __init__(self, path: Path, *, array: bool) -> None:
        self.path, self.array = path, array
        self.source = (
            f"read_json_objects({sql_path(path)}, hive_partitioning = false, "
            f"compression = '{compression(path)}', "
            f"format = '{'array' if array else 'newline_delimited'}')"
        )
        with connect(str(path), self.audit) as connection:
            query = f"SELECT json_group_structure(json), count(*) FROM {self.source}"
            ((structure, rows),) = connection.execute(query).fetchall()
        if rows and not isinstance(shape := json.loads(structure), dict):
            self.audit()
            raise InputError(f"{path} must hold one JSON object for each row")
        fields = dict(_leaves(shape)) if rows else {}
        super().__init__(str(path), [".".join(keys) for keys in fields], rows)
        self.keys = list(fields)
        self.nested = {c for c, kind in enumerate(fields.values()) if isinstance(kind, list)}

    def relation(self, connection: DuckDBPyConnection, columns: Collection[int]) -> str:
        pointers = (
            "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in self.keys[column])
            for column in columns
        )
        cells = ", ".join(f"cells[{n}] AS c{column}" for n, column in enumerate(columns, start=1))
        extract = f"json_extract_string(json, [{', '.join(map(sql_text, pointers))}])"
        return f"SELECT {cells} FROM (SELECT {extract} AS cells FROM {self.source})"

    def locate(self, row: int) -> str:
        if self.array:
            return f"record {row + 1} (counting from 1)"
        return f"line {next(islice(_filled_lines(self.path), row, None))[0]}"

    def audit(self) -> None:
        for _ in () if self.array else json_records(self.path):
            pass


def json_records(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each line's number and object."""
    for line, text in _filled_lines(path):
        try:
            record = json.loads(text)
        except (ValueError, RecursionError) as error:
            cause = error.msg if isinstance(error, json.JSONDecodeError) else "too large"
            raise InputError(f"{path}, line {line}: not one whole JSON object ({cause})") from None
        if not isinstance(record, dict):
            raise InputError(f"{path}, line {line}: each line must be a JSON object")
        yield line, record


def _filled_lines(path: Path) -> Iterator[tuple[int, str]]:
    with open_text(path) as file:
        yield from ((line, text) for line, text in enumerate(file, start=1) if not text.isspace())


def _leaves(shape: dict[str, Any], *keys: str) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, kind in shape.items():
        if isinstance(kind, dict):
            yield from _leaves(kind, *keys, key)
        else:
            yield (*keys, key), kind
