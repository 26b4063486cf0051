"""A whole slate trial in opebench and in the real obp, and the cost of a large one, on one thread.

The trial: generate 10,000 lists of 3 from 10 items, find the target's true value and its
probabilities, and compute obp's seven estimates. Each side has 10,000 distinct contexts, and runs
in a process of its own. Imports are not timed.
"""

import os
import sys
import time

from measure import python, table

LISTS, ITEMS, SLOTS = 10_000, 10, 3
SEVEN = "sips,iips,rips,sn-sips,sn-iips,sn-rips,cascade-dr"
LARGE = "run --scenario slates --set n=100000 --set items=100 --set slots=10 --trials 1 --jobs 1"


def ours(names: str) -> float:
    from opebench.estimators.apply import estimate, parse_estimators
    from opebench.synthetic.scenarios.slates import Slates

    def trial(lists: int) -> None:
        scenario = Slates(n=lists, contexts=lists, items=ITEMS, slots=SLOTS, clicks="independent")
        world = scenario.world(None)
        world.value(target := scenario.target_policy(world))
        sample = scenario.draw(world, 0, 0).sample(target, "logged")
        for request in parse_estimators(names):
            estimate(request, sample)

    trial(100)  # it loads what is imported lazily
    start = time.process_time()
    trial(LISTS)
    return time.process_time() - start


def theirs() -> float:
    import numpy as np
    from obp import dataset, ope
    from sklearn.tree import DecisionTreeRegressor

    start = time.process_time()
    generator = dataset.SyntheticSlateBanditDataset(
        n_unique_action=ITEMS,
        len_list=SLOTS,
        dim_context=5,
        reward_structure="independent",
        base_reward_function=dataset.logistic_reward_function,
        behavior_policy_function=dataset.linear_behavior_policy_logit,
    )
    log = generator.obtain_batch_bandit_feedback(LISTS)
    logits = log["context"] @ np.random.default_rng(0).normal(size=(5, ITEMS))
    generator.calc_ground_truth_policy_value(log["context"], logits)
    probs = generator.obtain_pscore_given_evaluation_policy_logit(log["action"], logits)
    names = (f"evaluation_policy_pscore{x}" for x in ("", "_item_position", "_cascade"))
    target = dict(zip(names, probs, strict=True))
    every = generator.calc_evaluation_policy_action_dist(log["action"], logits)
    model = ope.SlateRegressionModel(DecisionTreeRegressor(max_depth=3), SLOTS, ITEMS, "iw")
    q_hat = model.fit_predict(
        *(log[key] for key in ("context", "action", "reward", "pscore_cascade")), probs[2], every
    )
    peers = [
        getattr(ope, f"{prefix}Slate{name}IPS")(SLOTS)
        for name in ("Standard", "Independent", "RewardInteraction")
        for prefix in ("", "SelfNormalized")
    ]
    for peer in [*peers, ope.SlateCascadeDoublyRobust(SLOTS, ITEMS)]:
        peer.estimate_policy_value(
            **log, **target, q_hat=q_hat, evaluation_policy_action_dist=every
        )
    return time.process_time() - start


def main() -> None:
    os.environ["TQDM_DISABLE"] = "1"  # obp's progress bars
    sides = {"obp": "obp", "opebench": SEVEN, "opebench, with auto": f"auto,{SEVEN}"}
    seconds = {
        name: float(python(__file__, each, one_thread=True).output) for name, each in sides.items()
    }
    table(
        ["A trial in", "CPU seconds", "Times faster"],
        ([name, f"{each:.2f}", f"{seconds['obp'] / each:.0f}"] for name, each in seconds.items()),
    )
    large = python("-m", "opebench", *LARGE.split(), one_thread=True)
    table(
        ["Command", "CPU seconds", "Peak MB"],
        [[LARGE, f"{large.cpu:.0f}", f"{large.megabytes:.0f}"]],
    )


if __name__ == "__main__":
    print(theirs() if sys.argv[1] == "obp" else ours(sys.argv[1]))
