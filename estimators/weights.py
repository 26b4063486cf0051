"""Weight rules: importance weights, and the ways of taming them.

ρ = π/β is the importance weight and ω the rule's weight. Every grid has as many points as UIPS's.
Rules keep to the array API, so that a learner can run them on a GPU's tensors.
"""

import numpy as np
from array_api_compat import array_namespace

from opebench.core.blocks import Floats
from opebench.core.sample import Sample
from opebench.core.settings import Fraction, NonNegative
from opebench.estimators.estimate import Estimate, self_normalised
from opebench.estimators.registry import estimator, weight_rule

GRID_SIZE = 50
THRESHOLDS = np.geomspace(0.5, 5e4, GRID_SIZE)
UIPS_POSTER = "Zhang et al. 2023"


@weight_rule("ips", propensities="logged", source="Horvitz and Thompson 1952")
def ips(sample: Sample) -> np.ndarray:
    """ω = π/β, with the true propensities (IPS-GT)."""
    return sample.ratio


@weight_rule("bips", propensities="estimated", source=UIPS_POSTER)
def bips(sample: Sample) -> np.ndarray:
    """ω = π/β̂, with estimated propensities."""
    return sample.ratio


@estimator("snips", source="Swaminathan and Joachims 2015")
def snips(sample: Sample) -> Estimate:
    """Σ ρ r / Σ ρ"""
    return self_normalised(sample, sample.ratio)


@weight_rule("cap", grid={"cap": THRESHOLDS}, source="Ionides 2008")
def capped(sample: Sample, cap: NonNegative) -> np.ndarray:
    """ω = min(ρ, cap)."""
    return sample.ratio.clip(max=cap)


@weight_rule("bips-cap", grid={"cap": THRESHOLDS}, propensities="estimated", source=UIPS_POSTER)
def bips_cap(sample: Sample, cap: NonNegative) -> np.ndarray:
    """ω = min(π/β̂, cap)."""
    return capped(sample, cap)


@weight_rule("shrinkage", grid={"lam": np.geomspace(0.1, 1e9, GRID_SIZE)}, source="Su et al. 2020")
def shrinkage(sample: Sample, lam: NonNegative) -> np.ndarray:
    """ω = λρ / (λ + ρ²)."""
    return sample.ratio / (1 + sample.ratio**2 / lam) if lam else 0 * sample.ratio


@weight_rule("switch", grid={"tau": THRESHOLDS}, source="Wang, Agarwal and Dudík 2017")
def switch(sample: Sample, tau: NonNegative) -> np.ndarray:
    """ω = ρ if ρ ≤ τ, else 0."""
    weights: Floats = array_namespace(sample.ratio).where(sample.ratio <= tau, sample.ratio, 0.0)
    return weights


@weight_rule("minvar", needs=["all-propensities", "all-target-probs"], source=UIPS_POSTER)
def minvar(sample: Sample) -> np.ndarray:
    """ω = ρ h(a) / Σ_a h(a), with h = β/π².

    As published, it normalises over actions, which scales the estimate towards 0. Use sn-minvar.
    """
    return _share_of_actions(sample, power=1)


@weight_rule("stablevar", needs=["all-propensities", "all-target-probs"], source=UIPS_POSTER)
def stablevar(sample: Sample) -> np.ndarray:
    """ω = ρ h(a) / Σ_a h(a), with h = √β/π.

    As published, it normalises over actions, which scales the estimate towards 0. Use sn-stablevar.
    """
    return _share_of_actions(sample, power=0.5)


def _share_of_actions(sample: Sample, power: float) -> np.ndarray:
    def h(target: np.ndarray, logging: np.ndarray) -> Floats:
        return np.where(target > 0, (logging / np.maximum(target, 1e-100) ** 2) ** power, 0)

    total = sample.sum_over_actions(lambda target, logging, _: h(target, logging))
    return sample.ratio * h(sample.target_prob, sample.propensity) / np.where(total > 0, total, 1)


@weight_rule(
    "log-smoothing",
    grid={"lam": lambda sample: 0.5 / THRESHOLDS / (np.abs(sample.reward).max() or 1)},
    source="Sakhi et al. 2024",
)
def log_smoothing(sample: Sample, lam: NonNegative) -> np.ndarray:
    """ω = log(1 + λρ|r|) / (λ|r|), so that ω r = log(1 + λρr) / λ for r ≥ 0."""
    size: Floats = (lam * sample.ratio * abs(sample.reward)).clip(min=1e-300)
    shrunk: Floats = array_namespace(size).log1p(size) / size
    return sample.ratio * shrunk


@weight_rule(
    "implicit-exploration",
    grid={"gamma": np.geomspace(1, 1e-7, GRID_SIZE)},
    source="Gabbianelli, Neu and Papini 2024",
)
def implicit_exploration(sample: Sample, gamma: NonNegative) -> np.ndarray:
    """ω = π / (β + γ)."""
    return sample.target_prob / (sample.propensity + gamma)


# These weights shrink towards 1 and so keep a mean near 1, which blinds the balance selector.
@weight_rule("power-mean", grid={"lam": 0.5 / THRESHOLDS}, tune="ocv", source="Metelli et al. 2021")
def power_mean(sample: Sample, lam: Fraction) -> np.ndarray:
    """ω = ρ / (1 − λ + λρ)."""
    return sample.ratio / (1 - lam + lam * sample.ratio + 1e-300)


@weight_rule(
    "exp-smoothing", grid={"alpha": np.linspace(0.02, 1, GRID_SIZE)}, source="Aouali et al. 2023"
)
def exp_smoothing(sample: Sample, alpha: Fraction) -> np.ndarray:
    """ω = π / β^α."""
    return sample.target_prob / sample.propensity**alpha


@weight_rule("ips-c-ts", propensities="calibrated", source=UIPS_POSTER)
def ips_c_ts(sample: Sample) -> np.ndarray:
    """ω = π/β̂, where β̂ = softmax(scores / T) and T maximises the held-out likelihood."""
    return sample.ratio


@weight_rule("approx-knn", propensities="neighbours", needs=["context"], source="Raghu et al. 2018")
def approx_knn(sample: Sample) -> np.ndarray:
    """ω = π/β̂, where β̂ is the action's smoothed share among the k nearest other contexts."""
    return sample.ratio
