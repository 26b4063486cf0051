"""The ``tabular`` learning scenario: logs like the ones that users bring, with a known truth."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from annotated_types import Ge, Interval
from scipy.special import expit, softmax

from opebench.core.blocks import quantile_actions
from opebench.core.log import Log
from opebench.policies.holdout import LOG_VALIDATION, own_log_task
from opebench.policies.task import Policy
from opebench.synthetic.learning import Learning, LearningTrial, learning_scenario
from opebench.synthetic.metrics import VALUE, Scores

TEST_CONTEXTS = 10_000
INCUMBENT_SHARE, EPSILON = 0.85, 0.2
REFUND_RATE, REFUND_SIZE = 0.02, 6
"""The share of purchases that end in a large refund, and its size in mean prices."""


@dataclass(frozen=True, eq=False)
class Population:
    """The contexts of a scenario, and all that is true of them. The first ones are for testing."""

    context: pd.DataFrame
    log_odds: np.ndarray
    """(contexts, actions): what the rewards are drawn from."""
    mean: np.ndarray
    """(contexts, actions): the expected rewards."""
    logging: np.ndarray
    """(contexts, actions): the logging policy's probabilities."""
    prices: np.ndarray
    data: str = ""

    @property
    def test(self) -> pd.DataFrame:
        return self.context[:TEST_CONTEXTS]

    def value(self, probs: np.ndarray) -> float:
        """Return the true value of a policy, given its probabilities in the test contexts."""
        return float((probs * self.mean[:TEST_CONTEXTS]).sum(axis=1).mean())

    @property
    def logging_value(self) -> float:
        return self.value(self.logging[:TEST_CONTEXTS])

    @property
    def optimum(self) -> float:
        return float(self.mean[:TEST_CONTEXTS].max(axis=1).mean())


