"""Jacobians and second derivatives, each from a network that is derived from the user's."""

from flowgraph.derivatives.forward_mode import jacobian, rtrl
from flowgraph.derivatives.green import greens_function
from flowgraph.derivatives.joint import join
from flowgraph.derivatives.links import link_gradient

__all__ = ["greens_function", "jacobian", "join", "link_gradient", "rtrl"]
