"""What an estimator sees of ranked lists: the click model decides which slots' ratios multiply."""

from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from opebench.core.actions import ActionFn
from opebench.core.blocks import Floats
from opebench.core.errors import InputError
from opebench.core.policy import Deterministic, Policy, Target
from opebench.core.rankers import OnLists
from opebench.core.rankings import ClickModel, RankingLog, View, view_of
from opebench.core.sample import Models, Prediction, Sample, Source


class ListModels(Models, Protocol):
    """The models of a log of lists."""

    def knows(self, view: View, source: Source) -> bool:
        """Say, without fitting anything, whether the source gives such propensities."""

    def logging_in(self, view: View, source: Source) -> Prediction:
        """The logging policy's probabilities of each row's items, in one view."""

    def first_reward(self) -> Prediction:
        """Cross-fitted expected rewards, given that no slot above has earned any."""

    def ranker(self, source: Source) -> OnLists | None:
        """The logging policy as a whole, if its scores are known or fitted."""


@dataclass(frozen=True, eq=False)
class RankingSample(Sample):
    """A sample of lists has a row for each slot, so every weight rule serves it unchanged.

    ``target_prob``, ``propensity`` and ``ratio`` are those of all the slots that may sway the row's
    reward: its own item's marginal ones, or the product down to it or over the whole list.
    """

    log: RankingLog
    models: ListModels
    assumed: ClickModel | None = None
    """The click model of the weights, where it is not the log's own."""

    @property
    def click_model(self) -> ClickModel:
        return self.assumed or self.log.click_model

    @property
    def strata(self) -> np.ndarray:
        return self.log.slot

    @property
    def target_prob(self) -> Floats:
        own = self.slots(view_of(self.click_model))
        return self.cached(
            "target_prob", lambda: self.log.product(own.target_prob, self.click_model)
        )

    @property
    def propensity(self) -> Floats:
        def product() -> np.ndarray:
            own = self.models.logging_in(view_of(self.click_model), self.source).logged
            return np.asarray(np.maximum(self.log.product(own, self.click_model), 1e-300))

        return self.cached(("propensity", self.source), product)

    @property
    def policy(self) -> Policy:
        """This is the target's distribution of each row's item: marginal, where that is known."""
        return self.slots("marginal" if self.knows_target("marginal") else "conditional").policy

    def under_target(self, table: ActionFn) -> Floats:
        """Return, for each row, a term whose expectation is that of ``table`` under the target."""
        if self.knows_target("marginal"):
            return self.slots("marginal").under_target(table)
        # The target is known only below the logged items, so their weight brings it there.
        reach = self.log.above(self.assuming("cascade").ratio)
        return np.asarray(reach * self.slots("conditional").under_target(table))

    def assuming(self, click_model: ClickModel) -> Self:
        """Return the same sample with the weights of another click model."""
        if click_model == self.click_model:
            return self
        other = self.cached(click_model, lambda: replace(self, assumed=click_model, _cache={}))
        return other.using(self.source)

    def serves(self, click_model: ClickModel) -> bool:
        """Say whether both policies' probabilities are known as a click model needs them."""
        view = view_of(click_model)
        return self.knows_target(view) and self.models.knows(view, self.source)

    def knows_target(self, view: View) -> bool:
        """Say whether the target's probabilities are known in one view."""
        is_whole = isinstance(self.target.policy, OnLists | Deterministic)
        return is_whole or view == self.log.view or self.log.is_factored

    def slots(self, view: View) -> Sample:
        """Return a sample that takes each slot by itself, for the target's side of one view."""
        if not self.knows_target(view):
            raise InputError(f"this needs the target's {view} probabilities")
        target = self.target
        if isinstance(policy := target.policy, OnLists):
            target = Target(replace(policy, view=view), policy.logged(view))
        return self.cached(view, lambda: Sample(self.log, target, self.models, self.source))

    def slot_ratio(self, view: View) -> Floats:
        """Return the importance weight of each row's own item alone."""
        propensity = self.models.logging_in(view, self.source).logged
        return np.asarray(self.slots(view).target_prob / propensity)
