"""Continuous actions: ``auto`` beside obp's kernel estimators, and the coverage of intervals.

The design was fixed on other seeds than these.
"""

from collections.abc import Callable, Iterator
from itertools import cycle, product
from typing import get_args

import lightgbm
import numpy as np
import pandas as pd
from measure import table
from obp import dataset, ope
from scipy.special import ndtr
from sklearn.linear_model import RidgeCV
from sklearn.preprocessing import PolynomialFeatures

import opebench as ob
from opebench.core.continuous import ContinuousLog, Point
from opebench.core.policy import Target
from opebench.estimators.apply import estimate, parse_estimator
from opebench.estimators.evidence import evidence_of
from opebench.estimators.intervals import value_intervals
from opebench.estimators.limits import Limits
from opebench.synthetic.scenarios.continuous import Continuous, Logging, Reward
from opebench.verdicts.audit import audit_log

SEED, LOGS, NULL_LOGS, ROWS = 7000, 8, 15, (1500, 3000)
ALL = "together, but for the sharp kinks"
KERNELS = ("gaussian", "epanechnikov")
BANDWIDTHS = np.geomspace(0.05, 0.8, 7)
"""obp's bandwidths, in standard deviations of the logged action."""

type Targets = dict[str, tuple[np.ndarray, float]]
"""Each target's number in each row, and its true value."""
type Problem = tuple[str, list[tuple[ContinuousLog, Targets]]]


def scenario_problems() -> Iterator[Problem]:
    loggings = cycle(get_args(Logging.__value__))
    for k, (reward, n) in enumerate(product(get_args(Reward.__value__), ROWS)):
        noise, features = (0.3, 0.6)[k % 2], (2, 4, 7)[k % 3]
        settings = Continuous(
            reward=reward, logging=next(loggings), n=n, noise=noise, features=features,
            problem=SEED + k,
        )  # fmt: skip
        world = settings.world(None)
        numbers = {"best": world.best, "model": world.guessed, "always": 0 * world.best + 0.4}
        truths = {name: world.value(each) for name, each in numbers.items()}
        drawn = (settings.draw(world, SEED + k, trial) for trial in range(LOGS))
        yield (
            reward,
            [(x.models.log, {t: (numbers[t][x.ids], truths[t]) for t in numbers}) for x in drawn],
        )


def obp_problems() -> Iterator[Problem]:
    """obp's own generator, with its three rewards, two logging policies and two targets."""
    rewards = None, dataset.linear_reward_funcion_continuous
    rewards += (dataset.quadratic_reward_funcion_continuous,)
    policies = dataset.linear_synthetic_policy_continuous, dataset.sign_synthetic_policy_continuous
    loggings = None, dataset.linear_behavior_policy_continuous
    for k, (reward, logging) in enumerate(product(rewards, loggings)):
        data = dataset.SyntheticContinuousBanditDataset(
            dim_context=2, action_noise=2.0, min_action_value=-5, max_action_value=5,
            reward_function=reward, behavior_policy_function=logging, random_state=SEED + k,
        )  # fmt: skip
        # One long log is cut up, since obp draws the same actions in every call.
        feedback, n = data.obtain_batch_bandit_feedback(100 * ROWS[0]), ROWS[0]
        context = np.random.default_rng(k).normal(size=(10**6, 2))
        truths = [data.calc_ground_truth_policy_value(context, each(context)) for each in policies]
        logs = []
        for rows in np.arange(LOGS * n).reshape(LOGS, n):
            part = {key: feedback[key][rows] for key in ("action", "reward", "context", "pscore")}
            numbers = [each(part["context"]) for each in policies]
            logs.append((ob.from_obp(part), dict(enumerate(zip(numbers, truths, strict=True)))))
        yield "obp's generator", logs


def kink_problems() -> Iterator[Problem]:
    """The hardest case for an interval: little noise, and a target that sits on a sharp kink."""
    rng = np.random.default_rng(SEED)
    for shape in (lambda gap: -np.abs(gap), lambda gap: np.maximum(gap, 0)):
        logs = []
        for _ in range(LOGS):
            x, action, noise = (
                rng.normal(size=2000),
                rng.uniform(0, 10, 2000),
                rng.normal(size=2000),
            )
            reward, density = shape(action - 4) + 0.2 * (x + noise), np.full(2000, 0.1)
            log = ContinuousLog(action=action, reward=reward, context=x, propensity=density)
            logs.append((log, {"always": (np.full(2000, 4.0), 0.0)}))
        yield "on a sharp kink", logs


def rival_predictions(log: ContinuousLog, targets: Targets) -> dict[str, dict[str, np.ndarray]]:
    """obp has no reward model for continuous actions, so its users cross-fit their own."""
    fold, expand = np.arange(log.n) % 3, PolynomialFeatures(2).fit_transform
    found = {name: {"ridge": np.empty(log.n), "trees": np.empty(log.n)} for name in targets}
    settings = {"num_leaves": 12, "learning_rate": 0.15, "max_bin": 63, "verbosity": -1}
    for part in range(3):
        inputs, reward = np.c_[log.context, log.action][fold != part], log.reward[fold != part]
        ridge = RidgeCV(np.logspace(-2, 3, 6)).fit(expand(inputs), reward)
        trees = lightgbm.train(settings | {"num_threads": 1}, lightgbm.Dataset(inputs, reward), 40)
        for name, (number, _) in targets.items():
            asked = np.c_[log.context, number][fold == part]
            found[name]["ridge"][fold == part] = ridge.predict(expand(asked))
            found[name]["trees"][fold == part] = trees.predict(asked, num_threads=1)
    return found


