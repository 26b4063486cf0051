"""What a ``run`` found."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from opebench.core.method import split_request
from opebench.estimators.apply import ORACLE
from opebench.experiments import scores
from opebench.experiments.outcomes import EstimatorOutcome, IntervalOutcome
from opebench.experiments.result import Result, failure, typical

TOO_EXACT = 1e-4
"""A bound on rows × MSE ÷ value². Weighting stays above about ε², which is 0.0025 by default."""


@dataclass(frozen=True)
class Entry:
    """One estimator's results in one cell."""

    values: pd.Series[float]
    """Its estimates, by trial. Empty if it failed."""

    truth: float
    facts: Mapping[str, Any]
    """The columns of its row that are no statistics, such as how it was tuned."""

    @cached_property
    def errors(self) -> pd.Series[float]:
        return self.values - self.truth

    @property
    def competes(self) -> bool:
        return len(self.values) > 0 and self.facts["tuning"] != ORACLE

    def is_ranked_with(self, source: str, is_cells_source: bool) -> bool:
        """Say whether it belongs among the estimators with logged, or estimated, propensities."""
        if (own := self.facts["propensity_source"]) == "none":
            return is_cells_source
        return bool((own == "logged") == (source == "logged"))


class RunResult(Result):
    """The estimators' errors, as `run` returns them. Each table is a DataFrame.

    Attributes:
        table: A row for each cell and estimator, with ``mse``, ``bias``, ``variance`` and more.
        estimates: Every single estimate, beside the true value.
        leaderboard: The estimators, ranked over all cells.
        selection: How well each estimator ranks several targets.
        intervals: The coverage and width of each interval method.
    """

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
        """The estimators that ran in every cell, best first. `scores.leaderboard` has the columns.

        Those with logged and those with estimated ``propensities`` are ranked apart. Where only
        some cells' targets gave the rewards away, those cells are left out.
        """
        entries = self._entries
        fair = [c for c in entries if not any(x.facts["reads_target"] for x in entries[c].values())]
        boards = []
        for source in ("estimated", "logged"):
            own = [c for c in fair or entries if self.cells[c]["propensities"] == source]
            ranked = {
                cell: {
                    k: x for k, x in entries[cell].items() if x.is_ranked_with(source, bool(own))
                }
                for cell in own or fair or entries
            }
            truths = [self.cells[cell]["truth"] for cell in ranked]
            errors = [self._paired(x) - t for x, t in zip(ranked.values(), truths, strict=True)]
            if len(board := scores.leaderboard(errors, truths)):
                boards.append(board.assign(propensities=source, cells=len(ranked)))
        return pd.concat(boards, ignore_index=True) if boards else pd.DataFrame()

    @cached_property
    def selection(self) -> pd.DataFrame:
        """Where cells differ only in their target: how well each estimator ranks the targets."""
        contests: dict[str, list[str]] = {}
        for cell, description in self.cells.items():
            contests.setdefault(description["contest"], []).append(cell)
        rows = {
            cells[0]: scores.selection(
                [self._paired(self._entries[cell]) for cell in cells],
                np.array([self.cells[cell]["truth"] for cell in cells]),
            )
            for cells in contests.values()
            if len(cells) > 1
        }
        table = self._frame(rows)
        of_target = [x for x in table if str(x).partition(".")[0] in ("target", "epsilon")]
        return table.drop(columns=of_target)

    @cached_property
    def intervals(self) -> pd.DataFrame:
        """A row for each cell and interval method: how often it held the truth, and its width."""

        def row(cell: str, label: str) -> dict[str, Any]:
            outcomes = self.stored.by_trial(cell, label, IntervalOutcome).values()
            bounds = [(each.lower, each.upper) for each in outcomes if not each.error]
            return {"interval": label, **scores.coverage(bounds, self.cells[cell]["truth"])}

        labels = self.stored.labels("interval")
        return self._frame({cell: [row(cell, label) for label in labels] for cell in self.cells})

    def errors(self, cell: str) -> dict[str, pd.Series[float]]:
        """Return each estimator's errors by trial, in the cell with this key of `cells`."""
        return {label: entry.errors for label, entry in self._entries[cell].items()}

    def _summarise(self, cell: str) -> list[dict[str, Any]]:
        """A row for each estimator: its MSE, and how far that is behind the best's."""
        entries = self._entries[cell]
        rivals = [entry for entry in entries.values() if entry.competes]
        best = min(rivals, key=lambda entry: (entry.errors**2).mean(), default=None)
        if self.cells[cell].get("best_first") and len(self.cells) == 1:
            mse = {k: (x.errors**2).mean() if x.competes else np.inf for k, x in entries.items()}
            entries = {label: entries[label] for label in sorted(mse, key=mse.__getitem__)}
        return [
            {
                "estimator": label,
                **scores.error_summary(entry.errors, entry.truth),
                "truth": entry.truth,
                **scores.against_best(entry.errors, (best or entry).errors, entry.truth),
                **({} if entry.competes else {"best": False, "tied": False}),
                "logging_fit": self.cells[cell]["logging_fit"],
                **entry.facts,
            }
            for label, entry in entries.items()
        ]

    @cached_property
    def _entries(self) -> dict[str, dict[str, Entry]]:
        return {
            cell: {
                label: _entry(self.stored.by_trial(cell, label, EstimatorOutcome), label, about)
                for label in self.stored.labels("estimator")
            }
            for cell, about in self.cells.items()
        }

    def _paired(self, entries: Mapping[str, Entry]) -> pd.DataFrame:
        """Return (trials, estimators) estimates, on the trials that all competitors have."""
        return pd.DataFrame(
            {k: entry.values for k, entry in entries.items() if entry.competes}
        ).dropna()


def _entry(by_trial: Mapping[int, EstimatorOutcome], label: str, about: Mapping[str, Any]) -> Entry:
    outcomes, truth = list(by_trial.values()), about["truth"]
    first, error = next(iter(outcomes), None), failure(outcomes)
    values, chosen = {}, []
    if not error and first and first.candidates:
        table = pd.DataFrame([outcome.candidates for outcome in outcomes], list(by_trial))
        best = int(((table - truth) ** 2).mean(skipna=False).fillna(np.inf).argmin())
        values, chosen = table[best].to_dict(), [outcome.grid[best] for outcome in outcomes]
    elif not error:
        values = {trial: outcome.value for trial, outcome in by_trial.items()}
        chosen = [outcome.chosen for outcome in outcomes]
    estimates = pd.Series(values, dtype=float)
    reads_target = about["target_shows_rewards"] and _reads_target(label, estimates, about)
    facts = {
        "propensity_source": first and first.propensities,
        "tuning": ORACLE if reads_target else first and first.tuning,
        "reads_target": reads_target,
        "chosen": typical(chosen),
        "error": error,
        "warnings": " ".join(sorted({text for each in outcomes for text in each.warnings})) or None,
    }
    return Entry(estimates, truth, facts)


def _reads_target(label: str, estimates: pd.Series[float], about: Mapping[str, Any]) -> bool:
    """Say whether an estimator read the rewards off a target that was built from them.

    ``auto`` regresses rewards on the target's probabilities. Any other method shows it by being
    more exact than a log of this size allows.
    """
    if split_request(label)[0] == "auto":
        return len(estimates) > 0
    relative_mse = ((estimates / (about["truth"] or 1) - 1) ** 2).mean()
    return bool(len(estimates) >= 3 and about["rows"] * relative_mse < TOO_EXACT)
