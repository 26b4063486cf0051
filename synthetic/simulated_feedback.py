"""MGPolicy's protocol: users of a simulator meet a logging policy, and leave trajectories."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from opebench.core.blocks import Index, blocks, quantile_actions, softmax
from opebench.core.errors import InputError
from opebench.core.log import Log
from opebench.core.sample import Source
from opebench.datasets.graphs.graph import Graph
from opebench.models.fitted import FittedModels
from opebench.policies.fixed import uniform
from opebench.policies.graph.tasks import graph_space
from opebench.policies.schema import Schema
from opebench.policies.task import Inputs, Policy, Task
from opebench.synthetic.catalogue import Catalogue, pair_table
from opebench.synthetic.learning import LearningTrial
from opebench.synthetic.ranking import ranking
from opebench.synthetic.simulator import Simulator

DISCOUNT = 0.5
"""The discount of the reward that validates."""


@dataclass(frozen=True, eq=False)
class SimulatedWorld:
    """What the trials of one data set share under simulated feedback."""

    graph: Graph
    schema: Schema
    simulator: Simulator
    context: np.ndarray
    """(users, features) that the logging policy goes by. No policy sees them."""

    exposure: np.ndarray | None
    """(items, features): the weights of a skewed logging policy."""

    tau: float
    scored: np.ndarray
    labels: sparse.csr_array
    """(scored users, items): what each likes."""

    draws: int
    notes: list[str]
    data: str


def simulated_trial(
    world: SimulatedWorld, source: Source, rng: np.random.Generator
) -> LearningTrial:
    """Log each user's rows, and split them into a trajectory and the rows that validate."""
    whole, seed = _draw_log(world, rng), int(rng.integers(2**31))
    count, kept = whole.n_contexts, world.draws * 3 // 4
    log = whole.take(np.flatnonzero(np.arange(whole.n) % world.draws < kept))
    liked = log.reward > 0
    space = graph_space(world.graph, log.context_index[liked], log.action[liked])
    inputs = Inputs(np.ones((count, 1), np.float32), np.arange(count))
    validate = HeldOut(inputs, whole, kept, source, FittedModels(whole, seed), seed)

    history = np.bincount(log.context_index[liked], minlength=count)
    shown = pair_table(whole.context_index, whole.action, (count, log.n_actions))[world.scored]
    positives = sparse.csr_array(world.labels > shown)
    if not len(rows := np.flatnonzero(positives.sum(axis=1))):
        raise InputError(
            f"with {world.draws} draws, no user likes an item that was not logged, so there is "
            "nothing to test on. Lower the setting draws"
        )
    users = world.scored[rows]
    scorer = Catalogue(inputs[users], positives[rows], shown[rows], history[users], seed)
    return LearningTrial(
        Task(log, inputs, space, FittedModels(log, seed), source, validate),
        world.schema,
        scorer,
        "the discounted reward of each user's held-out items, in the policy's order",
        [
            *world.notes,
            f"Each user has {world.draws} logged rows, and the median one {np.median(history):g} "
            f"training positives. {len(users):,} users rank all items that were not logged for "
            "them, of which they like at least one.",
            scorer.single_order_note(),
        ],
    )


def _draw_log(world: SimulatedWorld, rng: np.random.Generator) -> Log:
    count, items = len(world.context), world.schema.actions
    user = np.repeat(np.arange(count), world.draws)
    weights, context, tau = world.exposure, world.context, world.tau

    def probs(users: Index) -> np.ndarray:
        if weights is None:
            return uniform(count, len(items))(users)
        return softmax(context[users] @ weights.T / tau)

    level = rng.random(len(user))
    item, propensity = (level * len(items)).astype(int), np.full(len(user), 1 / len(items))
    for block in blocks(count, len(items)) if weights is not None else ():
        rows, table = slice(block.start * world.draws, block.stop * world.draws), probs(block)
        item[rows] = quantile_actions(table, user[rows] - block.start, level[rows])
        propensity[rows] = table[user[rows] - block.start, item[rows]]
    return Log(
        action=items[item],
        actions=items,
        reward=world.simulator.likes(user, item),
        context=context[:, 1:],
        context_index=user,
        propensity=propensity,
        logging_probs=probs,
    )


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The mean of Σ_t γ^t r_t, if each user were shown their held-out items in the policy's order.

    An item takes up time in proportion to 1/β, which undoes the skew of what was logged. One that
    the user also has in training takes none.
    """

    inputs: Inputs
    log: Log
    first: int
    """The first of each user's rows that is held out."""

    source: Source
    models: FittedModels
    seed: int

    def __call__(self, policy: Policy) -> float:
        shown, reward, time = self._rows
        scores = policy.scores_at(self.inputs, shown)
        order = ranking(scores, shown.shape[1], np.random.default_rng(self.seed))
        reward, time = (np.take_along_axis(each, order, axis=1) for each in (reward, time))
        worth = -np.diff(DISCOUNT ** time.cumsum(axis=1), prepend=1) / (1 - DISCOUNT)
        return float((worth * reward).sum(axis=1).mean())

    @cached_property
    def _rows(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        log = self.log
        columns = (log.action, log.reward, self.models.logging(self.source).logged)
        shown, reward, propensity = (
            x.reshape(log.n_contexts, -1)[:, self.first :] for x in columns
        )
        pair = (log.context_index * log.n_actions + log.action).reshape(log.n_contexts, -1)
        time = ~np.isin(pair[:, self.first :], pair[:, : self.first]) / propensity
        return shown, reward, time / np.maximum(time.mean(axis=1, keepdims=True), 1e-300)
