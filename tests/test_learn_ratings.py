"""Coat, Yahoo and KuaiRec: their files and their protocol."""

import hashlib
import http.server
import os
import shutil
import threading
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from learning_data import QUICK, write_coat, write_kuairec, write_yahoo

import opebench as ob
from opebench.datasets import ratings
from opebench.experiments.cells import expand
from opebench.experiments.learn import with_training
from opebench.experiments.learn_scenario import draw_trial

SMALL = {"validation": 20, "k": 5, **QUICK}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    for write in (write_coat, write_yahoo, write_kuairec):
        write(folder)
    return folder


def posed(data, scenario="coat", trial=0, **settings):
    [cell] = expand(with_training, [{"scenario": scenario, **settings}])
    world = cell.settings.world(data)
    return world, draw_trial(cell, world, 0, trial)[0]


@pytest.mark.parametrize("scenario", ["coat", "yahoo", "kuairec"])
def test_each_layout_is_learned_end_to_end(data, scenario, tmp_path):
    more = {**SMALL, "rounds": 10, "lr": 0.05, "decay": 10, "budget": 1}
    result = ob.learn(
        "random,popularity,uips,best", scenario, 1, data_dir=data, out=tmp_path, **more
    )
    ndcg = result.table.query("metric == 'ndcg@5'").set_index("learner")["mean"]
    assert min(ndcg["uips"], ndcg["best"]) > max(ndcg["random"], ndcg["popularity"]) + 0.1, ndcg

    policy = result.policy("best")
    users = pd.DataFrame({"user": [2, 4, 3, 99_999]}).reindex(columns=policy.schema.columns)
    camps = policy.recommend(users, 3)[:3] % 2
    assert (camps == [[0], [0], [1]]).all(), "each camp gets its own items, by their ids"


def test_changing_the_test_labels_changes_no_trained_policy(data, tmp_path):
    _, problem = posed(data, validation=20)
    write_coat(tmp_path)
    stars = np.loadtxt(tmp_path / "coat" / "test.ascii")
    scored = problem.score.inputs.user
    stars[scored] = np.where(stars[scored] > 0, 6 - stars[scored], 0)
    np.savetxt(tmp_path / "coat" / "test.ascii", stars, "%d")

    learners = ["popularity", "ce", "uips", "poxm", "dr", "best"]
    runs = [
        ob.learn(learners, "coat", 1, data_dir=folder, out=tmp_path / out, **SMALL)
        for folder, out in [(data, "before"), (tmp_path, "after")]
    ]
    for name in learners:
        before, after = (run.folder / "policies" / name / "weights.safetensors" for run in runs)
        assert before.read_bytes() == after.read_bytes()
    assert (runs[0].table["mean"] != runs[1].table["mean"]).mean() > 0.9


def test_validation_users_are_redrawn_and_not_scored(data):
    scored = [set(posed(data, trial=trial)[1].score.inputs.user) for trial in (0, 1)]
    assert len(scored[0]) == len(scored[1]) == 90 - 50
    assert scored[0] != scored[1]
    assert len(posed(data, scored="all")[1].score.inputs) == 90
    with pytest.raises(ob.InputError, match="leaves none of the 90"):
        posed(data, validation=90)


def test_overlap_is_dropped_from_training_unless_it_is_kept(data):
    train, test = (np.loadtxt(data / "coat" / f"{part}.ascii") > 0 for part in ("train", "test"))
    log = posed(data)[0].log
    assert not test[log.context_index, log.action].any()
    assert log.n == (train & ~test).sum() < train.sum() == posed(data, overlap="keep")[0].log.n


def test_the_user_filter_keeps_those_with_positives_in_both_sets(data):
    world, _ = posed(data, "yahoo", users="liked")
    assert world.gains.any(axis=1).all()
    assert set(world.log.context_index[world.log.reward > 0]) == set(world.tested)


