"""The online policies beside obp's, over a run of 20 trials: their CPU time and mean reward.

Both play in one world of 10,000 rows, 10 actions and 5 features. obp's policies are called as its
simulator calls them, with their default of an update after each row. Their cost does not depend
on the trial, so the slow ones play fewer trials and their time is scaled up.
"""

import contextlib
import io
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from measure import table
from obp import policy as theirs
from obp.simulator.simulator import BanditEnvironmentSimulator, BanditPolicySimulator
from threadpoolctl import threadpool_limits

from opebench.synthetic import SCENARIOS

ROWS, ACTIONS, FEATURES, TRIALS = 10_000, 10, 5, 20
SECONDS = 2.0
"""A policy that has played for this long plays no further trial."""

_CONTEXTUAL = {"dim": FEATURES + 1}
PEERS: dict[str, Callable[..., Any]] = {
    "online-random": theirs.Random,
    "online-greedy": partial(theirs.EpsilonGreedy, epsilon=0.1),
    "ts": theirs.BernoulliTS,
    "lin-greedy": partial(theirs.LinEpsilonGreedy, epsilon=0.1, **_CONTEXTUAL),
    "lin-ucb": partial(theirs.LinUCB, epsilon=1.0, **_CONTEXTUAL),
    "lin-ts": partial(theirs.LinTS, **_CONTEXTUAL),
    "logistic-greedy": partial(theirs.LogisticEpsilonGreedy, epsilon=0.1, **_CONTEXTUAL),
    "logistic-ucb": partial(theirs.LogisticUCB, epsilon=1.0, **_CONTEXTUAL),
    "logistic-ts": partial(theirs.LogisticTS, **_CONTEXTUAL),
}
Synthetic = partial(SCENARIOS["synthetic"], n=ROWS, actions=ACTIONS, features=FEATURES)


def timed(play: Callable[[int], float]) -> tuple[float, float]:
    """Return the CPU seconds of all the trials, and their mean reward."""
    start, rewards = time.process_time(), []
    while len(rewards) < TRIALS and time.process_time() - start < SECONDS:
        rewards.append(play(len(rewards)))
    return (time.process_time() - start) * TRIALS / len(rewards), float(np.mean(rewards))


def main() -> None:
    world = Synthetic().world(None)

    def ours(logging: str, trial: int) -> float:
        return float(Synthetic(logging=logging).draw(world, 0, trial).models.log.reward.mean())

    def peer(name: str, trial: int) -> float:
        rng = np.random.default_rng(trial)
        ids = rng.choice(world.test, ROWS)
        mean, context = world.reward(ids), np.column_stack([np.ones(ROWS), world.context[ids]])
        rounds = BanditEnvironmentSimulator(ACTIONS).next_bandit_round_batch(ROWS)
        rounds.context, rounds.expected_rewards = context, mean
        rounds.rewards = (rng.random(mean.shape) < mean).astype(int)
        simulator = BanditPolicySimulator(PEERS[name](n_actions=ACTIONS, random_state=trial))
        with contextlib.redirect_stderr(io.StringIO()):  # it draws a progress bar
            simulator.steps(batch_bandit_rounds=rounds)
        return float(simulator.total_reward / ROWS)

    def row(name: str) -> list[str]:
        (slow, earned), (fast, own), (stepwise, each) = (
            timed(partial(*call))
            for call in [(peer, name), (ours, name), (ours, f"{name}:batch=1")]
        )
        times = [f"{slow:.1f}", f"{fast:.2f}", f"{slow / fast:.1f}", f"{slow / stepwise:.2f}"]
        return [name, *times, f"{earned:.3f}, {own:.3f}, {each:.3f}"]

    header = ["policy", "obp, s", "ours, s", "times faster", "with batch=1"]
    with threadpool_limits(1):
        table([*header, "mean reward: obp, ours, batch=1"], map(row, PEERS))


if __name__ == "__main__":
    main()
