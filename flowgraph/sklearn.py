"""scikit-learn estimators, which train a network with `train` and expose it as `network_`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import networkx as nx
import numpy as np
import scipy.special
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from flowgraph.data.columns import labels, order
from flowgraph.history import uninterrupted
from flowgraph.network import Network, require_network
from flowgraph.nonlinearities import Nonlinearity
from flowgraph.optimizers import Automatic, Optimizer
from flowgraph.penalties import Penalty
from flowgraph.program import Program, forward
from flowgraph.running.costs import scored_nodes
from flowgraph.running.snapshot import Snapshot
from flowgraph.topologies import layered
from flowgraph.training.loop import train

__all__ = ["NetworkClassifier", "NetworkRegressor"]

_TABLE: dict[str, Any] = {"accept_sparse": "csr", "dtype": np.float64}


class _NetworkEstimator(BaseEstimator):
    def __init__(
        self,
        hidden: int | Sequence[int] = 64,
        function: str | Nonlinearity | None = None,
        *,
        network: Network | None = None,
        decay: float | None = None,
        optimizer: Optimizer | None = None,
        penalty: Penalty | None = None,
        epochs: int | None = 200,
        batch_size: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.hidden, self.function, self.network = hidden, function, network
        self.decay, self.optimizer, self.penalty = decay, optimizer, penalty
        self.epochs, self.batch_size, self.random_state = epochs, batch_size, random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "network_")

    def _train(
        self, x: Any, d: np.ndarray, names: Any, cost: str, function: str, decay: float | None
    ) -> None:
        """`names` are those of d's columns. `function` and `decay` are the parameters' defaults."""
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        if self.network is None:
            net = self._named(self._layers(d.shape[1], self.function or function, seed), names)
        else:
            net = self._copy(d.shape[1])
        history = train(
            net,
            self._arranged(x, net),
            d,
            cost=cost,
            optimizer=self._optimizer(decay),
            penalty=self.penalty,
            epochs=self.epochs,
            batch_size=self.batch_size,
            seed=seed,
            progress=False,
        )
        self.network_, self.history_ = net, uninterrupted(history)

    def _optimizer(self, decay: float | None) -> Optimizer | None:
        if self.optimizer is None and self.penalty is None and self.batch_size is None:
            return Automatic(decay if self.decay is None else self.decay)
        if self.decay is not None:
            raise ValueError(
                "decay is for the default optimizer: with optimizer, penalty or batch_size, leave "
                "it out and use penalty=penalties.Exponential(...)"
            )
        return self.optimizer

    def _layers(self, outputs: int, function: str | Nonlinearity, seed: int) -> Network:
        hidden: Any = self.hidden if np.iterable(self.hidden) else [self.hidden]
        if not all(isinstance(size, int | np.integer) and size > 0 for size in hidden):
            raise ValueError(
                f"hidden={self.hidden!r}: give the sizes of the hidden layers, such as (16, 8), "
                "or pass a Network as network="
            )
        return layered([self.n_features_in_, *hidden, outputs], function, seed=seed)

    def _named(self, net: Network, targets: Any) -> Network:
        """With a frame's names for the inputs and the outputs, as far as they stay distinct."""
        inputs = dict(zip(net.inputs, map(str, getattr(self, "feature_names_in_", ()))))
        outputs: dict[Any, Any] = dict(zip(net.outputs, map(str, targets if inputs else ())))
        outputs |= {net.sum_of(unit): (name, "sum") for unit, name in outputs.items()}
        for names in inputs | outputs, inputs:
            if names and len({names.get(node, node) for node in net}) == len(net):
                return nx.relabel_nodes(net, names)
        return net

    def _copy(self, outputs: int) -> Network:
        net: Any = self.network
        require_network(net)
        if (len(net.inputs), len(net.outputs)) != (self.n_features_in_, outputs):
            raise ValueError(
                f"the network has {len(net.inputs)} inputs and {len(net.outputs)} outputs, but "
                f"the data needs {self.n_features_in_} and {outputs}"
            )
        return net.copy()

    def _arranged(self, x: Any, net: Network) -> Any:
        """As everywhere, columns that bear the inputs' names go by name."""
        given = [] if self.network is None else list(getattr(self, "feature_names_in_", ()))
        places = order(given, net.inputs, "x")
        return x if places is None else x[:, places]

    def _inputs(self, X: ArrayLike) -> Any:
        check_is_fitted(self)
        return self._arranged(validate_data(self, X, reset=False, **_TABLE), self.network_)


