"""Estimators for many actions, which weight by what an action is like and not by which it is."""

from collections.abc import Callable

import numpy as np

from opebench.core.blocks import blocks
from opebench.core.log import Log
from opebench.core.sample import Sample
from opebench.estimators.estimate import Estimate, doubly_robust, weighted
from opebench.estimators.registry import estimator


@estimator(
    "mips",
    needs=["embedding", "all-propensities", "all-target-probs"],
    source="Saito and Joachims 2022",
)
def mips(sample: Sample) -> Estimate:
    """mean[ω r], with ω = Σ_a π(a|x) p(z|a) / Σ_a β(a|x) p(z|a) for the logged embedding z.

    It is unbiased if the action affects the reward only through z.
    """
    embedding = sample.log.embedding
    assert embedding is not None
    probs = _embedding_probs(sample.log, embedding)

    def likelihood(rows: slice) -> np.ndarray:
        by_dimension = [each[embedding[rows, k]] for k, each in enumerate(probs)]
        joint: np.ndarray = np.prod(by_dimension, axis=0)
        return joint

    return weighted(sample, _marginal_ratio(sample, likelihood))


@estimator(
    "offcem",
    needs=["clusters", "all-propensities", "reward-model"],
    source="Saito, Ren and Joachims 2023",
)
def offcem(sample: Sample) -> Estimate:
    """mean[q̂(x,π) + ω (r − q̂)], with ω = π(c|x) / β(c|x) for the logged action's cluster c.

    It is unbiased if q̂'s error is constant within each context and cluster. q̂ is the shared
    reward model, not the paper's two-step regression.
    """
    clusters = sample.log.clusters
    assert clusters is not None
    logged = clusters[sample.action]
    return doubly_robust(
        sample, _marginal_ratio(sample, lambda rows: logged[rows, None] == clusters)
    )


def _marginal_ratio(sample: Sample, likelihood: Callable[[slice], np.ndarray]) -> np.ndarray:
    """Σ_a π L / Σ_a β L, where L is each action's likelihood of what a row shows."""
    tables = sample.policy.prob, sample.models.logging(sample.source).table
    ratio = np.empty(sample.n)
    for rows in blocks(sample.n, sample.log.n_actions):
        contexts, place = np.unique(sample.log.context_index[rows], return_inverse=True)
        shown = likelihood(rows)
        target, logging = (
            np.einsum("ra,ra->r", t(contexts)[place], shown, dtype=float) for t in tables
        )
        ratio[rows] = target / logging
    return ratio


def _embedding_probs(log: Log, embedding: np.ndarray) -> list[np.ndarray]:
    """p(z|a) as (categories, actions), for each dimension."""
    if log.embedding_probs is not None:
        return list(np.ascontiguousarray(log.embedding_probs.transpose(1, 2, 0)))
    probs = []
    for category in embedding.T:
        counts = np.zeros((category.max() + 1, log.n_actions))
        np.add.at(counts, (category, log.action), 1)
        counts[:, ~counts.any(axis=0)] = counts.sum(axis=1, keepdims=True)  # unlogged: the average
        probs.append(counts / counts.sum(axis=0))
    return probs
