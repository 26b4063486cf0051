"""The UIPS poster's real scenarios: train on what users chose, and test on what they were dealt."""

from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import joblib
import numpy as np
from annotated_types import Ge
from scipy import sparse
lazy from scipy.sparse.linalg import svds

from opebench.core.errors import InputError
from opebench.core.log import Log
from opebench.datasets import ratings
from opebench.datasets.ratings import Feedback, Ratings
from opebench.models.fitted import FittedModels
from opebench.models.softmax import action_counts
from opebench.policies.schema import Schema
from opebench.policies.task import Inputs, Policy, Space, Task
from opebench.synthetic.learning import (
    Cutoff,
    Learning,
    LearningTrial,
    learning_scenario,
)
from opebench.synthetic.ranking import METRICS
from opebench.synthetic.scenario import Uncertainty
from opebench.synthetic.scoring import RankingScorer, uncertainty_of

USER_FACTORS = 8
"""The singular directions of what each user chose, which the logging model goes by."""

Validation = Annotated[
    int | None, Ge(1), "Test users who validate in a trial. With none given, 5% of them."
]


@dataclass(frozen=True, eq=False)
class RatingsWorld:
    """What the trials of one data set share."""

    log: Log
    """The training rows. Its contexts are the users, as the logging and reward models see them."""

    schema: Schema
    inputs: Inputs
    space: Space
    tested: np.ndarray
    """The users who have test rows, one for each row of the next two."""

    candidates: np.ndarray
    gains: np.ndarray
    data: str


@dataclass(frozen=True, kw_only=True)
class Unbiased(Learning[RatingsWorld]):
    """Extend this with `read` to add a data set that has a test set of randomly shown items."""

    k: Cutoff = 5
    overlap: Annotated[
        Literal["drop", "keep"],
        "Training rows whose pair is also tested. The poster keeps them.",
    ] = "drop"
    validation: Validation = None
    scored: Annotated[
        Literal["rest", "all"],
        "With all, validation users are scored too, as on the poster's Coat.",
    ] = "rest"
    users: Annotated[
        Literal["all", "liked"],
        "With liked, only users with positives in both sets, as on its Yahoo.",
    ] = "all"
    uncertainty: Uncertainty = "per-action"

    @abstractmethod
    def read(self, data_dir: Path | None) -> Ratings:
        """Read the data set's files."""

    def world(self, data_dir: Path | None) -> RatingsWorld:
        data = self.read(data_dir)
        train, test = self._filtered(data)
        users = Log(
            action=data.items.index[train.item],
            reward=train.liked,
            context=data.users,
            context_index=train.user,
            actions=data.items.index,
        )
        schema = Schema.fit(users, "user")
        inputs = schema.inputs(data.users)
        space = schema.space(users, inputs, data.items.to_numpy())
        users = users.with_context(
            np.column_stack([inputs.features[:, 1:], user_factors(action_counts(users))])
        )
        digest = joblib.hash([data.train, data.test, inputs.features, space.action_features])
        return RatingsWorld(
            users, schema, inputs, space, *_test_candidates(test, data.rank_all), digest
        )

    def make_trial(self, world: RatingsWorld, rng: np.random.Generator) -> LearningTrial:
        count = self.validation or max(1, round(0.05 * len(world.tested)))
        if count >= len(world.tested):
            raise InputError(
                f"validation={count} leaves none of the {len(world.tested)} test users to score"
            )
        order, seed = rng.permutation(len(world.tested)), int(rng.integers(2**31))
        models = FittedModels(world.log, seed, uncertainty_form=self.uncertainty)

        def scorer(rows: np.ndarray) -> RankingScorer:
            users = world.tested[rows]
            return RankingScorer(
                world.inputs[users],
                world.gains[rows].__getitem__,
                world.candidates[rows],
                world.log.n_actions,
                self.k,
                seed,
                uncertainty_of(models, world.log.contexts(users)),
            )

        held_out = scorer(order[:count])

        def validate(policy: Policy) -> float:
            return float(held_out.by_context(policy)[METRICS.index("ndcg")].mean())

        return LearningTrial(
            Task(world.log, world.inputs, world.space, models, "estimated", validate),
            world.schema,
            scorer(order if self.scored == "all" else order[count:]),
            f"NDCG@{self.k} on {count} test users, who are "
            + ("scored too" if self.scored == "all" else "not scored in that trial"),
        )

    def _filtered(self, data: Ratings) -> tuple[Feedback, Feedback]:
        train, test = data.train, data.test
        if self.overlap == "drop":
            pairs = [
                rows.user.astype(np.int64) * len(data.items) + rows.item for rows in (train, test)
            ]
            train = train.where(~np.isin(*pairs))
        if self.users == "liked":
            kept = np.intersect1d(train.user[train.liked], test.user[test.liked])
            train, test = (rows.where(np.isin(rows.user, kept)) for rows in (train, test))
        if not len(train.user) or not len(test.user):
            raise InputError("the data set has no training rows left, or no test rows")
        return train, test


def user_factors(counts: sparse.csr_array) -> np.ndarray:
    """(users, directions), from how often each user chose each item."""
    lengths = np.sqrt(counts.power(2).sum(axis=1, dtype=np.float64))
    chosen = sparse.csr_array(counts / np.maximum(lengths, 1e-30)[:, None])
    padded = sparse.block_diag([chosen, np.zeros((1, 1))], "csr")  # ARPACK needs a spare direction
    directions = svds(padded, min(USER_FACTORS, *counts.shape), rng=0)[0]
    return np.asarray(directions[:-1, ::-1])


def _test_candidates(test: Feedback, rank_all: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The tested users, their candidates and the candidates' gains. A repeated pair counts once."""
    tested, row = np.unique(test.user, return_inverse=True)
    if rank_all:
        items, column = np.unique(test.item, return_inverse=True)
        candidates = np.tile(items, (len(tested), 1))
    else:
        pairs, of_row = np.unique(np.column_stack([row, test.item]), axis=0, return_inverse=True)
        column = (np.arange(len(pairs)) - np.searchsorted(pairs[:, 0], pairs[:, 0]))[of_row.ravel()]
        candidates = np.full((len(tested), column.max() + 1), -1)
        candidates[row, column] = test.item
    gains = np.zeros(candidates.shape, np.float32)
    gains[row[test.liked], column[test.liked]] = 1
    return tested, candidates, gains


@learning_scenario("coat")
@dataclass(frozen=True, kw_only=True)
class Coat(Unbiased):
    """290 shoppers rate 24 coats of their choice, and 16 of the 300 at random."""

    validation: Validation = 50

    def read(self, data_dir: Path | None) -> Ratings:
        return ratings.read_coat(ratings.COAT.folder(data_dir))


@learning_scenario("yahoo")
class Yahoo(Unbiased):
    """Yahoo! R3: 15,400 listeners rate songs of their choice, and 5,400 rate 10 at random."""

    def read(self, data_dir: Path | None) -> Ratings:
        return ratings.read_yahoo((data_dir or Path()) / "yahoo")


@learning_scenario("kuairec")
@dataclass(frozen=True, kw_only=True)
class KuaiRec(Unbiased):
    """7,176 viewers of short videos, of whom 1,411 were shown nearly all of 3,327."""

    k: Cutoff = 50
    validation: Validation = 200

    def read(self, data_dir: Path | None) -> Ratings:
        return ratings.read_kuairec(ratings.KUAIREC.folder(data_dir))
