"""Building, editing and copying networks."""

import copy
import pickle

import networkx as nx
import numpy as np
import oracle
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import build

import flowgraph as fg
from flowgraph.graph.links import branch_of
from flowgraph.graph.wiring import read


def sample():
    net = fg.Network()
    for name in "ba":
        net.add_input(name)
    net.add_unit("h", bias=0.3)
    net.connect(["a", "b"], "h", tie="shared")
    net.connect("h", "h", 0.5, delay=2)
    net.add_product("p", ["h", "a"])
    net.add_output("p")
    net.add_output("h")
    return net


X = np.arange(8).reshape(4, 2) / 8


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda net: net.add_gain("a", ("h", "sum"), 3), "already a branch 'a' ->"),
        (lambda net: net.connect(["p", "a"], "h", delay=0), "already a branch"),
        (lambda net: net.connect(["a", "h"], "h", delay=2), "already a branch"),
        (lambda net: net.connect(["p", "p"], "h"), "already a branch 'p'"),
        (lambda net: net.connect("typo", "h"), "no node 'typo'"),
        (lambda net: net.connect("a", "typo"), "no node 'typo'"),
        (lambda net: net.connect("a", "h", delay=-1), "delay=-1"),
        (lambda net: net.connect("a", "h", delay=10**9), "whole number from 0"),
        (lambda net: net.connect(["a", "b"], "h", delay=10**6), "from 0 to 500,000"),
        (lambda net: net.connect("a", "h", np.nan, delay=3), "finite real number"),
        (lambda net: net.add_gain("u", "v", "0.5"), "weight of branch 'u' -> 'v' is '0.5'"),
        (lambda net: net.add_gain("u", "v", 1j), "finite real number"),
        (lambda net: net.add_gain("u", "v", 7, tie="shared"), "same value"),
        (lambda net: net.add_gain("u", "v", 7, tie=[]), "cannot name a tie"),
        (lambda net: net.add_gain("u", fg.BIAS, 1), "fixed at 1"),
        (lambda net: net.add_gain("u", None, 1), "None cannot name a node"),
        (lambda net: net.add_gain(["u"], "v", 1), "cannot name a node"),
        (lambda net: net.add_gain("u", "p", 1), "product node"),
        (lambda net: net.add_nonlinear("u", "v", "sigmoid"), "unknown nonlinearity 'sigmoid'"),
        (lambda net: net.add_unit("v", np.tanh), "Nonlinearity\\(name, function, derivative\\)"),
        (lambda net: net.add_unit("v", bias=np.inf), "finite"),
        (lambda net: net.add_unit("h"), "already"),
        (lambda net: net.add_delay("u", "v", initial=None), "initial value"),
        (lambda net: net.add_product("q", ["a", "a"]), "distinct factors"),
        (lambda net: net.add_product("h", ["u"]), "already sums"),
        (lambda net: net.add_input("a"), "already an input"),
        (lambda net: net.set_weight("p", "h", 1), "no gain 'p' -> 'h'"),
        (lambda net: net.set_weight("h", "h", 1), r"delay=0: .* from .*\('h', 'delay', 2\)"),
        (lambda net: net.set_weight("h", "h", 1, delay=10**12), "no gain"),
        (lambda net: net.get_weight("h", "h", delay=-1), "delay=-1"),
        (lambda net: net.get_weight("h", ("h", "delay", 1)), "has no weight"),
        (lambda net: net.get_weight("a", "typo"), "no node 'typo'"),
    ],
)
def test_a_refused_call_says_why_and_changes_nothing(call, message):
    net = sample()
    with pytest.raises(fg.NetworkError, match=message):
        call(net)
    oracle.same_graph(net, sample())
    assert net.graph == sample().graph


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda net: net.add_edge("a", "v"), "'a' -> 'v' needs exactly one .* has none"),
        (lambda net: net.add_edge("a", "v", weight=1, function="tanh"), "weight and function"),
        (lambda net: net.add_edge("a", "v", weight=float("nan")), "'a' -> 'v' is nan"),
        (lambda net: net.add_edge("a", "v", weight=[1, 2]), "finite real number"),
        (lambda net: net.add_edge("a", "v", delay=2), "a delay is one step"),
        (lambda net: net.add_edge("a", "v", function="nope"), "'a' -> 'v': unknown"),
        (lambda net: net.add_edge("a", fg.BIAS, weight=1), "fixed at 1"),
        (lambda net: net.add_edge("a", "p", weight=2), "fixed gain of 1"),
        (lambda net: net.remove_edges_from([("a", "p"), ("h", "p")]), "no factors"),
        (lambda net: net.add_edge("a", ("h", "sum"), weight=9), "are tied, but their weights"),
        (lambda net: net.add_edge("a", ("h", "sum"), trainable=False), "only one is trainable"),
    ],
)
def test_a_malformed_edit_is_named_when_the_network_is_used(edit, message):
    net = sample()
    edit(net)
    with pytest.raises(fg.NetworkError, match=message):
        fg.forward(net, X)
    assert "malformed" in str(net)


