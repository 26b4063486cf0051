"""The run store: one SQLite file with a run's settings and each result as it finishes.

Every write is one transaction, so a crash loses only unfinished work, and two processes can share
a folder. A result is filed under the code that made it, and is never mixed with another version's.
"""

import json
import platform
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from opebench import __version__
from opebench.core.errors import InputError, RunError
from opebench.experiments.calls import Call
from opebench.experiments.fingerprint import fingerprint, own_digest

FILE = "run.sqlite"
FORMAT = 1
APPLICATION = int.from_bytes(b"OPEB")

_SCHEMA = (
    "CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT)",
    "CREATE TABLE methods (label TEXT PRIMARY KEY, code TEXT, trials INTEGER)",
    "CREATE TABLE results (cell TEXT, trial INTEGER, label TEXT, code TEXT, outcome TEXT,"
    " PRIMARY KEY (cell, trial, label, code))",
    f"PRAGMA application_id = {APPLICATION}",
    f"PRAGMA user_version = {FORMAT}",
)


class Key(NamedTuple):
    cell: str
    trial: int
    label: str


Outcome = dict[str, Any]
"""What one method made of one trial. One with an ``error`` is tried again on resuming."""


@dataclass(frozen=True)
class Stored:
    """A run as it stands."""

    meta: Mapping[str, Any]
    """``command``, ``calls``, ``identity``, ``versions``, and more."""

    trials: Mapping[str, int]
    """How many trials were asked of each method."""

    outcomes: Mapping[Key, Outcome]

    def done(self, key: Key) -> bool:
        return key in self.outcomes and "error" not in self.outcomes[key]


class Store:
    """An open run, and the methods that this call asks of it."""

    def __init__(self, db: sqlite3.Connection, codes: Mapping[str, str], trials: int) -> None:
        self._db, self._codes, self._trials = db, codes, trials

    def save(self, outcomes: Iterable[tuple[Key, Outcome]]) -> None:
        rows = [
            (*key, self._codes[key.label], json.dumps(outcome, default=_as_json))
            for key, outcome in outcomes
        ]
        with _transaction(self._db):
            self._db.executemany("INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?, ?)", rows)

    def read(self) -> Stored:
        return _read(self._db, {label: (code, self._trials) for label, code in self._codes.items()})


@contextmanager
def open_store(
    folder: str | Path | None, meta: Mapping[str, Any], codes: Mapping[str, str], trials: int
) -> Iterator[Store]:
    """Start or resume the run that ``meta`` describes. Without a folder, it is kept in memory.

    Args:
        meta: Its ``command`` and ``identity`` must be those of any run that is already there.
            Its ``basis`` is a fingerprint of the user's code that all methods rest on, and its
            ``arguments`` are those of this call.
        codes: A fingerprint of the code of each method that is asked for, by label.
    """
    path = None if folder is None else check_folder(folder)
    basis = fingerprint(own_digest(), meta["basis"])
    codes = {label: f"{basis} {code}" for label, code in codes.items()}
    call = Call.of(meta["arguments"], codes, trials)
    kept = {key: value for key, value in meta.items() if key != "arguments"}
    meta = json.loads(json.dumps({**kept, "basis": basis, "versions": _versions()}))
    with _connect(path) as db:
        with _transaction(db):
            if not _is_started(db, path):
                for statement in _SCHEMA:
                    db.execute(statement)
            elif difference := _difference(_meta(db), meta):
                raise InputError(f"{folder} holds another run: {difference}. Choose another --out")
            db.executemany(
                "INSERT INTO methods VALUES (?1, ?2, ?3) ON CONFLICT (label) DO UPDATE"
                " SET code = ?2, trials = iif(code = ?2, max(trials, ?3), ?3)",
                [(label, code, trials) for label, code in codes.items()],
            )
            db.executemany(
                "INSERT OR REPLACE INTO meta VALUES (?, ?)",
                [(k, json.dumps(v)) for k, v in {**meta, "calls": _calls(db, call)}.items()],
            )
        yield Store(db, codes, trials)


