"""The features of a candidate log's models: the linear ones, and the terms that it calls for."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from opebench.core.blocks import Index, sigmoid
from opebench.core.candidate_sets import Runs
from opebench.core.candidates import CandidateLog
from opebench.models.pair_fits import fit_choice, fit_reward
from opebench.models.pairs import Design, PairEncoder, Pairs
from opebench.models.reward import Scale
from opebench.models.score_tests import Residuals
from opebench.models.term_search import Fit, search_terms
from opebench.models.terms import Term
from opebench.models.variables import Variable, variables_of

MAX_REWARD_ROWS, MAX_CHOICE_ROWS = 40_000, 150_000
"""Terms are searched for on a sample of at most this many chosen candidates, or candidates."""
MAX_TERMS_WIDTH = 256
PRODUCTS_Z = 2.0
"""The z-score at which all products of a context's and a candidate's features join the model."""


@dataclass(frozen=True, eq=False)
class PairBasis:
    """The features of one log's pairs."""

    log: CandidateLog
    pairs: Pairs
    variables: Sequence[Variable]
    """The columns of the context and of the candidates, and the item, by row of the log's sets."""
    seed: int
    terms: Sequence[Term] = ()

    @classmethod
    def linear(cls, log: CandidateLog, seed: int) -> PairBasis:
        context, sets = pd.DataFrame(log.context), log.sets
        pairs = PairEncoder.fit(context, sets).on(context, sets)
        variables = [_ByCandidate.of(each, sets.owner) for each in variables_of(context)]
        variables += [_ByCandidate.of(each) for each in variables_of(sets.features)]
        if items := pairs.encoder.items:
            item = Variable("the item", pairs.item.astype(np.float32), pd.Index([*items, "other"]))
            variables.append(_ByCandidate.of(item))
        return cls(log, pairs, variables, seed)

    @cached_property
    def width(self) -> int:
        design = self.design(slice(0, 1))
        return design.shared.shape[1] + (0 if design.context is None else design.context.shape[1])

    def design(self, rows: Index) -> Design:
        """Encode some rows of the log's sets."""
        design = self.pairs.design(rows)
        if not self.terms:
            return design
        return design.beside(np.hstack([term.values(rows) for term in self.terms]))

    def for_rewards(self) -> PairBasis:
        """Add the terms that the rewards call for."""
        log = self.log
        decisions = np.sort(self._shuffled[:MAX_REWARD_ROWS])
        rows, weight = log.chosen[decisions], None if log.weight is None else log.weight[decisions]
        fraction = Scale.of(log.reward, centred=True).fraction(log.reward[decisions])

        def fit(basis: PairBasis) -> Fit:
            design = basis.design(rows)
            predicted = sigmoid(fit_reward(design, fraction, weight)(design))
            residual, variance = fraction - predicted, predicted * (1 - predicted)
            if (fraction % 1).any():  # a heavy tail would drown the tests
                residual = residual.clip(*np.quantile(residual, [0.01, 0.99]))
                residual -= residual.mean()
            variance = variance * (residual @ residual) / (variance.sum() + 1e-30)
            return Fit([Residuals(residual[:, None], variance[:, None])], fraction[:, None])

        return self._searched(rows, fit)

    def for_choices(self) -> PairBasis:
        """Add the terms that the choices call for."""
        rows, sets, chosen, weight = self.choices(MAX_CHOICE_ROWS)
        taken = np.zeros(len(rows))
        taken[chosen] = 1

        def fit(basis: PairBasis) -> Fit:
            design = basis.design(rows)
            scorer = fit_choice(design, sets, chosen, weight, explores=True)
            scores = scorer(design)
            probs, mixed = sets.softmax(scores), scorer.probabilities(scores, sets)
            # A choice counts as far as it was not one of those made at random.
            meant = (1 - scorer.exploration) * probs / (mixed + 1e-30)
            residual = sets.spread(meant[chosen]) * (taken - probs)
            variance = (1 - scorer.exploration) * meant * probs * (1 - probs)
            variance = np.maximum(variance, residual**2) / 2 + variance / 2
            return Fit([Residuals(residual[:, None], variance[:, None])], taken[:, None])

        return self._searched(rows, fit)

    def choices(
        self, max_rows: int, allowed: np.ndarray | None = None
    ) -> tuple[np.ndarray, Runs, np.ndarray, np.ndarray | None]:
        """Sample whole decisions from those that are ``allowed``, for a model of the choice.

        Returns:
            Their rows of the log's sets, their runs, the chosen place in those, and any weights.
        """
        log, decisions = self.log, self._shuffled
        decisions = decisions if allowed is None else decisions[allowed[decisions]]
        sizes = log.sets.sizes[decisions]
        is_usual = sizes <= max(max_rows // 100, 10 * np.median(sizes))  # or one would fill it
        count = max(1, int(np.searchsorted(sizes[is_usual].cumsum(), max_rows, side="right")))
        decisions = np.sort(decisions[is_usual][:count])
        rows, sets = log.sets.rows_of(decisions)
        chosen = sets.starts[:-1] + (log.chosen - log.sets.starts[:-1])[decisions]
        return rows, sets, chosen, None if log.weight is None else log.weight[decisions]

    @cached_property
    def _shuffled(self) -> np.ndarray:
        return np.random.default_rng(self.seed).permutation(self.log.n)

    def _searched(self, rows: np.ndarray, fit: Any) -> PairBasis:
        basis, first = self, fit(self)
        if self._needs_products(rows, first.residuals[0]):
            basis = self._with_products()
            first = fit(basis)

        def fit_with(terms: Sequence[Term]) -> Fit:
            return first if len(terms) == len(basis.terms) else fit(replace(basis, terms=terms))

        def linear(some: Index) -> np.ndarray:
            return self.pairs.design(some).shared

        terms = search_terms(self.variables, linear, rows, fit_with, MAX_TERMS_WIDTH, self.terms)
        return replace(basis, terms=terms)

    def _with_products(self) -> PairBasis:
        encoder = replace(self.pairs.encoder, products=True)
        return replace(self, pairs=replace(self.pairs, encoder=encoder))

    def _needs_products(self, rows: np.ndarray, residuals: Residuals) -> bool:
        """Test all products at once, since each may be too weak for the search to find it."""
        if self.pairs.encoder.products:
            return False
        known = self.pairs.design(slice(0, 1)).shared.shape[1]
        products = self._with_products().pairs.design(rows).shared[:, known:]
        if products.shape[1] < 2:
            return False
        sums, variances = products.T @ residuals.values, products.T**2 @ residuals.variance
        statistic = residuals.chi_square(sums, variances).sum()
        return residuals.z_score(statistic, products.shape[1]) > PRODUCTS_Z


@dataclass(frozen=True, eq=False)
class _ByCandidate(Variable):
    """A variable by candidate, which a context's column serves without being repeated."""

    base: Variable = field(kw_only=True)
    owner: np.ndarray | None = field(kw_only=True)

    @classmethod
    def of(cls, base: Variable, owner: np.ndarray | None = None) -> Variable:
        return cls(base.name, _at(base.values, owner), base.labels, base=base, owner=owner)

    def rank(self, contexts: Index) -> np.ndarray:
        return self.base.rank(contexts if self.owner is None else self.owner[contexts])

    def normal_score(self, contexts: Index) -> np.ndarray:
        if self.owner is None and not isinstance(contexts, slice):
            return self.base.normal_score(contexts)
        return np.asarray(self._all_scores[contexts])  # many terms may share it

    @cached_property
    def codes(self) -> np.ndarray | None:
        return None if self.base.codes is None else _at(self.base.codes, self.owner)

    @cached_property
    def n_levels(self) -> int:
        return self.base.n_levels

    @cached_property
    def _all_scores(self) -> Any:
        return _at(self.base.normal_score(slice(None)), self.owner)


@dataclass(frozen=True)
class _Repeated:
    """Stands in for ``values[owner]``, of which only parts are ever read."""

    values: np.ndarray
    owner: np.ndarray

    def __getitem__(self, key: Any) -> np.ndarray:
        return np.asarray(self.values[self.owner[key]])


def _at(values: np.ndarray, owner: np.ndarray | None) -> Any:
    return values if owner is None else _Repeated(values, owner)
