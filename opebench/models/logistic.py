"""The built-in reward model: logistic in the context, with weights for each action.

An action's weights are shared ones plus its own, and the evidence decides how far its own may
stray. So the model is additive where the log shows no interaction, and one model an action where
it does. Rewards of any kind are fitted as fractions of their range (a quasi-likelihood).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
from scipy import sparse

from opebench.core.actions import Actions, pick
from opebench.core.blocks import Index, blocks, sigmoid
from opebench.core.log import Log
from opebench.models.design import Design, Split
from opebench.models.folds import at_pairs
from opebench.models.ridge import Fit, Geometry, Pass, fit_ridge
from opebench.models.row_weights import row_weights
from opebench.models.threads import in_threads

TOLERANCE = 1e-2
FEW_ACTIONS = 24
"""Up to here, scoring every action by a matrix product is faster than picking out one."""
MIN_RUN = 1000
"""An action with this many rows gets blocks of its own, which need only one weight vector."""


@dataclass(frozen=True)
class MergedRows:
    """A log's rows, merged where they have the same context and action, in order of context."""

    context: np.ndarray
    action: np.ndarray
    weight: np.ndarray
    mean: np.ndarray
    """The mean reward, as a fraction of the rewards' range."""

    variance: np.ndarray
    binary: bool

    @classmethod
    def merge(cls, log: Log, fraction: np.ndarray, weight: np.ndarray | None = None) -> MergedRows:
        """Merge a log's rows. They count by the log's own weights, times ``weight`` if given."""
        context, action, of_row = log.pairs
        weight = row_weights(log, fraction) * (1 if weight is None else weight)
        total = np.bincount(of_row, weight)
        mean, square = (np.bincount(of_row, weight * fraction**k) / (total + 1e-30) for k in (1, 2))
        moments = np.array([total, mean, square - mean**2], np.float32)
        return cls(
            context,
            action,
            moments[0],
            moments[1],
            moments[2],
            not (fraction != np.rint(fraction)).any(),
        )

    def geometry(
        self, design: Design, rows: Index, n_actions: int, like: Geometry | None = None
    ) -> Geometry:
        """Return the geometry of some of the rows."""
        starts = np.append(0, np.bincount(self.context[rows], minlength=len(design)).cumsum())
        entries = self.weight[rows], self.action[rows].astype(np.int32), starts.astype(np.int32)
        return Geometry(design, sparse.csr_array(entries, (len(design), n_actions)), True, like)


def fit_logistic(
    features: np.ndarray | Design,
    merged: MergedRows,
    keep: np.ndarray,
    n_actions: int,
    like: Geometry | None = None,
) -> Fit:
    """Fit E[fraction | x, a] = sigmoid(weights[a] · x) to the merged rows that ``keep`` marks.

    Folds may share the geometry of all rows as ``like``, since no reward goes into it.
    """
    design, rows = Design.of(features), np.flatnonzero(keep)
    geometry, action = merged.geometry(design, rows, n_actions, like), merged.action[rows]

    # Small integers are sorted by radix, in linear time.
    order = np.argsort(action.astype(np.min_scalar_type(n_actions)), kind="stable")
    rows, action = rows[order], action[order]
    context, weight, mean = merged.context[rows], merged.weight[rows], merged.mean[rows]
    runs = list(_runs(action, design.dense.shape[1]))
    crossed = None if design.sparse is None else _crossed(design.sparse[context], action, n_actions)

    within = _total(weight * merged.variance[rows])
    overall = (_total(weight * mean) + 0.5) / (_total(weight) + 1)
    centre = np.zeros(design.width, np.float32)
    centre[0] = np.log(overall / (1 - overall))

    def combine(offsets: np.ndarray) -> np.ndarray:
        weights: np.ndarray = offsets[:-1] + (offsets[-1] + centre)
        return weights

    def one_pass(offsets: np.ndarray) -> Pass:
        dense, added = design.split(combine(offsets))
        offset = None if crossed is None else crossed @ added.ravel()
        residuals = np.empty(len(rows), np.float32)

        def measure(run: _Run) -> tuple[float, float, np.ndarray, np.ndarray]:
            x, w, y = design.dense.take(context[run.rows], axis=0), weight[run.rows], mean[run.rows]
            score = run.scores(x, dense)
            if offset is not None:
                score += offset[run.rows]
            softplus = np.maximum(score, 0) + np.log(1 + np.exp(-np.abs(score)))
            loss = _total(w * (softplus - y * score))
            predicted = sigmoid(score)
            residuals[run.rows] = residual = w * (predicted - y)
            squares = 0.0 if merged.binary else float(residual @ (predicted - y))
            curvature = np.add.reduceat(w * predicted * (1 - predicted), run.starts[:-1])
            return loss, squares, run.sums(residual, x), curvature

        loss, squares, sums, curvature = 0.0, within, np.zeros(dense.shape), np.zeros(n_actions)
        for run, found in zip(runs, in_threads(measure, runs), strict=True):
            loss, squares = loss + found[0], squares + found[1]
            sums[run.actions] += found[2]
            curvature[run.actions] += found[3]
        own = added if crossed is None else (crossed.T @ residuals).reshape(added.shape)
        gradient = design.joined(Split(sums, own))
        dispersion = None if merged.binary else (squares + 1e-2) / (_total(curvature) + 1e-2)
        return Pass(
            loss,
            np.vstack([gradient, gradient.sum(axis=0)]),
            np.append(curvature, curvature.sum()),
            dispersion,
        )

    fit = fit_ridge(one_pass, geometry, TOLERANCE)
    return Fit(combine(fit.weights), fit.converged)


