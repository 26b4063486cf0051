"""The layout of an ``evaluate``."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby
from typing import Any

import pandas as pd

from opebench.core.amounts import amount
from opebench.experiments.evaluation import Evaluation
from opebench.report.document import UNFINISHED, Document, Table, number
from opebench.report.tables.findings import (
    Record,
    between,
    findings,
    many_verdicts,
    percent,
    title_of,
)
from opebench.report.tables.sequence import sequence_parts
from opebench.verdicts.verdict import UNCLEAR

ESTIMATES = (
    "The standard errors leave out bias, such as the reward model's, so decide by the interval. "
    "The last column has what each estimator chose from the log. For auto that may be the slope "
    "of each model in its stack, a cap on the weights, a click model or a bandwidth."
)
LOWER_IS_BETTER = "A lower reward is better here, so a better policy has a negative lift."
WORST_CASE = (
    "The worst case allows for actions that are too rare to appear in this log, which may earn any "
    "reward in the range. Pareto k measures the weights' tail, and needs many distinct weights."
)


def evaluate_document(result: Evaluation) -> Document:
    alerts = [] if result.finished else [UNFINISHED]
    result = result.so_far()
    if not result.plan["estimators"]:
        return Document(alerts, [], alerts=alerts)
    targets, plan = result.overall.to_dict("records"), result.plan
    alerts += [f"{label} failed: {error}" for label, error in result.failures.items()]
    alerts += [
        f"Warning, {title_of(each)}: {text}"
        for each in targets
        for text in each["warnings"]
        if text not in str(each["reason"])
    ]
    verdicts = list(findings(result))
    parts: list[Table | str] = [
        *verdicts,
        *value_tables(result),
        *breakdown_tables(result),
        *filter(None, [many_verdicts(result)]),
        *sequence_parts(result),
        *alerts,
        _estimates(result.table),
        ESTIMATES,
        _diagnostics(targets),
        WORST_CASE,
        *_notes(result),
    ]
    over_time = {"periods": result.periods, "sequence": result.sequence}
    extras = {
        "targets": result.targets.to_dict("records"),
        **{name: table.to_dict("records") for name, table in over_time.items() if len(table)},
        "logging": result.logging,
        "baseline": plan.get("baseline"),
        "minimize": plan.get("minimize", False),
        **{key: plan[key] for key in ("propensities", "reward_range", "level", "notes")},
    }
    return Document(parts, _flat_rows(result), extras, verdicts, alerts)


def _flat_rows(result: Evaluation) -> list[dict[Any, Any]]:
    """A target's own figures stand in each of its rows too, or CSV would lack them.

    For the same reason, each segment and period follows as a row.
    """
    names = list(result.overall.filter(["target", "reward"]))
    figures = ["lower", "upper", "lift", "lift_lower", "lift_upper", "verdict"]
    rows = result.table.merge(result.overall[names + figures], on=names)
    kinds = {"segment": result.segments, "period": result.periods}
    parts = [x[[*names, k, "estimator", "value", *figures]] for k, x in kinds.items() if len(x)]
    return pd.concat([rows, *parts]).to_dict("records")


def _estimates(table: pd.DataFrame) -> Table:
    return Table(
        "Estimates",
        ["target", "estimator", "value ± s.e.", "propensities", "chosen"],
        [
            [
                title_of(row),
                row["estimator"],
                _plus_minus(row["value"], row["se"]) if pd.isna(row["error"]) else "failed",
                row["propensity_source"],
                "" if pd.isna(row["chosen"]) else row["chosen"],
            ]
            for row in table.to_dict("records")
        ],
        left=(0, 1, 3, 4),
    )


def _plus_minus(value: float, error: float) -> str:
    return amount(value) if pd.isna(error) else f"{amount(value)} ± {amount(error, 2)}"


def _diagnostics(targets: list[dict[Any, Any]]) -> Table:
    columns: dict[str, tuple[str, Callable[[float], str]]] = {
        "effective sample size": ("ess", partial(number, spec=",.0f")),
        "mean weight (1 is right)": ("mean_weight", partial(amount, digits=3)),
        "largest weight": ("max_weight", amount),
        "Pareto k (below 0.7 is fine)": ("pareto_k", partial(number, spec=".2f")),
        "mass on actions never logged": ("unsupported", partial(number, spec=".1%")),
        "spread of the estimators": ("disagreement", partial(amount, digits=2)),
        "lowest value in the worst case": ("worst_lower", amount),
        "highest value in the worst case": ("worst_upper", amount),
    }
    return Table(
        "Diagnostics",
        ["", *map(title_of, targets)],
        [[name, *(write(each[key]) for each in targets)] for name, (key, write) in columns.items()],
    )


def _notes(result: Evaluation) -> Iterator[str]:
    plan, calibration = result.plan, result.logging["calibration"]
    yield f"{plan['size']}."
    if plan.get("minimize"):
        yield LOWER_IS_BETTER
    if calibration:
        yield (
            "Propensities were estimated, which takes the context to hold all that logging went "
            f"by. The logging model's calibration error is {calibration['error']:.1%}."
        )
    yield from plan["notes"]


def value_tables(result: Evaluation) -> Iterator[Table]:
    """Yield a table for each reward, which starts with the logging policy and any baseline."""
    plan, references = result.plan, result.references.to_dict("records")
    for reward, targets in _by_reward(result.overall):
        own = [each for each in references if each.get("reward") == reward]
        rows = [[each["target"], *_value(each), "", "", "", ""] for each in own]
        if len(own) > 1:
            rows[1][-1] = "(the baseline)"
        rows += [
            [x["target"], *_value(x), *_lift(x)]
            for x in targets
            if x["target"] != plan.get("baseline")
        ]
        title = "Values" if reward is None else f"Values of {reward}"
        header = ["policy", "value", _interval(plan["level"]), *_lift_header(plan["level"])]
        yield Table(f"{title}, by {targets[0]['estimator']}", header, rows, left=(0, 6), main=True)


def breakdown_tables(result: Evaluation) -> Iterator[Table]:
    """Yield a table of the segments and one of the periods, for each target and reward."""
    yield from _part_tables(result.segments, "segment", result.plan)
    yield from _part_tables(result.periods, "period", result.plan)


def _part_tables(parts: pd.DataFrame, kind: str, plan: Record) -> Iterator[Table]:
    against = "baseline" if plan.get("baseline") else "logging"
    for _, records in _by_reward(parts) if len(parts) else ():
        for _, group in groupby(records, lambda each: each["target"]):
            own = list(group)
            rows = [
                [
                    x[kind],
                    f"{x['rows']:,}",
                    amount(x["baseline_value"]),
                    amount(x["value"]),
                    *_lift(x),
                ]
                for x in own
            ]
            header = [
                kind,
                plan.get("unit", "rows"),
                against,
                "value",
                *_lift_header(plan["level"]),
            ]
            yield Table(f"{title_of(own[0])}, by {kind}", header, rows, left=(0, 7), main=True)


def _by_reward(table: pd.DataFrame) -> list[tuple[Any, list[dict[Any, Any]]]]:
    parts = table.groupby("reward", sort=False) if "reward" in table else [(None, table)]
    return [(reward, rows.to_dict("records")) for reward, rows in parts]


def _interval(level: float) -> str:
    return f"{100 * level:g}% interval"


def _value(record: Record) -> list[str]:
    return [amount(record["value"]), between(record["lower"], record["upper"])]


def _lift_header(level: float) -> list[str]:
    return ["lift", "in percent", _interval(level), "verdict"]


def _lift(record: Record) -> list[str]:
    return [
        amount(record["lift"], 3, "+"),
        percent(record["lift_percent"]),
        between(record["lift_lower"], record["lift_upper"], 3, "+"),
        "cannot tell" if record["verdict"] == UNCLEAR else record["verdict"],
    ]
