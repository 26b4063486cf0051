"""The ``loggers`` scenario."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from annotated_types import Interval

from opebench.core.actions import from_table
from opebench.core.blocks import Index, Table
from opebench.core.errors import InputError
from opebench.core.loggers import PooledLog
from opebench.models.fitted import LoggingFit
from opebench.policies import fixed
from opebench.synthetic.scenario import Drawing, Propensities, scenario
from opebench.synthetic.scenarios.generated import Synthetic
from opebench.synthetic.world import World

_ESTIMATORS = [
    f"{way}-{form}" for form in ("ips", "dr") for way in ("naive", "balanced", "weighted")
]


@scenario("loggers")
@dataclass(frozen=True, kw_only=True)
class Loggers(Synthetic):
    """The world of synthetic, logged by several policies side by side.

    The first logger is the usual logging policy, and it alone lacks any unsupported actions. The
    others are softmaxes of the targets' model, at temperatures of 1, 2, 4 and so on.
    """

    default_sweep: ClassVar[Mapping[str, Any]] = {"tau": (0.3, 1)}

    loggers: Annotated[int, Interval(ge=2, le=30), "The number of logging policies."] = 3
    share: Annotated[float, Interval(gt=0, lt=1), "The first logger's share of the rows."] = 0.7
    mixture: Annotated[
        Literal["logged", "estimated"],
        "Whether a row has every logger's probability, or only its own logger's.",
    ] = "logged"
    propensities: Propensities = "logged"
    logging_fit: Annotated[LoggingFit, "Fit the loggers' models across folds, or on all rows."] = (
        "same"
    )

    def __post_init__(self) -> None:
        if self.online is not None or self.logging_fit == "separate":
            raise InputError("the scenario loggers takes no online policy and no separate log")

    def default_estimators(self) -> Sequence[str]:
        return ["auto", *_ESTIMATORS, "b-ipw"]

    def trial_settings(self) -> list[str]:
        return [*super().trial_settings(), "loggers", "share", "mixture"]

    def drawing(self, world: World) -> Drawing:
        return partial(self._draw, world)

    def logging_policy(self, world: World) -> Table:
        """Return the loggers' mixture."""
        return partial(_mixed, self._policies(world), self._shares)

    @property
    def _shares(self) -> np.ndarray:
        others = self.loggers - 1
        return np.array([self.share, *[(1 - self.share) / others] * others])

    def _policies(self, world: World) -> list[Table]:
        others = (fixed.softmax(world.model_scores, 2.0**k) for k in range(self.loggers - 1))
        return [super().logging_policy(world), *others]

    def _draw(
        self, world: World, population: np.ndarray, n: int, rng: np.random.Generator
    ) -> tuple[PooledLog, np.ndarray]:
        """Give each logger its share of the rows, on contexts that it draws for itself."""
        sizes = np.diff(np.rint(n * self._shares.cumsum()).astype(int), prepend=0)
        policies = [x for x, size in zip(self._policies(world), sizes, strict=True) if size]
        sizes = sizes[sizes > 0]
        parts = [world.draw(x, population, k, rng) for x, k in zip(policies, sizes, strict=True)]
        ids = np.concatenate([own[log.context_index] for log, own in parts])
        rows: dict[str, Any] = {
            name: np.concatenate([getattr(log, name) for log, _ in parts])
            for name in ("action", "reward", "propensity", "embedding")
        }
        rows |= {"context": world.context[ids], "embedding_probs": parts[0][0].embedding_probs}
        make = partial(PooledLog, logger=np.arange(len(sizes)).repeat(sizes), **rows)
        log = make(**world.description)
        if self.mixture == "estimated":
            return log, ids
        tables: list[Table] = [partial(_on, each, ids) for each in policies]
        each = np.column_stack([log.at_logged(from_table(table)) for table in tables])
        mixed = partial(_mixed, tables, sizes / n)
        return make(**world.description, logger_probs=each, mixture_probs=mixed), ids


def _on(policy: Table, ids: np.ndarray, contexts: Index) -> np.ndarray:
    return policy(ids[contexts])


def _mixed(policies: Sequence[Table], shares: np.ndarray, contexts: Index) -> np.ndarray:
    return np.asarray(sum(s * x(contexts) for s, x in zip(shares, policies, strict=True)))
