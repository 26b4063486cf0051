"""LETOR 4.0's MQ2008 (Qin and Liu 2013): queries, and documents with grades of relevance."""

from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

import numpy as np
lazy from sklearn.datasets import load_svmlight_file

from opebench.core.errors import InputError
from opebench.io.files import File

FEATURES, TOP_GRADE = 46, 2
PARTS = 5


@dataclass(frozen=True)
class Judged:
    """Each document has its features, its grade, its query's index and the part that it is in."""

    features: np.ndarray
    grade: np.ndarray
    query: np.ndarray
    part: np.ndarray


def read_mq2008(data_dir: Path | None) -> Judged:
    """Read ``S1.txt`` to ``S5.txt``, which may be gzipped, from the data folder's ``mq2008``."""
    parts = [_read(_find(data_dir, f"S{k + 1}.txt")) for k in range(PARTS)]
    features, grade, query = map(np.concatenate, zip(*parts, strict=True))
    part = np.repeat(np.arange(PARTS), [len(each[1]) for each in parts])
    query = np.unique(query * PARTS + part, return_inverse=True)[1]
    return Judged(features, grade, query, part)


def _find(data_dir: Path | None, name: str) -> Path:
    found = [] if data_dir is None else (data_dir / "mq2008").rglob(f"{name}*")
    if paths := sorted(path for path in found if path.name in (name, f"{name}.gz")):
        return paths[0]
    raise InputError(
        f"mq2008 needs {name}. Get MQ2008 from Microsoft Research's LETOR 4.0, put S1.txt to "
        "S5.txt in a folder DIR/mq2008, and pass --data-dir DIR"
    )


def _read(path: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    with File.at(path).open() as file:
        content = BytesIO(file.read().encode())
    try:
        features, grade, query = load_svmlight_file(
            content, n_features=FEATURES, dtype=np.float32, zero_based=False, query_id=True
        )
    except ValueError as error:
        raise InputError(f"cannot read {path} as LETOR's lines: {error}") from None
    if not len(grade) or len(query) != len(grade) or not np.isin(grade, range(TOP_GRADE + 1)).all():
        raise InputError(f"each line of {path} needs a grade from 0 to {TOP_GRADE}, and then qid:N")
    return features.toarray(), grade, query
