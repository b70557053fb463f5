"""What a network does, worked out from its graph: transfer functions, dynamics and stability."""

from flowgraph.analysis.dynamics import (
    Trajectory,
    continuous_time,
    hopfield,
    lagging,
    simulate,
    time_constants,
)
from flowgraph.analysis.lyapunov import lyapunov
from flowgraph.analysis.mason import Loop, Mason, Path, mason
from flowgraph.analysis.proof import Proof, Step, proof
from flowgraph.analysis.stability import Stability, StableStates, stability, stable_states
from flowgraph.analysis.systems import state_space
from flowgraph.analysis.transfer import transfer
from flowgraph.analysis.verification import Verification, verify_transposition

__all__ = [
    "Loop",
    "Mason",
    "Path",
    "Proof",
    "Stability",
    "StableStates",
    "Step",
    "Trajectory",
    "Verification",
    "continuous_time",
    "hopfield",
    "lagging",
    "lyapunov",
    "mason",
    "proof",
    "simulate",
    "stability",
    "stable_states",
    "state_space",
    "time_constants",
    "transfer",
    "verify_transposition",
]
