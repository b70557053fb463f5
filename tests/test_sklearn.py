import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits, load_iris, load_wine, make_friedman1
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import flowgraph as fg
from flowgraph.optimizers import Adam
from flowgraph.sklearn import NetworkClassifier, NetworkRegressor

X, Y = load_iris(return_X_y=True)


@pytest.mark.filterwarnings("ignore:Skipping check (check_array_api|.*decision_function)")
@pytest.mark.parametrize("estimator", [NetworkClassifier, NetworkRegressor])
def test_scikit_learns_own_checks(estimator):
    results = check_estimator(estimator())
    assert sum(result["status"] == "passed" for result in results) > 45


def test_the_defaults_learn_unscaled_data():
    x, x_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
    assert NetworkClassifier().fit(x, y).score(x_test, y_test) > 0.97
    x, y = make_friedman1(600, random_state=0)
    x, x_test, y, y_test = train_test_split(1e4 * x + 1e6, 1e-3 * y, random_state=0)
    assert NetworkRegressor().fit(x, y).score(x_test, y_test) > 0.97
    xor = [[0, 0], [0, 1], [1, 0], [1, 1]]
    assert NetworkClassifier().fit(xor, list("abba")).score(xor, list("abba")) == 1


def test_grid_search_over_networks_in_a_pipeline():
    networks = [fg.layered([4, 3]), fg.topologies.fully_connected(4, 2, 3)]
    before = [net.weights for net in networks]
    grid = [{"networkclassifier__network": networks}, {"networkclassifier__hidden": [(), (4, 4)]}]
    pipeline = make_pipeline(StandardScaler(), NetworkClassifier())
    search = GridSearchCV(pipeline, grid, cv=3, error_score="raise").fit(X, Y)
    assert search.cv_results_["mean_test_score"].min() > 0.9
    for net, weights in zip(networks, before):
        assert_array_equal(net.weights, weights)


def test_the_trained_network_takes_raw_columns_by_name(tmp_path):
    pytest.importorskip("pandas")
    table = load_iris(as_frame=True).data
    x, y = table.iloc[:, :3], table.iloc[:, 3]
    model = NetworkRegressor(4).fit(x, y)
    assert model.network_.inputs == list(x.columns)
    fg.save(model.network_, tmp_path / "net.json")
    net, backwards = fg.load(tmp_path / "net.json"), x.iloc[:, ::-1]
    assert_allclose(fg.forward(net, backwards).outputs.ravel(), model.predict(x))
    again = NetworkRegressor(network=net, epochs=0).fit(backwards, y)
    assert_allclose(again.predict(backwards), model.predict(x))
    clashing = x.set_axis(["h1", "x1", "o1"], axis=1)
    assert NetworkRegressor(4).fit(clashing, y).network_.inputs == ["x1", "x2", "x3"]


@pytest.mark.parametrize("output", ["identity", "logistic"])
def test_probabilities_are_those_of_the_trained_cost(output):
    y = Y == 1
    model = NetworkClassifier(network=fg.layered([4, 4, 1], output=output)).fit(X, y)
    cost = fg.gradient(model.network_, X, y, cost="logistic").cost
    assert_allclose(-np.log(model.predict_proba(X)[np.arange(len(y)), y * 1]).sum(), cost)
    assert NetworkClassifier(network=fg.layered([4, 4, 2])).fit(X, y).score(X, y) > 0.9


def test_networks_with_loops():
    x = np.random.default_rng(0).normal(size=(200, 1))
    y = np.append(0, x[:-1])
    assert (
        NetworkRegressor(network=fg.topologies.fully_recurrent(1, 3, 1)).fit(x, y).score(x, y)
        > 0.99
    )
    settling = fg.topologies.fully_recurrent(4, 3, 3, delay=0)
    assert NetworkClassifier(network=settling).fit(X, Y).score(X, Y) > 0.9


def test_the_options_of_train_are_passed_on():
    model = NetworkClassifier(8, optimizer=Adam(0.02), batch_size=16, epochs=30).fit(X, Y)
    assert model.history_.epochs == 30 and model.score(X, Y) > 0.9
    assert NetworkClassifier(8, decay=1e4).fit(X, Y).predict_proba(X).max() < 0.4


