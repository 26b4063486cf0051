"""Data sets with a self-selected training log and an unbiased test set: Coat, Yahoo and KuaiRec."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from opebench.core.errors import InputError
from opebench.datasets.downloads import Download
from opebench.datasets.published import ID, numbers, table

COAT = Download(
    "coat",
    "https://www.cs.cornell.edu/~schnabts/mnar/",
    {"coat.zip": "6073d0b515ed1f6e830e4fead66dc76ad7991a7553eaa58e228b234a9d19daed"},
)
KUAIREC = Download(
    "kuairec",
    "https://zenodo.org/records/18164998/files/",
    {"KuaiRec.zip": "md5:261550d472c48eff4990fb13c0e5bcf7"},
)
YAHOO_FILE = "ydata-ymusic-rating-study-v1_0-{}.txt"

LIKED_RATING = 4
LIKED_WATCH_RATIO = 0.7
STARS = (1, 5)


class Feedback(NamedTuple):
    """Rows of a user's index, an item's index and whether it was liked, in order of time."""

    user: np.ndarray
    item: np.ndarray
    liked: np.ndarray

    def where(self, keep: np.ndarray) -> Feedback:
        """Return the rows that a mask or an array of indices selects."""
        return Feedback(self.user[keep], self.item[keep], self.liked[keep])


@dataclass(frozen=True)
class Ratings:
    """A training log and a test set, with the features of their users and items."""

    train: Feedback
    test: Feedback
    users: pd.DataFrame
    """A row for each user: the id under ``user``, then any features."""

    items: pd.DataFrame
    """A row of numeric features for each item, indexed by its id."""

    rank_all: bool = False
    """Whether a test user ranks every test item, and not only those that they were shown."""


def read_coat(folder: Path) -> Ratings:
    """Read Coat (Schnabel et al. 2016). Its matrices have a row a user, and 0 is unrated."""
    train, test, users, items = (
        numbers(COAT.file(folder, f"{name}.ascii"), (0, most))
        for name, most in [("train", 5), ("test", 5), ("user_features", 1), ("item_features", 1)]
    )
    if not train.shape == test.shape == (len(users), len(items)):
        raise InputError(
            f"the files in {folder} disagree: train.ascii is {train.shape}, test.ascii is "
            f"{test.shape}, and the features are of {len(users)} users and {len(items)} items"
        )

    def feedback(matrix: np.ndarray) -> Feedback:
        user, item = np.nonzero(matrix)
        return Feedback(user, item, matrix[user, item] >= LIKED_RATING)

    users = users.add_prefix("feature_").rename_axis("user").reset_index()
    return Ratings(feedback(train.to_numpy()), feedback(test.to_numpy()), users, items)


def read_yahoo(folder: Path) -> Ratings:
    """Read Yahoo! R3's lines of user, song and rating. Line n of its survey is user n's."""
    paths = [folder / YAHOO_FILE.format(part) for part in ("train", "test", "survey-answers")]
    if missing := [path for path in paths[:2] if not path.is_file()]:
        raise InputError(
            f"{missing[0]} is missing. Yahoo! R3 cannot be downloaded: it needs a signed Webscope "
            "agreement. Put its files in a folder DIR/yahoo, and pass --data-dir DIR"
        )
    columns = {0: ID, 1: ID, 2: STARS}
    train, test = (numbers(path, columns, width=3).to_numpy() for path in paths[:2])
    answers = numbers(paths[2], (0, 99)).add_prefix("answer_") if paths[2].is_file() else None
    users = None if answers is None else answers.set_axis(answers.index + 1).astype("Int64")
    return _indexed(train, test, LIKED_RATING, users, None)


def read_kuairec(folder: Path) -> Ratings:
    """Read KuaiRec (Gao et al. 2022). Its small matrix is nearly full, and is the test set."""
    columns = {"user_id": ID, "video_id": ID, "watch_ratio": None, "timestamp": None}

    def views(name: str) -> np.ndarray:
        rows = numbers(KUAIREC.file(folder, name), columns, optional="timestamp")
        order = np.argsort(rows.pop("timestamp").to_numpy(), kind="stable")
        return rows.to_numpy().take(order, axis=0)

    path = KUAIREC.file(folder, "item_categories.csv", "item_feat.csv")
    lists = table(path, usecols=["video_id", "feat"], dtype={"video_id": int, "feat": str})
    tags = lists.set_index("video_id")["feat"].fillna("").str.findall(r"\d+").explode().dropna()
    items = pd.get_dummies(tags, dtype=float).groupby(level=0).mean()
    train, test = views("big_matrix.csv"), views("small_matrix.csv")
    return _indexed(train, test, LIKED_WATCH_RATIO, None, items, rank_all=True)


def _indexed(
    train: np.ndarray,
    test: np.ndarray,
    threshold: float,
    users: pd.DataFrame | None,
    items: pd.DataFrame | None,
    rank_all: bool = False,
) -> Ratings:
    """Number the ids in (user, item, rating) rows. The features are indexed by id."""
    user_ids, item_ids = (
        pd.Index(np.union1d(pd.unique(train[:, k]), pd.unique(test[:, k]))) for k in (0, 1)
    )

    def feedback(rows: np.ndarray) -> Feedback:
        user, item = user_ids.get_indexer(rows[:, 0]), item_ids.get_indexer(rows[:, 1])
        return Feedback(user.astype(np.int32), item.astype(np.int32), rows[:, 2] >= threshold)

    users = (pd.DataFrame() if users is None else users).reindex(user_ids.astype(int))
    items = (pd.DataFrame() if items is None else items).reindex(item_ids.astype(int), fill_value=0)
    users = users.rename_axis("user").reset_index()
    return Ratings(feedback(train), feedback(test), users, items, rank_all)
