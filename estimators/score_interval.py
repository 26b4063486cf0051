"""The default interval: a score interval around the self-normalised doubly robust estimate.

With mild weights it is the textbook interval. Three things widen it where that one fails.

1. A few heavy rows may have small residuals by luck, so the variance is at least what their weights
   imply for the average residual.
2. For skewed rewards the variance rises with the mean, as in Wilson's (1927) interval. A lift's two
   sides are combined as Newcombe (1998) does.
3. Weight that is missing from the log may earn other rewards than the weight that is there.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from opebench.core.sample import Sample
from opebench.estimators.diagnostics import (
    balanced_weights,
    design_effect,
    is_on_policy,
    missing_weight,
)
from opebench.estimators.limits import Bounds, Limits

PLAUSIBLE = 5
"""Weight that is missing without a known cause may earn this many times the usual reward, counted
from the lowest, but stays within two standard deviations of it."""
LEAST_SHRINK = 0.8
"""Skewness may narrow the short side of a lift's interval to this share of the normal one."""
TAIL_MARGIN = 1.5
"""A sample understates the skewness of unbounded rewards, so a value's interval allows for more."""


class Reach(NamedTuple):
    """An estimate, and how far its interval reaches."""

    centre: float
    down: float
    up: float

    @property
    def bounds(self) -> Bounds:
        return self.centre - self.down, self.centre + self.up


@dataclass(frozen=True)
class ScoreInterval:
    """Intervals for the mean reward of a row under a target, and for its lift."""

    sample: Sample
    limits: Limits
    model: bool = True
    """Whether to use the reward model, where the target allows it."""

    def value(self) -> Bounds:
        lower, upper = np.clip(self._with_missing(self._value).bounds, *self.limits.reward_range)
        return float(lower), float(upper)

    def lift(self) -> Bounds:
        """Return the interval of the target's value less the logging policy's, on the same rows."""
        if is_on_policy(self.sample):
            return 0.0, 0.0
        span = np.ptp(self.limits.reward_range)
        lower, upper = np.clip(self._with_missing(self._lift).bounds, -span, span)
        return float(lower), float(upper)

    @cached_property
    def _share(self) -> np.ndarray:
        return np.asarray(balanced_weights(self.sample.ratio) / self.sample.n)

    @cached_property
    def _predictions(self) -> tuple[np.ndarray, np.ndarray]:
        """q̂(x,a) and q̂(x,π)."""
        sample = self.sample
        if self.model and sample.target.policy is not None and not is_on_policy(sample):
            return sample.q_logged, sample.q_target
        return np.zeros(sample.n), np.zeros(sample.n)

    @cached_property
    def _residual(self) -> np.ndarray:
        residual: np.ndarray = self.sample.reward - self._predictions[0]
        return residual

    @cached_property
    def _value(self) -> Reach:
        expected, even = self._predictions[1], np.full(self.sample.n, 1 / self.sample.n)
        centre = expected.mean() + self._share @ self._residual
        terms = _terms(even, expected) + _terms(self._share, self._residual)
        return self._reach(centre, terms, self._share, is_lift=False)

    @cached_property
    def _lift(self) -> Reach:
        (logged, expected), share = self._predictions, self._share
        even, excess = np.full(len(share), 1 / len(share)), self.sample.reward - expected
        terms, control = (
            _terms(share, excess) - _terms(even, excess),
            _terms(share, logged - expected),
        )
        # The model's differences between actions have a mean of 0 under true weights. Near the
        # logging policy they only add noise, so they count as far as they lower the variance.
        slope = 1.0
        if self.sample.source == "logged":
            slope = float(np.clip(terms @ control / (control @ control + 1e-300), 0, 1))
        centre = (share - even) @ excess - slope * share @ (logged - expected)
        return self._reach(centre, terms - slope * control, share - even, is_lift=True)

    def _reach(
        self, centre: float, terms: np.ndarray, coefficient: np.ndarray, is_lift: bool
    ) -> Reach:
        """``terms`` add up to the estimate's error, and ``coefficient`` multiplies each reward."""
        group, variance = self.sample.group, float(terms @ terms)
        units = len(terms) if group is None else int(group.max()) + 1
        if units < 2 or not self.sample.ratio.any():
            return Reach(centre, np.inf, np.inf)
        effect = 1.0 if group is None else design_effect(terms, group)
        freedom = np.clip(1 / (self._share @ self._share) / effect, 2, units) - 1
        quantile = float(special.stdtrit(freedom, (1 + self.limits.level) / 2))

        normal = quantile**2 * effect * variance
        squares = np.full(2, normal)
        for sign in (1, -1):
            if (weight := np.maximum(sign * coefficient, 0)).sum() > 1e-9:
                part = _Part(weight, self._residual, self.sample.reward, effect, quantile)
                reach = self._lift_reach(part) if is_lift else self._value_reach(part)
                squares += (reach**2 - quantile**2 * part.seen_variance)[::sign]
        down, up = np.sqrt(np.maximum(squares, normal / 4))
        return Reach(centre, down, up)

    def _value_reach(self, part: _Part) -> np.ndarray:
        if self.limits.is_bounded:
            return part.reach(self._rises(part), self.limits.reward_range, least=0.5)
        return part.reach(TAIL_MARGIN * self._rises(part), self.limits.reward_range, least=1)

    def _lift_reach(self, part: _Part) -> np.ndarray:
        """Skewness also shortens the other tail of the estimate's own distribution (Hall 1992).

        And a part's variance need not pass the whole log's, rescaled to the mean that is tested.
        """
        (low, high), square = self.limits.reward_range, part.quantile**2
        rises = self._rises(part) * (2 * square + 1) / (3 * square)
        reach = part.reach(rises, (low, high), LEAST_SHRINK)
        mean, origin = self.sample.reward.mean(), low if self._skew > 0 else high
        if self.limits.is_bounded or mean == origin:
            return reach
        pooled = reach
        for _ in range(8):
            ratio = np.abs(
                (part.mean + np.array([-1, 1]) * pooled / part.total - origin) / (mean - origin)
            )
            variance = part.size * self._residual.var() * np.maximum(ratio, ratio**2)
            pooled = np.minimum(reach, part.quantile * np.sqrt(np.maximum(variance, part.variance)))
        return pooled

    def _rises(self, part: _Part) -> np.ndarray:
        """How fast a row's variance rises as its mean moves down, and up."""
        reward = self.sample.reward
        if np.ptp(reward) == 0:
            return np.array([abs(end - reward[0]) for end in self.limits.reward_range])
        skews = _skew(part.centred, part.weight), self._skew  # the part's rows may lack the tail
        return np.array([-min(skews), max(skews)])

    @cached_property
    def _skew(self) -> float:
        return _skew(self._residual - self._residual.mean(), np.ones(self.sample.n))

    def _with_missing(self, reach: Reach) -> Reach:
        (low, high), missing = self.limits.reward_range, missing_weight(self.sample)
        value = np.clip(self._value.centre, low, high)
        room = np.array([value - low, high - value])
        plausible = np.minimum(room, (PLAUSIBLE - 1) * room[::-1]).clip(
            max=2 * self.sample.reward.std() or None
        )
        down, up = missing.unsupported * room + missing.unexplained * plausible
        present = max(1 - sum(missing), 1e-9)
        return Reach(reach.centre, present * reach.down + down, present * reach.up + up)


