"""The run store: one SQLite file with a run's config and each outcome as it finishes.

Every write is one transaction, so a crash loses only unfinished work, and two processes can share
a folder. An outcome is filed under the version of the code that made it.
"""

import json
import platform
import sqlite3
import warnings
import zlib
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from opebench import __version__
from opebench.core.errors import InputError, RunError, StoreWarning
from opebench.experiments.calls import Call
from opebench.experiments.fingerprint import digest, own_digest
from opebench.experiments.outcomes import Key, MethodId, Outcome, Stored
lazy from opebench.experiments.format_1 import read_format_1

FILE = "run.sqlite"
FORMAT = 2
APPLICATION = int.from_bytes(b"OPEB")

_SCHEMA = (
    "CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT)",
    "CREATE TABLE methods (kind TEXT, label TEXT, code TEXT, trials INTEGER,"
    " PRIMARY KEY (kind, label))",
    "CREATE TABLE results (cell TEXT, trial INTEGER, kind TEXT, label TEXT, code TEXT,"
    " outcome TEXT, files TEXT, checksum INTEGER, PRIMARY KEY (cell, trial, kind, label, code))",
    f"PRAGMA application_id = {APPLICATION}",
    f"PRAGMA user_version = {FORMAT}",
)
_LIBRARIES = ("numpy", "scipy", "pandas", "scikit-learn")


