"""A small neural network for a smooth function of a few numbers.

A reward often depends on the action through a few scores, such as the price less what this
customer would pay. One layer of tanh units finds such scores, which splines and trees do not. With
so few weights, Levenberg-Marquardt steps converge in a few dozen passes, and the evidence sets the
weight decay (Foresee and Hagan 1997).
"""

from dataclasses import dataclass

import numpy as np

UNITS = 6
MAX_STEPS, PATIENCE = 60, 8
MAX_ROWS = 20_000


@dataclass(frozen=True)
class Network:
    """The function x·linear + tanh(x·inner)·outer, of inputs whose first is the constant."""

    weights: np.ndarray

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        inner, outer, linear = self._parts(inputs.shape[1])
        return np.asarray(np.tanh(inputs @ inner.T) @ outer + inputs @ linear)

    def jacobian(self, inputs: np.ndarray) -> np.ndarray:
        """Return the (weights, rows) derivatives of the output."""
        inner, outer, _ = self._parts(inputs.shape[1])
        hidden = np.tanh(inner @ inputs.T)
        slopes = (outer[:, None] * (1 - hidden**2))[:, None] * inputs.T
        return np.concatenate([slopes.reshape(-1, len(inputs)), hidden, inputs.T])

    def _parts(self, width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        inner, outer, linear = np.split(self.weights.astype(np.float32), [-width - UNITS, -width])
        return inner.reshape(UNITS, width), outer, linear


def fit_network(
    inputs: np.ndarray, outcome: np.ndarray, weight: np.ndarray, held_out: np.ndarray, seed: int
) -> Network:
    """Fit a network by least squares, for as long as that improves it on held-out rows.

    Args:
        inputs: A (rows, features) array of a constant, the standardised action, and other numbers.
        outcome: A number a row, of about unit variance.
        weight: How much each row counts.
        held_out: True for the rows that only decide when to stop.
    """
    training, testing = (np.flatnonzero(each[:MAX_ROWS]) for each in (~held_out, held_out))
    x, x_test = (np.asfortranarray(inputs[each], np.float32) for each in (training, testing))
    y, root = outcome[training].astype(np.float32), np.sqrt(weight[training], dtype=np.float32)
    inner = np.random.default_rng(seed).normal(0, 0.3 / x.shape[1] ** 0.5, (UNITS, x.shape[1]))
    inner[:, 0], inner[:, 1] = np.linspace(-1.2, 1.2, UNITS), 0.8
    start = [inner.ravel(), 0.1 * (-1.0) ** np.arange(UNITS), np.zeros(x.shape[1])]
    network, identity = Network(np.concatenate(start)), np.eye(sum(map(len, start)))
    residual, decay, damping = root * (y - network(x)), 0.3, len(y) / 100
    tried: list[tuple[float, int, Network]] = []
    for step in range(MAX_STEPS):
        error = float(weight[testing] @ (outcome[testing] - network(x_test)) ** 2)
        tried.append((error, step, network))
        if step >= 2 * PATIENCE and min(tried)[0] > min(tried[:-PATIENCE])[0] * 0.999:
            break
        slopes, weights = network.jacobian(x) * root, network.weights
        gram, gradient = (slopes @ slopes.T).astype(float), slopes @ residual
        squares = float(residual @ residual)
        if step % 3 == 2:
            freedom = len(weights) - decay * np.trace(np.linalg.inv(gram + decay * identity))
            wanted = squares / max(len(y) - freedom, 1) * freedom / (weights @ weights)
            decay = float(np.clip(wanted, 1e-5 * len(y) ** 0.5, 10 * decay))
        for _ in range(8):
            change = np.linalg.solve(
                gram + (decay + damping) * identity, gradient - decay * weights
            )
            proposal = Network(weights + change)
            left = root * (y - proposal(x))
            if left @ left + decay * change @ (change + 2 * weights) < squares:
                network, residual, damping = proposal, left, damping / 4
                break
            damping = 5 * damping + 1e-3
    return min(tried)[2]
