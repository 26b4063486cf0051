import bz2
import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from problems import needs_data

import opebench as ob
from opebench.datasets.classification import read_multilabel
from opebench.datasets.downloads import Download, data_folder
from opebench.synthetic import SCENARIOS
from opebench.synthetic.scenarios.classification import Scene


def documents(n=90, seed=0):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(n, 5)).round(3)
    return features, features[:, :3] + rng.normal(size=(n, 3)) > 0.3


def libsvm(features, labels, header=False):
    lines = [
        ",".join(map(str, np.flatnonzero(y)))
        + "".join(f" {k + (not header)}:{v}" for k, v in enumerate(x) if v or k == 0)
        for x, y in zip(features, labels, strict=True)
    ]
    first = [f"{len(labels)} {features.shape[1]} {labels.shape[1]}"] * header
    return "\n".join([*first, *lines, ""])


def arff(features, labels, sparse=False, relation="notes"):
    head = [f"@relation {relation}"]
    head += [f"@attribute x{k} numeric" for k in range(features.shape[1])]
    head += [f"@attribute y{k} {{0,1}}" for k in range(labels.shape[1])]
    rows = [
        [*map(str, x), *(str(int(v)) for v in y)] for x, y in zip(features, labels, strict=True)
    ]
    if sparse:
        rows = [[f"{k} {v}" for k, v in enumerate(row) if float(v)] for row in rows]
    lines = [("{%s}" if sparse else "%s") % ",".join(row) for row in rows]
    return "\n".join([*head, "@data", *lines, ""])


def mulan_xml(count):
    names = "".join(f'<label name="y{k}"></label>' for k in range(count))
    return f'<labels xmlns="http://mulan.sourceforge.net/labels">{names}</labels>'


@pytest.mark.parametrize(
    ("scenario", "settings"),
    [
        ("digits", {"tau": [0.5, 2]}),
        ("synthetic", {"reward": ["linear", "nonlinear"], "contexts": 5000}),
        ("synthetic", {"noise": 1, "logging": "eps-greedy", "actions": 30, "contexts": 500}),
        pytest.param("scene", {}, marks=needs_data),
        pytest.param("bibtex", {"tau": 2}, marks=needs_data),
        pytest.param("delicious", {"tau": 2, "n": 1000}, marks=needs_data),
    ],
)
def test_ips_is_unbiased(scenario, settings):
    settings = {"tau": 1, "n": 2000, "target": ["eps-greedy", "model-softmax"]} | settings
    table = ob.run("ips", scenario, 60, settings=settings, jobs=1).table
    assert (table["bias"].abs() < 4 * np.sqrt(table["variance"] / 60)).all()


def test_the_posters_target_has_its_known_value():
    truth = ob.run("ips", trials=1, tau=1, jobs=1).table["truth"].item()
    assert truth == pytest.approx(0.95 + 0.05 / 10)


def test_targets_range_from_high_to_low():
    names = ["eps-greedy", "model-greedy", "model-softmax", "uniform", "runner-up"]
    truth = ob.run("ips", trials=1, tau=1, target=names, jobs=1).table["truth"]
    assert truth.is_monotonic_decreasing
    assert truth[2] == pytest.approx(0.6, abs=0.15)


def test_each_trial_draws_fresh_noise():
    settings = SCENARIOS["synthetic"](contexts=500, n=500, tau=100)
    world = settings.world(None)
    first, second = (settings.sample(world, 0, trial) for trial in (0, 1))
    assert np.array_equal(first.log.context, second.log.context)
    assert (first.action == second.action).mean() < 0.2


def test_deficient_support_biases_ips_and_not_mips():
    settings = {"actions": 60, "unsupported": 0.3, "direct": 0, "target": "uniform", "tau": 3}
    table = ob.run(
        "ips,mips",
        "synthetic",
        10,
        settings=settings,
        n=3000,
        contexts=3000,
        propensities="logged",
        jobs=1,
    ).table
    assert table["bias"][0] < -0.1
    assert abs(table["bias"][1]) < 0.02


