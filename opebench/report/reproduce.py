"""The shell commands that repeat a stored run, in a new folder."""

import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from opebench.experiments.calls import OBJECT, Call, calls_of
from opebench.experiments.learn import COLUMNS
from opebench.experiments.store import Stored

_NOT_REPEATED = ("jobs", "backend", "scheduler", "out")
"""They change no number."""

_JOINED = ("estimators", "learners", "intervals", "scenario", "context", "reward_range")
_DEFAULTS = {"device": "auto", "level": 0.95}
_LINE = 92


class Recipe(NamedTuple):
    notes: Sequence[str]
    commands: str
    """For a POSIX shell. Empty if no command can repeat the run."""


def recipe(stored: Stored, name: str, versus: str | None = None) -> Recipe:
    """``name`` is that of the run's folder."""
    command, calls = stored.meta["command"], calls_of(stored.meta, stored.trials)
    # A stored run would be resumed, and not repeated, in its own folder.
    out = f"{'./' * name.startswith('-')}{name}-again"
    asked = [_keywords(command, call) | {"out": out} for call in calls]
    if objects := dict.fromkeys(found for each in asked for found in _objects("", each)):
        given = ", ".join(objects)
        note = (
            "No command can repeat this run. It was made in Python, from objects that are not "
            f"stored: {given}. Run that Python code again."
        )
        return Recipe([note], "")
    notes = []
    if unfiled := dict.fromkeys(each for call in calls for each in call.unfiled):
        notes.append(
            f"The command will not work as it stands: Python code registered {', '.join(unfiled)} "
            "outside any plug-in. Put that code in a file, and add --plugin FILE.py."
        )
    notes.append(f"In a shell, this repeats the run in the folder {out}, and reports on it.")
    last = ["opebench", "report", out, *(["--versus", versus] if versus else [])]
    steps = [_shell(command, each) or _python(command, each) for each in asked]
    return Recipe(notes, "\n".join([*steps, " ".join(map(_quoted, last))]))


def _keywords(command: str, call: Call) -> dict[str, Any]:
    """What to call the command's Python function with."""
    given = {key: value for key, value in call.arguments.items() if key not in _NOT_REPEATED}
    more = dict(given.pop("more_settings", {}))
    columns = given.pop("columns", {})
    if command == "learn" and given["log"] is not None:
        columns = {key: more.pop(key) for key in COLUMNS if key in more}
    methods = "learners" if command == "learn" else "estimators"
    names = [label for label in call.labels if label[0] != ":"]
    # The first of an evaluation's estimators is its headline, and its defaults vary by target.
    if command != "evaluate" and names and not _holds_objects(given[methods]):
        given[methods] = names
    if command == "run":
        given["intervals"] = [label[1:] for label in call.labels if label[0] == ":"]
    if command != "evaluate":
        given["settings"] = {**(given["settings"] or {}), **more}
        given["trials"] = None if given.get("log") else call.trials
    return {
        key: value
        for key, value in {**columns, **given}.items()
        if value not in (None, [], {}, _DEFAULTS.get(key))
    }


def _holds_objects(methods: Any) -> bool:
    """Whether any is one of obp's. A set or a generator of names is told by the stored labels."""
    if isinstance(methods, dict):
        return methods.get(OBJECT) not in (None, "set", "generator", "dict_keys", "map", "Index")
    return any(_objects("", methods))


def _objects(key: str, value: Any) -> Iterator[str]:
    if isinstance(value, dict) and OBJECT in value:
        yield f"{key} ({value[OBJECT]})"
    elif isinstance(value, dict | list):
        for name, each in value.items() if isinstance(value, dict) else ((key, x) for x in value):
            yield from _objects(name, each)


def _shell(command: str, keywords: Mapping[str, Any]) -> str | None:
    """The command line, unless something was asked for that only Python can say."""
    options = dict(keywords)
    settings, cells = options.pop("settings", {}), options.pop("cells", [])
    values = [x for table in (settings, *cells) for each in table.values() for x in _listed(each)]
    joined = [x for key in _JOINED if isinstance(options.get(key), list) for x in options[key]]
    if "propensities" in options or None in values or any("," in str(x) for x in joined):
        return None
    log = options.pop("log", None)
    words = [f"opebench {command}"]
    if log is not None:
        words.append(_quoted(f"./{log}" if log.startswith("-") else log))
    config = ""
    if cells or any("," in str(value) for value in values):
        # On the command line, the scenario and the settings would override those of the cells.
        scenario = {"scenario": options.pop("scenario")} if "scenario" in options else {}
        tables = [_toml("[[cells]]", cell) for cell in cells]
        config = "\n\n".join([_toml("[set]", scenario | settings), *tables])
    else:
        options["set"] = [f"{key}={_commas(value)}" for key, value in settings.items()]
    options["out"] = options.pop("out")
    for key, value in options.items():
        option = "--plugin" if key == "plugins" else f"--{key.replace('_', '-')}"
        given = [_commas(value)] if key in _JOINED else _listed(value)
        words += [f"{option} {_quoted(str(each))}" for each in given]
    if config:
        return f"{_folded([*words, '--config /dev/stdin'])} <<'END'\n{config}\nEND"
    return _folded(words)


def _python(command: str, keywords: Mapping[str, Any]) -> str:
    # A setting can be infinite, which Python prints as a bare name.
    arguments = "".join(f"    {key}={value!r},\n" for key, value in keywords.items())
    imports = "from math import inf\nimport opebench as ob"
    return f"python - <<'END'\n{imports}\n\nob.{command}(\n{arguments})\nEND"


def _toml(header: str, table: Mapping[str, Any]) -> str:
    def written(value: Any) -> str:
        if isinstance(value, list):
            return f"[{', '.join(map(written, value))}]"
        return repr(value) if isinstance(value, float) else json.dumps(value, ensure_ascii=False)

    def name(key: str) -> str:
        return key if key.isascii() and key.isidentifier() else written(key)

    return "\n".join([header, *(f"{name(key)} = {written(each)}" for key, each in table.items())])


def _quoted(word: str) -> str:
    """zsh takes a word that starts with = for the name of a program."""
    quoted = shlex.quote(word)
    return f"'{word}'" if quoted.startswith("=") else quoted


def _folded(words: Sequence[str]) -> str:
    lines = [words[0]]
    for word in words[1:]:
        if len(lines[-1]) + len(word) >= _LINE:
            lines.append(" ")
        lines[-1] += f" {word}"
    return " \\\n".join(lines)


def _commas(value: Any) -> str:
    return ",".join(map(str, _listed(value)))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
