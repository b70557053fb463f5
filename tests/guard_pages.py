"""A pytest plugin that ends every array that kernels touch at a page that cannot be read.

Kernels use raw addresses, which nothing checks. With this, an overrun is a segmentation fault.
Use it on Linux, with `PYTHONPATH=tests pytest -p guard_pages`.
"""

import ctypes
import mmap

import numpy as np

from flowgraph.engine import driver, tile, workers

_entry, _workspace_bytes = driver.entry, driver.workspace_bytes
_libc = ctypes.CDLL(None)
_needs = {}


def guarded(array):
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, size + 2 * mmap.PAGESIZE), np.uint8)
    for start in 0, mmap.PAGESIZE + size:
        assert _libc.mprotect(ctypes.c_void_p(pages.ctypes.data + start), mmap.PAGESIZE, 0) == 0
    end = mmap.PAGESIZE + size
    copy = pages[end - array.nbytes : end].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def workspace_bytes(header, target, steps):
    need = _needs[header.ops, steps] = _workspace_bytes(header, target, steps)
    return need


def entry(bits):
    def call(post, address, box, drive, record, *arguments):
        header = driver.Header(*(ctypes.c_int64 * len(driver.Header._fields)).from_address(record))
        # All bits set is NaN, so a result that depends on stale memory shows too.
        work = guarded(np.full(_needs[header.ops, arguments[2]], 255, np.uint8))
        before = [np.copy(a) for a in arguments]
        copies = [guarded(a) if a.ndim else a.item() for a in before]
        cost = _entry(bits)(0, work.ctypes.data, 0, drive, record, *copies)
        ctypes.memmove(address, work.ctypes.data, tile.REPORT.itemsize)
        for original, old, new in zip(arguments, before, copies):
            # Another thread may be writing the other rows.
            if old.ndim and old.tobytes() != new.tobytes():
                np.copyto(original, new, where=old != new)
        if not box:
            return cost
        # The job is done, so leave its result where the worker would have.
        ctypes.c_double.from_address(box + 8 * workers._RESULT).value = cost
        return 0.0

    return call


driver.entry, driver.workspace_bytes = entry, workspace_bytes
