"""The protocol of real feedback: learn from some ratings, and rank the catalogue for the others."""

from dataclasses import dataclass

import numpy as np

from opebench.core.errors import InputError
from opebench.core.log import Log
from opebench.datasets.graphs.graph import Graph, pair_level
from opebench.datasets.ratings import Feedback
from opebench.policies.graph.tasks import SelfSelected, graph_space
from opebench.policies.schema import Schema
from opebench.policies.task import Inputs
from opebench.synthetic.catalogue import Catalogue, pair_table
from opebench.synthetic.exposure import ExposureModels
from opebench.synthetic.learning import LearningTrial

TEST, VALIDATION = 0.2, 0.1
"""These shares of all ratings are held out."""

VALIDATING_USERS = 1000


@dataclass(frozen=True, eq=False)
class RealWorld:
    """What the trials of one data set share under real feedback."""

    graph: Graph
    schema: Schema
    ratings: Feedback
    notes: list[str]
    data: str


def split_ratings(world: RealWorld, seed: int) -> tuple[Feedback, Feedback, Feedback]:
    """Return the training, validation and test ratings, each in a random order.

    A rating's part and place follow from its pair and the seed, and so from no other rating and no
    label. Only `VALIDATING_USERS` users give ratings up for validation, since no more are scored.
    """
    rng, count = np.random.default_rng(seed), len(world.schema.users)
    user, item, _ = world.ratings
    level = pair_level(rng.integers(2**32, size=count)[user], item)
    validates = (rng.permutation(count) < VALIDATING_USERS)[user]
    test = level < TEST
    validation = ~test & validates & (level < TEST + VALIDATION)
    order = np.lexsort((item, level, user))
    train, held, tested = (
        world.ratings.where(order[part[order]]) for part in (~test & ~validation, validation, test)
    )
    return train, held, tested


def real_trial(world: RealWorld, scored_users: int, rng: np.random.Generator) -> LearningTrial:
    """Split the ratings, and score up to ``scored_users`` of those who like a test item."""
    seed = int(rng.integers(2**31))
    train, validation, test = split_ratings(world, seed)
    if not all(part.liked.any() for part in (train, validation, test)):
        raise InputError(
            f"with {world.ratings.liked.sum():,} likes in all, there are too few to train, "
            "validate and test on real feedback"
        )
    shape = count, _ = len(world.schema.users), len(world.schema.actions)
    inputs = Inputs(np.ones((count, 1), np.float32), np.arange(count))
    history, shuffled = (
        np.bincount(train.user[train.liked], minlength=count),
        rng.permutation(count),
    )

    def catalogue(held: Feedback, others: list[Feedback], most: int) -> Catalogue:
        positives = pair_table(held.user[held.liked], held.item[held.liked], shape)
        users = np.sort(shuffled[np.isin(shuffled, held.user[held.liked])][:most])
        user, item = np.hstack([each[:2] for each in others])
        rated = pair_table(user, item, shape)
        return Catalogue(inputs[users], positives[users], rated[users], history[users], seed)

    log = Log(
        action=world.schema.actions[train.item],
        actions=world.schema.actions,
        reward=train.liked,
        context=np.empty((count, 0)),
        context_index=train.user,
    )
    space = graph_space(world.graph, train.user[train.liked], train.item[train.liked])
    validate = catalogue(validation, [train], VALIDATING_USERS).ndcg
    scorer = catalogue(test, [train, validation], scored_users)
    return LearningTrial(
        SelfSelected(log, inputs, space, ExposureModels(log, seed), "estimated", validate),
        world.schema,
        scorer,
        "the NDCG@20 of held-out likes, in a ranking of the whole catalogue",
        [
            f"A random fifth of the ratings is the test. {len(scorer.inputs):,} users who like an "
            "item in it rank the whole catalogue, less the other items that they rated.",
            scorer.single_order_note(),
            *world.notes,
        ],
    )
