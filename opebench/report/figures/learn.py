"""The figures of a ``learn``."""

from collections.abc import Iterator, Sequence
from functools import partial

import pandas as pd

from opebench.experiments.learn_result import LearnResult
from opebench.report import figures, shaded
from opebench.report.figures.plot import (
    MAX_PANELS,
    MAX_ROWS,
    Plot,
    absences,
    first_of,
    left_out,
    panel_rows,
)
from opebench.report.style import Looks, looks_of
from opebench.report.tables.metrics import SPLITS, Split, headline, learner_name, metric_name

MAX_DOTS = 300
"""Beyond this many scores, a heat map takes the place of a panel for each cell."""


def learn_plots(result: LearnResult, first: Sequence[str] = ()) -> Iterator[Plot]:
    """``first`` names the learners that get the first colours, so that several runs can agree."""
    names, table = panel_rows(result)
    if table["mean"].isna().all():
        return
    titles = {row["learner"]: learner_name(row) for row in table.to_dict("records")}
    table["learner"] = table["learner"].map(titles)
    every = looks_of([*first, *table["learner"]])
    looks = {name: every[name] for name in table["learner"]}
    headlines = table.groupby("cell")["metric"].transform(lambda each: headline(list(each)))
    main = table[table["metric"] == headlines]
    if "lower" in main:
        yield _estimates(main, looks)
    elif len(names) > MAX_PANELS or (len(main) > MAX_DOTS and len(names) > 3):
        yield _overview(main)
    else:
        yield _scores(main, looks)
    for split in SPLITS:
        parts = table[table["metric"].map(split.part).notna()].dropna(subset="mean")
        if len(parts):
            yield _by_part(parts, split, looks)
    curves = {name: _curves(result, cell) for cell, name in names.items()}
    if curves := {name: each for name, each in curves.items() if len(each)}:
        data = pd.concat(curves, names=["panel"]).reset_index("panel")
        yield _learning(result, data.assign(learner=data["learner"].map(titles)), looks)


def _labelled(table: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """The name of the score. If cells have different ones, each is named in its panel's title."""
    names = table["metric"].map(lambda metric: metric_name(metric.partition(":")[0]))
    if len(found := names[table["trials"] > 0].unique()) == 1:
        return table, found[0]
    return table.assign(panel=table["panel"] + ": " + names), "score"


def _scores(table: pd.DataFrame, looks: Looks) -> Plot:
    table, label = _labelled(table)
    return Plot(
        "scores",
        f"Each learner's {label} on what it never saw: the mean over trials, ± one standard "
        "error. Further right is better.",
        partial(
            figures.dots,
            table.assign(absent=absences(table)),
            name="learner",
            value="mean",
            error="se",
            panel="panel",
            label=label,
            absent="absent",
            looks=looks,
        ),
    )


def _overview(table: pd.DataFrame) -> Plot:
    table, note = first_of(table, "cell", MAX_ROWS)
    table, label = _labelled(table)
    table = table.assign(gap=table.groupby("cell")["mean"].transform("max") - table["mean"])
    grid = table.pivot_table("gap", "panel", "learner", dropna=False, sort=False)
    order = grid.mean().sort_values(kind="stable").index
    return Plot(
        "scores",
        f"How far each learner's {label} is behind the best in its cell. Lighter is better, the "
        f"best overall is on the left, and a cross marks one that failed or has not run.{note}",
        partial(
            shaded.heatmap,
            grid.reindex(index=table["panel"].unique(), columns=order),
            label=f"gap to the best {label}",
        ),
    )


def _estimates(table: pd.DataFrame, looks: Looks) -> Plot:
    table, note = first_of(table, "cell")
    logging = (table["mean"] - table["lift"]).groupby(table["panel"]).first()
    return Plot(
        "scores",
        "Each policy's estimated value on held-out rows, with its 95% interval. The dashed line "
        f"is the logging policy's value there.{note}",
        partial(
            figures.dots,
            table.assign(absent=absences(table)),
            name="learner",
            value="mean",
            error=("lower", "upper"),
            panel="panel",
            label="value",
            absent="absent",
            references={str(k): figures.Reference(value) for k, value in logging.items()},
            looks=looks,
        ),
    )


def _by_part(table: pd.DataFrame, split: Split, looks: Looks) -> Plot:
    table, note = first_of(table, "cell", 6)
    table, label = _labelled(table)
    return Plot(
        f"by-{split.name}",
        f"{label} by {split.by}, in a band of one standard error.{note}"
        + left_out(looks, table["learner"], "as they failed or have not run"),
        partial(
            figures.lines,
            table.assign(part=table["metric"].map(split.part)),
            name="learner",
            x="part",
            y="mean",
            error="se",
            panel="panel",
            xlabel=split.axis,
            ylabel=label,
            looks=looks,
        ),
    )


def _curves(result: LearnResult, cell: str) -> pd.DataFrame:
    """The mean over trials. One that has stopped keeps its last score, or the mean would jump."""
    if (rows := pd.DataFrame(result.curve_rows(cell))).empty:
        return rows
    wide = rows.pivot(index="round", columns=["learner", "trial"], values="validation")
    held = wide.ffill().T.groupby(level="learner", sort=False)
    running = wide.notna().T.groupby(level="learner", sort=False).any()
    parts = {"mean": held.mean().where(running), "se": held.sem()}
    stacked = pd.DataFrame({name: part.stack() for name, part in parts.items()})
    return stacked.dropna(subset="mean").reset_index()


def _learning(result: LearnResult, data: pd.DataFrame, looks: Looks) -> Plot:
    shown, note = first_of(data, "panel", 12)
    measures = list(dict.fromkeys(about["validation"] for about in result.cells.values()))
    return Plot(
        "curves",
        "The validation score after each round, of the configuration that was kept. The score is "
        f"{', or '.join(measures)}. Each curve is the mean over trials, in a band of one standard "
        f"error. A trial that stopped early keeps its last score.{note}"
        + left_out(looks, data["learner"], "as they have no curve"),
        partial(
            figures.lines,
            shown,
            name="learner",
            x="round",
            y="mean",
            error="se",
            panel="panel",
            xlabel="round",
            ylabel=measures[0] if len(measures) == 1 else "validation score",
            looks=looks,
        ),
    )
