"""What the results of every stored run have in common."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pkgutil import resolve_name
from statistics import median_low, mode
from typing import Any, Protocol

import pandas as pd
lazy from matplotlib.figure import Figure

from opebench.experiments.outcomes import Outcome, Stored


class Display(Protocol):
    """What shows results. Like pandas's plotting backend, it is found by name when it is needed."""

    def plot(self, result: Any, name: str | None) -> Figure: ...

    def html(self, result: Any) -> str: ...


class Displayed:
    """A result that a notebook shows as tables, and that can draw itself."""

    def plot(self, name: str | None = None) -> Figure:
        """Return one of the report's figures, by its file's name. The default is the first."""
        return _display().plot(self, name)

    def _repr_html_(self) -> str:
        return _display().html(self)


def _display() -> Display:
    display: Display = resolve_name("opebench.report.display")
    return display


@dataclass(frozen=True, repr=False)
class Result(Displayed, ABC):
    """What the results of `run` and `learn` share. A cell is one combination of settings."""

    stored: Stored

    def __repr__(self) -> str:
        return repr(self.table)

    @cached_property
    def table(self) -> pd.DataFrame:
        """The `rows` of all the cells, each with its scenario and settings in front."""
        return self._frame({cell: self.rows(cell) for cell in self.cells})

    def rows(self, cell: str) -> list[dict[str, Any]]:
        """Return the part of `table` that belongs to one key of `cells`."""
        return [dict(row) for row in self._rows[cell]]

    @property
    def cells(self) -> Mapping[str, Mapping[str, Any]]:
        """Each cell's description by its key, with its ``settings``, ``rows`` and ``actions``."""
        cells: Mapping[str, Mapping[str, Any]] = self.stored.meta["cells"]
        return cells

    @property
    def finished(self) -> bool:
        """Whether every trial that was asked for has been run."""
        return len(self.stored.outcomes) == len(self.cells) * sum(self.stored.trials.values())

    @property
    def failures(self) -> dict[str, str]:
        """An error of each method that failed, by its label."""
        outcomes = self.stored.outcomes.items()
        errors = [(key.method.label, each.error) for key, each in outcomes if each.error]
        return dict(sorted(errors, reverse=True))

    @property
    def warnings(self) -> list[str]:
        """What the models warned of, and in how many trials."""
        outcomes = self.stored.outcomes.items()
        warned = {(key.cell, key.trial, text) for key, each in outcomes for text in each.warnings}
        counts = Counter(text for _, _, text in warned)
        total = len({key[:2] for key in self.stored.outcomes})
        return [f"{text} (in {count} of {total} trials)" for text, count in sorted(counts.items())]

    @cached_property
    def _rows(self) -> dict[str, list[dict[str, Any]]]:
        return {cell: self._summarise(cell) for cell in self.cells}

    @abstractmethod
    def _summarise(self, cell: str) -> list[dict[str, Any]]:
        """Work out one cell's rows."""

    def _frame(self, rows: Mapping[str, Sequence[Mapping[str, Any]]]) -> pd.DataFrame:
        names = dict.fromkeys(name for cell in rows for name in self.cells[cell]["settings"])
        return pd.DataFrame(
            [
                {**names, **self.cells[cell]["settings"], **row}
                for cell in rows
                for row in rows[cell]
            ]
        )


def failure(outcomes: Sequence[Outcome]) -> str | None:
    """Say in how many trials a method failed, and give its first error."""
    errors = [outcome.error for outcome in outcomes if outcome.error]
    return f"in {len(errors)} of {len(outcomes)} trials, {errors[0]}" if errors else None


def typical(choices: Sequence[Mapping[str, Any]]) -> str | None:
    """Word what was chosen over the trials: each number's median, and anything else's mode."""
    parts = []
    for key in choices[0] if choices else ():
        values = [each[key] for each in choices if key in each]
        numeric = all(isinstance(value, int | float) for value in values)
        parts.append(
            f"{key}={median_low(values):z.3g}" if numeric else f"{key}={mode(map(str, values))}"
        )
    return " ".join(parts) or None