class _Part:
    """A weighted sum of rewards: a whole value, or one side of a lift."""

    def __init__(
        self,
        weight: np.ndarray,
        residual: np.ndarray,
        reward: np.ndarray,
        effect: float,
        quantile: float,
    ) -> None:
        self.weight, self.quantile, self.total = weight, quantile, float(weight.sum())
        self.mean = float(weight @ reward) / self.total
        self.centred = residual - weight @ residual / self.total
        self.size = effect * float(weight @ weight)
        """The sum's variance for each unit of a row's."""
        self.seen_variance = effect * float(weight**2 @ self.centred**2)
        self.variance = max(self.seen_variance, self.size * (weight @ self.centred**2) / self.total)

    def reach(self, rises: np.ndarray, reward_range: Bounds, least: float) -> np.ndarray:
        """Solve distance² = quantile² × the variance at that distance, down and up.

        Neither is shorter than the share ``least`` of the normal interval's.
        """
        (low, high), square = reward_range, self.quantile**2
        # The rise slows as the mean nears the other end of the range.
        bend = min(1, self.variance / self.size / ((self.mean - low) * (high - self.mean) + 1e-300))
        scale = 1 + square * self.size / self.total**2 * bend
        shift, normal = square * self.size / self.total * rises / 2, square * self.variance
        reach: np.ndarray = (shift + np.sqrt(shift**2 + scale * normal)) / scale
        return reach.clip(least * np.sqrt(normal / scale))


def _terms(share: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each row's part in the error of a weighted mean."""
    terms: np.ndarray = share * (values - share @ values)
    return terms


def _skew(centred: np.ndarray, weight: np.ndarray) -> float:
    """The third moment over the second. For 0/1 rewards of mean p it is 1 − 2p."""
    squares = weight * centred**2
    return float(squares @ centred / squares.sum()) if squares.any() else 0.0
