"""Loading users' code, so that its decorators run."""

import sys
from collections.abc import Iterable
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType

import cloudpickle

from opebench.core.errors import InputError


def load_plugins(files: Iterable[str | Path] = ()) -> None:
    """Load the installed ``opebench.plugins`` entry points, then ``files``."""
    _load_installed()
    for file in files:
        _load_file(Path(file).expanduser().resolve())


@cache
def _load_installed() -> None:
    for entry in entry_points(group="opebench.plugins"):
        try:
            entry.load()
        except Exception as error:
            raise InputError(
                f"the installed plug-in {entry.name} ({entry.value}) failed: {error!r}. "
                "Repair or uninstall it"
            ) from error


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
