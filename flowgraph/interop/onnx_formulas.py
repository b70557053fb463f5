"""The built-in nonlinearities in ONNX's operators.

In each formula `g(operator, *operands)` adds an operator, and `s` names its argument. onnxruntime
has Atan, Elu, LeakyRelu, Selu and Softplus only in float32, so those are spelled out.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from flowgraph.nonlinearities import SELU_ALPHA, SELU_SCALE

_FLOAT, _DOUBLE = 1, 11  # in onnx.TensorProto


def _arctan(g: Any, s: str) -> str:
    if g.dtype == np.float32:
        return g("Atan", s)
    # What the rough angle lacks is so small that it equals its own tangent.
    s = g("Clip", s, -1e30, 1e30)
    rough = g("Cast", g("Atan", g("Cast", s, to=_FLOAT)), to=_DOUBLE)
    sin, cos = g("Sin", rough), g("Cos", rough)
    lack = g("Div", g("Sub", g("Mul", s, cos), sin), g("Add", g("Mul", s, sin), cos))
    return g("Add", rough, lack)


def _log_one_plus_exp(g: Any, s: str) -> str:
    return g("Log", g("Add", g("Exp", s), 1.0))


def _five_times(g: Any, s: str) -> str:
    return g("Clip", g("Mul", s, 5.0), -60.0, 60.0)


def _elu(g: Any, s: str, alpha: float) -> str:
    return g("Add", g("Relu", s), g("Mul", g("Sub", g("Exp", g("Min", s, 0.0)), 1.0), alpha))


FORMULAS: dict[str, Callable[[Any, str], str]] = {
    "logistic": lambda g, s: g("Sigmoid", s),
    "tanh": lambda g, s: g("Tanh", s),
    "arctan": _arctan,
    "scaled_arctan": lambda g, s: g("Mul", _arctan(g, s), 2 / math.pi),
    "relu": lambda g, s: g("Relu", s),
    "leaky_relu": lambda g, s: g("Max", s, g("Mul", s, 0.01)),
    "softplus": lambda g, s: g("Add", g("Relu", s), _log_one_plus_exp(g, g("Neg", g("Abs", s)))),
    "gaussian": lambda g, s: g("Exp", g("Neg", g("Mul", s, s))),
    "sin": lambda g, s: g("Sin", s),
    "exp": lambda g, s: g("Exp", s),
    "log": lambda g, s: g("Log", s),
    "square": lambda g, s: g("Mul", s, s),
    "cube": lambda g, s: g("Mul", g("Mul", s, s), s),
    "sqrt": lambda g, s: g("Sqrt", s),
    "reciprocal": lambda g, s: g("Reciprocal", s),
    "neat_sigmoid": lambda g, s: g("Sigmoid", _five_times(g, s)),
    "neat_tanh": lambda g, s: g("Tanh", g("Mul", s, 2.5)),
    "neat_sin": lambda g, s: g("Sin", _five_times(g, s)),
    "neat_gauss": lambda g, s: g("Exp", g("Mul", g("Min", g("Mul", s, s), 3.4 * 3.4), -5.0)),
    "neat_softplus": lambda g, s: g("Mul", _log_one_plus_exp(g, _five_times(g, s)), 0.2),
    "neat_lelu": lambda g, s: g("Max", s, g("Mul", s, 0.005)),
    "neat_elu": lambda g, s: _elu(g, s, 1.0),
    "neat_selu": lambda g, s: g("Mul", _elu(g, s, SELU_ALPHA), SELU_SCALE),
    "neat_clamped": lambda g, s: g("Clip", s, -1.0, 1.0),
    "neat_inv": lambda g, s: g("Where", g("Equal", s, 0.0), 0.0, g("Reciprocal", s)),
    "neat_log": lambda g, s: g("Log", g("Max", s, 1e-7)),
    "neat_exp": lambda g, s: g("Exp", g("Clip", s, -60.0, 60.0)),
    "neat_abs": lambda g, s: g("Abs", s),
    "neat_hat": lambda g, s: g("Relu", g("Sub", 1.0, g("Abs", s))),
    "neat_cube": lambda g, s: g("Mul", g("Mul", s, s), s),
}
