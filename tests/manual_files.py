"""Small stand-ins for the files and the data sets that the manual's examples name."""

from itertools import product
from unittest.mock import patch

import graph_data
import numpy as np
import pandas as pd
from learning_data import shop_log, write_coat, write_kuairec, write_yahoo

RATINGS = [
    (user, film, 1 + (user * 3 + film) % 5, 880_000_000 + user + film)
    for user, film in product(graph_data.USERS, graph_data.RATED_FILMS)
]
"""Every pair, since the readers' own examples have too few ratings for a simulator."""

enough_ratings = patch.object(graph_data, "RATINGS", RATINGS)


def log(seed):
    """It has the columns of every page's log."""
    shop = shop_log(400, seed)
    also = {"item": shop["offer"], "click": shop["paid"], "country": shop["town"]}
    probs = {"new_tea": 0.5, "new_ski": 0.3, "new_gelato": 0.2}
    return shop.assign(**also, **probs, new="ski", bestseller="tea")


def flowers(rows=300):
    rng = np.random.default_rng(0)
    kind = rng.integers(3, size=rows)
    return pd.DataFrame(
        {
            "id": [f"f{k}" for k in range(rows)],
            "petal": np.where(rng.random(rows) < 0.1, np.nan, kind + rng.normal(size=rows)),
            "soil": np.array(["clay", "sand", "peat"])[(kind + (rng.random(rows) < 0.2)) % 3],
            "plot": rng.integers(101, 104, rows),
            "Species": np.array(["iris", "rose", "tulip"])[kind],
        }
    )


@enough_ratings
def write_users_files(folder):
    log(0).to_csv(folder / "log.csv", index=False)
    log(1).to_csv(folder / "later.csv", index=False)
    arms = ["Mens E-Mail", "Womens E-Mail", "No E-Mail"]
    mails = log(2).assign(segment=np.resize(arms, 400), channel="Web")
    outcomes = dict.fromkeys(["visit", "conversion", "spend"], mails["click"])
    mails.assign(**outcomes).to_csv(folder / "hillstrom.csv.gz", index=False)
    write_arff(folder / "emotions", [""])
    flowers().drop(columns=["id", "plot"]).to_csv(folder / "flowers.csv", index=False)
    graph_data.recbole(folder / "dataset/ml-100k")
    (shop := folder / "shop").mkdir()
    ratings = pd.DataFrame(RATINGS, columns=["user", "item", "rating", "timestamp"])
    ratings.to_csv(shop / "ratings.csv", index=False)
    genres = [(film, each) for film in graph_data.RATED_FILMS for each in graph_data.genres(film)]
    pd.DataFrame(genres, columns=["item", "genre"]).to_csv(shop / "genre.csv", index=False)
    shown = ratings.sample(600, replace=True, random_state=0)
    shown = shown.assign(click=(shown.pop("rating") >= 4).astype(int), p=0.1)
    shown.to_csv(folder / "impressions.csv", index=False)


@enough_ratings
def write_data_sets(folder):
    for name in ("scene", "bibtex", "delicious"):
        (folder / name).mkdir()
        write_arff(folder / name / name, ["-train", "-test"])
    write_coat(folder)
    write_yahoo(folder)
    write_kuairec(folder, (250, 60, 3000), (220, 30, 6500))  # 200 of its users validate
    graph_data.grouplens_100k(folder / "ml-100k")
    graph_data.grouplens_1m(folder / "ml-1m")
    graph_data.douban(folder / "douban-book")
    graph_data.yelp(folder / "yelp")


def write_arff(stem, parts):
    """In Mulan's layout: a file for each part, and one that names the labels."""
    rng, labels = np.random.default_rng(0), ["y0", "y1", "y2"]
    head = ["@relation r", *(f"@attribute x{k} numeric" for k in range(3))]
    head += [*(f"@attribute {name} {{0,1}}" for name in labels), "@data"]
    for part in parts:
        x = rng.normal(size=(40, 3))
        rows, path = np.c_[x, x + rng.normal(size=x.shape) > 0], f"{stem}{part}.arff"
        np.savetxt(path, rows, "%g", ",", header="\n".join(head), comments="")
    names = "".join(f'<label name="{name}"/>' for name in labels)
    stem.with_suffix(".xml").write_text(f"<labels>{names}</labels>")
