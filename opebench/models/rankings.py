"""The models of a log of lists. Without propensities, logging is fitted as a Plackett-Luce ranker.

That fit is a conditional logit, in which each slot chooses among the items that remain. Rewards are
modelled by row, with the position as one more category of the context.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from opebench.core.actions import pick
from opebench.core.blocks import Table, blocks, read_only
from opebench.core.errors import InputError
from opebench.core.log import Log
from opebench.core.rankers import OnLists, PlackettLuce
from opebench.core.rankings import RankingLog, View
from opebench.core.sample import Prediction, Source
from opebench.models.features import Encoder
from opebench.models.fitted import FittedModels
from opebench.models.flexible import Basis
from opebench.models.logging import MIN_PROPENSITY, LoggingModel

MAX_FITTED_CELLS = 2**24
"""The ranker is fitted on as many lists as keep their rows × items within this."""
MAX_RANKED_CELLS = 2**24
"""Past so many rows × items, marginal propensities are estimated slot by slot."""


@dataclass(frozen=True, eq=False)
class RankingModels(FittedModels):
    """The models of a `RankingLog`, which `core.ranking_sample.ListModels` describes."""

    log: RankingLog
    _views: dict[tuple[View, Source], Prediction] = field(default_factory=dict, init=False)
    _rankers: dict[Source, OnLists] = field(default_factory=dict, init=False)

    def knows(self, view: View, source: Source) -> bool:
        log = self.log
        if view == log.view or log.is_factored:
            return True
        if source == "logged":
            return log.ranker is not None or log.other_propensity is not None
        return log.is_one_draw

    def logging(self, source: Source) -> Prediction:
        return self.logging_in(self.log.view, source)

    def logging_in(self, view: View, source: Source) -> Prediction:
        if not self.knows(view, source):
            raise InputError(f"this needs the {view} propensities")
        if (view, source) not in self._views:
            self._views[view, source] = self._find(view, source)
        return self._views[view, source]

    def ranker(self, source: Source) -> OnLists | None:
        log = self.log
        if source == "logged":
            return self._logged_ranker
        if not log.is_one_draw:
            return None
        if source not in self._rankers:
            table, parts = self._weights(source), []
            for block in blocks(log.n_lists, log.n_actions):
                offers = None if log.offers is None else log.offers[block]
                scores = np.log(np.maximum(pick(table(block), offers), MIN_PROPENSITY))
                parts.append(scores if offers is None else np.where(offers < 0, -np.inf, scores))
            ranker = PlackettLuce(np.concatenate(parts))
            self._rankers[source] = OnLists(ranker, log, np.arange(log.n_lists))
        return self._rankers[source]

    def uncertainty(self) -> np.ndarray:
        """U by the ranker's fit. A product of slots' probabilities has their U in quadrature."""
        return self._list_uncertainty

    def _find(self, view: View, source: Source) -> Prediction:
        log = self.log
        if source == "logged" and view != log.view and log.other_propensity is not None:
            return Prediction(log.other_propensity, _unknown)
        is_large = source != "logged" and log.n * self._width > MAX_RANKED_CELLS
        by_slot = view == "marginal" and (is_large or source == "held-out")
        if by_slot or (ranker := self.ranker(source)) is None:
            return super().logging(source)
        ranked = Prediction(
            np.maximum(ranker.logged(view), 0 if source == "logged" else MIN_PROPENSITY),
            replace(ranker, view=view).prob,
        )
        if view == "conditional" or source == "logged" or not self.flexible:
            return ranked
        # A user's logging policy need not be a Plackett-Luce ranker, so the likelier model serves.
        return max(ranked, super().logging(source), key=lambda x: log.mean(np.log(x.logged)))

    @property
    def _width(self) -> int:
        return self.log.n_actions if self.log.offers is None else int(self.log.offers.shape[1])

    @cached_property
    def _logged_ranker(self) -> OnLists | None:
        return self.log.logging

    def _weights(self, source: Source) -> Table:
        """Return each list's Plackett-Luce weights, which are its top slot's probabilities."""
        if source in ("estimated", "held-out") and self.logging_model is None:
            return self._fit.table
        return self._top.logging(source).table

    @cached_property
    def _top(self) -> FittedModels:
        """The models of the top slots alone, as a log of single actions."""
        separate = self.separate
        return FittedModels(
            top_slots(self.log),
            self.seed,
            self.logging_fit,
            separate and (lambda: top_slots(separate())),
            self.uncertainty_form,
            self.logging_model,
            flexible=self.flexible,
            confounded=self.confounded,
        )

    @cached_property
    def _fit(self) -> LoggingModel:
        top, log = self._top, self.log
        features = fitted = top.features
        if self.flexible:
            basis = Basis(top.log, features, top.variables, self.seed, confounded=True)
            features = fitted = basis.features
        elif self.separate and self.logging_fit == "separate":
            log = self.separate()
            fitted = Encoder.fit(top.log.context).transform(log.list_context)
        size = max(1, MAX_FITTED_CELLS // (log.n_slots * self._width))
        lists = np.sort(np.random.default_rng(self.seed).permutation(log.n_lists)[:size])
        choices, of_row = _choices(log, lists)
        return LoggingModel(
            top.log, features, choices, fitted[of_row], None, None, self.seed, loose=self.flexible
        )

    @cached_property
    def _list_uncertainty(self) -> np.ndarray:
        log = self.log
        if self.logging_model is not None or not log.is_one_draw:
            own = super().uncertainty()
        else:
            slots = Log(
                action=log.action,
                reward=log.reward,
                actions=log.n_actions,
                context=np.empty((log.n_lists, 0)),
                context_index=log.decision,
            )
            own = replace(self._fit, log=slots).uncertainty(self.uncertainty_form)
        return read_only(np.sqrt(np.log(log.product(np.exp(own**2), log.click_model))))


def _unknown(*_: object) -> np.ndarray:
    raise InputError("this needs the logged propensity of every item")


def top_slots(log: RankingLog) -> Log:
    """Return the top slot of each list, as a log of single actions."""
    rows = log.first_rows
    return Log(
        action=log.action[rows],
        reward=log.reward[rows],
        actions=log.n_actions,
        context=log.list_context,
        candidates=log.offers,
        action_features=log.action_features,
        group=None if log.group is None or log.group.max() + 1 == log.n_lists else log.group[rows],
        weight=None if log.weight is None else log.weight[rows],
    )


def _choices(log: RankingLog, lists: np.ndarray) -> tuple[Log, np.ndarray]:
    """Return some lists as choices among the items that remain, and the list of each choice."""
    rows = log.rows[lists][log.rows[lists] >= 0]
    of_row = log.decision[rows]
    catalogue = np.arange(log.n_actions, dtype=np.int32)
    remaining = np.tile(catalogue, (len(rows), 1)) if log.offers is None else log.offers[of_row]
    for slot in range(log.n_slots - 1):
        below = np.flatnonzero(log.slot[rows] > slot)
        remaining[below, log.columns[of_row[below], slot]] = -1
    choices = Log(
        action=log.action[rows],
        reward=log.reward[rows],
        actions=log.n_actions,
        candidates=remaining,
        action_features=log.action_features,
        weight=None if log.weight is None else log.weight[rows],
    )
    return choices, of_row
