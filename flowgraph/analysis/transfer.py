"""The gains from the inputs of a linear network to its outputs."""

from __future__ import annotations

from typing import Any

import numpy as np

from flowgraph.analysis.exact import Budget, delay, expression, polynomials, quotient
from flowgraph.analysis.linear import Equations, is_exact, is_symbol, solve
from flowgraph.errors import NetworkError
from flowgraph.network import Network
from flowgraph.support.extras import require


def transfer(net: Network, z: Any = None, *, exact: bool | None = None) -> Any:
    """The (outputs × inputs) gain matrix of a linear network, loops included.

    This is C·(I - A)⁻¹·B, where A holds the gains and z⁻¹ for each delay. It solves the network's
    equations, and does not say whether their solution is stable.

    Parameters
    ----------
    z : complex or array_like, optional
        Where to evaluate H(z). Without it, a network with delays gives H(z) as a formula.
        In an array, a pole gives infinity at its own point. A pole that a zero cancels gives the
        limit of H.
    exact : bool, optional
        Whether to compute without rounding, which needs the `symbolic` extra, as any formula does.
        Floats then count as the decimals that they print as. By default that is done for gains
        that are fractions unless z is a float or complex, and for formulas unless a float among
        the gains has over 12 digits, as trained ones do.

    Returns
    -------
    ndarray or sympy.Matrix
        If the gains have a value for each pattern, the array has a first axis for the patterns.
        The axes of z come next.

    Raises
    ------
    NetworkError
        If the network is not linear, a loop has a gain of exactly 1, a single z is a pole, or an
        exact result would take more than the work of 500,000 multiplications.

    Examples
    --------
    >>> net = Network()
    >>> net.add_input("x"); net.add_gain("x", "y", 3.0); net.add_output("y")
    >>> net.connect("y", "y", 0.5, delay=1)
    >>> transfer(net, z=1)
    array([[6.]])
    >>> abs(transfer(net, z=np.exp([0j, 1j * np.pi]))).ravel()
    array([6., 2.])
    """
    equations = Equations.of(net)
    wiring, points = equations.wiring, _points(z)
    symbols = [edge for edge in wiring.varying if is_symbol(equations.gains[edge])]
    formula = bool(symbols or is_symbol(z) or (z is None and wiring.delays))
    if exact is None and formula and not points.ndim and any(map(_is_long, equations.gains)):
        return _rounded(_exact(equations, z))
    if exact is None:
        rounded = points.ndim or isinstance(z, float | complex | np.inexact) or equations.patterns
        exact = formula or (not rounded and any(map(is_exact, [z, *equations.gains])))
    if exact:
        if points.ndim:
            raise ValueError("an exact result is for one z: leave z out, and substitute in H(z)")
        return _exact(equations, z)
    if symbols:
        u, v = wiring.edge(symbols[0])
        raise NetworkError(
            f"the gain of {u!r} -> {v!r} has no value: give it a number, or leave out exact=False"
        )
    if formula:
        return _rounded(_exact(equations, z))
    shape = (*equations.patterns, *points.shape, len(wiring.outputs), len(wiring.inputs))
    matrices = np.array(list(solve(equations, points.ravel().tolist())), points.dtype)
    if not points.ndim and np.isinf(matrices).any():
        raise equations.singular(points.item())
    return matrices.reshape(shape)


def _is_long(gain: Any) -> bool:
    """Whether a gain is a float that nobody typed."""
    values = np.ravel(gain)[:1] if isinstance(gain, float | np.ndarray) else ()
    return any(float(f"{value:.12g}") != value for value in values)


def _rounded(matrix: Any) -> Any:
    """With floats for the coefficients, but not for the exponents."""
    return require("sympy", "symbolic").nfloat(matrix)


def _points(z: Any) -> np.ndarray:
    if z is None or is_symbol(z):
        return np.array(1.0)
    try:
        given = np.asarray(z)
        points = given.astype(complex)
        if given.dtype.kind in "iufcO" and np.isfinite(points).all():
            return points if given.dtype.kind == "c" or points.imag.any() else points.real
    except (TypeError, ValueError):
        pass
    raise ValueError(f"z={z!r}: use a finite real or complex number, or an array of them")


def single(equations: Equations) -> Equations:
    """The equations of the only pattern."""
    if (count := int(np.prod(equations.patterns))) != 1:
        raise NetworkError(
            f"the gains have values for {count} patterns, but this takes one: linearize at a "
            "single pattern, or give transfer a number for z"
        )
    return next(iter(equations.each_pattern()))


def _exact(equations: Equations, z: Any) -> Any:
    sympy = require("sympy", "symbolic")
    entries = polynomials(single(equations), Budget())
    matrix = sympy.Matrix([[quotient(*entry) for entry in row] for row in entries])
    if z is not None:
        matrix = matrix.xreplace({1 / delay(): expression(np.asarray(z).item())})
        matrix = matrix.applyfunc(lambda h: h if h.free_symbols else sympy.simplify(h))
    if matrix.has(sympy.zoo, sympy.nan):
        raise equations.singular(z)
    return matrix
