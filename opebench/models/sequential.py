"""The models of an adaptive log, in which a row's reward is predicted from earlier rows only."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property, partial

import numpy as np

from opebench.core.actions import Actions
from opebench.core.adaptive import AdaptiveLog
from opebench.core.sample import Prediction
from opebench.models.external import RewardRegression, require_weights
from opebench.models.fitted import FittedModels
from opebench.models.flexible import Basis
from opebench.models.folds import Predictor, at_pairs, by_fold
from opebench.models.logistic import MergedRows, fit_logistic, pair_scores
from opebench.models.reward import Scale

FIRST_FIT, GROWTH = 30, 1.5
"""The model is first fitted after this many rows, and again whenever they have grown this much."""
FIRST_SEARCH, SEARCH_GROWTH = 1000, 10
"""The same for the search for terms beyond the linear ones."""


@dataclass(frozen=True, eq=False)
class SequentialModels(FittedModels):
    """Later rows depend on earlier rewards, so a model of shuffled folds would have seen them.

    Until the first fit, a row's prediction is the mean of the rewards before it. The very first
    row has none, and gets its own.
    """

    log: AdaptiveLog

    def reward_models(self) -> Mapping[str, Prediction]:
        return self._hindsight.reward_models()

    @cached_property
    def steady_rewards(self) -> np.ndarray:
        """The rewards as they would have been, had the actions' shares stayed the same."""
        log, model = self.log, self._hindsight.reward()
        shares = np.bincount(log.action, minlength=log.n_actions) / log.n
        usual = np.concatenate([model.table(block) @ shares for block, _, _ in log.blocks()])
        return np.asarray(log.reward - model.logged + usual[log.context_index])

    @cached_property
    def _hindsight(self) -> FittedModels:
        """The usual cross-fitted models, which serve ``auto`` and the checks but no interval."""
        return FittedModels(**{x.name: getattr(self, x.name) for x in fields(self) if x.init})

    def _fit_reward(self, weight: np.ndarray | None) -> Prediction:
        if isinstance(self.reward_model, np.ndarray):
            return super()._fit_reward(weight)
        log, features, next_search = self.log, self.features, FIRST_SEARCH
        first = log.order[:FIRST_FIT]
        means = log.reward[first].cumsum() / np.arange(1, len(first) + 1)
        running = np.zeros(log.n_contexts)
        running[log.context_index[first]] = np.append(means[0], means[:-1])
        predictors: list[Predictor] = [partial(_constant, running, log.n_actions)]
        period, start = np.zeros(log.n_contexts, np.intp), FIRST_FIT
        while start < log.n:
            earlier = log.order[:start]
            if self.flexible and self.reward_model is None and start >= next_search:
                basis = Basis(log.take(np.sort(earlier)), self.features, self.variables, self.seed)
                features, next_search = basis.features, start * SEARCH_GROWTH
            period[log.context_index[log.order[start:]]] = len(predictors)
            fit = self._builtin_on if self.reward_model is None else self._external_on
            predictors.append(fit(earlier, features, weight))
            start = int(start * GROWTH)
        table = by_fold(np.arange(log.n_contexts), period, predictors)
        return Prediction(log.at_logged(table), table)

    def _builtin_on(
        self, rows: np.ndarray, features: np.ndarray, weight: np.ndarray | None
    ) -> Predictor:
        contexts = self.log.context_index[rows]
        part = self.log.select(contexts)[0]
        scale = Scale.of(part.reward, centred=self.flexible)
        fraction = scale.fraction(part.reward)
        merged = MergedRows.merge(part, fraction, None if weight is None else weight[rows])
        every = np.ones(len(rows), bool)
        weights = fit_logistic(features[contexts], merged, every, part.n_actions).weights

        def predict(some: np.ndarray, actions: Actions | None) -> np.ndarray:
            if actions is None:
                return scale.reward(features[some] @ weights.T).astype(float)
            scores = partial(pair_scores, features[some], weights)
            return at_pairs(lambda *pairs: scale.reward(scores(*pairs)), actions)

        return predict

    def _external_on(
        self, rows: np.ndarray, features: np.ndarray, weight: np.ndarray | None
    ) -> Predictor:
        log = self.log
        if log.weight is not None:
            require_weights("reward model", self.reward_model)
            weight = log.weight if weight is None else log.weight * weight
        regression = RewardRegression(
            self.reward_model,
            features[log.context_index[rows]],
            log.action[rows],
            log.reward[rows],
            None if weight is None else weight[rows],
            log.n_actions,
            self.seed,
        )
        return lambda some, actions: regression(features[some], actions)


def _constant(
    values: np.ndarray, n_actions: int, contexts: np.ndarray, actions: Actions | None
) -> np.ndarray:
    is_real = np.ones(n_actions, bool) if actions is None else actions >= 0
    return np.asarray(values[contexts, None] * is_real)
