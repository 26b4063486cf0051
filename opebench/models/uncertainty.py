"""UIPS's uncertainty: U(x,a) = sqrt(ĝᵀ M⁻¹ ĝ), with M = I + Σ ĝĝᵀ over the fitted rows.

ĝ is the gradient of the logging model's score, scaled to unit length, so that 0 < U ≤ 1. Each
function takes the fitted rows as features and (contexts, actions) counts, and returns U for the
pairs (``features[context]``, ``action``).
"""

from functools import partial

import numpy as np
from scipy import sparse

from opebench.core.blocks import blocks
from opebench.models.threads import for_each

MIN_THREADED_CELLS = 2**15


def per_action(
    fitted_features: np.ndarray,
    fitted: sparse.csr_array,
    features: np.ndarray,
    context: np.ndarray,
    action: np.ndarray,
) -> np.ndarray:
    """ĝ is the context, and each action has its own M."""
    by_action = fitted.tocsc()
    order = np.argsort(action.astype(np.min_scalar_type(fitted.shape[1])), kind="stable")
    values = np.empty(len(action))

    def of_action(rows: np.ndarray) -> None:
        own = slice(*by_action.indptr[action[rows[0]] :][:2])
        seen, times = by_action.indices[own], by_action.data[own]
        if len(seen) < features.shape[1] / 2:
            width = partial(_width_by_rows, _scaled(fitted_features[seen], times))
        else:
            matrix = np.eye(features.shape[1])
            for block in blocks(len(seen), 4 * len(matrix)):
                matrix += _gram(fitted_features.take(seen[block], axis=0), times[block])
            width = partial(_width, inverse=np.linalg.inv(matrix))
        for block in blocks(len(rows), 4 * features.shape[1]):
            values[rows[block]] = width(features.take(context[rows[block]], axis=0))

    parts = np.split(order, np.flatnonzero(np.diff(action[order])) + 1)
    is_long = len(action) * features.shape[1] >= MIN_THREADED_CELLS * len(parts)
    for_each(of_action, parts, least=2 if is_long else np.inf)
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


def _unit(vectors: np.ndarray, length: np.ndarray | float = 1.0) -> np.ndarray:
    wide = vectors.astype(np.float64)
    wide *= (length / (np.sqrt(np.einsum("rf,rf->r", wide, wide)) + 1e-30))[:, None]
    return wide


def _scaled(gradients: np.ndarray, times: np.ndarray) -> np.ndarray:
    return _unit(gradients, np.sqrt(times))


def _gram(gradients: np.ndarray, times: np.ndarray) -> np.ndarray:
    scaled = _scaled(gradients, times)
    gram: np.ndarray = scaled.T @ scaled
    return gram


def _width(gradients: np.ndarray, inverse: np.ndarray) -> np.ndarray:
    unit = _unit(gradients)
    widths: np.ndarray = np.sqrt(np.einsum("rf,rf->r", unit @ inverse, unit))
    return widths


def _width_by_rows(seen: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    """Solve among an action's few rows, and not among the many features (Woodbury's identity)."""
    unit = _unit(gradients)
    overlap = seen @ unit.T
    explained = overlap * np.linalg.solve(np.eye(len(seen)) + seen @ seen.T, overlap)
    return np.asarray(np.sqrt(np.einsum("rf,rf->r", unit, unit) - explained.sum(axis=0)))
