"""Small logs, and files in the layouts of the rating data sets."""

from pathlib import Path

import numpy as np
import pandas as pd

from opebench.datasets.ratings import YAHOO_FILE

QUICK = {"budget": 2, "rounds": 4, "jobs": 1}


def shop_log(n: int = 2400, seed: int = 0) -> pd.DataFrame:
    """Uniform offers of which one pays: tea to the old, and to the young what suits their town."""
    rng = np.random.default_rng(seed)
    age, town = rng.uniform(20, 70, n).round(), rng.choice(["Oslo", "Rome"], n)
    offer = rng.choice(["tea", "ski", "gelato"], n)
    paid = rng.random(n) < np.where(offer == best_offer(age, town), 0.8, 0.1)
    return pd.DataFrame({"age": age, "town": town, "offer": offer, "paid": 1 * paid, "p": 1 / 3})


def best_offer(age: np.ndarray, town: np.ndarray) -> np.ndarray:
    return np.where(age > 55, "tea", np.where(town == "Oslo", "ski", "gelato"))


def _tastes(users: int, items: int, rng: np.random.Generator) -> np.ndarray:
    """Ratings from 1 to 5, in which two camps of users like different items."""
    camp, kind = np.arange(users) % 2, np.arange(items) % 2
    mean = np.where(camp[:, None] == kind, 4.2, 1.8)
    return np.rint(mean + rng.normal(0, 0.6, mean.shape)).clip(1, 5).astype(int)


def _shown(users: int, items: int, each: int, rng: np.random.Generator) -> np.ndarray:
    return rng.random((users, items)).argsort(axis=1) < each


def write_coat(folder: Path, users: int = 90, items: int = 30) -> None:
    rng = np.random.default_rng(0)
    stars, features = _tastes(users, items, rng), folder / "coat" / "user_item_features"
    features.mkdir(parents=True)
    for path, matrix in {
        folder / "coat" / "train.ascii": stars * _shown(users, items, 12, rng),
        folder / "coat" / "test.ascii": stars * _shown(users, items, 8, rng),
        features / "user_features.ascii": np.eye(3)[rng.integers(3, size=users)],
        features / "item_features.ascii": np.eye(4)[rng.integers(4, size=items)],
    }.items():
        np.savetxt(path, matrix, "%d", newline="\r\n")


def write_yahoo(folder: Path, users: int = 150, tested: int = 100, items: int = 40) -> None:
    rng = np.random.default_rng(0)
    stars, folder = _tastes(users, items, rng), folder / "yahoo"
    folder.mkdir(parents=True)
    for part, count, each in [("train", users, 20), ("test", tested, 10)]:
        user, item = np.nonzero(_shown(count, items, each, rng))
        rows = np.column_stack([user + 1, item + 1, stars[user, item]])
        np.savetxt(folder / YAHOO_FILE.format(part), rows, "%d", "\t")
    answers = rng.integers(1, 6, (tested, 7))
    np.savetxt(folder / YAHOO_FILE.format("survey-answers"), answers, "%d", "\t")


def write_kuairec(
    folder: Path,
    big: tuple[int, int, int] = (80, 60, 3000),
    small: tuple[int, int, int] = (50, 30, 1480),
) -> None:
    """Each matrix is (users, videos, rows). Pairs repeat in the big one, and times are missing."""
    rng = np.random.default_rng(0)
    folder = folder / "kuairec" / "KuaiRec 2.0" / "data"
    folder.mkdir(parents=True)
    for name, (users, videos, rows) in {"big": big, "small": small}.items():
        cells = rng.choice(users * videos, rows, replace=name == "big")
        user, video = np.divmod(np.sort(cells), videos)
        ratio = rng.gamma(4, np.where(user % 2 == video % 2, 0.3, 0.1)).round(6)
        stamp = np.where(rng.random(rows) < 0.04 * (name == "small"), np.nan, 1594e6)
        stamp += rng.integers(5e6, size=rows)
        known = np.isfinite(stamp)
        columns = {
            "user_id": user,
            "video_id": video,
            "play_duration": (ratio * 9000).astype(int),
            "video_duration": 9000,
            "time": pd.Categorical.from_codes(known - 1, ["2020-07-05 00:08:23.438"]),
            "date": np.where(known, 20200705, np.nan),
            "timestamp": stamp,
            "watch_ratio": ratio,
        }
        pd.DataFrame(columns).to_csv(folder / f"{name}_matrix.csv", index=False)
    tags = [rng.choice(31, rng.integers(1, 4), replace=False).tolist() for _ in range(big[1])]
    categories = pd.DataFrame({"video_id": range(big[1]), "feat": tags})
    categories.to_csv(folder / "item_categories.csv", index=False)
