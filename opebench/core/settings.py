"""Typed, documented settings, which pydantic reads alike from Python, TOML and the command line.

A setting is an annotated dataclass field or function parameter:

    tau: Annotated[Positive, "The logging policy's temperature."] = 1.0
"""

import math
from annotationlib import Format
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from inspect import Parameter, signature
from typing import Annotated, Any, Literal, TypeAliasType, get_args, get_origin, get_type_hints

from annotated_types import Ge, Interval
lazy from pydantic import TypeAdapter, ValidationError

from opebench.core.errors import InputError, unknown

BETWEEN_REQUESTS = r",(?!\s*(?:[-+.]?[\d.]+(?:[eE][-+]?\d+)?|inf)\s*(?:[,:]|$))"
"""A comma that ends a request. One before a number lists a further value of its parameter."""

type Positive = Annotated[float, Interval(gt=0, lt=math.inf)]
type NonNegative = Annotated[float, Ge(0)]
type Fraction = Annotated[float, Interval(ge=0, le=1)]


@dataclass(frozen=True)
class Setting:
    """A parameter of a method or a scenario."""

    name: str
    annotation: Any
    default: Any = Parameter.empty

    @property
    def required(self) -> bool:
        return self.default is Parameter.empty

    @property
    def doc(self) -> str:
        """The text among its annotation's metadata."""
        return next((part for part in _parts(self.annotation) if isinstance(part, str)), "")

    @property
    def choices(self) -> tuple[str, ...]:
        literals = (part for part in _parts(self.annotation) if get_origin(part) is Literal)
        return get_args(next(literals, None))

    def read(self, value: Any) -> Any:
        """Convert ``value``, which may be text, to this setting's type, and check its bounds."""
        kinds = [part for part in _parts(self.annotation) if part in (int, float, bool, str)]
        is_none = value is None or (isinstance(value, str) and value.strip().lower() == "none")
        if is_none and self.default is None and "none" not in self.choices:
            return None
        if not (kinds or self.choices):
            return value
        text = str(value).strip()
        given: Any = text.lower() if self.choices else text
        if kinds == [int]:
            with suppress(ValueError):
                given = float(text)  # so that 1e6 is a whole number
        try:
            read = TypeAdapter(self.annotation).validate_python(given)
        except ValidationError as error:
            raise InputError(f"{self.name} {requirement(error)}, not {text!r}") from None
        if isinstance(read, float) and math.isnan(read):
            raise InputError(f"{self.name} must be a number, not {text!r}")
        return read


def requirement(error: ValidationError) -> str:
    """Word pydantic's complaint as the end of a sentence, such as "must be greater than 0"."""
    last = error.errors()[-1]
    if last["type"] == "value_error":
        return str(last["ctx"]["error"])
    if last["type"] == "literal_error":
        return "must be one of " + str(last["ctx"]["expected"]).replace("'", "").replace(
            " or ", ", "
        )
    if last["type"].startswith("int_"):
        return "must be a whole number"
    if last["type"] == "finite_number" or last.get("ctx", {}).get("lt") == math.inf:
        return "must be finite"
    return last["msg"].partition(", unable")[0].replace("Input should", "must")


def settings_of(owner: Callable[..., Any], skip: int = 0) -> dict[str, Setting]:
    """Return the settings that a dataclass or a function declares, after its first ``skip``."""
    try:
        hints = get_type_hints(owner, include_extras=True, format=Format.FORWARDREF)
    except TypeError:  # a partial has no annotations of its own
        hints = {}
    parameters = list(signature(owner, annotation_format=Format.STRING).parameters.values())
    return {
        each.name: Setting(each.name, hints.get(each.name) or _type_of(each.default), each.default)
        for each in parameters[skip:]
        if each.kind not in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
    }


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


def _type_of(default: Any) -> Any:
    """Guess the type of a parameter without an annotation, where ``k=5`` may mean any number."""
    if isinstance(default, bool | str):
        return type(default)
    return int | float if isinstance(default, int) else float


def _parts(annotation: Any) -> Iterator[Any]:
    """Yield the types and the metadata of an annotation, through aliases and unions."""
    if isinstance(annotation, TypeAliasType):
        yield from _parts(annotation.__value__)
    elif get_origin(annotation) is Annotated or isinstance(annotation, type(int | None)):
        for part in get_args(annotation):
            yield from _parts(part)
    else:
        yield annotation
