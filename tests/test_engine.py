"""The fast paths: dense blocks, every tile width, threads, memory and the cache."""

import copy
import itertools
import math
import os
import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oracle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import flowgraph as fg
from flowgraph import transforms
from flowgraph.engine import plan, workers
from flowgraph.engine.planning import ordering
from flowgraph.simd import jit


def assert_right(net, shape, dtype="float64", seed=0):
    """Check outputs, and the gradient along a random direction, against the plain evaluator."""
    rng = np.random.default_rng(seed)
    x, d = (rng.normal(size=(*shape, len(nodes))) for nodes in (net.inputs, net.outputs))
    groups = oracle.free_groups(net)
    direction, along_x = rng.normal(size=len(groups)), rng.normal(size=x.shape)
    shift = {edge: 1e-20j * step for step, group in zip(direction, groups) for edge in group}
    o = oracle.outputs(net, x + 1e-20j * along_x, shift)
    program, tolerance = fg.compile(net, dtype), 1e-7 if dtype == "float64" else 1e-3
    g = program.gradient(x, d, inputs=True)
    assert_allclose(program.forward(x).outputs, o.real, atol=tolerance)
    slope = g.vector @ direction + np.vdot(g.inputs, along_x)
    scale = float(np.linalg.norm(g.vector)) + 1
    assert slope == pytest.approx(((o - d) ** 2).sum().imag * 1e20, abs=tolerance * scale)


