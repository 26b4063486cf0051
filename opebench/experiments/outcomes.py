"""The record of what one method made of one trial."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import nan
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from opebench.synthetic.metrics import Scores


class MethodId(NamedTuple):
    """A method's name in a run. An estimator and an interval may have the same label."""

    kind: str
    label: str


class Key(NamedTuple):
    """The place of one outcome in a run."""

    cell: str
    trial: int
    method: MethodId


def _plain(value: Any) -> Any:
    """A method may choose any object, of which a record keeps the name."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if value is None or isinstance(value, str | int | float):
        return value
    return getattr(value, "__name__", None) or f"<{type(value).__name__}>"


type Parameters = Annotated[dict[str, Any], BeforeValidator(_plain)]


class Outcome(BaseModel):
    """What all outcomes have. A subclass names the kind of method that it is for."""

    model_config = ConfigDict(frozen=True, defer_build=True, ser_json_inf_nan="constants")
    kinds: ClassVar[dict[str, type[Outcome]]] = {}

    error: str | None = None
    """Why the method failed. It is tried again when the run is resumed."""
    warnings: list[str] = []
    """What the trial's models warned of."""
    files: dict[str, bytes] = Field(default={}, exclude=True, repr=False)
    """What to save in the run's folder, by path. Workers need not share that folder."""

    def __init_subclass__(cls, kind: str) -> None:
        super().__init_subclass__()
        Outcome.kinds[kind] = cls


class EstimatorOutcome(Outcome, kind="estimator"):
    """An estimator's answer on one log."""

    propensities: str
    value: float = nan
    se: float = nan
    tuning: str | None = None
    """The selector that chose its parameters."""
    chosen: Parameters = {}
    grid: list[Parameters] = []
    candidates: list[float] = []
    """With oracle tuning, the value at each point of ``grid``, in place of ``value``."""


class IntervalOutcome(Outcome, kind="interval"):
    """An interval method's answer on one log."""

    lower: float = nan
    upper: float = nan


class LearnerOutcome(Outcome, kind="learner"):
    """What a learner trained on one log, and how that policy scored."""

    propensities: str | None = None
    stand_in: bool = False
    """Whether it stands in for a published method whose formula is not available."""
    scores: Scores = Scores(())
    chosen: Parameters = {}
    validation: float = nan
    curve: list[float] = []
    """The validation score after each round."""
    rules: str | None = None
    """A policy tree, in words."""
    device: str | None = None
    folder: str | None = None
    """Where its policy is saved, within the run's folder."""


@dataclass(frozen=True)
class Stored:
    """A run as it stands, finished or not."""

    meta: Mapping[str, Any]
    """Its ``command`` and its ``cells``. A run with a folder also has ``identity``, ``calls`` and
    the libraries' ``versions``."""
    trials: Mapping[MethodId, int]
    """How many trials were asked of each method."""
    outcomes: Mapping[Key, Outcome]

    def done(self, key: Key) -> bool:
        """Say whether an outcome is there, and is no failure."""
        return key in self.outcomes and self.outcomes[key].error is None

    def labels(self, kind: str) -> list[str]:
        """List the methods of one kind, in the order in which they were asked for."""
        return [method.label for method in self.trials if method.kind == kind]

    def by_trial[O: Outcome](self, cell: str, label: str, record: type[O]) -> dict[int, O]:
        """Return one method's outcomes in one cell. ``record`` says which kind of method it is."""
        [method] = (MethodId(kind, label) for kind, x in Outcome.kinds.items() if x is record)
        trials = range(self.trials.get(method, 0))
        found = {trial: self.outcomes.get(Key(cell, trial, method)) for trial in trials}
        return {trial: each for trial, each in found.items() if isinstance(each, record)}


def error_text(error: Exception) -> str:
    """Word an exception as a method's failure."""
    return f"{type(error).__name__}: {error}"
