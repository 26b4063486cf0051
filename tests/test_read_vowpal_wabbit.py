"""Vowpal Wabbit's logs, in dsjson and in its text format, need no column options."""

import json
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_read_layouts import shared

import opebench as ob
from opebench.core.errors import InputError
from opebench.io.columns import Columns
from opebench.io.logs import read_log


def decision(a=(2, 1), p=(0.75, 0.25), cost=-1, tags="xy", **fields):
    context = {"User": [{"age": 30, "city": "Oslo"}], "_multi": [{"_tag": tag} for tag in tags]}
    label = {"_label_cost": cost, "_label_probability": p[0], "_label_Action": a[0]}
    return label | {"a": a, "p": p, "c": context} | fields


def slots(first=1, second=2, costs=(-1, 0), **fields):
    """A line of --ccb_explore_adf, with uniform logging of two among three actions."""
    last = 3 - first - second
    outcomes = [
        {"_label_cost": costs[0], "_a": [first, second, last], "_p": [1 / 3] * 3},
        {"_label_cost": costs[1], "_a": [second, last], "_p": [0.5] * 2},
    ]
    context = {"u": 1, "_multi": [{"_tag": tag} for tag in "xyz"], "_slots": [{}, {}]}
    return {"c": context, "_outcomes": outcomes} | fields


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
        ({"c": {}, "_outcomes": []}, "an object for each slot"),
        (slots(), "has several slots, but the earlier ones have one action"),
        (decision(cost=None), "'_label_cost' is missing"),
        (decision(cost="high"), "column '_label_cost': 'high' is not a number"),
        (decision(p=(0.5, 0.2)), "field 'p': .* sum to 0.7"),
        (decision(p=(1.0,)), "one probability for each"),
        (decision(_label_Action=3), "which 'a' does not list"),
        (decision(_label_probability=0.25), "but 'p' says 0.75"),
        (decision(pdrop=1), "'pdrop' is 1, but must be at least 0 and below 1"),
        (json.dumps(decision())[:-9], "not one whole JSON object"),
        (json.dumps(decision())[:-1] + ', "p": [0.5, 0.5]}', "the key 'p' is repeated"),
    ],
)
def test_dsjson_faults(read, record, message):
    with pytest.raises(InputError, match=f"line 3.*{message}"):
        read(decision(), decision(_skipLearn=True), record)


def test_an_array_of_decisions_is_named_and_one_cut_short_is_not_read(read):
    whole = json.dumps([decision(), decision()])
    with pytest.raises(InputError, match="one JSON array, but"):
        read(whole)
    for end in (len(whole) - 1, whole.rindex("]", 0, -1) + 1, whole.index(', {"_label_cost')):
        with pytest.raises(InputError, match=r"cut short|not valid JSON"):
            read(whole[:end], action="_label_Action", reward="_label_cost")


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


def stocked(stock, **fields):
    actions = [{"_tag": "x", "i": {"price": 2, "stock": stock}}, {"_tag": "y", "kind": "hot"}]
    return decision(c={"_multi": actions}, **fields)


def test_a_catalogues_actions_keep_the_features_that_do_not_vary(read):
    lines = [stocked(stock, new_x=1, new_y=0) for stock in (1, 5)]
    log = read(*lines, target_probs=["new_"]).log
    assert sorted(log.action_features.T.tolist()) == [[0, 1], [2, 0]]


def test_features_that_vary_make_each_action_a_candidate(read):
    lines = [stocked(stock, new="x", q=0.5, pdrop=0.5 * (stock > 1)) for stock in (1, 5)]
    data = read(*lines, target_action=["new"], target_prob=["q"])
    log = data.log
    assert log.sets.features["i.stock"].tolist() == [1, 0, 5, 0]
    assert log.chosen.tolist() == [1, 3]  # in the order of _multi, and not with the chosen first
    assert log.candidate_probs.tolist() == [0.25, 0.75] * 2
    assert (log.reward.tolist(), log.weight[1] / log.weight[0]) == ([1, 1], 2)
    assert data.targets["new"].policy.probs.tolist() == [1, 0] * 2
    assert data.targets["q"].prob.tolist() == [0.5] * 2


def test_the_models_read_the_features_of_actions_that_never_recur(tmp_path):
    rng, lines, best = np.random.default_rng(0), [], []
    for quality in rng.random((500, 3)).round(3):
        order = rng.permutation(3)
        context = {"_multi": [{"quality": each} for each in quality]}
        cost, new = -int(rng.random() < quality[order[0]]), int(quality.argmax()) + 1
        lines.append(decision((order + 1).tolist(), [1 / 3] * 3, cost, c=context, new=new))
        best.append(quality.max())
    result = ob.evaluate(saved(tmp_path, lines), target_action="new", estimators="dm")
    assert result.value == pytest.approx(np.mean(best), abs=0.06)


def saved(folder, records):
    (folder / "log.json").write_text("\n".join(map(json.dumps, records)))
    return folder / "log.json"


