"""Lanes across time: long sequences through networks without feedback."""

import math

import networkx as nx
import numpy as np
import oracle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import signal

import flowgraph as fg
from flowgraph.engine import execute, segments
from flowgraph.engine.own_code import lines
from flowgraph.errors import NumericalError
from flowgraph.testing import networks


def results(net, x, d, **options):
    run, g = fg.forward(net, x, state=options.get("state")), fg.gradient(net, x, d, **options)
    signals = [part for node in net for part in run[node]]
    return np.concatenate([*run.outputs, run.state, *signals, g.cost, g.vector, g.state], None)


@settings(max_examples=settings().max_examples // 4)
@given(
    networks(loops=False).filter(lambda net: net.sequential and nx.is_directed_acyclic_graph(net)),
    st.lists(st.sampled_from([1, 3, 40, 257, 1300]), max_size=2),
    st.booleans(),
)
def test_segments_give_what_whole_sequences_do(net, lengths, resumed):
    rng, lengths = np.random.default_rng(0), [*lengths, 700]
    sides = net.inputs, net.outputs, net.outputs
    x, d, mask = ([rng.random((n, len(nodes))) for n in lengths] for nodes in sides)
    options = {"mask": mask, "state": fg.forward(net, x).state if resumed else None}
    cut = results(net, x, d, **options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(execute, "REPAYING_STEPS", 0)
        patch.setattr(execute, "_is_filter", lambda *_: True)
        run = fg.forward(net, x, state=options["state"])
        patch.undo()
        patch.setattr(segments, "FEWEST_STEPS", math.inf)
        assert_allclose(cut, whole := results(net, x, d, **options), rtol=1e-10, atol=1e-11)
    along_lines = np.concatenate([*run.outputs, run.state], None)
    assert_allclose(along_lines, whole[: len(along_lines)], rtol=1e-10, atol=1e-11)


@pytest.mark.parametrize(("taps", "dtype"), [(5, "float32"), (530, "float64")])
def test_a_long_filter_matches_scipy(taps, dtype, monkeypatch):
    made, code = [], lines.code
    monkeypatch.setattr(lines, "code", lambda *given: made.append(given) or code(*given))
    b, x = signal.firwin(taps, 0.2), np.random.default_rng(0).normal(size=260_001)
    program = fg.compile(fg.filters.direct_form(b), dtype)
    head = program.forward(x[:-9])
    tail = program.forward(x[-9:], state=head.state)
    y = np.concatenate([head.outputs, tail.outputs])[:, 0]
    assert_allclose(y, signal.lfilter(b, 1, x), atol=100 * np.finfo(dtype).eps)
    assert len(made) == 1
    x[150_000] = np.nan
    with pytest.raises(ValueError, match="x holds nan at sequence 0, step 150000"):
        program.forward(x)


def test_a_slope_that_fails_only_in_a_lead_does_no_harm():
    net = oracle.build(
        "x", "y", ("x", "old", "z"), ("old", "s", 2), ("x", "s", -1), ("s", "y", "log")
    )
    x, state = np.ones((900, 1)), [[1.0]]
    x[0] = 1.5  # every segment starts from the state, but only the first should
    x[1:] = 2.5
    cut = fg.gradient(net, x, x, state=state)
    assert_allclose(cut.vector, fg.gradient(net, x, x, state=state, inputs=True).vector)
    x[600] = 6
    with pytest.raises(NumericalError, match="step 600"):
        fg.gradient(net, x, x, state=state)
