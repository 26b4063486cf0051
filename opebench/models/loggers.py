"""The models of a pooled log, whose logging policy is the mixture of its loggers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from opebench.core.actions import from_table
from opebench.core.blocks import Index, Table
from opebench.core.log import Log
from opebench.core.loggers import PooledLog
from opebench.core.mixture import Mixture
from opebench.core.sample import Prediction, Source
from opebench.models.fitted import ROUGH, FittedModels
from opebench.models.logging import MIN_PROPENSITY, LoggingModel

MAX_MODELS = 12
"""Past this many loggers, the smallest share one model."""
TESTED_ACTIONS = 6
"""The loggers' contexts are compared by the predicted rewards of this many common actions."""


@dataclass(frozen=True, eq=False)
class PooledModels(FittedModels):
    """One reward model of all the rows, and where it is needed, one logging model a logger."""

    log: PooledLog

    _differ: dict[bool, bool] = field(default_factory=dict, repr=False, init=False)

    def mixture(self, source: Source) -> Mixture:
        """Return the loggers' probabilities, with each row's own either logged or estimated."""
        return self._logged_mixture if source == "logged" else self._estimated_mixture

    def loggers_differ(self, source: Source) -> bool:
        """Say whether the loggers met other contexts or rewards, so that they cannot be mixed."""
        if (key := source == "logged") not in self._differ:
            log, model = self.log, self.reward()
            common = np.argsort(-np.bincount(log.action), kind="stable")[:TESTED_ACTIONS]
            predictions = np.empty((log.n, len(common)))
            for block, rows, place in log.blocks():
                actions = np.tile(common, (block.stop - block.start, 1))
                predictions[rows] = model.table(block, actions)[place]
            self._differ[key] = self.mixture(source).differs(log.reward - model.logged, predictions)
        return self._differ[key]

    def _logged(self) -> Prediction:
        own, log = super()._logged(), self.log
        if self.loggers_differ("logged"):
            return own
        mixed = (
            self._logged_mixture.propensity().clip(max=1) if log.mixture is None else log.mixture
        )
        return Prediction(mixed, own.table)

    def _estimated_table(self, source: Source) -> Table:
        if source != "estimated":
            return super()._estimated_table(source)
        log, mixture = self.log, self._estimated_mixture
        shares = np.broadcast_to(mixture.shares, (log.n_contexts, len(mixture.shares)))
        if self.loggers_differ(source):
            shares = 1e-9 * shares
            np.add.at(shares, (log.context_index, mixture.logger), 1)
            shares /= shares.sum(axis=1, keepdims=True)

        def table(contexts: Index) -> np.ndarray:
            parts = enumerate(self._estimated_tables)
            return np.asarray(sum(shares[contexts, j, None] * x(contexts) for j, x in parts))

        return table

    @cached_property
    def _column(self) -> np.ndarray:
        """Each row's logger, counted from the largest."""
        codes = self.log.logger.codes
        rank = np.argsort(np.argsort(-np.bincount(codes), kind="stable"))
        return np.asarray(rank.clip(max=MAX_MODELS - 1)[codes])

    def _tables(self, fit: Callable[[Log], Table]) -> list[Table]:
        """Fit each logger's model. It gives nothing to an action that the logger never took."""

        def table_of(part: Log) -> Table:
            table, taken = fit(part), np.bincount(part.action, minlength=part.n_actions) > 0
            return lambda contexts: table(contexts) * taken

        parts = (np.flatnonzero(self._column == j) for j in range(self._column.max() + 1))
        return [table_of(self.log.take(rows)) for rows in parts]

    def _at_logged(self, tables: list[Table]) -> np.ndarray:
        return np.column_stack([self.log.at_logged(from_table(each)) for each in tables])

    @cached_property
    def _logged_mixture(self) -> Mixture:
        log, own = self.log, super()._logged().logged
        if log.logger_probs is not None:
            each = log.logger_probs.copy()
            each[np.arange(log.n), log.logger.codes] = own
            return Mixture(log, log.logger.codes, own, each, is_modelled=False)

        def held_out(part: Log) -> Table:
            inputs = log, self.features, part, self.features, self.fold, self.logging_model
            return LoggingModel(*inputs, self.seed, tolerance=ROUGH).table

        each = self._at_logged(self._tables(held_out))
        return Mixture(log, self._column, own, each, is_modelled=True)

    @cached_property
    def _estimated_tables(self) -> list[Table]:
        def fit(part: Log) -> Table:
            alone = FittedModels(
                part,
                self.seed,
                self.logging_fit,
                logging_model=self.logging_model,
                flexible=self.flexible,
                confounded=self.confounded,
            )
            return alone._estimated_table("estimated")

        return self._tables(fit)

    @cached_property
    def _estimated_mixture(self) -> Mixture:
        each, places = (
            self._at_logged(self._estimated_tables),
            (np.arange(self.log.n), self._column),
        )
        each[places] = each[places].clip(MIN_PROPENSITY)
        return Mixture(self.log, self._column, each[places], each, is_modelled=False)
