"""Copy a Python function together with what it reads, so that later changes do not reach it."""

from __future__ import annotations

import builtins
import contextlib
import dis
import functools
from collections.abc import Callable, Iterator
from types import CellType, CodeType, FunctionType
from typing import Any

_LOADS = "LOAD_GLOBAL", "LOAD_NAME"

Place = tuple[Any, ...]
"""The names that lead from a function to a value that it reads."""


class _Globals(dict[str, Any]):
    """Names that were not defined yet are looked up when they are needed."""

    live: dict[str, Any]

    def __missing__(self, name: str) -> Any:
        return self.live[name]


def copied(function: Any, replace: Callable[[Place, Any], Any]) -> Any:
    """A copy of `function`, which reads `replace(place, value)` for each value that it read.

    Those are its globals, builtins, closure and defaults, and those of the functions of its own
    module that it calls. Code that numba compiled checks no bounds, so its source is taken.
    """
    copies: dict[FunctionType, FunctionType] = {}

    def visit(value: Any, place: Place, home: Any) -> Any:
        if type(value).__module__.startswith("numba.") and hasattr(value, "py_func"):
            value, home = value.py_func, None
        if type(value) is functools.partial:
            given = [visit(part, (*place, k), home) for k, part in enumerate(value.args)]
            named = {k: visit(part, (*place, k), home) for k, part in value.keywords.items()}
            return functools.partial(visit(value.func, (*place, "()"), home), *given, **named)
        names = value.__globals__ if isinstance(value, FunctionType) else None
        if names is not None and (home is None or home is names or is_copy(names)):
            return copies.get(value) or copy(value, place)
        return replace(place, value)

    def copy(old: FunctionType, place: Place) -> FunctionType:
        code, home = old.__code__, old.__globals__
        names = _Globals({key: home[key] for key in ("__name__", "__package__") if key in home})
        names.live, names["__builtins__"] = home, builtins
        cells = tuple(CellType() for _ in code.co_freevars)
        new = copies[old] = FunctionType(code, names, old.__name__, None, cells)
        vars(new).update(vars(old))
        if {"eval", "exec", "globals"} & {*(read := list(_names(code)))}:
            names.update(home)  # these look names up behind `__missing__`'s back
        for name in read:
            if name in home or hasattr(builtins, name):
                names[name] = visit(home.get(name, vars(builtins).get(name)), (*place, name), home)
        for name, cell, filled in zip(code.co_freevars, cells, old.__closure__ or ()):
            with contextlib.suppress(ValueError):  # the variable has no value yet
                cell.cell_contents = visit(filled.cell_contents, (*place, name, "cell"), None)
        defaults, named = enumerate(old.__defaults__ or ()), (old.__kwdefaults__ or {}).items()
        new.__defaults__ = tuple(visit(value, (*place, k), home) for k, value in defaults)
        new.__kwdefaults__ = {k: visit(value, (*place, k, "="), home) for k, value in named}
        return new

    return visit(function, (), None)


def is_copy(names: dict[str, Any]) -> bool:
    """Whether these are the globals of a function that `copied` made."""
    return isinstance(names, _Globals)


def _names(code: CodeType) -> Iterator[str]:
    """The globals that code reads, in its nested functions too."""
    yield from {step.argval: 0 for step in dis.get_instructions(code) if step.opname in _LOADS}
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
