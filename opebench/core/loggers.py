"""A log that several logging policies made."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from opebench.core import checks, log_fields
from opebench.core.actions import from_table
from opebench.core.errors import InputError
from opebench.core.log import Log

ROUNDING = 0.01
"""How far a row's propensity may lie from its own logger's probability, relative to it."""


class PooledLog(Log):
    """A pooled log holds the rows of several logging policies, which are called its loggers.

    `evaluate` makes one of any `Log` that has a ``logger``. Make it yourself to say what the other
    loggers would have done in each row, by one of the last three arguments. Without them, that is
    estimated.

    Args:
        logger: A label a row, of the logger that made it.
        arguments: Those of `Log`, in which ``propensity`` is that of the row's own logger.
        logger_probs: Each logger's probability of each row's logged action, as a DataFrame or a
            dict by the loggers' labels, or as a (rows, loggers) array in their sorted order.
        mixture: The mean of those probabilities in each row, weighted by the loggers' rows.
        mixture_probs: That mean for every action, as a (contexts, actions) array or a function
            from indices of contexts to their rows of that array. It becomes ``logging_probs``.
    """

    kind: ClassVar[str] = "several loggers"
    by_row: ClassVar[tuple[str, ...]] = (*Log.by_row, "logger_probs", "mixture")

    logger: pd.Categorical
    logger_probs: np.ndarray | None = None
    mixture: np.ndarray | None = None

    def __init__(
        self,
        *,
        logger: Any,
        logger_probs: Any = None,
        mixture: Any = None,
        mixture_probs: Any = None,
        **arguments: Any,
    ) -> None:
        if logger is None:
            raise InputError("a PooledLog needs the logger of each row")
        super().__init__(logger=logger, **arguments)
        if mixture_probs is not None and not callable(mixture_probs):
            mixture_probs = self.table("mixture_probs", mixture_probs)
        if mixture is None and mixture_probs is not None:
            mixture = self.at_logged(from_table(mixture_probs))
        known: dict[str, Any] = {"logging_probs": mixture_probs}
        if mixture is not None:
            known["mixture"] = log_fields.propensities(mixture, self.n)
        if logger_probs is not None:
            known["logger_probs"] = probs = self._by_logger(logger_probs)
            known["propensity"] = self._own(probs[np.arange(self.n), self.logger.codes])
        elif mixture is not None and self.propensity is None:
            raise InputError("with the mixture, give each row's own propensity too")
        vars(self).update(vars(self._with(**known)))

    @classmethod
    def of(cls, log: Log) -> Self:
        """Return the same rows as a pooled log. The log must have a ``logger``."""
        pooled = object.__new__(cls)
        pooled.__setstate__(log.__getstate__() | {"logging_probs": None})
        return pooled

    @cached_property
    def shares(self) -> np.ndarray:
        """Each logger's share of the rows, by the rows' weights."""
        return np.bincount(self.logger.codes, self.weight, len(self.logger.categories)) / self.n

    @property
    def size(self) -> str:
        return f"{super().size}, from {np.count_nonzero(self.shares):,} loggers"

    def contents(self) -> list[Any]:
        return [*super().contents(), self.logger_probs, self.mixture]

    def _by_logger(self, given: Any) -> np.ndarray:
        labels = [str(each) for each in self.logger.categories]
        if not isinstance(given, pd.DataFrame | Mapping):
            if np.shape(given) != (shape := (self.n, len(labels))):
                raise InputError(f"logger_probs has shape {np.shape(given)}, but needs {shape}")
            given = dict(zip(labels, np.transpose(given), strict=True))
        columns = {str(label): values for label, values in given.items()}
        if absent := [label for label in labels if label not in columns]:
            raise InputError(f"logger_probs has no column for the logger {absent[0]!r}")
        return np.column_stack(
            [checks.probabilities(f"logger {x}'s probability", columns[x], self.n) for x in labels]
        )

    def _own(self, own: np.ndarray) -> np.ndarray:
        """Return each row's propensity, which must be its own logger's probability."""
        if (given := self.propensity) is None:
            return log_fields.propensities(own, self.n)
        checks.refuse(
            "propensity",
            (np.abs(own - given) > ROUNDING * given + 5e-4) | (own == 0),
            lambda row: (
                f"it is {given[row]:g}, but the row's own logger, {self.logger[row]}, gives the "
                f"action the probability {own[row]:g}"
            ),
        )
        return given
