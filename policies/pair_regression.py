"""The learners' reward regression, and the zoo's fixed policies, from candidates' features."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from opebench.core.blocks import blocks
from opebench.core.candidate_sets import Runs
from opebench.models.candidates import pair_fits
from opebench.models.candidates.pairs import Design
from opebench.policies.pair_inputs import PairInputs
from opebench.policies.ranker import Ranker, Scorer
from opebench.policies.regression.additive import fit_additive, fit_multiplier
from opebench.policies.regression.rules import fit_boosted
from opebench.policies.regression.stacking import DICTIONARY_ROWS, RewardRegression
from opebench.policies.regression.support import Preference
from opebench.policies.regression.terms import Dictionary
from opebench.policies.task import Inputs, Shared, Task

CHOICE_CELLS = 2**22
"""The model of logging's preference is fitted to about this many candidates × features."""


@dataclass(frozen=True, eq=False)
class PairScore(Shared):
    """These scores are a sum over the `Design` of each pair. Any part may be absent.

    Attributes:
        shared: The weights of the features that all items share.
        own: The (items, width) weights that each item has of its own.
        model: Scores the shared features as the context of a single action.
    """

    saved_as: ClassVar[str] = "pair-score"
    shared: np.ndarray | None = None
    own: np.ndarray | None = None
    offset: float = 0.0
    model: Scorer | None = None

    @classmethod
    def of(cls, fitted: pair_fits.Scorer) -> PairScore:
        return cls(fitted.shared, fitted.own, fitted.offset)

    def __call__(self, inputs: Inputs) -> np.ndarray:
        assert isinstance(inputs, PairInputs)
        if (known := inputs.memo.scores.get(self)) is None:
            shape = inputs.memo.size, inputs.rows.shape[1]
            known = inputs.memo.scores[self] = np.full(shape, np.nan, np.float32)
        first = np.unique(inputs.ids, return_index=True)[1]
        new = first[np.isnan(known[inputs.ids[first], 0])]
        contexts, places = np.nonzero(inputs.rows[new] >= 0)
        scores = np.zeros((len(new), known.shape[1]), np.float32)
        for block in blocks(len(contexts), 32):
            design = inputs.design(new[contexts[block]], places[block])
            scores[contexts[block], places[block]] = self._score(design)
        known[inputs.ids[new]] = scores
        return np.asarray(known[inputs.ids])

    def _score(self, design: Design) -> np.ndarray:
        nothing = np.zeros(design.shared.shape[1], np.float32)
        shared, own = (nothing if each is None else each for each in (self.shared, self.own))
        design = replace(design, item=None) if self.own is None else design
        scores = pair_fits.Scorer(shared, own, self.offset)(design)
        if self.model is not None:
            scores += self.model(Inputs(design.shared, np.zeros(len(scores), np.intp)))[:, 0]
        return scores


class PairRegression(RewardRegression):
    """The same three models, of the context, the chosen candidate's features and their products.

    The linear one gives each recurring item an intercept and slopes, which the others borrow.
    """

    @cached_property
    def preference(self) -> Preference:
        inputs, log = self._inputs, self.task.log
        cells = self._design.shared.shape[1] * np.mean(inputs.rows >= 0) * log.n_actions
        rows = np.sort(self.order[: int(CHOICE_CELLS // cells) + 1])
        place, column = np.nonzero(inputs.rows[rows] >= 0)
        sets = Runs(np.append(0, np.bincount(place).cumsum()))
        chosen = np.flatnonzero(column == log.action[rows[place]])
        weight = None if log.weight is None else log.weight[rows]
        fitted = pair_fits.fit_choice(inputs.design(rows[place], column), sets, chosen, weight)
        logging: Any = PairScore.of(fitted)
        return Preference(logging, 1 / log.n)

    @cached_property
    def dictionary(self) -> Dictionary:
        """A product enters as it is, and only the other features may be curved."""
        found = Dictionary(self._features(self.order[:DICTIONARY_ROWS]))
        found.curved = [term for term in found.curved if term.columns[0] < self._plain_width]
        found.plain = [
            x for x in found.plain if x.kind != "rank" or x.columns[0] < self._plain_width
        ]
        return found

    def _member(self, name: str, without: int | None) -> Scorer:
        def fit() -> Scorer:
            rows = self.order[self.fold[self.order] != without]
            fraction, weight = self.fraction[rows], self.row_weight[rows]
            if name == "linear":
                return PairScore.of(pair_fits.fit_reward(self._design.take(rows), fraction, weight))
            linear, features = self._member("linear", without), self._features(rows)
            assert isinstance(linear, PairScore)
            model: Scorer
            if name == "additive":
                model = fit_additive(features, 0 * rows, fraction, 1, self.dictionary, weight)
            else:
                plain = features[:, : self._plain_width]
                model = fit_boosted(plain, 0 * rows, fraction, np.zeros((1, 0)), weight)
            return PairScore(own=linear.own, model=model)

        return self.task.cached(("reward model", name, without), fit)

    def _multiplier(self, predicted: np.ndarray) -> Scorer:
        rows = self.order
        data = self._features(rows), 0 * rows, self.outcome[rows], predicted[rows]
        return PairScore(model=fit_multiplier(*data, 1, self.dictionary, self.row_weight[rows]))

    def _features(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self._design.shared[rows])

    @property
    def _inputs(self) -> PairInputs:
        assert isinstance(self.task.inputs, PairInputs)
        return self.task.inputs

    @property
    def _plain_width(self) -> int:
        return int(self._inputs.features.shape[1] + self._inputs.table.features.shape[1])

    @cached_property
    def _design(self) -> Design:
        return _logged_design(self.task)


def _logged_design(task: Task) -> Design:
    assert isinstance(task.inputs, PairInputs)
    return task.inputs.design(task.log.context_index, task.log.action)


def _popularity(task: Task, tau: float = 1) -> Ranker:
    design, log = _logged_design(task), task.log
    if design.item is None or design.context is None:
        return Ranker(PairScore(), tau)
    liked = (log.reward > log.mean(log.reward)) * (1 if log.weight is None else log.weight)
    counts = np.append(np.bincount(design.item, liked, design.n_items)[:-1], 0)
    own = np.zeros((design.n_items, design.context.shape[1]), np.float32)
    own[:, 0] = np.log(counts + 1e-6)
    return Ranker(PairScore(own=own), tau)


def _reward_model(task: Task) -> PairScore:
    return PairScore.of(pair_fits.fit_reward(_logged_design(task), task.fraction, task.log.weight))


def _eps_greedy(task: Task, epsilon: float = 0.05) -> Ranker:
    return Ranker(_reward_model(task), epsilon=epsilon)


def _softmax(task: Task, tau: float = 1) -> Ranker:
    return Ranker(_reward_model(task), tau)


FIXED: dict[str, Callable[..., Ranker]] = {
    "uniform": lambda task: Ranker(PairScore()),
    "popularity": _popularity,
    "eps-greedy": _eps_greedy,
    "softmax": _softmax,
}
"""What the zoo's fixed policies are where each decision has its own candidates."""
