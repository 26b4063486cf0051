"""Online policies as targets of ``evaluate``, by replaying them on the log (Li et al. 2011).

The policy meets the log's contexts in order. It learns from a row with probability c π/β, so that
the rows that it keeps are as if it had chosen their actions itself. Its value is then estimated
from every row, by the probability that it gave the logged action at that moment.
"""

import numpy as np

from opebench.core.actions import offer_mask
from opebench.core.adaptive import time_order
from opebench.core.amounts import amount
from opebench.core.errors import InputError
from opebench.core.log import Log
from opebench.core.method import Request, split_request
from opebench.core.policy import Target
from opebench.models.fitted import FittedModels
from opebench.policies.online import ONLINE, Sizes, batch_sizes, parse_online, probs_of, row_blocks

RARE = 0.02
"""c is this quantile of the propensities, since their minimum may keep almost no row (Dudík et al.
2012). Rows of a lower propensity are kept too seldom, which slows the learning of their actions."""
MOST_RUNS, ROWS_IN_ALL = 10, 200_000
"""A small log is replayed several times, with other random draws, and the runs are averaged."""


def is_online(name: str) -> bool:
    """Say whether a target's name is that of an online policy."""
    return split_request(name)[0] in ONLINE


def replayed(name: str, log: Log, seed: int) -> tuple[Target, str]:
    """Replay an online policy, and return it as a target, with a note on how long it ran."""
    request = parse_online(name)
    if "catalogue" in log.lacks or log.decision is not None:
        raise InputError(f"{name} cannot be replayed on a log of {log.kind}")
    models = FittedModels.for_own_log(log, "estimated", seed)
    propensity = models.logging("estimated").logged if log.propensity is None else log.propensity
    if log.weight is not None:
        propensity = propensity / np.maximum(log.weight, 1e-12)
    rate = float(np.quantile(propensity, RARE, method="lower"))
    rngs = np.random.default_rng(seed).spawn(int(np.clip(ROWS_IN_ALL // log.n, 1, MOST_RUNS)))
    runs = [replay(request, log, models.features, rate / propensity, rng) for rng in rngs]
    steps = round(np.mean([len(kept) for _, kept in runs]))
    note = (
        f"{name} was replayed on the rows in order. Its value is its mean reward over its first "
        f"{steps:,} steps, which is as many as the log can stand for."
    )
    if len(runs) > 1:
        ratios = (prob / propensity for prob, _ in runs)
        values = [ratio @ log.reward / (ratio.sum() or 1) for ratio in ratios]
        note += (
            f" It is the mean of {len(runs)} runs, which earned from {amount(min(values))} to "
            f"{amount(max(values))}. Its interval leaves out how runs vary."
        )
    return Target(prob=np.mean([prob for prob, _ in runs], axis=0)), note


def replay(
    request: Request, log: Log, features: np.ndarray, chance: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Run an online policy through a log once.

    Args:
        features: The (contexts, features) array that it reads.
        chance: c/β for each row.

    Returns:
        Its probability of each row's logged action, and the rows that it learned from.
    """
    sizes, order = Sizes(log.n_actions, features.shape[1]), time_order(log)
    policy, schedule, gain = request(sizes), batch_sizes(request), log.gain
    needed = rng.random(log.n) / chance  # a row is kept if the policy's probability is above this
    prob, kept, start = np.empty(log.n), [np.zeros(0, np.intp)], 0
    rows_a_step = log.n_actions / min(float(np.median(chance)), 1)
    while start < log.n:
        batch, wanted = kept[0], next(schedule)
        while len(batch) < wanted and start < log.n:
            ahead = min(start + int((wanted - len(batch)) * rows_a_step) + 1, log.n)
            rows = order[next(row_blocks(start, ahead, sizes))]
            contexts = log.context_index[rows]
            offered = log.space.offered(contexts)
            mask = None if offered is None else offer_mask(offered, sizes.actions)
            probs = probs_of(policy, features[contexts].astype(float), mask, sizes)
            prob[rows] = probs[np.arange(len(rows)) % len(probs), log.action[rows]]
            places = np.flatnonzero(prob[rows] > needed[rows])[: wanted - len(batch)]
            batch = np.append(batch, rows[places])
            start += len(rows) if len(batch) < wanted else int(places[-1]) + 1
        if len(batch):
            x = features[log.context_index[batch]].astype(float)
            policy.update(x, log.action[batch], gain[batch])
            kept.append(batch)
    return prob, np.concatenate(kept)
