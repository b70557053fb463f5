"""The threads that share a large job."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any

_ACCELERATE = "/System/Library/Frameworks/Accelerate.framework/Accelerate"
_MULTIPLE, _SINGLE = 0, 1  # its BLAS_THREADING

_chosen: int | None = None
_lock = threading.Lock()
_holders, _held = 0, list[int]()  # the users of `one_blas_thread`, and the counts that it replaced


def set_threads(count: int | None) -> None:
    """Use at most `count` threads for one call, or with None go back to the default.

    The default is the number of CPUs that the process may use, or numpy's number of BLAS threads
    if that is lower. So it follows `OMP_NUM_THREADS`, threadpoolctl and joblib.
    """
    global _chosen
    if count is not None and not (isinstance(count, int) and count >= 1):
        raise ValueError(f"count={count!r}: use a whole number of threads, at least 1, or None")
    _chosen = count


def available() -> int:
    if _chosen is not None:
        return _chosen
    with _lock:
        return min([_cpus(), *(_held or [library.num_threads for library in _blas("numpy")])])


@functools.cache
def _cpus() -> int:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "")  # not every BLAS reports its threads
    return min(cpus, max(1, int(limit))) if limit.isdigit() else cpus


@functools.cache
def _blas(module: str) -> list[Any]:
    """The BLAS libraries that are loaded once `module` is."""
    from threadpoolctl import ThreadpoolController

    importlib.import_module(module)
    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    if sys.platform == "darwin" and hasattr(apple := ctypes.CDLL(_ACCELERATE), "BLASSetThreading"):
        libraries.append(_Accelerate(apple))
    return libraries


class _Accelerate:
    """Apple's BLAS, which threadpoolctl cannot see. From macOS 15 on, each thread may limit it."""

    def __init__(self, library: Any) -> None:
        self._library = library

    @property
    def num_threads(self) -> int:
        return 1 if self._library.BLASGetThreading() == _SINGLE else _cpus()

    def set_num_threads(self, count: int) -> None:
        self._library.BLASSetThreading(_SINGLE if count == 1 else _MULTIPLE)


def _limit(library: Any, count: int) -> None:
    library.set_num_threads(count)
    # threadpoolctl would from now on ignore all other threads' calls for OpenBLAS.
    if hasattr(library, "clear_controlling_thread"):
        library.clear_controlling_thread()


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """For code that makes many small BLAS calls, whose idle threads would spin against ours."""
    global _holders
    libraries = _blas("scipy.linalg")
    with _lock:
        _holders += 1
        if _holders == 1:
            _held[:] = [library.num_threads for library in libraries]
        for library in libraries:
            _limit(library, 1)
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            for library, count in zip(libraries, _held):
                # One pool for the whole process waits for its last holder. Others are per thread.
                if not (_holders and getattr(library, "threading_layer", "") == "pthreads"):
                    _limit(library, count)
            if not _holders:
                _held.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )
