"""Confidence intervals for a target's value, and for its lift over the logging policy."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Annotated

import numpy as np
import pandas as pd
from annotated_types import Interval
from scipy import special

from opebench.core.method import Method, Request
from opebench.core.registry import Registry
from opebench.core.sample import Sample
from opebench.estimators.diagnostics import design_effect
from opebench.estimators.estimate import self_normalised
from opebench.estimators.evidence import Evidence, evidence_of
from opebench.estimators.likelihood import Likelihood
from opebench.estimators.limits import Bounds, Limits
from opebench.estimators.score_interval import score_interval

Level = Annotated[float, Interval(ge=0.5, le=0.9999)]

MERGE_ABOVE = 2000
RESAMPLES = 1000


@dataclass(frozen=True)
class EmpiricalLikelihood:
    """Intervals that allow for large weights that could have occurred and did not.

    Weight that is missing from the log, by chance or for lack of support, may carry any reward in
    the range, so it widens the interval.
    """

    ratio: np.ndarray
    reward: np.ndarray
    reward_range: Bounds
    level: float = 0.95
    group: np.ndarray | None = None
    max_weight: float = np.inf
    """The largest weight that is possible, which is not the largest that was seen."""

    predictions: tuple[np.ndarray, np.ndarray] | None = None
    """q̂(x,a) and q̂(x,π). That ρ q̂(x,a) − q̂(x,π) has mean 0 narrows the intervals, but only under
    a finite ``max_weight``: one unseen row could otherwise undo any such correction."""

    @classmethod
    def of(cls, evidence: Evidence, limits: Limits) -> EmpiricalLikelihood:
        """The rows' own weights count as part of the importance weights."""
        ratio, own = evidence.ratio * evidence.weight, evidence.weight
        plain = cls(ratio, evidence.reward, limits.reward_range, limits.level, evidence.group)
        if not limits.min_propensity:
            return plain
        bound = max(evidence.top_prob() / limits.min_propensity * own.max(), ratio.max(), 1.01)
        has_model = evidence.q_target.any() and not np.ptp(own)
        predictions = (evidence.q_logged, evidence.q_target) if has_model else None
        return replace(plain, max_weight=float(bound), predictions=predictions)

    def value(self) -> Bounds:
        low, high = self.reward_range
        lower, upper = self._lowest(flip=False), 1 - self._lowest(flip=True)
        return low + (high - low) * lower, low + (high - low) * upper

    def _lowest(self, flip: bool) -> float:
        """A lower bound on the mean of ρ r, with r in [0, 1] or, flipped, with 1 − r."""

        def values(columns: np.ndarray) -> np.ndarray:
            weight, reward = columns.T[1:3]
            terms: np.ndarray = weight * (1 - reward if flip else reward)
            return terms

        units = len(self.ratio) if self.group is None else int(self.group.max()) + 1
        if units < 2:
            return 0.0
        drop = float(special.fdtri(1, units - 1, self.level)) / 2
        known = values(self._merged[0]), values(self._corners)
        theta, bound = self._likelihood.lowest_mean(*known, drop)
        if self.group is not None:
            terms = values(self._columns) + _moments(self._columns) @ theta
            bound = self._likelihood.lowest_mean(*known, drop * design_effect(terms, self.group))[1]
        return float(np.clip(bound, 0, 1))

    @cached_property
    def _columns(self) -> np.ndarray:
        """For each row: 1, ρ, r, and any predictions, with rewards as fractions of their range."""
        low, high = self.reward_range
        scaled = ((each - low) / (high - low) for each in (self.reward, *(self.predictions or ())))
        return np.array([np.ones(len(self.ratio)), self.ratio, *scaled]).T

    @cached_property
    def _corners(self) -> np.ndarray:
        weights = [(1, 0), (1, self.max_weight) if np.isfinite(self.max_weight) else (0, 1)]
        ranges = [(min(0, each.min()), max(1, each.max())) for each in self._columns.T[2:]]
        return np.array(
            [(*weight, *rest) for weight in weights for rest in product(*ranges)], float
        )

    @cached_property
    def _merged(self) -> tuple[np.ndarray, np.ndarray]:
        """In a large log, rows that agree to about 0.4% are solved as one, at their mean."""
        columns = self._columns
        if len(columns) <= MERGE_ABOVE:
            return columns, np.ones(len(columns))
        key = np.round(256 * np.log1p(self.ratio)).astype(np.int64)
        for each in columns.T[2:]:
            key = key * 257 + np.round(256 * (each - each.min()) / (np.ptp(each) or 1)).astype(int)
        bins = pd.factorize(key)[0]
        counts = np.bincount(bins).astype(float)
        return np.array([np.bincount(bins, each) / counts for each in columns.T]).T, counts

    @cached_property
    def _likelihood(self) -> Likelihood:
        return Likelihood(_moments(self._merged[0]), self._merged[1], _moments(self._corners))


