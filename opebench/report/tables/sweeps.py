"""Finding the sweeps among a run's cells, for the tables and figures that have one as an axis."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from opebench.experiments.result import Result


class Sweep(NamedTuple):
    """Cells that differ only in one setting."""

    setting: str
    levels: Mapping[str, Any]
    """Each cell's value of the setting, by the cell's key."""
    others: Mapping[str, Any]
    """The scenario and the other settings, which these cells share."""


def all_sweeps(result: Result) -> list[Sweep]:
    """Return every group of two or more cells that differ only in a setting, or in the scenario."""
    groups: dict[tuple[str, tuple[Any, ...]], dict[str, Any]] = {}
    for cell, about in result.cells.items():
        for setting, level in about["settings"].items():
            others = tuple(item for item in about["settings"].items() if item[0] != setting)
            groups.setdefault((setting, others), {})[cell] = level
    return [
        Sweep(setting, _in_order(levels), dict(others))
        for (setting, others), levels in groups.items()
        if len(levels) > 1
    ]


def covering_sweeps(result: Result) -> list[Sweep]:
    """Choose few sweeps that between them hold every swept cell, preferring the longest."""
    sweeps, chosen, covered = all_sweeps(result), [], set[str]()
    for sweep in sorted(sweeps, key=lambda x: (x.setting == "scenario", -len(x.levels), x.setting)):
        if not covered.issuperset(sweep.levels):
            chosen.append(sweep)
            covered.update(sweep.levels)
    return [sweep for sweep in sweeps if sweep in chosen]


def _in_order(levels: dict[str, Any]) -> dict[str, Any]:
    """Sort numbers. Words keep the order in which they were asked for."""
    if all(isinstance(level, int | float) for level in levels.values()):
        return dict(sorted(levels.items(), key=lambda item: item[1]))
    return levels
