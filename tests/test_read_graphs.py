"""The readers of ratings with side information."""

import gzip
import hashlib
import http.server
import os
import shutil
import threading
from dataclasses import replace
from functools import partial
from pathlib import Path

import duckdb
import graph_data as made
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opebench.core.errors import InputError
from opebench.datasets.graphs import hin, movielens
from opebench.datasets.graphs.atomic import read_atomic
from opebench.datasets.graphs.edge_lists import read_edge_lists

LIKED = {(str(user), str(film)): stars >= 4 for user, film, stars, _ in made.RATINGS}
OWN = {
    "ratings.csv": "user,item,rating\nann,007,4.5\nann,7,2\nNA,7,4\nzoë,10,3.5\n",
    "genres.csv": "item,genre\n007,Action\n7,Action\n7,Drama\n10,Drama\n",
    "friends.csv": "user,user\nann,NA\nzoë,ann\n",
}


def liked(found):
    user, item, flags = found.ratings
    pairs = zip(found.users[user], found.items[item], strict=True)
    return dict(zip(pairs, flags.tolist(), strict=True))


def contents(found):
    graph = found.graph
    edges = {name: (*each[:2], each.edges.tolist()) for name, each in graph.relations.items()}
    ids = list(found.users), list(found.items)
    return ids, list(liked(found).items()), graph.sizes, edges, list(graph.patterns)


def groups(found, relation):
    """The sets of users or items that share a value."""
    start, _, (nodes, values) = found.graph.relations[relation]
    ids = found.users if start == "user" else found.items
    return {frozenset(ids[nodes[values == value]]) for value in set(values)}


def sharing(nodes, values):
    known = {value for node in nodes for value in values(node)}
    return {frozenset(str(node) for node in nodes if value in values(node)) for value in known}