@dataclass(frozen=True)
class Store:
    """An open run, and the methods that are asked of it."""

    db: sqlite3.Connection
    folder: Path
    codes: Mapping[MethodId, str]
    """The version of each method's code."""
    trials: Mapping[MethodId, int]
    _reported: set[Key] = field(default_factory=set)

    def save(self, outcomes: Mapping[Key, Outcome]) -> None:
        """Keep outcomes, with their files."""
        for outcome in outcomes.values():
            for name, content in outcome.files.items():
                try:
                    (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                    (self.folder / name).write_bytes(content)
                except OSError as error:
                    raise _cannot_write(self.folder / name, error.strerror) from None
        with _transaction(self.db):
            _insert(self.db, outcomes, self.codes)

    def read(self, check_files: bool = True) -> Stored:
        """Return the run as it stands. What is damaged is named in a warning, and left out."""
        outcomes, damaged = {}, {}
        rows = self.db.execute(
            "SELECT cell, trial, kind, label, code, CAST(outcome AS BLOB), CAST(files AS BLOB),"
            " checksum FROM results"
        )
        for cell, trial, kind, label, code, text, files, checksum in rows:
            key = Key(cell, trial, method := MethodId(kind, label))
            if code != self.codes.get(method) or trial not in range(self.trials[method]):
                continue
            if not (text and files and zlib.crc32(text + files) == checksum):
                where = f"{label}'s result in trial {trial} of {cell}"
                damaged[key] = f"{where} is damaged in {self.folder / FILE}"
            elif check_files and (changed := self._changed(json.loads(files))):
                damaged[key] = f"{changed} is missing or damaged"
            else:
                outcomes[key] = Outcome.kinds[kind].model_validate(json.loads(text))
        if new := [text for key, text in damaged.items() if key not in self._reported]:
            self._reported.update(damaged)
            more = f", and so are {len(new) - 3:,} more results" if len(new) > 3 else ""
            message = f"{'; '.join(new[:3])}{more}. The run's command recomputes what is damaged."
            warnings.warn(message, StoreWarning, stacklevel=2)
        return Stored(_meta(self.db, self.folder), self.trials, outcomes)

    def _changed(self, digests: Mapping[str, str]) -> Path | None:
        for name, saved in digests.items():
            path = self.folder / name
            if not path.is_file() or digest(path.read_bytes()) != saved:
                return path
        return None


@contextmanager
def open_store(
    folder: str | Path, meta: Mapping[str, Any], versions: Mapping[MethodId, str], call: Call
) -> Iterator[Store]:
    """Start a run in a folder, or resume the one that is there.

    Args:
        meta: Its ``command`` and ``identity`` must be those of any run that is already there.
            Its ``basis`` is the version of the user's code on which all methods rest.
        versions: The version of the code of each method that is asked for.
        call: What is asked for this time.
    """
    path, basis = check_folder(folder), digest(own_digest(), meta["basis"])
    codes = {method: f"{basis} {code}" for method, code in versions.items()}
    libraries = {name: version(name) for name in _LIBRARIES}
    installed = {"opebench": __version__, "python": platform.python_version(), **libraries}
    with _connect(path) as db:
        with _transaction(db):
            if _format(db, path) == 0:
                _create(db)
            else:
                _upgrade(db, path)
                if difference := _difference(_meta(db, path.parent, ("command", "identity")), meta):
                    raise InputError(
                        f"{folder} holds another run: {difference}. Choose another --out"
                    )
            _ask(db, codes, dict.fromkeys(codes, call.trials))
            calls = _calls(db, path.parent, call)
            _describe(db, {**meta, "basis": basis, "versions": installed, "calls": calls})
        yield Store(db, path.parent, codes, dict.fromkeys(codes, call.trials))


def read_store(folder: str | Path) -> Stored:
    """Read every method that ran on a folder's latest basis. The folder is not changed."""
    path = Path(folder).expanduser() / FILE
    if path.is_file():
        with _connect(path) as on_disk, closing(sqlite3.connect(":memory:")) as db:
            if _format(on_disk, path):
                on_disk.backup(db)
                _upgrade(db, path)
                current = "SELECT * FROM methods WHERE code LIKE ? || ' %' ORDER BY rowid"
                rows = db.execute(current, [_meta(db, path.parent)["basis"]]).fetchall()
                codes = {MethodId(kind, label): code for kind, label, code, _ in rows}
                trials = {MethodId(kind, label): count for kind, label, _, count in rows}
                # Scores stay readable when a saved policy has been moved away.
                return Store(db, path.parent, codes, trials).read(check_files=False)
    raise InputError(f"{folder} is not a stored run. Make one with --out")


def check_folder(folder: str | Path) -> Path:
    """Return the path of the store in ``folder``, which must be new, empty or a run's."""
    path = Path(folder).expanduser() / FILE
    if path.parent.exists() and not path.parent.is_dir():
        raise InputError(f"{folder} is a file, but --out needs a folder")
    if not path.exists() and any(not each.name.startswith(FILE) for each in path.parent.glob("*")):
        raise InputError(f"{folder} holds files that opebench did not write. Choose another --out")
    return path


@contextmanager
def _connect(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {error.filename}: {error.strerror}") from None
    try:
        with closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as db:
            yield db
    except sqlite3.OperationalError as error:
        cause = getattr(error, "sqlite_errorname", "")
        if cause.startswith(("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_BUSY")):
            raise _cannot_write(path, error) from None
        raise InputError(f"cannot use {path}: {error}") from None
    except sqlite3.DatabaseError as error:
        raise InputError(f"{path} is damaged, or not a run of opebench: {error}") from None


def _cannot_write(path: Path, cause: object) -> RunError:
    return RunError(
        f"cannot write to {path}: {cause}. Finished trials are safe, and the same command resumes "
        "the run once this is put right"
    )


@contextmanager
def _transaction(db: sqlite3.Connection) -> Iterator[None]:
    db.execute("BEGIN IMMEDIATE")
    with db:  # commits, or rolls back
        yield


def _format(db: sqlite3.Connection, path: Path) -> int:
    """Return the store's format, or 0 for the empty file that a crash at its start leaves."""
    application, found, tables = db.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if (application or tables) and application != APPLICATION:
        raise InputError(f"{path} is a database that opebench did not write")
    if found > FORMAT:
        raise InputError(f"{path} has format {found}, newer than {FORMAT}. Upgrade opebench")
    return int(found)


def _create(db: sqlite3.Connection) -> None:
    for statement in _SCHEMA:
        db.execute(statement)


def _upgrade(db: sqlite3.Connection, path: Path) -> None:
    """Rewrite a store of format 1 in today's format."""
    if _format(db, path) == 1:
        old = read_format_1(db, _meta(db, path.parent, ()), path)
        for table in ("meta", "methods", "results"):
            db.execute(f"DROP TABLE {table}")
        codes = dict.fromkeys(old.trials, f"{old.meta['basis']} format-1")
        _create(db)
        _describe(db, old.meta)
        _ask(db, codes, old.trials)
        _insert(db, old.outcomes, codes)


def _insert(
    db: sqlite3.Connection, outcomes: Mapping[Key, Outcome], codes: Mapping[MethodId, str]
) -> None:
    for (cell, trial, method), outcome in outcomes.items():
        text = json.dumps(outcome.model_dump())
        files = json.dumps({name: digest(content) for name, content in outcome.files.items()})
        db.execute(
            "INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (cell, trial, *method, codes[method], text, files, zlib.crc32((text + files).encode())),
        )


def _ask(
    db: sqlite3.Connection, codes: Mapping[MethodId, str], trials: Mapping[MethodId, int]
) -> None:
    db.executemany(
        "INSERT INTO methods VALUES (?1, ?2, ?3, ?4) ON CONFLICT (kind, label) DO UPDATE"
        " SET code = ?3, trials = iif(code = ?3, max(trials, ?4), ?4)",
        [(*method, code, trials[method]) for method, code in codes.items()],
    )


def _describe(db: sqlite3.Connection, meta: Mapping[str, Any]) -> None:
    rows = [(key, json.dumps(value)) for key, value in meta.items()]
    db.executemany("INSERT OR REPLACE INTO meta VALUES (?, ?)", rows)


def _meta(
    db: sqlite3.Connection,
    folder: Path,
    needed: tuple[str, ...] = ("command", "identity", "basis", "cells", "versions", "calls"),
) -> dict[str, Any]:
    """Read the run's description. A damaged entry is left out, unless it is ``needed``."""
    meta = {}
    for key, text in db.execute("SELECT key, CAST(value AS BLOB) FROM meta"):
        with suppress(TypeError, ValueError):
            meta[key] = json.loads(text)
    for key in needed:
        if key not in meta:
            is_lost = key in ("command", "identity")
            remedy = "Choose another --out" if is_lost else "The run's command repairs it"
            raise InputError(f"the entry {key!r} of {folder / FILE} is damaged. {remedy}")
    return meta


def _difference(old: Mapping[str, Any], new: Mapping[str, Any]) -> str | None:
    if old["command"] != new["command"]:
        return f"it was made by `opebench {old['command']}`"
    for key in {**new["identity"], **old["identity"]}:
        if (before := old["identity"].get(key, [])) != new["identity"].get(key, []):
            if key == "data":
                return "it has other data, or reads it with other options"
            if key == "baseline":
                return "it has another baseline"
            if key == "target probabilities" or not before:
                return f"it has other {key}"
            return f"it has {key} {', '.join(before)[:200]}"
    return None


def _calls(db: sqlite3.Connection, folder: Path, new: Call) -> list[dict[str, Any]]:
    """Add a call to the earlier ones. It takes over each method of which it asks every trial."""
    whole = set(db.execute("SELECT kind, label FROM methods WHERE trials = ?", [new.trials]))
    taken = [list(method) for method in new.methods if method in whole]
    calls = [
        call | {"methods": [method for method in call["methods"] if method not in taken]}
        for call in _meta(db, folder, ()).get("calls", [])
    ]
    return [call for call in [*calls, asdict(new) | {"methods": taken}] if call["methods"]]
