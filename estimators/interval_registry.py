"""The decorator that adds an interval method, whose coverage ``run --intervals`` measures."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from opebench.core.method import Method, Pin
from opebench.estimators.intervals import INTERVALS


def interval[F: Callable[..., Any]](
    name: str, *, propensities: Pin | None = None, needs: Iterable[str] = (), source: str = ""
) -> Callable[[F], F]:
    """Register a confidence interval for a policy's value.

    The decorated function takes a `Sample` and its own parameters, such as ``level=0.95``. It
    returns the pair (lower, upper).

    Args:
        name: What to call it. Case is ignored.
        propensities: Pins where ``sample.propensity`` comes from, or says that "none" are used.
        needs: What it needs of a log, as for `estimator`.
        source: The paper that the method comes from.

    Returns:
        A decorator, which leaves the function as it is.
    """
    record = partial(
        Method.of, "interval", name, propensities=propensities, needs=needs, source=source
    )
    return INTERVALS.register(name, record, '@interval("mine")')
