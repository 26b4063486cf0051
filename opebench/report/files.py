"""Put a report's files in a folder without harming the user's own files there.

A record beside them holds the hash of each file that was written. Only a file that still has that
hash is ever replaced or removed.
"""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path

from opebench.core.errors import InputError, RunError

RECORD = ".opebench-report.json"


def replace_files(folder: Path, files: Mapping[str, bytes]) -> list[Path]:
    """Write ``files`` in place of the last report's. Nothing is written if one is in the way."""
    new = {name: [_hash(content)] for name, content in files.items()}
    try:
        old = _read_record(folder / RECORD)
        present = {path.name: path for path in folder.iterdir()}
        ours = {
            name: [found]
            for name, path in present.items()
            if (name in old or name in new) and path.is_file() and not path.is_symlink()
            if (found := _hash(path.read_bytes())) in [*old.get(name, []), *new.get(name, [])]
        }
        if theirs := [name for name in files if name in present and name not in ours]:
            raise InputError(
                f"{folder} holds {', '.join(theirs)}, which opebench did not write or which "
                "changed since. Move or rename what you want to keep, and delete the rest"
            )
        # Record the old and the new hashes first, so an interrupted report can be replaced.
        both = {name: [*ours.get(name, []), *new.get(name, [])] for name in {**ours, **new}}
        _write(folder / RECORD, json.dumps(both).encode())
        for name, content in files.items():
            _write(folder / name, content)
        for name in ours.keys() - files.keys():
            (folder / name).unlink(missing_ok=True)
        _write(folder / RECORD, json.dumps(new, indent=1).encode())
    except PermissionError as error:
        raise InputError(f"cannot write the report in {folder}: {error.strerror}") from None
    except OSError as error:
        raise RunError(f"cannot write the report in {folder}: {error.strerror}") from None
    return [folder / name for name in files]


def _read_record(path: Path) -> dict[str, list[str]]:
    """Return each file's recorded hashes. A missing or damaged record counts as empty."""
    try:
        return {name: list(hashes) for name, hashes in json.loads(path.read_bytes()).items()}
    except FileNotFoundError, ValueError, TypeError, AttributeError:
        return {}


def _write(path: Path, content: bytes) -> None:
    draft = path.with_name(f"{RECORD}.{os.getpid()}")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
