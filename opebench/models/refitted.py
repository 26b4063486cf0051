"""A log's models, fitted again to copies of its rows that have other rewards."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np

from opebench.core.sample import Prediction, Source
from opebench.models.fitted import FittedModels
from opebench.models.flexible import Basis
from opebench.models.terms import Term
from opebench.models.variables import Variable


@dataclass(frozen=True, eq=False, kw_only=True)
class RefittedModels(FittedModels):
    """New reward models, with the original's logging model and the terms that its search found.

    That search takes most of a fit's time, and the contexts and actions are the same.
    """

    original: FittedModels
    rows: np.ndarray
    """The original's row of which each row is a copy."""

    @classmethod
    def of(cls, original: FittedModels, rows: np.ndarray, reward: np.ndarray, seed: int) -> Self:
        """Return the models of some rows of the original's log, with other rewards and folds."""
        settings = {x.name: getattr(original, x.name) for x in fields(FittedModels) if x.init}
        settings.update(log=original.log.take(rows).with_reward(reward), seed=seed)
        return cls(**settings, original=original, rows=rows)

    def logging(self, source: Source) -> Prediction:
        model = self.original.logging(source)
        return replace(model, logged=model.logged[self.rows])

    def uncertainty(self) -> np.ndarray:
        return self.original.uncertainty().take(self.rows)

    @cached_property
    def features(self) -> np.ndarray:
        return self.original.features

    @cached_property
    def variables(self) -> list[Variable]:
        return self.original.variables

    @cached_property
    def _basis(self) -> Basis:
        found = self.original._basis
        return _KnownBasis(self.log, self.features, self.variables, self.seed, found=found)


def fit_size(models: FittedModels) -> tuple[int, bool]:
    """Return how many features a log's reward model has, and whether it tries to grow trees."""
    return models._basis.features.shape[1], bool(models._basis.terms)


@dataclass(frozen=True, eq=False, kw_only=True)
class _KnownBasis(Basis):
    found: Basis

    @cached_property
    def terms(self) -> list[Term]:
        return self.found.terms

    @cached_property
    def features(self) -> np.ndarray:
        return self.found.features
