"""Public data sets' files, under the names and in the spellings that users have them in."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from opebench import __version__
from opebench.datasets.classification import read_multilabel
from opebench.datasets.downloads import Download
from opebench.datasets.published import ID, numbers
from opebench.synthetic.scenarios import classification


@pytest.mark.parametrize(
    ("train", "test", "labels"),
    [
        ("1 3", "2", [[1, 0, 0], [0, 0, 1], [0, 1, 0]]),
        ("1 2", "0", [[0, 1, 0], [0, 0, 1], [1, 0, 0]]),
        ("+1 -1", "0", [[0, 0, 1], [1, 0, 0], [0, 1, 0]]),
        ("2 4", "4", [[1, 0], [0, 1], [0, 1]]),
        ("1,3 1", "3", [[1, 0, 1], [1, 0, 0], [0, 0, 1]]),
    ],
)
def test_libsvm_classes_gain_no_action(tmp_path, train, test, labels):
    for name, classes in (("train", train), ("test", test)):
        (tmp_path / name).write_text("".join(f"{each} 1:0.5\n" for each in classes.split()))
    found = read_multilabel(tmp_path / "train", tmp_path / "test")
    assert found.labels.toarray().tolist() == labels


def test_a_first_line_fixes_the_labels(tmp_path):
    (tmp_path / "own.txt").write_text("2 1 4\n1 0:1\n2 0:2\n")
    found = read_multilabel(tmp_path / "own.txt")
    assert found.labels.toarray().tolist() == [[0, 1, 0, 0], [0, 0, 1, 0]]


@pytest.mark.parametrize("name", ["{}.txt", "wiki10_{}.txt", "Wiki10/wiki10_{}.txt"])
def test_wiki10_under_the_extreme_classification_names(tmp_path, monkeypatch, name):
    for part, rows in (("train", 2), ("test", 1)):
        path = tmp_path / "wiki10" / name.format(part)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{rows} 1 2\n" + "0,1 0:1\n" * rows)
    monkeypatch.setattr(classification, "labelled_world", lambda documents: documents)
    documents = classification.Wiki10().world(tmp_path)
    assert (documents.n_train, documents.labels.shape) == (2, (3, 2))


def test_any_space_separates_published_numbers(tmp_path):
    (tmp_path / "ratings.dat").write_text("1\xa02\t3\n4 \u202f5  6\n", encoding="utf-8")
    assert numbers(tmp_path / "ratings.dat", ID).to_numpy().tolist() == [[1, 2, 3], [4, 5, 6]]


def test_a_download_says_what_it_is(tmp_path, monkeypatch):
    class Echo(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(self.headers["User-Agent"].encode())

    monkeypatch.setattr("pooch.os_cache", lambda _: tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        download = Download("echo", f"http://127.0.0.1:{server.server_port}/", {"agent": None})
        assert (download.folder(None) / "agent").read_text() == f"opebench/{__version__}"
