"""The default interval: a score interval around the self-normalised doubly robust estimate.

With mild weights it is the textbook interval. Three things widen it where that one fails.

1. A few heavy rows may have small residuals by luck, so the variance is at least what their weights
   imply for the average residual.
2. For skewed rewards the variance rises with the mean, as in Wilson's (1927) interval. A lift's two
   sides are combined as Newcombe (1998) does.
3. Weight that is missing from the log may earn other rewards than the weight that is there.
"""

from dataclasses import dataclass
from functools import cached_property, singledispatch
from typing import NamedTuple

import numpy as np
from scipy import special

from opebench.estimators.diagnostics import design_effect, is_on_policy
from opebench.estimators.estimate import length_effect
from opebench.estimators.evidence import Evidence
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
        return float(self.centre - self.down), float(self.centre + self.up)

    def within(self, low: float, high: float) -> Reach:
        """Keep the estimate and its interval to the values that are possible."""
        centre, lower, upper = np.clip([self.centre, *self.bounds], low, high).tolist()
        return Reach(centre, centre - lower, upper - centre)


class _Linear(NamedTuple):
    """An estimate, as a linear function of the rows."""

    centre: float
    terms: np.ndarray
    """They add up to its error."""
    coefficient: np.ndarray
    """What multiplies each reward, besides the row's own weight."""


