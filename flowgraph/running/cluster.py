"""Dask arrays as patterns. The blocks stay where they are; weights and sums travel."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from flowgraph.data.arrays import Data, numbers
from flowgraph.running.snapshot import Snapshot
from flowgraph.support.extras import require

T = TypeVar("T")
Change = tuple[Callable[..., Data], tuple[Any, ...]]


def on_cluster(x: object) -> bool:
    """An xarray has this method even in memory, but no graph then."""
    graph = getattr(x, "__dask_graph__", None)
    return graph is not None and graph() is not None


@dataclass(frozen=True)
class _Part:
    blocks: tuple[Any, ...]  # of x, d and perhaps the mask
    first: int  # the caller's number for its first item
    count: int
    changes: tuple[Change, ...] = ()


@dataclass(frozen=True)
class Remote:
    """Patterns in Dask arrays, with a part for each block of x's first axis."""

    parts: tuple[_Part, ...]
    steps: int
    cost: Any
    skeleton: Any  # a snapshot that the workers keep, so that they plan it only once

    @staticmethod
    def of(snapshot: Snapshot, x: Any, d: Any, mask: Any, cost: Any) -> Remote:
        dask, da = require("dask", "dask"), require("dask.array", "dask")
        given = [x, d] if mask is None else [x, d, mask]
        arrays = [_blocks(a, name, da) for a, name in zip(given, ("x", "d", "mask"))]
        arrays = [a.compute_chunk_sizes() if np.isnan(a.size) else a for a in arrays]
        x, sequential = arrays[0], bool(snapshot.wiring.delays)
        if x.ndim != 2 + sequential or any(a.shape[:1] != x.shape[:1] for a in arrays):
            raise ValueError(
                f"the Dask arrays have shapes {[a.shape for a in arrays]}: give x as "
                f"({'sequences, steps' if sequential else 'patterns'}, inputs), and d as many"
            )
        arrays = [a.rechunk((x.chunks[0], *[-1] * (a.ndim - 1))) for a in arrays]
        skeleton = dask.delayed(snapshot, traverse=False)
        if hasattr(getattr(dask.base.get_scheduler(), "__self__", None), "scheduler_info"):
            *arrays, skeleton = dask.persist(*arrays, skeleton)  # on a cluster, which can spill
        blocks = zip(*(a.to_delayed(optimize_graph=False).ravel() for a in arrays))
        starts = np.cumsum((0, *x.chunks[0])).tolist()
        parts = tuple(_Part(*part) for part in zip(blocks, starts, x.chunks[0]) if part[2])
        return Remote(parts, x.shape[1] if sequential else 1, cost, skeleton)

    @property
    def count(self) -> int:
        return sum(part.count for part in self.parts)

    @property
    def rows(self) -> int:
        return self.count * self.steps

    def map(self, function: Callable[..., T], snapshot: Snapshot, *arguments: Any) -> list[T]:
        dask = require("dask", "dask")
        job = dask.delayed(_Job(function, snapshot.weights, self.cost, arguments), traverse=False)
        tasks = [
            dask.delayed(_Task(part.first, part.changes), pure=False)(
                job, self.skeleton, *part.blocks
            )
            for part in self.parts
        ]
        return list(dask.compute(*tasks, optimize_graph=False))

    def select(self, items: np.ndarray) -> Remote:
        ends, parts = np.cumsum([part.count for part in self.parts]), []
        for part, end, own in zip(self.parts, ends, np.split(items, np.searchsorted(items, ends))):
            if len(own):
                change = _select, (own - end + part.count,)
                parts.append(replace(part, count=len(own), changes=(*part.changes, change)))
        return replace(self, parts=tuple(parts))

    def changed(self, function: Callable[..., Data], *arguments: Any) -> Remote:
        parts = (replace(p, changes=(*p.changes, (function, arguments))) for p in self.parts)
        return replace(self, parts=tuple(parts))


def _blocks(values: Any, name: str, da: Any) -> Any:
    if hasattr(values, "to_dask_array"):
        return values.to_dask_array(lengths=True)
    return da.asanyarray(values) if on_cluster(values) else da.asarray(numbers(values, name, float))


def _select(data: Data, items: np.ndarray) -> Data:
    return data.select(items).compact()


class _Job:
    def __init__(self, function: Any, weights: np.ndarray, cost: Any, arguments: Any) -> None:
        self.function, self.weights, self.cost, self.arguments = function, weights, cost, arguments


class _Task:
    def __init__(self, first: int, changes: tuple[Change, ...]) -> None:
        self.first, self.changes = first, changes

    def __call__(self, job: _Job, skeleton: Snapshot, x: Any, d: Any, mask: Any = None) -> Any:
        snapshot = skeleton.at(job.weights)
        data = replace(snapshot.read(x, d, mask, job.cost), first=self.first)
        for function, arguments in self.changes:
            data = function(data, *arguments)
        return job.function(snapshot, data, *job.arguments)
