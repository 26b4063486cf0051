"""A search for the features that a linear model lacks: thresholds, curves, codes and products.

It works as MARS does (Friedman 1991). Each round fits the model, tests many candidate terms
against its residuals, and adds the clearest. Trees alone miss an interaction whose columns show no
effect by themselves, and early stopping leaves them short of a sharp threshold's full height.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations

import numpy as np
from numpy.polynomial.legendre import legvander

from opebench.core.blocks import Index
from opebench.models.variables import Variable

ROUNDS, TERMS_A_ROUND = 5, 6
THRESHOLD = 3.6
"""The z-score of its test at which a term is added."""
CUT_PENALTY = 0.8
"""What a threshold's z-score gains, under the null, from being the best of all thresholds."""
PAIR_WORK = 2e9
"""The multiplications that one test of all pairs may take. Past it, weak columns are left out."""
MAX_CROSSED_LEVELS = 24


@dataclass(frozen=True, eq=False)
class Term:
    """A few features that join a model together."""

    key: Hashable
    variables: frozenset[Variable]
    values: Callable[[Index], np.ndarray]
    """A function from some contexts to their (contexts, width) features."""
    width: int = 1

    @property
    def freedom(self) -> int:
        """Indicators of levels add up to a constant, which the model has already."""
        return max(1, self.width - 1)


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

    def times(self, factor: np.ndarray) -> Residuals:
        return Residuals(self.values * factor, self.variance * factor**2, self.design_effect)

    def chi_square(self, sums: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """Return the statistic of sums of residuals, over the outputs on their last axis."""
        statistic: np.ndarray = (sums**2 / (variances + self.floor)).sum(axis=-1)
        return np.divide(statistic, self.design_effect)

    def z_score(self, statistic: float, freedom: int) -> float:
        """Put chi-square statistics of any size on one scale (Wilson and Hilferty 1931)."""
        if (freedom := freedom * self.values.shape[1]) == 1:
            return float(statistic**0.5)
        spread = 2 / (9 * freedom)
        return float(((statistic / freedom) ** (1 / 3) - 1 + spread) / spread**0.5)


def search_terms(
    variables: Sequence[Variable],
    contexts: np.ndarray,
    fit: Callable[[Sequence[Term]], Sequence[Residuals]],
    max_width: int,
    known: Sequence[Term] = (),
) -> list[Term]:
    """Return the ``known`` terms and those that a model needs besides.

    Args:
        contexts: The context of each row that the model is fitted to.
        fit: It fits the model with some terms, and returns the residuals to test.
        max_width: The most features that the terms may have together.
    """
    terms = {term.key: term for term in known}
    columns = [_Column(variable, contexts) for variable in variables]
    for _ in range(ROUNDS if variables else 0):
        tested = [
            candidate
            for residuals in fit(list(terms.values()))
            for candidate in _candidates(columns, list(terms.values()), contexts, residuals)
        ]
        added: dict[frozenset[Variable], Term] = {}
        room = max_width - sum(term.width for term in terms.values())
        for _, term in sorted(tested, key=lambda each: -each[0]):
            is_new = term.key not in terms and term.variables not in added
            if is_new and term.width <= room and len(added) < TERMS_A_ROUND:
                added[term.variables], room = term, room - term.width
        if not added:
            break
        terms |= {term.key: term for term in added.values()}
    return list(terms.values())


def levels(variable: Variable, count: int) -> Term:
    """Return the indicators of a variable's ``count`` commonest levels."""

    def values(contexts: Index) -> np.ndarray:
        assert variable.codes is not None
        return np.array(variable.codes[contexts, None] == np.arange(count), np.float32)

    return Term((variable, "levels", count), frozenset([variable]), values, count)


def smooth(variable: Variable) -> Term:
    """Return a variable's normal score."""
    return Term(
        (variable, "smooth"), frozenset([variable]), lambda x: variable.normal_score(x)[:, None]
    )


def _step(variable: Variable, cut: float) -> Term:
    def values(contexts: Index) -> np.ndarray:
        return np.where(variable.values[contexts, None] > cut, np.float32(1), np.float32(-1))

    return Term((variable, "step", cut), frozenset([variable]), values)


def _curve(variable: Variable) -> Term:
    def values(contexts: Index) -> np.ndarray:
        polynomials = legvander(2 * variable.rank(contexts) - 1, 5)[:, 1:]
        return np.array(polynomials * np.sqrt(2 * np.arange(1, 6) + 1), np.float32)

    return Term((variable, "curve"), frozenset([variable]), values, 5)


def _product(first: Term, second: Term) -> Term:
    def values(contexts: Index) -> np.ndarray:
        outer: np.ndarray = first.values(contexts)[:, :, None] * second.values(contexts)[:, None]
        return outer.reshape(len(outer), -1)

    key, variables = frozenset([first.key, second.key]), first.variables | second.variables
    return Term(key, variables, values, first.width * second.width)


@dataclass(frozen=True, eq=False)
class _Column:
    """A variable on the rows of a search, with what every round of it reuses."""

    variable: Variable
    contexts: np.ndarray

    def candidates(self, residuals: Residuals) -> Iterator[tuple[float, Term]]:
        variable = self.variable
        if not variable.is_numeric or len(self._cuts) < 2:  # the model has its indicators
            return
        yield self.best_step(residuals)
        sums, variances = self._curve.T @ residuals.values, self._curve.T**2 @ residuals.variance
        yield residuals.z_score(residuals.chi_square(sums, variances).sum(), 4), _curve(variable)
        if variable.codes is not None and (count := variable.n_levels) > 2:
            total = partial(np.bincount, variable.codes[self.contexts], minlength=count)
            sums, variances = (
                np.column_stack([total(weights=output)[:count] for output in each.T])
                for each in (residuals.values, residuals.variance)
            )
            statistic = residuals.chi_square(sums, variances).sum()
            yield residuals.z_score(statistic, count - 1), levels(variable, count)

    def best_step(self, residuals: Residuals, beside_slope: bool = True) -> tuple[float, Term]:
        """Test every threshold at once, beside a constant and, if asked, the column's slope."""
        order, ends = self._order, self._cuts
        values, variance = residuals.values[order], residuals.variance[order] + 1e-12
        sums, variances = values.cumsum(axis=0)[ends], variance.cumsum(axis=0)[ends]
        known = [np.ones((1, 1))]
        if beside_slope:
            known.append(self._score - (self._score * variance).sum(axis=0) / variance.sum(axis=0))
        for feature in known:
            shared, own = (feature * variance).cumsum(axis=0)[ends], feature**2 * variance
            slope = shared / (own.sum(axis=0) + 1e-30)
            sums, variances = (
                sums - slope * (feature * values).sum(axis=0),
                variances - slope * shared,
            )
        statistics = residuals.chi_square(sums, np.maximum(variances, 0))
        end = ends[statistics.argmax()]
        cut = self._sorted[end : end + 2].mean()
        return residuals.z_score(statistics.max(), 1) - CUT_PENALTY, _step(self.variable, cut)

    @cached_property
    def factors(self) -> list[tuple[Term, np.ndarray]]:
        """The terms by which it takes part in products, with their values."""
        variable = self.variable
        if not variable.is_numeric:
            terms = [levels(variable, min(variable.n_levels, MAX_CROSSED_LEVELS))]
        elif len(self._cuts):
            middle = self._cuts[np.abs(self._cuts - len(self.contexts) / 2).argmin()]
            terms = [_step(variable, self._sorted[middle]), smooth(variable)][: len(self._cuts)]
            if 2 < variable.n_levels <= MAX_CROSSED_LEVELS // 2:
                terms.append(levels(variable, variable.n_levels))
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
    def _score(self) -> np.ndarray:
        return self.variable.normal_score(self.contexts[self._order])[:, None]

    @cached_property
    def _curve(self) -> np.ndarray:
        return _curve(self.variable).values(self.contexts)[:, 1:]


def _candidates(
    columns: Sequence[_Column], terms: Sequence[Term], contexts: np.ndarray, residuals: Residuals
) -> Iterator[tuple[float, Term]]:
    """Yield the terms that the residuals call for, each with its z-score."""
    singles = {column: list(column.candidates(residuals)) for column in columns}
    yield from (each for found in singles.values() for each in found if each[0] > THRESHOLD)

    factors = [(x, x.values(contexts)) for x in terms if x.width <= MAX_CROSSED_LEVELS // 2]
    for column in sorted(columns, key=lambda x: -max((z for z, _ in singles[x]), default=np.inf)):
        factors += column.factors
    continuous = {frozenset([x.variable]): x for x in columns if x.is_continuous}
    for z, first, second in sorted(_pairs(factors, residuals), key=lambda x: -x[0])[:TERMS_A_ROUND]:
        yield z, _product(first, second)
        if first.width == second.width == 1:
            for better in _recut(first, second, continuous, contexts, residuals):
                if better[0] > THRESHOLD:
                    yield better


def _pairs(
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
    features = np.hstack([x - x.mean(axis=0) if x.shape[1] == 1 else x for x in parts])
    sums, variances = (
        np.stack([(x.T * output) @ x for output in each.T.astype(np.float32)], axis=-1)
        for x, each in ((features, residuals.values), (features**2, residuals.variance))
    )
    starts = np.cumsum([0, *(term.width for term in terms[:-1])])
    statistics = residuals.chi_square(sums, variances)
    statistics = np.add.reduceat(np.add.reduceat(statistics, starts, axis=0), starts, axis=1)
    threshold = max(THRESHOLD, np.sqrt(4 * np.log(len(terms))))
    for (i, first), (j, second) in combinations(enumerate(terms), 2):
        if statistics[i, j] > threshold**2 and first.variables.isdisjoint(second.variables):
            z = residuals.z_score(statistics[i, j], first.freedom * second.freedom)
            if z > threshold:
                yield z, first, second


def _recut(
    first: Term,
    second: Term,
    continuous: dict[frozenset[Variable], _Column],
    contexts: np.ndarray,
    residuals: Residuals,
) -> Iterator[tuple[float, Term]]:
    """Move each factor of a product in turn to the threshold that suits the other."""
    z = None
    for _ in range(4):
        if (column := continuous.get(first.variables)) is not None:
            other = second.values(contexts)
            z, first = column.best_step(residuals.times(other - other.mean()), beside_slope=False)
        first, second = second, first
    if z is not None:
        product = _product(first, second)

        def values(some: Index) -> np.ndarray:
            return np.hstack([each.values(some) for each in (product, first, second)])

        yield z, Term(product.key, product.variables, values, 3)
