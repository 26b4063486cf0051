"""The models of lists whose items have features, as documents do. They work on pairs."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd
from scipy import sparse

from opebench.core.actions import Actions
from opebench.core.blocks import Index, blocks, read_only
from opebench.core.candidate_sets import CandidateSets, Runs
from opebench.core.rankings import RankingLog
from opebench.core.sample import Prediction, Source
from opebench.models import uncertainty
from opebench.models.candidates.pair_fits import Scorer, fit_choice, fit_reward
from opebench.models.candidates.pairs import Design, PairEncoder, Pairs
from opebench.models.folds import at_pairs
from opebench.models.rankings import RankingModels, remaining_items
from opebench.models.reward import Scale

MAX_CHOICE_CELLS = 2**24
"""The ranker is fitted on as many lists as keep their pairs × features within this."""


@dataclass(frozen=True, eq=False)
class _Encoded:
    """Some contexts, which can be paired with any of a log's items."""

    encoder: PairEncoder
    context: np.ndarray
    items: pd.DataFrame

    def design(self, contexts: np.ndarray, items: np.ndarray) -> Design:
        """Encode the pairs of ``contexts[i]`` and ``items[i]``."""
        return Pairs(self.encoder, self.context[contexts], _alone(self.items, items)).design()

    def scores(self, scorer: Scorer, contexts: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Score such pairs, a block at a time."""
        parts = [scorer(self.design(contexts[x], items[x])) for x in blocks(len(items), 16)]
        return np.concatenate([np.empty(0, np.float32), *parts])


@dataclass(frozen=True, eq=False)
class DescribedModels(RankingModels):
    """A conditional logit of the lists and a logistic model of the rewards, on items' features."""

    @cached_property
    def _lists(self) -> _Encoded:
        log, items = self.log, pd.DataFrame(self.log.action_features)
        context = log.list_context
        encoder = PairEncoder.fit(context, _alone(items, log.action), products=True)
        return _Encoded(encoder, encoder.on(context, _alone(items, log.action[:1])).context, items)

    @cached_property
    def _reward_models(self) -> dict[str, Prediction]:
        if self.reward_model is None:
            return {"features": self._reward}
        return {"features": self._pair_reward(None), "yours": self._reward}

    @cached_property
    def _first_reward(self) -> Prediction:
        return self._pair_reward(1.0 * (self.log.earned_above == 0))

    def _fit_reward(self, weight: np.ndarray | None) -> Prediction:
        is_ours = self.reward_model is None
        return self._pair_reward(weight) if is_ours else super()._fit_reward(weight)

    def _pair_reward(self, weight: np.ndarray | None) -> Prediction:
        log, fold = self.log, self._more_folds
        scale, slots = Scale.of(log.reward, centred=True), np.eye(log.n_slots, dtype=np.float32)
        own = np.ones(log.n) if log.weight is None else log.weight
        own, fraction = own if weight is None else own * weight, scale.fraction(log.reward)

        def design(rows: np.ndarray, items: np.ndarray) -> Design:
            return self._lists.design(log.decision[rows], items).beside(slots[log.slot[rows]])

        logged = design(np.arange(log.n), log.action)
        training = (np.flatnonzero(fold != part) for part in range(fold.max() + 1))
        scorers = [fit_reward(logged.take(rows), fraction[rows], own[rows]) for rows in training]

        def predict(rows: np.ndarray, place: np.ndarray, items: np.ndarray) -> np.ndarray:
            scores = np.empty(len(items))
            for block in blocks(len(items), 16):
                pairs, parts = design(rows[place[block]], items[block]), fold[rows[place[block]]]
                scores[block] = np.choose(parts, [scorer(pairs) for scorer in scorers])
            return scale.reward(scores)

        def table(contexts: Index, actions: Actions | None = None, /) -> np.ndarray:
            rows = np.arange(log.n)[contexts]
            every = np.broadcast_to(np.arange(log.n_actions), (len(rows), log.n_actions))
            return at_pairs(partial(predict, rows), every if actions is None else actions)

        return Prediction(table(slice(None), log.action[:, None])[:, 0], table)

    def _scores(self, source: Source) -> np.ndarray:
        if self.logging_model is not None:
            return super()._scores(source)
        log = self.log
        every = np.broadcast_to(np.arange(log.n_actions), (log.n_lists, log.n_actions))
        offers = every if log.offers is None else log.offers
        scores = at_pairs(partial(self._lists.scores, self._scorer), offers)
        return np.where(offers < 0, -np.inf, scores)

    def _fits_by_slot(self, source: Source) -> bool:
        return False

    @cached_property
    def _scorer(self) -> Scorer:
        log, encoded = self.log, self._lists
        if self.separate and self.logging_fit == "separate":
            log = self.separate()
            encoded = replace(encoded, context=encoded.encoder.context.transform(log.list_context))
        width = encoded.design(log.decision[:1], log.action[:1]).shared.shape[1]
        rows, remaining = remaining_items(log, MAX_CHOICE_CELLS // width, self.seed)
        choice, column = np.nonzero(remaining >= 0)
        items = remaining[choice, column]
        return fit_choice(
            encoded.design(log.decision[rows][choice], items),
            Runs(np.concatenate([[0], np.bincount(choice).cumsum()])),
            np.flatnonzero(items == log.action[rows][choice]),
            None if log.weight is None else log.weight[rows],
            loose=self.flexible,
        )

    def _slot_uncertainty(self) -> np.ndarray:
        log, rows = self.log, np.arange(self.log.n)
        features = self._lists.design(log.decision, log.action).shared
        counts = sparse.csr_array(np.ones((log.n, 1)))
        return read_only(uncertainty.per_action(features, counts, features, rows, 0 * rows))


def models_for(log: RankingLog) -> type[RankingModels]:
    """Return the class of the models that suit a log of lists."""
    return RankingModels if log.action_features is None else DescribedModels


def _alone(features: pd.DataFrame, items: np.ndarray) -> CandidateSets:
    """Make a set of one for each of some items."""
    rows, (distinct, codes) = np.arange(len(items) + 1), np.unique(items, return_inverse=True)
    return CandidateSets(rows, codes, pd.Index(distinct), features.take(items), rows[:-1])
