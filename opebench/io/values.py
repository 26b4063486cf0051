"""The columns of a table as labels, numbers and times.

A column that has a type is only converted. In a column of text, each distinct value is parsed once.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from opebench.core.checks import refuse
from opebench.io.columns import tidy
from opebench.io.labels import are_plain, relabel, untyped
from opebench.io.numbers import (
    AMBIGUOUS,
    DECIMAL_MARKS,
    MISSING,
    Form,
    parse_number,
    parse_probability,
)
from opebench.io.tables import RawTable, several_values
from opebench.io.times import parse_times

NUMERIC_KINDS = "biuf"


class ParsedNumbers(NamedTuple):
    """The value and the ``Form`` of each row of a text column."""

    values: np.ndarray
    forms: np.ndarray


class Values:
    """Reads some columns of a table, and converts each to what its use requires.

    Columns are given by their place in the header. A value that cannot be converted raises a
    ``RowError``.

    Args:
        table: The table to read.
        labels: The columns that are needed as text.
        others: The columns that are needed as numbers, or as whatever they turn out to hold.
    """

    def __init__(self, table: RawTable, labels: Collection[int], others: Collection[int] = ()):
        self.table = table
        self.columns = table.read(set(labels), set(others) - set(labels))
        self.notes: list[str] = []
        self._others = others
        self._labels: dict[int, pd.Categorical] = {}
        self._parsed: dict[int, ParsedNumbers] = {}

    def labels(self, place: int) -> pd.Categorical:
        """Return a column as text without its padding, in order of first appearance."""
        if place not in self._labels:
            try:
                codes, distinct = pd.factorize(self.columns[place])
            except TypeError:
                raise several_values(self.table, place) from None
            if isinstance(distinct, pd.CategoricalIndex):
                distinct = distinct.categories[distinct.codes]
            texts = distinct.astype(str).tolist()
            if distinct.dtype.kind not in NUMERIC_KINDS:
                texts = [tidy(text) or None for text in texts]
            self._labels[place] = relabel(codes, texts)
        return self._labels[place]

    def identifiers(self, place: int) -> pd.Series[Any] | pd.Categorical:
        """Return labels of which there may be millions, as they are unless they need tidying."""
        column = self.columns[place]
        is_coded = isinstance(column.dtype, pd.CategoricalDtype)
        if column.dtype.kind in "iu" or are_plain(column.cat.categories if is_coded else column):
            return column
        return untyped(self.labels(place))

    def numbers(self, place: int, gaps: bool = False) -> np.ndarray:
        """Return a column that must have a finite number in every row, or with ``gaps`` NaN."""
        if not self.is_numeric(place):
            self._refuse_absent(place, self._parse(place).values, gaps)
        numbers = self._numbers(place)
        self._refuse_absent(place, numbers, gaps)
        return numbers

    def probabilities(self, place: int, gaps: bool = False) -> np.ndarray:
        """Return a column that must have a plain number in every row, or with ``gaps`` NaN."""
        if self.is_numeric(place):
            return self.numbers(place, gaps)
        labels = self.labels(place)
        distinct = [parse_probability(text) for text in labels.categories.tolist()]
        numbers: np.ndarray = np.array([*distinct, np.nan])[labels.codes]
        self._refuse_absent(place, numbers, gaps)
        return numbers

    def matrix(self, places: Collection[int]) -> np.ndarray:
        """Return columns of probabilities as one (rows, columns) array."""
        matrix = np.empty((len(self.columns[next(iter(places))]), len(places)), order="F")
        for column, place in enumerate(places):
            matrix[:, column] = self.probabilities(place)
            if self.is_numeric(place):  # so that the numbers are in memory only once
                self.columns[place] = pd.Series(matrix[:, column], copy=False)
        return matrix

    def feature(self, place: int) -> np.ndarray | pd.Categorical:
        """Return a context column as float64, datetime64 or categories, as its values show."""
        column = self.columns[place]
        if column.dtype.kind == "M":
            return pd.to_datetime(column, utc=True).dt.tz_localize(None).to_numpy("datetime64[us]")
        if column.dtype.kind == "m":
            return column.dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
        if self.is_numeric(place):
            return self._numbers(place)
        if readings := parse_times(self.labels(place).categories.tolist()):
            return self._times(place, readings)
        counts = _count(self._parse(place).forms)
        if not _holds_categories(counts):
            return self._numbers(place)
        if counts[Form.WHOLE] + counts[Form.POINT :].sum() > counts[Form.WORD]:
            others = "words" if counts[Form.WORD] else "codes with leading zeros"
            self._note(place, f"is read as categories, because it has {others} among its numbers.")
        return untyped(self.labels(place))

    def is_numeric(self, place: int) -> bool:
        """Tell whether a column came as numbers, and not as text or times."""
        return self.columns[place].dtype.kind in NUMERIC_KINDS

    def _parse(self, place: int) -> ParsedNumbers:
        if place not in self._parsed:
            labels = self.labels(place)
            distinct = [*map(parse_number, labels.categories.tolist()), (np.nan, Form.MISSING)]
            values, forms = zip(*distinct, strict=True)
            self._parsed[place] = ParsedNumbers(
                np.array(values)[labels.codes], np.fromiter(forms, np.uint8)[labels.codes]
            )
        return self._parsed[place]

    def _numbers(self, place: int) -> np.ndarray:
        """Return a column of finite numbers, with NaN where one is missing."""
        if self.is_numeric(place):
            numbers = _as_float64(self.columns[place])
        else:
            numbers, forms = self._parse(place)
            self._refuse(
                place,
                forms == Form.WORD,
                "is not a number, unlike most of the column. Correct it or leave it empty",
            )
            numbers = np.where(self._has_thousands(place), np.rint(numbers * 1000), numbers)
        self._refuse(place, np.isinf(numbers), "is not a finite number")
        return numbers

    def _has_thousands(self, place: int) -> np.ndarray:
        """Find the values such as 1,234 whose mark separates thousands.

        The column's other values decide. If they show no decimal mark, a mark is decimal when it
        is the only one that the other columns show. A table that shows none uses the point.
        """
        forms = self._parse(place).forms
        counts = _count(forms)
        if not counts[list(AMBIGUOUS)].any():
            return np.zeros(len(forms), bool)
        own = _marks(counts)
        marks = own or self._marks_of_table() or {Form.POINT}
        other_mark = np.isin(forms, [form for form, mark in AMBIGUOUS.items() if marks != {mark}])
        if len(own) != 1:
            self._refuse(
                place,
                other_mark,
                "may be a fraction or a number of thousands. Save the file without thousands "
                "separators, or with decimal points",
            )
        return other_mark

    def _marks_of_table(self) -> set[Form]:
        texts = (place for place in self._others if self.columns[place].dtype.kind == "O")
        counts = (_count(self._parse(place).forms) for place in texts)
        shown = (_marks(each) for each in counts if not _holds_categories(each))
        return set(self.table.decimal_marks).union(*shown)

    def _times(self, place: int, readings: list[np.ndarray]) -> np.ndarray:
        labels = self.labels(place)
        texts, times = labels.categories, readings[0]
        if len(readings) > 1:
            example = int((times.view(np.int64) != readings[1].view(np.int64)).argmax())
            self._note(
                place,
                f"does not show whether the day or the month comes first. {texts[example]!r} is "
                f"read as {pd.Timestamp(times[example]):%d %B %Y}. If that is wrong, write the "
                "dates as 2026-01-31.",
            )
        if words := [text for text in texts[np.isnat(times)] if text.lower() not in MISSING]:
            self._note(
                place,
                f"holds times. Its {labels.isin(words).sum():,} other values, such as "
                f"{_quoted(words[0])}, count as missing.",
            )
        return np.asarray(np.append(times, np.datetime64("NaT", "us"))[labels.codes])

    def _note(self, place: int, text: str) -> None:
        self.notes.append(f"Context {self.table.describe(place)} {text}")

    def _text(self, place: int, row: int) -> str:
        value = self.columns[place].iloc[row]
        return "" if pd.isna(value) else str(value).strip()

    def _refuse(self, place: int, bad: np.ndarray, problem: str) -> None:
        field = self.table.describe(place)
        refuse(field, bad, lambda row: f"{_quoted(self._text(place, row))} {problem}")

    def _refuse_absent(self, place: int, numbers: np.ndarray, gaps: bool) -> None:
        def problem(row: int) -> str:
            text = self._text(place, row)
            if text.lower() in MISSING:
                return "the value is missing"
            advice = ". Give probabilities, not percentages" if text.endswith("%") else ""
            return f"{_quoted(text)} is not a number{advice}"

        absent = np.isnan(numbers)
        if gaps:
            absent &= not self.is_numeric(place) and self._parse(place).forms != Form.MISSING
        refuse(self.table.describe(place), absent, problem)


def _as_float64(column: pd.Series[Any]) -> np.ndarray:
    """Convert numbers. A float32 that prints as 0.1 becomes 0.1, as it would in a CSV file."""
    numbers = column.to_numpy(np.float64, na_value=np.nan)
    if column.dtype.kind != "f" or getattr(column.dtype, "itemsize", 8) != 4:
        return numbers
    with np.errstate(all="ignore"):
        scale = 10.0 ** (6 - np.floor(np.log10(np.abs(numbers))))
        rounded = np.rint(numbers * scale) / scale
        return np.where(rounded.astype(np.float32) == numbers, rounded, numbers)


def _count(forms: np.ndarray) -> np.ndarray:
    return np.bincount(forms, minlength=len(Form))


def _marks(counts: np.ndarray) -> set[Form]:
    return {mark for mark in DECIMAL_MARKS if counts[mark]}


def _holds_categories(counts: np.ndarray) -> bool:
    """Tell from the count of each ``Form`` whether a context column holds categories."""
    words, numbers = counts[Form.WORD], counts[Form.WHOLE :].sum()
    fractions = counts[Form.POINT :].sum()
    if counts[Form.CODE] and not fractions:
        return True
    if words and words + counts[Form.TRUTH] > numbers:
        return True
    # Whole numbers with too many words to be typing errors, such as 1, 2, 3 and 4+.
    return bool(not fractions and words > max(1, numbers / 10))


def _quoted(text: str) -> str:
    return repr(text if len(text) <= 40 else text[:40] + "...")
