"""A log of ranked lists, with a row for each slot."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, Literal, Self, get_args

import numpy as np
import pandas as pd

from opebench.core import checks, log_fields
from opebench.core.blocks import blocks, read_only
from opebench.core.errors import InputError, unknown
from opebench.core.log import Log
lazy from opebench.core.rankers import OnLists, PlackettLuce

type ClickModel = Literal["independent", "cascade", "whole"]
"""Which slots may sway a slot's reward: only its own, also those above it, or all of them."""

type View = Literal["marginal", "conditional"]
"""The probability of an item in a slot is either marginal, or given the items above it."""

MAX_SLOTS = 200


class RankingLog(Log):
    """A log of ranked lists has a row for each slot. A policy's value is a list's total reward.

    The rows may come in any order, and lists may differ in length. A target fills the same slots
    as the logged list did. Lists are numbered in order of their first rows.

    Args:
        decision: A label a row, of the list that it belongs to.
        position: The row's slot, as a whole number. The lowest is the top of the list.
        click_model: Which slots may sway a slot's reward: only its own (``"independent"``), also
            those above it (``"cascade"``), or all of them (``"whole"``). Under the first,
            ``propensity`` and a target's probabilities are the marginal ones of the item in that
            slot. Under the others, they are given the items above it.
        logging: The logging policy as a `PlackettLuce`, in place of ``propensity``. Both kinds of
            probability are then known.
        other_propensity: The kind of probability that ``propensity`` is not, if it was logged too.
        logging_index: Each list's row of the scores, where lists share rows of them.
        arguments: Those of `Log`, such as ``action`` for the item and ``reward``. ``context`` and
            ``candidates`` have an entry for each row.
    """

    kind = "ranked lists"
    lacks = frozenset({"catalogue"})
    by_row = (*Log.by_row, "logging_index", "other_propensity")

    decision: np.ndarray
    position: np.ndarray

    def __init__(
        self,
        *,
        decision: Any,
        position: Any,
        click_model: ClickModel | None = None,
        logging: PlackettLuce | None = None,
        other_propensity: Any = None,
        logging_index: np.ndarray | None = None,
        **arguments: Any,
    ) -> None:
        if click_model not in (None, *(known := get_args(ClickModel.__value__))):
            raise unknown("click model", str(click_model), known)
        if decision is None or position is None:
            raise InputError("a log of lists needs each row's decision and position")
        lists = pd.factorize(checks.column("decision", decision))[0]
        super().__init__(
            decision=np.where(lists < 0, np.nan, lists), position=position, **arguments
        )
        del self._frozen
        self.click_model: ClickModel = click_model or "independent"
        if self.click_model != "independent":  # such methods read one slot's probabilities alone
            vars(self)["lacks"] = self.lacks | {"all-propensities"}
        if self.action_features is not None:
            vars(self)["lacks"] = self.lacks | {"calibrated", "neighbours"}
        self._check_slots()
        self.is_factored = self._find_factored()
        """Whether each slot was drawn by itself, so that the two views of a propensity agree."""
        self.varying_context = self._find_varying()
        """The context columns whose values differ within a list, as the position's do."""
        self.other_propensity: np.ndarray | None = None
        if other_propensity is not None:
            self.other_propensity = log_fields.propensities(other_propensity, self.n)
        self.ranker, self.logging_index = logging, None
        if logging is not None:
            if self.propensity is not None:
                raise InputError("give the logging policy's scores or its propensities, not both")
            self.ranker, index = logging.fitted_to(self, logging_index)
            self.logging_index = index[self.decision]
            self.propensity = self._scored_propensity()
        self._frozen = True

    def __repr__(self) -> str:
        return f"RankingLog({self.size})"

    @property
    def size(self) -> str:
        lengths = np.bincount(self.decision)
        slots = "–".join(map(str, np.unique([lengths.min(), lengths.max()])))
        return f"{self.n_lists:,} lists of {slots} slots from {self.n_actions:,} items"

    @property
    def view(self) -> View:
        """Which probabilities the propensities are, and those of a target that is given by row."""
        return view_of(self.click_model)

    @property
    def n_lists(self) -> int:
        return len(self.rows)

    @property
    def n_offered(self) -> int:
        return self.n_actions if self.candidates is None else int(self.candidates.shape[1])

    @property
    def n_slots(self) -> int:
        return int(self.rows.shape[1])

    @cached_property
    def slot(self) -> np.ndarray:
        """Each row's place among the log's distinct positions, from 0."""
        return slots_of(self.position)

    @cached_property
    def rows(self) -> np.ndarray:
        """The (lists, slots) indices of the rows, with -1 where a list lacks the slot."""
        rows = np.full((self.decision.max() + 1, self.slot.max() + 1), -1)
        rows[self.decision, self.slot] = np.arange(self.n)
        return read_only(rows)

    @cached_property
    def first_rows(self) -> np.ndarray:
        """The top row of each list."""
        return read_only(self.rows[np.arange(self.n_lists), (self.rows >= 0).argmax(axis=1)])

    @cached_property
    def items(self) -> np.ndarray:
        """The (lists, slots) indices of the logged items, padded with -1."""
        return read_only(self.by_list(self.action, -1))

    @cached_property
    def offers(self) -> np.ndarray | None:
        """The (lists, m) candidates of each list, which are those of its top row."""
        return self.space.offered(self.first_rows)

    @cached_property
    def columns(self) -> np.ndarray:
        """The (lists, slots) places of the logged items in `offers`, or else in the catalogue."""
        if self.offers is None:
            return self.items
        matches = self.items[:, :, None] == self.offers[:, None, :]
        return read_only(np.where(self.items < 0, -1, matches.argmax(axis=2)))

    @property
    def earned_above(self) -> np.ndarray:
        """The number of slots above each row that earned more than the lowest reward."""
        earned = (self.reward > self.reward.min()).astype(np.intp)
        return np.asarray(self.to_rows(self.by_list(earned).cumsum(axis=1)) - earned)

    @cached_property
    def has_gaps(self) -> bool:
        """Whether some list lacks a slot above one that it has."""
        return bool(self._below_gap.any())

    @cached_property
    def has_repeats(self) -> bool:
        """Whether a list may show an item twice, since its slots are drawn apart."""
        return self.is_factored and bool(self.repeated(self.action).any())

    @cached_property
    def is_one_draw(self) -> bool:
        """Whether every list is some distinct items of one offer, as a `PlackettLuce` draws it."""
        if self.has_gaps or (self.is_factored and self.n_slots > 1):
            return False
        if self.candidates is None or self.offers is None:
            return True
        sizes = (self.candidates >= 0).sum(axis=1)
        fewer = sizes[self.first_rows][self.decision] - sizes
        is_offered = (self.items[:, :, None] == self.offers[:, None, :]).any(axis=2)
        return bool((self.to_rows(is_offered) & ((fewer == 0) | (fewer == self.slot))).all())

    @cached_property
    def list_context(self) -> pd.DataFrame:
        """The (lists, features) context, without the position or other columns that vary."""
        frame = pd.DataFrame(self.context)
        dropped = [*self.varying_context, frame.attrs.get("position")]
        context = frame.iloc[self.first_rows].drop(columns=dropped, errors="ignore")
        context.attrs = {}
        return context.reset_index(drop=True)

    @property
    def logging(self) -> OnLists | None:
        """The logging policy on this log's lists, if its scores are known."""
        if self.ranker is None or self.logging_index is None:
            return None
        return OnLists(self.ranker, self, self.logging_index[self.first_rows])

    def context_blocks(self) -> Iterator[slice]:
        # Only a policy that is given by scores keeps to the offers without a whole table.
        return blocks(self.n, self.n_actions if self.ranker is None else self.n_offered)

    def contents(self) -> list[Any]:
        scores = [] if self.ranker is None else [self.ranker.logits, self.logging_index]
        return [*super().contents(), self.click_model, self.other_propensity, *scores]

    def by_list(self, values: np.ndarray, fill: float = 0) -> np.ndarray:
        """Lay one value a row out as (lists, slots), with ``fill`` where a list lacks the slot."""
        return np.asarray(np.append(values, np.array(fill).astype(values.dtype))[self.rows])

    def to_rows(self, values: np.ndarray) -> np.ndarray:
        """Read a (lists, slots, ...) array at each row."""
        by_row: np.ndarray = values[self.decision, self.slot]
        return by_row

    def product(self, values: np.ndarray, click_model: ClickModel) -> np.ndarray:
        """Multiply one value a row over the slots that may sway the row's reward."""
        if click_model == "independent":
            return values
        running = self.by_list(values, 1).cumprod(axis=1)
        return self.to_rows(running) if click_model == "cascade" else running[self.decision, -1]

    def above(self, values: np.ndarray, fill: float = 1) -> np.ndarray:
        """Give each row the value of the slot above it, and the top row ``fill``."""
        shifted = np.pad(self.by_list(values, fill), [(0, 0), (1, 0)], constant_values=fill)
        return self.to_rows(shifted)

    def repeated(self, item: np.ndarray) -> np.ndarray:
        """Mark the rows whose item, of one a row, is also higher in the same list."""
        items = self.by_list(item, -1)
        order = np.argsort(items, axis=1, kind="stable")
        same = np.diff(np.take_along_axis(items, order, axis=1), axis=1, prepend=-2) == 0
        np.put_along_axis(repeats := np.empty(items.shape, bool), order, same, axis=1)
        return self.to_rows(repeats)

    def across(self, prob: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
        """Return the (rows, slots) probability of each row's item in every slot of its list.

        Args:
            prob: A policy's marginal probabilities, given indices of rows and their actions.
        """
        found = np.zeros((self.n_lists, self.n_slots, self.n_slots))
        for block in self.context_blocks():
            lists, rows = self.decision[block], np.arange(block.start, block.stop)
            found[lists, :, self.slot[block]] = prob(rows, self.items[lists])
        return self.to_rows(found)

    def with_actions(self, actions: Any) -> Self:
        if self.ranker is not None and not self.actions.equals(pd.Index(actions)):
            raise InputError("the target's items differ from those that the logging policy scores")
        return super().with_actions(actions)

    def take_lists(self, lists: np.ndarray) -> tuple[Self, np.ndarray]:
        """Return the log of some whole lists in that order, and the rows of this log in it."""
        rows = self.rows[lists][self.rows[lists] >= 0]
        return self.take(rows).per_row(), rows

    @cached_property
    def _below_gap(self) -> np.ndarray:
        return self.to_rows((self.rows < 0).cumsum(axis=1) > 0)

    def _check_slots(self) -> None:
        if (count := self.slot.max() + 1) > MAX_SLOTS:
            raise InputError(
                f"the lists have {count:,} distinct positions; the limit is {MAX_SLOTS}"
            )
        checks.refuse(
            "position",
            self.to_rows(self.rows) != np.arange(self.n),
            lambda _: (
                "another row of this list has the same position. Remove any duplicate rows, and "
                "check that the decision tells the lists apart"
            ),
        )
        if self.click_model != "independent":
            checks.refuse(
                "position",
                self._below_gap,
                lambda _: (
                    f"the list lacks a slot above this one, which the click model "
                    f"{self.click_model} needs. Log every slot, clicked or not"
                ),
            )

    def _find_varying(self) -> list[Any]:
        frame, top = pd.DataFrame(self.context, copy=False), self.first_rows[self.decision]
        return [name for name, x in frame.items() if not x.array.equals(x.array[top])]

    def _find_factored(self) -> bool:
        """Slots that are drawn apart repeat items about as often as chance has it. Others never."""
        repeats = self.repeated(self.action)
        pairs, counts = np.unique(self.action * self.n_slots + self.slot, return_counts=True)
        totals = np.bincount(pairs // self.n_slots, counts)
        expected = float(totals @ totals - counts @ counts) / 2 / self.n_lists
        if not repeats.any():
            return bool(expected == 0 and len(pairs) <= self.n / 10) or self.n_slots == 1
        checks.refuse(
            "action",
            repeats & (repeats.sum() < max(3, min(expected, self.n) / 10)),
            lambda row: (
                f"the item {str(self.actions[self.action[row]])!r} is in this list twice, but a "
                "ranking shows each item once. Correct the list or remove it"
            ),
        )
        return True

    def _scored_propensity(self) -> np.ndarray:
        assert self.logging is not None
        checks.refuse(
            "action",
            self.logging.logged("conditional") < 1e-100,
            lambda _: "the logging policy's scores give this item no chance in this slot",
        )
        return self.logging.logged(self.view)


def view_of(click_model: ClickModel) -> View:
    """Name the probabilities from which a click model's weights are made."""
    return "marginal" if click_model == "independent" else "conditional"


def slots_of(position: np.ndarray) -> np.ndarray:
    """Number the distinct positions from 0."""
    return read_only(((np.bincount(position) > 0).cumsum() - 1)[position])
