"""What an estimator sees: a log, a target and the fitted models, as one vector a quantity."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Literal, Protocol, TypeVar

import numpy as np

from opebench.core.blocks import Floats, Index, Table, blocks, row_sums
from opebench.core.errors import InputError
from opebench.core.log import Log
from opebench.core.target import Target

T = TypeVar("T")

Source = Literal["logged", "estimated", "held-out", "calibrated", "neighbours"]
"""Where propensities come from: the log, the logging model, that model cross-fitted on this log
alone, that model after temperature scaling, or the actions of the nearest contexts."""


@dataclass(frozen=True)
class Prediction:
    """A model's output for one log."""

    logged: Floats
    """At each row's own action."""

    table: Table
    """At every action."""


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
    """One log under one target. It holds no true value and no reward that was not logged.

    Each array has one entry a row, is computed on first use, and is read-only, since all
    estimators share it.
    """

    log: Log
    target: Target
    models: Models
    source: Source
    _cache: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    @property
    def n(self) -> int:
        """The number of rows."""
        return self.log.n

    @property
    def reward(self) -> Floats:
        """r: the logged reward."""
        return _read_only(self.log.reward)

    @property
    def action(self) -> np.ndarray:
        """a: the index of the logged action."""
        return _read_only(self.log.action)

    @property
    def group(self) -> np.ndarray | None:
        """The index of the row's group, if the log has groups."""
        return None if self.log.group is None else _read_only(self.log.group)

    @property
    def target_prob(self) -> Floats:
        """π(a|x): the target's probability of the logged action."""
        if self.target.prob is not None:
            return _read_only(self.target.prob)
        return self._vector("target_prob", lambda: self.log.at_logged(self.target_table))

    @property
    def propensity(self) -> Floats:
        """β(a|x): the logging policy's probability of the logged action, from ``source``."""
        return _read_only(self.models.logging(self.source).logged)

    @property
    def ratio(self) -> Floats:
        """ρ = π/β: the importance weight."""
        return self._vector(("ratio", self.source), lambda: self.target_prob / self.propensity)

    @property
    def uncertainty(self) -> Floats:
        """U(x,a): the width of the logging model's confidence interval, up to a factor."""
        return _read_only(self.models.uncertainty())

    @property
    def q_logged(self) -> Floats:
        """q̂(x,a): the predicted reward of the logged action."""
        return _read_only(self.models.reward().logged)

    @property
    def q_target(self) -> Floats:
        """q̂(x,π) = Σ_a π(a|x) q̂(x,a): the predicted reward of following the target."""
        return self._vector("q_target", lambda: self.under_target(self.models.reward().table))

    @property
    def target_table(self) -> Table:
        """The target's probability of every action."""
        if self.target.table is None:
            raise InputError("this needs the target's probability of every action")
        return self.target.table

    def sum_over_actions(
        self, fn: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
    ) -> Floats:
        """Sum ``fn(target, logging, q)`` over actions, for each row.

        The arguments are (contexts, actions) blocks of π, β and q̂. One that ``fn`` does not touch
        is not computed, and its model is not fitted.
        """
        tables: list[Table] = [
            lambda block: self.target_table(block),
            lambda block: self.models.logging(self.source).table(block),
            lambda block: self.models.reward().table(block),
        ]

        def sums(block: Index) -> np.ndarray:
            deferred: list[Any] = [_Deferred(partial(table, block)) for table in tables]
            return row_sums(np.asarray(fn(*deferred), dtype=np.float64))

        return self._by_context(sums)

    def under_target(self, table: Table) -> Floats:
        """Σ_a π(a|x) table(x,a), for each row."""
        return self._by_context(
            lambda block: np.einsum("ca,ca->c", self.target_table(block), table(block))
        )

    def using(self, source: Source) -> Sample:
        """The same sample with propensities from another source."""
        return replace(self, source=source)

    def cached(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Compute something once for this log and target, however many estimators ask."""
        if key not in self._cache:
            self._cache[key] = compute()
        value: T = self._cache[key]
        return value

    def _vector(self, key: Hashable, compute: Callable[[], np.ndarray]) -> np.ndarray:
        return _read_only(self.cached(key, compute))

    def _by_context(self, compute: Callable[[Index], np.ndarray]) -> np.ndarray:
        values = np.empty(self.log.n_contexts)
        for block in blocks(self.log.n_contexts, self.log.n_actions):
            values[block] = compute(block)
        return values.take(self.log.context_index)


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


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
