"""A log's set of actions, and the targets that its columns describe."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from opebench.core import checks
from opebench.core.actions import ActionSpace
from opebench.core.errors import InputError, RowError, unknown
from opebench.core.log import MAX_ACTIONS
from opebench.core.policy import Deterministic, Target
from opebench.io.columns import Columns, find, fold, with_prefix
from opebench.io.labels import listed, lookalikes, natural_order, plain
from opebench.io.tables import check_limit


class Actions:
    """The actions that were logged or on offer, joined by those that targets name."""

    def __init__(self, title: str, logged: Iterable[str]) -> None:
        self.title, self.labels = title, set(logged)
        check_limit(title, "distinct actions", len(self.labels), MAX_ACTIONS)
        self.logged = frozenset(self.labels)
        self._by_value: dict[str, list[str]] = defaultdict(list)
        for label in self.logged:
            self._by_value[plain(label)].append(label)

    def in_cells(self, labels: Iterable[str]) -> list[str]:
        """The action that each label in a target's cells means."""
        actions = [self._meant(label, self._by_value.get(plain(label), [])) for label in labels]
        check_limit(self.title, "distinct actions", len(self.labels), MAX_ACTIONS)
        return actions

    def in_header(self, labels: Iterable[str]) -> list[str]:
        """The same for the ends of column names, whose letter case and spacing may differ."""
        by_name = defaultdict(list)
        for label in self.logged:
            by_name[fold(plain(label))].append(label)
        given = list(labels)
        taken = self.logged.intersection(given)
        return [
            self._meant(label, [a for a in by_name[fold(plain(label))] if a not in taken])
            for label in given
        ]

    def ordered(self) -> pd.Index:
        return pd.Index(natural_order(self.labels))

    def notes(self) -> list[str]:
        notes = lookalikes("the actions", self.labels)
        if unlogged := natural_order(self.labels - self.logged):
            notes.append(f"A target names actions that the log never has: {listed(unlogged)}.")
        return notes

    def _meant(self, label: str, alike: list[str]) -> str:
        if label not in self.logged:
            label = alike[0] if len(alike) == 1 else plain(label)
        self.labels.add(label)
        return label


def prefixed(
    names: Sequence[str], prefix: str, columns: Columns
) -> tuple[dict[int, str], list[str]]:
    """Find a prefix's columns and their labels. Also name those left out for having another use."""
    matches = with_prefix(names, prefix)
    # A target's probabilities can be context as well, so context does not claim a column.
    claimed = {find(names, name) for name in columns.names if name not in columns.context}
    left_out = [names[place] for place in matches if place in claimed]
    for longer in columns.target_probs:
        if len(longer) > len(prefix):
            claimed.update(with_prefix(names, longer))
    if not (own := {place: label for place, label in matches.items() if place not in claimed}):
        starts = {name[:end] for name in names for end in _word_starts(name)}
        raise unknown("column prefix", prefix, sorted(starts))
    return own, left_out


def _word_starts(name: str) -> list[int]:
    return [joint.end() for joint in re.finditer("[ _.:-]+", name)]


def from_choices(field: str, labels: pd.Categorical, meant: list[str], actions: pd.Index) -> Target:
    """The target that takes the action in each row's cell."""
    checks.refuse(field, labels.codes < 0, lambda _: "the value is missing")
    return Target(Deterministic(actions.get_indexer(pd.Index(meant))[labels.codes], len(actions)))


def from_matrix(
    prefix: str, probs: np.ndarray, meant: list[str], logged: Iterable[str], actions: pd.Index
) -> Target:
    """The target whose probability of action ``meant[j]`` is ``probs[:, j]``."""
    labels, taken = pd.Index(meant), set(logged)
    if not labels.is_unique:
        twice = labels[labels.duplicated()][0]
        raise InputError(f"two columns that start with {prefix!r} are for the action {twice!r}")
    if absent := [prefix + label for label in natural_order(taken - set(meant))]:
        raise InputError(f"each logged action needs a target column. Missing: {listed(absent)}")

    try:
        checked = checks.distribution_table(prefix, probs, probs.shape)
    except RowError as error:
        row, problem = error.row, error.problem
        if probs[row].min() < 0:
            name = prefix + meant[probs[row].argmin()]
            raise RowError(f"column {name!r}", row, problem) from None
        if unknown_labels := [prefix + label for label in meant if label not in taken]:
            problem += f". The sum includes {listed(unknown_labels)}, of no logged action"
        raise RowError(f"columns {prefix + '*'!r}", row, problem) from None

    if labels.equals(actions):
        return Target.of(checked, ActionSpace(actions))
    places = actions.get_indexer(labels)

    def table(contexts: slice | np.ndarray) -> np.ndarray:
        given = checked(contexts)
        spread = np.zeros((len(given), len(actions)))
        spread[:, places] = given
        return spread

    return Target.of(table, ActionSpace(actions))
