"""Logs of candidates and of lists, restated as the logs of single actions that learners take.

A restated log has a context for each row. Where decisions have their own candidates, its actions
are their places. Its models are the original's, which are fitted once for all of its parts.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from opebench.core.actions import Actions, pick
from opebench.core.blocks import Index
from opebench.core.log import Log
from opebench.core.rankings import ClickModel
from opebench.core.sample import Prediction, Source
from opebench.models.fitted import FittedModels
from opebench.models.rankings import RankingModels


class RestatedLog(Log):
    """Each row of this log stands for one of another kind of log."""

    by_row: ClassVar[tuple[str, ...]] = (*Log.by_row, "origin", "slot")

    origin: np.ndarray
    """The original's row of each row."""
    slot: np.ndarray
    """Each row's slot in its list. It is 0 unless the original is of lists."""
    click_model: ClickModel = "independent"

    @classmethod
    def of(cls, original: Log, knows_logging: bool, table: Any, **own: Any) -> Self:
        """Restate a log.

        Args:
            knows_logging: Whether the logging policy's probability of every action was logged.
            table: Gives those probabilities.
            own: The arguments of `Log` that differ from the original's.
        """
        names = ("reward", "propensity", "group", "decision", "weight")
        log = cls(**{name: getattr(original, name) for name in names}, **own)
        return log._with(
            origin=np.arange(log.n),
            slot=getattr(original, "slot", np.zeros(log.n, np.intp)),
            click_model=getattr(original, "click_model", cls.click_model),
            logging_probs=table if knows_logging else None,
            kind=original.kind,
            lacks=original.lacks,
        )


@dataclass(frozen=True, eq=False)
class RestatedModels(FittedModels):
    """The original's models, at the rows of a restated log or of any part of it.

    Attributes:
        columns: The (rows, places) action of the original that each place holds, padded with -1.
            None where the actions are the original's own.
    """

    log: RestatedLog
    original: FittedModels = field(kw_only=True)
    columns: Actions | None = field(kw_only=True)

    def logging(self, source: Source) -> Prediction:
        """Of lists, these are the marginal probabilities, by which policies are validated."""
        if not isinstance(models := self.original, RankingModels):
            return self._restated(models.logging(source))
        known = source if models.knows("marginal", source) else "estimated"
        return self._restated(models.logging_in("marginal", known))

    def of_lists(self, source: Source) -> Prediction:
        """Return the propensities of all that may sway each slot's reward, by which one trains."""
        models = self.original
        assert isinstance(models, RankingModels)
        log, own = models.log, models.logging(source)
        joint = log.product(own.logged, log.click_model).clip(1e-30)
        return self._restated(Prediction(joint, own.table))

    def uncertainty(self) -> np.ndarray:
        return self.original.uncertainty().take(self.log.origin)

    def reward(self, weight: np.ndarray | None = None) -> Prediction:
        if weight is not None:
            raise ValueError("a learner cannot fit this log's reward model again")
        return self._restated(self.original.reward())

    def reward_models(self) -> Mapping[str, Prediction]:
        return {name: self._restated(x) for name, x in self.original.reward_models().items()}

    def _restated(self, found: Prediction) -> Prediction:
        origin, columns = self.log.origin, self.columns

        def table(contexts: Index, actions: Actions | None = None, /) -> np.ndarray:
            rows = origin[contexts]
            if columns is None:
                return found.table(rows, actions)
            return pick(found.table(rows, columns[rows]), actions)

        return Prediction(found.logged[origin], table)
