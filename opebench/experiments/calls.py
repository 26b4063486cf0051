"""What the store keeps of each call that added to it, so that a report can repeat them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import numpy as np

from opebench.core.plugins import is_library
from opebench.core.registry import module_of
from opebench.experiments.config import Config
from opebench.experiments.options import PATH_SETTINGS
from opebench.experiments.outcomes import MethodId, Stored


@dataclass(frozen=True)
class Call:
    """One use of a command. Names, numbers and paths are kept, but never data or models."""

    options: Mapping[str, Any]
    """The fields of its config that were given, with absolute paths."""
    methods: Sequence[MethodId]
    """The methods whose stored results it accounts for."""
    trials: int
    objects: Sequence[str] = ()
    """The arguments that only Python can give, with their types. With any, no option is kept."""
    outside_plugins: Sequence[str] = ()
    """The names that it used, and that the user's code registered outside any plug-in."""

    @classmethod
    def of(
        cls, config: Config, methods: Iterable[MethodId], trials: int, code: Mapping[str, Any]
    ) -> Call:
        """Record a call. ``code`` has the functions and classes that it uses, by name."""
        objects: dict[str, None] = {}

        def plain(name: str, value: Any, is_path: bool = False, is_data: bool = False) -> Any:
            if isinstance(value, type) and is_library(value.__module__):
                return f"{value.__module__}.{value.__qualname__}"
            if isinstance(value, str | Path):
                return str(Path(value).expanduser().resolve() if is_path else value)
            is_names = isinstance(value, list | tuple) and all(isinstance(x, str) for x in value)
            if is_names or not is_data:
                if value is None or isinstance(value, int | float | np.generic):
                    return np.asarray(value).item()
                if isinstance(value, Mapping):
                    return {k: plain(k, x, k.lower() in PATH_SETTINGS) for k, x in value.items()}
                if isinstance(value, list | tuple | range | np.ndarray):
                    return [plain(name, each, is_path) for each in value]
            objects[f"{name} ({type(value).__name__})"] = None
            return None

        options = {
            name: plain(name, getattr(config, name), option.path, option.data)
            for name, option in config.options().items()
            if name in config.model_fields_set and option.affects_results
        }
        modules = {name: module_of(each) for name, each in code.items() if callable(each)}
        modules = {name: module for name, module in modules.items() if not is_library(module)}
        # A plug-in's module is named for its path. An earlier call may have loaded it.
        loaded = [module for module in modules.values() if Path(module).is_absolute()]
        options["plugins"] = list(dict.fromkeys([*options.get("plugins", []), *loaded]))
        outside = [name for name, each in modules.items() if not _loads(options["plugins"], each)]
        return cls({} if objects else options, list(methods), trials, list(objects), outside)


def calls_of(stored: Stored) -> list[Call]:
    """Return the calls whose results a stored run still holds."""
    calls = []
    for call in stored.meta["calls"]:
        methods = [MethodId(*each) for each in call["methods"] if tuple(each) in stored.trials]
        if methods:
            calls.append(Call(**call | {"methods": methods}))
    return calls


def _loads(plugins: Sequence[str], module: str) -> bool:
    """Say whether a module is a plug-in, lies beside one, or belongs to an installed one."""
    package = module.partition(".")[0]
    beside = [
        Path(each).with_name(name)
        for each in plugins
        for name in (package, f"{package}.py")
        if package.isidentifier()
    ]
    installed = {entry.module.partition(".")[0] for entry in entry_points(group="opebench.plugins")}
    return module in plugins or any(path.exists() for path in beside) or package in installed
