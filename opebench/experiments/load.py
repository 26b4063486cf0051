"""Opening a stored run."""

from pathlib import Path

from opebench.experiments.run_result import RunResult
from opebench.experiments.store import read_store


def load(folder: str | Path) -> RunResult:
    """Read what ``--out`` stored: every method that was ever asked of that folder."""
    return RunResult(read_store(folder))
