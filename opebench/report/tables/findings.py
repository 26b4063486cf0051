"""The verdicts of an ``evaluate``, in sentences that can be sent on as they are."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from opebench.core.amounts import amount
from opebench.experiments.evaluation import Evaluation
from opebench.verdicts.verdict import UNCLEAR

type Record = Mapping[Any, Any]


def findings(result: Evaluation) -> Iterator[str]:
    """Yield a paragraph for each target and reward, with what its segments and periods show."""
    plan = result.plan
    baseline = plan.get("baseline") or "the logging policy"
    for each in result.overall.to_dict("records"):
        if each["target"] != plan.get("baseline") or len(plan["estimators"]) == 1:
            parts = [
                _in_parts(each, result.segments, "segment"),
                _in_parts(each, result.periods, "period"),
            ]
            if plan.get("minimize") and each["verdict"] != UNCLEAR:
                parts.insert(0, "Lower values are better.")
            yield " ".join(filter(None, [_verdict(each, baseline, plan["level"]), *parts]))


def many_verdicts(result: Evaluation) -> str | None:
    """Say how the error rate is controlled, if the result has more than one verdict."""
    tables = [result.overall, result.segments, result.periods]
    baseline = result.plan.get("baseline")
    if (count := sum((x["target"] != baseline).sum() for x in tables if len(x))) < 2:
        return None
    return (
        f"There are {count:,} verdicts here, so each needs more than an interval that excludes 0. "
        f"The chance that any of them is wrong is held to {100 * (1 - result.plan['level']):.3g}% "
        "over all of them together, by Bonferroni's correction."
    )


def title_of(record: Record) -> str:
    """Name a target, with its reward where there are several."""
    reward = record.get("reward")
    return str(record["target"]) if reward is None else f"{record['target']} on {reward}"


def between(lower: float, upper: float, digits: int = 4, sign: str = "") -> str:
    return f"{amount(lower, digits, sign)} to {amount(upper, digits, sign)}"


def percent(value: float) -> str:
    return "" if pd.isna(value) else f"{amount(value, 3 if abs(value) >= 1 else 2, '+')}%"


def _verdict(record: Record, baseline: str, level: float) -> str:
    name, verdict = record["target"], record["verdict"]
    opening = "Verdict:" if "reward" not in record else f"Verdict on {record['reward']}:"
    if verdict == UNCLEAR:
        reason: str = "" if pd.isna(record["reason"]) else f" {record['reason']}"
        return f"{opening} {UNCLEAR} how {name} compares with {baseline}.{reason}"
    share = percent(record["lift_percent"])
    return (
        f"{opening} {name} is {verdict} than {baseline}. Its value is {amount(record['value'])} "
        f"against {amount(record['baseline_value'])}, a lift of {amount(record['lift'], 3, '+')}"
        f"{f' or {share}' if share else ''} ({100 * level:g}% interval "
        f"{between(record['lift_lower'], record['lift_upper'], 3, '+')})."
    )


def _in_parts(record: Record, parts: pd.DataFrame, kind: str) -> str:
    if parts.empty:
        return ""
    own = parts[(parts.filter(["target", "reward"]) == _keys(record)).all(axis=1)]
    clauses = []
    for verdict in ("better", "worse"):
        if labels := own.loc[own["verdict"] == verdict, kind].tolist():
            named = ", ".join(labels) if len(labels) <= 5 else f"{len(labels)} of them"
            clauses.append(f"{verdict} in {'every one' if len(labels) == len(own) else named}")
    if not clauses:
        return f"No single {kind} has a verdict."
    rest = (own["verdict"] == UNCLEAR).sum()
    others = (
        f" The log cannot tell in {rest} other {kind}{'s' if rest > 1 else ''}." if rest else ""
    )
    return f"By {kind}, it is {', and '.join(clauses)}.{others}"


def _keys(record: Record) -> list[str]:
    return [record[key] for key in ("target", "reward") if key in record]
