"""The tables and notes of a ``learn``."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from opebench.core.amounts import amount
from opebench.experiments.learn_result import KNOWN_VALUES, LearnResult
from opebench.experiments.scores import IDENTICAL
from opebench.report.document import OPEN_TABLES, Document, Table, number, plus_minus
from opebench.report.tables.evaluate import LOWER_IS_BETTER, breakdown_tables, value_tables
from opebench.report.tables.findings import between, findings, many_verdicts, percent
from opebench.report.tables.metrics import SPLITS, Split, group_of, main_metric, split_of, title_of
from opebench.report.tables.phrases import (
    alerts_of,
    cell_name,
    learner_name,
    methods_by,
    trials_text,
)
from opebench.synthetic.metrics import VALUE, Metric
from opebench.verdicts.verdict import UNCLEAR

type Row = Mapping[str, Any]
type Scores = Mapping[str, Mapping[Metric, Row]]
"""One cell's rows, by learner and then by metric."""


def learn_document(result: LearnResult, versus: str | None = None) -> Document:
    """Lay a learning run out as tables and notes. ``versus`` is a learner to test against all."""
    parts: list[Table] = []
    leads: list[Row] = []
    verdicts, answers, extras = _answers(result)
    for cell, about in result.cells.items():
        title = cell_name(about["shown"] | ({"scenario": about["file"]} if "file" in about else {}))
        scores: dict[str, dict[Metric, Row]] = {}
        for row in result.rows(cell):
            scores.setdefault(row["learner"], {})[result.metrics[row["metric"]]] = row
        metrics = list(next(iter(scores.values())))
        whole = [metric for metric in metrics if not split_of(metric)]
        rows = f"{about['rows']:,} training rows, {about['actions']:,} actions"
        size = f"{title}: {about.get('size') or rows}"
        if about["shown"]["scenario"] == "log":
            parts.append(_estimates_table(size, scores, result, extras))
        else:
            parts.append(_scores_table(size, scores, whole, about))
        for label, rules in result.rules(cell).items():
            lines = [[line] for line in rules.splitlines()]
            parts.append(Table(f"{title}: the policy that {label} learned", ["rule"], lines))
        for split in SPLITS:
            if columns := [x for x in metrics if split.shows(x)]:
                parts.append(_split_table(title, scores, split, columns))
        if versus is not None and about["shown"]["scenario"] != "log":
            found = result.versus(versus, cell)
            parts.append(_versus_table(f"{title}: the lead of {versus}", found, scores, whole))
            leads += [{**about["settings"], "learner": versus, **row} for row in found]
    extras |= {"versus": leads} if leads else {}
    parts = [replace(part, detail=len(result.cells) > OPEN_TABLES) for part in parts]
    alerts, extras = alerts_of(result), {**extras, "warnings": result.warnings}
    whole_text = [*verdicts, *parts, *answers, *_notes(result), *alerts]
    return Document(whole_text, result.table.to_dict("records"), extras, verdicts, alerts)


def _scores_table(title: str, scores: Scores, metrics: list[Metric], about: Row) -> Table:
    first = main_metric(metrics)
    metrics = [first, *(metric for metric in metrics if metric != first)]
    leaders = [by_metric[first] for by_metric in scores.values()]
    blanks = [""] * (len(metrics) + 1)
    rows = [
        [learner_name(row), "failed", *blanks]
        if row["error"]
        else [_with_choice(row), *(_score(by_metric[x]) for x in metrics), *_paired_test(row)]
        for row, by_metric in zip(leaders, scores.values(), strict=True)
    ]
    known = {name: about[key] for key, name in KNOWN_VALUES.items() if key in about}
    return Table(
        title,
        ["learner", *(title_of(x) for x in metrics), "vs strongest rival", "p"],
        [*rows, *([f"({name})", number(value, ".4f"), *blanks] for name, value in known.items())],
        best=_best(leaders),
        peaks=_peaks(scores.values(), metrics),
    )


def _with_choice(row: Row) -> str:
    """Name a learner, and any other that it chose."""
    chose = row["chose"]
    return f"{learner_name(row)} → {chose}" if isinstance(chose, str) else learner_name(row)


def _split_table(title: str, scores: Scores, split: Split, metrics: list[Metric]) -> Table:
    """Show each group's scores, and their gain on the learner ``ce`` if it was run."""
    width = 2 if "ce" in scores else 1

    def entries(row: Row, metric: Metric) -> list[str]:
        base = scores["ce"][metric]["mean"] if "ce" in scores else 0
        return [_score(row), number(row["mean"] / base - 1 if base else None, "+.1%")][:width]

    scored = [rows for rows in scores.values() if not rows[metrics[0]]["error"]]
    return Table(
        f"{title}: {title_of(metrics[0])} by {split.description}",
        ["learner", *(name for x in metrics for name in [group_of(x), "vs ce"][:width])],
        [
            [
                learner_name(rows[metrics[0]]),
                *(text for x in metrics for text in entries(rows[x], x)),
            ]
            for rows in scored
        ],
        peaks=_peaks(scored, metrics, width),
        together=width,
    )


def _peaks(
    scores: Collection[Mapping[Metric, Row]], metrics: Sequence[Metric], width: int = 1
) -> set[tuple[int, int]]:
    """Locate each metric's best score, where a metric takes ``width`` columns after the name."""
    return {
        (row, 1 + width * k)
        for k, metric in enumerate(metrics)
        for row in _best([each[metric] for each in scores])
    }


