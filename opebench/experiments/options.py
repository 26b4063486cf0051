"""What every command's config is made of. It imports no NumPy, so that help is quick.

One field gives an option its command-line flag, its key in a TOML file and its Python keyword:

    trials: Annotated[Whole, Field(ge=1), Option("Logs for each cell.", "N")] = 20
"""

import math
import re
import textwrap
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from inspect import cleandoc
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from opebench.core.errors import InputError, unknown
from opebench.core.settings import BETWEEN_REQUESTS, requirement

PATH_SETTINGS = ("path", "test_path")
"""The scenarios' settings that name a file or a folder."""


@dataclass(frozen=True)
class Option:
    """How a config's field is given and shown."""

    help: str
    metavar: str = "NAME"
    form: Literal["one", "commas", "repeated", "switch", "argument", "settings", "cells"] = "one"
    """On the command line it is one value, a list with commas, a flag that may come again, a flag
    without a value, a bare argument, or KEY=VALUE pairs. Cells are only in a config file."""
    flag: str | None = None
    """Its name on the command line and in TOML, if that is not the field's."""
    path: bool = False
    """Whether it names files, which a config file gives relative to its own folder."""
    column: bool = False
    """Whether it describes the columns of a user's log, as a field of `io.columns.Columns`."""
    data: bool = False
    """Whether Python may give data in place of names. Data is never stored with a run."""
    affects_results: bool = True
    """False for an option that the command which repeats a run can leave out."""

    def flag_of(self, field: str) -> str:
        """Return the command-line flag of the field that this describes."""
        return "--" + (self.flag or field).replace("_", "-")


def setting_name(text: str) -> str:
    """Spell a setting or an option as Python does. In ``sn-cap.cap``, the method keeps its name."""
    method, dot, name = text.strip().lower().rpartition(".")
    return method + dot + name.replace("-", "_")


def flat_settings(table: Mapping[str, Any]) -> dict[str, Any]:
    """Spell a table's settings as Python does. TOML reads ``dros.lam = 1`` as a nested table."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        inner = value.items() if isinstance(value, Mapping) else [("", value)]
        flat |= {setting_name(f"{key}.{name}" if name else key): each for name, each in inner}
    return flat


def is_number(value: Any) -> bool:
    """Say whether a value is one number, or the text of one."""
    with suppress(TypeError, ValueError):
        return not getattr(value, "ndim", 0) and math.isfinite(float(value))
    return False


def _whole(value: Any) -> Any:
    if isinstance(value, str):
        with suppress(ValueError):
            return value if value.strip().isdigit() else float(value)  # 1e3 is a whole number
    return str(value) if isinstance(value, bool) else value


def _listed(value: Any) -> list[Any]:
    if isinstance(value, Iterable) and not isinstance(value, str):
        return list(value)
    return [] if value is None else [value]


def _is_array(value: Any) -> bool:
    return len(getattr(value, "shape", ())) > 0


def _name(value: Any) -> str:
    if isinstance(value, list) and len(value) == 1:
        [value] = value
    if isinstance(value, list) or _is_array(value):
        raise ValueError("must be one name")
    return str(value)


def _split(value: Any, at: str = ",") -> list[Any]:
    if isinstance(value, str):
        return [part for part in re.split(at, value) if part.strip()]
    return [str(each) if isinstance(each, int | float) else each for each in _listed(value)]


def _range(value: Any) -> tuple[float, float]:
    with suppress(TypeError, ValueError):
        low, high = map(float, _split(value))
        if float("-inf") < low < high < float("inf"):
            return low, high
    raise ValueError("must be two rising numbers, as in 1,5")


Whole = Annotated[int, BeforeValidator(_whole)]
Name = Annotated[str, BeforeValidator(_name)]
Names = Annotated[list[Name], BeforeValidator(lambda value: _split(value))]
Joined = Annotated[str, BeforeValidator(lambda value: ",".join(map(str, _listed(value))))]
Repeated = Annotated[list[Name], BeforeValidator(_listed)]
Methods = Annotated[list[Any], BeforeValidator(lambda value: _split(value, BETWEEN_REQUESTS))]
Paths = Annotated[list[Path], BeforeValidator(_listed)]
Range = Annotated[tuple[float, float], BeforeValidator(_range)]
any_case = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)


class Options(BaseModel):
    """A set of options, each a field with an `Option` among its annotations."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @classmethod
    def options(cls) -> dict[str, Option]:
        """Return the description of each field."""
        return {
            name: next(each for each in field.metadata if isinstance(each, Option))
            for name, field in cls.model_fields.items()
        }

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> Self:
        """Validate options, of which None stands for the default. Any fault is an `InputError`."""
        for name in given.keys() - cls.model_fields.keys():
            raise unknown("option", name, cls.model_fields)
        try:
            return cls.model_validate({k: v for k, v in given.items() if v is not None})
        except ValidationError as error:
            if not (where := error.errors()[-1]["loc"]):
                raise InputError(requirement(error)) from None
            value = given[name := str(where[0])]
            shown = repr(value)
            if _is_array(value) and cls.options()[name].column:
                shown = "an array. Add the values to the DataFrame, and give their column's name"
            raise InputError(f"{name} {requirement(error)}, not {shown}") from None

    @classmethod
    def help(cls, name: str) -> str:
        """Return an option's help, with its default."""
        default, text = cls.model_fields[name].default, cls.options()[name].help
        if default is None or default is False or default in ([], {}, ""):
            return text
        return f"{text} The default is {','.join(map(str, _listed(default)))}."


def documents[F: Callable[..., Any]](config: type[Options]) -> Callable[[F], F]:
    """Return a decorator that adds a config's options to a function's docstring."""

    def decorate(function: F) -> F:
        text = cleandoc(function.__doc__ or "")
        lines = [
            textwrap.fill(
                f"{name}: {config.help(name)}",
                96,
                initial_indent=" " * 4,
                subsequent_indent=" " * 8,
            )
            for name in config.model_fields
            if f"\n    {name}: " not in text
        ]
        function.__doc__ = "\n".join([text, "", "Keyword Args:", *lines])
        return function

    return decorate
