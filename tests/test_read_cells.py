"""How the text of a cell becomes a number, a category or an action."""

from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opebench.core.errors import InputError
from opebench.io import sql
from opebench.io.columns import Columns
from opebench.io.logs import read_log
from opebench.models.fitted import FittedModels

NAN = np.nan


def read(columns=None, **cells):
    rows = len(next(iter(cells.values())))
    frame = pd.DataFrame({"a": ["left"] * rows, "r": [0] * rows} | cells)
    return read_log(frame, Columns("a", "r", **columns or {}))


def feature(cells, **others):
    return read({"context": ["x", *others]}, x=cells, **others).log.context["x"]


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["0,138", "-2,5", "3"], [0.138, -2.5, 3]),
        ([" 1.5 ", "\u00a02\u00a0", "−3", "+4", "1e3", "1,5E-1"], [1.5, 2, -3, 4, 1000, 0.15]),
        (["True", "FALSE", "yes", "no"], [1, 0, 1, 0]),
        (["1", "", "NA", "n/a", "NULL", "-", None, "nan"], [1, *[NAN] * 7]),
        (["1,234.5", "2,000", "1,234,567", "12,34,567"], [1234.5, 2000, 1234567, 1234567]),
        (["1.234,5", "2.000", "1.234.567"], [1234.5, 2000, 1234567]),
        (["1 234,5", "1'234'567"], [1234.5, 1234567]),
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1.234", "2"], [1.234, 2]),
        (["$1,200.50", "-$3", "4 €", "25%"], [1200.5, -3, 4, 0.25]),
        (["01", "2.5"], [1, 2.5]),
        (["１２．５", "3"], [12.5, 3]),
    ],
)
def test_numbers(cells, numbers):
    np.testing.assert_array_equal(feature(cells).to_numpy(), numbers)


@pytest.mark.parametrize(
    "cells",
    [
        ["007", "7", "12"],
        ["18_24", "25_34"],
        ["yes", "no", "maybe", "yes"],
        ["NA", "EU", "AS"],
        ["1", "2", "3", "4+", "4+"],
        ["1.2.10", "1.3.11"],
        ["May", "June"],
        ["sunglasses 2026-03", "monitors 2026-04"],
        ["18-24", "25-34"],
    ],
)
def test_categories(cells):
    column = feature(cells)
    assert column.dtype == "category"
    assert column.tolist() == cells


def test_numbers_that_are_read_as_categories_are_announced():
    (note,) = read({"context": ["x"]}, x=["1", "2", "3", "4+", "4+"]).notes
    assert "'x' is read as categories" in note


def test_a_categorical_dtype_is_kept():
    assert feature(pd.Categorical([3, 1, 3])).tolist() == ["3", "1", "3"]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1", "2", "oops"], "row 2 .*'x': 'oops' is not a number"),
        (["1.5", "2.5", "3.5", "#DIV/0!", "#DIV/0!"], "row 3 .*'#DIV/0!' is not a number"),
        (["12", "1,234"], "row 1 .*'1,234' may be a fraction or"),
        (["0.5", "0,5", "1.234"], "row 2 .*'1.234' may be a fraction or"),
        (["1", "-inf"], "row 1 .*'-inf' is not a finite number"),
        ([[1, 2], [3, 4]], "'x': its cells hold several values"),
    ],
)
def test_odd_context_cells_are_refused(cells, message):
    with pytest.raises(InputError, match=message):
        feature(cells)


def test_other_columns_show_the_decimal_mark():
    assert feature(["1,234", "2"], y=["0,5", "1"]).tolist() == [1.234, 2]
    with pytest.raises(InputError, match="may be a fraction"):
        feature(["1.234", "2"], y=["0,5", "1"])


