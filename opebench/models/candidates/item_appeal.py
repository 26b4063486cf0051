"""How much logging favours each item beyond its features, where an item has few choices to tell.

A ranker may know an item's quality, which the log shows only through who was chosen. With a handful
of offers, an item's own weights rest largely on the very choice whose propensity is wanted. So the
propensities leave that choice out. The reward model gets the weights with every choice counted:
given those, being chosen says nothing more of an item's quality, which removes the confounding.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from opebench.core.candidates import CandidateLog
from opebench.models.candidates.pair_fits import Scorer, by_item, fit_choice
from opebench.models.candidates.pairs import Design, Pairs

MAX_SLOPE_CELLS = 2**24
"""On a larger log, the items' slopes stay as a sample gave them."""
NEGLIGIBLE = 0.05
"""The standard deviation of the items' own scores below which they are not fitted again."""


class Appeal(NamedTuple):
    """The logging model's results, with one entry a candidate."""

    probs: np.ndarray
    own: np.ndarray | None
    """The part of the score that is the item's own, if logging goes by items."""


def item_appeal(log: CandidateLog, pairs: Pairs, scorer: Scorer, scores: np.ndarray) -> Appeal:
    """Fit the items' own weights again on every decision, given a first fit and its ``scores``."""
    sets, first = log.sets, scorer.own
    if not first.size or _spread(first, pairs.item) < NEGLIGIBLE:
        return Appeal(scorer.probabilities(scores, sets), None)
    width = first.shape[1] if sets.n_rows * first.shape[1] <= MAX_SLOPE_CELLS else 1
    context = sets.spread(pairs.context[:, :width])

    def own_scores(weights: np.ndarray) -> np.ndarray:
        return np.asarray(np.einsum("rf,rf->r", context, weights[:, :width][pairs.item]))

    shared = (scores - own_scores(first)).astype(np.float32)
    design = Design(shared[:, None], (), pairs.item, len(first), context)
    scorer = fit_choice(design, sets, log.chosen, log.weight, explores=True)
    own = own_scores(scorer.own)
    held_out = _without_own_choice(log, design, scorer)
    return Appeal(scorer.probabilities(held_out, sets), own / (own.std() + np.float32(1e-6)))


def _spread(weights: np.ndarray, item: np.ndarray) -> float:
    offers = np.bincount(item, minlength=len(weights))
    return float(np.sqrt(offers @ np.square(weights).sum(axis=1) / offers.sum()))


def _without_own_choice(log: CandidateLog, design: Design, scorer: Scorer) -> np.ndarray:
    """Return the scores as if each decision had been left out, by one step of Newton's method."""
    assert design.context is not None
    sets, scores, share = log.sets, scorer(design), scorer.exploration
    probs = sets.softmax(scores)
    meant = (1 - share) * probs[log.chosen]
    counted = meant / (meant + share / sets.sizes + 1e-30)
    counted = sets.spread((counted if log.weight is None else counted * log.weight).astype("f"))
    error, variance = counted * (log.was_chosen - probs), counted * probs * (1 - probs)

    squares = replace(design, context=design.context**2)
    gradient, curvature = (
        by_item(*each).reshape(-1, design.n_items)
        for each in ((design, error), (squares, variance))
    )
    # At the optimum the penalty balances the gradient, which gives it back for each feature.
    penalty = np.linalg.norm(gradient, axis=1) / (np.linalg.norm(scorer.own, axis=0) + 1e-12)
    inverse = 1 / (curvature + penalty[:, None] + 1e-3)
    leverage = np.einsum("rf,rf->r", design.context**2, inverse.T.astype(np.float32)[design.item])
    return np.asarray(scores - leverage * error / np.maximum(1 - leverage * variance, 0.2))
