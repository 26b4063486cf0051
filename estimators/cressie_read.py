"""The Cressie-Read estimator, which is Vowpal Wabbit's for single actions and for slots."""

import numpy as np

from opebench.core.sample import Sample
from opebench.estimators.registry import estimator


@estimator("cressie-read", source="Karampatziakis, Langford and Mineiro 2020")
def cressie_read(sample: Sample) -> np.ndarray:
    """Like el, but with the χ² divergence: mean[ω r] + (1 − mean ω) mean[r], slot by slot.

    If the mean of ρ is below 1, ω = ρ. Otherwise one more row with ρ = 0 is allowed for, and
    ω = ρ (1 − t (ρ − mean ρ)), with the t that gives it a mean of 1.
    """
    part = np.zeros(sample.n, np.intp) if sample.strata is None else sample.strata
    own = np.ones(sample.n) if sample.log.weight is None else sample.log.weight
    ratio, reward, size = sample.ratio, sample.reward, np.bincount(part, own)[part] + 1e-300

    def mean(values: np.ndarray) -> np.ndarray:
        return np.asarray(np.bincount(part, own * values)[part] / size)

    share = size / (size + 1)
    first, second = share * mean(ratio), share * mean(ratio**2)
    tilted = share * ratio * (1 - (first - 1) * (ratio - first) / (second - first**2 + 1e-300))
    weight = np.where(mean(ratio) < 1, ratio, tilted)
    value = mean(weight * reward) + (1 - mean(weight)) * mean(reward)
    noise = weight * (reward - value)
    return np.asarray(value + noise - mean(noise))
