"""Digital filters and linear systems as networks, in the conventions of `scipy.signal`.

The input is "x" and the output "y". Coefficients become trainable gains, and may be fractions
or sympy expressions.
"""

import itertools
from collections.abc import Iterable
from fractions import Fraction
from numbers import Real
from typing import Any

import numpy as np

from flowgraph.branches import Node, checked_gain
from flowgraph.errors import NetworkError
from flowgraph.network import MAX_DELAY, Network

__all__ = ["cascade", "direct_form", "from_system"]


def direct_form(b: Iterable[Any], a: Iterable[Any] = (1,)) -> Network:
    """The filter (b₀ + b₁z⁻¹ + …) / (a₀ + a₁z⁻¹ + …) in direct form II.

    Node "w" feeds the one delay line. `transpose` gives transposed direct form II. These
    are the coefficients of `lfilter`. Those of a `dlti` are in powers of z: use `from_system`.

    Examples
    --------
    >>> import flowgraph as fg
    >>> fg.forward(direct_form([1, 1], [1, -0.5]), [1, 0, 0, 0]).outputs.ravel()
    array([1.   , 1.5  , 0.75 , 0.375])
    """
    net = Network()
    net.add_input("x")
    _add_section(net, "x", "w", "y", b, a)
    net.add_output("y")
    return net


def cascade(sos: Iterable[Iterable[Any]]) -> Network:
    """Second-order sections in series, each a row (b₀, b₁, b₂, a₀, a₁, a₂) in direct form II.

    Section k has the delay line of "wk" and the output "yk", except that the last ends in "y".

    Examples
    --------
    >>> import flowgraph as fg
    >>> fg.transfer(cascade([[1, 2, 1, 1, 0, 0], [1, 0, 0, 1, -0.5, 0]]), z=1)
    array([[8.]])
    """
    rows = np.asarray(sos, object)
    if rows.ndim != 2 or rows.shape[1] != 6 or not len(rows):
        raise NetworkError(
            f"sos has shape {rows.shape}: give a row (b0, b1, b2, a0, a1, a2) for each section"
        )
    net, ends = Network(), ["x", *(f"y{k}" for k in range(1, len(rows))), "y"]
    net.add_input("x")
    for k, row in enumerate(rows):
        _add_section(net, ends[k], f"w{k + 1}", ends[k + 1], row[:3], row[3:])
    net.add_output("y")
    return net


def from_system(system: Any) -> Network:
    """A discrete-time system of scipy's or python-control's, in any form, as a network.

    Their polynomials are in falling powers of z, so [0.5] over [1, -0.8] has a delay of one step.
    A transfer function becomes direct form II, and zeros and poles become a cascade. A state space
    becomes the nodes s1, s2, ..., with a gain for each entry of its matrices that is not 0.

    Several inputs are x1, x2, ..., and several outputs y1, y2, ..., unless python-control has
    names for them. The ports keep the sample time as their attribute "dt".

    Parameters
    ----------
    system : scipy.signal.dlti, control.TransferFunction, control.StateSpace or tuple
        A tuple is (num, den, dt), (zeros, poles, gain, dt) or (A, B, C, D, dt), as for `dlsim`.

    Examples
    --------
    >>> import flowgraph as fg
    >>> fg.forward(from_system(([0.5], [1, -0.8], 0.1)), [1, 0, 0]).outputs.ravel()
    array([0. , 0.5, 0.4])
    """
    system = _discrete(system)
    if hasattr(system, "A"):
        net = _state_space(system)
    elif hasattr(system, "gain"):
        net = _zeros_and_poles(system)
    else:
        net = _polynomials(system)
    if system.dt and system.dt is not True:
        for node in net.inputs + net.outputs:
            net.nodes[node]["dt"] = float(system.dt)
    return net


def _discrete(system: Any) -> Any:
    from scipy.signal import dlti

    if isinstance(system, tuple | list) and len(system) in (3, 4, 5):
        if np.ndim(system[-1]) or not (isinstance(system[-1], Real) and float(system[-1]) > 0):
            raise NetworkError(f"the system ends in {system[-1]!r}: give the sample time last")
        system = dlti(*system[:-1], dt=system[-1])
    if not (hasattr(system, "dt") and any(hasattr(system, form) for form in ("A", "gain", "num"))):
        raise NetworkError(
            f"the system is a {type(system).__name__}: give a scipy.signal.dlti, a linear system "
            "of python-control's, or a tuple that ends in the sample time, as (num, den, dt)"
        )
    # python-control gives a plain gain no kind of time, where scipy means continuous by None.
    if not system.dt and not (hasattr(system, "ninputs") and not len(system.poles())):
        method = "sample" if hasattr(system, "ninputs") else "to_discrete"
        raise NetworkError(f"the system is in continuous time: pass system.{method}(dt)")
    return system


