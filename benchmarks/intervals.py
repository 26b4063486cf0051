"""Coverage and mean width of nominal 95% intervals, beside vw-estimators' Cressie-Read."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from estimators.bandits import cressieread
from measure import table

import opebench as ob
from opebench.core.blocks import quantile_actions, sigmoid, softmax

LOGS, ROWS, ACTIONS, FEATURES, USERS = 300, 1000, 10, 5, 100

Draw = Callable[[np.random.Generator], tuple[ob.Log, np.ndarray]]


def regime(
    sharpness: float,
    offset: float = 0,
    rare_action: bool = False,
    clustered: bool = False,
) -> tuple[Draw, float]:
    """A problem, as a way to draw its logs, and its true value."""
    world = np.random.default_rng(0)
    context = world.normal(size=(100_000, FEATURES))
    reward, logging, target = (
        context @ world.normal(size=(FEATURES, ACTIONS)) / FEATURES**0.5 for _ in range(3)
    )
    taste = 2 * world.normal(size=(len(context), 1)) * clustered  # a user's own, and not logged
    mean = sigmoid(reward + taste + offset)
    logging, target = softmax(sharpness * logging), softmax(reward + target)
    if rare_action:
        mean[:, 0], mean[:, 1:] = 0.95, mean[:, 1:] / 2
        for policy, share in ((logging, 0.0005), (target, 0.1)):
            policy[:, 1:] *= (1 - share) / policy[:, 1:].sum(axis=1, keepdims=True)
            policy[:, 0] = share

    def draw(rng: np.random.Generator) -> tuple[ob.Log, np.ndarray]:
        units = USERS if clustered else ROWS
        ids = rng.integers(len(context), size=units).repeat(ROWS // units)
        action = quantile_actions(logging[ids], np.arange(ROWS), rng.random(ROWS))
        log = ob.Log(
            action=action,
            reward=rng.random(ROWS) < mean[ids, action],
            context=context[ids],
            propensity=logging[ids, action],
            group=ids if clustered else None,
        )
        return log, target[ids]

    return draw, float((target * mean).sum(axis=1).mean())


REGIMES = {
    "mild weights": partial(regime, 0.6),
    "heavy weights": partial(regime, 2.2),
    "very heavy weights": partial(regime, 5),
    "heavy weights, rare reward": partial(regime, 2.2, offset=-5.3),
    "rare action": partial(regime, 0.6, rare_action=True),
    "mild weights, 10 rows a user": partial(regime, 0.6, clustered=True),
    "heavy weights, 10 rows a user": partial(regime, 2.2, clustered=True),
    "mild weights, estimated": partial(regime, 0.6),
    "heavy weights, estimated": partial(regime, 2.2),
}


def cressie_read(log: ob.Log, target: np.ndarray) -> list[float]:
    interval = cressieread.Interval()
    for propensity, reward, prob in zip(
        log.propensity, log.reward, target[np.arange(log.n), log.action], strict=True
    ):
        interval.add_example(propensity, reward, prob)
    return interval.get(0.05)


def rows() -> Iterator[list[str]]:
    for name, make in REGIMES.items():
        draw, truth = make()
        source = "estimated" if name.endswith("estimated") else "logged"
        found, sizes = [], []
        for rng in np.random.default_rng(1).spawn(LOGS):
            log, target = draw(rng)
            ours = ob.evaluate(log, target, estimators="snips", propensities=source)
            summary = ours.targets.iloc[0]
            worst = summary["worst_lower"], summary["worst_upper"]
            found.append([ours.interval, worst, cressie_read(log, target)])
            sizes.append(summary["ess"])
        lower, upper = np.transpose(found)
        covered, width = ((lower <= truth) & (truth <= upper)).mean(1), (upper - lower).mean(1)
        both = (f"{c:.1%} ({w:.3f})" for c, w in zip(covered, width, strict=True))
        yield [name, f"{truth:.3f}", f"{np.median(sizes):.0f}", *both]


def main() -> None:
    header = ["regime", "true value", "ESS", "interval", "worst case", "vw, true propensities"]
    table(header, rows())
