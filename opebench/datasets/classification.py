"""Multi-label classification files: ARFF, LIBSVM and the Extreme Classification format."""

import bz2
import gzip
import io
import re
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple
from xml.etree import ElementTree

import arff
import numpy as np
from scipy import sparse
lazy from sklearn.datasets import load_svmlight_file

from opebench.core.errors import InputError
from opebench.core.log import MAX_ACTIONS

YES, NO = {"1", "1.0", "true", "yes"}, {"0", "0.0", "-1", "false", "no"}


@dataclass(frozen=True)
class Documents:
    """Rows with features and any number of labels."""

    features: sparse.csr_array
    labels: sparse.csr_array
    n_train: int | None
    """How many of the first rows are the training set, where a test file came after them."""


class Part(NamedTuple):
    """One file's rows. In LIBSVM's format the first column of ``labels`` is the class -1."""

    features: sparse.csr_array
    labels: sparse.csr_array
    declared: bool = True
    """Whether the file states its set of labels."""


def read_multilabel(*paths: Path, n_labels: int | None = None) -> Documents:
    """Read a file, or a training file and a test file.

    An ARFF file's labels are its last ``n_labels`` attributes, or those that a MEKA ``-C`` option
    or a Mulan XML file beside it names.
    """
    parts = [_read(path, n_labels) for path in paths]
    is_arff, *others = {".arff" in path.name.lower() for path in paths}
    if others:
        raise InputError(f"{paths[0]} and {paths[1]} must both be ARFF files, or neither")
    if is_arff and len({(p.features.shape[1], p.labels.shape[1]) for p in parts}) > 1:
        raise InputError(f"{paths[0]} and {paths[1]} have different attributes")
    features, labels = _stack([p.features for p in parts]), _stack([p.labels for p in parts])
    if not is_arff:
        labels = labels[:, _actions(labels, declared=any(part.declared for part in parts))]
    if not labels.nnz or labels.shape[1] < 2:
        raise InputError(f"{paths[0]} needs at least two labels, and a row that has one")
    if not features.nnz or not np.isfinite(features.data).all():
        raise InputError(f"{paths[0]} has no features, or some that are not finite")
    return Documents(features, labels, parts[0].features.shape[0] if len(parts) > 1 else None)


def _actions(labels: sparse.csr_array, *, declared: bool) -> np.ndarray:
    """Choose the columns of a LIBSVM file's labels that are actions.

    Classes may be -1 and 1, count from 0 or from 1, or skip numbers, so only those that occur are
    actions. With several labels a row, every number from 1 to the highest is one too.
    """
    is_action = np.bincount(labels.indices, minlength=labels.shape[1]) > 0
    if declared:
        is_action[1:] = True
    elif np.diff(labels.indptr).max() > 1:
        is_action[2:] = True
    return np.flatnonzero(is_action)


def _read(path: Path, n_labels: int | None) -> Part:
    is_arff = ".arff" in path.name.lower()
    opener: Any = {".gz": gzip.open, ".bz2": bz2.open}.get(path.suffix.lower(), open)
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            return _read_arff(file.read(), path, n_labels) if is_arff else _read_libsvm(file)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except (
        ValueError,
        EOFError,
        OverflowError,
        arff.ArffException,
        ElementTree.ParseError,
    ) as error:
        kind = (
            "ARFF" if is_arff else "LIBSVM or Extreme Classification data (l1,l2 index:value ...)"
        )
        raise InputError(f"cannot read {path} as {kind}: {error}") from None


def _read_libsvm(file: IO[str]) -> Part:
    text = file.read().encode()
    header = re.match(rb"\s*(\d+) +\d+ +(\d+)[ \t]*\n", text)
    body = io.BytesIO(text)
    body.seek(header.end() if header else 0)
    features, lists = load_svmlight_file(body, dtype=np.float32, multilabel=True, zero_based=True)
    if header and int(header[1]) != len(lists):
        raise ValueError(f"the first line announces {int(header[1])} rows, but {len(lists)} follow")
    if not lists:
        raise ValueError("it has no rows")
    flat = np.concatenate(lists)
    if header:
        flat[flat == -1] = 0  # The header has counted -1 and +1 as two classes.
    width = int(header[2]) if header else int(flat.max(initial=0)) + 1
    if (bad := (flat < -1) | (flat >= width) | (flat % 1 != 0)).any():
        raise ValueError(f"the label {flat[bad][0]:g} is not a whole number from 0 to {width - 1}")
    if width > MAX_ACTIONS:
        raise ValueError(f"it has {width:,} labels; the limit is {MAX_ACTIONS:,}")
    rows = np.repeat(np.arange(len(lists)), [len(each) for each in lists])
    places = rows, flat.astype(int) + 1
    labels = sparse.csr_array((np.ones(len(flat)), places), (len(lists), width + 1))
    return Part(sparse.csr_array(features), sparse.csr_array(labels > 0), declared=bool(header))


