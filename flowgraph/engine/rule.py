"""The gradient rule, for numpy's arrays and for the kernels' traced vectors alike."""

from typing import Any


def derivative(y: Any, s_bar: Any) -> Any:
    """∂E/∂w for the gain from j to i, from y_j and s̄_i at one pattern and step (C1.2.9)."""
    return y * s_bar
