"""The tables and notes of a ``run``."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any

import pandas as pd

from opebench.estimators.apply import ORACLE
from opebench.experiments.run_result import RunResult
from opebench.experiments.scores import IDENTICAL, WITHIN
from opebench.report.document import OPEN_ROWS, OPEN_TABLES, Document, Table, number, plus_minus
from opebench.report.tables.phrases import alerts_of, cell_name, methods_by, trials_text
from opebench.report.tables.sweeps import Sweep, covering_sweeps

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
    sweeps = covering_sweeps(result)
    parts += [_sweep_table(result, each, detail=len(sweeps) > OPEN_TABLES) for each in sweeps]
    if len(result.cells) >= LEADERBOARD_CELLS and len(result.leaderboard):
        boards = result.leaderboard.groupby("propensities", sort=False)
        parts += [_leaderboard_table(x) for _, x in boards if len(x) > 1 or len(boards) == 1]
    extras = {
        "leaderboard": result.leaderboard.to_dict("records"),
        "selection": result.selection.to_dict("records"),
        "intervals": result.intervals.to_dict("records"),
        "warnings": result.warnings,
    }
    rows, alerts = result.table.to_dict("records"), alerts_of(result)
    return Document([*parts, *_notes(result, bool(sweeps)), *alerts], rows, extras, alerts=alerts)


def _cell_table(result: RunResult, cell: str) -> Table:
    rows, about = result.rows(cell), result.cells[cell]
    truth = next((row["truth"] for row in rows if not pd.isna(row["truth"])), None)
    actions = f"{about['actions']:,}" if about["actions"] else "continuous"
    target = "" if "target" in about["shown"] else f" of {about['target']}"
    size = about.get("size") or f"{about['rows']:,} rows, {actions} actions"
    return Table(
        f"{cell_name(about['shown'])}: {size}, true value{target} {number(truth)}",
        ["estimator", "MSE ± s.e.", "rel. MSE", "bias ± s.e.", "variance", "behind best", "chosen"],
        [
            [row["estimator"], "failed", *[""] * 5]
            if row["error"]
            else [
                row["estimator"],
                plus_minus(row["mse"], row["mse_se"], ".2e", ".0e"),
                number(row["relative_mse"], ".1e"),
                plus_minus(row["bias"], row["bias_se"], "+.2g", ".1g"),
                number(row["variance"], ".1e"),
                "" if row["best"] else plus_minus(row["gap"], row["gap_se"], ".1e", ".0e"),
                _chosen(row),
            ]
            for row in rows
        ],
        best=[k for k, row in enumerate(rows) if row["best"]],
        left=(0, 6),
        detail=len(result.cells) > OPEN_TABLES,
    )


def _chosen(row: Mapping[str, Any]) -> str:
    if row["reads_target"]:
        return "oracle: reads the target"
    return f"{'oracle: ' if row['tuning'] == ORACLE else ''}{row['chosen'] or ''}"


def _sweep_table(result: RunResult, sweep: Sweep, detail: bool) -> Table:
    """Lay out the table of a paper: a row for each estimator, and a column for each level."""
    by_estimator = list(zip(*map(result.rows, sweep.levels), strict=True))

    def name(rows: Sequence[Mapping[str, Any]]) -> str:
        is_oracle = any(row["tuning"] == ORACLE for row in rows)
        label = rows[0]["estimator"]
        return f"{label} (oracle)" if is_oracle and ORACLE not in label else str(label)

    def entry(row: Mapping[str, Any]) -> str:
        return "failed" if row["error"] else plus_minus(row["mse"], row["mse_se"], ".2e", ".0e")

    others = cell_name(sweep.others)
    return Table(
        f"MSE ± s.e. against {sweep.setting}{': ' if others else ''}{others}",
        ["estimator", *(cell_name({sweep.setting: x}) or "unset" for x in sweep.levels.values())],
        [[name(rows), *map(entry, rows)] for rows in by_estimator],
        peaks={
            (k, j + 1)
            for k, rows in enumerate(by_estimator)
            for j, x in enumerate(rows)
            if x["tied"]
        },
        main=not detail,
        detail=detail,
        starred=True,
        label=f"mse-{sweep.setting}",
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


def _leaderboard_table(board: pd.DataFrame) -> Table:
    cells, source = board["cells"].iloc[0], board["propensities"].iloc[0]
    within = [f"{100 * level:g}" for level in WITHIN]
    return Table(
        f"Leaderboard with {source} propensities, over {cells} cells. MSE and CVaR are relative "
        "to each cell's best",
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
        best=[k for k, x in enumerate(board["versus_leader"]) if x <= 1 + 100 * IDENTICAL],
        main=True,
        label=f"leaderboard-{source}",
    )


def _notes(result: RunResult, has_sweeps: bool) -> Iterator[str]:
    table = result.table
    yield (
        f"The figures are over {trials_text(result)}, and the lowest MSE is marked. 'behind best' "
        "is the gap to that MSE, with a standard error that is paired by trial. 'chosen' is the "
        "median over trials of each tuned parameter. 'rel. MSE' is the MSE ÷ the true value²."
    )
    if has_sweeps:
        yield (
            "In a table against a setting, each column's best is marked, with its ties: those "
            "within two standard errors of it."
        )
    yield from dict.fromkeys(note for about in result.cells.values() for note in about["notes"])
    if sources := methods_by(table[table["propensity_source"] != "none"], "propensity_source"):
        yield f"Propensities: {sources}."
    if len(fitted := table[~table["propensity_source"].isin(["logged", "none"])]):
        ways = " or ".join(_FITS[fit] for fit in fitted["logging_fit"].unique())
        yield f"The logging model was fitted {ways}."
    if tunings := methods_by(table[table["tuning"] != ORACLE], "tuning"):
        yield f"Parameters were tuned on each log, without the true value, by {tunings}."
    if names := ", ".join(table.loc[table["reads_target"], "estimator"].unique()):
        yield (
            f"Counted as an oracle, and never marked as the best: {names}. The target is built "
            "from the labels, so its probabilities give the rewards away to a method that reads "
            "them. For a fair comparison, use --set target=model-greedy."
        )
    shrunk = table["estimator"].str.fullmatch("(minvar|stablevar)(:.*)?")
    if names := " and ".join(
        table.loc[shrunk & (table["relative_mse"] > 0.25), "estimator"].unique()
    ):
        yield (
            f"The estimates of {names} are near 0, as published: the weights are normalised over "
            "the actions, which shrinks them all. The forms sn-minvar and sn-stablevar undo that."
        )
    if ((table["tuning"] == ORACLE) & ~table["reads_target"]).any():
        yield (
            "An oracle row uses the true value to pick one grid point for all trials, so it is "
            "never marked as the best. Tuning on each log can beat it."
        )
