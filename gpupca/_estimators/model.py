"""What a fitted PCA can do, shared by the estimators."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from array_api_compat import array_namespace
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import metadata_routing
from sklearn.utils._param_validation import (
    Interval,
    RealNotInt,
    StrOptions,
    validate_parameter_constraints,
)
from sklearn.utils.validation import check_is_fitted, validate_data

from .._backends import cuda, interchange
from .._backends.choice import parse_device
from .._backends.cpu import CpuBackend
from .._backends.portable import Backend, Rates
from .._core.arrays import Array, Host
from .._core.projection import Projection
from .._solvers.plan import SMALL_JOB, Job, expected_seconds
from .._solvers.problem import Request
from .._sources import checks, is_one_shot, open_source, outputs
from .._sources.arrays import real_array
from .._sources.progress import Progress
from .._sources.source import Prepare, Source


class Model(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """The methods of a fitted PCA. Each reads the public attributes when it is called."""

    __metadata_request__transform: ClassVar = {"out": metadata_routing.UNUSED}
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

    @property
    def loadings_(self) -> Host:
        """Each feature's covariance with each unit-variance score: (n_features, n_components)."""
        model = self._projection()
        loadings: Host = model.axes.T * np.sqrt(model.variances)
        return loadings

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
        model = self._projection()
        source = self._open_fitted(X)
        if out is not None:
            self._check_out(out, X, source, len(model.axes))
        return self._framed(self._map(source, model.scores, model.axes.shape[:1], out))

    def inverse_transform(self, X: Any) -> Any:
        """Map scores of shape (n_samples, n_components) back to rows in the original units.

        Examples
        --------
        >>> import gpupca
        >>> gpupca.PCA(1).fit([[0, 0], [6, 8]]).inverse_transform([[10]]).round(6)
        array([[ 9., 12.]])
        """
        model, source = self._projection(), open_source(X)
        if source.columns != len(model.axes):
            raise ValueError(
                f"X has {source.columns} columns, and the model has {len(model.axes)} components. "
                "Pass scores, as transform returns them."
            )
        return self._map(source, model.reconstructions, model.axes.shape[1:])

    def reconstruction_error(self, X: Any) -> Any:
        """Return each row's sum of squared residuals, in standardized units when standardizing.

        Examples
        --------
        >>> import gpupca
        >>> gpupca.PCA(1).fit([[0, 0], [2, 0]]).reconstruction_error([[5, 3]])
        array([9.])
        """
        model = self._projection()
        return self._map(self._open_fitted(X), model.squared_errors, ())

    def score_samples(self, X: Any) -> Any:
        """Return each row's log-likelihood under probabilistic PCA (Tipping and Bishop, 1999).

        When standardizing, it is that of the standardized row.

        Examples
        --------
        >>> import gpupca
        >>> gpupca.PCA().fit([[-1], [0], [1]]).score_samples([[0], [1]]).round(3)
        array([-0.919, -1.419])
        """
        model = self._projection()
        return self._map(self._open_fitted(X), model.log_likelihoods, ())

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean of `score_samples`."""
        scores = interchange.detach(self.score_samples(X))
        return float(array_namespace(scores).mean(scores))

    def get_covariance(self) -> Host:
        """Return the model's covariance: the components' variances, and noise elsewhere."""
        return self._projection().covariance()

    def get_precision(self) -> Host:
        """Return the inverse of `get_covariance`."""
        return self._projection().precision()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to exactly this path, as one .npz file that `gpupca.load` reads.

        The file holds no pickle. An existing one is replaced only once the new one is whole.
        """
        from .archive import save

        check_is_fitted(self)
        save(self, path)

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
        given = {name: x for name, x in vars(self).items() if x is not defaults.get(name, self)}
        validate_parameter_constraints(self._parameter_constraints, given, type(self).__name__)
        parse_device(self.device)
        return Request(self.n_components, bool(self.center), bool(self.standardize), self.ddof)

    def _open_to_fit(self, X: Any, sample_weight: Any) -> Source:
        source = open_source(X)
        checks.check_not_empty(source.rows, source.columns)
        source.device = self.device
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

    def _one_pass_job(self, source: Source, request: Request, rows: int) -> Job:
        return Job(rows, source.columns, request.count, source.dtype, rereadable=False)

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

        return source.choose_backend(pays, warn=warn, fitting=True)

    def _adopt(self, attributes: dict[str, Any], columns: int, names: Host | None) -> None:
        """Replace the whole fitted state in one step, so that no failure can leave half of it."""
        state = {name: value for name, value in vars(self).items() if not name.endswith("_")}
        state |= attributes | {"n_features_in_": columns}
        if names is not None:
            state["feature_names_in_"] = names
        self.__dict__ = state

    @contextmanager
    def _restored_on_failure(self) -> Iterator[None]:
        state = self.__dict__
        try:
            yield
        except BaseException:
            self.__dict__ = state
            raise

    # Applying

    def _projection(self) -> Projection:
        if "components_" not in self.__dict__:
            check_is_fitted(self)
        axes, variances = np.asarray(self.components_), np.asarray(self.explained_variance_)
        if len(variances) < len(axes):
            raise ValueError(
                f"components_ has {len(axes)} rows, and explained_variance_ only {len(variances)} "
                "entries. Assign or slice them together."
            )
        mean = np.asarray(self.mean_, float)
        scale = None if self.scale_ is None else np.asarray(self.scale_, float)
        if mean.ndim == 0:
            mean = np.full(axes.shape[1], mean)
        noise = float(self.noise_variance_)
        return Projection(mean, scale, axes, variances[: len(axes)], noise, self.whiten)

    def _open_fitted(self, X: Any) -> Source:
        source = open_source(X)
        checks.check_not_empty(source.rows, source.columns)
        self._check_features(source)
        return source

    def _check_features(self, source: Source) -> None:
        names = self.__dict__.get("feature_names_in_")
        absent = names is None or source.names is None
        same = names is source.names if absent else np.array_equal(names, source.names)  # type: ignore[arg-type]
        if not same or source.columns != self.n_features_in_:  # In scikit-learn's own words.
            X = np.empty((1, source.columns)) if source.names is None else source.frame
            validate_data(self, X, reset=False, skip_check_array=True)
            if not (same or absent):  # It does not find the names of every kind of table.
                raise ValueError(f"X must have the columns {names}, in the same order.")

    def _map(self, source: Source, prepare: Prepare, tail: tuple[int, ...], out: Any = None) -> Any:
        source.device = self.device
        # A projection is too little work to repay a trip to the GPU, and a model that was fitted
        # on the CPU has given its warning.
        backend = source.choose_backend(None, warn=self.device_ != "cpu", fitting=False)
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
