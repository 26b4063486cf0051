"""The features that a linear model may be given besides its columns."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np

from opebench.core.blocks import Index
from opebench.models import transforms
from opebench.models.variables import Variable

DEGREE = 5

type Features = Callable[[Index], np.ndarray]
"""A function from some contexts to their (contexts, width) features."""


@dataclass(frozen=True, eq=False)
class Term:
    """A few features that join a model together."""

    key: Hashable
    variables: frozenset[Variable]
    values: Features
    width: int = 1
    factors: tuple[Term, ...] = ()
    """The terms of which it is the product."""
    parts: tuple[Term, ...] = ()
    """The terms whose features it sets side by side."""
    cut: float | None = None
    """For a step, its threshold."""


def levels_term(variable: Variable, count: int) -> Term:
    """Return the indicators of a variable's ``count`` commonest levels."""

    def values(contexts: Index) -> np.ndarray:
        assert variable.codes is not None
        return transforms.indicators(variable.codes[contexts], np.arange(count))

    return Term((variable, "levels", count), frozenset([variable]), values, count)


def smooth_term(variable: Variable) -> Term:
    """Return a variable's normal score."""
    return Term(
        (variable, "smooth"), frozenset([variable]), lambda x: variable.normal_score(x)[:, None]
    )


def step_term(variable: Variable, cut: float) -> Term:
    """Return 1 above a threshold, and -1 elsewhere."""

    def values(contexts: Index) -> np.ndarray:
        return transforms.step(variable.values[contexts], cut)

    return Term((variable, "step", cut), frozenset([variable]), values, cut=cut)


def curve_term(variable: Variable) -> Term:
    """Return orthogonal polynomials of a variable's rank."""

    def values(contexts: Index) -> np.ndarray:
        return transforms.polynomials(variable.rank(contexts), DEGREE)

    return Term((variable, "curve"), frozenset([variable]), values, DEGREE)


def product_term(*terms: Term) -> Term:
    """Return the products of one feature from each term."""
    factors = tuple(factor for term in terms for factor in term.factors or [term])

    def values(contexts: Index) -> np.ndarray:
        return transforms.products([factor.values(contexts) for factor in factors])

    key = frozenset(factor.key for factor in factors)
    variables = frozenset(each for factor in factors for each in factor.variables)
    return Term(key, variables, values, math.prod(factor.width for factor in factors), factors)
