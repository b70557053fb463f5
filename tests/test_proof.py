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
@given(problems(delays=False, max_nodes=5), st.data())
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


@pytest.mark.parametrize("branch", [("h1", "h2"), ("h1", "h1"), (fg.BIAS, "o1")])
def test_the_figure_shows_the_derivative_under_each_network(branch):
    run = proof(fg.topologies.fully_recurrent(1, 2, 1, delay=0), [0.5], branch)
    axes = fg.drawing.draw_proof(run).axes
    assert len(axes) == 6
    for ax, step in zip(axes, run.steps):
        texts = [text.get_text() for text in ax.texts]
        assert step.title in texts
        assert float(texts[-1].split()[-1]) == pytest.approx(run.steps[-1].derivative, rel=1e-4)


NET = build("x", "y", ("x", "s", 2), ("s", "y", "tanh"))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: proof(NET, [1], ("y", "x")), fg.errors.NotFoundError, "no branch 'y' -> 'x'"),
        (lambda: proof(NET, [1], ("s", "y")), fg.NetworkError, "has no weight"),
        (lambda: proof(NET, [1], (["x"], "s")), fg.errors.NotFoundError, "no node"),
        (lambda: proof(NET, [1], "x"), ValueError, "source, target"),
        (lambda: proof(NET, [[1], [2]], ("x", "s")), ValueError, "one pattern"),
        (lambda: proof(NET, [1], ("x", "s"), dw=0), ValueError, "dw=0"),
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
