"""Logs as practitioners have them, with known values, on which verdicts can be scored.

Each scenario crosses a kind of logging with a kind of reward. The target always takes the action
"new". Logging and the reward both go by one trait of the context, so the trait confounds them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from opebench.core.blocks import quantile_actions

type Trait = Callable[[pd.DataFrame], Any]
"""A function from the context to a number from -1 to 1 for each row."""
type Reward = Literal["clicks", "rare clicks", "gaussian", "revenue", "costs"]

POPULATION = 200_000
START, SECONDS = np.datetime64("2026-03-01T00:00:00"), 30 * 86_400
CONTEXT = ("x0", "x1", "x2", "x3", "x4", "x5", "spend", "visits", "country", "device", "store")
COUNTRIES, DEVICES = (np.array([f"{kind}{k}" for k in range(10)]) for kind in "cd")


class Logging(NamedTuple):
    """A kind of logging policy."""

    trait: Trait
    share: Callable[[np.ndarray], np.ndarray] = lambda trait: 0.5 + 0.3 * trait
    """The probability of "new", given the trait."""
    logged: bool = False
    """Whether the log has the propensities."""
    columns: tuple[str, ...] = CONTEXT
    """The context that the user gives."""


def random_levels(count: int, seed: int) -> np.ndarray:
    """Return a fixed number from -1 to 1 for each of ``count`` categories."""
    return np.random.default_rng(seed).uniform(-1, 1, count)


def _smooth(rows: pd.DataFrame) -> Any:
    return np.tanh(rows["x0"])


def _segment(rows: pd.DataFrame) -> Any:
    return random_levels(100, 1)[10 * rows["country"].cat.codes + rows["device"].cat.codes]


def _elapsed(rows: pd.DataFrame) -> Any:
    return 2 * (rows["time"] - START).dt.total_seconds() / SECONDS - 1


LOGGING = {
    "randomised": Logging(_smooth, lambda trait: np.full(len(trait), 0.5), logged=True),
    "holdout": Logging(_smooth, lambda trait: np.full(len(trait), 0.05), logged=True),
    "eps-greedy": Logging(_smooth, lambda trait: np.where(trait > 0, 0.9, 0.1), logged=True),
    "skewed": Logging(lambda rows: np.tanh(np.log(rows["spend"]) / 2)),
    "threshold": Logging(lambda rows: np.sign(rows["x0"] - 0.5)),
    "conjunction": Logging(lambda rows: 2.0 * ((rows["x0"] > 0.5) & (rows["x1"] > 0)) - 1),
    "product": Logging(lambda rows: np.tanh(rows["x0"] * rows["x1"])),
    "sign": Logging(lambda rows: np.sign(rows["x0"] * rows["x1"])),
    "segments": Logging(_segment),
    "codes": Logging(lambda rows: random_levels(60, 2)[rows["store"] - 101]),
    "rollout": Logging(_elapsed, lambda trait: 0.5 + 0.4 * trait, columns=(*CONTEXT, "time")),
    "drift": Logging(_elapsed, lambda trait: 0.5 + 0.4 * trait),
}
"""By name. Under "drift" the time is not in the context, and shows only in the rows' order."""


class Truth(NamedTuple):
    value: float
    lift: float


