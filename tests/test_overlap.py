import numpy as np
import pandas as pd
import pytest

import opebench as ob
from opebench.core.overlap import find_overlap, row_fingerprints


def table(seed, n, towns):
    """With few ``towns`` and no age, the same rows recur in any log."""
    rng = np.random.default_rng(seed)
    columns = {"item": rng.integers(3, size=n), "click": rng.integers(2, size=n)}
    if towns:
        return pd.DataFrame(columns | {"town": rng.integers(towns, size=n).astype(str)})
    return pd.DataFrame(columns | {"town": "a", "age": rng.normal(size=n)})


def prints(frame):
    context = frame.drop(columns=["item", "click"])
    return row_fingerprints(ob.Log(action=frame["item"], reward=frame["click"], context=context))


@pytest.mark.parametrize("towns", [0, 5, 200, 5000])
def test_training_rows_are_found_in_a_file_that_was_grown_cut_or_reordered(towns):
    old, more = table(0, 2000, towns), table(1, 200, towns)
    grown = find_overlap(prints(old), prints(pd.concat([old, more]).sample(frac=1, random_state=0)))
    assert (grown.count, len(grown.fresh)) == (2000, 200)
    for changed in (old[:1800], old[::-1], old[old.columns[::-1]]):
        found = find_overlap(prints(old), prints(changed))
        assert (found.count, len(found.fresh)) == (len(changed), 0)


@pytest.mark.parametrize("towns", [0, 1, 5, 200, 5000, 100_000])
def test_a_fresh_log_shares_nothing(towns):
    old = prints(table(0, 2000, towns))
    for seed in range(1, 20):
        assert find_overlap(old, prints(table(seed, 100 * seed**2, towns))) is None


def test_a_columns_type_does_not_count():
    frame = table(0, 50, 5)
    retyped = frame.astype({"item": str, "town": float, "click": bool})
    np.testing.assert_array_equal(prints(frame), prints(retyped))
