"""What figures say: symbols, numbers, names, views and errors."""

import base64
import html
import io
import pickle
import re
import subprocess
import sys
import warnings
from xml.etree import ElementTree

import matplotlib
import networkx as nx
import numpy as np
import pytest
from matplotlib.figure import Figure

import flowgraph as fg
from flowgraph.drawing import figures, layout
from flowgraph.drawing.figures import notebook_bundle
from flowgraph.drawing.rates import as_rates
from flowgraph.drawing.text import number

X, D = [[0, 0], [0, 1], [1, 0], [1, 1]], [[0], [1], [1], [0]]
BAR = "\N{COMBINING MACRON}"
NAMES = ['a"<b', "$x^$", "h:1", "h:2", "</script>", ("h", 0), "a\\", "&amp;", "\\N"]


def texts(figure, panel=0):
    return [text.get_text() for text in figure.axes[panel].texts]


def prose(figure, panel=-1):
    return " ".join(" ".join(texts(figure, panel)).split())


def chain(names):
    net = fg.Network()
    net.add_input(names[0])
    for u, v in nx.utils.pairwise(names):
        net.add_gain(u, v, 2.0)
    net.add_output(names[-1])
    return net


def accumulator():
    net = chain(["x", "y"])
    net.connect("y", "y", 0.5, delay=1)
    return net


def test_every_name_gain_and_nonlinearity_is_written():
    net = fg.layered([2, 2, 1], output="logistic")
    written = texts(fg.draw(net))
    assert {"x1", "x2", "h1", "h2", "o1", "logistic", *map(number, net.weights)} <= set(written)
    assert written.count("tanh") == 2
    assert written.count("1") == 3  # a bias stub at each unit


def test_ties_and_frozen_gains_are_marked():
    net = fg.Network()
    net.add_gain("a", "b", 3.0, tie=0)
    net.add_gain("b", "c", 3.0, tie=0)
    net.add_gain("c", "d", 4.0, trainable=False)
    figure = fg.draw(net)
    assert texts(figure).count("3 (a)") == 2
    assert "frozen" in prose(figure)
    assert "frozen" not in prose(fg.draw(accumulator()))


def test_a_delay_shows_its_initial_value_until_it_is_linearized():
    net = fg.Network()
    net.add_delay("a", "b", initial=0.5)
    figure = fg.draw_backprop(net)
    assert "z−1, from 0.5" in texts(figure, 0)
    assert "z−1" in texts(figure, 1)
    assert 'label="z⁻¹, from 0.5"' in fg.drawing.to_dot(net)


def test_linearized_networks_show_their_slopes():
    net = fg.Network()
    net.add_input("s")
    net.add_nonlinear("s", "y", "square")
    net.add_product("p", ["s", "y"])
    net.add_output("p")
    assert "square′" in texts(fg.draw(fg.transpose(fg.linearize(net))))
    assert {"6", "9", "3"} <= set(texts(fg.draw(fg.linearize(net, fg.forward(net, [[3.0]])))))
    assert "varies" in texts(fg.draw(fg.linearize(net, fg.forward(net, [[3.0], [1.0]]))))


def test_backprop_without_data_uses_the_chapters_symbols():
    figure = fg.draw_backprop(fg.layered([2, 2, 1]), highlight=("x2", "h1"))
    assert {"yx1", "sh1", "yh1", "wx1,h1", "w0,h1", "wh2,o1", "S"} <= set(texts(figure, 0))
    assert {f"s{BAR}h1", f"y{BAR}o1", "wx1,h1", "S′(sh1)"} <= set(texts(figure, 1))
    assert f"∂E/∂wx2,h1 = yx2 · s{BAR}h1" in texts(figure, 1)


