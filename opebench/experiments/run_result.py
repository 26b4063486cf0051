"""What a ``run`` found."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from opebench.estimators.apply import ORACLE
from opebench.experiments import scores
from opebench.experiments.result import Result, failure, typical
from opebench.experiments.store import Outcome


@dataclass(frozen=True)
class Entry:
    """One estimator in one cell."""

    values: pd.Series[float]
    """Its estimates, by trial. Empty if it failed."""

    truth: float
    facts: Mapping[str, Any]

    @cached_property
    def errors(self) -> pd.Series[float]:
        return self.values - self.truth

    @property
    def competes(self) -> bool:
        return len(self.values) > 0 and self.facts["tuning"] != ORACLE


class RunResult(Result):
    """The tables of a run. Each is a DataFrame, computed when it is first read."""

    @cached_property
    def estimates(self) -> pd.DataFrame:
        """A row for each cell, estimator and trial."""
        return self._frame(
            {
                cell: [
                    {"estimator": label, "trial": trial, "value": value, "truth": entry.truth}
                    for label, entry in entries.items()
                    for trial, value in entry.values.items()
                ]
                for cell, entries in self._entries.items()
            }
        )

    @cached_property
    def leaderboard(self) -> pd.DataFrame:
        """A row for each estimator that ran in every cell, best first. See `scores.leaderboard`."""
        cells = [self._paired(entries) for entries in self._entries.values()]
        truths = [next(iter(entries.values())).truth for entries in self._entries.values()]
        return scores.leaderboard(
            [c - truth for c, truth in zip(cells, truths, strict=True)], truths
        )

    @cached_property
    def selection(self) -> pd.DataFrame:
        """Where cells differ only in their target: how well each estimator ranks the targets."""
        contests: dict[str, list[str]] = {}
        for cell, description in self.cells.items():
            contests.setdefault(description["contest"], []).append(cell)
        rows = {
            cells[0]: scores.selection(
                [self._paired(self._entries[cell]) for cell in cells],
                np.array([next(iter(self._entries[cell].values())).truth for cell in cells]),
            )
            for cells in contests.values()
            if len(cells) > 1
        }
        return self._frame(rows).drop(columns=["target", "epsilon"], errors="ignore")

    @cached_property
    def intervals(self) -> pd.DataFrame:
        """A row for each cell and interval method: how often it held the truth, and its width."""
        labels = [label for label in self.stored.trials if label[0] == ":"]
        return self._frame(
            {
                cell: [
                    {"interval": label[1:], **scores.coverage(self._outcomes(cell, label).values())}
                    for label in labels
                ]
                for cell in self.cells
            }
        )

    def errors(self, cell: str) -> dict[str, pd.Series[float]]:
        """Each estimator's estimates in one cell, less the true value, by trial."""
        return {label: entry.errors for label, entry in self._entries[cell].items()}

    def _summarise(self, cell: str) -> list[dict[str, Any]]:
        """A row for each estimator: its MSE, and how far that is behind the best's."""
        entries = self._entries[cell]
        rivals = [entry for entry in entries.values() if entry.competes]
        best = min(rivals, key=lambda entry: (entry.errors**2).mean(), default=None)
        return [
            {
                "estimator": label,
                **scores.error_summary(entry.errors),
                "truth": entry.truth,
                "best": entry is best,
                **scores.gap(entry.errors, (best or entry).errors),
                "logging_fit": self.cells[cell]["logging_fit"],
                **entry.facts,
            }
            for label, entry in entries.items()
        ]

    @cached_property
    def _entries(self) -> dict[str, dict[str, Entry]]:
        labels = [label for label in self.stored.trials if label[0] != ":"]
        return {
            cell: {label: _entry(self._outcomes(cell, label)) for label in labels}
            for cell in self.cells
        }

    def _paired(self, entries: Mapping[str, Entry]) -> pd.DataFrame:
        """(trials, estimators) estimates, on the trials that all the competitors have."""
        return pd.DataFrame(
            {k: entry.values for k, entry in entries.items() if entry.competes}
        ).dropna()


def _entry(by_trial: Mapping[int, Outcome]) -> Entry:
    outcomes = list(by_trial.values())
    first: Outcome = outcomes[0] if outcomes else {"truth": np.nan, "source": None}
    error = failure(outcomes)
    values, chosen, tuning = {}, [], first.get("tuning")
    if not error and "candidates" in first:
        table = pd.DataFrame([outcome["candidates"] for outcome in outcomes], list(by_trial))
        mse = ((table - first["truth"]) ** 2).mean(skipna=False).fillna(np.inf)
        values, tuning = table[(point := int(mse.argmin()))].to_dict(), ORACLE
        chosen = [outcome["grid"][point] for outcome in outcomes]
    elif not error:
        values = {trial: outcome["value"] for trial, outcome in by_trial.items()}
        chosen = [outcome["chosen"] for outcome in outcomes]
    facts = {
        "propensity_source": first["source"],
        "tuning": tuning,
        "chosen": typical(chosen),
        "error": error,
        "warnings": " ".join(sorted({text for each in outcomes for text in each["warnings"]}))
        or None,
    }
    return Entry(pd.Series(values, dtype=float), first["truth"], facts)
