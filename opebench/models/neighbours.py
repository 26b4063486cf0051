"""Propensities as the share of each action among the nearest contexts (Raghu et al. 2018)."""

from itertools import product

import numpy as np
from scipy import sparse

from opebench.core.blocks import Index, Table, blocks
from opebench.models.threads import in_threads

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
    search, kept_counts, n_actions = _Search(references[kept]), counts[kept], counts.shape[1]
    place = np.full(len(references), -1)
    place[kept] = np.arange(len(kept))

    def tally(found: np.ndarray) -> sparse.csr_array:
        starts = np.arange(len(found) + 1) * found.shape[1]
        cells = (np.ones(found.size, np.float32), found.ravel(), starts)
        chosen = sparse.csr_array(cells, shape=(len(found), len(kept)))
        return sparse.csr_array(chosen @ kept_counts)

    probe = kept[:2000]
    held_out = counts[probe].tocoo()
    ranked = search.nearest(references[probe], place[probe], max(SIZES), in_order=True)
    tallies = {k: tally(ranked[:, :k]) for k in SIZES}

    def likelihood(choice: tuple[int, float]) -> float:
        seen, alpha = tallies[choice[0]], choice[1]
        total = seen.sum(axis=1)[held_out.row] + alpha * n_actions
        return float(held_out.data @ np.log((seen[held_out.row, held_out.col] + alpha) / total))

    k, alpha = max(product(SIZES, SMOOTHING), key=likelihood)
    own = place if references is features else np.full(len(features), -1)

    def table(contexts: Index) -> np.ndarray:
        found = search.nearest(features[contexts], own[contexts], k)
        smoothed = tally(found).toarray() + alpha
        probs: np.ndarray = smoothed / smoothed.sum(axis=1, keepdims=True)
        return probs

    return table


class _Search:
    """A search through all references, by one matrix product and one partial sort a block.

    A reference's index takes the place of the last bits of its squared distance, which stays right
    to 0.4%. The sort then moves only one small integer for each pair.
    """

    def __init__(self, references: np.ndarray) -> None:
        self.index = np.arange(len(references), dtype=np.int32)
        self.mask = np.int32(2 ** len(references).bit_length() - 1)
        lengths = np.einsum("rf,rf->r", references, references)
        self.right = np.vstack([-2 * references.T, lengths, np.ones_like(lengths)])

    def nearest(self, x: np.ndarray, own: np.ndarray, k: int, in_order: bool = False) -> np.ndarray:
        """Return each row's ``k`` nearest references, apart from its ``own``, which may be -1."""
        k = min(k, len(self.index) - 1)
        left = np.column_stack([x, np.ones(len(x), np.float32), np.einsum("rf,rf->r", x, x)])

        def in_block(block: slice) -> np.ndarray:
            keys = (left[block] @ self.right).view(np.int32)
            keys &= ~self.mask
            keys |= self.index
            rows = np.flatnonzero(own[block] >= 0)
            keys[rows, own[block][rows]] = np.iinfo(np.int32).max
            keys.partition(k, axis=1)
            return np.asarray((np.sort(keys[:, :k]) if in_order else keys[:, :k]) & self.mask)

        return np.concatenate(list(in_threads(in_block, blocks(len(x), len(self.index)))))