@pytest.mark.parametrize(
    "options, message",
    [
        ({"hidden": (4, 0)}, r"hidden=\(4, 0\)"),
        ({"hidden": fg.layered([4, 3])}, "pass a Network as network="),
        ({"network": fg.layered([4, 2])}, "4 inputs and 2 outputs, but the data needs 4 and 3"),
        ({"decay": 1.0, "batch_size": 8}, "decay is for the default optimizer"),
        ({"decay": -1}, "decay=-1"),
    ],
)
def test_bad_parameters(options, message):
    with pytest.raises(ValueError, match=message):
        NetworkClassifier(**options).fit(X, Y)


def test_the_trained_network_bears_the_names_of_columns_and_classes():
    iris = load_iris(as_frame=True)
    x, y = iris.data.set_axis(["x0", "x1", "x2", "x3"], axis=1), iris.target_names[iris.target]
    model = NetworkClassifier(4).fit(x, y)
    net = model.network_
    assert (net.inputs, net.outputs) == (list(x), ["setosa", "versicolor", "virginica"])
    assert net.sum_of("setosa") == ("setosa", "sum")
    assert_array_equal(fg.forward(net, x.iloc[:, ::-1])["setosa"] > 2, model.predict(x) == "setosa")
    net = NetworkClassifier(4).fit(x[50:], y[50:]).network_
    assert net.outputs == ["virginica"]
    net = NetworkClassifier(4).fit(x, np.where(Y, "x1", "other")).network_
    assert (net.inputs, net.outputs) == (list(x), ["o1"])
    net = NetworkRegressor(4).fit(x[["x0", "x1"]], x["x3"]).network_
    assert net.outputs == ["x3"]
    with pytest.raises(ValueError, match="lacks 'x0' and has the extra 'x2'"):
        NetworkRegressor(network=net).fit(x[["x1", "x2"]], x["x3"])


def test_a_small_noisy_table_is_fitted_no_worse_than_by_a_line():
    x, y = np.hsplit(load_wine().data, [12])
    for seed in range(16):
        rows, rest = np.split(np.random.default_rng(seed).permutation(len(y)), [120])
        linear, ours = (
            model.fit(x[rows], y[rows]).score(x[rest], y[rest])
            for model in (LinearRegression(), NetworkRegressor(random_state=seed))
        )
        assert ours > linear - 0.03, seed


def test_weights_for_rows_and_for_classes():
    x, y = np.zeros((4, 1)), np.array([0, 0, 0, 1])

    def share(model, **options):
        return model.fit(x, y, **options).predict_proba(x)[0, 1]

    assert share(NetworkClassifier(2), sample_weight=[1, 1, 0, 6]) == pytest.approx(0.75, abs=1e-3)
    assert share(NetworkClassifier(2, class_weight={1: 9})) == pytest.approx(0.75, abs=1e-3)
    assert share(NetworkClassifier(2, class_weight="balanced")) == pytest.approx(0.5, abs=1e-3)
    assert NetworkRegressor(2).fit(x, y, [1, 1, 0, 6]).predict(x) == pytest.approx(0.75)


def test_several_labels_to_a_row():
    y = np.column_stack([X[:, 0] > 5.8, X[:, 2] > 3, X[:, 1] > 3])
    assert NetworkClassifier(8).fit(X, y).score(X, y) > 0.9


def test_data_that_comes_in_pieces():
    rng, classifier, regressor = np.random.default_rng(0), NetworkClassifier(), NetworkRegressor()
    for rows in rng.integers(len(X), size=(150, 60)):
        classifier.partial_fit(1000 * X[rows], Y[rows], classes=[0, 1, 2])
        regressor.partial_fit(1000 * X[rows, :3], X[rows, 3])
    assert classifier.score(1000 * X, Y) > 0.9 and regressor.score(1000 * X[:, :3], X[:, 3]) > 0.9


def test_grid_search_over_an_optimizers_settings():
    model = NetworkClassifier(4, optimizer=fg.optimizers.Robust(Adam()), epochs=200)
    search = GridSearchCV(model, {"optimizer__optimizer__step": [1e-9, 0.03]}, cv=2).fit(X, Y)
    assert search.best_estimator_.optimizer.optimizer == Adam(0.03)
    with pytest.raises(ValueError, match="optimizer__stpe"):
        model.set_params(optimizer__stpe=1)
