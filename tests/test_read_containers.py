"""Every container and encoding of a log gives the plain CSV file's numbers."""

import gzip
import io
import sys
import zipfile
from compression import zstd

import duckdb
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import opebench as ob
from opebench.core.errors import InputError
from opebench.io import excel, files, tables
from opebench.io.columns import Columns
from opebench.io.logs import read_log

FRAME = pd.DataFrame(
    {
        "arm": ["café", "thé", "café", "7"],
        "spend": [1.234, 0.0, 2.5, 3.0],
        "p": [0.25, 0.5, 0.25, 0.125],
        "age": pd.array([31, None, 40, 18], "Int64"),
        "time": pd.to_datetime(["2026-03-01 08:00", "2026-03-02 09:30"] * 2),
        "shop": ["007", "007", "a/b €", None],
        "new": ["thé", "thé", "café", "7"],
    }
)
CSV = FRAME.to_csv(index=False)
COLUMNS = Columns("arm", "spend", "p", ["age", "time", "shop"], target_action=["new"])


def check(source):
    data = read_log(source, COLUMNS)
    log = data.log
    assert log.actions[log.action].tolist() == FRAME["arm"].tolist()
    assert (log.reward.tolist(), log.propensity.tolist()) == (list(FRAME.spend), list(FRAME.p))
    np.testing.assert_array_equal(log.context["age"], [31, np.nan, 40, 18])
    assert log.context["time"].tolist() == FRAME["time"].tolist()
    assert log.context["shop"].dropna().tolist() == ["007", "007", "a/b €"]
    assert data.targets["new"].policy.prob(slice(None)).argmax(axis=1).tolist() == [2, 2, 1, 0]
    return data.notes


def zipped(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook(write_only=True)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


ROWS = [list(FRAME), *FRAME.astype(object).where(FRAME.notna(), None).to_numpy().tolist()]
SAVED = {
    "windows.csv": CSV.encode("cp1252"),
    "unicode text.txt": FRAME.to_csv(index=False, sep="\t").encode("utf-16"),
    "windows.csv.gz": gzip.compress(CSV.encode("cp1252"), mtime=0),
    "log.csv.zst": zstd.compress(CSV.encode()),
    "log.jsonl.zst": zstd.compress(
        FRAME.to_json(orient="records", lines=True, date_format="iso").encode()
    ),
    "log.zip": zipped({"export/log.csv": CSV, "README.txt": "Hello", "__MACOSX/._log.csv": "?"}),
    "parts.zip": zipped({"1.csv": FRAME[:1].to_csv(), "2.csv": FRAME[1:].to_csv()}),
    "log.xlsx": workbook(about=[["By Ann"]], log=[["March"], [], *ROWS[:2], [], *ROWS[2:]]),
    "spaces.txt": FRAME.to_csv(index=False, sep=" ", quoting=1).replace('" "', '"\xa0 "').encode(),
}


@pytest.mark.parametrize("name", SAVED)
def test_files_and_standard_input(tmp_path, monkeypatch, name):
    (tmp_path / name).write_bytes(SAVED[name])
    check(tmp_path / name)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(SAVED[name])))
    check("-")


@pytest.mark.parametrize(
    "convert",
    [pl.from_pandas, lambda frame: pl.from_pandas(frame).lazy(), pa.table, duckdb.from_df],
    ids=["polars", "lazy polars", "arrow", "duckdb"],
)
def test_frames_of_other_libraries(convert):
    check(convert(FRAME))
    options = {"action": "arm", "reward": "spend", "propensity": "p", "target_action": "new"}
    theirs, ours = (
        ob.evaluate(frame, estimators="ips", **options).value for frame in (convert(FRAME), FRAME)
    )
    assert theirs == ours


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(st.text(st.characters(categories=["L", "N", "S"]), min_size=1, max_size=3))
def test_utf8_is_never_taken_for_another_encoding(tmp_path_factory, text):
    path = tmp_path_factory.mktemp("utf8") / "log.csv"
    path.write_text(f"a,r\n{text},1\n", encoding="utf-8")
    with files.File.at(path).open() as file:
        assert text in file.read()


