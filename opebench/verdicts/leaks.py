"""Finding a context column that was recorded after the action, and gives the reward away."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from opebench.core.log import Log
from opebench.models.variables import Variable

MAX_ROWS = 25_000
MIN_EVENTS = 10
CERTAIN, SUSPICIOUS = 0.88, 0.5
"""The shares of the reward's variance at which a column stops the verdict, and draws a warning."""


def explained_shares(log: Log, variables: Sequence[Variable]) -> dict[str, float]:
    """Return how well each column alone predicts the reward, whatever the action, from 0 to 1.

    If it does, rows that are neighbours in the column's order have like rewards (von Neumann 1941).
    """
    rows = _balanced_rows(log)
    reward, contexts = pd.Series(log.reward[rows]), log.context_index[rows]
    counts, outcomes = reward.value_counts(), []
    if counts.iloc[0] > len(rows) / 5 and len(rows) - counts.iloc[0] >= MIN_EVENTS:
        outcomes.append((np.array(reward == counts.index[0], float), 1))
    if len(counts) > 2 and len(rows) - counts.iloc[0] >= 5 * MIN_EVENTS:
        # An amount may well follow last month's closely, so only a near copy of one counts.
        outcomes.append((reward.rank().to_numpy(), 25))

    def share(variable: Variable) -> float:
        order = np.argsort(variable.values[contexts])  # ties stay in an order that is random
        left = (
            np.mean(np.diff(y[order]) ** 2) / (2 * y.var()) * strictness
            for y, strictness in outcomes
        )
        return float(1 - min(left, default=1))

    return {variable.name: share(variable) for variable in variables}


def gates(log: Log, variables: Sequence[Variable]) -> list[str]:
    """Name the columns of which one value rules every reward out, and goes with the action.

    A step on the way to the reward is like that, as a visit is to a purchase.
    """
    rows = _balanced_rows(log)
    earned = log.reward[rows] != pd.Series(log.reward[rows]).mode().iloc[0]
    usual = log.action[rows] == np.bincount(log.action).argmax()

    def is_gate(values: np.ndarray) -> bool:
        closed = np.isnan(values) if np.isnan(values).any() else values == values.min()
        if earned[closed].any() or closed.sum() * earned.mean() < 3 * MIN_EVENTS:
            return False
        return bool(usual.std() and abs(np.corrcoef(closed, usual)[0, 1]) * len(rows) ** 0.5 > 4)

    def splits(variable: Variable) -> list[np.ndarray]:
        values = variable.values[log.context_index[rows]]
        return [values, -values] if len(np.unique(values[:200])) == 2 else [values]

    return [each.name for each in variables if any(map(is_gate, splits(each)))]


def _balanced_rows(log: Log) -> np.ndarray:
    """Return rows in random order: one of each group, and the commonest action in at most half."""
    rows = np.random.default_rng(0).permutation(log.n)
    if log.group is not None:
        rows = rows[~pd.Series(log.group[rows]).duplicated().to_numpy()]
    usual = log.action[rows] == np.bincount(log.action).argmax()
    most = np.clip((~usual).sum(), 500, MAX_ROWS)
    return rows.compress(np.where(usual, usual.cumsum() <= most, (~usual).cumsum() <= MAX_ROWS))
