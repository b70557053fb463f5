import networkx as nx
import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st

import flowgraph as fg
from flowgraph import edits, testing

X = np.random.default_rng(0).normal(size=(20, 3))


def assert_same_outputs(a, b, x):
    assert (a.inputs, a.outputs) == (b.inputs, b.outputs)
    np.testing.assert_allclose(fg.forward(b, x).outputs, oracle.outputs(a, x), atol=1e-7)


@given(testing.problems(), st.integers(0, 2**16))
def test_simplify_keeps_the_outputs_and_leaves_nothing_unused(problem, seed):
    net, x, _ = problem
    net.weights = net.weights * (np.random.default_rng(seed).random(len(net.weights)) < 0.7)
    small = net.copy()
    edits.simplify(small)
    assert_same_outputs(net, small, x)
    assert len(small.weights) <= len(net.weights) and small.sequential == net.sequential
    for _, v, weight in small.edges.data("weight"):
        if weight == 0:  # it may stay only as part of a constant factor
            assert set(small.inputs).isdisjoint({v, *nx.ancestors(small, v)})
            assert any(small.nodes[node].get("product") for node in {v, *nx.descendants(small, v)})
    needed = {*small.inputs, *small.outputs}.union(*(nx.ancestors(small, o) for o in small.outputs))
    assert len(small) - len(needed) <= net.sequential
    again = small.copy()
    edits.simplify(again)
    oracle.same_graph(again, small)


def test_a_constant_unit_is_folded_into_the_bias():
    net = fg.layered([3, 2, 1])
    net.remove_edges_from((x, ("h1", "sum")) for x in net.inputs)
    total = net.sum_of("o1")
    weight = nx.get_edge_attributes(net, "weight")
    expected = weight[fg.BIAS, total] + weight["h1", total] * np.tanh(
        weight[fg.BIAS, ("h1", "sum")]
    )
    edits.simplify(net)
    assert edits.hidden_units(net) == ["h2"] and len(net.weights) == 6
    assert net.edges[fg.BIAS, total]["weight"] == pytest.approx(expected)


@pytest.mark.parametrize("mark", [{"trainable": False}, {"tie": "b"}])
def test_a_frozen_or_tied_bias_keeps_its_value(mark):
    net = oracle.build(["x"], ["a", "b"], (fg.BIAS, "c", 2.0), ("c", "a", 3.0), ("x", "a", 1.0))
    for node in "ab":
        net.add_gain(fg.BIAS, node, 0.5, **mark)
    before = net.copy()
    edits.simplify(net)
    oracle.same_graph(net, before)


@pytest.mark.parametrize(("initial", "folded"), [(2.0, True), (0.0, False)])
def test_a_delayed_constant_is_constant_only_if_it_starts_that_way(initial, folded):
    net = oracle.build(["x"], ["y"], (fg.BIAS, "c", 2.0), ("late", "y", 3.0), ("x", "y", "z"))
    net.add_delay("c", "late", initial=initial)
    small = net.copy()
    edits.simplify(small)
    assert ("c" not in small) == folded
    assert_same_outputs(net, small, X[:, :1])


def test_a_product_with_a_silent_factor_goes():
    net = oracle.build(["x"], ["y"], ("x", "gate", 0.0), ("x", "y", 1.0), ("p", "y", 1.0))
    net.add_product("p", ["x", "gate"])
    edits.simplify(net)
    assert list(net.edges) == [("x", "y")]


@given(testing.problems(), st.data())
def test_new_links_and_units_change_no_output(problem, data):
    net, x, _ = problem
    nodes = st.sampled_from([node for node in net if isinstance(node, int)])
    grown, source, target = net.copy(), data.draw(nodes), data.draw(nodes)
    edits.add_unit(grown, "new", source, target)
    edits.add_link(grown, "new", "new", delay=data.draw(st.integers(0, 2 * net.sequential)))
    assert len(grown.weights) == len(net.weights) + 4
    assert_same_outputs(net, grown, x)


