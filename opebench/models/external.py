"""A user's scikit-learn model, in the place of the logging model or the reward model."""

from collections.abc import Callable
from copy import deepcopy
from pkgutil import resolve_name
from typing import Any

import numpy as np
from scipy import sparse
lazy from sklearn.base import clone
lazy from sklearn.utils.validation import has_fit_parameter

from opebench.core.actions import Actions
from opebench.core.blocks import blocks
from opebench.core.errors import InputError
from opebench.models.folds import at_pairs

MAX_DENSE_CELLS = 2**28  # a gigabyte, for a model that takes no sparse input
MAX_CLASSES = 50


def resolve_model(role: str, model: Any) -> Any:
    """Check a model, which may be named by its import path, before any long work."""
    if isinstance(model, str):
        try:
            model = resolve_name(model)
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(
                f"cannot import the {role} {model!r}: {error}. "
                "Give its full path, such as sklearn.ensemble.RandomForestClassifier"
            ) from None
    try:
        model = model() if isinstance(model, type) else deepcopy(model)
    except TypeError as error:
        raise InputError(f"cannot make the {role}: {error}") from None
    if hasattr(model, "decision_function") and not hasattr(model, "predict_proba"):
        raise InputError(f"{_name(role, model)} is a classifier without predict_proba")
    needed = ["predict_proba"] if role == "logging model" else ["predict", "predict_proba"]
    if not hasattr(model, "fit") or not any(hasattr(model, method) for method in needed):
        raise InputError(f"{_name(role, model)} needs the methods fit and {' or '.join(needed)}")
    return model


def require_weights(role: str, model: Any) -> None:
    """Refuse a model that cannot be fitted to a log with weights."""
    if _weight_keyword(model) is None:
        raise InputError(
            f"the log has weights, and {_name(role, model)} takes no sample_weight. "
            "Use a model that does, or the built-in one"
        )


def logging_predictor(
    model: Any,
    features: np.ndarray,
    action: np.ndarray,
    n_actions: int,
    seed: int,
    weight: np.ndarray | None = None,
) -> Callable[[np.ndarray], np.ndarray]:
    """Fit a classifier of the action."""
    name, seen = _name("logging model", model), np.unique(action)
    if len(seen) < 2:  # most classifiers refuse a single class
        return lambda x: np.tile(np.isin(np.arange(n_actions), seen), (len(x), 1)).astype(float)
    fitted = _fit(name, model, _inputs(features), action, weight, seed)

    def predict(x: np.ndarray) -> np.ndarray:
        probs = np.zeros((len(x), n_actions))
        probs[:, seen] = _output(name, fitted.predict_proba, _inputs(x), (len(x), len(seen)))
        if probs.min() < 0 or not np.allclose(probs.sum(axis=1), 1, atol=1e-3):
            raise InputError(f"{name} returned rows that are not probabilities summing to 1")
        return probs

    return predict


