"""Names for the things that users can add: estimators, scenarios, and the like."""

import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any

from opebench.core.errors import InputError, unknown

_ADDED: ContextVar[set[tuple[str, str]]] = ContextVar("added")


REGISTRIES: list[Registry[Any]] = []
"""Every registry, for what concerns all of a user's additions."""


@contextmanager
def each_name_once() -> Iterator[None]:
    """While a file is run, a name that comes again is a slip, and not a redefinition."""
    token = _ADDED.set(set())
    try:
        yield
    finally:
        _ADDED.reset(token)


class Registry[T]:
    """Things of one kind, by a name that ignores case."""

    def __init__(self, kind: str) -> None:
        """Registries of the same ``kind`` share their names, so that none can shadow another."""
        REGISTRIES.append(self)
        self.kind = kind
        self._items: dict[str, T] = {}
        self._owners: dict[str, str] = {}

    def add(self, items: Mapping[str, T], owner: str) -> None:
        """Register all of ``items`` or none, in the name of the module ``owner``.

        A module may replace its own entries, as a notebook cell does when it is run again.
        """
        named = {name.lower(): item for name, item in items.items()}
        for name in named:
            if not re.fullmatch(r"[^\s,:=]+", name):
                raise InputError(f"{name!r} cannot be a name: leave out spaces and , : =")
            for each in REGISTRIES:
                holder = each.owners.get(name) if each.kind == self.kind else None
                if holder and (holder != owner or each is not self):
                    raise InputError(
                        f"the {self.kind} {name!r} is already registered by {holder}. "
                        "Choose another name"
                    )
            if (self.kind, name) in _ADDED.get(()):
                raise InputError(f"the {self.kind} {name!r} is defined twice")
        _ADDED.get(set()).update((self.kind, name) for name in named)
        if not owner.startswith("opebench."):
            with suppress(KeyError, OSError):
                loaded_source(vars(sys.modules[owner]))  # before it can be edited
        self._items.update(named)
        self._owners.update(dict.fromkeys(named, owner))

    def register[F: Callable[..., Any]](
        self, name: str, record: Callable[[F], T], example: str
    ) -> Callable[[F], F]:
        """Return a decorator that adds ``record(function)``. ``example`` shows its proper use."""
        if not isinstance(name, str):
            raise InputError(f"give the {self.kind} a name, as in {example}")

        def decorate(function: F) -> F:
            self.add({name: record(function)}, module_of(function))
            return function

        return decorate

    @property
    def owners(self) -> Mapping[str, str]:
        """The module that registered each name."""
        return self._owners

    def __getitem__(self, name: str) -> T:
        if name not in self:
            raise unknown(self.kind, name.strip().lower(), self)
        return self._items[name.strip().lower()]

    def __contains__(self, name: str) -> bool:
        return name.strip().lower() in self._items

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)


def module_of(function: Callable[..., Any]) -> str:
    """Return the name of the module that defines a function, which may be a partial."""
    return module_of(function.func) if isinstance(function, partial) else function.__module__


_SOURCES: dict[str, tuple[object, bytes]] = {}


def loaded_source(module: Mapping[str, Any]) -> bytes:
    """Return the source that a module was loaded from, given its globals.

    The file is read once for each time that the module is loaded, since a later edit does not
    change the code that runs.
    """
    file, loading = module["__file__"], module.get("__spec__") or module
    if file not in _SOURCES or _SOURCES[file][0] is not loading:
        _SOURCES[file] = loading, Path(file).read_bytes()
    return _SOURCES[file][1]
