"""The synthetic environments of the MIPS and OffCEM papers, which have many actions.

They follow the authors' code with the obp of its day, 0.5.5, which standardises each part of the
reward function. That code draws a part of the function anew for each log. Here the world is fixed
first, so that the true value is that of the logs.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from annotated_types import Ge, Interval
lazy from sklearn.preprocessing import PolynomialFeatures

from opebench.core.blocks import MIN_BLOCK, Table, quantile_actions, softmax
from opebench.core.errors import InputError
from opebench.core.settings import Fraction
from opebench.synthetic.scenario import Propensities, Simulated, Support, scenario
from opebench.synthetic.world import World

FEATURES, LATENT = 10, 5
"""The dimensions of a context, and of the latent vector of each embedding category."""

type Actions = Annotated[int, Interval(ge=2, le=100_000), "The number of actions."]
type Beta = Annotated[
    float,
    Interval(ge=-1000, le=1000),
    "Logging is softmax(beta × reward). At 0 it is uniform, and below 0 it prefers bad actions.",
]
type Noise = Annotated[float, Interval(ge=0, le=1e6), "The rewards' standard deviation."]
type Dimensions = Annotated[int, Interval(ge=1, le=100), "The embedding's dimensions."]
type Categories = Annotated[int, Interval(ge=2, le=100), "The categories in each dimension."]


@dataclass(frozen=True, kw_only=True)
class _ManyActions(Simulated):
    default_sweep = {}  # noqa: RUF012

    actions: Actions = 1000
    unobserved: Annotated[
        int, Ge(0), "How many embedding dimensions drive the reward, but are hidden."
    ] = 0
    problem: Annotated[int, Ge(0), "Seeds the world, which --seed leaves alone."] = 0
    propensities: Propensities = "logged"
    support: Support = "per-context"

    def memory(self) -> float:
        return super().memory() + self.actions * (3000 + 60 * MIN_BLOCK)

    def _observed(self, dimensions: int) -> slice:
        if self.unobserved >= dimensions:
            raise InputError(f"unobserved must be less than dimensions, which is {dimensions}")
        return slice(self.unobserved, None)


@dataclass(frozen=True, eq=False, kw_only=True)
class _SampledEmbeddings(World):
    """A world in which each row draws its action's embedding, and that alone decides the reward."""

    probs: np.ndarray
    """p(z|a), as (actions, dimensions, categories)."""
    effects: np.ndarray
    """The (dimensions, categories, 1 + features) coefficients of each category's reward."""
    observed: slice
    vectors: np.ndarray | None = None
    """If given, the log shows each category as its (dimensions, categories, latent) vector."""

    def embed(
        self, contexts: np.ndarray, action: np.ndarray, mean: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, dict[str, Any]]:
        dimensions = np.arange(len(self.effects))
        embedding = np.column_stack(
            [
                quantile_actions(self.probs[:, d], action, rng.random(len(action)))
                for d in dimensions
            ]
        )
        coefficients = sum(self.effects[d, embedding[:, d]] for d in dimensions)
        mean = np.einsum("rf,rf->r", _with_constant(self.context[contexts]), coefficients)
        if self.vectors is not None:
            shown = self.vectors[dimensions[self.observed], embedding[:, self.observed]]
            return mean, {"embedding": shown.reshape(len(action), -1)}
        observed = self.observed
        return mean, {
            "embedding": embedding[:, observed],
            "embedding_probs": self.probs[:, observed],
        }


@scenario("mips")
@dataclass(frozen=True, kw_only=True)
class Mips(_ManyActions):
    """The environment of Saito and Joachims 2022. An action acts through a random embedding.

    Each dimension's category is drawn from a distribution that depends on the action. The reward
    is a weighted sum over dimensions of functions that are linear in the context, in the category's
    latent vector and in their product.
    """

    beta: Beta = -1.0
    noise: Noise = 2.5
    dimensions: Dimensions = 3
    categories: Categories = 10
    embedding: Annotated[
        Literal["categories", "vectors"],
        "With vectors, the log shows each category's real latent vector, and not p(z|a).",
    ] = "categories"
    contexts: Annotated[int, Interval(ge=10, le=10**7), "The size of the population."] = 100_000

    def memory(self) -> float:
        tables = 16 * self.actions * self.dimensions * self.categories
        return super().memory() + tables + 100 * self.contexts + 300 * (self.n or 0)

    def world(self, data_dir: Path | None) -> World:
        observed = self._observed(self.dimensions)
        # The reward function has its own stream, so that a sweep over actions leaves it alone.
        for_contexts, for_rewards, rng = np.random.default_rng(self.problem).spawn(3)
        context = for_contexts.standard_normal((self.contexts, FEATURES), np.float32)
        features, shape = _with_constant(context), (self.dimensions, self.categories)
        latent = for_rewards.normal(size=(*shape, LATENT))
        shares = for_rewards.dirichlet(for_rewards.uniform(size=self.dimensions))
        effects = np.array(
            [
                share * _bilinear(features[:10_000], vectors, for_rewards)
                for share, vectors in zip(shares, latent, strict=True)
            ]
        )
        probs = softmax(rng.normal(size=(self.actions * self.dimensions, self.categories)))
        # As in the paper, reward models know each action by one draw of its embedding.
        drawn = quantile_actions(probs, np.arange(len(probs)), rng.random(len(probs)))
        probs, drawn = probs.reshape(self.actions, *shape), drawn.reshape(self.actions, -1)
        weights = np.einsum("adc,dcf->af", probs, effects)
        model = weights + rng.normal(size=weights.shape) * weights.std(axis=0)
        everyone = np.arange(self.contexts)
        return _SampledEmbeddings(
            context=context,
            n_actions=self.actions,
            reward=_linear(features, weights),
            logging_scores=_linear(features, self.beta * weights),
            model_scores=_linear(features, model),
            train=everyone,
            test=everyone,
            rows=10_000,
            noise=self.noise,
            independent=True,
            action_features=_indicators(drawn[:, observed], self.categories),
            probs=probs,
            effects=effects,
            observed=observed,
            vectors=latent if self.embedding == "vectors" else None,
        )


