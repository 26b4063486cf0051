"""A Vowpal Wabbit log with a row for each candidate, whose features then feed the models."""

from collections.abc import Set
from dataclasses import replace

import numpy as np
import pandas as pd

from opebench.core.errors import InputError, RowError
from opebench.io.columns import Columns, find
from opebench.io.tables import Frame, RawTable, TypedColumns
from opebench.io.vowpal_wabbit.offers import MIN_RECURRENCE, NamedOffers

DECISION, CHOSEN = "_line", "_chosen"
MAX_CATALOGUE = 32
"""This many actions can each have a model of their own, to which fixed features add little."""


def is_better_by_candidate(named: NamedOffers, columns: Columns) -> bool:
    """Tell whether the actions' features say more than their names, and the options allow it."""
    if columns.action_features:
        return True
    if columns.target_probs or columns.position or columns.action or columns.logger:
        return False
    useful = [name for name, each in named.described.items() if _is_useful(each, named)]
    if columns.adaptive or columns.decision or not useful:
        return False
    counts = named.described[useful].groupby(np.array(named.names, object)).nunique(dropna=False)
    return len(named.labels) > MAX_CATALOGUE or bool((counts.to_numpy() > 1).any())


class Candidates(RawTable):
    """Each decision's fields, repeated beside the features of each action that it offered."""

    def __init__(self, decisions: Frame, named: NamedOffers, columns: Columns) -> None:
        assert decisions.layout is not None
        self.decisions, self.described = decisions, named.described
        layout, names = decisions.layout, decisions.names
        self.owner = np.repeat(np.arange(len(named.starts) - 1), np.diff(named.starts))
        # A line lists the chosen action first, which the order of the rows must not give away.
        places = pd.to_numeric(pd.Series([each.number for each in named.listings]), errors="coerce")
        order = np.lexsort((places.to_numpy()[named.entries], self.owner))
        self.listing, self.chosen = named.entries[order], np.isin(order, named.offers.taken)

        labels = pd.Series(np.array(named.names, dtype=object)[self.listing])
        if (repeat := labels.groupby([self.owner, labels]).cumcount()).any():
            labels = labels.mask(repeat > 0, labels + " (" + (repeat + 1).astype(str) + ")")
        own = layout.columns
        self.own = {own.action: labels, DECISION: self.owner + 1, CHOSEN: self.chosen}
        if named.has_probs:
            try:
                self.own[own.propensity] = named.probs()[order]
            except RowError as error:
                where = f"{decisions.locate(error.row)}, {error.field}"
                raise InputError(f"{where}: {error.problem}") from None
        of_taken = (own.propensity, columns.propensity, *columns.target_prob)
        self.of_taken = {x for given in of_taken if given for x in _places(names, given)}

        features = {x if x not in names else f"_multi.{x}": x for x in self.described.columns}
        self.features = features
        added = [DECISION, CHOSEN, *features]
        super().__init__(decisions.title, [*names, *added], len(self.owner))
        useful = [name for name, x in features.items() if _is_useful(self.described[x], named)]
        categories = {name for name, x in features.items() if self.described[x].dtype.kind != "f"}
        note = "Each action on offer is a candidate, whose features the models read."
        self.notes = [*decisions.notes, note]
        self.layout = replace(
            layout,
            columns=replace(own, decision=DECISION, chosen=CHOSEN, action_features=useful),
            categories={*layout.categories, *categories},
        )

    def _read(self, labels: Set[int], others: Set[int]) -> TypedColumns:
        shared = {
            place
            for place in labels | others
            if place < len(self.decisions.names) and self.names[place] not in self.own
        }
        read = self.decisions.read(labels & shared, others & shared)
        columns = {place: x.take(self.owner).reset_index(drop=True) for place, x in read.items()}
        for place in shared & self.of_taken:
            columns[place] = columns[place].where(self.chosen)
        for place in (labels | others) - shared:
            if (name := self.names[place]) in self.own:
                columns[place] = pd.Series(self.own[name])
            else:
                feature = self.described[self.features[name]]
                columns[place] = feature.take(self.listing).reset_index(drop=True)
        return columns

    def locate(self, row: int) -> str:
        return self.decisions.locate(int(self.owner[row]))


def _places(names: list[str], given: str) -> list[int]:
    """Find a column, if the option names one and not a number."""
    try:
        return [find(names, given)]
    except InputError:
        return []


def _is_useful(feature: pd.Series, named: NamedOffers) -> bool:
    """A category that seldom recurs, such as a title or an id, says nothing of other actions."""
    count = feature.nunique()
    if feature.dtype.kind == "f":
        return True
    is_id = count == len(named.labels) and named.naming != "number"
    return not is_id and MIN_RECURRENCE * count <= len(named.entries)
