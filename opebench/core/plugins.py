"""Loading users' code, so that its decorators run."""

import site
import sys
from collections.abc import Iterable
from functools import cache
from importlib.metadata import EntryPoints, entry_points
from pathlib import Path
from types import ModuleType

import cloudpickle

from opebench.core.errors import InputError

_LIBRARIES = (*site.getsitepackages(), site.getusersitepackages())


def load_plugins(files: Iterable[str | Path] = ()) -> None:
    """Load the installed ``opebench.plugins`` entry points, then ``files``."""
    _load_installed()
    for file in files:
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


def is_library(module: str) -> bool:
    """Whether the module of this name is opebench's, Python's or an installed package's."""
    if module.partition(".")[0] in ("opebench", *sys.stdlib_module_names):
        return True
    return str(getattr(sys.modules.get(module), "__file__", "")).startswith(_LIBRARIES)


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
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except Exception as error:
        raise InputError(f"the plug-in {path} failed: {type(error).__name__}: {error}") from error
    cloudpickle.register_pickle_by_value(module)  # workers get the code, not its name
