"""Cross-fitting: each context is scored by a model that was fitted without it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opebench.core.actions import ActionFn, Actions
from opebench.core.blocks import Index
from opebench.core.log import Log
from opebench.models.design import Design, take_rows

FOLDS = 3

type Predictor = Callable[[Any, Actions | None], np.ndarray]
"""A function from a block of features to its predictions, at given actions or at all of them."""


def assign_folds(log: Log, seed: int, folds: int = FOLDS) -> np.ndarray:
    """Give each context a fold, in equal shares. A group stays together."""
    unit = np.arange(log.n_contexts)
    if log.group is not None and log.group.max() + 1 >= folds:
        unit[log.context_index] = log.group
    return np.random.default_rng(seed).permutation(np.arange(unit.max() + 1) % folds).take(unit)


def by_fold(
    features: np.ndarray | Design, fold: np.ndarray, predictors: Sequence[Predictor]
) -> ActionFn:
    """Return the function in which context ``i`` is scored by ``predictors[fold[i]]``."""

    def table(contexts: Index, actions: Actions | None = None, /) -> np.ndarray:
        x, folds = _rows(features, contexts), fold[contexts]
        if len(predictors) == 1:
            return predictors[0](x, actions)
        values = None
        for k, predict in enumerate(predictors):
            if len(members := np.flatnonzero(folds == k)):
                part = predict(_rows(x, members), None if actions is None else actions[members])
                if values is None:
                    values = np.empty((len(x), part.shape[1]), part.dtype)
                values[members] = part
        assert values is not None
        return values

    return table


def _rows(features: np.ndarray | Design, rows: Index) -> np.ndarray | Design:
    return features[rows] if isinstance(features, Design) else take_rows(features, rows)


def at_pairs(
    predict: Callable[[np.ndarray, np.ndarray], np.ndarray], actions: Actions
) -> np.ndarray:
    """Fill a block from a function of flat arrays of places in the block and of actions."""
    place, column = np.nonzero(actions >= 0)
    values = np.zeros(actions.shape)
    values[place, column] = predict(place, actions[place, column])
    return values
