"""A reward model of whole lists, which adds the effects of the other slots' items to a row's own.

It is a logistic regression on the cross-fitted reward models. Its few further terms are sums of
the attraction of the items above and below, which is their predicted reward in the top slot, and of
the effects of particular pairs of items.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from opebench.core.actions import ActionFn
from opebench.core.blocks import blocks, quantile_actions, sigmoid
from opebench.core.policy import Deterministic, Policy
from opebench.core.rankers import OnLists
from opebench.core.ranking_sample import RankingSample
from opebench.core.rankings import ClickModel, RankingLog
from opebench.estimators.auto import PRECISION, dispersion_of, ridge_logistic
from opebench.estimators.list_pairs import PairEffects

DRAWN_ROWS, MAX_DRAWS = 300_000, 8
"""A random target's lists are drawn again, for about this many rows but at least twice."""
FITTED_ROWS = 300_000
KNOTS = 4
"""The intercept and the slope vary with the slot, through this many knots."""
SIDE = 4
"""The number of terms for the items above a slot, and for those below it."""
USEFUL, CERTAIN = 7.0, 16.0
"""The χ² at which the terms of one side enter the model, and at which they are beyond doubt."""


class Predicted(NamedTuple):
    """A model's reward in each row: for the logged list, and on average for the target's."""

    logged: np.ndarray
    target: np.ndarray


class ListPredictions(NamedTuple):
    """The predictions without and with the other slots' effects, and which of those are certain."""

    alone: Predicted
    together: Predicted
    click_model: ClickModel


def can_draw(sample: RankingSample) -> bool:
    """Say whether the target's whole lists are known."""
    policy = sample.target.policy
    return isinstance(policy, OnLists | Deterministic) or bool(policy and sample.log.is_factored)