@pytest.mark.parametrize(
    "duplicate",
    [
        fg.Network.copy,
        copy.copy,
        copy.deepcopy,
        lambda net: pickle.loads(pickle.dumps(net)),
        lambda net: nx.relabel_nodes(net, str),
        lambda net: nx.relabel_nodes(net.copy(), {"b": 0, "h": 1, fg.BIAS: 2}, copy=False),
        nx.convert_node_labels_to_integers,
        lambda net: net.subgraph(net).copy(),
    ],
)
def test_copies_compute_the_same_and_share_nothing(duplicate):
    net = sample()
    expected, other = fg.forward(net, X).outputs, duplicate(net)
    assert_allclose(fg.forward(other, X).outputs, expected)
    other.randomize(1)
    other.add_input("last")
    other.connect("last", other.outputs[1], tie="shared")
    assert other.inputs[-1] == "last" and len(other.weights) == 3
    assert_array_equal(fg.forward(net, X).outputs, expected)
    oracle.same_graph(net, sample())


def test_a_copy_or_transpose_of_a_linearized_network_has_its_own_arrays():
    linear = fg.linearize(sample(), fg.forward(sample(), X))
    gain = linear.edges["a", "p"]["weight"]
    assert not np.shares_memory(linear.copy().edges["a", "p"]["weight"], gain)
    assert not np.shares_memory(fg.transpose(linear).edges["p", "a"]["weight"], gain)


def test_ports_keep_their_order_through_edits():
    net = sample()
    net.add_input("c")
    net.remove_node("a")
    net.add_input("a")
    assert (net.inputs, net.outputs) == (["b", "c", "a"], ["p", "h"])


def test_set_weight_sets_a_whole_tie():
    net = sample()
    net.set_weight("a", net.sum_of("h"), 4)
    assert net.edges["b", ("h", "sum")]["weight"] == 4
    assert net.weights.tolist() == [4, 0.3, 0.5]
    with pytest.raises(ValueError, match="3 free weights"):
        net.weights = [1, 2]


def test_weights_go_by_the_arguments_of_connect():
    net = nx.relabel_nodes(sample(), {"h": "g"})
    assert (net.get_weight("g", "g", delay=2), net.get_weight(fg.BIAS, "g")) == (0.5, 0.3)
    net.set_weight("g", "g", 0.25, delay=2)
    net.set_weight("a", "g", 4)
    assert net.weights.tolist() == [4, 0.3, 0.25]
    wiring = read(net)[0]
    for graph in net, wiring:
        assert branch_of(graph, ("a", "g")) == ("a", ("h", "sum"))
        assert branch_of(graph, ("a", "p")) == ("a", "p")
        assert branch_of(graph, ("g", "g", 2)) == (("h", "delay", 2), ("h", "sum"))
        for link in ("p", "g"), ("a", "typo"), ("g", "g", 1), "a":
            with pytest.raises(fg.errors.NotFoundError):
                branch_of(graph, link)


def test_each_free_weight_has_its_branch():
    net = sample()
    net.add_delay("p", "old", initial=7, trainable=True)
    assert net.free_branches == [group[0] for group in oracle.free_groups(net)]
    assert [net.get_weight(*edge) for edge in net.free_branches] == net.weights.tolist()
    for value, edge in enumerate(net.free_branches):
        net.set_weight(*edge, value)
    assert net.weights.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "make",
    [
        lambda *sizes: fg.layered(sizes),
        fg.topologies.fully_connected,
        fg.topologies.fully_recurrent,
        fg.recurrent.symmetric,
        fg.recurrent.lstm,
        lambda *sizes: fg.recurrent.narx(*sizes, 1, 1),
        lambda *sizes: fg.recurrent.time_delay(sizes, [1, 2]),
    ],
)
def test_names_take_the_place_of_counts(make):
    frame = pd.DataFrame(X, columns=["mass", "length"])
    for inputs in frame, frame.columns, ["mass", "length"], np.array(["mass", "length"]):
        net = make(inputs, 3, ("yes", "no"))
        assert (net.inputs, net.outputs) == (["mass", "length"], ["yes", "no"])
        assert ("yes", "sum") in net and type(net.inputs[0]) is str
        expected = oracle.outputs(make(2, 3, 2), X)
        assert_allclose(fg.forward(net, frame[["length", "mass"]]).outputs, expected)


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ([["a", "a"], 1], "'a' would name 2"),
        ([["a"], 2, ["a"]], "'a' would name 2"),
        ([["h1"], 2, 1], "'h1' would name 2"),
        ([2, [4, 5], 1], r"units=\[4, 5\]"),
        (["ab", 1], "units='ab'"),
        ([[], 1], "units=0"),
        ([np.ones((3, 2)), 1], "cannot name a node"),
    ],
)
def test_bad_names_are_refused(sizes, message):
    with pytest.raises(fg.NetworkError, match=message):
        fg.layered(sizes)


