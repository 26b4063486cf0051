"""All the models of one log, each fitted when an estimator first asks for it."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from opebench.core.actions import from_table, offer_rates
from opebench.core.blocks import Index, Table, read_only
from opebench.core.errors import FitWarning, InputError
from opebench.core.log import Log
from opebench.core.sample import Prediction, Source
from opebench.models.features import Encoder
from opebench.models.flexible import Basis
from opebench.models.folds import assign_folds
from opebench.models.kernel import kernel_features
from opebench.models.logging import MIN_PROPENSITY, LoggingModel, UncertaintyForm
from opebench.models.neighbours import neighbour_table
from opebench.models.reward import Correction, builtin_reward, external_reward
from opebench.models.softmax import action_counts
from opebench.models.variables import Variable, variables_of

LoggingFit = Literal["separate", "cross", "same"]
SMALL_LOG = 50_000
ROWS_A_WEIGHT = 300
"""With this many rows for each weight, a row raises its own fitted propensity by only 0.3%. The
logging model of all the rows then stands in for the held-out ones."""
ROUGH = 1e-2
"""The tolerance of the held-out logging models, which seldom end up in a denominator."""


@dataclass(frozen=True, eq=False)
class FittedModels:
    """The models of one log, which `core.sample.Models` describes."""

    log: Log
    seed: int = 0
    logging_fit: LoggingFit = "same"
    separate: Callable[[], Log] | None = None
    """It returns the other log, for a logging model that is fitted on one."""

    uncertainty_form: UncertaintyForm = "per-action"
    logging_model: Any = None
    """A scikit-learn classifier to use instead of the built-in softmax."""

    reward_model: Any = None
    """A scikit-learn model, or finished (contexts, actions) predictions."""

    flexible: bool = False
    """Whether the built-in models are those of `models.flexible`, and not linear."""
    confounded: bool = False
    """Whether the estimates rest on the logging model, whose terms the reward model then shares."""

    _logging: dict[Source, Prediction] = field(default_factory=dict, repr=False, init=False)

    @classmethod
    def for_own_log(
        cls,
        log: Log,
        source: Source,
        seed: int,
        reward_model: Any = None,
        logging_model: Any = None,
    ) -> FittedModels:
        """Return the models that suit a user's log, with any of their own in place of ours.

        Our logging model is linear in its terms, and is fitted to the rows that it scores, which
        balances those terms between the actions. Its trees and a user's model are cross-fitted.
        """
        return cls(
            log,
            seed,
            logging_fit="same" if logging_model is None else "cross",
            logging_model=logging_model,
            reward_model=reward_model,
            flexible=True,
            confounded=source != "logged",
        )

    def logging(self, source: Source) -> Prediction:
        if source not in self._logging:
            self._logging[source] = self._logged() if source == "logged" else self._estimate(source)
        return self._logging[source]

    def uncertainty(self) -> np.ndarray:
        return self._uncertainty

    def uncertainty_on(self, other: Log) -> np.ndarray:
        """U for the rows of another log, by all that this one's logging model was fitted on."""
        features = self._encoder.transform(_context(other))
        policy = replace(self._policy, log=other, features=features, fold=None)
        return policy.uncertainty(self.uncertainty_form)

    def reward(self, weight: np.ndarray | None = None) -> Prediction:
        return self._reward if weight is None else self._fit_reward(weight)

    def reward_models(self) -> Mapping[str, Prediction]:
        return self._reward_models

    @cached_property
    def features(self) -> np.ndarray:
        return read_only(self._encoder.transform(_context(self.log)))

    @cached_property
    def fold(self) -> np.ndarray:
        return read_only(assign_folds(self.log, self.seed))

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder.fit(_context(self.log))

    @cached_property
    def variables(self) -> list[Variable]:
        return variables_of(_context(self.log))

    @cached_property
    def _basis(self) -> Basis:
        return Basis(self.log, self.features, self.variables, self.seed, self.confounded)

    @cached_property
    def _logging_basis(self) -> Basis | None:
        if not self.flexible or self.logging_model is not None:
            return None
        return self._basis if self.confounded else replace(self._basis, confounded=True)

    @cached_property
    def _other(self) -> Log | None:
        """The log that the logging model is fitted on, unless it is this one."""
        return self.separate() if self.separate and self.logging_fit == "separate" else None

    @cached_property
    def _policy(self) -> LoggingModel:
        other = self._other
        features = self._logging_basis.features if self._logging_basis else self.features
        return LoggingModel(
            self.log,
            features,
            self.log if other is None else other,
            features if other is None else self._encoder.transform(_context(other)),
            self.fold if self.logging_fit == "cross" else None,
            self.logging_model,
            self.seed,
            loose=self.flexible,
        )

    @cached_property
    def _uncertainty(self) -> np.ndarray:
        return read_only(self._policy.uncertainty(self.uncertainty_form))

    @cached_property
    def _reward(self) -> Prediction:
        return self._fit_reward(None)

    @cached_property
    def _reward_models(self) -> dict[str, Prediction]:
        log, features, fold, basis = self.log, self.features, self._more_folds, self._basis
        own = self.reward_model is not None
        if self.flexible:
            models = {"flexible": self._flexible_reward() if own else self._reward}
        else:
            reusable = fold is self.fold and not own
            models = {"linear": self._reward if reusable else self._builtin(features, fold)}
            if basis.terms:
                models["flexible"] = self._flexible_reward()
        if features.shape[1] > 1 and not (self.flexible and basis.is_surely_linear):
            smooth = kernel_features(features, log.n_actions, self.seed)
            models["kernel"] = self._builtin(smooth, fold)
        return models | ({"yours": self._reward} if own else {})

    @cached_property
    def _more_folds(self) -> np.ndarray:
        """On a small log more folds are cheap, and the rows that they add to each fit count."""
        is_small = self.log.n_contexts <= SMALL_LOG
        return assign_folds(self.log, self.seed, 5) if is_small else self.fold

    @cached_property
    def _held_out(self) -> LoggingModel:
        if self.logging_fit == "cross":
            return self._policy
        log, features = self.log, self._basis.features if self.flexible else self.features
        is_long = log.n_contexts >= ROWS_A_WEIGHT * log.n_actions * features.shape[1]
        if is_long and log.group is None and log.weight is None and self.logging_model is None:
            is_fitted = self.logging_fit == "same" and (self.confounded or not self.flexible)
            return self._policy if is_fitted else self._fit_logging(None)
        return self._fit_logging(self.fold)

    def _fit_logging(self, fold: np.ndarray | None) -> LoggingModel:
        log, features = self.log, self._basis.features if self.flexible else self.features
        model = self.logging_model
        return LoggingModel(log, features, log, features, fold, model, self.seed, tolerance=ROUGH)

    def _flexible_reward(self, weight: np.ndarray | None = None) -> Prediction:
        basis = self._basis
        return self._builtin(basis.features, self._more_folds, weight, basis.reward_correction)

    def _builtin(
        self,
        features: np.ndarray,
        fold: np.ndarray,
        weight: np.ndarray | None = None,
        correction: Correction | None = None,
    ) -> Prediction:
        return builtin_reward(self.log, features, fold, weight, correction, self.flexible)

    def _fit_reward(self, weight: np.ndarray | None) -> Prediction:
        model, log = self.reward_model, self.log
        if model is None and self.flexible:
            return self._flexible_reward(weight)
        if model is None:
            return self._builtin(self.features, self.fold, weight)
        if isinstance(model, np.ndarray):
            if weight is not None:
                raise ValueError("it refits the reward model, but was given finished predictions")
            return Prediction(log.at_logged(given := from_table(model.__getitem__)), given)
        return external_reward(model, log, self.features, self.fold, weight, self.seed)

    def _logged(self) -> Prediction:
        def unknown(_: Index) -> np.ndarray:
            raise InputError("this needs the logged propensity of every action")

        if self.log.propensity is None:
            raise InputError("this needs logged propensities")
        return Prediction(self.log.propensity, from_table(self.log.logging_probs or unknown))

    def _estimate(self, source: Source) -> Prediction:
        table = from_table(self._estimated_table(source))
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
            from_table(lambda contexts: np.maximum(table(contexts), MIN_PROPENSITY)),
        )

    def _estimated_table(self, source: Source) -> Table:
        if source == "held-out":
            return self._held_out.table
        if source == "neighbours":
            return self._neighbours()
        policy = self._policy
        # Out of its own folds a flexible classifier is overconfident, which inflates the weights.
        if source == "calibrated" or (self.flexible and self.logging_model is not None):
            held_out = self._held_out if self.logging_fit == "same" else policy
            return self.log.space.restrict(policy.tempered(held_out.temperature()))
        if (basis := self._logging_basis) is not None:
            return self.log.space.restrict(basis.corrected_logging(policy.table, self.fold))
        return policy.table

    def _neighbours(self) -> Table:
        log, other = self.log, self._other
        references = self.features if other is None else self._encoder.transform(_context(other))
        table = neighbour_table(references, action_counts(other or log), self.features, self.seed)
        if log.candidates is None:
            return table
        rates = offer_rates(log.candidates, log.n_actions)
        return log.space.restrict(lambda contexts: table(contexts) / rates)


def _context(log: Log) -> np.ndarray | pd.DataFrame:
    if log.position is None or "position" in getattr(log.context, "attrs", ()):
        return log.context
    frame = pd.DataFrame(log.context).copy(deep=False)
    frame.insert(frame.shape[1], "position", log.position.astype(str), allow_duplicates=True)
    return frame
