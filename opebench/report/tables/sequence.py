"""The confidence sequences of an ``evaluate``, as a table."""

from collections.abc import Iterator

from opebench.experiments.evaluation import Evaluation
from opebench.report.document import Table
from opebench.report.tables.findings import between, title_of
from opebench.verdicts.verdict import UNCLEAR


def sequence_parts(result: Evaluation) -> Iterator[Table | str]:
    """Yield the table of each target's latest look, and how to read it, if there are sequences."""
    if (looks := result.sequence).empty:
        return
    rows, unit = [], result.plan.get("unit", "rows").removesuffix("s")
    for _, own in looks.groupby(list(looks.filter(["target", "reward"])), sort=False):
        *_, last = records = own.to_dict("records")
        undecided = [k for k, each in enumerate(records) if each["verdict"] != last["verdict"]]
        first = records[max(undecided, default=-1) + 1]
        since = f"{unit} {first['rows']:,}" + (f", {time}" if (time := first["time"]) else "")
        rows.append(
            [
                title_of(last),
                between(last["lower"], last["upper"]),
                between(last["lift_lower"], last["lift_upper"], 3, "+"),
                last["verdict"],
                "" if last["verdict"] == UNCLEAR else since,
            ]
        )
    header = ["target", "value", "lift", "verdict", "since"]
    yield Table("If you look again and again", header, rows, left=(0, 3, 4), main=True)
    yield (
        f"These are {100 * result.plan['level']:g}% confidence sequences, which hold at every "
        "moment at once. If you check a growing log and stop at the first verdict, go by them."
    )
