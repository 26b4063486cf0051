"""POTEC (Saito, Yao and Joachims 2025): a network picks a cluster, and a regression the action."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
from annotated_types import Interval
lazy from sklearn.cluster import AgglomerativeClustering

from opebench.core.actions import offer_mask
from opebench.policies.batch import EXCLUDED, Batch, Tensor
from opebench.policies.holdout import reward_scorer
from opebench.policies.learners import objective
from opebench.policies.ranker import Scorer, on_offer
from opebench.policies.task import Inputs, Shared, Task

type Clusters = Annotated[int | None, Interval(ge=1, le=1000)]

PROFILE_CONTEXTS = 256
GAP = 30.0
"""The margin by which a cluster's best action outscores its others, which leaves them no chance."""


@dataclass(frozen=True, eq=False)
class TwoStage(Shared):
    """In these scores, each cluster's best action on offer has the cluster's logit.

    Attributes:
        network: The mean of its scores for a cluster's actions is the cluster's logit.
        reward: The reward model, which ranks the actions within a cluster.
        cluster: The cluster of each action.
    """

    saved_as: ClassVar[str] = "two-stage"
    network: Scorer
    reward: Scorer
    cluster: np.ndarray

    def __call__(self, inputs: Inputs) -> np.ndarray:
        logits = (self.network(inputs) @ _averaging(self.cluster))[:, self.cluster]
        predicted = self.reward(inputs)
        best = _cluster_maxima(on_offer(predicted, inputs), self.cluster)[:, self.cluster]
        return np.asarray(
            np.where(predicted == best, logits, logits.min(1)[:, None] - GAP + predicted)
        )


def two_stage(task: Task, network: Scorer, clusters: int | None = None) -> TwoStage:
    return TwoStage(network, reward_scorer(task), clusters_of(task, clusters))


@objective("potec", scorer=two_stage, source="Saito, Yao and Joachims 2025")
def potec(batch: Batch, clusters: Clusters = None) -> Tensor:
    """Maximise mean[π(c|x)/β(c|x) (r − q̂(x,a)) + Σ_c′ π(c′|x) max_{a′∈c′} q̂(x,a′)] over a policy
    for clusters of actions. Unless the log has clusters, actions whose predicted rewards are alike
    form them, √actions by default."""
    data, log = batch.data, batch.data.log
    cluster = clusters_of(data.task, clusters)
    # A cluster's propensity needs those of all its actions, which few logs record.
    has_all = batch.source != "logged" or log.logging_probs is not None
    source, own = batch.source if has_all else "estimated", cluster[log.action]

    def best() -> np.ndarray:
        predicted = data.reward().table(slice(None))
        if log.candidates is not None:
            predicted = np.where(offer_mask(log.candidates, log.n_actions), predicted, EXCLUDED)
        return _cluster_maxima(predicted, cluster)

    def weighted_residual() -> np.ndarray:
        by_cluster = data.logging(source).table(slice(None)) @ (_averaging(cluster) > 0)
        residual = log.reward - data.reward().logged
        return np.asarray(residual / by_cluster[log.context_index, own])

    value = batch.constant(("cluster values", clusters), best)
    absent = value <= EXCLUDED
    logits = batch.scores @ batch.constant(("averaging", clusters), lambda: _averaging(cluster))
    probs = logits.masked_fill(absent, EXCLUDED).softmax(dim=1)
    direct = (probs * value.masked_fill(absent, 0)).sum(dim=1).index_select(0, batch.context)
    taken = probs[batch.context, batch.constant(("cluster", clusters), lambda: own)]
    correction = taken * batch.constant(("residual", clusters, source), weighted_residual)
    return -batch.mean(direct + correction)


def clusters_of(task: Task, count: int | None) -> np.ndarray:
    """Return each action's cluster: the log's own, or by Ward's method on predicted rewards."""
    if task.log.clusters is not None and count is None:
        return task.log.clusters

    def compute() -> np.ndarray:
        actions = task.log.n_actions
        if (wanted := count or max(2, round(actions**0.5))) >= actions:
            return np.arange(actions)
        inputs = task.inputs[:: len(task.inputs) // PROFILE_CONTEXTS + 1]
        profiles = reward_scorer(task)(inputs).T
        return np.asarray(AgglomerativeClustering(wanted).fit_predict(profiles), np.int64)

    return task.cached(("clusters", count), compute)


def _averaging(cluster: np.ndarray) -> np.ndarray:
    """Return the (actions, clusters) matrix that averages over each cluster's actions."""
    members = cluster[:, None] == np.arange(cluster.max() + 1)
    return np.asarray(members / members.sum(axis=0), np.float32)


def _cluster_maxima(values: np.ndarray, cluster: np.ndarray) -> np.ndarray:
    order = np.argsort(cluster, kind="stable")
    starts = np.searchsorted(cluster[order], np.arange(cluster.max() + 1))
    return np.asarray(np.maximum.reduceat(values[:, order], starts, axis=1))
