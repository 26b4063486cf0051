"""The figures of an ``evaluate``. They are drawn from summaries: no row of the log is in them."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import pandas as pd

from opebench.experiments.evaluation import Evaluation
from opebench.report import figures, shaded
from opebench.report.figures import Reference
from opebench.report.figures.plot import Plot, absences, first_of, left_out
from opebench.report.style import GREY, Look, Looks, looks_of


def evaluate_plots(result: Evaluation) -> Iterator[Plot]:
    if not result.plan["estimators"]:
        return
    targets = list(result.plan["estimators"])
    # A target and an estimator can have one name, and should not have one colour.
    both = list(looks_of(map(str, range(len(targets) + len(result.table)))).values())
    of_targets = dict(zip(targets, both, strict=False))
    of_estimators = dict(
        zip(result.table["estimator"].unique(), both[len(targets) :], strict=False)
    )
    yield _values(result, of_targets)
    yield _estimates(result, of_estimators)
    yield from _weights(result, of_targets)
    if calibration := result.logging["calibration"]:
        yield _calibration(calibration)


def _values(result: Evaluation, looks: Looks) -> Plot:
    own, name = result.logging, "logging policy"
    while name in looks:
        name += " "
    data = pd.DataFrame([{"target": name, **own}, *result.targets.to_dict("records")])
    return Plot(
        "values",
        f"Each target's value by {data['estimator'].iloc[-1]}, with its {_level(result)}. The "
        "dashed line and the band are the logging policy's. The verdict rests on the interval of "
        "the lift, so two intervals here can overlap and still differ.",
        partial(
            figures.dots,
            data,
            name="target",
            value="value",
            error=("lower", "upper"),
            label="value (mean reward)",
            references={"": Reference(own["value"], own["lower"], own["upper"])},
            looks={name: Look(GREY), **looks},
        ),
    )


def _estimates(result: Evaluation, looks: Looks) -> Plot:
    data, note = first_of(result.table, "target", 9)
    bands = {
        each["target"]: Reference(result.logging["value"], each["lower"], each["upper"])
        for each in result.targets.to_dict("records")
    }
    return Plot(
        "estimates",
        f"Each estimator's value, ± one standard error. The band is the target's {_level(result)}"
        f", and the dashed line is the logging policy's value.{note}",
        partial(
            figures.dots,
            data.assign(absent=absences(data)),
            name="estimator",
            value="value",
            error="se",
            panel="target",
            label="value (mean reward)",
            absent="absent",
            references=bands,
            looks=looks,
        ),
    )


def _weights(result: Evaluation, looks: Looks) -> Iterator[Plot]:
    parts = []
    for target in looks:
        bins = result.weight_histogram(target)
        if (share := bins["share"].sum()) > 0:
            zeros = f" ({1 - share:.1%} are 0)" if share < 1 - 1e-9 else ""
            parts.append(bins.assign(target=target, panel=target + zeros))
    if not parts:
        return
    every = pd.concat(parts)
    data, note = first_of(every, "target", 12)
    yield Plot(
        "weights",
        "The importance weights: the target's probability of each logged action, divided by its "
        "propensity. A long tail to the right means that a few rows decide the estimate."
        + note
        + left_out(looks, every["target"], "as all their weights are 0"),
        partial(
            shaded.histograms,
            data,
            name="target",
            edges=("lower", "upper"),
            height="share",
            panel="panel",
            xlabel="weight",
            ylabel="share of rows",
            log=True,
            looks=looks,
        ),
    )


def _calibration(calibration: Mapping[str, Any]) -> Plot:
    name = "actions with about the same predicted probability"
    data = pd.DataFrame({key: calibration[key] for key in ("predicted", "observed")})
    taken = data["observed"] > 0
    never = "" if taken.all() else " Bins in which no action was taken are left out."
    return Plot(
        "calibration",
        "The logging model's calibration. On the dashed line, actions were taken as often as it "
        f"predicts.{never}",
        partial(
            figures.scatter,
            data[taken].assign(name=name),
            name="name",
            x="predicted",
            y="observed",
            xlabel="predicted probability",
            ylabel="share that was taken",
            log=True,
            diagonal=True,
            looks={name: Look(GREY)},
        ),
    )


def _level(result: Evaluation) -> str:
    return f"{100 * result.plan['level']:g}% interval"
