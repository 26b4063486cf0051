"""The actions that each decision offered, and what tells them apart between decisions."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from opebench.core import checks
from opebench.core.errors import InputError, RowError
from opebench.io import tables
from opebench.io.columns import Columns, tidy, with_prefix
from opebench.io.labels import plain
from opebench.io.tables import check_limit

type Kind = Literal["one action", "several slots", "a slate", "a continuous action"]

MAX_DESCRIPTIONS = 200_000
"""Past this many distinct sets of features, no set is taken to recur."""
MAX_ACTION_FEATURES = 256
MIN_RECURRENCE = 5
"""How often, on average, a set of features must be offered for it to count as one action."""


class Decision(NamedTuple):
    """One decision, or one slot of it, as either format gives it."""

    line: int
    fields: dict[str, Any]
    """The cost, the probability, and any other plain fields."""

    shared: dict[str, Any]
    """The context's features, by dotted name."""

    numbers: Sequence[int | str] = ()
    """The actions on offer, by the numbers that this decision gives them."""

    taken: int = 0
    """The place in ``numbers`` of the action that was taken."""

    probs: Sequence[float] = ()
    """The logging probability of each action in ``numbers``, if the format has it."""

    descriptions: Sequence[dict[str, Any]] = ()
    """The ``_tag`` and the features of each action in ``numbers``, if the format has them."""

    offers_all: bool = False
    """Whether every action was on offer, although ``numbers`` lists only the one taken."""

    kind: Kind = "one action"


class Listing(NamedTuple):
    """One way in which decisions list an action."""

    number: int | str
    tag: str
    description: int
    """The index of its set of features, or -1."""


class Offers:
    """The lists of actions of all decisions, end to end."""

    def __init__(self) -> None:
        self.listings: dict[Listing, int] = {}
        self.descriptions: dict[str, tuple[int, dict[str, Any]]] = {}
        self.described = 0
        self.features: dict[str, tuple[array[int], list[Any]]] = defaultdict(
            lambda: (array("q"), [])
        )
        """For each feature, the descriptions that have it, and its value in each."""
        self.entries, self.probs = array("q"), array("d")
        self.starts, self.taken = array("q", [0]), array("q")
        self.offers_all = array("b")
        self.kind: Kind | None = None

    def add(self, decision: Decision) -> None:
        """Append one decision's list."""
        if self.kind not in (None, decision.kind):
            raise InputError(
                f"this decision has {decision.kind}, but the earlier ones have {self.kind}"
            )
        self.kind = decision.kind
        descriptions = decision.descriptions or [{}] * len(decision.numbers)
        self.taken.append(len(self.entries) + decision.taken)
        for number, description in zip(decision.numbers, descriptions, strict=True):
            tag = description.get("_tag")
            listing = Listing(number, "" if tag is None else str(tag), self._index(description))
            self.entries.append(self.listings.setdefault(listing, len(self.listings)))
        self.probs.extend(decision.probs)
        self.starts.append(len(self.entries))
        self.offers_all.append(decision.offers_all)
        check_limit("the log", "actions on offer in all", len(self.entries), tables.MAX_CELLS)

    def _index(self, description: dict[str, Any]) -> int:
        if not description:
            return -1
        if (key := repr(description)) in self.descriptions:
            return self.descriptions[key][0]
        index, features = self.described, dict(flatten(description))
        self.described += 1
        if index < MAX_DESCRIPTIONS:
            self.descriptions[key] = index, features
        for name, value in features.items():
            self.features[name][0].append(index)
            self.features[name][1].append(value)
        return index


