"""Expected rewards at any continuous action, cross-fitted."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opebench.core.actions import Actions
from opebench.core.blocks import Index, blocks
from opebench.core.continuous import ContinuousLog
from opebench.core.sample import Prediction
from opebench.models.continuous.density import Standardised
from opebench.models.continuous.network import fit_network
from opebench.models.continuous.regression import (
    MAX_PAIRED,
    Groups,
    Rows,
    design,
    fit_groups,
    knots_of,
    products,
    ramps,
)
from opebench.models.external import RewardRegression

PIECES = 16
MAX_CROSSED = 32
"""The action's effect may vary with this many features of the context."""
MIN_NETWORK_ROWS = 150
MAX_SCORE = 5
"""A standardised action is cut off here, so that its powers stay tame."""


def builtin_reward(rows: Rows, usual: Standardised, weight: np.ndarray | None) -> Prediction:
    """Blend a spline model with a small network, and add boosted trees if they help."""
    log, contexts = rows.log, rows.contexts
    logged, reward = log.action[rows.sample], log.reward[rows.sample]
    weight = rows.weight if weight is None else rows.weight * weight[rows.sample]
    mean, scale = reward.mean(), reward.std() or 1
    outcome, centre, unit = (reward - mean) / scale, logged.mean(), logged.std() or 1

    def scores(contexts: np.ndarray, action: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the action on the scale of the whole log, and on that of its own context."""
        both = (action - centre) / unit, usual.score(contexts, action)
        return both[0].clip(-MAX_SCORE, MAX_SCORE), both[1].clip(-MAX_SCORE, MAX_SCORE)

    own, relative = scores(contexts, logged)
    knots = knots_of(own, PIECES), knots_of(relative, PIECES // 2)
    left = outcome - np.polynomial.Legendre.fit(own, outcome, 3, rcond=1e-9, full=True)[0](own)
    crossed = rows.strongest(left[:, None] * np.vander(own, 3), MAX_CROSSED)

    def groups(contexts: np.ndarray, action: np.ndarray) -> Groups:
        x, (own, relative) = rows.features[contexts], scores(contexts, action)
        strong, powers = x[:, crossed], own[:, None] ** [1, 2] - [0, 1]
        return [
            *(x[:, 1:], products(strong), powers, action[:, None] == log.atoms),
            *(ramps(own, knots[0]), ramps(relative, knots[1])),
            *(strong * power[:, None] for power in powers.T),
        ]

    slopes = fit_groups(rows, lambda x: groups(contexts[x], logged[x]), outcome, weight)

    def network_inputs(part: int, contexts: np.ndarray, action: np.ndarray) -> np.ndarray:
        """The features that find no room are summed by the spline model's slopes."""
        x, own = rows.features[contexts], scores(contexts, action)[0]
        columns = [x[:, 0], own, x[:, crossed[:MAX_PAIRED]]]
        if len(crossed) > MAX_PAIRED:
            interactions = slopes[part][-2 * len(crossed) :][: len(crossed)]
            columns += [x[:, 1:] @ slopes[part][1 : x.shape[1]], x[:, crossed] @ interactions]
        return np.column_stack(columns)

    parts = blocks(len(outcome), 32)
    fitted = np.hstack([slopes @ design(groups(contexts[x], logged[x])).T for x in parts])
    networks, share = [], 0.0
    if np.count_nonzero(weight) >= MIN_NETWORK_ROWS and len(crossed) and np.ptp(reward):
        gaps = -fitted
        for part, held_out in enumerate(rows.held_out):
            inputs = network_inputs(part, contexts, logged)
            networks.append(fit_network(inputs, outcome, weight, held_out, rows.seed + part))
            gaps[part] += networks[part](inputs)
        unseen = rows.fold[contexts], np.arange(len(outcome))
        gap = weight * gaps[unseen]
        share = np.clip(gap @ (outcome - fitted[unseen]) / (gap @ gaps[unseen] + 1e-30), 0, 1)
        fitted += share * gaps

    def tree_inputs(contexts: np.ndarray, action: np.ndarray) -> np.ndarray:
        return rows.tree_inputs(contexts, *scores(contexts, action))

    trees = rows.grow(tree_inputs(contexts, logged), outcome, fitted, weight)

    def at_pairs(contexts: np.ndarray, action: np.ndarray) -> np.ndarray:
        def of_fold(part: int, places: np.ndarray) -> np.ndarray:
            pairs = contexts[places], action[places]
            value: np.ndarray = (1 - share) * (design(groups(*pairs)) @ slopes[part])
            if share:
                value += share * networks[part](network_inputs(part, *pairs))
            return value + trees[part](tree_inputs(*pairs)) if trees else value

        predicted = mean + scale * rows.predict(contexts, of_fold)
        return np.asarray(predicted.clip(log.reward.min(), log.reward.max()))

    return _prediction(log, at_pairs)


def external_reward(
    model: Any,
    log: ContinuousLog,
    features: np.ndarray,
    fold: np.ndarray,
    weight: np.ndarray | None,
    seed: int,
) -> Prediction:
    """Cross-fit a user's scikit-learn model, which gets the standardised action as a feature."""
    centre, unit = log.action.mean(), log.action.std()
    if log.weight is not None:
        weight = log.weight if weight is None else log.weight * weight

    def inputs(contexts: np.ndarray, action: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        both = np.column_stack([features[contexts], (action - centre) / unit])
        return both, np.zeros(len(action), np.intp)

    def fit(rows: np.ndarray) -> RewardRegression:
        given = *inputs(log.context_index[rows], log.action[rows]), log.reward[rows]
        return RewardRegression(model, *given, None if weight is None else weight[rows], 1, seed)

    fitted = [fit(fold[log.context_index] != part) for part in range(fold.max() + 1)]
    rows = Rows.of(log, features, (), fold, seed)

    def at_pairs(contexts: np.ndarray, action: np.ndarray) -> np.ndarray:
        return rows.predict(contexts, lambda k, x: fitted[k].at(*inputs(contexts[x], action[x])))

    return _prediction(log, at_pairs)


def _prediction(
    log: ContinuousLog, at_pairs: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> Prediction:
    """Serve blocks from a function of flat arrays of contexts and actions."""
    every = np.arange(log.n_contexts)

    def table(contexts: Index, actions: Actions | None = None, /) -> np.ndarray:
        assert actions is not None
        flat = at_pairs(every[contexts].repeat(actions.shape[1]), actions.ravel())
        return flat.reshape(actions.shape)

    return Prediction(log.at_logged(table), table)
