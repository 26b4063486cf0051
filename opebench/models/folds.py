"""Cross-fitting: each context is scored by a model that was fitted without it."""

from collections.abc import Callable, Sequence

import numpy as np

from opebench.core.blocks import Index, Table
from opebench.core.log import Log

FOLDS = 3

type Predictor = Callable[[np.ndarray], np.ndarray]
"""From a block of features to its (contexts, actions) predictions."""


def assign_folds(log: Log, seed: int, folds: int = FOLDS) -> np.ndarray:
    """Give each context a fold, in equal shares. A group stays together."""
    unit = np.arange(log.n_contexts)
    if log.group is not None and log.group.max() + 1 >= folds:
        unit[log.context_index] = log.group
    return np.random.default_rng(seed).permutation(np.arange(unit.max() + 1) % folds).take(unit)


def by_fold(features: np.ndarray, fold: np.ndarray, predictors: Sequence[Predictor]) -> Table:
    """The table in which context ``i`` is scored by ``predictors[fold[i]]``."""
    if len(predictors) == 1:
        return lambda contexts: predictors[0](features[contexts])

    def table(contexts: Index) -> np.ndarray:
        x, folds = features[contexts], fold[contexts]
        values = None
        for k, predict in enumerate(predictors):
            if len(members := np.flatnonzero(folds == k)):
                part = predict(x.take(members, axis=0))
                if values is None:
                    values = np.empty((len(x), part.shape[1]), part.dtype)
                values[members] = part
        assert values is not None
        return values

    return table
