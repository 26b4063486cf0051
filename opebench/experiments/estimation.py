"""Applying a method to one sample. `run` and `evaluate` both score estimators with this code."""

from collections.abc import Iterable

import numpy as np

from opebench.core.method import Request
from opebench.core.sample import Sample
from opebench.estimators import apply
from opebench.experiments.outcomes import (
    EstimatorOutcome,
    IntervalOutcome,
    MethodId,
    Outcome,
    error_text,
)
from opebench.experiments.runner import method_id


def outcomes_of(methods: Iterable[Request], sample: Sample) -> dict[MethodId, Outcome]:
    """Apply each estimator and interval method."""
    return {
        method_id(method): interval_outcome(method, sample)
        if method.method.kind == "interval"
        else estimator_outcome(method, sample)
        for method in methods
    }


def estimator_outcome(
    method: Request, sample: Sample, fatal: tuple[type[Exception], ...] = ()
) -> EstimatorOutcome:
    """Apply an estimator. If it fails, the outcome says why, unless the error is ``fatal``."""
    source, tuning = method.propensities(sample.source), apply.selector_of(method)
    try:
        if tuning == apply.ORACLE:
            grid = apply.grid_points(method, sample)
            values = [apply.estimate_at(method, sample, point).value for point in grid]
            if not np.isfinite(values).any():
                raise ValueError(f"it returned {values[0]}")
            return EstimatorOutcome(
                propensities=source, tuning=tuning, grid=grid, candidates=values
            )
        estimate = apply.estimate(method, sample)
        return EstimatorOutcome(
            propensities=source,
            tuning=tuning,
            value=estimate.value,
            se=estimate.standard_error(sample.group),
            chosen=dict(estimate.chosen),
        )
    except fatal:
        raise
    except Exception as error:  # one estimator's fault must not cost the others their rows
        return EstimatorOutcome(propensities=source, tuning=tuning, error=error_text(error))


def interval_outcome(method: Request, sample: Sample) -> IntervalOutcome:
    """Apply an interval method. If it fails, the outcome says why."""
    try:
        lower, upper = method(method.view(sample))
        if not lower <= upper:
            raise ValueError(f"it returned ({lower}, {upper}), but must return (lower, upper)")
        return IntervalOutcome(lower=lower, upper=upper)
    except Exception as error:
        return IntervalOutcome(error=error_text(error))
