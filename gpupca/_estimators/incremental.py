"""PCA that keeps its moments, so that it can take more rows or join another fit."""

import os
import threading
import weakref
from contextlib import suppress
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils import metadata_routing
from sklearn.utils._param_validation import Interval

from .._solvers import stream
from .._solvers.fit import describe_job, solve
from .._solvers.problem import Request, no_weight
from .._solvers.stream import Seen
from .._sources import checks, open_source
from .._sources.progress import Progress
from .._sources.source import Source
from .formats import RESULTS
from .model import Model

#: The parameters on which the results depend.
_SETTINGS = ("n_components", "center", "standardize", "ddof")

#: Each model takes one batch at a time. The locks live here, since none can be copied or pickled.
_locks: dict[int, Any] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_locks.clear)


class IncrementalPCA(Model):
    """Exact PCA of rows that arrive in batches, or that were fitted in separate places.

    A drop-in for `sklearn.decomposition.IncrementalPCA`. It keeps the mean and the p x p scatter
    in float64, or the rows themselves while they are smaller, so batches of any size and order give
    the same answer. The eigensolve waits until a result is read.

    Parameters
    ----------
    n_components, device, standardize, center, whiten, ddof, progress, copy
        As for `PCA`.
    batch_size : int or None
        Recorded as `batch_size_` for scikit-learn's sake. It cannot change the result.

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
    _parameter_constraints: ClassVar[dict[str, Any]] = Model._parameter_constraints | {
        "batch_size": [Interval(Integral, 1, None, closed="left"), None],
    }
    _stored_name = "IncrementalPCA"

    def __init__(
        self,
        n_components: int | float | str | None = None,
        *,
        batch_size: int | None = None,
        device: Any = "auto",
        standardize: bool = False,
        center: bool = True,
        whiten: bool = False,
        ddof: float = 1,
        progress: bool | str = "auto",
        copy: bool = True,
    ) -> None:
        self.n_components = n_components
        self.batch_size = batch_size
        self.device = device
        self.standardize = standardize
        self.center = center
        self.whiten = whiten
        self.ddof = ddof
        self.progress = progress
        self.copy = copy

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Forget earlier rows, and take those of `X`.

        If neither the rows nor their scatter fit in memory, X is solved as `PCA` would, and the
        model can take no more rows.
        """
        request, source = self._request(), self._open_to_fit(X, sample_weight)
        request.check_shape(source.rows or np.inf, source.columns)
        with self._batch_lock(), Progress(self.progress) as source.progress:
            try:
                seen = stream.take(None, source, request, self._backend_to_fit)
            except MemoryError:
                if not source.rereadable:
                    raise
            else:
                if seen is None:
                    raise no_weight()
                request.check_shape(seen.moments.count, source.columns)
                seen.problem(request)  # No later batch will mend what this refuses.
                self._keep_seen(seen, self._feature_attributes(source))
                return self
            self._fit_without_keeping(source, request)
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Return ``fit(X).transform(X)``."""
        self._refuse_one_shot(X)
        with self._batch_lock(), self._restored_on_failure():
            return self.fit(X, sample_weight=sample_weight).transform(X)

    def partial_fit(
        self, X: Any, y: Any = None, check_input: bool = True, sample_weight: Any = None
    ) -> Self:
        """Add a batch of any number of rows. One that is refused leaves the model as it was.

        Input is checked whatever `check_input` says, since that costs nothing.
        """
        request, source = self._request(), self._weighed(open_source(X), sample_weight)
        checks.check_not_empty(None, source.columns)
        with self._batch_lock(), Progress(self.progress) as source.progress:
            earlier, state = self._resumed(), self._raw_state()
            if earlier is not None:
                self._check_features(state, source)
            request.check_shape(np.inf, source.columns)
            if source.rows == 0 or (source.weights is not None and not source.weights.any()):
                return self
            warn = earlier is None or state["device_"] != "cpu"
            seen = stream.take(earlier, source, request, partial(self._backend_to_fit, warn=warn))
            if seen is not None:
                self._keep_seen(seen, self._feature_attributes(source) if earlier is None else {})
        return self

    def merge(self, other: "IncrementalPCA") -> Self:
        """Add the rows that `other` has seen, and return this model. `other` is not changed.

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
        request, theirs, added = self._request(), other._raw_state(), other._resumed()
        if added is None:
            return self
        features = {key: theirs.get(key) for key in ("feature_names_in_", "_gpupca_labels")}
        with self._batch_lock():
            earlier = self._resumed()
            if earlier is not None:
                _check_same_features(self._raw_state(), theirs)
            request.check_shape(np.inf, theirs["n_features_in_"])
            seen = stream.join(earlier, added, request, partial(self._backend_to_fit, warn=False))
            self._keep_seen(seen, features if earlier is None else {})
        return self

    # The lazy solve

    def __sklearn_is_fitted__(self) -> bool:
        return "_seen" in self._raw_state() or "components_" in self._raw_state()

    def __getattr__(self, name: str) -> Any:
        state = self._raw_state()
        if "_seen" not in state or name not in RESULTS:
            return object.__getattribute__(self, name)
        seen = state["_seen"]
        # These need no eigensolve, and no second row.
        if name == "scale_" and not (self.standardize and seen.moments.count > 1):
            return None
        if name == "mean_" and "_gpupca_record" not in state:
            return state.setdefault(name, seen.moments.mean * self.center)
        results = self._state_with_results()
        return results[name] if name in results else object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        state = self._raw_state()
        if name in _SETTINGS and "_seen" in state and not _same(state.get(name), value):
            with self._batch_lock():
                self._replace_state({name: value} | dict.fromkeys(self._result_names(), self._DROP))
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
        self._replace_state(dict.fromkeys(self._raw_state(), self._DROP) | state)

    def _state_with_results(self) -> dict[str, Any]:
        state = self._raw_state()
        if "_seen" in state and "_gpupca_record" not in state:
            seen = state["_seen"]
            self._seen_problem(seen)
            # No lock is held, so a fork cannot inherit one. Threads that race solve twice.
            for name, value in self._fit_attributes(seen.solve(self._request())).items():
                state.setdefault(name, value)
        return state

    def _seen_problem(self, seen: Seen) -> Any:
        request = self._request()
        try:
            return seen.problem(request)
        except ValueError as error:
            raise NotFittedError(f"The batches so far cannot be solved. {error}") from None

    # State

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
        return [*(name for name in RESULTS if name != "scale_"), *scale, "_gpupca_record"]

    def _keep_seen(self, seen: Seen, features: dict[str, Any]) -> None:
        dropped = dict.fromkeys(self._result_names(), self._DROP)
        described = self._stream_attributes(seen.moments) | {"_seen": seen, "device_": seen.device}
        self._replace_state(dropped | described, features)

    def _fit_without_keeping(self, source: Source, request: Request) -> None:
        source.count_rows()
        job = describe_job(source, request)
        backend = self._backend_to_fit(source, job, warn=False)
        with backend.active():
            fit = solve(source, backend, request, job)
        attributes = (
            self._fit_attributes(fit) | self._stream_attributes(fit.moments) | {"_seen": self._DROP}
        )
        self._replace_state(attributes, self._feature_attributes(source))

    def _stream_attributes(self, moments: Any) -> dict[str, Any]:
        columns = len(moments.anchor)
        return {
            "var_": np.maximum(moments.squares, 0) / moments.weight,
            "n_samples_seen_": moments.count,
            "_gpupca_assigned": self._DROP,
            "n_features_in_": columns,
            "batch_size_": self.batch_size or 5 * columns,
        }


def _same(first: Any, second: Any) -> bool:
    return type(first) is type(second) and np.ndim(first) == 0 and bool(first == second)


def _check_same_features(own: dict[str, Any], theirs: dict[str, Any]) -> None:
    widths = own["n_features_in_"], theirs["n_features_in_"]
    names = own.get("feature_names_in_"), theirs.get("feature_names_in_")
    unnamed = names[0] is None or names[1] is None
    if widths[0] != widths[1] or not (unnamed or np.array_equal(*names)):  # type: ignore[arg-type]
        raise ValueError(
            f"The models have different features ({widths[0]} here and {widths[1]} there). Give "
            "both the same columns, in order."
        )
    checks.check_labels(own.get("_gpupca_labels"), theirs.get("_gpupca_labels"), "The other model")