def test_the_encoding_may_show_late(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "BLOCK_SIZE", 64)
    (tmp_path / "log.csv").write_text("a,r\n" + "tea,1\n" * 100 + "thé,0\n", encoding="cp1252")
    assert read_log(tmp_path / "log.csv", Columns("a", "r")).log.actions.tolist() == ["tea", "thé"]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_parts_with_hive_partitions(tmp_path, suffix):
    places = [
        "shop=007/part-9",
        "shop=007/part-10",
        "shop=a%2Fb €/x",
        "z/shop=__HIVE_DEFAULT_PARTITION__/x",
    ]
    for row, place in enumerate(places):
        path = tmp_path / f"{place}.{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        part = FRAME.drop(columns="shop").iloc[[row], :: -1 if row % 2 else 1]
        getattr(part, f"to_{suffix}")(path, index=False)
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / f".x.{suffix}").write_text("hidden")
    getattr(part[:0], f"to_{suffix}")(tmp_path / f"empty.{suffix}", index=False)
    assert check(tmp_path) == ["The rows come from 5 files."]
    check(f"{tmp_path}/**/*.{suffix}")


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ("a,r,x\nu,1,1\nu,many,2\n", r"2\.csv, line 3 \(data row 2\), column 'r': 'many'"),
        (
            "a,r,y\nu,1,1\n",
            r"2\.csv does not have the columns of .*1\.csv: it lacks 'x' and adds 'y'",
        ),
    ],
)
def test_faults_name_the_part(tmp_path, second, message):
    (tmp_path / "1.csv").write_text("a,r,x\nu,1,1\n\nv,0,2\n")
    (tmp_path / "2.csv").write_text(second)
    with pytest.raises(InputError, match=message):
        read_log(tmp_path, Columns("a", "r"))


def test_a_column_is_typed_over_all_the_parts(tmp_path):
    (tmp_path / "1.csv").write_text("a,r,x\nu,1,7\n")
    (tmp_path / "2.csv").write_text("a,r,x\nu,1,007\n")
    assert read_log(tmp_path, Columns("a", "r", context=["x"])).log.context["x"].tolist() == [
        "7",
        "007",
    ]


BAD = {
    "cut.json": (b'[{"a": 1, "r": 1}, {"a": 2, "r": 0},', "is cut short"),
    "comma.json": (b'[{"a": 1, "r": 1},\n]', "line 1: this is not valid JSON"),
    "twice.json": (b'[{"a": 1, "r": 1}, {"a": 1, "r": 1, "r": 0}]', "the key 'r' is repeated"),
    "twice.jsonl": (
        b'{"a": 1, "r": 1, "u": {"x": 1}}\n{"a": 1, "r": 1, "u": {"x": 1, "x": 2}}',
        "line 2: the key 'x' is repeated",
    ),
    "cut.zip": (SAVED["log.zip"][:-30], "cannot read"),
    "cut.csv.zst": (zstd.compress(b"a,r\n" + b"x,1\n" * 99)[:-4], "cannot read"),
    "empty.zip": (zipped({}), "holds no CSV"),
    "text.xlsx": (b"a,r\nx,1\n", "cannot read"),
    "broken.xlsx": (zipped({"xl/workbook.xml": "<"}), "cannot read"),
    "old.xls": (b"\xd0\xcf\x11\xe0", "Save it as .xlsx"),
    "blank.xlsx": (workbook(log=[]), "has no rows"),
    "error.xlsx": (workbook(log=[["a", "r"], ["x", "#DIV/0!"]]), "'#DIV/0!' is not a number"),
    "word.xlsx": (workbook(log=[["a", "r"], [], ["x", "many"]]), "row 3, column 'r': 'many'"),
}


@pytest.mark.parametrize("name", BAD)
def test_damaged_containers(tmp_path, name):
    (tmp_path / name).write_bytes(BAD[name][0])
    with pytest.raises(InputError, match=BAD[name][1]):
        read_log(tmp_path / name, Columns("a", "r"))


@pytest.mark.parametrize(
    ("name", "module", "limit", "what"),
    [
        ("log.zip", files, "MAX_UNPACKED_BYTES", "bytes when unpacked"),
        ("log.zip", files, "MAX_PARTS", "files"),
        ("parts.zip", tables, "MAX_ROWS", "rows"),
        ("log.xlsx", excel, "MAX_UNPACKED_BYTES", "bytes when unpacked"),
    ],
)
def test_limits(tmp_path, monkeypatch, name, module, limit, what):
    (tmp_path / name).write_bytes(SAVED[name])
    monkeypatch.setattr(module, limit, 2)
    with pytest.raises(InputError, match=f"more than 2 {what}"):
        read_log(tmp_path / name, COLUMNS)


def test_a_sheet_with_one_distant_cell_is_not_loaded(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["a", "r"])
    book.active["ZZ99999"] = 1
    book.save(tmp_path / "log.xlsx")
    with pytest.raises(InputError, match="cells in a sheet"):
        read_log(tmp_path / "log.xlsx", COLUMNS)


def test_text_is_unpacked_no_further_than_the_limit(tmp_path, monkeypatch):
    """The archive's damaged end is never reached."""
    (tmp_path / "log.csv.gz").write_bytes(gzip.compress(b"a,r\n" + b"x,1\n" * 10**6)[:-20])
    monkeypatch.setattr(tables, "MAX_ROWS", 1000)
    with pytest.raises(InputError, match="more than 1,000 rows"):
        read_log(tmp_path / "log.csv.gz", Columns("a", "r"))
