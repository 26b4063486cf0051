"""The built-in logging model: a linear softmax over all actions."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from opebench.core.actions import Actions, offer_mask, offer_rates
from opebench.core.blocks import Index
from opebench.core.log import Log
from opebench.models.design import Design, Split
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
    longest = np.sqrt(np.einsum("cf,cf->c", design.dense, design.dense).max())
    ones = np.ones(len(sizes), np.float32)

    def one_pass(offsets: np.ndarray) -> Pass:
        weights = centre + offsets
        dense, added = design.split(weights)
        by_column = np.ascontiguousarray(added.T)
        highest = np.abs(dense[:, 0]) + np.linalg.norm(dense[:, 1:], axis=1) * longest
        may_overflow = design.sparse is not None or highest.max() > MAX_SCORE

        def expect(rows: Index) -> tuple[float, np.ndarray, np.ndarray]:
            x, totals = design[rows], geometry.totals[rows]
            if x.sparse is None:  # actions down the rows: sums over a few of them then vectorise
                scores = dense @ x.dense.T
            else:
                scores = (x.sparse @ by_column).T
                scores += (x.dense @ dense.T).T
            if candidates is not None:
                scores[~offer_mask(candidates[rows], len(weights)).T] = -np.inf
            top: np.ndarray | float = 0.0
            if may_overflow:
                scores -= (top := scores.max(axis=0))
            partition = ones @ np.exp(scores, out=scores)
            loss = float(totals @ (top + np.log(partition, dtype=np.float64)))
            scale = totals / partition
            own = by_column if x.sparse is None else _scaled(x.sparse, scale).T @ scores.T
            return loss, scores @ (x.dense * scale[:, None]), own

        # The logged actions' scores are linear in the weights, so they need no pass.
        loss = -float(np.vdot(weights, geometry.sums))
        sums = np.zeros(dense.shape), np.zeros_like(by_column)
        for own, *found in in_threads(expect, parts):
            loss += own
            for total, part in zip(sums, found, strict=True):
                total += part
        expected = design.joined(Split(sums[0], sums[1].T))
        return Pass(loss, expected - geometry.sums, (expected[:, 0] + sizes) / 2)

    share = float(np.clip(centre.size / geometry.rows, 0.1, 1)) if loose else 1.0
    fit = fit_ridge(one_pass, geometry, tolerance or TOLERANCE, penalty, share)
    return Fit(centre + fit.weights, fit.converged)


def _parts(design: Design, totals: np.ndarray, n_actions: int) -> Sequence[Index]:
    """Cut the contexts into blocks. Those without rows are left out, where that saves time."""
    used = np.flatnonzero(totals)
    if len(used) > 0.9 * len(totals) or n_actions < 8:
        return design.blocks(len(totals), n_actions)
    return [used[block] for block in design.blocks(len(used), n_actions)]


def _scaled(matrix: sparse.csr_array, by_row: np.ndarray) -> sparse.csr_array:
    values = matrix.data * np.repeat(by_row, np.diff(matrix.indptr))
    return sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)
