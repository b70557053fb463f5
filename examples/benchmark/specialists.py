"""Time flowgraph against the tool that a specialist would pick, after checking that both agree.

    python examples/benchmark/specialists.py [--seed N] [--odd | --quick] [--lobe FILE] [job ...]

`--odd` uses other sizes. The connectome is made up, unless `--lobe` names the table that
examples/optic_lobe.py describes. The jobs against CasADi need a C compiler.
"""

import argparse
import contextlib
import functools
import importlib.util
import shutil
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose
from scipy import signal

import flowgraph as fg

sys.path.append(str(Path(__file__).parents[1]))
import optic_lobe

DT = 0.02


def duffing(u, q, v, damping, linear, cubic, drive, functions):
    return v, drive * u - damping * v - linear * q - cubic * q * q * q


def pendulum(u, q, v, damping, gravity, drag, drive, functions):
    return v, drive * u - damping * v - gravity * functions.sin(q) - drag * functions.tanh(5 * v)


def ode(rng, rates, steps):
    """The gradient for four parameters under RK4, against the C code that CasADi generates."""
    import casadi

    def model(u, q=fg.State(0.0), v=fg.State(0.0), a=0.4, b=1.0, c=0.3, e=0.8):
        return dict(zip("qv", rates(u, q, v, a, b, c, e, np)), position=q)

    program = fg.compile(net := fg.from_function(model, dt=DT))
    x, d = rng.normal(size=(2, steps))

    u, s, p = casadi.SX.sym("u"), casadi.SX.sym("s", 2), casadi.SX.sym("p", 4)
    k = [0]
    for reach in 0, DT / 2, DT / 2, DT:
        arguments = casadi.vertsplit(casadi.vertcat(u, s + reach * k[-1], p))
        k.append(casadi.vertcat(*rates(*arguments, casadi)))
    following = s + DT / 6 * (k[1] + 2 * k[2] + 2 * k[3] + k[4])
    record = casadi.Function("step", [s, u, p], [following, s[0]]).mapaccum(steps)
    u, target, p = casadi.MX.sym("u", 1, steps), casadi.MX.sym("d", 1, steps), casadi.MX.sym("p", 4)
    errors = record([0, 0], u, casadi.repmat(p, 1, steps))[1] - target
    compiler = {"flags": ["-O3", "-march=native"], "cleanup": False}
    options = {"jit": True, "compiler": "shell", "jit_options": compiler, "jit_cleanup": False}
    slopes = casadi.gradient(casadi.sumsqr(errors), p)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        compiled = casadi.Function("slopes", [u, target, p], [slopes], options)
    given = casadi.DM(x).T, casadi.DM(d).T, casadi.DM([net.parameters[name] for name in "abce"])
    g = program.gradient(x, d)
    assert_allclose([g[name] for name in "abce"], compiled(*given).full().ravel(), rtol=1e-6)
    return "CasADi's C", lambda: compiled(*given), lambda: program.gradient(x, d)


def filtered(rng, name, net, peer, steps):
    program, x = fg.compile(net), rng.normal(size=steps)
    assert_allclose(program.forward(x).outputs.ravel(), peer(x), atol=1e-9)
    return name, lambda: peer(x), lambda: program.forward(x).outputs


def biquads(rng, sections, steps):
    sos = signal.butter(2 * sections, rng.uniform(0.1, 0.4), output="sos")
    peer = functools.partial(signal.sosfilt, sos)
    return filtered(rng, "sosfilt", fg.filters.cascade(sos), peer, steps)


def fir(rng, taps, steps):
    b = rng.normal(size=taps)
    peer = functools.partial(signal.lfilter, b, 1)
    return filtered(rng, "lfilter", fg.filters.direct_form(b), peer, steps)


