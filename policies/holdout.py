"""A task from nothing but logged rows, some of which are held out to validate."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from opebench.core.actions import from_table
from opebench.core.errors import InputError
from opebench.core.log import Log
from opebench.core.sample import Source
from opebench.models.fitted import FittedModels
from opebench.policies.schema import Schema
from opebench.policies.task import Policy, Task

VALIDATION = 0.2
"""The share of a training log that validates."""


def split(log: Log, shares: Sequence[float], rng: np.random.Generator) -> list[np.ndarray]:
    """Deal the contexts that have rows out in ``shares``. A group stays together."""
    contexts = np.flatnonzero(np.bincount(log.context_index))
    unit = np.arange(log.n_contexts)
    if log.group is not None:
        unit[log.context_index] = log.group
    distinct, unit = np.unique(unit[contexts], return_inverse=True)
    ends = np.rint(np.cumsum([0, *shares]) * len(distinct))
    if np.diff(ends).min() < 2:
        kind = "contexts" if log.group is None else "groups"
        raise InputError(f"the log has {len(distinct)} {kind}: too few to hold some out")
    place = rng.permutation(len(distinct))[unit]
    return [contexts[(low <= place) & (place < high)] for low, high in pairwise(ends)]


def logged_task(
    log: Log,
    source: Source,
    rng: np.random.Generator,
    fit: Callable[..., FittedModels] = FittedModels,
    user_column: str | None = None,
) -> tuple[Task, Schema]:
    """Train on most of a log, and validate by SNIPS on the rest.

    ``fit`` makes a log's models, given the log and a seed.
    """
    (train, _), (held_out, rows) = map(log.select, split(log, [1 - VALIDATION, VALIDATION], rng))
    models = fit(train, seed=int(rng.integers(2**31)))
    schema = Schema.fit(train, user_column)
    inputs, held_inputs = schema.inputs_of(train), schema.inputs_of(held_out)
    # One fit to all the rows: out of sample, rare actions would get wild weights.
    held_models = replace(models, log=log, logging_fit="same")

    def validate(policy: Policy) -> float:
        chosen = held_out.at_logged(from_table(lambda some: policy.probs(held_inputs[some])))
        return guarded_snips(chosen / held_models.logging(source).logged[rows], held_out.reward)

    return Task(train, inputs, schema.space(train, inputs), models, source, validate), schema


def guarded_snips(weight: np.ndarray, reward: np.ndarray) -> float:
    """SNIPS, guarded against the policies that a search would fool it with.

    One that matches a few lucky rows meets an imaginary one, of the greatest weight and the lowest
    reward. One that strays from what was logged has a mean weight below 1: the part of that
    shortfall which is beyond two standard errors earns the lowest reward too.
    """
    lowest = reward.min()
    above = weight @ (reward - lowest) / (weight.sum() + (weight.max() or 1))
    covered = min(1, weight.mean() + 2 * weight.std() / np.sqrt(len(weight)))
    return float(lowest + covered * above)
