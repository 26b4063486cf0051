"""From a scenario's name and swept settings to cells: one for each combination."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import product
from typing import Annotated, Any

import numpy as np
from annotated_types import Interval

from opebench.core.errors import InputError
from opebench.core.registry import Registry
from opebench.core.settings import Setting, read_settings, settings_of
from opebench.experiments.fingerprint import fingerprint
from opebench.models.external import resolve_model

MAX_CELLS = 10_000
TRIALS = Setting("trials", Annotated[int, Interval(ge=1, le=1_000_000)], 20)
SEED = Setting("seed", Annotated[int, Interval(ge=0, le=2**53)], 0)


@dataclass(frozen=True, eq=False)
class Cell:
    """A scenario with one value for each setting."""

    scenario: str
    settings: Any
    named: tuple[str, ...]
    """The settings that were given, which the tables show."""

    @cached_property
    def values(self) -> dict[str, Any]:
        """Every setting, as JSON can hold it."""
        return {
            each.name: _plain(getattr(self.settings, each.name)) for each in fields(self.settings)
        }

    def key(self, without: Iterable[str] = ()) -> str:
        """Names the cell by the settings that are not defaults."""
        defaults = {each.name: each.default for each in fields(self.settings)}
        ignored = {*without, *(name for name in defaults if self.values[name] == defaults[name])}
        changed = (
            f"{k}={json.dumps(v)}" for k, v in sorted(self.values.items()) if k not in ignored
        )
        return " ".join([self.scenario, *changed])

    @property
    def shown(self) -> dict[str, Any]:
        return {"scenario": self.scenario, **{name: self.values[name] for name in self.named}}


def expand(
    scenarios: Registry[Any], sweeps: Sequence[Mapping[str, Any]], defaults: Mapping[str, Any]
) -> list[Cell]:
    """Each sweep has a ``scenario`` and settings, and any of them may be a list of values."""
    cells: dict[str, Cell] = {}
    for sweep in sweeps:
        given = {
            **defaults,
            **{key.strip().lower().replace("-", "_"): v for key, v in sweep.items()},
        }
        axes = {key: _listed(key, value) for key, value in given.items()}
        if np.prod([float(len(values)) for values in axes.values()]) + len(cells) > MAX_CELLS:
            raise InputError(f"the sweep has more than the limit of {MAX_CELLS:,} cells")
        for name in axes.pop("scenario"):
            for point in product(*axes.values()):
                cell = _cell(scenarios, str(name), dict(zip(axes, point, strict=True)))
                cells.setdefault(cell.key(), cell)
    return list(cells.values())


def _cell(scenarios: Registry[Any], name: str, given: Mapping[str, Any]) -> Cell:
    kind, name = scenarios[name], name.strip().lower()
    declared = settings_of(kind)
    values = read_settings(declared, given, f"setting of {name}")
    for key, setting in declared.items():
        if setting.required and key not in values:
            raise InputError(f"the scenario {name} needs --set {key}=... ({setting.doc})")
        if key in ("logging_model", "reward_model") and values.get(key) is not None:
            values[key] = resolve_model(key.replace("_", " "), values[key])
    return Cell(name, kind(**values), tuple(values))


def _listed(key: str, value: Any) -> list[Any]:
    if not isinstance(value, list | tuple | range | np.ndarray):
        return [value]
    if len(value) == 0:
        raise InputError(f"{key} has no values")
    return list(value)


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    return f"{type(value).__name__}#{fingerprint(value)[:6]}"