class NetworkClassifier(ClassifierMixin, _NetworkEstimator):
    """A network trained on the cross-entropy. The features need no scaling.

    Parameters
    ----------
    hidden : int or sequence of int
        The sizes of the hidden layers.
    function : str or Nonlinearity, optional
        That of the hidden units, by default "relu".
    network : Network, optional
        Any network, in place of `hidden` and `function`. A copy of it is trained. It needs an
        output for each class, or just one for two classes. If it has delays, the rows of X are
        the steps of one sequence.
    decay : float, optional
        λ in the penalty λ·Σw², on the weights that normalised data would have. The default is 1,
        or n/100 for under 100 rows. Lower it for data without noise.
    optimizer, penalty, batch_size : optional
        As for `train`, in place of `decay`.
    epochs : int
        The most epochs.
    random_state : int, RandomState or None
        For the first weights and for training.

    Attributes
    ----------
    network_ : Network
        The trained network, which takes raw features. Unless you gave it other output units, its
        outputs are logits. Fitted on a data frame, its inputs bear the names of the columns, and
        its outputs those of the classes.
    history_ : History
    classes_ : ndarray

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> NetworkClassifier(8).fit(X, y).score(X, y) > 0.95
    True
    """

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Train a new network on features X and labels y."""
        x, given = validate_data(self, X, y, **_TABLE)
        check_classification_targets(given)
        classes, numbers = np.unique(given, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(f"y has only one class, {classes[0]}: give examples of another")
        d = numbers[:, None] == np.arange(len(classes))
        if len(classes) == 2 and len(getattr(self.network, "outputs", ())) != 2:
            d = d[:, 1:]
        names = classes[-d.shape[1] :]
        self._train(x, d, names, _cross_entropy(len(names)), "relu", min(1.0, len(d) / 100))
        self.classes_ = classes
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """The probability of each of `classes_`, for each row of X."""
        x, snapshot = self._inputs(X), Snapshot.of(self.network_)
        wiring, signals = snapshot.wiring, Program(snapshot).forward(x)
        nodes = scored_nodes(wiring, _cross_entropy(len(wiring.outputs)))
        logits = signals.outputs
        if list(nodes) != wiring.outputs:
            logits = np.column_stack([signals[wiring.nodes[node]] for node in nodes])
        if len(nodes) == 1:
            return scipy.special.expit(logits * [-1, 1])
        return scipy.special.softmax(logits, axis=1)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The most probable class for each row of X."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]


def _cross_entropy(outputs: int) -> str:
    return "logistic" if outputs == 1 else "softmax"


class NetworkRegressor(RegressorMixin, _NetworkEstimator):
    """A network trained on the squared error. Neither features nor targets need scaling.

    The parameters, `network_` and `history_` are those of `NetworkClassifier`. But by default
    the hidden units are "tanh", and `decay` is chosen on held-out rows. A network of your own
    needs an output for each column of y.

    Examples
    --------
    >>> X = np.linspace(0, 600, 200)[:, None]
    >>> y = 1000 * np.sin(X[:, 0] / 100)
    >>> NetworkRegressor(8).fit(X, y).score(X, y) > 0.99
    True
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Train a new network on features X, and targets y in one column or several."""
        x, d = validate_data(self, X, y, multi_output=True, y_numeric=True, **_TABLE)
        names = labels(y) or [getattr(y, "name", None)]
        names = names if all(isinstance(name, str) for name in names) else []
        self._train(x, d.reshape(d.shape[0], -1), names, "quadratic", "tanh", None)
        self._target_shape = d.shape[1:]
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The network's outputs, arranged like the y that it was trained on."""
        x = self._inputs(X)
        return forward(self.network_, x).outputs.reshape(-1, *self._target_shape)
