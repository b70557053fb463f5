"""Poles, and H(z) at them."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import build
from scipy import signal

import flowgraph as fg
from flowgraph.analysis import stability
from flowgraph.filters import cascade, direct_form

GRID = np.exp(1j * np.linspace(0, np.pi, 64))


def moduli(*denominators):
    with mpmath.workdps(60):
        roots = [mpmath.polyroots(list(a), maxsteps=2000, extraprec=400) for a in denominators]
        return sorted((float(abs(root)) for part in roots for root in part), reverse=True)


@pytest.mark.parametrize(
    "sos",
    [
        signal.butter(12, 0.01, output="sos"),
        signal.butter(40, 1e-5, output="sos"),
        signal.ellip(10, 1, 80, [0.2, 0.201], "bandpass", output="sos"),
    ],
)
def test_a_cascade_has_the_poles_of_its_sections(sos):
    for net in cascade(sos), fg.transpose(cascade(sos)):
        report = stability(net)
        assert report
        assert_allclose(abs(report.eigenvalues[0, : 2 * len(sos)]), moduli(*sos[:, 3:]), 1e-10)


def test_a_cascade_may_have_a_gain_past_floating_point():
    report = stability(cascade([[1e3, 1, 1, 1, -1, 0.81]] * 150))
    assert_allclose(abs(report.eigenvalues), 0.9)


@pytest.mark.parametrize(("order", "edge"), [(6, 0.003), (8, 0.01), (12, 0.03), (20, 0.1)])
def test_a_narrow_direct_form_has_the_roots_of_its_very_coefficients(order, edge):
    b, a = signal.butter(order, edge)
    assert_allclose(abs(stability(direct_form(b, a)).eigenvalues[0]), moduli(a), 1e-12)


def test_repeated_poles_do_not_scatter():
    net = direct_form(np.ones(9), np.poly([1 - 2**-10] * 5))
    assert_allclose(stability(net).eigenvalues[0], [1 - 2**-10] * 5 + [0] * 3, 1e-12)


def test_a_pole_on_a_grid_spoils_only_its_own_point():
    response = fg.transfer(direct_form([1.2, -1], [1, -1]), GRID).ravel()
    assert np.isinf(response[0])
    assert_allclose(response[1:], (1.2 - 1 / GRID[1:]) / (1 - 1 / GRID[1:]))
    assert np.isinf(fg.transfer(direct_form([1 + 1e-9, -1], [1, -1]), [1.0]))
    for delay in 1, 9, 32:
        assert fg.transfer(direct_form([0] * delay + [1]), [0, 1]).ravel().tolist() == [np.inf, 1]


def test_a_pole_spoils_only_the_entries_that_have_it():
    net = build("x", "ab", ("x", "a", 1), ("a", "a", "z"), ("x", "b", 3))
    assert_allclose(fg.transfer(net, [1, 2])[..., 0], [[np.inf, 3], [2, 3]])


@pytest.mark.parametrize(
    ("rest", "common", "z"),
    [
        ([0.25] * 4, [1, -1], 1),
        (np.ones(500), [1, -1], 1),
        ([0.1, 0.7, 0.3], [1, -1], 1),
        ([1, 4, 6, 4, 1], np.poly([1] * 4), 1),
        ([1, 2], [1, 1], GRID[-1]),
        ([1, -1], [1, 1, 1], np.exp(2j * np.pi / 3)),
    ],
)
def test_a_cancelled_pole_gives_the_limit(rest, common, z):
    net = direct_form(np.convolve(rest, common), common)
    for form in net, fg.transpose(net):
        assert_allclose(fg.transfer(form, z), np.polyval(rest[::-1], 1 / z), 1e-9)


def test_a_cancelled_pole_beside_a_slow_one():
    net = cascade([[1, 0, 0, 1, -1, 0], [1, -1, 0, 1, -0.9999, 0]])
    assert_allclose(fg.transfer(net, GRID)[0], 1e4, 1e-7)


def test_a_singular_loop_is_no_pole():
    with pytest.raises(fg.NetworkError, match="gain of exactly 1"):
        fg.transfer(build("a", "b", ("a", "a", 1), ("a", "b", "z")), GRID)
