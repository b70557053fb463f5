"""Neural networks as signal-flow graphs. Backpropagation is three short functions:

1. `linearize`, in transforms.py, replaces each nonlinearity by its slope.
2. `transpose`, beside it, reverses every branch. The result is the backpropagation network.
3. `backpropagate`, in backprop.py, runs both networks. For the gain from j to i, ∂E/∂w = y_j·s̄_i:
   the branch's input in the one times its input in the other.

Read those first. The rest makes them fast, as `gradient` does, or builds on them.
"""

import importlib
from typing import TYPE_CHECKING, Any

from flowgraph import (  # noqa: F401
    analysis,
    derivatives,
    edits,
    errors,
    filters,
    fitting,
    optimizers,
    penalties,
    prepare,
    recurrent,
    stopping,
    topologies,
    units,
)
from flowgraph.analysis import transfer, verify_transposition
from flowgraph.backprop import backpropagate
from flowgraph.branches import BIAS
from flowgraph.checks import check_gradient
from flowgraph.engine.threads import set_threads
from flowgraph.errors import ConvergenceError, FlowGraphError, NetworkError
from flowgraph.files import load, save
from flowgraph.fitting import forecast, uncertainty
from flowgraph.functions import from_function
from flowgraph.functions.declarations import Parameter, State
from flowgraph.network import Network
from flowgraph.nonlinearities import Nonlinearity
from flowgraph.optimizers import GradientDescent
from flowgraph.program import compile, forward, gradient
from flowgraph.running.costs import Cost
from flowgraph.structure.cascade import cascade_correlation
from flowgraph.structure.pruning import prune
from flowgraph.structure.tiling import tiling
from flowgraph.structure.upstart import upstart
from flowgraph.topologies import from_edges, from_networkx, layered
from flowgraph.training.loop import train
from flowgraph.transforms import linearize, transpose, unroll

if TYPE_CHECKING:
    from flowgraph.drawing import draw, draw_backprop, explore

__all__ = [
    "BIAS",
    "ConvergenceError",
    "Cost",
    "FlowGraphError",
    "GradientDescent",
    "Network",
    "NetworkError",
    "Nonlinearity",
    "Parameter",
    "State",
    "backpropagate",
    "cascade_correlation",
    "check_gradient",
    "compile",
    "draw",
    "draw_backprop",
    "explore",
    "forecast",
    "forward",
    "from_edges",
    "from_function",
    "from_networkx",
    "gradient",
    "layered",
    "linearize",
    "load",
    "prune",
    "save",
    "set_threads",
    "tiling",
    "train",
    "transfer",
    "transpose",
    "uncertainty",
    "unroll",
    "upstart",
    "verify_transposition",
]


def __getattr__(name: str) -> Any:
    """matplotlib takes long to import, so it waits for the first figure."""
    if name not in ("drawing", "draw", "draw_backprop", "explore"):
        raise AttributeError(f"module 'flowgraph' has no attribute {name!r}")
    drawing = importlib.import_module("flowgraph.drawing")
    return drawing if name == "drawing" else getattr(drawing, name)


def _in_notebook(net: Network, include: Any = None, exclude: Any = None) -> dict[str, Any]:
    from flowgraph.drawing.figures import notebook_bundle

    return notebook_bundle(net)


# Jupyter shows a network as its figure. The two meet here, so that a network knows no drawing.
Network._repr_mimebundle_ = _in_notebook
