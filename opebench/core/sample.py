"""What an estimator sees: a log, a target and the fitted models, as one vector a quantity."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Literal, Protocol, Self

import numpy as np
import pandas as pd

from opebench.core.actions import ActionFn, Actions
from opebench.core.blocks import Floats, Index, read_only, row_sums
from opebench.core.errors import InputError
from opebench.core.log import Log
from opebench.core.policy import Policy, Target

type Source = Literal["logged", "estimated", "held-out", "calibrated", "neighbours"]
"""Where propensities come from: the log, the logging model, that model cross-fitted on this log
alone, that model after temperature scaling, or the actions of the nearest contexts."""


@dataclass(frozen=True)
class Prediction:
    """A model's output for one log."""

    logged: Floats
    """Its value at each row's own action."""
    table: ActionFn
    """Its value at any actions."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "logged", read_only(self.logged))


class Models(Protocol):
    """The models of one log. Each is fitted on first use, and serves every target."""

    @property
    def seed(self) -> int: ...

    def logging(self, source: Source) -> Prediction:
        """The logging policy's probabilities."""

    def uncertainty(self) -> np.ndarray:
        """UIPS's U: how little the logging model knows of each row."""

    def reward(self, weight: np.ndarray | None = None) -> Prediction:
        """Cross-fitted expected rewards, from a fit that may weight the rows."""

    def reward_models(self) -> Mapping[str, Prediction]:
        """Several cross-fitted reward models, slower ones included, to be combined."""


