"""A stand-in for HUCB, whose updates are not available: LinUCB on each meta-path, under a master
that learns which of them suit each user."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import matmul
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from scipy.special import softmax

from opebench.datasets.graphs.graph import LIKED, USER, Graph, pair_level
from opebench.policies.graph.paths import user_to_item
from opebench.policies.graph.tasks import SelfSelected
from opebench.policies.task import Inputs, Task

FOLDS = 5


@dataclass(frozen=True, eq=False)
class PathBandit:
    """Scores Σ_P w_uP (θ_Pᵀx + α √(xᵀ M_P⁻¹ x)), where x holds 1, the item's shrunk mean reward,
    and the logarithm of one more than the pair's instances of the path P."""

    saved_as: ClassVar[str] = "path-bandit"
    graph: Graph
    arrays: Mapping[str, np.ndarray]
    """``theta``, ``spread`` (α² M⁻¹), ``master`` (w) and ``quality`` (each item's mean)."""

    def __call__(self, inputs: Inputs, action: np.ndarray | None = None) -> np.ndarray:
        user, quality = inputs.user, self.arrays["quality"]
        quality = quality[None] if action is None else quality[action]
        total = np.zeros((len(user), quality.shape[1]), np.float32)
        for path, (left, right) in enumerate(self._halves):
            if action is None:
                count = (left[user] @ right.T).toarray()
            else:
                rows = np.repeat(user, action.shape[1])
                count = _at(left, right, rows, action.ravel()).reshape(action.shape)
            x, (theta, m) = np.log1p(count), (self.arrays[k][path] for k in ("theta", "spread"))
            mean = theta[0] + theta[1] * quality + theta[2] * x
            own = m[0, 0] + quality * (2 * m[0, 1] + m[1, 1] * quality)
            variance = own + x * (2 * (m[0, 2] + m[1, 2] * quality) + m[2, 2] * x)
            total += self.arrays["master"][user, path, None] * (mean + np.sqrt(variance.clip(0)))
        return total

    at = __call__

    def saved_fields(self) -> dict[str, Any]:
        return {"arrays": self.arrays}

    @cached_property
    def _halves(self) -> list[tuple[sparse.csr_array, sparse.csr_array]]:
        return list(_halves(self.graph))


def replay(task: Task, alpha: float, lam: float, eta: float) -> PathBandit:
    """Learn from each row once. Its features come from the other folds of the log."""
    graph = task.space.require_graph()
    (user, item, fraction), n_items = _rows(task), task.log.n_actions
    user_mean = np.bincount(user, fraction) / np.maximum(np.bincount(user), 1)
    reward, fold = fraction - user_mean[user], (pair_level(user, item) * FOLDS).astype(int)

    def quality(rows: np.ndarray) -> np.ndarray:
        total = np.bincount(item[rows], reward[rows], n_items)
        return np.asarray(total / (np.bincount(item[rows], minlength=n_items) + lam))

    x = np.ones((len(user_to_item(graph)), len(user), 3))
    for own in (fold == k for k in range(FOLDS)):
        liked = ~own & (fraction > 0.5)
        x[:, own, 1] = quality(~own)[item[own]]
        for path, halves in enumerate(_halves(graph.with_likes(user[liked], item[liked]))):
            x[path, own, 2] = np.log1p(_at(*halves, user[own], item[own]))
    inverse = np.linalg.inv(lam * np.eye(3) + x.mT @ x)
    theta = np.einsum("pfg,pg->pf", inverse, reward @ x)
    errors = (np.einsum("prf,pf->pr", x, theta) - reward) ** 2
    losses = np.array([np.bincount(user, each, graph.sizes[USER] + 1) for each in errors])
    arrays = {
        "theta": theta,
        "spread": alpha**2 * inverse,
        "master": softmax(-eta * losses.T, axis=1),
        "quality": quality(np.ones(len(user), bool)),
    }
    return PathBandit(graph, {name: each.astype(np.float32) for name, each in arrays.items()})


def _rows(task: Task) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's user, item and reward.

    If users chose what to rate, each row is joined by an unrewarded one of a random item.
    """
    user, item = task.inputs.user[task.log.context_index], task.log.action
    if not isinstance(task, SelfSelected):
        return user, item, task.fraction
    passed = np.random.default_rng(task.models.seed).integers(task.log.n_actions, size=len(user))
    return np.tile(user, 2), np.append(item, passed), np.pad(task.fraction, (0, len(user)))


def _halves(graph: Graph) -> Iterator[tuple[sparse.csr_array, sparse.csr_array]]:
    """Each path's counts as (users + 1, middle) and (items, middle) factors."""
    for path in user_to_item(graph):
        cut = len(path) - 1 if path[0] == LIKED else 1
        halves = (reduce(matmul, map(graph.matrix, x)) for x in (path[:cut], path[cut:]))
        left, right = map(sparse.csr_array, halves)
        with_unknown_user = sparse.eye_array(left.shape[0] + 1, left.shape[0], dtype=np.float32)
        yield sparse.csr_array(with_unknown_user @ left), sparse.csr_array(right.T)


def _at(
    left: sparse.csr_array, right: sparse.csr_array, user: np.ndarray, item: np.ndarray
) -> np.ndarray:
    shares = np.array_split(np.arange(len(user)), len(user) // 2**14 + 1)
    return np.concatenate([left[user[k]].multiply(right[item[k]]).sum(axis=1) for k in shares])
