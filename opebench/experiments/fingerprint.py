"""Telling whether the code behind a stored result has changed."""

import hashlib
from collections.abc import Iterator, Mapping
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

import joblib
import pandas as pd

from opebench import __version__
from opebench.core.log import Log
from opebench.core.plugins import is_library


def fingerprint(*things: Any) -> str:
    """Hash functions, classes and data, with the user's code and values that they refer to.

    Comments, line numbers and unrelated code in the same file do not count. opebench's own code
    counts by its version.
    """
    digest = hashlib.sha256(__version__.encode())
    for thing in things:
        for piece in _pieces(thing, {_package(thing)}, {}):
            digest.update(piece.encode(errors="backslashreplace") + b"\0")
    return digest.hexdigest()[:16]


def log_digest(log: Log) -> str:
    """Hash a log's rows."""
    arrays = [log.action, log.reward, log.propensity, log.group, log.position, log.context_index]
    return str(joblib.hash([*arrays, pd.DataFrame(log.context), list(log.actions)]))


def _pieces(thing: Any, own: set[str], seen: dict[int, Any]) -> Iterator[str]:
    """``own`` names the packages to look into even though they are installed."""
    if thing is None or isinstance(thing, str | bytes | int | float):
        yield repr(thing)
    elif id(thing) not in seen:
        seen[id(thing)] = thing  # kept alive, so that its id is not used again
        for part in _parts(thing, own):
            yield from _pieces(part, own, seen)


def _parts(thing: Any, own: set[str]) -> list[Any]:
    if isinstance(thing, list | tuple):
        return [len(thing), *thing]
    if isinstance(thing, set | frozenset):
        return sorted(map(repr, thing))
    if isinstance(thing, Mapping):
        return list(thing.items())
    if isinstance(thing, partial):
        return [thing.func, thing.args, thing.keywords]
    if isinstance(thing, CodeType):
        return [thing.co_code, thing.co_names, thing.co_consts]
    if isinstance(thing, property):
        return [thing.fget]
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
        return [thing.__bases__, [m for m in members if m[0][0] != "_" or callable(m[1])]]
    used = {name: thing.__globals__.get(name) for name in _names(thing.__code__)}
    closed = [cell.cell_contents for cell in thing.__closure__ or ()]
    return [thing.__code__, thing.__defaults__, thing.__kwdefaults__, closed, used]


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
