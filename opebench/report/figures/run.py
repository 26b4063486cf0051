"""The figures of a ``run``."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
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
from opebench.report.tables.sweeps import Sweep, all_sweeps, covering_sweeps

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
    yield from _decompositions(result, table, looks)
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
    swept = _by_setting(all_sweeps(result))
    for key, sweeps in swept.items():
        data, axis = _along(table, sweeps)
        if data.empty:
            continue
        most = min(MAX_PANELS, max(SWEEP_PANELS // len(swept), 3))
        data, note = first_panels(data, "panel", most)
        caption = (
            f"Mean squared error against {key}, in a band of one standard error. Lower is better."
            f"{note}{omission_note(looks, data['estimator'])}{zeros_note(data['mse'])}"
        )
        columns: Options = {**_COLUMNS, "y": "mse", "error": "mse_se"}
        chart = partial(lines, data, **columns, **axis, ylabel="MSE", logy=True, looks=looks)
        yield Plot(_file_name("mse", key), caption, chart)


def _decompositions(result: RunResult, table: pd.DataFrame, looks: Looks) -> Iterator[Plot]:
    """Yield the figure of a paper for each setting: the MSE and its two parts, side by side."""
    for key, sweeps in _by_setting(covering_sweeps(result)).items():
        data, axis = _along(table[table["trials"] > 1], sweeps)
        if data.empty:
            continue
        data, note = first_panels(data, "panel", 4)
        size, spread = data["bias"].abs(), data["bias_se"]
        parts = {
            "MSE": [data["mse"] + k * data["mse_se"] for k in (-1, 0, 1)],
            "squared bias": [(size + k * spread).clip(lower=0) ** 2 for k in (-1, 0, 1)],
            "variance": [data["variance"] + k * data["variance_se"] for k in (-1, 0, 1)],
        }
        several = data["panel"].nunique() > 1
        stacked = pd.concat(
            data.assign(
                order=pd.factorize(data["panel"])[0],
                panel=data["panel"] + f": {name}" if several else name,
                **dict(zip(("lower", "value", "upper"), values, strict=True)),
            )
            for name, values in parts.items()
        ).sort_values("order", kind="stable")
        caption = (
            f"The MSE, the squared bias and the variance against {key}, each in a band of one "
            f"standard error. The last two add up to the first.{note}"
            f"{omission_note(looks, data['estimator'])}{zeros_note(stacked['value'])}"
        )
        columns: Options = {**_COLUMNS, "y": "value", "error": ("lower", "upper")}
        chart = partial(lines, stacked, **columns, **axis, logy=True, looks=looks)
        yield Plot(_file_name("bias-variance", key), caption, chart)


def _by_setting(sweeps: Iterable[Sweep]) -> dict[str, list[Sweep]]:
    grouped: dict[str, list[Sweep]] = {}
    for sweep in sweeps:
        if sweep.setting != "scenario":
            grouped.setdefault(sweep.setting, []).append(sweep)
    return grouped


def _along(table: pd.DataFrame, sweeps: Sequence[Sweep]) -> tuple[pd.DataFrame, Options]:
    """Return the rows of one setting's sweeps, with a panel for each, and its axis's options."""
    panels = sweep_titles(sweeps)
    levels = {cell: level for sweep in sweeps for cell, level in sweep.levels.items()}
    numeric = all(type(x) in (int, float) and math.isfinite(x) for x in levels.values())
    logx = numeric and 0 < 4 * min(levels.values()) <= max(levels.values())
    levels = (
        levels
        if numeric
        else {cell: "unset" if x is None else str(x) for cell, x in levels.items()}
    )
    data = table[table["cell"].isin(panels)].dropna(subset="mse")
    data = data.assign(panel=data["cell"].map(panels), level=data["cell"].map(levels))
    return data, {"x": "level", "xlabel": sweeps[0].setting, "logx": logx}


def _file_name(figure: str, setting: str) -> str:
    return f"{figure}-{re.sub(r'[^\w-]', '_', setting)}"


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
