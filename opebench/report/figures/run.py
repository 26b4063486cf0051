"""The figures of a ``run``."""

import math
import re
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from opebench.estimators.apply import ORACLE
from opebench.experiments.run_result import RunResult
from opebench.experiments.scores import EXACT
from opebench.report.figures import cdf, dots, lines, scatter
from opebench.report.figures.plot import (
    MAX_PANELS,
    Options,
    Plot,
    first_panels,
    omission_note,
    overview,
    rows_with_panels,
    sweep_titles,
    zeros_note,
)
from opebench.report.style import Looks, looks_of

POOLED_CELLS = 7
"""With at least this many cells, a figure pools them instead of giving each a panel."""

SWEEP_PANELS = 18
"""The figures of all the swept settings share this many panels."""

_COLUMNS: Options = {"name": "estimator", "panel": "panel"}


def run_plots(result: RunResult) -> Iterator[Plot]:
    """Yield the figures that suit a run, starting with the main one."""
    table = rows_with_panels(result)
    if table["mse"].isna().all():
        return
    looks, scored = looks_of(table["estimator"]), table[np.isfinite(table["mse"])]
    if pooled := len(result.cells) >= POOLED_CELLS:
        yield from (_mse_overview(table), *_sweeps(result, table, looks))
        cells = scored.groupby("estimator")["cell"].transform("size")
        scored = scored[cells == scored["cell"].nunique()]
        note = omission_note(looks, scored["estimator"], "they have no result in some cell")
    else:
        yield from (*_sweeps(result, table, looks), _mse(table, looks))
        note = omission_note(looks, scored["estimator"])
    if (scored["trials"] > 1).any():
        yield _bias_variance(scored[scored["trials"] > 1], pooled, looks, note)
    if len(scored):
        yield _error_cdf(result, scored, pooled, looks, note)


def _mse(table: pd.DataFrame, looks: Looks) -> Plot:
    caption = "Each estimator's mean squared error, ± one standard error. Further left is better."
    caption += zeros_note(table["mse"])
    columns: Options = {**_COLUMNS, "value": "mse", "error": "mse_se", "absent": "absent"}
    return Plot("mse", caption, partial(dots, table, **columns, label="MSE", log=True, looks=looks))


def _mse_overview(table: pd.DataFrame) -> Plot:
    mse = _positive_mse(table)
    best = mse[table["tuning"] != ORACLE].groupby(table["cell"]).min()
    table = table.assign(behind=mse / table["cell"].map(best).fillna(mse))
    caption = "Each estimator's MSE as a multiple of the best in its cell."
    return overview("mse", caption, table, "estimator", "MSE ÷ the cell's best", ratio=True)


def _sweeps(result: RunResult, table: pd.DataFrame, looks: Looks) -> Iterator[Plot]:
    settings = {cell: about["settings"] for cell, about in result.cells.items()}
    keys = dict.fromkeys(key for own in settings.values() for key in own if key != "scenario")
    swept = {key: titles for key in keys if (titles := sweep_titles(settings, key))}
    for key, titles in swept.items():
        data = table[table["cell"].isin(titles)].dropna(subset="mse")
        if data.empty:
            continue
        levels = {cell: settings[cell][key] for cell in titles}
        numeric = all(type(x) in (int, float) and math.isfinite(x) for x in levels.values())
        logx = numeric and 0 < 4 * min(levels.values()) <= max(levels.values())
        levels = levels if numeric else {cell: str(x) for cell, x in levels.items()}
        data = data.assign(panel=data["cell"].map(titles), level=data["cell"].map(levels))
        most = min(MAX_PANELS, max(SWEEP_PANELS // len(swept), 3))
        data, note = first_panels(data, "panel", most)
        caption = (
            f"Mean squared error against {key}, in a band of one standard error. Lower is better."
            f"{note}{omission_note(looks, data['estimator'])}{zeros_note(data['mse'])}"
        )
        columns: Options = {**_COLUMNS, "x": "level", "y": "mse", "error": "mse_se"}
        axes: Options = {"xlabel": key, "ylabel": "MSE", "logx": logx, "logy": True}
        chart = partial(lines, data, **columns, **axes, looks=looks)
        yield Plot("mse-" + re.sub(r"[^\w-]", "_", key), caption, chart)


def _bias_variance(table: pd.DataFrame, pooled: bool, looks: Looks, note: str) -> Plot:
    data, unit = table.assign(squared=table["bias"] ** 2), ""
    if pooled:
        best = _positive_mse(data).groupby(data["cell"]).transform("min")
        parts = data[["squared", "variance"]].div(best, axis=0)
        data = parts.groupby(data["estimator"], sort=False).median().reset_index()
        data["panel"], unit = f"median of {table['cell'].nunique():,} cells", " ÷ the best MSE"
    caption = (
        "The squared bias and the variance, whose sum is the MSE. Above the dashed line, the bias "
        f"dominates. The lower left is best.{note}{zeros_note(data[['squared', 'variance']])}"
    )
    columns: Options = {**_COLUMNS, "x": "variance", "y": "squared"}
    axes: Options = {"xlabel": f"variance{unit}", "ylabel": f"squared bias{unit}", "log": True}
    chart = partial(scatter, data, **columns, **axes, diagonal=True, looks=looks)
    return Plot("bias-variance", caption, chart)


def _error_cdf(
    result: RunResult, table: pd.DataFrame, pooled: bool, looks: Looks, note: str
) -> Plot:
    errors = {cell: result.errors(cell) for cell in result.cells}
    relative = [
        np.abs(errors[cell][label].to_numpy()) / (abs(truth) or 1)
        for cell, label, truth in table[["cell", "estimator", "truth"]].to_numpy()
    ]
    data = table.loc[table.index.repeat(table["trials"]), ["estimator", "panel"]]
    data["error"] = np.concatenate(relative)
    if pooled:
        data["panel"] = f"{table['cell'].nunique():,} cells together"
    caption = "The share of trials in which the error was at most a given size. Higher is better."
    axes: Options = {"xlabel": "|error| ÷ true value", "ylabel": "share of trials", "log": True}
    chart = partial(cdf, data, **_COLUMNS, value="error", **axes, looks=looks)
    return Plot("error-cdf", caption + note + zeros_note(data["error"]), chart)


def _positive_mse(table: pd.DataFrame) -> pd.Series[float]:
    """Give an exact estimator a tiny MSE, as the leaderboard does, so that ratios are finite."""
    return table["mse"].clip(lower=EXACT * table["truth"].replace(0, 1) ** 2)
