"""Allowing for a logging policy that may have learned, in a log that is not said to be adaptive."""

from dataclasses import replace

import numpy as np

from opebench.core.adaptive import time_order
from opebench.core.log import Log
from opebench.estimators.adaptive import WIDENING
from opebench.estimators.limits import Limits
from opebench.verdicts.dependence import Order

NOTE = (
    f"The actions' shares change along the log, as a bandit's do, so the intervals are "
    f"{WIDENING:.0%} wider. If the logging policy learned from earlier rows, give --adaptive."
)


def allowing_for_learning(limits: Limits, log: Log) -> Limits:
    """Widen the intervals of a plain log if the actions' shares change along it.

    A bandit stops playing an action when it has been unlucky, which the usual intervals ignore.
    """
    if type(log) is not Log:
        return limits
    order = Order(log if log.time is None else log.take(time_order(log)))
    switches = np.count_nonzero(np.diff(order.log.action))
    # A file that is sorted by action has long runs too, but only one for each.
    if not (order.drifts or (order.is_sorted_by_action and switches > log.n_actions)):
        return limits
    return replace(limits, widening=limits.widening * (1 + WIDENING), notes=[*limits.notes, NOTE])
