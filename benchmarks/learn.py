"""The dr learner beside obp's NNPolicyLearner, and the time of the poster's whole Coat table."""

import io
import time
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr
from functools import partial

import numpy as np
import torch
from measure import opebench, table
from obp.dataset import SyntheticBanditDataset, logistic_reward_function
from obp.policy import NNPolicyLearner
from threadpoolctl import threadpool_limits

import opebench as ob
from opebench.policies.targets import fit_target, parse_target
from opebench.synthetic import SCENARIOS

ROWS, ACTIONS, FEATURES, LOGS = 5000, 10, 10, 3
POSTER = (
    "ce,bips-cap,minvar,stablevar,shrinkage,snips,banditnet,poem,poxm,adaptive,approx-knn,"
    "ips-c-ts,uips-p,uips-o,uips"
)

Problem = tuple[ob.Log, np.ndarray, np.ndarray]
"""A log, fresh contexts, and their expected rewards."""

Choose = Callable[[np.ndarray], np.ndarray]


def obps_data(seed: int) -> Problem:
    data = SyntheticBanditDataset(
        ACTIONS, FEATURES, reward_function=logistic_reward_function, beta=1, random_state=seed
    )
    log, test = (data.obtain_batch_bandit_feedback(rows) for rows in (ROWS, 20_000))
    return ob.from_obp(log), test["context"], test["expected_reward"]


def our_data(reward: str, seed: int) -> Problem:
    settings = SCENARIOS["synthetic"](reward=reward, problem=seed)
    world, rng = settings.world(None), np.random.default_rng(seed)
    log, _ = world.draw(settings.logging_policy(world), world.train, ROWS, rng)
    return log, world.context, world.reward(world.test)


def ours(log: ob.Log, seed: int) -> Choose:
    """The time includes the reward model and the search over 8 configurations."""
    return fit_target(parse_target("dr"), log, seed).recommend


def obps(log: ob.Log, seed: int, **options: object) -> Choose:
    learner = NNPolicyLearner(
        ACTIONS, dim_context=FEATURES, off_policy_objective="dr", random_state=seed, **options
    )
    with redirect_stderr(io.StringIO()):  # its progress bars
        learner.fit(log.context, log.action, log.reward, log.propensity)
    return lambda context: learner.predict(context).argmax(axis=1)


def comparison() -> Iterator[list[str]]:
    quick = {"learning_rate_init": 0.01, "max_iter": 20}
    learners = {
        "opebench dr": ours,
        "obp, defaults": obps,
        "obp, rate 0.01 and 20 epochs": partial(obps, **quick, q_func_estimator_hyperparams=quick),
    }
    problems = {
        "obp's synthetic": obps_data,
        "synthetic": partial(our_data, "linear"),
        "synthetic, nonlinear": partial(our_data, "nonlinear"),
    }
    ours(obps_data(LOGS)[0], 0)  # neither side pays for torch's lazy imports
    for name, draw in problems.items():
        drawn, own = [draw(seed) for seed in range(1, LOGS + 1)], None
        for label, train in learners.items():
            seconds, values = [], []
            for seed, (log, context, reward) in enumerate(drawn):
                start = time.process_time()
                choose = train(log, seed)
                seconds.append(time.process_time() - start)
                values.append(np.take_along_axis(reward, choose(context), axis=1).mean())
            own = own or np.mean(seconds)
            each = ", ".join(f"{value:.3f}" for value in values)
            times = [f"{np.mean(seconds):.2f}", f"{np.mean(seconds) / own:.1f}"]
            yield [name, label, *times, f"{np.mean(values):.3f} ({each})"]


def beside_obp() -> None:
    torch.set_num_threads(1)
    with threadpool_limits(1):
        header = ["log", "learner", "CPU s", "times ours", "true value (each log)"]
        table(header, comparison())


def main() -> None:
    beside_obp()
    command = f"learn --scenario coat --learners {POSTER} --trials 10 --set overlap=keep --jobs 2"
    usage = opebench(command)
    row = [
        "Coat: 15 learners, 10 trials, 2 workers",
        f"{usage.seconds:.0f}",
        f"{usage.megabytes:.0f}",
    ]
    table(["run", "seconds", "MB"], [row])
