"""Policies that follow from a table of scores, with no training."""

import numpy as np

from opebench.core import blocks
from opebench.core.blocks import Index, Table


def uniform(n_contexts: int, n_actions: int) -> Table:
    """Every action alike."""
    return np.broadcast_to(1 / n_actions, (n_contexts, n_actions)).__getitem__


def eps_greedy(scores: Table, epsilon: float) -> Table:
    """Share 1 − ε among the actions of the highest score, and ε among all."""

    def probs(contexts: Index) -> np.ndarray:
        block = scores(contexts)
        best: np.ndarray = (block == block.max(axis=1, keepdims=True)).astype(np.float32)
        best *= ((1 - epsilon) / blocks.row_sums(best))[:, None]
        best += epsilon / block.shape[1]
        return best

    return probs


def softmax(scores: Table, tau: float) -> Table:
    """Probabilities in proportion to exp(score / τ)."""
    return lambda contexts: blocks.softmax(scores(contexts) / tau)
