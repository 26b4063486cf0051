"""Logs whose actions are numbers, such as prices and doses, and the policies that go with them."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from opebench.core import checks
from opebench.core.actions import ActionFn, Actions
from opebench.core.amounts import amount
from opebench.core.blocks import Index, read_only
from opebench.core.errors import InputError
from opebench.core.log import Log

MIN_DISTINCT = 12
"""Actions that recur, and take no more values than this, are not continuous."""
MAX_ATOMS = 8
SLACK = 10
"""A target may lie as far beyond the last action as that lies beyond this many others."""
NODES = 8
"""The number of actions in each context over which a density's expectation is summed."""


class ContinuousLog(Log):
    """A continuous log holds rows whose action is a number, such as a price or a dose.

    Args:
        action: The number that the logging policy chose in each row.
        reward: Any finite number a row.
        context: A (rows, features) array or a DataFrame, as for `Log`.
        propensity: The logging policy's density at each row's action, which may be above 1.
        group, weight, segment, time, minimize: As for `Log`.

    Attributes:
        bounds: The lowest and the highest action, each moved out by half of ``spacing``.
        reach: The range of a target's actions on which the log has something to say. It is a little
            wider, since no logged action is exactly at the end of the logging policy's range.
        spacing: The usual gap between neighbouring actions, which shows any rounding.
        atoms: The numbers that were taken far more often than their neighbours, such as a default
            or a limit at which the policy was clipped. They have a probability, and no density.
    """

    kind: ClassVar[str] = "continuous actions"
    lacks: ClassVar[frozenset[str]] = frozenset({"catalogue", "embedding", "clusters"})

    def __init__(
        self,
        *,
        action: Any,
        reward: Any,
        context: Any = None,
        propensity: Any = None,
        group: Any = None,
        weight: Any = None,
        segment: Any = None,
        time: Any = None,
        minimize: bool = False,
    ) -> None:
        numbers = checks.numbers("action", action, n := len(checks.column("action", action)))
        rows = Log(
            action=np.zeros(n, np.intp),
            reward=reward,
            context=context,
            group=group,
            weight=weight,
            segment=segment,
            time=time,
            minimize=minimize,
        )
        distinct, counts = np.unique(numbers, return_counts=True)
        if len(distinct) <= min(MIN_DISTINCT, max(1, n // 4)):
            raise InputError(
                f"the actions are not continuous: their number of distinct values is only "
                f"{len(distinct)}. Leave out --continuous, and give probabilities as propensities"
            )
        if propensity is not None:
            propensity = densities("propensity", propensity, n)
            checks.refuse(
                "propensity",
                propensity < 1e-100,
                lambda _: (
                    "the density is 0, yet the action was taken. "
                    "If it was rounded, export more decimals"
                ),
            )
        self.spacing = float(np.median(np.diff(distinct)))
        self.bounds = float(distinct[0] - self.spacing / 2), float(distinct[-1] + self.spacing / 2)
        self.atoms = _atoms(distinct, counts)
        ends = np.sort(numbers)[[0, min(SLACK, n - 1), max(n - 1 - SLACK, 0), -1]]
        slack = np.diff(ends)[[0, 2]].clip(self.spacing / 2, np.ptp(ends) / 10)
        self.reach = float(ends[0] - slack[0]), float(ends[-1] + slack[1])
        own = {"action": numbers, "propensity": propensity, "actions": pd.Index(["NUMBER"])}
        self.__setstate__(rows.__getstate__() | own)

    def __repr__(self) -> str:
        return f"ContinuousLog({self.size}, {self.context.shape[1]} features)"

    @property
    def size(self) -> str:
        groups = "" if self.group is None else f" in {int(self.group.max()) + 1:,} groups"
        return f"{self.n:,} rows{groups} with actions {self.extent}"

    @property
    def extent(self) -> str:
        """The logged range in words, as in "from 0.5 to 20"."""
        return f"from {amount(self.action.min())} to {amount(self.action.max())}"

    def at_logged(self, table: ActionFn) -> np.ndarray:
        return table(self.context_index, self.action[:, None])[:, 0].astype(np.float64)

    def is_atom(self, actions: np.ndarray) -> np.ndarray:
        """Say which of some actions, of any shape, are among the atoms."""
        return np.isin(actions, self.atoms)

    def is_outside(self, actions: np.ndarray) -> np.ndarray:
        """Say which of some actions are too far beyond the logged ones to be within their range."""
        return np.asarray((actions < self.reach[0]) | (actions > self.reach[1]))

    def labelled(self, action: np.ndarray, labels: pd.Index) -> Log:
        """Return the same rows as a log of single actions, given an index of a label for each."""
        log = object.__new__(Log)
        changes = {"action": action, "actions": labels, "propensity": None}
        log.__setstate__(self.__getstate__() | changes)
        return log


def densities(field: str, values: Any, rows: int) -> np.ndarray:
    """Return one density a row."""
    array = checks.numbers(field, values, rows)
    checks.refuse(field, array < 0, lambda row: f"{array[row]:g} is negative, so not a density")
    return array


def _atoms(distinct: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the values that fill a hundredth of the log, and are far commoner than the next."""
    usual = pd.Series(counts).rolling(9, min_periods=1, center=True).median().to_numpy()
    found = np.flatnonzero(counts >= np.maximum(5 * usual, max(10, counts.sum() / 100)))
    return np.sort(distinct[found[np.argsort(-counts[found])[:MAX_ATOMS]]])


@dataclass(frozen=True, eq=False)
class Point:
    """The policy that takes the number ``action[i]`` in context ``i``."""

    action: np.ndarray

    def prob(self, contexts: Index, actions: Actions | None = None, /) -> np.ndarray:
        return np.asarray(self.action[contexts, None] == actions, np.float64)

    def support(self, contexts: Index, /) -> tuple[Actions, np.ndarray]:
        chosen = read_only(self.action[contexts, None])
        return chosen, np.ones(chosen.shape)


@dataclass(frozen=True, eq=False)
class Uniform:
    """The policy whose density is the same over the whole logged range."""

    log: ContinuousLog

    def prob(self, contexts: Index, actions: Actions | None = None, /) -> np.ndarray:
        assert actions is not None
        return np.asarray(~self.log.is_atom(actions) / np.ptp(self.log.bounds))

    def support(self, contexts: Index, /) -> tuple[Actions, np.ndarray]:
        low, high = self.log.bounds
        levels = node_levels(contexts, self.log.n_contexts)
        return low + (high - low) * levels, np.full(levels.shape, 1 / NODES)


def node_levels(contexts: Index, count: int) -> np.ndarray:
    """Return (contexts, nodes) levels from 0 to 1, evenly spaced for each of ``count`` contexts.

    Each context's are shifted by a multiple of the golden ratio, so that the errors of their
    quadratures cancel.
    """
    ids = np.arange(*contexts.indices(count)) if isinstance(contexts, slice) else contexts
    shift = (0.5 + ids[:, None] * (5**0.5 - 1) / 2) % 1
    return np.asarray((np.arange(NODES) + shift) / NODES)
