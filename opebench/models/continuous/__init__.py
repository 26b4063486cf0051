"""The models of a log of continuous actions."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from opebench.core.actions import Actions
from opebench.core.blocks import Index, read_only
from opebench.core.continuous import ContinuousLog
from opebench.core.errors import InputError
from opebench.core.sample import Prediction, Source
from opebench.models.continuous.density import Ranges, Standardised, fit_density, standardise
from opebench.models.continuous.regression import Rows
from opebench.models.continuous.reward import builtin_reward, external_reward
from opebench.models.fitted import FittedModels
from opebench.models.flexible import Basis

SEARCH_RANGES, CLASSIFIER_RANGES = 4, 12
"""The search for terms, and the logging models of single actions, see this many ranges."""
MIN_DENSITY = 1e-6
"""An estimated density is at least this share of the uniform one."""


@dataclass(frozen=True, eq=False)
class ContinuousModels(FittedModels):
    """Densities and expected rewards at any number. All of them are cross-fitted."""

    log: ContinuousLog

    def logging(self, source: Source) -> Prediction:
        if source not in self._logging:
            self._logging[source] = self._given() if source == "logged" else self._density(source)
        return self._logging[source]

    def uncertainty(self) -> np.ndarray:
        """Return U by the range in which each row's action lies."""
        return self._of_ranges.uncertainty()

    def reward(self, weight: np.ndarray | None = None) -> Prediction:
        return self._expected_reward if weight is None else self._regress(weight)

    def reward_models(self) -> Mapping[str, Prediction]:
        return {"flexible" if self.reward_model is None else "yours": self._expected_reward}

    def spread(self) -> np.ndarray:
        """Return the logging policy's standard deviation in each context."""
        return read_only(self._standardised.scale)

    @cached_property
    def _rows(self) -> Rows:
        ranges = Ranges.of(self.log, SEARCH_RANGES).log
        basis = Basis(ranges, self.features, self.variables, self.seed, self.confounded)
        return Rows.of(self.log, basis.features, self.variables, self.fold, self.seed)

    @cached_property
    def _standardised(self) -> Standardised:
        return standardise(self._rows)

    @cached_property
    def _expected_reward(self) -> Prediction:
        return self._regress(None)

    def _regress(self, weight: np.ndarray | None) -> Prediction:
        model, log = self.reward_model, self.log
        if isinstance(model, np.ndarray):
            if weight is not None:
                raise ValueError("it refits the reward model, but was given finished predictions")

            def table(contexts: Index, actions: Actions | None = None, /) -> np.ndarray:
                assert actions is not None
                return np.asarray(np.broadcast_to(model[contexts], actions.shape))

            return Prediction(log.at_logged(table), table)
        if model is None:
            return builtin_reward(self._rows, self._standardised, weight)
        return external_reward(model, log, self.features, self.fold, weight, self.seed)

    def _given(self) -> Prediction:
        """Return the logged densities. An atom's probability is estimated all the same.

        What a log holds there may be that probability, or the density before it was clipped.
        """

        def unknown(contexts: Index, actions: Actions | None = None, /) -> np.ndarray:
            raise InputError("this needs the logged density of every action")

        if (density := self.log.propensity) is None:
            raise InputError("this needs logged propensities")
        if (is_atom := self.log.is_atom(self.log.action)).any():
            density = np.where(is_atom, self.logging("estimated").logged, density)
        return Prediction(density, unknown)

    def _density(self, source: Source) -> Prediction:
        if source == "held-out":
            return self.logging("estimated")
        if source == "estimated" and self.logging_model is None:
            density = fit_density(self._rows, self._standardised)
        else:
            density = self._ranges.density(self._of_ranges.logging(source).table)
        floor = MIN_DENSITY / max(float(np.ptp(self.log.bounds)), 1e-3)

        def table(contexts: Index, actions: Actions | None = None, /) -> np.ndarray:
            return np.asarray(np.maximum(density(contexts, actions), floor))

        return Prediction(self.log.at_logged(table), table)

    @cached_property
    def _ranges(self) -> Ranges:
        return Ranges.of(self.log, CLASSIFIER_RANGES)

    @cached_property
    def _of_ranges(self) -> FittedModels:
        """The models of the same log, with the range in which an action lies as the action."""
        models = FittedModels(self._ranges.log, self.seed, "cross", flexible=True, confounded=True)
        return replace(models, logging_model=self.logging_model)
