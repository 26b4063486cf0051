"""Policies that make whole lists from scores."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from opebench.core import checks, plackett_luce
from opebench.core.actions import Actions, pick
from opebench.core.blocks import Index, blocks, read_only
from opebench.core.errors import InputError
from opebench.core.frames import as_pandas
from opebench.core.policy import Deterministic, Target
from opebench.core.rankings import RankingLog, View

DOUBLE_CELLS, KEPT_CELLS = 2**24, 2**27
"""Marginals are kept in double precision up to the first size, and in single up to the second."""


class PlackettLuce:
    """A ranker that fills each slot from the remaining items, by a softmax of their scores.

    Its probabilities are exact, both marginal and given the slots above. So it serves as a target
    or as the logging policy of a `RankingLog` under every click model (Plackett 1975; Luce 1959).

    Args:
        scores: A (lists, items) array, or a DataFrame with a column for each item. It may instead
            have a row for each row of the log, or be one score an item. NaN or -inf marks an item
            that is not on offer.
        temperature: The scores are divided by it. At 0, the ranker sorts the items by score.
    """

    def __init__(self, scores: Any, temperature: float = 1.0) -> None:
        if not 0 <= temperature < np.inf:
            raise InputError(f"the temperature must be 0 or more, but is {temperature}")
        scores = scores.to_frame().T if isinstance(scores, pd.Series) else as_pandas(scores)
        self.labels = scores.columns if isinstance(scores, pd.DataFrame) else None
        try:
            logits = np.array(scores, float, ndmin=2) / (temperature or 1)
        except (TypeError, ValueError) as error:
            raise InputError(f"scores must be rows of numbers: {error}") from None
        if logits.ndim != 2 or not logits.size:
            raise InputError(f"scores must be lists × items, but have shape {logits.shape}")
        checks.refuse("scores", np.isposinf(logits).any(axis=1), lambda _: "a score is infinite")
        logits[np.isnan(logits)] = -np.inf
        self.logits, self.sorts = read_only(logits), temperature == 0
        self._marginals: dict[int, np.ndarray] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_marginals": {}}

    def draw(self, contexts: Index, slots: int, rng: np.random.Generator) -> np.ndarray:
        """Draw a list for some rows of the scores, as (lists, slots) columns padded with -1."""
        scores = self.logits[contexts]
        if self.sorts:
            return plackett_luce.sort(scores, slots)
        parts = [plackett_luce.draw(scores[x], slots, rng) for x in blocks(*scores.shape)]
        return np.concatenate(parts)

    def marginals(self, contexts: np.ndarray, slot: np.ndarray, slots: int) -> np.ndarray:
        """Return every item's probability in each pair of a row of the scores and a slot."""
        if (cells := self.logits.size * slots) > KEPT_CELLS:
            distinct, place = np.unique(contexts, return_inverse=True)
            return np.asarray(plackett_luce.marginals(self.logits[distinct], slots)[place, slot])
        if slots not in self._marginals:
            shape = len(self.logits), slots, self.logits.shape[1]
            table = np.empty(shape, np.float64 if cells <= DOUBLE_CELLS else np.float32)
            for block in blocks(*self.logits.shape):
                table[block] = plackett_luce.marginals(self.logits[block], slots)
            self._marginals[slots] = table
        return np.asarray(self._marginals[slots][contexts, slot])

    def on(self, log: RankingLog, index: np.ndarray | None = None) -> Target:
        """Return this ranker as a target on a log. ``index`` is as in `fitted_to`."""
        ranker, index = self.fitted_to(log, index)
        policy = OnLists(ranker, log, index)
        if not self.sorts:
            return Target(policy)
        return Target(Deterministic(policy.draw(np.random.default_rng(0)), log.n_actions))

    def fitted_to(
        self, log: RankingLog, index: np.ndarray | None = None
    ) -> tuple[PlackettLuce, np.ndarray]:
        """Check the scores against a log, and return them with each list's row of them.

        Args:
            index: Each list's row of the scores, whose columns then are the log's offers.
        """
        if log.has_gaps or (index is None and not log.is_one_draw):
            raise InputError(
                "scores rank one set of items from the top slot down, but some lists of this log "
                "skip a slot, repeat an item, or have slots with items of their own"
            )
        if index is not None:
            return self, index
        logits = self.logits
        if self.labels is not None:
            logits = _in_order(logits, self.labels, log.actions)
        if len(logits) not in (1, log.n_lists, log.n) or logits.shape[1] != log.n_actions:
            raise InputError(
                f"the scores have shape {logits.shape}, but the log has {log.n_lists:,} lists "
                f"and {log.n_actions:,} items"
            )
        if len(logits) not in (1, log.n_lists):
            top = log.first_rows[log.decision]
            varies = ~np.isclose(logits, logits[top]).all(axis=1)
            checks.refuse("scores", varies, lambda _: "they differ between the rows of one list")
            logits = logits[log.first_rows]
        if log.offers is not None:
            offered = pick(np.broadcast_to(logits, (log.n_lists, log.n_actions)), log.offers)
            logits = np.where(log.offers < 0, -np.inf, offered)
        keys = pd.util.hash_pandas_object(pd.DataFrame(logits), index=False)
        _, first, index = np.unique(keys, return_index=True, return_inverse=True)
        index = np.broadcast_to(index, log.n_lists)
        checks.refuse(
            "scores",
            log.slot >= np.isfinite(logits[first]).sum(axis=1)[index[log.decision]],
            lambda _: "too few items have a score to fill the list down to this slot",
        )
        return PlackettLuce(logits[first], 0 if self.sorts else 1), index


