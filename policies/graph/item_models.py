"""Baselines that score an item by a weighted sum over the items that the user liked."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy import linalg, sparse

from opebench.core.blocks import blocks
from opebench.datasets.graphs.graph import LIKED, Graph
from opebench.policies.task import Inputs

MAX_SIDE = 16_000
"""EASE inverts a matrix of at most this many rows, which takes 1 GB."""

TIE_BREAK = 1e-6
"""The weight of popularity, which orders the items that nothing else tells apart."""


@dataclass(frozen=True, eq=False)
class _ItemModel:
    """The weights follow from the graph's likes, and are computed when they are first needed."""

    graph: Graph

    def __call__(self, inputs: Inputs) -> np.ndarray:
        popularity = self._likes.sum(axis=0)
        floor = TIE_BREAK * popularity / (popularity.max() or 1)
        return np.asarray(self._scores(inputs.user) + floor, np.float32)

    def _scores(self, user: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    @cached_property
    def _likes(self) -> sparse.csr_array:
        """(users + 1, items). The last row, which is empty, stands for every unknown user."""
        likes = self.graph.matrix(LIKED)
        nobody = sparse.csr_array((1, likes.shape[1]), dtype=likes.dtype)
        return sparse.csr_array(sparse.vstack([likes, nobody], format="csr"))


@dataclass(frozen=True, eq=False)
class ItemKNN(_ItemModel):
    """Each liked item votes for its k nearest, by |A ∩ B| / (√(|A| |B|) + shrink) of their fans."""

    saved_as: ClassVar[str] = "item-knn"
    k: int
    shrink: float

    def saved_fields(self) -> dict[str, Any]:
        return {"k": self.k, "shrink": self.shrink}

    def _scores(self, user: np.ndarray) -> np.ndarray:
        return np.asarray((self._likes[user] @ self._similar).toarray())

    @cached_property
    def _similar(self) -> sparse.csr_array:
        likes, fans = self._likes, self.graph.matrix(LIKED.back())
        length, count, parts = np.sqrt(likes.sum(axis=0)), fans.shape[0], []
        k = min(self.k, count)
        for block in blocks(count, count):
            shared = sparse.coo_array(fans[block] @ likes[:-1])
            row, column = shared.coords
            cosine = shared.data / (length[block][row] * length[column] + self.shrink)
            cosine[row + block.start == column] = 0
            # A cosine is at most 1, so this sorts by row, and within a row from the nearest.
            order = np.argsort(2.0 * row - cosine.astype(np.float64))
            nearest = order[np.arange(len(row)) - np.searchsorted(row, row) < k]
            entries = cosine[nearest], (row[nearest], column[nearest])
            parts.append(sparse.csr_array(entries, shared.shape))
        return sparse.csr_array(sparse.vstack(parts, format="csr"))


@dataclass(frozen=True, eq=False)
class EASE(_ItemModel):
    """Scores X B, where B = I − P / diag(P) and P = (XᵀX + λI)⁻¹ for the likes X.

    With fewer users than items, it inverts XXᵀ + λI instead, which gives the same scores. If there
    are more than `MAX_SIDE` of both, it keeps that many of the most liked items.
    """

    saved_as: ClassVar[str] = "ease"
    lam: float

    def saved_fields(self) -> dict[str, Any]:
        return {"lam": self.lam}

    def _scores(self, user: np.ndarray) -> np.ndarray:
        items, likes = self._kept
        inverse, diagonal = self._inverse
        product = inverse[user] @ likes if self._by_user else likes[user] @ inverse
        scores = np.zeros((len(user), self._likes.shape[1]), np.float32)
        scores[:, items] = likes[user].toarray() - product / diagonal
        return scores

    @cached_property
    def _kept(self) -> tuple[np.ndarray, sparse.csr_array]:
        """The items that take part, and their columns of the likes."""
        popularity = self._likes.sum(axis=0)
        items = np.argsort(-popularity, kind="stable")[: max(1, np.count_nonzero(popularity))]
        items = np.sort(items if self._likes.shape[0] <= MAX_SIDE else items[:MAX_SIDE])
        return items, self._likes[:, items]

    @property
    def _by_user(self) -> bool:
        users, items = self._kept[1].shape
        return users < items

    @cached_property
    def _inverse(self) -> tuple[np.ndarray, np.ndarray]:
        """The inverse of the smaller Gram matrix, and diag(P)."""
        likes = self._kept[1]
        rows = sparse.csr_array(likes if self._by_user else likes.T)
        columns, count = sparse.csr_array(rows.T), rows.shape[0]
        gram = np.empty((count, count), np.float32)
        for block in blocks(count, count):
            (rows[block] @ columns).toarray(out=gram[block])
        gram[np.diag_indices(count)] += self.lam
        inverse = linalg.inv(gram.T, overwrite_a=True, check_finite=False, assume_a="pos").T
        if not self._by_user:
            return inverse, inverse.diagonal()
        shares = blocks(columns.shape[0], count)
        explained = [columns[k].multiply(columns[k] @ inverse).sum(axis=1) for k in shares]
        return inverse, (1 - np.concatenate(explained)) / self.lam
