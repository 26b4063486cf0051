"""Vowpal Wabbit's logs, in dsjson and in its text format, need no column options."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_read_layouts import shared

from opebench.core.errors import InputError
from opebench.io.columns import Columns
from opebench.io.logs import read_log


def decision(a=(2, 1), p=(0.75, 0.25), cost=-1, tags="xy", **fields):
    context = {"User": [{"age": 30, "city": "Oslo"}], "_multi": [{"_tag": tag} for tag in tags]}
    label = {"_label_cost": cost, "_label_probability": p[0], "_label_Action": a[0]}
    return label | {"a": a, "p": p, "c": context} | fields


@pytest.fixture
def read(tmp_path):
    def read(*records, name="log.json", **options):
        (tmp_path / name).write_text(
            "\n".join(r if isinstance(r, str) else json.dumps(r) for r in records)
        )
        return read_log(tmp_path / name, Columns(**options))

    return read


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


def offers(log):
    return [sorted(log.actions[row[row >= 0]]) for row in log.candidates]


def chosen(data, name="new"):
    return data.log.actions[data.targets[name].policy.prob(slice(None)).argmax(axis=1)].tolist()


def test_offers_become_candidates(read):
    assert read(decision(tags="xy"), decision(tags="yx")).log.candidates is None
    log = read(decision(tags="xy"), decision((2, 1, 3), (0.5, 0.25, 0.25), tags="zxw")).log
    assert offers(log) == [["x", "y"], ["w", "x", "z"]]


@pytest.mark.parametrize("size", [3, 6, 7, 10])
def test_a_rounded_probability_is_made_exact(read, size):
    numbers, probs = list(range(1, size + 1)), [round(1 / size, 4)] * size
    line = decision(numbers, probs, tags=numbers)
    log = read(line, line | {"_label_probability": round(1 / size, 3)}).log
    assert log.propensity.tolist() == [1 / size] * 2
    assert (log.logging_probs(slice(None)) == 1 / size).all()


def test_a_probability_that_is_finer_than_p_is_kept(read):
    assert read(decision(_label_probability=0.7512)).log.propensity.tolist() == [0.7512]


def test_a_target_names_actions_by_tag_or_by_number(read):
    same = read(decision(new="y"), decision(new=1), target_action=["new"])
    assert chosen(same) == ["2", "1"]
    varied = read(decision(new="y"), decision(tags="yx", new=2), target_action=["new"])
    assert chosen(varied) == ["y", "x"]
    by_tag = read(decision(new_y=0.9, new_x=0.1), target_probs=["new_"])
    assert by_tag.targets["new_"].policy.prob(slice(None)).tolist() == [[0.1, 0.9]]


def test_quotes_tell_a_numeric_tag_from_a_number(read):
    data = read(decision(tags="21", new="2"), decision(tags="21", new=2), target_action=["new"])
    assert chosen(data) == ["1", "2"]
    assert "both an action's _tag and another's number" in data.notes[0]


def test_a_repeated_tag_is_one_action_with_both_probabilities(read):
    lines = [decision((1, 2, 3), (0.5, 0.3, 0.2), tags=tags) for tags in ("xyz", "zyx", "xyx")]
    log = read(*lines).log
    assert log.actions[log.action].tolist() == ["x", "z", "x"]
    np.testing.assert_allclose(log.propensity, [0.5, 0.5, 0.7])
    np.testing.assert_allclose(log.logging_probs(slice(2, 3)), [[0.7, 0.3, 0]])
    assert offers(log)[2] == ["x", "y"]


def test_actions_keep_the_features_that_do_not_vary(read):
    def line(stock):
        actions = [{"_tag": "x", "i": {"price": 2, "stock": stock}}, {"_tag": "y", "kind": "hot"}]
        return decision(c={"_multi": actions})

    assert sorted(read(line(1), line(5)).log.action_features.T.tolist()) == [[0, 1], [2, 0]]


def test_rewards_alone_and_checkpoints_are_skipped_and_counted(read):
    others = [[{"EventId": "e"}], {"RewardValue": 1, "EventId": "e"}, {"RewardValue": 0}]
    counts = "1 with a checkpoint, 2 with a reward but no decision"
    data = read(*others, decision())
    assert (data.log.n, counts in data.notes[0]) == (1, True)
    with pytest.raises(InputError, match=f"no decision to evaluate.*{counts}, 1 marked _skipLearn"):
        read(*others, decision(_skipLearn=True))


def test_text_with_one_line_an_example(read):
    data = read(
        "1:2:0.4 | a c |user:2 age:10 city=Oslo",
        "",
        "3:-0.5:0.2 'second| c c |user city:Rome",
        "| unlabelled",
        "1 2:0:1 | a",
        name="train.dat",
    )
    log = data.log
    assert log.actions[log.action].tolist() == ["1", "3", "2"]
    assert (log.reward.tolist(), log.propensity.tolist()) == ([-2, 0.5, 0], [0.4, 0.2, 1])
    assert log.context[["a", "c", "user.age"]].T.to_numpy().tolist() == [
        [1, 0, 1],
        [1, 2, 0],
        [20, 0, 0],
    ]
    assert log.context["user.city"][:2].tolist() == ["Oslo", "Rome"]
    assert offers(log) == [["1", "2", "3"], ["1", "2", "3"], ["1", "2"]]
    assert any("1 with no cost and probability" in note for note in data.notes)


@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(st.randoms(use_true_random=True), st.booleans(), st.sampled_from(["'{} ", "{}", ""]))
def test_text_with_several_lines_an_example(tmp_path_factory, random, has_shared, tag):
    """Shuffled offers are told apart by their tags, or else by their features."""
    lists = [random.sample("wxyz", random.randint(2, 4)) for _ in range(30)] + [["w", "x"]]
    taken = [random.choice(names) for names in lists]
    lines = []
    for names, action in zip(lists, taken, strict=True):
        lines += ["shared |User name=Tom"] if has_shared else []
        for name in names:
            label = "0:-1:0.25 " if name == action else ""
            lines.append(f"{label}{tag.format(name)}|Item id={name}")
        lines.append("")
    path = tmp_path_factory.mktemp("text") / "log.txt"
    path.write_text("\n".join(lines))
    log = read_log(path, Columns()).log
    prefix = "" if tag else "Item.id="
    assert log.actions[log.action].tolist() == [prefix + name for name in taken]
    assert offers(log) == [[prefix + name for name in sorted(names)] for names in lists]
    assert log.action_features.sum(axis=1).tolist() == [1] * 4


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["1:0:0.5 | a", "2:0 | a"], "line 2: '2:0' must have one label action:cost:probability"),
        (["1:0:0.5 | a", "2:x:0.5 | a"], "line 2, column '_label_cost': 'x' is not a number"),
        (["1:0:0.5 | a", "2:0:0 | a"], "line 2, column '_label_probability': it is 0"),
        (["1:0:0.5 | a", "2:0:0.5"], "line 2: the line has no |"),
        (["1 1:0:0.5 | a"], "line 1: the label lists an action twice"),
        (["shared | u", "0:1:0.5 | a", "shared | u"], "line 3: a new example starts here"),
        (["ccb shared | u", "ccb action | a"], "line 1: this decision has several slots"),
        (["ca 18.5:0.6:0.01 | u"], "line 1: this decision has a continuous action"),
    ],
)
def test_text_faults(read, lines, message):
    with pytest.raises(InputError, match=message):
        read(*lines, name="log.vw")


def test_a_table_with_bars_and_times_is_not_taken_for_text(read):
    data = read("time | a | r", "12:30:00 | x | 1", name="log.txt", action="a", reward="r")
    assert data.log.actions.tolist() == ["x"]


@pytest.mark.parametrize(
    ("name", "shape"), [("cb_load.dat", (113, 7)), ("explore_eval_egreedy.dat", (50, 9))]
)
def test_the_text_samples(name, shape):
    log = read_log(shared(f"vw/{name}"), Columns()).log
    assert (log.n, log.n_actions) == shape


def test_the_dsjson_sample():
    log = read_log(shared("vw/dsjson_cb.json"), Columns()).log
    assert (log.n, log.n_actions, log.reward.sum()) == (23, 4, 12)
    logged = log.logging_probs(slice(None))[np.arange(log.n), log.action]
    np.testing.assert_allclose(logged, log.propensity, rtol=1e-12)
