"""Jacobians and second derivatives, each from a network that is derived from the user's."""

from flowgraph.derivatives.forward_mode import jacobian, rtrl
from flowgraph.derivatives.joint import join

__all__ = ["jacobian", "join", "rtrl"]
