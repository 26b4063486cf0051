"""The two decorators that add estimators, and the registries that they fill."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from inspect import getdoc
from typing import Any, Literal, TypeVar, get_args

import numpy as np

from opebench.core.errors import InputError, unknown
from opebench.core.registry import Registry
from opebench.core.sample import Sample, Source
from opebench.core.settings import Setting, settings_of
from opebench.estimators.estimate import FORMS, Estimate, Form
from opebench.estimators.needs import NEEDS
from opebench.estimators.tuning import SELECTORS

F = TypeVar("F", bound=Callable[..., Any])

Grid = Mapping[str, Iterable[Any] | Callable[[Sample], Iterable[Any]]]
"""The values to try for each parameter, or a function of the sample that gives them."""

Pin = Source | Literal["none"]


@dataclass(frozen=True)
class Estimator:
    """A registered function, with all that was declared about it."""

    name: str
    function: Callable[..., Any]
    params: Mapping[str, Setting]
    doc: str
    source: str
    grid: Grid = field(default_factory=dict)
    tune: str | None = None
    """The selector to use unless another is asked for."""

    propensities: Pin | None = None
    needs: tuple[str, ...] = ()
    max_cells: float = np.inf
    """The most rows × actions that it can take."""

    form: Form | None = None
    """For a weight rule, what turns its weights into an estimate."""

    network: str | None = None
    """For a learner, the only policy that it trains."""

    def __call__(self, sample: Sample, **params: Any) -> Estimate:
        if self.form is not None:
            return self.form(sample, self.weights(sample, **params))
        result = self.function(sample, **params)
        if isinstance(result, Estimate):
            return result
        if result is not None and np.shape(result) == ():
            return Estimate(float(result))
        return Estimate.of_terms(_per_row(result, sample, "a number, or one term a row"))

    def weights(self, sample: Sample, **params: Any) -> np.ndarray:
        return _per_row(self.function(sample, **params), sample, "one weight a row")


ESTIMATORS: Registry[Estimator] = Registry("estimator")
RULES: Registry[Estimator] = Registry("weight rule")


def estimator(
    name: str,
    *,
    grid: Grid | None = None,
    tune: str | None = None,
    propensities: Pin | None = None,
    needs: Iterable[str] = (),
    source: str = "",
) -> Callable[[F], F]:
    """Register a function from a `Sample` to the value, or to one term a row whose mean it is.

    Terms give the estimate a standard error, and a ``grid`` needs them.

    Args:
        name: What to call it. Case is ignored.
        grid: The values to choose each parameter from, on each log, when it is not given.
        tune: The selector that chooses, unless the user names another.
        propensities: Pins where ``sample.propensity`` comes from, or says that "none" are used.
        needs: Keys of `NEEDS`. A log that does not meet them is refused before any fit.
        source: The paper that the method comes from.
    """
    declare = declaration(name, grid, tune, propensities, needs, source)

    def register(function: F) -> F:
        ESTIMATORS.add({name: declare(function)}, _owner(function))
        return function

    return register


def weight_rule(
    name: str,
    *,
    grid: Grid | None = None,
    tune: str | None = None,
    propensities: Source | None = None,
    needs: Iterable[str] = (),
    source: str = "",
) -> Callable[[F], F]:
    """Register a function from a `Sample` to one weight a row.

    It gives the estimators NAME, sn-NAME, dr-NAME and sndr-NAME. The arguments are `estimator`'s.
    """
    declare = declaration(name, grid, tune, propensities, needs, source)

    def register(function: F) -> F:
        rule = declare(function)
        forms = {
            prefix + rule.name: replace(
                rule,
                name=prefix + rule.name,
                form=form,
                needs=(*rule.needs, "reward-model") if "dr" in prefix else rule.needs,
            )
            for prefix, form in FORMS.items()
        }
        ESTIMATORS.add(forms, _owner(function))
        RULES.add({name: forms[rule.name]}, _owner(function))
        return function

    return register


def alias(name: str, of: str, source: str) -> None:
    """Give an estimator the name that the literature knows it by."""
    known = ESTIMATORS[of]
    doc = f"{getdoc(known.form)}, where {known.doc.splitlines()[0]} Also called {of}."
    ESTIMATORS.add({name: replace(known, name=name, source=source, doc=doc)}, __name__)


def declaration(
    name: str,
    grid: Grid | None,
    tune: str | None,
    propensities: Pin | None,
    needs: Iterable[str],
    source: str,
) -> Callable[[Callable[..., Any]], Estimator]:
    """Check what a decorator was told, and return what attaches it to a function."""
    if not isinstance(name, str):
        raise InputError('give the method a name, as in @weight_rule("soft_cap")')
    needs = (needs,) if isinstance(needs, str) else tuple(needs)
    declared: list[tuple[str, str | None, Collection[str]]] = [
        *(("need", need, NEEDS) for need in needs),
        ("selector", tune, SELECTORS),
        ("source of propensities", propensities, ["none", *get_args(Source)]),
    ]
    for kind, given, known in declared:
        if given is not None and given not in known:
            raise unknown(kind, given, known)
    for key, each in (grid or {}).items():
        if isinstance(each, str) or not (callable(each) or isinstance(each, Iterable)):
            raise InputError(f"the grid of {name} needs a list of values for {key}")
    axes = {key: each if callable(each) else tuple(each) for key, each in (grid or {}).items()}

    def declare(function: Callable[..., Any]) -> Estimator:
        params = settings_of(function, skip=1)
        for key, values in axes.items():
            if key not in params:
                raise unknown(f"parameter of {name}", key, params)
            if not values:
                raise InputError(f"the grid of {name} has no values for {key}")
        doc = getdoc(function) or ""
        return Estimator(
            name.lower(), function, params, doc, source, axes, tune, propensities, needs
        )

    return declare


def _owner(function: Callable[..., Any]) -> str:
    return _owner(function.func) if isinstance(function, partial) else function.__module__


def _per_row(result: Any, sample: Sample, expected: str) -> np.ndarray:
    if np.shape(result) != (sample.n,):
        found = "None" if result is None else f"shape {np.shape(result)}"
        raise ValueError(f"it returned {found} for {sample.n} rows, but must return {expected}")
    return np.asarray(result, dtype=np.float64)
