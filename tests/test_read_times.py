"""Times in any ordinary spelling reach the log's context as times."""

from datetime import datetime

import duckdb
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opebench.io.columns import Columns
from opebench.io.logs import read_log
from opebench.io.times import as_trained

COLUMNS = Columns("a", "r", context=["t"])


def frame(times):
    return pd.DataFrame({"a": "left", "r": 0, "t": times})


def read(times):
    data = read_log(frame(times), COLUMNS)
    return data.log.context["t"].tolist(), data.notes


@pytest.mark.parametrize(
    "text",
    [
        "2026-03-14 17:20",
        "2026-03-14T17:20:00Z",
        "2026-03-14T18:20:00.000+01:00",
        "2026-03-14T18:20+01:00[Europe/Paris]",
        "2026-03-14 17:20:00 UTC",
        "2026-03-14 09:20:00 -0800 PST",
        "2026/3/14 17:20",
        "20260314T172000Z",
        "2026年3月14日 17:20",
        "03/14/2026 5:20 PM",
        "3/14/26, 5:20\u202fp.m.",
        "14/03/2026 17:20:00",
        "14.03.2026 17:20",
        "14-Mar-26 17:20",
        "14MAR2026:17:20:00",
        "14/Mar/2026:12:20:00 -0500",
        "March 14th, 2026 at 5:20pm",
        "Sat, 14 Mar 2026 17:20:00 GMT",
        "Sat Mar 14 17:20:00 UTC 2026",
        "Sat Mar 14 2026 18:20:00 GMT+0100 (Central European Standard Time)",
    ],
)
def test_spellings(text):
    assert read([text, "NA"]) == ([pd.Timestamp("2026-03-14 17:20"), pd.NaT], [])


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    st.lists(st.datetimes(datetime(1970, 1, 1), datetime(2060, 1, 1)), max_size=5),
    st.sampled_from(["%Y-%m-%d", "%m/%d/%Y", "%d/%m/%y", "%d.%m.%Y", "%d %B %Y", "%A %b %d, %Y"]),
    st.sampled_from(["", " %H:%M", " %I:%M:%S %p", " %H:%M:%S.%f"]),
)
def test_times_survive_any_format(times, date, clock):
    # The 25th shows which number is the day.
    texts = [time.strftime(date + clock) for time in [*times, datetime(2026, 3, 25)]]
    assert read(texts) == ([datetime.strptime(text, date + clock) for text in texts], [])


def test_times_that_have_a_type(tmp_path):
    times = pd.Series(pd.to_datetime(["2026-03-14 17:20", None]))
    zoned = times.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    for given_times in (times, zoned, times.astype(object), times.dt.as_unit("ns")):
        assert read(given_times)[0] == times.tolist()
    assert read(times.dt.date)[0] == times.dt.floor("D").tolist()
    assert read(pd.to_timedelta(["90s", "1h"]))[0] == [90, 3600]
    for given_times in (times, zoned):
        duckdb.from_df(frame(given_times)).write_parquet(str(tmp_path / "log.parquet"))
        assert read_log(tmp_path / "log.parquet", COLUMNS).log.context["t"].tolist() == list(times)


@pytest.mark.parametrize("texts", [["03/01/2026", "03/09/2026"], ["01/03/2026", "09/03/2026"]])
def test_doubt_about_the_day_and_the_month_is_stated(texts):
    times, (note,) = read(texts)
    assert times == [pd.Timestamp("2026-03-01"), pd.Timestamp("2026-03-09")]
    assert f"the day or the month comes first. {texts[0]!r} is read as 01 March 2026" in note


def test_a_column_with_both_orders_is_not_passed_over():
    _, notes = read(["14/03/2026", "03/15/2026", "16/03/2026", "01/03/2026"])
    assert "such as '03/15/2026', count as missing" in notes[0]


def test_words_among_times_are_missing_and_counted():
    times, (note,) = read(["2026-03-01", "never", "2026-03-02", "never"])
    assert times[1::2] == [pd.NaT] * 2
    assert "2 other values, such as 'never'" in note


def test_times_take_the_form_that_a_policy_was_trained_on():
    context = read_log(frame(["3/14/2026", "3/15/2026", None]), COLUMNS).log.context
    as_categories = as_trained(context, {"t": ["03/14/2026", ""]})["t"]
    assert as_categories.fillna("").tolist() == ["03/14/2026", "2026-03-15", ""]
    assert as_trained(context, {"t": []})["t"].count() == 2
    assert as_trained(context, {"t": None})["t"][0] == pd.Timestamp("2026-03-14").timestamp()
