"""Compare this checkout's results with those of release 0.1.0, on quick, seeded problems.

Both versions run every estimator, interval, learner and reader that the release had, through the
public API. The table lists the results that differ by more than rounding.
"""

import gzip
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from measure import released, table

import opebench as ob

RULES = (
    "ips bips cap bips-cap shrinkage switch minvar stablevar log-smoothing implicit-exploration "
    "power-mean exp-smoothing ips-c-ts approx-knn uips uips-constant uips-shuffled uips-p uips-o"
)
OTHERS = "auto snips dm dr sndr dros switch-dr cab mrdr beta-ips el mips offcem uips:tune=oracle"
LEARNERS = "best random popularity ce bandit-mle blend snips banditnet poem poxm adaptive dr"
GRAPH_LEARNERS = "mgpolicy mgpolicy-no-mg mgpolicy-no-att mgpolicy-uips hgt han mcrec kgqr hucb"

type Results = Iterator[tuple[str, float]]


def estimators() -> Results:
    forms = [form + rule for rule in RULES.split() for form in ("", "sn-", "dr-", "sndr-")]
    result = ob.run(
        [*forms, *OTHERS.split()],
        "synthetic",
        trials=1,
        intervals="el,bootstrap,normal",
        settings={"n": 600, "contexts": 400, "tau": 1, "target": "model-softmax"},
        propensities=["logged", "estimated"],
        jobs=1,
    )
    for row in result.estimates.itertuples():
        yield f"run, {row.propensities}, {row.estimator}", row.value
    for row in result.intervals.itertuples():
        yield f"run, {row.propensities}, interval {row.interval}", row.width
    for row in ob.run(trials=2, jobs=1).table.itertuples():
        yield f"run, digits, tau={row.tau}, {row.estimator}", row.mse


def learners() -> Results:
    quick = {"trials": 1, "budget": 2, "rounds": 2, "jobs": 1}
    names = [*LEARNERS.split(), *RULES.split()]
    table = ob.learn(names, "synthetic", n=600, contexts=400, **quick).table
    for row in table[table["metric"] == "value"].itertuples():
        yield f"learn, {row.learner}", row.mean
    table = ob.learn(GRAPH_LEARNERS.split(), "graph", users=40, items=60, **quick).table
    for row in table[table["metric"] == "ndcg@10"].itertuples():
        yield f"learn, graph, {row.learner}", row.mean


def readers() -> Results:
    rng, n = np.random.default_rng(0), 900
    log = pd.DataFrame(
        {
            "age": rng.normal(40, 10, n).round(2),
            "town": rng.choice(["north", "south", "east"], n),
            "item": rng.choice(["tea", "ski", "gelato"], n),
            "click": rng.integers(2, size=n),
            "p": 1 / 3,
            "new": rng.choice(["tea", "ski"], n),
        }
    )
    log.to_csv("log.csv", index=False)
    log.to_csv("log.tsv", sep="\t", index=False)
    log.to_csv("european.csv", sep=";", decimal=",", index=False)
    log.to_json("log.jsonl", orient="records", lines=True)
    log.to_json("log.json", orient="records")
    log.to_parquet("log.parquet")
    Path("log.csv.gz").write_bytes(gzip.compress(Path("log.csv").read_bytes()))
    files = ["log.csv", "log.tsv", "european.csv", "log.jsonl", "log.json", "log.parquet"]
    columns = {"action": "item", "reward": "click", "context": "age,town", "target_action": "new"}
    sources = {name: name for name in [*files, "log.csv.gz"]} | {"DataFrame": log}
    jobs = {name: (source, columns | {"propensity": "p"}) for name, source in sources.items()}

    bandit = {"item": "item_id", "p": "propensity_score", "town": "user_feature_0"}
    log.rename(columns=bandit).assign(position=rng.integers(1, 4, n)).to_csv("bandit.csv")
    lines = (
        {"_label_cost": -row.click, "_label_probability": 0.5, "_label_Action": a}
        | {"a": [a, 3 - a], "p": [0.5, 0.5], "c": {"age": row.age, "town": row.town}}
        for row, a in zip(log.itertuples(), rng.integers(1, 3, n).tolist(), strict=True)
    )
    Path("vw.json").write_text("\n".join(map(json.dumps, lines)))
    jobs |= {name: (name, {"target": "uniform"}) for name in ("bandit.csv", "vw.json")}
    jobs["no propensities"] = "log.csv", columns
    for name, (source, options) in jobs.items():
        result = ob.evaluate(source, estimators="snips,dm,dr,auto", **options)
        for row in result.table.itertuples():
            yield f"evaluate, {name}, {row.estimator}", row.value
        yield f"evaluate, {name}, interval", float(np.ptp(result.interval))


def results(environment: dict[str, str]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, Path(__file__).resolve()]
        return json.loads(subprocess.check_output(command, cwd=folder, env=environment))


def main() -> None:
    with released() as environment:
        old, new = results(environment), results(dict(os.environ))
    changed = [name for name in old if not np.isclose(old[name], new.get(name, np.nan), rtol=1e-4)]
    rows = ([name, f"{old[name]:.6g}", f"{new.get(name, np.nan):.6g}"] for name in changed)
    table(["result", "0.1.0", "this checkout"], rows)
    print(f"{len(old) - len(changed)} of {len(old)} results agree to rounding.")


if __name__ == "__main__":
    print(json.dumps(dict([*estimators(), *learners(), *readers()])))