def test_backprop_shows_values_worked_by_hand():
    net = chain(["x", "s"])
    del net.nodes["s"]["output"]
    net.add_nonlinear("s", "y", "square")
    net.add_output("y")
    figure = fg.draw_backprop(net, [[1.0], [1.5]], [[0.0], [8.0]], pattern=1, highlight=("x", "y"))
    assert {"yx = 1.5", "sy = 3", "yy = 9"} <= set(texts(figure, 0))
    assert {f"y{BAR}y = 2", "S′ = 6", f"s{BAR}y = 12", f"y{BAR}x = 24"} <= set(texts(figure, 1))
    assert f"∂E/∂wxy = yx · s{BAR}y = 1.5 × 12 = 18" in texts(figure, 1)
    assert "Summed over 2 patterns, ∂E/∂w = 50." in prose(figure)
    assert "(9 − 8)2 = 1 here, and 17 over 2 patterns" in prose(figure)


def test_what_enters_a_loop_from_outside_is_shown():
    # y = x + y/2 = 2x, so with x = 1.5 and d = −1, ō = 2(3 + 1), and the loop doubles that.
    net = fg.Network()
    net.add_input("y")
    net.add_gain("y", "y", 0.5)
    net.add_output("y")
    figure = fg.draw_backprop(net, [[0.0], [1.5]], [[0.0], [-1.0]], pattern=1)
    assert {"x = 1.5", "yy = 3", "o = 3"} <= set(texts(figure, 0))
    assert {f"o{BAR} = 8", f"s{BAR}y = 16", f"x{BAR} = 16"} <= set(texts(figure, 1))
    assert f"o{BAR} = 2(o − d) = 2(3 − (−1)) = 8" in texts(figure, 1)
    assert "Network at its fixed point, pattern 1" in texts(figure, 0)


@pytest.mark.parametrize(
    ("options", "line"),
    [
        ({}, f"y{BAR}o2 = 2(yo2 − do2) = 2(0.5 − 1) = −1"),
        ({"mask": [[1, 3]]}, f"y{BAR}o2 = 2mo2(yo2 − do2) = 2 × 3 × (0.5 − 1) = −3"),
        ({"mask": [[1, 0]]}, "= 2 × 0 × (0.5 − ?) = 0"),
        ({"cost": "logistic"}, f"logistic(0) = 0.5, o{BAR}o2 = po2 − do2 = 0.5 − 1 = −0.5"),
        ({"cost": fg.Cost(np.subtract, np.add)}, f"y{BAR}o2 = ∂E/∂yo2 = 1.5, for do2 = 1"),
    ],
)
def test_the_error_of_each_output_is_worked_out(options, line):
    net = fg.layered([1, 2], output="logistic")
    net.weights = np.zeros(4)
    assert line in prose(fg.draw_backprop(net, [[1]], [[0, 1]], **options))


def test_steps_are_shown_in_forward_time():
    # y is 2, 1, 0.5, so the errors 2y are 4, 2, 1, and s̄ is 5.25, 2.5, 1.
    x, d = [[1.0], [0.0], [0.0]], np.zeros((3, 1))
    for step, y, error in (0, "2", "5.25"), (1, "1", "2.5"), (-1, "0.5", "1"):
        figure = fg.draw_backprop(accumulator(), x, d, step=step)
        assert f"yy = {y}" in texts(figure, 0)
        assert f"s{BAR}y = {error}" in texts(figure, 1)
        assert f"o{BAR} = {2 * float(y):g}" in texts(figure, 1)


def test_slopes_of_a_sequence_are_shown_in_forward_time():
    net = fg.Network()
    net.add_input("x")
    net.add_nonlinear("x", "y", "square")
    net.add_delay("y", "o")
    net.add_output("o")
    figure = fg.draw_backprop(net, [[1.0], [2.0], [5.0]], np.zeros((3, 1)), step=0)
    assert "S′ = 2" in texts(figure, 1)


@pytest.mark.parametrize("view", ["branches", "units", "matrix"])
def test_the_highlighted_total_is_the_gradient(view):
    net = fg.unroll(accumulator(), 2)
    branch = ("x", 0), ("y", 0)
    figure = fg.draw_backprop(net, X, X, highlight=branch, view=view)
    assert f"tied branches, ∂E/∂w = {number(fg.gradient(net, X, X)[branch])}." in prose(figure)