@settings(derandomize=True, deadline=None, max_examples=30, database=None)
@given(
    st.lists(st.integers(-(10**12), 10**12), min_size=1, max_size=20),
    st.integers(0, 5),
    st.sampled_from([("", "."), ("", ","), (",", "."), (".", ","), ("\u202f", ","), ("'", ".")]),
)
def test_numbers_survive_any_locale(digits, decimals, marks):
    # The 0.5 shows which mark is the decimal one.
    texts = ["0.5", *(f"{value / 10**decimals:,.{decimals}f}" for value in digits)]
    local = [text.translate(dict(zip(map(ord, ",."), marks, strict=True))) for text in texts]
    assert read(r=local).log.reward.tolist() == [float(text.replace(",", "")) for text in texts]


def as_csv(folder, **columns):
    pd.DataFrame({"a": "left", "r": 0} | columns).to_csv(folder / "log.csv", index=False)
    return folder / "log.csv"


def outcome(source, columns):
    try:
        data = read_log(source, columns)
    except InputError as error:
        return str(error).partition(", column")[2]
    return data.log.context.astype(str).fillna("").to_dict("list"), data.notes


TEXTS = ["1", "-2", "007", "0.5", "0,5", "1.234", "1,234", "1,234.5", "1e3", "1_0", " 3", "+4"]
TEXTS += ["", "NA", "nan", "-", "inf", "yes", "4+", "$5", "5%", "0x1f", "2026-03-01"]


@settings(derandomize=True, deadline=None, max_examples=80, database=None)
@given(st.lists(st.tuples(*[st.sampled_from(TEXTS)] * 2), min_size=1, max_size=4))
def test_a_file_and_a_frame_of_text_are_parsed_alike(tmp_path_factory, rows):
    """A file's plain numbers take a fast path, which a sample of its first rows chooses."""
    x, y = zip(*rows, strict=True)
    path = as_csv(tmp_path_factory.mktemp("alike"), x=x, y=y)
    columns = Columns("a", "r", context=["x", "y"])
    with patch.object(sql, "SAMPLE_ROWS", 1):
        found = outcome(path, columns)
    assert found == outcome(pd.read_csv(path, dtype=str, keep_default_na=False), columns)


def test_categorical_columns_are_categories_whatever_they_hold(tmp_path):
    columns = Columns("a", "r", context=["x"], categorical=["x"])
    frame = pd.DataFrame({"a": "left", "r": 0, "x": [7, 7.0, 2.5]})
    for source in (frame, as_csv(tmp_path, x=["7", "7.0", "2.5"])):
        column = read_log(source, columns).log.context["x"]
        assert (column.dtype, column.tolist()) == ("category", ["7", "7", "2.5"])
    with pytest.raises(InputError, match="column 'x', which is not in the context"):
        read_log(frame, Columns("a", "r", categorical=["x"]))


@pytest.mark.parametrize(
    ("slots", "positions"),
    [([1, 3, 2], [0, 2, 1]), ([0.0, 2.0, NAN], [0, 2, 3]), (["s10", "s2", "s2"], [1, 0, 0])],
)
def test_positions_count_from_0(slots, positions):
    assert read({"position": "slot"}, slot=slots).log.position.tolist() == positions


def test_the_models_see_the_position_once():
    log = read({"position": "slot"}, slot=[1, 2, 3] * 10).log
    assert list(log.context) == ["slot"]
    assert FittedModels(log).features.shape == (30, 1 + 3)


def test_float32_is_read_as_it_prints():
    assert read(r=np.float32([0.1, 1234.56, 0])).log.reward.tolist() == [0.1, 1234.56, 0]


def test_labels_stay_text_in_natural_order():
    log = read(a=["a10", "7", "NA", "007", "a2", " 7 ", "10"]).log
    assert log.actions.tolist() == ["007", "7", "10", "a2", "a10", "NA"]
    assert log.action.tolist() == [4, 1, 5, 0, 3, 1, 2]


def test_accents_are_one_label_however_they_are_encoded():
    assert read(a=["caf\u00e9", "cafe\u0301"]).log.actions.tolist() == ["caf\u00e9"]


@pytest.mark.parametrize("labels", [["Red", "red"], ["3", "3.0"]])
def test_lookalike_labels_stay_apart_with_a_note(labels):
    data = read(a=labels)
    assert data.log.actions.tolist() == labels
    assert "look alike" in data.notes[0]
