"""Names and sentences that several tables and figures share."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from opebench.experiments.result import Result
from opebench.report.document import UNFINISHED


def alerts_of(result: Result) -> list[str]:
    """Return the reasons to doubt a result: it is unfinished, or has failures or warnings."""
    return [
        *([] if result.finished else [UNFINISHED]),
        *(f"{label} failed: {error}" for label, error in result.failures.items()),
        *(f"Warning: {text}" for text in result.warnings),
    ]


def trials_text(result: Result) -> str:
    """Return "20 trials", or "up to 20 trials" if the run is not finished."""
    counts = " or ".join(map(str, sorted(set(result.stored.trials.values()))))
    return f"{'' if result.finished else 'up to '}{counts} trial{'' if counts == '1' else 's'}"


def cell_name(shown: Mapping[Any, Any]) -> str:
    """Name a cell by its scenario and settings, as in "digits, tau=0.5"."""
    given = {key: value for key, value in shown.items() if not pd.isna(value)}
    values = {k: f"{v:.10g}" if isinstance(v, float) else v for k, v in given.items()}
    return ", ".join(v if key == "scenario" else f"{key}={v}" for key, v in values.items())


def learner_name(row: Mapping[Any, Any]) -> str:
    return f"{row['learner']}{' (stand-in)' if row['stand_in'] else ''}"


def methods_by(table: pd.DataFrame, column: str, methods: str = "estimator") -> str:
    """List the methods with each value of a column, as in "logged for ips; estimated for bips"."""
    groups = table.groupby(column, sort=False)[methods].unique()
    return "; ".join(f"{value} for {', '.join(labels)}" for value, labels in groups.items())