@dataclass(frozen=True)
class VerdictScenario:
    """One way in which logs arise."""

    name: str
    logging: Logging
    reward: Reward
    signal: float = 0.0
    """The true lift, in standard errors of the textbook test with the true propensities."""
    rows: int = 5000
    actions: int = 2
    rows_per_user: int = 1
    """Above 1, users return. Each keeps their context, their action and a hidden taste."""
    grouped: bool = True
    """Whether the users' column is given as the group. If not, it is only in the context."""

    @property
    def columns(self) -> dict[str, Any]:
        """The keywords with which a user would evaluate its logs."""
        returns, context = self.rows_per_user > 1, list(self.logging.columns)
        return {
            "action": "action",
            "reward": "reward",
            "propensity": "propensity" if self.logging.logged else None,
            "context": [*context, "user"] if returns and not self.grouped else context,
            "group": "user" if returns and self.grouped else None,
            "target_action": "target",
        }

    @cached_property
    def truth(self) -> Truth:
        population, effect = self._population, self._effect
        lift = effect * (1 - population["share"]).mean()
        return Truth(float(population["mean"].mean() + effect), float(lift))

    def draw(self, rng: np.random.Generator) -> pd.DataFrame:
        """Return a log. Its column ``propensity`` is true, whether or not the user has it."""
        return self._draw(self.rows, self._effect, rng).drop(columns=["share", "mean"])

    @cached_property
    def _population(self) -> pd.DataFrame:
        return self._draw(POPULATION * self.rows_per_user, 0, np.random.default_rng(0))

    @cached_property
    def _effect(self) -> float:
        """What "new" adds to the expected reward of every row, short of changing its sign."""
        rows = self._population
        error = textbook(rows)[1].error * np.sqrt(len(rows) / self.rows)
        effect = float(self.signal * error / (1 - rows["share"]).mean())
        if self.reward == "gaussian" or effect * _REWARDS[self.reward][0] > 0:
            return effect
        return float(np.copysign(min(abs(effect), rows["mean"].abs().min()), effect))

    def _draw(self, n: int, effect: float, rng: np.random.Generator) -> pd.DataFrame:
        users = _contexts(n // self.rows_per_user, rng)
        trait = np.asarray(self.logging.trait(users), float)
        share = self.logging.share(trait)
        probs = np.column_stack([share, *[(1 - share) / (self.actions - 1)] * (self.actions - 1)])
        action = quantile_actions(probs, users.index.to_numpy(), rng.random(len(users)))
        taste = rng.uniform(-1, 1, len(users)) * (self.rows_per_user > 1)
        level = 0.5 * trait + 0.1 * np.tanh(users["x2"].to_numpy()) + 0.25 * taste
        usual, spread, noise = _REWARDS[self.reward]
        rows = users.assign(
            user=users.index + 10_000,
            action=np.array(["new", *(f"old{k}" for k in range(1, self.actions))])[action],
            target="new",
            propensity=probs[np.arange(len(users)), action],
            share=share,
            mean=usual + spread * level + effect * (action == 0),
        ).iloc[users.index.repeat(self.rows_per_user)]
        return rows.assign(reward=noise(rows["mean"].to_numpy(), rng)).reset_index(drop=True)


class Estimate(NamedTuple):
    value: float
    error: float


def textbook(rows: pd.DataFrame) -> tuple[Estimate, Estimate]:
    """Estimate the value and the lift by SNIPS with the true propensities, clustered by user.

    In a plain A/B test this is the two-sample z-test.
    """
    weight = ((rows["action"] == rows["target"]) / rows["propensity"]).to_numpy()
    reward, user = rows["reward"].to_numpy(), pd.factorize(rows["user"])[0]
    value = weight @ reward / weight.sum()
    own = weight * (reward - value) / weight.sum()
    paired = own - (reward - reward.mean()) / len(reward)
    errors = [float(np.linalg.norm(np.bincount(user, terms))) for terms in (own, paired)]
    return Estimate(value, errors[0]), Estimate(value - reward.mean(), errors[1])


def _contexts(n: int, rng: np.random.Generator) -> pd.DataFrame:
    return pd.DataFrame(
        {
            **{f"x{k}": rng.normal(size=n) for k in range(6)},
            "spend": rng.lognormal(0, 2, n),
            "visits": rng.negative_binomial(1, 0.2, n),
            "country": pd.Categorical.from_codes(rng.integers(10, size=n), pd.Index(COUNTRIES)),
            "device": pd.Categorical.from_codes(rng.integers(10, size=n), pd.Index(DEVICES)),
            "store": rng.integers(101, 161, n),
            "time": START + np.sort(rng.integers(SECONDS, size=n)).astype("timedelta64[s]"),
        }
    )


def _clicks(mean: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.where(rng.random(len(mean)) < mean, 1.0, 0.0)


def _gaussian(mean: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.asarray(mean + rng.normal(0, 5, len(mean)))


def _revenue(mean: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A few rows buy, for a log-normal amount with a mean of 50."""
    return np.asarray(_clicks(mean / 50, rng) * 50 * rng.lognormal(-(1.3**2) / 2, 1.3, len(mean)))


def _costs(mean: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Every row has a log-normal cost, and the reward is minus that."""
    return np.asarray(mean * rng.lognormal(-(1.2**2) / 2, 1.2, len(mean)))


_REWARDS = {
    "clicks": (0.4, 0.35, _clicks),
    "rare clicks": (0.03, 0.015, _clicks),
    "gaussian": (500, 8, _gaussian),
    "revenue": (8, 3, _revenue),
    "costs": (-10, 5, _costs),
}
"""For each kind: the usual mean, how far the context moves it, and the noise around it."""


def _logged(logging: str, reward: Reward, **options: Any) -> VerdictScenario:
    rows = 20_000 if logging == "holdout" or reward == "rare clicks" else 5000
    return _scenario(logging, reward, rows=rows, **options)


def _scenario(logging: str, reward: Reward, note: str = "", **options: Any) -> VerdictScenario:
    name = ", ".join(filter(None, [logging, reward, note]))
    return VerdictScenario(name, LOGGING[logging], reward, **options)


DEVELOPMENT = [
    _logged("randomised", "rare clicks"),
    _logged("randomised", "gaussian"),
    _logged("randomised", "revenue"),
    _logged("randomised", "costs"),
    _logged("holdout", "rare clicks"),
    _logged("holdout", "revenue"),
    _logged("eps-greedy", "clicks"),
    _logged("eps-greedy", "costs"),
    _logged("randomised", "clicks", note="users as groups", rows_per_user=10),
    _logged("randomised", "gaussian", note="users as context", rows_per_user=10, grouped=False),
    _scenario("skewed", "clicks"),
    _scenario("threshold", "gaussian"),
    _scenario("conjunction", "clicks"),
    _scenario("product", "revenue"),
    _scenario("sign", "clicks"),
    _scenario("segments", "clicks"),
    _scenario("codes", "costs"),
    _scenario("rollout", "clicks"),
    _scenario("drift", "gaussian"),
    _scenario("threshold", "clicks", note="users as groups", rows_per_user=5),
]
"""The scenarios on which the defaults of `evaluate` were designed."""


def _random_signal(rng: np.random.Generator) -> tuple[str, Trait]:
    """Draw a function of one column, with values from -1 to 1, and its name."""
    x, cut, signs = f"x{rng.integers(6)}", rng.uniform(-0.8, 0.8), rng.uniform(-1, 1, 60)
    signals: dict[str, Trait] = {
        f"{x} step": lambda rows: np.sign(rows[x] - cut),
        f"{x} slope": lambda rows: np.tanh(rows[x] - cut),
        f"{x} band": lambda rows: np.sign(0.7 - np.abs(rows[x] - cut)),
        f"{x} wave": lambda rows: np.sin(2.5 * rows[x] + cut),
        "spend step": lambda rows: np.sign(np.log(rows["spend"]) - 2 * cut),
        "visits curve": lambda rows: np.tanh(np.log1p(rows["visits"]) - 1.2),
        "country": lambda rows: np.sign(signs)[rows["country"].cat.codes],
        "store": lambda rows: signs[rows["store"] - 101],
        "hour": lambda rows: np.cos(rows["time"].dt.hour * np.pi / 12 + 3 * cut),
    }
    name = str(rng.choice(list(signals)))
    return name, signals[name]


def _random_scenario(number: int) -> VerdictScenario:
    """Draw a trait that joins two columns, and a logging policy, a reward and a size for it."""
    rng = np.random.default_rng([2027, number])
    (first_name, first), (second_name, second) = _random_signal(rng), _random_signal(rng)
    joins: dict[str, Callable[[Any, Any], Any]] = {
        "×": np.multiply,
        "+": lambda a, b: (a + b) / 2,
        "and": np.minimum,
        "above": lambda a, b: np.sign(a - b + 0.01),
    }
    join, logged = str(rng.choice(list(joins))), number < 4
    actions, middle = int(rng.choice([2, 2, 3, 5])), rng.uniform(0.25, 0.6)
    swing = 0 if logged else rng.uniform(0.6, 0.85) * min(middle, 1 - middle)
    logging = Logging(
        lambda rows: joins[join](np.asarray(first(rows)), np.asarray(second(rows))),
        lambda trait: middle + swing * trait,
        logged,
        (*CONTEXT, "time"),
    )
    reward: Any = list(_REWARDS)[number % len(_REWARDS)]
    rows = int(rng.choice([3000, 5000, 8000]))
    name = f"{'randomised' if logged else f'{first_name} {join} {second_name}'}, {reward}"
    return VerdictScenario(
        f"{name}, {actions} actions", logging, reward, rows=rows, actions=actions
    )


HELD_OUT = [_random_scenario(number) for number in range(14)]
"""Scenarios that were drawn at random after the defaults were fixed."""