def _moments(columns: np.ndarray) -> np.ndarray:
    one, weight, _, *predictions = columns.T
    control = [weight * predictions[0] - predictions[1]] if predictions else []
    return np.array([one, weight - one, *control]).T


def value_intervals(evidence: Evidence, limits: Limits) -> tuple[Bounds, Bounds]:
    """Return the default interval of a decision's value, and the worst case.

    In the worst case, weight that the log lacks may earn any reward in the range.
    """
    value = score_interval(evidence, limits).value().bounds
    worst, scale = EmpiricalLikelihood.of(evidence, limits).value(), evidence.rows_per_decision
    if limits.is_bounded and evidence.bias is None and np.ptp(worst) < np.ptp(value):
        value = worst
    worst = min(worst[0], value[0]), max(worst[1], value[1])
    return (scale * value[0], scale * value[1]), (scale * worst[0], scale * worst[1])


def score(sample: Sample, level: Level = 0.95, model: bool = True) -> Bounds:
    """The default of `evaluate`: a score interval around the doubly robust estimate."""
    return value_intervals(evidence_of(sample, model), Limits.of(sample.log, level=level))[0]


def el(
    sample: Sample,
    level: Level = 0.95,
    min_propensity: Annotated[float, Interval(ge=0, le=1)] = 0,
    model: bool = True,
) -> Bounds:
    """Empirical likelihood: the worst case of `evaluate`. With min_propensity the model helps."""
    limits = Limits.of(sample.log, floor=min_propensity, level=level)
    evidence = evidence_of(sample, model and min_propensity > 0)
    lower, upper = EmpiricalLikelihood.of(evidence, limits).value()
    return lower * evidence.rows_per_decision, upper * evidence.rows_per_decision


def bootstrap(sample: Sample, level: Level = 0.95, normalise: bool = True) -> Bounds:
    """Percentiles of SNIPS over resampled logs. Without normalise, of IPS, as in obp."""
    unit = np.arange(sample.n) if sample.group is None else sample.group
    own = np.ones(sample.n) if sample.log.weight is None else sample.log.weight
    ratio = own * sample.ratio
    terms = (sample.log.rows_per_decision * ratio * sample.reward, ratio if normalise else own)
    sums = np.column_stack([np.bincount(unit, each) for each in terms])
    rng = np.random.default_rng(sample.models.seed)
    draws = (rng.integers(len(sums), size=len(sums)) for _ in range(RESAMPLES))
    top, bottom = np.array([np.bincount(d, minlength=len(sums)) @ sums for d in draws]).T
    lower, upper = np.quantile(top / np.maximum(bottom, 1e-300), [(1 - level) / 2, (1 + level) / 2])
    return float(lower), float(upper)


def normal(sample: Sample, level: Level = 0.95) -> Bounds:
    """SNIPS, plus and minus a multiple of its standard error."""
    estimate = self_normalised(sample, sample.ratio)
    estimate = estimate.by_weight(sample.log.weight).by_decision(sample.log)
    half = float(special.ndtri((1 + level) / 2)) * estimate.standard_error(sample.group)
    return estimate.value - half, estimate.value + half


INTERVALS: Registry[Method] = Registry("interval")
INTERVALS.add(
    {
        each.__name__: Method.of("interval", each.__name__, each)
        for each in (score, el, bootstrap, normal)
    },
    __name__,
)


def parse_interval(text: str) -> Request:
    """Resolve a request such as ``el`` or ``bootstrap:level=0.9``."""
    return Request.parse(text, INTERVALS.__getitem__)
