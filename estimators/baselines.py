"""Estimators that use the mean weight, known to be 1, as a control variate."""

from typing import Annotated

import numpy as np

from opebench.core.sample import Sample
from opebench.core.settings import Between
from opebench.estimators.estimate import Estimate, self_normalised
from opebench.estimators.registry import estimator
from opebench.estimators.weights import Fraction


@estimator("beta-ips", source="Gupta et al. 2024")
def beta_ips(sample: Sample) -> Estimate:
    """b + mean[ρ (r − b)], with the baseline of least variance, b = Σ(ρ² − ρ) r / Σ(ρ² − ρ).

    Where that denominator is not positive it is SNIPS.
    """
    excess = sample.ratio**2 - sample.ratio
    if excess.sum() <= 0:
        return self_normalised(sample, sample.ratio)
    baseline = excess @ sample.reward / excess.sum()
    return Estimate.of_terms(baseline + sample.ratio * (sample.reward - baseline))


@estimator("el", source="Karampatziakis, Langford and Mineiro 2020")
def empirical_likelihood(
    sample: Sample, w_min: Fraction = 0, w_max: Annotated[float, Between(1)] = np.inf
) -> Estimate:
    """Empirical likelihood: mean[ω r] + (1 − mean ω) mean[r], with ω = ρ / (1 + t (ρ − 1)).

    t maximises Σ log(1 + t (ρ − 1)), keeping each term positive for all possible weights, from
    w_min to w_max.
    """
    ratio, reward = sample.ratio, sample.reward
    if ratio.min() < w_min or ratio.max() > w_max:
        raise ValueError(f"the weights reach from {ratio.min():g} to {ratio.max():g}")
    weight = ratio / (1 + tilt(ratio, w_min, w_max) * (ratio - 1))
    missing = 1 - weight.mean()
    value = float(np.mean(weight * reward) + missing * reward.mean())
    # To first order it is a baseline estimator, which gives it terms.
    spread = (weight - 1) @ (weight - 1)
    regressed = abs(missing) < 1e-9 and spread > 0
    baseline = (weight - 1) @ (weight * reward - value) / spread if regressed else reward.mean()
    return Estimate(value, baseline + weight * (reward - baseline))


def tilt(ratio: np.ndarray, w_min: float, w_max: float) -> float:
    """argmax_t Σ log(1 + t (ρ − 1)), by Newton's method within a shrinking bracket."""
    excess = ratio - 1
    low, high = -1 / max(w_max - 1, 1e-12), 1 / max(1 - w_min, 1e-12)
    t = 0.0
    for _ in range(200):
        slopes = excess / (1 + t * excess)
        rise, bend = slopes.sum(), slopes @ slopes
        low, high = (t, high) if rise > 0 else (low, t)
        if rise**2 <= 1e-20 * bend or high - low <= 1e-14 * abs(t):
            break
        newton = t + rise / bend
        t = newton if low < newton < high else (low + high) / 2
    return float(t)
