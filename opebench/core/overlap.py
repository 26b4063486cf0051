"""Finding the rows of a log that trained a policy, even in a file that has changed since."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtr

from opebench.core.log import Log

SIGNIFICANCE = 1e-4
DISTINCTIVE = 0.02
"""Rows identify themselves if no more than this share of the training rows have a twin."""


@dataclass(frozen=True)
class Overlap:
    """What a log shares with a policy's training rows."""

    count: int
    """About how many of the log's rows trained the policy."""
    fresh: np.ndarray
    """The rows that are known not to have."""


def row_fingerprints(
    log: Log, columns: Collection[str] | None = None, with_action: bool = True
) -> np.ndarray:
    """Hash each row's action, reward and context to a 64-bit number.

    The order of the columns, their names and the types that they were read as do not count.

    Args:
        columns: The names of the context columns to use. By default, all of them.
        with_action: Whether the actions' labels count.
    """
    context = np.zeros(log.n_contexts, np.uint64)
    for name, values in pd.DataFrame(log.context).items():
        if columns is None or str(name) in columns:
            context += _hashes(values)
    taken, place = np.unique(log.action, return_inverse=True)  # a catalogue may be far larger
    action = _hashes(log.actions[taken].to_series())[place] if with_action else np.uint64(0)
    parts = context[log.context_index] + 3 * action + 5 * _hashes(pd.Series(log.reward))
    return pd.util.hash_array(parts)


def find_overlap(training: np.ndarray, rows: np.ndarray) -> Overlap | None:
    """Compare a log's fingerprints with those of a policy's training rows.

    Where rows are distinctive, a match is a training row. Where the same few kinds of row recur,
    any two logs match, but only related ones have closer counts of each kind than chance allows.
    """
    kinds, distinct = pd.factorize(np.concatenate([training, rows]))
    trained, kind = np.split(kinds, [len(training)])
    old, new = (np.bincount(each, minlength=len(distinct)) for each in (trained, kind))
    twins, matches = (old[trained] > 1).mean(), old[kind] > 0
    if twins <= DISTINCTIVE and matches.sum() > _most_by_chance(twins * len(rows)):
        return Overlap(int(matches.sum()), np.flatnonzero(~matches))
    if not _counts_agree(old, new):
        return None
    shared = int(np.minimum(old, new).sum())
    if shared < len(training):  # some training rows are gone, so the new ones cannot be told apart
        return Overlap(shared, np.zeros(0, np.intp))
    earlier = pd.Series(kind).groupby(kind).cumcount().to_numpy()
    return Overlap(shared, np.flatnonzero(earlier >= old[kind]))


def _most_by_chance(expected: float) -> float:
    return 3 * expected + 5 * math.sqrt(expected) + 3


def _counts_agree(old: np.ndarray, new: np.ndarray) -> bool:
    """Pearson's test of two samples, read in its lower tail."""
    total, share = old + new, new.sum() / (old.sum() + new.sum())
    recurs = total > 1
    if recurs.sum() < 2:
        return False
    statistic = ((new - share * total) ** 2 / (total * share * (1 - share)))[recurs].sum()
    return bool(chdtr(recurs.sum() - 1, statistic) < SIGNIFICANCE)


def _hashes(values: pd.Series[Any]) -> np.ndarray:
    """Numbers count to single precision, which survives a file's being saved again."""
    if values.dtype.kind in "biuf":
        return pd.util.hash_array(values.to_numpy(np.float32, na_value=np.nan) + np.float32(0))
    codes, labels = pd.factorize(values, use_na_sentinel=False)
    text = pd.Series(labels.astype(str), dtype=object).fillna("nan")
    numbers = pd.to_numeric(text.replace({"True": "1", "False": "0"}), errors="coerce")
    as_number = numbers.notna().to_numpy() | np.asarray(labels.isna())
    hashes: np.ndarray = np.where(as_number, _hashes(numbers), pd.util.hash_array(text.to_numpy()))
    return hashes.take(codes)
