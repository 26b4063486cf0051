"""Finding rows that are not independent: those of one id, and those that are near in the file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtri

from opebench.core.log import Log
from opebench.models.variables import Variable

MIN_IDS = 30
PERIODS = (2, 12)
"""The rows are cut into this many runs to test for drift."""


class Ids(NamedTuple):
    """A context column of ids, such as users, whose rows are correlated."""

    variable: Variable
    group: np.ndarray
    """Each row's id, numbered from 0."""
    fixes_action: bool
    """Whether the rows of an id have the same action."""


def correlated_ids(log: Log, variables: Sequence[Variable]) -> Iterator[Ids]:
    """Yield the columns of many small levels that differ by more than chance and a smooth trend."""
    for variable in variables:
        if variable.codes is None or variable.codes.max() < MIN_IDS:
            continue
        group = pd.factorize(variable.codes[log.context_index])[0]
        bins = variable.bins(log.context_index, 12) if variable.is_numeric else 0 * group
        count, usual = group.max() + 1, log.action == np.bincount(log.action).argmax()
        if count > log.n / 1.2:
            continue
        share, z = _between_groups(usual.astype(float), group, bins)
        if share > 0.9 and z > 4 and _between_groups(usual.astype(float), bins, 0 * bins)[0] < 0.5:
            yield Ids(variable, group, fixes_action=True)
        elif count**2 >= log.n and _between_groups(log.reward, group, bins)[1] > 3:
            yield Ids(variable, group, fixes_action=False)


def _between_groups(values: np.ndarray, group: np.ndarray, bins: np.ndarray) -> tuple[float, float]:
    """Return the share of the variance within bins that lies between groups, and its z-score."""
    centred = values - (np.bincount(bins, values) / np.maximum(np.bincount(bins), 1))[bins]
    sizes, own = np.bincount(group), np.bincount(group, centred**2)
    products = np.bincount(group, centred) ** 2 - own  # over each group's pairs of rows
    if not products.any():
        return 0.0, 0.0
    spread = np.sqrt(2 * (own**2 - np.bincount(group, centred**4)).sum())
    return products.sum() / (own @ (sizes - 1)), products.sum() / (spread + 1e-300)


@dataclass(frozen=True)
class Order:
    """What the order of a log's rows shows. It is taken to be time, unless the file was sorted."""

    log: Log

    @property
    def drifts(self) -> bool:
        """Whether logging changes along the rows, clearly enough to need adjusting for."""
        if self.is_sorted_by_action or self._is_sorted_by_outcome:
            return False
        usual = np.argsort(-np.bincount(self._action))[:4]
        action = max(drift(self._action == each) for each in usual)
        return action > 3.5 or (action > 1.5 and self.reward_drifts)

    @cached_property
    def reward_drifts(self) -> bool:
        return drift(self.log.reward[self._rows]) > 3.5

    @cached_property
    def is_sorted_by_action(self) -> bool:
        """Whether the actions come in long runs. That may also be a switch from one to the next."""
        return _is_sorted(self._action) and not self._is_sorted_by_outcome

    def drift_within_actions(self, residual: np.ndarray) -> float:
        """Return the largest z-score of drift in the residuals, along one action's rows."""
        usual = np.argsort(-np.bincount(self._action))[:8]
        return max(drift(residual[self._rows][self._action == each]) for each in usual)

    @cached_property
    def _is_sorted_by_outcome(self) -> bool:
        outcomes = (self.log.reward, self.log.propensity)
        return any(each is not None and _is_sorted(each[self._rows]) for each in outcomes)

    @cached_property
    def _action(self) -> np.ndarray:
        return self.log.action.take(self._rows)

    @cached_property
    def _rows(self) -> np.ndarray:
        """Each group's first row."""
        group = self.log.group
        return (
            np.arange(self.log.n)
            if group is None
            else np.flatnonzero(~pd.Series(group).duplicated())
        )


def drift(values: np.ndarray) -> float:
    """Return a z-score against the hypothesis that the values' mean is the same throughout."""
    if len(values) < 50 or np.ptp(values.astype(float)) == 0:
        return 0.0
    centred, place = values - values.mean(), (np.arange(len(values)) + 0.5) / len(values)
    tests = [((centred @ (place - 0.5)) ** 2 * 12 / len(values), 1)]
    for count in PERIODS:
        run = (place * count).astype(np.intp)
        tests.append(((np.bincount(run, centred) ** 2 / np.bincount(run)).sum(), count - 1))
    return float(-ndtri(min(chdtrc(freedom, x / centred.var()) for x, freedom in tests) / 2))


def _is_sorted(values: np.ndarray) -> bool:
    """Say whether the values rise, or fall, far less often than they would in a random order."""
    shares = pd.Series(values).value_counts(normalize=True).to_numpy()
    by_chance, steps = len(values) * (1 - shares @ shares) / 2, np.diff(values)
    return bool(by_chance > 5 and min((steps > 0).sum(), (steps < 0).sum()) < 0.1 * by_chance)
