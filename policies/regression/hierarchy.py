"""Ridge regression in which each action's weights are shared ones plus its own.

Each term has one prior variance for its shared weights and one for the actions' own, and the
evidence sets both (automatic relevance determination: MacKay 1992). So the few terms on which the
best action depends are fitted freely, the others are pooled, and a rare action stays near the
average one. ``models.ridge`` has one penalty for all terms, and so can serve far wider designs.
"""

from collections.abc import Sequence

import numpy as np

from opebench.core.blocks import blocks
from opebench.policies.regression.terms import Term, design

FIRST_VARIANCES = 0.02, 0.01
"""Where the shared and the own variance of a new term start."""
PRIOR_FREEDOM = 0.1
"""How strongly each variance is drawn to the typical one, in degrees of freedom."""
SPARSITY = 0.5
"""A variance fades unless its χ² exceeds its degrees of freedom by this many times their root."""
INTERCEPT_VARIANCE = 0.02
"""The actions' own intercepts never fade: their variance is drawn to this by one observation."""


class Hierarchy:
    """The state of such a regression, to which terms can be added between fits.

    Attributes:
        freedom: The effective number of parameters of the last fit.
    """

    def __init__(self, features: np.ndarray, action: np.ndarray, n_actions: int) -> None:
        self.features, self.action = features, action
        order = np.argsort(action, kind="stable")
        self.rows = np.split(order, np.bincount(action, minlength=n_actions).cumsum()[:-1])
        self.terms: list[Term] = []
        self.variances = np.array([[1.0], [5 * INTERCEPT_VARIANCE]])
        self.freedom = 0.0
        self._set_design()

    def add(self, terms: Sequence[Term], width: float) -> int:
        """Add those of ``terms`` that fit within ``width`` functions, and return how many did."""
        room, count = width - len(self.term_of), len(self.terms)
        for term in terms:
            if (size := term(self.features[:1]).shape[1]) <= room:
                self.terms.append(term)
                room -= size
        if added := len(self.terms) - count:
            self.variances = np.hstack([self.variances, np.tile(FIRST_VARIANCES, (added, 1)).T])
            self._set_design()
        return added

    def fit(self, outcome: np.ndarray, precision: np.ndarray, steps: int) -> np.ndarray:
        """Fit outcomes of the given precisions, updating the variances ``steps`` times.

        Returns:
            The fitted value of each row.
        """
        root, width = np.sqrt(precision), self.x.shape[1] + 1
        sums = np.empty((len(self.rows), width, width))
        for action, rows in enumerate(self.rows):
            x = np.column_stack([self.x[rows], outcome[rows]]) * root[rows, None]
            sums[action] = x.T @ x
        for _ in range(steps):
            self._update(sums[:, :-1, :-1], sums[:, :-1, -1])
        parts = ((self.x[k], self._weights[self.action[k]]) for k in blocks(len(self.x), width))
        return np.concatenate([np.einsum("rf,rf->r", *each) for each in parts])

    def weights(self, intercept: float) -> np.ndarray:
        """Return the (actions, functions) weights of ``design``, with ``intercept`` added."""
        weights = self._weights / self.scale
        weights[:, 0] += intercept - weights @ self.mean
        return np.asarray(weights, np.float32)

    def _set_design(self) -> None:
        """Centre each function, and scale each term to unit variance."""
        self.x, self.term_of = design(self.terms, self.features)
        self.mean = self.x.mean(axis=0, dtype=np.float64)
        self.mean[0] = 0
        self.x -= self.mean.astype(np.float32)
        squares = np.einsum("rf,rf->f", self.x, self.x) / len(self.x)
        self.scale = np.sqrt(np.bincount(self.term_of, squares) + 1e-6)[self.term_of]
        self.x /= self.scale.astype(np.float32)

    def _update(self, gram: np.ndarray, moment: np.ndarray) -> None:
        """Find the posterior from each action's XᵀWX and XᵀWy, and from it the next variances."""
        shared_prior, own_prior = self.variances[:, self.term_of]
        eye, unit = np.eye(len(own_prior)), np.sqrt(own_prior)
        # In this unit the own weights' prior is standard. They are then eliminated by action.
        inverse = np.linalg.inv(gram * np.outer(unit, unit) + eye)
        alone, pooled = np.matvec(inverse, moment * unit), eye - inverse
        covariance = np.linalg.inv(pooled.sum(axis=0) + np.diag(own_prior / shared_prior))
        shared = covariance @ alone.sum(axis=0)
        own = alone - pooled @ shared
        self._weights = (shared + own) * unit

        def by_term(*rows: np.ndarray) -> np.ndarray:
            return np.array([np.bincount(self.term_of, each) for each in rows]).clip(0)

        freedom = by_term(
            1 - covariance.diagonal() * own_prior / shared_prior,
            np.einsum("aii->i", pooled) - np.einsum("aij,aij->i", pooled @ covariance, pooled),
        )
        squares = by_term(shared**2 * own_prior, (own**2).sum(axis=0) * own_prior)
        typical = np.exp(np.log(self.variances).mean(axis=1, keepdims=True))
        variances = squares + PRIOR_FREEDOM * typical
        variances /= freedom + SPARSITY * np.sqrt(freedom) + PRIOR_FREEDOM
        variances[:, 0] = 1, (squares[1, 0] + INTERCEPT_VARIANCE) / (freedom[1, 0] + 1)
        self.variances, self.freedom = variances.clip(1e-6, 25), float(freedom.sum())
