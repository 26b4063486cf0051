"""The models of a log of lists. Without propensities, logging is fitted as a Plackett-Luce ranker.

That fit is a conditional logit, in which each slot chooses among the items that remain. Rewards are
modelled by row, with the position as one more category of the context.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from opebench.core.actions import Actions, pick
from opebench.core.blocks import blocks, read_only
from opebench.core.errors import InputError
from opebench.core.log import Log
from opebench.core.rankers import OnLists, PlackettLuce
from opebench.core.rankings import RankingLog, View
from opebench.core.sample import Prediction, Source
from opebench.models.features import Encoder
from opebench.models.fitted import FittedModels
from opebench.models.flexible import Basis
from opebench.models.logging import MIN_PROPENSITY, LoggingModel
from opebench.models.reward import builtin_reward

MAX_FITTED_CELLS = 2**24
"""The ranker is fitted on as many lists as keep their rows × items within this."""
LONG_LOG = 300_000
"""Past so many rows the weights correct a model well, so only one reward model is fitted."""
MAX_RANKED_CELLS = 2**24
"""Past so many rows × items, marginal propensities are estimated slot by slot."""


@dataclass(frozen=True, eq=False)
class RankingModels(FittedModels):
    """The models of a `RankingLog`, which `core.ranking_sample.ListModels` describes."""

    log: RankingLog
    separate: Callable[[], RankingLog] | None = None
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
            ranker = PlackettLuce(self._scores(source))
            self._rankers[source] = OnLists(ranker, log, np.arange(log.n_lists))
        return self._rankers[source]

    def reward_models(self) -> Mapping[str, Prediction]:
        if (
            self.log.n <= LONG_LOG
            or self.reward_model is not None
            or self.log.action_features is not None
        ):
            return super().reward_models()
        return {"flexible": self._one_reward}

    def first_reward(self) -> Prediction:
        return self._first_reward

    def uncertainty(self) -> np.ndarray:
        """U by the ranker's fit. A product of slots' probabilities has their U in quadrature."""
        return self._list_uncertainty

    @cached_property
    def _one_reward(self) -> Prediction:
        return self._flexible_reward() if self._basis.terms and not self.flexible else self.reward()

    @cached_property
    def _first_reward(self) -> Prediction:
        features = self._basis.features if self.flexible else self.features
        return builtin_reward(self.log, features, self.fold, 1.0 * (self.log.earned_above == 0))

    def _find(self, view: View, source: Source) -> Prediction:
        log = self.log
        if source == "logged" and view != log.view and log.other_propensity is not None:
            return Prediction(log.other_propensity, _unknown)
        by_slot = view == "marginal" and source != "logged" and self._fits_by_slot(source)
        if by_slot or (ranker := self.ranker(source)) is None:
            return super().logging(source)
        ranked = Prediction(
            np.maximum(ranker.logged(view), 0 if source == "logged" else MIN_PROPENSITY),
            replace(ranker, view=view).prob,
        )
        is_alone = view == "conditional" or source == "logged" or log.action_features is not None
        if is_alone or not self.flexible:
            return ranked
        # A user's logging policy need not be a Plackett-Luce ranker, so the likelier model serves.
        return max(ranked, super().logging(source), key=lambda x: log.mean(np.log(x.logged)))

    @cached_property
    def _logged_ranker(self) -> OnLists | None:
        return self.log.logging

    def _fits_by_slot(self, source: Source) -> bool:
        """Say whether marginal propensities come from a model of each row, and not the ranker."""
        return source == "held-out" or self.log.n * self.log.n_offered > MAX_RANKED_CELLS

    def _scores(self, source: Source) -> np.ndarray:
        """Return each list's scores of its offer, which are its top slot's log-probabilities."""
        is_ours = source in ("estimated", "held-out") and self.logging_model is None
        log, table = self.log, self._fit.table if is_ours else self._top.logging(source).table
        scores = np.empty((log.n_lists, log.n_offered))
        for block in blocks(log.n_lists, log.n_actions):
            probs = pick(table(block), None if log.offers is None else log.offers[block])
            scores[block] = np.log(np.maximum(probs, MIN_PROPENSITY))
        return scores if log.offers is None else np.where(log.offers < 0, -np.inf, scores)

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
        rows, remaining = remaining_items(log, MAX_FITTED_CELLS, self.seed)
        choices = Log(
            action=log.action[rows],
            reward=log.reward[rows],
            actions=log.n_actions,
            candidates=remaining,
            weight=None if log.weight is None else log.weight[rows],
        )
        fitted = fitted[log.decision[rows]]
        return LoggingModel(
            top.log, features, choices, fitted, None, None, self.seed, loose=self.flexible
        )

    @cached_property
    def _list_uncertainty(self) -> np.ndarray:
        log = self.log
        is_ranked = self.logging_model is None and log.is_one_draw
        own = self._slot_uncertainty() if is_ranked else super().uncertainty()
        return read_only(np.sqrt(np.log(log.product(np.exp(own**2), log.click_model))))

    def _slot_uncertainty(self) -> np.ndarray:
        log = self.log
        slots = Log(
            action=log.action,
            reward=log.reward,
            actions=log.n_actions,
            context=np.empty((log.n_lists, 0)),
            context_index=log.decision,
        )
        return replace(self._fit, log=slots).uncertainty(self.uncertainty_form)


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


def remaining_items(log: RankingLog, cells: int, seed: int) -> tuple[np.ndarray, Actions]:
    """Return the rows of some random lists, and the items that were left for each to choose from.

    Args:
        cells: The most rows × items to return.
    """
    size = max(1, cells // (log.n_slots * log.n_offered))
    rows = log.rows[np.sort(np.random.default_rng(seed).permutation(log.n_lists)[:size])]
    rows = rows[rows >= 0]
    lists, catalogue = log.decision[rows], np.arange(log.n_actions, dtype=np.int32)
    remaining = np.tile(catalogue, (len(rows), 1)) if log.offers is None else log.offers[lists]
    for slot in range(log.n_slots - 1):
        below = np.flatnonzero(log.slot[rows] > slot)
        remaining[below, log.columns[lists[below], slot]] = -1
    return rows, remaining