@pytest.fixture
def own(tmp_path_factory):
    """Read the folder OWN, with some files replaced or added. None removes one."""

    def read(changes=(), threshold=4):
        folder = tmp_path_factory.mktemp("own")
        for name, text in (OWN | dict(changes)).items():
            if text is not None:
                (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return read_edge_lists(folder, threshold)

    return read


@pytest.mark.parametrize(
    ("name", "read", "write", "genre"),
    [
        ("ml-100k", movielens.read_ml100k, made.grouplens_100k, "class"),
        ("ml-1m", movielens.read_ml1m, made.grouplens_1m, "genre"),
    ],
)
def test_both_movielens_layouts_give_one_graph(tmp_path, name, read, write, genre):
    write(tmp_path / "grouplens" / name)
    made.recbole(tmp_path / "recbole" / name, genre)
    found = read(tmp_path / "grouplens")
    assert contents(found) == contents(read(tmp_path / "recbole"))
    assert liked(found) == LIKED
    assert list(found.items) == list(map(str, made.FILMS))
    assert groups(found, "genre") == sharing(made.FILMS, made.genres)
    assert groups(found, "year") == sharing(made.FILMS, lambda film: [made.year(film)])
    assert groups(found, "age") == sharing(made.USERS, lambda user: [made.BANDS[user]])
    assert (found.graph.sizes["gender"], found.graph.sizes["occupation"]) == (2, 3)
    times = {(str(user), str(film)): time for user, film, _, time in made.RATINGS}
    assert [times[pair] for pair in liked(found)] == sorted(times.values())


def test_douban_says_what_stands_in_for_the_publishers_files(tmp_path):
    folder = made.douban(tmp_path / "douban-book", rebuilt=True)
    rebuilt = hin.read_douban(tmp_path)
    made.douban(folder)
    (folder / "book_year.dat").write_text("")
    whole = hin.read_douban(tmp_path)
    assert liked(whole) == liked(rebuilt) == LIKED
    assert (whole.notes, whole.graph.sizes["year"]) == ((), 0)
    assert "rebuilt" in rebuilt.notes[0]
    assert "user_group.dat" in rebuilt.notes[1]
    assert whole.graph.patterns[-1] == "user-{group & location}-user-item"
    assert rebuilt.graph.patterns[-1] == "user-{[friend] & location}-user-item"


PUBLISHED = {
    "douban-book": (made.douban, hin.read_douban),
    "yelp": (made.yelp, hin.read_yelp),
    "ml-100k": (made.grouplens_100k, movielens.read_ml100k),
    "ml-1m": (made.grouplens_1m, movielens.read_ml1m),
}


@pytest.mark.parametrize(
    ("name", "file", "line", "message"),
    [
        ("douban-book", "user_book.dat", "1\t2\t6", r"row 81, column 3: .* 1 to 5, but found '6'"),
        ("douban-book", "book_author.dat", "99\t1", "row 11: the item '99' is unknown"),
        ("douban-book", "book_year.dat", "1\tx", "row 11, column 2: .* found 'x'"),
        ("yelp", "user_user.dat", "1\t99\t1", "row 13: the user '99' is unknown"),
        ("ml-100k", "u.data", "1\t12\t3\t0", "row 81: the item '12' is unknown"),
        ("ml-100k", "u.user", "13|old|F|job|1", "row 13: 'old' is not an age"),
        ("ml-1m", "movies.dat", "15::Cut sho", "line 12: expected 3 fields .* found 2"),
        ("ml-1m", "ratings.dat", "1::2::3::noon", "row 81, column 4: .* found 'noon'"),
    ],
)
def test_a_bad_published_file_names_the_place(tmp_path, name, file, line, message):
    write, read = PUBLISHED[name]
    path = write(tmp_path / name) / file
    path.write_bytes(path.read_bytes() + line.encode())
    with pytest.raises(InputError, match=f"{file}, {message}"):
        read(tmp_path)
    path.unlink()
    with pytest.raises(InputError, match=f"{file} is missing"):
        read(tmp_path)


def test_downloads_give_what_the_files_do(tmp_path, monkeypatch):
    monkeypatch.setattr("pooch.os_cache", lambda _: tmp_path / "cache")
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    sources = [(hin, "DOUBAN"), (hin, "YELP"), (movielens, "ML_100K"), (movielens, "ML_1M")]
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        for module, constant in sources:
            source = getattr(module, constant)
            write, read = PUBLISHED[source.name]
            folder = write(tmp_path / source.name)
            archive = shutil.make_archive(str(folder), "zip", tmp_path, source.name)
            shutil.move(archive, folder)
            checksums = {
                file: known and hashlib.sha256((folder / file).read_bytes()).hexdigest()
                for file, known in source.checksums.items()
            }
            local = replace(source, url=f"http://127.0.0.1:{server.server_port}/{source.name}/")
            monkeypatch.setattr(module, constant, local)
            with pytest.raises(InputError, match="checksum is wrong"):
                read(None)
            monkeypatch.setattr(module, constant, replace(local, checksums=checksums))
            assert contents(read(None)) == contents(read(tmp_path))
            assert liked(read(None)) == LIKED
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "ratings", "sizes"),
    [
        ("douban-book", 792_062, {"user": 13_024, "item": 22_347, "author": 10_805, "year": 64}),
        ("yelp", 198_397, {"user": 16_239, "item": 14_284, "category": 511, "city": 47}),
        ("ml-100k", 100_000, {"user": 943, "item": 1682, "genre": 19, "age": 7, "occupation": 21}),
        ("ml-1m", 1_000_209, {"user": 6040, "item": 3883, "genre": 18, "year": 81}),
    ],
)
def test_real_data_has_its_published_sizes(name, ratings, sizes):
    folder = os.environ.get("OPEBENCH_DATA")
    if not folder or not Path(folder, name).is_dir():
        pytest.skip(f"needs {name}")
    found = PUBLISHED[name][1](Path(folder))
    assert len(found.ratings.liked) == ratings
    assert sizes.items() <= found.graph.sizes.items()


def test_atomic_fields_that_join_nodes_become_types(tmp_path):
    found = read_atomic(made.recbole(tmp_path / "shop"), 4)
    assert liked(found) == LIKED
    assert groups(found, "class") == sharing(made.FILMS, made.genres)
    assert {*found.graph.sizes} == {"user", "item", "class", "release_year", "gender", "occupation"}
    assert "movie_title, age, zip_code" in found.notes[0]
    assert "price" in found.notes[1]
    assert list(found.graph.patterns) == [
        "item-{class & release_year}-item",
        "item-{user & class}-item",
        "user-{occupation & gender}-user-item",
    ]
    shuffled = made.recbole(tmp_path / "other", seed=2) / "other.inter"
    assert contents(read_atomic(shuffled, 4)) == contents(found)