def test_training_puts_new_units_to_use():
    net, x, d = fg.layered([2, 1]), [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    assert min(fg.train(net, x, d).cost) == pytest.approx(1.0)
    for name in "abc":
        edits.add_unit(net, name, net.inputs, "o1")
    assert min(fg.train(net, x, d).cost) < 1e-6


def test_removing_a_unit_is_silencing_it():
    net = fg.topologies.fully_recurrent(3, 3, 1)
    silenced = net.copy()
    silenced.remove_edge(net.sum_of("h2"), "h2")
    edits.remove_unit(net, "h2")
    assert len(net.weights) == len(fg.topologies.fully_recurrent(3, 2, 1).weights)
    assert not [node for node in net if "h2" in str(node)]
    assert_same_outputs(silenced, net, X)


def test_a_unit_goes_with_the_helpers_that_serve_it_alone():
    net = fg.recurrent.lstm(3, 3, 1)
    silenced, sharing = net.copy(), net.copy()
    silenced.remove_edges_from([*silenced.out_edges("h2")])
    edits.remove_unit(net, "h2")
    assert len(net.weights) == len(fg.recurrent.lstm(3, 2, 1).weights)
    assert not [node for node in net if "h2" in str(node)]
    assert_same_outputs(silenced, net, X)

    for other in silenced, sharing:
        other.connect(("h2", "cell"), "o1", 0.5)
    edits.remove_unit(sharing, "h2")
    assert ("h2", "forget") in sharing and ("h2", "output") not in sharing
    assert_same_outputs(silenced, sharing, X)


def test_with_data_the_biases_take_up_a_removed_unit():
    net = fg.layered([3, 4, 2])
    before = fg.forward(net, X).outputs
    edits.remove_unit(net, "h1", X)
    np.testing.assert_allclose(fg.forward(net, X).outputs.mean(axis=0), before.mean(axis=0))


def test_a_network_still_takes_sequences_after_its_last_delay_goes():
    net = fg.topologies.fully_recurrent(3, 1, 1)
    edits.remove_unit(net, "h1")
    assert fg.forward(net, X.reshape(2, 10, 3)).outputs.shape == (2, 10, 1)


@pytest.mark.parametrize(
    ("edit", "arguments", "message"),
    [
        (edits.add_link, ("x1", "h1"), "already a branch"),
        (edits.add_link, ("x1", "h9"), "no node 'h9'"),
        (edits.add_unit, ("h1", "x1", "o1"), "'h1' is already in use"),
        (edits.add_unit, ("new", "x9", "o1"), "no node 'x9'"),
        (edits.add_unit, ("new", "x1", ["o1", "o1"]), "'new' -> .'o1', 'sum'."),
        (edits.add_unit, ("new", "x1", "o1", "tahn"), "unknown nonlinearity"),
        (edits.remove_unit, ("h9",), "no unit 'h9'"),
        (edits.remove_unit, ("o1",), "choose a hidden unit"),
        (edits.remove_unit, ("h2",), "factor of a product"),
        (edits.remove_unit, ("h1", [[1.0]]), "has 3 inputs"),
    ],
)
def test_a_failed_edit_changes_nothing(edit, arguments, message):
    net = fg.layered([3, 2, 1])
    net.add_product("p", ["x1", "h2"])
    before = net.copy()
    with pytest.raises((fg.NetworkError, ValueError), match=message):
        edit(net, *arguments)
    oracle.same_graph(net, before)
    assert net.graph == before.graph


@pytest.mark.parametrize(
    ("patterns", "words"),
    [
        (None, "train on 224 patterns, or at least 45"),
        (224, "within the advised 0.1"),
        (223, "but within 0.5"),
        (45, "but within 0.5"),
        (44, "over the limit of 0.5"),
    ],
)
def test_the_summary_applies_the_rule_of_thumb(patterns, words):
    net = fg.layered([4, 8, 3])  # 67 weights
    assert net.summary(patterns).startswith(str(net)) and words in net.summary(patterns)


@pytest.mark.parametrize("patterns", [0, 2.5, X])
def test_the_summary_takes_a_number_of_patterns(patterns):
    with pytest.raises(ValueError, match="give their number"):
        fg.layered([3, 1]).summary(patterns)


def test_a_units_sum_is_not_removed_in_its_place():
    net = fg.layered([1, 1, 1])
    with pytest.raises(fg.NetworkError, match="is the sum of the unit 'o1'"):
        edits.remove_unit(net, net.sum_of("o1"))
    oracle.same_graph(net, fg.layered([1, 1, 1]))


def test_gates_are_parts_of_their_cells():
    assert fg.edits.hidden_units(fg.recurrent.lstm(2, 3, 1)) == ["h1", "h2", "h3"]