def time_delay(rng, widths, taps, steps):
    """The gradient of layers of tanh units with delay lines between them, in float32."""
    import torch

    net, layers = fg.Network(), []
    net.add_input((0, 0))
    for depth, shape in enumerate(zip([*widths, 1], [1, *widths], taps), 1):
        kernel = rng.normal(size=shape) / np.sqrt(shape[1] * shape[2])
        bias = rng.normal(size=shape[0]) / 10
        for unit, value in enumerate(bias):
            net.add_unit((depth, unit), "tanh", bias=value)
        for (unit, source, lag), value in np.ndenumerate(kernel[:, :, ::-1]):
            net.connect([(depth - 1, source)], [(depth, unit)], value, delay=lag)
        layers.append([torch.tensor(a).float().requires_grad_() for a in (kernel, bias)])
    net.add_output((len(taps), 0))
    program, (x, d) = fg.compile(net, "float32"), rng.normal(size=(2, steps)).astype("float32")

    def peer():
        y = torch.from_numpy(x)[None, None]
        for kernel, bias in layers:
            y = torch.conv1d(
                torch.constant_pad_nd(y, (kernel.shape[2] - 1, 0)), kernel, bias
            ).tanh()
        cost = (y.ravel() - torch.from_numpy(d)).square().sum()
        return torch.autograd.grad(cost, [array for layer in layers for array in layer])

    slopes = np.sort(np.concatenate([array.ravel() for array in peer()]))
    assert_allclose(np.sort(program.gradient(x, d).vector), slopes, atol=1e-3 * abs(slopes).max())
    return "conv1d", peer, lambda: program.gradient(x, d)


