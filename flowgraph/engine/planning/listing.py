"""Operations as they are made, sort by sort, until they are put in order as `Code`."""

from __future__ import annotations

from typing import Any

import numpy as np

from flowgraph.engine.kernels import sparse
from flowgraph.engine.operation import FIELDS, Code, Op
from flowgraph.support.indexing import order

ENTRY = np.dtype([(name, np.int64) for name in (*Op._fields, "turn", "part", "fusable", "void")])
"""An operation's record, and what decides its place.

Operations run by `turn`, and within a turn in the order that they were made. One that is `void` is
left out. One that is `fusable` may be run by a sparse operation of the same `part`.
"""

_WIDTH = ENTRY.itemsize // 8


class Listing:
    """Entries whose `kernel` is a number, and the table that they share. It starts as `table`."""

    def __init__(self, table: np.ndarray) -> None:
        self._kernels: list[Any] = []
        self._entries: list[np.ndarray] = []
        self._tables, self._length = [table], len(table)

    def number(self, kernels: list[Any]) -> int:
        """The number of the first of these kernels. The others follow."""
        self._kernels += kernels
        return len(self._kernels) - len(kernels)

    def tabled(self, numbers: np.ndarray) -> int:
        """Add to the table, and say where."""
        self._tables.append(numbers)
        self._length += len(numbers)
        return self._length - len(numbers)

    def new(self, count: int) -> np.ndarray:
        """Entries for the caller to fill in."""
        self._entries.append(entries := np.zeros(count, ENTRY))
        return entries

    def add(self, op: Op, turn: int, part: int = 0, fusable: bool = False) -> None:
        self.new(1)[0] = self.number([op.kernel]), *op[1:], turn, part, fusable, False

    def ordered(self) -> np.ndarray:
        """All the entries in the order that they run."""
        rows = np.concatenate([entries.view(np.int64) for entries in self._entries])
        rows, entries = rows.reshape(-1, _WIDTH), rows.view(ENTRY)
        places = order(entries["turn"])
        return rows.take(places[entries["void"][places] == 0], axis=0).view(ENTRY)[:, 0]

    def code(self, ops: np.ndarray) -> Code:
        """The `ordered` entries, as the kernels read them."""
        if np.count_nonzero(ops["fusable"]):
            self._fuse(ops)
        code = Code(table=np.concatenate(self._tables, dtype=np.int32).tobytes())
        code.extend(self._kernels, ops.view(np.int64).reshape(-1, _WIDTH)[:, :FIELDS])
        return code

    def _fuse(self, ops: np.ndarray) -> None:
        """Let a sparse operation run those after it, while each works on the last's results."""
        earlier, later = ops[:-1], ops[1:]
        follows = (later["fusable"] > 0) & (later["part"] == earlier["part"])
        follows &= (later["source"] == earlier["target"]) & (later["count"] == earlier["count"])
        numbers, bodies, heads = ops["kernel"], ops["body"], dict[int, int]()
        for k in follows.nonzero()[0].tolist():
            head = heads.get(k, k)
            if (kernel := self._kernels[numbers[head]])[0] is sparse:
                numbers[head] = self.number([(*kernel, self._kernels[numbers[k + 1]])])
                bodies[head] += 1
                heads[k + 1] = head
