"""The layout of the Open Bandit Dataset (Saito et al., 2021)."""

from dataclasses import replace
from pathlib import Path

from opebench.core.errors import InputError
from opebench.io import scan
from opebench.io.columns import Columns, Layout, find, fold
from opebench.io.delimited import Delimited
from opebench.io.labels import listed, untyped
from opebench.io.tables import RawTable

COLUMNS = Columns(
    action="item_id", reward="click", propensity="propensity_score", position="position"
)
ITEMS = "item_context.csv"


def log_in(folder: Path) -> Path:
    """Find the one log under a folder, which the data set lays out as policy/campaign/."""
    homes = [items.parent for depth in range(3) for items in folder.glob("*/" * depth + ITEMS)]
    logs = sorted(
        path
        for home in homes or [folder]
        for pattern in ("*.csv", "*.csv.gz")
        for path in home.glob(pattern)
        if path.name != ITEMS
    )
    if len(logs) != 1:
        found = f": {listed([str(log.relative_to(folder)) for log in logs])}" if logs else ""
        raise InputError(f"{folder} is a folder with {len(logs)} CSV logs{found}. Name one file")
    return logs[0]


def layout(table: RawTable) -> Layout | None:
    """Describe the table, if it has the data set's columns."""
    if not set(COLUMNS.names) <= set(map(fold, table.names)):
        return None
    features = [name for name in table.names if fold(name).startswith("user_feature_")]
    note = (
        "Read in the Open Bandit Dataset's layout. Each row is one position of a list, so values "
        "are per position shown."
    )
    return Layout(
        replace(COLUMNS, context=features), [note], categories=features, actions=_items(table)
    )


def _items(log: RawTable) -> list[str]:
    """The campaign's items. A short log misses some, and a uniform target needs them all."""
    if not isinstance(log, Delimited) or not (path := log.path.with_name(ITEMS)).is_file():
        return []
    items = Delimited(path, COLUMNS.names)
    column = find(items.names, "item_id")
    return list(untyped(scan.Pass(items, labels=[column]).labels[column]).categories)
