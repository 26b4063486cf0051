"""A small neural network of the choice, for logging that no few terms describe.

A ranker that is itself a network or a large ensemble bends its score in many directions at once.
The search for terms finds only the strongest of them, and boosted trees next to none.
"""

from dataclasses import dataclass
from itertools import count

import numpy as np

from opebench.core.candidate_sets import Runs

HIDDEN, BATCH_ROWS = 48, 1500
RATE, DECAY, AVERAGING = 0.02, 0.1, 0.02
CHECK_EVERY, PATIENCE, MAX_STEPS = 50, 3, 3000


@dataclass(frozen=True)
class ChoiceNetwork:
    """One layer of rectified units. The first input is a constant."""

    weights: np.ndarray
    """The (inputs + 1, units) weights, of which the last row is the output's."""

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return np.asarray(np.maximum(inputs @ self.weights[:-1], 0) @ self.weights[-1])


@dataclass(frozen=True)
class _Batch:
    inputs: np.ndarray
    sets: Runs
    chosen: np.ndarray
    exploration: float

    def likelihoods(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the softmax of each candidate, and the probability of each choice."""
        probs, share = self.sets.softmax(scores), self.exploration
        return probs, (1 - share) * probs[self.chosen] + share / self.sets.sizes + 1e-30

    def gradient(self, weights: np.ndarray) -> np.ndarray:
        hidden = np.maximum(self.inputs @ weights[:-1], 0)
        error, mixed = self.likelihoods(hidden @ weights[-1])
        meant = (1 - self.exploration) * error[self.chosen] / mixed
        error[self.chosen] -= 1
        error *= self.sets.spread(meant / self.sets.n).astype(np.float32)
        inner = (self.inputs.T * error) @ (hidden > 0).astype(np.float32) * weights[-1]
        return np.vstack([inner, error @ hidden])


def fit_network(
    inputs: np.ndarray,
    sets: Runs,
    chosen: np.ndarray,
    held_out: np.ndarray,
    exploration: float,
    seed: int,
) -> ChoiceNetwork:
    """Train by AdamW with averaged weights, for as long as the ``held_out`` decisions gain."""
    rng = np.random.default_rng(seed)

    def batch(decisions: np.ndarray) -> _Batch:
        rows, runs, own = sets.choices_of(decisions, chosen)
        return _Batch(inputs[rows], runs, own, exploration)

    training, test = rng.permutation(np.flatnonzero(~held_out)), batch(np.flatnonzero(held_out))
    n_batches = int(np.clip(sets.n_rows // BATCH_ROWS, 1, max(1, len(training) // 32)))
    batches = [batch(each) for each in np.array_split(training, n_batches)]
    weights = rng.standard_normal((inputs.shape[1] + 1, HIDDEN), np.float32)
    weights *= 0.5 / inputs.shape[1] ** 0.5
    mean, square, average = np.zeros_like(weights), np.zeros_like(weights), weights.copy()
    tried: list[tuple[float, ChoiceNetwork]] = []
    for step in count(1):
        gradient = batches[rng.integers(n_batches)].gradient(weights)
        mean += 0.1 * (gradient - mean)
        square += max(0.01, 1 / step) * (gradient**2 - square)
        weights -= RATE * (mean / (np.sqrt(square) + 1e-8) + DECAY * weights)
        average += max(AVERAGING, 2 / (step + 1)) * (weights - average)
        if step % CHECK_EVERY == 0:
            network = ChoiceNetwork(average.copy())
            tried.append((np.log(test.likelihoods(network(test.inputs))[1]).sum(), network))
            best = int(np.argmax([fit for fit, _ in tried]))
            if len(tried) > best + max(PATIENCE, best // 3) or step >= MAX_STEPS:
                break
    return tried[best][1]