def test_kuairec_ranks_every_small_video_and_remembers_the_latest_likes(data):
    world, _ = posed(data, "kuairec", overlap="keep", validation=5)
    big, small = (pd.read_csv(next(data.rglob(f"{x}_matrix.csv"))) for x in ("big", "small"))
    assert world.candidates.shape == (50, 30)
    assert world.gains.sum() == (small["watch_ratio"] >= 0.7).sum()
    liked = big.query("user_id == 7 and watch_ratio >= 0.7").sort_values("timestamp")["video_id"]
    history = world.space.history[7]
    assert history[history < 60].tolist() == liked.tolist()[::-1][:20]


def test_a_learner_that_needs_true_propensities_is_refused_before_training(data, tmp_path):
    with pytest.raises(ob.InputError, match="ips cannot run on coat: it needs logged propensities"):
        ob.learn("ce,ips", "coat", data_dir=data, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("scenario", "file", "text", "message"),
    [
        ("coat", "train.ascii", "0 1\n0 x\n", "row 2, column 2: expected a whole number"),
        ("coat", "train.ascii", "0 1\n0 7\n", "from 0 to 5, but found '7'"),
        ("coat", "test.ascii", "0 1\n0\n", "found nothing"),
        ("coat", "test.ascii", "0 1\n", "disagree"),
        ("coat", "test.ascii", "", "cannot read"),
        ("coat", "item_features.ascii", None, "is missing"),
        ("yahoo", "*train.txt", "1\t2\n", "2 numbers a line"),
        ("yahoo", "*test.txt", "1\t2\t0\n", "from 1 to 5"),
        ("yahoo", "*test.txt", None, "Webscope"),
        ("kuairec", "small_matrix.csv", "user_id,video_id,timestamp\n1,2,3\n", "watch_ratio"),
        ("kuairec", "big_matrix.csv", "user_id,video_id,timestamp,watch_ratio\n", "no rows"),
        ("kuairec", "item_categories.csv", "video_id,feat\nx,[1]\n", "item_categories.csv"),
    ],
)
def test_a_malformed_file_is_named(data, tmp_path, scenario, file, text, message):
    shutil.copytree(data / scenario, tmp_path / scenario)
    path = next(tmp_path.rglob(file))
    path.unlink() if text is None else path.write_text(text)
    with pytest.raises(ob.InputError, match=message):
        posed(tmp_path, scenario)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.text('0123 \t\r\n-.e"x', max_size=30))
def test_any_text_is_read_as_ratings_or_refused(tmp_path_factory, text):
    folder = tmp_path_factory.mktemp("yahoo")
    (folder / ratings.YAHOO_FILE.format("train")).write_text(f"1\t1\t5\n{text}")
    (folder / ratings.YAHOO_FILE.format("test")).write_text("1\t2\t1\n")
    try:
        train = ratings.read_yahoo(folder).train
    except ob.InputError:
        return
    assert train.liked.tolist() == [True] + [False] * (len(train.liked) - 1)
    assert len(train.liked) == 1 + len(text.split()) // 3


def test_an_archive_is_downloaded_checked_and_unpacked(data, tmp_path, monkeypatch):
    monkeypatch.setattr("pooch.os_cache", lambda _: tmp_path / "cache")
    archive = Path(shutil.make_archive(str(tmp_path / "coat"), "zip", data, "coat"))
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        local = replace(ratings.COAT, url=f"http://127.0.0.1:{server.server_port}/")
        with pytest.raises(ob.InputError, match="checksum is wrong"):
            local.folder(None)
        checksums = {"coat.zip": hashlib.sha256(archive.read_bytes()).hexdigest()}
        folder = replace(local, checksums=checksums).folder(None)
        server.shutdown()
    assert len(ratings.read_coat(folder).train.user) == 90 * 12


@pytest.mark.skipif(
    not Path(os.environ.get("OPEBENCH_DATA", ""), "coat").is_dir(), reason="needs Coat"
)
def test_real_coat_has_its_known_sizes():
    folder = Path(os.environ["OPEBENCH_DATA"])
    kept, dropped = (posed(folder, overlap=overlap)[0] for overlap in ("keep", "drop"))
    assert (kept.log.n, dropped.log.n) == (6960, 6960 - 366)
    assert kept.candidates.shape == (290, 16)
    assert (~kept.gains.any(axis=1)).sum() == 53
