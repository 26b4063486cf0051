"""The logs and the timed calls of ``speed``. They run on release 0.1.0 too."""

import json
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit, softmax
lazy import doubleml
lazy import duckdb
lazy import lightgbm

import opebench as ob

CONTEXT = [f"x{k}" for k in range(10)]
COLUMNS = {"action": "item", "reward": "click", "context": CONTEXT, "target_action": "new"}
SHAPES = {"long": (1_000_000, 50, [8, 8, 8]), "wide": (20_000, 1000, [500])}


def draw(rows: int, actions: int, categories: list[int], bend: float = 0) -> pd.DataFrame:
    """Draw a log of ten context columns, of which the last few have these numbers of categories.

    Log-odds are linear in the columns. ``bend`` adds a threshold and an interaction to both the
    logging policy and the rewards, which the models then have to find.
    """
    rng = np.random.default_rng(1)
    x = rng.normal(size=(rows, len(CONTEXT) - len(categories))).round(4)
    codes = [rng.integers(count, size=rows) for count in categories]
    numbers = np.column_stack([x, bend * (x[:, 0] > 0.5), bend * np.tanh(x[:, 1] * x[:, 2])])
    slopes, *effects = (rng.normal(size=(k, 2, actions)) / 3 for k in (len(numbers.T), *categories))

    parts = []
    for some in np.array_split(np.arange(rows), rows * actions // 10**6 + 1):
        scores = np.tensordot(numbers[some], slopes, 1)
        scores += sum(effect[code[some]] for effect, code in zip(effects, codes, strict=True))
        liking, habit, each = scores[:, 0], scores[:, 1], np.arange(len(some))
        probs = softmax(habit + liking / 2, axis=1)
        item = (probs.cumsum(axis=1)[:, :-1] < rng.random((len(some), 1))).sum(axis=1)
        click = (rng.random(len(some)) < expit(liking[each, item] - 1)).astype(int)
        columns = {"item": item, "click": click, "p": probs[each, item]}
        parts.append(pd.DataFrame(columns | {"new": (liking + habit).argmax(axis=1)}))
    labels = (pd.Categorical(code).rename_categories("k{}".format).astype(str) for code in codes)
    context = dict(zip(CONTEXT, [*x.T, *labels], strict=True))
    return pd.concat(parts, ignore_index=True).assign(**context)


def write(shape: str, path: str) -> None:
    duckdb.from_df(draw(*SHAPES[shape])).write_csv(path)


def timed(work: Callable[[pd.DataFrame], object], log: pd.DataFrame) -> None:
    """Print the median wall and CPU seconds of a call, once a short one has made its imports."""
    work(log.head(2000))
    spent = []
    for _ in range(5 if len(log) < 10_000 else 1):
        start = time.perf_counter(), time.process_time()
        work(log)
        spent.append((time.perf_counter() - start[0], time.process_time() - start[1]))
    print(json.dumps([statistics.median(each) for each in zip(*spent, strict=True)]))


def evaluate(log: pd.DataFrame, **options: object) -> float:
    return ob.evaluate(log, **COLUMNS, **options).value


def by_doubleml(log: pd.DataFrame) -> float:
    """Run DoubleML's model of a binary treatment, with its own defaults and LightGBM's."""
    features = pd.get_dummies(log[CONTEXT]).to_numpy(float)
    data = doubleml.DoubleMLData.from_arrays(features, *log[["click", "item"]].to_numpy().T)
    # With 0 jobs it takes every core, unless OMP_NUM_THREADS says otherwise, as opebench does.
    models = (lightgbm.LGBMClassifier(verbose=-1, n_jobs=0) for _ in range(2))
    return doubleml.DoubleMLIRM(data, *models).fit().coef[0]


def treatments(rows: str) -> pd.DataFrame:
    return draw(int(rows), 2, [8, 8, 8], bend=3).assign(new=1)


JOBS: dict[str, Callable[..., None]] = {
    "write": write,
    "treatment": lambda rows: timed(evaluate, treatments(rows)),
    "doubleml": lambda rows: timed(by_doubleml, treatments(rows)),
    "knn": lambda: timed(
        partial(evaluate, estimators="approx-knn", propensity="p"), draw(200_000, 40, [])
    ),
}

if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"):
        JOBS[sys.argv[1]](*sys.argv[2:])
