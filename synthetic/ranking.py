"""Ranking metrics at a cutoff K.

With y_j the gain at rank j, and y*_j that of the best order:

    P@K    = Σ_{j≤K} y_j / K
    R@K    = Σ_{j≤K} y_j / Σ_j y_j
    NDCG@K = Σ_{j≤K} y_j / log₂(j+1), over the same for y*
    MAP@K  = Σ_{j≤K} y_j P@j, over the same for y*, which for 0/1 gains is min(K, positives)

A context with no positive scores 0.
"""

import numpy as np

from opebench.policies.ranker import top

METRICS = ("p", "r", "ndcg", "map")


def ranking_metrics(
    scores: np.ndarray, gains: np.ndarray, k: int, rng: np.random.Generator
) -> np.ndarray:
    """Return (metrics, contexts), from (contexts, candidates) arrays. Ties fall at random."""
    ideal = np.take_along_axis(gains, top(gains, k), axis=1)
    ranked = np.take_along_axis(gains, ranking(scores, k, rng), axis=1)
    return metrics_of(ranked, ideal, gains.sum(axis=1), k)


def ranking(scores: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
    """The columns of each row's ``k`` highest scores, with ties in random order."""
    wide = scores.astype(np.float64)
    # Less than float32's spacing, so it reorders nothing but ties.
    wide += rng.random(wide.shape) * (1e-9 * np.abs(wide) + 1e-300)
    return top(wide, k)


def metrics_of(ranked: np.ndarray, ideal: np.ndarray, total: np.ndarray, k: int) -> np.ndarray:
    """Return (metrics, contexts), from the first gains in a policy's order and in the best one."""
    ranked, ideal = ranked[:, :k].astype(np.float64), ideal[:, :k].astype(np.float64)
    rank = np.arange(1, ranked.shape[1] + 1)
    discount, hits = 1 / np.log2(rank + 1), ranked.sum(axis=1)

    def precisions(order: np.ndarray) -> np.ndarray:
        sums: np.ndarray = (order * order.cumsum(axis=1)) @ (1 / rank)
        return sums

    found = np.array([hits, hits, ranked @ discount, precisions(ranked)])
    most = np.array([np.full(len(hits), k), total, ideal @ discount, precisions(ideal)])
    metrics: np.ndarray = found / np.where(most > 0, most, 1)
    return metrics
