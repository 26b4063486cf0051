"""Propensities for a log of many users and items, such as ratings that users chose to give."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
lazy from sklearn.cluster import MiniBatchKMeans
lazy from sklearn.preprocessing import normalize

from opebench.core.log import Log
from opebench.core.sample import Prediction, Source
from opebench.models.fitted import FittedModels
from opebench.models.softmax import action_counts
from opebench.synthetic.unbiased import user_factors

MAX_CLUSTERS, USERS_A_CLUSTER = 64, 10


@dataclass(frozen=True, eq=False)
class ExposureModels:
    """These models see only the cluster of users that a row's user belongs to.

    Users are clustered by what they rated, and the usual models are fitted to the clusters'
    centres. A softmax over the catalogue then costs clusters × items, and not users × items.
    It implements ``core.sample.Models``, for a log whose contexts are its users.
    """

    log: Log
    seed: int

    def logging(self, source: Source) -> Prediction:
        return self._by_user(self._fitted.logging(source))

    def uncertainty(self) -> np.ndarray:
        return self._fitted.uncertainty()

    def reward(self, weight: np.ndarray | None = None) -> Prediction:
        return self._by_user(self._fitted.reward(weight))

    def reward_models(self) -> Mapping[str, Prediction]:
        return {name: self._by_user(each) for name, each in self._fitted.reward_models().items()}

    @cached_property
    def _clusters(self) -> tuple[np.ndarray, np.ndarray]:
        """Each user's cluster, and the clusters' centres."""
        factors = normalize(user_factors(action_counts(self.log)))
        count = min(MAX_CLUSTERS, -(-len(factors) // USERS_A_CLUSTER))
        found = MiniBatchKMeans(count, random_state=self.seed).fit(factors)
        return found.labels_, found.cluster_centers_

    @cached_property
    def _fitted(self) -> FittedModels:
        log, (cluster, centres) = self.log, self._clusters
        by_cluster = Log(
            action=log.action,
            actions=log.n_actions,
            reward=log.reward,
            propensity=log.propensity,
            weight=log.weight,
            context=centres,
            context_index=cluster[log.context_index],
        )
        return FittedModels(by_cluster, self.seed)

    def _by_user(self, found: Prediction) -> Prediction:
        cluster = self._clusters[0]
        return Prediction(found.logged, lambda users, *rest: found.table(cluster[users], *rest))