def _read_arff(text: str, path: Path, n_labels: int | None) -> Part:
    is_sparse = re.search(r"^\s*\{", text, re.MULTILINE)
    content = arff.loads(
        text, encode_nominal=True, return_type=arff.LOD if is_sparse else arff.DENSE
    )
    attributes, rows = content["attributes"], content["data"]
    if not rows:
        raise ValueError("it has no rows")
    if texts := [name for name, kind in attributes if kind == "STRING"]:
        raise ValueError(f"the attribute {texts[0]} is text. Remove it, or make it nominal")
    if is_sparse:
        values = np.array([value for row in rows for value in row.values()], dtype=np.float32)
        columns = [column for row in rows for column in row]
        starts = np.cumsum([0, *map(len, rows)])
        matrix = sparse.csr_array((values, columns, starts), (len(rows), len(attributes))).tocsc()
    else:
        matrix = sparse.csc_array(np.array(rows, dtype=np.float32))
    is_label = _label_mask([name for name, _ in attributes], content["relation"], path, n_labels)
    features, labels = [], []
    for place, (name, kind) in enumerate(attributes):
        column, own = np.zeros(len(rows), np.float32), slice(*matrix.indptr[place : place + 2])
        column[matrix.indices[own]] = matrix.data[own]
        if is_label[place]:
            labels.append(_label(name, kind, column))
        elif isinstance(kind, list):
            features += [column == code for code in range(1, len(kind))]
        else:
            known = column[~np.isnan(column)]
            features.append(np.where(np.isnan(column), known.mean() if len(known) else 0, column))
    return Part(
        sparse.csr_array(np.array(features, np.float32).T), sparse.csr_array(np.array(labels).T)
    )


def _label(name: str, kind: str | list[str], column: np.ndarray) -> np.ndarray:
    if np.isnan(column).any():
        raise ValueError(f"the label {name} is missing in row {np.isnan(column).argmax() + 1}")
    codes, place = np.unique(column, return_inverse=True)
    words = [kind[int(code)].lower() if isinstance(kind, list) else f"{code:g}" for code in codes]
    if odd := sorted(set(words) - YES - NO):
        raise ValueError(f"the label {name} has the value {odd[0]}, where 0 or 1 is expected")
    return np.array([word in YES for word in words])[place]


def _label_mask(names: list[str], relation: str, path: Path, n_labels: int | None) -> np.ndarray:
    meka = re.search(r"-C\s+(-?\d+)", relation)
    if n_labels or meka:
        count = int(meka[1]) if meka and not n_labels else -int(n_labels or 0)
        if not 0 < abs(count) < len(names):
            raise ValueError(f"it has {len(names)} attributes, so {abs(count)} cannot be labels")
        place = np.arange(len(names))
        return place < count if count > 0 else place >= len(names) + count
    stem = re.sub(r"([-_](train|test))?\.arff.*", "", path.name, flags=re.IGNORECASE)
    if not (xml := path.with_name(f"{stem}.xml")).is_file():
        raise ValueError(
            f"nothing says which attributes are labels. Put {xml.name} beside it, "
            "or set labels=N if they are the last N"
        )
    listed = {label.get("name", "") for label in ElementTree.parse(xml).iterfind(".//{*}label")}
    if absent := sorted(listed - set(names)):
        raise ValueError(f"{xml.name} names the label {absent[0]}, which is not an attribute")
    return np.isin(names, list(listed))


def _stack(parts: list[sparse.csr_array]) -> sparse.csr_array:
    width = max(part.shape[1] for part in parts)
    widened = [sparse.csr_array((p.data, p.indices, p.indptr), (p.shape[0], width)) for p in parts]
    return sparse.csr_array(sparse.vstack(widened))
