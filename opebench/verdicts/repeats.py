"""Finding a target that shows one item in several slots, where its lists cannot be seen.

Over the slots of a valid list, an item's probabilities sum to at most 1. So do their averages over
the log, and over rows with like contexts.
"""

import numpy as np
import pandas as pd

from opebench.core.rankings import slots_of
from opebench.core.sample import Sample
from opebench.models.features import Encoder

QUERIES, REFERENCES = 500, 5000
"""So many rows are each compared with their nearest among so many rows of every slot."""
MAX_SLOTS = 20
TOLERANCE, THRESHOLD = 0.05, 4.0
"""The sum must pass 1 by the first, and by the second many standard errors."""


def repeated_item(sample: Sample) -> str | None:
    """Name an item that the target shows more than once a list, in a log with positions."""
    assert sample.log.position is not None
    slot = slots_of(sample.log.position)
    item = _by_weights(sample, slot) if sample.target.policy is None else _by_context(sample, slot)
    return None if item is None else str(sample.log.actions[item])


def _by_weights(sample: Sample, slot: np.ndarray) -> int | None:
    """Estimate by importance weighting how often each item is shown in a list."""
    share = sample.ratio / np.bincount(slot)[slot]
    times, variance = (np.bincount(sample.action, each) for each in (share, share**2))
    excess = times - 1 - np.maximum(TOLERANCE, THRESHOLD * np.sqrt(variance))
    return int(excess.argmax()) if excess.max() > 0 else None


def _by_context(sample: Sample, slot: np.ndarray) -> int | None:
    """Sum the probability of a row's favourite item over the nearest other row of each slot."""
    log, policy, rng = sample.log, sample.policy, np.random.default_rng(0)
    order = rng.permutation(log.n)
    queries = order[: min(QUERIES, 2**24 // log.n_actions, log.n // 2)]
    references = [
        rows
        for each in np.argsort(-np.bincount(slot), kind="stable")[:MAX_SLOTS]
        if len(rows := order[len(queries) :][slot[order[len(queries) :]] == each][:REFERENCES])
    ]
    if len(queries) < 2 or len(references) < 2:
        return None
    actions, probs = policy.support(log.context_index[queries])
    best = probs.argmax(axis=1)[:, None]
    best = best if actions is None else np.take_along_axis(actions, best, axis=1)

    frame = pd.DataFrame(log.contexts(log.context_index[np.concatenate([queries, *references])]))
    frame = frame.drop(columns=[getattr(log.context, "attrs", {}).get("position")], errors="ignore")
    ends = np.cumsum([len(queries), *map(len, references)])[:-1]
    own, *others = np.split(Encoder.fit(frame).transform(frame), ends)
    times = np.zeros(len(queries))
    for rows, features in zip(references, others, strict=True):
        distance = (features**2).sum(axis=1) - 2 * own @ features.T
        distance += 1e-3 * rng.random(distance.shape, np.float32)  # ties go to any of the rows
        times += policy.prob(log.context_index[rows[distance.argmin(axis=1)]], best)[:, 0]
    error = times.std() / len(times) ** 0.5
    is_repeated = times.mean() - 1 > max(TOLERANCE, THRESHOLD * error)
    return int(np.bincount(best[:, 0], times).argmax()) if is_repeated else None
