"""Time what users wait for, apart from the gradient itself.

python examples/benchmark/waiting.py [search] [start] [scale] [features]
"""

import os
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import ours
import workloads

import flowgraph as fg
from flowgraph.optimizers import (
    LBFGS,
    Adam,
    AdaptiveSteps,
    Automatic,
    DiagonalHessian,
    GradientDescent,
    LevenbergMarquardt,
    Momentum,
    Quickprop,
    Robust,
    ScaledConjugateGradient,
)


def least(call, repeat=5, number=1):
    call()
    return min(timeit.repeat(call, repeat=repeat, number=number)) / number


def search():
    """A new 50-unit topology each time, from the edit to the end of 100 training steps."""
    import jax
    import peers
    import torch

    w, rng = workloads.irregular(50, 4, 256, 0), np.random.default_rng(0)
    net = ours.network(w)

    def edit_and_train():
        j, i = sorted(rng.choice(range(w.n_in, w.n), 2, replace=False).tolist())
        net.remove_edge(j, (i, "sum")) if net.has_edge(j, (i, "sum")) else net.connect(j, i)
        fg.train(net, w.x, w.d, optimizer=GradientDescent(1e-4), epochs=100)

    def peer(label):
        """Only its 100 gradients are timed, and not the updates between them."""
        jax.clear_caches()
        start = time.perf_counter()
        run = next(run for name, run in peers.candidates(w, "float64") if name == label)
        for _ in range(100):
            run()
        return time.perf_counter() - start

    own = np.median(timeit.repeat(edit_and_train, repeat=30, number=1))
    torch.set_num_threads(1)  # faster at this size
    for label in "torch blocks", "torch sparse", "jax blocks":
        other = min(peer(label) for _ in range(3))
        print(
            f"topology search: {own * 1e3:.1f} ms, {label} {other * 1e3:.0f} ms, {other / own:.1f}x"
        )


def start():
    def process(code, **environment):
        begin = time.perf_counter()
        subprocess.run([sys.executable, "-c", code], check=True, env=os.environ | environment)
        return time.perf_counter() - begin

    first = (
        "import flowgraph as fg; fg.gradient(fg.layered([4, 8, 3]), [[1] * 4] * 99, [[0] * 3] * 99)"
    )
    print(f"import: {min(process('import flowgraph') for _ in range(3)):.2f} s")
    with tempfile.TemporaryDirectory() as cache:
        cold, *warm = (process(first, NUMBA_CACHE_DIR=cache) for _ in range(4))
    print(f"first gradient: {cold:.1f} s with no cache, {min(warm):.2f} s with one")
    program, x = fg.compile(fg.layered([4, 8, 3])), np.ones((1, 4))
    print(f"one pattern: {least(lambda: program.forward(x), number=2000) * 1e6:.1f} µs")


def million(kind, branches):
    """Build, compile and take a gradient, and print the seconds and the peak memory."""
    import resource

    fg.gradient(fg.layered([2, 16, 2]), np.ones((64, 2)), np.ones((64, 2)))
    begin = time.perf_counter()
    if kind == "layered":
        net = fg.layered([round((branches / 2) ** 0.5)] * 3)
    elif kind == "chain":
        net = fg.Network()
        net.add_input(0)
        for unit in range(1, branches // 3):
            net.add_unit(unit)
            net.connect(unit - 1, unit)
        net.add_output(unit)
    else:
        net, rng, units = fg.Network(), np.random.default_rng(0), branches // 12
        for unit in range(20):
            net.add_input(unit)
        for unit in range(20, units):
            net.add_unit(unit)
            net.connect(list(set(rng.integers(unit, size=10).tolist())), unit)
        net.add_output(units - 1)
    built = time.perf_counter()
    fg.compile(net).gradient(np.ones((64, len(net.inputs))), np.ones((64, len(net.outputs))))
    end, peak = time.perf_counter(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(
        f"{kind}, {net.size():,} branches: {end - begin:.2f} s "
        f"({built - begin:.2f} to build), {peak:.2f} GB"
    )


def scale():
    for kind in "layered", "irregular", "chain":
        for branches in 10**4, 10**5, 10**6:
            code = f"import waiting; waiting.million({kind!r}, {branches})"
            subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parent)
    for name, net in (
        ("patterns", fg.layered([1, 8, 1])),
        ("steps", fg.topologies.fully_recurrent(1, 8, 1)),
    ):
        for count in 10**5, 10**6:
            x = np.sin(np.arange(count))
            seconds = least(lambda n=net, x=x: fg.gradient(n, x, x), 3)
            print(f"{count:,} {name}: {seconds * 1e3:.1f} ms")


def features():
    """Milliseconds for a small and a large job. Training is for 10 epochs."""
    soft = fg.Nonlinearity("soft", lambda s: s - s**3 / 9, lambda s: 1 - s**2 / 3)
    quartic = fg.Cost(lambda o, d: (o - d) ** 4, lambda o, d: 4 * (o - d) ** 3)
    rules = [
        GradientDescent(1e-5),
        Momentum(1e-5),
        Robust(AdaptiveSteps()),
        Adam(),
    ]
    rules += [
        Quickprop(1e-5),
        DiagonalHessian(),
        ScaledConjugateGradient(),
        LBFGS(),
    ]
    rules += [LevenbergMarquardt(), Automatic()]
    table = {}
    for sizes, count in ([4, 8, 2], 100), ([40, 40, 4], 10_000):
        rng, net = np.random.default_rng(0), fg.layered(sizes)
        x = rng.normal(size=(count, sizes[0]))
        d, program = np.sin(x[:, : sizes[-1]]), fg.compile(net)
        own, recurrent = (
            fg.compile(fg.layered(sizes, soft)),
            fg.topologies.fully_recurrent(sizes[0], 4, sizes[-1]),
        )
        path = Path(tempfile.mkdtemp(), "net.json")
        jobs = {
            "gradient, of a program": (program.gradient, x, d, {}),
            "gradient, of a network": (fg.gradient, net, x, d, {}),
            "with your own nonlinearity": (own.gradient, x, d, {}),
            "with your own cost": (program.gradient, x, d, {"cost": quartic}),
            "hessian_vector": (program.hessian_vector, x, d, program.weights, {}),
            "rtrl, 4 hidden units": (fg.derivatives.rtrl, recurrent, x, d, {}),
            "save": (fg.save, net, path, {}),
            "load": (fg.load, path, {}),
        }
        runs = {type(rule).__name__: {"optimizer": rule} for rule in rules}
        runs |= {f"Adam, batches of {n}": {"optimizer": Adam(), "batch_size": n} for n in (1, 32)}
        for name, options in runs.items():
            jobs[name] = fresh_train, net, x, d, options
        for name, (call, *arguments, options) in jobs.items():
            seconds = least(lambda c=call, a=arguments, o=options: c(*a, **o), 3)
            table.setdefault(name, []).append(f"{seconds * 1e3:.3g}")
    for name, cells in table.items():
        print(f"| {name} | " + " | ".join(cells) + " |")


def fresh_train(net, x, d, **options):
    start = net.weights
    fg.train(net, x, d, epochs=10, progress=False, **options)
    net.weights = start


if __name__ == "__main__":
    for part in search, start, scale, features:
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
