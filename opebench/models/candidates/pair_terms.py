"""The features of a candidate log's models: the linear ones, and the terms that it calls for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from opebench.core.blocks import Index, sigmoid
from opebench.core.candidate_sets import Runs
from opebench.core.candidates import CandidateLog
from opebench.models.candidates.choice_network import fit_network
from opebench.models.candidates.pair_fits import Scorer, fit_choice, fit_reward
from opebench.models.candidates.pairs import Design, PairEncoder, Pairs
from opebench.models.reward import Scale
from opebench.models.score_tests import Residuals, reward_residuals
from opebench.models.term_search import Fit, search_terms
from opebench.models.terms import Term
from opebench.models.variables import Variable, variables_of

MAX_REWARD_ROWS, MAX_CHOICE_ROWS = 40_000, 150_000
"""Terms are searched for on a sample of at most this many chosen candidates, or candidates."""
MAX_WIDTH, BLOCK_ROWS = 256, 2**15
MAX_SEARCH_CELLS = 2**24
MAX_HELD_OUT_ROWS, MIN_NETWORK_DECISIONS = 50_000, 500
PRODUCTS_Z = 2.0
"""The z-score at which all products of a context's and a candidate's features join the model."""

type Fitter = Callable[[PairBasis], Fit]


@dataclass(frozen=True, eq=False)
class PairBasis:
    """The features of one log's pairs."""

    log: CandidateLog
    plain: Pairs
    pairs: Pairs
    """The same, with the products of the context and the features if the log calls for them."""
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
        return cls(log, pairs, pairs, variables, seed)

    @cached_property
    def width(self) -> int:
        design = self.design(slice(0, 1))
        return int(
            design.shared.shape[1] + (0 if design.context is None else design.context.shape[1])
        )

    def design(self, rows: Index) -> Design:
        """Encode some rows of the log's sets."""
        if not isinstance(rows, slice) and len(rows) > BLOCK_ROWS:
            return self._by_block(rows)
        design = self.pairs.design(rows)
        if not self.terms:
            return design
        return design.beside(np.hstack([term.values(rows) for term in self.terms]))

    def for_rewards(self) -> PairBasis:
        """Add the terms that the rewards call for."""
        log = self.log
        decisions = self.decisions(MAX_REWARD_ROWS)
        rows, weight = log.chosen[decisions], None if log.weight is None else log.weight[decisions]
        fraction = Scale.of(log.reward, centred=True).fraction(log.reward[decisions])

        def fit(basis: PairBasis) -> Fit:
            design = basis.design(rows)
            predicted = sigmoid(fit_reward(design, fraction, weight)(design))
            return Fit([Residuals(*reward_residuals(fraction, predicted))], fraction[:, None])

        basis, first = self._with_any_products(rows, fit)
        return basis._with_terms(rows, fit, first)

    def for_choices(self) -> PairBasis:
        """Add the terms that the choices call for."""
        rows, sets, chosen, weight = self.choices(
            min(MAX_CHOICE_ROWS, MAX_SEARCH_CELLS // self.width)
        )
        scorers: list[Scorer] = []
        taken = np.zeros(len(rows))
        taken[chosen] = 1

        def fit(basis: PairBasis) -> Fit:
            design = basis.design(rows)
            scorer = fit_choice(design, sets, chosen, weight, explores=True)
            scorers.append(scorer)
            scores = scorer(design)
            probs, mixed = sets.softmax(scores), scorer.probabilities(scores, sets)
            # A choice counts as far as it was not one of those made at random.
            meant = (1 - scorer.exploration) * probs / (mixed + 1e-30)
            residual = sets.spread(meant[chosen]) * (taken - probs)
            variance = (1 - scorer.exploration) * meant * probs * (1 - probs)
            variance = np.maximum(variance, residual**2) / 2 + variance / 2
            return Fit([Residuals(residual[:, None], variance[:, None])], taken[:, None])

        basis, first = self._with_any_products(rows, fit)
        basis = basis._with_terms(rows, fit, first)
        # Where a linear model passes every test on much of the log, a network finds nothing either.
        if not basis.terms and self.log.sets.n_rows <= 10 * len(rows):
            return basis
        return basis._with_any_network(scorers[-1].exploration)

    def decisions(self, count: int) -> np.ndarray:
        """Sample at most so many decisions."""
        return np.sort(self._shuffled[:count])

    def choices(
        self, max_rows: int, allowed: np.ndarray | None = None
    ) -> tuple[np.ndarray, Runs, np.ndarray, np.ndarray | None]:
        """Sample whole decisions from those that are ``allowed``, for a model of the choice.

        Returns:
            Their rows of the log's sets, their runs, the chosen place in those, and any weights.
        """
        log, decisions = self.log, self._shuffled
        decisions = (
            decisions if allowed is None or not allowed.any() else decisions[allowed[decisions]]
        )
        sizes = log.sets.sizes[decisions]
        is_usual = sizes <= max(max_rows // 100, 10 * np.median(sizes))  # or one would fill it
        count = max(1, int(np.searchsorted(sizes[is_usual].cumsum(), max_rows, side="right")))
        decisions = np.sort(decisions[is_usual][:count])
        weight = None if log.weight is None else log.weight[decisions]
        return *log.sets.choices_of(decisions, log.chosen), weight

    def _by_block(self, rows: np.ndarray) -> Design:
        """Encode many rows without copies of the whole."""
        first, context, item = self.design(rows[:1]), None, None
        shared = np.empty((len(rows), first.shared.shape[1]), np.float32)
        for start in range(0, len(rows), BLOCK_ROWS):
            block = slice(start, start + BLOCK_ROWS)
            shared[block] = self.design(rows[block]).shared
        if first.context is not None:  # these are the first of the shared features
            context, item = shared[:, : first.context.shape[1]].copy(), self.plain.item[rows]
        return replace(first, shared=shared, context=context, item=item)

    @cached_property
    def _shuffled(self) -> np.ndarray:
        return np.random.default_rng(self.seed).permutation(self.log.n)

    def _with_terms(self, rows: np.ndarray, fit: Fitter, first: Fit) -> PairBasis:
        """Search for terms on some rows, where ``first`` is the fit without any new one."""

        def fit_with(terms: Sequence[Term]) -> Fit:
            return first if len(terms) == len(self.terms) else fit(replace(self, terms=terms))

        found = search_terms(self.variables, self._inputs, rows, fit_with, MAX_WIDTH, self.terms)
        return replace(self, terms=found)

    def _with_any_products(self, rows: np.ndarray, fit: Fitter) -> tuple[PairBasis, Fit]:
        """Test all products at once, since each may be too weak for the search to find it."""
        first = fit(self)
        encoder, [residuals] = replace(self.plain.encoder, products=True), first.residuals
        if self.pairs.encoder.products:
            return self, first
        wider = replace(self, pairs=replace(self.plain, encoder=encoder))
        products = wider.pairs.design(rows).shared[:, self._inputs(slice(0, 1)).shape[1] :]
        sums, variances = products.T @ residuals.values, products.T**2 @ residuals.variance
        statistic, count = residuals.chi_square(sums, variances).sum(), products.shape[1]
        if count < 2 or residuals.z_score(statistic, count) < PRODUCTS_Z:
            return self, first
        return wider, fit(wider)

    def _with_any_network(self, exploration: float) -> PairBasis:
        """Add a network's score, if the model then predicts held-out choices better."""
        width = self._inputs(slice(0, 1)).shape[1]
        rows, sets, chosen, _ = self.choices(MAX_SEARCH_CELLS // max(width, 16))
        if sets.n < MIN_NETWORK_DECISIONS or self.plain.encoder.candidate.width == 1:
            return self
        held_out = np.arange(sets.n) % max(5, sets.n_rows // MAX_HELD_OUT_ROWS) == 0
        inputs = self._inputs(rows)
        network = fit_network(inputs, sets, chosen, held_out, exploration, self.seed)
        scale = 1 / (network(inputs[:10_000]).std() + np.float32(1e-6))
        term = Term(
            "network",
            frozenset(self.variables),
            lambda x: scale * network(self._inputs(x))[:, None],
        )

        training = np.flatnonzero(~held_out)[: 3 * held_out.sum() + MAX_HELD_OUT_ROWS // 10]
        seen, seen_runs, seen_taken = sets.choices_of(training, chosen)
        test, runs, taken = sets.choices_of(np.flatnonzero(held_out), chosen)

        def likelihood(basis: PairBasis) -> float:
            scorer = fit_choice(basis.design(rows[seen]), seen_runs, seen_taken, explores=True)
            probs = scorer.probabilities(scorer(basis.design(rows[test])), runs)
            return float(np.log(probs[taken] + 1e-30).sum())

        return max(self, replace(self, terms=[*self.terms, term]), key=likelihood)

    def _inputs(self, rows: Index) -> np.ndarray:
        return self.plain.design(rows).shared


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
