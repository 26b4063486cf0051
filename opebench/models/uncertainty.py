"""UIPS's uncertainty: U(x,a) = sqrt(ĝᵀ M⁻¹ ĝ), with M = I + Σ ĝĝᵀ over the fitted rows.

ĝ is the gradient of the logging model's score, scaled to unit length, so that 0 < U ≤ 1. Each
function takes the fitted rows as features and (contexts, actions) counts, and returns U for the
pairs (``features[context]``, ``action``).
"""

import numpy as np
from scipy import sparse

from opebench.core.blocks import blocks


def per_action(
    fitted_features: np.ndarray,
    fitted: sparse.csr_array,
    features: np.ndarray,
    context: np.ndarray,
    action: np.ndarray,
) -> np.ndarray:
    """ĝ is the context, and each action has its own M."""
    by_action = fitted.tocsc()
    order = np.argsort(action, kind="stable")
    values = np.empty(len(action))
    for rows in np.split(order, np.flatnonzero(np.diff(action[order])) + 1):
        own = slice(*by_action.indptr[action[rows[0]] :][:2])
        seen, times = by_action.indices[own], by_action.data[own]
        matrix = np.eye(features.shape[1])
        for block in blocks(len(seen), len(matrix)):
            matrix += _gram(fitted_features[seen[block]], times[block])
        inverse = np.linalg.inv(matrix)
        for block in blocks(len(rows), len(matrix)):
            values[rows[block]] = _width(features[context[rows[block]]], inverse)
    return values


def shared(
    fitted_features: np.ndarray,
    fitted: sparse.csr_array,
    features: np.ndarray,
    context: np.ndarray,
    action: np.ndarray,
    action_vectors: np.ndarray,
) -> np.ndarray:
    """ĝ is the context ⊙ the logging model's vector for the action, and there is one M."""
    cells = fitted.tocoo()
    matrix = np.eye(features.shape[1])
    for block in blocks(cells.nnz, len(matrix)):
        gradients = fitted_features[cells.row[block]] * action_vectors[cells.col[block]]
        matrix += _gram(gradients, cells.data[block])
    inverse = np.linalg.inv(matrix)
    values = np.empty(len(action))
    for block in blocks(len(action), len(matrix)):
        values[block] = _width(features[context[block]] * action_vectors[action[block]], inverse)
    return values


def _unit(vectors: np.ndarray) -> np.ndarray:
    wide = vectors.astype(np.float64)
    wide /= np.sqrt(np.einsum("rf,rf->r", wide, wide))[:, None] + 1e-30
    return wide


def _gram(gradients: np.ndarray, times: np.ndarray) -> np.ndarray:
    scaled = _unit(gradients) * np.sqrt(times)[:, None]
    gram: np.ndarray = scaled.T @ scaled
    return gram


def _width(gradients: np.ndarray, inverse: np.ndarray) -> np.ndarray:
    unit = _unit(gradients)
    widths: np.ndarray = np.sqrt(np.einsum("rf,rf->r", unit @ inverse, unit))
    return widths
