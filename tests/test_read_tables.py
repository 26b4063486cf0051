"""Every format, saved in any ordinary way, gives the same log or a message that finds the fault."""

import csv
import gzip
import io
import subprocess
import sys

import duckdb
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opebench.core.errors import InputError
from opebench.io import sql, tables, target_columns
from opebench.io.columns import Columns
from opebench.io.logs import read_log

CLEAN = """\
arm,click,log_p,age,city,user,slot,new
3,1,0.25,31.5,Oslo,u1,1,3.0
10,0,0.5,,Rome,u2,2,4.0
3,0,0.125,40,,u1,1,10.0
"""
COLUMNS = Columns("arm", "click", "log_p", ["age", "city"], "user", "slot", target_action=["new"])


def check(data):
    log = data.log
    assert log.actions.tolist() == ["3", "4", "10"]
    assert log.action.tolist() == [0, 2, 0]
    assert log.reward.tolist() == [1, 0, 0]
    assert log.propensity.tolist() == [0.25, 0.5, 0.125]
    assert log.group.tolist() == [0, 1, 0]
    age, city, slot = (column for _, column in log.context.items())
    np.testing.assert_array_equal(age, [31.5, np.nan, 40])
    assert (city[:2].tolist(), city.isna().tolist()) == (["Oslo", "Rome"], [False, False, True])
    assert (slot.dtype, slot.tolist()) == ("category", ["1", "2", "1"])
    np.testing.assert_array_equal(data.targets["new"].policy.prob(slice(None)), np.eye(3))
    assert data.notes == ["A target names actions that the log never has: '4'."]


@pytest.fixture
def read(tmp_path):
    def read(content, name="log.csv", columns=COLUMNS):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_log(tmp_path / name, columns)

    return read


@pytest.fixture
def frame():
    return pd.read_csv(io.StringIO(CLEAN))


SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";").replace("0.", "0,").replace("10,0", "10.0"),
    "tabs": CLEAN.replace(",", "\t"),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "title": 'Clicks by arm, "May"\n\n' + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n,,,,,,,\n \n"),
    "header case": CLEAN.replace("arm,click,log_p", " Arm ,CLICK,Log P"),
    "truth values": CLEAN.replace("3,1,", "3,True,").replace(",0,", ",False,"),
    "padding": CLEAN.replace(",", " , "),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "no last line end": CLEAN.rstrip(),
    "quoted line break": CLEAN.replace("u2", '"u\n2"'),
}


@pytest.mark.parametrize("way", SAVED)
def test_ways_to_save_a_table(read, way):
    check(read(SAVED[way]))


def test_formats(read, frame, tmp_path):
    lines = frame.to_json(orient="records", lines=True)
    check(read(gzip.compress(CLEAN.encode()), "log.csv.gz"))
    check(read(lines, "log.jsonl"))
    check(read(gzip.compress(lines.encode()), "log.jsonl.gz"))
    check(read(frame.to_json(orient="records", indent=2), "log.json"))
    duckdb.from_df(frame).write_parquet(str(tmp_path / "log.parquet"))
    check(read_log(tmp_path / "log.parquet", COLUMNS))


def test_data_frames(frame):
    check(read_log(frame, COLUMNS))
    check(read_log(frame.convert_dtypes(), COLUMNS))
    check(read_log(frame.astype(object).set_axis([7, 7, 1]), COLUMNS))
    check(read_log(frame.astype({"arm": float, "log_p": "float32", "click": bool}), COLUMNS))
    check(read_log(frame[::-1].copy()[::-1], COLUMNS))


def test_nested_json_keys_are_joined_with_dots(read):
    line = '{"a": "x", "r": 1, "user": {"age/y": 30, "it\'s": "so"}}'
    data = read(line, "log.jsonl", Columns("a", "r", context=["user.age/y", "user.it's"]))
    assert data.log.context.iloc[0].tolist() == [30, "so"]


def test_a_file_name_is_not_a_pattern(read, tmp_path):
    (tmp_path / "it's 1.csv").write_text("another,file\n")
    check(read(CLEAN, "it's [1].csv"))


