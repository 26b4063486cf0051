"""The tables of a user's own graph: columns of ids, ratings, and fields that describe nodes."""

import re
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from opebench.core.checks import refuse
from opebench.core.errors import InputError, RowError
from opebench.datasets.graphs.graph import ITEM, USER
from opebench.datasets.graphs.rated_graph import Ids, Rated
from opebench.datasets.ratings import LIKED_RATING
from opebench.io import scan
from opebench.io.delimited import Delimited
from opebench.io.tables import PARQUET, NoRowsError, Parquet, RawTable, no_rows


class Sheet:
    """A table that may have no rows. Its header is the line with the most ``wanted`` names."""

    def __init__(self, path: Path, wanted: Collection[str]) -> None:
        self.path = path
        self.table: RawTable | None = None
        try:
            self.table = (
                Parquet(path) if path.suffix.lower() in PARQUET else Delimited(path, wanted)
            )
            self.names = self.table.names
        except NoRowsError as error:
            if not error.names:
                raise InputError(f"{path} is empty. It needs at least a header") from None
            self.names = list(error.names)

    @property
    def notes(self) -> list[str]:
        return [f"{self.path.name}: {note}" for note in self.table.notes] if self.table else []

    def lacks(self, what: str) -> InputError:
        return InputError(f"{self.path} has no {what}. Its header is {', '.join(self.names)}")

    def leak(self) -> InputError:
        return InputError(
            f"{self.path} joins users and items directly, which could give away the ratings that "
            "are held out. Such edges come only from the ratings"
        )

    def locate(self, row: int) -> str:
        assert self.table is not None
        return f"{self.path}, {self.table.locate(row)}"

    def labels(self, columns: Collection[int]) -> dict[int, pd.Categorical]:
        """Columns as text. An empty cell is a gap."""
        try:
            if self.table is not None:
                return scan.read(self.table, scan.Wanted(labels=columns)).labels
        except NoRowsError:
            pass
        return dict.fromkeys(columns, pd.Categorical([]))

    def ids(self, kind: str, labels: pd.Categorical[Any]) -> Ids:
        """A column that must name a node in every row."""
        if (gaps := labels.codes < 0).any():
            raise InputError(f"{self.locate(int(gaps.argmax()))}: the {kind} is missing")
        return Ids(kind, labels, self.locate)

    def rated(self, user: int, item: int, rating: int, time: int | None, threshold: float) -> Rated:
        if self.table is None:
            raise no_rows(str(self.path))
        times = [] if time is None else [time]
        with self._located():
            found = scan.read(self.table, scan.Wanted([user, item], [rating], features=times))
            when = None if time is None else _times(scan.field(self.table, time), found, time)
        ends = self.ids(USER, found.labels[user]), self.ids(ITEM, found.labels[item])
        return Rated(*ends, self._liked(found.numbers[rating], threshold), when)

    def _liked(self, ratings: np.ndarray, threshold: float) -> np.ndarray:
        binary = threshold == LIKED_RATING and np.isin(ratings, (0, 1)).all()
        liked = ratings >= (1 if binary else threshold)
        if liked.all() or not liked.any():
            low, high = ratings.min(), ratings.max()
            cause = (
                f"every rating is {low:g}, so no threshold can tell liked items from the rest"
                if low == high
                else f"ratings run from {low:g} to {high:g}, and the threshold is {threshold:g}. "
                "Pass --set threshold=R, where R is the lowest rating that counts as liked"
            )
            which = "every" if liked.any() else "no"
            raise InputError(f"{self.path}: {which} item would be liked, because {cause}")
        return liked

    @contextmanager
    def _located(self) -> Iterator[None]:
        try:
            yield
        except RowError as error:
            raise InputError(f"{self.locate(error.row)}, {error.field}: {error.problem}") from None


def identifier(text: str) -> str:
    """Spell a column's or a file's name as a meta graph can."""
    return re.sub(r"[\W_]+", "_", text.lower()).strip("_")


def _times(field: str, found: scan.Found, column: int) -> np.ndarray:
    """Numbers that sort as the times do. A gap comes first."""
    if column in found.numbers:
        numbers = found.numbers[column]
        return np.where(np.isnan(numbers), -np.inf, numbers)
    labels = found.labels[column]
    readings = _dates(labels.categories)
    dates = min(readings, key=lambda each: np.count_nonzero(each.isna()))
    advice = "Write times as 2024-01-31 18:30, or as numbers"
    refuse(
        field,
        np.append(dates.isna(), False)[labels.codes],
        lambda row: f"cannot read the time {labels[row]!r}. {advice}",
    )
    ranks, *others = (
        np.append(pd.factorize(each, sort=True)[0], -1)[labels.codes]
        for each in readings
        if not each.hasnans
    )
    for other in others:
        refuse(
            field,
            other != ranks,
            lambda row: f"in {labels[row]!r} the day or the month may come first. {advice}",
        )
    return np.asarray(ranks)


def _dates(texts: pd.Index) -> list[pd.DatetimeIndex]:
    """The readings of dates that are all written as the first is."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # pandas warns when a date overrules ``dayfirst``
        guesses = [guess_datetime_format(texts[0], dayfirst=first) for first in (False, True)]
    forms = [form for form in guesses if form and not form.startswith(("%Y-", "%Y/%d"))]
    return [
        pd.to_datetime(texts, format=form, utc=True, errors="coerce")
        for form in forms or ["ISO8601"]
    ]