def obp_values(log: ContinuousLog, number: np.ndarray, models: dict) -> Iterator[tuple[str, float]]:
    given = {"reward": log.reward, "action_by_behavior_policy": log.action}
    given |= {"pscore": log.propensity, "action_by_evaluation_policy": number}
    kinds = {
        "IPW": (ope.KernelizedInverseProbabilityWeighting, None),
        "SNIPW": (ope.KernelizedSelfNormalizedInverseProbabilityWeighting, None),
    } | {f"DR with {name}": (ope.KernelizedDoublyRobust, each) for name, each in models.items()}
    for (name, (kind, predicted)), kernel, share in product(kinds.items(), KERNELS, BANDWIDTHS):
        estimator = kind(kernel, float(share * log.action.std()))
        value = estimator.estimate_policy_value(**given, estimated_rewards_by_reg_model=predicted)
        yield f"obp {name}, {kernel}, {share:.2f} s.d.", value


def records() -> Iterator[dict]:
    problems = [*scenario_problems(), *obp_problems(), *kink_problems()]
    for problem, (family, logs) in enumerate(problems):
        for log, targets in logs:
            audit, rivals = audit_log(log, "logged"), rival_predictions(log, targets)
            for name, (number, truth) in targets.items():
                sample = audit.sample(Target(Point(number)))
                row = {"family": family, "problem": problem, "target": name}
                for ours in ("auto", "kernel-dr", "kernel-snips"):
                    row[ours] = (estimate(parse_estimator(ours), sample).value - truth) ** 2
                row |= {k: (x - truth) ** 2 for k, x in obp_values(log, number, rivals[name])}
                # The rule of thumb for Epanechnikov's kernel, with n^(-1/4) in place of n^(-1/5).
                narrow = 2.34 * np.median(audit.models.spread()) / log.n**0.25
                wald = estimate(parse_estimator(f"kernel-dr:bandwidth={narrow}"), sample)
                row["Wald"] = abs(wald.value - truth) < (half := 1.96 * wald.standard_error())
                for source in ("logged", "estimated"):
                    evidence = evidence_of(sample.using(source))
                    lower, upper = value_intervals(evidence, Limits.of(log))[0]
                    row[source] = lower <= truth <= upper
                    row[f"{source} width"] = (upper - lower) / 2 / half
                yield row


def accuracy_and_coverage() -> None:
    found = pd.DataFrame(records())
    errors = np.log(
        found.groupby(["family", "problem", "target"]).mean().filter(regex="^obp|^auto|^kernel")
    )
    theirs = errors.filter(like="obp")
    counted = theirs.drop("on a sharp kink")
    best = counted.mean().idxmin()
    errors["hindsight"] = theirs.min(axis=1)
    ratios = errors[["auto", "kernel-dr", "kernel-snips", "hindsight"]].sub(errors[best], axis=0)
    ratios = pd.concat([ratios, pd.concat({ALL: ratios.loc[counted.index].droplevel(0)})])
    print(f"MSE over that of obp's best single estimator ({best}), as a geometric mean.\n")
    table(
        ["problems", "auto", "kernel-dr", "kernel-snips", "obp's best for each problem"],
        (
            [name, *(f"{x:.2f}" for x in np.exp(each.mean()))]
            for name, each in ratios.groupby(level=0)
        ),
    )
    found = pd.concat([found, found[found["family"] != "on a sharp kink"].assign(family=ALL)])
    print("Coverage of 95% intervals, with the median width over that of the Wald interval.\n")
    table(
        ["problems", "intervals", "logged densities", "estimated densities", "undersmoothed Wald"],
        (
            [
                name,
                len(each),
                *(
                    f"{each[x].mean():.0%} ({each[x + ' width'].median():.2f})"
                    for x in ("logged", "estimated")
                ),
                f"{each['Wald'].mean():.0%}",
            ]
            for name, each in found.groupby("family")
        ),
    )


type Policy = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
CONFOUNDED: dict[str, Policy] = {
    "heteroscedastic": lambda score, noise, _: 0.5 * score + np.exp(score / 3) * noise,
    "skewed": lambda score, noise, _: np.exp(0.3 * score + 0.6 * noise) - 1,
    "truncated": lambda score, _, level: 2 * level ** np.exp(-score / 2) - 1,
    "clipped": lambda score, noise, _: (0.6 * score + noise).clip(-1, 1),
    "two modes": lambda score, noise, level: np.sign(ndtr(score / 2) - level) + 0.6 * noise,
    "ε-greedy": lambda score, noise, level: np.where(
        level < 0.4, 15 * level - 3, score + noise / 4
    ),
}
"""Logging policies, of a context's score, a normal draw and a uniform one."""


def null_verdicts() -> Iterator[list[object]]:
    """The action has no effect, but the score that logging goes by also sways the reward."""
    for k, (name, logging) in enumerate(CONFOUNDED.items()):
        wrong = doubted = 0
        for rng in np.random.default_rng([SEED, k]).spawn(NULL_LOGS):
            x, (noise, error) = rng.normal(size=(ROWS[1], 4)), rng.normal(size=(2, ROWS[1]))
            score = (x[:, 0] + np.abs(x[:, 1]) + (x[:, 2] > 0.5) - 1) / 1.3
            action = logging(score, noise, rng.random(ROWS[1]))
            log = ContinuousLog(action=action, reward=score + score**2 / 2 + error / 2, context=x)
            result = ob.evaluate(log, "always:0.6", "auto")
            wrong += result.verdict in ("better", "worse")
            doubted += any(x in " ".join(result.targets["warnings"][0]) for x in DOUBTS)
        yield [name, NULL_LOGS, wrong, doubted]


DOUBTS = ("does not fit the log", "chance cannot explain")


def main() -> None:
    accuracy_and_coverage()
    table(["logging", "logs", "wrong verdicts", "densities doubted"], null_verdicts())
