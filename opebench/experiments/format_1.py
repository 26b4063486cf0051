"""Reading a store of format 1, which release 0.1.0 wrote, as today's records."""

import json
import re
import sqlite3
import warnings
from collections.abc import Callable, Mapping
from dataclasses import asdict, fields
from math import nan
from pathlib import Path
from typing import Any

import numpy as np

from opebench.core.errors import InputError, StoreWarning
from opebench.estimators.apply import ORACLE
from opebench.experiments.assessment import ASSESSMENT, Assessment
from opebench.experiments.calls import Call
from opebench.experiments.config import CONFIGS
from opebench.experiments.outcomes import (
    EstimatorOutcome,
    IntervalOutcome,
    Key,
    LearnerOutcome,
    MethodId,
    Outcome,
    Stored,
)
from opebench.synthetic.metrics import Metric, Scores
from opebench.verdicts.verdict import UNCLEAR, Judgement, Weights

type Old = dict[str, Any]
type Rows = dict[tuple[str, int, str], Old]
"""Each outcome, by its cell, trial and label. A label with a leading colon is no estimator's."""

_COLLECTIONS = ("set", "generator", "dict_keys", "map", "Index")


def read_format_1(db: sqlite3.Connection, meta: Old, path: Path) -> Stored:
    """Return all that the release would have loaded from a store, given its ``meta`` table."""
    try:
        command, current = meta["command"], f"{meta['basis']} %"
        asked = db.execute(
            "SELECT label, trials FROM methods WHERE code LIKE ? ORDER BY rowid", [current]
        )
        trials = {_method(command, label): count for label, count in asked}
        rows = _rows(db, current, path)
        cells, outcomes = _CONVERTERS[command](meta, rows)
        identity = {
            name: [" to ".join(x)] if name == "reward range" else _texts(x)
            for name, x in meta["identity"].items()
        }
        calls = [asdict(_call(command, each)) for each in meta["calls"]]
        kept = {key: meta[key] for key in ("command", "basis", "versions")}
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged: {error!r}. Choose another --out") from None
    return Stored(kept | {"identity": identity, "cells": cells, "calls": calls}, trials, outcomes)


def _rows(db: sqlite3.Connection, current: str, path: Path) -> Rows:
    rows = {}
    for cell, trial, label, text in db.execute(
        "SELECT cell, trial, label, CAST(outcome AS BLOB) FROM results JOIN methods"
        " USING (label, code) WHERE code LIKE ? AND trial < trials",
        [current],
    ):
        try:
            rows[cell, trial, label] = dict(json.loads(text))
        except TypeError, ValueError:
            message = f"{label}'s result in trial {trial} of {cell} is damaged in {path}."
            warnings.warn(message, StoreWarning, stacklevel=2)
    return rows


def _texts(value: Any) -> list[str]:
    return sorted(set(map(str, value if isinstance(value, list) else [value])))


def _method(command: str, label: str) -> MethodId:
    if not label.startswith(":"):
        return MethodId("learner" if command == "learn" else "estimator", label)
    return MethodId("interval", label[1:]) if command == "run" else ASSESSMENT


def _call(command: str, old: Old) -> Call:
    given = dict(old["arguments"])
    more, options = given.pop("more_settings", {}), CONFIGS[command].options()
    given |= given.pop("columns", {})
    if given.get("log") is not None:
        given |= {name: more.pop(name) for name in options if name in more and options[name].column}
    if command != "evaluate":
        given["settings"] = {**(given["settings"] or {}), **more}
        for table in (given["settings"], *given["cells"]):
            if "noise" in table:  # a noise of 0 stood for rewards of 0 or 1
                levels = np.atleast_1d(table["noise"]).tolist()
                table["noise"] = [None if x in (0, "0", "0.0") else x for x in levels]
        methods = "learners" if command == "learn" else "estimators"
        # A set or a generator of names was stored as an object, but its labels are known.
        if given[methods] in ({"<object>": kind} for kind in _COLLECTIONS):
            del given[methods]
    given = {
        name: value
        for name, value in given.items()
        if value not in (None, [], {}) and options[name].affects_results
    }
    objects = list(dict.fromkeys(_objects("", given)))
    labels = list(dict.fromkeys(_method(command, label) for label in old["labels"]))
    return Call({} if objects else given, labels, old["trials"], objects, old["unfiled"])


def _objects(name: str, value: Any) -> list[str]:
    if isinstance(value, list):
        return [found for each in value for found in _objects(name, each)]
    if not isinstance(value, dict):
        return []
    if "<object>" in value:
        return [f"{name} ({value['<object>']})"]
    return [found for key, each in value.items() for found in _objects(key, each)]


