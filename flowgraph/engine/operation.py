"""The record that a schedule is made of, and the loop that runs such records."""

from __future__ import annotations

import functools
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from struct import Struct
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from flowgraph.simd.jit import Target, Traced, address, called_back, takes
from flowgraph.simd.trace import Pointer, Value, Variable, blocks, call, integer, repeat


class Op(NamedTuple):
    """One operation on a run of slots. Inside a kernel, each field is a traced integer."""

    kernel: Any  # the traced function and its options; once linked, an address
    target: Any = 0  # the first slot written
    count: Any = 0  # the number of slots written
    addend: Any = -1  # the first slot of what the result is added to, or -1
    source: Any = 0  # the first slot read
    depth: Any = 0  # the number of sources that each target has
    table: Any = 0  # where the operation's list of 32-bit integers starts
    extra: Any = 0  # up to the kernel
    weight: Any = 0  # the position of the first weight
    row_step: Any = 0  # from one target's weights to the next one's
    column_step: Any = 0  # from one source's weights to the next one's
    body: Any = 0  # the number of following operations that this one runs itself


FIELDS = len(Op._fields)
_RECORD, _TABLE, _EXTRA = Struct(f"{FIELDS}q"), *map(Op._fields.index, ("table", "extra"))
_PACKERS = [Struct(f"{k + 1}q{8 * (FIELDS - k - 1)}x").pack for k in range(FIELDS)]


class Code:
    """A list of operations, packed as the kernels read them, and the table that they share."""

    def __init__(self, ops: Iterable[Op] = (), table: Sequence[int] | bytes = b"") -> None:
        self.table, self._records = array("i", table), array("q")
        self._kernels: dict[Any, int] = {}  # each with the number that stands for it in a record
        for op in ops:
            self.append(op.kernel, op[1:])

    def append(self, kernel: Any, fields: tuple[int, ...] = ()) -> None:
        """Add an operation. The fields after those given are 0."""
        number = self._kernels.setdefault(kernel, len(self._kernels))
        self._records.frombytes(_PACKERS[len(fields)](number, *fields))

    def extend(self, kernels: Sequence[Any], records: np.ndarray) -> None:
        """Add operations from a row of fields each, whose first is a place in `kernels`."""
        places = records[:, 0].tolist()
        known, first = self._kernels, len(self._records)
        numbers = {k: known.setdefault(kernels[k], len(known)) for k in dict.fromkeys(places)}
        self._records.frombytes(records.tobytes())
        self._records[first::FIELDS] = array("q", map(numbers.__getitem__, places))

    def __len__(self) -> int:
        return len(self._records) // FIELDS

    def __getitem__(self, k: int) -> Op:
        number, *fields = _RECORD.unpack_from(self._records, k * _RECORD.size)
        return Op(list(self._kernels)[number], *fields)

    @property
    def calls_back(self) -> bool:
        """Whether any nonlinearity runs in Python."""
        return bool(called_back) and not called_back.isdisjoint(self._records[_EXTRA::FIELDS])

    def linked(self, t: Target) -> array[int]:
        """The records with addresses in them. They point into `table`, which must outlive them."""
        records, base = self._records[:], self.table.buffer_info()[0]
        used, numbers = set(records[::FIELDS]), self._kernels.items()
        addresses = {k: address(key[0], t, *key[1:]) for key, k in numbers if k in used}
        records[::FIELDS] = array("q", map(addresses.__getitem__, records[::FIELDS]))
        records[_TABLE::FIELDS] = array("q", [base + 4 * k for k in records[_TABLE::FIELDS]])
        return records


class Call:
    """What a kernel is called with.

    `frame` belongs to the network being run. `tape` is the forward network's frame for the same
    step, where the backpropagation network finds what its gains depend on. `w` has the weights
    and `g` their gradient. `steps` is the number of frames, for the kernels that take several.
    """

    def __init__(self, t: Target, record: Pointer, *arguments: Any) -> None:
        self.t, self.lanes, self.record, self.arguments = t, t.lanes, record, arguments
        self.frame, self.tape, self.w, self.g, self.steps = arguments
        op = Op(*(record[field] for field in range(FIELDS)))
        self.op = op._replace(table=Pointer(op.table.ir, ir.IntType(32)))

    def slot(self, number: Value | int) -> Pointer:
        return self.frame + number * self.lanes

    def taped(self, number: Value | int) -> Pointer:
        return self.tape + number * self.lanes

    def following(self) -> Call:
        """The same call of the next operation."""
        return Call(self.t, self.record + FIELDS, *self.arguments)


def kernel(function: Callable[..., Value | None]) -> Traced:
    """Mark a function of a `Call` and of compile-time options."""

    @takes("IFFFFi")
    @functools.wraps(function)
    def traced(t: Target, *rest: Any) -> Value | None:
        return function(Call(t, *rest[:6]), *rest[6:])

    return traced


def run(
    records: Pointer,
    count: Value,
    *arguments: Pointer | Value,
    then: Callable[[Value], None] = lambda result: None,
) -> None:
    """Call `count` operations in order, and pass the result of each to `then`."""
    at, end = Variable(0), count * FIELDS
    for _ in repeat(lambda: at.value < end):
        record = records + at.value
        then(call(record[0], record, *arguments))
        at.value += (record[FIELDS - 1] + 1) * FIELDS


def vectors(target: Target, slots: Value | int) -> Iterator[tuple[Value, int, Value | None]]:
    """Walk over a run of slots. Yields an offset, a width, and how many lanes count if not all."""
    if target.lanes >= target.vector:
        for slot, _ in blocks(integer(slots), [1]):
            yield slot * target.lanes, target.lanes, None
        return
    width, at, slots = target.vector, Variable(0), slots * target.lanes
    for _ in repeat(lambda: at.value + width <= slots):
        yield at.value, width, None
        at.value += width
    for _ in repeat(lambda: at.value < slots):
        yield at.value, width, slots - at.value
        at.value += width
