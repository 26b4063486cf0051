"""Targets that a log's own columns describe."""

import numpy as np
import pandas as pd
import pytest

from opebench.core.errors import InputError
from opebench.io.columns import Columns
from opebench.io.logs import read_log


def read(cells, prefixes=("p_",), **options):
    frame = pd.DataFrame({"a": ["x", "y"], "r": [1, 0]} | cells)
    return read_log(frame, Columns("a", "r", target_probs=prefixes, **options))


def probs(data, name="p_"):
    return data.targets[name].policy.prob(slice(None)).tolist()


def test_columns_are_matched_to_actions_by_name():
    data = read({"p_z": [0.5, 0], "P Y": ["0,25", "1"], "p_x": [0.25, 0]})
    assert data.log.actions.tolist() == ["x", "y", "z"]
    assert probs(data) == [[0.25, 0.25, 0.5], [0, 1, 0]]
    assert data.notes == ["A target names actions that the log never has: 'z'."]


def test_all_targets_share_one_set_of_actions():
    cells = {"p_x": [1, 0], "p_y": [0, 1], "t": ["w", "y"], "q": [0.5, 0]}
    data = read(cells, target_action=["t"], target_prob=["q"])
    assert probs(data) == [[0, 1, 0], [0, 0, 1]]
    assert probs(data, "t") == [[1, 0, 0], [0, 0, 1]]
    assert data.targets["q"].prob.tolist() == [0.5, 0]


def test_a_prefix_leaves_out_columns_with_another_use():
    cells = {"p_x": [1, 0], "p_y": [0, 1], "p_log": [0.5, 0.5], "p_b_x": [0, 0], "p_b_y": [1, 1]}
    data = read(cells, ["p_", "p_b_"], propensity="p_log")
    assert (probs(data), probs(data, "p_b_")) == ([[1, 0], [0, 1]], [[0, 1], [0, 1]])
    assert "'p_log'" in data.notes[0]


def test_labels_match_across_types():
    data = read(
        {"a": [3.0, 10.0], "p_3": [1, 0], "p_10.0": [0, 1], "t": [10, 3]}, target_action=["t"]
    )
    assert data.log.actions.tolist() == ["3", "10"]
    assert (probs(data), probs(data, "t")) == ([[1, 0], [0, 1]], [[0, 1], [1, 0]])


def test_rounded_probabilities_are_renormalised():
    data = read({name: [0.33, 0.33] for name in ("p_x", "p_y", "p_z")})
    np.testing.assert_allclose(probs(data), 1 / 3)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"p_x": [1, 1]}, "Missing: 'p_y'"),
        ({"pi_x": [1, 1]}, "unknown column prefix 'p_'. Did you mean pi_"),
        ({"p_x": [1, 2], "p_y": [0, -1]}, "row 1 .*column 'p_y': the probability -1 is negative"),
        ({"p_x": [1, 0.5], "p_y": [0, 0.2]}, "row 1 .*sum to 0.7"),
        ({"p_x": [1, 1], "p_y": [0, None]}, "row 1 .*column 'p_y': the value is missing"),
        ({"p_x": [1, 1], "p_y": [0, 0], "p_value": [0.3, 0]}, "The sum includes 'p_value'"),
        ({"p_x": [1, 1], "p_y": [0, 0], "P_y": [0, 0]}, "two columns .* the action 'y'"),
    ],
)
def test_bad_distributions(cells, message):
    with pytest.raises(InputError, match=message):
        read(cells)


def test_a_bad_probability_of_the_logged_action():
    with pytest.raises(InputError, match=r"row 1 .*column 'q': 40 is above 1"):
        read({"q": [1, 40]}, [], target_prob=["q"])
