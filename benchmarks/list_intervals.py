"""Coverage and width of the default 95% interval, in the scenarios of ranked lists.

The width is set against the narrowest Wald interval among the estimators that are unbiased under
the scenario's clicks. Under mild weights, both policies' temperatures are 3.
"""

import os
import sys
from collections.abc import Iterator

import numpy as np
from measure import table

from opebench.datasets.downloads import data_folder
from opebench.estimators.apply import estimate, parse_estimator
from opebench.estimators.intervals import score
from opebench.synthetic.scenarios.mq2008 import MQ2008
from opebench.synthetic.scenarios.slates import SimulatedLists, Slates

LISTS, TRIALS, SEED = 2000, 150, 100
WEIGHTS = {
    "mild": {"tau": 3, "target": "model-softmax:tau=3"},
    "default": {},
    "sorted target": {"target_order": "sorted"},
    "estimated": {"propensities": "estimated"},
}


def measure(scenario: SimulatedLists, trials: int) -> tuple[str, str]:
    """Return the interval's coverage, and its median width over the best Wald interval's."""
    world = scenario.world(data_folder(None))
    target = scenario.target_policy(world)
    is_cascade, truth = scenario.clicks == "cascade", world.value(target)
    unbiased = ["sn-rips", "sndr-rips", "cascade-dr"] if is_cascade else ["sn-iips", "sndr-iips"]
    covered, widths = [], []
    for trial in range(trials):
        sample = scenario.draw(world, SEED, trial).sample(target, scenario.propensities)
        lower, upper = score(sample)
        found = (estimate(parse_estimator(name), sample) for name in unbiased)
        covered.append(lower <= truth <= upper)
        widths.append([upper - lower, *(3.92 * x.standard_error(sample.group) for x in found)])
    ours, *theirs = np.median(widths, axis=0)
    return f"{np.mean(covered):.1%}", f"{ours / min(theirs):.2f}"


def rows(trials: int) -> Iterator[list[str]]:
    scenarios = {"slates": Slates} | ({"mq2008": MQ2008} if "OPEBENCH_DATA" in os.environ else {})
    for name, kind in scenarios.items():
        own = {"problem": SEED, "contexts": 5000} if kind is Slates else {}
        for clicks in ("position-based", "independent", "cascade"):
            cells = (kind(n=LISTS, clicks=clicks, **own, **each) for each in WEIGHTS.values())
            yield [name, clicks, *("{} ({})".format(*measure(x, trials)) for x in cells)]


def main(trials: int = TRIALS) -> None:
    table(["Scenario", "Clicks", *WEIGHTS], rows(trials))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
