"""Coverage and width of the default 95% interval, in the scenarios of ranked lists.

The width is set against the narrowest Wald interval among the estimators that are unbiased under
the scenario's clicks. Under mild weights, both policies' temperatures are 3.
"""

import os
import sys
from collections.abc import Iterator
from itertools import product

import numpy as np
import pandas as pd
from measure import table

from opebench.datasets.downloads import data_folder
from opebench.estimators.apply import estimate, parse_estimator
from opebench.estimators.intervals import score
from opebench.synthetic.scenarios.mq2008 import MQ2008
from opebench.synthetic.scenarios.slates import SimulatedLists, Slates

LISTS, TRIALS, SEED = 2000, 12, 100
CLICKS = ("position-based", "independent", "cascade")
WEIGHTS = {
    "mild": {"tau": 3, "target": "model-softmax:tau=3"},
    "default": {},
    "sorted target": {"target_order": "sorted"},
    "estimated": {"propensities": "estimated"},
}


def measure(scenario: SimulatedLists, trials: int, seed: int) -> tuple[float, float]:
    """Return the interval's coverage, and its median width over the best Wald interval's."""
    world = scenario.world(data_folder(None))
    target = scenario.target_policy(world)
    is_cascade, truth = scenario.clicks == "cascade", world.value(target)
    unbiased = ["sn-rips", "sndr-rips", "cascade-dr"] if is_cascade else ["sn-iips", "sndr-iips"]
    covered, widths = [], []
    for trial in range(trials):
        sample = scenario.draw(world, seed, trial).sample(target, scenario.propensities)
        lower, upper = score(sample)
        found = (estimate(parse_estimator(name), sample) for name in unbiased)
        covered.append(lower <= truth <= upper)
        widths.append([upper - lower, *(3.92 * x.standard_error(sample.group) for x in found)])
    ours, *theirs = np.median(widths, axis=0)
    return float(np.mean(covered)), ours / min(theirs)


def rows(trials: int) -> Iterator[list[str]]:
    scenarios = {"slates": Slates} | ({"mq2008": MQ2008} if "OPEBENCH_DATA" in os.environ else {})
    for name, kind in scenarios.items():
        found = []
        for seed, (clicks, weights) in enumerate(product(CLICKS, WEIGHTS), start=SEED):
            own = {"problem": seed, "contexts": 2000} if kind is Slates else {}
            scenario = kind(n=LISTS, clicks=clicks, **own, **WEIGHTS[weights])
            found.append(("all", clicks, weights, *measure(scenario, trials, seed)))
        cells = pd.DataFrame(found, columns=["all", "clicks", "weights", "coverage", "width"])
        for column in ("all", "clicks", "weights"):
            for label, part in cells.groupby(column, sort=False):
                widths = f"{part.width.min():.2f} to {part.width.max():.2f}"
                yield [name, label, len(part) * trials, f"{part.coverage.mean():.1%}", widths]


def main(trials: int = TRIALS) -> None:
    table(["Scenario", "Logs of", "Logs", "Coverage", "Width over Wald's"], rows(trials))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
