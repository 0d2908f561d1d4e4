"""PCA that keeps its moments, so that it can take more rows or join another fit."""

import os
import threading
import weakref
from contextlib import suppress
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils import metadata_routing
from sklearn.utils._param_validation import Interval

from .._core.moments import Moments
from .._fit_incomplete import fitting_any
from .._plan.columns import LiveColumns
from .._plan.options import Options
from .._sources import checks
from .._sources.weights import no_weight
from . import features, formats
from .base import Estimator
from .seen import Seen, join, take
from .stateful import DROP

#: The attributes that wait for the eigensolve.
_RESULTS = (*formats.RESULTS, *formats.OPTIONAL, "steps_")
#: The parameters on which the results depend.
_SETTINGS = ("n_components", "center", "standardize", "ddof", "feature_weight", "missing")

#: Each model takes one batch at a time. The locks live here, since none can be copied or pickled.
_locks: dict[int, Any] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_locks.clear)


class IncrementalPCA(Estimator):
    """Exact PCA of rows that arrive in batches, or that were fitted in separate places.

    A drop-in for `sklearn.decomposition.IncrementalPCA`. It keeps the mean and the p x p scatter
    in float64, or the rows themselves while they are smaller, so batches of any size and order give
    the same answer. The eigensolve waits until a result is read.

    Parameters
    ----------
    n_components, device, feature_axes, standardize, center, whiten, whiten_eps, ddof
        As for `PCA`.
    feature_weight, progress, copy
        As for `PCA`.
    missing : "error" or "mean"
        With "mean", each gap counts as the mean of its column over all the batches.
    batch_size : int or None
        Recorded as `batch_size_` for scikit-learn's sake. It cannot change the result.

    Attributes
    ----------
    components_, explained_variance_, explained_variance_ratio_, singular_values_, loadings_
        As for `PCA`, and so are its other attributes.
    n_samples_seen_ : int
        The rows of positive weight so far.
    batch_size_ : int

    Examples
    --------
    >>> import gpupca
    >>> pca = gpupca.IncrementalPCA(1).partial_fit([[0, 0], [3, 4]]).partial_fit([[6, 8]])
    >>> pca.components_.round(6), pca.n_samples_seen_
    (array([[0.6, 0.8]]), 3)
    """

    __module__ = "gpupca"
    __metadata_request__partial_fit: ClassVar = {
        "check_input": metadata_routing.UNUSED,
        "sample_weight": False,
    }
    _parameter_constraints: ClassVar[dict[str, Any]] = Estimator._parameter_constraints | {
        "batch_size": [Interval(Integral, 1, None, closed="left"), None],
    }
    _stored_name = "IncrementalPCA"

    def __init__(
        self,
        n_components: int | float | str | None = None,
        *,
        batch_size: int | None = None,
        device: Any = "auto",
        feature_axes: Any = None,
        feature_weight: Any = None,
        missing: str = "error",
        standardize: bool | str = False,
        center: bool = True,
        whiten: bool | str = False,
        whiten_eps: float = 0.0,
        ddof: float = 1,
        progress: bool | str = "auto",
        copy: bool = True,
    ) -> None:
        self.n_components = n_components
        self.batch_size = batch_size
        self.device = device
        self.feature_axes = feature_axes
        self.feature_weight = feature_weight
        self.missing = missing
        self.standardize = standardize
        self.center = center
        self.whiten = whiten
        self.whiten_eps = whiten_eps
        self.ddof = ddof
        self.progress = progress
        self.copy = copy

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Forget earlier rows, and take those of `X`.

        If neither the rows nor their scatter fit in memory, X is solved as `PCA` would, and the
        model can take no more rows.

        Parameters
        ----------
        X : matrix or blocks of rows, of shape (n_samples, n_features)
        y : ignored
        sample_weight : array of shape (n_samples,), optional
            Integer weights equal repeated rows, and a row of weight 0 has no influence.

        Returns
        -------
        self

        Examples
        --------
        >>> import gpupca, numpy as np
        >>> gpupca.IncrementalPCA(2).fit(np.eye(4) for _ in range(5)).n_samples_seen_
        20
        """
        options, shaping = self._options(), self._shaping()
        source, weights, options = self._open_to_fit(X, sample_weight, shaping, options)
        options.check_shape(source.n_rows or np.inf, source.n_columns)
        columns = features.attributes(source)
        with self._batch_lock():
            try:
                seen = take(None, source, weights, options, warn=True)
            except MemoryError:
                if not source.rereadable:
                    raise
            else:
                if seen is None:
                    raise no_weight() if source.gaps is None else checks.no_values()
                options.check_shape(seen.moments.count, source.n_columns)
                seen.check(options)  # No later batch will mend what this refuses.
                return self._adopt(seen, columns)
            with fitting_any(source.counted(), weights, options, warn=False) as (fit, _):
                results = self._fit_attributes(fit) | self._stream_attributes(fit.moments)
                self._replace_state(results | columns | {"_seen": DROP})
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Return ``fit(X).transform(X)``.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`. X is read twice, so it cannot be a generator.

        Returns
        -------
        array of shape (n_samples, n_components)
            In the library and on the device of `X`.

        Examples
        --------
        >>> import gpupca
        >>> gpupca.IncrementalPCA(1).fit_transform([[0, 0], [6, 8]]).round(6)
        array([[-5.],
               [ 5.]])
        """
        self._refuse_one_shot(X)
        with self._batch_lock(), self._restored_on_failure():
            return self.fit(X, sample_weight=sample_weight).transform(X)

    def partial_fit(
        self, X: Any, y: Any = None, check_input: bool = True, sample_weight: Any = None
    ) -> Self:
        """Add a batch of any number of rows. One that is refused leaves the model as it was.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.
        check_input : ignored
            Input is always checked, since that costs nothing.

        Returns
        -------
        self

        Examples
        --------
        >>> import gpupca
        >>> gpupca.IncrementalPCA().partial_fit([[1]]).partial_fit([[3]]).explained_variance_
        array([2.])
        """
        options, shaping = self._options(), self._shaping()
        source, weights, options = self._open_to_fit(
            X, sample_weight, shaping, options, may_be_empty=True
        )
        with self._batch_lock():
            earlier, state = self._resumed(), self._raw_state()
            if earlier is not None:
                features.check_source(self, state, source)
            options.check_shape(np.inf, source.n_columns)
            if source.n_rows == 0 or (weights is not None and not weights.any()):
                return self
            # A model that has fallen back to the CPU has given its warning.
            warn = earlier is None or state["device_"] != "cpu"
            seen = take(earlier, source, weights, options, warn=warn)
            columns = features.attributes(source) if earlier is None else {}
            return self if seen is None else self._adopt(seen, columns)

    def merge(self, other: "IncrementalPCA") -> Self:
        """Add the rows that another model has seen.

        Parameters
        ----------
        other : IncrementalPCA
            Fitted on the same columns, with any parameters. It is not changed.

        Returns
        -------
        self

        Examples
        --------
        >>> import gpupca
        >>> a = gpupca.IncrementalPCA().fit([[0], [1]])
        >>> a.merge(gpupca.IncrementalPCA().fit([[2], [3], [4]])).explained_variance_
        array([2.5])
        """
        if not isinstance(other, IncrementalPCA):
            raise TypeError(
                f"Only an IncrementalPCA keeps what merge needs, not a {type(other).__name__}."
            )
        options, theirs, added = self._options(), other._raw_state(), other._resumed()
        if added is None:
            return self
        columns = features.attributes_in(theirs)
        with self._batch_lock():
            earlier = self._resumed()
            if earlier is not None:
                features.check_other_model(self._raw_state(), theirs)
            options.check_shape(np.inf, theirs["n_features_in_"])
            options = self._with_feature_weights(options, theirs)
            LiveColumns.of(added.moments, options)  # It refuses gaps that this model does not take.
            return self._adopt(join(earlier, added, options), columns if earlier is None else {})

    # The lazy solve

    def __sklearn_is_fitted__(self) -> bool:
        return "_seen" in self._raw_state() or "components_" in self._raw_state()

    def __getattr__(self, name: str) -> Any:
        state = self._raw_state()
        if "_seen" not in state or name not in _RESULTS:
            return object.__getattribute__(self, name)
        seen = state["_seen"]
        # These need no eigensolve, and no second row.
        if name == "scale_" and not (self.standardize and seen.moments.count > 1):
            return None
        if name == "mean_" and "_gpupca_record" not in state:
            return state.setdefault(name, seen.moments.observed_means() * self.center)
        results = self._state_with_results()
        return results[name] if name in results else object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        state = self._raw_state()
        if name in _SETTINGS and "_seen" in state and not _same(state.get(name), value):
            with self._batch_lock():
                self._replace_state({name: value} | dict.fromkeys(self._result_names(), DROP))
        elif name == "n_samples_seen_":
            self._replace_state({name: value, "_gpupca_assigned": True})
        else:
            super().__setattr__(name, value)

    @property
    def __dict__(self) -> dict[str, Any]:
        """Wrappers copy a model's results from `vars`, so looking there counts as reading them."""
        with suppress(ValueError, MemoryError):
            return self._state_with_results()
        return self._raw_state()

    @__dict__.setter
    def __dict__(self, state: dict[str, Any]) -> None:
        self._replace_state(dict.fromkeys(self._raw_state(), DROP) | state)

    def _state_with_results(self) -> dict[str, Any]:
        state = self._raw_state()
        if "_seen" in state and "_gpupca_record" not in state:
            seen, options = state["_seen"], self._with_feature_weights(self._options(), state)
            try:
                seen.check(options)
            except ValueError as error:
                raise NotFittedError(f"The batches so far cannot be solved. {error}") from None
            # No lock is held, so a fork cannot inherit one. Threads that race solve twice.
            for name, value in self._fit_attributes(seen.solve(options)).items():
                if value is not DROP:
                    state.setdefault(name, value)
        return state

    # State

    def _options(self) -> Options:
        if self.missing == "iterative":
            raise ValueError(
                "missing='iterative' reads all the rows in every round, and IncrementalPCA keeps "
                "only their moments. Use PCA, with a list of the batches, or missing='mean'."
            )
        return super()._options()

    def _batch_lock(self) -> Any:
        if id(self) not in _locks:
            weakref.finalize(self, _locks.pop, id(self), None)
        return _locks.setdefault(id(self), threading.RLock())

    def _resumed(self) -> Seen | None:
        """Return the rows seen so far, or refuse attributes that stand for rows which are gone."""
        state = self._raw_state()
        seen: Seen | None = state.get("_seen")
        claimed = state.get("n_samples_seen_", seen.moments.count if seen else 0)
        assigned = "_gpupca_assigned" in state or claimed != (seen.moments.count if seen else 0)
        if not assigned and (seen or "components_" not in state):
            return seen
        raise ValueError(
            "This model's attributes stand for rows that it does not hold, so no more can be added "
            "to them. They were assigned, or were fitted from data too large to keep. To carry a "
            "model on, use save and gpupca.load, or merge it into a new one; to start again, fit."
        )

    def _result_names(self) -> list[str]:
        scale = ["scale_"] if self._owns_scale(self._raw_state()) else []
        return [*(name for name in _RESULTS if name != "scale_"), *scale, "_gpupca_record"]

    def _adopt(self, seen: Seen, columns: dict[str, Any]) -> Self:
        outdated = dict.fromkeys(self._result_names(), DROP)
        current = self._stream_attributes(seen.moments) | {
            "_seen": seen,
            "device_": seen.device_name,
        }
        self._replace_state(outdated | current | columns)
        return self

    def _stream_attributes(self, moments: Moments) -> dict[str, Any]:
        columns = len(moments.anchor)
        return {
            "var_": moments.variances(),
            "n_samples_seen_": moments.count,
            "_gpupca_assigned": DROP,
            "n_features_in_": columns,
            "batch_size_": self.batch_size or 5 * columns,
        }


def _same(first: Any, second: Any) -> bool:
    return type(first) is type(second) and np.ndim(first) == 0 and bool(first == second)
