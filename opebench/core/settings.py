"""Typed, documented settings, read alike from Python, TOML and the command line.

A setting is an annotated dataclass field or function parameter:

    tau: Annotated[float, Above(0), "The logging policy's temperature."] = 1.0
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from inspect import Parameter, signature
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from opebench.core.errors import InputError, unknown


@dataclass(frozen=True)
class Between:
    """Allows the numbers from ``low`` to ``high``, both included."""

    low: float
    high: float = math.inf

    def allows(self, value: float) -> bool:
        return self.low <= value <= self.high

    def __str__(self) -> str:
        if self.high == math.inf:
            return f"at least {self.low:,}"
        return f"between {self.low:,} and {self.high:,}"


@dataclass(frozen=True)
class Above:
    """Allows the finite numbers above ``low``."""

    low: float

    def allows(self, value: float) -> bool:
        return self.low < value < math.inf

    def __str__(self) -> str:
        return f"finite and above {self.low:,}"


@dataclass(frozen=True)
class Setting:
    name: str
    kind: Any
    default: Any
    doc: str = ""
    bounds: Between | Above | None = None
    typed: bool = True
    """False for a user's parameter without an annotation, where ``k=5`` may mean an integer."""

    @property
    def required(self) -> bool:
        return self.default is Parameter.empty

    @property
    def choices(self) -> tuple[str, ...]:
        return get_args(self.kind) if get_origin(self.kind) is Literal else ()

    def read(self, value: Any) -> Any:
        """Convert ``value``, which may be text, to this setting's type, and check it."""
        if value is None and self.default is None:
            return None
        text = str(value).strip()
        if self.choices:
            if text.lower() not in self.choices:
                raise InputError(f"{self.name} is one of {', '.join(self.choices)}, not {text!r}")
            return text.lower()
        if self.kind is bool:
            if text.lower() not in ("true", "false"):
                raise InputError(f"{self.name} is true or false, not {text!r}")
            return text.lower() == "true"
        if self.kind in (int, float):
            return self._number(text)
        return text if self.kind is str else value

    def _number(self, text: str) -> float:
        try:
            number = float(text)
        except ValueError:
            number = math.nan
        if math.isnan(number) or (self.kind is int and not number.is_integer()):
            whole = "whole " if self.kind is int else ""
            raise InputError(f"{self.name} must be a {whole}number, not {text!r}")
        if self.bounds and not self.bounds.allows(number):
            raise InputError(f"{self.name} must be {self.bounds}, not {text}")
        like_default = type(self.default) is int and text.lstrip("+-").isdigit()
        return int(number) if self.kind is int or (like_default and not self.typed) else number


def settings_of(owner: Callable[..., Any], skip: int = 0) -> dict[str, Setting]:
    """The settings that a dataclass or a function declares, after its first ``skip``."""
    try:
        hints = get_type_hints(owner, include_extras=True)
    except NameError, TypeError:  # types imported only for the type checker, or a partial
        hints = {}
    found = {}
    for name, parameter in list(signature(owner).parameters.items())[skip:]:
        if parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
            continue
        default = parameter.default
        kind = hints.get(name, type(default) if isinstance(default, bool | str) else float)
        kind, *notes = get_args(kind) if get_origin(kind) is Annotated else [kind]
        if get_origin(kind) in (Union, UnionType):
            kind = next(option for option in get_args(kind) if option is not NoneType)
        doc = next((note for note in notes if isinstance(note, str)), "")
        bounds = next((note for note in notes if isinstance(note, Between | Above)), None)
        found[name] = Setting(name, kind, default, doc, bounds, typed=name in hints)
    return found


def read_settings(
    declared: Mapping[str, Setting], given: Mapping[str, Any], kind: str
) -> dict[str, Any]:
    """Check ``given`` against what is declared. ``kind`` words the error: "setting of digits"."""
    by_name = {name.lower(): setting for name, setting in declared.items()}
    values = {}
    for name, value in given.items():
        if name.lower() not in by_name:
            raise unknown(kind, name, declared)
        setting = by_name[name.lower()]
        values[setting.name] = setting.read(value)
    return values
