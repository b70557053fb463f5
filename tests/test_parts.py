"""Networks called inside a function."""

import numpy as np
import oracle
import pytest
from hypothesis import given
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import flowgraph as fg
from flowgraph import State, from_function, testing

X = np.linspace(-1, 1, 7)


def run(net, x):
    return fg.forward(net, x).outputs


@given(testing.problems(bounds=True))
def test_a_part_computes_what_it_did_alone_and_comes_back_whole(problem):
    inner, x, _ = problem
    net = from_function(lambda x: np.subtract(inner(x), inner(-x)), inputs={"x": len(inner.inputs)})
    assert_allclose(run(net, x), run(inner, x) - run(inner, -x), atol=1e-7)
    assert len(net.weights) == len(inner.weights)
    oracle.same_graph(net.parts["inner"], inner)
    assert net.parts["inner"].weights.tolist() == inner.weights.tolist()


def test_a_part_is_trained_frozen_saved_and_taken_back(tmp_path):
    inner = fg.layered([1, 4, 1])
    start = inner.weights
    net = from_function(lambda x, a=0.1: inner(x) - inner(-x) + a * x**2)
    fg.train(net, X, np.sin(2 * X) + X**2, optimizer=fg.optimizers.LevenbergMarquardt(), epochs=40)
    fg.save(net, tmp_path / "net.json")
    trained = fg.load(tmp_path / "net.json").parts["inner"]
    assert_allclose((run(trained, X) - run(trained, -X))[:, 0], np.sin(2 * X), atol=1e-3)
    assert inner.weights.tolist() == start.tolist()
    net.freeze("inner")
    assert net.weights == pytest.approx([1], abs=1e-3)
    net.unfreeze("inner")
    assert len(net.weights) == len(start) + 1


def test_parts_nest_and_keep_their_parameters_apart():
    a = from_function(lambda x, k=fg.Parameter(2.0, (0, None)): k * x)
    b = from_function(lambda x, k=3.0: (k * a(x), x))
    b.name = "outer"
    net = from_function(lambda x, first=a, k=5.0: k * first(x=b(x)[0]))
    assert net.parameters == {"first.k": 2, "k": 5, "outer.a.k": 2, "outer.k": 3}
    net.parameters["outer.a.k"] = 7
    assert run(net, [1]).item() == 210 and net.parts["outer"].parts["a"].parameters == {"k": 7}
    with pytest.raises(fg.NetworkError, match="outside its bounds"):
        net.parameters["first.k"] = -1
    net.freeze("outer")
    assert sorted(net.weights) == [2, 5]


def test_each_call_has_its_own_state_and_feedback_goes_through_a_state():
    low = fg.filters.direct_form([0.5], [1, -0.5])
    twice = from_function(lambda x: low(low(x)))
    assert_allclose(run(twice, X)[:, 0], lfilter([0.25], [1, -1, 0.25], X))
    closed = from_function(lambda r, y=State(): {"y": low(r - y)})
    assert_allclose(run(closed, X)[:, 0], lfilter([0, 0.5], [1, 0], X))


def test_within_a_time_step_a_part_follows_the_state_unless_it_has_delays():
    gain, late = from_function(lambda x, k=1.0: k * x), fg.filters.direct_form([0, 1], [1])
    smooth = from_function(lambda u, q=State(1.0): {"q": -gain(q)}, dt=0.1)
    assert_allclose(run(smooth, np.zeros(4))[:, 0], np.exp(-0.1 * np.arange(4)), rtol=1e-6)
    sampled = from_function(lambda u, q=State(1.0): {"q": -late(q)}, dt=0.1)
    assert_allclose(run(sampled, np.zeros(5))[:, 0], [1, 1, 0.9, 0.8, 0.71])


def test_a_network_is_not_called_outside_a_function():
    with pytest.raises(fg.NetworkError, match="use forward"):
        fg.layered([1, 1])([1.0])
