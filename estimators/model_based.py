"""Estimators that use a reward model, q̂."""

import numpy as np

from opebench.core.sample import Sample
from opebench.core.settings import NonNegative
from opebench.estimators.estimate import (
    Estimate,
    doubly_robust,
    model_assisted,
    self_normalised_doubly_robust,
)
from opebench.estimators.registry import alias, estimator
from opebench.estimators.weights import THRESHOLDS, capped


@estimator(
    "dm", propensities="none", needs=["reward-model"], source="Beygelzimer and Langford 2009"
)
def direct_method(sample: Sample) -> np.ndarray:
    """mean[q̂(x,π)], where q̂(x,π) = Σ_a π(a|x) q̂(x,a).

    Its standard error leaves out the model's error, which is usually the larger part.
    """
    return sample.q_target


@estimator("dr", needs=["reward-model"], source="Dudík, Langford and Li 2011")
def dr(sample: Sample) -> Estimate:
    """mean[q̂(x,π) + ρ (r − q̂)]"""
    return doubly_robust(sample, sample.ratio)


@estimator("sndr", needs=["reward-model"], source="Kallus and Uehara 2019")
def sndr(sample: Sample) -> Estimate:
    """mean[q̂(x,π)] + Σ ρ (r − q̂) / Σ ρ"""
    return self_normalised_doubly_robust(sample, sample.ratio)


alias("dros", of="dr-shrinkage", source="Su et al. 2020")
alias("switch-dr", of="dr-switch", source="Wang, Agarwal and Dudík 2017")


@estimator(
    "cab",
    grid={"cap": THRESHOLDS[::5]},  # each point costs a pass over all actions
    tune="balance",
    needs=["reward-model", "all-propensities"],
    source="Su et al. 2019",
)
def cab(sample: Sample, cap: NonNegative) -> Estimate:
    """mean[min(ρ, cap) r + Σ_a max(π − cap·β, 0) q̂]: the model fills in what the cap cut off."""
    weight = capped(sample, cap)
    filled = sample.sum_over_actions(
        lambda target, logging, q: np.maximum(target - min(cap, 1e300) * logging, 0) * q
    )
    return model_assisted(sample, weight * sample.reward + filled, weight)


@estimator("mrdr", needs=["reward-model"], source="Farajtabar, Chow and Ghavamzadeh 2018")
def mrdr(sample: Sample) -> np.ndarray:
    """DR, with q̂ fitted under the row weights π (1 − β) / β².

    These minimise DR's variance when the target is deterministic.
    """
    weight = sample.ratio * np.maximum(1 - sample.propensity, 0) / sample.propensity
    # Scaled to sum to their effective number, the weights tell the model how much it has seen.
    model = sample.models.reward(
        weight * weight.sum() / (weight @ weight) if weight.any() else None
    )
    return sample.under_target(model.table) + sample.ratio * (sample.reward - model.logged)
