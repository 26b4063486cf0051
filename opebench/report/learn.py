"""The layout of a ``learn``."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from opebench.experiments.learn_result import LearnResult
from opebench.report.document import Document, Table, number, plus_minus
from opebench.report.run import grouped, settings_text

Row = Mapping[str, Any]

_NAMES = {"p": "P", "r": "R", "ndcg": "NDCG", "map": "MAP"}
_HALVES = ("high", "low")


def learn_document(result: LearnResult, versus: str | None = None) -> Document:
    """With ``versus``, a further table sets that learner against each of the others."""
    parts: list[Table | str] = []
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
        if halves := [m for m in metrics if m.startswith("ndcg") and m not in whole]:
            parts.append(_halves_table(title, scores, halves))
        if versus is not None:
            found = result.versus(versus, cell)
            parts.append(_versus_table(f"{title}: the lead of {versus}", found, scores, whole))
            leads += [{**about["shown"], "learner": versus, **row} for row in found]
    extras = {"versus": leads} if leads else {}
    rows = result.table.to_dict("records")
    return Document([*parts, *_notes(result)], rows, {**extras, "warnings": result.warnings})


def _scores_table(title: str, scores: Mapping[str, Mapping[str, Row]], metrics: list[str]) -> Table:
    headline = "value" if "value" in metrics else next(m for m in metrics if m.startswith("ndcg"))
    metrics = [headline, *(metric for metric in metrics if metric != headline)]
    leaders = [by_metric[headline] for by_metric in scores.values()]
    return Table(
        title,
        ["learner", *map(_metric_name, metrics), "vs strongest rival", "p"],
        [
            [_name(row), "failed", *[""] * (len(metrics) + 1)]
            if row["error"]
            else [
                _name(row),
                *(_score(by_metric[metric]) for metric in metrics),
                *_test(row),
            ]
            for row, by_metric in zip(leaders, scores.values(), strict=True)
        ],
        best=_best(leaders),
    )


def _halves_table(title: str, scores: Mapping[str, Mapping[str, Row]], halves: list[str]) -> Table:
    def cells(row: Row) -> list[str]:
        base = scores["ce"][row["metric"]]["mean"] if "ce" in scores else 0
        change = number(row["mean"] / base - 1 if base else None, "+.1%")
        return [_score(row), change][: 1 + ("ce" in scores)]

    header = [[f"{half} U", "vs ce"][: 1 + ("ce" in scores)] for half in _HALVES]
    return Table(
        f"{title}: {_metric_name(halves[0].partition(':')[0])} by the logging model's uncertainty",
        ["learner", *(name for names in header for name in names)],
        [
            [_name(rows[halves[0]]), *(text for half in halves for text in cells(rows[half]))]
            for rows in scores.values()
            if not rows[halves[0]]["error"]
        ],
    )


def _versus_table(
    title: str, leads: Sequence[Row], scores: Mapping[str, Mapping[str, Row]], metrics: list[str]
) -> Table:
    rows: dict[str, list[str]] = {}
    for lead in leads:
        if lead["metric"] in metrics:
            name = _name(scores[lead["rival"]][lead["metric"]])
            rows.setdefault(name, [name]).extend(_test(lead))
    header = [name for metric in metrics for name in (_metric_name(metric), "p")]
    return Table(title, ["over", *header], list(rows.values()))


def _estimates_table(title: str, scores: Mapping[str, Mapping[str, Row]]) -> Table:
    rows = [by_metric["value"] for by_metric in scores.values()]
    header = ["learner", "value ± s.e.", "95% interval", "lift on logging", "verdict", "ESS"]
    return Table(
        title,
        [*header, "validation"],
        [
            [_name(row), "failed" if row["error"] else "", *[""] * 5]
            if not row["trials"]
            else [
                _name(row),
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
        trials = " or ".join(map(str, sorted(set(result.stored.trials.values()))))
        yield (
            f"Mean ± standard error over {trials} trials. The highest of the first column is "
            "marked. Differences are paired by trial, and p is a two-sided t-test's."
        )
    else:
        yield "The best validation score is marked: choosing by the value would bias that value."
    if not result.finished:
        yield "This run is not finished. The same command resumes it."
    for budget, validation in dict.fromkeys((x["budget"], x["validation"]) for x in cells):
        yield f"Each learner chose among at most {budget} configurations, by {validation}."
    yield from dict.fromkeys(note for about in cells for note in about["notes"])
    if sources := grouped(table, "propensity_source", "learner"):
        yield f"Propensities: {sources}."
    for label in table.loc[table["stand_in"], "learner"].unique():
        yield f"{label} is a stand-in: the published method's formula is not available."
    if result.folder is not None and table["saved"].notna().any():
        yield "The first trial's policies are saved in the run's folder, under policies."
    for label, error in result.failures.items():
        yield f"{label} failed: {error}"
    yield from (f"Warning: {text}" for text in result.warnings)


def _best(rows: Sequence[Row], by: str = "mean") -> list[int]:
    scored = [k for k, row in enumerate(rows) if row["trials"]]
    return [max(scored, key=lambda k: rows[k][by])] if scored else []


def _name(row: Row) -> str:
    return f"{row['learner']}{' (stand-in)' if row['stand_in'] else ''}"


def _score(row: Row) -> str:
    return plus_minus(row["mean"], row["se"], ".4f", ".4f")


def _test(row: Row) -> list[str]:
    return [plus_minus(row["gap"], row["gap_se"], "+.4f", ".4f"), number(row["p_value"], ".2g")]


def _metric_name(metric: str) -> str:
    name, at, cutoff = metric.partition("@")
    return _NAMES.get(name, name) + at + cutoff
