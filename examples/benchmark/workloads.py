"""Benchmark problems as plain arrays, so that every system computes the same thing.

Units 0..n_in-1 copy the input. Every other unit is tanh(bias + sum of weight * source).
The last n_out units are the outputs, and the cost is the plain sum of squared errors.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

Mode = Literal["feedforward", "fixed_point", "sequence", "online"]
ONLINE_STEP = 0.005
TOLERANCE = {"float64": 1e-9, "float32": 1e-5}


@dataclass(frozen=True)
class Workload:
    """What is timed, by mode.

    feedforward: cost and gradient over all patterns.
    fixed_point: the same at equilibrium, settled from rest to TOLERANCE (largest change).
    sequence: the same through time. x is (sequences, steps, n_in), every link between
        two non-input units is delayed one step, and the state starts at zero.
    online: one epoch of plain gradient descent, one update per pattern, in order.
    """

    mode: Mode
    n_in: int
    n_out: int
    source: np.ndarray
    target: np.ndarray
    weight: np.ndarray
    bias: np.ndarray  # one per unit; those of the inputs are unused
    x: np.ndarray
    d: np.ndarray
    layers: tuple[int, ...] | None = None  # set when the links are full layers

    @property
    def n(self) -> int:
        return len(self.bias)


def _fill(mode, rng, n, n_in, n_out, links, shape, scale=1.0, layers=None) -> Workload:
    source, target = np.array(sorted(set(links), key=lambda link: link[::-1])).T
    fan_in = np.bincount(target, minlength=n)[target]
    weight = scale * rng.normal(size=len(source)) / np.sqrt(fan_in)
    x, d = rng.normal(size=(*shape, n_in)), rng.uniform(-0.9, 0.9, (*shape, n_out))
    bias = 0.1 * rng.normal(size=n)
    return Workload(mode, n_in, n_out, source, target, weight, bias, x, d, layers)


def irregular(units: int, fan_in: int, patterns: int, seed: int) -> Workload:
    """A random acyclic network with skip links, in which every unit reaches an output."""
    rng = np.random.default_rng(seed)
    n_in, n_out = max(4, units // 30), max(2, units // 100)
    n = n_in + units
    links = [
        (int(j), i) for i in range(n_in, n) for j in rng.choice(i, min(fan_in, i), replace=False)
    ]
    used = {j for j, _ in links}
    links += [
        (j, int(rng.integers(max(j + 1, n_in), n))) for j in range(n - n_out) if j not in used
    ]
    return _fill("feedforward", rng, n, n_in, n_out, links, (patterns,))


def layered(
    layers: tuple[int, ...], patterns: int, seed: int, mode: Mode = "feedforward"
) -> Workload:
    start = np.cumsum((0, *layers))
    links = [
        (j, i)
        for a, b, c in zip(start, start[1:], start[2:])
        for i in range(b, c)
        for j in range(a, b)
    ]
    rng = np.random.default_rng(seed)
    return _fill(mode, rng, start[-1], layers[0], layers[-1], links, (patterns,), layers=layers)


def looped(mode: Mode, units: int, fan_in: int, shape: tuple[int, ...], seed: int) -> Workload:
    """A random recurrent network; fan_in == units makes it fully connected."""
    rng = np.random.default_rng(seed)
    n_in, n_out = max(1, units // 16), max(1, units // 32)
    n = n_in + units
    links = [
        (n_in + int(j), i) for i in range(n_in, n) for j in rng.choice(units, fan_in, replace=False)
    ]
    links += [(int(rng.integers(n_in)), i) for i in range(n_in, n)]
    return _fill(mode, rng, n, n_in, n_out, links, shape, scale=0.7)


SUITE: dict[str, Callable[[int], Workload]] = {
    "irregular-small": lambda seed: irregular(50, 4, 256, seed),
    "irregular-large": lambda seed: irregular(2000, 10, 1024, seed),
    "layered-small": lambda seed: layered((16, 32, 32, 4), 4096, seed),
    "layered-large": lambda seed: layered((784, 256, 10), 1024, seed),
    "online": lambda seed: layered((16, 24, 4), 10_000, seed, "online"),
    "online-large": lambda seed: layered((200, 100, 10), 2000, seed, "online"),
    "fixed-point-sparse": lambda seed: looped("fixed_point", 300, 10, (256,), seed),
    "fixed-point-dense": lambda seed: looped("fixed_point", 64, 64, (256,), seed),
    "sequence-long": lambda seed: looped("sequence", 8, 8, (1, 20_000), seed),
    "sequence-sparse": lambda seed: looped("sequence", 300, 10, (32, 200), seed),
    "sequence-dense": lambda seed: looped("sequence", 64, 64, (32, 200), seed),
}

ODD: dict[str, Callable[[int], Workload]] = {
    "irregular-small": lambda seed: irregular(67, 5, 203, seed),
    "irregular-large": lambda seed: irregular(1531, 13, 1201, seed),
    "layered-small": lambda seed: layered((13, 37, 27, 5), 3907, seed),
    "layered-large": lambda seed: layered((701, 301, 13), 1111, seed),
    "online": lambda seed: layered((13, 29, 3), 9001, seed, "online"),
    "online-large": lambda seed: layered((171, 113, 7), 1901, seed, "online"),
    "fixed-point-sparse": lambda seed: looped("fixed_point", 347, 9, (231,), seed),
    "fixed-point-dense": lambda seed: looped("fixed_point", 71, 71, (299,), seed),
    "sequence-long": lambda seed: looped("sequence", 11, 11, (1, 17_001), seed),
    "sequence-sparse": lambda seed: looped("sequence", 271, 11, (27, 231), seed),
    "sequence-dense": lambda seed: looped("sequence", 75, 75, (37, 171), seed),
}

QUICK: dict[str, Callable[[int], Workload]] = {
    "layered": lambda seed: layered((3, 5, 2), 9, seed),
    "online": lambda seed: layered((3, 5, 2), 9, seed, "online"),
}
