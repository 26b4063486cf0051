"""What the layouts of ``run`` and ``learn`` say alike."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from opebench.experiments.result import Result
from opebench.report.document import UNFINISHED


def alerts_of(result: Result) -> list[str]:
    return [
        *([] if result.finished else [UNFINISHED]),
        *(f"{label} failed: {error}" for label, error in result.failures.items()),
        *(f"Warning: {text}" for text in result.warnings),
    ]


def trials_text(result: Result) -> str:
    """``20 trials``, or for a run that is not finished, ``up to 20 trials``."""
    counts = " or ".join(map(str, sorted(set(result.stored.trials.values()))))
    return f"{'' if result.finished else 'up to '}{counts} trial{'' if counts == '1' else 's'}"


def settings_text(shown: Mapping[Any, Any]) -> str:
    """A cell's name: ``digits, tau=0.5``."""
    given = {key: value for key, value in shown.items() if not pd.isna(value)}
    values = {k: f"{v:.10g}" if isinstance(v, float) else v for k, v in given.items()}
    return ", ".join(v if key == "scenario" else f"{key}={v}" for key, v in values.items())


def grouped(table: pd.DataFrame, column: str, methods: str = "estimator") -> str:
    """Which methods have each value of a column: ``logged for ips; estimated for bips, uips``."""
    groups = table.groupby(column, sort=False)[methods].unique()
    return "; ".join(f"{value} for {', '.join(labels)}" for value, labels in groups.items())