def test_what_holds_a_network_is_told_apart_from_it(tmp_path):
    from flowgraph.sklearn import NetworkRegressor

    with pytest.raises(fg.NetworkError, match=r"Record: pass its \.network$"):
        fg.draw(fg.history.Record(sample()))
    for model in NetworkRegressor(), NetworkRegressor(hidden=2).fit(X, X[:, 0]):
        with pytest.raises(fg.NetworkError, match=r"\.network_$"):
            fg.save(model, tmp_path / "net.json")


def test_linearize_says_what_signals_it_needs():
    with pytest.raises(ValueError, match=r"is a .*: .* state=state"):
        fg.linearize(sample(), fg.forward(sample(), X).state)
    with pytest.raises(fg.errors.NotFoundError, match="no value for 'h'"):
        fg.linearize(sample(), {"a": 0.5})


def test_random_weights_are_seeded_and_scaled_by_fan_in():
    def connected(seed):
        net = fg.Network(seed=seed)
        net.add_nodes_from(range(399))
        net.add_unit("y")
        net.connect(list(range(399)), "y")
        return net

    for make in connected, lambda seed: fg.layered([399, 1], seed=seed):
        weights = make(1).weights
        assert_array_equal(weights, make(1).weights)
        assert not np.array_equal(weights, make(2).weights)
        assert 0.049 < np.abs(weights).max() <= 0.05 and abs(weights.mean()) < 0.005


def test_ready_made_topologies_have_the_chapters_links():
    assert len(fg.layered([3, 4, 5, 2]).weights) == 4 * 4 + 5 * 5 + 6 * 2
    assert len(fg.layered([3, 4, 5, 2], shortcuts=True).weights) == 4 * 4 + 8 * 5 + 13 * 2
    assert len(fg.topologies.fully_connected(2, 2, 1).weights) == 3 + 4 + 5
    assert nx.is_directed_acyclic_graph(fg.topologies.fully_connected(2, 2, 1))
    for delay, mode in (1, "Sequential"), (0, "Fixed-point"):
        net = fg.topologies.fully_recurrent(2, 3, 1, delay=delay)
        assert len(net.weights) == 6 * 3 + 4 and str(net).startswith(mode)


@pytest.mark.parametrize("sizes", [[3], [3, 0, 1], [3, 2.5], [10**6, 10**6]])
def test_impossible_layers_are_refused(sizes):
    with pytest.raises(fg.NetworkError):
        fg.layered(sizes)


def test_from_networkx_keeps_given_values_and_delays_only_loops():
    graph = nx.DiGraph()
    graph.add_weighted_edges_from([("x", "a", 2), ("a", "b", 1), ("b", "a", 0.5), ("b", "y", 3)])
    nx.set_node_attributes(graph, 0, "bias")
    net = fg.from_networkx(graph, ["x"], ["y"], "identity", delay=1)
    assert fg.forward(net, [1, 0, 0, 0]).outputs.ravel().tolist() == [0, 6, 0, 3]
    settled = fg.from_networkx(graph, ["x"], ["y"], "identity")
    assert fg.forward(settled, [1]).outputs == pytest.approx(12)
    with pytest.raises(fg.NetworkError, match="'typo'"):
        fg.from_networkx(graph, ["x"], ["typo"])


@pytest.mark.parametrize(
    "net",
    [
        build("x", "y", ("x", "y", "tanh")),
        build("x", "y", ("x", "y", 1), (fg.BIAS, "y", 1)),
        sample(),
    ],
)
def test_transpose_says_to_linearize_first(net):
    with pytest.raises(fg.NetworkError, match="linearize it first"):
        fg.transpose(net)


def test_symbolic_gains_do_not_run():
    with pytest.raises(fg.NetworkError, match="linearize with signals"):
        fg.forward(fg.linearize(sample()), X)


def test_unroll_refuses_absurd_sizes_at_once():
    with pytest.raises(fg.NetworkError, match="1,000,000,000 steps"):
        fg.unroll(sample(), 10**9)
    with pytest.raises(ValueError, match="steps=0"):
        fg.unroll(sample(), 0)
