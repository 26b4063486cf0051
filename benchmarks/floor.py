"""The main pass beside its floor: a multiply-add a feature and an exponential, for each cell."""

import time
from collections.abc import Callable, Iterator

import numpy as np
from measure import table
from threadpoolctl import threadpool_limits

import opebench as ob
from opebench.core.blocks import blocks
from opebench.models.fitted import FittedModels

ROWS = 50_000


def nanoseconds(work: Callable[[], object], cells: int) -> float:
    times = []
    for _ in range(3):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return 1e9 * min(times) / cells


def row(actions: int, width: int) -> list[object]:
    rng = np.random.default_rng(0)
    context = rng.normal(size=(ROWS, width))
    log = ob.Log(action=rng.integers(actions, size=ROWS), reward=np.zeros(ROWS), context=context)
    models = FittedModels(log)
    probabilities = models.logging("estimated").table
    weights = rng.normal(size=(actions, width + 1)).astype(np.float32) / width

    def bare() -> None:
        for block in blocks(ROWS, actions):
            scores = weights @ models.features[block].T
            np.exp(scores, out=scores)

    floor, scoring, fit = (
        nanoseconds(work, ROWS * actions)
        for work in (
            bare,
            lambda: log.at_logged(probabilities),
            lambda: FittedModels(log).logging("estimated"),
        )
    )
    return [actions, width, f"{floor:.2f}", f"{scoring / floor:.1f}", f"{fit / floor:.0f}"]


def rows() -> Iterator[list[object]]:
    with threadpool_limits(1):
        yield from (row(*shape) for shape in [(100, 10), (1000, 10), (1000, 64)])


def main() -> None:
    table(
        ["actions", "features", "floor, ns a cell", "one pass / floor", "fit and pass / floor"],
        rows(),
    )