@dataclass(frozen=True)
class ScoreInterval:
    """Intervals for the mean reward of a row under a target, and for its lift."""

    evidence: Evidence
    limits: Limits

    def value(self) -> Reach:
        """Return the target's value, with its interval."""
        reach = self._widened(self._reach(self._value, self._share, is_lift=False))
        return reach.within(*self.limits.reward_range)

    def lift(self, baseline: Evidence | None = None) -> Reach:
        """Return the target's value less a baseline's on the same rows, with its interval.

        The baseline is by default the logging policy.
        """
        if baseline is not None and is_on_policy(baseline.ratio):
            baseline = None
        if self.evidence.agrees_with(baseline):
            return Reach(0.0, 0.0, 0.0)
        if baseline is None:
            reach = self._widened(self._reach(self._lift, self._share, is_lift=True))
        else:
            reach = self._paired(ScoreInterval(baseline, self.limits))
        span = float(np.ptp(self.limits.reward_range))
        return reach.within(-span, span)

    @cached_property
    def _share(self) -> np.ndarray:
        """Each row's balanced importance weight, over the number of rows."""
        return np.asarray(self.evidence.balanced_ratio / self.evidence.n)

    @cached_property
    def _even(self) -> np.ndarray:
        return np.full(self.evidence.n, 1 / self.evidence.n)

    @cached_property
    def _residual(self) -> np.ndarray:
        residual: np.ndarray = self.evidence.reward - self.evidence.q_logged
        return residual

    def _mean(self, share: np.ndarray, values: np.ndarray) -> tuple[float, np.ndarray]:
        """Return a weighted mean, and each row's part in its error."""
        share = share * self.evidence.weight
        mean = float(share @ values)
        return mean, share * (values - mean)

    @cached_property
    def _value(self) -> _Linear:
        expected, model_terms = self._mean(self._even, self.evidence.q_target)
        correction, terms = self._mean(self._share, self._residual)
        return _Linear(expected + correction, model_terms + terms, self._share)

    @cached_property
    def _lift(self) -> _Linear:
        evidence, share = self.evidence, self._share
        excess = evidence.reward - evidence.q_target
        (own, terms), (logged, less) = self._mean(share, excess), self._mean(self._even, excess)
        terms -= less
        gap, control = self._mean(share, evidence.q_logged - evidence.q_target)
        # The model's differences between actions have a mean of 0 under true weights. Near the
        # logging policy they only add noise, so they count as far as they lower the variance.
        slope = 1.0
        if evidence.is_logged and evidence.bias is None:  # under a kernel their mean is not 0
            slope = float(np.clip(terms @ control / (control @ control + 1e-300), 0, 1))
        return _Linear(own - logged - slope * gap, terms - slope * control, share - self._even)

    def _paired(self, other: ScoreInterval) -> Reach:
        """Return the lift over another target. Rows on which the two agree cancel."""
        if not other.evidence.ratio.any():
            return Reach(0.0, np.inf, np.inf)
        mine, theirs = self._value, other._value
        lift = _Linear(
            mine.centre - theirs.centre,
            mine.terms - theirs.terms,
            mine.coefficient - theirs.coefficient,
        )
        reach = self._reach(lift, np.maximum(self._share, other._share) / 2**0.5, is_lift=True)
        down, up = self._doubt + other._doubt[::-1]
        return Reach(reach.centre, reach.down + down, reach.up + up)

    def _reach(self, estimate: _Linear, share: np.ndarray, is_lift: bool) -> Reach:
        """``share`` gives the effective number of rows."""
        evidence, (centre, terms, coefficient) = self.evidence, estimate
        if evidence.units < 2 or not evidence.weight @ evidence.ratio:
            return Reach(centre, np.inf, np.inf)
        group, least = evidence.group, 1.0
        if evidence.decision is not None:  # a click in one slot may rule out those in the others
            terms = terms + centre * self._even * length_effect(evidence.decision, evidence.weight)
            least = 1 / evidence.rows_per_decision
        effect = design_effect(terms, group, least)
        freedom = np.clip(1 / (share @ share) / effect, 2, evidence.units) - 1
        quantile = float(special.stdtrit(freedom, (1 + self.limits.level) / 2))

        normal = quantile**2 * effect * float(terms @ terms)
        squares = np.full(2, normal)
        for sign in (1, -1):
            if (weight := np.maximum(sign * coefficient, 0)) @ evidence.weight > 1e-9:
                part = _Part(weight, self._residual, evidence, effect, quantile)
                reach = self._lift_reach(part) if is_lift else self._value_reach(part)
                squares += (reach**2 - quantile**2 * part.seen_variance)[::sign]
        down, up = self.limits.widening * np.sqrt(np.maximum(squares, normal / 4))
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
        mean, origin = self.evidence.mean(self.evidence.reward), low if self._skew > 0 else high
        if self.limits.is_bounded or mean == origin:
            return reach
        pooled = reach
        for _ in range(8):
            ratio = np.abs(
                (part.mean + np.array([-1, 1]) * pooled / part.total - origin) / (mean - origin)
            )
            variance = part.size * self._centred.var() * np.maximum(ratio, ratio**2)
            pooled = np.minimum(reach, part.quantile * np.sqrt(np.maximum(variance, part.variance)))
        return pooled

    def _rises(self, part: _Part) -> np.ndarray:
        """How fast a row's variance rises as its mean moves down, and up."""
        reward = self.evidence.reward
        if np.ptp(reward) == 0:
            return np.array([abs(end - reward[0]) for end in self.limits.reward_range])
        skews = _skew(part.centred, part.weight), self._skew  # the part's rows may lack the tail
        return np.array([-min(skews), max(skews)])

    @cached_property
    def _centred(self) -> np.ndarray:
        residual, evidence = self._residual, self.evidence
        return np.asarray(evidence.weight * (residual - evidence.mean(residual)))

    @cached_property
    def _skew(self) -> float:
        return _skew(self._centred, self._even)

    @cached_property
    def _doubt(self) -> np.ndarray:
        """How far down and up the value may lie for reasons other than the rewards' noise."""
        (low, high), evidence = self.limits.reward_range, self.evidence
        doubt = np.full(2, 0.0 if evidence.bias is None else abs(evidence.mean(evidence.bias)))
        if any(missing := evidence.missing):
            value = np.clip(self._value.centre, low, high)
            room = np.array([value - low, high - value])
            spread = evidence.mean((evidence.reward - evidence.mean(evidence.reward)) ** 2) ** 0.5
            plausible = np.minimum(room, (PLAUSIBLE - 1) * room[::-1]).clip(max=2 * spread or None)
            doubt += missing.unsupported * room + missing.unexplained * plausible
        return doubt

    def _widened(self, reach: Reach) -> Reach:
        present, doubt = max(1 - sum(self.evidence.missing), 1e-9), self._doubt
        return Reach(reach.centre, present * reach.down + doubt[0], present * reach.up + doubt[1])


@singledispatch
def score_interval(evidence: Evidence, limits: Limits) -> ScoreInterval:
    """Return the intervals that suit some evidence. A subclass of it may register its own."""
    return ScoreInterval(evidence, limits)


class _Part:
    """A weighted sum of rewards: a whole value, or one side of a lift."""

    def __init__(
        self,
        weight: np.ndarray,
        residual: np.ndarray,
        evidence: Evidence,
        effect: float,
        quantile: float,
    ) -> None:
        counted = weight * evidence.weight
        self.weight, self.quantile, self.total = weight, quantile, float(counted.sum())
        self.mean = float(counted @ evidence.reward) / self.total
        self.centred = evidence.weight * (residual - counted @ residual / self.total)
        self.size = effect * float(weight @ weight)
        """The sum's variance for each unit of a row's."""
        self.seen_variance = effect * float(weight**2 @ self.centred**2)
        self.variance = max(
            self.seen_variance, self.size * (weight @ self.centred**2) / weight.sum()
        )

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


def _skew(centred: np.ndarray, weight: np.ndarray) -> float:
    """The third moment over the second. For 0/1 rewards of mean p it is 1 − 2p."""
    squares = weight * centred**2
    return float(squares @ centred / squares.sum()) if squares.any() else 0.0
