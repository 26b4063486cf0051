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
LEAST_SHRINK = {True: 0.5, False: 0.8}
"""The share of the normal interval to which skewness may narrow the short side, by whether the
rewards are bounded. If they are not, the skewness may be that of one outlier."""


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
        """For the target's value less the logging policy's, which share their rows."""
        if is_on_policy(self.sample):
            return 0.0, 0.0
        span = np.ptp(self.limits.reward_range)
        lower, upper = np.clip(self._with_missing(self._lift).bounds, -span, span)
        return float(lower), float(upper)

    @cached_property
    def _share(self) -> np.ndarray:
        return np.divide(balanced_weights(self.sample.ratio), self.sample.n)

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
        return self._reach(centre, terms, self._share)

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
        return self._reach(centre, terms - slope * control, share - even)

    def _reach(self, centre: float, terms: np.ndarray, coefficient: np.ndarray) -> Reach:
        """``terms`` add up to the estimate's error, and ``coefficient`` multiplies each reward."""
        group, variance = self.sample.group, float(terms @ terms)
        units = len(terms) if group is None else int(group.max()) + 1
        if units < 2 or not self.sample.ratio.any():
            return Reach(centre, np.inf, np.inf)
        effect = 1.0 if group is None else design_effect(terms, group)
        freedom = np.clip(1 / (self._share @ self._share) / effect, 2, units) - 1
        quantile = float(special.stdtrit(freedom, (1 + self.limits.level) / 2))

        squares = np.full(2, quantile**2 * effect * variance)
        for sign in (1, -1):
            if (part := np.maximum(sign * coefficient, 0)).sum() > 1e-9:
                squares += self._adjustment(part, quantile, effect)[::sign]
        down, up = np.sqrt(
            np.maximum(squares, self._least_shrink**2 * quantile**2 * effect * variance)
        )
        return Reach(centre, down, up)

    def _adjustment(self, part: np.ndarray, quantile: float, effect: float) -> np.ndarray:
        """What one weighted sum of rewards adds to the normal squared reach, down and up."""
        total, size = part.sum(), effect * (part @ part)
        residual = self._residual - part @ self._residual / total
        seen = effect * (part**2 @ residual**2)
        variance = max(seen, size * (part @ residual**2) / total)

        # How fast a row's variance rises with its mean. The part's own rows may lack the tail.
        rates = np.array([_skew(residual, part), self._skew])
        rises = np.array([-rates.min(), rates.max()])
        if np.ptp(self.sample.reward) == 0:
            rises = np.abs(self.sample.reward[0] - np.array(self.limits.reward_range))
        # And how fast that rise slows, as the mean nears the other end of the range.
        (low, high), mean = self.limits.reward_range, part @ self.sample.reward / total
        bend = min(1, variance / size / ((mean - low) * (high - mean) + 1e-300))

        shift, normal = quantile**2 * size / total * rises / 2, quantile * np.sqrt(variance)
        scale = 1 + quantile**2 * size / total**2 * bend
        reach = (shift + np.sqrt(shift**2 + scale * normal**2)) / scale
        reach = np.maximum(reach, self._least_shrink * normal / scale**0.5)
        adjustment: np.ndarray = reach**2 - quantile**2 * seen
        return adjustment

    @property
    def _least_shrink(self) -> float:
        return LEAST_SHRINK[self.limits.is_bounded]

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


def _terms(share: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each row's part in the error of a weighted mean."""
    terms: np.ndarray = share * (values - share @ values)
    return terms


def _skew(centred: np.ndarray, weight: np.ndarray) -> float:
    """The third moment over the second. For 0/1 rewards of mean p it is 1 − 2p."""
    squares = weight * centred**2
    return float(squares @ centred / squares.sum()) if squares.any() else 0.0
