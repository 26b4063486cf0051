"""Logging and reward models for real columns.

Each is the linear model on further terms that the log calls for, and then boosted trees on what
is left. Where propensities are estimated, both models get the terms of either, so that a confounder
is adjusted for twice if it shows in the actions or in the rewards (Belloni, Chernozhukov and
Hansen 2014).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from opebench.core.blocks import Index, Table, blocks, read_only, sigmoid, softmax
from opebench.core.log import Log
from opebench.models.boosting import Objective, Trees, fit_trees
from opebench.models.design import centred, take_rows
from opebench.models.features import MAX_INDICATOR_CELLS, MAX_INDICATORS
from opebench.models.logistic import MergedRows, fit_logistic, pair_scores
from opebench.models.reward import Scale
from opebench.models.row_weights import row_weights
from opebench.models.score_tests import Column, Residuals, reward_residuals
from opebench.models.softmax import action_counts, fit_softmax
from opebench.models.term_search import Fit, search_terms
from opebench.models.terms import Term, smooth_term
from opebench.models.threads import for_each, in_threads
from opebench.models.variables import Variable

MAX_ROWS = 50_000
"""Terms are searched for, and trees are grown, on a sample of at most this many rows."""
CONCLUSIVE_ROWS = 20_000
MAX_SEARCH_CELLS = 2**21
MAX_OUTPUTS = 6
"""The search reads the residuals of this many of the commonest actions."""
MAX_TREE_ACTIONS = 16
NARROW, TERM_SCALE = 4, 3
"""A narrow term that passed its test is scaled up, which spares it most of the ridge penalty."""
MAX_FEATURE = 6
"""A standardised number is cut off here, so that an outlier cannot drive a prediction to 0 or 1."""


@dataclass(frozen=True, eq=False)
class Basis:
    """The features of a log's flexible models."""

    log: Log
    linear: np.ndarray
    """The (contexts, features) array of the linear models."""
    variables: Sequence[Variable]
    seed: int
    confounded: bool = False
    """Whether propensities are estimated, so that the logging model's terms are searched too."""

    @cached_property
    def terms(self) -> list[Term]:
        """The terms that the log calls for, beyond the normal scores of skewed columns."""
        rows, width = self._sample, min(MAX_INDICATORS, MAX_INDICATOR_CELLS // len(self.linear))
        terms, linear = self._skewed, partial(self._features, self._skewed)
        columns = [Column(variable, rows.context_index) for variable in self.variables]
        for fit in [self._fit_actions] * self.confounded + [self._fit_rewards]:
            terms = search_terms(columns, linear, rows.context_index, fit, width, terms)
        return terms[len(self._skewed) :]

    @cached_property
    def features(self) -> np.ndarray:
        """The linear models' features, followed by the terms'. Without any, the very same array."""
        if not (terms := [*self._skewed, *self.terms]):
            return self.linear
        width = self.linear.shape[1] + sum(term.width for term in terms)
        features = np.empty((len(self.linear), width), np.float32)

        def fill(block: slice) -> None:
            features[block] = self._features(terms, block)

        for_each(fill, blocks(len(features), width // 2))
        return read_only(centred(features))

    @property
    def is_surely_linear(self) -> bool:
        """Whether so many rows called for no term that a smooth model would gain nothing either."""
        return self._sample.n >= CONCLUSIVE_ROWS and not self.terms

    def corrected_logging(self, probs: Table, fold: np.ndarray) -> Table:
        """Return the logging model's probabilities, with cross-fitted trees if they help."""
        if not self.terms or not 1 < self.log.n_actions <= MAX_TREE_ACTIONS:
            return probs
        rows = self._sample
        inputs, scores = (
            self._tree_inputs(rows.context_index),
            np.log(probs(rows.context_index) + 1e-30),
        )
        if not (
            trees := self._grow(
                inputs, rows.action, [scores] * (fold.max() + 1), fold, "multiclass"
            )
        ):
            return probs
        added = self._by_fold(trees, fold)
        return lambda contexts: softmax(np.log(probs(contexts) + 1e-30) + added[contexts])

    def reward_correction(
        self, weights: Sequence[np.ndarray], fold: np.ndarray
    ) -> np.ndarray | None:
        """Return what trees add to the log-odds of each fold's linear ``weights``, if they help.

        It has a column for each action or, where that would take too long, one for all.
        """
        if not self.terms:  # where a linear model passes every test, trees find nothing either
            return None
        log, rows = self.log, self._sample
        inputs = self._tree_inputs(rows.context_index)
        if by_action := log.n_actions <= max(4, MAX_SEARCH_CELLS // 2 // log.n_contexts):
            inputs = np.column_stack([inputs, rows.action])
        scores = [
            pair_scores(self.features, each, rows.context_index, rows.action) for each in weights
        ]
        fraction = Scale.of(log.reward, centred=True).fraction(rows.reward)
        if not (trees := self._grow(inputs, fraction, scores, fold, "cross_entropy")):
            return None
        actions = range(log.n_actions) if by_action else [None]
        return np.hstack([self._by_fold(trees, fold, action) for action in actions])

    @cached_property
    def _sample(self) -> Log:
        log = self.log
        # What so many rows cannot show is too weak to bias the log by much of a standard error.
        enough = (100 if self.confounded else 60) * log.n**0.5
        size = int(np.clip(min(enough, MAX_SEARCH_CELLS // 2 // log.n_actions), 2000, MAX_ROWS))
        if log.n <= size:
            return log
        return log.take(np.sort(np.random.default_rng(self.seed).choice(log.n, size, False)))

    @cached_property
    def _rows(self) -> Log:
        """The sample with a context for each row, which is how the search's models see it."""
        return self._sample.per_row()

    @cached_property
    def _skewed(self) -> list[Term]:
        contexts = self._sample.context_index
        numeric = (each for each in self.variables if each.is_numeric)
        return [smooth_term(each) for each in numeric if _is_skewed(each.values[contexts])]

    def _features(self, terms: Sequence[Term], contexts: Index) -> np.ndarray:
        linear = take_rows(self.linear, contexts).clip(-MAX_FEATURE, MAX_FEATURE)
        scales = (TERM_SCALE if x.width <= NARROW and x not in self._skewed else 1 for x in terms)
        parts = [linear, *(k * x.values(contexts) for k, x in zip(scales, terms, strict=True))]
        return np.ascontiguousarray(np.hstack(parts))

    def _fit_actions(self, terms: Sequence[Term]) -> Fit:
        rows = self._rows
        features = centred(self._features(terms, self._sample.context_index))
        fit = fit_softmax(features, action_counts(rows), candidates=rows.candidates, tolerance=0.01)
        probs = rows.space.restrict(lambda some: softmax(features[some] @ fit.weights.T))(
            slice(None)
        )
        probs = probs[:, self._common]
        taken = rows.action[:, None] == self._common
        weight = row_weights(rows)[:, None]
        residuals = self._residuals(weight * (taken - probs), weight * probs * (1 - probs))
        return Fit([residuals], taken)

    def _fit_rewards(self, terms: Sequence[Term]) -> Fit:
        """Test for a term that moves every action's reward, and for one that tells them apart."""
        rows = self._rows
        features = centred(self._features(terms, self._sample.context_index))
        fraction = Scale.of(rows.reward, centred=True).fraction(rows.reward)
        cells = MergedRows.merge(rows, fraction)
        weights = fit_logistic(features, cells, np.ones(rows.n, bool), rows.n_actions).weights
        predicted = sigmoid(pair_scores(features, weights, rows.context_index, rows.action))
        shared = self._residuals(*reward_residuals(fraction, predicted, cells.weight))
        taken = rows.action[:, None] == self._common
        return Fit(
            [shared, shared.times(taken - np.average(taken, 0, rows.weight))], fraction[:, None]
        )

    def _residuals(self, values: np.ndarray, variance: np.ndarray) -> Residuals:
        effect, group = 1.0, self._rows.group
        if group is not None:
            squares = sum(np.square(np.bincount(group, output)).sum() for output in values.T)
            effect = max(1.0, squares / (np.square(values).sum() + 1e-30))
        return Residuals(values, variance, effect)

    @cached_property
    def _common(self) -> np.ndarray:
        """The commonest actions. Of two, one says all."""
        counts = np.bincount(self._sample.action)
        order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        return order[: 1 if len(order) <= 2 else MAX_OUTPUTS]

    def _tree_inputs(self, contexts: np.ndarray) -> np.ndarray:
        """The columns as they are, and the products that trees could not find by themselves."""
        chosen: list[int] = []
        start = self.features.shape[1] - sum(term.width for term in self.terms)
        for term in self.terms:
            if term.width <= NARROW and not any(term.variables == {x} for x in self.variables):
                chosen += range(start, start + term.width)
            start += term.width
        columns = [each.values[contexts] for each in self.variables]
        return np.column_stack([*columns, self.features[np.ix_(contexts, chosen)]])

    def _grow(
        self,
        inputs: np.ndarray,
        outcome: np.ndarray,
        scores: Sequence[np.ndarray],
        fold: np.ndarray,
        objective: Objective,
    ) -> list[Trees] | None:
        """Grow each fold's trees, unless those of the first gain no more than chance would."""
        categorical = [k for k, each in enumerate(self.variables) if not each.is_numeric]
        weight = row_weights(self._sample, outcome if objective == "cross_entropy" else None)
        own = fold[self._sample.context_index]
        sizes = np.bincount(own, minlength=len(scores))
        if min(sizes.min(), len(own) - sizes.max()) < 50:
            return None

        def grow(part: int) -> Trees:
            held_out = own == part
            return fit_trees(
                inputs, outcome, scores[part], held_out, objective, categorical, weight
            )

        if (first := grow(0)).gain < 0.001 + 4 / sizes[0]:
            return None
        return [first, *in_threads(grow, range(1, len(scores)), least=2)]

    def _by_fold(
        self, trees: Sequence[Trees], fold: np.ndarray, action: int | None = None
    ) -> np.ndarray:
        def predict(contexts: np.ndarray) -> np.ndarray:
            inputs = self._tree_inputs(contexts)
            if action is not None:
                inputs = np.column_stack([inputs, np.full(len(inputs), action)])
            own = trees[int(fold[contexts[0]])]
            return own(inputs).reshape(len(inputs), -1).astype(np.float32)

        members = [np.flatnonzero(fold == part) for part in range(len(trees))]
        parts = [own[block] for own in members for block in blocks(len(own), len(self.variables))]
        found = np.concatenate(list(in_threads(predict, parts)))
        added: np.ndarray = np.empty_like(found)
        added[np.concatenate(members)] = found
        return added


def _is_skewed(values: np.ndarray) -> bool:
    """Say whether a column has twice a normal one's kurtosis, and more than two values."""
    known = values[~np.isnan(values)]
    if len(np.unique(known[:1000])) < 3:
        return False
    squares = np.square((known - known.mean()) / np.ptp(known))
    return bool(np.mean(squares**2) > 6 * squares.mean() ** 2)
