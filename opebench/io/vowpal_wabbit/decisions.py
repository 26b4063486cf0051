"""A Vowpal Wabbit log as a table, whichever format it came in."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from opebench.core.errors import InputError
from opebench.io import tables
from opebench.io.columns import Columns, Layout, find
from opebench.io.files import File, at_line
from opebench.io.tables import Frame, RawTable, check_limit
from opebench.io.vowpal_wabbit.candidates import Candidates, is_better_by_candidate
from opebench.io.vowpal_wabbit.offers import Decision, NamedOffers, Offers

ACTION, COST, PROBABILITY = "_label_Action", "_label_cost", "_label_probability"
LINE, SLOT, WEIGHT = "_line", "_slot", "_weight"
"""The columns that are added to a log's own."""


def read_decisions(
    file: File, decisions: Iterable[Decision | str], columns: Columns, *, sparse: bool = False
) -> RawTable:
    """Return a table with a row for each decision, for each slot, or for each candidate.

    Args:
        file: The log.
        decisions: Its decisions. A text in their place says why an entry is skipped.
        columns: The user's options.
        sparse: Whether a numeric feature that a decision leaves out is 0, and not missing.
    """
    table = Decisions(file, decisions, columns, sparse=sparse)
    if table.kind == "one action" and is_better_by_candidate(table.named, columns):
        return Candidates(table, table.named, columns)
    return table


class Decisions(Frame):
    """The plain fields and shared features of each decision or slot. See `read_decisions`."""

    layout: Layout

    def __init__(
        self, file: File, decisions: Iterable[Decision | str], columns: Columns, *, sparse: bool
    ) -> None:
        self.lines = array("q")
        offers, skipped = Offers(), Counter[str]()
        features: dict[str, None] = {}
        values: dict[str, dict[int, Any]] = defaultdict(dict)
        for decision in decisions:
            if isinstance(decision, str):
                skipped[decision] += 1
                continue
            with at_line(file, decision.line):
                offers.add(decision)
            features |= dict.fromkeys(decision.shared)
            for name, value in (decision.shared | decision.fields).items():
                values[name][len(self.lines)] = value
            self.lines.append(decision.line)
            check_limit(file.title, "rows", len(self.lines), tables.MAX_ROWS)
            check_limit(file.title, "columns", len(values), tables.MAX_COLUMNS)
            check_limit(file.title, "cells", len(self.lines) * len(values), tables.MAX_CELLS)
        counts = ", ".join(f"{count:,} {reason}" for reason, count in skipped.items())
        if not self.lines:
            raise InputError(f"{file.title} has no decision to evaluate. Skipped: {counts or 0}")

        self.kind = offers.kind
        self.notes = [f"Skipped, as Vowpal Wabbit skips them: {counts}."] if skipped else []
        own = Columns(ACTION, COST, PROBABILITY, context=list(features))
        columns, renamed = columns.as_in(list(values)), {}
        self.layout = Layout(own, costs=(COST, "_original_label_cost"))
        if self.kind == "a continuous action":
            own = replace(own, continuous=True)
        else:
            # A target's columns of probabilities are named after the actions' numbers, or tags.
            self.named = NamedOffers(offers, by_features=not columns.target_probs)
            self._name_actions(values, columns)
            renamed = self.named.renamed(list(values), columns)
        if self.kind in ("several slots", "a slate"):
            model = "cascade" if self.kind == "several slots" else "whole"
            own = replace(own, decision=LINE, position=SLOT, click_model=model)

        frame = pd.DataFrame(values, index=pd.RangeIndex(len(self.lines)))
        categories = set()
        if sparse:
            numeric = frame[list(features)].select_dtypes("number").columns
            frame[numeric] = frame[numeric].fillna(0)
            categories = set(features) - set(numeric)
        if self._undo_dropping(frame, columns.weight):
            own = replace(own, weight=WEIGHT)
        super().__init__(frame.rename(columns=renamed), file.title)
        self.layout = replace(self.layout, columns=own, categories=categories)

    def locate(self, row: int) -> str:
        return f"{self.title}, line {self.lines[row]}"

    def _name_actions(self, values: dict[str, dict[int, Any]], columns: Columns) -> None:
        """Put labels in the place of the logged actions and of the targets'."""
        named, names, notes = self.named, list(values), self.named.notes()
        for name in (names[find(names, given)] for given in columns.target_action):
            values[name] = {row: named.meant(row, value) for row, value in values[name].items()}
            if named.has_clash and named.naming != "_tag":
                notes.append(
                    f"Some values of {name!r} are both an action's _tag and another's number. "
                    "Text in quotes is read as a tag, and a number without them as a number."
                )
        values[ACTION] = dict(enumerate(named.taken()))
        self.notes = [*notes, *self.notes]
        self.layout = replace(
            self.layout,
            actions=named.labels,
            log_arguments=named.log_arguments,
            aliases=named.aliases(),
        )

    def _undo_dropping(self, frame: pd.DataFrame, given: str | None) -> bool:
        """Weight the rows by 1/(1 − pdrop), times any ``given`` column, if ``pdrop`` varies."""
        if "pdrop" not in frame or not np.ptp(rate := frame["pdrop"].fillna(0).to_numpy(float)):
            return False
        frame[WEIGHT] = 1 / (1 - rate)
        note = "pdrop varies, so each line counts 1/(1 − pdrop) times"
        if given and (name := frame.columns[find(list(frame.columns), given)]) != WEIGHT:
            frame[name] = frame[WEIGHT] * pd.to_numeric(frame[name], errors="coerce")
            note += f" its {name}"
        self.notes = [*self.notes, f"{note}."]
        return True
