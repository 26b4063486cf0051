"""Propensities as the share of each action among the nearest contexts (Raghu et al. 2018)."""

from itertools import product

import numpy as np
from scipy import sparse
lazy from sklearn.neighbors import NearestNeighbors

from opebench.core.blocks import Index, Table

MAX_PAIRS = 2**30  # the search costs contexts × references
REFERENCES = (2000, 20_000)
SIZES = (3, 10, 30, 100, 300)
SMOOTHING = (0.01, 0.1, 1.0, 10.0)


def neighbour_table(
    references: np.ndarray, counts: sparse.csr_array, features: np.ndarray, seed: int
) -> Table:
    """(count + α) / (rows + α·actions) over the k references nearest to each of ``features``.

    A context is never its own neighbour. k and α maximise the leave-one-out likelihood.
    """
    count = np.clip(MAX_PAIRS // len(features), *REFERENCES)
    kept = np.random.default_rng(seed).permutation(len(references))[:count]
    search = NearestNeighbors(algorithm="brute").fit(references[kept])
    kept_counts, n_actions = counts[kept], counts.shape[1]

    def nearest(x: np.ndarray, own: np.ndarray | None, k: int) -> np.ndarray:
        found: np.ndarray = search.kneighbors(x, min(k + 1, len(kept)), return_distance=False)
        if own is not None:
            itself_last = np.argsort(kept[found] == own[:, None], axis=1, kind="stable")
            found = np.take_along_axis(found, itself_last, axis=1)
        return found[:, : min(k, len(kept) - 1)]

    def tally(found: np.ndarray) -> sparse.csr_array:
        starts = np.arange(len(found) + 1) * found.shape[1]
        cells = (np.ones(found.size, np.float32), found.ravel(), starts)
        chosen = sparse.csr_array(cells, shape=(len(found), len(kept)))
        return sparse.csr_array(chosen @ kept_counts)

    probe = kept[:2000]
    held_out, ranked = counts[probe].tocoo(), nearest(references[probe], probe, max(SIZES))
    tallies = {k: tally(ranked[:, :k]) for k in SIZES}

    def likelihood(choice: tuple[int, float]) -> float:
        seen, alpha = tallies[choice[0]], choice[1]
        total = seen.sum(axis=1)[held_out.row] + alpha * n_actions
        return float(held_out.data @ np.log((seen[held_out.row, held_out.col] + alpha) / total))

    k, alpha = max(product(SIZES, SMOOTHING), key=likelihood)
    own = np.arange(len(features)) if references is features else None

    def table(contexts: Index) -> np.ndarray:
        found = nearest(features[contexts], None if own is None else own[contexts], k)
        smoothed = tally(found).toarray() + alpha
        probs: np.ndarray = smoothed / smoothed.sum(axis=1, keepdims=True)
        return probs

    return table
