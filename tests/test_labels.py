"""Columns and rows are never paired by position when their labels say otherwise."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import build

import flowgraph as fg

RNG = np.random.default_rng(0)
X, D, MASK = RNG.normal(size=(6, 2)), RNG.normal(size=(6, 2)), RNG.uniform(size=(6, 2))


@pytest.fixture(params=["pandas", "polars", "lazy", "pyarrow", "xarray", "dataset", "dask"])
def table(request):
    """Makes a table of one library from a pandas frame."""
    library = {"lazy": "polars", "dataset": "xarray", "dask": "dask.dataframe"}
    module = pytest.importorskip(library.get(request.param, request.param))
    return {
        "pandas": lambda frame: frame,
        "polars": lambda frame: module.DataFrame(frame.to_dict("list")),
        "lazy": lambda frame: module.LazyFrame(frame.to_dict("list")),
        "pyarrow": lambda frame: module.table(frame.to_dict("list")),
        "xarray": lambda frame: module.DataArray(frame),
        "dataset": lambda frame: frame.to_xarray(),
        "dask": lambda frame: module.from_pandas(frame, npartitions=2, sort=False),
    }[request.param]


def frame(array, *names):
    return pd.DataFrame(array, columns=list(names))


def backwards(array, *names):
    return frame(array, *names).iloc[:, ::-1]


def same(net, given, plain):
    a, b = (fg.gradient(net, *data[:2], mask=[*data, None][2]) for data in (given, plain))
    assert_allclose([a.cost, *a.vector], [b.cost, *b.vector])


def test_every_library_goes_by_name(table):
    net = fg.layered([["age", "height"], 3, ["p", "q"]])
    x, d = table(backwards(X, " Age", "HEIGHT ")), table(backwards(D, "p", "q"))
    same(net, (x, d, table(backwards(MASK, "P", "Q"))), (X, D, MASK))
    same(net, (x, backwards(D, "p", "q")), (X, D))
    same(net, (X, d), (X, D))
    assert_allclose(fg.forward(net, x).outputs, fg.forward(net, X).outputs)


def test_other_labels_go_by_position_but_agree_among_themselves(table):
    x, d, mask = frame(X, "b", "a"), frame(D, "q", "p"), backwards(MASK, "q", "p")
    same(fg.layered([2, 2]), [*map(table, (x, d, mask))], (X, D, MASK))


def test_the_frames_of_a_list_follow_the_first(table):
    net = fg.topologies.fully_recurrent(2, 2, 2)
    for cut in 6, 4:
        x, d = (
            [table(frame(a, *n)), table(backwards(a[:cut], *n))] for a, n in [(X, "ab"), (D, "pq")]
        )
        same(net, (x, d), ([X, X[:cut]], [D, D[:cut]]))


def test_numbers_name_columns_too():
    net = fg.layered([[2020, 2021], 1])
    for x in backwards(X, 2020, 2021), backwards(X, "2020", "2021"), pd.DataFrame(X):
        assert_array_equal(fg.forward(net, x).outputs, fg.forward(net, X).outputs)
    one = backwards(X, 2020, 2021).iloc[0]
    assert_array_equal(fg.forward(net, one).outputs, fg.forward(net, X[0]).outputs)
    with pytest.raises(ValueError, match="lacks 2020 and has the extra 2022"):
        fg.forward(net, frame(X, 2021, 2022))
    with pytest.raises(ValueError, match="may be no names at all"):
        fg.forward(fg.layered([[1, 0], 1]), pd.DataFrame(X))


def test_names_that_differ_in_case_alone_stay_apart():
    net = fg.layered([["t", "T"], 1])
    assert_array_equal(fg.forward(net, backwards(X, "t", "T")).outputs, fg.forward(net, X).outputs)


def test_the_index_of_a_column_names_no_port():
    net, index = build([1], [2], (1, 2, 3.0)), [2, 1, 0, 5, 4, 3]
    same(net, [pd.Series(a[:, 0], index) for a in (X, D, MASK)], (X[:, 0], D[:, 0], MASK[:, 0]))


def test_rows_in_another_order_are_refused():
    net, data = fg.layered([1, 1]), frame(X, "a", "y")
    x, ordered = data.sort_values("a")[["a"]], data.sort_values("a").y
    for call in fg.gradient, fg.train:
        with pytest.raises(ValueError, match="indexes of x and d disagree: row 0"):
            call(net, x, data.y)
        with pytest.raises(ValueError, match="indexes of d and mask"):
            call(net, x.to_numpy(), ordered, mask=data.a > 0)
    with pytest.raises(ValueError, match="indexes of x and d"):
        fg.train(net, x, ordered, validation=(x, data.y))
    with pytest.raises(ValueError, match=r"indexes of x\[1\] and d\[1\]"):
        fg.gradient(fg.topologies.fully_recurrent(1, 1, 1), [x, x], [ordered, data.y])
    dated = ordered.set_axis(pd.date_range("2020", periods=6))
    for d in ordered, dated:
        same(net, (x, d), (x.to_numpy(), ordered.to_numpy()))


def test_rows_are_checked_in_dask_and_xarray_too():
    dd, xr = pytest.importorskip("dask.dataframe"), pytest.importorskip("xarray")
    net, x, d = fg.layered([2, 1]), frame(X, "a", "b"), pd.Series(D[:, 0])
    for convert in xr.DataArray, lambda a: dd.from_pandas(a, npartitions=2, sort=False):
        for wrong in d[::-1], convert(d[::-1]):
            with pytest.raises(ValueError, match="indexes of x and d"):
                fg.gradient(net, convert(x), wrong)
        same(net, (convert(x), d), (X, D[:, 0]))
        same(net, (convert(x), convert(d)), (X, D[:, 0]))
    same(net, (xr.DataArray(x).chunk(3), np.ma.masked_less(d, 0)), (X, d, d >= 0))


def test_an_xarray_goes_by_its_dimensions():
    xr = pytest.importorskip("xarray")
    net = fg.topologies.fully_recurrent(["a", "b"], 2, 1)
    x, d = RNG.normal(size=(2, 2, 2)), RNG.normal(size=(2, 2))
    labelled = xr.DataArray(x, {"sensor": ["a", "b"]}, ("trial", "time", "sensor"))
    given = labelled.isel(sensor=[1, 0]).transpose("sensor", ...)
    same(net, (given, xr.DataArray(d.T, dims=("time", "trial"))), (x, d))


@pytest.mark.parametrize("length", [3, 2])
def test_lists_of_masked_arrays(length):
    net = fg.topologies.fully_recurrent(1, 2, 1)
    x, d = (
        [np.ones(3), np.ones(length)],
        [np.array([1, -999, 2.0]), np.array([-999, 1, 0])[:length]],
    )
    masked = [np.ma.masked_equal(part, -999) for part in d]
    same(net, (x, masked), (x, d, [part > -999 for part in d]))
    with pytest.raises(ValueError, match="x has masked entries"):
        fg.forward(net, masked)


@pytest.mark.parametrize(("inputs", "outputs"), [(["u", "v"], ["y"]), (2, ["y"]), (["u", "v"], 1)])
def test_an_open_narx_takes_its_measured_outputs_by_their_names(inputs, outputs):
    net, x = fg.recurrent.narx(inputs, 4, outputs, 1, 1, closed=False), np.c_[X, D[:, 0]]
    for columns in "uvy", "yuv":
        given = frame(x, *"uvy")[list(columns)]
        assert_array_equal(fg.forward(net, given).outputs, fg.forward(net, x).outputs)


def test_a_validation_set_follows_the_training_set():
    x, d = frame(X, "a", "b"), frame(D, "p", "q")
    held = (X, D), (backwards(X, "a", "b"), backwards(D, "p", "q"))
    nets = [fg.layered([2, 2]) for _ in held]
    a, b = (fg.train(n, x, d, validation=v, epochs=3) for n, v in zip(nets, held))
    assert_allclose(a.validation, b.validation)


def test_one_level_of_the_columns_may_hold_the_names():
    net = fg.layered([["age", "height"], 1])
    pivoted = pd.DataFrame({("mean", "Height"): X[:, 1], ("mean", "age"): X[:, 0]})
    assert_array_equal(fg.forward(net, pivoted).outputs, fg.forward(net, X).outputs)
    with pytest.raises(ValueError, match="lacks 'height'"):
        fg.forward(net, pivoted.rename(columns={"Height": "mass"}))
