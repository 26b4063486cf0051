"""The layout of a ``learn``."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from opebench.experiments.learn_result import LearnResult
from opebench.report.document import OPEN_TABLES, Document, Table, number, plus_minus
from opebench.report.tables.metrics import SPLITS, Split, headline, learner_name, metric_name
from opebench.report.tables.phrases import alerts_of, grouped, settings_text, trials_text

Row = Mapping[str, Any]


def learn_document(result: LearnResult, versus: str | None = None) -> Document:
    """With ``versus``, a further table sets that learner against each of the others."""
    parts: list[Table] = []
    leads: list[Row] = []
    for cell, about in result.cells.items():
        title = settings_text(about["shown"])
        scores: dict[str, dict[str, Row]] = {}
        for row in result.rows(cell):
            scores.setdefault(row["learner"], {})[row["metric"]] = row
        metrics = list(next(iter(scores.values())))
        whole = [metric for metric in metrics if ":" not in metric]
        size = f"{title}: {about['rows']:,} training rows, {about['actions']:,} actions"
        if about["shown"]["scenario"] == "log":
            parts.append(_estimates_table(size, scores))
            continue
        parts.append(_scores_table(size, scores, whole))
        for split in SPLITS:
            if columns := list(filter(split.part, metrics)):
                parts.append(_split_table(title, scores, split, columns))
        if versus is not None:
            found = result.versus(versus, cell)
            parts.append(_versus_table(f"{title}: the lead of {versus}", found, scores, whole))
            leads += [{**about["shown"], "learner": versus, **row} for row in found]
    extras: dict[str, Any] = {"versus": leads} if leads else {}
    rows = result.table.to_dict("records")
    parts = [replace(part, detail=len(result.cells) > OPEN_TABLES) for part in parts]
    alerts, extras = alerts_of(result), {**extras, "warnings": result.warnings}
    return Document([*parts, *_notes(result), *alerts], rows, extras, alerts=alerts)


def _scores_table(title: str, scores: Mapping[str, Mapping[str, Row]], metrics: list[str]) -> Table:
    first = headline(metrics)
    metrics = [first, *(metric for metric in metrics if metric != first)]
    leaders = [by_metric[first] for by_metric in scores.values()]
    return Table(
        title,
        ["learner", *map(metric_name, metrics), "vs strongest rival", "p"],
        [
            [learner_name(row), "failed", *[""] * (len(metrics) + 1)]
            if row["error"]
            else [
                learner_name(row),
                *(_score(by_metric[metric]) for metric in metrics),
                *_test(row),
            ]
            for row, by_metric in zip(leaders, scores.values(), strict=True)
        ],
        best=_best(leaders),
        peaks=_peaks(scores.values(), metrics),
    )


def _split_table(
    title: str, scores: Mapping[str, Mapping[str, Row]], split: Split, parts: list[str]
) -> Table:
    width = 1 + ("ce" in scores)

    def cells(row: Row) -> list[str]:
        base = scores["ce"][row["metric"]]["mean"] if "ce" in scores else 0
        return [_score(row), number(row["mean"] / base - 1 if base else None, "+.1%")][:width]

    sound = [rows for rows in scores.values() if not rows[parts[0]]["error"]]
    return Table(
        f"{title}: {metric_name(parts[0].partition(':')[0])} by {split.by}",
        ["learner", *(name for x in parts for name in [str(split.part(x)), "vs ce"][:width])],
        [
            [learner_name(rows[parts[0]]), *(x for part in parts for x in cells(rows[part]))]
            for rows in sound
        ],
        peaks=_peaks(sound, parts, width),
    )


def _peaks(
    scores: Collection[Mapping[str, Row]], metrics: Sequence[str], width: int = 1
) -> set[tuple[int, int]]:
    """Where the best of each metric stands, if each takes ``width`` columns after the name."""
    return {
        (row, 1 + width * k)
        for k, metric in enumerate(metrics)
        for row in _best([each[metric] for each in scores])
    }


def _versus_table(
    title: str, leads: Sequence[Row], scores: Mapping[str, Mapping[str, Row]], metrics: list[str]
) -> Table:
    rows: dict[str, list[str]] = {}
    for lead in leads:
        if lead["metric"] in metrics:
            name = learner_name(scores[lead["rival"]][lead["metric"]])
            rows.setdefault(name, [name]).extend(_test(lead))
    header = [name for metric in metrics for name in (metric_name(metric), "p")]
    return Table(title, ["over", *header], list(rows.values()))


def _estimates_table(title: str, scores: Mapping[str, Mapping[str, Row]]) -> Table:
    rows = [by_metric["value"] for by_metric in scores.values()]
    header = ["learner", "value ± s.e.", "95% interval", "lift on logging", "verdict", "ESS"]
    return Table(
        title,
        [*header, "validation"],
        [
            [learner_name(row), "failed" if row["error"] else "", *[""] * 5]
            if not row["trials"]
            else [
                learner_name(row),
                plus_minus(row["mean"], row["se"]),
                f"{number(row['lower'])} to {number(row['upper'])}",
                number(row["lift"], "+.3g"),
                row["verdict"],
                number(row["ess"], ",.0f"),
                number(row["validation"]),
            ]
            for row in rows
        ],
        best=_best(rows, "validation"),
        left=(0, 4),
    )


def _notes(result: LearnResult) -> Iterator[str]:
    table, cells = result.table, result.cells.values()
    if any(about["shown"]["scenario"] != "log" for about in cells):
        yield (
            f"Mean ± standard error over {trials_text(result)}. The highest of the first column "
            "is marked, and that of each other score is in bold. Differences are paired by trial, "
            "and p is a two-sided t-test's."
        )
    else:
        yield "The best validation score is marked: choosing by the value would bias that value."
    for budget, validation in dict.fromkeys((x["budget"], x["validation"]) for x in cells):
        if budget is None:
            yield f"Training stopped by {validation}."
        else:
            yield f"Each learner chose among at most {budget} configurations, by {validation}."
    for note in dict.fromkeys(note for about in cells for note in about["notes"]):
        holders = [settings_text(about["shown"]) for about in cells if note in about["notes"]]
        yield note if len(holders) == len(cells) else f"{'; '.join(holders)}: {note}"
    if sources := grouped(table, "propensity_source", "learner"):
        yield f"Propensities: {sources}."
    for label in table.loc[table["stand_in"], "learner"].unique():
        yield f"{label} is a stand-in: the published method's formula is not available."
    if result.folder is not None and table["saved"].notna().any():
        yield "The first trial's policies are saved in the run's folder, under policies."


def _best(rows: Sequence[Row], by: str = "mean") -> list[int]:
    scored = [k for k, row in enumerate(rows) if row["trials"]]
    return [max(scored, key=lambda k: rows[k][by])] if scored else []


def _score(row: Row) -> str:
    return plus_minus(row["mean"], row["se"], ".4f", ".4f")


def _test(row: Row) -> list[str]:
    return [plus_minus(row["gap"], row["gap_se"], "+.4f", ".4f"), number(row["p_value"], ".2g")]
