"""Dates and times in their ordinary spellings."""

import re
from collections.abc import Collection, Mapping, Sequence
from datetime import date
from functools import lru_cache

import numpy as np
import pandas as pd

from opebench.io.numbers import MISSING

SAMPLE_SIZE = 50
NOT_A_TIME = np.iinfo(np.int64).min  # the integer that NumPy shows as NaT
MICROSECONDS = 10**6
EPOCH = date(1970, 1, 1)

_MONTHS = "january february march april may june july august september october november december"
MONTHS = {
    name[:length]: number
    for number, name in enumerate(_MONTHS.split(), start=1)
    for length in (3, 4, None)
}
_CLOCK = re.compile(
    r"""(?:^|(?<=[\st_])|(?<=[/a-z]\d{4}):)
    (?P<hour>\d\d?) (?=:\d\d|\s*[ap]\.?m\b)
    (?::(?P<minute>[0-5]\d))? (?::(?P<second>[0-6]\d(?:[.,]\d+)?))?
    (?:\s*(?P<half>[ap])\.?m\b\.?)?
    (?:\s*(?:z|utc|gmt)(?![a-z]))?
    (?:\s*(?P<sign>[+-])(?P<zone_hour>\d\d?):?(?P<zone_minute>\d\d)?)?
    (?:\s+(?:[a-z]{1,4}t|utc|msk)\b|\s*\(.*\)|\[.*\])?""",
    re.VERBOSE | re.ASCII,
)
_FILLERS = re.compile(
    r"\b(?:(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?|at|of)\b"
    r"|(?<=\d)(?:st|nd|rd|th|t)\b"
)
_YEAR_FIRST = re.compile(r"(\d{4})[-/.年] ?(\d\d?)[-/.月] ?(\d\d?)日?|((?:19|20)\d\d)-(\d\d)")
_YEAR_LAST = re.compile(r"(\d\d?)([-/])(\d\d?)\2(\d{4}|\d\d)")
# A version such as 1.2.10 is no date, so a short year needs a day and a month of two digits.
_DOTTED = re.compile(r"(\d\d?)\. ?(\d\d?)\. ?(\d{4})|(\d\d)\.(\d\d)\.(\d\d)")
_COMPACT = re.compile(r"\d{8}t\d{4,6}z?")


def parse_times(texts: Sequence[str], share: float = 0.5) -> list[np.ndarray]:
    """Read a column's distinct values as times, if more than a ``share`` of them are times.

    Returns:
        One ``datetime64[us]`` array in UTC for each reading of the column, with NaT for what is
        not a time. A column that does not hold times has no reading. One in which the day or the
        month may come first has two, and the one that spans less time is first.
    """
    sample = [text.lower() for text in texts[:SAMPLE_SIZE]]
    if not any(_COMPACT.fullmatch(text) or max(_parse(text)) != NOT_A_TIME for text in sample):
        return []
    values = np.array(texts, dtype=object)
    iso = np.array([text[:4].isdigit() for text in texts])
    parsed = pd.to_datetime(values[iso], format="ISO8601", utc=True, errors="coerce")
    both = np.full((len(texts), 2), NOT_A_TIME)
    both[iso] = parsed.tz_localize(None).as_unit("us").to_numpy().view(np.int64)[:, None]
    for place in np.flatnonzero(both[:, 0] == NOT_A_TIME):
        both[place] = _parse(values[place].lower())

    is_time = both != NOT_A_TIME
    others = sum(text.lower() not in MISSING for text in values[~is_time.any(axis=1)])
    counts = is_time.sum(axis=0)
    if counts.max() <= share * (counts.max() + others):
        return []
    orders = sorted(
        np.flatnonzero(counts == counts.max()), key=lambda k: np.ptp(both[is_time[:, k], k])
    )
    readings = [both[:, order].astype("datetime64[us]") for order in orders]
    return readings[:1] if np.array_equal(both[:, 0], both[:, 1]) else readings


def as_trained(
    context: pd.DataFrame, categories: Mapping[str, Collection[str] | None]
) -> pd.DataFrame:
    """Give a context's times the form in which a policy was trained on them.

    Args:
        context: The columns that the policy reads.
        categories: Each column's categories in training, or None if it was numeric. Policies that
            release 0.1.0 saved have times as categories, spelled as they were in the log.

    Returns:
        The context, with each column of times as seconds since 1970 or as those categories.
    """
    converted = {}
    for name, labels in categories.items():
        if context[name].dtype.kind != "M":
            continue
        times = pd.to_datetime(context[name], utc=True).dt.tz_localize(None)
        if labels is None:
            converted[name] = times.dt.as_unit("s").astype("int64").where(times.notna())
            continue
        texts = list(labels)
        readings = [pd.Series(texts, index=reading) for reading in parse_times(texts)]
        spelled = [
            times.map(each[each.index.notna() & ~each.index.duplicated()]) for each in readings
        ]
        unknown = times.astype(str).where(times.notna())
        converted[name] = (
            max(spelled, key=pd.Series.count, default=unknown).astype(object).fillna(unknown)
        )
    return context.assign(**converted)


def _parse(text: str) -> tuple[int, int]:
    """Return the microseconds since 1970 if the month comes first, and if the day does."""
    seconds, text = 0.0, " ".join(text.split())  # Some locales write a narrow space before PM.
    if clock := _CLOCK.search(text):
        hour, minute, second, half, sign, zone_hour, zone_minute = clock.groups("0")
        if int(hour) > (24 if half == "0" else 12):
            return NOT_A_TIME, NOT_A_TIME
        hours = int(hour) if half == "0" else int(hour) % 12 + (12 if half == "p" else 0)
        zone = (3600 * int(zone_hour) + 60 * int(zone_minute)) * (-1 if sign == "-" else 1)
        seconds = 3600 * hours + 60 * int(minute) + float(second.replace(",", ".")) - zone
        text = text[: clock.start()] + " " + text[clock.end() :]
    month_first, day_first = (
        NOT_A_TIME if day is None else day * 86_400 * MICROSECONDS + round(seconds * MICROSECONDS)
        for day in ((0, 0) if clock and text.isspace() else _days(text))
    )
    return month_first, day_first


@lru_cache(maxsize=2**16)
def _days(text: str) -> tuple[int | None, int | None]:
    """Return the days since 1970 if the month comes first, and if the day does."""
    text = _FILLERS.sub("", text).strip(" ,_-")
    if match := _YEAR_LAST.fullmatch(text):
        first, _, second, year = match.groups()
        return _day(year, first, second), _day(year, second, first)
    day = None
    if match := _YEAR_FIRST.fullmatch(text):
        day = _day(*filter(None, match.groups()))
    elif match := _DOTTED.fullmatch(text):
        day = _day(*reversed([part for part in match.groups() if part]))
    elif len(words := re.findall(r"[^\W\d]+", text)) == 1 and words[0] in MONTHS:
        numbers = re.findall("[0-9]+", text)
        if numbers and len(numbers[0]) != 4:
            numbers.reverse()
        if len(numbers) == 2 or (len(numbers) == 1 and len(numbers[0]) == 4):
            day = _day(numbers[0], MONTHS[words[0]], *numbers[1:])
    return day, day


def _day(year: str, month: str | int, day: str = "1") -> int | None:
    century = 0 if len(year) > 2 else 2000 if int(year) < 69 else 1900
    try:
        return (date(century + int(year), int(month), int(day)) - EPOCH).days
    except ValueError, OverflowError:
        return None
