"""Confidence intervals for a target's value, and for its lift over the logging policy."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Annotated

import numpy as np
import pandas as pd
from annotated_types import Interval
from scipy import special

from opebench.core.blocks import blocks
from opebench.core.method import Method, Request
from opebench.core.registry import Registry
from opebench.core.sample import Sample
from opebench.estimators.estimate import self_normalised
from opebench.estimators.likelihood import Likelihood

Bounds = tuple[float, float]
Level = Annotated[float, Interval(ge=0.5, le=0.9999)]

MERGE_ABOVE = 20_000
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
    def of(
        cls,
        sample: Sample,
        reward_range: Bounds,
        level: float,
        min_propensity: float = 0,
        model: bool = False,
    ) -> EmpiricalLikelihood:
        """``model`` says whether the reward model may be fitted, where it would help."""
        ratio, log = sample.ratio, sample.log
        if not min_propensity:
            return cls(ratio, sample.reward, reward_range, level, sample.group)
        table, top = sample.target.policy, 1.0
        if table is not None:
            top = max(
                float(table.support(each)[1].max())
                for each in blocks(log.n_contexts, log.n_actions)
            )
        bound = max(top / min_propensity, float(ratio.max()), 1.01)
        predictions = (sample.q_logged, sample.q_target) if model and table else None
        return cls(ratio, sample.reward, reward_range, level, sample.group, bound, predictions)

    def value(self) -> Bounds:
        low, high = self.reward_range
        lower, upper = self._lowest(0, flip=False), 1 - self._lowest(0, flip=True)
        return low + (high - low) * lower, low + (high - low) * upper

    def lift(self) -> Bounds:
        """For the target's value less the logging policy's, which share their rows."""
        low, high = self.reward_range
        return (high - low) * self._lowest(1, flip=False), -(high - low) * self._lowest(
            1, flip=True
        )

    def _lowest(self, less: int, flip: bool) -> float:
        """A lower bound on the mean of (ρ − less) r, with r in [0, 1] or, flipped, with 1 − r."""

        def values(columns: np.ndarray) -> np.ndarray:
            one, weight, reward = columns.T[:3]
            terms: np.ndarray = (weight - less * one) * (1 - reward if flip else reward)
            return terms

        units = len(self.ratio) if self.group is None else int(self.group.max()) + 1
        if units < 2:
            return -less
        drop = float(special.fdtri(1, units - 1, self.level)) / 2
        known = values(self._merged[0]), values(self._corners)
        theta, bound = self._likelihood.lowest_mean(*known, drop)
        if self.group is not None:
            terms = values(self._columns) + _moments(self._columns) @ theta
            bound = self._likelihood.lowest_mean(*known, drop * _design_effect(terms, self.group))[
                1
            ]
        return float(np.clip(bound, -less, 1))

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


def _design_effect(terms: np.ndarray, group: np.ndarray) -> float:
    """How many times groups raise the variance of a mean (Rao and Scott 1981)."""
    centred, sizes = terms - terms.mean(), np.bincount(group)
    if np.ptp(terms) < 1e-6:  # with no variation to go by, a group counts as one row
        return float(sizes @ sizes / len(group))
    sums = np.bincount(group, centred)
    return max(1.0, float(sums @ sums / (centred @ centred)) * len(sums) / (len(sums) - 1))


def assumed_range(reward: np.ndarray) -> Bounds:
    """0 to 1 for 0/1 rewards. Otherwise what was seen, and from 0 if that is one value."""
    low, high = float(reward.min()), float(reward.max())
    if {low, high} <= {0, 1}:
        return 0.0, 1.0
    return (low, high) if low < high else (min(low, 0.0), max(high, 0.0))


def el(
    sample: Sample,
    level: Level = 0.95,
    min_propensity: Annotated[float, Interval(ge=0, le=1)] = 0,
    model: bool = True,
) -> Bounds:
    """Empirical likelihood, as `evaluate` uses it. With min_propensity, the reward model helps."""
    limits = assumed_range(sample.reward)
    return EmpiricalLikelihood.of(sample, limits, level, min_propensity, model).value()


def bootstrap(sample: Sample, level: Level = 0.95, normalise: bool = True) -> Bounds:
    """Percentiles of SNIPS over resampled logs. Without normalise, of IPS, as in obp."""
    unit = np.arange(sample.n) if sample.group is None else sample.group
    mass = sample.ratio if normalise else np.ones(sample.n)
    sums = np.column_stack([np.bincount(unit, x) for x in (sample.ratio * sample.reward, mass)])
    rng = np.random.default_rng(sample.models.seed)
    draws = (rng.integers(len(sums), size=len(sums)) for _ in range(RESAMPLES))
    top, bottom = np.array([np.bincount(d, minlength=len(sums)) @ sums for d in draws]).T
    lower, upper = np.quantile(top / np.maximum(bottom, 1e-300), [(1 - level) / 2, (1 + level) / 2])
    return float(lower), float(upper)


def normal(sample: Sample, level: Level = 0.95) -> Bounds:
    """SNIPS, plus and minus a multiple of its standard error."""
    estimate = self_normalised(sample, sample.ratio)
    half = float(special.ndtri((1 + level) / 2)) * estimate.standard_error(sample.group)
    return estimate.value - half, estimate.value + half


INTERVALS: Registry[Method] = Registry("interval")
INTERVALS.add(
    {each.__name__: Method.of("interval", each.__name__, each) for each in (el, bootstrap, normal)},
    __name__,
)


def parse_interval(text: str) -> Request:
    """Resolve a request such as ``el`` or ``bootstrap:level=0.9``."""
    return Request.parse(text, INTERVALS.__getitem__)
