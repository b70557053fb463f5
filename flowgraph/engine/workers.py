"""Hand a kernel to another thread in about a microsecond.

Waking a thread takes as long as a small gradient. So after a job, a worker watches its mailbox
from compiled code for a moment before it sleeps. A job that no worker has taken by the time its
result is needed is run by the caller, so a busy machine costs time and nothing else.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import sys
import threading
from array import array
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

from flowgraph.simd import jit
from flowgraph.simd.trace import FLOATS, Pointer, Value, Variable, call, integer, repeat, when

# A mailbox's fields, and its states. Unless it is _ASLEEP, one thread serves it or is about to.
_STATE, _KERNEL, _ARGUMENT, _RESULT, _MISSED, _YIELD = range(6)
_ASLEEP, _IDLE, _POSTED, _TAKEN = range(4)
_PATIENCE = 1000  # how often an idle worker gives way to other threads before it sleeps
_TARGET = jit.Target(64, 1)


@jit.takes("iIi")
def _post(t: jit.Target, argument: Value, box: Pointer, kernel: Value) -> Value:
    """Returns 1 if the worker must be woken."""
    box[_KERNEL], box[_ARGUMENT] = kernel, argument
    return box.exchange(_POSTED).equals(_ASLEEP).where(integer(1), 0).to_float()


def _take(box: Pointer) -> Value:
    """Run the job if there is one that nobody has taken, and say whether there was."""
    taken = box.replace(_POSTED, _TAKEN)
    with when(taken):
        Pointer(box.ir, FLOATS[64])[_RESULT] = call(box[_KERNEL], box[_ARGUMENT])
        box.exchange(_IDLE)
    return taken


@jit.takes("I")
def _serve(t: jit.Target, box: Pointer) -> None:
    patience, awake = Variable(_PATIENCE), Variable(box.address > 0)
    for _ in repeat(lambda: awake.value):
        call(box[_YIELD])
        patience.value = _take(box).where(integer(_PATIENCE), patience.value - 1)
        with when(patience.value < 0):
            awake.value = ~box.replace(_IDLE, _ASLEEP)


@jit.takes("I")
def _finish(t: jit.Target, box: Pointer) -> Value:
    box[_MISSED] = _take(box).where(integer(1), 0)
    for _ in repeat(lambda: box.replace(_TAKEN, _TAKEN)):
        call(box[_YIELD])
    return Pointer(box.ir, FLOATS[64])[_RESULT]


@functools.cache
def _native(kernel: jit.Traced) -> Callable[..., float]:
    """ctypes releases the GIL for the call."""
    parameters = [ctypes.c_int64] * len(kernel.kinds)  # type: ignore[attr-defined]
    return ctypes.CFUNCTYPE(ctypes.c_double, *parameters)(jit.address(kernel, _TARGET))


@functools.cache
def _system() -> Any:
    return ctypes.CDLL("kernel32") if sys.platform == "win32" else ctypes.PyDLL(None)


def give_way() -> int:
    """The address of the function that lets another thread have this CPU."""
    function = _system().SwitchToThread if sys.platform == "win32" else _system().sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0


class Worker:
    """A thread and its mailbox. `post(argument, box, kernel)` sends it a kernel of one argument."""

    def __init__(self) -> None:
        self._box = array("q", [0] * _YIELD + [give_way()])
        self.box, self.post = self._box.buffer_info()[0], jit.address(_post, _TARGET)
        self._serve, self._finish = _native(_serve), _native(_finish)
        self.holds: Any = None  # what the job reads and writes, in case its caller is interrupted
        self._cpus: set[int] = set()
        self._bell: SimpleQueue[None] = SimpleQueue()
        self._thread = threading.Thread(target=self._work, name="flowgraph", daemon=True)
        self._thread.start()

    def send(self, kernel: int, argument: int) -> None:
        if _native(_post)(argument, self.box, kernel):
            self.wake()

    def wake(self) -> None:
        self._send_away()
        self._bell.put(None)

    def result(self) -> float:
        """Wait for the job, or run it. After that the worker is for hire again."""
        result, self.holds = self._finish(self.box), None
        if self._box[_MISSED]:
            self._send_away()
        _idle.append(self)
        return result

    def _work(self) -> None:
        while True:
            self._bell.get()
            self._serve(self.box)

    def _send_away(self) -> None:
        """Bar the worker from the caller's CPU, where Linux tends to wake it and then leave it."""
        if sys.platform == "linux":
            cpus = os.sched_getaffinity(0) - {_system().sched_getcpu()}
            if cpus != self._cpus:
                self._cpus = cpus
                with contextlib.suppress(OSError):  # there may be no other CPU
                    os.sched_setaffinity(self._thread.native_id or 0, cpus)


_idle: list[Worker] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def hire() -> Worker:
    try:
        return _idle.pop()
    except IndexError:
        return Worker()