def test_the_error_of_a_cross_entropy_enters_at_the_sum():
    net = fg.layered([2, 1], output="logistic")
    net.weights = np.zeros(3)
    figure = fg.draw_backprop(net, X, D, cost="logistic")
    assert "errors enter at the sums" in prose(figure)
    assert {f"o{BAR} = 0.5", f"s{BAR}o1 = 0.5"} <= set(texts(figure, 1))
    assert f"y{BAR}o1" not in prose(figure)


def test_a_softmax_shows_its_probabilities_and_the_true_class():
    net = fg.layered([1, ["cat", "dog"]])
    net.weights = np.zeros(4)
    net.set_weight("x1", "cat", np.log(3))
    said = prose(fg.draw_backprop(net, [[1]], [[0, 1]], cost="softmax"))
    assert "= 4. True class: dog pcat = exp(1.1) / 4 = 0.75," in said
    assert "−[0 ln 0.75 + 1 ln 0.25] = 1.39" in said


def test_a_delay_says_what_it_delivers_and_from_which_step():
    # As above: y is 2, 1, 0.5, and the delay's own node gets half of s̄, which is 5.25, 2.5, 1.
    x, d = [[[1.0], [0.0], [0.0]]] * 2, np.zeros((2, 3, 1))
    for step, forward, backward in [
        (0, "0 at the start", "1.25 from step 1"),
        (1, "2 from step 0", "0.5 from step 2"),
        (2, "1 from step 1", "0 at the end"),
    ]:
        figure = fg.draw_backprop(accumulator(), x, d, pattern=1, step=step, highlight=("x", "y"))
        assert f"z−1: {forward}" in texts(figure, 0)
        assert f"z+1: {backward}" in texts(figure, 1)
    assert "Summed over 2 sequences of 3 steps," in prose(figure)


def test_parameters_show_their_names():
    net = chain("ab")
    net.add_gain("b", "c", 1.0, tie="rate", trainable=False)
    net.add_gain("a", "c", 3.0, tie="k")
    net.add_delay("c", "b", initial=0.5, tie="start")
    assert {"rate = 1", "k = 3", "z−1, from start = 0.5"} <= set(texts(fg.draw(net)))
    assert {"rate", "k"} <= set(texts(fg.draw_backprop(net), 1))
    figure = fg.draw_backprop(net, [1, 2], [0, 0], highlight=("a", "c"))
    assert f"∂E/∂k = {number(fg.gradient(net, [1, 2], [0, 0])['k'])}." in prose(figure)
    assert 'label="k = 3"' in fg.drawing.to_dot(net)


def test_numbered_nodes_keep_their_numbers():
    net = fg.from_networkx(nx.DiGraph([(0, 2), (1, 2)]), [0, 1], [2])
    assert {"w02", "w12", "wbias,2"} <= set(texts(fg.draw_backprop(net)))


def test_long_names_are_cut_so_that_they_differ():
    middles = "left", "right", "r" * 40 + "1" + "r" * 40, "r" * 40 + "2" + "r" * 40
    names = [f"temperature of the {middle} tank in degrees" for middle in middles]
    written = [text for text in texts(fg.draw(chain(names))) if text.startswith("temp")]
    assert len(set(written)) == 4
    assert any("left" in text and len(text) <= 24 for text in written)


def test_names_stay_text_in_figures():
    net = chain([*NAMES, 1, "1", "new\nline"])
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        fg.draw(net, title="$\\bad{$").savefig(svg := io.StringIO(), format="svg")
    written = {text.strip() for text in ElementTree.fromstring(svg.getvalue()).itertext()}
    assert {*map(str, NAMES), "1", "'1'", "new\\nline", "$\\bad{$"} <= written


def test_names_stay_text_in_dot():
    net = chain([*NAMES, 1, "1"])
    net.add_gain("h:1", "h:1", -0.5)
    with warnings.catch_warnings(action="ignore"):  # pydot's grammar uses pyparsing's old names
        (graph,) = pytest.importorskip("pydot").graph_from_dot_data(fg.drawing.to_dot(net))

    def shown(part):
        """Graphviz reads entities in a label, and backslashes as escapes such as \\N."""
        escapes = {"\\\\": "\\", '\\"': '"'}
        return html.unescape(re.sub(r"\\.", lambda m: escapes[m[0]], part.get("label")[1:-1]))

    assert [shown(node) for node in graph.get_nodes()] == [*map(str, NAMES), "1", "'1'"]
    assert len(graph.get_edges()) == net.size()
    assert [shown(edge) for edge in graph.get_edge("2", "2")] == ["−0.5"]