@dataclass(frozen=True, eq=False)
class OnLists:
    """A ranker on a log's lists. It is a `Policy` of each row's item, in one of the two views."""

    ranker: PlackettLuce
    log: RankingLog
    index: np.ndarray
    """Each list's row of the ranker's scores."""
    view: View = "conditional"

    def support(self, rows: Index, /) -> tuple[Actions | None, np.ndarray]:
        log = self.log
        lists, slot = log.decision[rows], log.slot[rows]
        offers = None if log.offers is None else log.offers[lists]
        if self.view == "marginal":
            return offers, self.ranker.marginals(self.index[lists], slot, log.n_slots)
        above = np.where(np.arange(log.n_slots) < slot[:, None], log.columns[lists], -1)
        return offers, plackett_luce.next_slot(self.ranker.logits[self.index[lists]], above)

    def prob(self, rows: Index, actions: Actions | None = None, /) -> np.ndarray:
        offers, probs = self.support(rows)
        if offers is None:
            return pick(probs, actions)
        if actions is not None:
            return np.asarray(np.einsum("rao,ro->ra", actions[..., None] == offers[:, None], probs))
        spread = np.zeros((len(probs), self.log.n_actions + 1))  # the last takes the padding
        np.put_along_axis(spread, offers, probs, axis=1)
        return spread[:, :-1]

    def logged(self, view: View) -> np.ndarray:
        """Return the probability of each row's own item."""
        return self._marginal if view == "marginal" else self._conditional

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """Draw another list for each logged one, and return its item in each row."""
        log = self.log
        columns = log.to_rows(self.ranker.draw(self.index, log.n_slots, rng))
        return columns if log.offers is None else np.asarray(log.offers[log.decision, columns])

    @cached_property
    def _conditional(self) -> np.ndarray:
        log, logits = self.log, self.ranker.logits
        parts = [
            plackett_luce.conditionals(logits[self.index[block]], log.columns[block])
            for block in blocks(log.n_lists, logits.shape[1])
        ]
        return log.to_rows(np.concatenate(parts))

    @cached_property
    def _marginal(self) -> np.ndarray:
        log, found = self.log, np.zeros(self.log.n)
        column, order = log.to_rows(log.columns), np.argsort(log.decision, kind="stable")
        for block in blocks(log.n, self.ranker.logits.shape[1]):
            rows = order[block]
            probs = self.ranker.marginals(
                self.index[log.decision[rows]], log.slot[rows], log.n_slots
            )
            found[rows] = probs[np.arange(len(rows)), column[rows]]
        return found


def _in_order(logits: np.ndarray, labels: pd.Index, actions: pd.Index) -> np.ndarray:
    """Put labelled columns in the order of a log's items. One without a column is not on offer."""
    names, known = labels.astype(str), actions.astype(str)
    if not names.is_unique:
        raise InputError(f"the scores have two columns {names[names.duplicated()][0]!r}")
    if len(strange := names.difference(known, sort=False)):
        raise InputError(f"the scores have a column {strange[0]!r}, which is not an item")
    return np.column_stack([logits, np.full(len(logits), -np.inf)])[:, names.get_indexer(known)]