def _versus_table(title: str, leads: Sequence[Row], scores: Scores, metrics: list[Metric]) -> Table:
    rows: dict[str, list[str]] = {}
    by_label = {metric.label: metric for metric in metrics}
    for lead in leads:
        if lead["metric"] in by_label:
            name = learner_name(scores[lead["rival"]][by_label[lead["metric"]]])
            rows.setdefault(name, [name]).extend(_paired_test(lead))
    header = [name for metric in metrics for name in (title_of(metric), "p")]
    return Table(title, ["over", *header], list(rows.values()), together=2)


def _estimates_table(title: str, scores: Scores, result: LearnResult, plan: Row) -> Table:
    rows = [by_metric[VALUE] for by_metric in scores.values()]
    interval = f"{100 * plan.get('level', 0.95):g}% interval"
    lift = [f"lift on {plan.get('baseline') or 'logging'}", "in percent", interval]
    header = ["learner", "value", interval, *lift, "verdict", "ESS", "validation"]

    def entries(row: Row) -> list[str]:
        if not row["trials"]:
            return [learner_name(row), "failed" if row["error"] else "", *[""] * (len(header) - 2)]
        return [
            _with_choice(row),
            amount(row["mean"]),
            between(row["lower"], row["upper"]),
            amount(row["lift"], 3, "+"),
            percent(row.get("lift_percent", math.nan)),
            between(row["lift_lower"], row["lift_upper"], 3, "+"),
            "cannot tell" if row["verdict"] == UNCLEAR else row["verdict"],
            number(row["ess"], ",.0f"),
            amount(row["validation"]),
        ]

    best = [k for k, x in enumerate(rows) if x["trials"] and x["learner"] == result.recommended]
    return Table(title, header, list(map(entries, rows)), best=best, left=(0, 6), main=True)


def _answers(result: LearnResult) -> tuple[list[str], list[Table | str], dict[str, Any]]:
    """Return the verdicts, the further tables and the JSON entries of a run on a user's log.

    The verdicts in words, the segments and the periods are the recommended policy's.
    """
    if not result.is_evaluated:
        return [], [], {}
    every, own = result.evaluation(), result.evaluation(result.recommended)
    plan, first = every.plan, every.references.to_dict("records")
    parts: list[Table | str] = [*list(value_tables(every))[1:], *breakdown_tables(own)]
    values = (
        f"{x['target'] if x['target'] != 'logging' else 'The logging policy'} is worth "
        f"{amount(x['value'])} ({between(x['lower'], x['upper'])})."
        for x in first
        if x.get("reward") == first[0].get("reward")
    )
    parts += [" ".join(values), *filter(None, [many_verdicts(every)]), *plan["notes"]]
    if plan["minimize"]:
        parts.append(LOWER_IS_BETTER)
    extras = {"targets": every.targets.to_dict("records")}
    if not every.periods.empty:
        extras["periods"] = every.periods.to_dict("records")
    asked = {key: plan[key] for key in ("baseline", "minimize", "level")}
    return list(findings(own)), parts, extras | asked


def _notes(result: LearnResult) -> Iterator[str]:
    table, cells = result.table, result.cells.values()
    if not (is_own_log := all(about["shown"]["scenario"] == "log" for about in cells)):
        yield (
            f"Each score is the mean ± standard error over {trials_text(result)}. The learner with "
            "the highest first score is marked, and the highest of each other score is bold. "
            "Differences are paired by trial, and p is the p-value of a two-sided t-test."
        )
    else:
        yield (
            "The marked learner is best, or without it the one with the best validation score. "
            "Choosing by the estimated value would bias it."
        )
    for budget, validation in dict.fromkeys((x["budget"], x["validation"]) for x in cells):
        if budget is None:
            yield f"Training stopped by {validation}."
        else:
            yield (
                f"Learners chose their settings by {validation}. One that trains a network tried "
                f"at most {budget} configurations."
            )
    for note in dict.fromkeys(note for about in cells for note in about["notes"]):
        holders = [cell_name(about["shown"]) for about in cells if note in about["notes"]]
        yield note if len(holders) == len(cells) else f"{'; '.join(holders)}: {note}"
    if sources := methods_by(table, "propensity_source", "learner"):
        yield f"Propensities: {sources}."
    for label in table.loc[table["stand_in"], "learner"].unique():
        yield f"{label} is a stand-in: the published method's formula is not available."
    if result.folder is not None and table["saved"].notna().any():
        whose = "The" if is_own_log else "The first trial's"
        yield f"{whose} policies are saved in {result.folder / 'policies'}."


def _best(rows: Sequence[Row]) -> list[int]:
    """Return the row with the highest mean, and any that differ from it only by rounding."""
    means = {k: row["mean"] for k, row in enumerate(rows) if row["trials"]}
    highest = max(means.values(), default=0)
    return [k for k, mean in means.items() if highest - mean <= IDENTICAL * abs(highest)]


def _score(row: Row) -> str:
    return plus_minus(row["mean"], row["se"], ".4f", ".4f")


def _paired_test(row: Row) -> list[str]:
    return [plus_minus(row["gap"], row["gap_se"], "+.4f", ".4f"), number(row["p_value"], ".2g")]
