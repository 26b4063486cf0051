"""JSON files: one object a line, or one array of objects."""

import json
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any

from opebench.core.errors import InputError
from opebench.io.files import MAX_TEXT_LINE, File, at_line
from opebench.io.labels import lookalikes
from opebench.io.sql import TextTable, connect, sql_path, sql_text


class JsonLines(TextTable):
    """A table of JSON objects. Nested keys are joined with dots."""

    def __init__(self, file: File, *, array: bool) -> None:
        self.file, self.array = file, array
        survey = file.survey(None if array else MAX_TEXT_LINE)
        if array and survey.last_character != "]":
            raise InputError(f"{file.title} is cut short: its JSON array does not end with ]")
        self.plain = file.as_utf8()
        self.source = (
            f"read_json_objects({sql_path(self.plain.path)}, hive_partitioning = false, "
            f"compression = '{self.plain.compression}', "
            f"format = '{'array' if array else 'newline_delimited'}')"
        )
        # DuckDB ignores a repeated key. It adds quotes and a colon, so a record that has one
        # stands out from the others of its structure, and Python checks one record of each kind.
        marks = ", ".join(f"strlen(json) - strlen(replace(json, '{c}', ''))" for c in '":')
        query = f"""
            SELECT json_structure(json), count(*), any_value(json) FROM {self.source}
            GROUP BY 1, {marks} ORDER BY 2 DESC, 1"""
        rows = 0
        is_nested: dict[tuple[str, ...], bool] = {}
        with connect(file.title, self.audit) as connection:
            result = connection.execute(query)
            while found := result.fetchone():
                structure, count, example = found
                try:
                    parse_object(example)
                except InputError as error:
                    self.audit()
                    raise InputError(f"{file.title}, record {example[:60]}: {error}") from None
                rows += count
                for keys, kind in _fields(json.loads(structure)):
                    is_nested[keys] = is_nested.get(keys, False) or isinstance(kind, list | dict)
        super().__init__(file.title, [".".join(keys) for keys in is_nested], rows)
        self.keys = list(is_nested)
        self.notes = lookalikes("the keys", self.names)
        self.nested = {place for place, nested in enumerate(is_nested.values()) if nested}

    def relation(self, places: Collection[int]) -> str:
        pointers = [sql_text(_pointer(self.keys[place])) for place in places]
        # Python writes a missing value as a bare NaN, which is not the label "NaN".
        columns = ", ".join(
            f"if(texts[{n}] = 'NaN' AND json_type(json, {pointer}) = 'DOUBLE', NULL, texts[{n}]) "
            f"AS c{place}"
            for n, (place, pointer) in enumerate(zip(places, pointers, strict=True), start=1)
        )
        extract = f"json_extract_string(json, [{', '.join(pointers)}])"
        return f"SELECT {columns} FROM (SELECT json, {extract} AS texts FROM {self.source})"

    def locate(self, row: int) -> str:
        if self.array:
            return f"{self.title}, record {row + 1} (counting from 1)"
        filled = (line for line, text in self.file.lines() if not text.isspace())
        return f"{self.title}, line {next(islice(filled, row, None))}"

    def audit(self) -> None:
        if not self.array:
            for line, text in self.file.lines():
                if not text.isspace():
                    with at_line(self.file, line):
                        parse_object(text)
            return
        try:
            with self.file.open() as file:
                json.load(file, object_pairs_hook=lambda _: None)
        except json.JSONDecodeError as error:
            where = f"{self.file.title}, line {error.lineno}"
            raise InputError(f"{where}: this is not valid JSON ({error.msg})") from None
        except RecursionError:
            raise InputError(f"{self.file.title} is nested too deeply") from None


def parse_object(text: str) -> dict[str, Any]:
    """Parse text that must be one JSON object, in which no key is repeated."""
    try:
        record = _DECODER.decode(text)
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        cause = error.msg if isinstance(error, json.JSONDecodeError) else "it is too large"
        raise InputError(f"this is not one whole JSON object ({cause})") from None
    if not isinstance(record, dict):
        raise InputError("each row must be a JSON object")
    return record


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(record := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise InputError(f"the key {key!r} is repeated, so it is unclear which value is meant")
    return record


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)


def _fields(structure: dict[str, Any], *keys: str) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, kind in structure.items():
        yield (*keys, key), kind
        if isinstance(kind, dict):
            yield from _fields(kind, *keys, key)


def _pointer(keys: tuple[str, ...]) -> str:
    return "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in keys)