@dataclass(frozen=True, eq=False)
class Sample:
    """A sample is one log under one target policy, as an estimator sees it.

    It holds no true value and no reward that was not logged. Each array has one entry per row, is
    computed on first use, and is read-only, since all estimators share it.
    """

    log: Log
    target: Target
    models: Models
    source: Source
    _cache: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    @property
    def n(self) -> int:
        """This is the number of rows."""
        return self.log.n

    @property
    def reward(self) -> Floats:
        """This is r, the logged reward."""
        return self.log.reward

    @property
    def action(self) -> np.ndarray:
        """This is a, the index of the logged action."""
        return self.log.action

    @property
    def group(self) -> np.ndarray | None:
        """This is the index of the row's group, if the log has groups."""
        return self.log.group

    @property
    def strata(self) -> np.ndarray | None:
        """This is the index of the part within which weights are self-normalised, such as a slot.

        It is None where that is the whole log.
        """
        return None

    def mean(self, values: np.ndarray) -> float:
        """Average one value per row, by the rows' own weights if the log has any."""
        return self.log.mean(values)

    @property
    def context(self) -> np.ndarray | pd.DataFrame:
        """This is x, the (rows, features) contexts, as the log's own array or DataFrame."""
        rows = self.cached("context", lambda: self.log.contexts(self.log.context_index))
        return rows.copy(deep=False) if isinstance(rows, pd.DataFrame) else rows

    @property
    def action_features(self) -> np.ndarray | None:
        """This is the (rows, features) description of the logged action, if there is one."""
        return self._of_action("action_features", self.log.action_features)

    @property
    def embedding(self) -> np.ndarray | None:
        """This is z, the (rows, dimensions) embedding of the logged action, if the log has them."""
        return self.log.embedding

    @property
    def cluster(self) -> np.ndarray | None:
        """This is c, the index of the logged action's cluster, if the actions have clusters."""
        return self._of_action("cluster", self.log.clusters)

    @property
    def target_prob(self) -> Floats:
        """This is π(a|x), the target's probability of the logged action."""
        if self.target.prob is not None:
            return read_only(self.target.prob)
        return self.cached("target_prob", lambda: self.log.at_logged(self.policy.prob))

    @property
    def propensity(self) -> Floats:
        """This is β(a|x), the logging policy's probability of the logged action."""
        return self.models.logging(self.source).logged

    @property
    def ratio(self) -> Floats:
        """This is ρ = π/β, the importance weight."""
        return self.cached(("ratio", self.source), lambda: self.target_prob / self.propensity)

    @property
    def uncertainty(self) -> Floats:
        """This is U(x,a), the width of the logging model's confidence interval, up to a factor."""
        return read_only(self.models.uncertainty())

    @property
    def q_logged(self) -> Floats:
        """This is q̂(x,a), the predicted reward of the logged action."""
        return self.models.reward().logged

    @property
    def q_target(self) -> Floats:
        """This is q̂(x,π) = Σ_a π(a|x) q̂(x,a), the predicted reward of following the target."""
        return self.cached("q_target", lambda: self.under_target(self.models.reward().table))

    @property
    def policy(self) -> Policy:
        """This is the target, where its probability of every action is known."""
        if self.target.policy is None:
            raise InputError("this needs the target's probability of every action")
        return self.target.policy

    def sum_over_actions(
        self, fn: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
    ) -> Floats:
        """Sum ``fn(target, logging, q)`` over the actions on offer.

        Args:
            fn: It gets (contexts, actions) blocks of π, β and q̂, and returns a block of that
                shape. One that it does not read is not computed, and its model is not fitted.

        Returns:
            One sum per row.
        """
        tables: list[Callable[[Index, Actions | None], np.ndarray]] = [
            lambda *where: self.policy.prob(*where),
            lambda *where: self.models.logging(self.source).table(*where),
            lambda *where: self.models.reward().table(*where),
        ]

        def sums(block: Index) -> np.ndarray:
            offered = self.log.space.offered(block)
            deferred: list[Any] = [_Deferred(partial(each, block, offered)) for each in tables]
            terms = np.asarray(fn(*deferred), dtype=np.float64)
            return row_sums(terms if offered is None else np.where(offered < 0, 0, terms))

        return self._by_context(sums)

    def under_target(self, table: ActionFn) -> Floats:
        """Return Σ_a π(a|x) table(x,a) for each row, asking only for the target's own actions."""

        def expectation(block: Index) -> np.ndarray:
            actions, weights = self.policy.support(block)
            sums: np.ndarray = np.einsum("ca,ca->c", weights, table(block, actions))
            return sums

        return self._by_context(expectation)

    def using(self, source: Source) -> Self:
        """Return the same sample with propensities from another source."""
        return replace(self, source=source)

    def cached[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Compute something once for this log and target, however many estimators ask for it.

        Args:
            key: Names the result. Include whatever else it depends on, such as ``sample.source``
                or a parameter.
            compute: It is called without arguments, the first time that ``key`` is asked for.

        Returns:
            Its result. An array is made read-only.
        """
        if key not in self._cache:
            result = compute()
            self._cache[key] = read_only(result) if isinstance(result, np.ndarray) else result
        value: T = self._cache[key]
        return value

    def _of_action(self, key: str, by_action: np.ndarray | None) -> np.ndarray | None:
        return None if by_action is None else self.cached(key, lambda: by_action[self.action])

    def _by_context(self, compute: Callable[[Index], np.ndarray]) -> np.ndarray:
        values = np.empty(self.log.n_contexts)
        for block in self.log.context_blocks():
            values[block] = compute(block)
        return values.take(self.log.context_index)


class _Deferred(np.lib.mixins.NDArrayOperatorsMixin):
    """Stands in for an array that is computed only if something reads it."""

    def __init__(self, compute: Callable[[], np.ndarray]) -> None:
        self._compute = compute

    @cached_property
    def _array(self) -> np.ndarray:
        return self._compute().astype(np.float64)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._array, dtype=dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        def read(values: tuple[Any, ...]) -> tuple[Any, ...]:
            return tuple(each._array if isinstance(each, _Deferred) else each for each in values)

        if "out" in options:
            options["out"] = read(options["out"])
        return getattr(ufunc, method)(*read(inputs), **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._array, name)

    def __getitem__(self, key: Any) -> Any:
        return self._array[key]

    def __len__(self) -> int:
        return len(self._array)
