import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from oracle import build, outputs, same_graph

import flowgraph as fg
from flowgraph.analysis import proof
from flowgraph.testing import problems


@settings(max_examples=settings().max_examples // 2)
@given(problems(bounds=True, delays=False, max_nodes=5), st.data())
def test_every_step_gives_the_derivative(problem, data):
    net, x, _ = problem
    gains = [
        (u, v) for u, v, b in net.edges.data() if "weight" in b and "product" not in net.nodes[v]
    ]
    assume(gains)
    branch, before = data.draw(st.sampled_from(gains)), net.copy()
    expected = outputs(net, x[:1], {branch: 1e-20j})[0, -1].imag * 1e20
    steps = proof(net, x[0], branch, target=net.outputs[-1]).steps
    found = [step.derivative for step in steps]
    np.testing.assert_allclose(found[:3], expected, rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(found[3:], expected, rtol=1e-9, atol=1e-11)
    for step in steps:
        assert outputs(step.network, step.x).item() == pytest.approx(step.output, abs=1e-11)
    same_graph(net, before)


def test_the_last_step_is_the_transpose_of_the_one_before():
    run = proof(fg.topologies.fully_recurrent(2, 3, 1, delay=0), [0.5, -1], ("h1", "h2"))
    divided, transposed = (step.network for step in run.steps[-2:])
    assert set(transposed.edges) == {(v, u) for u, v in divided.edges}
    assert fg.transfer(transposed).item() * run.y == pytest.approx(run.steps[-1].derivative)


def written(ax):
    return [text.get_text().strip().replace("\N{COMBINING MACRON}", "") for text in ax.texts]


@pytest.mark.parametrize("branch", [("h1", "h2"), ("h1", "h1"), (fg.BIAS, "o1")])
def test_the_figure_shows_the_derivative_with_each_network(branch):
    run = proof(fg.topologies.fully_recurrent(1, 2, 1, delay=0), [0.5], branch)
    *axes, _ = fg.drawing.draw_proof(run).axes
    for ax, step in zip(axes, run.steps, strict=True):
        *_, title, result = written(ax)
        assert title == step.title.replace("_", "")
        value = float(result.split()[-1].replace("−", "-"))
        assert value == pytest.approx(run.steps[-1].derivative, rel=1e-4)


def loop(a=2.0, f=-0.5):
    """v = a·x/(1 − 2f) · 2 and y = 3v. With x = 1, v is 2 and the gain from u to y is 3."""
    net = fg.Network()
    net.add_input("x")
    net.add_weighted_edges_from([("x", "u", a), ("u", "v", 2.0), ("v", "u", f), ("v", "y", 3.0)])
    net.add_output("y")
    return net


def test_each_panel_has_the_symbols_that_its_heading_speaks_of():
    figure = fg.drawing.draw_proof(proof(loop(), [1], ("v", "u")))
    *panels, key = map(written, figure.axes)
    assert [set(panel[:-2]) - {"2", "3", "i", "j"} for panel in panels] == [
        {"x = 1", "w + dw", "o + do"},
        {"x = 1", "w", "dw", "o + do"},
        {"x = 1", "w", "yj = 2", "dw", "o + do"},
        {"w", "yj = 2", "dw", "do"},
        {"w", "yj = 2", "1", "∂o/∂w"},
        {"w", "yj = 2", "1", "yj · si"},
    ]
    assert panels[-1][-1] == "∂o/∂w = yj · si = 2 × 3 = 6"
    assert "w = −0.5 leads from j (node v) to i (node u)" in key[0]
    assert figure.get_figwidth() / figure.get_figheight() == pytest.approx(16 / 9)


def test_a_transposed_network_is_drawn_like_any_other():
    back = fg.transpose(loop())
    plain = back.copy()
    plain.graph.clear()
    one, other = (fg.drawing.draw_proof(proof(net, [1], ("u", "v"))) for net in (back, plain))
    assert one._repr_png_() == other._repr_png_()


def test_symbols_take_values():
    a, f = pytest.importorskip("sympy").symbols("a f")
    net = loop(a, -f / 2)
    run = proof(net, [1], ("v", "u"), values={a: 2, "f": 1})
    assert (run.y, run.s_bar, run.steps[-1].derivative) == pytest.approx((2, 3, 6))
    assert net.edges["x", "u"]["weight"] == a
    with pytest.raises(fg.NetworkError, match=r"'v' -> 'u' has the symbol f.*values=\{'f'"):
        proof(net, [1], ("v", "u"), values={a: 2})
    with pytest.raises(ValueError, match=r"values\['f'\] is '1': use a real number"):
        proof(net, [1], ("v", "u"), values={a: 2, f: "1"})
    with pytest.raises(fg.NetworkError, match="'x' -> 'u' is zoo"):
        proof(loop(1 / a), [1], ("v", "u"), values={a: 0})


NET = build("x", "y", ("x", "s", 2), ("s", "y", "tanh"))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: proof(NET, [1], ("y", "x")), fg.errors.NotFoundError, "no gain 'y' -> 'x'"),
        (lambda: proof(NET, [1], ("s", "y")), fg.NetworkError, "has no weight"),
        (lambda: proof(NET, [1], (["x"], "s")), fg.errors.NotFoundError, "no node"),
        (lambda: proof(NET, [1], "x"), ValueError, "source, target"),
        (lambda: proof(NET, [[1], [2]], ("x", "s")), ValueError, "one pattern"),
        (lambda: proof(NET, [1], ("x", "s"), dw=0), ValueError, "dw=0"),
        (lambda: proof(NET, [1], ("x", "s"), values=[1]), ValueError, "give a dict"),
        (lambda: fg.drawing.draw_proof(NET), ValueError, "got a Network"),
        (
            lambda: fg.drawing.draw_proof(proof(fg.layered([1, 200, 1]), [1], ("x1", "h1"))),
            ValueError,
            "print the proof",
        ),
        (lambda: proof(NET, [1], ("x", "s"), target="q"), fg.errors.NotFoundError, "no node 'q'"),
        (lambda: proof(fg.layered([1, 2]), [1], ("x1", "o1")), fg.NetworkError, "target="),
        (
            lambda: proof(fg.topologies.fully_recurrent(1, 1, 1), [1], ("x1", "h1")),
            fg.NetworkError,
            "unroll",
        ),
    ],
)
def test_bad_requests_are_explained(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_frame_goes_by_its_names():
    net, frame = fg.layered([2, 2, 1]), pd.DataFrame({"x2": [0.5], "x1": [-1.0]})
    o = fg.forward(net, [-1.0, 0.5]).outputs.item()
    assert proof(net, frame, ("x1", "h1")).o == pytest.approx(o)
    assert fg.analysis.stable_states(net, frame).outputs.item() == pytest.approx(o)
