"""The functions of a column from which terms are made, and the sums that test them.

The models of ``evaluate`` and the learners' additive model both build on these. A function of one
column returns a (rows, features) array of float32, in which each feature's values lie together.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from numpy.polynomial.legendre import legvander
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

type Knots = tuple[Sequence[float], Sequence[float]]
"""Some of a column's values in rising order, and their ranks from 0 to 1."""


def knots_of(sample: np.ndarray, count: int) -> Knots:
    """Summarise a sample by about ``count`` knots, and one more for each value that is common.

    The knots are even in normal scores, which keeps the tails. Ties get the middle of their range.
    """
    distinct, counts = np.unique(sample, return_counts=True)
    quantiles = (counts.cumsum() - counts / 2) / len(sample)
    even = np.searchsorted(quantiles, ndtr(np.linspace(-4, 4, count))).clip(max=len(counts) - 1)
    kept = np.union1d(even, np.flatnonzero(counts > max(4, len(sample) / (8 * count))))
    return tuple(distinct[kept].tolist()), tuple(quantiles[kept].tolist())


def rank(values: np.ndarray, knots: Knots) -> np.ndarray:
    """Return each value's quantile, from 0 to 1. A gap counts as the median."""
    return np.where(np.isnan(values), 0.5, np.interp(values, *knots))


def normal_score(ranks: np.ndarray) -> np.ndarray:
    """Return the standard normal numbers of the same ranks, which no outlier can distort."""
    return np.array(ndtri(ranks), np.float32)


def polynomials(ranks: np.ndarray, degree: int) -> np.ndarray:
    """Return Legendre's polynomials from degree 1, with a variance of 1 for uniform ranks."""
    scale = np.sqrt(2 * np.arange(1, degree + 1) + 1, dtype=np.float32)
    return np.asarray(legvander((2 * ranks - 1).astype(np.float32), degree)[:, 1:] * scale)


def step(values: np.ndarray, cut: float) -> np.ndarray:
    """Return 1 above a threshold, and -1 elsewhere."""
    return ((values > cut) * np.float32(2) - np.float32(1))[:, None]


def indicators(values: np.ndarray, levels: ArrayLike) -> np.ndarray:
    """Return an indicator of each level."""
    return np.array(np.equal.outer(levels, values), np.float32).T


def products(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Return the products of one feature from each of some (rows, features) arrays."""

    def crossed(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        pairs: np.ndarray = np.multiply(first[:, None], second, order="C")
        return pairs.reshape(-1, second.shape[1])

    product: np.ndarray = reduce(crossed, (part.T for part in parts)).T
    return product


def pair_sums(x: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return the weighted sum over the rows of each product of two columns."""
    return np.asarray((x.T * weight) @ x)


def chi_square_z(statistic: ArrayLike, mean: ArrayLike, half_variance: ArrayLike) -> np.ndarray:
    """Standardise a weighted sum of χ² variables (Satterthwaite, then Wilson and Hilferty 1931).

    For a plain χ², the ``mean`` and the ``half_variance`` are both its degrees of freedom.
    """
    spread = 2 / 9 * np.divide(half_variance, np.square(mean))
    return np.asarray((np.cbrt(np.divide(statistic, mean)) - 1 + spread) / np.sqrt(spread))
