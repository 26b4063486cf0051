"""How often ``learn``'s interval on a log holds the true value of the policy that it saves.

The learner is `dm`, which `best` nearly always chooses on these logs, at a third of the time. The
Wald interval is the doubly robust one for the saved policy, with the true reward model.
"""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from learn_candidates import TESTED, Problem
from measure import table

import opebench as ob
from opebench.synthetic.scenarios.slates import Slates
from opebench.synthetic.scenarios.tabular import TEST_CONTEXTS, Tabular

LOGS, OTHER_LOGS, ROWS, SEED = 40, 20, 1500, 70_000
PROBLEMS = {
    "2 actions, uniform": {"actions": 2, "logging": "uniform"},
    "4 actions, uniform, revenue": {"actions": 4, "logging": "uniform", "reward": "revenue"},
    "3 actions, an incumbent": {"actions": 3, "logging": "incumbent", "effect": "rules"},
    "10 actions, softmax": {"actions": 10, "effect": "smooth", "columns": "gaussian"},
    "no signal, 2 actions": {"actions": 2, "logging": "uniform", "effect": "none"},
    "no signal, 8 actions": {"actions": 8, "logging": "uniform", "effect": "none"},
}


def one_log(scenario: Tabular, seed: int) -> tuple[bool, float, bool]:
    """Return whether the interval covers, its width over Wald's, and whether it says "better"."""
    world, rng = scenario.world(), np.random.default_rng(seed)
    result = ob.learn("dm", log=scenario.draw(world, rng), seed=seed, jobs=1)
    [row] = result.table.to_dict("records")
    probs = result.policy().probs(world.test)

    test, action = np.arange(TEST_CONTEXTS), probs.argmax(axis=1)
    mean = world.mean[test, action]
    noise = scenario.rewards(world.log_odds[test, action], world.prices[action], rng) - mean
    variance = mean.var() + np.mean(noise**2 / world.logging[test, action])
    wald = 2 * 1.96 * np.sqrt(variance / ROWS)
    covers = row["lower"] <= world.value(probs) <= row["upper"]
    return covers, (row["upper"] - row["lower"]) / wald, row["verdict"] == "better"


def of_candidates(seed: int) -> tuple[bool, bool]:
    """Return whether the interval covers on a log of candidates, and whether it says "better"."""
    frame, _ = Problem(decisions=ROWS).draw(np.random.default_rng(seed))
    old, new = frame[frame["request"] < ROWS], frame[frame["request"] >= ROWS]
    columns: dict[str, Any] = {"decision": "request", "chosen": "shown", "propensity": "p"}
    columns |= {
        "context": [*frame.filter(regex="^x")],
        "action_features": [*frame.filter(regex="^z")],
    }
    result = ob.learn("dm", log=old, reward="reward", **columns, seed=seed, jobs=1)
    return _checked(result, result.policy().probs(new) @ new["mean"] / TESTED)


def of_lists(seed: int) -> tuple[bool, bool]:
    """Do the same on a log of lists of 3 from 10 items."""
    world = Slates(contexts=8000, problem=seed).world(None)
    log, _ = world.draw(world.logging(1), world.single.train, ROWS, np.random.default_rng(seed))
    result = ob.learn("dm", log=log, seed=seed, jobs=1)
    scores = result.policy().scores(world.single.context)
    return _checked(result, world.value(world.ranker(scores, 0)))


def _checked(result: Any, truth: float) -> tuple[bool, bool]:
    [row] = result.table.to_dict("records")
    return row["lower"] <= truth <= row["upper"], row["verdict"] == "better"


def rows() -> Iterator[list[str]]:
    for number, (name, settings) in enumerate(PROBLEMS.items(), 1):
        seeds = range(start := SEED + number * 1000, start + LOGS)  # no two logs share their noise
        found = [one_log(Tabular(n=ROWS, problem=k, **settings), k) for k in seeds]
        covers, width, better = np.array(found).T
        yield [
            name,
            f"{covers.sum():.0f} of {LOGS}",
            f"{np.median(width):.2f}",
            f"{better.sum():.0f}",
        ]
    for name, one in {"candidates": of_candidates, "lists": of_lists}.items():
        covered, verdicts = np.sum([one(SEED + k) for k in range(OTHER_LOGS)], axis=0)
        yield [name, f"{covered} of {OTHER_LOGS}", "", str(verdicts)]


def main() -> None:
    with warnings.catch_warnings(action="ignore"):
        table(["logs", "covered", "median width ÷ Wald's", '"better"'], rows())
