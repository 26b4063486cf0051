"""The figures of an ``evaluate``. They are drawn from summaries, and show no row of the log."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import pandas as pd

from opebench.experiments.evaluation import Evaluation
from opebench.report.figures import Reference, dots, scatter
from opebench.report.figures.lifts import lift_plots, with_reward
from opebench.report.figures.plot import Options, Plot, first_panels, omission_note, with_absences
from opebench.report.figures.sequence import sequence_plots
from opebench.report.shaded import histograms
from opebench.report.style import GREY, Look, Looks, looks_of
from opebench.report.tables.findings import title_of

_VALUE: Options = {"value": "value", "label": "value (mean reward)"}


def evaluate_plots(result: Evaluation) -> Iterator[Plot]:
    """Yield the figures that suit an evaluation, starting with the main one."""
    if not (targets := list(result.plan["estimators"])):
        return
    # A target and an estimator may have the same name, but should not have the same colour.
    estimators = {name: f"estimator {name}" for name in result.table["estimator"]}
    looks = looks_of([*targets, *estimators.values()])
    target_looks = {name: looks[name] for name in targets}
    interval = f"{100 * result.plan['level']:g}% interval"
    yield from lift_plots(result, interval)
    yield from sequence_plots(result)
    yield _values(result, target_looks, interval)
    yield _estimates(result, {name: looks[key] for name, key in estimators.items()}, interval)
    yield from _weights(result, target_looks)
    if calibration := result.logging["calibration"]:
        yield _calibration(calibration)


def _values(result: Evaluation, looks: Looks, interval: str) -> Plot:
    references = result.references.replace({"target": {"logging": "logging policy"}})
    targets = result.overall[result.overall["target"] != result.plan.get("baseline")]
    while references["target"][0] in targets["target"].tolist():
        references["target"] += " "
    data, note = first_panels(with_reward(pd.concat([references, targets])), "reward")
    caption = (
        f"Each target's value by {result.overall['estimator'][0]}, with its {interval}. The dashed "
        f"line and the band are {_whose(result)}. The verdict rests on the interval of the "
        f"lift, so two policies can differ even if their intervals here overlap.{note}"
    )
    bands = {
        row["reward"]: Reference(row["value"], row["lower"], row["upper"])
        for row in with_reward(references[references["is_baseline"]]).to_dict("records")
    }
    own = {x["target"]: looks[title_of(x)] for x in reversed(targets.to_dict("records"))}
    looks = dict.fromkeys(references["target"], Look(GREY)) | own
    columns: Options = {**_VALUE, "name": "target", "error": ("lower", "upper"), "panel": "reward"}
    return Plot("values", caption, partial(dots, data, **columns, references=bands, looks=looks))


def _whose(result: Evaluation) -> str:
    return "the baseline's" if result.plan.get("baseline") else "the logging policy's"


def _estimates(result: Evaluation, looks: Looks, interval: str) -> Plot:
    table = result.table.assign(target=list(map(title_of, result.table.to_dict("records"))))
    data, note = first_panels(with_absences(table), "target", 9)
    bands = {
        title_of(row): Reference(row["baseline_value"], row["lower"], row["upper"])
        for row in result.overall.to_dict("records")
    }
    caption = (
        f"Each estimator's value, ± one standard error. The band is the target's {interval}, and "
        f"the dashed line is {_whose(result)} value.{note}"
    )
    columns: Options = {
        **_VALUE,
        "name": "estimator",
        "error": "se",
        "panel": "target",
        "absent": "absent",
    }
    return Plot("estimates", caption, partial(dots, data, **columns, references=bands, looks=looks))


def _weights(result: Evaluation, looks: Looks) -> Iterator[Plot]:
    parts = []
    for target in looks:
        bins = result.weight_histogram(target)
        if (share := bins["share"].sum()) > 0:
            zeros = f" ({1 - share:.1%} are 0)" if share < 1 - 1e-9 else ""
            parts.append(bins.assign(target=target, panel=target + zeros))
    if not parts:
        return
    all_bins = pd.concat(parts)
    data, note = first_panels(all_bins, "target", 12)
    caption = (
        "The importance weights: the target's probability of each logged action, divided by its "
        f"propensity. A long tail to the right means that a few rows decide the estimate.{note}"
    ) + omission_note(looks, all_bins["target"], "all their weights are 0")
    columns: Options = {"name": "target", "edges": ("lower", "upper"), "height": "share"}
    axes: Options = {"xlabel": "weight", "ylabel": "share of rows", "log": True}
    chart = partial(histograms, data, **columns, panel="panel", **axes, looks=looks)
    yield Plot("weights", caption, chart)


def _calibration(calibration: Mapping[str, Any]) -> Plot:
    name = "actions with similar predictions"
    data = pd.DataFrame({key: calibration[key] for key in ("predicted", "observed")})
    caption = (
        "The logging model's calibration. On the dashed line, actions were taken as often as the "
        "model predicts."
    )
    if not (taken := data["observed"] > 0).all():
        caption += " Bins in which no action was taken are left out."
    data, looks = data[taken].assign(name=name), {name: Look(GREY)}
    columns: Options = {"name": "name", "x": "predicted", "y": "observed"}
    axes: Options = {"xlabel": "predicted probability", "ylabel": "observed frequency", "log": True}
    chart = partial(scatter, data, **columns, **axes, diagonal=True, looks=looks)
    return Plot("calibration", caption, chart)