def test_a_pdrop_that_varies_weights_the_lines(read, tmp_path):
    lines = [decision(w=1), decision(cost=0, pdrop=0.75, w=3)]
    assert read(*lines).log.weight.tolist() == pytest.approx([0.4, 1.6])
    assert read(*lines, weight="w").log.weight.tolist() == pytest.approx([2 / 13, 24 / 13])
    assert read(decision(pdrop=0.5), decision(pdrop=0.5)).log.weight is None
    # Three in ten earn a reward, and nine in ten of the others were dropped.
    fair = [decision(a, (0.5, 0.5)) for a in [(1, 2), (2, 1)] * 30]
    kept = [decision(a, (0.5, 0.5), 0, pdrop=0.9) for a in [(1, 2), (2, 1)] * 7]
    result = ob.evaluate(saved(tmp_path, fair + kept), "always:1", "snips")
    assert result.value == pytest.approx(0.3)


@pytest.mark.parametrize("varies", [False, True], ids=["catalogue", "candidates"])
def test_the_questions_take_a_lines_fields(tmp_path, varies):
    lines = []
    for k in range(240):
        taken, stock = k % 2, k % 5 * varies
        context = {
            "U": {"city": "ab"[k // 2 % 2]},
            "_multi": [{"_tag": "x", "s": stock}, {"_tag": "y"}],
        }
        fields = {"new": "y", "old": 1, "spend": 3 * taken, "Timestamp": f"2026-01-0{1 + k // 80}"}
        lines.append(decision((1 + taken, 2 - taken), (0.5, 0.5), taken - 1, c=context, **fields))
    asked = {"target_action": "new", "baseline": "old", "estimators": "snips"}
    path = saved(tmp_path, lines)
    table = ob.evaluate(path, reward="_label_cost,spend", by="U.city", **asked).targets
    assert table.sort_values("reward")["lift"].tolist() == pytest.approx([-1] * 3 + [3] * 3)
    costs = ob.evaluate(path, minimize=True, time="Timestamp", **asked).targets
    assert (costs["lift"].iloc[0], costs["verdict"].iloc[0]) == (pytest.approx(1), "worse")


def test_always_takes_a_tag_where_actions_go_by_number(tmp_path):
    path = saved(tmp_path, [decision(a, (0.5, 0.5), 1 - a[0]) for a in [(1, 2), (2, 1)] * 30])
    table = ob.evaluate(path, "always:y", "snips", baseline="x").targets
    assert table[["value", "lift"]].iloc[0].tolist() == pytest.approx([1, 1])


def test_a_line_with_slots_is_a_list(tmp_path):
    """Each of the six lists is logged alike, and only z in the top slot or x below it earns."""
    lists = [
        slots(a, b, (-(a == 2), -(b == 0)), new=["z", 0]) for a, b in permutations(range(3), 2)
    ]
    path = saved(tmp_path, lists * 20)
    log = read_log(path, Columns()).log
    assert (log.n_lists, log.click_model) == (120, "cascade")
    assert log.propensity[:2].tolist() == [1 / 3, 0.5]
    result = ob.evaluate(path, ["uniform", "always:y+z"], "rips", target_action="new")
    assert result.targets["value"].tolist() == pytest.approx([2 / 3, 0, 2])
    assert not any("never took" in "".join(each) for each in result.targets["warnings"])


def test_a_slot_keeps_to_the_actions_that_it_includes(read):
    line = slots()
    line["c"]["_slots"][1]["_inc"] = [0, 2]
    assert offers(read(line | {"new": [0, 2]}, target_action=["new"]).log)[1] == ["x", "z"]


def test_a_slate_has_one_cost_and_each_slot_counts_its_own_actions(tmp_path):
    actions = [{"_slot_id": k // 2, "_tag": tag} for k, tag in enumerate("wxyz")]
    lines = [
        {"_label_cost": -a - 2 * b, "c": {"_multi": actions}, "new": ["x", 1]}
        | {"_outcomes": [{"_a": [a, 1 - a], "_p": [0.5, 0.5]}, {"_a": b, "_p": 0.5}]}
        for a, b in [(0, 0), (0, 1), (1, 0), (1, 1)] * 20
    ]
    table = ob.evaluate(saved(tmp_path, lines), None, "sips,pi", target_action="new").table
    assert table["value"].tolist() == pytest.approx([3, 3])


def test_a_continuous_action_in_either_format(read):
    rows = [(18.5, 0.6, 0.01), (-2.0, -1.0, 2.5)]
    labels = (dict(zip(("action", "cost", "pdf_value"), each, strict=True)) for each in rows)
    from_json = read(*({"_label_ca": label, "c": {"u": 1}} for label in labels)).log
    from_text = read(*("ca {}:{}:{} | u".format(*each) for each in rows), name="log.vw").log
    for log in (from_json, from_text):
        assert isinstance(log, ob.ContinuousLog)
        assert list(zip(log.action, -log.reward, log.propensity, strict=True)) == rows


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
        (["1:0:0.5 | a", "ca 18.5:0.6:0.01 | u"], "line 2: this decision has a continuous action"),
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


@pytest.mark.parametrize("name", ["cats_room_temp.json", "ccb_data.json"])
def test_the_samples_of_other_kinds_evaluate_as_they_are(name):
    result = ob.evaluate(shared(f"vw/{name}"), "uniform")
    assert not result.failures
    assert result.interval[0] <= result.value <= result.interval[1]
