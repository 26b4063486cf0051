"""Targets for a log of continuous actions, from every form in which they are given."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from opebench.core import checks
from opebench.core.continuous import ContinuousLog, Point, Uniform, densities
from opebench.core.errors import InputError
from opebench.core.policy import Target
from opebench.io.builder import LoggedData
from opebench.policies.saved import TrainedPolicy
from opebench.targets.arrays import Choices, LoggedProbs
from opebench.targets.functions import is_model, target_title
from opebench.targets.names import always_label
from opebench.targets.resolve import Given, with_targets


def always_number(target: Any) -> float | None:
    """Return the NUMBER of ``always:NUMBER``, or None for any other target."""
    if (label := always_label(target)) is None:
        return None
    try:
        number = float(label)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(
            f"the actions are continuous, so {target} needs a number, as in always:9.5"
        )
    return number


@with_targets.register(ContinuousLog)
def _with_numbers(log: ContinuousLog, data: LoggedData, given: Given) -> LoggedData:
    made = {name: _target(name, each, log, given) for name, each in given.targets.items()}
    for name, target in (targets := made | data.targets).items():
        if isinstance(policy := target.policy, Point) and log.is_outside(policy.action).all():
            raise InputError(
                f"{target_title(name)} is outside the logged range in every row. The log's actions "
                f"are {log.extent}, and it says nothing of others"
            )
    return replace(data, targets=targets)


def _target(name: str, target: Any, log: ContinuousLog, given: Given) -> Target:
    if (number := always_number(target)) is not None:
        return Target(Point(np.full(log.n, number)))
    if isinstance(target, str) and target.strip().lower() == "uniform":
        return Target(Uniform(log))
    if isinstance(target, str | TrainedPolicy):
        raise InputError(
            f"{target_title(name)} does not serve continuous actions. Give always:NUMBER, uniform, "
            "a column of numbers (--target-action), or in Python a function or a fitted regressor"
        )
    if isinstance(target, LoggedProbs):
        return Target(prob=densities(name, target.probs, log.n))
    if isinstance(target, Choices):
        target = target.actions
    elif is_model(target) or callable(target):
        target = given.rows.apply(name, target, log.context)
    return Target(Point(checks.numbers(name, target, log.n)))