@settings(max_examples=settings().max_examples // 2)
@given(
    st.lists(st.integers(1, 37), min_size=2, max_size=4),
    st.booleans(),
    st.sampled_from([1, 3, 15, 33, 70]),
    st.sampled_from(["float64", "float32"]),
    st.randoms(),
)
def test_dense_blocks_of_any_size_with_holes_ties_and_frozen_gains(
    sizes, cuts, count, dtype, random
):
    net = fg.layered(sizes, shortcuts=cuts)
    gains = [group[0] for group in oracle.free_groups(net)]
    for edge in random.sample(gains, min(len(gains), random.choice([0, 1, 6]))):
        change = random.choice([None, {"trainable": False}, {"tie": "t", "weight": 0.3}])
        net.edges[edge].update(change) if change else net.remove_edge(*edge)
    assert_right(net, (count,), dtype)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("shape", [(1, 150), (5, 9), (37, 6)])
@pytest.mark.parametrize("delay", [0, 1, 3])
def test_dense_recurrent_networks(delay, shape, dtype):
    net = fg.topologies.fully_recurrent(3, 13 if delay else 29, 2, delay=delay)
    assert_right(net, shape if delay else shape[:1], dtype)


def wide_and_sparse(widths, function, loop, seed):
    """Layers whose units each hear three earlier nodes, or with `loop` three of any layer."""
    rng, net = np.random.default_rng(seed), fg.Network()
    layers = [[(k, unit) for unit in range(width)] for k, width in enumerate([3, *widths])]
    for node in layers[0]:
        net.add_input(node)
    for node in itertools.chain(*layers[1:]):
        net.add_unit(node, function, bias=rng.normal() / 4)
    for k, layer in enumerate(layers[1:], 1):
        heard = list(itertools.chain(*layers[: None if loop else k]))
        for node in layer:
            for source in rng.choice(len(heard), 3, replace=False):
                net.connect(
                    heard[source], node, rng.uniform(-0.3, 0.3), delay=int(loop == "delayed")
                )
    for node in layers[-1]:
        net.add_output(node)
    return net


@settings(max_examples=settings().max_examples // 4)
@given(
    st.lists(st.integers(1, 45), min_size=1, max_size=3),
    st.sampled_from(["tanh", "arctan"]),
    st.sampled_from([False, True, "delayed"]),
    st.sampled_from([1, 7, 35]),
    st.integers(0, 99),
)
def test_sparse_rows_that_take_other_work_along(widths, function, loop, count, seed):
    net = wide_and_sparse(widths, function, loop, seed)
    assert_right(net, (count, 6) if loop == "delayed" else (count,))


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_large_sparse_loop(dtype):
    net = wide_and_sparse([150, 150], "tanh", True, 0)
    assert_right(net, (19,), dtype)


@pytest.mark.parametrize("batch_size", [1, 9])
def test_updates_reach_both_copies_of_a_large_loops_weights(batch_size):
    rng = np.random.default_rng(0)
    x, d = rng.normal(size=(30, 3)), rng.normal(size=(30, 70))
    trained, stepped = (wide_and_sparse([70, 70], "tanh", True, 0) for _ in range(2))
    for net in trained, stepped:
        for edge in net.free_branches[200::9]:
            net.edges[edge].update(tie="t", weight=0.1)
    assert len(fg.compile(trained)._snapshot.ready()[0].mirrors)
    rule = fg.GradientDescent(0.002)
    fg.train(trained, x, d, optimizer=rule, batch_size=batch_size, shuffle=False, epochs=1)
    for first in range(0, 30, batch_size):
        batch = slice(first, first + batch_size)
        stepped.weights = stepped.weights - 0.002 * fg.gradient(stepped, x[batch], d[batch]).vector
    assert_allclose(trained.weights, stepped.weights, atol=1e-9)


@pytest.mark.parametrize("seed", range(6))
def test_a_sparse_loop_whose_sums_have_other_readers(seed):
    net, rng = wide_and_sparse([45, 45], "tanh", True, seed), np.random.default_rng(seed)
    for unit in rng.choice(45, 1 + seed, replace=False).tolist():
        total = net.sum_of((1, unit))
        if seed % 2:
            net.add_gain(total, (2, unit), 0.2)
        else:
            net.add_nonlinear(total, ("side", unit), "arctan")
            net.add_gain(("side", unit), (1, unit), 0.2)
    assert_right(net, (19,))


def test_a_loop_is_swept_along_its_links_unless_that_would_break_up_blocks():
    rng = np.random.default_rng(0)
    name = rng.permutation(200).tolist()
    links = {(name[u], name[v]) for v in range(1, 200) for u in rng.integers(v, size=8)}
    links.add((name[-1], name[0]))
    rank = ordering.downstream(200, *np.array([*links]).T)
    assert sum(u > v for u, v in links) > 0.4 * len(links)
    assert sum(rank[u] > rank[v] for u, v in links) < 0.1 * len(links)
    modules = {(u, v) for u in range(40) for v in range(40) if u // 20 == v // 20}
    assert ordering.downstream(40, *np.array([*modules, (30, 5), (8, 25)]).T) == list(range(40))


def test_an_infinite_slope_in_a_spare_lane_stays_out_of_the_gradient():
    net = oracle.build("x", "y", ("x", "h", 2), ("h", "s", 3), ("s", "y", "log"))
    g = fg.gradient(net, np.ones(5), np.zeros(5))
    assert_allclose(g.vector, [5 * math.log(6), 10 / 3 * math.log(6)])


def test_wide_layers_and_a_fully_connected_network():
    assert_right(fg.layered([150, 140, 3]), (40,))
    assert_right(fg.layered([130, 2, 135]), (1,))
    assert_right(fg.topologies.fully_connected(5, 20, 3), (9,))
    assert_right(fg.topologies.fully_connected(5, 20, 3), (1,))


@pytest.fixture
def large():
    rng = np.random.default_rng(0)
    return (
        fg.compile(fg.layered([20, 50, 5])),
        rng.normal(size=(5001, 20)),
        rng.normal(size=(5001, 5)),
    )


def test_threads_change_only_rounding(large):
    program, x, d = large
    results = []
    try:
        for count in 1, 2, 5:
            fg.set_threads(count)
            results.append(program.gradient(x, d, inputs=True))
    finally:
        fg.set_threads(None)
    for g in results[1:]:
        assert g.cost == pytest.approx(results[0].cost, rel=1e-12)
        assert_allclose(g.vector, results[0].vector, rtol=1e-9)
        assert_array_equal(g.inputs, results[0].inputs)


def test_a_job_is_done_even_if_no_worker_ever_runs(large, monkeypatch):
    program, x, d = large
    fg.set_threads(3)
    try:
        expected = program.gradient(x, d).vector
        monkeypatch.setattr(workers, "_idle", [])
        monkeypatch.setattr(workers.Worker, "wake", lambda self: None)
        assert_array_equal(program.gradient(x, d).vector, expected)
    finally:
        fg.set_threads(None)


def test_python_threads_can_share_a_program(large):
    program, x, d = large
    counts = [5001, 3, 700, 1, 4000, 64] * 4
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: program.gradient(x[:n], d[:n]).vector, counts))
    for n, vector in zip(counts, results):
        assert_array_equal(vector, program.gradient(x[:n], d[:n]).vector)


def test_the_first_bad_pattern_is_named_whichever_thread_meets_it(large):
    program, x, d = large
    x[4990, 7] = np.inf
    with pytest.raises(ValueError, match="x holds inf at pattern 4990, column 7"):
        program.gradient(x, d)


def test_feedforward_memory_is_that_of_a_tile(one_thread):
    program = fg.compile(fg.layered([2, 500, 1]))
    x, d = np.ones((50_000, 2)), np.ones((50_000, 1))
    program.gradient(x, d), program.forward(x)
    tracemalloc.start()
    program.gradient(x, d), program.forward(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6  # every signal for every pattern would take 4e8


def test_a_new_topology_compiles_nothing():
    assert_right(fg.layered([5, 9, 7, 2], shortcuts=True), (8,))
    assert_right(fg.topologies.fully_connected(3, 9, 2), (8,))
    compiled = jit.address.cache_info().misses
    assert_right(fg.layered([6, 11, 2], shortcuts=True), (8,))
    assert jit.address.cache_info().misses == compiled


def test_a_second_process_loads_kernels_from_disk_and_imports_are_lazy():
    script = """
import sys, flowgraph as fg
assert not {"llvmlite", "matplotlib", "scipy", "sklearn", "tqdm"} & set(sys.modules)
from flowgraph.simd.machine import Recipe
made, compiled = [], Recipe.compiled
Recipe.compiled = lambda recipe: made.append(recipe) or compiled(recipe)
fg.gradient(fg.layered([2, 3, 1]), [[1, 2]], [[0]])
print(not made)
"""
    runs = [subprocess.check_output([sys.executable, "-c", script], text=True) for _ in range(2)]
    assert runs[1].strip() == "True"


def test_the_backward_schedule_comes_from_transpose(monkeypatch):
    def without_branches(net):
        back = fg.Network(transpose(net))
        back.clear_edges()
        return back

    transpose = transforms.transpose
    monkeypatch.setattr(transforms, "transpose", without_branches)
    net = oracle.build("x", "y", ("x", "h", 2), ("h", "y", 3))
    assert fg.gradient(net, [[1]], [[0]])["x", "h"] == 0


def test_small_networks_share_a_plan_only_if_nothing_but_their_gains_differs(monkeypatch):
    def network(weight=0.5, function="tanh", **options):
        net = oracle.build("x", "y", ("x", "s", weight), ("s", "y", function))
        net.add_gain("x", "y", weight, **options)
        return net

    made, layout = [], plan.Layout
    monkeypatch.setattr(plan, "Layout", lambda *given: made.append(given) or layout(*given))
    twins = [network(weight) for weight in (0.5, -2.0, 3.0)]
    for net in twins:
        assert_right(net, (3,))
    assert len(made) == 1
    twins[0].edges["x", "s"]["tie"] = twins[0].edges["x", "y"]["tie"] = "both"
    twins[1].add_output("s")
    for net in *twins, network(function="logistic"), network(trainable=False):
        assert_right(net, (3,))
    assert len(made) == 5


def test_a_program_is_a_snapshot_that_can_be_copied_and_given_weights():
    net = oracle.build("x", "y", ("x", "y", 2))
    program = fg.compile(net)
    net.edges["x", "y"]["weight"] = 5
    net.add_gain(fg.BIAS, "y", 1)
    before = program.forward([1])
    for other in copy.copy(program), copy.deepcopy(program), pickle.loads(pickle.dumps(program)):
        other.weights = [3]
        assert other.gradient([1], [0]).cost == 9
    assert program.gradient([1], [0]).vector.tolist() == [4]
    program.weights = [7]
    assert (before["y"], program.forward([1])["y"]) == (2, 7)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_threads_work_after_a_fork_and_follow_threadpoolctl():
    script = """
import os, numpy as np, threadpoolctl, flowgraph as fg
program, x = fg.compile(fg.layered([50, 50])), np.ones((20_000, 50))
cost = program.gradient(x, x).cost
with threadpoolctl.threadpool_limits(1):
    assert fg.engine.threads.available() == 1 or not threadpoolctl.threadpool_info()
if not (child := os.fork()):
    os._exit(program.gradient(x, x).cost != cost)
raise SystemExit(os.waitpid(child, 0)[1])
"""
    assert subprocess.run([sys.executable, "-c", script], timeout=120).returncode == 0


def test_ctrl_c_in_a_function_that_is_called_back_is_not_lost_and_lets_python_exit():
    script = """
import math, os, signal, numpy as np, flowgraph as fg
def interrupt(s, calls=[]):
    s = float(str(s))
    if not calls:
        calls.append(os.kill(os.getpid(), signal.SIGINT))
    return s
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    fg.forward(fg.layered([1, 1, 1], fg.Nonlinearity("slow", interrupt, math.cos)), np.ones(1000))
except KeyboardInterrupt:
    print("interrupted")
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True, timeout=120)
    assert output.strip() == "interrupted"
