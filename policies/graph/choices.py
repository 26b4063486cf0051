"""The loss for self-selected ratings: a like should outscore the rest of the catalogue."""

import numpy as np
import torch
from torch import Tensor

from opebench.policies.graph.network import draw, pick
from opebench.policies.graph.rows import RowBatch

GROUP, SAMPLED = 256, 96
"""Each group of this many likes is set against its own sample of this many items."""

CORRECTED_LIKES, HARD_ITEMS = 1024, 4
"""A network's slow `correction` is fitted on at most this many likes, against this many items."""


def choice_loss(batch: RowBatch) -> Tensor:
    """Return the cross-entropy of the batch's likes, under a sampled softmax over all items.

    The softmax is of the network's dot products and biases. A `correction` to those learns to tell
    each like from a few items that this softmax draws.
    """
    network, encoding = batch.network, batch.encoding
    rows = batch.constant("groups of likes", lambda: _groups(batch))
    if not rows.numel():
        return 0 * batch.scores.sum()
    chance = batch.constant("chance", lambda: _chance(batch))
    sampled = draw(chance, len(rows) * SAMPLED).view(-1, SAMPLED)
    state, action = pick(batch.state, rows), batch.action[rows]
    bias = pick(network.bias, sampled) - (SAMPLED * chance[sampled]).log()
    total, shares = log_total(state + network.user_offset, pick(encoding.items, sampled), bias)
    own = pick(batch.scores, rows)
    loss = (own.logaddexp(total) - own).mean()
    if not network.has_correction:
        return loss

    some = slice(CORRECTED_LIKES // GROUP)
    hard = draw(shares[some], HARD_ITEMS)
    items = torch.cat(
        [action[some, :, None], sampled[some].gather(1, hard.flatten(1)).view_as(hard)], 2
    )
    user = batch.user[rows[some]].flatten()
    added: Tensor = network.correction(
        encoding, state[some].flatten(0, 1), user, items.flatten(0, 1)
    )
    return loss - added.log_softmax(1)[:, 0].mean()


def log_total(users: Tensor, items: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """Return the logsumexp of each user's scores, and their softmax, which has no gradient.

    The logsumexp has the gradient of the scores' mean under that softmax. Taking it that way
    spares most passes over the (groups, users, items) table.

    Args:
        users: (groups, users, dim) vectors.
        items: (groups, items, dim) vectors.
        bias: (groups, items) terms that are added to the dot products.
    """
    with torch.no_grad():
        scores = torch.baddbmm(bias[:, None], users, items.mT)
        shares = scores.softmax(2)
        total = scores.amax(2) - shares.amax(2).log()
    mean = (users * (shares @ items)).sum(2) + (shares @ bias[:, :, None])[:, :, 0]
    return total + (mean - mean.detach()), shares


def _groups(batch: RowBatch) -> np.ndarray:
    """Return (groups, likes) rows in a random order. A few are repeated, to fill the last group."""
    liked = np.flatnonzero(batch.data.task.fraction[batch.data.rows] > 0.5)
    count = max(1, -(-len(liked) // GROUP))
    return np.resize(np.random.default_rng(0).permutation(liked), (count, -(-len(liked) // count)))


def _chance(batch: RowBatch) -> np.ndarray:
    """Return each item's chance of being sampled, which grows with its number of ratings."""
    log = batch.data.task.log
    weight = (np.bincount(log.action, minlength=log.n_actions) + 1.0) ** 0.75
    return np.asarray(weight / weight.sum())