def made_up_lobe(rng, side, types, pairs):
    """A cell of each type under each facet of a square eye, which hears a few of its neighbours."""
    facets, table = side * side, []
    row, column = np.divmod(np.arange(facets), side)
    for pair, both in enumerate(rng.choice(types * types, pairs, replace=False)):
        for near in rng.choice(25, rng.integers(1, 7), replace=False):
            heard = (row + near // 5 - 2) % side * side + (column + near % 5 - 2) % side
            ends = both // types * facets + heard, both % types * facets + np.arange(facets)
            table.append(np.broadcast_arrays(*ends, pair, rng.integers(1, 9) * (-1) ** pair))
    kinds = np.arange(types).repeat(facets)
    return dict(zip(["source", "target", "pair", "synapses"], np.hstack(table))) | {
        "strength": rng.uniform(0, 0.02, pairs),
        "cell_type": kinds,
        "bias": rng.uniform(0, 1, types)[kinds],
        "tau": np.full(len(kinds), 0.05),
        "receptors": np.arange(facets)[None],
    }


@functools.cache
def built_lobe(path, seed, sizes):
    z = dict(np.load(path)) if path else made_up_lobe(np.random.default_rng(seed), *sizes)
    return z, fg.compile(optic_lobe.lobe(z, DT), "float32")


def connectome(rng, sequences, sizes, steps, path=None, seed=0):
    """The gradient in float32, against sparse matrices with a backward pass derived by hand."""
    import torch

    z, program = built_lobe(path, seed, sizes)
    cells, lit = len(z["bias"]), torch.tensor(z["receptors"]).long()
    read = torch.tensor(np.flatnonzero(z["cell_type"] == z["cell_type"][-1]))
    x = rng.random((sequences, steps, lit.shape[1]), "float32")
    d = np.zeros((sequences, steps, len(read)), "float32")

    order = np.lexsort([z["source"], z["target"]])
    pair, synapses = z["pair"][order], z["synapses"][order].astype("float32")
    ends = torch.tensor(np.stack([z["target"], z["source"]])[:, order]).long()
    weights = torch.tensor(synapses * z["strength"][pair]).float()
    matrix = torch.sparse_coo_tensor(ends, weights, (cells, cells))
    ahead, back = (
        torch.sparse_csr_tensor(m.crow_indices().int(), m.col_indices().int(), m.values(), m.shape)
        for m in (matrix.to_sparse_csr(), matrix.t().to_sparse_csr())
    )
    bias, share = (torch.tensor(a).float()[:, None] for a in (z["bias"], -np.expm1(-DT / z["tau"])))
    light = torch.tensor(x.transpose(1, 2, 0).copy())

    def peer():
        v = bias.repeat(1, sequences)
        rates, gaps, errors = torch.empty(3, steps, cells, sequences)
        outputs = torch.empty(steps, len(read), sequences)
        for t in range(steps):
            outputs[t] = v[read]
            torch.addmm(bias - v, ahead, torch.clamp(v, 0, out=rates[t]), out=gaps[t])
            gaps[t][lit] += light[t]
            v.addcmul_(share, gaps[t])
        v_bar, of_shares = torch.zeros(2, cells, sequences)
        for t in reversed(range(steps)):
            of_shares.addcmul_(v_bar, gaps[t])
            v_bar -= torch.mul(share, v_bar, out=errors[t])
            v_bar.addcmul_(back @ errors[t], rates[t].sign())
            v_bar[read] += 2 * outputs[t]
        s_bar, y = (a.transpose(0, 1).flatten(1) for a in (errors, rates))
        of_links = torch.sparse.sampled_addmm(ahead, s_bar, y.t(), beta=0).values().numpy()
        return np.bincount(pair, synapses * of_links), s_bar.sum(1), of_shares.sum(1)

    slopes, vector = peer()[0], program.gradient(x, d).vector
    nearest = abs(slopes[:, None] - vector).min(axis=1)  # the strengths are among the free weights
    assert (nearest <= 1e-3 * abs(slopes) + 1e-6 * abs(slopes).max()).all()
    return "PyTorch CSR", peer, lambda: program.gradient(x, d)


# Each job has its usual sizes, odd ones, and those for a quick run.
LOBES = ((27, 62, 600), 40), ((19, 47, 410), 53), ((5, 3, 4), 5)
JOBS = {
    "duffing": (ode, (duffing, 20_000), (duffing, 3001), (duffing, 20)),
    "pendulum": (ode, (pendulum, 20_000), (pendulum, 3001), None),
    "biquads": (biquads, (4, 1_000_000), (7, 300_007), (2, 99)),
    "fir": (fir, (64, 1_000_000), (201, 300_007), (5, 99)),
    "time-delay": (
        time_delay,
        ((12, 12), (26, 6, 6), 100_000),
        ((21,), (13, 9), 41_003),
        ((2,), (3, 2), 99),
    ),
    **{f"connectome-{n}": (connectome, *((n, *lobe) for lobe in LOBES)) for n in (1, 4, 8)},
}


def least(runs, rounds, budget):
    """Each run's shortest time, over rounds in which they take turns."""
    best = [np.inf] * len(runs)
    for _ in range(rounds):
        for k, run in enumerate(runs):
            time.sleep(budget)  # the last one's threads spin for a while
            end = time.perf_counter() + budget
            while (start := time.perf_counter()) < end or best[k] == np.inf:
                run()
                best[k] = min(best[k], time.perf_counter() - start)
    return best


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="job")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--lobe", type=Path)
    for flag in "--odd", "--quick":
        parser.add_argument(flag, action="store_true")
    options = parser.parse_args()
    warnings.filterwarnings("ignore")
    print("| Job | Peer | Peer, ms | flowgraph, ms | Ratio |")
    for name in options.names or JOBS:
        job, sizes = JOBS[name][0], JOBS[name][3 if options.quick else 1 + options.odd]
        if job is ode and not (importlib.util.find_spec("casadi") and shutil.which("gcc")):
            print(f"| {name} | needs casadi and gcc |")
        elif sizes:
            more = (options.lobe, options.seed) if job is connectome else ()
            label, *runs = job(np.random.default_rng(options.seed), *sizes, *more)
            peer, own = least(runs, 5, 0 if options.quick else 0.1)
            cells = f"{peer * 1e3:.3g} | {own * 1e3:.3g} | {peer / own:.1f}x"
            print(f"| {name} | {label} | {cells} |", flush=True)