class RewardRegression:
    """A model of the reward from the context's features and one indicator an action.

    A classifier's prediction is the mean of its classes, so that ratings stay ratings.
    """

    def __init__(
        self,
        model: Any,
        features: np.ndarray,
        action: np.ndarray,
        reward: np.ndarray,
        weight: np.ndarray | None,
        n_actions: int,
        seed: int,
    ) -> None:
        self.name, self.n_actions = _name("reward model", model), n_actions
        self.sparse = n_actions > 32 and _takes_sparse(model)
        self.width = features.shape[1] - 1 + (1 if self.sparse else n_actions)
        if len(features) * self.width > MAX_DENSE_CELLS and not self.sparse:
            raise InputError(
                f"{self.name} takes only dense input, and {len(features):,} rows × {self.width:,} "
                f"columns is past the limit of {MAX_DENSE_CELLS:,} cells"
            )
        self.values, classes = np.unique(reward, return_inverse=True)
        self.classifies = hasattr(model, "predict_proba")
        if self.classifies and len(self.values) > MAX_CLASSES:
            raise InputError(
                f"{self.name} is a classifier, but the rewards take {len(self.values):,} values. "
                "Use a regressor"
            )
        self.fitted = None
        if len(self.values) > 1:
            outcome = classes if self.classifies else reward
            self.fitted = _fit(
                self.name, model, self._design(features, action), outcome, weight, seed
            )

    def at(self, features: np.ndarray, action: np.ndarray) -> np.ndarray:
        """Predict for each pair of a context and an action."""
        if self.fitted is None:
            return np.full(len(action), self.values.sum())
        design = self._design(features, action)
        if not self.classifies:
            return _output(self.name, self.fitted.predict, design, (len(action),))
        shape = (len(action), len(self.values))
        mean: np.ndarray = (
            _output(self.name, self.fitted.predict_proba, design, shape) @ self.values
        )
        return mean

    def __call__(self, features: np.ndarray, actions: Actions | None) -> np.ndarray:
        if actions is not None:
            return at_pairs(lambda place, action: self.at(features[place], action), actions)
        values = np.empty(len(features) * self.n_actions)
        for block in blocks(len(values), self.width // 16):
            context, action = np.divmod(np.arange(block.start, block.stop), self.n_actions)
            values[block] = self.at(features[context], action)
        return values.reshape(len(features), self.n_actions)

    def _design(self, features: np.ndarray, action: np.ndarray) -> Any:
        rows = np.arange(len(action) + 1, dtype=np.int32)
        cells = (np.ones(len(action), np.float32), action.astype(np.int32), rows)
        taken = sparse.csr_array(cells, shape=(len(action), self.n_actions))
        if self.sparse:
            return sparse.hstack([sparse.csr_array(features[:, 1:]), taken], format="csr")
        return np.hstack([features[:, 1:], taken.toarray()])


def _name(role: str, model: Any) -> str:
    return f"the {role} {type(model).__name__}"


def _inputs(features: np.ndarray) -> np.ndarray:
    """The features without the constant, unless it is all that there is."""
    return features[:, 1:] if features.shape[1] > 1 else features


def _takes_sparse(model: Any) -> bool:
    return hasattr(model, "__sklearn_tags__") and bool(model.__sklearn_tags__().input_tags.sparse)


def _weight_keyword(model: Any) -> str | None:
    """Return the keyword by which a model or a pipeline takes the rows' weights, if it does."""
    step, last = model.steps[-1] if hasattr(model, "steps") else ("", model)
    if not has_fit_parameter(last, "sample_weight"):
        return None
    return f"{step}__sample_weight" if step else "sample_weight"


def _fit(name: str, model: Any, x: Any, y: np.ndarray, weight: np.ndarray | None, seed: int) -> Any:
    fresh = clone(model, safe=False)
    if hasattr(fresh, "get_params"):
        unseeded = [
            key
            for key, value in fresh.get_params().items()
            if key.endswith("random_state") and value is None
        ]
        fresh.set_params(**dict.fromkeys(unseeded, seed % 2**32))
    options = {}
    if weight is not None:
        if (keyword := _weight_keyword(fresh)) is None:
            raise ValueError(f"it weights the rows, and {name} takes no sample_weight")
        options[keyword] = weight
    try:
        fresh.fit(x, y, **options)
    except Exception as error:
        raise InputError(f"{name} failed to fit: {error}") from error
    return fresh


def _output(name: str, predict: Callable[[Any], Any], x: Any, shape: tuple[int, ...]) -> np.ndarray:
    try:
        values = np.asarray(predict(x), dtype=np.float64)
    except Exception as error:
        raise InputError(f"{name} failed to predict: {error}") from error
    if values.shape not in (shape, (*shape, 1)):
        raise InputError(f"{name} returned shape {values.shape}, where {shape} was expected")
    if not np.isfinite(values).all():
        raise InputError(f"{name} returned NaN or infinite predictions")
    return values.reshape(shape)
