"""The layout of the Open Bandit Dataset (Saito et al., 2021)."""

from collections.abc import Sequence
from dataclasses import replace

from opebench.core.errors import InputError
from opebench.io.columns import Columns, Layout, find, fold
from opebench.io.delimited import Delimited
from opebench.io.files import File
from opebench.io.labels import listed, untyped
from opebench.io.tables import RawTable
from opebench.io.values import Values

COLUMNS = Columns(
    action="item_id", reward="click", propensity="propensity_score", position="position"
)
ITEMS = "item_context.csv"


def log_among(files: Sequence[File], title: str) -> list[File]:
    """Find the one log among a folder's files, if the folder is laid out as the data set's are.

    The data set has a folder for each policy and campaign, whose logs must not be joined.
    """
    homes = {file.path.parent for file in files if file.path.name == ITEMS}
    logs = [file for file in files if file.path.parent in homes and file.path.name != ITEMS]
    if len(logs) > 1:
        names = sorted(log.title.removeprefix(title).lstrip("/\\") for log in logs)
        raise InputError(f"{title} holds {len(logs)} CSV logs: {listed(names)}. Name one file")
    return logs


def layout(table: RawTable) -> Layout | None:
    """Describe a table, if it has the data set's columns."""
    if not set(COLUMNS.names) <= set(map(fold, table.names)):
        return None
    features = [name for name in table.names if fold(name).startswith("user_feature_")]
    note = (
        "The log has the Open Bandit Dataset's layout. Each row is one position of a list, so "
        "values are per position shown."
    )
    return Layout(
        replace(COLUMNS, context=features), [note], categories=features, actions=_items(table)
    )


def _items(log: RawTable) -> list[str]:
    """List the campaign's items. A short log misses some, and a uniform target needs them all."""
    if not isinstance(log, Delimited) or not (path := log.file.path.with_name(ITEMS)).is_file():
        return []
    items = Delimited(File.at(path), COLUMNS.names)
    place = find(items.names, "item_id")
    return list(untyped(Values(items, labels=[place]).labels(place)).categories)
