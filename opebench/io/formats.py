"""Opening a log in whatever format and container it comes."""

import glob
import re
import sys
from collections.abc import Collection, Sequence
from itertools import takewhile
from os import PathLike
from pathlib import Path, PurePath
from typing import Any

import pandas as pd

from opebench.core.errors import InputError
from opebench.io import open_bandit
from opebench.io.columns import Columns
from opebench.io.delimited import Delimited
from opebench.io.excel import Worksheet, is_workbook
from opebench.io.files import MAX_PARTS, PARQUET, File, from_stream, reading, unzip
from opebench.io.frames import ForeignFrame
from opebench.io.json_lines import JsonLines
from opebench.io.labels import natural_order
from opebench.io.parts import Parts, partitions
from opebench.io.sql import Parquet
from opebench.io.tables import Frame, RawTable, check_limit
from opebench.io.vowpal_wabbit.candidates import Candidates
from opebench.io.vowpal_wabbit.decisions import COST, Decisions, read_decisions
from opebench.io.vowpal_wabbit.dsjson import NUMBER, SLOTS, is_dsjson, read_dsjson
from opebench.io.vowpal_wabbit.text import is_text_format, read_text

STANDARD_INPUT = "-"
JSON = (".jsonl", ".ndjson", ".json", ".dsjson")
TABLES = (".csv", ".tsv", *PARQUET)
HEAD_CHARACTERS = 2**20
ZIP, PARQUET_SIGNATURE, OLD_EXCEL = b"PK\x03\x04", b"PAR1", b"\xd0\xcf\x11\xe0"


def open_log(source: Any, columns: Columns) -> RawTable:
    """Open a frame, a file, a folder, a pattern of files, or ``-`` for standard input."""
    if isinstance(source, pd.DataFrame):
        return Frame(source)
    if not isinstance(source, str | PathLike):
        return ForeignFrame(source)
    path = Path(source)
    if str(path) == STANDARD_INPUT:
        return _open_file(from_stream(sys.stdin.buffer, "standard input"), columns)
    if path.is_fifo():
        with reading(str(path)), path.open("rb") as pipe:
            return _open_file(from_stream(pipe, str(path)), columns)
    if path.is_file():
        return _open_file(File.at(path), columns)
    if path.is_dir():
        files = [File.at(each) for each in path.rglob("*") if each.is_file()]
        return _open_files(str(path), _data_files(files, str(path)), str(path), columns)
    if path.exists():
        raise InputError(f"cannot read {path}: it is not a regular file")
    root = Path(*takewhile(lambda part: not re.search(r"[*?[]", part), path.parts))
    if not (matches := glob.glob(str(path), recursive=True)):  # noqa: PTH207
        raise InputError(f"cannot read {path}: there is no such file")
    return _open_files(str(path), _matched_files(matches), str(root), columns)


def open_table(file: File, wanted: Collection[str]) -> RawTable:
    """Open Parquet, a workbook or delimited text, whose header has some ``wanted`` names."""
    if file.suffix in PARQUET or file.signature == PARQUET_SIGNATURE:
        return Parquet(file)
    if file.signature == OLD_EXCEL:
        raise InputError(
            f"{file.title} is an old Excel file or needs a password. Save it as .xlsx or as CSV"
        )
    if file.suffix == ".xlsx" or file.signature == ZIP:
        return Worksheet(file, wanted)
    return Delimited(file, wanted)


def _open_file(file: File, columns: Columns) -> RawTable:
    if (file.suffix == ".zip" or file.signature == ZIP) and not is_workbook(file):
        return _open_files(file.title, _data_files(unzip(file), file.title), file.title, columns)
    is_binary = file.signature in (ZIP, PARQUET_SIGNATURE, OLD_EXCEL)
    if not is_binary and file.suffix not in (".xlsx", *PARQUET):
        with file.open() as text:
            start = text.read(HEAD_CHARACTERS)
        head = start.split("\n", 1000)[:1000]
        if is_dsjson(head):
            has_lists = bool(columns.target_action or columns.baseline)
            return read_decisions(file, read_dsjson(file, has_lists=has_lists), columns)
        start = "".join(start[:4096].split())
        if start.startswith("[") and (file.suffix == ".json" or start.startswith('[{"')):
            table = JsonLines(file, array=True)
            if not columns.action and {COST, NUMBER, SLOTS} & set(table.names):
                raise InputError(
                    f"{file.title} is one JSON array, but Vowpal Wabbit's dsjson has a decision on "
                    "each line. Convert it, as with jq -c '.[]'"
                )
            return table
        if start and (file.suffix in JSON or start.startswith('{"')):
            return JsonLines(file, array=False)
        if is_text_format(head):
            return read_decisions(file, read_text(file, head), columns, sparse=True)
    rewards = columns.reward.split(",") if columns.reward else []
    return open_table(file, [*columns.names, *rewards, *open_bandit.COLUMNS.names])


def _open_files(title: str, files: Sequence[File], root: str, columns: Columns) -> RawTable:
    files = open_bandit.log_among(files, title) or files
    if not files:
        raise InputError(f"{title} holds no CSV, Parquet, JSON or Excel files")
    if len(files) == 1 and not partitions(files[0], root):
        return _open_file(files[0], columns)
    check_limit(title, "files", len(files), MAX_PARTS)
    by_title = {file.title: file for file in files}

    def open_part(file: File) -> RawTable:
        if isinstance(table := _open_file(file, columns), Decisions | Candidates):
            raise InputError(
                f"{file.title} is a Vowpal Wabbit log, which must be one file. "
                "Join the parts with cat, and give - as the log"
            )
        return table

    return Parts(title, [by_title[name] for name in natural_order(by_title)], root, open_part)


def _matched_files(matches: list[str]) -> list[File]:
    """Take the files that a pattern names, and the data in the folders that it names."""
    files = []
    for path in map(Path, matches):
        if path.is_dir():
            files += _data_files([File.at(p) for p in path.rglob("*") if p.is_file()], str(path))
        elif not path.name.startswith("_"):
            files.append(File.at(path))
    return files


def _data_files(files: Sequence[File], root: str) -> list[File]:
    """Leave out hidden files, markers such as ``_SUCCESS``, and notes that lie beside tables."""
    visible = [
        file
        for file in files
        if not any(
            part.startswith((".", "_", "~$")) and "=" not in part
            for part in PurePath(file.title).relative_to(root).parts
        )
    ]
    for suffixes in (TABLES, JSON, (".xlsx",)):
        if found := [file for file in visible if file.suffix in suffixes]:
            return found
    return visible
