"""The tables of a user's own graph: columns of ids, ratings, and fields that describe nodes."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from opebench.core.checks import refuse
from opebench.core.errors import InputError, RowError
from opebench.datasets.graphs.graph import ITEM, USER
from opebench.datasets.graphs.rated_graph import Ids, Rated
from opebench.datasets.ratings import LIKED_RATING
from opebench.io.files import File
from opebench.io.formats import open_table
from opebench.io.labels import ends_with_totals, relabel
from opebench.io.numbers import MISSING
from opebench.io.tables import NoRowsError, RawTable
from opebench.io.times import parse_times
from opebench.io.values import Values

# Whole numbers as a spreadsheet or pandas may write them: 12.0, or 1,234 with any separator.
_ZERO_FRACTION = re.compile(r"(0|[1-9]\d*)(?:[.,]00?)?")
_THOUSANDS = re.compile(r"0|[1-9]\d{0,2}(?:[,. '’]\d{3})*")


class GraphFile:
    """A table that may have no rows. Its header is the line with the most ``wanted`` names."""

    def __init__(self, path: Path, wanted: Collection[str]) -> None:
        self.path = path
        self.table: RawTable | None = None
        try:
            self.table = open_table(File.at(path), wanted)
            self.names = self.table.names
        except NoRowsError as error:
            if not error.names:
                raise InputError(f"{path} is empty. It needs at least a header") from None
            self.names = error.names

    @property
    def notes(self) -> list[str]:
        return [f"{self.path.name}: {note}" for note in self.table.notes] if self.table else []

    def lacks(self, what: str) -> InputError:
        """Build the error for a header that lacks something."""
        if len(self.names) == 1 and len(self.names[0].split()) > 1:
            return InputError(
                f"{self.path} has spaces or non-breaking spaces between its columns, so its header "
                f"reads as the one name {self.names[0]!r}. Separate the columns by commas or tabs"
            )
        return InputError(f"{self.path} has no {what}. Its header is {', '.join(self.names)}")

    def leak(self) -> InputError:
        """Build the error for a table of both users and items."""
        return InputError(
            f"{self.path} joins users and items directly, which could give away the ratings that "
            "are held out. Such edges come only from the ratings"
        )

    def locate(self, row: int) -> str:
        assert self.table is not None
        return self.table.locate(row)

    def labels(self, columns: Collection[int]) -> dict[int, pd.Categorical]:
        """Return columns as text. An empty cell is a missing value."""
        try:
            if self.table is not None:
                values = Values(self.table, labels=columns)
                return {place: _unformatted(values.labels(place)) for place in columns}
        except NoRowsError:
            pass
        return dict.fromkeys(columns, pd.Categorical([]))

    def ids(self, kind: str, labels: pd.Categorical[Any]) -> Ids:
        """Check a column that must name a node in every row."""
        if (missing := labels.codes < 0).any():
            raise InputError(f"{self.locate(int(missing.argmax()))}: the {kind} is missing")
        return Ids(kind, labels, self.locate)

    def rated(self, user: int, item: int, rating: int, time: int | None, threshold: float) -> Rated:
        """Read the ratings from the columns at these places."""
        if self.table is None:
            raise NoRowsError(str(self.path))
        values = Values(self.table, [user, item], [rating] if time is None else [rating, time])
        users, items = (_unformatted(values.labels(place)) for place in (user, item))
        for labels in (users, items):
            if ends_with_totals(labels):
                where = self.locate(len(labels) - 1)
                raise InputError(f"{where}: {labels[-1]!r} looks like a row of sums. Remove it")
        try:
            ratings = values.numbers(rating)
            order = None if time is None else _time_order(values, time)
        except RowError as error:
            raise InputError(f"{self.locate(error.row)}, {error.field}: {error.problem}") from None
        ends = self.ids(USER, users), self.ids(ITEM, items)
        return Rated(*ends, self._liked(ratings, threshold), order)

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


def identifier(text: str) -> str:
    """Spell a column's or a file's name as a meta graph can."""
    return re.sub(r"[\W_]+", "_", text.lower()).strip("_")


def _unformatted(labels: pd.Categorical[Any]) -> pd.Categorical[Any]:
    """Undo a spreadsheet's formatting of ids, which may differ between the files of one graph."""
    texts = [re.sub("[\xa0\u202f]", " ", text) for text in labels.categories.tolist()]
    whole = texts
    if all(map(_ZERO_FRACTION.fullmatch, texts)):
        whole = [_ZERO_FRACTION.sub(r"\1", text) for text in texts]
    elif all(map(_THOUSANDS.fullmatch, texts)):
        whole = [re.sub(r"\D", "", text) for text in texts]
    return relabel(labels.codes, whole if len(set(whole)) == len(set(texts)) else texts)


def _time_order(values: Values, place: int) -> np.ndarray:
    """Return numbers that sort as the times do. A missing time comes first."""
    feature = values.feature(place)
    if feature.dtype == np.float64:
        return np.where(np.isnan(feature), -np.inf, feature)
    if values.columns[place].dtype.kind == "M":
        return np.asarray(pd.factorize(feature, sort=True)[0])

    # The order splits the ratings, so a time that is in doubt is an error here, and not a note.
    field, labels = values.table.describe(place), values.labels(place)
    texts = labels.categories.tolist()
    readings = parse_times(texts, share=0) or [np.full(len(texts), np.datetime64("NaT", "us"))]
    unread = np.isnat(readings[0]) & [text.lower() not in MISSING for text in texts]
    advice = "Write times as 2024-01-31 18:30, or as numbers"
    refuse(
        field,
        np.append(unread, False)[labels.codes],
        lambda row: f"cannot read the time {labels[row]!r}. {advice}",
    )
    ranks = [np.append(pd.factorize(each, sort=True)[0], -1)[labels.codes] for each in readings]
    refuse(
        field,
        ranks[0] != ranks[-1],
        lambda row: f"in {labels[row]!r} the day or the month may come first. {advice}",
    )
    return np.asarray(ranks[0])
