"""Confidence sequences: intervals that hold at every moment at once, however often one looks."""

from dataclasses import replace

import numpy as np
from scipy import special
lazy from scipy.optimize import brentq

from opebench.core.adaptive import time_order
from opebench.core.sample import Sample
from opebench.estimators.adaptive import AdaptiveEvidence
from opebench.estimators.evidence import Evidence, evidence_of
from opebench.estimators.interval_registry import interval
from opebench.estimators.intervals import Level
from opebench.estimators.limits import Bounds, Limits
from opebench.estimators.score_interval import ScoreInterval, score_interval

TUNED_FOR = 1000
"""The normal mixture's prior, in rows. The sequence is tightest at about eight times as many."""


def _level_of_a_look(units: int, level: float) -> float:
    """Return the level of the interval after so many independent rows, in a sequence of ``level``.

    It is Robbins's (1970) normal mixture boundary, which a standardised sum ever crosses with
    probability at most 1 − ``level``. At 95% it is 3.0 to 3.7 standard errors, from 1,000 rows to
    two million.
    """
    information = units / TUNED_FOR
    square = (1 + 1 / information) * np.log((1 + information) / (1 - level) ** 2)
    return float(min(special.erf(np.sqrt(square / 2)), 1 - 1e-14))


def time_uniform(evidence: Evidence, limits: Limits) -> ScoreInterval:
    """Return the intervals that continue the confidence sequences of the value and the lift."""
    limits = replace(limits, level=_level_of_a_look(evidence.units, limits.level))
    if isinstance(evidence, AdaptiveEvidence):  # the boundary allows for any stopping already
        return ScoreInterval(evidence, limits)
    return score_interval(evidence, limits)


@interval("sequence", source="Robbins 1970; Waudby-Smith et al. 2024")
def sequence(sample: Sample, level: Level = 0.95) -> Bounds:
    """The confidence sequence of `evaluate`: the score interval at a time-uniform boundary."""
    evidence = evidence_of(sample)
    lower, upper = time_uniform(evidence, Limits.of(sample.log, level=level)).value().bounds
    return lower * evidence.rows_per_decision, upper * evidence.rows_per_decision


@interval("exact-sequence", needs=["catalogue"], source="Waudby-Smith et al. 2022")
def exact_sequence(sample: Sample, level: Level = 0.95) -> Bounds:
    """A confidence sequence that holds at any size and for any weights, but is wide.

    It is the empirical Bernstein mixture on ρ r and on ρ (1 − r), as in Vowpal Wabbit.
    """
    log, order = sample.log, time_order(sample.log)
    low, high = Limits.of(log).reward_range
    ratio = (sample.ratio if log.weight is None else sample.ratio * log.weight)[order]
    fraction = (sample.reward[order] - low) / (high - low)
    lower, flipped = (_lowest_mean(ratio * x, (1 - level) / 2) for x in (fraction, 1 - fraction))
    return low + lower * (high - low), high - flipped * (high - low)


def _lowest_mean(values: np.ndarray, error: float) -> float:
    """Return a lower bound on the running mean of values from 0 up, whose mean is at most 1."""
    n, total = len(values), float(values.sum())
    forecast = (0.5 + values.cumsum() - values) / np.arange(1, n + 1)
    shape = 1 + float((values - forecast) @ (values - forecast))

    def excess_wealth(mean: float) -> float:
        x = total - n * mean + shape
        gamma = np.log(special.gammainc(shape, x) / special.gammainc(1, 1)) + special.gammaln(shape)
        return float(x - 1 - shape * np.log(x) + gamma + np.log(error))

    if excess_wealth(0) <= 0:
        return 0.0
    highest = min(1, total / n)
    return highest if excess_wealth(highest) >= 0 else float(brentq(excess_wealth, 0, highest))
