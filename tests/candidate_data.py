"""Generated logs with a row for each candidate, which hold their true values."""

import numpy as np
import pandas as pd
from scipy.special import expit

import opebench as ob
from opebench.core.candidate_sets import Runs

COLUMNS = {"decision": "request", "chosen": "shown", "action": "item", "reward": "click"}
COLUMNS |= {"context": ["x"], "action_features": ["rating", "price", "brand"]}
FLAGS = [
    word
    for key, given in COLUMNS.items()
    for word in (f"--{key.replace('_', '-')}", ",".join(np.atleast_1d(given)))
]


def requests(n, seed=0, sizes=(2, 6), score=lambda f: f["rating"], exploration=None, items=None):
    """Logging prefers a high ``score``, and so does the reward. The target `new` likes bargains."""
    rng = np.random.default_rng(seed)
    sets = Runs(np.cumsum([0, *rng.integers(sizes[0], sizes[1] + 1, n)]))
    rows = sets.n_rows
    item = (np.arange(rows) + sets.spread(rng.integers(10**6, size=n))) % (items or 10**6)
    frame = pd.DataFrame(
        {
            "request": sets.owner,
            "x": sets.spread(rng.normal(size=n)),
            "item": [f"i{k}" for k in item],
            "rating": rng.normal(size=rows),
            "price": np.where(rng.random(rows) < 0.1, np.nan, rng.lognormal(size=rows)),
            "brand": rng.choice(["a", "b", "c"], rows),
        }
    )
    liked = np.asarray(score(frame), float)
    if exploration is None:
        p = sets.softmax(liked)
    else:
        p = (1 - exploration) * sets.greedy(liked) + exploration * sets.uniform()
    shown = sets.greedy(np.log(p) + rng.gumbel(size=rows)).astype(int)
    mean = expit(liked + (frame["brand"] == "a") - 1.5)
    click = np.where(shown, rng.random(rows) < mean, np.nan)
    new = sets.softmax(-np.log(frame["price"].fillna(1).to_numpy()))
    return frame.assign(p=p, shown=shown, click=click, new=new, mean=mean)


def candidate_log(frame, **changes):
    arguments = {key: frame[name] for key, name in (COLUMNS | {"propensity": "p"}).items()}
    return ob.CandidateLog(**arguments | changes)


def value(frame, policy):
    return frame[policy] @ frame["mean"] / frame["request"].nunique()
