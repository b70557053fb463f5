"""neat-python's activations.

They keep its scales, its clipping and even its roundings, such as exp(s) - 1, because an evolved
network may pass the result on to a reciprocal or a logarithm.
"""

from typing import Any

from flowgraph.nonlinearities.builtin import define
from flowgraph.nonlinearities.standard import sign, two_slopes
from flowgraph.simd import elementary as el

SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def _five_times(s: Any) -> Any:
    return (5 * s).clip(-60.0, 60.0)


def _flat_beyond(limit: float, slope: Any) -> Any:
    return lambda s: (abs(s) > limit).where(0.0, slope(s))


def _neat_sigmoid(s: Any) -> Any:
    return 1 / (1 + el.exp(-_five_times(s)))


def _neat_gauss(s: Any) -> Any:
    return el.exp(-5 * (s * s).at_most(3.4 * 3.4))


define("neat_sigmoid", _neat_sigmoid, slope_at_output=lambda y: 5 * y * (1 - y))
define("neat_tanh", lambda s: el.tanh(2.5 * s), slope_at_output=lambda y: 2.5 * (-y).fma(y, 1.0))
define(
    "neat_sin",
    lambda s: el.sin(_five_times(s)),
    slope=_flat_beyond(12, lambda s: 5 * el.cos(5 * s)),
)
define("neat_gauss", _neat_gauss, slope=_flat_beyond(3.4, lambda s: -10 * s * _neat_gauss(s)))
define(
    "neat_softplus",
    lambda s: 0.2 * el.log(1 + el.exp(_five_times(s))),
    slope=_flat_beyond(12, _neat_sigmoid),
)
define(
    "neat_lelu",
    lambda s: (s < 0).where(0.005 * s, s),
    slope_at_output=lambda y: two_slopes(y, 0.005),
)
define(
    "neat_elu",
    lambda s: (s > 0).where(s, el.exp(s) - 1),
    slope_at_output=lambda y: (y > 0).where(1.0, y + 1),
)
define(
    "neat_selu",
    lambda s: (s > 0).where(SELU_SCALE * s, SELU_SCALE * SELU_ALPHA * (el.exp(s) - 1)),
    slope_at_output=lambda y: (y > 0).where(SELU_SCALE, y + SELU_SCALE * SELU_ALPHA),
)
define(
    "neat_clamped", lambda s: s.clip(-1.0, 1.0), slope_at_output=lambda y: two_slopes(1 - abs(y), 0)
)
define("neat_inv", lambda s: s.equals(0.0).where(0.0, 1 / s), slope_at_output=lambda y: -y * y)
define("neat_log", lambda s: el.log(s.at_least(1e-7)), slope=lambda s: (s < 1e-7).where(0.0, 1 / s))
define("neat_exp", lambda s: el.exp(s.clip(-60.0, 60.0)), slope=_flat_beyond(60, el.exp))
define("neat_abs", abs, slope=sign)
define("neat_hat", lambda s: (1 - abs(s)).at_least(0.0), slope=_flat_beyond(1, lambda s: -sign(s)))
define("neat_cube", lambda s: s * s * s, slope=lambda s: 3 * s * s)
