"""Stored runs of awkward shapes, made up so that they take no time."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd

import opebench as ob
from opebench.experiments.calls import Call
from opebench.experiments.outcomes import EstimatorOutcome, Key, LearnerOutcome, MethodId
from opebench.experiments.store import FILE, open_store
from opebench.synthetic.metrics import Metric, Scores

NASTY = "<script>alert(1)</script>$a_b$|&50%[b]"
LONG = "sndr-implicit-exploration:tune=slope:lam=0.000125:gamma=2.5:eta1=0.75:and_" + "w" * 40
AWKWARD = [NASTY, "=1+1", "_hidden", LONG, "größe-τ-中文"]
CROWD = [*AWKWARD, *(f"method-{k}" for k in range(25))]
GROUPS = [
    *(Metric(name, k) for name in ("ndcg", "map") for k in (10, 5, 20, 40)),
    *(Metric("ndcg", 10, f"group{k}") for k in (1, 2, 3, 4)),
]
HALVES = [Metric("p", 5), Metric("r", 5), *(Metric("ndcg", 5, x) for x in (None, "high", "low"))]


def _store(folder, command, cells, labels, trials, outcome):
    cells = {str(about["shown"]): about | {"settings": about["shown"]} for about in cells}
    methods = [MethodId("learner" if command == "learn" else "estimator", x) for x in labels]
    meta = {"command": command, "identity": {}, "basis": "", "cells": cells}
    with open_store(folder, meta, dict.fromkeys(methods, ""), Call({}, methods, trials)) as store:
        store.save(
            {
                Key(cell, trial, method): outcome(k, method.label)
                for cell in cells
                for trial in range(trials)
                for k, method in enumerate(methods)
            }
        )
    return folder


def made_up_run(folder, labels, settings=({},), trials=4):
    """The labels "broken", "exact" and "x:tune=oracle" act as they are named."""
    rng = np.random.default_rng(0)

    def outcome(k, label):
        values = 0.5 + (label != "exact") * rng.normal(0.002 * k, 0.01 * 1.1**k, 2)
        if label == "broken":
            return EstimatorOutcome(propensities="logged", error=f"ValueError: {NASTY}")
        if label.endswith("oracle"):
            tried = {"candidates": list(values), "grid": [{"lam": 1}, {"lam": 2}]}
            return EstimatorOutcome(propensities="logged", tuning="oracle", **tried)
        return EstimatorOutcome(propensities="logged", value=values[0])

    about = {
        "rows": 1000,
        "actions": 10,
        "target": "uniform",
        "logging_fit": "same",
        "truth": 0.5,
        "target_shows_rewards": False,
        "propensities": "logged",
        "notes": [],
    }
    cells = [
        {"shown": {"scenario": "toy", **each}, "contest": str(each), **about} for each in settings
    ]
    return _store(folder, "run", cells, labels, trials, outcome)


def made_up_learning(folder, labels, metrics, settings=({},), trials=3, budget=None):
    rng = np.random.default_rng(0)

    def outcome(k, label):
        if label == "broken":
            return LearnerOutcome(propensities="logged", error="ValueError: no")
        scores = [(x, rng.normal(0.2 + 0.01 * ((k + j) % 7), 0.01)) for j, x in enumerate(metrics)]
        curve = (0.2 + 0.005 * k) * (1 - 0.7 ** np.arange(1, rng.integers(8, 30)))
        return LearnerOutcome(
            propensities="logged",
            scores=Scores(scores),
            validation=0.2,
            curve=list(curve[: 99 * k]),
        )

    about = {"rows": 1000, "actions": 10, "budget": budget, "notes": []}
    about["validation"] = "NDCG@10 on each user's held-out positives"
    cells = [{"shown": {"scenario": "toy", **each}, **about} for each in settings]
    return _store(folder, "learn", cells, labels, trials, outcome)


def user_log(rows=400):
    """Its cells are marked, so that a test can tell if one leaks."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=rows)
    p = 1 / (1 + np.exp(-2 * x))
    first = rng.random(rows) < p
    return pd.DataFrame(
        {
            "x": x,
            "town": rng.choice(["secret-north", "secret-south"], rows),
            "offer": np.where(first, "secret-tea", "secret-ski"),
            "paid": (rng.random(rows) < np.where(first, 0.6, 0.3)).astype(int),
            "p": np.where(first, p, 1 - p),
            NASTY: "secret-tea",
            "=1+1": rng.choice(["secret-tea", "secret-ski"], rows),
            LONG: "secret-ski",
        }
    )


def evaluation(folder, **options):
    user_log().to_csv(log := folder.with_suffix(".csv"), index=False)
    columns = {"action": "offer", "reward": "paid", "context": "x,town"}
    ob.evaluate(log, "uniform", **columns, **options, out=folder)
    return folder


def cut_short(folder, lost):
    with closing(sqlite3.connect(folder / FILE)) as db, db:
        db.execute(f"DELETE FROM results WHERE {lost}")
    return folder


GRID = [{"tau": tau, "n": n} for tau in (0.5, 0.51, 1, 2, 4) for n in 100 * 4 ** np.arange(6)]
GRID = [{**each, "n": int(each["n"])} for each in GRID]
ODD = ["ips", "exact", "broken", "x:tune=oracle"]
WORDS = [{"target": each} for each in ("model-greedy", NASTY, LONG, "uniform", "runner-up")]

CASES = {
    "two": lambda folder: made_up_run(folder, ["ips", "uips"]),
    "one-trial": lambda folder: made_up_run(folder, ODD, trials=1),
    "crowd": lambda folder: made_up_run(folder, [*CROWD, *ODD], [{"tau": 1}, {"tau": 2}]),
    "words": lambda folder: made_up_run(folder, ODD, WORDS),
    "grid": lambda folder: made_up_run(folder, ODD, GRID),
    "half": lambda folder: cut_short(
        made_up_run(folder, ODD, GRID[:3]), "trial > 1 OR cell LIKE '%400%'"
    ),
    "groups": lambda folder: made_up_learning(folder, ["ce", *CROWD, "broken"], GROUPS),
    "halves": lambda folder: made_up_learning(folder, ["ce", "uips"], HALVES, GRID[:2], budget=6),
    "learning-grid": lambda folder: made_up_learning(
        folder, ODD, [Metric("value")], GRID, trials=1
    ),
    "logged": lambda folder: evaluation(folder, propensity="p"),
    "estimated": lambda folder: evaluation(folder, target_action=[NASTY, "=1+1", LONG]),
}
