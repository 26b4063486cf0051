"""Estimators that use the mean weight, known to be 1, as a control variate."""

from typing import Annotated

import numpy as np
from annotated_types import Ge

from opebench.core.sample import Sample
from opebench.core.settings import Fraction
from opebench.estimators.estimate import Estimate, self_normalised
from opebench.estimators.likelihood import Likelihood
from opebench.estimators.registry import estimator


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
    sample: Sample, w_min: Fraction = 0, w_max: Annotated[float, Ge(1)] = np.inf
) -> Estimate:
    """Empirical likelihood: mean[ω r] + (1 − mean ω) mean[r], with ω = ρ / (1 + t (ρ − 1)).

    t maximises Σ log(1 + t (ρ − 1)), keeping each term positive for all possible weights, from
    w_min to w_max.
    """
    ratio, reward = sample.ratio, sample.reward
    if ratio.min() < w_min or ratio.max() > w_max:
        raise ValueError(f"the weights reach from {ratio.min():g} to {ratio.max():g}")
    rows = np.column_stack([np.ones(sample.n), ratio - 1])
    corners = np.array([(1, w_min - 1), (1, w_max - 1) if w_max < np.inf else (0, 1)], float)
    weight = ratio / (rows @ Likelihood(rows, np.ones(sample.n), corners).best)
    missing = 1 - weight.mean()
    value = float(np.mean(weight * reward) + missing * reward.mean())
    # To first order it is a baseline estimator, which gives it terms.
    spread = (weight - 1) @ (weight - 1)
    regressed = abs(missing) < 1e-6 and spread > 0
    baseline = (weight - 1) @ (weight * reward - value) / spread if regressed else reward.mean()
    return Estimate(value, baseline + weight * (reward - baseline))
