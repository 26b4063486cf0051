"""What a simulation does differently for a log of single actions and for one of candidates."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property

import numpy as np

from opebench.core.blocks import Index, blocks
from opebench.core.candidates import CandidateLog
from opebench.core.log import Log
from opebench.core.policy import Target
from opebench.core.sample import Prediction, Source
from opebench.models.candidates.fitted import CandidateModels
from opebench.models.candidates.pair_fits import fit_reward
from opebench.models.candidates.pair_terms import PairBasis
from opebench.models.candidates.pairs import Design
from opebench.models.fitted import FittedModels
from opebench.models.refitted import RefittedModels, fit_size
from opebench.models.reward import Scale, builtin_reward
from opebench.models.row_weights import row_weights


@dataclass(frozen=True, eq=False)
class SingleActions:
    """The parts of a simulation that read a log's contexts and actions."""

    models: FittedModels

    @property
    def logged_actions(self) -> np.ndarray:
        """Each row's action, as the log's tables take it."""
        return self.models.log.action

    @property
    def categorical(self) -> list[int]:
        """The columns of `tree_inputs` that hold categories."""
        return [0, *(k + 1 for k, x in enumerate(self.models.variables) if not x.is_numeric)]

    def tree_inputs(self, context: np.ndarray, action: np.ndarray) -> list[np.ndarray]:
        """Return the columns that describe some pairs to a tree."""
        return [action, *(each.values[context] for each in self.models.variables)]

    def linear_fit(self, log: Log, rows: np.ndarray) -> Prediction:
        """Fit a linear reward model to copies of some rows, and read it on the real log."""
        table = builtin_reward(log, self.models.features, self.models.fold).table
        return Prediction(self.models.log.at_logged(table), table)

    def refitted(self, log: Log, rows: np.ndarray, seed: int) -> FittedModels:
        """Return the models of a simulated ``log``, which holds copies of some rows."""
        models = RefittedModels.of(self.models, rows, log.reward, seed)
        return replace(models, log=models.log._with(weight=log.weight))

    def target_on(self, target: Target, prob: np.ndarray, rows: np.ndarray) -> Target:
        """Return a target on copies of some rows, given its probability of each real row."""
        return Target(target.policy, prob[rows])

    def cost(self) -> tuple[float, float]:
        """Return about how many microseconds and bytes a trial takes for each row."""
        width, has_trees = fit_size(self.models)
        seconds = 25 + 40 * has_trees + 0.1 * width + 0.15 * self.models.log.n_actions
        return seconds, 2000 + 16 * width


@dataclass(frozen=True, eq=False)
class Candidates(SingleActions):
    """Here an action is a row of the log's sets."""

    models: CandidateModels

    @property
    def logged_actions(self) -> np.ndarray:
        return self.models.log.chosen

    @property
    def categorical(self) -> list[int]:
        return [0]

    def tree_inputs(self, context: np.ndarray, action: np.ndarray) -> list[np.ndarray]:
        design = self.models._linear.design(action)
        return [0 * action if design.item is None else design.item.clip(max=255), design.shared]

    def linear_fit(self, log: Log, rows: np.ndarray) -> Prediction:
        real, basis = self.models.log, self.models._linear
        scale = Scale.of(log.reward, centred=True)
        fraction = scale.fraction(log.reward)
        scorer = fit_reward(basis.design(real.chosen[rows]), fraction, row_weights(log, fraction))
        scores = [scorer(basis.design(x)) for x in blocks(real.sets.n_rows, basis.width)]
        return self.models._prediction(scale.reward(np.concatenate(scores).astype(float)))

    def refitted(self, log: Log, rows: np.ndarray, seed: int) -> FittedModels:
        settings = {x.name: getattr(self.models, x.name) for x in fields(FittedModels) if x.init}
        settings.update(log=log, seed=seed)
        return _RefittedCandidates(**settings, original=self.models, rows=rows)

    def target_on(self, target: Target, prob: np.ndarray, rows: np.ndarray) -> Target:
        return self.models.log.with_targets_on(rows, {"": replace(target, prob=prob)})[1][""]

    def cost(self) -> tuple[float, float]:
        log, width = self.models.log, self.models._reward_basis.width
        candidates = log.sets.n_rows / log.n
        return 60 + width + candidates * (3 + 0.05 * width), 2000 + 16 * width + 300 * candidates


def kind_of(models: FittedModels) -> SingleActions:
    """Return what suits the log of these models."""
    return Candidates(models) if isinstance(models, CandidateModels) else SingleActions(models)


@dataclass(frozen=True, eq=False)
class _RefittedCandidates(CandidateModels):
    """New reward models, with the original's logging model and the terms that its search found."""

    log: CandidateLog
    original: CandidateModels = field(kw_only=True)
    rows: np.ndarray = field(kw_only=True)

    def _estimate(self, source: Source) -> Prediction:
        return self._prediction(self.original.candidate_probs(source)[self._copied])

    def uncertainty(self) -> np.ndarray:
        return self.original.uncertainty().take(self.rows)

    @cached_property
    def _copied(self) -> np.ndarray:
        return self.original.log.sets.rows_of(self.rows)[0]

    @cached_property
    def _reward_basis(self) -> PairBasis:
        found = self.original._reward_basis
        settings = {x.name: getattr(found, x.name) for x in fields(PairBasis)}
        settings.update(log=self.log)
        return _CopiedBasis(**settings, original=found, copied=self._copied)


@dataclass(frozen=True, eq=False, kw_only=True)
class _CopiedBasis(PairBasis):
    """The features of copies of some candidates."""

    original: PairBasis
    copied: np.ndarray

    def design(self, rows: Index) -> Design:
        return self.original.design(self.copied[rows])
