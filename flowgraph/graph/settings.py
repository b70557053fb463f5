"""Settings that users may give weight by weight, such as a step size."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from flowgraph.graph.links import label, per_weight
from flowgraph.graph.wiring import Wiring
from flowgraph.support.ranges import check

PerWeight = float | Mapping[Any, float]
"""One number, or a dict by parameter or link, in which the key `...` stands for all the others."""


def check_setting(name: str, given: Any, allowed: str) -> None:
    """A single number must be `allowed`. In a dict, 0 leaves a weight out."""
    if not isinstance(given, Mapping):
        check(name, given, allowed)
        return
    for key, value in given.items():
        check(f"{name}[{key!r}]", value, "0 <= x")


def spread(
    wiring: Wiring, given: PerWeight, name: str, usual: float | None, applies: Any = 1.0
) -> np.ndarray:
    """A number for each free weight. The number for the rest goes only to those it `applies` to."""
    named: dict[Any, Any] = dict(given) if isinstance(given, Mapping) else {...: given}
    rest = named.pop(..., usual)
    values = per_weight(wiring, named, np.nan, name)
    if rest is None and (missing := np.flatnonzero(np.isnan(values))).size:
        raise ValueError(
            f"{name} has no value for {label(wiring, missing[0])}: add one, or give the key ... a "
            "value for all the others"
        )
    return np.where(np.isnan(values), (rest or 0.0) * applies, values)
