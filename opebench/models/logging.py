"""The logging policy, estimated from a log."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from scipy import sparse
lazy from scipy.optimize import minimize_scalar

from opebench.core.actions import pick
from opebench.core.blocks import Table, softmax
from opebench.core.errors import FitWarning
from opebench.core.log import Log
from opebench.models import uncertainty
from opebench.models.design import Design, Split
from opebench.models.external import logging_predictor, require_weights
from opebench.models.folds import Predictor, by_fold
from opebench.models.ridge import Fit, fit_folds
from opebench.models.softmax import action_counts, fit_softmax

MIN_PROPENSITY = 1e-12
"""Estimated propensities are raised to this, so that every weight is finite."""

UncertaintyForm = Literal["per-action", "shared"]


@dataclass(frozen=True, eq=False)
class LoggingModel:
    """β̂ and its uncertainty on one log, fitted on that log, on its other folds or on another."""

    log: Log
    features: np.ndarray
    training: Log
    training_features: np.ndarray
    fold: np.ndarray | None
    """Each context's fold, when cross-fitting."""

    model: Any
    """A scikit-learn classifier, or None for the built-in softmax."""

    seed: int
    loose: bool = False
    tolerance: float | None = None
    """For these two, see `fit_softmax`."""

    @cached_property
    def table(self) -> Table:
        features: np.ndarray | Design = self.features
        if self.model is None:
            design = self._design if features is self.training_features else Design.of(features)
            features, predictors = design, [_softmax(design.split(x)) for x in self._weights]
        else:
            predictors = [self._fit_classifier(part) for part in range(len(self._counts))]
        return self.log.space.restrict(by_fold(features, self._part, predictors))

    def uncertainty(self, form: UncertaintyForm) -> np.ndarray:
        """U for each row of the log."""
        context, action, of_row = self.log.pairs
        values = np.empty(len(context))
        for part, counts in enumerate(self._counts):
            own = self._part[context] == part
            inputs = (self.training_features, counts, self.features, context[own], action[own])
            if form == "shared":
                values[own] = uncertainty.shared(*inputs, self._weights[part])
            elif own.any():
                values[own] = uncertainty.per_action(*inputs)
        by_row: np.ndarray = values[of_row]
        return by_row

    def temperature(self) -> float:
        """The T for which softmax(scores / T) best predicts the log, taken to be held out."""
        log = self.log
        rows = np.random.default_rng(self.seed).permutation(log.n)[: 2**22 // log.n_actions + 1]
        scores = _scores(self.table(log.context_index[rows]))
        weight = None if log.weight is None else log.weight[rows]

        def loss(log_temperature: float) -> float:
            probs = softmax(scores / float(np.exp(log_temperature)))
            logged = _scores(probs[np.arange(len(rows)), log.action[rows]]).astype(float)
            return -float(np.average(logged, weights=weight))

        found = minimize_scalar(loss, bounds=(-2, 3), method="bounded", options={"xatol": 1e-3})
        return float(np.exp(found.x))

    def tempered(self, temperature: float) -> Table:
        return lambda contexts: softmax(_scores(self.table(contexts)) / temperature)

    @cached_property
    def _part(self) -> np.ndarray:
        return np.zeros(self.log.n_contexts, np.int8) if self.fold is None else self.fold

    @cached_property
    def _counts(self) -> list[sparse.csr_array]:
        """What each part of the model is fitted on."""
        counts = action_counts(self.training)
        if self.fold is None:
            return [counts]
        masks = (self.fold != part for part in range(self.fold.max() + 1))
        return [sparse.diags_array(mask.astype(np.float32)).tocsr() @ counts for mask in masks]

    @cached_property
    def _design(self) -> Design:
        return Design.of(self.training_features)

    @cached_property
    def _weights(self) -> list[np.ndarray]:
        design, counts = self._design, self._counts
        offers = self.training.candidates

        def fit(part: int) -> Fit:
            return fit_softmax(design, counts[part], None, self.loose, offers, self.tolerance)

        fits = fit_folds(fit, len(counts), self.log.n_actions * design.width)
        if not all(fit.converged for fit in fits):
            message = "The logging model did not converge, so estimated propensities may be off."
            warnings.warn(message, FitWarning, stacklevel=2)
        return [fit.weights for fit in fits]

    def _fit_classifier(self, part: int) -> Predictor:
        log = self.training
        rows = np.lexsort((log.action, log.context_index))
        if self.fold is not None:
            rows = rows[self.fold[log.context_index[rows]] != part]
        if (weight := log.weight) is not None:
            require_weights("logging model", self.model)
            weight = weight[rows]
        features, action = self.training_features[log.context_index[rows]], log.action[rows]
        predict = logging_predictor(self.model, features, action, log.n_actions, self.seed, weight)
        return lambda x, actions: pick(predict(x), actions)


def _softmax(weights: Split) -> Predictor:
    return lambda x, actions: pick(softmax(x.scores(weights)), actions)


def _scores(probs: np.ndarray) -> np.ndarray:
    scores: np.ndarray = np.log(np.maximum(probs, 1e-30))
    return scores
