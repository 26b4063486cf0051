"""Reading a set of options from the command line and a TOML file. Both follow from its fields."""

from argparse import ArgumentParser
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn
lazy import tomllib

from opebench.core.errors import InputError, unknown
from opebench.experiments.options import PATH_SETTINGS, Option, Options, flat_settings, setting_name


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help")


def read_arguments(
    command: str, summary: str, models: Sequence[type[Options]], words: Sequence[str]
) -> dict[str, Any]:
    """Return the options that were given, by field, with the command line over any ``--config``."""
    options = {name: option for model in models for name, option in _in_help_order(model)}
    bare = "".join(f" [{each.metavar}]" for each in options.values() if each.form == "argument")
    parser = _Parser(
        f"opebench {command}", f"%(prog)s{bare} [options]", summary, allow_abbrev=False
    )
    flags = {
        name: option.flag_of(name) for name, option in options.items() if option.form != "cells"
    }
    for name, flag in flags.items():
        option = options[name]
        text = next(x.help(name) for x in models if name in x.model_fields).replace("%", "%%")
        if option.form == "argument":
            parser.add_argument(name, nargs="?", metavar=option.metavar, help=text)
        elif option.form == "switch":
            parser.add_argument(flag, dest=name, action="append_const", const=True, help=text)
        else:
            parser.add_argument(flag, dest=name, action="append", metavar=option.metavar, help=text)
    parsed, extra = parser.parse_known_args(_joined(words, options, flags))
    for word in extra:
        if word.startswith("--"):
            raise unknown("option", word.partition("=")[0], flags.values())
        parser.error(f"{word!r} is one argument too many")
    given = {
        name: _value(flags[name], options[name], values)
        for name, values in vars(parsed).items()
        if values is not None
    }
    if (path := given.pop("config", None)) is None:
        return given
    del options["config"]
    return _merged(_read_toml(Path(path), options), given)


def _in_help_order(model: type[Options]) -> list[tuple[str, Option]]:
    """Put a command's own options before those that it shares with others."""
    options = model.options()
    names = (name for base in model.__mro__ for name in getattr(base, "__annotations__", ()))
    return [(name, options[name]) for name in dict.fromkeys(names) if name in options]


def _joined(
    words: Sequence[str], options: Mapping[str, Option], flags: Mapping[str, str]
) -> list[str]:
    """Attach each value to its flag, or argparse would take one like ``-cost`` for an option."""
    valued = {flags[name] for name in flags if options[name].form not in ("switch", "argument")}
    joined: list[str] = []
    for word in words:
        if joined and joined[-1] in valued and not word.startswith("--"):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def _value(flag: str, option: Option, values: Any) -> Any:
    match option.form:
        case "argument" | "repeated":
            return values
        case "commas":
            return ",".join(values)
        case "settings":
            return _settings(values)
    if len(values) > 1 and option.form != "switch":
        raise InputError(f"{flag} takes one value, but is given as {' and as '.join(values)}")
    return values[0]


def _settings(pairs: Sequence[str]) -> dict[str, list[str]]:
    settings: dict[str, list[str]] = {}
    for pair in pairs:
        key, _, values = (part.strip() for part in pair.partition("="))
        if not key or not values:
            raise InputError(f"--set {pair}: write it as KEY=VALUE or KEY=V1,V2")
        key = setting_name(key)
        is_one_path = key in PATH_SETTINGS and Path(values).exists()  # its name may have a comma
        settings.setdefault(key, []).extend([values] if is_one_path else values.split(","))
    return settings


def _merged(file: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Let the command line override a file, its cells included. Plug-ins and settings add up."""
    merged = file | given
    if "plugins" in file and "plugins" in given:
        merged["plugins"] = [*file["plugins"], *given["plugins"]]
    if "settings" in merged:
        merged["settings"] = file.get("settings", {}) | given.get("settings", {})
    overridden = set(given.get("settings", ()))
    if "scenario" in given:
        overridden.add("scenario")
    if "cells" in file:
        merged["cells"] = [
            {key: value for key, value in cell.items() if key not in overridden}
            for cell in file["cells"]
        ]
    return merged


def _read_toml(path: Path, options: Mapping[str, Option]) -> dict[str, Any]:
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read the config {path}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"the config {path} is not TOML in UTF-8: {error}") from None
    return dict(_file_options(path, content, options))


def _file_options(
    path: Path, content: Mapping[str, Any], options: Mapping[str, Option]
) -> Iterator[tuple[str, Any]]:
    def located(value: Any) -> Any:
        if isinstance(value, list):
            return [located(each) for each in value]
        return str(path.parent / Path(str(value)).expanduser())

    def settings(table: Mapping[str, Any]) -> dict[str, Any]:
        named = flat_settings(table)
        return {key: located(x) if key in PATH_SETTINGS else x for key, x in named.items()}

    names = {option.flag or name: name for name, option in options.items()}
    for key, value in content.items():
        if (name := names.get(setting_name(key))) is None:
            hint = " (settings go under [set])" if "set" in names else ""
            raise InputError(f"{unknown(f'option in {path}:', key, names)}{hint}")
        option, listed = options[name], value if isinstance(value, list) else [value]
        if option.form == "settings":
            if not isinstance(value, dict):
                raise InputError(f"in {path}, write {key} as [{key}]")
            yield name, settings(value)
        elif option.form == "cells":
            if value is not listed or not all(isinstance(each, dict) for each in listed):
                raise InputError(f"in {path}, write {key} as [[{key}]]")
            yield name, [settings(each) for each in listed]
        elif any(isinstance(each, dict) for each in listed):
            raise InputError(f"in {path}, {key} cannot be a table")
        elif value is listed and option.form in ("one", "argument") and "," not in option.metavar:
            raise InputError(f"in {path}, {key} takes one value")
        else:
            value = [str(each) for each in listed] if option.form == "repeated" else value
            yield name, located(value) if option.path else value