def test_a_knowledge_graph_adds_its_largest_relations(tmp_path):
    folder = made.recbole(tmp_path / "shop")
    facts = [(f"e{f}", f"film.r{r}", f"t{f % 2}") for r in range(8) for f in range(1, 5 + r)]
    files = {
        "shop.kg": [("head_id:token", "relation_id:token", "tail_id:token"), *facts],
        "shop.link": [("item_id:token", "entity_id:token"), *((f, f"e{f}") for f in range(20))],
    }
    found = read_atomic(made.write(folder, files, "\t"), 4)
    assert {f"r{r}" for r in range(8)} & {*found.graph.sizes} == {f"r{r}" for r in range(2, 8)}
    assert groups(found, "r2") == {frozenset("135"), frozenset("246")}
    assert len(found.items) == len(made.FILMS)
    assert len(found.graph.patterns) == 4


def test_atomic_ids_may_have_other_names_and_fields_may_clash(tmp_path):
    inter = [("business_id:token", "user_id:token", "label:float"), ("a", "u", 1), ("b", "v", 0)]
    made.write(tmp_path, {"x.inter": inter}, "\t")
    assert list(read_atomic(tmp_path, 4).graph.patterns) == ["item-user-item"]
    files = {
        "x.item": [("business_id:token", "City:token"), *zip("abcd", "ppqq", strict=True)],
        "x.user": [("user_id:token", "city:token"), *zip("uvwx", "pqpq", strict=True)],
    }
    found = read_atomic(made.write(tmp_path, files, "\t"), 4)
    assert liked(found) == {("u", "a"): True, ("v", "b"): False}
    assert found.graph.sizes == {"user": 4, "item": 4, "city": 2, "user_city": 2}


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("shop.inter", "user_id:token\titem_id:token\n1\t2", "no rating or label field"),
        ("shop.inter", "user_id:token\titem_id:token\trating:float\n1\t2\tx", "line 2 .* 'x'"),
        ("shop.item", "item_id:token\tgenre\n1\ta", "column 2: 'genre' is not a header"),
        ("shop.item", "id:token\tgenre:token\n1\ta", "no field item_id"),
        ("shop.user", "user_id:token\titem_id:token_seq\n1\t1 2", "joins users and items"),
    ],
)
def test_a_bad_atomic_file_names_the_cause(tmp_path, file, text, message):
    (made.recbole(tmp_path / "shop") / file).write_text(text)
    with pytest.raises(InputError, match=f"{file}.*{message}"):
        read_atomic(tmp_path / "shop", 4)


@pytest.mark.parametrize("read", [read_atomic, read_edge_lists])
@pytest.mark.parametrize("name", ["", "absent", "notes.txt"])
def test_a_wrong_path_is_named(tmp_path, read, name):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(InputError, match=tmp_path.name):
        read(tmp_path / name, 4)


def test_edge_lists_keep_ids_as_text(own):
    found = own()
    assert (list(found.users), list(found.items)) == (["NA", "ann", "zoë"], ["7", "10", "007"])
    assert {pair for pair, flag in liked(found).items() if flag} == {("ann", "007"), ("NA", "7")}
    assert groups(found, "genres") == {frozenset(["007", "7"]), frozenset(["7", "10"])}
    assert found.graph.patterns[-1] == "user-{[friends]}-user-item"
    assert found.notes == ()


def reordered(text):
    header, *rows = text.splitlines()
    return "\n".join([header, *rows[::-1]])


@pytest.mark.parametrize(
    "save",
    [
        reordered,
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n"),
        lambda text: "Exported on Monday\n\n" + text.replace(",", "\t"),
        lambda text: text.replace("user", "User ID").replace("item", "itemId").replace("ge", "GE"),
        lambda text: "".join(f"{n or ''},{row}\n" for n, row in enumerate(text.splitlines())),
    ],
)
def test_edge_lists_as_people_save_them(own, save):
    assert contents(own({name: save(text) for name, text in OWN.items()})) == contents(own())


def test_edge_lists_may_be_gzipped_or_parquet(own, tmp_path):
    files = dict.fromkeys(OWN) | {"Genres.CSV.gz": gzip.compress(OWN["genres.csv"].encode())}
    for name in ("ratings", "friends"):
        (source := tmp_path / "table.csv").write_text(OWN[f"{name}.csv"], "utf-8")
        duckdb.read_csv(source, header=True, all_varchar=True).to_parquet(str(tmp_path / name))
        files[f"{name}.parquet"] = (tmp_path / name).read_bytes()
    assert contents(own(files)) == contents(own())


