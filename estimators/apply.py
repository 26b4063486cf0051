"""From a request such as ``uips:gamma=2`` to its estimate, tuned on the sample."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from opebench.core.errors import InputError, unknown
from opebench.core.log import Log
from opebench.core.method import Method, Request, parse_requests
from opebench.core.sample import Sample
from opebench.core.settings import Setting
from opebench.estimators.estimate import Estimate, weighted
from opebench.estimators.obp_adapter import adapt
from opebench.estimators.registry import ESTIMATORS
from opebench.estimators.tuning import SELECTORS

ORACLE = "oracle"
"""Tuning against the true value. The runner does it, from every candidate's estimates."""
_OPTIONS = {"tune": Setting("tune", str, None)}


def parse_estimator(given: Any) -> Request:
    """Resolve one request, or one of obp's estimator objects."""
    if hasattr(given, "estimate_policy_value"):
        return Request((adapted := adapt(given)).name, adapted)
    if not isinstance(given, str):
        raise InputError(f"{given!r} is not the name of an estimator")
    request = Request.parse(given, ESTIMATORS.__getitem__, _OPTIONS)
    if (asked := request.options.get("tune")) not in (None, ORACLE, *SELECTORS):
        raise unknown("selector", str(asked), [*SELECTORS, ORACLE])
    if asked and selector_of(request) is None:
        raise InputError(f"{given} has no parameter left to tune")
    return request


def parse_estimators(given: Any) -> list[Request]:
    """Resolve a list of requests and obp's estimator objects, or one text with commas."""
    return parse_requests(given, parse_estimator, "estimator")


def check_methods(
    methods: Iterable[Request], sample: Sample, where: str, rows: int | None = None
) -> None:
    """Refuse a method that cannot run on a sample, as `Request.check` does.

    If the log is not of single actions, the message names the estimators that can.
    """
    for method in methods:
        try:
            method.check(sample, where, rows)
        except InputError as error:
            if type(sample.log) is Log or method.method.kind != "estimator":
                raise
            able = (
                x for x in able_estimators(sample, rows) if ESTIMATORS[x].form in (None, weighted)
            )
            raise InputError(f"{error}. These can: {', '.join(able)}") from None


def able_estimators(sample: Sample, rows: int | None = None) -> list[str]:
    """Name the estimators that can run on a sample. ``rows`` is as in `Request.check`."""
    return [x for x in ESTIMATORS if Request(x, ESTIMATORS[x]).obstacle(sample, rows) is None]


def selector_of(request: Request) -> str | None:
    """Name what chooses the parameters that were not given, or None if none are left."""
    method = request.method
    if set(method.grid) <= set(request.params):
        return None
    return str(request.options.get("tune") or method.tune or ("balance" if method.form else "ocv"))


def grid_points(request: Request, sample: Sample) -> list[dict[str, Any]]:
    """List every combination of the parameters that are left to choose."""
    axes = request.axes(sample)
    return [dict(zip(axes, point, strict=True)) for point in product(*axes.values())]


def estimate(request: Request, sample: Sample) -> Estimate:
    """Tune an estimator on the sample, and return its estimate."""
    found = tuned_terms(request, sample).by_weight(sample.log.weight).by_decision(sample.log)
    if not np.isfinite(found.value):
        raise ValueError(f"it returned {found.value}")
    return found


def estimate_at(request: Request, sample: Sample, point: Mapping[str, Any]) -> Estimate:
    """Return the estimate at one point of the grid."""
    return _by_row(request, sample, point).by_weight(sample.log.weight).by_decision(sample.log)


def tuned_terms(request: Request, sample: Sample) -> Estimate:
    """Tune an estimator, and return its estimate as it gives it, for another one to return.

    The rows' own weights and the decisions are not applied yet.
    """
    chosen: dict[str, Any] = {}
    if (selector := selector_of(request)) is not None:
        points = grid_points(request, sample)
        candidates = (_by_row(request, sample, x).by_weight(sample.log.weight) for x in points)
        chosen = points[SELECTORS[selector](request.view(sample), candidates)]
    found = _by_row(request, sample, chosen)
    return replace(found, chosen={**chosen, **found.chosen})


def rule_weights(rule: Method, sample: Sample, **params: Any) -> np.ndarray:
    """Return a weight rule's weight for each row."""
    return _one_a_row(rule.function(sample, **params), sample, "one weight a row")


def _by_row(request: Request, sample: Sample, point: Mapping[str, Any]) -> Estimate:
    method, view = request.method, request.view(sample)
    if method.form is not None:
        result = method.form(view, rule_weights(method, view, **request.params, **point))
    else:
        result = request(view, **point)
    if isinstance(result, Estimate):
        return result
    if result is not None and np.shape(result) == ():
        return Estimate(float(result))
    return Estimate.of_terms(_one_a_row(result, sample, "a number, or one term a row"))


def _one_a_row(result: Any, sample: Sample, expected: str) -> np.ndarray:
    if np.shape(result) != (sample.n,):
        found = "None" if result is None else f"shape {np.shape(result)}"
        raise ValueError(f"it returned {found} for {sample.n} rows, but must return {expected}")
    return np.asarray(result, dtype=np.float64)
