"""MovieLens 100K and 1M, from GroupLens's files or RecBole's."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from opebench.core.errors import InputError
from opebench.datasets.downloads import Download
from opebench.datasets.graphs.atomic import AtomicFile
from opebench.datasets.graphs.graph import ITEM, USER
from opebench.datasets.graphs.rated_graph import Ids, Rated, RatedGraph, assemble
from opebench.datasets.published import ID, checked, fields
from opebench.datasets.ratings import LIKED_RATING, STARS

GROUPLENS = "https://files.grouplens.org/datasets/movielens/"
ML_100K = Download(
    "ml-100k",
    GROUPLENS,
    {"ml-100k.zip": "50d2a982c66986937beb9ffb3aa76efe955bf3d5c6b761f4e3a7cd717c6a3229"},
)
ML_1M = Download(
    "ml-1m",
    GROUPLENS,
    {"ml-1m.zip": "a6898adb50b9ca05aa231689da44c217cb524e7ebd39d264c56e2832f2c54e20"},
)
PATTERNS = (
    "item-{genre & year}-item",
    "item-{user & genre}-item",
    "user-{age & occupation}-user-item",
)
AGE_BANDS = (0, 18, 25, 35, 45, 50, 56, np.inf)

# fmt: off
GENRE_FLAGS = (
    "unknown", "Action", "Adventure", "Animation", "Children's", "Comedy", "Crime", "Documentary",
    "Drama", "Fantasy", "Film-Noir", "Horror", "Musical", "Mystery", "Romance", "Sci-Fi",
    "Thriller", "War", "Western",
)
# fmt: on


class People(NamedTuple):
    """The users, and what is known of them."""

    ids: Ids
    age: pd.Series[str]
    gender: pd.Series[str]
    occupation: pd.Series[str]


class Films(NamedTuple):
    """The films, and what is known of them."""

    ids: Ids
    year: pd.Series[str]
    genre: pd.Series[str]
    """An entry for each genre of each film, indexed by the film's row."""


Find = Callable[[str], Path]


def read_ml100k(data_dir: Path | None) -> RatedGraph:
    """Read MovieLens 100K from ``data_dir``, or download it."""
    return _read(ML_100K, data_dir, "u.data", "\t", _sides_100k)


def read_ml1m(data_dir: Path | None) -> RatedGraph:
    """Read MovieLens 1M from ``data_dir``, or download it."""
    return _read(ML_1M, data_dir, "ratings.dat", "::", _sides_1m)


def _read(
    source: Download,
    data_dir: Path | None,
    name: str,
    separator: str,
    sides: Callable[[Find], tuple[People, Films]],
) -> RatedGraph:
    folder = source.folder(data_dir)
    path = source.file(folder, name, f"{source.name}.inter")
    if path.name == name:
        rows = checked(path, fields(path, separator, 4), {0: ID, 1: ID, 2: STARS, 3: None})
        ends = Ids.numbered(USER, path, rows[0]), Ids.numbered(ITEM, path, rows[1])
        rated = Rated(*ends, rows[2].to_numpy() >= LIKED_RATING, rows[3].to_numpy())
        people, films = sides(lambda file: source.file(path.parent, file))
    else:
        rated = AtomicFile(path).interactions(LIKED_RATING)
        people, films = _sides_atomic(path)
    relations = {
        "genre": films.ids.having("genre", films.genre),
        "year": films.ids.having("year", films.year),
        "age": people.ids.having("age", _age_bands(people)),
        "gender": people.ids.having("gender", people.gender.str.strip()),
        "occupation": people.ids.having("occupation", people.occupation.str.strip()),
    }
    return assemble(rated, relations, [people.ids, films.ids], PATTERNS)


def _sides_100k(find: Find) -> tuple[People, Films]:
    users, people = _listing(USER, find("u.user"), "|", 5)
    items, films = _listing(ITEM, path := find("u.item"), "|", 5 + len(GENRE_FLAGS))
    flags = checked(path, films, dict.fromkeys(films.columns[5:], (0, 1)))
    film, flag = np.nonzero(flags.to_numpy())
    # RecBole takes the year from the title, and the release date often differs from it.
    year = _title_year(films[1]).fillna(_year(films[2]))
    genre = pd.Series(np.array(GENRE_FLAGS)[flag], film)
    return People(users, people[1], people[2], people[3]), Films(items, year, genre)


def _sides_1m(find: Find) -> tuple[People, Films]:
    users, people = _listing(USER, find("users.dat"), "::", 5)
    items, films = _listing(ITEM, find("movies.dat"), "::", 3)
    genre = films[2].str.split("|").explode().str.strip()
    return People(users, people[2], people[1], people[3]), Films(
        items, _title_year(films[1]), genre
    )


def _sides_atomic(inter: Path) -> tuple[People, Films]:
    user, item = (AtomicFile(inter.with_suffix(suffix)) for suffix in (".user", ".item"))
    people = user.columns(["user_id", "age", "gender", "occupation"])
    users = user.ids(USER, pd.Categorical(people.pop("user_id")))
    items, films = item.described(ITEM, "item_id")
    year = _year(films[item.field("release_year")])
    if "movie_title" in films:  # a title that ends in "(V)" has kept its year
        year = year.fillna(_title_year(films["movie_title"]))
    genre = films[item.field("class", "genre")].str.split().explode()
    return People(users, **people), Films(items, year, genre)


def _listing(kind: str, path: Path, separator: str, width: int) -> tuple[Ids, pd.DataFrame]:
    rows = fields(path, separator, width, text=(1, 2, 3))
    return Ids.numbered(kind, path, checked(path, rows, {0: ID})[0]), rows


def _title_year(titles: pd.Series[str]) -> pd.Series[str]:
    return titles.str.extract(r".*\((\d{4})\)", expand=False)


def _year(dates: pd.Series[str]) -> pd.Series[str]:
    return dates.str.extract(r"(\d{4})", expand=False)


def _age_bands(people: People) -> pd.Series[int]:
    """Put ages in 1M's bands. Its own ages are the bands' lower ends."""
    bands = pd.cut(pd.to_numeric(people.age, errors="coerce"), AGE_BANDS, right=False, labels=False)
    if (bad := bands.isna() & people.age.notna()).any():
        row = int(bad.argmax())
        raise InputError(f"{people.ids.locate(row)}: {people.age[row]!r} is not an age")
    return bands
