"""An estimate, and the four forms that turn weights into one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from opebench.core.log import Log
from opebench.core.log_fields import rows_per_decision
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

    def by_weight(self, weight: np.ndarray | None) -> Estimate:
        """Average the terms by the rows' own weights, which have a mean of 1."""
        if weight is None:
            return self
        if self.terms is None:
            raise ValueError("on a log with weights, an estimator must return one term a row")
        value = float(weight @ self.terms / len(weight))
        return replace(self, value=value, terms=value + weight * (self.terms - value))

    def by_decision(self, log: Log) -> Estimate:
        """Turn the mean reward of a row into that of a decision, which is the sum of its rows'."""
        if log.decision is None:
            return self
        scale = log.rows_per_decision
        if self.terms is None:
            return replace(self, value=scale * self.value)
        # Over a decision's rows, the centred terms then add up to its own total less the value.
        terms = scale * (self.terms + self.value * length_effect(log.decision, log.weight))
        return replace(self, value=scale * self.value, terms=terms)

    def standard_error(self, group: np.ndarray | None = None) -> float:
        """NaN where there are no terms, or too few."""
        if self.terms is None:
            return np.nan
        centred = self.terms - self.value
        sums = centred if group is None else np.bincount(group, centred)
        if len(sums) < 2:
            return np.nan
        return float(np.sqrt(sums @ sums * len(sums) / (len(sums) - 1)) / len(centred))


def length_effect(decision: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
    """Return each row's part in how far its decision's length is from the mean, in rows."""
    effect: np.ndarray = 1 - rows_per_decision(decision, weight) / np.bincount(decision)[decision]
    return effect if weight is None else weight * effect


def weighted(sample: Sample, weight: np.ndarray) -> Estimate:
    """mean[ω r]"""
    imbalance = (sample.mean(weight) - 1) * weighted_mean(sample, sample.reward, weight)
    terms = weight * sample.reward
    return Estimate(sample.mean(terms), terms, imbalance, weight=weight)


def self_normalised(sample: Sample, weight: np.ndarray) -> Estimate:
    """Σ ω r / Σ ω"""
    value, terms = normalised(sample, sample.reward, weight)
    return Estimate(value, terms, (sample.mean(weight) - 1) * value, weight=weight, normalised=True)


def doubly_robust(sample: Sample, weight: np.ndarray) -> Estimate:
    """mean[q̂(x,π) + ω (r − q̂)]"""
    residual = sample.reward - sample.q_logged
    return model_assisted(sample, sample.q_target + weight * residual, weight)


def self_normalised_doubly_robust(sample: Sample, weight: np.ndarray) -> Estimate:
    """mean[q̂(x,π)] + Σ ω (r − q̂) / Σ ω"""
    correction = normalised(sample, sample.reward - sample.q_logged, weight)[1]
    return replace(model_assisted(sample, sample.q_target + correction, weight), normalised=True)


Form = Callable[[Sample, np.ndarray], Estimate]

FORMS: dict[str, Form] = {
    "": weighted,
    "sn-": self_normalised,
    "dr-": doubly_robust,
    "sndr-": self_normalised_doubly_robust,
}


def weighted_mean(sample: Sample, values: np.ndarray, weight: np.ndarray) -> float:
    """Σ ω y / Σ ω. Where no row has weight, all that the log can offer is its plain mean."""
    weight = weight if sample.log.weight is None else weight * sample.log.weight
    total = weight.sum()
    return float(weight @ values / total) if total else sample.mean(values)


def normalised(sample: Sample, values: np.ndarray, weight: np.ndarray) -> tuple[float, np.ndarray]:
    """Return a weighted mean, within any strata, and its terms by the delta method."""
    if (strata := sample.strata) is None:
        mean, scale = weighted_mean(sample, values, weight), sample.mean(weight)
        return mean, mean + weight * (values - mean) / scale if scale else values
    own = np.ones(sample.n) if sample.log.weight is None else sample.log.weight
    weight = np.where((np.bincount(strata, own * weight) == 0)[strata], 1, weight)
    sizes, totals, sums = (np.bincount(strata, own * x) for x in (1, weight, weight * values))
    means, inverse = (x / np.where(totals == 0, 1, totals) for x in (sums, sizes))
    terms = means[strata] + weight * (values - means[strata]) * inverse[strata]
    return float(sizes @ means / sample.n), terms


def model_assisted(sample: Sample, terms: np.ndarray, weight: np.ndarray) -> Estimate:
    """An estimate whose bias is the reward model's error, times the share that ω leaves to it."""
    error = sample.cached(
        ("model error", sample.source),
        lambda: weighted_mean(sample, sample.reward - sample.q_logged, sample.ratio),
    )
    imbalance = (sample.mean(weight) - 1) * error
    return Estimate(sample.mean(terms), terms, imbalance, model_based=True, weight=weight)
