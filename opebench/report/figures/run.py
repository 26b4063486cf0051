"""The figures of a ``run``."""

import math
import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from opebench.estimators.apply import ORACLE
from opebench.experiments.run_result import RunResult
from opebench.experiments.scores import EXACT
from opebench.report import figures, shaded
from opebench.report.figures.plot import (
    MAX_PANELS,
    MAX_ROWS,
    Plot,
    absences,
    first_of,
    left_out,
    panel_rows,
    short_names,
    zeros_note,
)
from opebench.report.style import Looks, looks_of

POOLED_CELLS = 7
"""From this many on, a panel for each cell gives way to one figure of them all."""

SWEEP_PANELS = 18
"""Shared among the swept settings."""

_FAILED = "as they failed or have not run"
_EVERYWHERE = "as they lack some cell"


def run_plots(result: RunResult) -> Iterator[Plot]:
    names, table = panel_rows(result)
    if table["mse"].isna().all():
        return
    looks = looks_of(table["estimator"])
    sweeps = list(_sweeps(result, table, looks))
    if pooled := len(names) >= POOLED_CELLS:
        yield from (_overview(table), *sweeps)
    else:
        yield from (*sweeps, _mse(table, looks))
    ran = table[np.isfinite(table["mse"])]
    if pooled:
        cells = ran.groupby("estimator")["cell"].transform("size")
        ran = ran[cells == ran["cell"].nunique()]
    note = left_out(looks, ran["estimator"], _EVERYWHERE if pooled else _FAILED)
    if (ran["trials"] > 1).any():
        yield _bias_variance(ran[ran["trials"] > 1], pooled, looks, note)
    if len(ran):
        yield _cdf(result, ran, pooled, looks, note)


def _mse(table: pd.DataFrame, looks: Looks) -> Plot:
    return Plot(
        "mse",
        "Each estimator's mean squared error, ± one standard error. Further left is better."
        + zeros_note(table["mse"]),
        partial(
            figures.dots,
            table.assign(absent=absences(table)),
            name="estimator",
            value="mse",
            error="mse_se",
            panel="panel",
            label="MSE",
            log=True,
            absent="absent",
            looks=looks,
        ),
    )


def _overview(table: pd.DataFrame) -> Plot:
    table, note = first_of(table, "cell", MAX_ROWS)
    mse = _floored_mse(table)
    best = mse[table["tuning"] != ORACLE].groupby(table["cell"]).min()
    table = table.assign(ratio=mse / table["cell"].map(best).fillna(mse))
    grid = table.pivot_table("ratio", "panel", "estimator", dropna=False, sort=False)
    order = grid.transform(np.log).mean().sort_values(kind="stable").index
    return Plot(
        "mse",
        "Each estimator's MSE as a multiple of the best in its cell. Lighter is better, the best "
        f"overall is on the left, and a cross marks one that failed or has not run.{note}",
        partial(
            shaded.heatmap,
            grid.reindex(index=table["panel"].unique(), columns=order),
            label="MSE ÷ the cell's best",
            ratio=True,
        ),
    )


def _sweeps(result: RunResult, table: pd.DataFrame, looks: Looks) -> Iterator[Plot]:
    shown = {cell: about["shown"] for cell, about in result.cells.items()}
    settings = dict.fromkeys(key for each in shown.values() for key in each if key != "scenario")
    swept = {key: panels for key in settings if (panels := _sweep_panels(shown, key))}
    for key, panels in swept.items():
        data = table[table["cell"].isin(panels)].dropna(subset="mse")
        if data.empty:
            continue
        levels = {cell: shown[cell][key] for cell in panels}
        numbers = [x for x in levels.values() if type(x) in (int, float) and math.isfinite(x)]
        numeric = len(numbers) == len(levels)
        levels = levels if numeric else {cell: str(x) for cell, x in levels.items()}
        data = data.assign(panel=data["cell"].map(panels), level=data["cell"].map(levels))
        data, note = first_of(data, "panel", min(MAX_PANELS, max(SWEEP_PANELS // len(swept), 3)))
        yield Plot(
            "mse-" + re.sub(r"[^\w-]", "_", key),
            f"Mean squared error against {key}, in a band of one standard error. Lower is "
            f"better.{note}{left_out(looks, data['estimator'], _FAILED)}{zeros_note(data['mse'])}",
            partial(
                figures.lines,
                data,
                name="estimator",
                x="level",
                y="mse",
                error="mse_se",
                panel="panel",
                xlabel=key,
                ylabel="MSE",
                logx=numeric and 0 < 4 * min(numbers) <= max(numbers),
                logy=True,
                looks=looks,
            ),
        )


def _sweep_panels(shown: Mapping[str, Mapping[str, Any]], key: str) -> dict[str, str]:
    """The title of each cell's panel. Cells share one if they differ only in this setting."""
    groups: dict[frozenset[Any], list[str]] = {}
    for cell, each in shown.items():
        if key in each:
            groups.setdefault(frozenset(each.items() - {(key, each[key])}), []).append(cell)
    rest = {
        cell: {name: value for name, value in shown[cells[0]].items() if name != key}
        for cells in groups.values()
        for cell in cells
        if len(cells) > 1
    }
    return short_names(rest) if rest else {}


def _bias_variance(table: pd.DataFrame, pooled: bool, looks: Looks, note: str) -> Plot:
    data, unit = table.assign(squared=table["bias"] ** 2), ""
    caption = (
        "The two parts of the MSE. Above the dashed line, bias is the larger. The nearer the "
        "lower left, the better."
    )
    if pooled:
        best = _floored_mse(data).groupby(data["cell"]).transform("min")
        parts = data[["squared", "variance"]].div(best, axis=0)
        data = parts.groupby(data["estimator"], sort=False).median().reset_index()
        data["panel"], unit = f"median of {table['cell'].nunique():,} cells", " ÷ the best MSE"
    return Plot(
        "bias-variance",
        caption + note + zeros_note(data[["squared", "variance"]]),
        partial(
            figures.scatter,
            data,
            name="estimator",
            x="variance",
            y="squared",
            panel="panel",
            xlabel=f"variance{unit}",
            ylabel=f"squared bias{unit}",
            log=True,
            diagonal=True,
            looks=looks,
        ),
    )


def _cdf(result: RunResult, table: pd.DataFrame, pooled: bool, looks: Looks, note: str) -> Plot:
    errors = {cell: result.errors(cell) for cell in result.cells}
    relative = [
        np.abs(errors[cell][label].to_numpy()) / (abs(truth) or 1)
        for cell, label, truth in table[["cell", "estimator", "truth"]].to_numpy()
    ]
    data = table.loc[table.index.repeat(table["trials"]), ["estimator", "panel"]]
    data["error"] = np.concatenate(relative)
    if pooled:
        data["panel"] = f"{table['cell'].nunique():,} cells together"
    return Plot(
        "error-cdf",
        f"The share of trials in which the error was at most a given size. Higher is better.{note}"
        + zeros_note(data["error"]),
        partial(
            figures.cdf,
            data,
            name="estimator",
            value="error",
            panel="panel",
            xlabel="|error| ÷ true value",
            ylabel="share of trials",
            log=True,
            looks=looks,
        ),
    )


def _floored_mse(table: pd.DataFrame) -> pd.Series[float]:
    """As on the leaderboard, an exact estimator is given a tiny MSE, so that ratios are finite."""
    return table["mse"].clip(lower=EXACT * table["truth"].replace(0, 1) ** 2)
