"""Logs that need no column options: Vowpal Wabbit's dsjson and the Open Bandit Dataset."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from opebench.core.errors import InputError
from opebench.io.columns import Columns
from opebench.io.logs import read_log


def decision(a=(2, 1), p=(0.75, 0.25), cost=-1, tags="xy", **fields):
    context = {"User": [{"age": 30, "city": "Oslo"}], "_multi": [{"_tag": tag} for tag in tags]}
    label = {"_label_cost": cost, "_label_probability": p[0], "_label_Action": a[0]}
    return label | {"a": a, "p": p, "c": context} | fields


@pytest.fixture
def read(tmp_path):
    def read(*records, **options):
        (tmp_path / "log.json").write_text("\n".join(map(json.dumps, records)))
        return read_log(tmp_path / "log.json", Columns(**options))

    return read


def shared(name):
    if (
        "OPEBENCH_DATA" not in os.environ
        or not (path := Path(os.environ["OPEBENCH_DATA"], name)).exists()
    ):
        pytest.skip(f"needs {name} under OPEBENCH_DATA")
    return path


def test_dsjson(read):
    data = read(decision(new=1), decision((1, 2), (0.5, 0.5), 0.0, new=2), target_action=["new"])
    log = data.log
    assert log.actions[log.action].tolist() == ["2", "1"]
    assert log.reward.tolist() == [1, 0]
    assert not np.signbit(log.reward).any()
    assert log.propensity.tolist() == [0.75, 0.5]
    assert log.logging_probs(np.array([1, 0])).tolist() == [[0.5, 0.5], [0.25, 0.75]]
    assert log.context.iloc[0].to_dict() == {"User.age": 30, "User.city": "Oslo"}
    assert data.targets["new"].policy.prob(slice(None)).tolist() == [[1, 0], [0, 1]]
    assert data.notes == ["_label_cost holds costs, so each reward is minus the cost."]


def test_dsjson_actions_go_by_tag_where_the_lists_differ(read):
    data = read(decision(tags="xy"), decision((2, 1, 3), (0.5, 0.25, 0.25), tags="zxw"))
    assert data.log.actions.tolist() == ["w", "x", "y", "z"]
    assert data.log.action.tolist() == [2, 1]
    assert data.log.logging_probs(slice(None)).tolist() == [
        [0, 0.25, 0.75, 0],
        [0.25, 0.5, 0, 0.25],
    ]
    assert "their _tag" in data.notes[0]


def test_dsjson_skipped_lines_are_counted(read):
    data = read(decision(_skipLearn=True), decision())
    assert data.log.n == 1
    assert data.notes[0].endswith(": 1 marked _skipLearn.")


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"c": {}, "_outcomes": []}, "several slots"),
        (decision(cost=None), "'_label_cost' is missing"),
        (decision(cost="high"), "column '_label_cost': 'high' is not a number"),
        (decision(p=(0.5, 0.2)), "field 'p': .* sum to 0.7"),
        (decision(p=(1.0,)), "one probability for each"),
        (decision(_label_Action=3), "which 'a' does not list"),
        (decision(_label_probability=0.25), "but 'p' says 0.75"),
        (decision(pdrop=0.5), "'pdrop' changes"),
    ],
)
def test_dsjson_faults(read, record, message):
    with pytest.raises(InputError, match=f"line 3.*{message}"):
        read(decision(), decision(_skipLearn=True), record)


def test_open_bandit(tmp_path):
    (tmp_path / "men.csv").write_text(
        ",item_id,position,click,propensity_score,user_feature_0,buy\n0,2,1,1,0.5,7,0\n1,0,3,0,0.1,8,1\n"
    )
    (tmp_path / "item_context.csv").write_text(",item_id\n0,0\n1,1\n2,2\n")
    log = read_log(tmp_path, Columns()).log
    assert (log.actions.tolist(), log.action.tolist()) == (["0", "1", "2"], [2, 0])
    assert (log.reward.tolist(), log.propensity.tolist()) == ([1, 0], [0.5, 0.1])
    assert log.context.to_dict("list") == {"user_feature_0": ["7", "8"], "position": ["1", "3"]}
    assert read_log(tmp_path, Columns(reward="buy")).log.reward.tolist() == [0, 1]

    (tmp_path / "women.csv").touch()
    with pytest.raises(InputError, match=r"2 CSV logs: 'men\.csv', 'women\.csv'"):
        read_log(tmp_path, Columns())


@pytest.mark.parametrize(("policy", "clicks"), [("random", 46), ("bts", 69)])
def test_the_open_bandit_sample(policy, clicks):
    log = read_log(shared(f"obd/{policy}/men"), Columns()).log
    assert (log.n, log.n_actions, log.reward.sum()) == (10_000, 34, clicks)
    assert log.context.dtypes.tolist() == ["category"] * 5


def test_the_vowpal_wabbit_sample():
    log = read_log(shared("vw/dsjson_cb.json"), Columns()).log
    assert (log.n, log.n_actions, log.reward.sum()) == (23, 4, 12)
    logged = log.logging_probs(slice(None))[np.arange(log.n), log.action]
    np.testing.assert_allclose(logged, log.propensity, rtol=1e-12)
