"""Score tests of whether a model's residuals call for a term that it lacks."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from opebench.models.terms import DEGREE, Term, curve_term, levels_term, smooth_term, step_term
from opebench.models.transforms import chi_square_z, normal_score, pair_sums, polynomials
from opebench.models.variables import Variable

THRESHOLD = 3.6
"""The z-score of its test at which a term is added."""
CUT_PENALTY = 0.8
"""What a threshold's z-score gains, under the null, from being the best of all thresholds."""
PAIR_WORK = 2e9
"""The multiplications that one test of all pairs may take. Past it, weak columns are left out."""
MAX_CROSSED_LEVELS, BINS = 64, 48


@dataclass(frozen=True, eq=False)
class Residuals:
    """What a model leaves unexplained in one or more outputs, as (rows, outputs) arrays."""

    values: np.ndarray
    variance: np.ndarray
    design_effect: float = 1.0
    """How many times dependence among the rows raises the variance of their sums."""

    @cached_property
    def floor(self) -> np.ndarray:
        """Added to a sum's variance, it keeps one rare event from looking like a pattern."""
        squares = self.values**2
        floor: np.ndarray = (squares**2).sum(axis=0) / (2 * squares.sum(axis=0) + 1e-30) + 1e-30
        return floor

    @cached_property
    def side_by_side(self) -> np.ndarray:
        return np.hstack([self.values, self.variance], dtype=np.float32)

    def times(self, factors: np.ndarray) -> Residuals:
        """Return each output multiplied by each of (rows, factors) columns."""
        values, variance = (
            (each[:, :, None] * factor[:, None]).reshape(len(each), -1)
            for each, factor in ((self.values, factors), (self.variance, factors**2))
        )
        return Residuals(values, variance, self.design_effect)

    def chi_square(self, sums: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """Return the statistic of sums of residuals, over the outputs on their last axis."""
        statistic: np.ndarray = (sums**2 / (variances + self.floor)).sum(axis=-1)
        return np.asarray(statistic / self.design_effect)

    def z_score(self, statistic: float, freedom: int) -> float:
        """Put chi-square statistics of any size on one scale."""
        if (freedom := freedom * self.values.shape[1]) == 1:
            return float(statistic**0.5)
        return float(chi_square_z(statistic, freedom, freedom))


def reward_residuals(
    fraction: np.ndarray, predicted: np.ndarray, weight: np.ndarray | float = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    """Return a reward model's residuals and their variances, each as one column."""
    residual, variance = weight * (fraction - predicted), weight * predicted * (1 - predicted)
    if (fraction % 1).any():  # a heavy tail would drown the tests
        residual = residual.clip(*np.quantile(residual, [0.01, 0.99]))
        residual -= residual.mean()
    variance = variance * (residual @ residual) / (variance.sum() + 1e-30)
    return residual[:, None], variance[:, None]


@dataclass(frozen=True, eq=False)
class Column:
    """A variable on the rows of a search, with what every round of it reuses."""

    variable: Variable
    contexts: np.ndarray

    def candidates(self, residuals: Residuals) -> Iterator[tuple[float, Term]]:
        """Yield a step, a curve and, for whole numbers, their levels, each with its z-score."""
        variable = self.variable
        if not self.is_continuous:  # the model has its indicators
            return
        binned = self._binned(residuals)
        yield self._best_step(residuals, binned, beside_slope=True)
        sums, variances = self._curve.T @ binned[0], self._curve.T**2 @ binned[1]
        statistic = residuals.chi_square(sums, variances).sum()
        yield residuals.z_score(statistic, len(sums)), curve_term(variable)
        if variable.codes is not None and (count := variable.n_levels) > 2:
            total = partial(np.bincount, variable.codes[self.contexts], minlength=count)
            sums, variances = (
                np.column_stack([total(weights=output)[:count] for output in each.T])
                for each in (residuals.values, residuals.variance)
            )
            statistic = residuals.chi_square(sums, variances).sum()
            yield residuals.z_score(statistic, count - 1), levels_term(variable, count)

    def best_step(self, residuals: Residuals, beside_slope: bool = True) -> tuple[float, Term]:
        """Test every threshold at once, beside a constant and, if asked, the column's slope."""
        return self._best_step(residuals, self._binned(residuals), beside_slope)

    def _best_step(
        self, residuals: Residuals, binned: list[np.ndarray], beside_slope: bool
    ) -> tuple[float, Term]:
        """Test between the bins first, and between all rows only if that shows something."""

        def best(sums: list[np.ndarray], rank: np.ndarray, ends: np.ndarray) -> tuple[float, int]:
            slope = normal_score(rank) if beside_slope else None
            statistics = _step_statistics(residuals, sums[0], sums[1], slope)
            place = statistics[ends].argmax()
            return residuals.z_score(statistics[ends[place]], 1) - CUT_PENALTY, int(place)

        z, place = best(binned, self._bin_ranks, np.arange(len(self._bin_ends)))
        end = self._bin_ends[place]
        if z > THRESHOLD - 1:
            by_row = [each[self._order] for each in (residuals.values, residuals.variance)]
            z, place = best(by_row, self.variable.rank(self.contexts[self._order]), self._cuts)
            end = self._cuts[place]
        return z, step_term(self.variable, self._sorted[end : end + 2].mean())

    def _binned(self, residuals: Residuals) -> list[np.ndarray]:
        """Return the sums of the residuals, and of their variances, in each bin."""
        return np.hsplit(self._bins @ residuals.side_by_side, 2)

    @cached_property
    def factors(self) -> list[tuple[Term, np.ndarray]]:
        """The terms by which it takes part in products, with their values."""
        variable = self.variable
        if not variable.is_numeric:
            terms = [levels_term(variable, min(variable.n_levels, MAX_CROSSED_LEVELS))]
        elif len(self._cuts):
            middle = self._cuts[np.abs(self._cuts - len(self.contexts) / 2).argmin()]
            terms = [step_term(variable, self._sorted[middle]), smooth_term(variable)][
                : len(self._cuts)
            ]
            if 2 < variable.n_levels <= MAX_CROSSED_LEVELS:
                terms.append(levels_term(variable, variable.n_levels))
        else:
            terms = []
        return [(term, term.values(self.contexts)) for term in terms if term.width]

    @property
    def is_continuous(self) -> bool:
        return self.variable.is_numeric and len(self._cuts) > 1

    @cached_property
    def _order(self) -> np.ndarray:
        return np.argsort(self._values)

    @cached_property
    def _values(self) -> np.ndarray:
        """A gap is the lowest value, since it is above no threshold."""
        values = self.variable.values[self.contexts]
        return np.where(np.isnan(values), -1e300, values)

    @cached_property
    def _sorted(self) -> np.ndarray:
        return self._values.take(self._order)

    @cached_property
    def _cuts(self) -> np.ndarray:
        """The places in the sorted rows after which the value rises."""
        return np.flatnonzero(np.diff(self._sorted) > 0)

    @cached_property
    def _bin_ends(self) -> np.ndarray:
        """Some of the cuts, which divide the rows into bins of about one size."""
        evenly = np.linspace(0, len(self.contexts), BINS + 1)[1:-1]
        return np.unique(
            self._cuts[np.searchsorted(self._cuts, evenly).clip(max=len(self._cuts) - 1)]
        )

    @cached_property
    def _bins(self) -> sparse.csr_array:
        """A (bins, rows) array that marks each bin's rows."""
        starts = np.concatenate([[0], self._bin_ends + 1, [len(self.contexts)]])
        return sparse.csr_array((np.ones(len(self.contexts), np.float32), self._order, starts))

    @cached_property
    def _bin_ranks(self) -> np.ndarray:
        starts = self._bins.indptr
        return np.asarray((starts[:-1] + starts[1:]) / (2 * starts[-1]))

    @cached_property
    def _curve(self) -> np.ndarray:
        return polynomials(self._bin_ranks, DEGREE)[:, 1:]


def _step_statistics(
    residuals: Residuals, values: np.ndarray, variance: np.ndarray, slope: np.ndarray | None
) -> np.ndarray:
    """Return the statistic of a step after each of some sorted sums, beside what the model has."""
    values, variance = values.astype(float), variance.astype(float) + 1e-12
    sums, variances, known = values.cumsum(axis=0), variance.cumsum(axis=0), [np.ones((1, 1))]
    if slope is not None:
        known.append(slope[:, None] - slope @ variance / variance.sum(axis=0))
    for feature in known:
        shared = (feature * variance).cumsum(axis=0)
        share = shared / ((feature**2 * variance).sum(axis=0) + 1e-30)
        sums, variances = sums - share * (feature * values).sum(axis=0), variances - share * shared
    return residuals.chi_square(sums, np.maximum(variances, 0))


def pair_tests(
    factors: Iterable[tuple[Term, np.ndarray]], residuals: Residuals
) -> Iterator[tuple[float, Term, Term]]:
    """Test the products of all pairs of terms, by one matrix product an output."""
    kept, room = {}, (PAIR_WORK / residuals.values.size) ** 0.5
    for term, values in factors:
        if term.key not in kept and term.width <= room:
            kept[term.key], room = (term, values), room - term.width
    if len(kept) < 2:
        return
    terms, parts = zip(*kept.values(), strict=True)
    features = np.vstack([x.T for x in parts], dtype=np.float32).T
    features = np.asfortranarray(features - features.mean(axis=0))
    sums, variances = (
        np.stack([pair_sums(x, output) for output in each.T.astype(np.float32, "C")], axis=-1)
        for x, each in ((features, residuals.values), (features**2, residuals.variance))
    )
    starts = np.cumsum([0, *(term.width for term in terms[:-1])])
    statistics = residuals.chi_square(sums, variances)
    statistics = np.add.reduceat(np.add.reduceat(statistics, starts, axis=0), starts, axis=1)
    threshold = max(THRESHOLD, np.sqrt(4 * np.log(len(terms))))
    for i, j in np.argwhere(np.triu(statistics > threshold**2, 1)):
        if (first := terms[i]).variables.isdisjoint((second := terms[j]).variables):
            z = residuals.z_score(statistics[i, j], first.width * second.width)
            if z > threshold:
                yield z, first, second
