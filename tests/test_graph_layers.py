"""The graph networks' parts, against dense references and enumeration."""

from itertools import product

import numpy as np
import pytest
import torch
from graph_cases import small_graph, space_of
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from opebench.datasets.graphs.graph import ITEM, LIKED, USER, pair_level
from opebench.datasets.graphs.metagraph import MetaGraph
from opebench.policies.graph import counts, item_models, mgpolicy
from opebench.policies.graph.attention import AttentionStack, GatedSkip
from opebench.policies.graph.choices import log_total
from opebench.policies.graph.counts import COLLABORATIVE, InstanceCounts
from opebench.policies.graph.item_models import EASE, ItemKNN
from opebench.policies.graph.network import HistoryEncoder, Neighbourhood
from opebench.policies.graph.paths import round_trips, user_to_item
from opebench.policies.task import Inputs
from opebench.policies.zoo import parse_network


def shaken(module):
    """In float64, with every weight away from its starting value."""
    torch.manual_seed(0)
    for weight in module.double().parameters():
        weight.data += 0.3 * torch.randn_like(weight)
    return module


def adjacency(graph, pattern, k):
    dense = np.zeros((graph.sizes[pattern.start], graph.sizes[pattern.end] + 1), bool)
    np.put_along_axis(dense, graph.neighbours(pattern, k), True, axis=1)
    return dense[:, :-1]


def dense_layer(layer, nodes, masks):
    """HGT's equations, with a (targets, sources) array for each head."""

    def heads(linears, types, kind):
        mapped = linears[types.index(kind)](nodes[kind])
        return mapped.unflatten(1, (layer.heads, -1)).transpose(0, 1)

    made = {}
    for target in layer.targets:
        logits, messages, allowed = [], [], []
        for e, kind in enumerate(layer.kinds):
            if kind.target == target:
                key = heads(layer.key, layer.sources, kind.source) @ layer.affinity[e]
                query = heads(layer.query, layer.targets, target)
                logits.append(query @ key.mT * layer.prior[e] / key.shape[2] ** 0.5)
                messages.append(heads(layer.value, layer.sources, kind.source) @ layer.message[e])
                allowed.append(torch.tensor(masks[e]))
        allowed = torch.cat(allowed, 1)
        weights = torch.cat(logits, 2).masked_fill(~allowed, -1e9).softmax(2) * allowed
        heard = (weights @ torch.cat(messages, 1)).transpose(0, 1).flatten(1)
        output = layer.output[layer.targets.index(target)]
        made[target] = nodes[target] + output(torch.nn.functional.gelu(heard))
    return made


@given(st.integers(0, 10**6), st.sampled_from([1, 2, 4]), st.sampled_from([None, (0.2, 0.7)]))
def test_attention_equals_a_dense_reference_in_value_and_gradient(seed, heads, hidden):
    graph, k = small_graph(seed), 3
    patterns = [*map(MetaGraph.of, graph.steps), *graph.metagraphs]
    stack = shaken(AttentionStack(graph, patterns, 8, 1, heads, k))
    nodes = {
        kind: torch.randn(size, 8, dtype=torch.float64, requires_grad=True)
        for kind, size in graph.sizes.items()
    }
    masks = [adjacency(graph, pattern, k) for pattern in patterns]
    if hidden:
        level = pair_level(*np.indices((graph.sizes[USER], graph.sizes[ITEM])))
        seen = (level < hidden[0]) | (level >= hidden[1])
        masks[patterns.index(MetaGraph.of(LIKED))] &= seen
        masks[patterns.index(MetaGraph.of(LIKED.back()))] &= seen.T

    def with_gradients(made):
        flat = torch.cat([made[kind] for kind in graph.sizes])
        loss = (flat * torch.arange(flat.numel()).view_as(flat).sin()).sum()
        return [flat, *torch.autograd.grad(loss, [*nodes.values(), *stack.parameters()])]

    expected = with_gradients(dense_layer(stack.layers[0], nodes, masks))
    torch.testing.assert_close(with_gradients(stack(nodes, hidden)), expected)


@pytest.mark.parametrize("authors", [True, False])
def test_han_equals_a_dense_reference(authors):
    graph = small_graph(1)
    network = shaken(parse_network(f"han:dim=8:heads=2:neighbours=3:{authors=}")(space_of(graph)))
    tower, nodes = network.towers[1], network.nodes()[ITEM]
    maps, heard = tower.project[0](nodes).unflatten(1, (-1, 2, 4)).permute(1, 2, 0, 3), []
    for k, path in enumerate(round_trips(graph, ITEM)):
        mapped, (own, other) = maps[k if authors else 0], tower.ends[0, k]
        logits = mapped @ own[:, :, None] + (mapped @ other[:, :, None]).mT
        allowed = torch.tensor(adjacency(graph, path, 3))
        weights = torch.nn.functional.leaky_relu(logits, 0.2).masked_fill(~allowed, -1e9).softmax(2)
        heard.append(torch.nn.functional.elu((weights * allowed) @ mapped).transpose(0, 1))
    heard = torch.stack(heard).flatten(2)
    share = tower.semantic[0](heard).mean(1, keepdim=True).softmax(0)
    torch.testing.assert_close(network.encode(None).items, nodes + (share * heard).sum(0))