def _ported(system: Any, inputs: int, outputs: int) -> Network:
    """A network with nothing but the system's inputs and outputs."""
    net, sides = Network(), []
    for side, letter, count in ("input", "x", inputs), ("output", "y", outputs):
        names = getattr(system, f"{side}_labels", [])
        if names in ([], *([f"{default}[{k}]" for k in range(count)] for default in "uy")):
            names = [letter] if count == 1 else [f"{letter}{k + 1}" for k in range(count)]
        sides.append(names)
    for name in set(sides[0]).intersection(sides[1]):
        raise NetworkError(f"{name!r} names an input and an output of the system: rename one")
    for name in sides[0]:
        net.add_input(name)
    for name in sides[1]:
        net.add_output(name)
    return net


def _state_space(system: Any) -> Network:
    matrix = np.block([[system.A, system.B], [system.C, system.D]])
    net = _ported(system, *system.D.shape[::-1])
    taken = any(str(name).startswith("s") and str(name)[1:].isdigit() for name in net)
    states = [f"{'state ' if taken else 's'}{k + 1}" for k in range(len(system.A))]
    for state in states:
        net.add_delay((state, "next"), state)
    sources, targets = states + net.inputs, [(state, "next") for state in states] + net.outputs
    for i, j in np.argwhere(matrix).tolist():
        net.add_gain(sources[j], targets[i], matrix[i, j].item())
    return net


def _zeros_and_poles(system: Any) -> Network:
    from scipy.signal import zpk2sos

    late = _lateness(len(system.zeros), len(system.poles))
    try:
        sections = zpk2sos(system.zeros, system.poles, system.gain).tolist()
    except ValueError as error:
        raise NetworkError(f"the zeros and poles are not a real system's: {error}") from None
    # zpk2sos makes up the numbers with zeros at the origin, each of which takes a delay away.
    for section in sections:
        while late and section[2] == 0 and any(section[:2]):
            section[:3], late = [0.0, *section[:2]], late - 1
    return cascade(sections + [[0, 1, 0, 1, 0, 0]] * late)


def _polynomials(system: Any) -> Network:
    if hasattr(system, "ninputs"):
        entries = [list(zip(*row)) for row in zip(system.num, system.den)]
    else:
        entries = [[(numerator, system.den)] for numerator in np.atleast_2d(system.num)]
    net = _ported(system, len(entries[0]), len(entries))
    only = len(net) == 2 and "w" not in net
    for y, row in zip(net.outputs, entries):
        for x, pair in zip(net.inputs, row):
            b, a = (np.trim_zeros(side, "f").tolist() for side in pair)
            if b:
                b = [0.0] * _lateness(len(b), len(a)) + b
                _add_section(net, x, "w" if only else (y, "from", x), y, b, a)
    return net


def _lateness(zeros: int, poles: int) -> int:
    if (late := poles - zeros) < 0:
        raise NetworkError(
            f"the system has more zeros than poles, so it is not causal: divide it by z^{-late}"
        )
    return late


def _add_section(net: Network, x: Node, w: Node, y: Node, b: Any, a: Any) -> None:
    b, a = _coefficients(b, "b"), _coefficients(a, "a")
    if a[0] == 0:
        raise NetworkError(f"a[0] is 0 at {w!r}, so the filter is not causal: drop leading zeros")
    if any(isinstance(c, Fraction) for c in b + a):  # then a ratio of integers must stay exact too
        b, a = ([Fraction(c) if isinstance(c, int) else c for c in side] for side in (b, a))
    if a[0] != 1:
        b, a = [c / a[0] for c in b], [c / a[0] for c in a]
    taps = [w, *((w, "delay", k) for k in range(1, max(len(a), len(b))))]
    net.add_gain(x, w, 1.0, trainable=False)
    for earlier, later in itertools.pairwise(taps):
        net.add_delay(earlier, later)
    for tap, coefficient in zip(taps[1:], a[1:]):
        net.add_gain(tap, w, -coefficient)
    for tap, coefficient in zip(taps, b):
        net.add_gain(tap, y, coefficient)


def _coefficients(values: Any, name: str) -> list[Any]:
    array = np.atleast_1d(np.asarray(values, object))
    if array.ndim != 1 or not 0 < len(array) <= MAX_DELAY:
        raise NetworkError(
            f"{name} has shape {array.shape}: give a list of 1 to {MAX_DELAY:,} coefficients, or "
            "use cascade for second-order sections"
        )
    for k, value in enumerate(array):
        try:
            checked_gain(value, name, k)
        except NetworkError:
            raise NetworkError(f"{name}[{k}] is {value!r}: use a finite real number") from None
    return array.tolist()