@scenario("offcem")
@dataclass(frozen=True, kw_only=True)
class OffCem(_ManyActions):
    """The environment of Saito, Ren and Joachims 2023. The same users meet clustered actions.

    The reward is a cluster's effect, which is cubic in the context and has steps, plus an action's
    own, which in each cluster is linear in the context, in the embedding and in their product.
    """

    epsilon: Annotated[Fraction, "How often a greedy target explores."] = 0.2
    beta: Beta = -0.1
    noise: Noise = 3.0
    dimensions: Dimensions = 10
    categories: Categories = 5
    clusters: Annotated[int, Interval(ge=1, le=1000), "The number of clusters."] = 50
    contexts: Annotated[int, Interval(ge=10, le=10**5), "The number of users."] = 200

    def memory(self) -> float:
        features = 8 * self.dimensions * self.categories
        return super().memory() + self.actions * (24 * self.contexts + features)

    def world(self, data_dir: Path | None) -> World:
        observed = self._observed(self.dimensions)
        for_contexts, for_clusters, rng = np.random.default_rng(self.problem).spawn(3)
        context = for_contexts.standard_normal((self.contexts, FEATURES), np.float32)
        embedding = rng.integers(self.categories, size=(self.actions, self.dimensions))
        indicators = _indicators(embedding, self.categories)
        affinity = _with_constant(indicators) @ rng.random((indicators.shape[1] + 1, self.clusters))
        chances = softmax((affinity - affinity.mean()) / (10 * affinity.std() or 1))
        cluster = quantile_actions(chances, np.arange(self.actions), rng.random(self.actions))

        reward = _cluster_effects(context, self.clusters, for_clusters)[:, cluster]
        features = _with_constant(context)
        for members in (cluster == each for each in np.unique(cluster)):
            reward[:, members] += features @ _bilinear(features, indicators[members], rng).T
        model = reward + rng.normal(size=reward.shape) * reward.std()
        reward, model = reward.astype(np.float32), model.astype(np.float32)
        everyone, beta = np.arange(self.contexts), self.beta
        return World(
            context=context,
            n_actions=self.actions,
            reward=reward.__getitem__,
            logging_scores=lambda contexts: beta * reward[contexts],
            model_scores=model.__getitem__,
            train=everyone,
            test=everyone,
            rows=3000,
            noise=self.noise,
            independent=True,
            clusters=cluster,
            embedding=embedding[:, observed],
            action_features=_indicators(embedding[:, observed], self.categories),
        )


def _cluster_effects(context: np.ndarray, clusters: int, rng: np.random.Generator) -> np.ndarray:
    """Return a (contexts, clusters) cubic with a standard deviation of 3, plus four steps."""
    heights, powers = rng.uniform(-3, 3, 4), PolynomialFeatures(3).fit_transform(context)
    # The authors raise a cluster's indicator to three powers, each with its own coefficients.
    cubic = powers @ _bilinear(powers, np.tile(np.eye(clusters), 3), rng).T
    steps = [
        1 / context[:, :3].mean(axis=1) < 1.5,
        1 / context[:, 2:8].mean(axis=1) < -0.5,
        context[:, 1:3].mean(axis=1) > 3,
        context[:, 5:].mean(axis=1) < 1,
    ]
    return np.asarray(3 * cubic + (heights @ steps)[:, None])


def _bilinear(features: np.ndarray, items: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw a function that is linear in the features, in an item's vector and in their product.

    Returns:
        Its (items, features) coefficients, scaled so that it has mean 0 and variance 1. The first
        feature must be the constant.
    """
    items, width = _with_constant(items), features.shape[1]
    coefficients = items @ rng.uniform(-1, 1, (items.shape[1], width)) + rng.uniform(-1, 1, width)
    coefficients[:, 0] += items @ rng.uniform(-1, 1, items.shape[1])
    values = features @ coefficients.T
    coefficients[:, 0] -= values.mean()
    return np.asarray(coefficients / values.std())


def _linear(features: np.ndarray, weights: np.ndarray) -> Table:
    by_feature = np.array(weights.T, np.float32)
    return lambda contexts: features[contexts] @ by_feature


def _with_constant(values: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(values), values.dtype), values])


def _indicators(embedding: np.ndarray, categories: int) -> np.ndarray:
    """Return an indicator for each category of each dimension but its first."""
    return np.eye(categories)[embedding, 1:].reshape(len(embedding), -1)
