"""Testing propensities against the shares in which the actions were taken.

Over any set of contexts, the sum of 1/β over one action's rows should be the number of rows. Only
an excess is proof, since a shortfall may be an action that was not on offer. Half of the log finds
the sets that seem to have an excess, and the other half tests them all at once.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from opebench.core.log import Log
from opebench.models.variables import Variable

THRESHOLD = 5.3
"""The halves test each other's suspicions, which can inflate a z-score by up to √2."""
MAX_ROWS, MAX_ROWS_FOR_PAIRS, MAX_PAIRED_COLUMNS = 100_000, 10_000, 12
MAX_PAIRED_LEVELS = 100
SEED = 0x5A1F_C0DE
"""A simulated log may have drawn a column with a common seed, which the halves would then copy."""
MAX_TABLE = 2**21


class Excess(NamedTuple):
    """An action that was taken more often than its propensities allow."""

    action: str
    times: float
    variables: tuple[Variable, ...]
    where: str
    """The rows in which it was, as in " where task is 'easy'". It is empty for the whole log."""

    def __str__(self) -> str:
        rate = f"{self.times:.3g} times as often as the propensities imply"
        return f"action {self.action!r} was taken {rate}{self.where}"


def find_excess(
    log: Log, propensity: np.ndarray, variables: Sequence[Variable], tolerance: float
) -> Excess | None:
    """Look for an excess in the whole log, then within each column, then within pairs of them.

    Args:
        tolerance: The relative excess below which even a certain one does not count.
    """
    rng = np.random.default_rng(SEED)
    half = rng.integers(2, size=log.n)
    half = half if log.group is None else half[log.group]
    rows = rng.permutation(log.n)[:MAX_ROWS]
    contexts, action, inverse = log.context_index[rows], log.action[rows], 1 / propensity[rows]
    own = np.ones(len(rows)) if log.weight is None else log.weight[rows]
    unit, half = rows if log.group is None else log.group[rows], half[rows]

    for tier in _partitions(variables, contexts):
        found = []
        for used, cell in tier:
            some = slice(len(cell))
            data = cell, action[some], inverse[some], own[some], half[some], unit[some]
            if (z := _z_score(*data, log.n_actions, tolerance)) > THRESHOLD:
                found.append((z, used, cell))
        if found:
            _, used, cell = max(found, key=lambda each: each[0])
            some = slice(len(cell))
            place, taken, times = _worst(
                cell, action[some], inverse[some], own[some], log.n_actions
            )
            where = " and ".join(each.describe(contexts[some][cell == place]) for each in used)
            return Excess(str(log.actions[taken]), times, used, f" where {where}" if used else "")
    return None


type Partition = tuple[tuple[Variable, ...], np.ndarray]


def _partitions(
    variables: Sequence[Variable], contexts: np.ndarray
) -> Iterator[Iterator[Partition]]:
    """Yield three tiers of ways to put the rows into cells. A pair's cover only the first rows."""

    def singles() -> Iterator[Partition]:
        for variable in variables:
            if variable.is_numeric:
                yield (variable,), variable.bins(contexts, 8)
            if variable.codes is not None:
                yield (variable,), variable.codes[contexts]

    def pairs() -> Iterator[Partition]:
        some = contexts[:MAX_ROWS_FOR_PAIRS]
        coarse = [(each, x) for each in variables[:MAX_PAIRED_COLUMNS] for x in _cells(each, some)]
        for (first, one), (second, other) in combinations(coarse, 2):
            if first is not second:
                yield (first, second), one * (other.max() + 1) + other

    yield from (iter([((), np.zeros(len(contexts), np.intp))]), singles(), pairs())


def _cells(variable: Variable, contexts: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the coarse ways to divide the rows by one column."""
    if variable.is_numeric and not 0 < variable.n_levels <= 4:
        yield variable.bins(contexts, 4)
    if variable.codes is not None and variable.n_levels <= MAX_PAIRED_LEVELS:
        yield variable.codes[contexts].clip(max=MAX_PAIRED_LEVELS)


def _z_score(
    cell: np.ndarray,
    action: np.ndarray,
    inverse: np.ndarray,
    own: np.ndarray,
    half: np.ndarray,
    unit: np.ndarray,
    n_actions: int,
    tolerance: float,
) -> float:
    if 2 * (cell.max() + 1) * n_actions > MAX_TABLE:
        return 0.0
    cell = 2 * cell + half
    size, total, error = _tables(cell, action, inverse, own, (cell.max() | 1) + 1, n_actions)
    # Each half's suspicions weigh the other half's rows.
    suspicion = (np.maximum(total - size - error, 0) / error**2)[np.arange(len(size)) ^ 1]
    expected, observed = float(suspicion.sum(axis=1) @ size[:, 0]), float((suspicion * total).sum())
    if observed <= (1 + tolerance) * expected:
        return 0.0
    terms = own * (suspicion[cell, action] * inverse - suspicion.sum(axis=1)[cell])
    return float(terms.sum() / np.linalg.norm(np.bincount(unit, terms)))


def _tables(
    cell: np.ndarray,
    action: np.ndarray,
    inverse: np.ndarray,
    own: np.ndarray,
    cells: int,
    n_actions: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each cell's rows, and for each cell and action Σ 1/β with about its standard error.

    Rows count by their ``own`` weights.
    """
    key = cell * n_actions + action
    rows, size, least = (np.bincount(cell, x, cells)[:, None] for x in (None, own, own**2))
    total, squares = (
        np.bincount(key, each, cells * n_actions).reshape(cells, n_actions)
        for each in (own * inverse, (own * inverse) ** 2)
    )
    return size, total, np.sqrt(np.maximum(squares - total**2 / (rows + 1), least + 1))


def _worst(
    cell: np.ndarray, action: np.ndarray, inverse: np.ndarray, own: np.ndarray, n_actions: int
) -> tuple[int, int, float]:
    size, total, error = _tables(cell, action, inverse, own, cell.max() + 1, n_actions)
    place, taken = divmod(int(((total - size) / error).argmax()), n_actions)
    return place, taken, float(total[place, taken] / size[place, 0])
