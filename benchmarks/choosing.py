"""How good is the estimator that ``run LOG`` ranks first, beside OCV's and SLOPE's picks?

Each problem is drawn at random, with a known true value. Many of its logs, fitted as ``evaluate``
fits them, give every estimator's MSE in hindsight. ``run LOG`` sees one further log.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from measure import table

import opebench as ob
from opebench.core.blocks import Table
from opebench.core.policy import Target
from opebench.estimators.apply import estimate
from opebench.estimators.tuning import ocv, slope
from opebench.experiments.run_log import default_estimators
from opebench.synthetic import SCENARIOS, Simulated, World
from opebench.verdicts.audit import Audit

PROBLEMS, LOGS = range(1000, 1012), 30
"""The design was settled on problems below 100."""


@dataclass(frozen=True)
class Problem:
    """A source of logs, with a target whose true value is known."""

    name: str
    settings: Simulated
    world: World
    target: Table

    @classmethod
    def draw(cls, number: int) -> Problem:
        rng = np.random.default_rng(number)

        def any_of[T](*choices: T) -> T:
            return choices[rng.integers(len(choices))]

        scenario = ("synthetic", "synthetic", "synthetic", "long-tail", "digits")[number % 5]
        given = {
            "n": any_of(500, 1000, 2000),
            "propensities": ("logged", "estimated")[number % 2],
            "target": any_of("model-greedy", "model-softmax", "runner-up", "uniform"),
            "logging": any_of("softmax", "softmax", "eps-greedy"),
            "tau": any_of(0.5, 1, 2),
            "unsupported": any_of(0, 0, 0, 0, 0.2),
        }
        if scenario == "synthetic":
            given |= {
                "actions": any_of(2, 5, 10, 30),
                "features": any_of(3, 10),
                "reward": any_of("linear", "nonlinear"),
            }
            given |= any_of({}, {}, {"offset": -3}, {"noise": 0.3})
        if scenario == "long-tail":
            given["actions"] = any_of(20, 50)
        seeded = {} if scenario == "digits" else {"problem": number}
        settings = SCENARIOS[scenario](**given, **seeded)
        world = settings.world(None)
        if scenario == "digits":  # both policies then know more than the log's context shows
            world = replace(world, context=world.context[:, :8])
        name = " ".join([scenario, *(f"{key}={value}" for key, value in given.items())])
        return cls(name, settings, world, settings.target_policy(world))

    def log(self, number: int) -> tuple[ob.Log, np.ndarray]:
        """Return a log with no more than a user would have, and the target's probabilities."""
        drawn = self.settings.draw(self.world, 0, number)
        whole = drawn.models.log
        log = ob.Log(
            action=whole.action,
            reward=whole.reward,
            context=whole.context,
            context_index=whole.context_index,
            propensity=whole.propensity if self.settings.propensities == "logged" else None,
            actions=whole.n_actions,
        )
        return log, self.target(drawn.ids)

    def hindsight(self) -> tuple[pd.Series[float], dict[str, list[str]]]:
        """Return each estimator's MSE, and what OCV and SLOPE picked on each log."""
        source, values = self.settings.propensities, []
        methods = default_estimators(source, knows_targets=True)
        picks: dict[str, list[str]] = {"OCV": [], "SLOPE": []}
        for number in range(1, LOGS + 1):
            log, probs = self.log(number)
            sample = Audit.of(log, source).sample(Target.of(probs.__getitem__, log.space))
            found = {method.label: estimate(method, sample) for method in methods}
            values.append({label: each.value for label, each in found.items()})
            # OCV then validates against DR, as its authors do.
            candidates = [replace(each, model_based=True) for each in found.values()]
            for name, selector in (("OCV", ocv), ("SLOPE", slope)):
                picks[name].append(list(found)[selector(sample, candidates)])
        return ((pd.DataFrame(values) - self.world.value(self.target)) ** 2).mean(), picks


def first(log: ob.Log, probs: np.ndarray) -> str:
    """Return the estimator that ``run LOG`` ranks first."""
    return str(ob.run(log=log, target=probs, jobs=1).table["estimator"][0])


def rows() -> Iterator[list[str]]:
    records = []
    for number in PROBLEMS:
        problem = Problem.draw(number)
        (mse, picks), pick = problem.hindsight(), first(*problem.log(0))
        picks = {"run LOG": [pick], **picks, **{x: [x] for x in ("auto", "sndr", "dm")}}
        records.append([np.log(mse[each] / mse.min()).mean() for each in picks.values()])
        yield [problem.name, mse.idxmin(), pick, *(f"{x:.2f}" for x in np.exp(records[-1]))]
    logs = pd.DataFrame(records)
    means = np.exp(logs.mean())
    errors = zip(means, means * logs.sem(), strict=True)
    yield ["geometric mean", "", "", *(f"{mean:.2f} ± {error:.2f}" for mean, error in errors)]
    yield ["worst", "", "", *(f"{x:.1f}" for x in np.exp(logs.max()))]


def times() -> Iterator[list[object]]:
    for reward, actions in (("nonlinear", 10), ("linear", 100)):
        settings = SCENARIOS["synthetic"](
            n=20_000, actions=actions, reward=reward, target="model-softmax"
        )
        world = settings.world(None)
        log, probs = Problem("", settings, world, settings.target_policy(world)).log(0)
        start = time.process_time()
        trials = ob.run(log=log, target=probs, jobs=1).table["trials"][0]
        yield [reward, actions, trials, f"{time.process_time() - start:.0f}"]


def main() -> None:
    print("The MSE of each pick, over that of the best estimator in hindsight.\n")
    always = [f"always {name}" for name in ("auto", "sndr", "dm")]
    table(["problem", "best", "picked", "run LOG", "OCV", "SLOPE", *always], rows())
    print("20,000 rows, with estimated propensities.\n")
    table(["rewards", "actions", "trials", "CPU s"], times())