def test_nodes_and_relations_may_be_bare(own):
    files = {
        "users.csv": "user\nnew\n",
        "items.csv": "item,title,year\n7,Seven,1995\n8,Eight,1995\n9,Nine,\n10,Ten,1979\n",
        "tags.csv": "item,tag\n",
        "follows.csv": "user,user\n,\n",
        "notes.xlsx": "",
    }
    found = own(files)
    assert found.graph.sizes == {"user": 4, "item": 5, "genre": 2, "tag": 0, "year": 2}
    assert liked(found) == liked(own())
    assert [note.rpartition(" ")[2] for note in found.notes] == ["title.", "notes.xlsx."]
    assert all((found.graph.neighbours(each, 2) == -1).all() for each in found.graph.metagraphs)
    assert not any("tag" in text or "follows" in text for text in found.graph.patterns)
    assert own({"genres.csv": None, "friends.csv": None}).graph.patterns == ["item-user-item"]


def test_patterns_are_declared_or_name_their_relation(own):
    text = "# mine\n\nItem-genre-item  # by genre\nuser-user-item\n"
    assert own({"metagraphs.txt": text}).graph.patterns == ("Item-genre-item", "user-user-item")
    rival = own({"also liked as.csv": "genre,item\nDrama,7\nDrama,007\n"}).graph.patterns[0]
    assert rival == "item-{[genres]-genre-[genres] & [also_liked_as]-genre-[also_liked_as]}-item"


@pytest.mark.parametrize(
    ("changes", "note"),
    [
        ({"genres.csv": "weight,item,genre\n1,7,Drama\n"}, "genres.csv is one relation: weight"),
        ({"genres.csv": "item,genre\n7,Drama\n10,drama\n"}, "look alike"),
        ({"items.csv": "item,year\nb7,1995\n"}, "No item in items.csv has a rating"),
    ],
)
def test_what_may_be_a_slip_is_noted(own, changes, note):
    assert note in " ".join(own(changes).notes)


@pytest.mark.parametrize(
    "times",
    [
        ("30", "4", ""),
        ("2024-02-01", "2024-01-02 10:00", "2024-01-02T09:00Z"),
        ("2024/02/01", "2024/01/02", "2023/01/02"),
        ("01.02.2024", "13.01.2024", "02.01.2024"),
        ("2/1/2024", "1/13/2024", "1/2/2024"),
        ("1 Feb 2024", "13 Jan 2024", "2 Jan 2024"),
    ],
)
def test_a_repeated_pair_keeps_its_latest_rating(own, times):
    rows = ["a,1,5,{}", "a,1,1,{}", "b,1,1,{}"]
    files = dict.fromkeys(OWN)
    files["ratings.csv"] = "\n".join(["user,item,rating,time", *rows]).format(*times)
    assert list(liked(own(files)).items()) == [(("b", "1"), False), (("a", "1"), True)]


def test_without_times_a_repeated_pair_keeps_its_last_rating(own):
    found = own({"ratings.csv": OWN["ratings.csv"] + "ann,7,5\nann,007,1\n"})
    assert liked(found) == liked(own()) | {("ann", "7"): True, ("ann", "007"): False}
    assert "drops 2" in found.notes[0]


