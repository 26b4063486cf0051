"""Two models of pairs: a conditional logit of the choice, and a logistic model of the reward.

Both score a pair by shared weights plus its item's own. Each group of weights has a ridge penalty
that the evidence chooses, so that a group which explains nothing costs next to nothing.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, cast

import numpy as np
from scipy import sparse

from opebench.core.blocks import sigmoid
from opebench.core.candidate_sets import Runs
from opebench.models.candidates.pairs import Design
from opebench.models.ridge import Geometry, Pass, fit_ridge

TOLERANCE = 1e-2
MAX_EXPLORATION = 0.95
MAX_GEOMETRY_ROWS = 50_000

type Loss = Callable[[np.ndarray], tuple[float, np.ndarray, float, float | None]]
"""From the pairs' scores to the loss, its gradient in them, its curvature and any dispersion."""


@dataclass(frozen=True)
class Scorer:
    """A fitted score of pairs."""

    shared: np.ndarray
    """One weight for each of `Design.shared`."""
    own: np.ndarray
    """The (items, width) weights on `Design.context`. It is empty if items have none."""
    offset: float = 0.0
    exploration: float = 0.0
    """The share of choices that are made uniformly at random."""
    converged: bool = True

    def __call__(self, design: Design) -> np.ndarray:
        """Return one score a pair: the reward's log-odds, or the utility of a choice."""
        scores: np.ndarray = design.shared @ self.shared + np.float32(self.offset)
        if design.item is not None and design.context is not None:
            scores += np.einsum("rf,rf->r", design.context, self.own.take(design.item, axis=0))
        return scores

    def probabilities(self, scores: np.ndarray, sets: Runs) -> np.ndarray:
        """Turn the scores of a model of the choice into each candidate's probability."""
        probs = sets.softmax(scores.astype(float))
        return np.asarray((1 - self.exploration) * probs + self.exploration * sets.uniform())


