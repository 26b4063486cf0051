"""Vowpal Wabbit's dsjson logs: one decision a line, with the probability of every action."""

from array import array
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from opebench.core import checks
from opebench.core.blocks import Table
from opebench.core.errors import InputError, RowError
from opebench.io import tables
from opebench.io.columns import Columns, Layout, tidy
from opebench.io.json_lines import json_records
from opebench.io.tables import Frame, check_limit

ACTION, COST, PROBABILITY = "_label_Action", "_label_cost", "_label_probability"
OTHER_PROBLEMS = {"_outcomes": "several slots", "_label_ca": "a continuous action"}


def is_dsjson(first: dict[str, Any]) -> bool:
    """Tell by a file's first record."""
    if isinstance(first.get("c"), dict) and first.keys() & {"a", *OTHER_PROBLEMS}:
        return True
    return COST in first and "a" in first


class Decisions(Frame):
    """The lines' plain fields and shared context features, as a table."""

    def __init__(self, path: Path) -> None:
        self.lines = array("q")
        self.offers = Offers()
        self.features: dict[str, None] = {}
        self.skipped = 0
        cells: dict[str, dict[int, Any]] = defaultdict(dict)
        drop_rates = set()
        for line, record in json_records(path):
            if record.get("_skipLearn"):
                self.skipped += 1
                continue
            try:
                self.offers.add(record)
                drop_rates.add(str(record.get("pdrop") or 0))
                if len(drop_rates) > 1:
                    raise InputError("'pdrop' changes, so the lines kept are not a fair sample")
            except InputError as error:
                raise InputError(f"{path}, line {line}: {error}") from None
            shared = dict(_features(record.get("c", {})))
            self.features |= dict.fromkeys(shared)
            for name, value in (shared | record).items():
                if not isinstance(value, dict | list):
                    cells[name][len(self.lines)] = value
            self.lines.append(line)
            check_limit(str(path), "rows", len(self.lines), tables.MAX_ROWS)
            check_limit(str(path), "columns", len(cells), tables.MAX_COLUMNS)
            check_limit(str(path), "cells", len(self.lines) * len(cells), tables.MAX_CELLS)

        frame = pd.DataFrame(cells, index=pd.RangeIndex(len(self.lines)))
        frame[ACTION] = self.offers.chosen()
        super().__init__(frame, str(path))

    def locate(self, row: int) -> str:
        return f"line {self.lines[row]}"

    def layout(self) -> Layout:
        notes = self.offers.notes()
        if self.skipped:
            notes.append(
                f"Lines marked _skipLearn are left out, as Vowpal Wabbit does: {self.skipped:,}."
            )
        return Layout(
            Columns(ACTION, COST, PROBABILITY, context=list(self.features)),
            notes,
            costs=(COST, "_original_label_cost"),
            actions=self.offers.labels(),
            logging_probs=self.offers.table,
        )


class Offers:
    """The actions that each line had to choose from, and their probabilities.

    A line numbers its actions by their place in its own list. Where the lists differ, a number
    means different things on different lines, so the actions go by their tags if they have them.
    """

    def __init__(self) -> None:
        self.known: dict[tuple[int, str | None], int] = {}
        self.entries, self.probs = array("q"), array("d")
        self.starts, self.taken = array("q", [0]), array("q")
        self.first: Any = None
        self.lists_differ = False

    def add(self, record: dict[str, Any]) -> None:
        numbers, probs, place = _decision(record)
        context = record.get("c")
        described = context.get("_multi") if isinstance(context, dict) else None
        tags = _tags(described)
        offer = (sorted(numbers), tags or described)
        self.first = self.first or offer
        self.lists_differ = self.lists_differ or offer != self.first
        for number in numbers:
            key = number, tags.get(number)
            self.entries.append(self.known.setdefault(key, len(self.known)))
        self.taken.append(self.entries[self.starts[-1] + place])
        self.probs.extend(probs)
        self.starts.append(len(self.probs))

    @property
    def by_tag(self) -> bool:
        return self.lists_differ and all(tag for _, tag in self.known)

    def labels(self) -> list[str]:
        by_tag = self.by_tag
        return [str(tag if by_tag else number) for number, tag in self.known]

    def chosen(self) -> list[str]:
        labels = self.labels()
        return [labels[entry] for entry in self.taken]

    def notes(self) -> list[str]:
        if not self.lists_differ:
            return []
        return [
            "The actions on offer differ between lines. They are told apart by "
            f"{'their _tag' if self.by_tag else 'their place in the list'}, and one that a line "
            "does not offer has logging probability 0 there."
        ]

    def table(self, actions: pd.Index) -> Table:
        """The logging probabilities, kept sparse: lines may offer few of many actions."""
        starts, probs = np.asarray(self.starts), np.array(self.probs)
        sizes = np.diff(starts)
        for size in np.unique(sizes):
            rows = np.flatnonzero(sizes == size)
            cells = starts[rows, None] + np.arange(size)
            try:
                probs[cells] = checks.distributions("p", probs[cells], (len(rows), size))
            except RowError as error:
                raise RowError("field 'p'", int(rows[error.row]), error.problem) from None
        places = actions.get_indexer(pd.Index(self.labels()))[np.asarray(self.entries)]
        sparse = csr_array((probs, places, starts), shape=(len(sizes), len(actions)))
        return lambda contexts: sparse[contexts].toarray()


def _decision(record: dict[str, Any]) -> tuple[list[int], list[float], int]:
    """Return a line's actions, their probabilities, and the place of the one that was taken."""
    for key, problem in OTHER_PROBLEMS.items():
        if key in record:
            raise InputError(f"this decision has {problem}, which cannot be evaluated")
    for key in (COST, PROBABILITY, ACTION, "a", "p"):
        if record.get(key) is None:
            raise InputError(f"{key!r} is missing. Each line must be a decision with its outcome")
    numbers, probs, taken, logged = (record[key] for key in ("a", "p", ACTION, PROBABILITY))
    if not (_list_of(numbers, int) and _list_of(probs, int, float)):
        raise InputError("'a' must list whole numbers, and 'p' their probabilities")
    if not len(numbers) == len(set(numbers)) == len(probs):
        raise InputError("'a' must list each action once, and 'p' one probability for each")
    if taken not in numbers:
        raise InputError(f"{ACTION!r} is {taken!r}, which 'a' does not list")
    place = numbers.index(taken)
    if isinstance(logged, int | float) and abs(logged - probs[place]) > 0.005:
        raise InputError(f"{PROBABILITY!r} is {logged:g}, but 'p' says {probs[place]:g}")
    return numbers, probs, place


def _list_of(values: Any, *kinds: type) -> bool:
    return isinstance(values, list) and set(map(type, values)) <= set(kinds)


def _tags(described: Any) -> dict[int, str]:
    """Each action's tag by its number, if all have tags that tell them apart."""
    if not _list_of(described, dict):
        return {}
    tags = [tidy(str(action.get("_tag", ""))) for action in described]
    return dict(enumerate(tags, start=1)) if len(set(tags) - {""}) == len(tags) else {}


def _features(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Flatten namespaces into dotted names. Keys that start with _ are not features."""
    if isinstance(value, dict):
        for key, inner in value.items():
            if not key.startswith("_"):
                yield from _features(inner, f"{name}.{key}" if name else key)
    elif isinstance(value, list):
        for place, inner in enumerate(value):
            yield from _features(inner, name if isinstance(inner, dict) else f"{name}.{place}")
    elif name:
        yield name, value
