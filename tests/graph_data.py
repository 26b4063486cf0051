"""Small made-up data sets, written in the layouts of the public graph data sets."""

from itertools import product

import numpy as np

from opebench.datasets.graphs.movielens import GENRE_FLAGS

USERS, RATED_FILMS = range(1, 13), range(1, 11)
FILMS = [*RATED_FILMS, 14]
AGES = dict(zip(USERS, [7, 17, 18, 24, 25, 34, 35, 44, 45, 50, 55, 73], strict=True))
BANDS = dict(zip(USERS, [1, 1, 18, 18, 25, 25, 35, 35, 45, 50, 50, 56], strict=True))
RATINGS = [
    (user, film, 1 + (user * 3 + film) % 5, 880_000_000 + (user * 37 + film * 11) % 50)
    for user, film in product(USERS, RATED_FILMS)
    if (user + film) % 3
]


def genres(film):
    return sorted({GENRE_FLAGS[1 + film % 4], GENRE_FLAGS[4 + film % 3]})


def year(film):
    return 1990 + film % 3


def title(film):
    return f'"Amélie {film}: 2001 (1900) again'


def write(folder, files, separator, encoding="utf-8", seed=0):
    """Write rows in an order of their own. A first row with a colon in it is a header."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in files.items():
        head = int(":" in str(rows[0][0]))
        order = [*range(head), *(head + np.random.default_rng(seed).permutation(len(rows) - head))]
        lines = (separator.join(map(str, rows[row])) + "\n" for row in order)
        (folder / name).write_text("".join(lines), encoding)
    return folder


def _people(ages):
    return [(user, ages[user], "MF"[user % 2], f"job{user % 3}", 10_000 + user) for user in USERS]


def grouplens_100k(folder):
    films = [
        (
            *(film, f"{title(film)} ({year(film)})", "01-Jan-1997" if film > 1 else "", "", "url"),
            *(int(genre in genres(film)) for genre in GENRE_FLAGS),
        )
        for film in FILMS
    ]
    write(folder, {"u.user": _people(AGES), "u.item": films}, "|", "latin-1")
    return write(folder, {"u.data": RATINGS}, "\t")


def grouplens_1m(folder):
    files = {
        "ratings.dat": RATINGS,
        "users.dat": [(user, sex, age, *rest) for user, age, sex, *rest in _people(BANDS)],
        "movies.dat": [(f, f"{title(f)} ({year(f)})", "|".join(genres(f))) for f in FILMS],
    }
    return write(folder, files, "::", "latin-1")


def recbole(folder, genre="class", seed=1):
    def header(text):
        return tuple(name if ":" in name else f"{name}:token" for name in text.split())

    files = {
        "inter": [header("user_id item_id rating:float timestamp:float"), *RATINGS],
        "user": [header("user_id age gender occupation zip_code"), *_people(AGES)],
        "item": [
            header(f"item_id movie_title:token_seq release_year {genre}:token_seq price:float"),
            *((f, f"The film {f}", year(f), " ".join(genres(f)), f / 2) for f in FILMS),
        ],
    }
    return write(folder, {f"{folder.name}.{k}": rows for k, rows in files.items()}, "\t", seed=seed)


def _links(nodes, values, *weight):
    return [(node, 1 + node % values, *weight) for node in nodes]


def douban(folder, rebuilt=False):
    files = {f"book_{kind}.dat": _links(RATED_FILMS, 3) for kind in ("author", "publisher", "year")}
    files |= {"user_location.dat": _links(USERS, 2), "user_user.dat": _links(USERS, 12)}
    if rebuilt:
        files["user_book.liked.dat"] = [(u, b, int(stars >= 4)) for u, b, stars, _ in RATINGS]
    else:
        files |= {"user_book.dat": [r[:3] for r in RATINGS], "user_group.dat": _links(USERS, 4)}
    return write(folder, files, "\t")


def yelp(folder):
    files = {f"business_{kind}.dat": _links(RATED_FILMS, 3, 1) for kind in ("category", "city")}
    files |= {f"user_{kind}.dat": _links(USERS, 4, 1) for kind in ("compliment", "user")}
    return write(folder, files | {"user_business.dat": [r[:3] for r in RATINGS]}, "\t")
