"""Random problems with lists, small enough that their true values come from enumeration.

Besides the three click models of the scenario slates, they have the four interactions of obp's
slate generator, rare clicks, revenue, hidden context, and targets that are poor or deterministic.
"""

from dataclasses import dataclass
from itertools import permutations

import numpy as np
from scipy.special import expit, logit

from opebench.core import plackett_luce
from opebench.core.rankers import PlackettLuce
from opebench.core.ranking_sample import RankingSample
from opebench.core.rankings import ClickModel, RankingLog, view_of
from opebench.models.rankings import RankingModels
from opebench.synthetic.scenarios.slates import Slates

OURS = ("position-based", "independent", "cascade")
STRUCTURES = (*OURS, "cascade-additive", "cascade-decay", "standard-additive", "standard-decay")
SHAPES = ((6, 2), (6, 4), (8, 3), (10, 3), (12, 3), (20, 2))
CONTEXTS = 500


@dataclass
class Problem:
    """The problem with a given number. Its structure of clicks goes round `STRUCTURES`."""

    number: int

    def __post_init__(self) -> None:
        rng = np.random.default_rng(self.number)
        self.structure = STRUCTURES[self.number % len(STRUCTURES)]
        items, slots = SHAPES[rng.integers(len(SHAPES))]
        self.settings = Slates(
            items=items,
            slots=slots,
            contexts=CONTEXTS,
            clicks=self.structure if self.structure in OURS else "independent",
            decay=rng.uniform(0.5, 1.5),
            persistence=rng.choice([0, 0.5]),
            reward=rng.choice(["linear", "nonlinear"], p=[0.7, 0.3]),
            offset=rng.choice([0, -1, -1, -3.5]),
            problem=self.number,
        )
        self.world = self.settings.world(None)
        self.lists, self.tau = int(rng.choice([500, 2000, 5000])), rng.choice([0.7, 1, 2, 5])
        self.is_revenue, self.has_hidden_context = rng.random(2) < 0.15
        scores = self.world.single.model_scores(slice(None)) * rng.choice([1, 1, 1, -1])
        self.target = PlackettLuce(scores, rng.choice([0, 0.5, 1, 2]))

        distance = np.subtract.outer(np.arange(slots), np.arange(slots))
        sways = distance > 0 if self.structure.startswith("cascade") else distance != 0
        self.by_slots = sways / (np.abs(distance) + 1) if "decay" in self.structure else sways
        self.by_items = rng.normal(scale=0.7, size=(items, items))
        self.truth = self._enumerated()

    def expected(self, contexts: np.ndarray, shown: np.ndarray) -> np.ndarray:
        """Return the (lists, slots) chance of a click."""
        alone = self.world.expected_clicks(contexts, shown)
        if self.structure in OURS:
            return alone
        if "decay" in self.structure:
            return expit(logit(alone) - logit(alone) @ self.by_slots.T)
        pairs = self.by_items[shown[:, :, None], shown[:, None, :]]
        return expit(logit(alone) + (pairs * self.by_slots).sum(axis=2))

    @property
    def click_model(self) -> ClickModel:
        """The narrowest click model that holds."""
        named = {"cascade": "cascade", "standard": "whole"}
        return named.get(self.structure.partition("-")[0], "independent")

    def samples(self, trial: int) -> tuple[RankingSample, RankingSample]:
        """Draw a log with the logging policy's scores, and the same log as a file would have it.

        The second is told the click model, and has only the propensities that it calls for.
        """
        rng, world = np.random.default_rng([self.number, trial]), self.world
        log, ids = world.draw(world.logging(self.tau), world.single.test, self.lists, rng)
        if self.structure not in OURS:
            clicks = rng.random(log.n) < log.to_rows(self.expected(ids, log.items))
            log = log.with_reward(clicks.astype(float))
        if self.is_revenue:
            log = log.with_reward(log.reward * rng.lognormal(-0.5, 1, log.n))
        if self.has_hidden_context:
            log = log.with_context(log.context.drop(columns=["x0", "x1", "x2"]))
        kept = ("decision", "position", "action", "actions", "reward", "context")
        in_file = RankingLog(
            **{name: getattr(log, name) for name in kept},
            click_model=self.click_model,
            propensity=log.logging.logged(view_of(self.click_model)),
        )

        def sample(log: RankingLog) -> RankingSample:
            models = RankingModels.for_own_log(log, "logged", trial)
            return RankingSample(log, self.target.on(log, ids), models, "logged")

        return sample(log), sample(in_file)

    def _enumerated(self) -> float:
        slots, logits, contexts = self.settings.slots, self.target.logits, np.arange(CONTEXTS)
        if self.target.sorts:
            return self.expected(contexts, plackett_luce.sort(logits, slots)).sum() / CONTEXTS
        every = np.array(list(permutations(range(self.settings.items), slots)))
        totals = [self.expected(np.full(len(every), x), every).sum(axis=1) for x in contexts]
        return float((plackett_luce.joint(logits, every) * totals).sum() / CONTEXTS)
