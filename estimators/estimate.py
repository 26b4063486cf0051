"""An estimate, and the four forms that turn weights into one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from opebench.core.sample import Sample


@dataclass(frozen=True)
class Estimate:
    """What an estimator makes of one sample."""

    value: float

    terms: np.ndarray | None = None
    """One term a row, whose mean is the value and whose spread gives its standard error."""

    imbalance: float | None = None
    """The bias that shows in weights whose mean is not 1, as unbiased weights' would be."""

    model_based: bool = False

    chosen: Mapping[str, Any] = field(default_factory=dict)
    """What was chosen from the log."""

    weight: np.ndarray | None = None
    """For a weighting, ω: the weight of each row's reward, or of its residual."""

    normalised: bool = False
    """Whether the weights were divided by their mean."""

    @classmethod
    def of_terms(cls, terms: np.ndarray, imbalance: float | None = None) -> Estimate:
        return cls(float(terms.mean()), terms, imbalance)

    def by_decision(self, decision: np.ndarray | None) -> Estimate:
        """Turn the mean reward of a row into that of a decision, which is the sum of its rows'."""
        if decision is None:
            return self
        sizes = np.bincount(decision)
        value, scale = self.value * sizes.mean(), sizes.mean()
        # Over a decision's rows, the centred terms then add up to its own total less the value.
        terms = (
            None if self.terms is None else value + scale * (self.terms - value / sizes[decision])
        )
        return replace(self, value=float(value), terms=terms)

    def standard_error(self, group: np.ndarray | None = None) -> float:
        """NaN where there are no terms, or too few."""
        if self.terms is None:
            return np.nan
        centred = self.terms - self.value
        sums = centred if group is None else np.bincount(group, centred)
        if len(sums) < 2:
            return np.nan
        return float(np.sqrt(sums @ sums * len(sums) / (len(sums) - 1)) / len(centred))


def weighted(sample: Sample, weight: np.ndarray) -> Estimate:
    """mean[ω r]"""
    imbalance = (weight.mean() - 1) * weighted_mean(sample.reward, weight)
    terms = weight * sample.reward
    return Estimate(float(terms.mean()), terms, imbalance, weight=weight)


def self_normalised(sample: Sample, weight: np.ndarray) -> Estimate:
    """Σ ω r / Σ ω"""
    value = weighted_mean(sample.reward, weight)
    terms, imbalance = _normalised(sample.reward, weight), (weight.mean() - 1) * value
    return Estimate(value, terms, imbalance, weight=weight, normalised=True)


def doubly_robust(sample: Sample, weight: np.ndarray) -> Estimate:
    """mean[q̂(x,π) + ω (r − q̂)]"""
    residual = sample.reward - sample.q_logged
    return model_assisted(sample, sample.q_target + weight * residual, weight)


def self_normalised_doubly_robust(sample: Sample, weight: np.ndarray) -> Estimate:
    """mean[q̂(x,π)] + Σ ω (r − q̂) / Σ ω"""
    correction = _normalised(sample.reward - sample.q_logged, weight)
    return replace(model_assisted(sample, sample.q_target + correction, weight), normalised=True)


Form = Callable[[Sample, np.ndarray], Estimate]

FORMS: dict[str, Form] = {
    "": weighted,
    "sn-": self_normalised,
    "dr-": doubly_robust,
    "sndr-": self_normalised_doubly_robust,
}


def weighted_mean(values: np.ndarray, weight: np.ndarray) -> float:
    """Σ ω y / Σ ω. Where no row has weight, all that the log can offer is its plain mean."""
    total = weight.sum()
    return float(weight @ values / total if total else values.mean())


def _normalised(values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The terms of a weighted mean, by the delta method."""
    mean, scale = weighted_mean(values, weight), weight.mean()
    terms: np.ndarray = mean + weight * (values - mean) / scale if scale else values
    return terms


def model_assisted(sample: Sample, terms: np.ndarray, weight: np.ndarray) -> Estimate:
    """An estimate whose bias is the reward model's error, times the share that ω leaves to it."""
    error = sample.cached(
        ("model error", sample.source),
        lambda: weighted_mean(sample.reward - sample.q_logged, sample.ratio),
    )
    imbalance = (weight.mean() - 1) * error
    return Estimate(float(terms.mean()), terms, imbalance, model_based=True, weight=weight)
