"""All the models of one log, each fitted when an estimator first asks for it."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from opebench.core.blocks import Index, Table
from opebench.core.errors import FitWarning, InputError
from opebench.core.log import Log
from opebench.core.sample import Prediction, Source
from opebench.models.features import Encoder
from opebench.models.folds import assign_folds
from opebench.models.logging import MIN_PROPENSITY, LoggingModel, UncertaintyForm
from opebench.models.neighbours import neighbour_table
from opebench.models.reward import builtin_reward, external_reward
from opebench.models.softmax import action_counts

LoggingFit = Literal["separate", "cross", "same"]


@dataclass(frozen=True, eq=False)
class FittedModels:
    """Implements ``core.sample.Models``."""

    log: Log
    seed: int = 0
    logging_fit: LoggingFit = "same"
    separate: Callable[[], Log] | None = None
    """Gives the other log, for a logging model that is fitted on one."""

    uncertainty_form: UncertaintyForm = "per-action"
    logging_model: Any = None
    """A scikit-learn classifier to use instead of the built-in softmax."""

    reward_model: Any = None
    """A scikit-learn model, or finished (contexts, actions) predictions."""

    _logging: dict[Source, Prediction] = field(default_factory=dict, repr=False, init=False)

    def logging(self, source: Source) -> Prediction:
        if source not in self._logging:
            self._logging[source] = self._logged() if source == "logged" else self._estimate(source)
        return self._logging[source]

    def uncertainty(self) -> np.ndarray:
        return self._uncertainty

    def reward(self, weight: np.ndarray | None = None) -> Prediction:
        return self._reward if weight is None else self._fit_reward(weight)

    @cached_property
    def features(self) -> np.ndarray:
        return self._encoder.transform(_context(self.log))

    @cached_property
    def fold(self) -> np.ndarray:
        return assign_folds(self.log, self.seed)

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder.fit(_context(self.log))

    @cached_property
    def _policy(self) -> LoggingModel:
        other = self.separate() if self.separate and self.logging_fit == "separate" else None
        return LoggingModel(
            self.log,
            self.features,
            self.log if other is None else other,
            self.features if other is None else self._encoder.transform(_context(other)),
            self.fold if self.logging_fit == "cross" else None,
            self.logging_model,
            self.seed,
        )

    @cached_property
    def _uncertainty(self) -> np.ndarray:
        return self._policy.uncertainty(self.uncertainty_form)

    @cached_property
    def _reward(self) -> Prediction:
        return self._fit_reward(None)

    def _fit_reward(self, weight: np.ndarray | None) -> Prediction:
        model, log = self.reward_model, self.log
        if model is None:
            return builtin_reward(log, self.features, self.fold, weight)
        if isinstance(model, np.ndarray):
            return Prediction(log.at_logged(model.__getitem__), model.__getitem__)
        return external_reward(model, log, self.features, self.fold, weight, self.seed)

    def _logged(self) -> Prediction:
        def unknown(_: Index) -> np.ndarray:
            raise InputError("this needs the logged propensity of every action")

        if self.log.propensity is None:
            raise InputError("this needs logged propensities")
        return Prediction(self.log.propensity, self.log.logging_probs or unknown)

    def _estimate(self, source: Source) -> Prediction:
        table = self._estimated_table(source)
        logged = self.log.at_logged(table)
        if logged.min() < MIN_PROPENSITY:
            warnings.warn(
                "The logging model gives some logged actions no probability. "
                f"Those propensities were raised to {MIN_PROPENSITY:g}.",
                FitWarning,
                stacklevel=2,
            )
        return Prediction(
            np.maximum(logged, MIN_PROPENSITY),
            lambda contexts: np.maximum(table(contexts), MIN_PROPENSITY),
        )

    def _estimated_table(self, source: Source) -> Table:
        policy = self._policy
        if source == "neighbours":
            counts = action_counts(policy.training)
            return neighbour_table(policy.training_features, counts, self.features, self.seed)
        if source == "calibrated":
            held_out = replace(policy, fold=self.fold) if self.logging_fit == "same" else policy
            return policy.tempered(held_out.temperature())
        return policy.table


def _context(log: Log) -> np.ndarray | pd.DataFrame:
    if log.position is None:
        return log.context
    frame = pd.DataFrame(log.context).copy(deep=False)
    frame.insert(frame.shape[1], "position", pd.Categorical(log.position), allow_duplicates=True)
    return frame
