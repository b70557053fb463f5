"""Linear systems of scipy's and python-control's, to networks and back."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import build
from scipy import signal

import flowgraph as fg
from flowgraph.analysis import state_space
from flowgraph.filters import from_system

RNG = np.random.default_rng(0)
A, B, C, D = (0.3 * RNG.normal(size=shape) for shape in [(4, 4), (4, 2), (3, 4), (3, 2)])
U, Z = RNG.normal(size=(30, 2)), 1.3 * np.exp(1j * np.arange(5))


@pytest.fixture
def control():
    return pytest.importorskip("control")


@pytest.mark.filterwarnings("ignore::scipy.signal.BadCoefficients")
@pytest.mark.parametrize(
    "given",
    [
        ([0.5], [1, -0.8]),
        ([2, 1, 0], [2, -1, 0.5]),
        ([[0, 1, 2], [1, 0, 3]], [1, 0.2, 0.1]),
        ([], [0.5, 0.2 + 0.5j, 0.2 - 0.5j], 2.0),
        ([0.3, 0], [0.5, 0.1, -0.4, 0.9, 0], -1.5),
        ([0.3j, -0.3j], [0.5, 0.1, -0.4], 1.0),
        (A, B, C, D),
    ],
)
def test_every_form_of_scipys_responds_as_dlsim_does(given):
    system = signal.dlti(*given, dt=0.25)
    u = U[:, : system.to_ss().inputs]
    for net in from_system(system), from_system((*given, 0.25)):
        assert_allclose(fg.forward(net, u).outputs, signal.dlsim(system, u)[1], atol=1e-12)
        back = state_space(net)
        assert isinstance(back, signal.dlti) and back.dt == 0.25
        assert_allclose(signal.dlsim(back, u)[1], signal.dlsim(system, u)[1], atol=1e-12)


def test_zeros_and_poles_are_never_multiplied_out():
    zpk = signal.butter(14, 0.01, output="zpk")
    z = np.exp(1j * np.pi * np.array([0, 0.01]))
    assert_allclose(abs(fg.transfer(from_system(signal.dlti(*zpk)), z)).ravel(), [1, 0.5**0.5])


def test_the_transposed_network_is_the_dual_system():
    net = from_system(signal.dlti(A, B, C, D, dt=0.1))
    for form, matrices in (net, (A, B, C, D)), (fg.transpose(net), (A.T, C.T, B.T, D.T)):
        system = state_space(form)
        assert system.dt == 0.1
        for ours, theirs in zip((system.A, system.B, system.C, system.D), matrices):
            assert_allclose(ours, theirs, atol=1e-15)


def test_the_dual_of_any_graph_by_python_control(control):
    units = fg.topologies.fully_recurrent(2, 3, 3, "identity", delay=2)
    units.connect(["o1", "h2"], "h1", 0.3)  # a loop without a delay too
    net = fg.linearize(units, fg.forward(units, np.zeros((1, 2))))
    ours, dual = (
        control.ss(s.A, s.B, s.C, s.D, s.dt) for s in map(state_space, (net, fg.transpose(net)))
    )
    assert_allclose(ours(Z), np.moveaxis(fg.transfer(net, Z), 0, -1))
    assert_allclose(dual(Z), control.ss(ours.A.T, ours.C.T, ours.B.T, ours.D.T, True)(Z))


def test_every_form_of_python_controls(control):
    table = control.tf([[[1], [0]], [[1, 2], [3]]], [[[1, -0.5], [1]], [[2, 0, 0.5], [1]]], 0.5)
    for system in (
        table,
        control.ss(A, B, C, D, 0.5),
        control.zpk([0.1], [0.5, -0.2, 0.3], 2, dt=True),
        control.tf(3, 1),
        control.ss([], [], [], D),
    ):
        net = from_system(system)
        assert_allclose(np.moveaxis(fg.transfer(net, Z), 0, -1), system(Z, squeeze=False))
        assert state_space(net).dt == (system.dt or True)
    named = from_system(control.ss(A, B, C, D, 1, inputs=["heat", "s1"], outputs=list("abc")))
    assert (named.inputs, named.outputs) == (["heat", "s1"], ["a", "b", "c"])
    with pytest.raises(fg.NetworkError, match=r"system.sample\(dt\)"):
        from_system(control.tf([1], [1, 1]))


def test_the_state_is_that_of_forward():
    net = fg.transpose(fg.filters.cascade(signal.butter(4, 0.3, output="sos")))
    start = fg.forward(net, U[:, 1]).state
    outputs = signal.dlsim(state_space(net), U[:, 0], x0=start[0])[1]
    assert_allclose(fg.forward(net, U[:, 0], state=start).outputs, outputs)


def test_a_network_without_delays_is_a_plain_gain():
    system = state_space(build("x", "y", ("x", "y", 3), ("y", "y", 0.25)))
    assert system.dt is True and not system.A.any()
    assert_array_equal(system.D, [[4]])


@pytest.mark.parametrize(
    ("system", "message"),
    [
        (signal.lti([1], [1, 1]), r"system.to_discrete\(dt\)"),
        (signal.dlti([1, 0, 0], [1, 1]), "not causal"),
        (([0.5j], [0.1], 1, 1), "not a real system's"),
        (([1], [1, 2]), "ends in the sample time"),
        ((A, B, C, D), "sample time last"),
    ],
)
def test_what_is_no_discrete_system_is_refused(system, message):
    with pytest.raises(fg.NetworkError, match=message):
        from_system(system)
