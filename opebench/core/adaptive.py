"""A log whose logging policy learned as it went."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from opebench.core.blocks import Table, read_only
from opebench.core.errors import InputError
from opebench.core.log import Log


class AdaptiveLog(Log):
    """An adaptive log holds the rows of a logging policy that learned from its earlier rows.

    They happened in the order of ``time``, or else in the order in which they are given.
    ``evaluate(log, adaptive=True)`` makes one of any `Log`. It has a context for each row, since
    the policy changes between them.

    Args:
        arguments: Those of `Log`. ``propensity`` and ``logging_probs`` are each row's at its time.
        past_policies: For ``zhan-contextual``, what the policy would have done in every row's
            context, at up to a few dozen moments. Each key is the number of rows before such a
            moment, of which one is 0. Its value is a (rows, actions) array, or a function from
            indices of rows to their part of that array.
    """

    kind: ClassVar[str] = "a logging policy that learned"

    past_policies: Mapping[int, Table] | None = None

    def __init__(self, *, past_policies: Mapping[int, Any] | None = None, **arguments: Any) -> None:
        super().__init__(**arguments)
        log = self.of(self)
        if past_policies is not None:
            if min(past_policies, default=1) != 0 or max(past_policies) >= self.n:
                raise InputError(f"past_policies needs keys from 0 to at most {self.n - 1:,}")
            tables = {
                int(start): each if callable(each) else log.table("past_policies", each)
                for start, each in sorted(past_policies.items())
            }
            log = log._with(past_policies=tables)
        vars(self).update(vars(log))

    @classmethod
    def of(cls, log: Log) -> Self:
        """Return the same rows as an adaptive log."""
        if log.logger is not None:
            raise InputError(
                "an adaptive log takes no logger: each row's own propensity says all that counts"
            )
        adaptive = object.__new__(cls)
        adaptive.__setstate__(log.per_row().__getstate__())
        return adaptive

    @cached_property
    def order(self) -> np.ndarray:
        """The indices of the rows, from the earliest to the latest."""
        return read_only(time_order(self))

    @cached_property
    def step(self) -> np.ndarray:
        """The number of rows that came before each row."""
        step = np.empty(self.n, np.intp)
        step[self.order] = np.arange(self.n)
        return read_only(step)

    def take(self, rows: np.ndarray) -> Self:
        return super().take(rows)._with(past_policies=None)

    def contents(self) -> list[Any]:
        return [*super().contents(), self.kind, list(self.past_policies or ())]


def time_order(log: Log) -> np.ndarray:
    """Return the indices of a log's rows by their time. Rows of the same time keep their order."""
    return np.arange(log.n) if log.time is None else np.argsort(log.time, kind="stable")
