"""Kernel estimators of a deterministic target's value, and ``auto`` for continuous actions."""

from dataclasses import replace

import numpy as np

from opebench.core.sample import Sample
from opebench.core.settings import Positive
from opebench.estimators.apply import parse_estimator, tuned_terms
from opebench.estimators.auto import best_estimate
from opebench.estimators.continuous.kernels import KERNELS, KernelName, Smoothed
from opebench.estimators.continuous.sample import ContinuousSample
from opebench.estimators.diagnostics import is_on_policy
from opebench.estimators.estimate import Estimate, Form, self_normalised, weighted
from opebench.estimators.limits import assumed_range
from opebench.estimators.registry import estimator

_KALLUS = "Kallus and Zhou 2018"


@estimator("kernel-ips", needs=["target-number"], source=_KALLUS)
def kernel_ips(
    sample: Sample,
    kernel: KernelName = "epanechnikov",
    bandwidth: Positive | None = None,
    boundary: bool = True,
) -> Estimate:
    """mean[ω r], with ω = κ((t(x) − a)/h) / (h β(a|x)) for a target that takes the number t(x).

    The bandwidth h is in the action's units. Unless it is given, it is chosen from the log, in
    proportion to the logging policy's spread in each context. With boundary, ω is divided by the
    kernel's mass within the logged range.
    """
    return _smoothed(weighted, sample, kernel, bandwidth, boundary)


@estimator("kernel-snips", needs=["target-number"], source=_KALLUS)
def kernel_snips(
    sample: Sample,
    kernel: KernelName = "epanechnikov",
    bandwidth: Positive | None = None,
    boundary: bool = True,
) -> Estimate:
    """Σ ω r / Σ ω, with the weights of kernel-ips."""
    return _smoothed(self_normalised, sample, kernel, bandwidth, boundary)


@estimator("kernel-dr", needs=["target-number", "reward-model"], source="Colangelo and Lee 2020")
def kernel_dr(
    sample: Sample,
    kernel: KernelName = "epanechnikov",
    bandwidth: Positive | None = None,
    boundary: bool = True,
    at_logged: bool = True,
) -> Estimate:
    """mean[q̂(x,t) + ω (r − q̂(x,a))], with the weights of kernel-ips.

    Without at_logged, the residual is r − q̂(x,t), as in obp. That keeps all the smoothing bias.
    """

    def form(sample: Sample, weight: np.ndarray) -> Estimate:
        residual = sample.reward - (sample.q_logged if at_logged else sample.q_target)
        terms = sample.q_target + weight * residual
        return Estimate(sample.mean(terms), terms, model_based=True, weight=weight)

    return _smoothed(form, sample, kernel, bandwidth, boundary, model=at_logged)


def _smoothed(
    form: Form,
    sample: Sample,
    kernel: KernelName,
    bandwidth: float | None,
    boundary: bool,
    model: bool = False,
) -> Estimate:
    assert isinstance(sample, ContinuousSample)
    assert sample.number is not None
    log, chosen = sample.log, {}
    if bandwidth is None:
        tried = sample.bandwidths(model=model)
        widths = KERNELS[kernel].stretch * tried.smoothed(tried.most_accurate).bandwidth
        chosen = _median(widths)
    else:
        widths = np.full(log.n_contexts, bandwidth)
    density = log.at_logged(Smoothed(log, sample.number, widths, kernel, boundary).prob)
    return replace(form(sample, density / sample.propensity), chosen=chosen)


@best_estimate.register
def _blend_bandwidths(sample: ContinuousSample) -> Estimate:
    """Correct the reward model by the residuals' mean under a blend of all the bandwidths."""
    if sample.number is None:
        if is_on_policy(sample.ratio):
            return Estimate.of_terms(sample.reward)
        name = "sn-shrinkage" if sample.target.policy is None else "sndr-shrinkage"
        found = tuned_terms(parse_estimator(name), sample)
        return replace(found, chosen={"estimator": name, **found.chosen})
    tried = sample.bandwidths(model=True)
    terms = sample.q_target + tried.blended_terms()
    value = float(np.clip(sample.mean(terms), *assumed_range(sample.reward)))
    chosen = _median(tried.smoothed(tried.most_accurate).bandwidth)
    return Estimate(value, terms + value - sample.mean(terms), model_based=True, chosen=chosen)


def _median(bandwidth: np.ndarray) -> dict[str, float]:
    return {"bandwidth": float(f"{np.median(bandwidth):.3g}")}
