"""Named parameters, bounds, freezing and random weights."""

import json
import pickle

import networkx as nx
import numpy as np
import oracle
import pytest

import flowgraph as fg
from flowgraph.graph import links, parameters
from flowgraph.graph.wiring import read


def decay():
    """y = a·exp(k·t) + k·t, and a memory of y."""
    net = fg.Network()
    net.add_input("t")
    net.add_gain("t", "s", -0.5, tie="k", bounds=(None, 0))
    net.add_nonlinear("s", "e", "exp")
    net.add_gain("e", "y", 2, tie="a")
    net.add_gain("t", "y", -0.5, tie="k")
    net.add_delay("y", "old", initial=1, trainable=True, tie="start", bounds=(0, 2))
    net.add_unit("h")
    net.connect("y", "h", 0.25, delay=2)
    net.add_output("h")
    net.add_output("old")
    return net


def test_parameters_are_read_and_set_by_name():
    net = decay()
    assert net.parameters == {"k": -0.5, "a": 2, "start": 1}
    net.parameters["k"] = -3
    net.parameters.update({"a": 5}, start=0)
    assert [net.get_weight("t", v) for v in "sy"] == [-3, -3]
    assert fg.forward(net, [0, 0]).outputs[:, 1].tolist() == [0, 5]
    assert "3 parameters: a=5, k=-3, start=0" in str(net) and "3 bounded" in str(net)
    assert "typo" not in net.parameters and net.parameters.get([]) is None


def test_gradients_go_by_name_and_by_delayed_link():
    net, x, d = decay(), np.linspace(0, 1, 4)[:, None], np.ones((4, 2))
    g = fg.gradient(net, x, d)

    def slope(change):
        costs = []
        for step in 1e-6, -1e-6:
            change(other := net.copy(), step)
            costs.append(np.sum((oracle.outputs(other, x[None]) - d) ** 2))
        return pytest.approx((costs[0] - costs[1]) / 2e-6, abs=1e-7)

    for name, value in net.parameters.items():
        expected = slope(lambda n, h, name=name, w=value: n.parameters.update({name: w + h}))
        assert g[name] == g.parameters[name] == expected
        assert f"{name}=" in repr(g)
    assert g["y", "h", 2] == slope(lambda n, h: n.set_weight("y", "h", 0.25 + h, delay=2))
    assert g["y", "old"] == g["start"]
    assert fg.building.common.find_gain(net, ("y", "old"), "branch") == ("y", "old")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda net: net.parameters.__setitem__("k", 1), r"'k' cannot be 1.0, .* \(None, 0.0\)"),
        (lambda net: net.parameters.update(a=7, start=3), "'start' cannot be 3"),
        (lambda net: net.parameters.update(b=1), "no parameter 'b': it has 'a', 'k'"),
        (lambda net: net.parameters.update(a=np.nan), "finite"),
        (lambda net: net.set_weight("t", "y", 0.1), "outside its bounds"),
        (lambda net: setattr(net, "weights", np.ones(5)), r"weight 0 \(k\) cannot be 1"),
        (lambda net: setattr(fg.compile(net), "weights", np.ones(5)), "outside its bounds"),
        (lambda net: net.add_gain("u", "v", -1, bounds=(0, None)), "'u' -> 'v' cannot be -1"),
        (lambda net: net.connect("t", "h", 2, delay=3, bounds=(0, 1)), "cannot be 2"),
        (lambda net: net.connect("t", "h", bounds=(1, 0)), r"bounds=\(1, 0\)"),
        (lambda net: net.add_gain("u", "v", 1, bounds=0), "bounds=0: give"),
        (lambda net: net.add_gain("u", "v", 1, bounds=(np.nan, 2)), "give"),
        (lambda net: net.add_gain("u", "v", np.ones(3), bounds=(0, 2)), "no bounds"),
        (lambda net: net.freeze("a", "typo"), "no parameter, part or unit 'typo'"),
        (lambda net: net.freeze("a", ("y", "h", 1)), "no gain 'y' -> 'h' with delay=1"),
    ],
)
def test_a_refused_call_changes_nothing(call, message):
    with pytest.raises(fg.NetworkError, match=message):
        call(net := decay())
    oracle.same_graph(net, decay())


def test_edits_through_networkx_count():
    net = decay()
    assert len(net.parameters) == 3
    net.edges["e", "y"].update(tie="k", weight=-0.5)
    net.add_edge("t", "old", weight=4.0, tie="new")
    net.parameters["k"] = -1
    assert net.parameters == {"k": -1, "start": 1, "new": 4} and net.get_weight("e", "y") == -1
    net.remove_node("s")
    with pytest.raises(fg.NetworkError, match="outside its bounds"):
        net.parameters["k"] = 1
    net["t"]["old"]["bounds"] = (0, 1)
    with pytest.raises(fg.NetworkError, match="'new' cannot be 4"):
        fg.forward(net, [0])


def test_parameters_are_found_without_a_scan_per_call(monkeypatch):
    net, scans, find = decay(), [], parameters.find_ties
    monkeypatch.setattr(parameters, "find_ties", lambda net: scans.append(1) or find(net))
    for value in range(5):
        net.parameters["a"] = value
        assert dict(net.parameters)["a"] == net.get_weight("e", "y") == value
        fg.forward(net, [0.0])
    assert len(scans) == 1


