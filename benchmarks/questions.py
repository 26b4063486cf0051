"""How often paired lifts, segments and weighted logs are right, beside the two-sample test."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from measure import table

import opebench as ob

LOGS, ROWS, SEGMENTS = 100, 4000, 12

type Draw = Callable[[np.random.Generator, np.ndarray], np.ndarray]

REWARDS: dict[str, tuple[float, Draw]] = {
    "clicks": (0.2, lambda rng, mean: rng.random(len(mean)) < mean),
    "rare clicks": (0.02, lambda rng, mean: rng.random(len(mean)) < mean),
    "skewed revenue": (
        0.05,
        lambda rng, mean: (rng.random(len(mean)) < mean) * rng.lognormal(-0.72, 1.2, len(mean)),
    ),
}
"""The mean of each kind of reward, and how it is drawn."""


def draw(rng: np.random.Generator, reward: str, is_even: bool, gain: float) -> pd.DataFrame:
    """Action a earns ``gain`` times the mean more than b and c, whose rewards rise with x."""
    x, (base, noisy) = rng.uniform(-1, 1, ROWS), REWARDS[reward]
    first = np.full(ROWS, 1 / 3) if is_even else 0.3 + 0.2 * x
    probs = np.c_[first, 0.4 * (1 - first), 0.6 * (1 - first)]
    action = (rng.random(ROWS)[:, None] > probs.cumsum(axis=1)[:, :2]).sum(axis=1)
    return pd.DataFrame(
        {
            "x": x,
            "shop": [f"shop {k}" for k in rng.integers(SEGMENTS, size=ROWS)],
            "arm": np.array(["a", "b", "c"])[action],
            "p": probs[np.arange(ROWS), action],
            "r": noisy(rng, base * (1 + 0.5 * x + gain * (action == 0))).astype(float),
        }
    )


def compare(log: pd.DataFrame, **options: Any) -> pd.DataFrame:
    columns = {"action": "arm", "reward": "r", "context": "x", "estimators": "sndr"}
    return ob.evaluate(log, "always:a", baseline="always:b", **columns, **options).targets


def wald_width(log: pd.DataFrame) -> float:
    """The width of the normal interval of a difference of two weighted means."""
    terms = np.zeros(len(log))
    for arm, sign in (("a", 1), ("b", -1)):
        weight = (log["arm"] == arm) / log["p"] * log.get("w", 1)
        terms += sign * weight * (log["r"] - np.average(log["r"], weights=weight)) / weight.sum()
    return float(2 * 1.96 * np.linalg.norm(terms))


def rows() -> Iterator[list[str]]:
    settings = [(reward, "even, logged") for reward in REWARDS]
    settings += [("clicks", "uneven, estimated"), ("rare clicks", "9 in 10 failures dropped")]
    for number, (reward, logging) in enumerate(settings):
        options = {} if "estimated" in logging else {"propensity": "p"}
        found = []
        for rng in np.random.default_rng([16, number]).spawn(LOGS):
            logs = [draw(rng, reward, "uneven" not in logging, gain) for gain in (0.5, 0)]
            if "dropped" in logging:
                logs = [x[(x["r"] > 0) | (rng.random(ROWS) < 0.1)] for x in logs]
                logs, options["weight"] = [x.assign(w=10 - 9 * x["r"]) for x in logs], "w"
            lift, truth = compare(logs[0], **options).iloc[0], REWARDS[reward][0] / 2
            null = compare(logs[1], by="shop", **options)
            found.append(
                [
                    lift["lift_lower"] <= truth <= lift["lift_upper"],
                    (lift["lift_upper"] - lift["lift_lower"]) / wald_width(logs[0]),
                    null["verdict"].isin(["better", "worse"]).any(),
                    ((null["lift_lower"] > 0) | (null["lift_upper"] < 0)).any(),
                ]
            )
        covered, width, wrong, alone = np.array(found, float).T
        shares = (f"{each.mean():.0%}" for each in (wrong, alone))
        yield [reward, logging, f"{covered.mean():.0%}", f"{np.median(width):.2f}", *shares]


def main() -> None:
    header = ["Reward", "Logging", "Coverage", "Width over Wald's"]
    table([*header, "Any wrong verdict", "Without the correction"], rows())
