"""Graphs as networkx's readers return them."""

import io

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import flowgraph as fg

FORMATS = {
    "graphml": (nx.write_graphml, nx.read_graphml),
    "gml": (nx.write_gml, nx.read_gml),
    "gexf": (nx.write_gexf, nx.read_gexf),
    "edgelist": (nx.write_edgelist, nx.read_edgelist),
}


def gain(graph, source="a", target="c", **options):
    net = fg.from_networkx(graph, [source], [target], "identity", **options)
    return fg.forward(net, [[1.0]]).outputs.item()


def weighted(kind, *edges):
    graph = kind()
    graph.add_weighted_edges_from(edges)
    return graph


def test_given_weights_come_with_biases_of_0():
    assert gain(weighted(nx.DiGraph, ("a", "b", 2), ("b", "c", 3))) == 6
    assert gain(weighted(nx.MultiDiGraph, ("a", "c", 2), ("a", "c", 3))) == 5
    assert gain(weighted(nx.DiGraph, ("a", "c", "1.5"))) == 1.5
    assert gain(nx.DiGraph([("a", "c", {"value": 4})]), weight="value") == 4


def test_a_seed_gives_the_weights_that_randomize_gives():
    graph = nx.gnm_random_graph(12, 40, 1, True)
    net = fg.from_networkx(graph, [5, 0], [11], delay=2, seed=4)
    (other := net.copy()).randomize(4)
    assert_array_equal(net.weights, other.weights)


def test_nothing_is_lost():
    graph = nx.DiGraph(name="mine", seed="mustard")
    graph.add_edge("a", "b", weight=2, trainable=False, colour="red", source="a paper")
    graph.add_edges_from([("b", "c", {"weight": 3}), ("a", "c")], tie="w", bounds=(0, None))
    graph.add_node("b", pos=(1, 2), input="sensory", name="Bee", tau=3)
    net = fg.from_networkx(graph, ["a"], ["c"])
    assert net["a"]["b", "sum"] == {
        "weight": 2,
        "trainable": False,
        "colour": "red",
        "source_": "a paper",
    }
    assert net["a"]["c", "sum"] == {"weight": 3, "tie": "w", "bounds": (0, None)}
    assert net.nodes["b"] == {"pos": (1, 2), "input_": "sensory", "name_": "Bee", "tau": 3}
    assert (net.graph, net.inputs) == ({"name": "mine", "seed_": "mustard"}, ["a"])


@pytest.mark.parametrize("kind", [nx.DiGraph, nx.MultiDiGraph, nx.Graph, nx.MultiGraph])
@pytest.mark.parametrize("name", FORMATS)
def test_a_graph_is_the_same_after_any_file(name, kind):
    graph = weighted(kind, (0, 1, 0.5), (1, 2, 0.25), (1, 2, -0.125), (2, 2, 0.125))
    graph.add_edge(0, 2, weight=0.375, trainable=False, delay=2)
    (write, read), file = FORMATS[name], io.BytesIO()
    write(graph, file)
    file.seek(0)
    back = read(file, **{"create_using": kind} if name == "edgelist" else {})
    ours, theirs = (fg.from_networkx(g, [0], [2], delay=1) for g in (graph, back))
    assert (theirs.inputs, sorted(theirs.weights)) == ([0], sorted(ours.weights))
    assert_allclose(*(fg.forward(net, np.ones(5)).outputs for net in (ours, theirs)))


def test_an_undirected_edge_is_two_links_with_one_weight():
    graph = weighted(nx.Graph, ("a", "b", 0.5), ("b", "c", 0.25), ("c", "c", 0.1))
    assert gain(graph) == pytest.approx(gain(graph.to_directed()))
    assert len(fg.from_networkx(graph, ["a"], ["c"]).weights) == 3 + 2


def test_graphmls_defaults_and_labels():
    graph = nx.parse_graphml("""<graphml xmlns="http://graphml.graphdrawing.org/xmlns">
      <key id="w" for="edge" attr.name="Weight" attr.type="double"><default>2</default></key>
      <key id="t" for="edge" attr.name="trainable" attr.type="string"><default>false</default></key>
      <key id="b" for="node" attr.name="bias" attr.type="double"><default>1</default></key>
      <key id="n" for="node" attr.name="name" attr.type="string"/>
      <graph edgedefault="directed">
        <node id="n0"><data key="n">a</data></node><node id="n1"/>
        <node id="n2"><data key="n">c</data></node>
        <edge source="n0" target="n1"/><edge source="n1" target="n2"><data key="w">3</data></edge>
      </graph></graphml>""")
    assert gain(graph) == gain(graph, "n0", "n2") == (2 + 1) * 3 + 1
    net = fg.from_networkx(graph, ["a"], ["c"])
    assert (len(net.weights), net.inputs, net.nodes["c"]["id"]) == (2, ["a"], "n2")


def test_gexfs_weights_labels_and_mutual_edges():
    text = """<gexf xmlns="http://www.gexf.net/1.2draft" version="1.2">
      <graph defaultedgetype="directed">
        <nodes><node id="0" label="a"/><node id="1" label="b"/><node id="2" label="c"/></nodes>
        <edges><edge id="0" source="0" target="1"/>
          <edge id="1" source="1" target="2" type="mutual" weight="0.5"/></edges>
      </graph></gexf>"""
    graph = nx.read_gexf(io.StringIO(text))
    assert [gain(graph), gain(graph, 0, 2)] == pytest.approx([0.5 / 0.75] * 2)
    assert len(fg.from_networkx(graph, ["a"], ["c"]).weights) == 2 + 2
    with pytest.raises(fg.NetworkError, match="same label"):
        gain(nx.read_gexf(io.StringIO(text.replace('"b"', '"a"'))))


def test_padded_names_in_an_edge_list():
    lines, data = ["a, b, 2", "b, c, 3"], [("weight", str)]
    assert gain(nx.parse_edgelist(lines, delimiter=",", create_using=nx.DiGraph, data=data)) == 6


@pytest.mark.parametrize("weight", ["heavy", "", np.nan, [(1.0, 0, 5), (2.0, 5, 9)]])
def test_a_faulty_edge_is_named(weight):
    with pytest.raises(fg.NetworkError, match="edge 'a' -> 'c' has"):
        gain(weighted(nx.DiGraph, ("a", "c", weight)))
