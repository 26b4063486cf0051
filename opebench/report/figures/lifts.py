"""The figures that open an evaluation's page: the lifts, by segment and over time."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from opebench.experiments.evaluation import Evaluation
from opebench.report.figures import Reference, dots, lines
from opebench.report.figures.plot import Options, Plot, first_panels
from opebench.report.style import GREY, PALETTE, Look
from opebench.report.tables.findings import title_of
from opebench.verdicts.verdict import UNCLEAR

WHOLE_LOG = "the whole log"
_VERDICTS = {"better": Look(PALETTE[2], "^"), "worse": Look(PALETTE[4], "v"), UNCLEAR: Look(GREY)}
_INTERVAL: Options = {"error": ("lift_lower", "lift_upper")}


def lift_plots(result: Evaluation, interval: str) -> Iterator[Plot]:
    """Yield the figure of the lifts, and that of the lifts over time if there are periods."""
    baseline = result.plan.get("baseline") or "the logging policy"
    compared = result.targets[result.targets["target"] != result.plan.get("baseline")]
    if compared.empty:
        return
    caption = f"The lift over {baseline}, with its {interval}. The dashed line is no difference."
    if result.plan.get("minimize"):
        caption += " Lower is better."
    yield _lifts(compared, caption)
    if not result.periods.empty:
        data, note = first_panels(with_reward(result.periods), "reward")
        columns: Options = {"name": "target", "x": "period", "y": "lift", "panel": "reward"}
        chart = partial(lines, data, **columns, **_INTERVAL, ylabel="lift", level=0)
        yield Plot(
            "lifts-over-time", caption.replace(",", " in each period,", 1) + note, chart, True
        )


def with_reward(table: pd.DataFrame) -> pd.DataFrame:
    """Make sure of the column ``reward``, which is empty text where there is only one."""
    return table if "reward" in table else table.assign(reward="")


def _lifts(table: pd.DataFrame, caption: str) -> Plot:
    if "segment" in table:  # each target gets a panel, and each segment a line in it
        whole = WHOLE_LOG + " " * (WHOLE_LOG in table["segment"].tolist())
        titles = list(map(title_of, table.to_dict("records")))
        table = table.assign(name=table["segment"].fillna(whole), panel=titles)
    else:
        table = table.assign(name=table["target"], panel=with_reward(table)["reward"])
    data, note = first_panels(table, "panel")
    options: Options = {"name": "name", "value": "lift", "panel": "panel", "label": "lift"}
    if (data["joint_lower"] != data["lift_lower"]).any():
        options["outer"] = ("joint_lower", "joint_upper")
        caption += " The thin bars allow for the number of comparisons, and decide the verdicts."
    zero = dict.fromkeys(data["panel"], Reference(0))
    chart = partial(
        dots, data, **options, **_INTERVAL, references=zero, hue="verdict", looks=_VERDICTS
    )
    return Plot("lifts", caption + note, chart)
