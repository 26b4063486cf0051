"""Telling whether the code behind a stored result has changed."""

import dis
import hashlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import joblib
import numpy as np
import pandas as pd

from opebench.core.blocks import Table, blocks
from opebench.core.log import Log
from opebench.core.method import Request
from opebench.core.plugins import is_library


def fingerprint(*things: Any) -> str:
    """Hash functions, classes and data, with the user's code and values that they refer to.

    Comments, line numbers and unrelated code in the same file do not count. Nor does opebench's
    own code, which `own_digest` covers.
    """
    digest = hashlib.sha256()
    for thing in things:
        for piece in _pieces(thing, {_package(thing)}, {}):
            digest.update(piece.encode(errors="backslashreplace") + b"\0")
    return digest.hexdigest()[:16]


def code_of(request: Request) -> tuple[Any, ...]:
    """All that decides a method's results, apart from its label and the settings."""
    method = request.method
    return method.function, method.grid, method.propensities, method.form, method.tune


@cache
def own_digest() -> str:
    """Hash the source behind results, which in a checkout changes without its version."""
    folders = [x for x in Path(__file__).parents[1].iterdir() if x.name not in ("cli", "report")]
    files = (file for folder in folders for file in folder.rglob("*.py"))
    return fingerprint(sorted(file.read_bytes() for file in files))


def log_digest(log: Log) -> str:
    """Hash all that a log holds."""
    rows = [log.action, log.reward, log.propensity, log.group, log.position, log.context_index]
    rows += [each for each in (log.decision, log.candidates) if each is not None]
    logging = log.logging_probs and table_digest(log, log.logging_probs)
    actions = [list(log.actions), log.clusters, log.embedding, log.embedding_probs, logging]
    return str(joblib.hash([*rows, pd.DataFrame(log.context), *actions]))


def table_digest(log: Log, table: Table) -> str:
    parts = blocks(log.n_contexts, log.n_actions)
    return str(joblib.hash([joblib.hash(np.ascontiguousarray(table(part))) for part in parts]))


def _pieces(thing: Any, own: set[str], seen: dict[int, tuple[int, Any]]) -> Iterator[str]:
    """``own`` names the packages to look into even though they are installed."""
    if thing is None or isinstance(thing, str | bytes | int | float):
        yield repr(thing)
    elif isinstance(thing, tuple):  # whether equal tuples are one object is the compiler's choice
        for part in [len(thing), *thing]:
            yield from _pieces(part, own, seen)
    elif id(thing) in seen:
        yield f"again {seen[id(thing)][0]}"
    else:
        seen[id(thing)] = len(seen), thing  # kept alive, so that its id is not used again
        for part in _parts(thing, own):
            yield from _pieces(part, own, seen)


def _parts(thing: Any, own: set[str]) -> list[Any]:
    if isinstance(thing, list):
        return [len(thing), *thing]
    if isinstance(thing, set | frozenset):
        return sorted(map(repr, thing))
    if isinstance(thing, Mapping):
        return list(thing.items())
    if isinstance(thing, partial):
        return [thing.func, thing.args, thing.keywords]
    if isinstance(thing, CodeType):
        return [thing.co_code, thing.co_names, thing.co_consts, *_imported(thing)]
    if isinstance(thing, MethodType):
        return [thing.__func__, thing.__self__]
    if isinstance(thing, property | cached_property):
        return [thing.fget if isinstance(thing, property) else thing.func]
    if hasattr(thing, "__wrapped__") and not isinstance(thing, FunctionType):
        return [thing.__wrapped__]
    if not isinstance(thing, FunctionType | type | ModuleType):
        if not _is_library(type(thing), own) and hasattr(thing, "__dict__"):
            return [type(thing), vars(thing)]
        try:
            return [joblib.hash(thing)]
        except Exception:  # a lock or an open file has no value to compare
            return [type(thing)]
    if _is_library(thing, own):
        return [getattr(thing, "__qualname__", thing.__name__)]
    if isinstance(thing, ModuleType):
        return [{key: value for key, value in vars(thing).items() if not key.startswith("__")}]
    if isinstance(thing, type):
        members = vars(thing).items()
        return [
            thing.__bases__,
            [m for m in members if not m[0].startswith(("__", "_abc_")) or callable(m[1])],
        ]
    used = {name: thing.__globals__.get(name) for name in _names(thing.__code__)}
    closed = [cell.cell_contents for cell in thing.__closure__ or ()]
    return [thing.__code__, thing.__defaults__, thing.__kwdefaults__, closed, used]


def _imported(code: CodeType) -> Iterator[bytes]:
    """The source of the user's modules that a function imports when it runs."""
    for step in dis.get_instructions(code):
        if step.opname == "IMPORT_NAME" and step.argval:
            with suppress(ImportError, ValueError):
                spec = find_spec(step.argval)
                if spec and spec.has_location and not is_library(spec.name, str(spec.origin)):
                    yield Path(str(spec.origin)).read_bytes()


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _module(thing: Any) -> str:
    return (
        thing.__name__ if isinstance(thing, ModuleType) else getattr(thing, "__module__", "") or ""
    )


def _package(thing: Any) -> str:
    return _module(thing).partition(".")[0] if isinstance(thing, FunctionType | type) else ""


def _is_library(thing: Any, own: set[str]) -> bool:
    package = _module(thing).partition(".")[0]
    return is_library(_module(thing)) and (package == "opebench" or package not in own)
