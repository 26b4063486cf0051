"""The decorators that add estimators, and the registries that they fill."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from inspect import getdoc
from typing import Any

from opebench.core.errors import unknown
from opebench.core.method import Grid, Method, Pin
from opebench.core.registry import Registry, module_of
from opebench.core.sample import Source
from opebench.estimators.estimate import FORMS
from opebench.estimators.tuning import SELECTORS

ESTIMATORS: Registry[Method] = Registry("estimator")
RULES: Registry[Method] = Registry("weight rule")


def estimator[F: Callable[..., Any]](
    name: str,
    *,
    grid: Grid | None = None,
    tune: str | None = None,
    propensities: Pin | None = None,
    needs: Iterable[str] = (),
    source: str = "",
) -> Callable[[F], F]:
    """Register an estimator of a policy's value.

    The decorated function takes a `Sample` and its own parameters. It returns the value, or one
    term per row whose mean is the value. Terms give it a standard error, and a ``grid`` needs them.

    Args:
        name: What to call it. Case is ignored.
        grid: For each parameter, the values to choose from on each log when it is not given, or a
            function of the sample that returns them.
        tune: The selector that chooses, unless the user names another.
        propensities: Pins where ``sample.propensity`` comes from, or says that "none" are used.
        needs: Any of "context", "embedding", "clusters", "all-propensities", "all-target-probs"
            and "reward-model". A log that lacks them is refused before anything is fitted.
        source: The paper that the method comes from.

    Returns:
        A decorator, which leaves the function as it is.
    """
    record = _recorder(name, tune, grid=grid, propensities=propensities, needs=needs, source=source)
    return ESTIMATORS.register(name, record, '@estimator("mine")')


def weight_rule[F: Callable[..., Any]](
    name: str,
    *,
    grid: Grid | None = None,
    tune: str | None = None,
    propensities: Source | None = None,
    needs: Iterable[str] = (),
    source: str = "",
) -> Callable[[F], F]:
    """Register a weight rule: a function from a `Sample` and its parameters to one weight per row.

    It gives the estimators NAME, sn-NAME, dr-NAME and sndr-NAME, and the learner NAME. The
    arguments and the result are those of `estimator`.
    """
    record = _recorder(name, tune, grid=grid, propensities=propensities, needs=needs, source=source)

    def with_forms(function: F) -> Method:
        rule = record(function)
        forms = {
            prefix + rule.name: replace(
                rule,
                name=prefix + rule.name,
                form=form,
                needs=(*rule.needs, "reward-model") if "dr" in prefix else rule.needs,
            )
            for prefix, form in FORMS.items()
        }
        ESTIMATORS.add(forms, module_of(function))
        return forms[rule.name]

    return RULES.register(name, with_forms, '@weight_rule("soft_cap")')


def alias(name: str, of: str, source: str) -> None:
    """Give an estimator the name that the literature knows it by."""
    known = ESTIMATORS[of]
    doc = f"{getdoc(known.form)}, where {known.doc.splitlines()[0]} Also called {of}."
    ESTIMATORS.add({name: replace(known, name=name, source=source, doc=doc)}, __name__)


def _recorder(name: str, tune: str | None, **declared: Any) -> Callable[..., Method]:
    if tune is not None and tune not in SELECTORS:
        raise unknown("selector", tune, SELECTORS)
    return partial(Method.of, "estimator", name, tune=tune, **declared)
