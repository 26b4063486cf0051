"""All the models of a candidate log. Each gives one number for every candidate."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from opebench.core.blocks import BLOCK_CELLS, blocks, read_only
from opebench.core.candidates import CandidateLog
from opebench.core.errors import FitWarning, InputError
from opebench.core.sample import Prediction, Source
from opebench.models import uncertainty
from opebench.models.candidates.item_appeal import Appeal, item_appeal
from opebench.models.candidates.pair_fits import Scorer, by_item, fit_choice, fit_reward
from opebench.models.candidates.pair_terms import BLOCK_ROWS, PairBasis
from opebench.models.candidates.pairs import Design
from opebench.models.external import RewardRegression, logging_predictor
from opebench.models.fitted import FittedModels
from opebench.models.flexible import TERM_SCALE
from opebench.models.logging import MIN_PROPENSITY
from opebench.models.reward import Scale
from opebench.models.terms import Term
from opebench.models.variables import Variable, variables_of

MAX_CELLS = 2**25
"""A model is fitted to a sample of whole decisions with at most this many features in all."""
MAX_INDICATED_ITEMS = 64
"""A user's logging model gets an indicator for each of this many of the commonest items."""

type Predictor = Callable[[Design], np.ndarray]


@dataclass(frozen=True, eq=False)
class CandidateModels(FittedModels):
    """The models of a `CandidateLog`, which work from the features of each pair."""

    log: CandidateLog

    def logging(self, source: Source) -> Prediction:
        if source not in self._logging:
            self._logging[source] = self._logged() if source == "logged" else self._estimate(source)
        return self._logging[source]

    def candidate_probs(self, source: Source) -> np.ndarray:
        """Return the logging policy's probability of every row of the log's sets."""
        return self.log.sets.flat(self.logging(source).table)

    @cached_property
    def variables(self) -> list[Variable]:
        """The columns of the context, and those of each decision's chosen candidate."""
        log = self.log
        return [*variables_of(log.context), *variables_of(log.sets.features.take(log.chosen))]

    @cached_property
    def _linear(self) -> PairBasis:
        return PairBasis.linear(self.log, self.seed)

    @cached_property
    def _reward_basis(self) -> PairBasis:
        if not self.confounded:
            return self._linear.for_rewards()
        basis, own = self._choice_basis, self._appeal.own
        if own is None:
            return basis
        term = Term("the item's appeal", frozenset(), lambda rows: TERM_SCALE * own[rows, None])
        return replace(basis, terms=[*basis.terms, term])

    @cached_property
    def _appeal(self) -> Appeal:
        basis = self._choice_basis
        scorer = self._fit_choice(basis, None, self._cells)
        return item_appeal(self.log, basis.plain, scorer, self._scores(basis, [scorer]))

    @cached_property
    def _choice_basis(self) -> PairBasis:
        """Both models get the terms of either, so that a confounder is adjusted for twice."""
        basis = self._linear.for_choices()
        return basis.for_rewards() if self.confounded else basis

    @cached_property
    def _reward_models(self) -> dict[str, Prediction]:
        if self.reward_model is None:
            return {"flexible": self._reward}
        return {"flexible": self._flexible_reward(), "yours": self._reward}

    def _fit_reward(self, weight: np.ndarray | None) -> Prediction:
        if self.reward_model is None:
            return self._flexible_reward(weight)
        if not isinstance(self.reward_model, np.ndarray):
            return self._external_reward(weight)
        if weight is not None:
            raise ValueError("it refits the reward model, but was given finished predictions")
        return self._prediction(self.reward_model)

    def _flexible_reward(self, weight: np.ndarray | None = None) -> Prediction:
        log, basis, fold = self.log, self._reward_basis, self._more_folds
        some = basis.decisions(self._cells // basis.width)
        scale, design = Scale.of(log.reward, centred=True), basis.design(log.chosen[some])
        fraction, weight = scale.fraction(log.reward[some]), self._weight(weight)[some]
        scorers = [
            fit_reward(design, fraction, weight * (fold[some] != part))
            for part in range(fold.max() + 1)
        ]
        if not all(each.converged for each in scorers):
            warnings.warn("The reward model did not converge.", FitWarning, stacklevel=2)
        return self._prediction(scale.reward(self._scores(basis, scorers, fold)))

    def _external_reward(self, weight: np.ndarray | None) -> Prediction:
        log, design = self.log, self._linear.design(self.log.chosen)
        is_weighted = weight is not None or log.weight is not None

        def inputs(pairs: Design) -> tuple[np.ndarray, np.ndarray]:
            return pairs.shared, np.zeros(
                len(pairs.shared), int
            ) if pairs.item is None else pairs.item

        def fit(rows: np.ndarray) -> Predictor:
            own = self._weight(weight)[rows] if is_weighted else None
            data = *inputs(design.take(rows)), log.reward[rows], own, max(design.n_items, 1)
            regression = RewardRegression(self.reward_model, *data, self.seed)
            return lambda pairs: regression.at(*inputs(pairs))

        predictors = [fit(np.flatnonzero(self.fold != part)) for part in range(self.fold.max() + 1)]
        return self._prediction(self._scores(self._linear, predictors, self.fold))

    def _logged(self) -> Prediction:
        if self.log.candidate_probs is None:
            return super()._logged()
        return self._prediction(self.log.candidate_probs)

    def _estimate(self, source: Source) -> Prediction:
        if source == "neighbours":
            raise InputError("a log with a row for each candidate has no neighbours' propensities")
        if self.logging_model is not None:
            probs = self._external_probs
        elif source == "estimated":
            probs = self._appeal.probs
        else:
            # Beside logged propensities "held-out" is only a feature, and not worth a search.
            is_feature = source == "held-out" and not self.confounded
            probs = self._cross_fitted(self._reward_basis if is_feature else self._choice_basis)
        if probs[self.log.chosen].min() < MIN_PROPENSITY:
            warnings.warn(
                "The logging model gives some chosen candidates no probability. "
                f"Those propensities were raised to {MIN_PROPENSITY:g}.",
                FitWarning,
                stacklevel=2,
            )
        return self._prediction(np.maximum(probs, MIN_PROPENSITY))

    def _cross_fitted(self, basis: PairBasis) -> np.ndarray:
        scorers = [
            self._fit_choice(basis, self.fold != part, MAX_CELLS // 16)
            for part in range(self.fold.max() + 1)
        ]
        return self._calibrated(self._scores(basis, scorers, self.fold))

    @cached_property
    def _external_probs(self) -> np.ndarray:
        """A classifier of whether a candidate was chosen gives log-odds, which serve as scores."""
        basis = self._linear

        def inputs(pairs: Design) -> np.ndarray:
            if pairs.item is None:
                return pairs.shared
            common = np.arange(min(pairs.n_items, MAX_INDICATED_ITEMS))
            return np.hstack([pairs.shared, pairs.item[:, None] == common], dtype=np.float32)

        def fit(allowed: np.ndarray) -> Predictor:
            rows = basis.choices(MAX_CELLS // basis.width, allowed)[0]
            taken = self.log.was_chosen[rows].astype(int)
            features = inputs(basis.design(rows))
            predict = logging_predictor(self.logging_model, features, taken, 2, self.seed)
            return lambda pairs: np.log(predict(inputs(pairs)) + 1e-6) @ np.array([-1, 1])

        predictors = [fit(self.fold != part) for part in range(self.fold.max() + 1)]
        return self._calibrated(self._scores(basis, predictors, self.fold))

    def _calibrated(self, scores: np.ndarray) -> np.ndarray:
        """Fit a temperature and a share of uniform choices to held-out scores."""
        rows, sets, chosen, weight = self._linear.choices(MAX_CELLS // 64)
        design = Design(scores[rows, None].astype(np.float32))
        scorer = fit_choice(design, sets, chosen, weight, explores=True)
        return scorer.probabilities(scores * scorer.shared[0], self.log.sets)

    @property
    def _cells(self) -> int:
        """A few shared weights are known well enough from a part of a large log."""
        if len(self._linear.plain.encoder.items) > self.log.n / 1000:
            return MAX_CELLS
        return int(np.clip(8 * self.log.sets.n_rows, MAX_CELLS // 4, MAX_CELLS // 2))

    def _fit_choice(self, basis: PairBasis, allowed: np.ndarray | None, cells: int) -> Scorer:
        rows, sets, chosen, weight = basis.choices(cells // max(basis.width, 16), allowed)
        loose = allowed is None and not basis.plain.encoder.items
        scorer = fit_choice(
            basis.design(rows),
            sets,
            chosen,
            weight,
            explores=True,
            tolerance=1e-3,
            loose=loose,
        )
        if not scorer.converged:
            message = "The logging model did not converge, so estimated propensities may be off."
            warnings.warn(message, FitWarning, stacklevel=2)
        return scorer

    @cached_property
    def _uncertainty(self) -> np.ndarray:
        """The score's gradient has a shared part and the item's own, which count alike."""
        design, rows = self._linear.design(self.log.chosen), np.arange(self.log.n)
        counts = sparse.csr_array(np.ones((self.log.n, 1)))
        shared = uncertainty.per_action(design.shared, counts, design.shared, rows, 0 * rows)
        if design.item is None or design.context is None:
            return read_only(shared)
        # Items may be many, so only the diagonal of each one's matrix is kept.
        squares = design.context**2 / (design.context**2).sum(axis=1, keepdims=True)
        seen = by_item(replace(design, context=squares), np.ones(self.log.n))
        own = (squares / (1 + seen.reshape(-1, design.n_items).T[design.item])).sum(axis=1)
        return read_only(np.sqrt((shared**2 + own) / 2))

    def _scores(
        self, basis: PairBasis, predictors: Sequence[Predictor], fold: np.ndarray | None = None
    ) -> np.ndarray:
        """Score every candidate, by the predictor of its decision's fold if there are folds."""
        sets = self.log.sets
        scores = np.empty(sets.n_rows)
        for block in blocks(sets.n_rows, BLOCK_CELLS // BLOCK_ROWS):
            design = basis.design(block)
            if fold is None:
                scores[block] = predictors[0](design)
                continue
            parts = fold[sets.owner[block]]
            for part, predict in enumerate(predictors):
                if len(rows := np.flatnonzero(parts == part)):
                    scores[block.start + rows] = predict(design.take(rows))
        return scores

    def _prediction(self, by_candidate: np.ndarray) -> Prediction:
        return Prediction(by_candidate[self.log.chosen], self.log.sets.table(by_candidate))

    def _weight(self, weight: np.ndarray | None) -> np.ndarray:
        own = np.ones(self.log.n) if self.log.weight is None else self.log.weight
        return own if weight is None else own * weight
