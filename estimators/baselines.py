"""Estimators that use the mean weight, known to be 1, as a control variate."""

from typing import Annotated

import numpy as np
from annotated_types import Ge

from opebench.core.sample import Sample
from opebench.core.settings import Fraction
from opebench.estimators.estimate import Estimate, self_normalised, weighted_mean
from opebench.estimators.likelihood import Likelihood
from opebench.estimators.registry import estimator


@estimator("beta-ips", source="Gupta et al. 2024")
def beta_ips(sample: Sample) -> Estimate:
    """b + mean[ρ (r − b)], with the baseline of least variance, b = Σ(ρ² − ρ) r / Σ(ρ² − ρ).

    Where that denominator is not positive it is SNIPS.
    """
    excess = sample.ratio**2 - sample.ratio
    if sample.mean(excess) <= 0:
        return self_normalised(sample, sample.ratio)
    baseline = weighted_mean(sample, sample.reward, excess)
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
    counts = np.ones(sample.n) if sample.log.weight is None else sample.log.weight
    weight = ratio / (rows @ Likelihood(rows, counts, corners).best)
    missing, baseline = 1 - sample.mean(weight), sample.mean(reward)
    value = sample.mean(weight * reward) + missing * baseline
    # To first order it is a baseline estimator, which gives it terms.
    if abs(missing) < 1e-6 and (spread := sample.mean((weight - 1) ** 2)) > 0:
        baseline = sample.mean((weight - 1) * (weight * reward - value)) / spread
    return Estimate(value, baseline + weight * (reward - baseline))