class NamedOffers:
    """The offers with a label for each action.

    A decision numbers its actions by their place in its own list. If the lists differ, a number
    means different things in different decisions. The actions then go by their tags if all have
    one, or else by their features if these recur.

    Args:
        offers: The decisions' lists.
        by_features: Whether actions may go by their features.
    """

    def __init__(self, offers: Offers, *, by_features: bool) -> None:
        self.offers, self.listings = offers, list(offers.listings)
        self.starts, self.entries = np.asarray(offers.starts), np.asarray(offers.entries)
        self.features = [features for _, features in offers.descriptions.values()]
        self.tags = [tidy(listing.tag) for listing in self.listings]
        self.names = [str(listing.number) for listing in self.listings]
        self.naming = "number"
        is_list = offers.kind != "one action"
        if (
            all(self.tags)
            and (is_list or self._vary(self.tags))
            and self._mostly_distinct(self.tags)
        ):
            self.naming, self.names = "_tag", self.tags
        elif by_features and all(0 <= x.description < MAX_DESCRIPTIONS for x in self.listings):
            texts = [_as_text(self.features[listing.description]) for listing in self.listings]
            recur = MIN_RECURRENCE * len(set(texts)) <= len(self.entries)
            if recur and all(texts) and self._vary(texts) and self._mostly_distinct(texts):
                self.naming, self.names = "features", texts
        self.labels = list(dict.fromkeys(self.names))
        self.has_clash = False
        """Whether ``meant`` has met a value that is one action's tag and another's number."""

    @property
    def has_probs(self) -> bool:
        """Whether every decision gives the probability of every action that it offers."""
        return len(self.offers.probs) == len(self.entries)

    @cached_property
    def described(self) -> pd.DataFrame:
        """Each listing's commonest features, where these differ. A number left out is 0."""
        found, every = self.offers.features, [each.description for each in self.listings]
        cells = len(every) * min(len(found), MAX_ACTION_FEATURES)
        check_limit("the log", "cells of action features", cells, tables.MAX_CELLS)
        columns = {}
        for name in sorted(found, key=lambda name: -len(found[name][0]))[:MAX_ACTION_FEATURES]:
            column = pd.Series(found[name][1], np.asarray(found[name][0]))
            if column.dtype.kind in "biuf":
                column = column.astype(float).reindex(every, fill_value=0)
            else:
                column = column.astype(str).astype("category").reindex(every)
            if column.nunique(dropna=False) > 1:
                columns[name] = column.reset_index(drop=True)
        return pd.DataFrame(columns, index=pd.RangeIndex(len(every)))

    def taken(self) -> list[str]:
        """Return the label of each decision's action."""
        return [self.names[k] for k in self.entries[np.asarray(self.offers.taken)].tolist()]

    def meant(self, row: int, value: Any) -> Any:
        """Return the label of the action that a target names by its tag or by its number."""
        text = plain(tidy(str(value)))
        offered = self.entries[self.starts[row] : self.starts[row + 1]].tolist()
        by_tag = [self.names[k] for k in offered if text and plain(self.tags[k]) == text]
        by_number = [self.names[k] for k in offered if str(self.listings[k].number) == text]
        self.has_clash |= bool(by_tag and by_number and by_tag[0] != by_number[0])
        if self.naming == "_tag" and text in self._tag_set:
            return text
        found = by_tag + by_number if isinstance(value, str) else by_number + by_tag
        return found[0] if found else value

    def aliases(self) -> dict[str, str]:
        """Return the label that each tag means, where it means just one and is no label itself."""
        pairs = set(zip(self.tags, self.names, strict=True))
        counts, labels = Counter(tag for tag, _ in pairs), {"", *self.labels}
        return {tag: name for tag, name in pairs if counts[tag] == 1 and tag not in labels}

    def renamed(self, names: Sequence[str], columns: Columns) -> dict[str, str]:
        """Give a target's columns of probabilities the actions' labels, if they have their tags."""
        label_of = dict(zip(self.tags, self.names, strict=True))
        renamed: dict[str, str] = {}
        for prefix in columns.target_probs:
            ends = with_prefix(names, prefix)
            if not set(self.labels) <= set(ends.values()) and len(label_of) == len(self.labels):
                renamed |= {names[k]: prefix + label_of.get(end, end) for k, end in ends.items()}
        return renamed

    def notes(self) -> list[str]:
        """Say how the actions were told apart, if their lists differ."""
        differ = len(self.listings) > len(self.labels) or self._offers_differ()
        if not differ:
            return []
        by = "place in the list" if self.naming == "number" else self.naming
        return [f"The decisions list different actions, which are told apart by their {by}."]

    def log_arguments(self, actions: pd.Index, propensity: np.ndarray | None) -> dict[str, Any]:
        """Return the arguments of ``Log`` that the offers supply.

        Args:
            actions: The log's actions.
            propensity: The logged propensities, or None if the user named another column for them.
        """
        places = actions.get_indexer(pd.Index(self.names))[self.entries]
        arguments: dict[str, Any] = {
            "candidates": self._candidates(places, len(actions)),
            "action_features": self._action_features(actions),
        }
        if propensity is None:
            return arguments
        sizes, taken = np.diff(self.starts), np.asarray(self.offers.taken)
        # An action that a decision lists twice could have been taken through either entry.
        twin = places == np.repeat(places[taken], sizes)
        if not self.has_probs:
            if (repeats := np.add.reduceat(twin, self.starts[:-1], dtype=int) > 1).any():
                problem = "it is listed twice, so its total probability is not known"
                raise RowError("action", int(repeats.argmax()), problem)
            return arguments
        probs = self.probs()
        exact = _is_rounded(propensity, probs[taken]) | np.isclose(
            propensity, np.asarray(self.offers.probs)[taken], rtol=1e-6, atol=0
        )
        twin[taken] = False
        others = np.add.reduceat(probs * twin, self.starts[:-1])
        arguments["propensity"] = np.where(exact, probs[taken], propensity) + others
        if self.offers.kind != "several slots":  # whose lists depend on the slots above
            table = csr_array((probs, places, self.starts), shape=(len(sizes), len(actions)))
            arguments["logging_probs"] = lambda contexts: table[contexts].toarray()
        return arguments

    @cached_property
    def _tag_set(self) -> set[str]:
        return set(self.tags)

    def _vary(self, names: list[str]) -> bool:
        """Tell whether the lists differ, in their numbers or in the ``names`` behind these."""
        numbers = [listing.number for listing in self.listings]
        pairs = set(zip(numbers, names, strict=True))
        return len(pairs) > len(set(numbers)) or self._offers_differ()

    def _offers_differ(self) -> bool:
        numbers = {listing.number for listing in self.listings}
        short = np.diff(self.starts) < len(numbers)
        return bool((short & ~np.asarray(self.offers.offers_all, dtype=bool)).any())

    def _mostly_distinct(self, names: list[str]) -> bool:
        """Tell whether ``names`` identify actions. A tag that most lists repeat is a category."""
        codes = pd.factorize(np.array(names, dtype=object))[0][self.entries]
        rows = np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))
        repeated = pd.Index(rows * len(names) + codes).duplicated()
        return bool(2 * len(np.unique(rows[repeated])) <= len(self.starts) - 1)

    def probs(self) -> np.ndarray:
        """Check each decision's probabilities, and scale them to sum to 1."""
        probs, sizes = np.array(self.offers.probs), np.diff(self.starts)
        for size in np.unique(sizes):
            rows = np.flatnonzero(sizes == size)
            entries = self.starts[rows, None] + np.arange(size)
            try:
                checks.distributions("p", given := probs[entries], (len(rows), size))
            except RowError as error:
                raise RowError("field 'p'", int(rows[error.row]), error.problem) from None
            # Dividing by the largest first turns equal probabilities into exactly 1 / size.
            relative = given / given.max(axis=1, keepdims=True)
            probs[entries] = relative / relative.sum(axis=1, keepdims=True)
        return probs

    def _candidates(self, places: np.ndarray, n_actions: int) -> np.ndarray | None:
        """Return each decision's actions padded with -1, or None if all offer the same ones."""
        offered = csr_array(
            (np.ones(len(places)), places, self.starts),
            (len(self.starts) - 1, n_actions),
            copy=True,
        )
        offered.sum_duplicates()
        everything = np.unique(places)
        offers_all = np.asarray(self.offers.offers_all, dtype=bool)
        sizes = np.diff(offered.indptr)
        if np.all(offers_all | (sizes == len(everything))):
            return None
        width = len(everything) if offers_all.any() else int(sizes.max())
        check_limit("the log", "actions on offer in all", len(sizes) * width, tables.MAX_CELLS)
        candidates = np.full((len(sizes), width), -1)
        candidates[np.arange(width) < sizes[:, None]] = offered.indices
        candidates[offers_all] = everything[:width]
        return candidates

    def _action_features(self, actions: pd.Index) -> np.ndarray | None:
        """Encode the features that each action has in every decision that offers it."""
        by_name = self.described.groupby(np.array(self.names, dtype=object))
        stable = by_name.first().where(by_name.nunique(dropna=False) == 1)
        if stable.columns.empty:
            return None
        levels = stable.select_dtypes("category").astype(object).melt().value_counts()
        numbers = stable.select_dtypes("number")
        common = levels.index[: MAX_ACTION_FEATURES - numbers.shape[1]]
        encoded = pd.concat([numbers, *(stable[name] == level for name, level in common)], axis=1)
        matrix = encoded.astype(float).reindex(actions).to_numpy(na_value=0)
        informative = np.isfinite(matrix).all(axis=0) & (matrix != matrix[0]).any(axis=0)
        return matrix[:, informative] if informative.any() else None


def flatten(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Give the features in namespaces dotted names. Keys that start with _ are not features."""
    if isinstance(value, dict):
        for key, inner in value.items():
            if not key.startswith("_"):
                yield from flatten(inner, f"{name}.{key}" if name else key)
    elif isinstance(value, list):
        for place, inner in enumerate(value):
            yield from flatten(inner, name if isinstance(inner, dict) else f"{name}.{place}")
    elif name:
        yield name, value


def _as_text(features: dict[str, Any]) -> str:
    return " ".join(f"{name}={plain(str(value))}" for name, value in sorted(features.items()))


def _is_rounded(given: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """Tell which values are the exact ones, rounded to some number of decimals."""
    rounded = (np.abs(exact.round(decimals) - given) < 1e-12 for decimals in range(1, 10))
    return np.asarray(np.any(list(rounded), axis=0))
