"""The built-in logging model: a linear softmax over all actions."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from opebench.core.actions import Actions, offer_mask, offer_rates
from opebench.core.blocks import Index, blocks
from opebench.core.log import Log
from opebench.models.design import Design, Split, take_rows
from opebench.models.ridge import Fit, Geometry, Pass, fit_ridge
from opebench.models.row_weights import row_weights
from opebench.models.threads import in_threads

TOLERANCE = 1e-3  # weights divide by these probabilities, so they are fitted closely
MAX_SCORE = 50  # float32 holds its exponential, with room for sums over rows and actions


def action_counts(log: Log) -> sparse.csr_array:
    """Count how often each context was given each action, by the rows' weights."""
    cells = (row_weights(log).astype(np.float32), (log.context_index, log.action))
    return sparse.csr_array(cells, shape=(log.n_contexts, log.n_actions))


def fit_softmax(
    features: np.ndarray | Design,
    counts: sparse.csr_array,
    penalty: float | None = None,
    loose: bool = False,
    candidates: Actions | None = None,
    tolerance: float | None = None,
) -> Fit:
    """Fit P(a|x) ∝ exp(weights[a] · x) to (contexts, actions) ``counts`` by maximum likelihood.

    With ``candidates``, each context's softmax runs over its own: a conditional logit.
    ``loose`` is for propensities of the very rows that are fitted. The penalty that predicts best
    leaves their weights too small, so it is relaxed as far as the rows for each parameter allow.
    """
    design = Design.of(features)
    geometry = Geometry(design, counts)
    sizes = geometry.sums[:, 0]
    # The penalty pulls towards the actions' frequencies, in which an unseen action has half a row.
    centre = np.zeros(geometry.sums.shape, np.float32)
    centre[:, 0] = np.log((sizes + 0.5) / (sizes + 0.5).sum())
    if candidates is not None:  # an action's frequency is then among the rows that offered it
        centre[:, 0] -= np.log(offer_rates(candidates, len(sizes)))
    parts = _parts(design, geometry.totals, len(sizes))
    ones = np.ones(len(sizes), np.float32)

    def one_pass(offsets: np.ndarray) -> Pass:
        weights = design.split(whole := centre + offsets)
        may_overflow = design.highest_score(weights) > MAX_SCORE

        def expect(part: _Part) -> tuple[float, np.ndarray, np.ndarray | None]:
            x, totals = part.rows_of(design), geometry.totals[part.rows]
            scores = x.scores(weights).T
            if candidates is not None:
                scores[~offer_mask(candidates[part.rows], len(ones)).T] = -np.inf
            top: np.ndarray | float = 0.0
            if may_overflow:
                scores -= (top := scores.max(axis=0))
            partition = ones @ np.exp(scores, out=scores)
            loss = float(totals @ (top + np.log(partition, dtype=np.float64)))
            scale = totals / partition
            return loss, scores @ (x.dense * scale[:, None]), part.sparse_sums(scores.T, scale)

        # The logged actions' scores are linear in the weights, so they need no pass.
        loss = -float(np.vdot(whole, geometry.sums))
        sums = Split(np.zeros(weights.dense.shape), np.zeros_like(weights.sparse))
        for part, (own, dense, added) in zip(parts, in_threads(expect, parts), strict=True):
            loss += own
            sums.dense[:] += dense
            if added is not None:
                sums.sparse.T[part.columns] += added
        expected = design.joined(sums)
        return Pass(loss, expected - geometry.sums, (expected[:, 0] + sizes) / 2)

    share = float(np.clip(centre.size / geometry.rows, 0.1, 1)) if loose else 1.0
    centred = loose or tolerance is not None  # other fits define scenarios, which must not move
    fit = fit_ridge(one_pass, geometry, tolerance or TOLERANCE, penalty, share, centred)
    return Fit(centre + fit.weights, fit.converged)


class _Part:
    """A block of contexts, with the sparse columns in which it has entries."""

    def __init__(self, design: Design, rows: Index) -> None:
        self.rows = rows
        self.sparse = None if design.sparse is None else design.sparse[rows]
        if self.sparse is not None:
            self.columns = np.unique(self.sparse.indices)
            self.by_column = self.sparse[:, self.columns].T.tocsr()
            self.values = self.by_column.data

    def rows_of(self, design: Design) -> Design:
        return replace(design, dense=take_rows(design.dense, self.rows), sparse=self.sparse)

    def sparse_sums(self, block: np.ndarray, scale: np.ndarray) -> np.ndarray | None:
        """Return each of `columns`' sums over a (contexts, actions) block with scaled rows."""
        if self.sparse is None:
            return None
        self.by_column.data = self.values * scale[self.by_column.indices]
        return np.asarray(self.by_column @ block)


def _parts(design: Design, totals: np.ndarray, n_actions: int) -> list[_Part]:
    """Cut the contexts into blocks. Those without rows are left out, where that saves time."""
    used, width = np.flatnonzero(totals), max(n_actions, design.dense.shape[1])
    if design.sparse is not None and design.sparse.nnz:  # like contexts use the same columns
        first = design.sparse.indices.take(design.sparse.indptr[used], mode="clip")
        used = used[np.argsort(first, kind="stable")]
    elif len(used) > 0.9 * len(totals) or n_actions < 8:
        return [_Part(design, block) for block in blocks(len(totals), width)]
    return [_Part(design, used[block]) for block in blocks(len(used), width)]
