"""Targets on a candidate log that are given as one value for each row of the user's table."""

from typing import Any

import numpy as np
import pandas as pd

from opebench.core.candidates import FALSE, MISSING, TRUE, CandidateLog, flags
from opebench.core.policy import Target
from opebench.io.labels import plain

_SEVERAL_ITEMS = (
    "it names two items. Name one, or mark its row with 1. Probabilities go in --target-prob"
)


def from_probabilities(log: CandidateLog, field: str, values: Any) -> Target:
    """Make the target that has these probabilities, of every candidate or of the chosen ones."""
    own, probs = log.probabilities(field, values)
    return Target(prob=own) if probs is None else log.target(probs)


def from_choices(log: CandidateLog, field: str, values: Any) -> Target:
    """Make the deterministic target that marks one candidate of each decision, or names its item.

    A label may stand in every row of its decision, or in only some.
    """
    sets = log.sets
    codes, labels = pd.factorize(log.by_candidate(field, values))
    labels = pd.Index(np.asarray(labels))
    named = sets.max(codes)
    differs = (codes >= 0) & (codes != sets.spread(named))
    item = np.append(find_items(labels, sets.labels), -1)[named]
    marked = sets.item == sets.spread(item)
    if 0 < len(labels) <= 4 and {str(each).strip().lower() for each in labels} <= TRUE | FALSE:
        flagged = flags(field, values, sets.n_rows)[sets.source_row]
        if differs.any() or not marked.any() or np.all(sets.sum(flagged) == 1):
            log.one_of_each(field, flagged)
            return log.target(flagged.astype(np.float32))
    log.refuse(field, differs, _SEVERAL_ITEMS)
    log.refuse(field, sets.spread(named < 0), MISSING)
    log.refuse(
        field,
        sets.spread(~sets.max(marked)),
        lambda row: f"{str(labels[named[sets.owner[row]]])!r} is not among the candidates",
    )
    return log.target(marked.astype(np.float32))


def find_items(labels: pd.Index, items: pd.Index) -> np.ndarray:
    """Return the place of each label among the items, or -1. Its type does not count: 3.0 is 3."""
    if items.dtype.kind in "iuf":
        numbers = pd.Series(labels.astype(str)).replace({"True": "1", "False": "0"})
        return items.get_indexer(pd.Index(pd.to_numeric(numbers, errors="coerce")))
    items = items.astype(str)
    places = items.get_indexer(labels.astype(str))
    if (places < 0).any():
        spellings = pd.Series(np.arange(len(items)), items.map(plain)).groupby(level=0).first()
        loose = spellings.reindex(labels.astype(str).map(plain), fill_value=-1).to_numpy()
        places = np.where(places < 0, loose, places)
    return places
