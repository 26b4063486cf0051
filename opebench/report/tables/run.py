"""The tables and notes of a ``run``."""

from collections.abc import Iterator, Mapping
from itertools import takewhile
from typing import Any

import pandas as pd

from opebench.estimators.apply import ORACLE
from opebench.experiments.run_result import RunResult
from opebench.experiments.scores import WITHIN
from opebench.report.document import OPEN_ROWS, OPEN_TABLES, Document, Table, number, plus_minus
from opebench.report.tables.phrases import alerts_of, cell_name, methods_by, trials_text

LEADERBOARD_CELLS = 4
"""A run with at least this many cells also gets a leaderboard."""

_FITS = {"separate": "on a separate log", "cross": "across folds", "same": "on the rows it scores"}


def run_document(result: RunResult) -> Document:
    """Lay a run out as a table for each cell, then the tables over all cells, then notes."""
    parts: list[Table | str] = [_cell_table(result, cell) for cell in result.cells]
    if len(result.intervals):
        parts.append(_interval_table(result.intervals))
    if len(result.selection):
        parts.append(_selection_table(result.selection))
    if len(result.cells) >= LEADERBOARD_CELLS and len(result.leaderboard):
        parts.append(_leaderboard_table(result.leaderboard, len(result.cells)))
    extras = {
        "leaderboard": result.leaderboard.to_dict("records"),
        "selection": result.selection.to_dict("records"),
        "intervals": result.intervals.to_dict("records"),
        "warnings": result.warnings,
    }
    rows, alerts = result.table.to_dict("records"), alerts_of(result)
    return Document([*parts, *_notes(result), *alerts], rows, extras, alerts=alerts)


def _cell_table(result: RunResult, cell: str) -> Table:
    rows, about = result.rows(cell), result.cells[cell]
    truth = next((row["truth"] for row in rows if not pd.isna(row["truth"])), None)
    target = "" if "target" in about["shown"] else f" of {about['target']}"
    return Table(
        f"{cell_name(about['shown'])}: {about['rows']:,} rows, {about['actions']:,} actions, "
        f"true value{target} {number(truth)}",
        ["estimator", "MSE ± s.e.", "bias", "variance", "behind best", "chosen"],
        [
            [row["estimator"], "failed", "", "", "", ""]
            if row["error"]
            else [
                row["estimator"],
                plus_minus(row["mse"], row["mse_se"], ".2e", ".0e"),
                number(row["bias"], "+.2g"),
                number(row["variance"], ".1e"),
                "" if row["best"] else plus_minus(row["gap"], row["gap_se"], ".1e", ".0e"),
                ("oracle: " if row["tuning"] == ORACLE else "") + (row["chosen"] or ""),
            ]
            for row in rows
        ],
        best=[k for k, row in enumerate(rows) if row["best"]],
        left=(0, 5),
        detail=len(result.cells) > OPEN_TABLES,
    )


def _cell_of(row: Mapping[Any, Any], before: str) -> str:
    """Name a row's cell by its settings, which are the columns in front of ``before``."""
    return cell_name(dict(takewhile(lambda item: item[0] != before, row.items())))


def _interval_table(intervals: pd.DataFrame) -> Table:
    return Table(
        "Intervals",
        ["cell", "interval", "coverage", "mean width"],
        [
            [
                _cell_of(row, before="interval"),
                row["interval"],
                plus_minus(row["coverage"], row["coverage_se"], ".1%", ".1%"),
                number(row["width"], ".3g"),
            ]
            for row in intervals.to_dict("records")
        ],
        left=(0, 1),
        detail=len(intervals) > OPEN_ROWS,
    )


def _selection_table(selection: pd.DataFrame) -> Table:
    return Table(
        "Policy selection: how well each estimator ranks the targets",
        ["cells", "estimator", "rank correlation", "regret"],
        [
            [
                _cell_of(row, before="estimator"),
                row["estimator"],
                plus_minus(row["rank_correlation"], row["rank_correlation_se"], ".2f", ".2f"),
                plus_minus(row["regret"], row["regret_se"], ".2g"),
            ]
            for row in selection.to_dict("records")
        ],
        left=(0, 1),
        detail=len(selection) > OPEN_ROWS,
    )


def _leaderboard_table(board: pd.DataFrame, cells: int) -> Table:
    within = [f"{100 * level:g}" for level in WITHIN]
    return Table(
        f"Leaderboard over {cells} cells, with MSE and CVaR relative to each cell's best",
        ["estimator", "MSE", "vs leader", "worst", "CVaR", *(f"<{x}%" for x in within), "AU-CDF"],
        [
            [
                row["estimator"],
                number(row["relative_mse"], ".3g"),
                plus_minus(row["versus_leader"], row["versus_leader_se"], ".3g"),
                number(row["worst"], ".3g"),
                number(row["cvar"], ".3g"),
                *(number(row[f"within_{x}"], ".0%") for x in within),
                number(row["au_cdf"], ".2f"),
            ]
            for row in board.to_dict("records")
        ],
        best=[0],
        main=True,
    )


def _notes(result: RunResult) -> Iterator[str]:
    table = result.table
    yield (
        f"The figures are over {trials_text(result)}, and the lowest MSE is marked. 'behind best' "
        "is the gap to that MSE, with a standard error that is paired by trial. 'chosen' is the "
        "median over trials of each tuned parameter."
    )
    if sources := methods_by(table[table["propensity_source"] != "none"], "propensity_source"):
        yield f"Propensities: {sources}."
    if len(fitted := table[~table["propensity_source"].isin(["logged", "none"])]):
        ways = " or ".join(_FITS[fit] for fit in fitted["logging_fit"].unique())
        yield f"The logging model was fitted {ways}."
    if tunings := methods_by(table[table["tuning"] != ORACLE], "tuning"):
        yield f"Parameters were tuned on each log, without the true value, by {tunings}."
    if (table["tuning"] == ORACLE).any():
        yield (
            "An oracle row uses the true value to pick one grid point for all trials, so it is "
            "never marked as the best. Tuning on each log can beat it."
        )
