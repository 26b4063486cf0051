"""The layout of an ``evaluate``."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from opebench.experiments.evaluation import Evaluation
from opebench.report.document import UNFINISHED, Document, Table, number, plus_minus
from opebench.verdicts.verdict import UNCLEAR

WORST_CASE = (
    "The worst case assumes that weight which the log lacks may earn any reward in the range."
)


def evaluate_document(result: Evaluation) -> Document:
    alerts = [] if result.finished else [UNFINISHED]
    result = result.so_far()
    if not result.plan["estimators"]:
        return Document(alerts, [], alerts=alerts)
    targets, plan = result.targets.to_dict("records"), result.plan
    alerts += [f"{label} failed: {error}" for label, error in result.failures.items()]
    alerts += [
        f"Warning, {each['target']}: {text}"
        for each in targets
        for text in each["warnings"]
        if text not in str(each["reason"])
    ]
    verdicts = list(map(_verdict, targets))
    parts: list[Table | str] = [
        *verdicts,
        _values(targets, result.logging, plan["level"]),
        *alerts,
        _estimates(result.table),
        _diagnostics(targets),
        WORST_CASE,
        *_notes(result),
    ]
    extras = {
        "targets": targets,
        "logging": result.logging,
        **{key: plan[key] for key in ("propensities", "reward_range", "level", "notes")},
    }
    # A target's own figures stand in each of its rows too, or CSV would lack them.
    own = result.targets[["target", "lower", "upper", "lift_lower", "lift_upper", "verdict"]]
    rows = result.table.merge(own, on="target").to_dict("records")
    return Document(parts, rows, extras, verdicts, alerts)


def _estimates(table: pd.DataFrame) -> Table:
    return Table(
        "Estimates",
        ["target", "estimator", "value ± s.e.", "propensities", "chosen"],
        [
            [
                row["target"],
                row["estimator"],
                plus_minus(row["value"], row["se"]) if pd.isna(row["error"]) else "failed",
                row["propensity_source"],
                "" if pd.isna(row["chosen"]) else row["chosen"],
            ]
            for row in table.to_dict("records")
        ],
        left=(0, 1, 3, 4),
    )


def _diagnostics(targets: list[dict[Any, Any]]) -> Table:
    columns = {
        "effective sample size": ("ess", ",.0f"),
        "mean weight (1 is right)": ("mean_weight", ".3g"),
        "largest weight": ("max_weight", ".4g"),
        "Pareto k (below 0.7 is fine)": ("pareto_k", ".2f"),
        "mass on actions never logged": ("unsupported", ".1%"),
        "spread of the estimators": ("disagreement", ".2g"),
        "lowest value in the worst case": ("worst_lower", ".4g"),
        "highest value in the worst case": ("worst_upper", ".4g"),
    }
    return Table(
        "Diagnostics",
        ["", *(each["target"] for each in targets)],
        [[name, *(number(t[key], spec) for t in targets)] for name, (key, spec) in columns.items()],
    )


def _notes(result: Evaluation) -> Iterator[str]:
    plan, calibration = result.plan, result.logging["calibration"]
    groups = f" in {plan['groups']:,} groups" if plan["groups"] else ""
    yield f"{plan['rows']:,} rows{groups} and {plan['actions']:,} actions."
    if calibration:
        yield (
            "Propensities were estimated, which takes the context to hold all that logging went "
            f"by. The logging model's calibration error is {calibration['error']:.1%}."
        )
    yield from plan["notes"]


def _values(targets: list[dict[Any, Any]], own: Mapping[str, Any], level: float) -> Table:
    def between(lower: float, upper: float, spec: str = ".4g") -> str:
        return f"{number(lower, spec)} to {number(upper, spec)}"

    interval = f"{100 * level:g}% interval"
    return Table(
        f"Values, by {targets[0]['estimator']}",
        ["policy", "value", interval, "lift", interval],
        [
            ["logging", number(own["value"]), between(own["lower"], own["upper"]), "", ""],
            *(
                [
                    each["target"],
                    number(each["value"]),
                    between(each["lower"], each["upper"]),
                    number(each["lift"], "+.3g"),
                    between(each["lift_lower"], each["lift_upper"], "+.3g"),
                ]
                for each in targets
            ),
        ],
        main=True,
    )


def _verdict(target: Mapping[Any, Any]) -> str:
    name, verdict = target["target"], target["verdict"]
    if verdict != UNCLEAR:
        return f"Verdict: {name} is {verdict} than the logging policy."
    reason = "" if pd.isna(target["reason"]) else f" {target['reason']}"
    return f"Verdict: {UNCLEAR} how {name} compares with the logging policy.{reason}"
