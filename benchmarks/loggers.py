"""Verdicts, coverage and error on logs of several loggers, with and without ``--logger``.

    python benchmarks/loggers.py [LOGS] [SEED]

The seed draws both the problems and their logs.
"""

import sys
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from measure import table

import opebench as ob
from opebench.core.blocks import quantile_actions, sigmoid, softmax
from opebench.core.errors import FitWarning
from opebench.core.policy import Target
from opebench.estimators.apply import estimate, parse_estimator
from opebench.estimators.evidence import evidence_of
from opebench.estimators.limits import Limits
from opebench.verdicts.audit import audit_log
from opebench.verdicts.verdict import UNCLEAR, Question, judge

LOGS, SEED = 25, 1
ROWS, ACTIONS, POPULATION = 4000, 4, 50_000
WAYS = ("without --logger", "--logger", "and --logger-probs")


@dataclass(frozen=True)
class Problem:
    """Some loggers by name, with their shares of the rows."""

    loggers: dict[str, float]
    offset: float = 0.0
    """It is added to the rewards' log-odds."""
    later: float = 0.0
    """It is added to the log-odds in the last logger's rows."""
    by_context: bool = False
    """Whether the context decides which logger gets a row."""
    is_logged: bool = True


PROBLEMS = {
    "Two mild loggers": Problem({"mild": 0.5, "uniform": 0.5}),
    "A sharp logger and a uniform one": Problem({"sharp": 0.8, "uniform": 0.2}),
    "One logger is near the target": Problem({"sharp": 0.7, "near": 0.3}),
    "A deterministic logger and a uniform one": Problem({"greedy": 0.85, "uniform": 0.15}),
    "Each logger has half of the actions": Problem({"first half": 0.6, "second half": 0.4}),
    "Three loggers, rare clicks": Problem({"sharp": 0.5, "near": 0.3, "uniform": 0.2}, offset=-3.5),
    "The later logger met higher rewards": Problem({"mild": 0.6, "near": 0.4}, later=0.6),
    "The context chose the logger": Problem({"mild": 0.5, "near": 0.5}, by_context=True),
    "No propensities": Problem({"sharp": 0.7, "uniform": 0.3}, is_logged=False),
}


class World:
    """Rewards and policies that are not linear in the context, so that every model is wrong."""

    def __init__(self, problem: Problem, seed: int) -> None:
        rng, self.problem = np.random.default_rng(seed), problem
        self.context = x = rng.normal(size=(POPULATION, 3))
        basis = np.column_stack([np.ones(POPULATION), x, np.sin(3 * x[:, 0]), x[:, 1] * x[:, 2]])
        truth, noise, other = (basis @ rng.normal(size=(6, ACTIONS)) / 6**0.5 for _ in range(3))
        self.log_odds, self.target = truth + problem.offset, softmax(3 * (truth + noise))
        half = np.arange(ACTIONS) < ACTIONS // 2
        policies = {
            "uniform": softmax(0 * other),
            "mild": softmax(0.7 * other),
            "sharp": softmax(3 * other),
            "greedy": np.eye(ACTIONS)[(truth + noise + other).argmax(axis=1)],
            "near": softmax(2 * (truth + noise)),
            "first half": softmax(np.where(half, other, -np.inf)),
            "second half": softmax(np.where(half, -np.inf, other)),
        }
        self.policies = np.array([policies[name] for name in problem.loggers])

    def draw(self, rng: np.random.Generator) -> tuple[dict[str, Any], np.ndarray, float, float]:
        """Return a `PooledLog`'s arguments, the target, and its true value and lift."""
        problem, ids = self.problem, rng.integers(POPULATION, size=ROWS)
        shares = np.array(list(problem.loggers.values()))
        logger = np.arange(len(shares)).repeat(np.rint(ROWS * shares).astype(int))
        if problem.by_context:
            ids = ids[np.argsort(self.context[ids, 0] + rng.normal(size=ROWS))]
        added = problem.later * (logger == logger[-1])
        mean, rows = sigmoid(self.log_odds[ids] + added[:, None]), np.arange(ROWS)
        action = quantile_actions(own := self.policies[logger, ids], rows, rng.random(ROWS))
        arguments = {
            "action": action,
            "reward": rng.random(ROWS) < mean[rows, action],
            "context": self.context[ids],
            "propensity": own[rows, action] if problem.is_logged else None,
            "logger": logger,
            "logger_probs": self.policies[:, ids, action].T,
        }
        value = (self.target[ids] * mean).sum(axis=1).mean()
        return arguments, self.target[ids], value, value - (own * mean).sum(axis=1).mean()


def measure(log: ob.Log, target: np.ndarray, value: float, lift: float) -> list[float]:
    """Judge one log by the steps that `evaluate` takes, and return the figures of the table."""
    audit = audit_log(log, "estimated" if log.propensity is None else "logged")
    sample = audit.sample(Target.of(target.__getitem__, log.space))
    question = Question(Limits.of(log), 0.95, doubts=audit.doubts(sample.target))
    found = judge(evidence_of(sample), None, question)
    right = "better" if lift > 0 else "worse"
    return [
        found.interval[0] <= value <= found.interval[1],
        found.lift_interval[0] <= lift <= found.lift_interval[1],
        found.verdict not in (right, UNCLEAR),
        found.verdict == right,
        np.ptp(found.interval),
        (estimate(parse_estimator("auto"), sample).value - value) ** 2,
    ]


def study(problem: Problem, logs: int, seed: int) -> list[str]:
    """Return each figure for each of the `WAYS`."""
    world, found = World(problem, seed), []
    for rng in np.random.default_rng(seed).spawn(logs):
        given, *truth = world.draw(rng)
        plain = {key: x for key, x in given.items() if not key.startswith("logger")}
        ways = [ob.Log(**plain), ob.PooledLog(**plain, logger=given["logger"])]
        ways += [ob.PooledLog(**given)] if problem.is_logged else []
        found.append([measure(log, *truth) for log in ways])
    *shares, _, squares = np.mean(found, axis=0).T
    columns = [(100 * x, ".0f") for x in shares]
    columns += [(np.median(found, axis=0)[:, 4], ".3f"), (squares**0.5, ".4f")]
    return [", ".join(format(x, spec) for x in values) for values, spec in columns]


def main(logs: int = LOGS, seed: int = SEED) -> None:
    print(f"Each entry lists the figure {'; '.join(WAYS)}.\n")
    shares = [f"{x}, %" for x in ("covered", "lift covered", "wrong", "decided")]
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        rows = ([name, *study(each, logs, seed)] for name, each in PROBLEMS.items())
        table(["problem", *shares, "width", "RMSE of auto"], rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
