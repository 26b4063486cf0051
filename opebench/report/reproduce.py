"""The shell commands that repeat a stored run, in a new folder."""

import json
import shlex
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from opebench.experiments.calls import Call, calls_of
from opebench.experiments.config import CONFIGS
from opebench.experiments.outcomes import Stored

_LINE = 92


class Recipe(NamedTuple):
    """How to repeat a run."""

    notes: Sequence[str]
    commands: str
    """The commands for a POSIX shell. It is empty if no command can repeat the run."""


def recipe(stored: Stored, name: str, versus: str | None = None) -> Recipe:
    """Say how to repeat a run, whose folder has this ``name``, and how to report on it."""
    calls = calls_of(stored)
    if objects := dict.fromkeys(each for call in calls for each in call.objects):
        note = (
            "No command can repeat this run. It was made in Python, from objects that are not "
            f"stored: {', '.join(objects)}. Run that Python code again."
        )
        return Recipe([note], "")
    notes = []
    if names := dict.fromkeys(each for call in calls for each in call.outside_plugins):
        notes.append(
            f"The command will not work as it stands: Python code registered {', '.join(names)} "
            "outside any plug-in. Put that code in a file, and add --plugin FILE.py."
        )
    # In its own folder, a stored run would be resumed and not repeated.
    out = f"./{name}-again" if name.startswith("-") else f"{name}-again"
    notes.append(f"In a shell, this repeats the run in the folder {out}, and reports on it.")
    command = stored.meta["command"]
    steps = [_command_line(command, _options(command, call) | {"out": out}) for call in calls]
    last = ["opebench", "report", out, *(["--versus", versus] if versus else [])]
    return Recipe(notes, "\n".join([*steps, " ".join(map(_quoted, last))]))


def _options(command: str, call: Call) -> dict[str, Any]:
    """Return a call's options, for the methods that no later call took over."""
    options = dict(call.options)
    if command != "evaluate":  # there the first estimator is special, and defaults vary by target
        for kind in ("estimator", "learner", "interval"):
            labels = [method.label for method in call.methods if method.kind == kind]
            if labels or kind == "interval":
                options[f"{kind}s"] = labels
        if "log" not in options:
            options["trials"] = call.trials
    return {name: value for name, value in options.items() if value not in ([], {})}


def _command_line(command: str, given: Mapping[str, Any]) -> str:
    """Write options as flags. Cells, and names with commas, go in a config on standard input."""
    options, given = CONFIGS[command].options(), dict(given)
    settings, cells, tables = given.pop("settings", {}), given.pop("cells", []), []
    if cells or any(map(_has_comma, settings.values())):
        # On the command line, the scenario and the settings would override those of the cells.
        scenario = {"scenario": given.pop("scenario")} if "scenario" in given else {}
        tables = [_toml("[set]", scenario | settings), *(_toml("[[cells]]", x) for x in cells)]
    elif settings:
        given["settings"] = [f"{key}={_commas(value)}" for key, value in settings.items()]
    words = [f"opebench {command}"]
    for name in sorted(given, key=lambda name: (name != "log", name == "out")):
        option, value = options[name], given[name]
        if option.form == "argument":
            words.append(_quoted(f"./{value}" if value.startswith("-") else value))
        elif option.form == "switch":
            words += [option.flag_of(name)] if value else []
        elif option.form == "commas" and isinstance(value, list) and _has_comma(value):
            tables.insert(0, _toml("", {name: value}).lstrip())
        else:
            repeats = option.form in ("repeated", "settings")
            values = _listed(value) if repeats else [_commas(value)]
            words += [f"{option.flag_of(name)} {_quoted(each)}" for each in values]
    if tables:
        config = "\n\n".join(tables)
        return f"{_folded([*words, '--config /dev/stdin'])} <<'END'\n{config}\nEND"
    return _folded(words)


def _toml(header: str, table: Mapping[str, Any]) -> str:
    def written(value: Any) -> str:
        if isinstance(value, list):
            return f"[{', '.join(map(written, value))}]"
        if isinstance(value, float):
            return repr(value)
        return json.dumps("none" if value is None else value, ensure_ascii=False)

    def name(key: str) -> str:
        return key if key.isascii() and key.isidentifier() else written(key)

    return "\n".join([header, *(f"{name(key)} = {written(each)}" for key, each in table.items())])


def _quoted(word: str) -> str:
    """Quote a word for a shell. zsh takes one that starts with = for the name of a program."""
    quoted = shlex.quote(word)
    return f"'{word}'" if quoted.startswith("=") else quoted


def _folded(words: Sequence[str]) -> str:
    lines = [words[0]]
    for word in words[1:]:
        if len(lines[-1]) + len(word) >= _LINE:
            lines.append(" ")
        lines[-1] += f" {word}"
    return " \\\n".join(lines)


def _has_comma(value: Any) -> bool:
    return any("," in str(each) for each in _listed(value))


def _commas(value: Any) -> str:
    return ",".join(map(str, _listed(value)))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
