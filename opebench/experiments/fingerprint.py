"""Digests of code and data, which tell whether a stored result is still current."""

import ast
import hashlib
import inspect
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, partial
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any
from uuid import uuid4

import cloudpickle
import joblib
import numpy as np
import pandas as pd

from opebench.core.blocks import Table, blocks
from opebench.core.log import Log
from opebench.core.method import Request
from opebench.core.plugins import is_library
from opebench.core.registry import loaded_source
lazy from opebench.policies.zoo import parse_network

_VALUES = (str, bytes, int, float, np.generic, np.ndarray, pd.DataFrame, list, tuple, dict)


def digest(*parts: str | bytes) -> str:
    """Hash texts and bytes."""
    encoded = (x if isinstance(x, bytes) else x.encode(errors="backslashreplace") for x in parts)
    return hashlib.sha256(b"\0".join(encoded)).hexdigest()[:16]


def value_digest(value: Any) -> str:
    """Hash any object that can be sent to a worker."""
    try:
        return str(joblib.hash(value))
    except Exception:  # pickle cannot name a lambda, or a class that a plug-in defines
        return digest(cloudpickle.dumps(value))


def log_digest(log: Log) -> str:
    """Hash all that a log holds."""
    rows = [log.action, log.reward, log.propensity, log.group, log.position, log.context_index]
    rows += log.contents()
    logging = log.logging_probs and table_digest(log, log.logging_probs)
    labels = None if "catalogue" in log.lacks else list(log.actions)  # or they are in its contents
    actions = [labels, log.clusters, log.embedding, log.embedding_probs, logging]
    return str(joblib.hash([*rows, pd.DataFrame(log.context), *actions]))


def table_digest(log: Log, table: Table) -> str:
    """Hash a function's values at all of a log's contexts and actions."""
    parts = blocks(log.n_contexts, log.n_actions)
    return str(joblib.hash([joblib.hash(np.ascontiguousarray(table(part))) for part in parts]))


@cache
def own_digest() -> str:
    """Hash opebench's own source, which in a checkout changes without its version."""
    folders = [x for x in Path(__file__).parents[1].iterdir() if x.name not in ("cli", "report")]
    files = (file for folder in folders for file in folder.rglob("*.py"))
    return digest(*sorted(file.read_bytes() for file in files))


def method_code(request: Request) -> dict[str, Any]:
    """Return by name the functions and the values that decide a method's results."""
    method = request.method
    grid = {name: values for name, values in method.grid.items() if not callable(values)}
    code = {method.name: method.function, "": [grid, request.params, method.tune]}
    if "policy" in request.options:
        code |= method_code(parse_network(request.options["policy"])) | {"": code[""]}
    return code


def code_version(code: Mapping[str, Any]) -> str:
    """Hash functions, classes and models by their source files.

    The user's modules that those files import count too, and so do the plain values that the
    modules hold, which may come from a script's arguments. Code without a source file, such as a
    notebook's, gets a new version each time, so that its results are always recomputed.
    """
    try:
        return digest(*(part for name in sorted(code) for part in _parts(code[name], set())))
    except Exception:  # there is no source, or a value cannot be hashed
        return uuid4().hex


def _parts(thing: Any, seen: set[Any]) -> Iterator[str | bytes]:
    if id(thing) in seen and callable(thing):
        return
    seen.add(id(thing))
    if isinstance(thing, partial):
        inside = [thing.func, *thing.args, thing.keywords]
    elif inspect.ismethod(thing):
        inside = [thing.__func__, thing.__self__]
    elif isinstance(thing, FunctionType):
        closure = [cell.cell_contents for cell in thing.__closure__ or ()]
        inside = [*closure, thing.__defaults__, thing.__kwdefaults__]
        yield thing.__qualname__
        yield from _module_parts(thing.__globals__, seen)
    elif isinstance(thing, type):
        inside = list(thing.__bases__)
        yield from _module_parts(vars(sys.modules[thing.__module__]), seen)
    elif isinstance(thing, ModuleType):
        inside = []
        yield from _module_parts(vars(thing), seen) if not is_library(thing.__name__) else ()
    elif isinstance(thing, dict):
        inside = [*thing, *thing.values()]
    elif isinstance(thing, list | tuple) and any(map(callable, thing)):
        inside = list(thing)
    elif is_library(type(thing).__module__):
        inside = []
        yield value_digest(thing)
    else:
        inside = [type(thing), vars(thing)]
    for each in inside:
        yield from _parts(each, seen)


def _module_parts(module: Mapping[str, Any], seen: set[Any]) -> Iterator[str | bytes]:
    """Yield a module's source, and for a module of the user's, its values and what it imports."""
    name = module["__name__"]
    if name in seen or name.partition(".")[0] in ("opebench", *sys.stdlib_module_names):
        return
    seen.add(name)
    source = loaded_source(module)
    yield source
    if is_library(name):
        return
    for key, value in list(module.items()):
        if isinstance(value, _VALUES) and not key.startswith("__"):
            yield from _parts(value, seen)
    for imported in _imports(source, module.get("__package__")):
        if imported in sys.modules and not is_library(imported):
            loaded = vars(sys.modules[imported])
            yield from _module_parts(loaded, seen) if loaded.get("__file__") else ()


def _imports(source: bytes, package: str | None) -> Iterator[str]:
    """Import the user's modules that a source names anywhere, and yield their names."""
    for node in ast.walk(ast.parse(source)):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            parent = resolve_name("." * node.level + (node.module or ""), package)
            names = [parent, *(f"{parent}.{alias.name}" for alias in node.names)]
        for name in names:
            with suppress(ImportError, ValueError):  # it is optional, or no module
                top = find_spec(name.partition(".")[0])
                if top and not is_library(top.name, top.origin):
                    __import__(name)
                    yield name
