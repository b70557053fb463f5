"""Physical models in their own units, and records made without the library."""

import numpy as np
from scipy import signal

import flowgraph as fg

DT = 0.002


def model(inputs, outputs, free, fixed=(), other=()):
    """Free and fixed gains, and then delays ("z"), products ("*") and nonlinearities."""
    net = fg.Network()
    for node in inputs:
        net.add_input(node)
    for gains in free, fixed:
        for u, v, weight in gains:
            net.add_gain(u, v, weight, trainable=gains is free)
    for u, v, kind in other:
        if kind == "z":
            net.add_delay(u, v)
        elif kind == "*":
            net.add_product(v, u)
        else:
            net.add_nonlinear(u, v, kind)
    for node in outputs:
        net.add_output(node)
    return net


def duffing(m, c, k, k3, offset):
    """m·x'' + c·x' + k·x + k3·x³ = F in SI units, with a sensor that reads millimetres."""
    free = [("f", "a", 1 / m), ("v0", "f", -c), ("x0", "f", -k), ("x³", "f", -k3)]
    fixed = [("F", "f", 1), ("a", "v", DT), ("v0", "v", 1), ("v", "x", DT), ("x0", "x", 1)]
    other = [("v", "v0", "z"), ("x", "x0", "z"), ("x0", "x²", "square"), (["x0", "x²"], "x³", "*")]
    return model("F", ["mm"], [*free, (fg.BIAS, "mm", offset)], [*fixed, ("x", "mm", 1e3)], other)


def duffing_records(lengths, seed=0, starts=None):
    """Forces and readings for m=2, c=8, k=2000, k3=4e6 and an offset of 25, from (v, x)."""
    rng, forces, readings = np.random.default_rng(seed), [], []
    for length, (v, x) in zip(lengths, starts or [(0, 0)] * len(lengths)):
        forces.append(10 + 60 * signal.lfilter(*signal.butter(2, 0.06), rng.normal(size=length)))
        readings.append(25 + 0.1 * rng.normal(size=length))
        for t, force in enumerate(forces[-1]):
            v += DT * (force - 8 * v - 2000 * x - 4e6 * x**3) / 2
            x += DT * v
            readings[-1][t] += 1000 * x
    return forces, readings