@dataclass(frozen=True)
class _Run:
    """A block of rows that are sorted by action."""

    rows: slice
    actions: np.ndarray
    """The distinct actions."""
    starts: np.ndarray
    """Where each one's rows start within the block, and then the block's length."""

    def scores(self, x: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if len(self.actions) == 1:
            return np.asarray(x @ weights[self.actions[0]])
        own = np.repeat(weights[self.actions], np.diff(self.starts), axis=0)
        return np.asarray(np.einsum("rf,rf->r", x, own))

    def sums(self, values: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Return Σ values × x for each action."""
        if len(self.actions) == 1:
            return np.asarray(values @ x)
        entries = values, np.arange(len(values), dtype=np.int32), self.starts
        return np.asarray(sparse.csr_array(entries, (len(self.actions), len(values))) @ x)


def _runs(action: np.ndarray, width: int) -> Iterator[_Run]:
    """Cut rows that are sorted by action into blocks."""
    sizes = np.bincount(action)
    ends, common = sizes.cumsum(), sizes >= MIN_RUN
    cuts = np.unique(np.r_[0, (ends - sizes)[common], ends[common], len(action)])
    for start, stop in pairwise(cuts.tolist()):
        for block in blocks(stop - start, width):
            own = action[(rows := slice(start + block.start, start + block.stop))]
            starts = np.r_[0, np.flatnonzero(own[1:] != own[:-1]) + 1, len(own)].astype(np.int32)
            yield _Run(rows, own[starts[:-1]], starts)


def _crossed(rows: sparse.csr_array, action: np.ndarray, n_actions: int) -> sparse.csr_array:
    """Move each row's entries to the columns of its action's weights, once those are flattened."""
    count, width = rows.shape
    columns = rows.indices + np.repeat(action.astype(np.int64) * width, np.diff(rows.indptr))
    return sparse.csr_array((rows.data, columns, rows.indptr), (count, n_actions * width))


def pair_scores(
    features: np.ndarray, weights: np.ndarray, context: np.ndarray, action: np.ndarray
) -> np.ndarray:
    """``weights[action] · features[context]``, pair by pair."""
    scores = np.empty(len(context), np.float32)
    for block in blocks(len(context), 2 * features.shape[1]):
        x, chosen = features.take(context[block], axis=0), action[block]
        if len(weights) <= FEW_ACTIONS:
            scores[block] = (x @ weights.T).take(np.arange(len(x)) * len(weights) + chosen)
        else:
            np.einsum("cf,cf->c", x, weights.take(chosen, axis=0), out=scores[block])
    return scores


def scores_at(weights: np.ndarray, features: np.ndarray, actions: Actions | None) -> np.ndarray:
    """Return linear scores at each context's own ``actions``, or else at all of them."""
    if actions is None or len(weights) <= FEW_ACTIONS:
        return pick(features @ weights.T, actions)
    return at_pairs(partial(pair_scores, features, weights), actions)


def _total(values: np.ndarray) -> float:
    return float(values.sum(dtype=np.float64))
