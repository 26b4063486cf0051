"""Estimators for position-based clicks: slot k is examined with probability θ_k, whatever it holds.

A click in one slot then says what its item would earn in another. Each weight is written for a
random target, with π_j(a) its marginal probability of the item a in slot j.
"""

from dataclasses import replace
from typing import Annotated

import numpy as np
from annotated_types import Ge

from opebench.core.errors import InputError
from opebench.core.ranking_sample import RankingSample
from opebench.core.sample import Source
from opebench.estimators.estimate import Estimate, weighted
from opebench.estimators.rankings.weights import list_need
from opebench.estimators.registry import estimator

BUCHHOLZ = "Buchholz et al. 2022"


def _knows_logging(sample: RankingSample) -> bool:
    log = sample.log
    has_table = log.logging_probs is not None and (log.view == "marginal" or log.is_factored)
    if sample.source == "logged":
        return log.ranker is not None or has_table
    return sample.models.knows("marginal", sample.source)


TARGET = list_need(
    "target-marginals",
    "the target's marginal probabilities of all items",
    lambda x: x.target.policy is not None and x.knows_target("marginal") and not x.log.has_repeats,
)
LOGGING = list_need(
    "logging-marginals",
    "the logging policy's scores (--logging-scores), or with estimated propensities",
    _knows_logging,
)


@estimator("pbm", propensities="none", needs=[TARGET], source="Li et al. 2018")
def position_based(sample: RankingSample, examination: str | None = None) -> Estimate:
    """mean[ω r], with ω = Σ_j π_j(a) θ_j / θ_k. Logging must show all of the target's items.

    Those that it does not show earn nothing, and their share is reported as ``unshown``.
    ``examination`` gives θ, as in 1/0.6/0.4. By default it is estimated from the items that
    logging shows in several slots, which takes a random logging policy.
    """
    theta = _examination(sample, examination)
    found = _estimate(sample, _target(sample) @ theta / theta[sample.log.slot], theta)
    unshown = round(1 - sample.mean(_target(sample).sum(axis=1)), 3)
    return replace(found, chosen={**found.chosen, "unshown": abs(unshown)})


@estimator("policy-aware", needs=[TARGET, LOGGING], source="Oosterhuis and de Rijke 2020")
def policy_aware(sample: RankingSample, examination: str | None = None) -> Estimate:
    """mean[ω r], with ω = Σ_j π_j(a) θ_j / Σ_l θ_l β_l(a), and θ as in pbm."""
    return interpol(sample, sample.log.n_slots, examination)


@estimator(
    "interpol",
    grid={"window": lambda sample: range(min(sample.log.n_slots, 10))},  # type: ignore[attr-defined]
    tune="slope",
    needs=[TARGET, LOGGING],
    source=BUCHHOLZ,
)
def interpol(
    sample: RankingSample, window: Annotated[int, Ge(0)], examination: str | None = None
) -> Estimate:
    """policy-aware, from the slots within a window of the target's. A window of 0 is iips.

    A wider window lowers the variance, and trusts θ more. θ is as in pbm.
    """
    log, theta = sample.log, _examination(sample, examination)
    near = np.abs(np.subtract.outer(*[np.arange(log.n_slots)] * 2)) <= window
    exposure = (_logging(sample, sample.source) * theta) @ near
    ratios = _target(sample) * theta * near[log.slot] / np.maximum(exposure, 1e-300)
    return _estimate(sample, ratios.sum(axis=1), theta)


def _estimate(sample: RankingSample, weight: np.ndarray, theta: np.ndarray) -> Estimate:
    """These weights need not have a mean of 1, so their imbalance says nothing."""
    chosen = {"examination": "/".join(f"{each:.3g}" for each in theta)}
    return replace(weighted(sample, weight), imbalance=None, chosen=chosen)


def _target(sample: RankingSample) -> np.ndarray:
    return sample.cached("target across", lambda: sample.log.across(sample.policy.prob))


def _logging(sample: RankingSample, source: Source) -> np.ndarray:
    table = sample.models.logging_in("marginal", source).table
    return sample.cached(("logging across", source), lambda: sample.log.across(table))


def _examination(sample: RankingSample, given: str | None) -> np.ndarray:
    if given is None:
        return sample.cached(("examination", sample.source), lambda: _harvested(sample))
    try:
        theta = np.array(given.split("/"), float)
    except ValueError:
        theta = np.zeros(0)
    if len(theta) != sample.log.n_slots or not ((theta > 0) & (theta <= 1)).all():
        raise InputError(
            f"examination needs a probability above 0 for each of {sample.log.n_slots} slots, as "
            f"in examination=1/0.6/0.4, but is {given!r}"
        )
    return theta


def _harvested(sample: RankingSample) -> np.ndarray:
    """Compare neighbouring slots' rewards on the items that both show (Agarwal et al. 2019)."""
    log, source = sample.log, sample.source if _knows_logging(sample) else "estimated"
    across, rows = _logging(sample, source), np.arange(log.n)
    own = np.maximum(across[rows, log.slot], 1e-300)
    reward = sample.reward if log.weight is None else sample.reward * log.weight
    padded = np.pad(across, [(0, 0), (1, 1)])
    upper, lower = (
        np.bincount(log.slot, reward * other / (own + other))
        for other in (padded[rows, log.slot + 2], padded[rows, log.slot])
    )
    steps = np.divide(lower[1:], upper[:-1], out=np.ones(log.n_slots - 1), where=upper[:-1] != 0)
    return np.concatenate([[1], np.maximum(steps, 0.01).cumprod()])
