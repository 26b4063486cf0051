"""Features in the form in which a fit multiplies them, with the indicators of categories sparse."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, diags_array

from opebench.core.blocks import Index, blocks
from opebench.models.threads import in_threads

MAX_DENSITY = 1 / 16
"""A column is sparse if it differs from its usual value in no more than this share of the rows."""
MIN_SPARSE_COLUMNS = 32
SAMPLE_ROWS = 512


class Split(NamedTuple):
    """An (actions, features) array, such as weights or their gradient, by the kind of column."""

    dense: np.ndarray
    sparse: np.ndarray


@dataclass(frozen=True, eq=False)
class Design:
    """A (contexts, features) array whose first feature is the constant 1.

    A centred indicator is a constant plus a sparse column. The constant moves into the intercept,
    so a pass over a column of 500 categories costs about as much as one over a few numbers.
    """

    dense: np.ndarray
    sparse: csr_array | None
    """What the sparse columns add to their usual values."""
    is_sparse: np.ndarray
    usual: np.ndarray

    @classmethod
    def of(cls, features: np.ndarray | Design) -> Design:
        """Find the sparse columns of an array, if it has enough of them to matter."""
        if isinstance(features, Design):
            return features
        whole = cls(features, None, np.zeros(features.shape[1], bool), np.zeros(0, np.float32))
        if features.shape[1] <= MIN_SPARSE_COLUMNS:
            return whole
        sample = features[:: len(features) // SAMPLE_ROWS + 1]
        usual = np.sort(sample, axis=0)[len(sample) // 2]
        is_sparse = (sample != usual).mean(axis=0) <= MAX_DENSITY
        is_sparse[0] = False
        if is_sparse.sum() < MIN_SPARSE_COLUMNS:
            return whole

        def entries(block: slice) -> tuple[np.ndarray, ...]:
            x = features[block]
            row, column = np.divmod(np.flatnonzero((x != usual) & is_sparse), len(usual))
            return x[row, column] - usual[column], row + block.start, column

        parts = in_threads(entries, blocks(len(features), len(usual) // 4))
        values, row, column = map(np.concatenate, zip(*parts, strict=True))
        where = row.astype(np.int32), (is_sparse.cumsum(dtype=np.int32) - 1)[column]
        added = csr_array((values, where), (len(features), is_sparse.sum()))
        return cls(features.compress(~is_sparse, axis=1), added, is_sparse, usual[is_sparse])

    def __len__(self) -> int:
        return len(self.dense)

    def __getitem__(self, rows: Index) -> Design:
        added = None if self.sparse is None else self.sparse[rows]
        return Design(take_rows(self.dense, rows), added, self.is_sparse, self.usual)

    @property
    def width(self) -> int:
        return len(self.is_sparse)

    def split(self, weights: np.ndarray) -> Split:
        """Return the weights of `dense` and `sparse` that give the same scores."""
        if self.sparse is None:
            return Split(weights, weights[:, :0])
        dense, own = (weights.compress(x, axis=1) for x in (~self.is_sparse, self.is_sparse))
        dense[:, 0] += own @ self.usual
        return Split(dense, np.asfortranarray(own))  # so that each column's weights lie together

    def scores(self, weights: Split) -> np.ndarray:
        """Return the (contexts, actions) scores."""
        if self.sparse is None:  # with the actions down the rows, sums over a few of them vectorise
            return np.asarray((weights.dense @ self.dense.T).T)
        scores: np.ndarray = self.sparse @ weights.sparse.T
        scores += self.dense @ weights.dense.T
        return scores

    def highest_score(self, weights: Split) -> float:
        """Return a bound on the size of any score."""
        (dense, added), (longest, heaviest) = weights, self._sizes
        highest = np.abs(dense[:, 0]) + np.linalg.norm(dense[:, 1:], axis=1) * longest
        return float(highest.max() + np.abs(added).max(initial=0) * heaviest)

    @cached_property
    def _sizes(self) -> tuple[float, float]:
        heaviest = 0 if self.sparse is None else abs(self.sparse).sum(axis=1).max()
        return np.sqrt(np.einsum("cf,cf->c", self.dense, self.dense).max()), heaviest

    def joined(self, sums: Split) -> np.ndarray:
        """Turn weighted sums of `dense` and `sparse` into those of the features."""
        if self.sparse is None:
            return sums.dense
        own = sums.sparse + sums.dense[:, :1] * self.usual
        place = np.argsort(np.argsort(self.is_sparse, kind="stable"))
        return np.hstack([sums.dense, own]).take(place, axis=1)

    def sums(self, counts: csr_array) -> np.ndarray:
        """Return each action's sum of the features, by (contexts, actions) ``counts``."""

        def dense_sums(block: slice) -> np.ndarray:
            own = counts if block.stop - block.start == len(self) else counts[block]
            return np.asarray(own.T @ self.dense[block], float)

        dense = np.asarray(sum(in_threads(dense_sums, blocks(len(self), 4))))
        added = dense[:, :0] if self.sparse is None else (counts.T @ self.sparse).toarray()
        return self.joined(Split(dense, added))

    def gram(self, weight: np.ndarray) -> np.ndarray:
        """Return Σ weight x xᵀ over the contexts."""

        def dense_gram(block: slice) -> np.ndarray:
            x = self.dense[block]
            return np.asarray(x.T @ (x * weight[block, None]), float)

        dense = np.asarray(sum(in_threads(dense_gram, blocks(len(self), self.dense.shape[1]))))
        if self.sparse is None:
            return dense
        weighted = (diags_array(weight) @ self.sparse).T
        across, within = weighted @ self.dense, (weighted @ self.sparse).toarray()
        rows = self.joined(Split(dense, across.T)), self.joined(Split(across.astype(float), within))
        return self.joined(Split(rows[0].T, rows[1].T))


def take_rows(array: np.ndarray, rows: Index) -> np.ndarray:
    """Return ``array[rows]``. For rows of a few numbers, ``take`` is several times faster."""
    if isinstance(rows, np.ndarray) and rows.dtype.kind != "b":
        return array.take(rows, axis=0)
    return array[rows]


def centred(features: np.ndarray) -> np.ndarray:
    """Centre all features but the constant, in place."""
    parts = (features[block] for block in blocks(len(features), 16))
    mean = np.sum([np.ones(len(x), x.dtype) @ x for x in parts], 0, float) / len(features)
    mean[0] = 0
    features -= mean.astype(features.dtype)
    return features
