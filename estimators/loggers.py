"""Estimators for logs of several logging policies.

Logger j made n_j of the rows with the probabilities β_j, and β̄ = Σ n_j β_j / n is their mixture.
"""

import warnings
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from opebench.core.errors import FitWarning
from opebench.core.mixture import Mixture, PooledSample, logger_means
from opebench.core.needs import NEEDS, Need
from opebench.estimators.estimate import Estimate, doubly_robust, weighted
from opebench.estimators.evidence import Evidence, evidence_of
from opebench.estimators.registry import estimator

AGARWAL, KALLUS = "Agarwal et al. 2017", "Kallus, Saito and Uehara 2021"

NEEDS["loggers"] = Need("several loggers (--logger)", lambda x: isinstance(x, PooledSample))
_IPS, _DR = ["loggers"], ["loggers", "reward-model"]


@estimator("naive-ips", needs=_IPS, source=AGARWAL)
def naive_ips(sample: PooledSample) -> Estimate:
    """mean[r π/β_j], by each row's own logger. Every logger must cover the target."""
    return weighted(sample, _own_ratio(sample))


@estimator("naive-dr", needs=_DR, source=KALLUS)
def naive_dr(sample: PooledSample) -> Estimate:
    """mean[q̂(x,π) + (r − q̂) π/β_j]. Every logger must cover the target."""
    return doubly_robust(sample, _own_ratio(sample))


@estimator("balanced-ips", needs=_IPS, source=AGARWAL)
def balanced_ips(sample: PooledSample) -> Estimate:
    """mean[r π/β̄], by the mixture of the loggers. Only the mixture must cover the target."""
    return weighted(sample, _mixture_ratio(sample))


@estimator("balanced-dr", needs=_DR, source=KALLUS)
def balanced_dr(sample: PooledSample) -> Estimate:
    """mean[q̂(x,π) + (r − q̂) π/β̄]. Only the mixture must cover the target."""
    return doubly_robust(sample, _mixture_ratio(sample))


@estimator("weighted-ips", needs=_IPS, source=AGARWAL)
def weighted_ips(sample: PooledSample) -> Estimate:
    """Each logger's own IPS, averaged in proportion to n_j over the variance of its terms."""
    return _by_precision(sample, np.zeros(sample.n), sample.reward)


@estimator("weighted-dr", needs=_DR, source=KALLUS)
def weighted_dr(sample: PooledSample) -> Estimate:
    """mean[q̂(x,π)], plus each logger's own correction in proportion to n_j over DR's variance."""
    return _by_precision(sample, sample.q_target, sample.reward - sample.q_logged)


def _by_precision(sample: PooledSample, expected: np.ndarray, residual: np.ndarray) -> Estimate:
    log, logger, ratio = sample.log, sample.log.logger.codes, _own_ratio(sample)

    def centred(values: np.ndarray) -> np.ndarray:
        return np.asarray(values - logger_means(log, logger, values)[logger])

    _warn_if_loggers_differ(sample)
    variance = logger_means(log, logger, centred(expected + ratio * residual) ** 2)
    # A logger that happened to earn nothing is not infinitely precise.
    implied = logger_means(log, logger, ratio**2).clip(1) * (sample.mean(residual**2) or 1)
    precision = 1 / np.where(variance > 1e-12 * implied, variance, implied)[logger]
    correction = precision / sample.mean(precision) * ratio * residual
    return Estimate.of_terms(expected + sample.mean(correction) + centred(correction))


def _own_ratio(sample: PooledSample) -> np.ndarray:
    if (uncovered := sample.uncovered()) is not None:
        message = f"{uncovered} So the naive and the weighted estimators are biased."
        warnings.warn(message, FitWarning, stacklevel=2)
    return sample.own_ratio


def _mixture_ratio(sample: PooledSample) -> np.ndarray:
    _warn_if_loggers_differ(sample)
    return sample.target_prob / sample.mixture_propensity


def _warn_if_loggers_differ(sample: PooledSample) -> None:
    if sample.models.loggers_differ(sample.source):
        warnings.warn(
            "The loggers met different contexts or rewards, so the balanced and the weighted "
            "estimators are biased.",
            FitWarning,
            stacklevel=2,
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class PooledEvidence(Evidence):
    """The evidence of loggers that are mixed.

    A segment or a period may hold far more of one logger than the log does, so it is mixed anew.
    """

    mixture: Mixture
    target_prob: np.ndarray

    def take(self, rows: np.ndarray) -> Self:
        part, mixture = super().take(rows), self.mixture.take(rows)
        if len(rows) == self.n:  # the whole log keeps its mixture, which may have been given
            return replace(part, mixture=mixture)
        ratio = part.target_prob / mixture.propensity_for(part.target_prob)
        return replace(part, mixture=mixture, ratio=ratio)


@evidence_of.register
def _evidence(sample: PooledSample, model: bool = True) -> Evidence:
    def compute() -> Evidence:
        if sample.models.loggers_differ(sample.source):
            return Evidence.of(sample, model)
        mixture = sample.models.mixture(sample.source)
        return PooledEvidence.of(sample, model, mixture=mixture, target_prob=sample.target_prob)

    return sample.cached(("evidence", sample.source, model), compute)
