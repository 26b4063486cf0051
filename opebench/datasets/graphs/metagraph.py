"""Meta graphs: patterns of node types, written as text.

item-genre-item                   a meta-path
item-{genre & year}-item          both branches must hold
user-{age & job}-user-item        stages follow one another
user-[follows]-user-item          brackets name the relation, where several join two types
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from opebench.core.errors import InputError, unknown

NAME = r"\w+"
"""What a node type or a relation may be called."""

_TOKEN = rf"(?:{NAME}|\[{NAME}\])"
_CHAIN = rf"{_TOKEN}(?:-{_TOKEN})*"
_PART = rf"{_TOKEN}|\{{{_CHAIN}(?:[&,]{_CHAIN})*\}}"
MAX_STEPS = 24


class Step(NamedTuple):
    """One edge of a pattern: a relation, and the types that it is walked from and to."""

    relation: str
    start: str
    end: str

    def back(self) -> Step:
        return Step(self.relation, self.end, self.start)


Path = tuple[Step, ...]
Stage = tuple[Path, ...]
"""Branches from one node to another, all of which must hold."""


@dataclass(frozen=True)
class MetaGraph:
    """A pattern of edges: stages that follow one another, each with one or more branches."""

    stages: tuple[Stage, ...]

    @classmethod
    def parse(
        cls, text: str, types: Collection[str], relations: Mapping[str, tuple[str, str]]
    ) -> MetaGraph:
        """Parse a pattern over these node ``types``, and the two that each relation joins."""
        try:
            return cls(tuple(_stages(text, types, relations)))
        except InputError as error:
            raise InputError(f"in the meta graph {text.strip()!r}: {error}") from None

    @classmethod
    def of(cls, *steps: Step) -> MetaGraph:
        """Return the meta-path that takes these steps."""
        return cls(((steps,),))

    @property
    def start(self) -> str:
        return self.stages[0][0][0].start

    @property
    def end(self) -> str:
        return self.stages[-1][0][-1].end

    @property
    def paths(self) -> list[Path]:
        """The meta-paths that it is made of: one branch of each stage."""
        return [sum(branches, ()) for branches in product(*self.stages)]

    def follows(self, relation: str) -> bool:
        """Say whether any of its steps is along this relation."""
        return any(step.relation == relation for path in self.paths for step in path)

    def back(self) -> MetaGraph:
        """Return the same pattern, read from its end."""
        return MetaGraph(
            tuple(
                tuple(tuple(step.back() for step in path[::-1]) for path in stage)
                for stage in self.stages[::-1]
            )
        )


def _stages(
    text: str, types: Collection[str], relations: Mapping[str, tuple[str, str]]
) -> list[Stage]:
    text = re.sub(r"\s*([-&,{}\[\]])\s*", r"\1", text.strip().lower())
    malformed = InputError("write it as item-genre-item, or as item-{genre & year}-item")
    if text.count("-") > MAX_STEPS:
        raise InputError(f"it has more than the limit of {MAX_STEPS} edges")
    if not re.fullmatch(rf"{NAME}(?:-(?:{_PART}))*-{NAME}", text):
        raise malformed
    start, *parts = re.findall(_PART, text)
    stages, between = [], None
    for part in parts:
        if part[0] in "[{":
            if between is not None:
                raise malformed
            between = part.strip("{}")
            continue
        inner = [""] if between is None else re.split("[&,]", between)
        chains = [[start, *filter(None, each.split("-")), part] for each in inner]
        stages.append(tuple(_path(chain, types, relations) for chain in chains))
        start, between = part, None
    return stages


def _path(
    tokens: Sequence[str], types: Collection[str], relations: Mapping[str, tuple[str, str]]
) -> Path:
    for token in tokens:
        kind, known = ("relation", relations) if token[0] == "[" else ("node type", types)
        if token.strip("[]") not in known:
            raise unknown(kind, token.strip("[]"), known)
    steps, start, named = [], tokens[0], list[str]()
    for token in tokens[1:]:
        if token[0] == "[":
            named.append(token.strip("[]"))
            continue
        fitting = [name for name in named or relations if {*relations[name]} == {start, token}]
        if not fitting or len(named) > 1:
            which = f"the relation {'-'.join(named)} does not join" if named else "nothing joins"
            raise InputError(f"{which} {start} and {token}")
        if len(fitting) > 1:
            raise InputError(
                f"{' and '.join(fitting)} all join {start} and {token}. "
                f"Name one, as in {start}-[{fitting[0]}]-{token}"
            )
        steps.append(Step(fitting[0], start, token))
        start, named = token, []
    return tuple(steps)