@learning_scenario("tabular")
class Tabular(Learning[Population]):
    """Logs as users have them: mixed columns, lopsided logging, and rewards of any kind."""

    n: Annotated[int, Interval(ge=24, le=10**7), "Rows in a log."] = 5000
    contexts: Annotated[
        int, Interval(ge=100, le=200_000), "The contexts that logs are drawn on."
    ] = 20_000
    actions: Annotated[int, Interval(ge=2, le=500), "The number of actions."] = 5
    columns: Annotated[
        Literal["mixed", "gaussian"],
        "mixed has skewed counts, amounts with gaps, categories and integer codes.",
    ] = "mixed"
    effect: Annotated[
        Literal["linear", "smooth", "rules", "constant", "none"],
        "How the best action depends on the context. With constant it does not, and with none all "
        "actions are equal.",
    ] = "linear"
    logging: Annotated[
        Literal["softmax", "uniform", "eps-greedy", "incumbent"],
        "eps-greedy has ε = 0.2. An incumbent is one action that has 85% of the traffic.",
    ] = "softmax"
    propensities: Annotated[
        Literal["logged", "estimated"], "With estimated, the log holds no propensities."
    ] = "logged"
    reward: Annotated[
        Literal["binary", "rare", "cost", "offset", "revenue"],
        "rare is 0/1 with a mean near 0.03, cost is negative, offset is Gaussian around 500, and "
        "revenue is mostly 0, with heavy-tailed purchases and a few large refunds.",
    ] = "binary"
    problem: Annotated[int, Ge(0), "Seeds the population, which --seed leaves alone."] = 0

    def memory(self) -> float:
        population = 8 * (TEST_CONTEXTS + self.contexts) * (6 * self.actions + 40)
        return 4e8 + population + self.n * (1000 + 16 * self.actions)

    def world(self, data_dir: Path | None = None) -> Population:
        rng, size = np.random.default_rng(self.problem), TEST_CONTEXTS + self.contexts
        context, drivers = (_mixed if self.columns == "mixed" else _gaussian)(size, rng)
        shared = 0.6 * _terms(drivers, self.effect, 4, rng) @ rng.normal(size=4) / 2
        effects = np.zeros((size, self.actions))
        if self.effect != "none":
            effects += 0.35 * rng.normal(size=self.actions)
        if self.effect not in ("none", "constant"):
            effects += _by_action(_terms(drivers, self.effect, 5, rng), self.actions, rng)
        log_odds = shared[:, None] + effects + {"rare": -4, "revenue": -1.8}.get(self.reward, -0.7)
        # The logging policy follows a model that is partly right, which confounds the log.
        error = _by_action(np.column_stack([shared / shared.std(), drivers]), self.actions, rng)
        logging = self._logging(0.5 * effects + error)
        prices = rng.lognormal(3.5, 0.2 * (self.effect != "none"), self.actions)
        return Population(context, log_odds, self._mean(log_odds, prices), logging, prices)

    def draw(self, world: Population, rng: np.random.Generator) -> Log:
        """Draw a log on contexts that are not tested."""
        rows = TEST_CONTEXTS + rng.choice(self.contexts, self.n, replace=self.n > self.contexts)
        action = quantile_actions(world.logging[rows], np.arange(self.n), rng.random(self.n))
        return Log(
            action=action,
            actions=self.actions,
            reward=self.rewards(world.log_odds[rows, action], world.prices[action], rng),
            context=world.context.iloc[rows].reset_index(drop=True),
            propensity=world.logging[rows, action] if self.propensities == "logged" else None,
        )

    def make_trial(self, world: Population, rng: np.random.Generator) -> LearningTrial:
        task, schema = own_log_task(self.draw(world, rng), self.propensities, rng)
        inputs = schema.inputs(world.test)

        def score(policy: Policy) -> Scores:
            return Scores([(VALUE, world.value(policy.probs(inputs)))])

        def known_values() -> tuple[float, float]:
            return world.logging_value, world.optimum

        return LearningTrial(task, schema, score, LOG_VALIDATION, known_values=known_values)

    def _logging(self, scores: np.ndarray) -> np.ndarray:
        count = self.actions
        if self.logging == "softmax":
            return np.asarray(softmax(scores, axis=1))
        if self.logging == "eps-greedy":
            return np.asarray(EPSILON / count + (1 - EPSILON) * np.eye(count)[scores.argmax(1)])
        shares = np.full(count, 1 / count)
        if self.logging == "incumbent":
            shares = np.r_[INCUMBENT_SHARE, np.full(count - 1, (1 - INCUMBENT_SHARE) / (count - 1))]
        return np.broadcast_to(shares, scores.shape)

    def _mean(self, log_odds: np.ndarray, prices: np.ndarray) -> np.ndarray:
        if self.reward == "offset":
            return np.asarray(500 + log_odds)
        if self.reward == "cost":
            return np.asarray(-10 * np.exp(-log_odds / 2))
        if self.reward == "revenue":
            return np.asarray(expit(log_odds) * prices * (1 - REFUND_RATE * (1 + REFUND_SIZE)))
        return np.asarray(expit(log_odds))

    def rewards(
        self, log_odds: np.ndarray, price: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Draw a reward for each of some actions, given their log-odds and prices."""
        n = len(log_odds)
        if self.reward == "offset":
            return np.asarray(rng.normal(self._mean(log_odds, price), 2))
        if self.reward == "cost":
            return np.asarray(self._mean(log_odds, price) * rng.gamma(2, 1 / 2, n))
        success = rng.random(n) < expit(log_odds)
        if self.reward != "revenue":
            return np.asarray(success, float)
        amount = np.where(rng.random(n) < REFUND_RATE, -REFUND_SIZE, 1) * rng.lognormal(-0.5, 1, n)
        return np.asarray((success * price * amount).round(2))


def _gaussian(size: int, rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
    """Return ten Gaussian columns, and the eight of them that can drive the rewards."""
    values = rng.normal(size=(size, 10))
    return pd.DataFrame(values).add_prefix("x"), values[:, :8]


def _mixed(size: int, rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
    """Return a table of customers, and the standardised quantities that can drive the rewards."""
    activity = rng.normal(size=size)
    visits = rng.poisson(np.exp(1 + 1.2 * activity))
    spend = np.where(rng.random(size) < 0.1, np.nan, rng.lognormal(3 + 0.5 * activity, 1.5))
    country = rng.choice(8, size, p=softmax(-0.4 * np.arange(8)))
    device, store = rng.choice(3, size, p=[0.6, 0.3, 0.1]), rng.integers(20, size=size)
    columns = {
        "age": rng.uniform(18, 80, size).round(),
        "visits": visits,
        "spend": spend.round(2),
        "country": np.array(["us", "in", "br", "de", "jp", "ng", "fr", "mx"])[country],
        "device": np.array(["phone", "desktop", "tablet"])[device],
        "store": 100 + store,
        "member": (rng.random(size) < 0.3).astype(int),
        "score": rng.normal(size=size),
        "hour": rng.integers(24, size=size),
        "noise": rng.standard_t(3, size),
    }
    coded = (rng.normal(size=codes.max() + 1)[codes] for codes in (country, device, store))
    plain = (columns[name] for name in ("age", "member", "score"))
    drivers = np.column_stack(
        [np.log1p(visits), np.nan_to_num(np.log(spend), nan=3), *coded, *plain]
    )
    return pd.DataFrame(columns), _standardised(drivers)


def _terms(drivers: np.ndarray, effect: str, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return ``count`` standardised functions of the context, of the kind that ``effect`` names."""
    first, second = (drivers[:, rng.permutation(drivers.shape[1])[:count]] for _ in range(2))
    if effect == "smooth":
        waves = np.sin(1.5 * first + rng.uniform(0, 2 * np.pi, count))
        first = np.where(np.arange(count) % 2, np.tanh(first * second), waves)
    elif effect == "rules":
        first = (first > rng.normal(0, 0.3, count)) & (second < rng.normal(0.3, 0.3, count))
    return _standardised(first)


def _by_action(terms: np.ndarray, actions: int, rng: np.random.Generator) -> np.ndarray:
    """Give each action its own mix of the terms, some of which matter more than others."""
    importance = rng.dirichlet(np.full(terms.shape[1], 2.0)) ** 0.5
    return np.asarray(0.8 * (terms * importance) @ rng.normal(size=(terms.shape[1], actions)))


def _standardised(columns: np.ndarray) -> np.ndarray:
    return np.asarray((columns - columns.mean(axis=0)) / (columns.std(axis=0) + 1e-12))
