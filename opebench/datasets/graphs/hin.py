"""Douban Book and Yelp, as Shi et al.'s collection of heterogeneous networks has them."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from opebench.core.errors import InputError
from opebench.datasets.downloads import Download
from opebench.datasets.graphs.graph import ITEM, USER
from opebench.datasets.graphs.rated_graph import Edges, Ids, Rated, RatedGraph, assemble
from opebench.datasets.published import ID, Bounds, numbers
from opebench.datasets.ratings import LIKED_RATING, STARS

COLLECTION = (
    "https://raw.githubusercontent.com/librahu/"
    "HIN-Datasets-for-Recommendation-and-Network-Embedding/cc05c484b628/"
)
DOUBAN = Download(
    "douban-book",
    COLLECTION + "Douban%20Book/",
    {
        "user_book.dat": None,
        "user_group.dat": None,
        "user_location.dat": "2a5ff82f2e75eaea2874055450670a90b542fbbafe216d579ba1a3f03c31223c",
        "user_user.dat": "01d4d2091c02c808b45ff63e3acab5f0fe0f21be7225298a0bb2708f402690c8",
        "book_author.dat": "2162db8dd2f7de7c07dd17f8c18b6814dc0eb248afa6ef069a01e3a2663e69ec",
        "book_publisher.dat": "30c1ebf12b7b07fd2fd82fb45291961e32aff59ea46017eb7581b8b73f45d4e6",
        "book_year.dat": "007dcf3effae41eb347c91e33ace1cd24517ea458caa8cc3c554eb95bdf8fe9f",
    },
)
YELP = Download(
    "yelp",
    COLLECTION + "Yelp/",
    {
        "user_business.dat": "d57853e95c3f49f0060f31ee9365ab3fffe1010999c76863c3cd9628b91e994d",
        "user_compliment.dat": "e7f5c15155bf0843e3bdf9fb4743bb3ebf76826b4108e9e194fd637e0bb05ed6",
        "user_user.dat": "d360f88f66b7ba9a1fd460b8c414dba1bec6489773283083a614a77925bcaaed",
        "business_category.dat": "d3c1499e406c0a842b3c08c478ffe7bf26a8758b630e0b056d0f4bcf18c01a5b",
        "business_city.dat": "09c009dfa16709aff52de4831b9cb30f45a16dcfce1db06858d54af6ef5f7d1e",
    },
)
REBUILT = "user_book.liked.dat"
KINDS = {"book": ITEM, "business": ITEM}


def read_douban(data_dir: Path | None) -> RatedGraph:
    """Read Douban Book from ``data_dir``, or download it."""
    folder = DOUBAN.folder(data_dir)
    path = DOUBAN.file(folder, "user_book.dat", REBUILT)
    sides = ["book_author", "book_publisher", "book_year", "user_location", "user_user"]
    notes = []
    if rebuilt := path.name == REBUILT:
        notes.append(
            f"The ratings are {REBUILT}, which was rebuilt from other public copies, "
            "and not the publisher's user_book.dat."
        )
    if grouped := any(folder.rglob("user_group.dat")):
        sides.append("user_group")
    else:
        notes.append(
            "The users' groups (user_group.dat) are missing, so friends stand in for them."
        )
    patterns = [
        "item-{author & publisher}-item",
        "item-{publisher & year}-item",
        "item-{user & author}-item",
        f"user-{{{'group' if grouped else '[friend]'} & location}}-user-item",
    ]
    rated = _ratings(path, (0, 1), 1) if rebuilt else _ratings(path, STARS, LIKED_RATING)
    relations = _sides(DOUBAN, folder, sides)
    return assemble(rated, relations, rated[:2], patterns, notes, f": {path.name} does not have it")


def read_yelp(data_dir: Path | None) -> RatedGraph:
    """Read Yelp from ``data_dir``, or download it."""
    folder = YELP.folder(data_dir)
    path = YELP.file(folder, "user_business.dat")
    rated = _ratings(path, STARS, LIKED_RATING)
    sides = ["business_category", "business_city", "user_compliment", "user_user"]
    patterns = [
        "item-{category & city}-item",
        "item-{user & category}-item",
        "user-{[friend] & compliment}-user-item",
    ]
    relations = _sides(YELP, folder, sides)
    return assemble(rated, relations, rated[:2], patterns, (), f": {path.name} does not have it")


def _ratings(path: Path, scale: Bounds, least_liked: int) -> Rated:
    rows = numbers(path, {0: ID, 1: ID, 2: scale}, width=3)
    user, item = Ids.numbered(USER, path, rows[0]), Ids.numbered(ITEM, path, rows[1])
    return Rated(user, item, rows[2].to_numpy() >= least_liked)


def _sides(source: Download, folder: Path, stems: list[str]) -> Mapping[str, Edges]:
    """Read the side relations. Each file is named for the two node types that it joins."""
    relations = {}
    for stem in stems:
        path = source.file(folder, f"{stem}.dat")
        rows = numbers(path, ID) if path.stat().st_size else pd.DataFrame(columns=[0, 1])
        if rows.shape[1] not in (2, 3):  # Yelp's have a weight, which is always 1
            raise InputError(f"{path} has {rows.shape[1]} numbers a line, but needs 2")
        start, end = (KINDS.get(word, word) for word in stem.split("_"))
        ends = Ids.numbered(start, path, rows[0]), Ids.numbered(end, path, rows[1])
        relations["friend" if start == end else end] = ends
    return relations
