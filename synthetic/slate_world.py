"""Users who are shown lists, and whose clicks give every ranker an exact value."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from opebench.core import plackett_luce
from opebench.core.actions import pick
from opebench.core.blocks import blocks
from opebench.core.errors import InputError
from opebench.core.rankers import PlackettLuce
from opebench.core.rankings import ClickModel, RankingLog
from opebench.synthetic.world import World

type Clicks = Literal["position-based", "independent", "cascade"]


@dataclass(frozen=True, eq=False)
class SlateWorld:
    """A population of contexts, each with items that attract clicks. Estimators never see it."""

    single: World
    """The same population, were it shown one item. Its ``reward`` is an item's attraction."""
    slots: int
    clicks: Clicks
    decay: float = 1.0
    """Under position-based clicks, slot k is examined with probability 1 / k ^ decay."""
    persistence: float = 0.0
    """Under cascade clicks, the chance of reading on after a click."""
    offers: np.ndarray | None = None
    """The (contexts, m) item that each column of ``single`` stands for, padded with -1."""
    action_features: np.ndarray | None = None
    """With ``offers``, the (items, features) description of the items."""

    _rankers: dict[float, PlackettLuce] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        if self.slots > (items := self.single.n_actions):
            raise InputError(f"a list of {self.slots} slots needs as many items, not {items}")

    @property
    def data(self) -> str:
        return self.single.data

    @property
    def rows(self) -> int:
        """The number of lists in a log, unless ``n`` is set."""
        return self.single.rows

    @property
    def n_actions(self) -> int:
        return self.single.n_actions if self.offers is None else int(self.offers.max()) + 1

    @property
    def notes(self) -> Sequence[str]:
        return ["n counts lists, and a value is a list's total reward.", *self.single.notes]

    @property
    def is_labelled(self) -> bool:
        return False

    @cached_property
    def attraction(self) -> np.ndarray:
        """The (contexts, m) chance that an item is clicked, once it is examined."""
        return np.asarray(self.single.reward(slice(None)), float)

    @property
    def examination(self) -> np.ndarray:
        """The chance that each slot is examined, if no item above it ends the search."""
        decay = self.decay if self.clicks == "position-based" else 0
        return np.arange(1.0, self.slots + 1) ** -decay

    def ranker(self, scores: np.ndarray, temperature: float = 1.0) -> PlackettLuce:
        """Return the policy of some (contexts, m) scores, which keeps to each context's offer."""
        offered = scores if self.offers is None else np.where(self.offers < 0, -np.inf, scores)
        return PlackettLuce(offered, temperature)

    def logging(self, tau: float) -> PlackettLuce:
        """Return the logging policy at a temperature. All trials share its marginals."""
        if tau not in self._rankers:
            self._rankers[tau] = self.ranker(self.single.logging_scores(slice(None)), tau)
        return self._rankers[tau]

    def expected_clicks(self, contexts: np.ndarray, shown: np.ndarray) -> np.ndarray:
        """Return the (lists, slots) chance of a click, given the columns that are ``shown``."""
        attraction = pick(self.attraction[contexts], shown)
        reached = self._continuation(attraction).cumprod(axis=1)
        reached = np.pad(reached[:, :-1], [(0, 0), (1, 0)], constant_values=1)
        return np.asarray(self.examination * reached * attraction)

    def value(self, policy: PlackettLuce, population: np.ndarray | None = None) -> float:
        """Return a ranker's exact clicks a list, by default over the test contexts."""
        population = self.single.test if population is None else population
        total = 0.0
        for block in blocks(len(population), self.slots * self.single.n_actions):
            ids = population[block]
            attraction, scores = self.attraction[ids], policy.logits[ids]
            if policy.sorts:
                total += self.expected_clicks(ids, plackett_luce.sort(scores, self.slots)).sum()
                continue
            if self.clicks == "cascade":
                seen = plackett_luce.marginals(scores, self.slots, self._continuation(attraction))
            else:
                seen = policy.marginals(ids[:, None], np.arange(self.slots), self.slots)
            total += np.einsum("ckm,cm->k", seen, attraction) @ self.examination
        return total / len(population)

    def draw(
        self,
        logging: PlackettLuce,
        population: np.ndarray,
        n: int,
        rng: np.random.Generator,
        click_model: ClickModel = "independent",
    ) -> tuple[RankingLog, np.ndarray]:
        """Log ``n`` lists on random contexts, and return the log with each list's context."""
        ids = population[rng.integers(len(population), size=n)]
        shown = logging.draw(ids, self.slots, rng)
        lists, slot = np.nonzero(shown >= 0)
        column = shown[lists, slot]
        chance = np.zeros(shown.shape)
        chance[lists, slot] = self.examination[slot] * self.attraction[ids[lists], column]
        clicked = rng.random(shown.shape) < chance
        if self.clicks == "cascade":
            leaves = clicked & (rng.random(shown.shape) >= self.persistence)
            clicked &= leaves.cumsum(axis=1) - leaves == 0

        context = pd.DataFrame(self.single.context[ids[lists]]).add_prefix("x")
        context["position"] = pd.Categorical.from_codes(slot, pd.RangeIndex(1, self.slots + 1))
        context.attrs["position"] = "position"
        log = RankingLog(
            decision=lists,
            position=slot,
            action=column if self.offers is None else self.offers[ids[lists], column],
            reward=clicked[lists, slot].astype(float),
            context=context,
            actions=self.n_actions,
            candidates=None if self.offers is None else self.offers[ids[lists]],
            action_features=self.action_features,
            click_model=click_model,
            logging=logging,
            logging_index=ids,
        )
        return log, ids

    def _continuation(self, attraction: np.ndarray) -> np.ndarray:
        leaving = 1 - self.persistence if self.clicks == "cascade" else 0
        return np.asarray(1 - leaving * attraction)
