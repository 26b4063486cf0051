"""Learning tasks from a log of impressions, whose users and items are the nodes of a graph."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse
lazy from sklearn.preprocessing import normalize
lazy from sklearn.utils.extmath import randomized_svd

from opebench.core.blocks import blocks
from opebench.core.log import Log
from opebench.core.sample import Source
from opebench.datasets.graphs.graph import USER, Graph
from opebench.policies.graph.tasks import graph_space
from opebench.policies.rewards import RewardScale
from opebench.policies.schema import Schema
from opebench.policies.task import Inputs, Policy, Task
from opebench.synthetic.exposure import ExposureModels

VALIDATION = "SNIPS on an eighth of the rows, for a policy that favours the top of each ranking"
VALIDATION_SHARE, VALIDATION_ROWS = 0.125, 20_000

TOP_SHARE = 0.05
"""In validation, an item's chance is in proportion to (its rank + this share of the items)⁻²."""

FACTORS, MAX_CATEGORIES = 4, 50
_KEPT = ("propensity", "position", "decision", "weight", "segment", "time", "minimize")


@dataclass(frozen=True, eq=False)
class Impressions:
    """The rows of a log, in order of time, each with its ``user`` and ``item`` in the graph."""

    log: Log
    user: np.ndarray
    item: np.ndarray
    graph: Graph
    schema: Schema
    source: Source
    seed: int

    @cached_property
    def inputs(self) -> Inputs:
        """One context for each user."""
        count = len(self.schema.users)
        return Inputs(np.ones((count, 1), np.float32), np.arange(count))

    @cached_property
    def logged_items(self) -> np.ndarray:
        """The items that have a row."""
        return np.unique(self.item)

    def levels(self, rng: np.random.Generator) -> np.ndarray:
        """Spread the rows evenly over [0, 1) at random. The rows of one decision share a level."""
        unit = np.arange(self.log.n) if self.log.decision is None else self.log.decision
        count = unit.max() + 1
        return np.asarray(rng.permutation(count)[unit] / count)

    def task(self, rows: np.ndarray) -> Task:
        """Return the task of training on most of some rows, and validating on the rest.

        Its likes are the training rows whose rewards are nearer to a high one than to a low one.
        """
        level = self.levels(np.random.default_rng(self.seed))[rows]
        held = level <= np.quantile(level, min(VALIDATION_SHARE, VALIDATION_ROWS / len(rows)))
        propensity = self.log.propensity
        gain, weight = self.log.gain[rows], self.log.weight
        whole = Log(
            action=self.schema.actions[self.item[rows]],
            actions=self.schema.actions,
            reward=RewardScale.of(gain).apply(gain).clip(0, 1),
            propensity=None if propensity is None else propensity[rows],
            context=np.empty((len(self.inputs), 0)),
            context_index=self.user[rows],
            weight=None if weight is None else weight[rows],
        )
        log = whole.take(np.flatnonzero(~held))
        liked = log.reward > 0.5
        space = graph_space(self.graph, log.context_index[liked], log.action[liked])
        validate = _TopOfRanking(self, ExposureModels(whole, self.seed), held, gain[held])
        return Task(log, self.inputs, space, ExposureModels(log, self.seed), self.source, validate)

    def described(self) -> Log:
        """Return the rows for an estimator, with a description of each user in place of the id.

        It has the log's other contexts and the user's attributes. If propensities are to be
        estimated, it also sums up what else the user was shown.
        """
        log, user = self.log, self.user
        context = pd.DataFrame(log.contexts(log.context_index)).rename(columns=str)
        context = context.drop(columns=self.schema.user_column).reset_index(drop=True)
        for step in self.graph.steps:
            if step.start == USER and self.graph.sizes[step.end] <= MAX_CATEGORIES:
                matrix = self.graph.matrix(step)
                if matrix.sum(axis=1).max() == 1:
                    value = (matrix @ np.arange(1, matrix.shape[1] + 1)).astype(int)
                    context[f"the user's {step.relation}"] = value[user].astype(str)
        if self.source != "logged":
            for k, column in enumerate(self._shown_otherwise().T, 1):
                context[f"factor {k} of the user's other impressions"] = column
        return Log(
            action=self.schema.actions[self.item],
            actions=self.schema.actions[self.logged_items],
            reward=log.reward,
            context=context,
            group=user if log.group is None and log.decision is None else log.group,
            **{name: getattr(log, name) for name in _KEPT},
        )

    def _shown_otherwise(self) -> np.ndarray:
        """Return the (rows, factors) mean vector of the items in the user's other rows."""
        shape = len(self.inputs), len(self.schema.actions)
        shown = sparse.csr_array((np.ones(self.log.n), (self.user, self.item)), shape)
        items = randomized_svd(normalize(shown), min(FACTORS, *shape), random_state=0)[2].T
        others = np.maximum(shown.sum(axis=1) - 1, 1)[self.user, None]
        return np.asarray(((shown @ items)[self.user] - items[self.item]) / others)


@dataclass(frozen=True, eq=False)
class _TopOfRanking:
    """Estimates the value of showing items from near the top of a policy's rankings.

    The very first item matches too few held-out rows to tell two policies apart.
    """

    impressions: Impressions
    models: ExposureModels
    held: np.ndarray
    reward: np.ndarray

    def __call__(self, policy: Policy) -> float:
        log, inputs = self.models.log, self.impressions.inputs
        user, item, rank = log.context_index[self.held], log.action[self.held], []
        order = np.argsort(user)
        for block in blocks(len(order), log.n_actions):
            users, row = np.unique(user[order[block]], return_inverse=True)
            scores = policy.scores(inputs[users])[row]
            own = np.take_along_axis(scores, item[order[block], None], axis=1)
            rank.append(((scores > own).sum(axis=1) + (scores >= own).sum(axis=1)) / 2)
        chance = (np.concatenate(rank) + TOP_SHARE * log.n_actions) ** -2
        weight = chance / self.models.logging(self.impressions.source).logged[self.held][order]
        weight = weight.clip(max=weight.mean() * len(weight) ** 0.5)
        if log.weight is not None:
            weight = weight * log.weight[self.held][order]
        return float(weight @ self.reward[order] / weight.sum())
