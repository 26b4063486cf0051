"""Pairs of a context and a candidate, as the numbers that the models work on."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from opebench.core.blocks import Index
from opebench.core.candidate_sets import CandidateSets
from opebench.models.features import Encoder

MIN_OFFERS = 5
"""An item has weights of its own if it was offered at least this often."""
MAX_ITEMS, MAX_ITEM_SLOPES = 2**17, 2**17
MAX_PRODUCTS = 256
MAX_FITTED_ROWS = 2**20
MAX_FEATURE = 6
"""A standardised number is cut off here, so that an outlier cannot drive a prediction to 0 or 1."""


@dataclass(frozen=True)
class Design:
    """The features of some pairs. A score is ``shared`` · w + ``context`` · v[``item``]."""

    shared: np.ndarray
    """The (pairs, width) float32 features whose weights all items share."""
    groups: tuple[int, ...] = ()
    """The widths of the groups of those features that get a penalty each. By default, one."""
    item: np.ndarray | None = None
    """Each pair's index among the ``n_items`` that have weights of their own."""
    n_items: int = 0
    context: np.ndarray | None = None
    """The (pairs, width) features on which an item has its own weights. The first is 1."""

    def take(self, rows: np.ndarray) -> Design:
        """Return the features of some pairs alone."""
        item, context = (None if x is None else x[rows] for x in (self.item, self.context))
        return replace(self, shared=self.shared[rows], item=item, context=context)

    def beside(self, *groups: np.ndarray) -> Design:
        """Return the same pairs with further groups of shared features."""
        if not (groups := tuple(each for each in groups if each.shape[1])):
            return self
        widths = (*(self.groups or [self.shared.shape[1]]), *(each.shape[1] for each in groups))
        shared = np.hstack([self.shared, *groups], dtype=np.float32)
        return replace(self, shared=shared, groups=widths)


@dataclass(frozen=True)
class PairEncoder:
    """Turns pairs into a `Design`. It holds only numbers and text, so it can be saved."""

    context: Encoder
    candidate: Encoder
    items: tuple[str, ...]
    """The items that recur, the commonest first. All others count as one more."""
    products: bool = False
    """Whether each feature of the context is also multiplied by each of the candidate."""

    @classmethod
    def fit(cls, context: pd.DataFrame, sets: CandidateSets, products: bool = False) -> PairEncoder:
        """Learn the scales and the categories of (decisions, features) contexts and their sets."""
        features = sets.features
        if sets.n_rows > MAX_FITTED_ROWS:
            rows = np.random.default_rng(0).integers(sets.n_rows, size=MAX_FITTED_ROWS)
            features = features.take(np.sort(rows))
        offers = np.bincount(sets.item)
        common = np.flatnonzero(offers >= MIN_OFFERS)
        common = common[np.argsort(-offers[common], kind="stable")[:MAX_ITEMS]]
        items = tuple(sets.labels[common].astype(str))
        return cls(Encoder.fit(context), Encoder.fit(features), items, products)

    def on(self, context: pd.DataFrame, sets: CandidateSets) -> Pairs:
        """Apply it to any decisions, whose columns are those that it was fitted on."""
        return Pairs(self, self.context.transform(context).clip(-MAX_FEATURE, MAX_FEATURE), sets)

    def design(self, context: np.ndarray, own: np.ndarray, item: np.ndarray) -> Design:
        """Put encoded contexts, candidates and items together. Each has a row for every pair."""
        design = Design(context).beside(own, _products(context[:, 1:], own, self.products))
        if not self.items:
            return design
        count = len(self.items) + 1
        slopes = context if count * context.shape[1] <= MAX_ITEM_SLOPES else context[:, :1]
        return replace(design, item=item, n_items=count, context=slopes)


@dataclass(frozen=True, eq=False)
class Pairs:
    """The pairs of some decisions, which are encoded only as they are asked for."""

    encoder: PairEncoder
    context: np.ndarray
    """The (decisions, width) encoded contexts."""
    sets: CandidateSets

    @cached_property
    def item(self) -> np.ndarray:
        """Each candidate's index among the encoder's items, with one more for all others."""
        known = pd.Index(self.encoder.items, dtype=str)
        if known.empty:
            return np.zeros(self.sets.n_rows, np.int32)
        places = known.get_indexer(self.sets.labels.astype(str))
        return np.asarray(np.where(places < 0, len(known), places).astype(np.int32)[self.sets.item])

    def own(self, rows: Index) -> np.ndarray:
        """Encode the features of some candidates."""
        own = self.encoder.candidate.transform(self.sets.features.iloc[rows])[:, 1:]
        return np.asarray(own.clip(-MAX_FEATURE, MAX_FEATURE))

    def design(self, rows: Index = slice(None)) -> Design:
        """Encode some rows of the sets: a constant, the context, and the candidate's features."""
        context = self.context[self.sets.owner[rows]]
        return self.encoder.design(context, self.own(rows), self.item[rows])


def _products(context: np.ndarray, own: np.ndarray, wanted: bool) -> np.ndarray:
    """Multiply the two sides' features, or only their first ones if that would be too many."""
    if not wanted:
        return own[:, :0]
    own = own[:, : max(int(MAX_PRODUCTS**0.5), MAX_PRODUCTS // max(context.shape[1], 1))]
    context = context[:, : MAX_PRODUCTS // max(own.shape[1], 1)]
    return np.asarray(
        np.einsum("rc,rf->rcf", context, own).reshape(len(own), context.shape[1] * own.shape[1])
    )
