"""Labels as text: their spellings, their order, and how a message lists them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from opebench.io.columns import fold

_WHOLE_FLOAT = re.compile(r"(-?(?:0|[1-9][0-9]*))\.0+")


def plain(label: str) -> str:
    """Drop what a column's type adds to a label: 3.0 is 3, and True is true."""
    if whole := _WHOLE_FLOAT.fullmatch(label):
        return whole[1]
    return label.lower() if label.lower() in ("true", "false") else label


def are_plain(labels: pd.Index | pd.Series[Any]) -> bool:
    """Tell at one go whether all labels are ASCII text without padding, and not typed values."""
    if pd.api.types.infer_dtype(labels) != "string" or labels.hasnans or not len(labels):
        return False
    texts = labels.tolist()
    joined = f"|{'|'.join(texts)}|"
    is_padded = any(edge in joined for edge in ("| ", " |", "||"))
    return (
        joined.isascii() and joined.isprintable() and not is_padded and plain(texts[0]) == texts[0]
    )


def untyped(labels: pd.Categorical) -> pd.Categorical:
    """Give a column of whole floats, or of truth values, the labels that any format would."""
    written = labels.categories
    if not all(plain(label) != label or label in ("true", "false") for label in written):
        return labels
    merged = merge_spellings(labels)
    return merged if len(merged.categories) == len(written) else labels


def merge_spellings(labels: pd.Categorical) -> pd.Categorical:
    """Make one label of those that differ only by their type, such as 7 and 7.0."""
    return relabel(labels.codes, [plain(label) for label in labels.categories.tolist()])


def relabel(codes: np.ndarray, texts: Sequence[str | None]) -> pd.Categorical:
    """Give each code its text. Equal texts become one label, and None or the code -1 is missing."""
    merged, kept = pd.factorize(np.array(texts, dtype=object))
    return pd.Categorical.from_codes(
        np.append(merged, -1)[codes], pd.Index(kept, dtype=str), validate=False
    )


def ends_with_totals(labels: pd.Categorical) -> bool:
    """Tell whether a column's last row is a spreadsheet's row of sums."""
    last = str(labels[-1])
    return bool(re.fullmatch(r"(?i)((grand )?totals?|sum):?", last) and (labels == last).sum() == 1)


def lookalikes(field: str, labels: Collection[str]) -> list[str]:
    """Point out labels that may be one label written in two ways. They stay apart."""
    spellings = defaultdict(list)
    # Among very many labels, such as generated ids, some differ in letter case by chance.
    for label in labels if len(labels) <= 10_000 else ():
        spellings[plain(fold(unicodedata.normalize("NFKC", label))).rstrip(".")].append(label)
    alike = min((sorted(same) for same in spellings.values() if len(same) > 1), default=None)
    return [f"In {field}, {listed(alike)} look alike but count as different."] if alike else []


def natural_order(labels: Iterable[str]) -> list[str]:
    """Sort with runs of digits as numbers, so that a2 comes before a10."""

    def key(label: str) -> tuple[str, str]:
        return re.sub("[0-9]+", lambda digits: digits[0].zfill(32), label.casefold()), label

    return sorted(labels, key=key)


def listed(labels: Sequence[str]) -> str:
    """Quote the first few labels for a message, and count the rest."""
    more = f" and {len(labels) - 5:,} more" if len(labels) > 5 else ""
    return ", ".join(map(repr, labels[:5])) + more
