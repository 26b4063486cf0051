"""Decisions with their own candidates, in the form in which policies read them.

To a learner, the actions of such a decision are the places 0, 1, 2, ... of its candidates. A scorer
reads what is in each place and never the place itself, so it can rank any number of new candidates.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from opebench.core.blocks import Index
from opebench.core.candidate_sets import CandidateSets
from opebench.core.candidates import CandidateLog, coded
from opebench.core.errors import InputError, RowError
from opebench.core.log import Log
from opebench.core.log_fields import refuse_varying
from opebench.core.overlap import row_fingerprints
from opebench.io.columns import find, fold
from opebench.models.candidates.pairs import MAX_FEATURE, Design, PairEncoder, Pairs
from opebench.policies.schema import HISTORY, Schema, as_text, listing
from opebench.policies.task import Inputs, Space
lazy from opebench.policies.pair_network import PairNetwork

NETWORK_ITEMS = 256
"""A network has an output for each of this many of the commonest items, and one for all others."""


@dataclass(frozen=True, eq=False)
class CandidateTable:
    """The encoded candidates of some decisions, a row each.

    Attributes:
        features: (candidates, features) centred numbers.
        item: Each candidate's index among the encoder's items, with one more for all others.
    """

    encoder: PairEncoder
    features: np.ndarray
    item: np.ndarray

    @cached_property
    def n_numeric(self) -> int:
        """The number of features that are numbers. They come first."""
        return sum(column.shares is None for column in self.encoder.candidate.columns)


@dataclass(frozen=True, eq=False)
class Memo:
    """The scores that each scorer has given to any of ``size`` contexts. NaN is not yet known."""

    size: int
    scores: dict[Any, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class PairInputs(Inputs):
    """These contexts come with their candidates.

    Attributes:
        rows: The (contexts, m) rows of ``table`` that hold the candidates, padded with -1.
        ids: Each context's index in the ``memo``, which spares learners from scoring it twice.
    """

    table: CandidateTable = field(kw_only=True)
    rows: np.ndarray = field(kw_only=True)
    ids: np.ndarray = field(kw_only=True)
    memo: Memo = field(kw_only=True)

    @classmethod
    def of(cls, features: np.ndarray, table: CandidateTable, rows: np.ndarray) -> PairInputs:
        count, places = len(rows), np.where(rows < 0, -1, np.arange(rows.shape[1]))
        own: dict[str, Any] = {"table": table, "rows": rows, "ids": np.arange(count)}
        return cls(features, np.zeros(count, np.intp), places, **own, memo=Memo(count))

    def __getitem__(self, index: Index) -> PairInputs:
        return replace(super().__getitem__(index), rows=self.rows[index], ids=self.ids[index])

    def design(self, contexts: np.ndarray, places: np.ndarray) -> Design:
        """Encode the pairs of some contexts and the candidates in these places of theirs."""
        table, rows = self.table, self.rows[contexts, places]
        return table.encoder.design(self.features[contexts], table.features[rows], table.item[rows])

    def arrays(self) -> tuple[np.ndarray, ...]:
        """Add the (contexts, m, features) candidates with their numbers' squares, and the items."""
        own = self.table.features[self.rows]
        squares = (own[..., : self.table.n_numeric] ** 2 - 1) / np.float32(2**0.5)
        described = np.concatenate([own, squares.clip(max=MAX_FEATURE)], axis=2)
        item = self.table.item[self.rows].clip(max=NETWORK_ITEMS).astype(np.int64)
        return *super().arrays(), described, item


@dataclass(frozen=True, eq=False)
class PairSpace(Space):
    """In this space, a network's outputs are the weights of a candidate's features and items."""

    def build(self, network: Callable[[Space], Any]) -> Any:
        return PairNetwork(network(self))


