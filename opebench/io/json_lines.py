"""JSON Lines files."""

import json
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

lazy from duckdb import DuckDBPyConnection

from opebench.core.errors import InputError
from opebench.io.labels import lookalikes
from opebench.io.tables import RawTable, compression, connect, open_text, sql_path, sql_text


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
            query = f"SELECT json_structure(json), count(*) FROM {self.source} GROUP BY 1"
            result = connection.execute(f"{query} ORDER BY 2 DESC, 1")
            rows = 0
            fields: dict[tuple[str, ...], bool] = {}
            while found := result.fetchone():
                if not isinstance(shape := json.loads(found[0]), dict):
                    self.audit()
                    raise InputError(f"{path} must hold one JSON object for each row")
                rows += found[1]
                for keys, kind in _fields(shape):
                    fields[keys] = fields.get(keys, False) or isinstance(kind, list | dict)
        super().__init__(str(path), [".".join(keys) for keys in fields], rows)
        self.keys = list(fields)
        self.notes = lookalikes("the keys", self.names)
        self.nested = {column for column, nested in enumerate(fields.values()) if nested}

    def relation(self, connection: DuckDBPyConnection, columns: Collection[int]) -> str:
        pointers = [sql_text(_pointer(self.keys[column])) for column in columns]
        # Python writes a missing value as a bare NaN, which is not the label "NaN".
        cells = ", ".join(
            f"if(cells[{n}] = 'NaN' AND json_type(json, {pointer}) = 'DOUBLE', NULL, cells[{n}]) "
            f"AS c{column}"
            for n, (column, pointer) in enumerate(zip(columns, pointers, strict=True), start=1)
        )
        extract = f"json_extract_string(json, [{', '.join(pointers)}])"
        return f"SELECT {cells} FROM (SELECT json, {extract} AS cells FROM {self.source})"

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


def _fields(shape: dict[str, Any], *keys: str) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, kind in shape.items():
        yield (*keys, key), kind
        if isinstance(kind, dict):
            yield from _fields(kind, *keys, key)


def _pointer(keys: tuple[str, ...]) -> str:
    return "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in keys)
