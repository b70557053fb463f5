"""A function, called once: its inputs, parameters, states and outputs as expressions."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

import numpy as np

from flowgraph.branches import Node, as_bounds, interval, refuse_outside
from flowgraph.errors import NetworkError, listing
from flowgraph.functions.declarations import Parameter, State
from flowgraph.functions.expressions import ONE, Expression, Term
from flowgraph.functions.parts import Calls
from flowgraph.functions.signals import RECORDER, Recorder, Signal, Vector, term_of
from flowgraph.network import CALLS, MAX_DELAY
from flowgraph.support.ranges import Whole, check

MAX_ELEMENTS = 1_000_000

Weight = dict[str, Any]  # the arguments of `add_gain`


@dataclass
class Feedback:
    """One number of a state."""

    start: Weight
    delay: int
    value: Term = field(default=Term(0.0))  # what the function returns for it


@dataclass
class Model:
    algebra: Recorder
    inputs: list[Expression] = field(default_factory=list)
    parameters: dict[str, Weight] = field(default_factory=dict)
    states: dict[Expression, Feedback] = field(default_factory=dict)
    outputs: dict[Node, Term] = field(default_factory=dict)
    names: dict[Expression, Node] = field(default_factory=dict)  # that expressions go by
    stages: dict[Expression, tuple[Expression, int]] = field(default_factory=dict)  # of calls


def record(function: Callable[..., Any], inputs: Mapping[str, Any], dt: float | None) -> Model:
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        signature = None
    if signature is None or isinstance(function, np.ufunc) or _starred(signature):
        raise NetworkError(
            f"the inputs of {function!r} cannot be read: pass a def or lambda that names each one"
        )
    declared = {n: a for n, a in signature.parameters.items() if a.kind != a.VAR_KEYWORD}
    free = [name for name, argument in declared.items() if argument.default is argument.empty]
    for name in inputs.keys() - set(free):
        raise NetworkError(f"inputs has {name!r}, but the function's inputs are {listing(free)}")

    inner = inspect.unwrap(getattr(function, "func", function))
    inner = inner if hasattr(inner, "__code__") else inner.__call__
    model = Model(Recorder(getattr(inner, "__code__", None)))
    defaults = {name: argument.default for name, argument in declared.items()}
    tokens = RECORDER.set(model.algebra), CALLS.set(Calls(model.algebra, defaults, dt))
    try:
        values = {
            name: _input(model, name, inputs.get(name, ()))
            if name in free
            else _declare(model, name, d)
            for name, d in defaults.items()
        }
        states = {n: _array(values[n]) for n, d in defaults.items() if isinstance(d, State)}
        result = _call(function, inspect.BoundArguments(signature, values))
        _read_result(model, result, states)
    finally:
        RECORDER.reset(tokens[0])
        CALLS.reset(tokens[1])
    return model


def _starred(signature: inspect.Signature) -> bool:
    return any(one.kind == one.VAR_POSITIONAL for one in signature.parameters.values())


def _call(function: Callable[..., Any], arguments: inspect.BoundArguments) -> Any:
    try:
        return function(*arguments.args, **arguments.kwargs)
    except (TypeError, ValueError) as error:
        if isinstance(error.__cause__, NetworkError):  # numpy has put its own error in front
            raise error.__cause__ from None
        if "dtype('O')" in str(error) or "loop of ufunc" in str(error):
            raise NetworkError(
                f"signals were taken for numbers ({error}): join signals and numbers with "
                "np.stack, not np.array, and make a sparse matrix dense with toarray"
            ) from error
        raise


def _array(value: Any) -> np.ndarray:
    return np.array(value, object)


def _elements(name: Any, array: np.ndarray) -> Iterator[tuple[Any, Any]]:
    """The elements with their names: w, or w[0], or w[0,1]."""
    for index in np.ndindex(array.shape):
        yield f"{name}[{','.join(map(str, index))}]" if index else name, array[index]


def _signals(expressions: list[Expression], shape: tuple[int, ...]) -> Any:
    signals = np.fromiter((Signal(Term(1.0, e)) for e in expressions), object, len(expressions))
    return signals.reshape(shape).view(Vector) if shape else signals[0]


def _input(model: Model, name: str, size: Any) -> Any:
    shape = (size,) if isinstance(size, Integral) else size
    if isinstance(shape, tuple) and not any(isinstance(length, str) for length in shape):
        for length in shape:
            check(f"inputs[{name!r}]", length, Whole(1, MAX_ELEMENTS), NetworkError)
        check(f"the size of {name!r}", math.prod(shape), Whole(1, MAX_ELEMENTS), NetworkError)
        names = [element for element, _ in _elements(name, np.empty(shape))]
    elif isinstance(size, str) or not np.iterable(size):
        raise NetworkError(f"inputs[{name!r}]={size!r}: give a length, a shape or a list of names")
    else:
        shape = (len(names := list(size)),)
    model.inputs += (sources := [model.algebra.make("source", element) for element in names])
    return _signals(sources, shape)


def _declare(model: Model, name: str, default: Any) -> Any:
    """What the function is given for an argument with a default."""
    if isinstance(default, State):
        check(f"the delay of {name!r}", default.delay, Whole(0, MAX_DELAY), NetworkError)
        if named := isinstance(start := default.initial, Parameter):
            if not default.delay:
                raise NetworkError(f"{name!r} has no delay, so its start cannot be a Parameter")
        else:
            start = Parameter(start, trainable=False)
        starts, shape = _weights(f"{name}.initial", start)
        sources = [model.algebra.make("source", n) for n, _ in _elements(name, np.empty(shape))]
        for source, weight in zip(sources, starts.values()):
            model.states[source] = Feedback(
                weight | ({} if named else {"tie": None}), default.delay
            )
        return _signals(sources, shape)
    if _numeric(default):
        default = Parameter(default)
    if not isinstance(default, Parameter):
        return default
    weights, shape = _weights(name, default)
    model.parameters |= weights
    return _signals([model.algebra.make("gain", element, ONE) for element in weights], shape)


def _numeric(value: Any) -> bool:
    if isinstance(value, list | tuple):
        if any(isinstance(one, Parameter | State) for one in value):
            raise NetworkError("a default is a list of declarations: write Parameter([1.0, 2.0])")
        return bool(value) and all(map(_numeric, value))
    if hasattr(value, "__array__"):
        return np.asarray(value).dtype.kind in "iuf"
    return isinstance(value, Real) and not isinstance(value, bool)


def _weights(name: str, parameter: Parameter) -> tuple[dict[str, Weight], tuple[int, ...]]:
    bounds = (None, None) if parameter.bounds is None else parameter.bounds
    try:
        values = np.array(parameter.value, float)
        low, high = (np.broadcast_to(_array(end), values.shape) for end in bounds)
    except (TypeError, ValueError):
        raise NetworkError(
            f"{name!r} is {parameter!r}: give numbers, and bounds as (low, high) in their shape"
        ) from None
    check(f"the size of {name!r}", values.size, Whole(1, MAX_ELEMENTS), NetworkError)
    weights = {}
    for (element, value), given in zip(_elements(name, values), zip(low.flat, high.flat)):
        check(element, value := float(value), "finite", NetworkError)
        ends = interval(given, repr(element))
        if not ends[0] <= value <= ends[1]:
            refuse_outside(f"parameter {element!r}", value, ends)
        kept = None if given == (None, None) else as_bounds(ends)
        weights[element] = {
            "weight": value,
            "trainable": bool(parameter.trainable),
            "tie": element,
            "bounds": kept,
        }
    return weights, values.shape


def _read_result(model: Model, result: Any, states: dict[str, np.ndarray]) -> None:
    frame, algebra = model.algebra.frame, model.algebra
    if frame:
        algebra.watch()
    variables = {
        name: value
        for name, value in (frame.f_locals if frame else {}).items()
        if isinstance(value, Signal | Vector) and not name.startswith("_")
    }
    algebra.frame = None
    taken = {source.detail for source in (*model.inputs, *model.states)} | {*model.parameters}
    if len(set(model.inputs)) < len(model.inputs) or not set(model.inputs).isdisjoint(model.states):
        raise NetworkError("two inputs or states have one name: rename one of them in inputs")
    if not isinstance(result, Mapping):
        result = _output_names(result, variables, taken)
    for name, signals in states.items():
        if name not in result:
            raise NetworkError(
                f"the function does not return the state {name!r}: return a dict with that key"
            )
        given = _returned(name, result[name])
        if given.ndim and given.shape != signals.shape:
            raise NetworkError(
                f"the state {name!r} has the shape {signals.shape}, but the function returns "
                f"{given.shape} for it: make its initial value match"
            )
        for signal, value in zip(signals.flat, np.broadcast_to(given, signals.shape).flat):
            model.states[signal.term.of].value = term_of(value)
    for key in (key for key in result if key not in states):
        for name, value in _elements(key, _returned(key, result[key])):
            model.outputs[name] = term = term_of(value)
            if name in taken and (term.factor, term.of.detail) != (1, name):
                raise NetworkError(f"the output {name!r} has an argument's name: rename one")
    if not model.outputs:
        model.outputs = {source.detail: Term(1.0, source) for source in model.states}
    if not model.outputs:
        raise NetworkError("the function returns no outputs: return a signal, a tuple or a dict")

    for output, term in model.outputs.items():
        if term.of.kind != "source":
            model.names.setdefault(algebra.whole(term), output)
    taken |= {*model.outputs}
    for variable, value in variables.items():
        for name, one in _elements(variable, _array(value)):
            if isinstance(one, Signal) and name not in taken and not one.term.of.bare:
                model.names.setdefault(algebra.whole(one.term), name)


def _returned(name: Any, value: Any) -> np.ndarray:
    array = _array(value)
    for one in array.flat:
        if not isinstance(one, Signal | Real | np.bool_):
            raise NetworkError(
                f"the function returns {one!r} in {name!r}: return signals or numbers, one by one "
                "or in a vector, and those in a tuple or a dict"
            )
    return array


def _output_names(result: Any, variables: dict[str, Any], taken: set[Any]) -> dict[str, Any]:
    """An output takes the name of the variable that holds it, or else y, or y1, y2 and so on."""
    several = isinstance(result, tuple)
    used = {str(name).partition("[")[0] for name in taken}
    named: dict[str, Any] = {}
    for k, value in enumerate(result if several else [result], 1):
        held = (name for name, one in variables.items() if one is value)
        if (name := next((name for name in held if name not in used), None)) is None:
            name = f"y{k}" if several else "y"
            while name in used or name in variables:
                name += "_out"
        named[name] = value
        used.add(name)
    return named
