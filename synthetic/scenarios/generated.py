"""The ``synthetic`` scenario."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from annotated_types import Ge, Interval

from opebench.core.blocks import MIN_BLOCK, Table, sigmoid
from opebench.core.log import MAX_ACTIONS
from opebench.synthetic.scenario import Simulated, scenario
from opebench.synthetic.world import World

ROWS = 10_000

SIGNAL = 1.5
"""The standard deviation of the rewards' log-odds, and of the policies' scores."""


@scenario("synthetic")
@dataclass(frozen=True, kw_only=True)
class Synthetic(Simulated):
    """Gaussian contexts and logistic rewards, for any number of rows and actions.

    An action's weights are the sum of those of its two embedding categories and its own. The first
    category is its cluster. The logging policy and the targets' model are linear in the context,
    and their weights are correlated with the reward's, by 0.5 and 0.7.
    """

    actions: Annotated[int, Interval(ge=2, le=MAX_ACTIONS), "The number of actions."] = 10
    features: Annotated[int, Interval(ge=1, le=1000), "The context's dimensions."] = 10
    contexts: Annotated[int, Interval(ge=10, le=10**12), "The size of the population."] = 100_000
    reward: Annotated[
        Literal["linear", "nonlinear"], "Whether the log-odds are linear in the context."
    ] = "linear"
    offset: Annotated[
        float, Interval(ge=-15, le=15), "Added to the log-odds. -5 makes rewards rare."
    ] = 0
    noise: Annotated[
        float | None,
        Interval(ge=0, le=1e6),
        "The spread of Gaussian rewards, which may be 0. Left unset, rewards are 0 or 1.",
    ] = None
    clusters: Annotated[
        int | None,
        Interval(ge=1, le=1000),
        "Categories in each embedding dimension. ∛actions by default.",
    ] = None
    direct: Annotated[
        float, Interval(ge=0, le=1), "The share of an action's effect that is not its embedding's."
    ] = 0.5
    problem: Annotated[int, Ge(0), "Seeds the population, which --seed leaves alone."] = 0

    def memory(self) -> float:
        width = self.features + 1
        population = self.contexts * (16 + 4 * width * (2 if self.reward == "linear" else 7))
        logged = min(self.contexts, self.n or ROWS) * 4 * width * 4
        # Some thirty weight matrices during a fit, and a few blocks of rows.
        models = self.actions * (30 * 8 * width + 6 * 4 * MIN_BLOCK)
        return super().memory() + population + logged + models

    def world(self, data_dir: Path | None) -> World:
        for_contexts, rng = np.random.default_rng(self.problem).spawn(2)
        context = for_contexts.standard_normal((self.contexts, self.features), np.float32)
        linear = np.column_stack([np.ones(self.contexts, np.float32), context])
        basis = linear if self.reward == "linear" else _with_curves(linear, rng)
        width = linear.shape[1]

        categories = self.clusters or max(2, round(self.actions ** (1 / 3)))
        embedding = np.column_stack([rng.permutation(self.actions) % categories for _ in range(2)])
        by_category = sum(rng.normal(size=(categories, basis.shape[1]))[z] for z in embedding.T)
        own = rng.normal(size=(self.actions, basis.shape[1]))
        weights = np.sqrt((1 - self.direct) / 2) * by_category + np.sqrt(self.direct) * own

        def correlated(correlation: float) -> Table:
            error = rng.normal(size=(self.actions, width))
            return _scores(
                linear, correlation * weights[:, :width] + np.sqrt(1 - correlation**2) * error
            )

        log_odds, offset = _scores(basis, weights), self.offset
        return World(
            context=context,
            n_actions=self.actions,
            reward=lambda contexts: sigmoid(log_odds(contexts) + offset),
            logging_scores=correlated(0.5),
            model_scores=correlated(0.7),
            train=np.arange(self.contexts),
            test=np.arange(self.contexts),
            rows=ROWS,
            noise=self.noise,
            clusters=embedding[:, 0],
            embedding=embedding,
        )


def _with_curves(linear: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add a wave and a product for each feature, so that most of the signal is not linear."""
    context = linear[:, 1:]
    partner = context[:, rng.permutation(context.shape[1])]
    phase = np.array(rng.uniform(0, 2 * np.pi, context.shape[1]), np.float32)
    return np.column_stack([linear, 2**0.5 * np.sin(2 * context + phase), context * partner])


def _scores(basis: np.ndarray, weights: np.ndarray) -> Table:
    scaled = np.array(weights.T * SIGNAL / np.sqrt(basis.shape[1]), np.float32)
    return lambda contexts: basis[contexts] @ scaled