@pytest.mark.parametrize("seed", range(3))
def test_mcrec_pools_real_instances_and_none_through_the_item_itself(seed):
    graph = small_graph(seed)
    network = shaken(parse_network("mcrec:dim=4:neighbours=64")(space_of(graph)))
    pairs = torch.tensor(list(product(range(graph.sizes[USER]), range(graph.sizes[ITEM]))))
    some = 0
    ones = {kind: torch.ones_like(z) for kind, z in network.nodes().items()}
    for path, found in zip(user_to_item(graph), network.paths, strict=True):
        context = found(ones, ones, *pairs.T).any(1).view(graph.sizes[USER], -1)
        first, *rest = (graph.matrix(step).toarray() for step in path)
        onward = np.linalg.multi_dot([*rest, np.eye(graph.sizes[ITEM])])
        if path[0] == LIKED:
            np.fill_diagonal(onward, 0)
        assert not (context.numpy() & (first @ onward == 0)).any()
        some += context.sum()
    assert some > len(pairs) / 2


@given(st.integers(0, 10**6), st.integers(1, 3))
def test_the_two_stage_gradient_equals_enumeration(seed, k):
    items, rng = 4, torch.Generator().manual_seed(seed)
    logits, ranks = (
        torch.randn(items, generator=rng, dtype=torch.float64, requires_grad=True) for _ in "gh"
    )
    log_p = logits.log_softmax(0)
    exact = sum(
        log_p[listed].sum().exp() * ranks[listed].softmax(0)[listed == 0].sum()
        for listed in torch.tensor(list(product(range(items), repeat=k)))
    )
    others = torch.tensor(list(product(range(items), repeat=k - 1)), dtype=torch.int64)
    estimates = mgpolicy.two_stage(*(x.expand(len(others), -1) for x in (log_p, ranks)), others)
    expected = (log_p.detach()[others].sum(1).exp() * estimates.exp()).sum()
    torch.testing.assert_close(expected, exact)
    torch.testing.assert_close(
        *(torch.autograd.grad(x, (logits, ranks), retain_graph=True) for x in (expected, exact))
    )


def test_the_sampled_policy_approaches_the_one_that_is_served(monkeypatch):
    monkeypatch.setattr(mgpolicy, "CATALOGUE_DRAWS", 4000)
    monkeypatch.setattr(mgpolicy, "NEIGHBOUR_DRAWS", 4000)
    graph = small_graph(2)
    space, items = space_of(graph), torch.arange(graph.sizes[ITEM])
    network = shaken(parse_network("mgpolicy:dim=4:candidates=1")(space)).float()
    user = torch.full_like(items, int((space.history < len(items)).sum(1).argmax()))
    step, codes = torch.full_like(items, space.history.shape[1]), network.encode(None)
    state = network.state(codes, user)
    # With one candidate, the policy is the nominator.
    nominator = network.ranking_scores(codes, user, None) - network.value(codes, state, user, None)
    sampled = network.log_prob(codes, state, user, step, items, 1).exp()
    torch.testing.assert_close(sampled, nominator[0].softmax(0), rtol=0.15, atol=0)


@pytest.mark.parametrize(
    "request_", ["strict=true", "strict=false", "attentive=false:guided=false:strict=true"]
)
def test_candidates_come_first_and_none_is_already_liked(request_):
    graph = small_graph(3, items=60)
    space, user = space_of(graph), torch.arange(graph.sizes[USER])
    network = shaken(parse_network(f"mgpolicy:dim=4:candidates=3:{request_}")(space)).float()
    scores, best = network.eval()(None, user).sort(descending=True)
    assert (scores[:, 2] - scores[:, 3] >= mgpolicy.GAP - 1e-3).all()
    liked = torch.tensor((space.history[:, :4, None] == np.arange(60)).any(axis=1))
    ways = network.reach.count(user, None)
    assert not liked.gather(1, best[:, :3]).any()
    enough = ((ways > 0) & ~liked).sum(1) >= 3
    assert enough.any()
    assert request_ == "strict=false" or (ways.gather(1, best[:, :3])[enough] > 0).all()


def test_a_state_and_its_neighbours_have_seen_only_earlier_likes():
    graph = small_graph(4)
    space = space_of(graph)
    memory, reach = (
        shaken(HistoryEncoder(space, 4)),
        Neighbourhood(space, graph, graph.metagraphs, 64),
    )
    items = torch.randn(graph.sizes[ITEM], 4, dtype=torch.float64)
    states, every = memory(items), torch.arange(len(items))[None]
    near = {
        kind: sum(adjacency(graph, x, 64).astype(int) for x in graph.metagraphs if x.start == kind)
        for kind in (USER, ITEM)
    }
    for user, history in enumerate(space.history):
        state, ways = torch.zeros(1, 4, dtype=torch.float64), near[USER][user]
        for step, item in enumerate(history):
            at = torch.tensor([user]), torch.tensor([step])
            torch.testing.assert_close(memory.read(states, *at), state)
            np.testing.assert_array_equal(reach.count(at[0], every, at[1])[0], ways)
            if item < len(items):
                state, ways = memory.gru(items[[item]], state), ways + near[ITEM][item]


