"""MGPolicy's protocol: users of a simulator meet a logging policy, and leave trajectories."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal

import joblib
import numpy as np
import pandas as pd
from annotated_types import Interval

from opebench.core.blocks import Index, blocks, quantile_actions, softmax
from opebench.core.errors import InputError
from opebench.core.log import Log
from opebench.core.sample import Source
from opebench.core.settings import Positive
from opebench.datasets.graphs.graph import Graph
from opebench.datasets.graphs.rated_graph import RatedGraph
from opebench.models.fitted import FittedModels
from opebench.models.softmax import fit_softmax
from opebench.policies.devices import require
from opebench.policies.fixed import uniform
from opebench.policies.schema import HISTORY, Schema
from opebench.policies.task import Inputs, Policy, Space, Task
from opebench.synthetic.learning import Learning, LearningTrial
from opebench.synthetic.metrics import Metric, Scores
from opebench.synthetic.ranking import METRICS, metrics_of, ranking
from opebench.synthetic.scoring import finite_scores
from opebench.synthetic.simulator import Simulator, fit_simulator
from opebench.synthetic.unbiased import user_factors

CUTOFFS = (10, 5, 20, 40)
GROUPS = 4
DISCOUNT = 0.5
"""Of the reward that validates."""

SCORED_USERS = 1000
POSITIVES, DRAWS = 5, range(20, 401, 20)
MAX_ROWS = 20_000_000


@dataclass(frozen=True, eq=False)
class Environment:
    """What the trials of one data set share."""

    graph: Graph
    schema: Schema
    simulator: Simulator
    context: np.ndarray
    """(users, features) that the logging policy goes by. No policy sees them."""

    exposure: np.ndarray | None
    """(items, features): the weights of a skewed logging policy."""

    scored: np.ndarray
    labels: np.ndarray
    """(scored users, items), packed into bits."""

    draws: int
    notes: list[str]
    data: str


@dataclass(frozen=True, kw_only=True)
class Interactive(Learning[Environment]):
    """Extend this with `read` to add a data set of ratings on a graph."""

    slow_learners = True

    draws: Annotated[
        int | None,
        Interval(ge=8, le=10_000),
        "Logged rows a user, of which a quarter validate. By default, enough for the median user "
        "to have five training positives under uniform logging.",
    ] = None
    logging: Annotated[
        Literal["uniform", "skewed"], "Skewed is a softmax fitted to what users chose to rate."
    ] = "uniform"
    tau: Annotated[Positive, "The skewed logging policy's temperature."] = 1.0
    propensities: Annotated[
        Literal["logged", "estimated"], "What learners use, unless they pin a source."
    ] = "logged"
    simulator: Annotated[
        Literal["ids", "attributes"], "What it sees. The paper's has attributes, which suit graphs."
    ] = "ids"
    precision: Annotated[
        float, Interval(ge=0, le=1), "Sets the simulator's threshold. The paper reports 0.9."
    ] = 0.9
    metagraphs: Annotated[
        str | None, "In place of the data set's own: item-{genre & year}-item; item-user-item."
    ] = None

    @abstractmethod
    def read(self, data_dir: Path | None) -> RatedGraph:
        """Read the data set's files."""

    def world(self, data_dir: Path | None) -> Environment:
        require("torch", "the simulator")
        data = self.read(data_dir)
        graph, count = data.graph, len(data.users)
        if self.metagraphs is not None:
            graph = replace(graph, patterns=[x for x in self.metagraphs.split(";") if x.strip()])
        if not graph.patterns:
            raise InputError("name at least one meta graph, as in metagraphs=item-user-item")
        if count * (self.draws or DRAWS[0]) > MAX_ROWS:
            raise InputError(f"users × draws is past the limit of {MAX_ROWS:,} logged rows")
        simulator = fit_simulator(data, self.simulator == "attributes", self.precision)
        scored = np.sort(np.random.default_rng(0).permutation(count)[:SCORED_USERS])
        labels = np.array([np.packbits(simulator.row(user)) for user in scored])
        share = np.bitwise_count(labels).sum(axis=1) / len(data.items)
        most = [n for n in DRAWS if count * n <= MAX_ROWS]
        enough = (n for n in most if 0.75 * n * np.median(share) >= POSITIVES)

        context, exposure = np.ones((count, 1), np.float32), None
        if self.logging == "skewed":
            rated = abs(simulator.known).astype(np.float32)
            context = np.column_stack([context, user_factors(rated) * count**0.5]).astype(
                np.float32
            )
            exposure = fit_softmax(context, rated).weights
        users = pd.DataFrame({"user": data.users})
        nobody = Log(
            action=data.items[:1], reward=[0], actions=data.items, context=users, context_index=[0]
        )
        note = f"{simulator} It marks {share.mean():.1%} of all pairs as liked."
        edges = [each.edges for each in graph.relations.values()]
        return Environment(
            graph,
            Schema.fit(nobody, "user"),
            simulator,
            context,
            exposure,
            scored,
            labels,
            self.draws or next(enough, most[-1]),
            [note, *data.notes],
            joblib.hash([data.ratings, edges, graph.patterns]),
        )

    def make_trial(self, world: Environment, rng: np.random.Generator) -> LearningTrial:
        whole, seed = self._log(world, rng), int(rng.integers(2**31))
        count, kept = whole.n_contexts, world.draws * 3 // 4
        log = whole.take(np.flatnonzero(np.arange(whole.n) % world.draws < kept))
        shown, liked = whole.action.reshape(count, -1), whole.reward.reshape(count, -1) > 0
        user, time = np.nonzero(liked[:, :kept])
        history = np.full((count, HISTORY), log.n_actions)
        place = np.arange(len(user)) - np.searchsorted(user, user)
        early = place < HISTORY
        history[user[early], place[early]] = shown[user, time][early]
        graph = world.graph.with_likes(user, shown[user, time])
        space = Space(1, np.zeros((log.n_actions, 0), np.float32), history, graph)
        inputs = Inputs(np.ones((count, 1), np.float32), np.arange(count))
        validate = HeldOut(inputs, whole, kept, self.propensities, FittedModels(whole, seed), seed)
        return LearningTrial(
            Task(log, inputs, space, FittedModels(log, seed), self.propensities, validate),
            world.schema,
            Catalogue(world, inputs, shown, np.bincount(user, minlength=count), seed),
            "the discounted reward of each user's held-out items, in the policy's order",
            [
                *world.notes,
                f"Each user has {world.draws} logged rows, and the median one "
                f"{np.median(liked[:, :kept].sum(axis=1)):g} training positives. "
                f"{len(world.scored):,} users rank all items that were not logged for them.",
            ],
        )

    def _log(self, world: Environment, rng: np.random.Generator) -> Log:
        count, items = len(world.context), world.schema.actions
        user = np.repeat(np.arange(count), world.draws)
        weights, context, tau = world.exposure, world.context, self.tau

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


