"""Scenarios from classification tables: a row is a context, and its class the rewarded action."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, ClassVar

import numpy as np
import pandas as pd
from scipy import sparse

from opebench.core import checks
from opebench.core.errors import InputError, RowError
from opebench.datasets.classification import Documents
from opebench.datasets.downloads import Download
from opebench.io.columns import Columns, find
from opebench.io.labels import natural_order, untyped
from opebench.models.features import Encoder
from opebench.synthetic.scenario import Simulated, scenario
from opebench.synthetic.scenarios.classification import labelled_world
from opebench.synthetic.world import World
lazy from opebench.io.formats import open_log
lazy from opebench.io.values import Values

PMLB = "https://github.com/EpistasisLab/pmlb/raw/253138e2/datasets/"


def table_world(
    path: Path, label: str, categorical: Sequence[str] = (), exclude: Sequence[str] = ()
) -> World:
    """Read a table as a user's log is read, and make a world of it.

    Args:
        path: The table, in any format that `evaluate` takes.
        label: The column of classes. All the others are the context.
        categorical: The columns that are categories, whatever they look like.
        exclude: The columns to leave out.
    """
    table = open_log(path, Columns(action=label))
    target = find(table.names, label)
    left_out = {target, *table.nested, *(find(table.names, name) for name in exclude)}
    places = [k for k, name in enumerate(table.names) if name and k not in left_out]
    if not places:
        raise InputError(f"{table.title} has no column to serve as the context, beside {label!r}")
    categories = {*table.categorical, *(find(table.names, name) for name in categorical)} - left_out
    try:
        values = Values(table, {target, *categories}, set(places) - categories)
        classes = untyped(values.labels(target))
        checks.refuse(table.describe(target), classes.codes < 0, lambda _: "the class is missing")
        columns = {k: values.labels(k) if k in categories else values.feature(k) for k in places}
    except RowError as error:
        raise InputError(f"{table.locate(error.row)}, {error.field}: {error.problem}") from None
    names, rows = natural_order(classes.categories.tolist()), len(classes)
    if not 2 <= len(names) <= rows / 2:
        raise InputError(
            f"{table.describe(target)} has {len(names):,} distinct values in {rows:,} rows. "
            "A label needs at least two classes, with several rows each"
        )
    action = pd.Index(names).get_indexer(classes.categories)[classes.codes]
    labels = sparse.csr_array((np.ones(rows, bool), (np.arange(rows), action)))
    frame = pd.DataFrame(columns).set_axis([table.names[k] for k in places], axis=1)
    features = sparse.csr_array(Encoder.fit(frame).transform(frame)[:, 1:])
    world = labelled_world(Documents(features, labels, None), reduce=False)
    return replace(world, notes=[*table.notes, *values.notes])


@scenario("table")
@dataclass(frozen=True, kw_only=True)
class OwnTable(Simulated):
    """Your own classification table, in any format that evaluate reads."""

    path: Annotated[str, "The file."]
    label: Annotated[str, "The column of classes, which may be words. The rest is the context."]
    categorical: Annotated[
        str | None, "Columns that are categories though they look like numbers, as in zip;store."
    ] = None
    exclude: Annotated[str | None, "Columns to leave out, as in id;name."] = None

    def world(self, data_dir: Path | None) -> World:
        categorical, exclude = (
            [name for name in (names or "").split(";") if name.strip()]
            for names in (self.categorical, self.exclude)
        )
        return table_world(Path(self.path).expanduser(), self.label, categorical, exclude)


@dataclass(frozen=True, kw_only=True)
class _Uci(Simulated):
    download: ClassVar[Download]

    def world(self, data_dir: Path | None) -> World:
        [name] = self.download.checksums
        return table_world(self.download.file(self.download.folder(data_dir), name), "target")


def _pmlb(name: str, checksum: str) -> Download:
    return Download("uci", f"{PMLB}{name}/", {f"{name}.tsv.gz": checksum})


@scenario("letter")
class Letter(_Uci):
    """UCI's 20,000 printed capital letters, with 16 features and 26 actions."""

    download = _pmlb("letter", "f8ffe4f9920dc63fb85b864cc1afffb66e45c6e302d175905fd7db04ba67b8c6")


@scenario("optdigits")
class OptDigits(_Uci):
    """UCI's 5,620 handwritten digits, with 64 features and 10 actions."""

    download = _pmlb(
        "optdigits", "b70b7ac68a54d1ccd41bd24f11324c3af96b67541791fb9d8684cbdf151533c3"
    )
