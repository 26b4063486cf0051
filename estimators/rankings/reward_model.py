"""A reward model of whole lists, which adds the effects of the other slots' items to a row's own.

It is a logistic regression on the cross-fitted reward models. Its few further terms are sums of
the attraction of the items above and below, which is their predicted reward in the top slot, and of
the effects of particular pairs of items. If users stop after a click, a cascade is one more term.
"""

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
from opebench.estimators.rankings.item_pairs import PairEffects

DRAWN_ROWS, MAX_DRAWS = 600_000, 5
"""A random target's lists are drawn again, for about this many rows in all."""
LEVEL_DRAWS = 2
"""So many further draws give a policy's mean attraction in a context."""
FITTED_ROWS = 250_000
"""The regression has few terms, so it is fitted on no more rows than this."""
KNOTS = 4
"""The intercept and the slope vary with the slot, through this many knots."""
SIDE = 5
"""The number of terms for the items above a slot, and for those below it."""
USEFUL, CERTAIN = 7.0, 17.0
"""The χ² at which the terms of one side enter the model, and at which they are beyond doubt."""
STOPPING = 3.0
"""The standard errors by which rewards must fall after a reward, for a cascade to be modelled."""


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
    rng, count = np.random.default_rng(seed), int(np.clip(DRAWN_ROWS // log.n, 1, MAX_DRAWS))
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
        log, (low, span) = self.sample.log, self._range
        design = self._design(log.action)
        own = np.arange(design.shape[1] - 2 * SIDE)
        sides = np.arange(len(own), design.shape[1]).reshape(2, SIDE)
        everything, covariance = self._fit(design)
        strength = [
            everything[x] @ np.linalg.solve(covariance[np.ix_(x, x)], everything[x]) for x in sides
        ]
        slopes = np.zeros((design.shape[1], 2), np.float32)
        slopes[own] = self._fit(design[:, own])[0][:, None]
        if len(useful := sides[np.array(strength) > USEFUL].ravel()):
            slopes[[*own, *useful], 1] = self._fit(design[:, [*own, *useful]])[0]

        target = np.mean([sigmoid(self._design(items) @ slopes) for items in self._draws], axis=0)
        both = low + span * np.stack([sigmoid(design @ slopes), target], dtype=float).T
        found: ClickModel = "cascade" if strength[0] > CERTAIN else "independent"
        found = "whole" if strength[1] > CERTAIN else found
        return ListPredictions(Predicted(*both[0].T), Predicted(*both[1].T), found)

    def _fit(self, design: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the slopes of a regression of the rewards, and their covariance."""
        log = self.sample.log
        rows = np.flatnonzero(log.decision % (log.n // FITTED_ROWS + 1) == 0)
        x, fraction = design[rows].astype(float), self._fraction[rows]
        prior, precision = np.zeros(x.shape[1]), np.full(x.shape[1], PRECISION)
        prior[: len(self._models)] = 1 / len(self._models)
        dispersion = dispersion_of(fraction, sigmoid(x @ prior))
        weight = (np.ones(len(rows)) if log.weight is None else log.weight[rows]) / dispersion
        slopes = prior + ridge_logistic(x, x @ prior, fraction, weight, precision)
        predicted = sigmoid(x @ slopes)
        hessian = (x.T * (weight * predicted * (1 - predicted))) @ x + np.diag(precision)
        return slopes, np.linalg.inv(hessian)

    def _design(self, items: np.ndarray) -> np.ndarray:
        """Return the features of some lists, given as an item a row. Each side's come last."""
        log, preferences = self.sample.log, self._preferences(items)
        columns = self._own(items, preferences)
        # What the other items' attraction says of the context alone must not pass for their effect.
        for level in self._levels:
            columns += [level, level * log.slot / log.n_slots]
        attraction = self._attraction(items, preferences)
        strength = log.by_list(-np.log1p(-attraction.clip(max=0.95)))
        down, beside = strength.cumsum(axis=1), np.pad(strength, [(0, 0), (1, 1)])
        totals, nearest = (down - strength, down[:, -1:] - down), (beside[:, :-2], beside[:, 2:])
        pairs = np.zeros((2, log.n)) if self._pairs is None else self._pairs(items)
        stops = self._cascade(items, np.mean(columns[: len(self._models)], axis=0)), np.zeros(log.n)
        for side in range(2):
            total, near = log.to_rows(totals[side]), log.to_rows(nearest[side])
            columns += [total, total * attraction, near, pairs[side], stops[side]]
        return np.array(columns, np.float32).T

    def _own(
        self, items: np.ndarray, preferences: list[np.ndarray], on_top: bool = False
    ) -> list[np.ndarray]:
        """Return the features of each row's item alone, in its own slot or in the top one."""
        log = self.sample.log
        rows = log.first_rows[log.decision] if on_top else np.arange(log.n)
        columns = [self._log_odds(_at(x, rows, items[:, None])[:, 0]) for x in self._models]
        centred = np.mean(columns, axis=0) - self._log_odds(np.array(log.reward.mean()))
        for knot in self._knots[:, log.slot[rows]]:
            columns += [knot, knot * centred]
        return [*columns, centred**2 / 4, *preferences]

    def _preferences(self, items: np.ndarray) -> list[np.ndarray]:
        log = self.sample.log
        shares = (_inclusion(log, policy, items) * log.n_offered for policy in self._policies)
        return [np.log(np.maximum(each, 0.007)) for each in shares]

    def _attraction(self, items: np.ndarray, preferences: list[np.ndarray]) -> np.ndarray:
        return sigmoid(self._first[0] @ np.array(self._own(items, preferences, on_top=True)))

    def _cascade(self, items: np.ndarray, own: np.ndarray) -> np.ndarray:
        """Return what a cascade of clicks adds to the log-odds ``own``, if users stop at one."""
        log, (low, span) = self.sample.log, self._range
        if (stopping := self._stopping) is None:
            return np.zeros(log.n)
        first = _at(self.sample.models.first_reward().table, np.arange(log.n), items[:, None])[:, 0]
        chance = (first - low) / span / self._fraction[self._fraction > 0].mean()
        reached = log.above(log.product(1 - stopping * chance.clip(0, 1), "cascade"))
        return np.asarray(self._log_odds(low + reached * (first - low)) - own)

    @cached_property
    def _stopping(self) -> float | None:
        """The chance of leaving after a reward, if the slots below one earn clearly less."""
        log, (low, span) = self.sample.log, self._range
        rows, predicted = log.earned_above == 1, self._first[1]
        earned, expected = self._fraction[rows].sum(), predicted[rows].sum()
        spread = predicted[rows].sum() * (self._fraction @ self._fraction) / self._fraction.sum()
        if expected - earned <= STOPPING * spread**0.5:
            return None
        first = (self.sample.models.first_reward().logged[rows] - low) / span
        return float(np.clip(1 - earned / first.sum(), 0, 1))

    @cached_property
    def _first(self) -> tuple[np.ndarray, np.ndarray]:
        """The slopes and the predictions of a first fit, on each row's own item alone."""
        items = self.sample.action
        design = np.array(self._own(items, self._preferences(items))).T
        slopes = self._fit(design)[0]
        return slopes, sigmoid(design @ slopes)

    @cached_property
    def _pairs(self) -> PairEffects | None:
        sample, predicted = self.sample, self._first[1]
        variance = predicted * (1 - predicted)
        return PairEffects.fit(sample.log, self._fraction - predicted, variance, sample.models.seed)

    def _log_odds(self, reward: np.ndarray) -> np.ndarray:
        low, span = self._range
        fraction = np.clip((reward - low) / span, 1e-6, 1 - 1e-6)
        return np.asarray(np.log(fraction / (1 - fraction)))

    @cached_property
    def _range(self) -> tuple[float, float]:
        return float(self.sample.reward.min()), float(np.ptp(self.sample.reward))

    @cached_property
    def _fraction(self) -> np.ndarray:
        return (self.sample.reward - self._range[0]) / self._range[1]

    @cached_property
    def _models(self) -> list[ActionFn]:
        return [each.table for each in self.sample.models.reward_models().values()]

    @cached_property
    def _knots(self) -> np.ndarray:
        """The (knots, slots) weights of a linear interpolation in the logarithm of the slot."""
        slots = np.arange(1, self.sample.log.n_slots + 1)
        places = np.log(np.unique(np.geomspace(1, slots[-1], KNOTS).round()))
        return np.array([np.interp(np.log(slots), places, each) for each in np.eye(len(places))])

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
            draws = drawn_lists(log, policy, seed)[:LEVEL_DRAWS]
            mean = np.mean([self._attraction(x, self._preferences(x)) for x in draws], axis=0)
            by_list = np.bincount(log.decision, mean) / np.bincount(log.decision)
            return np.asarray(by_list[log.decision])

        return [level(each) for each in self._policies]


def _at(table: ActionFn, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
    """Read a table at some rows' own few items, a block at a time."""
    parts = blocks(len(rows), 32 * items.shape[1])
    return np.concatenate([table(rows[block], items[block]) for block in parts])


def _inclusion(log: RankingLog, policy: Policy, items: np.ndarray) -> np.ndarray:
    """Return how much a policy favours each row's item in that list, whatever the slot."""
    shown = log.by_list(items, -1)
    if isinstance(policy, OnLists):
        return log.to_rows(_at(policy.prob, log.first_rows, shown))
    total = np.zeros(shown.shape)
    for rows in log.rows.T:
        total[rows >= 0] += _at(policy.prob, rows[rows >= 0], shown[rows >= 0])
    return log.to_rows(total / log.n_slots)