@pytest.mark.parametrize(
    ("high", "low", "threshold"), [("1", "0", 4), ("True", "false", 4), ("0.7", "0.69", 0.7)]
)
def test_thresholds(own, high, low, threshold):
    files = dict.fromkeys(OWN) | {"ratings.csv": f"user,item,rating\na,1,{high}\na,2,{low}\n"}
    assert own(files, threshold).ratings.liked.tolist() == [True, False]


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("genres.csv", "item,genre\n7,a\n\n07,b", "line 4 .*: the item '07' is unknown.*items.csv"),
        ("friends.csv", "user,user\nNA,\nann,Bob", "line 3 .*: the user 'Bob' is unknown"),
        ("genres.csv", "item,genre\n,a", "line 2 .*: the item is missing"),
        ("genres.csv", "item,genre\n7,a,b", "line 2: the header has 2 cells"),
        ("genres.csv", "7,Action\n10,Drama", "no column of users, of items"),
        ("genres.csv", "", "is empty"),
        ("cast.csv", "item,person,role\n7,a,b", "exactly two node types"),
        ("clicks.csv", "item,user\n7,ann", "joins users and items directly"),
        ("users.csv", "user,item\nann,7", "joins users and items directly"),
        ("likes.csv", "user,genre\nann,Drama", "cannot be named 'likes'"),
        ("genres.tsv", "item\tgenre", "have the same name"),
        ("metagraphs.txt", "item-genre-item\nitem-year-item", "line 2: .*unknown node type 'year'"),
        ("ratings.csv", "user,item\na,7", "no column 'rating'"),
        ("ratings.csv", "user,item,rating\n", "has no rows"),
        ("ratings.csv", "user,item,rating\na,7,5\na,8,good", "line 3 .* 'good' is not a number"),
        ("ratings.csv", "user,item,rating\na,7,3\na,8,1", "no item would be liked.*threshold="),
        ("ratings.csv", "user,item,rating\na,7,90\na,8,10", "every item would be.*threshold="),
        ("ratings.csv", "user,item,rating\na,7,1\na,8,1", "every rating is 1, so no threshold"),
        ("ratings.csv", "user,item,rating,date\na,7,5,noon\na,8,1,", "line 2 .* time 'noon'"),
        (
            "ratings.csv",
            "user,item,rating,date\na,7,5,1/2/2024\na,8,1,2/1/2024",
            "day or the month",
        ),
    ],
)
def test_a_bad_edge_list_names_the_file_and_the_cause(own, file, text, message):
    with pytest.raises(InputError, match=f"{file}.*{message}"):
        own({file: text})


@pytest.mark.parametrize("layout", ["yelp", "ml-100k", "ml-1m", "atomic", "edges"])
@settings(max_examples=12)
@given(st.integers(0, 9), st.integers(0, 80), st.integers(0, 400), st.binary(max_size=3))
def test_a_damaged_file_is_read_or_refused(tmp_path_factory, layout, which, place, cut, inserted):
    root = tmp_path_factory.mktemp("damaged")
    if layout in PUBLISHED:
        write, read = PUBLISHED[layout]
        folder, read = write(root / layout), partial(read, root)
    elif layout == "atomic":
        folder, read = made.recbole(root), partial(read_atomic, root, 4)
    else:
        folder, read = root, partial(read_edge_lists, root, 4)
        for name, text in OWN.items():
            (root / name).write_text(text, "utf-8")
    files = sorted(folder.iterdir())
    path = files[which % len(files)]
    content = path.read_bytes()
    path.write_bytes(content[:place] + inserted + content[place + cut :])
    try:
        found = read()
    except InputError:
        return
    assert found.graph.relations["likes"].edges.size == 0


@pytest.mark.parametrize("space", [" ", "   ", "\xa0"])
def test_atomic_files_with_spaces_between_the_columns(tmp_path, space):
    text = "user_id:token item_id:token rating:float\n1 7 5\n2 7 1\n"
    (tmp_path / "own.inter").write_text(text.replace(" ", space), encoding="utf-8")
    assert liked(read_atomic(tmp_path, 4)) == {("1", "7"): True, ("2", "7"): False}


@pytest.mark.parametrize("written", ["1011.0", "1011,00", "1,011", "1.011", "1\xa0011"])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_an_edge_list_that_a_spreadsheet_saved(own, written, encoding):
    clean = {
        "ratings.csv": "user,item,rating\nzoë,1011,4.5\nzoë,7,2\n",
        "genres.csv": "item,genre\n1011,Comédie noire\n7,Comédie noire\n",
        "friends.csv": None,
    }
    saved = f"Genres;\r\n;\r\nItem;Genre\r\n{written};Comédie\xa0noire\r\n7;Comédie noire\r\n;\r\n"
    assert contents(own(clean | {"genres.csv": saved.encode(encoding)})) == contents(own(clean))


def test_a_row_of_sums_is_no_user(own):
    with pytest.raises(InputError, match=r"line 6 .*'Total' looks like a row of sums"):
        own({"ratings.csv": OWN["ratings.csv"] + "Total,4,14\n"})


@pytest.mark.parametrize("space", [" ", "\xa0"])
def test_spaces_between_an_edge_lists_columns_are_read_or_named(own, space):
    spaced = {name: text.replace(",", space) for name, text in OWN.items()}
    assert liked(own({"ratings.csv": spaced["ratings.csv"]})) == liked(own({}))
    with pytest.raises(InputError, match=r"genres\.csv has spaces .* between its columns"):
        own({"genres.csv": spaced["genres.csv"]})
