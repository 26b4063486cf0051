"""Score tests that find the terms which a reward model lacks, without fitting any of them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product

import numpy as np
from scipy import sparse
from scipy.special import ndtr

from opebench.models.transforms import chi_square_z, pair_sums, rank
from opebench.policies.regression.terms import Dictionary, Term

MAX_STEPS, MAX_COLUMNS, MAX_ACTIONS = 128, 32, 48
"""The most thresholds and columns whose pairs are tested, and the most actions that test them."""
MAX_PAIRS = 4
"""The most rules, and the most products, that one search returns."""
LEVEL = 0.08
"""The level of the test that admits a term. For pairs, it is shared among all that were tried."""

type Moments = tuple[np.ndarray, np.ndarray, np.ndarray]
"""For functions f: Σ f × residual, Σ f × variance, and Σ f² × variance."""


class Screen:
    """A screen tests whether terms explain a model's residuals, for each action or for all alike.

    Args:
        variance: The variance that the model gives each row's residual.
    """

    def __init__(
        self, features: np.ndarray, action: np.ndarray, residual: np.ndarray, variance: np.ndarray
    ) -> None:
        self.features, self.action = features, action
        self.weights = np.array([residual, variance], np.float32)
        # Added to each test's information, so that a large residual or two cannot pass for a term.
        self.floor = np.float32(np.sum(residual**4) / (np.sum(residual**2) + 1e-30) + 1e-12)

    def p_values(self, terms: Sequence[Term]) -> list[float]:
        """Return each term's p-value. A small one means that the model lacks the term."""
        entries = self.action, np.arange(len(self.action))
        residual, variance = (sparse.csr_array((each, entries)) for each in self.weights)
        totals = np.array([residual.sum(axis=1), variance.sum(axis=1)])[:, :, None]
        found = []
        for term in terms:
            x = term(self.features)
            x /= np.abs(x).max() or 1
            score, information = _centred((residual @ x, variance @ x, variance @ x**2), *totals)
            tests = [(score, information), (score.sum(axis=0), information.sum(axis=0))]
            sums = ([each.sum() for each in self._chi_square(*test)] for test in tests)
            found.append(float(ndtr(-max(_z_score(*each) for each in sums))))
        return found

    def new_terms(self, dictionary: Dictionary, present: Sequence[Term]) -> list[Term]:
        """List the terms that pass their test and are not ``present``, strongest first."""
        curved = [term for term in dictionary.curved if term not in present]
        found = list(zip(self.p_values(curved), curved, strict=True))
        if columns := list(dict.fromkeys(k for term in present for k in term.columns)):
            found += self._rules(dictionary, columns[:MAX_COLUMNS])
            found += self._products(dictionary, columns[:MAX_COLUMNS])
        found.sort(key=lambda each: each[0])
        return [term for p_value, term in found if p_value < LEVEL and term not in present]

    def _products(self, dictionary: Dictionary, columns: list[int]) -> Iterator[tuple[float, Term]]:
        ranks = [rank(self.features[:, k], dictionary.knots[k]) for k in columns]
        x = 2 * np.stack(ranks, axis=1, dtype=np.float32) - 1

        def moments(rows: np.ndarray) -> Moments:
            own, (residual, variance) = x[rows], self.weights[:, rows]
            return (
                pair_sums(own, residual),
                pair_sums(own, variance),
                pair_sums(own**2, variance),
            )

        strength = self._strength(moments)
        np.fill_diagonal(strength, -np.inf)
        for p_value, _, i, j in _strongest(strength[None], np.array(columns)):
            yield p_value, dictionary.on_ranks("product", columns[i], columns[j])

    def _rules(self, dictionary: Dictionary, columns: list[int]) -> Iterator[tuple[float, Term]]:
        steps = [(k, float(cut)) for k in columns for cut in dictionary.thresholds[k]][:MAX_STEPS]
        if not steps:
            return
        column, cut = map(np.array, zip(*steps, strict=True))
        above = (self.features[:, column] > cut).astype(np.float32)

        def moments(rows: np.ndarray) -> Moments:
            residual, variance = (quadrant_sums(above[rows], x) for x in self.weights[:, rows])
            return residual, variance, variance

        signs = list(product((1, -1), repeat=2))
        for p_value, quadrant, i, j in _strongest(self._strength(moments), column):
            values = (signs[quadrant][0], steps[i][1], signs[quadrant][1], steps[j][1])
            yield p_value, Term("rule", (steps[i][0], steps[j][0]), values)

    def _strength(self, moments: Callable[[np.ndarray], Moments]) -> np.ndarray:
        """Test many functions at once, and return each test's statistic as a normal score."""
        counts = np.bincount(self.action)
        total = np.zeros(())
        for action in np.argsort(-counts)[: min(MAX_ACTIONS, np.count_nonzero(counts))]:
            rows = np.flatnonzero(self.action == action)
            test = _centred(moments(rows), *self.weights[:, rows].sum(axis=1))
            own = np.array([*test, *self._chi_square(*test)])
            total = np.add(own, total, out=own)
        by_action, pooled = total[2:], self._chi_square(*total[:2])
        return np.asarray(np.maximum(_z_score(*by_action), _z_score(*pooled)))

    def _chi_square(self, score: np.ndarray, information: np.ndarray) -> Moments:
        """Return the test's statistic, with its mean and half its variance under the null."""
        inverse = 1 / (information + self.floor)
        mean = information * inverse
        return score**2 * inverse, mean, mean**2


def quadrant_sums(above: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Sum ``weight`` on each side of every pair of splits.

    Args:
        above: (rows, splits): 1 where the row is above the split's threshold, and otherwise 0.

    Returns:
        (4, splits, splits): above both, above only the first, only the second, and neither.
    """
    both = pair_sums(above, weight)
    each = both.diagonal()
    only_first = each[:, None] - both
    return np.array([both, only_first, only_first.T, weight.sum() - each - only_first])


def _centred(
    moments: Moments, residual: np.ndarray, variance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the score and the information of functions, once an intercept has been fitted."""
    score, size, square = moments
    mean = size / (variance + 1e-20)
    return score - mean * residual, np.maximum(square - mean * size, 0)


def _z_score(statistic: np.ndarray, mean: np.ndarray, half_variance: np.ndarray) -> np.ndarray:
    """Return the z-score of a test, which is finite even if the test has no information."""
    return chi_square_z(statistic, mean + 1e-3, half_variance + 1e-6)


def _strongest(strength: np.ndarray, column: np.ndarray) -> Iterable[tuple[float, int, int, int]]:
    """Yield the p-values and places of the strongest few tests, on distinct pairs of columns."""
    tried = strength.size**0.8 / 2  # tests at neighbouring thresholds are not independent
    for _ in range(MAX_PAIRS):
        kind, i, j = np.unravel_index(strength.argmax(), strength.shape)
        yield float(ndtr(-float(strength[kind, i, j])) * max(tried, 1)), int(kind), int(i), int(j)
        same = (column[:, None] == column[i]) & (column == column[j])
        strength[:, same | same.T] = -np.inf
