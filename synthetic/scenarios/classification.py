"""Semi-synthetic scenarios: real documents whose labels are the actions that earn a reward.

This is the protocol of the UIPS paper, with one substitution. The paper learns its 64-dimensional
context together with the logging policy and stops that training early. Here the context is a
truncated SVD, and a fixed ridge penalty takes the place of early stopping.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, ClassVar

import joblib
import numpy as np
from annotated_types import Ge
from scipy import sparse
lazy from sklearn.datasets import load_digits
lazy from sklearn.preprocessing import maxabs_scale
lazy from sklearn.utils.extmath import randomized_svd

from opebench.core.blocks import Table
from opebench.core.errors import InputError
from opebench.datasets.classification import Documents, read_multilabel
from opebench.datasets.downloads import Download
from opebench.models.softmax import fit_softmax
from opebench.synthetic.scenario import Simulated, scenario
from opebench.synthetic.world import World

DIMENSIONS = 64
DRAWS = 10
"""Rows for each test document, unless ``n`` is set."""

PENALTY = 0.3
"""The ridge on a policy's weights, for each training document that an average label has."""

MULAN = "https://raw.githubusercontent.com/tsoumakas/mulan/43f6389095ad/data/multi-label/"


def labelled_world(documents: Documents, reduce: bool = True) -> World:
    """Fit the logging policy to the training labels, and the targets' model to a fifth of them.

    Without a test file, a third of the documents are the test set. With ``reduce``, the context is
    the features' leading singular directions.
    """
    count, n_actions = documents.labels.shape
    if count < 15:
        raise InputError(f"a scenario needs at least 15 labelled examples, and this has {count}")
    rng = np.random.default_rng(0)
    order = rng.permutation(count) if documents.n_train is None else np.arange(count)
    train, test = map(np.sort, np.split(order, [documents.n_train or count * 2 // 3]))
    context = _reduce(documents.features, train) if reduce else documents.features.toarray()
    features = np.column_stack([np.ones(count, np.float32), context])
    labels = documents.labels.astype(np.float32)
    shares = sparse.diags_array(1 / np.maximum(labels.sum(axis=1), 1)).tocsr() @ labels

    def scores(ids: np.ndarray) -> Table:
        fit = fit_softmax(features[ids], shares[ids], PENALTY * len(ids) / n_actions)
        return lambda contexts: features[contexts] @ fit.weights.T

    return World(
        context=context,
        n_actions=n_actions,
        reward=lambda contexts: labels[contexts].toarray(),
        logging_scores=scores(train),
        model_scores=scores(rng.permutation(train)[: len(train) // 5 + 1]),
        train=train,
        test=test,
        rows=DRAWS * len(test),
        data=joblib.hash(documents),
    )


def _reduce(features: sparse.csr_array, train: np.ndarray) -> np.ndarray:
    """The leading singular directions of the training documents, standardised."""
    used, columns = np.unique(features.indices, return_inverse=True)
    compact = (features.data, columns, features.indptr)
    scaled = maxabs_scale(sparse.csr_array(compact, (features.shape[0], len(used)), np.float64))
    directions = randomized_svd(scaled[train], min(DIMENSIONS, len(used)), random_state=0)[2]
    context = scaled @ directions.T
    spread = context[train].std(axis=0)
    varies = spread > 1e-3 * spread.max()
    standard: np.ndarray = (context - context[train].mean(axis=0))[:, varies] / spread[varies]
    return standard.astype(np.float32)


@scenario("digits")
@dataclass(frozen=True, kw_only=True)
class Digits(Simulated):
    """1,797 handwritten digits and 10 actions. It comes with scikit-learn."""

    def world(self, data_dir: Path | None) -> World:
        pixels, digit = load_digits(return_X_y=True)
        labels = sparse.csr_array(np.eye(10, dtype=bool)[digit])
        return labelled_world(Documents(sparse.csr_array(pixels), labels, None))


@dataclass(frozen=True, kw_only=True)
class _Mulan(Simulated):
    download: ClassVar[Download]

    def world(self, data_dir: Path | None) -> World:
        folder = self.download.folder(data_dir)
        train, test, _ = (self.download.file(folder, name) for name in self.download.checksums)
        return labelled_world(read_multilabel(train, test))


def _mulan(name: str, train: str, test: str, xml: str) -> Download:
    checksums = {f"{name}-train.arff": train, f"{name}-test.arff": test, f"{name}.xml": xml}
    return Download(name, f"{MULAN}{name}/", checksums)


@scenario("bibtex")
class Bibtex(_Mulan):
    """7,395 bibliography entries and their 159 tags."""

    download = _mulan(
        "bibtex",
        "8dcc9de6e0b2cebaec8c1f4fac78431adeeb73cfd3ab879b530a66d366e59174",
        "9b03329cde64d3f994bdf7fbbac3f3b10fe185c311cb9ae725475f59c7f3f922",
        "08fe20013c1e75dcf1888c185f5187c95e76495b8518ce289b4d3afce38d1232",
    )


@scenario("delicious")
class Delicious(_Mulan):
    """16,105 web pages and their 983 tags."""

    download = _mulan(
        "delicious",
        "030186cdb542ebdd32052fcdbb1ebe30115b3a22518c1b4b198c45eb827aebe1",
        "2dfb01723a819914b0ca83361177ed413ce3f2169851d9f228d4692915d63944",
        "4e0c0f93c7d86a39b9fca4aaefaa00e9428f2c80277732dfbf03ca48e2c14da2",
    )


@scenario("scene")
class Scene(_Mulan):
    """2,407 photographs and 6 kinds of scenery."""

    download = _mulan(
        "scene",
        "b53ba93bdf412de922e3960389bcee24744fa3e872ce610511fc1d750888b64d",
        "ea38d20296b3ff7e220f477a3b802a9bcb2d768881fe6ee163efbc97ea527a42",
        "55d8b247b949ad5c52e5a73d8c6775ec6e5469ce9682465b45b333b68ee4bcc5",
    )


@scenario("wiki10")
@dataclass(frozen=True, kw_only=True)
class Wiki10(Simulated):
    """20,762 Wikipedia articles and their 30,938 tags: the UIPS poster's own data."""

    download: ClassVar[Download] = Download(
        "wiki10",
        "https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/multilabel/",
        {"wiki10_31k_tfidf_train.svm.bz2": None, "wiki10_31k_tfidf_test.svm.bz2": None},
    )

    def world(self, data_dir: Path | None) -> World:
        folder = self.download.folder(data_dir)
        paths = (
            self.download.file(
                folder, name, name.removesuffix(".bz2"), f"{part}.txt", f"[Ww]iki10*_{part}.txt"
            )
            for name, part in zip(self.download.checksums, ["train", "test"], strict=True)
        )
        return labelled_world(read_multilabel(*paths))


@scenario("multilabel")
@dataclass(frozen=True, kw_only=True)
class Multilabel(Simulated):
    """Your own ARFF, LIBSVM or Extreme Classification file."""

    path: Annotated[str, "The file, which may be compressed as .gz or .bz2."]
    test_path: Annotated[str | None, "A file of test documents. Else a third are held out."] = None
    labels: Annotated[int | None, Ge(2), "How many of an ARFF's last attributes are labels."] = None

    def world(self, data_dir: Path | None) -> World:
        paths = [Path(path).expanduser() for path in (self.path, self.test_path) if path]
        return labelled_world(read_multilabel(*paths, n_labels=self.labels))