def _run(meta: Old, rows: Rows) -> tuple[Old, dict[Key, Outcome]]:
    truths = {cell: old["truth"] for (cell, _, _), old in rows.items()}
    outcomes: dict[Key, Outcome] = {}
    for (cell, trial, label), old in rows.items():
        key = Key(cell, trial, _method("run", label))
        if label.startswith(":"):
            lower, upper = old.get("interval", (nan, nan))
            outcomes[key] = IntervalOutcome(**old, lower=lower, upper=upper)
        else:
            tuning: Old = {"tuning": ORACLE} if "candidates" in old else {}
            outcomes[key] = EstimatorOutcome(**old | tuning, propensities=old["source"])
    cells = _cells(meta)
    for cell, about in cells.items():
        about |= {"truth": truths.get(cell, nan), "target_shows_rewards": False, "notes": []}
        about["propensities"] = about["shown"].get("propensities", "estimated")
    return cells, outcomes


def _cells(meta: Old) -> Old:
    return {cell: about | {"settings": about["shown"]} for cell, about in meta["cells"].items()}


def _learn(meta: Old, rows: Rows) -> tuple[Old, dict[Key, Outcome]]:
    def metric(label: str) -> Metric:
        found = re.fullmatch(r"(.*?)(?:@(\d+))?(?::(.+))?", label)
        assert found
        return Metric(found[1], int(found[2]) if found[2] else None, found[3])

    outcomes: dict[Key, Outcome] = {}
    for (cell, trial, label), old in rows.items():
        metrics = [(metric(name), value) for name, value in old.get("metrics", {}).items()]
        scores = Scores(metrics, old.get("estimate", {}))
        outcome = LearnerOutcome(**old, propensities=old["source"], scores=scores)
        outcomes[Key(cell, trial, _method("learn", label))] = outcome
    return _cells(meta), outcomes


def _evaluate(meta: Old, rows: Rows) -> tuple[Old, dict[Key, Outcome]]:
    """The release worked out ``auto``'s value, the intervals and the verdict as it read them."""
    plan, own = meta["plan"], rows.get(("", 0, ":logging"))
    outcomes: dict[Key, Outcome] = {}
    for target in plan["estimators"]:
        parts = {label: old for (cell, _, label), old in rows.items() if cell == target}
        if own is None or not {":weights", ":interval", ":lift"} <= parts.keys():
            continue
        value, lift = parts[":interval"]["interval"], parts[":lift"]["interval"]
        if "value" in (auto := parts.get("auto", {})):
            if plan["propensities"] == "logged":
                auto["value"] = float(np.clip(auto["value"], *value))
            value, lift = [*value, auto["value"]], [*lift, auto["value"] - own["value"]]
        bounds, lift = (min(value), max(value)), (min(lift), max(lift))
        fits = [text for old in (own, *parts.values()) for text in old["fit_warnings"]]
        weights = parts[":weights"] | parts[":weights"]["histogram"]
        judgement = Judgement(
            interval=bounds,
            lift_interval=lift,
            worst_case=bounds,  # which is the one interval that the release had
            verdict=UNCLEAR if own["doubt"] else Judgement.decide(lift),
            reason=own["doubt"],
            weights=Weights(*(weights[each.name] for each in fields(Weights))),
            warnings=list(filter(None, [own["doubt"], own["caveat"], *weights["warnings"]])),
        )
        outcomes[Key(target, 0, ASSESSMENT)] = Assessment(
            judgement=judgement,
            logging_value=own["value"],
            logging_interval=own["interval"],
            calibration=own["calibration"],
            warnings=list(dict.fromkeys(fits)),
        )
        for label, old in parts.items():
            if not label.startswith(":"):
                outcome = EstimatorOutcome(**old, propensities=old["source"])
                outcomes[Key(target, 0, _method("evaluate", label))] = outcome
    groups = f" in {plan['groups']:,} groups" if plan["groups"] else ""
    plan = plan | {"size": f"{plan['rows']:,} rows{groups} and {plan['actions']:,} actions"}
    cells = {name: plan | {"estimators": each} for name, each in plan["estimators"].items()}
    return cells, outcomes


_CONVERTERS: Mapping[str, Callable[[Old, Rows], tuple[Old, dict[Key, Outcome]]]] = {
    "run": _run,
    "learn": _learn,
    "evaluate": _evaluate,
}
