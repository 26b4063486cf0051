"""What the store keeps of each call that added to it, so that a report can repeat them.

Names, numbers and paths are kept. Data and models never are: only their type is.
"""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import numpy as np

from opebench.core.plugins import is_library
from opebench.estimators import ESTIMATORS
from opebench.policies import LEARNERS, POLICIES
from opebench.synthetic import LEARNING, SCENARIOS

OBJECT = "<object>"
"""The key under which a type's name stands for something that only Python can give."""

_DATA = ("log", "target", "target_action", "target_prob")
_MODELS = ("reward_model", "logging_model")
_PATHS = ("log", "target_policy", "plugins", "data_dir", "path", "test_path")
_SETTINGS = ("settings", "more_settings", "cells")


@dataclass(frozen=True)
class Call:
    arguments: Mapping[str, Any]
    labels: Sequence[str]
    """The methods whose stored results it accounts for."""

    trials: int
    unfiled: Sequence[str] = ()
    """Names that it used, and that the user's code registered outside any plug-in."""

    @classmethod
    def of(cls, arguments: Mapping[str, Any], labels: Collection[str], trials: int) -> Call:
        kept = {key: _absolute(key, value) for key, value in _recorded(arguments).items()}
        owners = dict(_users_names(json.dumps([kept, list(labels)], ensure_ascii=False)))
        # A plug-in's module is named for its path. An earlier call may have loaded it.
        given = kept["plugins"] if isinstance(kept["plugins"], list | str) else []
        loaded = [owner for owner in owners.values() if Path(owner).is_absolute()]
        plugins = list(dict.fromkeys([*([given] if isinstance(given, str) else given), *loaded]))
        unfiled = [name for name, owner in owners.items() if not _loads(plugins, owner)]
        return cls({**kept, "plugins": plugins}, list(labels), trials, unfiled)


def calls_of(meta: Mapping[str, Any], trials: Mapping[str, int]) -> list[Call]:
    """The calls that make a stored run's methods, given how many trials each has."""
    return [
        Call(**{**call, "labels": labels})
        for call in meta["calls"]
        if (labels := [label for label in call["labels"] if label in trials])
    ]


def _recorded(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """A call's arguments as JSON can hold them."""
    from_file = isinstance(arguments.get("log"), str | Path)

    def is_data(key: str, value: Any) -> bool:
        # Beside a table in memory, a list of words can be an action for each row.
        names = from_file and isinstance(value, list | tuple) and key != "log"
        named = names and all(isinstance(each, str) for each in value)
        return key in _DATA and not (value is None or isinstance(value, str | Path) or named)

    return {
        key: _object(value) if is_data(key, value) else _plain(key, value)
        for key, value in arguments.items()
    }


def _plain(key: str, value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int | float | Path):
        return str(value) if isinstance(value, Path) else value
    if isinstance(value, Mapping):
        return {str(name): _plain(str(name), each) for name, each in value.items()}
    is_sweep = isinstance(value, np.ndarray) and value.ndim == 1 and key not in _MODELS
    if isinstance(value, list | tuple | range) or is_sweep:
        return [_plain(key, each) for each in value]
    if isinstance(value, type) and is_library(value.__module__):
        return f"{value.__module__}.{value.__qualname__}"
    return _object(value)


def _object(value: Any) -> dict[str, str]:
    return {OBJECT: type(value).__name__}


def _absolute(key: str, value: Any) -> Any:
    if isinstance(value, list):
        return [_absolute(key, each) for each in value]
    if isinstance(value, dict) and key in _SETTINGS:
        return {name: _absolute(name.lower(), each) for name, each in value.items()}
    if isinstance(value, str) and key in _PATHS:
        return str(Path(value).expanduser().resolve())
    return value


def _users_names(text: str) -> Iterator[tuple[str, str]]:
    """Each name in ``text`` that the user's own code registered, with its module."""
    for registry in (ESTIMATORS, LEARNERS, POLICIES, SCENARIOS, LEARNING):
        for name, owner in registry.owners.items():
            word = re.escape(json.dumps(name, ensure_ascii=False)[1:-1])
            if not is_library(owner) and re.search(rf'["=,]\s*{word}\s*[":,]', text, re.I):
                yield name, owner


def _loads(plugins: Sequence[str], module: str) -> bool:
    """Whether a module is a plug-in, lies beside one to be imported, or is an installed one's."""
    package = module.partition(".")[0]
    beside = [
        Path(each).with_name(name)
        for each in plugins
        for name in (package, f"{package}.py")
        if package.isidentifier()
    ]
    installed = {entry.module.partition(".")[0] for entry in entry_points(group="opebench.plugins")}
    return module in plugins or any(path.exists() for path in beside) or package in installed
