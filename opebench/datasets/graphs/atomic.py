"""RecBole's atomic files, whose headers give each field's type, as in ``genre:token_seq``."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from opebench.core.errors import InputError
from opebench.datasets.graphs.attributes import Field, as_relations, omitted, unmatched, useful
from opebench.datasets.graphs.graph import ITEM, USER
from opebench.datasets.graphs.own_tables import GraphFile
from opebench.datasets.graphs.rated_graph import Ids, Rated, RatedGraph, assemble
from opebench.io.columns import fold

TOKENS = ("token", "token_seq")
TYPES = (*TOKENS, "float", "float_seq")
KNOWN_HEADS = [f"{name}_id:token" for name in (USER, ITEM, "head", "relation", "tail", "entity")]
MAX_KNOWLEDGE_RELATIONS = 6


class AtomicFile(GraphFile):
    """One of RecBole's files, with the place and the type of each field."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, [*KNOWN_HEADS, "rating:float", "label:float"])
        self.fields: dict[str, int] = {}
        self.types: dict[str, str] = {}
        for place, head in enumerate(self.names):
            if not head:
                continue
            name, _, kind = map(fold, head.rpartition(":"))
            if not name or kind not in TYPES:
                raise InputError(
                    f"{path}, column {place + 1}: {head!r} is not a header such as item_id:token. "
                    f"The types are {', '.join(TYPES)}"
                )
            if name in self.fields:
                raise InputError(f"{path} has two fields named {name!r}")
            self.fields[name], self.types[name] = place, kind

    def field(self, *names: str) -> str:
        """Return the first of these fields that the file has."""
        for name in names:
            if name in self.fields:
                return name
        raise self.lacks(f"field {' or '.join(dict.fromkeys(names))}")

    def columns(self, names: Sequence[str]) -> dict[str, pd.Series[str]]:
        """Read fields as text."""
        places = {name: self.fields[self.field(name)] for name in names}
        labels = self.labels(places.values())
        return {name: pd.Series(labels[place], dtype="string") for name, place in places.items()}

    def described(self, kind: str, key: str) -> tuple[Ids, dict[str, pd.Series[str]]]:
        """Read the nodes of a ``.user`` or ``.item`` file, and its other token fields."""
        columns = self.columns([key, *(name for name in self.fields if self.types[name] in TOKENS)])
        return self.ids(kind, pd.Categorical(columns.pop(key))), columns

    def keys(self) -> dict[str, str]:
        """Find the user's and the item's field. Some data sets say ``business_id``."""
        usual = {kind: f"{kind}_id" for kind in (USER, ITEM)}
        others = (n for n in self.fields if self.types[n] == "token" and n not in usual.values())
        ids = (name for name in others if name.endswith("id"))
        return {
            kind: name if name in self.fields else self.field(next(ids, name))
            for kind, name in usual.items()
        }

    def interactions(self, threshold: float) -> Rated:
        """Read the ratings of an ``.inter`` file."""
        if not {"rating", "label"} & {*self.fields}:
            raise self.lacks("rating or label field, so nothing says which items were not liked")
        user, item = (self.fields[name] for name in self.keys().values())
        rating = self.fields[self.field("rating", "label")]
        return self.rated(user, item, rating, self.fields.get("timestamp"), threshold)


def read_atomic(path: Path, threshold: float) -> RatedGraph:
    """Read a folder with NAME.inter, or that file. Ratings from ``threshold`` up are likes."""
    inter = AtomicFile(_interactions(path))
    rated = inter.interactions(threshold)
    nodes, fields, numeric, notes = [rated.user, rated.item], [], [], inter.notes
    keys = inter.keys()
    for kind, other, used in ((ITEM, USER, rated.item), (USER, ITEM, rated.user)):
        if (file := inter.path.with_suffix(f".{kind}")).is_file():
            table = AtomicFile(file)
            ids, columns = table.described(kind, table.field(keys[kind], f"{kind}_id"))
            if {keys[other], f"{keys[other]}_list"} & {*columns}:
                raise table.leak()
            nodes.append(ids)
            notes += [*table.notes, *unmatched(file, ids, used)]
            numeric += [name for name in table.fields if table.types[name] not in TOKENS]
            for name, cells in columns.items():
                words = table.types[name] == "token_seq"
                values = cells.str.split().explode() if words else cells
                fields.append(Field(name, ids.having(name, values), words))
    facts, unused = _knowledge(inter.path, [ids for ids in nodes if ids.kind == ITEM])
    relations, dropped = as_relations([*fields, *facts])
    notes += [*dropped, *omitted("they are numbers", numeric), *unused]
    return assemble(rated, relations, nodes, notes=notes)


def _interactions(path: Path) -> Path:
    if not path.exists():
        raise InputError(f"cannot read {path}: there is no such folder")
    files = sorted(path.glob("*.inter")) if path.is_dir() else [path]
    files = [file for file in files if file.suffix == ".inter" and not file.name.startswith(".")]
    files = [file for file in files if file.stem == path.resolve().name] or files
    if not files:
        raise InputError(f"{path} is neither a file NAME.inter nor a folder with one")
    if len(files) > 1:
        names = ", ".join(file.name for file in files)
        raise InputError(f"{path} holds {names}. Give the path of one of them")
    return files[0]


def _knowledge(inter: Path, items: Sequence[Ids]) -> tuple[list[Field], list[str]]:
    """Return a knowledge graph's largest relations, in the triples whose head is an item."""
    kg, link = inter.with_suffix(".kg"), inter.with_suffix(".link")
    if not kg.is_file():
        return [], []
    if not link.is_file():
        return [], [f"{kg.name} is not read, because {link.name} is missing."]
    triples = pd.DataFrame(AtomicFile(kg).columns(["head_id", "relation_id", "tail_id"]))
    links = pd.DataFrame(AtomicFile(link).columns(["item_id", "entity_id"])).dropna()
    # Links are published for a whole catalogue, of which a data set is often a part.
    links = links[links["item_id"].isin({id_ for ids in items for id_ in ids.labels.categories})]
    facts = links.merge(triples, left_on="entity_id", right_on="head_id").drop_duplicates()
    heads = Ids(ITEM, pd.Categorical(facts["item_id"]), lambda _: str(link))
    fields = [
        Field(str(name).rpartition(".")[2], heads.having(str(name), tails))
        for name, tails in facts.reset_index(drop=True).groupby("relation_id")["tail_id"]
    ]
    fields = sorted(filter(useful, fields), key=lambda field: -len(field.edges[0].labels))
    kept, total = fields[:MAX_KNOWLEDGE_RELATIONS], triples["relation_id"].nunique()
    names = ", ".join(field.name for field in kept) or "none"
    return kept, [f"Of the {total:,} relations in {kg.name}, these are used: {names}."]
