"""The built-in logging model: a linear softmax over all actions."""

import numpy as np
from scipy import sparse

from opebench.core.actions import Actions, offer_mask, offer_rates
from opebench.core.blocks import blocks
from opebench.core.log import Log
from opebench.models.ridge import Fit, Geometry, Pass, fit_ridge
from opebench.models.row_weights import row_weights

TOLERANCE = 1e-3  # weights divide by these probabilities, so they are fitted closely
MAX_SCORE = 50  # float32 holds its exponential, with room for sums over rows and actions


def action_counts(log: Log) -> sparse.csr_array:
    """Count how often each context was given each action, by the rows' weights."""
    cells = (row_weights(log).astype(np.float32), (log.context_index, log.action))
    return sparse.csr_array(cells, shape=(log.n_contexts, log.n_actions))


def fit_softmax(
    features: np.ndarray,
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
    geometry = Geometry(features, counts)
    totals = counts.sum(axis=1).astype(np.float32)
    sizes = geometry.sums[:, 0]
    # The penalty pulls towards the actions' frequencies, in which an unseen action has half a row.
    centre = np.zeros(geometry.sums.shape, np.float32)
    centre[:, 0] = np.log((sizes + 0.5) / (sizes + 0.5).sum())
    if candidates is not None:  # an action's frequency is then among the rows that offered it
        centre[:, 0] -= np.log(offer_rates(candidates, len(sizes)))
    longest = np.sqrt(np.einsum("cf,cf->c", features, features).max())
    ones = np.ones(len(sizes), np.float32)

    def one_pass(offsets: np.ndarray) -> Pass:
        weights = centre + offsets
        # The logged actions' scores are linear in the weights, so they need no pass.
        loss, expected = -float(np.vdot(weights, geometry.sums)), np.zeros(weights.shape)
        may_overflow = (
            np.abs(weights[:, 0]) + np.linalg.norm(weights[:, 1:], axis=1) * longest
        ).max() > MAX_SCORE
        for block in blocks(len(features), len(weights)):
            x = features[block]
            scores = weights @ x.T  # actions down the rows: sums over them then vectorise
            if candidates is not None:
                scores[~offer_mask(candidates[block], len(weights)).T] = -np.inf
            top: np.ndarray | float = 0.0
            if may_overflow:
                scores -= (top := scores.max(axis=0))
            partition = ones @ np.exp(scores, out=scores)
            loss += float(totals[block] @ (top + np.log(partition, dtype=np.float64)))
            expected += scores @ (x * (totals[block] / partition)[:, None])
        return Pass(loss, expected - geometry.sums, (expected[:, 0] + sizes) / 2)

    share = float(np.clip(centre.size / geometry.rows, 0.1, 1)) if loose else 1.0
    fit = fit_ridge(one_pass, geometry, tolerance or TOLERANCE, penalty, share)
    return Fit(centre + fit.weights, fit.converged)
