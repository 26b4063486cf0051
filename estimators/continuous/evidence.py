"""What the intervals of a deterministic target rest on: a narrow kernel, and its possible bias."""

from typing import Any

import numpy as np

from opebench.estimators.continuous.bandwidths import MIN_ROWS, MULTIPLES, Bandwidths
from opebench.estimators.continuous.sample import ContinuousSample
from opebench.estimators.evidence import Evidence, Unsupported, evidence_of

UNDERSMOOTHED = 3.0
"""An interval's bandwidth is at most this multiple, over the fourth root of the number of rows.

No log can prove that a reward is smooth, so a wider kernel is not trusted however well it does."""
QUANTILE = 2.0
JUMP_STEPS, JUMP_Z = 2, 3.0
"""A jump is sought from this many steps above that bandwidth, and counts from this z-score."""


@evidence_of.register
def _evidence_of_numbers(sample: ContinuousSample, model: bool = True) -> Evidence:
    return sample.cached(("evidence", sample.source, model), lambda: _gather(sample, model))


def _gather(sample: ContinuousSample, model: bool) -> Evidence:
    log = sample.log
    if (number := sample.number) is None:
        known = None if sample.target.policy is None else Unsupported(np.zeros(sample.n))
        return Evidence.of(sample, model, unsupported=known, top_prob=sample.target_prob.max)
    tried = sample.bandwidths(model=model)
    zeros = np.zeros(sample.n)
    q_logged, q_target = (sample.q_logged, sample.q_target) if model else (zeros, zeros)
    # The possible bias and the noise are independent errors, so their variances add.
    errors = np.hypot(tried.errors, q_target.std() / sample.n**0.5)
    total = np.hypot(errors, tried.posterior.bias)
    widest = min(int(np.sum(UNDERSMOOTHED / sample.n**0.25 < MULTIPLES)), len(total) - 1)
    step = widest + int(np.argmin(total[widest:]))
    ratio, correction = tried.ratio(step), tried.means(sample.reward - q_logged)[step]
    sides = _jump(tried, sample.reward - q_target, max(widest - JUMP_STEPS, 0))
    allowance = max(
        [QUANTILE * (total - errors)[step], *(abs(each - correction) for each in sides)]
    )
    what = f"actions outside the logged range, which is {log.extent}"
    outside = log.is_outside(number)[log.context_index].astype(float)
    parts: dict[str, Any] = {"ratio": ratio, "q_logged": q_logged, "q_target": q_target}
    return Evidence.of(
        sample,
        model=False,
        unsupported=Unsupported(outside, what, is_certain=True),
        bias=np.full(sample.n, allowance),
        top_prob=(ratio * sample.propensity).max,
        **parts,
    )


def _jump(tried: Bandwidths, outcome: np.ndarray, widest: int) -> tuple[float, ...]:
    """Return estimates of an outcome's limits on both sides of the target, if it jumps there.

    A kernel averages the two at every bandwidth, and no log can tell which of them the target gets.
    A jump that is merely near the target vanishes under a narrower kernel.
    """
    log = tried.log
    centre = tried.centre[log.context_index]
    weight = (1 if log.weight is None else log.weight) / tried.propensity
    weight = weight * ~(log.is_atom(log.action) | log.is_atom(centre) | log.is_outside(centre))
    found: tuple[float, ...] = ()
    for step in range(widest, len(tried.errors)):
        width = tried.smoothed(step).bandwidth[log.context_index]
        gap = (log.action - centre) / width
        sides = [np.flatnonzero((x > 0) & (x < 1) & (weight > 0)) for x in (-gap, gap)]
        if min(map(len, sides)) < MIN_ROWS / 2:
            break
        limits = [_intercept(np.abs(gap[x]), outcome[x], weight[x] / width[x]) for x in sides]
        (below, above), variances = zip(*limits, strict=True)
        size, error = abs(above - below), np.sqrt(sum(variances))
        if size > JUMP_Z * error:
            found += (below, above)
        elif not found or size + 2 * error < np.ptp(found[:2]):
            return ()
    return found


def _intercept(gap: np.ndarray, outcome: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
    """Fit a line under a triangular kernel. Return its value at 0, and that value's variance."""
    design = np.array([np.ones(len(gap)), gap])
    weighted = design * weight * (1 - gap)
    smoother = np.linalg.pinv(weighted @ design.T) @ weighted
    squares = (outcome - smoother @ outcome @ design) ** 2
    return float(smoother[0] @ outcome), float(smoother[0] ** 2 @ (squares + squares.mean()) / 2)
