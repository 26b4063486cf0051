"""Where UIPS's U helps: each form of it beside the same form with U shuffled between the rows.

The grid and the selector were designed on long-tail's problems 0 to 4, 50 and 51.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from measure import table

import opebench as ob

PROBLEMS, TRIALS = range(10, 13), 20
PAIRS = ["uips", "sn-uips", "uips-wide", "sn-uips-wide", "sn-uips-wide:tune=oracle"]
RIVALS = ["sn-uips-wide-constant", "sn-shrinkage", "snips"]
LONG_TAIL = {"scenario": "long-tail", "problem": PROBLEMS}
REGIMES: dict[str, dict[str, Any]] = {
    "long-tail": LONG_TAIL,
    "tau=0.5": LONG_TAIL | {"tau": 0.5},
    "tau=2": LONG_TAIL | {"tau": 2},
    "rise=0": LONG_TAIL | {"rise": 0},
    "target=uniform": LONG_TAIL | {"target": "uniform"},
    "logging_fit=same": LONG_TAIL | {"logging_fit": "same"},
    "digits": {"scenario": "digits", "tau": [0.5, 1, 2]},
}


def shuffled(request: str) -> str:
    name, colon, options = request.partition(":")
    return f"{name}-shuffled{colon}{options}"


def ratio(squared: dict[str, np.ndarray], top: str, bottom: str) -> str:
    """Return the geometric mean over cells of a ratio of MSEs, with its paired standard error."""
    over, under = (squared[name] / squared[name].mean(axis=1)[:, None] for name in (top, bottom))
    value = np.exp(np.log(squared[top].mean(axis=1) / squared[bottom].mean(axis=1)).mean())
    error = value * (over - under).mean(axis=0).std(ddof=1) / np.sqrt(TRIALS)
    return f"{value:.2f} ± {error:.2f}"


def rows() -> Iterator[list[str]]:
    for name, settings in REGIMES.items():
        estimators = [*PAIRS, *map(shuffled, PAIRS), *RIVALS]
        result = ob.run(estimators, trials=TRIALS, **{"tau": 1} | settings)
        errors = [result.errors(cell) for cell in result.cells]
        squared = {each: np.square([cell[each] for cell in errors]) for each in estimators}
        yield [
            name,
            *(ratio(squared, each, shuffled(each)) for each in PAIRS),
            *(ratio(squared, "sn-uips-wide", each) for each in RIVALS),
        ]


def main() -> None:
    print("Ratios of MSEs: each form over its shuffled control, then sn-uips-wide over rivals.\n")
    table(["logs", *PAIRS, *(f"over {each}" for each in RIVALS)], rows())