@dataclass(frozen=True, eq=False)
class PairSchema(Schema):
    """The schema of a policy that scores candidates. Its ``actions`` are the items that recur.

    Attributes:
        candidate: The schema of the candidates' features.
        decision_column: In a frame of candidates, the column that a decision's rows share.
        item_column: The column of the candidates' labels.
    """

    candidate: Schema
    decision_column: str = "decision"
    item_column: str = "action"

    @classmethod
    def of(cls, context: pd.DataFrame, sets: CandidateSets) -> PairSchema:
        """Learn the scales and the categories of some decisions' contexts and candidates."""
        named = replace(_spelled(sets), features=sets.features.rename(columns=str))
        fitted, none = PairEncoder.fit(context.rename(columns=str), named), pd.Index([], dtype=str)
        items = pd.Index(fitted.items, dtype=str)
        return cls(fitted.context, items, None, none, Schema(fitted.candidate, none, None, none))

    def encoded(self, context: Any, sets: CandidateSets) -> tuple[np.ndarray, CandidateTable]:
        """Encode the contexts and the candidates of some decisions, whose columns have names."""
        features = self.encoded_context(context)
        described = self.candidate.prepared(sets.features, "candidates'")
        own = replace(_spelled(sets) if len(self.actions) else sets, features=described)
        pairs = Pairs(self._encoder, features, own)
        return features, CandidateTable(self._encoder, pairs.own(slice(None)), pairs.item)

    def encoded_context(self, context: Any) -> np.ndarray:
        """Encode contexts alone."""
        return np.asarray(self.inputs(context).features.clip(-MAX_FEATURE, MAX_FEATURE))

    def by_candidate(
        self, function: Callable[[Inputs], np.ndarray], context: Any, sets: CandidateSets
    ) -> np.ndarray:
        """Return a policy's score or probability of each row of ``sets``. Nothing is padded."""
        (features, table), values = self.encoded(context, sets), np.empty(sets.n_rows)
        for decisions in sets.by_size():
            rows = sets.padded(decisions)
            values[rows] = function(PairInputs.of(features[decisions], table, rows))
        return values

    def decisions(self, frame: pd.DataFrame) -> tuple[pd.DataFrame, CandidateSets]:
        """Divide a frame with a row for each candidate into contexts and their candidates."""
        if not len(frame):
            raise InputError("the frame has no candidates")
        names = [str(name) for name in frame.columns]

        def column(name: str) -> pd.Series[Any] | None:
            return frame.iloc[:, find(names, name)] if fold(name) in map(fold, names) else None

        decision, item = column(self.decision_column), column(self.item_column)
        if item is None and len(self.actions):
            raise InputError(
                f"the policy reads the items' column {self.item_column!r}, which is not among "
                f"those given ({listing(names)})"
            )
        owner = np.zeros(len(frame), int) if decision is None else coded("decision", decision)[0]
        codes, labels = (
            (np.arange(len(frame)), frame.index) if item is None else coded("item", item)
        )
        described = self.candidate.prepared(frame, "candidates'")
        sets = CandidateSets.group(owner, codes, labels, described)
        context = self.prepared(frame)
        try:
            for name, values in context.items():
                refuse_varying(f"context column {name!r}", values, owner)
        except RowError as error:
            hint = f". Add the column {self.decision_column!r}" if decision is None else ""
            raise InputError(f"{error}{hint}") from None
        return context.iloc[sets.source_row[sets.starts[:-1]]], sets

    def pair_space(self) -> PairSpace:
        """Describe what a network for these candidates is built from."""
        encoder = self.candidate.encoder
        numeric = sum(column.shares is None for column in encoder.columns)
        outputs = encoder.width + numeric + min(len(self.actions), NETWORK_ITEMS)
        no_users = np.zeros((0, HISTORY), np.int64)
        return PairSpace(self.encoder.width, np.zeros((outputs, 0), np.float32), no_users)

    def check(self, log: CandidateLog) -> None:
        """Refuse a log that lacks what the policy goes by."""
        self.candidate.prepared(log.sets.features[:1], "candidates'")
        if len(self.actions) and isinstance(log.sets.labels, pd.RangeIndex):
            raise InputError("it goes by the candidates' labels. Name their column (--action)")

    def fingerprints(self, log: Log) -> np.ndarray:
        if not isinstance(log, CandidateLog):
            return super().fingerprints(log)
        chosen = log.sets.features.take(log.chosen).reset_index(drop=True)
        described = log.with_context(pd.concat([pd.DataFrame(log.context), chosen], axis=1))
        columns = [*self.read_from(log.context), *self.candidate.read_from(chosen)]
        return row_fingerprints(described, columns, with_action=len(self.actions) > 0)

    @cached_property
    def _encoder(self) -> PairEncoder:
        return PairEncoder(self.encoder, self.candidate.encoder, tuple(self.actions), products=True)


def _spelled(sets: CandidateSets) -> CandidateSets:
    """Give the items text labels, which are alike however they were read."""
    if isinstance(sets.labels, pd.RangeIndex):
        return sets
    return replace(sets, labels=pd.Index(as_text(sets.labels.to_series())))
