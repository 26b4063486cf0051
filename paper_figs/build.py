"""Rebuild the published tables and figures: ``make figures [ONLY="NAME ..."] [SIZE=quick]``.

Each NAME is a config in this folder. Runs are kept under ``--runs``, so a build resumes, and
configs with the same scenarios and settings share their trials.
"""

import argparse
import tomllib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import exhibits
from exhibits import Files

import opebench as ob
from opebench.experiments.fingerprint import value_digest

HERE = Path(__file__).parent

DRAWN: dict[str, Callable[..., Files]] = {
    "suite": exhibits.suite,
    "mips": exhibits.sweeps,
    "offcem": exhibits.sweeps,
    "uips-mse": exhibits.with_figure("mse"),
    "uips-learning": exhibits.with_figure("scores"),
    "uips-uncertainty": exhibits.with_figure("by-uncertainty"),
    "mgpolicy-main": exhibits.with_figure("scores"),
    "mgpolicy-ablations": exhibits.with_figure("scores"),
    "mgpolicy-sparsity": exhibits.with_figure("by-group"),
    "mgpolicy-curves": exhibits.with_figure("curves"),
    "mgpolicy-dimension": exhibits.against("dim", "dimension d", log=True),
    "mgpolicy-candidates": exhibits.against("candidates", "candidates n"),
    "mgpolicy-tuning": exhibits.choices,
    "mgpolicy-tuning-real": exhibits.choices,
}
"""These configs publish something other than their run's tables alone."""

DESCRIBED = {"uips-frequency": exhibits.frequency, "mgpolicy-statistics": exhibits.statistics}
"""These configs describe a data set, and run no method."""


def quick(name: str, config: dict[str, Any]) -> dict[str, Any]:
    """Return a config with the same methods, on a tiny problem that needs no download."""
    given = config.get("set", {})
    if name in ("mips", "offcem"):
        cells = [{"actions": [10, 20]}, {"n": [100, 200]}, {"unsupported": [0.5]}]
        small = {"actions": 20, "n": 100, "contexts": 50}
        return {**config, "trials": 2, "set": small, "cells": cells}
    if name.startswith("mgpolicy"):
        scenario, small = "graph", {"users": 30, "items": 40}
        small |= {} if given.get("feedback") == "real" else {"draws": 12}
    else:
        scenario, small = "synthetic", {"n": 300, "contexts": 200}
        given = {key: given[key] for key in given if key in ("tau", "propensities")}
    small |= {"budget": 1, "rounds": 2} if "learners" in config else {}
    cells = [{"propensities": each} for each in ("logged", "estimated") if "cells" in config]
    return {**config, "scenario": [scenario], "trials": 2, "set": given | small, "cells": cells}


def build(name: str, size: str, runs: Path, jobs: int | None) -> Files:
    """Run or resume one config, and return the files to publish."""
    config = tomllib.loads((HERE / f"{name}.toml").read_text("utf-8"))
    config = quick(name, config) if size == "quick" else config
    settings, versus = config.pop("set", {}), config.pop("versus", None)
    if name in DESCRIBED:
        return DESCRIBED[name](config["scenario"], settings)
    command = ob.learn if "learners" in config else ob.run
    problem = {key: config.get(key) for key in ("scenario", "cells", "seed")}
    folder = runs / f"{command.__name__}-{value_digest([problem, settings])[:8]}"
    result = command(**config, settings=settings, out=folder, jobs=jobs)
    if result.failures:
        raise SystemExit(f"{name}: {result.failures}")
    # Without its folder, the notes do not point readers to policies that they do not have.
    result = replace(result, folder=None) if "learners" in config else result
    return DRAWN.get(name, exhibits.tables)(result, versus)


def main() -> None:
    known = sorted(path.stem for path in HERE.glob("*.toml"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
    parser.add_argument("--size", choices=["published", "quick"], default="published")
    parser.add_argument("--runs", type=Path, default=HERE.parent / "runs/paper_figs")
    parser.add_argument("--jobs", type=int)
    asked = parser.parse_args()
    if unknown := [name for name in asked.names if name not in known]:
        parser.error(f"unknown config {unknown[0]}. Known: {', '.join(known)}")
    to = HERE if asked.size == "published" else asked.runs / "quick"
    to.mkdir(parents=True, exist_ok=True)
    for name in asked.names or known:
        try:
            files = build(name, asked.size, asked.runs, asked.jobs)
        except ob.InputError as error:
            raise SystemExit(f"{name}: {error}") from None
        for suffix, content in files.items():
            (to / f"{name}{suffix}").write_bytes(content)
            print(to / f"{name}{suffix}", flush=True)


if __name__ == "__main__":
    main()