def drawn_lists(log: RankingLog, policy: Policy, seed: int) -> list[np.ndarray]:
    """Draw a policy's list for each logged one a few times, each time as an item a row."""
    if isinstance(policy, Deterministic):
        return [policy.choice]
    rng, count = np.random.default_rng(seed), int(np.clip(DRAWN_ROWS // log.n, 2, MAX_DRAWS))
    if isinstance(policy, OnLists):
        return [policy.draw(rng) for _ in range(count)]
    drawn = np.empty((count, log.n), np.intp)
    for block in log.context_blocks():
        offers, probs = policy.support(block)
        place = np.arange(len(probs))
        columns = quantile_actions(probs, place, rng.random((count, len(place))))
        drawn[:, block] = columns if offers is None else offers[place, columns]
    return list(drawn)


def list_predictions(sample: RankingSample) -> ListPredictions:
    """Fit the model, and predict for the logged lists and the target's."""
    return sample.cached(("list model", sample.source), lambda: _Regression(sample).predictions())


@dataclass(frozen=True, eq=False)
class _Regression:
    sample: RankingSample

    def predictions(self) -> ListPredictions:
        log, design = self.sample.log, self._design(self.sample.action)
        own = np.arange(design.shape[1] - 2 * SIDE)
        above, below = np.arange(len(own), design.shape[1]).reshape(2, SIDE)
        alone, pairs = self._fit(design, own)[0], None
        if log.n_slots > 1:
            predicted, (low, span) = sigmoid(design @ alone), self._range
            residual = (log.reward - low) / span - predicted
            pairs = PairEffects.fit(
                log, residual, predicted * (1 - predicted), self.sample.models.seed
            )

        def with_pairs(design: np.ndarray, items: np.ndarray) -> np.ndarray:
            if pairs is not None:
                design[:, [above[-1], below[-1]]] = pairs(items).T
            return design

        everything, covariance = self._fit(
            with_pairs(design, log.action), np.arange(design.shape[1])
        )
        strength = [
            everything[x] @ np.linalg.solve(covariance[np.ix_(x, x)], everything[x])
            for x in (above, below)
        ]
        useful = [x for x, each in zip((above, below), strength, strict=True) if each > USEFUL]
        together = self._fit(design, np.concatenate([own, *useful]))[0] if useful else alone
        slopes = np.array([alone, together], np.float32).T

        target = np.zeros((log.n, 2))
        for items in self._draws:
            target += sigmoid(with_pairs(self._design(items), items) @ slopes) / len(self._draws)
        low, span = self._range
        both = low + span * np.stack([sigmoid(design @ slopes), target]).transpose(2, 0, 1)
        found: ClickModel = "cascade" if strength[0] > CERTAIN else "independent"
        found = "whole" if strength[1] > CERTAIN else found
        return ListPredictions(Predicted(*both[0]), Predicted(*both[1]), found)

    def _fit(self, design: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the slopes of a fit on some columns, with 0 for the others, and its covariance."""
        log, (low, span) = self.sample.log, self._range
        rows = np.flatnonzero(log.decision % (log.n // FITTED_ROWS + 1) == 0)
        x, fraction = design[rows][:, columns].astype(float), (log.reward[rows] - low) / span
        prior, precision = np.zeros(len(columns)), np.full(len(columns), PRECISION)
        prior[: len(self._models)] = 1 / len(self._models)
        dispersion = dispersion_of(fraction, sigmoid(x @ prior))
        weight = (np.ones(len(rows)) if log.weight is None else log.weight[rows]) / dispersion
        fitted = prior + ridge_logistic(x, x @ prior, fraction, weight, precision)
        predicted = sigmoid(x @ fitted)
        hessian = (x.T * (weight * predicted * (1 - predicted))) @ x + np.diag(precision)
        slopes = np.zeros(design.shape[1])
        slopes[columns] = fitted
        return slopes, np.linalg.inv(hessian)

    def _design(self, items: np.ndarray) -> np.ndarray:
        """Return the features of some lists, given as an item a row."""
        return np.array(list(self._columns(items)), np.float32).T

    def _columns(self, items: np.ndarray) -> Iterator[np.ndarray]:
        log, everywhere = self.sample.log, np.arange(self.sample.n)
        own = [self._log_odds(_at(x, everywhere, items[:, None])[:, 0]) for x in self._models]
        yield from own
        centred = np.mean(own, axis=0) - self._centre
        for knot in self._knots:
            yield from (knot, knot * centred)
        yield centred**2 / 4
        for policy in self._policies:
            yield np.log(np.maximum(_inclusion(log, policy, items) * log.n_offered, 0.007))
        # What the other items' attraction says of the context alone must not pass for their effect.
        for level in self._levels:
            yield from (level, level * log.slot / log.n_slots)

        attraction = self._attraction(items)
        strength = log.by_list(-np.log1p(-attraction.clip(max=0.95)))
        above, total = strength.cumsum(axis=1), strength.sum(axis=1, keepdims=True)
        beside = np.pad(strength, [(0, 0), (1, 1)])
        for side, nearest in ((above - strength, beside[:, :-2]), (total - above, beside[:, 2:])):
            yield from (log.to_rows(side), log.to_rows(nearest), log.to_rows(side) * attraction)
            yield np.zeros(log.n)  # the place of the pairs' effects

    def _attraction(self, items: np.ndarray) -> np.ndarray:
        log = self.sample.log
        shown = log.by_list(items, -1)
        predicted = [log.to_rows(_at(x, log.first_rows, shown)) for x in self._models]
        return sigmoid(np.mean([self._log_odds(each) for each in predicted], axis=0))

    def _log_odds(self, reward: np.ndarray) -> np.ndarray:
        low, span = self._range
        fraction = np.clip((reward - low) / span, 1e-6, 1 - 1e-6)
        return np.asarray(np.log(fraction / (1 - fraction)))

    @cached_property
    def _range(self) -> tuple[float, float]:
        return float(self.sample.reward.min()), float(np.ptp(self.sample.reward))

    @cached_property
    def _centre(self) -> float:
        return float(self._log_odds(self.sample.reward.mean()))

    @cached_property
    def _models(self) -> list[ActionFn]:
        return [each.table for each in self.sample.models.reward_models().values()]

    @cached_property
    def _knots(self) -> list[np.ndarray]:
        log = self.sample.log
        count = min(KNOTS, log.n_slots)
        places = np.log(np.unique(np.geomspace(1, log.n_slots, count).round()))
        return [np.interp(np.log1p(log.slot), places, each) for each in np.eye(len(places))]

    @cached_property
    def _policies(self) -> list[Policy]:
        """The target and any logging ranker, since both often know something of the reward."""
        sample = self.sample
        return [x for x in (sample.target.policy, sample.models.ranker(sample.source)) if x]

    @cached_property
    def _draws(self) -> list[np.ndarray]:
        return drawn_lists(self.sample.log, self._policies[0], self.sample.models.seed)

    @cached_property
    def _levels(self) -> list[np.ndarray]:
        """Each policy's mean attraction in the row's context, whatever the logged items were."""
        log, seed = self.sample.log, self.sample.models.seed + 1

        def level(policy: Policy) -> np.ndarray:
            mean = np.mean([self._attraction(x) for x in drawn_lists(log, policy, seed)], axis=0)
            return np.asarray(
                (np.bincount(log.decision, mean) / np.bincount(log.decision))[log.decision]
            )

        return [level(each) for each in self._policies]


def _at(table: ActionFn, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
    """Read a table at some rows' own few items, a block at a time."""
    return np.concatenate(
        [table(rows[x], items[x]) for x in blocks(len(rows), 32 * items.shape[1])]
    )


def _inclusion(log: RankingLog, policy: Policy, items: np.ndarray) -> np.ndarray:
    """Return how much a policy favours each row's item in that list, whatever the slot."""
    shown = log.by_list(items, -1)
    if isinstance(policy, OnLists):
        return log.to_rows(_at(policy.prob, log.first_rows, shown))
    total = np.zeros(shown.shape)
    for rows in log.rows.T:
        total[rows >= 0] += _at(policy.prob, rows[rows >= 0], shown[rows >= 0])
    return log.to_rows(total) / log.n_slots
