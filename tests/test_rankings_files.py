"""Logs with a row for each slot: the reader, the targets, and what is refused."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import opebench as ob
from opebench.core import plackett_luce
from opebench.synthetic.scenarios.slates import Slates

COLUMNS = {"decision": "list", "position": "slot", "action": "item", "reward": "click"}
ITEMS = np.array(list("abcde"))


def make(clicks="position-based", n=600):
    """Return a frame, and the true values of its sorted and its sampled target."""
    scenario = Slates(n=n, items=5, features=2, contexts=n, clicks=clicks, offset=0, tau=2)
    world = scenario.world(None)
    drawn = scenario.draw(world, 0, 0)
    log, scores = drawn.models.log, world.single.model_scores(slice(None))
    frame = log.context.rename(columns={"position": "slot"}).assign(
        list=log.decision,
        item=ITEMS[log.action],
        click=log.reward,
        marginal=log.propensity,
        conditional=log.logging.logged("conditional"),
        new=ITEMS[log.to_rows(plackett_luce.sort(scores[drawn.ids], 3))],
    )
    for prefix, each in (("old_", log.ranker.logits), ("next_", scores)):
        frame[[prefix + item for item in ITEMS]] = each[drawn.ids][log.decision]
    frame.attrs = {}
    return frame.astype({"slot": int}), [world.value(world.ranker(scores, t)) for t in (0, 1)]


FRAME, (SORTED, SAMPLED) = make()
BY_HAND = ((FRAME.new == FRAME["item"]) / FRAME.marginal * FRAME.click).sum() / 600


def evaluate(frame=FRAME, target=None, estimators="iips", **options):
    named = target is not None or any(key.startswith("target") for key in options)
    defaults = COLUMNS | {"propensity": "marginal"} | ({} if named else {"target_action": "new"})
    return ob.evaluate(frame, target, estimators, **defaults | options)


def changed(row, **values):
    frame = FRAME.astype(dict.fromkeys(values, object))
    frame.loc[row, list(values)] = list(values.values())
    return frame


def test_the_command_gives_a_lists_total_reward(opebench, tmp_path):
    FRAME.to_csv(tmp_path / "lists.csv", index=False)
    options = [x for key, name in COLUMNS.items() for x in (f"--{key}", name)]
    done = opebench(
        *("evaluate", str(tmp_path / "lists.csv"), *options, "--context", "x0,x1"),
        *("--logging-scores", "old_", "--target-scores", "next_", "--target-action", "new"),
        *("--format", "json"),
    )
    result = json.loads(done.out)
    assert result["logging"]["value"] == pytest.approx(FRAME.click.sum() / 600)
    for target, truth in zip(result["targets"], (SORTED, SAMPLED), strict=True):
        assert target["lower"] < truth < target["upper"] < 1.3 * truth


@settings(max_examples=5, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.sampled_from([(0, 1, 2), (10, 20, 30), ("s9", "s10", "s11")]))
def test_the_order_of_rows_and_the_names_of_slots_do_not_matter(seed, names):
    frame = FRAME.assign(slot=np.array(names)[FRAME.slot - 1]).sample(frac=1, random_state=seed)
    frame = frame[
        (frame.slot != names[2]) | (frame["list"] % 2 == 0)
    ]  # half of the lists are short
    kept = FRAME.loc[frame.index].sort_index()
    ratio = ((kept.new == kept["item"]) / kept.conditional).groupby(kept["list"]).cumprod()
    result = evaluate(frame, estimators="ips", propensity="conditional", click_model="cascade")
    assert result.value == pytest.approx((ratio * kept.click).sum() / 600)


def test_slots_that_are_words_go_in_the_order_of_the_rows():
    options = {"estimators": "rips", "propensity": "conditional", "click_model": "cascade"}
    words = FRAME.assign(slot=np.array(["top", "middle", "bottom"])[FRAME.slot - 1])
    assert evaluate(words, **options).value == evaluate(**options).value


def test_slots_that_are_words_are_not_ordered_by_shuffled_rows():
    def named(*words):
        return FRAME.assign(slot=np.array(words)[FRAME.slot - 1])

    expected = evaluate(estimators="rips", **CASCADE).value
    upside_down = named("Top", "Middle", "Bottom").iloc[::-1]
    assert evaluate(upside_down, estimators="rips", **CASCADE).value == pytest.approx(expected)
    own_words = named("hero", "rail", "footer")
    assert evaluate(own_words, estimators="rips", **CASCADE).value == expected
    shuffled = own_words.sample(frac=1, random_state=0)
    with pytest.raises(ob.InputError, match="the rows do not show their order"):
        evaluate(shuffled, estimators="rips", **CASCADE)
    assert "is a guess" in " ".join(evaluate(shuffled).plan["notes"])


def test_only_a_users_own_context_is_said_to_be_left_out():
    assert "leave out" not in " ".join(evaluate().plan["notes"])
    assert "leave out 'price', since" in " ".join(evaluate(PRICED, context="price").plan["notes"])


def test_every_form_of_a_target_gives_one_value():
    one_hot = pd.get_dummies(FRAME.new).astype(float)
    scores = FRAME.filter(like="next_").set_axis(ITEMS, axis=1)
    found = [
        evaluate(),
        evaluate(FRAME.assign(p=1.0 * (FRAME.new == FRAME["item"])), target_prob="p"),
        evaluate(FRAME.join(one_hot.add_prefix("p_")), target_probs="p_"),
        evaluate(target=lambda rows: rows["new"]),
        evaluate(target_action=FRAME.new.to_numpy().reshape(-1, 3)),
        evaluate(target=ob.PlackettLuce(scores, temperature=0)),
        evaluate(target=ob.PlackettLuce(scores[::3], temperature=0)),
        evaluate(propensity=None, logging_scores="old_"),
    ]
    assert [each.value for each in found] == pytest.approx([BY_HAND] * len(found))


def test_uniform_and_a_fixed_list():
    uniform = (FRAME.click / FRAME.marginal).sum() / 5 / 600
    assert evaluate(target="uniform").value == pytest.approx(uniform)
    fixed = FRAME.assign(new=np.array(list("cab"))[FRAME.slot - 1])
    assert evaluate(target="always:c+a+b").value == evaluate(fixed).value


def test_the_logging_policy_has_no_lift():
    result = evaluate(
        estimators="auto", propensity=None, logging_scores="old_", target_scores="old_"
    )
    assert (result.value, result.targets["lift"][0]) == pytest.approx((FRAME.click.sum() / 600, 0))


@pytest.mark.parametrize("click_model", ["independent", "cascade"])
def test_without_propensities_a_ranker_is_fitted(click_model):
    result = evaluate(
        estimators=None,
        propensity=None,
        context=["x0", "x1"],
        target_scores="next_",
        click_model=click_model,
    )
    assert result.interval[0] < SAMPLED < result.interval[1]
    assert result.table.set_index("estimator")["value"][["auto", "dm"]].tolist() == pytest.approx(
        [SAMPLED] * 2, rel=0.1
    )


SAME_ITEM = FRAME.assign(new=FRAME.groupby("list").new.transform("first"))
TOP_HEAVY = FRAME.assign(p_a=0.6, p_b=0.1, p_c=0.1, p_d=0.1, p_e=0.1)
CASCADE = {"propensity": "conditional", "click_model": "cascade"}
PRICED = FRAME.assign(price=np.arange(len(FRAME)))


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (changed(4, slot=1), {}, "column 'slot', in the list '1': another row of this list has"),
        (
            changed(4, item=FRAME["item"][3]),
            {},
            "in the list '1': the item '.' is in this list twice",
        ),
        (changed(4, slot=None), {}, "column 'slot', in the list '1': the value is missing"),
        (changed(4, list=None), {}, "column 'list': the value is missing"),
        (changed(4, marginal=0), {}, "column 'marginal', in the list '1': it is 0"),
        (FRAME.drop(index=4), CASCADE, "in the list '1': the list lacks a slot above this one"),
        (SAME_ITEM, {}, "column 'new', in the list '0': the target shows the item '.' twice"),
        (FRAME, {"target": "always:a"}, re.escape("as in always:a+b+c")),
        (FRAME, {"target": "always:a+b+a"}, "shows the item 'a' twice"),
        (FRAME, {"target": lambda _: "a"}, "shows the item 'a' twice"),
        (TOP_HEAVY, {"target_probs": "p_"}, "the item 'a' sum to 1.8 over this list's slots"),
        (TOP_HEAVY, {"target_probs": "p_", **CASCADE}, "again lower in the list"),
        (changed(4, next_a=9), {"target_scores": "next_"}, "differ between the rows of one list"),
        (FRAME.drop(columns="next_b"), {"target_scores": "next_"}, "Missing: 'next_b'"),
        (FRAME, {"logging_scores": "old_"}, "scores or its propensities, not both"),
        (FRAME, {"target": ob.PlackettLuce(np.zeros(5))}, "which column of the scores"),
        (FRAME, {"estimators": "rips"}, "--click-model cascade.*These can: auto.*iips"),
        (FRAME, {"estimators": "pi"}, "draws independently"),
        (FRAME, {"estimators": "mips"}, "mips cannot run"),
        (FRAME, {"decision": "item"}, "cannot also be the decision"),
        (PRICED, {"action_features": ["price"]}, "differs from this item's earlier rows"),
        (PRICED, {"position": "price"}, "1,800 distinct positions; the limit is 200"),
    ],
)
def test_bad_input_names_its_cause(frame, options, message):
    with pytest.raises(ob.InputError, match=message):
        evaluate(frame, **options)


def test_a_missing_slot_does_no_harm_under_independent_clicks():
    assert FRAME.click[4] == 0
    assert evaluate(FRAME.drop(index=4)).value == pytest.approx(BY_HAND)


def test_slots_that_are_drawn_apart_may_repeat_an_item():
    item = np.random.default_rng(0).choice(ITEMS, len(FRAME))
    frame = FRAME.assign(item=item, click=1.0 * (item == "a"))
    result = evaluate(frame, "always:a", "sn-iips,pi", propensity="1/5")
    assert result.table["value"].tolist() == pytest.approx([3, 3], rel=0.3)


def test_items_features_serve_the_models_and_stay_out_of_the_context():
    frame = FRAME.assign(price=FRAME["item"].map(ord), kind=FRAME["item"].isin(["a", "b"]))
    described = evaluate(
        frame, None, "auto", context=["x0", "x1"], action_features=["price", "kind"]
    )
    assert described.interval[0] < SORTED < described.interval[1]
    mistaken, plain = (evaluate(frame, None, "dm", context=x) for x in (["x0", "price"], ["x0"]))
    assert mistaken.value == plain.value


def test_clicks_that_cascade_draw_a_warning():
    def warns(frame):
        return "--click-model cascade" in " ".join(evaluate(frame).targets["warnings"][0])

    assert warns(make("cascade")[0])
    assert not warns(FRAME)


@pytest.mark.parametrize("form", ["always", "by context", "probability", "probability of a list"])
def test_one_item_in_every_slot_gets_no_verdict_where_lists_cannot_be_seen(form):
    options = {"decision": None, "context": ["x0", "x1"], "estimators": "sn-iips"}
    frame = SAME_ITEM.assign(p=1.0 * (SAME_ITEM["item"] == "a"))
    target = {
        "always": {"target": "always:a"},
        "by context": {},
        "probability": {"target_prob": "p"},
        "probability of a list": {"target_prob": "p", "decision": "list"},
    }
    result = evaluate(frame, **options | target[form])
    assert result.verdict == "this log cannot tell"
    assert "in several slots" in result.targets["warnings"][0][0]


def test_without_a_decision_a_value_is_per_row_and_a_valid_list_is_not_challenged():
    result = evaluate(decision=None, context=["x0", "x1"])
    assert result.value == pytest.approx(BY_HAND / 3)
    assert "in several slots" not in " ".join(result.targets["warnings"][0])


def test_lists_of_one_user_count_as_a_group():
    user = FRAME["list"] % 60
    frame = FRAME.assign(user="u" + user.astype(str), click=FRAME.click * (user % 2))
    assert evaluate(frame, context=["user"]).interval == evaluate(frame, group="user").interval
