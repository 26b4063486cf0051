"""A Vowpal Wabbit log as a table with one row for each decision, whichever format it came in."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import pandas as pd

from opebench.core.errors import InputError
from opebench.io import tables
from opebench.io.columns import Columns, Layout, find
from opebench.io.files import File, at_line
from opebench.io.tables import Frame, check_limit
from opebench.io.vowpal_wabbit.offers import Decision, NamedOffers, Offers

ACTION, COST, PROBABILITY = "_label_Action", "_label_cost", "_label_probability"


class Decisions(Frame):
    """The decisions' plain fields and shared features.

    Args:
        file: The log.
        decisions: Its decisions. A text in their place says why an entry is skipped.
        columns: The user's options.
        sparse: Whether a numeric feature that a decision leaves out is 0, and not missing.
    """

    def __init__(
        self,
        file: File,
        decisions: Iterable[Decision | str],
        columns: Columns,
        *,
        sparse: bool = False,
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

        # A target's columns of probabilities are named after the actions' numbers, or their tags.
        named = NamedOffers(offers, by_features=not columns.target_probs)
        notes = named.notes()
        if skipped:
            notes.append(f"Skipped, as Vowpal Wabbit skips them: {counts}.")
        names = list(values)
        for name in (names[find(names, given)] for given in columns.target_action):
            values[name] = {row: named.meant(row, value) for row, value in values[name].items()}
            if named.has_clash and named.naming != "_tag":
                notes.append(
                    f"Some values of {name!r} are both an action's _tag and another's number. "
                    "Text in quotes is read as a tag, and a number without them as a number."
                )
        frame = pd.DataFrame(values, index=pd.RangeIndex(len(self.lines)))
        frame[ACTION] = named.taken()
        categories = set()
        if sparse:
            numeric = frame[list(features)].select_dtypes("number").columns
            frame[numeric] = frame[numeric].fillna(0)
            categories = set(features) - set(numeric)
        super().__init__(frame.rename(columns=named.renamed(names, columns)), file.title)
        self.layout = Layout(
            Columns(ACTION, COST, PROBABILITY, context=list(features)),
            notes,
            categories=categories,
            costs=(COST, "_original_label_cost"),
            actions=named.labels,
            log_arguments=named.log_arguments,
        )

    def locate(self, row: int) -> str:
        return f"{self.title}, line {self.lines[row]}"