@given(
    arrays(float, (6, 4), elements=st.sampled_from([0, 0, 1, -2.5, 1e-3])).filter(np.any),
    arrays(bool, (6, 3)).filter(lambda labels: labels[:, -1].any()),
    st.sampled_from(["libsvm", "extreme", "dense", "sparse"]),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_formats_round_trip(tmp_path_factory, features, labels, form, newline, encoding):
    labels[0] |= form == "libsvm"  # With no first line, a label is known only by occurring.
    is_arff = form in ("dense", "sparse")
    path = tmp_path_factory.mktemp("data") / ("own.arff" if is_arff else "own.txt")
    text = (
        arff(features, labels, form == "sparse")
        if is_arff
        else libsvm(features, labels, form == "extreme")
    )
    path.write_text(text, encoding, newline=newline)
    found = read_multilabel(path, n_labels=3)
    read = found.features.toarray()
    assert np.array_equal(found.labels.toarray(), labels)
    assert read[:, read.any(axis=0)] == pytest.approx(features[:, features.any(axis=0)])


def test_arff_labels_by_xml_by_meka_and_by_count(tmp_path):
    features, labels = documents()
    (tmp_path / "a-train.arff").write_text(arff(features, labels))
    with pytest.raises(ob.InputError, match=r"Put a\.xml beside it, or set labels=N"):
        read_multilabel(tmp_path / "a-train.arff")
    (tmp_path / "a.xml").write_text(mulan_xml(3))
    (tmp_path / "b.arff").write_text(arff(features, labels, relation="'b: -C -3'"))
    for name in ("a-train.arff", "b.arff"):
        assert np.array_equal(read_multilabel(tmp_path / name).labels.toarray(), labels)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("own.txt", "", "no rows"),
        ("own.txt", "a,b\n1,2\n", "as LIBSVM"),
        ("own.txt", "3 2 2\n0 0:1\n", "announces 3 rows, but 1 follow"),
        ("own.txt", "1 2 2\n7 0:1\n", "the label 7"),
        ("own.txt", "0,1 0:nan\n", "not finite"),
        ("own.arff", "@relation x\n@attribute a numeric\n@data\n1,2,3\n", "as ARFF"),
        ("own.txt.bz2", "not compressed", "cannot read"),
        ("absent.txt", None, "No such file"),
    ],
)
def test_a_bad_file_names_the_cause(opebench, tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_text(content)
    done = opebench("run", "--scenario", "multilabel", "--set", f"path={tmp_path / name}")
    assert (done.code, done.out) == (2, "")
    assert message in done.err
    assert name in done.err


@pytest.mark.parametrize("layout", ["libsvm", "extreme"])
def test_wiki10_in_both_of_its_layouts(tmp_path, layout):
    (folder := tmp_path / "wiki10").mkdir()
    for seed, part in enumerate(["train", "test"]):
        text = libsvm(*documents(seed=seed), header=layout == "extreme")
        if layout == "extreme":
            (folder / f"{part}.txt").write_text(text)
        else:
            (folder / f"wiki10_31k_tfidf_{part}.svm.bz2").write_bytes(bz2.compress(text.encode()))
    table = ob.run("ips", "wiki10", 40, tau=1, target="uniform", data_dir=tmp_path, jobs=1).table
    assert table["truth"].item() == pytest.approx(documents(seed=1)[1].mean())
    assert abs(table["bias"].item()) < 4 * np.sqrt(table["variance"].item() / 40)


@needs_data
@pytest.mark.parametrize(
    ("name", "shape"), [("bibtex", (4880, 7395, 1836, 159)), ("scene", (1211, 2407, 294, 6))]
)
def test_real_files_have_their_published_shapes_and_checksums(name, shape):
    folder, download = data_folder(None) / name, SCENARIOS[name].download
    found = read_multilabel(folder / f"{name}-train.arff", folder / f"{name}-test.arff")
    assert (found.n_train, *found.features.shape, found.labels.shape[1]) == shape
    for file, checksum in download.checksums.items():
        assert hashlib.sha256((folder / file).read_bytes()).hexdigest() == checksum


@pytest.fixture
def publisher(tmp_path, monkeypatch):
    """A server on this machine that stands in for Scene's publisher."""
    (served := tmp_path / "served").mkdir()
    files = {
        "scene-train.arff": arff(*documents()),
        "scene-test.arff": arff(*documents(seed=1)),
        "scene.xml": mulan_xml(3),
    }
    for name, text in files.items():
        (served / name).write_text(text)
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served))
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    checksums = {name: hashlib.sha256(text.encode()).hexdigest() for name, text in files.items()}
    url = f"http://127.0.0.1:{server.server_port}/"
    monkeypatch.setattr(Scene, "download", Download("scene", url, checksums))
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache")
    monkeypatch.delenv("OPEBENCH_DATA", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield served
    server.shutdown()
    server.server_close()


SCENE = ["run", "--scenario", "scene", "--estimators", "ips", "--trials", "2", "--jobs", "1"]


def test_a_download_is_made_once(opebench, publisher):
    first = opebench(*SCENE)
    for file in publisher.iterdir():
        file.unlink()
    second = opebench(*SCENE)
    assert (first.code, second.code) == (0, 0)
    assert first.out == second.out


@pytest.mark.parametrize(("content", "cause"), [(None, "404"), ("changed", "checksum")])
def test_a_failed_download_names_the_remedy(opebench, publisher, content, cause):
    file = publisher / "scene-test.arff"
    file.unlink() if content is None else file.write_text(content)
    done = opebench(*SCENE)
    assert done.code == 2
    assert cause in done.err
    assert "--data-dir" in done.err
    assert not list((publisher.parent / "cache").rglob("scene-test.arff"))


def test_a_data_folder_without_the_files(opebench, tmp_path):
    done = opebench(*SCENE, "--data-dir", tmp_path)
    assert done.code == 2
    assert "scene-train.arff is missing" in done.err


PLUGIN = """
import numpy as np
from opebench.synthetic import Simulated
from opebench.synthetic import World
from opebench.synthetic import scenario

@scenario("coins")
class Coins(Simulated):
    chance: float = 0.5

    def world(self, data_dir):
        table, ids = np.full((20, 3), self.chance), np.arange(20)
        tables = dict.fromkeys(["reward", "logging_scores", "model_scores"], table.__getitem__)
        given = dict(tables, context=ids[:, None], n_actions=3, train=ids, test=ids, rows=50)
        return World(**given)
"""


def test_a_plain_class_is_a_scenario_with_settings(scratch_registry):
    exec(PLUGIN, {"__name__": "__main__"})
    result = ob.run("ips", "coins", trials=1, tau=1, chance=[0.25, 1], jobs=1)
    assert list(result.table["truth"]) == pytest.approx([0.25, 1])


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("= 0.5", "= 5", "must be a probability"),
        ("n_actions=3", "n_actions=2", r"2 actions, but gives shape \(1, 3\)"),
        ("table.__getitem__", "table", "must be a function"),
        ("train=ids", "train=ids > 9", "train must be an array of indices"),
        ("test=ids", "test=ids + 1", "test must be an array of indices"),
        ("Coins(Simulated)", "Coins", "extends Simulated"),
        ("def world", "def build", "must define world"),
        ('@scenario("coins")', "@scenario", "give the scenario a name"),
    ],
)
def test_a_slip_in_a_scenario_is_named(right, wrong, message, scratch_registry):
    run = 'import opebench; opebench.run("ips", "coins", trials=1, jobs=1)'
    with pytest.raises(ob.InputError, match=message):
        exec(PLUGIN.replace(right, wrong) + run, {"__name__": "__main__"})
