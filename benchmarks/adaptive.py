"""Verdicts, coverage and error on logs that a bandit wrote, with and without ``--adaptive``.

    python benchmarks/adaptive.py [LOGS] [SEED]

Each log is given as a user's file has it: contexts, actions, rewards and the propensities of the
logged actions. The seed draws both the problems and their logs.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from measure import table

import opebench as ob
from opebench.core.policy import Deterministic, Target
from opebench.estimators.apply import estimate, parse_estimator
from opebench.estimators.evidence import evidence_of
from opebench.estimators.limits import Limits
from opebench.estimators.sequences import exact_sequence
from opebench.io.kinds import as_kind
from opebench.synthetic import SCENARIOS
from opebench.synthetic.world import World
from opebench.verdicts.audit import audit_log
from opebench.verdicts.sequence import looks_at
from opebench.verdicts.stopping import allowing_for_learning
from opebench.verdicts.verdict import UNCLEAR, Question, judge

LOGS, SEED = 50, 2
LOOKS = 40


@dataclass(frozen=True)
class Problem:
    """A bandit among arms of given mean rewards, or else in the scenario ``synthetic``."""

    logging: str
    means: tuple[float, ...] = ()
    settings: dict[str, Any] = field(default_factory=dict)
    n: int = 4000
    trend: float = 0.0
    """What is added to the rewards by the end of the log, whatever the action."""
    is_logged: bool = True

    def world(self, seed: int) -> World:
        settings = {"actions": len(self.means) or 4, "features": 3, "contexts": 20_000}
        world = SCENARIOS["synthetic"](**settings | self.settings, problem=seed).world(None)
        if self.means:
            means = np.broadcast_to(self.means, (len(world.context), len(self.means)))
            world = replace(world, reward=means.__getitem__)
        return replace(world, embedding=None, independent=True)

    def draw(self, world: World, rng: np.random.Generator) -> tuple[ob.Log, np.ndarray, Truth]:
        """Return a log, and a target's actions: the first arm, or the best by a rough model."""
        scenario = SCENARIOS["synthetic"](logging=self.logging)
        log, ids = scenario.drawing(world)(world.test, self.n, rng)
        every = np.arange(len(world.context))
        choice = 0 * every if self.means else world.model_scores(every).argmax(axis=1)
        added = self.trend * np.arange(self.n) / self.n
        steps = np.arange(1, self.n + 1)
        value = world.reward(every)[every, choice].mean() + added.cumsum() / steps
        expected = (log.logging_probs(slice(None)) * world.reward(ids)).sum(axis=1) + added
        plain = ob.Log(
            action=log.action,
            reward=log.reward + added,
            propensity=log.propensity if self.is_logged else None,
            context=None if self.means else log.context,
            actions=log.actions,
        )
        return plain, choice[ids], Truth(value, value - expected.cumsum() / steps)


@dataclass(frozen=True)
class Truth:
    """The target's value and lift, averaged over the rows up to each one."""

    value: np.ndarray
    lift: np.ndarray


PROBLEMS = {
    "Thompson, three equal arms": Problem("ts", (0.3, 0.3, 0.3)),
    "Thompson, a worse arm": Problem("ts", (0.25, 0.3, 0.35)),
    "Thompson, the best arm": Problem("ts:epsilon=0.03", (0.35, 0.3, 0.25)),
    "Thompson, greedier, equal arms": Problem("ts:width=0.5:batch=100", (0.5,) * 5),
    "Thompson, rare clicks": Problem("ts:batch=500", (0.02, 0.02, 0.025, 0.015), n=20_000),
    "Thompson, rising rewards": Problem("ts", (0.3, 0.3, 0.4), {"noise": 0.5}, trend=0.4),
    "ε-greedy, equal arms": Problem("online-greedy:epsilon=0.05", (0.3,) * 4),
    "UCB with ε, Gaussian": Problem("ucb:epsilon=0.05", (0.9, 1, 1.1), {"noise": 1}),
    "Thompson, no propensities": Problem("ts", (0.3, 0.3, 0.3), is_logged=False),
    "UCB, no propensities": Problem("ucb", (0.3, 0.3, 0.3), is_logged=False),
    "Linear Thompson": Problem("lin-ts"),
    "LinUCB with ε, nonlinear": Problem("lin-ucb:epsilon=0.1", settings={"reward": "nonlinear"}),
    "Logistic Thompson, rare": Problem("logistic-ts:epsilon=0.02", settings={"offset": -3}),
}


