"""Sequences that start from a known state."""

import numpy as np
import pytest
from grey_boxes import duffing, duffing_records
from numpy.testing import assert_allclose
from oracle import build

import flowgraph as fg
from flowgraph.derivatives.forward_mode import RealTime
from flowgraph.derivatives.second import hessian_vector
from flowgraph.optimizers import Adam, DiagonalHessian, GradientDescent, LevenbergMarquardt
from flowgraph.running.snapshot import Snapshot


def two_delays():
    """a and b halve at each step."""
    halving = [(n, n + "0", "z") for n in "ab"] + [(n + "0", n, 0.5) for n in "ab"]
    return build("a", "ab", *halving)


@pytest.mark.parametrize("state", [[2, 8], [[2, 8]], {"b": 8, "a": 2}, {"b0": [8], "a0": 2}])
def test_the_forms_of_a_state(state):
    assert fg.forward(two_delays(), [0, 0], state=state).outputs.tolist() == [[1, 4], [0.5, 2]]


def test_a_dict_serves_many_sequences_and_leaves_the_rest_at_zero():
    signals = fg.forward(two_delays(), np.zeros((2, 1, 1)), state={"b": [2, 4]})
    assert signals.state.tolist() == [[0, 1], [0, 2]]


def test_what_a_dict_leaves_out_keeps_its_initial_value():
    (net := two_delays()).edges["b", "b0"]["initial"] = 8.0
    assert fg.forward(net, [0], state={"a": 2}).outputs.tolist() == [[1, 4]]


def test_each_tap_of_a_delay_line_names_its_own_value():
    net = build("x", "pq", ("x", "p", "z"), ("p", "q", "z"))
    assert fg.forward(net, [0], state={"p": 1, "q": 2}).outputs.tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ([1], r"shape \(1,\), but must have \(1, 2\).*'a', 'b'"),
        ({"c": 1}, "names 'c', which no delay holds: name 'a', 'b'"),
        ({"a": 1, "a0": 1}, "ends of one delay"),
        ({"a": [1, 2]}, "one for each"),
        ([1, np.nan], "nan for node 'b'"),
        ({"a": 1}, "one value for 'b', but its delays have different initial values"),
    ],
)
def test_bad_states(state, message):
    (net := two_delays()).edges["b", "b0"]["initial"] = 3.0
    net.add_delay("b", "a", initial=1.0)
    with pytest.raises(ValueError, match=message):
        fg.forward(net, [0, 0], state=state)


STARTS = [1.0, -2.0, 3.0, -4.0, 5.0]


def leaky(lengths):
    """y = 0.8·(the last y) + 0.5·x, and a network with other gains."""
    x, d = [np.sin(np.arange(n) * n) for n in lengths], []
    for inputs, y in zip(x, STARTS):
        d.append([y := 0.8 * y + 0.5 * u for u in inputs])
    return build("x", "y", ("x", "y", 0.1), ("y", "m", "z"), ("m", "y", 0.3)), x, d


@pytest.mark.parametrize("lengths", [[6] * 5, [9, 4, 6, 3, 7]])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"restarts": 3},
        {"optimizer": LevenbergMarquardt(), "epochs": 12},
        {"optimizer": DiagonalHessian(0.5), "epochs": 200},
        {"optimizer": GradientDescent(0.002), "batch_size": 1, "epochs": 300},
        {"optimizer": GradientDescent(0.002), "batch_size": 2, "epochs": 300},
        {"optimizer": Adam(0.02), "batch_size": 2, "window": 4, "epochs": 100},
        {"window": 4, "epochs": 800},
        {"optimizer": Adam(0.02), "window": 4, "rtrl": True, "epochs": 100},
    ],
)
def test_each_record_is_trained_from_its_own_state(options, lengths):
    net, x, d = leaky(lengths)
    validation = x[:2], d[:2], None, {"y": STARTS[:2]}
    history = fg.train(net, x, d, state={"y": STARTS}, validation=validation, **options)
    assert_allclose(net.weights, [0.5, 0.8], atol=1e-4)
    assert history.validation[history.kept] < 1e-6


def test_a_grey_box_is_fitted_to_records_with_different_starts():
    starts = [(0.2, 0.01), (-0.3, -0.012)]
    net, (u, y) = duffing(1.5, 15, 1500, 1e6, 20), duffing_records([600, 800], starts=starts)
    fg.train(net, u, y, state=dict(zip("vx", np.transpose(starts))))
    assert_allclose(net.weights, duffing(2, 8, 2000, 4e6, 25).weights, rtol=0.02)


def test_what_cannot_start_from_a_state_is_refused():
    net, x, d = leaky([3, 4])
    net.edges["y", "m"]["trainable"] = True
    with pytest.raises(ValueError, match="'y' -> 'm', which then cannot be trained"):
        fg.train(net, x, d, state=[1])
    with pytest.raises(ValueError, match="for networks with delays"):
        fg.train(fg.layered([1, 1]), [1], [1], state=[1])


def test_derived_networks_start_from_the_state_too():
    net, x, d = leaky([3, 4])
    snapshot, start = Snapshot.of(net), {"y": STARTS[:2]}
    data = snapshot.read(x, d, None, "quadratic", start)
    vector = RealTime("quadratic").advance(snapshot, data, np.ones(2, bool))[1]
    assert_allclose(vector, fg.gradient(net, x, d, state=start).vector)
    product, step, program = (
        hessian_vector(snapshot, data, "quadratic", np.ones(2)),
        1e-6,
        fg.compile(net),
    )
    program.weights = program.weights + step
    assert_allclose((program.gradient(x, d, state=start).vector - vector) / step, product, 1e-4)
