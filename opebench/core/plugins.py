"""Loading users' code, so that its decorators run."""

import copyreg
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import EntryPoints, entry_points
from operator import getitem
from pathlib import Path
from types import LazyImportType, ModuleType
from typing import Any

import cloudpickle

from opebench.core.errors import InputError
from opebench.core.registry import each_name_once


def load_plugins(files: str | Path | Iterable[str | Path] = ()) -> None:
    """Load the installed ``opebench.plugins`` entry points, then ``files``."""
    _load_installed()
    for file in [files] if isinstance(files, str | Path) else files:
        _load_file(Path(file).expanduser().resolve())


def user_modules() -> list[ModuleType]:
    """The loaded modules that are the user's own: those that were not installed, and plug-ins."""
    plugins = {entry.module.partition(".")[0] for entry in _load_installed()}
    return [
        module
        for name, module in list(sys.modules.items())
        if (file := Path(str(getattr(module, "__dict__", {}).get("__file__")))).is_absolute()
        and file.suffix == ".py"
        and module.__name__ == name
        and (name.partition(".")[0] in plugins or not is_library(name))
    ]


@contextmanager
def code_by_value() -> Iterator[None]:
    """Pickle the user's modules as code, so that workers run them as they stand in this process."""
    already = cloudpickle.list_registry_pickle_by_value()
    added: dict[str, ModuleType] = {}

    def register() -> None:
        for module in user_modules():
            if module.__name__ not in already:
                cloudpickle.register_pickle_by_value(added.setdefault(module.__name__, module))

    def resolved(name: LazyImportType) -> tuple[Any, ...]:
        """Send what a ``lazy import`` stands for, which cloudpickle cannot do by itself."""
        loaded, value = len(sys.modules), name.resolve()
        if len(sys.modules) != loaded:
            register()
        return getitem, ([value], 0)

    register()
    copyreg.pickle(LazyImportType, resolved)
    try:
        yield
    finally:
        for module in added.values():
            cloudpickle.unregister_pickle_by_value(module)


def is_library(module: str, file: str | None = None) -> bool:
    """Whether the module of this name is opebench's, Python's or an installed package's."""
    package = module.partition(".")[0]
    if package == "opebench" or package in sys.stdlib_module_names:
        return True
    file = file or getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
    return str(file).startswith(_library_folders(tuple(sys.path)))


@cache
def _library_folders(path: tuple[str, ...]) -> tuple[str, ...]:
    """Those on the import path into which packages have been installed."""
    return tuple(f"{each}{os.sep}" for each in path if each and any(Path(each).glob("*.dist-info")))


@cache
def _load_installed() -> EntryPoints:
    for entry in (entries := entry_points(group="opebench.plugins")):
        try:
            entry.load()
        except Exception as error:
            raise InputError(
                f"the installed plug-in {entry.name} ({entry.value}) failed: {error!r}. "
                "Repair or uninstall it"
            ) from error
    return entries


def _load_file(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"the plug-in {path} does not exist")
    # Named for its path, the module owns its methods however often it is loaded.
    module = sys.modules[str(path)] = ModuleType(str(path))
    module.__file__ = str(path)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # for the modules that lie beside it
    try:
        with each_name_once():
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except Exception as error:
        raise InputError(f"the plug-in {path} failed: {type(error).__name__}: {error}") from error
    cloudpickle.register_pickle_by_value(module)  # workers get the code, not its name