def check_folder(folder: str | Path) -> Path:
    """Return the path of the store in ``folder``, which must be new, empty or a run's."""
    path = Path(folder).expanduser() / FILE
    if path.parent.exists() and not path.parent.is_dir():
        raise InputError(f"{folder} is a file, but --out needs a folder")
    if not path.exists() and any(not each.name.startswith(FILE) for each in path.parent.glob("*")):
        raise InputError(f"{folder} holds files that opebench did not write. Choose another --out")
    return path


def read_store(folder: str | Path) -> Stored:
    """Every method in a folder that ran on its latest basis, each with its latest code."""
    path = Path(folder).expanduser() / FILE
    if path.is_file():
        with _connect(path) as db:
            if _is_started(db, path):
                current = "SELECT * FROM methods WHERE code LIKE ? || ' %' ORDER BY rowid"
                methods = db.execute(current, [_meta(db)["basis"]])
                return _read(db, {label: (code, trials) for label, code, trials in methods})
    raise InputError(f"{folder} is not a stored run. Make one with --out")


@contextmanager
def _connect(path: Path | None) -> Iterator[sqlite3.Connection]:
    try:
        if path is not None:
            path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {error.filename}: {error.strerror}") from None
    try:
        with closing(sqlite3.connect(path or ":memory:", timeout=60, isolation_level=None)) as db:
            yield db
    except sqlite3.OperationalError as error:
        if error.sqlite_errorname.startswith(("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_BUSY")):
            raise RunError(
                f"cannot write to {path}: {error}. What it holds is safe, and once that is put "
                "right the same command resumes"
            ) from None
        raise InputError(f"cannot use {path}: {error}") from None
    except sqlite3.DatabaseError as error:
        raise InputError(f"{path} is damaged, or not a run of opebench: {error}") from None


@contextmanager
def _transaction(db: sqlite3.Connection) -> Iterator[None]:
    db.execute("BEGIN IMMEDIATE")
    with db:  # commits, or rolls back
        yield


def _is_started(db: sqlite3.Connection, path: Path | None) -> bool:
    """False for the empty file that a crash in a run's first moment leaves."""
    application, found, tables = db.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if not (application or tables):
        return False
    if application != APPLICATION:
        raise InputError(f"{path} is a database that opebench did not write")
    if found > FORMAT:
        raise InputError(f"{path} has format {found}, newer than {FORMAT}. Upgrade opebench")
    return True


def _meta(db: sqlite3.Connection) -> dict[str, Any]:
    return {key: json.loads(value) for key, value in db.execute("SELECT * FROM meta")}


def _read(db: sqlite3.Connection, methods: Mapping[str, tuple[str, int]]) -> Stored:
    outcomes = {
        Key(cell, trial, label): json.loads(outcome)
        for cell, trial, label, code, outcome in db.execute("SELECT * FROM results")
        if label in methods and code == methods[label][0] and trial < methods[label][1]
    }
    return Stored(_meta(db), {label: trials for label, (_, trials) in methods.items()}, outcomes)


def _difference(old: Mapping[str, Any], new: Mapping[str, Any]) -> str | None:
    if old["command"] != new["command"]:
        return f"it was made by `opebench {old['command']}`"
    for key, value in new["identity"].items():
        if (before := old["identity"].get(key)) != value:
            shown = ", ".join(before) if isinstance(before, list) else str(before)
            return f"it has other {key}" if key == "data" else f"it has {key} {shown[:200]}"
    return None


def _calls(db: sqlite3.Connection, new: Call) -> list[dict[str, Any]]:
    """Add a call to the earlier ones. It takes over each method of which it asks every trial."""
    trials = dict(db.execute("SELECT label, trials FROM methods"))
    taken = [label for label in new.labels if trials[label] == new.trials]
    calls = [
        {**call, "labels": [label for label in call["labels"] if label not in taken]}
        for call in _meta(db).get("calls", [])
    ]
    return [call for call in [*calls, asdict(new) | {"labels": taken}] if call["labels"]]


def _as_json(value: Any) -> Any:
    """What a method chose may be anything."""
    if isinstance(value, np.generic):
        return value.item()
    return getattr(value, "__name__", None) or f"<{type(value).__name__}>"


def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("numpy", "scipy", "pandas", "scikit-learn")}
    return {"opebench": __version__, "python": platform.python_version(), **libraries}