def fit_choice(
    design: Design,
    sets: Runs,
    chosen: np.ndarray,
    weight: np.ndarray | None = None,
    explores: bool = False,
    tolerance: float = TOLERANCE,
    loose: bool = False,
) -> Scorer:
    """Fit McFadden's (1974) conditional logit, P(candidate) ∝ exp(score), within each set.

    Args:
        design: The features of every candidate, in the order of ``sets``.
        chosen: The row of each set's chosen candidate.
        weight: How much each set counts, with a mean of about 1.
        explores: Whether an unknown share of the choices is uniform. The model then also holds
            ε-greedy logging, whose tails a logit makes far too thin.
        tolerance: See `fit_ridge`.
        loose: This is for propensities of the very sets that are fitted. The penalty that predicts
            best leaves their weights too small, so it is relaxed as far as the sets allow.
    """
    own = np.ones(sets.n) if weight is None else weight
    even = 1 / sets.sizes
    # A choice shows only the differences within a set, so they give the curvature.
    some, runs = sets.rows_of(np.arange(0, sets.n, sets.n_rows // MAX_GEOMETRY_ROWS + 1))
    centred = design.shared[some]
    centred -= runs.spread(runs.sum(centred) / runs.sizes[:, None]).astype(np.float32)

    def exploration_of(probs: np.ndarray) -> float:
        return _mixing_share(probs, even, own) if explores else 0.0

    def loss(scores: np.ndarray) -> tuple[float, np.ndarray, float, None]:
        scores -= sets.spread(sets.max(scores))
        logged = scores[chosen].astype(float)
        totals = sets.sum(np.exp(scores, out=scores))
        logged -= np.log(totals, dtype=float)
        counted = own
        if share := exploration_of(probs := np.exp(logged)):
            mixed = (1 - share) * probs + share * even
            logged, counted = np.log(mixed), own * (1 - share * even / mixed)
        curvature = counted @ (1 - sets.sum(scores**2) / totals**2)
        scores *= sets.spread((counted / totals).astype(np.float32))
        scores[chosen] -= counted
        return -float(own @ logged), scores, float(curvature) + 1e-3, None

    presence = sets.spread(own * even / 2)
    presence[chosen] += own / 2
    relaxed = float(np.clip(3 * design.shared.shape[1] / sets.n, 0.1, 1))
    scorer = _fit(
        design,
        _Groups(design, presence, centred, presence[some]),
        loss,
        tolerance,
        relaxed if loose else 1,
    )
    return replace(scorer, exploration=exploration_of(sets.softmax(scorer(design))[chosen]))


def fit_reward(design: Design, fraction: np.ndarray, weight: np.ndarray | None = None) -> Scorer:
    """Fit E[reward] = sigmoid(score) to chosen pairs, with rewards as fractions of their range.

    The first shared feature must be a constant.
    """
    own = np.ones(len(fraction), np.float32) if weight is None else weight.astype(np.float32)
    mean = (own @ fraction + 0.5) / (own.sum() + 1)
    offset, is_binary = float(np.log(mean / (1 - mean))), not (fraction % 1).any()
    fraction = fraction.astype(np.float32)
    # Chosen candidates are not average ones. Uncentred, a shrunk intercept would bend the slopes.
    centre = own @ design.shared / (own.sum() + np.float32(1e-30))
    centre[0] = 0

    def loss(scores: np.ndarray) -> tuple[float, np.ndarray, float, float | None]:
        scores += offset
        softplus = np.maximum(scores, 0) + np.log1p(np.exp(-np.abs(scores)))
        total = float((own * (softplus - fraction * scores)).sum(dtype=float))
        predicted = sigmoid(scores)
        curvature, error = float(own @ (predicted * (1 - predicted))), predicted - fraction
        dispersion = None if is_binary else (float(own @ error**2) + 1e-2) / (curvature + 1e-2)
        return total, own * error, curvature, dispersion

    some = slice(None, None, len(own) // MAX_GEOMETRY_ROWS + 1)
    geometry = _Groups(design, own, design.shared[some] - centre, own[some])
    scorer = _fit(replace(design, shared=design.shared - centre), geometry, loss)
    return replace(scorer, offset=offset - float(centre @ scorer.shared))


def _fit(
    design: Design, geometry: Geometry, loss: Loss, tolerance: float = TOLERANCE, share: float = 1
) -> Scorer:
    """Minimise a loss of the scores."""
    width = design.shared.shape[1]

    def scorer(weights: np.ndarray) -> Scorer:
        own = weights[0, width:].reshape(-1, design.n_items or 1)
        return Scorer(weights[0, :width], np.ascontiguousarray(own.T))

    def one_pass(weights: np.ndarray) -> Pass:
        total, error, curvature, dispersion = loss(scorer(weights)(design))
        parts = [error @ design.shared, by_item(design, error)]
        return Pass(
            total, np.concatenate(parts, dtype=float)[None], np.array([curvature]), dispersion
        )

    fit = fit_ridge(one_pass, geometry, tolerance, share=share)
    return replace(scorer(fit.weights), converged=fit.converged)


class _Groups(Geometry):
    """One long vector of weights, whose Hessian is taken to be diagonal on each group's axes."""

    def __init__(
        self, design: Design, presence: np.ndarray, x: np.ndarray, own: np.ndarray
    ) -> None:
        """``presence`` is about each pair's share of the curvature. ``x`` is a sample of the shared
        features, whose ``own`` presence is given too."""
        self.rows = max(float(presence.sum()), 1)
        share = own / (own.sum() + 1e-30)
        second = (x.T @ (x * share[:, None].astype(np.float32))).astype(float)
        ends = np.cumsum([0, *(design.groups or [len(second)])]).tolist()
        found = [np.linalg.eigh(second[a:b, a:b]) for a, b in pairwise(ends)]
        squares = design if design.context is None else replace(design, context=design.context**2)
        own = by_item(squares, presence) / self.rows
        self.spread = np.concatenate([*(each.eigenvalues.clip(0) for each in found), own])
        axes: Any = [*(each.eigenvectors for each in found), sparse.eye_array(len(own))]
        self.axes = cast(Any, sparse.block_diag(axes, format="csr"))
        self.means = np.zeros((1, len(self.spread)))
        ends += [ends[-1] + design.n_items, len(self.spread)]  # the items' intercepts and slopes
        self.parts = [(slice(None), slice(a, b)) for a, b in pairwise(ends) if b > a]


def by_item(design: Design, values: np.ndarray) -> np.ndarray:
    """Sum ``values`` × `Design.context` over each item's pairs, as one vector by feature."""
    if design.item is None or design.context is None:
        return np.zeros(0)
    cells = values.astype(np.float32), design.item, np.arange(len(values) + 1, dtype=np.int32)
    sums = sparse.csc_array(cells, (design.n_items, len(values))) @ design.context
    return np.asarray(sums).T.ravel()


def _mixing_share(probs: np.ndarray, even: np.ndarray, weight: np.ndarray) -> float:
    """Return the ε that maximises Σ weight × log((1 − ε) probs + ε even), by Newton's method."""
    gap = even - probs
    if weight @ (gap / (probs + 1e-30)) <= 1e-6 * len(gap):
        return 0.0
    share = 0.2
    for _ in range(30):
        slopes = gap / (probs + share * gap)
        step = weight @ slopes / (weight @ slopes**2)
        before, share = share, float(np.clip(share + step, share / 5, MAX_EXPLORATION))
        if abs(share - before) < 1e-7:
            break
    return share
