"""The pseudo-inverse estimator, for rewards that are a sum of terms for each slot and item.

A list gets one weight G, which may be negative, so only the list's total reward R matters.
"""

from itertools import permutations
from math import perm

import numpy as np
from scipy import sparse

from opebench.core import plackett_luce
from opebench.core.blocks import blocks
from opebench.core.rankers import OnLists
from opebench.core.ranking_sample import RankingSample
from opebench.estimators.estimate import Estimate, self_normalised, weighted
from opebench.estimators.rankings.weights import list_need
from opebench.estimators.registry import estimator

MAX_LISTS, MAX_PAIRS = 50_000, 120
"""Under Plackett-Luce logging, each context's lists are enumerated, and a matrix with a row for
each pair of a slot and an item is inverted."""
SWAMINATHAN, VLASSIS = "Swaminathan et al. 2017", "Vlassis et al. 2021"


def _is_small_ranker(sample: RankingSample) -> bool:
    log = sample.log
    width = log.n_offered
    is_known = log.ranker is not None if sample.source == "logged" else log.is_one_draw
    is_small = perm(width, log.n_slots) <= MAX_LISTS and width * log.n_slots <= MAX_PAIRS
    return is_known and is_small and sample.target.policy is not None


FACTORED = list_need(
    "factored", "slots that logging draws independently", lambda x: x.log.is_factored
)
PAIRWISE = list_need(
    "pairwise",
    "slots that logging draws independently, or with the target's marginals and a Plackett-Luce "
    f"logging policy of at most {MAX_LISTS:,} lists and {MAX_PAIRS} slots × items",
    lambda x: x.log.is_factored or (_is_small_ranker(x) and x.knows_target("marginal")),
)


@estimator("pi", needs=[PAIRWISE], source=SWAMINATHAN)
def pseudo_inverse(sample: RankingSample) -> Estimate:
    """mean[G R], with G = E_π[z]ᵀ E_β[z zᵀ]⁺ z, where z marks the list's pairs of slot and item.

    With independent slots, G = 1 + Σ_k (Y_k − 1), where Y_k is slot k's own importance weight.
    """
    return weighted(sample, list_weights(sample)[sample.log.decision])


@estimator("sn-pi", needs=[PAIRWISE], source=SWAMINATHAN)
def self_normalised_pi(sample: RankingSample) -> Estimate:
    """Σ G R / Σ G, with the weights of pi."""
    return self_normalised(sample, list_weights(sample)[sample.log.decision])


@estimator("pi-cv", needs=[PAIRWISE], source=VLASSIS)
def pi_with_controls(sample: RankingSample) -> np.ndarray:
    """mean[G R] − Σ_k c_k mean[Y_k − 1], with c_k = Σ G R (Y_k − 1) / Σ (Y_k − 1)².

    Where the slots are not independent, G − 1 is the one control variate.
    """
    log, weight = sample.log, list_weights(sample)
    controls = _excess(sample) if log.is_factored else weight[:, None] - 1
    own = np.ones(log.n_lists) if log.weight is None else log.weight[log.first_rows]
    totals = weight * np.bincount(log.decision, sample.reward)
    return _controlled(
        sample, controls @ ((own * totals) @ controls / (own @ controls**2 + 1e-300))
    )


@estimator("pi-plus", needs=[FACTORED], source=VLASSIS)
def pi_plus(sample: RankingSample, prior: float | None = None) -> np.ndarray:
    """PI++: pi-cv with c_k = P (1 − H / Var Y_k), where H is the harmonic mean of those variances.

    P is the ``prior`` guess of a list's reward, which by default is the log's mean.
    """
    excess = _excess(sample)
    variance = (excess**2).mean(axis=0)
    excess, variance = excess[:, variance > 0], variance[variance > 0]
    prior = sample.mean(sample.reward) * sample.log.rows_per_decision if prior is None else prior
    harmonic = len(variance) / (1 / variance).sum() if len(variance) else 0
    return _controlled(sample, excess @ (prior * (1 - harmonic / variance)))


def list_weights(sample: RankingSample) -> np.ndarray:
    """Return G for each list."""
    if sample.log.is_factored:
        return np.asarray(1 + _excess(sample).sum(axis=1))
    ranker = sample.models.ranker(sample.source)
    assert ranker is not None
    return sample.cached(("pseudo-inverse", sample.source), lambda: _general(sample, ranker))


def _excess(sample: RankingSample) -> np.ndarray:
    """Return the (lists, slots) Y_k − 1."""
    return sample.log.by_list(sample.slot_ratio(sample.log.view) - 1)


def _controlled(sample: RankingSample, control: np.ndarray) -> np.ndarray:
    log = sample.log
    by_row = (control / np.bincount(log.decision))[log.decision]
    return np.asarray(list_weights(sample)[log.decision] * sample.reward - by_row)


def _general(sample: RankingSample, logging: OnLists) -> np.ndarray:
    log, logits = sample.log, logging.ranker.logits
    width, lengths, found = logits.shape[1], np.bincount(log.decision), np.empty(log.n_lists)
    for slots in np.unique(lengths).tolist():
        every = np.array(list(permutations(range(width), slots)))
        pairs, size = _pairs(every + width * np.arange(slots), slots * width), slots * width
        lists = np.flatnonzero(lengths == slots)
        lists = lists[np.argsort(logging.index[lists], kind="stable")]
        for block in blocks(len(lists), len(every)):
            own = lists[block]
            contexts, place = np.unique(logging.index[own], return_inverse=True)
            probs = plackett_luce.joint(logits[contexts], every)
            second = (probs @ pairs).reshape(-1, size, size)
            rows = log.rows[own, :slots].ravel()
            offers = None if log.offers is None else log.offers[log.decision[rows]]
            wanted = sample.policy.prob(rows, offers)
            shown = log.columns[own, :slots] + width * np.arange(slots)
            solved = np.take_along_axis(_inverse(second)[place], shown[:, :, None], axis=1).sum(
                axis=1
            )
            found[own] = np.einsum("lz,lz->l", solved, wanted.reshape(len(own), size))
    return found


def _pairs(entries: np.ndarray, size: int) -> sparse.csr_array:
    """Return each list's z zᵀ as a row, given the places of the ones in its z."""
    cells = (entries[:, :, None] * size + entries[:, None, :]).reshape(len(entries), -1)
    starts = np.arange(0, cells.size + 1, cells.shape[1])
    return sparse.csr_array((np.ones(cells.size), cells.ravel(), starts), (len(cells), size**2))


def _inverse(second: np.ndarray) -> np.ndarray:
    """Invert E_β[z zᵀ] with its diagonal scaled to 1, which keeps rare items above the cutoff."""
    marginal = np.einsum("czz->cz", second)
    scale = np.where(marginal > 0, np.maximum(marginal, 1e-300) ** -0.5, 0)
    outer = scale[:, :, None] * scale[:, None, :]
    return np.asarray(outer * np.linalg.pinv(outer * second, 1e-11, hermitian=True))
