"""The figures of a ``learn``."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import pandas as pd

from opebench.experiments.learn_result import KNOWN_VALUES, LearnResult
from opebench.report.figures import Reference, dots, lines
from opebench.report.figures.lifts import lift_plots
from opebench.report.figures.plot import (
    MAX_PANELS,
    Options,
    Plot,
    first_panels,
    omission_note,
    overview,
    rows_with_panels,
    sweep_titles,
)
from opebench.report.style import Looks, looks_of
from opebench.report.tables.metrics import SPLITS, Split, group_of, main_metric, title_of
from opebench.report.tables.phrases import learner_name
from opebench.report.tables.sweeps import all_sweeps

MAX_DOTS = 300
"""With more scores than this, a heat map takes the place of a panel for each cell."""

_DOTS: Options = {"name": "learner", "value": "mean", "panel": "panel", "absent": "absent"}
_LINES: Options = {"name": "learner", "y": "mean", "error": "se", "panel": "panel"}


def learn_plots(result: LearnResult, first: Sequence[str] = ()) -> Iterator[Plot]:
    """Yield the figures that suit a learning run, starting with the main one.

    The learners in ``first`` get the first colours, so that the figures of several runs can agree.
    """
    table = rows_with_panels(result)
    if table["mean"].isna().all():
        return
    names = {row["learner"]: learner_name(row) for row in table.to_dict("records")}
    table["learner"] = table["learner"].map(names)
    table["metric"] = pd.Series([result.metrics[x] for x in table["metric"]], dtype=object)
    all_looks = looks_of([*first, *names.values()])
    looks = {name: all_looks[name] for name in names.values()}
    mains = {cell: main_metric(metrics) for cell, metrics in table.groupby("cell")["metric"]}
    main = table[[metric == mains[cell] for cell, metric in table[["cell", "metric"]].to_numpy()]]
    if "lower" in main:
        yield _estimated_values(main, looks, result)
        if result.is_evaluated:  # with segments or periods, a line for each learner would crowd
            every = result.evaluation()
            is_divided = len(every.segments) or len(every.periods)
            shown = result.evaluation(result.recommended) if is_divided else every
            yield from lift_plots(shown, f"{100 * every.plan['level']:g}% interval")
    elif len(result.cells) > MAX_PANELS or (len(main) > MAX_DOTS and len(result.cells) > 3):
        yield _scores_overview(main)
    else:
        yield _scores(main, looks)
    if titles := sweep_titles([sweep for sweep in all_sweeps(result) if sweep.setting == "n"]):
        yield _scores_by_size(result, main[main["cell"].isin(titles)], titles, looks)
    for split in SPLITS:
        rows = table[[split.shows(metric) for metric in table["metric"]]]
        if len(rows := rows.dropna(subset="mean")):
            yield _scores_by_group(rows, split, looks)
    panels = table.groupby("cell", sort=False)["panel"].first()
    curves = [_mean_curves(result, str(cell)).assign(panel=x) for cell, x in panels.items()]
    if curves := [each for each in curves if len(each)]:
        data = pd.concat(curves)
        yield _learning_curves(result, data.assign(learner=data["learner"].map(names)), looks)


def _with_score_name(table: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """Return the table and its score's name. If cells differ in it, their titles name it."""
    names = table["metric"].map(title_of)
    if len(distinct := names[table["trials"] > 0].unique()) == 1:
        return table, distinct[0]
    return table.assign(panel=table["panel"] + ": " + names), "score"


def _scores(table: pd.DataFrame, looks: Looks) -> Plot:
    table, score = _with_score_name(table)
    caption = (
        f"Each learner's {score} on test data: the mean over trials, ± one standard error. "
        "Further right is better."
    )
    chart = partial(dots, table, **_DOTS, error="se", label=score, looks=looks)
    return Plot("scores", caption, chart)


def _scores_overview(table: pd.DataFrame) -> Plot:
    table, score = _with_score_name(table)
    table = table.assign(behind=table.groupby("cell")["mean"].transform("max") - table["mean"])
    caption = f"How far each learner's {score} is behind the best in its cell."
    return overview("scores", caption, table, "learner", f"gap to the best {score}")


