"""What a GPU needs of training. All but the last tests check it on the CPU."""

from importlib import import_module

import numpy as np
import pandas as pd
import pytest
import torch
from graph_cases import ALL, FIXED, NETWORKS, REAL, SMALL, make_trial, scenario
from torch.utils._python_dispatch import TorchDispatchMode

import opebench as ob
from opebench.estimators import RULES
from opebench.estimators.apply import rule_weights
from opebench.policies import device_rules, devices
from opebench.policies.batch import split_by_context
from opebench.policies.learners import parse_learner
from opebench.policies.search import Search
from opebench.policies.trainer import reproducible
from opebench.policies.zoo import parse_network

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
ON_HOST = {"minvar", "stablevar", "uips-shuffled", "uips-wide-shuffled"}
"""These rules read more than one vector a quantity."""


@pytest.fixture(scope="module", params=[{}, REAL], ids=["simulated", "real"])
def task(request):
    return make_trial(scenario(**request.param).world(None), **request.param).task


@pytest.fixture
def as_if_on_a_gpu(monkeypatch):
    """Tensors then refuse to be read as arrays, as a GPU's do."""

    def refuse(*_, **__):
        raise TypeError("can't convert a device's tensor to numpy")

    monkeypatch.setattr(device_rules, "is_host", lambda _: False)
    monkeypatch.setattr(torch.Tensor, "__array__", refuse)


def weights_and_place(rule, task, **params):
    """Return a rule's weights in a second step, the host's, and whether that step used the host."""
    torch.manual_seed(0)
    part = split_by_context(task, None, False, np.random.default_rng(0))[0]
    batch, asked = part.batch(parse_network("two-tower")(task.space), "estimated", 0, "cpu"), []

    def on_host():
        asked.append(True)
        return batch.sample

    for _ in range(2):
        found = device_rules.batch_weights(rule, batch, batch.log_prob, on_host, params)
    return found.numpy(), rule_weights(rule, batch.sample, **params), len(asked) > 1


def test_built_in_rules_give_the_hosts_weights_on_a_device(task, as_if_on_a_gpu):
    for name in RULES:
        rule = RULES[name]
        params = dict.fromkeys(rule.grid, 0.7)
        found, expected, used_host = weights_and_place(rule, task, **params)
        np.testing.assert_allclose(found, expected, rtol=1e-4, err_msg=name)
        assert used_host == (name in ON_HOST), name


def test_a_plugin_that_needs_numpy_runs_on_the_host(task, as_if_on_a_gpu, scratch_registry):
    ob.weight_rule("numpy")(lambda sample: np.minimum(sample.ratio, 2))
    ob.weight_rule("unlike")(lambda sample: sample.ratio * sample.ratio[:2].std())  # ddof differs
    ob.weight_rule("portable")(lambda sample: sample.ratio.clip(max=2))
    for name in ("numpy", "unlike", "portable"):
        found, expected, used_host = weights_and_place(RULES[name], task)
        np.testing.assert_allclose(found, expected, rtol=1e-4)
        assert used_host == (name != "portable")


def test_training_on_the_cpu_leaves_every_generator_as_it_was(monkeypatch):
    seeded = []
    monkeypatch.setattr(torch.cuda, "manual_seed_all", seeded.append)
    before = torch.get_rng_state()
    with reproducible(3, "cpu"):
        torch.rand(2)
    assert torch.equal(torch.get_rng_state(), before)
    assert not seeded


def test_with_a_scheduler_each_worker_chooses_its_device(monkeypatch):
    module, sent = import_module("opebench.experiments.learn"), []

    def send(config, scenarios, *_):
        sent.extend(scenarios)
        raise InterruptedError

    monkeypatch.setattr(module, "run_scenarios", send)
    monkeypatch.setattr(module, "choose_device", None)
    with pytest.raises(InterruptedError):
        ob.learn("hgt", "graph", 1, scheduler="never joined", rounds=1, **SMALL)
    [job] = sent
    [outcome] = job.score(job.draw(0, 0), job.methods).values()
    assert (job.device, outcome.device) == ("auto", devices.choose_device("auto"))


class Waits(TorchDispatchMode):
    """Records the operations that would make a GPU wait for the host, or the host for it."""

    KNOWN = (
        "_local_scalar_dense",
        "nonzero",
        "masked_select",
        "unique",
        "lift_fresh",
        "multinomial",
        "repeat_interleave",
        "bincount",
        "isin",
    )

    def __init__(self):
        super().__init__()
        self.found, self.count = [], 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name, self.count = str(operation), self.count + 1
        indices = args[1] if name.startswith(("aten.index.", "aten.index_put")) else ()
        by_mask = any(each is not None and each.dtype == torch.bool for each in indices)
        if by_mask or any(known in name for known in self.KNOWN):
            self.found.append(name)
        return operation(*args, **(kwargs or {}))


def warm_step(learner, task, device):
    """One step of training, after a first one has put the batch on the device."""
    learner = parse_learner(learner)
    (shared, own), *_ = Search(task, scenario(), 0, device).configurations(learner)
    module = parse_network(shared["policy"])(task.space).to(device)
    rng = np.random.default_rng(0)
    parts = (
        module.split_log(task, None)
        if learner.method.network
        else split_by_context(task, None, False, rng)
    )

    def step():
        batch = parts[0].batch(module, task.source, 0, device)
        learner.method.function(batch, **own).backward()

    step()
    return step


@pytest.mark.parametrize("learner", [*sorted(set(ALL) - set(FIXED)), "mgpolicy-uips", "uips"])
def test_a_step_has_no_transfer_and_no_synchronisation(learner, task, as_if_on_a_gpu, monkeypatch):
    step = warm_step(learner, task, "cpu")
    for name in ("numpy", "tolist", "cpu"):
        monkeypatch.setattr(torch.Tensor, name, None)
    with Waits() as waits:
        step()
    assert waits.count > 10
    assert waits.found == []


def test_workers_share_a_gpu_and_running_out_names_the_settings(monkeypatch):
    shares = []
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (20e9, 24e9))
    monkeypatch.setattr(torch.cuda, "set_per_process_memory_fraction", shares.append)
    monkeypatch.setattr(torch.cuda, "get_per_process_memory_fraction", lambda: 0.7)
    for chosen, expected in [(False, 2), (True, 16)]:
        workers, share = devices.gpu_workers(16, chosen)
        assert workers == expected
        assert workers * share * 24e9 < 20e9
    with (
        pytest.raises(MemoryError, match=r"--jobs.*batch.*dim"),
        devices.within_memory("cuda", 0.4),
    ):
        raise torch.cuda.OutOfMemoryError
    assert shares == [0.4, 0.7]


@needs_gpu
@pytest.mark.parametrize("learner", NETWORKS)
def test_on_a_gpu_a_step_never_waits(learner, task):
    step = warm_step(learner, task, "cuda")
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert step() is None
    finally:
        torch.cuda.set_sync_debug_mode("default")


@needs_gpu
def test_a_gpu_learns_what_the_cpu_does(tmp_path):
    results = [
        ob.learn(ALL, "graph", 1, device=device, out=tmp_path / device, rounds=6, **SMALL)
        for device in ("cuda", "cpu")
    ]
    gpu, cpu = (x.table.query("metric == 'ndcg@10'").set_index("learner")["mean"] for x in results)
    np.testing.assert_allclose(gpu, cpu[gpu.index], atol=0.08)
    assert results[0].policy("mgpolicy").recommend(pd.DataFrame({"user": [3]})).shape == (1, 1)
