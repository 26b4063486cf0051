"""A search for the features that a linear model lacks: thresholds, curves, codes and products.

It works as MARS does (Friedman 1991). Each round fits the model, tests many candidate terms
against its residuals, and adds the clearest. Trees alone miss an interaction whose columns show no
effect by themselves, and early stopping leaves them short of a sharp threshold's full height.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import combinations, combinations_with_replacement
from typing import NamedTuple

import numpy as np

from opebench.core.blocks import Index
from opebench.models.cutoff import fit_cutoff
from opebench.models.score_tests import THRESHOLD, Column, Residuals, pair_tests
from opebench.models.terms import Features, Term, product_term
from opebench.models.threads import in_threads
from opebench.models.variables import Variable

ROUNDS, TERMS_A_ROUND = 5, 6
MAX_CROSSED_WIDTH, MAX_IN_TRIPLES = 12, 10
MAX_RECUT_OUTPUTS = 128
MIN_THREADED_ROWS = 20_000
MAX_SCORE_FEATURES, MAX_IN_QUADRATIC = 16, 5


class Fit(NamedTuple):
    """A model on the rows of a search."""

    residuals: Sequence[Residuals]
    outcomes: np.ndarray
    """The (rows, outputs) values of which the first residuals are left over."""


def search_terms(
    variables: Sequence[Variable] | Sequence[Column],
    linear: Features,
    contexts: np.ndarray,
    fit: Callable[[Sequence[Term]], Fit],
    max_width: int,
    known: Sequence[Term] = (),
) -> list[Term]:
    """Return the ``known`` terms and those that a model needs besides.

    Args:
        variables: The columns. Searches on the same rows may share them as `Column`s.
        linear: The model's features without any term. The first is a constant.
        contexts: The context of each row that the model is fitted to.
        fit: It fits the model with some terms.
        max_width: The most features that the terms may have together.
    """
    terms = {term.key: term for term in known}
    columns = [x if isinstance(x, Column) else Column(x, contexts) for x in variables]
    for _ in range(ROUNDS if variables else 0):
        fitted = fit(current := list(terms.values()))
        tested = [
            x for each in fitted.residuals for x in _candidates(columns, current, contexts, each)
        ]
        # Fitting a cut-off takes long, so it is done only if nothing else is clearer.
        bar = max([THRESHOLD, *(0.8 * z for z, _ in tested)])
        for features in [linear, *_quadratic(columns, current)]:
            tested += _cutoffs(features, fitted, contexts, bar)
        added: dict[frozenset[Variable], Term] = {}
        room = max_width - sum(term.width for term in terms.values())
        for _, term in sorted(tested, key=lambda each: -each[0]):
            # A term on more of the same columns may only be an echo of one that was just added.
            is_new = term.key not in terms and not any(x <= term.variables for x in added)
            if is_new and term.width <= room and len(added) < TERMS_A_ROUND:
                added[term.variables], room = term, room - term.width
        if not added:
            break
        terms |= {term.key: term for term in added.values()}
    return list(terms.values())


def _candidates(
    columns: Sequence[Column], terms: Sequence[Term], contexts: np.ndarray, residuals: Residuals
) -> Iterator[tuple[float, Term]]:
    """Yield the terms that the residuals call for, each with its z-score."""
    least = 2 if len(contexts) >= MIN_THREADED_ROWS else math.inf
    found = in_threads(lambda column: list(column.candidates(residuals)), columns, least)
    singles = dict(zip(columns, found, strict=True))
    yield from (each for own in singles.values() for each in own if each[0] > THRESHOLD)

    known = (part for term in terms for part in term.parts or [term])
    factors = [(x, x.values(contexts)) for x in known if x.width <= MAX_CROSSED_WIDTH]
    ranked = sorted(columns, key=lambda x: -max((z for z, _ in singles[x]), default=np.inf))
    own = [factor for column in ranked for factor in column.factors]
    # Products of two halves, as factors, let three columns interact though no two of them do.
    halves = [
        column.factors[0] for column in ranked if column.factors and column.variable.is_numeric
    ]
    halves = halves[: MAX_IN_TRIPLES if residuals.values.shape[1] <= 3 else 0]
    doubles = [(product_term(a, b), x * y) for (a, x), (b, y) in combinations(halves, 2)]
    factors += sorted(own, key=lambda each: each[0].width > MAX_CROSSED_WIDTH) + doubles

    continuous = {frozenset([x.variable]): x for x in columns if x.is_continuous}

    def placed(test: tuple[float, Term, Term]) -> tuple[float, Term]:
        z, product = test[0], product_term(*test[1:])
        movable = [x for x in product.factors if x.width == 1 and x.variables in continuous]
        if movable and product.width * residuals.values.shape[1] <= MAX_RECUT_OUTPUTS:
            better, recut = _recut(product, continuous, contexts, residuals)
            if all(factor.cut is not None for factor in movable):  # it was only a first guess
                return z, recut
            if better > z:
                return better, recut
        return z, product

    clearest = sorted(pair_tests(factors, residuals), key=lambda x: -x[0])[:TERMS_A_ROUND]
    yield from in_threads(placed, clearest, least)


def _quadratic(columns: Sequence[Column], terms: Sequence[Term]) -> Iterator[Features]:
    """Yield a second-order expansion of the columns that have needed terms, if they are few."""
    involved = {variable for term in terms for variable in term.variables}
    used = [x.variable for x in columns if x.is_continuous and x.variable in involved]

    def features(contexts: Index) -> np.ndarray:
        scores = [each.normal_score(contexts) for each in used]
        pairs = combinations_with_replacement([np.ones_like(scores[0]), *scores], 2)
        return np.column_stack([first * second for first, second in pairs])

    if 2 <= len(used) <= MAX_IN_QUADRATIC:
        yield features


def _cutoffs(
    features: Features, fitted: Fit, contexts: np.ndarray, bar: float
) -> Iterator[tuple[float, Term]]:
    """Yield a step on the best linear score of each outcome, where the residuals show one."""
    residuals, rows = fitted.residuals[0], features(contexts)
    gram = rows.T @ rows + np.eye(rows.shape[1])
    slopes = np.linalg.solve(gram, rows.T @ fitted.outcomes[:, :3].astype(np.float32))[1:]
    for output, sizes in enumerate(np.abs(slopes.T) * rows[:, 1:].std(axis=0)):
        used = np.argsort(-sizes)[
            : min(MAX_SCORE_FEATURES, (sizes > sizes.max(initial=0) / 20).sum())
        ]
        score = rows[:, used + 1] @ slopes[used, output]
        column = Column(Variable("score", score), np.arange(len(score)))
        if len(used) < 2 or not column.is_continuous:
            continue
        own = [each[:, [output]] for each in (residuals.values, residuals.variance)]
        z, step = column.best_step(Residuals(own[0], own[1], residuals.design_effect))
        if z > bar:
            cut = score[step.values(slice(None))[:, 0] > 0].min()
            start, used = (
                np.append(slopes[used, output], -cut) * 2 / score.std(),
                np.append(used + 1, 0),
            )
            weights = fit_cutoff(rows[:, used], fitted.outcomes[:, output], start)
            values = partial(_soft_step, features, used, weights.astype(np.float32))
            key = "cut-off", rows.shape[1], fitted.outcomes[:, output].sum()
            yield z, Term(key, frozenset([column.variable]), values)


def _soft_step(
    features: Features, used: np.ndarray, weights: np.ndarray, contexts: Index
) -> np.ndarray:
    step: np.ndarray = np.tanh(features(contexts)[:, used] @ weights[:, None])
    return step


def _is_code(term: Term) -> bool:
    """Say whether a term holds the levels of whole numbers, which the model lacks at first."""
    return all(each.is_numeric for each in term.variables)


def _recut(
    product: Term,
    continuous: dict[frozenset[Variable], Column],
    contexts: np.ndarray,
    residuals: Residuals,
) -> tuple[float, Term]:
    """Move each factor of a product in turn to the threshold that suits the others."""
    factors, z = list(product.factors), 0.0
    passes = 3 if sum(factor.width == 1 for factor in factors) > 1 else 1
    for k in [*range(len(factors))] * passes:
        if factors[k].width == 1 and (column := continuous.get(factors[k].variables)):
            others = product_term(*factors[:k], *factors[k + 1 :]).values(contexts)
            z, factors[k] = column.best_step(residuals.times(others - others.mean(axis=0)), False)

    # The steps are not centred, so the product needs each of them beside it.
    product = product_term(*factors)
    parts = [product, *(x for x in factors if x.width == 1 or _is_code(x))]

    def values(some: Index) -> np.ndarray:
        return np.hstack([part.values(some) for part in parts])

    width = sum(part.width for part in parts)
    return z, Term(product.key, product.variables, values, width, parts=tuple(parts))
