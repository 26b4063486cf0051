"""The Plackett-Luce model: each slot takes one of the remaining items, by a softmax of scores.

Every function takes (lists, items) scores, in which -inf marks an item that is not on offer. A list
is a row of columns of its scores, padded with -1.
"""

import numpy as np
from scipy.special import logsumexp

from opebench.core.actions import offer_mask
from opebench.core.blocks import blocks, softmax

MAX_GAP = 600.0
"""A score counts as at most this far below the best, so that its exponential is not 0."""


def sort(scores: np.ndarray, slots: int) -> np.ndarray:
    """Return the (lists, slots) items with the highest scores. Of two that tie, the first wins."""
    order = np.argsort(-scores, axis=1, kind="stable")[:, :slots]
    order[np.isneginf(np.take_along_axis(scores, order, axis=1))] = -1
    return np.pad(order, [(0, 0), (0, slots - order.shape[1])], constant_values=-1)


def draw(scores: np.ndarray, slots: int, rng: np.random.Generator) -> np.ndarray:
    """Draw (lists, slots) items, by adding Gumbel noise to the scores and sorting them."""
    return sort(scores - np.log(rng.standard_exponential(scores.shape)), slots)


def next_slot(scores: np.ndarray, above: np.ndarray) -> np.ndarray:
    """Return the (lists, items) probabilities of the slot below the items ``above``."""
    return softmax(np.where(offer_mask(above, scores.shape[1]), -np.inf, scores))


def conditionals(scores: np.ndarray, shown: np.ndarray) -> np.ndarray:
    """Return the (lists, slots) probability of each ``shown`` item, given the items above it."""
    own = np.where(shown < 0, -np.inf, np.take_along_axis(scores, shown, axis=1))
    unshown = logsumexp(np.where(offer_mask(shown, scores.shape[1]), -np.inf, scores), axis=1)
    remaining = np.logaddexp.accumulate(np.column_stack([unshown, own[:, ::-1]]), axis=1)[:, :0:-1]
    probs: np.ndarray = np.exp(own - np.where(np.isneginf(own), 0, remaining))
    return probs


def joint(scores: np.ndarray, lists: np.ndarray) -> np.ndarray:
    """Return the probability of each of the same few full ``lists`` under each row of scores."""
    rates = _rates(scores)
    probs, remaining = np.ones((len(scores), len(lists))), np.ones((len(lists), scores.shape[1]))
    for item in lists.T:
        probs *= rates[:, item] / (rates @ remaining.T + 1e-300)
        remaining[np.arange(len(lists)), item] = 0
    return probs


def marginals(scores: np.ndarray, slots: int, continuation: np.ndarray | None = None) -> np.ndarray:
    """Return the (lists, slots, items) probability of each item in each slot.

    Let item b arrive after an exponential time of rate s(b) = exp(score). The order of arrival is
    then a Plackett-Luce list, so item a is in slot k with probability

        ∫ s(a) exp(−s(a) t) P(k − 1 other items have arrived by t) dt.

    The cost grows with items × slots, where enumerating the lists would take items ^ slots.

    Args:
        continuation: The (lists, items) chance that a user reads on after each item. The result
            is then the probability that the item is in the slot and that the user gets there.
    """
    found = np.empty((len(scores), slots, scores.shape[1]))
    size = max(1, 2**13 // (slots * scores.shape[1]))  # the work then stays in the cache
    for block in blocks(*scores.shape):
        rates = _rates(scores[block])
        horizon = _horizon(rates, slots)
        for part in np.split(np.argsort(horizon), range(size, len(rates), size)):
            onward = None if continuation is None else continuation[block][part].T
            found[block][part] = _integrate(rates[part].T, slots, horizon[part[-1]], onward)
    return found


def _rates(scores: np.ndarray) -> np.ndarray:
    """Return exp(score), scaled to sum to 1."""
    gaps = scores.astype(float) - scores.max(axis=1, keepdims=True)
    return softmax(np.where(np.isneginf(gaps), gaps, gaps.clip(-MAX_GAP)))


def _horizon(rates: np.ndarray, slots: int) -> np.ndarray:
    """Return a time by which each list is all but certain to be full."""
    slowest = np.sort(rates, axis=1).cumsum(axis=1)[:, ::-1][:, :slots]
    horizon: np.ndarray = (30 + 2 * slots) / slowest.min(axis=1, where=slowest > 0, initial=1)
    return horizon


def _integrate(
    rates: np.ndarray, slots: int, horizon: float, continuation: np.ndarray | None
) -> np.ndarray:
    """Apply the trapezoid rule in x, where t = exp(x − exp(−x)), to (items, lists) rates."""
    step = 0.85 / (slots + 5) ** 0.5  # the marginals are then exact to 10 decimals
    x = np.arange(-3.1, np.log(horizon) + step, step)
    time = np.exp(x - np.exp(-x))
    arrived = -np.expm1(-rates[..., None] * time)
    waiting = 1 - arrived
    if continuation is not None:
        arrived *= continuation[..., None]

    # The distribution of the number of arrivals among the items before each item, and after it.
    before, after = np.zeros((2, len(rates), slots, rates.shape[1], len(time)))
    before[0, 0], after[-1, 0] = step * time * (1 + np.exp(-x)), 1
    for counts, stay, move in (
        (before, waiting, arrived),
        (after[::-1], waiting[::-1], arrived[::-1]),
    ):
        for item in range(len(rates) - 1):
            np.multiply(counts[item], stay[item], out=counts[item + 1])
            counts[item + 1, 1:] += counts[item, :-1] * move[item]
    before *= waiting[:, None]
    joint = before.transpose(2, 0, 1, 3) @ after.transpose(2, 0, 3, 1)
    totals = np.add.outer(np.arange(slots), np.arange(slots)).reshape(-1, 1) == np.arange(slots)
    by_slot = joint.reshape(*rates.T.shape, -1) @ totals.astype(float)
    probs: np.ndarray = (by_slot * rates.T[..., None]).transpose(0, 2, 1)
    return probs
