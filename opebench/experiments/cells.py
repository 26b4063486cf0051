"""From scenarios and swept settings to cells, which have one value of each setting."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from opebench.core.errors import InputError
from opebench.core.settings import read_settings, settings_of
from opebench.models.external import resolve_model
from opebench.synthetic.scenario import ScenarioSettings
lazy from opebench.experiments.fingerprint import value_digest

MAX_CELLS = 10_000
MODELS = ("logging_model", "reward_model")


@dataclass(frozen=True, eq=False)
class Cell[S: ScenarioSettings[Any]]:
    """A scenario with one value for each setting."""

    scenario: str
    settings: S
    named: tuple[str, ...]
    """The settings that were given for this cell."""
    parameters: Mapping[str, Any] = field(default_factory=dict)
    """What it sets for a method or for the target, by names such as ``dros.lam``."""
    columns: tuple[str, ...] = ()
    """The settings that were given for any cell of its run."""

    @cached_property
    def values(self) -> dict[str, Any]:
        """Every setting, as JSON can hold it."""
        names = (each.name for each in fields(self.settings))
        return {name: _plain(getattr(self.settings, name)) for name in names} | {**self.parameters}

    def key(self, without: Iterable[str] = ()) -> str:
        """Name the cell by the settings that differ from their defaults."""
        defaults = {each.name: each.default for each in fields(self.settings)}
        ignored = {*without, *(name for name in defaults if self.values[name] == defaults[name])}
        changed = (
            f"{k}={json.dumps(v)}" for k, v in sorted(self.values.items()) if k not in ignored
        )
        return " ".join([self.scenario, *changed])

    @property
    def shown(self) -> dict[str, Any]:
        """Its scenario and the settings that were given for it, which make its title."""
        return {"scenario": self.scenario, **{name: self.values[name] for name in self.named}}

    @property
    def coordinates(self) -> dict[str, Any]:
        """Its scenario and its value of each setting that the run gives, as its rows have them."""
        names = (name for name in self.columns if name in self.values)
        return {"scenario": self.scenario, **{name: self.values[name] for name in names}}

    def parameters_of(self, target: bool) -> dict[str, Any]:
        """Return the parameters that it sets for the target, or else those for the methods."""
        return {
            key.removeprefix("target."): value
            for key, value in self.parameters.items()
            if key.startswith("target.") == target
        }

    @property
    def models(self) -> dict[str, Any]:
        """The user's own models among its settings."""
        given = (name for name in MODELS if self.values.get(name) is not None)
        return {self.values[name]: getattr(self.settings, name) for name in given}


def expand[S: ScenarioSettings[Any]](
    find: Callable[[str], type[S]],
    sweeps: Sequence[Mapping[str, Any]],
    defaults: Callable[[type[S]], Mapping[str, Any]] = lambda _: {},
) -> list[Cell[S]]:
    """Return each distinct combination of settings.

    Args:
        find: It returns the class of a scenario's settings, given the scenario's name.
        sweeps: Each has a ``scenario`` and settings, any of which may be a list of values.
        defaults: It returns what to sweep, for a scenario's settings that are not given.
    """
    cells: dict[str, Cell[S]] = {}
    for sweep in sweeps:
        for scenario in _listed("scenario", sweep["scenario"]):
            kind = find(name := str(scenario).strip().lower())
            given = {**defaults(kind), **sweep}
            axes = {key: _listed(key, x) for key, x in given.items() if key != "scenario"}
            if prod(map(len, axes.values())) + len(cells) > MAX_CELLS:
                raise InputError(f"the sweep has more than the limit of {MAX_CELLS:,} cells")
            for point in product(*axes.values()):
                cell = _cell(kind, name, dict(zip(axes, point, strict=True)))
                earlier = cells.get(cell.key(), cell).named
                cells[cell.key()] = replace(cell, named=tuple(dict.fromkeys(earlier + cell.named)))
    columns = tuple(dict.fromkeys(name for cell in cells.values() for name in cell.named))
    return [replace(cell, columns=columns) for cell in cells.values()]


def build_worlds[S: ScenarioSettings[Any]](
    cells: Sequence[Cell[S]], data_dir: Path | None
) -> dict[Cell[S], Any]:
    """Return each cell's world. Cells share one unless they differ in a setting that decides it."""
    built: dict[str, Any] = {}
    worlds = {}
    for cell in cells:
        key = cell.key(without=[*cell.settings.trial_settings(), *cell.parameters])
        if key not in built:
            built[key] = cell.settings.world(data_dir)
        worlds[cell] = built[key]
    return worlds


def _cell[S: ScenarioSettings[Any]](kind: type[S], name: str, given: Mapping[str, Any]) -> Cell[S]:
    declared = settings_of(kind)
    parameters = {key: _number_or_text(value) for key, value in given.items() if "." in key}
    own = {key: value for key, value in given.items() if key not in parameters}
    values = read_settings(declared, own, f"setting of {name}")
    for key, setting in declared.items():
        if setting.required and key not in values:
            raise InputError(f"the scenario {name} needs --set {key}=... ({setting.doc})")
        if key in MODELS and values.get(key) is not None:
            values[key] = resolve_model(key.replace("_", " "), values[key])
    return Cell(name, kind(**values), (*values, *parameters), parameters)


def _number_or_text(value: Any) -> float | str:
    try:
        number = float(str(value))
    except ValueError:
        return str(value).strip().lower()
    return int(number) if number.is_integer() else number


def _listed(key: str, value: Any) -> list[Any]:
    if not isinstance(value, list | tuple | range | np.ndarray):
        return [value]
    if len(value) == 0:
        raise InputError(f"{key} has no values")
    return list(value)


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    return f"{getattr(value, '__name__', type(value).__name__)}#{value_digest(value)[:6]}"