def measure(log: ob.Log, choice: np.ndarray, truth: Truth, adaptive: bool) -> dict[str, float]:
    """Judge one log, by the steps that `evaluate` takes."""
    audit = audit_log(as_kind(log, adaptive), "estimated" if log.propensity is None else "logged")
    sample = audit.sample(Target(Deterministic(choice, log.n_actions)))
    limits = allowing_for_learning(Limits.of(log), sample.log)
    question = Question(limits, 0.95, doubts=audit.doubts(sample.target))
    found, value, lift = judge(evidence_of(sample), None, question), truth.value[-1], truth.lift[-1]
    right = UNCLEAR if abs(lift) < 1e-6 else "better" if lift > 0 else "worse"
    names = ["auto", "snips", *(["aipw", "hadad", "zhan"] if adaptive else [])]
    errors = {x: (estimate(parse_estimator(x), sample).value - value) ** 2 for x in names}
    row = errors | {
        "covered": found.interval[0] <= value <= found.interval[1],
        "lift covered": found.lift_interval[0] <= lift <= found.lift_interval[1],
        "width": np.ptp(found.interval),
        "wrong": found.verdict not in (right, UNCLEAR),
        "decided": found.verdict == right != UNCLEAR,
    }
    if adaptive:
        aipw, looks = (
            estimate(parse_estimator("aipw"), sample),
            looks_at(log, evidence_of(sample), None, question, np.arange(1, LOOKS + 1) / LOOKS),
        )
        row |= {
            "Wald covered": abs(aipw.value - value) <= 1.96 * aipw.standard_error(),
            "Wald width": 2 * 1.96 * aipw.standard_error(),
            "value errs": any(not x.lower <= truth.value[x.rows - 1] <= x.upper for x in looks),
            "lift errs": any(
                not x.lift_lower <= truth.lift[x.rows - 1] <= x.lift_upper for x in looks
            ),
            "sequence width": looks[-1].upper - looks[-1].lower,
            "exact width": np.ptp(exact_sequence(sample)),
        }
    return row


def study(problem: Problem, logs: int, seed: int) -> Iterator[dict[str, float]]:
    """Yield the summaries without and with ``adaptive``: each width's median, and else the mean."""
    world = problem.world(seed)
    drawn = [problem.draw(world, rng) for rng in np.random.default_rng(seed).spawn(logs)]
    for adaptive in (False, True):
        rows = [measure(*each, adaptive) for each in drawn]
        yield {
            key: float((np.median if "width" in key else np.mean)([row[key] for row in rows]))
            for key in rows[0]
        }


def main(logs: int = LOGS, seed: int = SEED) -> None:
    found = {name: list(study(each, logs, seed)) for name, each in PROBLEMS.items()}
    shares = ["covered", "lift covered", "wrong", "decided"]
    print("Each pair is without and with --adaptive.\n")
    table(
        ["problem", *(f"{x}, %" for x in shares), "width", "aipw ± 1.96 s.e.: covered, % (width)"],
        (
            [
                name,
                *(f"{100 * plain[x]:.0f}, {100 * own[x]:.0f}" for x in shares),
                f"{plain['width']:.3f}, {own['width']:.3f}",
                f"{100 * own['Wald covered']:.0f} ({own['Wald width']:.3f})",
            ]
            for name, (plain, own) in found.items()
        ),
    )
    names = ["auto", "snips", "aipw", "hadad", "zhan"]
    table(
        ["RMSE", "auto without --adaptive", *names],
        (
            [name, *(f"{x**0.5:.4f}" for x in [plain["auto"], *(own[each] for each in names)])]
            for name, (plain, own) in found.items()
        ),
    )
    table(
        ["sequence", "value ever missed, %", "lift, %", "width over the interval's", "exact one's"],
        (
            [
                name,
                *(f"{100 * own[x]:.0f}" for x in ("value errs", "lift errs")),
                *(f"{own[x] / own['width']:.2f}" for x in ("sequence width", "exact width")),
            ]
            for name, (_, own) in found.items()
        ),
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