def test_freezing_takes_parameters_units_and_links():
    def free(*what):
        (net := decay()).freeze(*what)
        wiring = read(net)[0]
        labels = {links.label(wiring, k) for k in range(len(net.weights))}
        net.unfreeze(*what or [decay().free_branches])
        assert net.weights.tolist() == decay().weights.tolist()
        return labels

    late, bias = "'y' -> 'h' with delay 2", "BIAS -> 'h'"
    assert free("k") == {"a", "start", late, bias}
    assert free("h", "start") == {"k", "a"}
    assert free([("y", "h", 2), ("t", "y")]) == {"a", "start", bias}


def test_freezing_everything_leaves_the_parameters_readable():
    (net := decay()).freeze()
    assert len(net.weights) == 0 and len(net.parameters) == 3
    with pytest.raises(fg.errors.NotFoundError, match="'k' is frozen"):
        fg.gradient(net, [0], [[0, 0]])["k"]


@pytest.mark.parametrize("bounds", [(0, None), (None, 0), (5, 7), (-9, -8.99), (-0.01, 3), (2, 2)])
def test_random_weights_keep_their_bounds(bounds):
    net = fg.Network()
    net.add_nodes_from(range(100))
    net.add_unit("y", bias=None)
    for source in range(100):
        net.connect(source, "y", bounds=bounds)
    low, high = (
        -np.inf if bounds[0] is None else bounds[0],
        np.inf if bounds[1] is None else bounds[1],
    )
    for _ in range(2):
        assert (net.weights >= low).all() and (net.weights <= high).all()
        assert abs(net.weights - np.clip(0, low, high)).max() <= 0.1
        assert len(set(net.weights)) == (100 if low < high else 1)
        net.randomize(3)


@pytest.mark.parametrize("taps", [9, 200])
def test_links_made_one_at_a_time_start_as_narrow_as_those_made_at_once(taps):
    single, whole, tied = nets = [fg.Network(seed=4) for _ in range(3)]
    for net in nets:
        net.add_nodes_from(range(taps + 1))
        net.add_unit("a")
        net.add_unit("b")
    whole.connect(list(range(taps)), "a")
    for k in range(taps):
        single.connect(k, "a")
        tied.connect(k, "a", tie=("tap", k))
        tied.connect(k + 1, "b", tie=("tap", k))
    drawn = [[net.get_weight(k, "a") for k in range(taps)] for net in nets]
    assert drawn[0] == pytest.approx(drawn[1], rel=0.04)
    assert max(map(abs, drawn[2])) <= (taps + 1) ** -0.5 and len(tied.weights) == taps + 2
    single.set_weight(0, "a", 0.7)
    single.connect(["b", taps], "a")
    assert single.get_weight(0, "a") == 0.7


def test_bounds_and_names_survive_files_pickles_and_unrolling(tmp_path):
    fg.save(net := decay(), path := tmp_path / "net.json")
    for other in fg.load(path), pickle.loads(pickle.dumps(net)), fg.unroll(net, 3):
        assert other.parameters == net.parameters
        with pytest.raises(fg.NetworkError, match="outside its bounds"):
            other.parameters["start"] = 3


def test_a_file_of_version_1_keeps_attributes_that_were_the_users_own(tmp_path):
    nodes = [["a", {"input": 0}], ["b", {"input": 0}], ["y", {"output": 1}]]
    branches = [
        ["a", "y", {"weight": 2.0, "bounds": "wide", "own_bounds": 1}],
        ["b", "y", {"delay": 1, "tie": "knot"}],
    ]
    file = {"format": "flowgraph", "version": 1, "graph": {}, "nodes": nodes, "branches": branches}
    (tmp_path / "old.json").write_text(json.dumps(file))
    net = fg.load(tmp_path / "old.json")
    assert net["a"]["y"] == {"weight": 2.0, "own_own_bounds": "wide", "own_bounds": 1}
    assert net["b"]["y"] == {"delay": 1, "own_tie": "knot"}
    assert fg.forward(net, [[1, 5], [0, 0]]).outputs.ravel().tolist() == [2, 5]


def test_joined_networks_keep_each_ones_ports_together():
    a, b = fg.layered([["z", "y"], ["o", "n"]]), fg.layered([["c", "b", "a"], ["q", "p"]])
    a.remove_node(fg.BIAS)
    for joined in nx.compose(a, b), nx.union(a, b), nx.compose_all([a, b]):
        assert (joined.inputs, joined.outputs) == (list("zycba"), list("onqp"))
    assert nx.compose(a, fg.layered([["k", "z"], 1])).inputs == list("zyk")
    net = fg.Network()
    net.add_input("z")
    net.update(fg.layered([3, 1]))
    net.add_input("last")
    assert net.inputs == ["z", "x1", "x2", "x3", "last"]
    net.nodes["last"]["input"] = net.nodes["z"]["input"]
    with pytest.raises(fg.NetworkError, match="'z' and 'last' both have input=0"):
        fg.compile(net)
