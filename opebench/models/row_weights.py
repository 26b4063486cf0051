"""A log's sampling weights, on the scale that a fit needs."""

import numpy as np

from opebench.core.log import Log


def row_weights(log: Log, outcome: np.ndarray | None = None) -> np.ndarray:
    """Return how many independent rows each row of a log is worth to a fit. Without weights, 1.

    Penalties and tests take a weighted loss for a log-likelihood. So the sampling weights are
    scaled until its gradient has the variance that its curvature implies (Rao and Scott 1981).
    A log that kept every click and few other rows then counts for nearly as much as the full log.

    Args:
        outcome: What is fitted, one number a row, if the weights may depend on it.
    """
    if (weight := log.weight) is None:
        return np.ones(log.n)
    squares = np.ones(log.n)
    if outcome is not None and np.ptp(outcome[weight > 0]):
        squares = np.square(outcome - np.average(outcome, weights=weight))
    return np.asarray(weight * (weight @ squares) / (weight**2 @ squares))
