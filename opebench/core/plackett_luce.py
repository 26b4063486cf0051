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
    # So many lists at a time keep the work near the cache, and the (slots, slots) sums small.
    size = int(np.clip(2**18 // (slots**2 * scores.shape[1]), 1, 192))
    for block in blocks(*scores.shape):
        rates = _rates(scores[block])
        horizon = _horizon(rates, slots)
        for part in np.split(np.argsort(horizon), range(size, len(rates), size)):
            onward = None if continuation is None else continuation[block][part].T
            found[block][part] = _integrate(rates[part].T.copy(), slots, horizon[part[-1]], onward)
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

    # These are the distributions of the number of arrivals among the items after each item, times
    # the rule's weights, and among the items before it. No term is negative, so none cancels.
    after = np.empty((len(rates), slots, rates.shape[1], len(time)))
    after[-1], before = 0, np.zeros(after.shape[1:])
    after[-1, 0], before[0] = step * time * (1 + np.exp(-x)), 1
    for item in range(len(rates) - 1, 0, -1):
        np.multiply(after[item], waiting[item], out=after[item - 1])
        after[item - 1, 1:] += after[item, :-1] * arrived[item]
    pairs = np.empty((*rates.shape, slots, slots))
    for item in range(len(rates)):
        moved = before[:-1] * arrived[item]
        before *= waiting[item]
        np.matmul(before.transpose(1, 0, 2), after[item].transpose(1, 2, 0), out=pairs[item])
        before[1:] += moved
    total = np.add.outer(np.arange(slots), np.arange(slots)).reshape(-1, 1)
    by_slot = pairs.reshape(-1, slots**2) @ (total == np.arange(slots)).astype(float)
    probs: np.ndarray = (by_slot.reshape(*rates.shape, slots) * rates[..., None]).transpose(1, 2, 0)
    return probs
