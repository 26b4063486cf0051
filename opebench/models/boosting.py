"""Gradient-boosted trees, by LightGBM, that correct another model's scores."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module
from typing import Any, Literal

import numpy as np

type Objective = Literal["regression", "cross_entropy", "multiclass"]

MAX_ROUNDS, PATIENCE = 300, 5
_SETTINGS = {
    "learning_rate": 0.2,
    "num_leaves": 8,
    "min_data_in_leaf": 20,
    "lambda_l2": 5,
    "min_data_per_group": 20,
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}


@cache
def lightgbm() -> Any:
    """Import LightGBM without its wrappers for scikit-learn, whose import takes over a second.

    That copy stays private, so that a user's own ``import lightgbm`` gets the whole library.
    """
    if "lightgbm" in sys.modules or "sklearn" in sys.modules:
        return import_module("lightgbm")
    sys.modules["sklearn"] = None  # type: ignore[assignment]
    try:
        return import_module("lightgbm")
    finally:
        for name in [x for x in sys.modules if x.partition(".")[0] in ("lightgbm", "sklearn")]:
            del sys.modules[name]


@dataclass(frozen=True, eq=False)
class Trees:
    """A fitted sum of trees."""

    text: str
    """LightGBM's own description of the trees, which holds no code and can be saved as it is."""
    gain: float = 0.0
    """The share by which they lowered the loss on the held-out rows."""

    @cached_property
    def booster(self) -> Any:
        return lightgbm().Booster(model_str=self.text)

    def __reduce__(self) -> tuple[Any, ...]:
        return Trees, (self.text, self.gain)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """Return what to add to the scores: one number a row, or one for each row and class."""
        scores: np.ndarray = self.booster.predict(features, raw_score=True, num_threads=1)
        return scores


def fit_trees(
    features: np.ndarray,
    outcome: np.ndarray,
    scores: np.ndarray,
    held_out: np.ndarray,
    objective: Objective,
    categorical: Sequence[int] = (),
    weight: np.ndarray | None = None,
    **settings: Any,
) -> Trees:
    """Add trees to a model for as long as they improve it on held-out rows.

    Args:
        features: A (rows, features) array, which may hold NaN.
        outcome: A number a row, a fraction from 0 to 1 for "cross_entropy", or a class's index.
        scores: The starting model's predictions or log-odds: (rows,), or (rows, classes).
        held_out: True for the rows that only decide when to stop.
        categorical: The features that are indices of categories.
        weight: How much each row counts, by default 1.
        settings: LightGBM's parameters, in place of ours.
    """
    classes = {"num_class": scores.shape[1]} if objective == "multiclass" else {}
    params = _SETTINGS | classes | {"objective": objective} | settings

    def rows(kept: np.ndarray, **options: Any) -> Any:
        given: dict[str, Any] = {
            "init_score": scores[kept],
            "categorical_feature": list(categorical),
        }
        given["weight"] = None if weight is None else weight[kept]
        return lightgbm().Dataset(features[kept], outcome[kept], params=params, **given, **options)

    training = rows(~held_out)
    booster = lightgbm().Booster(params, training).add_valid(rows(held_out, reference=training), "")
    losses = [booster.eval_valid()[0][2]]
    while len(losses) <= min(MAX_ROUNDS, int(np.argmin(losses)) + PATIENCE):
        booster.update()
        losses.append(booster.eval_valid()[0][2])
    best = max(1, int(np.argmin(losses)))
    return Trees(booster.model_to_string(best), 1 - losses[best] / (losses[0] or np.inf))