@pytest.mark.parametrize("kind", ["png", "svg", "pdf"])
@pytest.mark.parametrize("view", ["branches", "units", "matrix"])
def test_figures_can_be_pickled_and_saved(view, kind):
    figure = pickle.loads(pickle.dumps(fg.draw(accumulator(), view=view)))
    figure.savefig(file := io.BytesIO(), format=kind, bbox_inches="tight")
    assert kind.encode() in file.getvalue()[:200].lower()


@pytest.mark.parametrize("view", ["branches", "units", "matrix"])
@pytest.mark.parametrize("nodes", [[], ["a"], [fg.BIAS], ["a", "b"]])
def test_networks_without_branches(nodes, view):
    net = fg.Network()
    net.add_nodes_from(nodes)
    assert fg.draw(net, view=view)._repr_png_().startswith(b"\x89PNG")


def test_drawing_changes_no_global_state_and_no_network():
    script = """
import pickle, sys, matplotlib, flowgraph as fg
net = fg.topologies.fully_recurrent(1, 2, 1)
before = list(dict.items(matplotlib.rcParams)), pickle.dumps(list(net.edges.data()))
fg.draw(net)._repr_png_(), fg.draw_backprop(net, view="matrix")._repr_png_()
print(before == (list(dict.items(matplotlib.rcParams)), pickle.dumps(list(net.edges.data()))))
print("matplotlib.pyplot" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script]).split() == [b"True", b"False"]


def test_axes_of_a_subfigure_give_the_whole_figure():
    figure = Figure()
    left, right = figure.subfigures(1, 2)
    assert fg.draw(chain("ab"), ax=left.subplots()) is figure
    assert fg.draw_backprop(chain("ab"), ax=right.subplots(2)) is figure
    assert [bool(ax.texts) for ax in figure.axes] == [True] * 3


@pytest.mark.parametrize(
    ("net", "said"),
    [
        (fg.layered([4, 8, 8]), "The gains are not written out."),
        (fg.layered([10, 20, 10]), "Units: 40. Links: 400. Not shown: biases, nonlinearities."),
        (fg.topologies.fully_recurrent(1, 13, 1), "Dashed links have a delay."),
        (fg.topologies.fully_recurrent(1, 30, 1), "to unit i"),
        (chain(range(5001)), "A cell covers 16 × 16 units"),
    ],
)
def test_size_chooses_the_view_and_the_figure_says_what_is_missing(net, said):
    assert said in prose(fg.draw(net))


def test_a_long_chain_as_units():
    figure = fg.draw(chain(range(5001)), view="units")
    assert "Units: 5,001. Links: 5,000. Not shown: names, arrowheads." in prose(figure)


def test_a_matrix_has_sources_in_rows():
    net = chain("abc")
    net.set_weight("b", "c", -2.0)
    pixels = fg.draw(net, view="matrix").axes[0].images[0].get_array()
    assert np.argwhere(pixels[..., 3]).tolist() == [[0, 1], [1, 2]]
    assert pixels[0, 1, 2] > pixels[0, 1, 0]  # blue is positive
    assert pixels[1, 2, 0] > pixels[1, 2, 2]


def test_colour_shows_a_gradient_or_any_numbers():
    net = chain("abc")
    assert {"∂E/∂w", "16", "−16"} <= set(texts(fg.draw(net, color=fg.gradient(net, [1], [0]))))
    lines = fg.draw(net, color={("a", "b"): 0.1, ("b", "c"): -7}, view="units").axes[0].collections
    assert lines[0].widths[1] > 3 * lines[0].widths[0]


def test_notebook_bundle(monkeypatch):
    net = chain("ab")
    assert base64.b64decode(notebook_bundle(net)["image/png"]).startswith(b"\x89PNG")
    assert list(notebook_bundle(fg.Network())) == ["text/plain"]
    net.add_edge("b", "c")
    assert list(bundle := notebook_bundle(net)) == ["text/plain"]
    assert "malformed" in bundle["text/plain"]
    monkeypatch.setattr(figures, "MAX_FOR_NOTEBOOK", 2)
    assert "too large" in notebook_bundle(chain("ab"))["text/plain"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"view": "layers"}, "view='layers': use 'auto'"),
        ({"pos": {"a": (0, 0)}}, "no position for 'b'"),
        ({"pos": [(0, 0)]}, "pos is a list"),
        ({"pos": {"a": (0, 0), "b": (0, np.nan)}}, r"pos\['b'\] is \(0, nan\)"),
        ({"pos": {"a": (0, 0), "b": (0, 0)}}, "'a' and 'b' in one place"),
        ({"pos": layout(chain("ab")), "view": "matrix"}, "no use for pos"),
        ({"labels": {"a": "bill"}}, "use True or False.*relabel_nodes"),
        ({"highlight": ("b", "a")}, "no gain 'b' -> 'a'"),
        ({"color": "red"}, "give a Gradient"),
        ({"color": {("b", "a"): 1}}, "not a branch"),
        ({"color": {("a", "b"): "red"}}, "use a number"),
    ],
)
def test_bad_options_leave_the_axes_empty(options, message):
    ax = Figure().subplots()
    with pytest.raises((ValueError, fg.errors.NotFoundError), match=message):
        fg.draw(chain("ab"), ax=ax, **options)
    assert not (ax.texts or ax.collections)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x": X}, "d is missing"),
        ({"x": X, "d": D, "pattern": 4}, "pattern=4: use a whole number from 0 to 3"),
        ({"x": X, "d": D, "step": 1}, "no delays"),
        ({"pattern": 1}, "give x and d"),
        ({"highlight": ("x1", "x2")}, "no gain 'x1' -> 'x2'"),
        ({"highlight": (("o1", "sum"), "o1")}, "has no weight"),
        ({"labels": {"x1": "bill"}}, "relabel_nodes"),
        ({"highlight": "x1"}, "give a gain"),
        ({"ax": Figure().subplots()}, "a pair of Axes"),
    ],
)
def test_bad_options_for_backprop(options, message):
    with pytest.raises((ValueError, fg.NetworkError), match=message):
        fg.draw_backprop(fg.layered([2, 1]), **options)


def test_a_view_too_small_for_the_network_is_refused():
    with pytest.raises(ValueError, match="takes up to 200 units"):
        fg.draw(chain(range(300)), view="branches")
    with pytest.raises(fg.NetworkError, match="from_networkx"):
        fg.draw(nx.path_graph(3))


def rates(u, a=fg.State(1.0), b=fg.State(2.0), c=fg.State(0.0), e=fg.State(0.0), k=0.5):
    return {"a": b, "b": u - 3 * b - k * np.sin(a), "c": 2 * k * u + 1, "e": a * b - e}


@pytest.mark.parametrize("dt", [0.05, 1, 6])
def test_a_model_of_rates_is_drawn_as_its_rates(dt):
    net = fg.from_function(rates, dt=dt)
    written = texts(fg.draw(net))
    assert (written.count("sin"), sum("∫" in text for text in written)) == (1, 4)
    assert {"db/dt", "k = 0.5"} <= set(written)
    assert texts(fg.draw(net, view="branches")).count("sin") == 4
    # In what is drawn, each state's next value is its rate.
    drawn = fg.forward(as_rates(net), [0.7, 0]).outputs[1]
    np.testing.assert_allclose(drawn, list(rates(0.7, 1.0, 2.0, 0.0, 0.0).values()))


def test_the_terms_of_a_formula_have_no_names():
    net = fg.from_function(lambda x, b1=500.0, b2=0.1: b1 * (1 - np.exp(-b2 * x)))
    assert set(texts(fg.draw(net))[:-1]) == {"x", "b2 = 0.1", "−1", "exp", "1", "b1 = 500", "y"}
    assert "term" not in prose(fg.draw_backprop(net))
    assert set(layout(net, view="units")) == {"x", "y"}
