"""Contexts × actions arrays, handled a block at a time so that none is ever whole."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Index = slice | np.ndarray

type Table = Callable[[Index], np.ndarray]
"""A contexts × actions array that is computed on demand: some contexts in, their rows out."""

BLOCK_CELLS = 2**18  # in float32, a block stays in the processor's cache
MIN_BLOCK = 128  # below this, matrix products lose their speed


def blocks(count: int, width: int) -> Iterator[slice]:
    """Cut ``count`` rows of ``width`` cells into slices."""
    size = max(MIN_BLOCK, BLOCK_CELLS // max(width, 1))
    for start in range(0, count, size):
        yield slice(start, min(start + size, count))


def read_only(array: np.ndarray) -> np.ndarray:
    """Return a view that cannot be written to, for an array that methods share."""
    view = array.view()
    view.flags.writeable = False
    return view


def row_sums(block: np.ndarray) -> np.ndarray:
    """Sum over actions. A matrix product does it several times faster than ``sum(axis=1)``."""
    sums: np.ndarray = block @ np.ones(block.shape[1], block.dtype)
    return sums


def softmax(scores: np.ndarray) -> np.ndarray:
    """Turn a block of scores into probabilities, in place."""
    scores -= scores.max(axis=1, keepdims=True)
    np.exp(scores, out=scores)
    scores /= row_sums(scores)[:, None]
    return scores


def sigmoid(scores: np.ndarray) -> np.ndarray:
    """Turn log-odds into probabilities, in place."""
    with np.errstate(over="ignore"):
        np.exp(np.negative(scores, out=scores), out=scores)
    scores += 1
    np.reciprocal(scores, out=scores)
    return scores


def quantile_actions(probs: np.ndarray, context: np.ndarray, level: np.ndarray) -> np.ndarray:
    """Find the action at each ``level`` in [0, 1) of the distribution ``probs[context]``.

    Uniformly drawn levels give draws from the distribution.
    """
    width = probs.shape[1]
    cumulative = np.cumsum(probs, dtype=np.float64)
    ends = cumulative[width - 1 :: width]
    starts = np.concatenate([[0.0], ends[:-1]])
    point = starts[context] + level * (ends - starts)[context]
    point = np.minimum(point, np.nextafter(ends, 0)[context])
    actions: np.ndarray = np.searchsorted(cumulative, point, side="right") - context * width
    return actions