@dataclass(frozen=True, eq=False)
class Catalogue:
    """The test: each scored user ranks every item that was not logged for them."""

    world: Environment
    inputs: Inputs
    shown: np.ndarray
    positives: np.ndarray
    """Each user's, in training."""

    seed: int

    def __call__(self, policy: Policy) -> Scores:
        rng, users = np.random.default_rng(self.seed), self.world.scored
        # Drawn first, so that users with as many positives are grouped alike for every policy.
        sparsest = np.lexsort((rng.random(len(users)), self.positives[users]))
        shares = blocks(len(users), len(self.world.schema.actions))
        values = np.concatenate([self._block(policy, block, rng) for block in shares], axis=2)
        by_user = {
            Metric(name, k): values[CUTOFFS.index(k), METRICS.index(name)]
            for name, cutoffs in [("ndcg", CUTOFFS), ("map", sorted(CUTOFFS))]
            for k in cutoffs
        }
        for number, members in enumerate(np.array_split(sparsest, min(GROUPS, len(users)))):
            by_user[Metric("ndcg", 10, f"group{number + 1}")] = by_user[Metric("ndcg", 10)][members]
        return Scores([(metric, float(each.mean())) for metric, each in by_user.items()])

    def _block(self, policy: Policy, block: slice, rng: np.random.Generator) -> np.ndarray:
        """(cutoffs, metrics, users)."""
        users = self.world.scored[block]
        scores = np.array(finite_scores(policy, self.inputs[users]))
        gains = np.unpackbits(self.world.labels[block], axis=1, count=scores.shape[1])
        np.put_along_axis(scores, self.shown[users], -1e38, axis=1)
        np.put_along_axis(gains, self.shown[users], 0, axis=1)
        ranked = np.take_along_axis(gains, ranking(scores, max(CUTOFFS), rng), axis=1)
        total = gains.sum(axis=1)
        ideal = np.arange(ranked.shape[1]) < total[:, None]
        return np.array([metrics_of(ranked, ideal, total, k) for k in CUTOFFS])
