"""What a fitted estimator can do. Each method reads the public attributes when it is called."""

from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from array_api_compat import array_namespace
from sklearn import get_config
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import metadata_routing
from sklearn.utils._param_validation import (
    Interval,
    RealNotInt,
    StrOptions,
    validate_parameter_constraints,
)
from sklearn.utils.validation import check_is_fitted

from .._arrays.interchange import to_host, viewed
from .._arrays.tracing import detach, uncompiled
from .._arrays.types import Array, Host
from .._backends.choice import parse_device
from .._core import likelihood, projection
from .._core.model import Model
from .._core.projection import Prepare
from .._plan.options import Options
from .._runners import open_runner, outputs
from .._sources import checks, is_one_shot, open_source, with_weights
from .._sources.source import Source
from . import edits, features
from .edits import FOR_LIKELIHOOD, FOR_SCORES, FOR_WHITENING
from .stateful import Stateful


class _Loadings:
    """Each feature's covariance with each unit-variance score: (n_features, n_components).

    Unlike a property, it gives way to an attribute that a subclass assigns.
    """

    def __get__(self, estimator: "Estimator | None", owner: type) -> Any:
        if estimator is None:
            return self
        model = estimator._model(FOR_WHITENING)
        return model.axes.T * np.sqrt(model.variances)


class Estimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Stateful):  # type: ignore[misc]
    """The methods that `PCA` and `IncrementalPCA` share."""

    # Weights meant for a later step of a pipeline pass by, as they do scikit-learn's PCA.
    __metadata_request__fit: ClassVar = {"sample_weight": False}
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
    steps_: list[dict[str, Any]]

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
        X, restore = viewed(X)
        model, source = self._open_to_apply(X, FOR_WHITENING if self.whiten else FOR_SCORES)
        if out is not None:
            if self._gives_frames():
                raise ValueError(
                    "out= cannot hold a frame. Call set_output(transform='default') first."
                )
            outputs.check_out(out, X, source.n_rows, len(model.axes))
        scores = self._map(source, partial(projection.scores, model), model.axes.shape[:1], out)
        return self._ready_to_frame(restore(scores)) if out is None else out

    @uncompiled
    def inverse_transform(self, X: Any) -> Any:
        """Map scores back to rows in the original units.

        Parameters
        ----------
        X : matrix or blocks of rows, of shape (n_samples, n_components)

        Returns
        -------
        array of shape (n_samples, n_features)
            In the library and on the device of `X`.

        Examples
        --------
        >>> import gpupca
        >>> gpupca.PCA(1).fit([[0, 0], [6, 8]]).inverse_transform([[10]]).round(6)
        array([[ 9., 12.]])
        """
        X, restore = viewed(X)
        model, source = self._model(FOR_WHITENING if self.whiten else FOR_SCORES), open_source(X)
        if source.n_columns != len(model.axes):
            raise ValueError(
                f"X has {source.n_columns} columns, and the model has {len(model.axes)} "
                "components. Pass scores, as transform returns them."
            )
        reconstruct = partial(projection.reconstructions, model)
        return restore(self._map(source, reconstruct, model.axes.shape[1:]))

    @uncompiled
    def reconstruction_error(self, X: Any) -> Any:
        """Return each row's sum of squared residuals.

        Parameters
        ----------
        X : matrix or blocks of rows, of shape (n_samples, n_features)

        Returns
        -------
        array of shape (n_samples,)
            In standardized units when standardizing.

        Examples
        --------
        >>> import gpupca
        >>> gpupca.PCA(1).fit([[0, 0], [2, 0]]).reconstruction_error([[5, 3]])
        array([9.])
        """
        X, restore = viewed(X)
        model, source = self._open_to_apply(X, FOR_SCORES)
        return restore(self._map(source, partial(likelihood.squared_errors, model), ()))

    @uncompiled
    def score_samples(self, X: Any) -> Any:
        """Return each row's log-likelihood under probabilistic PCA (Tipping and Bishop, 1999).

        Parameters
        ----------
        X : matrix or blocks of rows, of shape (n_samples, n_features)

        Returns
        -------
        array of shape (n_samples,)
            That of the standardized row when standardizing.

        Raises
        ------
        numpy.linalg.LinAlgError
            If the model's covariance is singular.

        Examples
        --------
        >>> import gpupca
        >>> gpupca.PCA().fit([[-1], [0], [1]]).score_samples([[0], [1]]).round(3)
        array([-0.919, -1.419])
        """
        X, restore = viewed(X)
        model, source = self._open_to_apply(X, FOR_LIKELIHOOD)
        return restore(self._map(source, partial(likelihood.log_likelihoods, model), ()))

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean of `score_samples`.

        Parameters
        ----------
        X : matrix or blocks of rows, of shape (n_samples, n_features)
        y : ignored

        Returns
        -------
        float

        Examples
        --------
        >>> import gpupca
        >>> round(gpupca.PCA().fit([[-1], [0], [1]]).score([[0], [1]]), 3)
        -1.169
        """
        scores = detach(self.score_samples(X))
        return float(array_namespace(scores).mean(scores))

    def get_covariance(self) -> Host:
        """Return the model's covariance: the components' variances, and noise elsewhere.

        Returns
        -------
        ndarray of shape (n_features, n_features)
            In standardized units when standardizing.

        Examples
        --------
        >>> import gpupca
        >>> gpupca.PCA().fit([[0, 0], [2, 0], [1, 3]]).get_covariance().diagonal().round(6)
        array([1., 3.])
        """
        return likelihood.covariance(self._model(FOR_LIKELIHOOD))

    def get_precision(self) -> Host:
        """Return the inverse of `get_covariance`.

        Returns
        -------
        ndarray of shape (n_features, n_features)

        Raises
        ------
        numpy.linalg.LinAlgError
            If the model's covariance is singular.

        Examples
        --------
        >>> import gpupca
        >>> gpupca.PCA().fit([[0, 0], [2, 0], [1, 3]]).get_precision().diagonal().round(3)
        array([1.   , 0.333])
        """
        return likelihood.inverse_covariance(self._model(FOR_LIKELIHOOD))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        return replace(
            tags,
            transformer_tags=replace(tags.transformer_tags, preserves_dtype=["float64", "float32"]),
            input_tags=replace(tags.input_tags, sparse=True),
        )

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    # Fitting

    def _options(self) -> Options:
        # Checking the defaults too would be a quarter of a small fit.
        defaults, state = type(self).__init__.__kwdefaults__ or {}, self._raw_state().copy()
        given = {name: x for name, x in state.items() if x is not defaults.get(name, self)}
        validate_parameter_constraints(self._parameter_constraints, given, type(self).__name__)
        parse_device(self.device)
        return Options(
            n_components=self.n_components,
            center=bool(self.center),
            # A subclass that keeps its own scale has done its own standardizing.
            standardize=bool(self.standardize) and self._owns_scale(state),
            ddof=self.ddof,
            device=self.device,
            progress=self.progress,
        )

    def _open_to_fit(self, X: Any, sample_weight: Any) -> tuple[Source, Host | None]:
        source = open_source(X)
        checks.check_not_empty(source.n_rows, source.n_columns)
        return with_weights(source, sample_weight)

    def _refuse_one_shot(self, X: Any) -> None:
        if is_one_shot(X):
            raise ValueError(
                f"fit_transform reads X twice, and a {type(X).__name__} is read only once. Call "
                "fit and then transform, each with a new one, or pass a list of the blocks."
            )

    # Applying

    def _model(self, needed: tuple[str, ...], state: dict[str, Any] | None = None) -> Model:
        """Return the model. Only the attributes that are `needed` must be there and agree."""
        state = state or self._state_with_results()
        for name in needed:
            if name not in state:
                check_is_fitted(self)
                raise NotFittedError(f"This {type(self).__name__} has no {name}. Fit or assign it.")
        return edits.current_model(state, needed, self._applied_scale(state), self.whiten)

    def _open_to_apply(self, X: Any, needed: tuple[str, ...]) -> tuple[Model, Source]:
        state = self._state_with_results()
        model, source = self._model(needed, state), open_source(X)
        checks.check_not_empty(source.n_rows, source.n_columns)
        features.check_source(self, state, source)
        if source.n_columns != model.axes.shape[1]:
            raise ValueError(
                f"X has {source.n_columns} features, and components_ has {model.axes.shape[1]}."
            )
        return model, source

    def _map(
        self, source: Source, prepare: Prepare, row_shape: tuple[int, ...], out: Any = None
    ) -> Any:
        # A model that was fitted on the CPU has given its warning.
        warn = self._raw_state().get("device_") != "cpu"
        with open_runner(
            source, None, self.device, self.progress, warn=warn, applying=True
        ) as runner:
            return runner.map(prepare, row_shape, out)

    def _gives_frames(self) -> bool:
        chosen = getattr(self, "_sklearn_output_config", {}).get("transform")
        return bool((chosen or get_config()["transform_output"]) != "default")

    def _ready_to_frame(self, scores: Array) -> Array:
        """Bring scores to the host if `set_output` is about to put them in a frame."""
        foreign = type(scores) is not np.ndarray
        return to_host(scores) if foreign and self._gives_frames() else scores
