"""How figures write gains and derived names, and what they make stand out."""

import io
import pickle
from xml.etree import ElementTree

import matplotlib
import networkx as nx
import numpy as np
import pytest
from matplotlib.colors import to_hex, to_rgb
from test_drawing import BAR, chain, prose, texts

import flowgraph as fg
from flowgraph.drawing.scene import HIGHLIGHT


@pytest.fixture
def sympy():
    return pytest.importorskip("sympy")


def with_gain(gain):
    net = chain(["$u$", "alpha", "y"])
    net.edges["$u$", "alpha"]["weight"] = gain
    return net


def characters(figure):
    """What an SVG of a figure holds as text, and not as outlines."""
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(svg := io.StringIO(), format="svg")
    return {text.strip() for text in ElementTree.fromstring(svg.getvalue()).itertext()}


def test_an_expression_is_mathematics_and_names_are_not(sympy):
    net = with_gain(2 * sympy.Symbol("k"))
    figure = pickle.loads(pickle.dumps(fg.draw(net)))
    assert "2*k" in texts(figure)
    assert characters(figure) & {"2*k", "$u$", "alpha"} == {"$u$", "alpha"}
    figure.savefig(io.BytesIO(), format="pdf")
    assert 'label="2*k"' in fg.drawing.to_dot(net)


@pytest.mark.parametrize("names", [("beta", "β", r"\beta"), ("w_12", "w_{12}")])
def test_spellings_of_one_symbol_look_the_same(sympy, names):
    assert len({fg.draw(with_gain(-sympy.Symbol(name)))._repr_png_() for name in names}) == 1


@pytest.mark.parametrize(
    "name", ["$x^$", r"\frac{1}{2}", r"\quad", "a}", "a b", "</text>", "local"]
)
def test_a_symbol_with_a_hostile_name_stays_text(sympy, name):
    for gain in sympy.Symbol(name), sympy.Function(name)(sympy.Symbol("t")):
        assert str(gain) in characters(fg.draw(with_gain(gain)))


def test_what_mathtext_cannot_set_stays_text(sympy):
    a = sympy.Symbol("a")
    for gain in sympy.Piecewise((1, a > 0), (2, True)), sympy.expand((1 + a) ** 40):
        assert any(text.startswith(str(gain)[:9]) for text in characters(fg.draw(with_gain(gain))))


def test_backprop_keeps_the_users_symbols(sympy):
    figure = fg.draw_backprop(with_gain(-sympy.Symbol("f")), highlight=("$u$", "alpha"))
    for panel in 0, 1:
        assert {"-f", "2"} <= set(texts(figure, panel))
        assert not any(text.startswith("w") for text in texts(figure, panel))
    assert f"∂E/∂w = y$u$ · s{BAR}alpha,  for w = -f" in texts(figure, 1)


def classifier():
    net = nx.relabel_nodes(fg.layered([2, 2]), {"o1": "Adelie", "o2": "Chinstrap"})
    fg.units.add_softmax(net)
    return net


def other_units():
    net = fg.layered([2, 1])
    fg.units.add_radial(net, "r", ["x1"], [0], 1)
    net.connect(fg.units.add_polynomial(net, ["x1", "x2"], 2)[2:], "o1")
    return net


@pytest.mark.parametrize("view", ["branches", "units", "matrix"])
@pytest.mark.parametrize(
    "net",
    [
        classifier(),
        other_units(),
        fg.recurrent.lstm(1, 1),
        *(fg.unroll(classifier(), k) for k in (1, 2)),
    ],
)
def test_derived_names_are_never_tuples(net, view):
    for text in prose(fg.draw(net, view=view)), prose(fg.draw_backprop(net, view=view)):
        assert "'" not in text.replace("network's", "")
    assert "'" not in fg.drawing.to_dot(net)


def test_derived_names_are_words():
    written = texts(fg.draw(classifier()))
    assert {"Adelie probability", "Chinstrap probability"} <= set(written)
    assert not any("sum" in text for text in written)
    assert "x1·x2" in texts(fg.draw(other_units()))
    assert "', '" not in fg.explore(classifier(), [[0, 1]], [[0, 1]]).html


@pytest.mark.parametrize("view", ["branches", "units"])
def test_a_highlight_lies_under_its_branch(view):
    ax = fg.draw(chain("abc"), highlight=("b", "c"), view=view).axes[0]
    lines, at = ax.collections[0], {text.get_text(): text.get_position()[0] for text in ax.texts}
    (glow,) = [
        p for p, c in zip(lines.get_segments(), lines.get_colors()) if to_hex(c) == HIGHLIGHT
    ]
    assert at["b"] < glow[:, 0].mean() < at["c"]


@pytest.mark.parametrize("view", ["branches", "units", "matrix"])
def test_biases_and_outliers_do_not_set_the_colour_scale(view):
    net = fg.layered([10, 8, 3])
    net.weights = np.resize([0.25, -0.5], len(net.weights))
    assert {"0.5", "−0.5"} <= set(texts(fg.draw(net, view=view)))
    for unit in range(1, 9):
        net.set_weight(fg.BIAS, net.sum_of(f"h{unit}"), 0.9)
    net.set_weight("x1", net.sum_of("h1"), -60.0)
    top = "0.5" if view == "units" else "≥ 0.5"  # that view has no biases
    assert {top, "≤ −0.5"} <= set(texts(fg.draw(net, view=view)))


@pytest.mark.parametrize("view", ["branches", "units"])
def test_unused_inputs_are_pale(view):
    net = fg.layered([3, 1])
    net.remove_edge("x2", ("o1", "sum"))
    drawn = fg.draw(net, view=view).axes[0].texts
    assert [text.get_text() for text in drawn if min(to_rgb(text.get_color())) > 0.5] == ["x2"]
