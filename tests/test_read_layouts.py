"""The Open Bandit Dataset needs no column options."""

import os
from pathlib import Path

import pytest

from opebench.core.errors import InputError
from opebench.io.columns import Columns
from opebench.io.logs import read_log


def shared(name):
    if (
        "OPEBENCH_DATA" not in os.environ
        or not (path := Path(os.environ["OPEBENCH_DATA"], name)).exists()
    ):
        pytest.skip(f"needs {name} under OPEBENCH_DATA")
    return path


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
