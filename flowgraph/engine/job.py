"""Call a driver on some data: share it among threads, lend memory, and report failures."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, NoReturn

import numpy as np

from flowgraph.data.arrays import NO_SPANS, Data
from flowgraph.engine import driver, straight, threads, workers
from flowgraph.engine.plan import Linked, Plan, aligned
from flowgraph.engine.sweeps import Fault
from flowgraph.engine.tile import REPORT, Failure
from flowgraph.errors import ConvergenceError, listing

_WORK_PER_THREAD = 800_000  # multiply-adds; below this, a thread costs more than it saves
_WORK_PER_CALL = 1_000_000_000
_KEPT_BYTES = 1 << 28
_NOTHING = {bits: np.empty((0, 0), f"float{bits}") for bits in (32, 64)}

# Fresh memory costs a page fault per page, so workspaces are lent out again.
_Workspace = tuple[np.ndarray, int]  # and its address
_spare: list[_Workspace] = []


def shares_for(each: int, count: int) -> int:
    """The threads for `count` items, which take `each` multiply-adds."""
    work = each * count // _WORK_PER_THREAD
    return min(threads.available(), work, count) if work > 1 else 1


def slices(work: int, first: int, end: int, multiple: int) -> Iterator[tuple[int, int]]:
    """Cut a range of items, each of some `work`, into calls that are short enough for Ctrl-C."""
    size = max(1, _WORK_PER_CALL // max(1, work * multiple)) * multiple
    return ((start, min(start + size, end)) for start in range(first, end, size))


class Job(NamedTuple):
    """Calls of the driver on ranges of the same data. Each adds its gradient to a `vector`."""

    plan: Plan
    linked: Linked | straight.Code
    weights: np.ndarray
    data: Data
    observed: np.ndarray = NO_SPANS
    out: np.ndarray | None = None
    final: np.ndarray | None = None
    leads: np.ndarray = NO_SPANS
    whole: Data | None = None  # what `data` was cut from, to name the place of a failure

    def all(self, vector: np.ndarray, each: int, shares: int) -> float:
        """The cost of all the items, which take `each` multiply-adds, on `shares` threads."""
        count, linked = self.data.count, self.linked
        if shares == 1 and each * count <= _WORK_PER_CALL and not linked.calls_back:
            return self.run(vector, 0, count)
        if linked.calls_back:
            each, shares = 1000 * each, 1
        total, others = 0.0, [np.zeros_like(vector) for _ in range(shares - 1)]
        for first, end in slices(each, 0, count, linked.target.lanes * shares):
            total += self.share([vector, *others], first, end)
        if len(vector):
            with np.errstate(all="ignore"):
                for more in others:
                    vector += more
        return total

    def run(self, vector: np.ndarray, first: int, end: int) -> float:
        """The cost of the items from `first` to `end`."""
        if self.linked.calls_back and threading.current_thread() is threading.main_thread():
            # Ctrl-C is raised in the main thread. Inside a callback it would be lost, with a value.
            # A lasting pool would not do: interrupted as it starts a thread, it blocks the exit.
            with ThreadPoolExecutor(1) as pool:
                return pool.submit(self.run, vector, first, end).result()
        space = self._borrow()
        return self._checked(self._enter(0, 0, space, vector, first, end), space)

    def share(self, vectors: list[np.ndarray], first: int, end: int) -> float:
        """As `run`, in a fixed part for each vector, so that results repeat exactly."""
        lanes = self.linked.target.lanes
        tiles = -(-(end - first) // lanes)
        shares = min(len(vectors), tiles)
        cuts = [min(first - (-tiles * k // shares) * lanes, end) for k in range(shares + 1)]
        posted = []
        for vector, start, stop in zip(vectors[1:], cuts[1:], cuts[2:]):
            worker, space = workers.hire(), self._borrow()
            worker.holds = self, space, vector
            if self._enter(worker.post, worker.box, space, vector, start, stop):
                worker.wake()
            posted.append((worker, space))
        try:
            total = self.run(vectors[0], first, cuts[1])
        finally:
            results = [(worker.result(), space) for worker, space in posted]
        return total + sum(itertools.starmap(self._checked, results))

    def _borrow(self) -> _Workspace:
        need = driver.workspace_bytes(self.linked.header, self.linked.target, self.data.steps)
        try:
            if (space := _spare.pop())[0].nbytes >= need:
                return space
        except IndexError:
            pass
        # numpy asks for huge pages from 4 MB on, and they spare the frames many cache conflicts.
        memory = aligned(max(need, 1 << 22), np.uint8, 1 << 21)
        return memory, memory.ctypes.data

    def _enter(
        self, post: int, box: int, space: _Workspace, vector: np.ndarray, first: int, end: int
    ) -> float:
        plan, linked, weights, data, observed, out, final, leads, _ = self
        nothing = _NOTHING[plan.bits]
        return driver.entry(plan.bits)(
            post,
            space[1],
            box,
            linked.drive,
            linked.record,
            first,
            end,
            data.steps,
            weights,
            data.x,
            nothing if data.d is None else data.d,
            nothing if data.mask is None else data.mask,
            data.spans,
            leads,
            nothing if data.state is None else data.state,
            nothing if final is None else final,
            observed,
            nothing if out is None else out,
            vector,
        )

    def _checked(self, cost: float, space: _Workspace) -> float:
        """Raise any failure that a call reported, or else take its workspace back."""
        if cost != cost and (report := space[0][: REPORT.itemsize].view(REPORT)[0])["failure"]:
            _raise(self.plan, self.whole or self.data, report)
        if space[0].nbytes <= _KEPT_BYTES:
            _spare.append(space)
        return cost


_REMEDIES = {
    Fault.UNSETTLED: (
        "does not settle",
        "It oscillates, diverges or has no solution: weaken its gains, make them symmetric, or put "
        "a delay in it",
    ),
    Fault.UNSTABLE: (
        "rests at an equilibrium that is not stable",
        "Weaken its gains, or give it an input or bias that moves it off that point",
    ),
    Fault.ROUNDING: (
        "cannot be settled to the tolerance",
        "It is so near instability that rounding decides: weaken its gains, or compile with "
        "float64 or a larger tolerance",
    ),
}


def _raise(plan: Plan, data: Data, report: np.void) -> NoReturn:
    if report["failure"] == Failure.DATA:
        data.refuse_non_finite()
    loop = next(loop for loop in plan.layout.loops.values() if loop.scratch == report["loop"])
    nodes = tuple(plan.wiring.nodes[node] for node in loop.nodes)
    pattern, residual = data.item(int(report["pattern"])), float(report["residual"])
    place = (
        f"sequence {pattern}, step {report['step']}" if plan.wiring.delays else f"pattern {pattern}"
    )
    network = " of the backpropagation network" * (report["failure"] == Failure.BACKWARD).item()
    problem, remedy = _REMEDIES[Fault(int(report["fault"]))]
    raise ConvergenceError(
        f"the loop through {listing(nodes)}{network} {problem} for {place} "
        f"(residual {residual:.3g}). {remedy}",
        nodes,
        pattern,
        residual,
    )
