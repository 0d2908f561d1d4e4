"""What a fitted PCA can do, shared by the estimators."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import takewhile
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from array_api_compat import array_namespace
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import metadata_routing
from sklearn.utils._param_validation import (
    Interval,
    RealNotInt,
    StrOptions,
    validate_parameter_constraints,
)
from sklearn.utils.validation import check_is_fitted, validate_data

from .._backends import cuda, interchange
from .._backends.choice import device_name, parse_device
from .._backends.cpu import CpuBackend
from .._backends.eager import uncompiled
from .._backends.portable import Backend, Rates
from .._core.arrays import Array, Host
from .._core.projection import Projection
from .._solvers.fit import Fit
from .._solvers.plan import SMALL_JOB, Job, expected_seconds
from .._solvers.problem import Request
from .._sources import checks, is_one_shot, open_source, outputs
from .._sources.arrays import real_array
from .._sources.progress import Progress
from .._sources.source import Prepare, Source
from . import archive, edits, formats, storage

#: An instance's own dict, whatever a subclass makes of `__dict__`.
_DICT = vars(next(kind for kind in BaseEstimator.__mro__ if "__dict__" in vars(kind)))["__dict__"]
#: What every method needs; then whitening; then the likelihood.
_NEEDED = ("components_", "mean_", "explained_variance_", "noise_variance_")


class _Loadings:
    """Each feature's covariance with each unit-variance score: (n_features, n_components).

    Unlike a property, it gives way to an attribute that a subclass assigns.
    """

    def __get__(self, model: "Model | None", owner: type) -> Any:
        if model is None:
            return self
        projection = model._projection(model._state_with_results(), variances=True)
        return projection.axes.T * np.sqrt(np.asarray(projection.variances))


class Model(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """The methods of a fitted PCA. Each reads the public attributes when it is called."""

    # Weights meant for a later step of a pipeline pass by, as they do scikit-learn's PCA.
    __metadata_request__fit: ClassVar = {"sample_weight": False}
    __metadata_request__transform: ClassVar = {"out": metadata_routing.UNUSED}
    #: The class's name in a stored model.
    _stored_name: ClassVar[str]
    #: Stands for an attribute that `_replace_state` is to remove.
    _DROP: ClassVar[object] = object()
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "n_components": [
            Interval(Integral, 0, None, closed="left"),
            Interval(RealNotInt, 0, 1, closed="neither"),
            StrOptions({"mle"}),
            None,
        ],
        "device": "no_validation",
        "standardize": ["boolean"],
        "center": ["boolean"],
        "whiten": ["boolean"],
        "ddof": [Interval(Real, 0, None, closed="left")],
        "progress": ["boolean", StrOptions({"auto"})],
        "copy": ["boolean"],
    }

    n_components: int | float | str | None
    device: Any
    standardize: bool
    center: bool
    whiten: bool
    ddof: float
    progress: bool | str
    components_: Host
    explained_variance_: Host
    explained_variance_ratio_: Host
    singular_values_: Host
    noise_variance_: float
    mean_: Host
    scale_: Host | None
    n_components_: int
    n_samples_: int
    n_features_in_: int
    solver_: str
    device_: str

    loadings_ = _Loadings()

    @uncompiled
    def transform(self, X: Any, *, out: Any = None) -> Any:
        """Project rows on the components.

        Parameters
        ----------
        X : matrix or blocks of rows, of shape (n_samples, n_features)
        out : array, memory map, h5py or Zarr array of shape (n_samples, n_components), optional
            Where to write the scores, a block at a time.

        Returns
        -------
        array of shape (n_samples, n_components)
            `out`, or else an array in the library and on the device of `X`.

        Examples
        --------
        >>> import gpupca
        >>> gpupca.PCA(1).fit([[0, 0], [6, 8]]).transform([[9, 12]]).round(6)
        array([[10.]])
        """
        model, source = self._open_fitted(X, variances=self.whiten)
        if out is not None:
            self._check_out(out, X, source, len(model.axes))
        return self._framed(self._map(source, model.scores, model.axes.shape[:1], out))

    @uncompiled
    def inverse_transform(self, X: Any) -> Any:
        """Map scores of shape (n_samples, n_components) back to rows in the original units.

        Examples
        --------
        >>> import gpupca
        >>> gpupca.PCA(1).fit([[0, 0], [6, 8]]).inverse_transform([[10]]).round(6)
        array([[ 9., 12.]])
        """
        model, source = (
            self._projection(self._state_with_results(), variances=self.whiten),
            open_source(X),
        )
        if source.columns != len(model.axes):
            raise ValueError(
                f"X has {source.columns} columns, and the model has {len(model.axes)} components. "
                "Pass scores, as transform returns them."
            )
        return self._map(source, model.reconstructions, model.axes.shape[1:])

    @uncompiled
    def reconstruction_error(self, X: Any) -> Any:
        """Return each row's sum of squared residuals, in standardized units when standardizing.

        Examples
        --------
        >>> import gpupca
        >>> gpupca.PCA(1).fit([[0, 0], [2, 0]]).reconstruction_error([[5, 3]])
        array([9.])
        """
        model, source = self._open_fitted(X)
        return self._map(source, model.squared_errors, ())

    @uncompiled
    def score_samples(self, X: Any) -> Any:
        """Return each row's log-likelihood under probabilistic PCA (Tipping and Bishop, 1999).

        When standardizing, it is that of the standardized row.

        Examples
        --------
        >>> import gpupca
        >>> gpupca.PCA().fit([[-1], [0], [1]]).score_samples([[0], [1]]).round(3)
        array([-0.919, -1.419])
        """
        model, source = self._open_fitted(X, noise=True)
        return self._map(source, model.log_likelihoods, ())

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean of `score_samples`."""
        scores = interchange.detach(self.score_samples(X))
        return float(array_namespace(scores).mean(scores))

    def get_covariance(self) -> Host:
        """Return the model's covariance: the components' variances, and noise elsewhere."""
        return self._projection(self._state_with_results(), noise=True).covariance()

    def get_precision(self) -> Host:
        """Return the inverse of `get_covariance`."""
        return self._projection(self._state_with_results(), noise=True).precision()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to exactly this path, as one .npz file that `gpupca.load` reads.

        The file holds no pickle. An existing one is replaced only once the new one is whole.
        """
        check_is_fitted(self)
        self._request()
        for name in self._overridden() & {"transform", "inverse_transform"}:
            raise TypeError(
                f"{type(self).__name__} has a {name} of its own, and a model file would open as a "
                f"plain {self._stored_name}. Use pickle or joblib for it."
            )
        state = self._raw_state()
        parameters = {name: state[name] for name in formats.PARAMETERS[self._stored_name]}
        parameters["device"] = device_name(self.device)
        if hasattr(parameters.get("random_state"), "bytes"):  # A generator has no portable form.
            parameters["random_state"] = None
        fitted = {
            name: value
            for name, value in state.items()
            if name in storage.PRIVATE or storage.is_fitted_name(name)
        }
        if "components_" in fitted:  # A model that was put together by hand may lack these.
            width = np.shape(fitted["components_"])[-1]
            fitted = {"n_features_in_": width, "device_": "cpu", "solver_": ""} | fitted
        if "scale_" in fitted or "_seen" not in fitted:
            fitted["scale_"] = self._applied_scale(state)
        archive.write(path, self._stored_name, parameters, storage.to_state(fitted))

    def __getstate__(self) -> dict[str, Any]:
        """Pickle a model file's state, beside whatever else has been assigned."""
        return {"gpupca.format": formats.FORMAT} | storage.to_state(self.__dict__)

    def __setstate__(self, state: dict[str, Any]) -> None:
        version = state.get("gpupca.format", 1)
        if version > formats.FORMAT:
            raise archive.newer("This pickle", f"format {version}")
        _DICT.__set__(self, storage.from_state(version, state))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.sparse = True
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    # Fitting

    def _request(self) -> Request:
        # Checking the defaults too would be a quarter of a small fit.
        defaults = type(self).__init__.__kwdefaults__ or {}
        given = {
            name: x for name, x in [*self._raw_state().items()] if x is not defaults.get(name, self)
        }
        validate_parameter_constraints(self._parameter_constraints, given, type(self).__name__)
        parse_device(self.device)
        # A subclass that keeps its own scale has done its own standardizing.
        standardize = bool(self.standardize) and self._owns_scale(self._raw_state())
        return Request(self.n_components, bool(self.center), standardize, self.ddof)

    def _open_to_fit(self, X: Any, sample_weight: Any) -> Source:
        source = open_source(X)
        checks.check_not_empty(source.rows, source.columns)
        return self._weighed(source, sample_weight)

    def _weighed(self, source: Source, sample_weight: Any) -> Source:
        if sample_weight is not None:
            if interchange.is_foreign(sample_weight):
                sample_weight = interchange.to_host(sample_weight)
            source.weigh(real_array(sample_weight, "sample_weight"))
        return source

    def _refuse_one_shot(self, X: Any) -> None:
        if is_one_shot(X):
            raise ValueError(
                f"fit_transform reads X twice, and a {type(X).__name__} is read only once. Call "
                "fit and then transform, each with a new one, or pass a list of the blocks."
            )

    def _backend_to_fit(self, source: Source, job: Job, *, warn: bool = True) -> Backend:
        def pays(rates: Rates) -> bool:
            if source.stored() * min(job.rows, job.columns) < 10 * SMALL_JOB:
                return False
            # A share of the variance may need any number of components.
            whole = replace(job, fraction=False)
            there = expected_seconds(whole, rates)
            here = expected_seconds(whole, CpuBackend().rates())
            size = source.stored() * np.dtype(source.dtype).itemsize
            return there + cuda.trip_seconds(size) < here

        source.device = self.device
        return source.choose_backend(pays, warn=warn, fitting=True)

    # State

    def _raw_state(self) -> dict[str, Any]:
        """Return the attributes as they stand. A fit puts another dict in this one's place."""
        state: dict[str, Any] = _DICT.__get__(self)
        return state

    def _state_with_results(self) -> dict[str, Any]:
        """Return `_raw_state`, with any results that were waiting to be read."""
        return self._raw_state()

    def _fit_attributes(self, fit: Fit) -> dict[str, Any]:
        attributes = {name: value for name, value in vars(fit).items() if name.endswith("_")}
        record = edits.Record.of(attributes, fit.noise_directions)
        if not self._owns_scale(self._raw_state()):
            del attributes["scale_"]
        return attributes | {"n_features_in_": len(fit.mean_), "_gpupca_record": record}

    def _feature_attributes(self, source: Source) -> dict[str, Any]:
        return {"feature_names_in_": source.names, "_gpupca_labels": source.labels}

    def _replace_state(
        self, attributes: dict[str, Any], features: dict[str, Any] | None = None
    ) -> None:
        """Set attributes in one step, so that no failure or other thread can see half of them."""
        features = {name: self._DROP if x is None else x for name, x in (features or {}).items()}
        state = self._raw_state() | attributes | features
        _DICT.__set__(self, {name: x for name, x in state.items() if x is not self._DROP})

    @contextmanager
    def _restored_on_failure(self) -> Iterator[None]:
        state = self._raw_state()
        try:
            yield
        except BaseException:
            _DICT.__set__(self, state)
            raise

    def _overridden(self) -> set[str]:
        """Return the names that a user's subclass defines."""
        users = takewhile(lambda kind: "_stored_name" not in vars(kind), type(self).__mro__)
        return {name for kind in users for name in vars(kind)}

    def _owns_scale(self, state: dict[str, Any]) -> bool:
        """Tell whether `scale_` is ours. scikit-learn leaves the name to subclasses."""
        if state.get("scale_") is None or (
            "_gpupca_record" in state and state["_gpupca_record"].standardized
        ):
            return True
        return not self._overridden() & {"fit", "partial_fit", "fit_transform", "transform"}

    def _applied_scale(self, state: dict[str, Any]) -> Any:
        """Return `scale_`, unless it is a subclass's own."""
        copied = "_gpupca_record" not in state and self.standardize
        return state.get("scale_") if copied or self._owns_scale(state) else None

    # Applying

    def _projection(
        self, state: dict[str, Any], *, variances: bool = False, noise: bool = False
    ) -> Projection:
        """Return the model. Only what a method says that it needs must be there and agree."""
        for name in _NEEDED[: 4 if noise else 3 if variances else 2]:
            if name not in state:
                check_is_fitted(self)
                raise NotFittedError(f"This {type(self).__name__} has no {name}. Fit or assign it.")
        axes, record = np.asarray(state["components_"]), state.get("_gpupca_record")
        if axes.ndim != 2:
            raise ValueError(f"components_ has shape {axes.shape}, and must have one axis a row.")
        axes = axes if axes.dtype.kind == "f" else axes.astype(float)
        mean = _for_each_feature("mean_", state["mean_"], axes)
        scale = self._applied_scale(state)
        scale = None if scale is None else _for_each_feature("scale_", scale, axes)
        values, level = np.asarray(state.get("explained_variance_", ())), 0.0
        if "noise_variance_" in state:
            level = float(state["noise_variance_"])
        if variances or noise:
            values = edits.paired_variances(record, axes, values)
        if noise:
            level = edits.current_noise(record, axes, values, level)
        # Elsewhere they only choose how carefully to work, and the smallest ask for the most care.
        hints = values[len(values) - len(axes) :] if len(values) >= len(axes) else None
        rows = state.get("n_samples_") or axes.shape[1]
        model = Projection(mean, scale, axes, hints, level, self.whiten, rows)
        return model.diagonalized() if noise else model

    def _open_fitted(self, X: Any, **needs: bool) -> tuple[Projection, Source]:
        state = self._state_with_results()
        model, source = self._projection(state, **needs), open_source(X)
        checks.check_not_empty(source.rows, source.columns)
        self._check_features(state, source)
        if source.columns != model.axes.shape[1]:
            raise ValueError(
                f"X has {source.columns} features, and components_ has {model.axes.shape[1]}."
            )
        return model, source

    def _check_features(self, state: dict[str, Any], source: Source) -> None:
        names = state.get("feature_names_in_")
        absent = names is None or source.names is None
        same = names is source.names if absent else np.array_equal(names, source.names)  # type: ignore[arg-type]
        if not same or source.columns != state.get("n_features_in_", source.columns):
            X = np.empty((1, source.columns)) if source.names is None else source.frame
            # In scikit-learn's words, except that some versions miss the names of other tables.
            if same or absent or interchange.is_instance(X, "pandas", "DataFrame"):
                validate_data(self, X, reset=False, skip_check_array=True)
            if not (same or absent):
                raise ValueError(f"The feature names of X must be {names}, in the same order.")
        found = source.names if source.labels is None else source.labels
        if found is not None and not (same and names is not None):
            checks.check_labels(state.get("_gpupca_labels", names), found)

    def _map(self, source: Source, prepare: Prepare, tail: tuple[int, ...], out: Any = None) -> Any:
        source.device = self.device
        # A projection is too little work to repay a trip to the GPU, and a model that was fitted
        # on the CPU has given its warning.
        backend = source.choose_backend(
            None, warn=self._raw_state().get("device_") != "cpu", fitting=False
        )
        with backend.active(), Progress(self.progress) as source.progress:
            return source.map(backend, prepare, tail, out)

    def _frame_output(self) -> bool:
        chosen = getattr(self, "_sklearn_output_config", {}).get("transform")
        return bool((chosen or get_config()["transform_output"]) != "default")

    def _framed(self, scores: Array) -> Array:
        """Bring scores to the host if `set_output` is about to put them in a frame."""
        foreign = type(scores) is not np.ndarray
        return interchange.to_host(scores) if foreign and self._frame_output() else scores

    def _check_out(self, out: Any, X: Any, source: Source, width: int) -> None:
        if self._frame_output():
            raise ValueError(
                "out= cannot hold a frame. Call set_output(transform='default') first."
            )
        outputs.check_out(out, X, source.rows, source.dtype, width)


def _for_each_feature(name: str, value: Any, axes: Host) -> Host:
    values = np.asarray(value, float)
    if values.shape == axes.shape[1:]:
        return values
    if values.ndim:
        raise ValueError(f"{name} has shape {values.shape}, and components_ has {axes.shape}.")
    return np.full(axes.shape[1], values)
