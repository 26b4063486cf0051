"""Reading a log with a row for each slot of a list."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from opebench.core import checks
from opebench.core.errors import InputError, RowError
from opebench.core.list_checks import check_lists
from opebench.core.rankers import PlackettLuce
from opebench.core.rankings import RankingLog
from opebench.io import target_columns
from opebench.io.builder import LogBuilder, LoggedData
from opebench.io.columns import Columns, Layout, fold
from opebench.io.labels import listed, untyped
from opebench.io.tables import RawTable
from opebench.io.values import Values

_PLACES = (
    *("top", "upper", "left", "first", "second", "third", "fourth", "fifth"),
    *("middle", "center", "centre", "right", "lower", "bottom", "last"),
)
"""Words whose meaning gives the order of the slots."""


class RankingBuilder(LogBuilder):
    """Builds a `RankingLog` from the columns that --decision and --position name."""

    def __init__(self, table: RawTable, columns: Columns, layout: Layout) -> None:
        super().__init__(table, columns, layout)
        self.decision = self.places(columns.decision)[0]
        self.position = self.places(columns.position)[0]
        self._values: Values | None = None
        self._rankers: dict[str, PlackettLuce] = {}
        if self.decision in (self.position, self.action):
            raise InputError(
                f"{table.describe(self.decision)} cannot also be the decision, which is the column "
                "that the slots of one list share"
            )
        prefixes = [*columns.target_scores, *filter(None, [columns.logging_scores])]
        self.scored = {prefix: self._prefixed(prefix) for prefix in prefixes}

    def build(self) -> LoggedData:
        data = super().build()
        log, targets = data.log, dict(data.targets)
        assert isinstance(log, RankingLog)
        for name, target in targets.items():
            title = self.column_title(name) if name in self.place else f"columns {name + '*'!r}"
            check_lists(title, target, log)
        for prefix in self.columns.target_scores:
            targets[prefix] = self._rankers[prefix].on(log)
        return replace(data, targets=targets)

    def read(self, labels: Collection[int] = (), numbers: Collection[int] = ()) -> Values:
        scores = [place for places in self.scored.values() for place in places]
        self._values = super().read(labels, [*numbers, *scores])
        return self._values

    def locate(self, error: RowError) -> str:
        label = None if self._values is None else self._values.labels(self.decision)[error.row]
        return super().locate(error) + ("" if pd.isna(label) else f", in the list {label!r}")

    def make_log(self, values: Values, **arguments: Any) -> RankingLog:
        columns = self.columns
        decision = untyped(values.labels(self.decision))
        self._note_lookalikes(values, self.decision, decision)
        checks.refuse("decision", decision.codes < 0, lambda _: "the value is missing")
        arguments["position"] = self._in_order(values, arguments["position"], decision.codes)
        scores = {x: self._scores(values, x, arguments["actions"]) for x in self.scored}
        for each in scores.values():  # an item with a score is on offer, logged or not
            arguments["actions"] = arguments["actions"].union(each.columns, sort=False)
        self._rankers = {prefix: PlackettLuce(each) for prefix, each in scores.items()}
        if columns.action_features:
            items = arguments["action"], arguments["actions"]
            arguments["action_features"] = self._features(values, *items)
        return RankingLog(
            decision=decision.codes,
            click_model=columns.click_model,  # type: ignore[arg-type]
            logging=self._rankers[columns.logging_scores] if columns.logging_scores else None,
            **arguments,
        )

    def _in_order(self, values: Values, position: np.ndarray, decision: np.ndarray) -> np.ndarray:
        """Order positions that are words by their meaning, or else as the lists' rows are."""
        labels = untyped(values.labels(self.position))
        checks.refuse("position", labels.codes < 0, lambda _: "the value is missing")
        if any(each.isdecimal() for name in labels.categories for each in name):
            return position
        place = pd.Index(_PLACES).get_indexer(labels.categories.map(fold))
        if (place < 0).any():
            place = self._mean_places(labels, decision)
        order = np.argsort(place, kind="stable")
        self.notes.append(
            f"From the top, the slots are {listed(labels.categories[order].tolist())}."
        )
        return np.asarray(np.argsort(order)[labels.codes])

    def _mean_places(self, labels: pd.Categorical, decision: np.ndarray) -> np.ndarray:
        """Return how far down its list's rows each position stands, if that can be relied on."""
        row = pd.Series(decision).groupby(decision).cumcount()
        place = row.groupby(labels.codes).mean().to_numpy()
        steps = pd.Series(place[labels.codes]).groupby(decision).diff()
        if 4 * (steps <= 0).sum() > steps.count():
            problem = (
                f"the slots in {self.table.describe(self.position)} are words, and the rows do not "
                "show their order. Number the slots from the top"
            )
            if self.scored or self.columns.click_model in ("cascade", "whole"):
                raise InputError(problem)
            self.notes.append(f"The order of the slots is a guess: {problem}.")
        return np.asarray(place)

    def _scores(self, values: Values, prefix: str, logged: pd.Index) -> pd.DataFrame:
        """Read a column of scores for each item. An empty cell means that it is not on offer."""
        places = self.scored[prefix]
        items = target_columns.Actions(self.table.title, logged).in_header(places.values())
        if absent := [prefix + label for label in logged.difference(pd.Index(items), sort=False)]:
            raise InputError(
                f"each logged item needs a column of scores. Missing: {listed(absent)}"
            )
        scores = np.column_stack([self._numbers(values, x) for x in places])
        if empty := [prefix + items[k] for k in np.flatnonzero(np.isnan(scores).all(axis=0))]:
            self.notes.append(f"An item without a score is never shown. Empty: {listed(empty)}.")
        return pd.DataFrame(scores, columns=items)

    def _numbers(self, values: Values, place: int) -> np.ndarray:
        column = values.feature(place)
        is_numeric = isinstance(column, np.ndarray) and column.dtype.kind == "f"
        return np.asarray(column) if is_numeric else values.numbers(place)

    def _features(self, values: Values, taken: pd.Categorical, items: pd.Index) -> np.ndarray:
        """Describe each item by its rows. One that was never logged gets the mean."""
        action, frame = taken.set_categories(items).codes, {}
        checks.refuse("action", action < 0, lambda _: "the value is missing")
        _, first, of_row = np.unique(action, return_index=True, return_inverse=True)
        for place in self.places(*self.columns.action_features):
            frame[place] = column = self.feature(values, place)
            codes = pd.factorize(column)[0]
            checks.refuse(
                self.table.describe(place),
                codes != codes[first][of_row],
                lambda _: (
                    "it differs from this item's earlier rows. A target may show the item in other "
                    "lists, so an item's features must be the same in all of them"
                ),
            )
        logged = pd.get_dummies(pd.DataFrame(frame).take(first).set_axis(action[first]))
        by_item = logged.apply(pd.to_numeric).astype(float).reindex(range(len(items)))
        return np.asarray(by_item.fillna(by_item.mean()).fillna(0))
