"""``verdicts``: how often `evaluate` is right on logs whose true values are known."""

import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib.util import find_spec
from typing import Any

import joblib
import numpy as np
import pandas as pd
from scipy.special import ndtri
lazy import doubleml
lazy import lightgbm

from opebench.core.errors import FitWarning, InputError
from opebench.estimators.limits import Bounds
from opebench.experiments.config import VerdictsConfig
from opebench.experiments.evaluate import evaluate
from opebench.experiments.options import documents
from opebench.experiments.parallel import Pool
from opebench.synthetic.verdicts import DEVELOPMENT, HELD_OUT, VerdictScenario, textbook
from opebench.verdicts.verdict import UNCLEAR, Judgement

SUITES = {"development": DEVELOPMENT, "held-out": HELD_OUT}
EFFECTS = (0, -1, 0, 1)
"""The logs of a scenario take turns: no effect, harm, no effect, gain."""
SIGNAL = {True: 2.8, False: 3.7}
"""The size of an effect in the textbook's standard errors, with and without logged propensities.
The textbook test then finds it about 80% and 95% of the time."""


@dataclass(frozen=True)
class Answer:
    """What one method says of one log."""

    method: str
    value: Bounds
    lift: Bounds
    verdict: str
    seconds: float = np.nan


@documents(VerdictsConfig)
def verdict_suite(**options: Any) -> pd.DataFrame:
    """Score the verdicts and intervals of `evaluate`, beside the textbook test and DoubleML.

    Returns:
        A row for each scenario and method. It has the coverage of the value's and the lift's
        intervals, the lift's median ``width`` over the textbook's, the share of ``wrong`` verdicts
        where there is no effect, and the ``power`` to find one. "opebench, same logs" is ours on
        the logs that DoubleML gets, with the CPU ``seconds`` of each.
    """
    config = VerdictsConfig.read(options)
    if config.doubleml and find_spec("doubleml") is None:
        raise InputError("--doubleml needs DoubleML: pip install doubleml")
    suite = SUITES[config.suite]
    if not (places := [k for k, each in enumerate(suite) if config.only in each.name]):
        names = "; ".join(each.name for each in suite)
        raise InputError(f"no scenario has {config.only!r} in its name. They are: {names}")

    def count(place: int) -> int:
        return config.logs or (300 if suite[place].logging.logged else 120)

    tasks = [partial(_one_log, config, k, number) for k in places for number in range(count(k))]
    records: list[dict[str, Any]] = []
    Pool(config.jobs or joblib.cpu_count()).execute(tasks, records.extend)
    table = pd.DataFrame(records).sort_values(["place", "log"], kind="stable")
    summary = table.groupby(["scenario", "method"], sort=False).agg(
        logs=("log", "size"),
        **{name: (name, "mean") for name in ("value_coverage", "lift_coverage", "wrong", "power")},
        width=("width", "median"),
        seconds=("seconds", "mean"),
    )
    return summary.reset_index()


@cache
def _scenario(suite: str, place: int, effect: int) -> VerdictScenario:
    scenario = SUITES[suite][place]
    return replace(scenario, signal=effect * SIGNAL[scenario.logging.logged])


def _one_log(config: VerdictsConfig, place: int, number: int) -> list[dict[str, Any]]:
    effect = EFFECTS[number % len(EFFECTS)]
    scenario = _scenario(config.suite, place, effect)
    rows = scenario.draw(np.random.default_rng([config.seed, place, number]))
    with_peer = number < config.doubleml and not scenario.logging.logged
    answers, truth = list(_answers(scenario, rows, with_peer)), scenario.truth
    return [
        {
            "scenario": scenario.name,
            "method": each.method,
            "place": place,
            "log": number,
            "value_coverage": _holds(each.value, truth.value),
            "lift_coverage": _holds(each.lift, truth.lift),
            "width": np.ptp(each.lift) / np.ptp(answers[1].lift),
            "wrong": np.nan if effect else float(each.verdict != UNCLEAR),
            "power": float(each.verdict == ("better" if effect > 0 else "worse"))
            if effect
            else np.nan,
            "seconds": each.seconds,
        }
        for each in answers
    ]


def _answers(scenario: VerdictScenario, rows: pd.DataFrame, with_peer: bool) -> Iterator[Answer]:
    start = time.process_time()
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        # The verdict is the same for any estimator with a reward model, so most logs take one.
        result = evaluate(rows, estimators=None if with_peer else "sndr", **scenario.columns)
    found, seconds = result.targets.iloc[0], time.process_time() - start
    lift = found["lift_lower"], found["lift_upper"]
    yield (ours := Answer("opebench", result.interval, lift, result.verdict))

    value, lift = (_normal(*each) for each in textbook(rows))
    yield Answer("textbook", value, lift, Judgement.decide(lift))
    if with_peer:
        yield replace(ours, method="opebench, same logs", seconds=seconds)
        yield _doubleml(scenario, rows)


def _doubleml(scenario: VerdictScenario, rows: pd.DataFrame) -> Answer:
    """DoubleML's model for a binary treatment, with LightGBM's defaults and one-hot categories."""
    context = rows[scenario.columns["context"]]
    if "time" in context:
        context = context.assign(time=context["time"].astype("int64"))
    treated, reward = (rows["action"] == rows["target"]).to_numpy(int), rows["reward"].to_numpy()
    clusters = rows["user"].to_numpy() if scenario.columns["group"] else None
    features = pd.get_dummies(context).to_numpy(float)
    data = doubleml.DoubleMLData.from_arrays(features, reward, treated, cluster_vars=clusters)
    quiet: dict[str, Any] = {"verbose": -1, "n_jobs": 1}
    # Its classifier fails on a fold without a click, which a very harmful action may leave.
    is_class = np.isin(reward, (0, 1)).all() and reward[treated == 1].sum() > 10
    outcome = lightgbm.LGBMClassifier if is_class else lightgbm.LGBMRegressor

    start = time.process_time()
    with warnings.catch_warnings(action="ignore"):
        np.random.seed(0)  # noqa: NPY002  (it draws its folds from this generator)
        model = doubleml.DoubleMLIRM(data, outcome(**quiet), lightgbm.LGBMClassifier(**quiet)).fit()
    # The effect is the same in every row, so the lift is the effect on the untreated share.
    lift = _normal(*(float(each[0]) * (1 - treated.mean()) for each in (model.coef, model.se)))
    seconds = time.process_time() - start
    return Answer("DoubleML", (np.nan, np.nan), lift, Judgement.decide(lift), seconds)


def _normal(estimate: float, error: float) -> Bounds:
    half = float(ndtri(0.975)) * error
    return estimate - half, estimate + half


def _holds(interval: Bounds, truth: float) -> float:
    return np.nan if np.isnan(interval[0]) else float(interval[0] <= truth <= interval[1])