def test_hgts_skip_is_gated_and_normalised():
    skip, (node, update) = shaken(GatedSkip(6)).eval(), torch.randn(2, 5, 6, dtype=torch.float64)
    gate = skip.gate.sigmoid()
    torch.testing.assert_close(skip(node, update), skip.norm(gate * update + (1 - gate) * node))


def test_lightgcn_equals_a_dense_reference():
    graph = small_graph(5)
    network = parse_network("lightgcn:dim=4:layers=2")(space_of(graph))
    likes = torch.tensor(graph.matrix(LIKED).toarray())
    step = likes / (likes.sum(1, keepdim=True) * likes.sum(0)).clamp(min=1).sqrt()
    users, items = (network.nodes()[kind] for kind in (USER, ITEM))
    expected = (items + step.T @ users + step.T @ step @ items) / 3
    torch.testing.assert_close(network.encode(None).items, expected)
    torch.testing.assert_close(network.encode((0, 1)).items, items / 3)
    pull = torch.randn_like(expected)
    torch.testing.assert_close(
        *(
            torch.autograd.grad(x, (users, items), pull)
            for x in (network.encode(None).items, expected)
        )
    )


def test_the_sampled_softmaxs_total_has_the_value_and_gradient_of_logsumexp():
    torch.manual_seed(0)
    given = [(9 * torch.randn(x)).requires_grad_() for x in [(2, 5, 3), (2, 7, 3), (2, 7)]]
    users, items, bias = given
    both = log_total(*given)[0], (users @ items.mT + bias[:, None]).logsumexp(2)
    pull = torch.randn(2, 5)
    torch.testing.assert_close(*both)
    torch.testing.assert_close(
        *(torch.autograd.grad(x, given, pull) for x in both), atol=1e-3, rtol=0
    )


def all_scores(model):
    users = model.graph.sizes[USER]
    return model(Inputs(np.ones((users + 1, 1)), np.arange(users + 1)))


@pytest.mark.parametrize("items", [4, 30])  # fewer items than users, and more
def test_ease_equals_its_closed_form(items):
    likes = (graph := small_graph(6, items)).matrix(LIKED).toarray()
    inverse = np.linalg.inv(likes.T @ likes + 3 * np.eye(items))
    found = all_scores(EASE(graph, 3))
    np.testing.assert_allclose(found[:-1], likes - likes @ inverse / inverse.diagonal(), atol=1e-5)
    assert found[-1].argmax() == likes.sum(axis=0).argmax()


def test_ease_keeps_the_most_liked_items_of_a_large_graph(monkeypatch):
    monkeypatch.setattr(item_models, "MAX_SIDE", 5)
    found = all_scores(EASE(small_graph(6, 30), 3))
    assert (np.abs(found) > 1e-5).any(axis=0).sum() == 5


def test_item_knn_sums_cosines():
    likes = (graph := small_graph(7, 20)).matrix(LIKED).toarray()
    fans = likes.sum(axis=0)
    cosine = likes.T @ likes / (np.sqrt(np.outer(fans, fans)) + 2) * (1 - np.eye(20))
    np.testing.assert_allclose(all_scores(ItemKNN(graph, 20, 2))[:-1], likes @ cosine, atol=1e-5)
    nearest = all_scores(ItemKNN(graph, 1, 2))[:-1].sum(axis=1)
    np.testing.assert_allclose(nearest, likes @ cosine.max(axis=1), atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_instance_counts_equal_dense_products(seed, monkeypatch):
    monkeypatch.setattr(counts, "RIDGE_STEPS", 7)  # one for each user makes the solver exact
    module = InstanceCounts(graph := small_graph(seed, 20))
    likes = graph.matrix(LIKED).toarray()
    liked, tables = module(torch.arange(len(likes) + 1))
    assert not torch.stack([liked, *tables])[..., -1].any()  # an unknown user

    def check(table, expected):
        expected = expected * (1 - likes)
        expected *= 20 / np.maximum(np.abs(expected).sum(axis=1, keepdims=True), 1e-9)
        np.testing.assert_allclose(table.T[:-1], expected, atol=2e-3)

    check(tables[0], -np.linalg.solve(likes @ likes.T + module.penalty * np.eye(7), likes))
    normal = likes / np.sqrt(np.outer(likes.sum(axis=1), likes.sum(axis=0)).clip(min=1))
    check(tables[1], likes @ normal.T @ normal)
    shared = sparse.vstack([each for _, each in graph.instances(graph.metagraphs[0])]).toarray()
    check(
        tables[COLLABORATIVE], likes @ (shared / shared.sum(axis=1, keepdims=True).clip(1) ** 0.5)
    )
