"""The options that commands share, and how a config file fills them in."""

import sys
import tomllib
from collections.abc import Iterable, Mapping
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, NoReturn

from typer import Exit, Option

from opebench.core.errors import InputError, unknown


class Form(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"
    markdown = "markdown"
    latex = "latex"


def text(help: str, *names: str, metavar: str = "NAME,...") -> Any:
    return Option(*names, help=help, metavar=metavar, show_default=False)


Format = Annotated[Form | None, Option(help="How to print the result.  [default: table]")]
Seed = Annotated[int | None, text("Decides every random draw.  [default: 0]", metavar="N")]
Jobs = Annotated[int | None, text("Worker processes.  [default: one a core]", metavar="N")]
Backend = Annotated[str | None, text("What runs trials.  [default: joblib]", metavar="joblib|dask")]
Scheduler = Annotated[str | None, text("Join this Dask cluster.", metavar="ADDRESS")]
Config = Annotated[Path | None, text("Read options from a file.", metavar="FILE.toml")]
Plugins = Annotated[list[Path] | None, text("A file that registers methods.", metavar="FILE.py")]
Out = Annotated[Path | None, text("Keep the run here, or resume it.", metavar="DIR")]
DataDir = Annotated[Path | None, text("Where data sets lie.  [env: OPEBENCH_DATA]", metavar="DIR")]
Sets = Annotated[
    list[str] | None, text("A setting. Several values make a sweep.", "--set", metavar="KEY=V1,V2")
]

Action = Annotated[str | None, text("The column of actions.", metavar="COL")]
Reward = Annotated[str | None, text("The column of rewards.", metavar="COL")]
Propensity = Annotated[str | None, text("Without it, propensities are estimated.", metavar="COL")]
Context = Annotated[str | None, text("What was known before each action.", metavar="COL,...")]
Group = Annotated[str | None, text("Marks rows that are related, such as a user's.", metavar="COL")]
Position = Annotated[str | None, text("The slot in which the action was shown.", metavar="COL")]
RewardRange = Annotated[str | None, text("The possible rewards.", metavar="LO,HI")]
MinPropensity = Annotated[
    float | None, text("The least probability that logging gives any action.", metavar="P")
]

_PATHS = ("plugin", "out", "data_dir", "log", "target_policy", "path", "test_path")
_LISTS = (
    *("estimators", "learners", "intervals", "scenario", "plugin", "context", "reward_range"),
    *("target", "target_action", "target_prob", "target_probs", "target_policy"),
)
_TABLES = ("set", "cells")


def gather(config: Path | None, **given: Any) -> tuple[dict[str, Any], Form]:
    """Merge the command line over the config file. Returns the job's arguments and the format.

    Each of ``given`` is None if it was not on the command line. A config file may hold the same
    names, with ``set`` as a table.
    """
    options = _read_config(config, given) if config else {}
    if "set" in given:
        options["settings"] = options.pop("set", {}) | (sets := _parse_sets(given.pop("set") or []))
        overridden = {*sets, *["scenario"] * (given.get("scenario") is not None)}
        options["cells"] = [
            {key: value for key, value in cell.items() if key not in overridden}
            for cell in options.get("cells", [])
        ]
    plugins = [*_listed(options.pop("plugin", [])), *(given.pop("plugin") or [])]
    options |= {key: value for key, value in given.items() if value not in (None, [])}
    if isinstance(options.get("scenario"), str):
        options["scenario"] = options["scenario"].split(",")
    if (form := str(options.pop("format", "table")).lower()) not in list(Form):
        raise unknown("format", form, Form)
    return options | {"plugins": plugins}, Form(form)


def finish(warnings: Iterable[str], failures: Mapping[str, str], form: Form) -> NoReturn:
    """Repeat on standard error what is easily missed in the result, and exit."""
    if not (form == Form.table and sys.stdout.isatty()):  # there, they were just shown
        for warning in warnings:
            print(f"warning: {warning}", file=sys.stderr)
        for label, error in failures.items():
            print(f"error: {label} failed: {error}", file=sys.stderr)
    raise Exit(1 if failures else 0)


def _parse_sets(sets: list[str]) -> dict[str, list[str]]:
    settings: dict[str, list[str]] = {}
    for each in sets:
        key, _, values = (part.strip() for part in each.partition("="))
        if not key or not values:
            raise InputError(f"--set {each}: write it as KEY=VALUE or KEY=V1,V2")
        key = key.lower().replace("-", "_")
        is_one_path = key in _PATHS and Path(values).exists()  # a file's name may have a comma
        settings.setdefault(key, []).extend([values] if is_one_path else values.split(","))
    return settings


def _read_config(path: Path, known: Mapping[str, Any]) -> dict[str, Any]:
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read the config {path}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"the config {path} is not TOML in UTF-8: {error}") from None
    options: dict[str, Any] = _normalised(content, path.parent)
    for key, value in options.items():
        if key not in known:
            wrong = unknown(f"option in {path}:", key, known)
            raise InputError(f"{wrong}{' (settings go under [set])' if 'set' in known else ''}")
        tables = [isinstance(each, dict) for each in _listed(value)]
        if key in _TABLES and not (all(tables) and isinstance(value, list) == (key == "cells")):
            raise InputError(
                f"in {path}, write {key} as {'[set]' if key == 'set' else '[[cells]]'}"
            )
        if key not in _TABLES and any(tables):
            raise InputError(f"in {path}, {key} cannot be a table")
        if isinstance(value, list) and key not in (*_LISTS, *_TABLES):
            raise InputError(f"in {path}, {key} takes one value")
    # As text, a value is checked as it would be on the command line.
    return {key: value if key in _TABLES else _as_text(value) for key, value in options.items()}


def _as_text(value: Any) -> str | list[str]:
    return [str(each) for each in value] if isinstance(value, list) else str(value)


def _normalised(value: Any, folder: Path, key: str = "") -> Any:
    """Spell keys as Python does, and take paths from the config file's folder."""
    if isinstance(value, dict):
        named = {name.lower().replace("-", "_"): each for name, each in value.items()}
        return {name: _normalised(each, folder, name) for name, each in named.items()}
    if isinstance(value, list):
        return [_normalised(each, folder, key) for each in value]
    return str(folder / Path(str(value)).expanduser()) if key in _PATHS else value


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