@settings(derandomize=True, deadline=None, max_examples=30, database=None)
@given(
    st.lists(st.text("ab ,;|\t\"'\\#\né", min_size=1).map("x{}x".format), min_size=1, max_size=6),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_labels_survive_any_dialect(tmp_path_factory, labels, delimiter, quoting, end):
    path = tmp_path_factory.mktemp("dialect") / "log.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, delimiter=delimiter, quoting=quoting, lineterminator=end)
        writer.writerows([["A title"], [], ['the "arm"', "r"]])
        writer.writerows([label, row] for row, label in enumerate(labels))
    log = read_log(path, Columns('the "arm"', "r")).log
    assert log.actions[log.action].tolist() == labels
    assert log.reward.tolist() == list(range(len(labels)))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("10,0,", "10,,", r"line 3 \(data row 2\), column 'click': the value is missing"),
        ("10,0,", "\n\n10,many,", r"line 5 \(data row 2\), column 'click': 'many' is not a number"),
        ("\n10,", "\n,", "line 3 .*'arm': the value is missing"),
        ("0.5", "0", "line 3 .*'log_p': it is 0"),
        ("0.5", "50", "line 3 .*'log_p': 50 is above 1"),
        ("0.5", "50%", "line 3 .*'log_p': '50%' .* not percentages"),
        ("u2", "", "line 3 .*'user': the value is missing"),
        ("4.0", "", "line 3 .*'new': the value is missing"),
        ("0.5", "0,5", "line 3: the header has 8 cells, but this row has 9"),
        (",4.0", "", "line 3: the header has 8 cells, but this row has 7"),
        ("Rome,u2,2,4.0", "Rome,Italy,u2,2,", "line 3: the header has 8 cells, but this row has 9"),
        ("4.0", '"4.0', "line 3: .* badly quoted"),
        ("3,0,0.125", "Total,1,0.75", "line 4 .*'arm': 'Total' looks like a row of sums"),
        ("click", "clicks", "unknown column 'click'. Did you mean clicks"),
        ("city", "click", "columns 2 and 5 are all named 'click'"),
        (CLEAN[CLEAN.index("\n") :], "\n,,,\n", "has no rows"),
        (CLEAN, "", "has no rows"),
    ],
)
def test_faults_are_found_in_the_file(read, old, new, message):
    with pytest.raises(InputError, match=message):
        read(CLEAN.replace(old, new))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("log.csv", b"a,r\n\x81\x8d,1\n", "not text in UTF-8, UTF-16 or Windows-1252"),
        ("log.csv.gz", gzip.compress(b"a,r\nx,1\n", mtime=0)[:-9], "cannot read"),
        ("log.parquet", b"a,r\nx,1\n", "cannot read"),
        (
            "log.jsonl",
            b'{"a": 1, "r": 1}\n\n{"a": 1, "r"\n',
            "line 3: this is not one whole JSON object",
        ),
        ("log.jsonl", b'{"a": 1, "r": 1}\n[1]\n', "line 2: each row must be a JSON object"),
        (
            "log.jsonl",
            b'{"a": 1, "r": 1}\n\n{"a": 1}\n',
            "line 3, column 'r': the value is missing",
        ),
        ("log.jsonl", b'{"a": "NaN", "r": 1}\n{"a": NaN, "r": 1}', "line 2, .* is missing"),
        ("log.json", b"[]", "has no rows"),
    ],
)
def test_unreadable_files(read, name, content, message):
    with pytest.raises(InputError, match=message):
        read(content, name, Columns("a", "r"))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (Columns(reward="click"), "--action"),
        (Columns("arm", "click", context=["click"]), "'click' is the reward"),
        (Columns("arm", "click", target_action=["new"], target_prob=["new"]), "given twice"),
    ],
)
def test_options_that_make_no_sense(frame, columns, message):
    with pytest.raises(InputError, match=message):
        read_log(frame, columns)


def test_rows_keep_their_order_and_numbers_across_chunks(read, monkeypatch):
    monkeypatch.setattr(sql, "CHUNK_CELLS", 1)
    text = "a,r,id\n" + "".join(f"{row // 999},{row},u{row}\n" for row in range(5000))
    log = read(text, columns=Columns("a", "r", context=["id"])).log
    np.testing.assert_array_equal(log.reward, np.arange(5000))
    np.testing.assert_array_equal(log.action, np.arange(5000) // 999)
    assert log.context["id"].tolist() == [f"u{row}" for row in range(5000)]
    with pytest.raises(InputError, match=r"line 5002 .*'x' is not a number"):
        read(text + "1,x,u\n", columns=Columns("a", "r"))


@pytest.mark.parametrize(
    ("module", "limit", "what"),
    [
        (tables, "MAX_ROWS", "rows"),
        (tables, "MAX_COLUMNS", "columns"),
        (tables, "MAX_CELLS", "cells"),
        (tables, "MAX_LABELS", "distinct labels"),
        (target_columns, "MAX_ACTIONS", "distinct actions"),
    ],
)
def test_limits(read, monkeypatch, module, limit, what):
    monkeypatch.setattr(module, limit, 2)
    with pytest.raises(InputError, match=f"more than 2 {what}"):
        read(CLEAN)


def test_importing_the_reader_does_not_import_its_libraries():
    libraries = {"duckdb", "chardet", "narwhals", "python_calamine"}
    code = f"import sys, opebench.io.logs; sys.exit(sorted({libraries} & set(sys.modules)) or 0)"
    subprocess.run([sys.executable, "-c", code], check=True)