def _scores_by_size(
    result: LearnResult, table: pd.DataFrame, titles: Mapping[str, str], looks: Looks
) -> Plot:
    known = [
        {"cell": cell, "learner": name, "mean": result.cells[cell][key], "se": 0.0}
        for key, name in KNOWN_VALUES.items()
        for cell in titles
        if key in result.cells[cell]
    ]
    score = _with_score_name(table)[1]
    data = pd.DataFrame([*table.to_dict("records"), *known])
    sizes = {cell: result.cells[cell]["rows"] for cell in titles}
    data = data.assign(panel=data["cell"].map(titles), n=data["cell"].map(sizes)).sort_values(
        "n", kind="stable"
    )
    data, note = first_panels(data, "panel")
    caption = f"Each learner's {score} against the log's size, in a band of one standard error."
    every = {**looks_of([*looks, *(row["learner"] for row in known)]), **looks}
    axes: Options = {"x": "n", "xlabel": "rows in the log", "ylabel": score, "logx": True}
    return Plot("value-n", caption + note, partial(lines, data, **_LINES, **axes, looks=every))


def _estimated_values(table: pd.DataFrame, looks: Looks, result: LearnResult) -> Plot:
    plan = result.evaluation().plan if result.is_evaluated else {}
    table, note = first_panels(table, "cell")
    logging = (table["mean"] - table["lift"]).groupby(table["panel"]).first()
    references = {str(title): Reference(value) for title, value in logging.items()}
    caption = (
        "Each policy's estimated value on rows that did not train it, with its "
        f"{100 * plan.get('level', 0.95):g}% interval. The dashed line is the value of "
        f"{plan.get('baseline') or 'the logging policy'} on those rows.{note}"
    )
    columns: Options = {**_DOTS, "error": ("lower", "upper")}
    chart = partial(dots, table, **columns, label="value", references=references, looks=looks)
    return Plot("scores", caption, chart)


def _scores_by_group(table: pd.DataFrame, split: Split, looks: Looks) -> Plot:
    table, note = first_panels(table, "cell", 6)
    table, score = _with_score_name(table)
    table = table.assign(group=table["metric"].map(group_of))
    caption = f"{score} by {split.description}, in a band of one standard error.{note}"
    chart = partial(lines, table, **_LINES, x="group", xlabel=split.axis, ylabel=score, looks=looks)
    return Plot(f"by-{split.name}", caption + omission_note(looks, table["learner"]), chart)


def _mean_curves(result: LearnResult, cell: str) -> pd.DataFrame:
    """Average over trials. A trial that stopped keeps its last score, or the mean would jump."""
    if (rows := pd.DataFrame(result.curve_rows(cell))).empty:
        return rows
    wide = rows.pivot(index="round", columns=["learner", "trial"], values="validation")
    scores = wide.ffill().T.groupby(level="learner", sort=False)
    running = wide.notna().T.groupby(level="learner", sort=False).any()
    parts = {"mean": scores.mean().where(running), "se": scores.sem()}
    stacked = pd.DataFrame({name: part.stack() for name, part in parts.items()})
    return stacked.dropna(subset="mean").reset_index()


def _learning_curves(result: LearnResult, data: pd.DataFrame, looks: Looks) -> Plot:
    shown, note = first_panels(data, "panel", 12)
    scores = list(dict.fromkeys(about["validation"] for about in result.cells.values()))
    caption = (
        "The chosen configuration's validation score after each round. The score is "
        f"{', or '.join(scores)}. Each curve is the mean over trials, in a band of one standard "
        f"error. A trial that stopped early keeps its last score.{note}"
    ) + omission_note(looks, data["learner"], "they have no learning curve")
    score = scores[0] if len(scores) == 1 else "validation score"
    chart = partial(lines, shown, **_LINES, x="round", xlabel="round", ylabel=score, looks=looks)
    return Plot("curves", caption, chart)
