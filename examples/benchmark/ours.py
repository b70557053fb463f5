"""The workloads through flowgraph's public API."""

import ctypes
import functools
import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from workloads import ONLINE_STEP, Workload

import flowgraph as fg
from flowgraph.engine import threads
from flowgraph.simd import jit, trace


def network(w: Workload) -> fg.Network:
    net = fg.Network()
    for unit in range(w.n_in):
        net.add_input(unit)
    for unit in range(w.n_in, w.n):
        net.add_unit(unit, "tanh", bias=w.bias[unit])
    for j, i, weight in zip(w.source.tolist(), w.target.tolist(), w.weight.tolist()):
        net.connect(j, i, weight, delay=int(w.mode == "sequence" and j >= w.n_in))
    for unit in range(w.n - w.n_out, w.n):
        net.add_output(unit)
    return net


def candidate(w: Workload, dtype: str) -> Callable[[], tuple[float, np.ndarray]]:
    """Like the peers' candidates, it returns (cost, gradient), or (0, weights) after an epoch."""
    program = fg.compile(network(w), dtype)
    x, d, start = w.x.astype(dtype), w.d.astype(dtype), program.weights

    def gradient():
        g = program.gradient(x, d)
        return g.cost, g.vector

    def epoch():
        program.weights = start
        optimizer = fg.GradientDescent(ONLINE_STEP)
        fg.train(program, x, d, optimizer=optimizer, batch_size=1, shuffle=False, epochs=1)
        return 0.0, program.weights

    return epoch if w.mode == "online" else gradient


def multiply_adds(w: Workload) -> int:
    """Forward and gradient use each link once per pattern. Backward skips those from inputs."""
    return len(w.x) * (2 * len(w.source) + int((w.source >= w.n_in).sum()))


@jit.takes("Fii")
def _multiply_add(t, memory, count, *_):
    totals = [trace.Variable((memory + k).load(t.vector)) for k in range(12)]
    factor = memory.load(t.vector)
    for _ in trace.loop(count):
        for total in totals:
            total.value = total.value.fma(factor, factor)
    return sum(total.value for total in totals).sum().to_float(64)


@functools.cache
def peak_rate(dtype: str) -> float:
    """The multiply-adds per second of all cores, from a loop that does nothing else."""
    target, memory = jit.Target(8 * np.dtype(dtype).itemsize, 1), np.zeros(64, dtype)
    signature = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_int64] * 3)
    kernel, count = signature(jit.address(_multiply_add, target)), 2_000_000
    cores = threads.available()

    def on_all_cores():
        with ThreadPoolExecutor(cores) as pool:
            list(pool.map(lambda _: kernel(memory.ctypes.data, count, 0), range(cores)))

    seconds = min(timeit.repeat(on_all_cores, number=1, repeat=50))
    return cores * count * 12 * target.vector / seconds
