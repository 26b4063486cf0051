"""The graph networks' parts, against dense references and enumeration."""

from itertools import product

import numpy as np
import pytest
import torch
from graph_cases import small_graph, space_of
from hypothesis import given
from hypothesis import strategies as st

from opebench.datasets.graphs.graph import ITEM, LIKED, USER, pair_level
from opebench.datasets.graphs.metagraph import MetaGraph
from opebench.policies.graph import mgpolicy
from opebench.policies.graph.attention import AttentionStack
from opebench.policies.graph.network import HistoryEncoder, Neighbourhood
from opebench.policies.graph.paths import round_trips, user_to_item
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


def test_han_equals_a_dense_reference():
    graph = small_graph(1)
    network = shaken(parse_network("han:dim=8:heads=2:neighbours=3")(space_of(graph)))
    tower, nodes = network.towers[1], network.nodes()[ITEM]
    mapped = tower.project[0](nodes).unflatten(1, (2, -1)).transpose(0, 1)
    heard = []
    for path, (own, other) in zip(round_trips(graph, ITEM), tower.ends[0], strict=True):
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
    for path, found, windows in zip(
        user_to_item(graph), network.paths, network.encode(None).more, strict=True
    ):
        context = found(torch.ones_like(windows), *pairs.T).any(1).view(graph.sizes[USER], -1)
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
    liked, ways = network.reach.liked(user), network.reach.count(user, None)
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
