"""The confidence sequences of an ``evaluate``, drawn over time."""

from collections.abc import Iterator
from functools import partial

from opebench.experiments.evaluation import Evaluation
from opebench.report.figures import lines
from opebench.report.figures.plot import Options, Plot, first_panels
from opebench.report.tables.findings import title_of

WIDEST = 8
"""Early looks are left out if they are this many times wider than the last, which they dwarf."""


def sequence_plots(result: Evaluation) -> Iterator[Plot]:
    """Yield the figures of the lifts' and the values' sequences, if there are any."""
    if (looks := result.sequence).empty:
        return
    looks = looks.assign(title=list(map(title_of, looks.to_dict("records"))))
    width = looks["lift_upper"] - looks["lift_lower"]
    shown = width <= WIDEST * width.groupby(looks["title"]).transform("last")
    data, note = first_panels(looks[shown], "title")
    baseline = result.plan.get("baseline") or "the logging policy"
    caption = (
        f"on the rows up to each moment, in its {100 * result.plan['level']:g}% confidence "
        f"sequence. The band holds at all moments at once, so you may stop at any of them.{note}"
    )
    columns: Options = {"name": "title", "panel": "title", "x": "rows", "xlabel": "rows so far"}
    draw = partial(lines, data, **columns)
    lift = partial(draw, y="lift", ylabel="lift", error=("lift_lower", "lift_upper"), level=0)
    yield Plot("lift-sequence", f"The lift over {baseline} {caption}", lift, True)
    value = partial(draw, y="value", ylabel="value", error=("lower", "upper"))
    yield Plot("value-sequence", f"Each target's value {caption}", value)
