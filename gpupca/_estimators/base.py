"""What a fitted estimator can do. Each method reads the public attributes when it is called."""

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import metadata_routing

from .._arrays.interchange import to_host, viewed
from .._arrays.tracing import uncompiled
from .._arrays.types import Host
from .._core import completion, likelihood, projection
from .._core.projection import Prepare
from .._runners.outputs import Target
from .._sources import blocks_of
from .._sources.containers import unwrap
from .._sources.grid import Grid
from . import features
from .applying import Applying, output_form
from .derived import Derivable
from .edits import FOR_LIKELIHOOD, FOR_SCORES, FOR_WHITENING
from .parameters import Parameterized
from .placement import COMPONENT, labelled, numbered, on_grid
from .refilling import in_container_of


class _Loadings:
    """Each feature's covariance with each unit-variance score: (n_features, n_components).

    Unlike a property, it gives way to an attribute that a subclass assigns.
    """

    def __get__(self, estimator: "Estimator | None", owner: type) -> Any:
        if estimator is None:
            return self
        model = estimator._model(FOR_WHITENING)
        return model.axes.T * np.sqrt(model.variances)


class Estimator(
    ClassNamePrefixFeaturesOutMixin,  # type: ignore[misc]
    TransformerMixin,  # type: ignore[misc]
    Applying,
    Derivable,
    Parameterized,
):
    """The methods that `PCA` and `IncrementalPCA` share."""

    # Weights meant for a later step of a pipeline pass by, as they do scikit-learn's PCA.
    __metadata_request__fit: ClassVar = {"sample_weight": False}
    __metadata_request__transform: ClassVar = {"out": metadata_routing.UNUSED}

    components_: Host
    explained_variance_: Host
    explained_variance_ratio_: Host
    singular_values_: Host
    noise_variance_: float
    mean_: Host
    scale_: Host | None
    var_: Host
    n_components_: int
    n_samples_: int
    n_features_in_: int
    feature_shape_: tuple[int, ...]
    solver_: str
    device_: str
    steps_: list[dict[str, Any]]

    loadings_ = _Loadings()

    @property
    def feature_labels_(self) -> Host:
        """The columns' names, or their labels of any other kind."""
        state = self._raw_state()
        labels: Host | None = state.get("feature_names_in_", state.get("_gpupca_labels"))
        if labels is None:
            raise AttributeError("feature_labels_: the fitted columns had no labels.")
        return labels

    @property
    def component_maps_(self) -> Any:
        """The components in the features' shape, with NaN where the data had no value."""
        state = self._state_with_results()
        axes = self._model(FOR_SCORES, state).axes
        grid = state.get("_gpupca_grid", Grid(axes.shape[1:]))
        maps = np.where(np.isnan(state["mean_"]), np.nan, axes).reshape(len(axes), *grid.shape)
        if not grid.names:
            return maps
        return numbered(on_grid(labelled(maps, (COMPONENT, *grid.names)), grid))

    @uncompiled
    def transform(self, X: Any, *, out: Any = None) -> Any:
        """Project rows on the components.

        Parameters
        ----------
        X : matrix or blocks of rows, of shape (n_samples, n_features)
            With `feature_axes`, here and in the other methods, an array of any shape.
        out : array, memory map, h5py or Zarr array in the shape of the result, optional
            Where to write the scores, a block at a time.

        Returns
        -------
        array of shape (n_samples, n_components)
            `out`, or else an array in the library and on the device of `X`. The components lie
            where the first feature axis was. With ``whiten="zca"`` it has the shape of X.

        Examples
        --------
        >>> import gpupca
        >>> gpupca.PCA(1).fit([[0, 0], [6, 8]]).transform([[9, 12]]).round(6)
        array([[10.]])
        """
        (X, restore), shaping = viewed(X), self._shaping()
        model, source, gaps = self._open_to_apply(X, self._needed_to_transform(), shaping)
        apply = partial(self._map, source, gaps)
        if out is None:
            return restore(self._scores(model, apply, shaping))
        if self._gives_frames():
            raise ValueError(
                "out= cannot hold a frame. Call set_output(transform='default') first."
            )
        layout = shaping.layout_of(output_form(model), source, model.n_outputs())
        target = Target.checked(out, X, layout, any_length=source.n_rows is None)
        return apply(partial(projection.scores, model), (model.n_outputs(),), target)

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
        state = self._state_with_results()
        model = self._model(self._needed_to_transform(), state)
        if model.rotation() is not None:  # What ZCA gives has the features' shape and names.
            shaping = self._shaping()
            source = shaping.open(X)
            features.check_order(state, source)
        else:
            shaping = self._shaping(model)
            source = shaping.open(X)
        if source.n_columns != model.n_outputs():
            raise ValueError(
                f"X has {source.n_columns} columns, and the model has {model.n_outputs()} "
                f"{'components' if model.rotation() is None else 'features'}. Pass scores, as "
                "transform returns them."
            )
        prepare: Prepare = partial(projection.reconstructions, model)
        if (gaps := self._completion(state, model)) is not None:
            prepare = partial(completion.with_blanks, gaps, prepare)
            source = source.with_gaps(np.ones(source.n_columns, bool))
        rows = self._map(source, None, prepare, model.axes.shape[1:])
        return restore(shaping.restore(rows, "features"))

    @uncompiled
    def impute(self, X: Any, *, out: Any = None) -> Any:
        """Return a copy of X with its gaps filled, as `missing` says.

        A column that had no value in the fit, and a row that has none, stay NaN.

        Parameters
        ----------
        X : matrix or blocks of rows, of shape (n_samples, n_features)
        out : array, memory map, h5py or Zarr array in the shape of X, optional
            Where to write the result, a block at a time.

        Returns
        -------
        The same kind as X
            Or `out`. Integers with gaps become floats, a store NumPy, and blocks a list.

        Examples
        --------
        >>> import gpupca
        >>> X = [[1, 2], [3, float("nan")], [5, 6]]
        >>> gpupca.PCA(1, missing="mean").fit(X).impute(X)[1]
        array([3., 4.])
        """
        if self.missing == "error":
            raise ValueError("impute needs a model fitted with missing='mean' or 'iterative'.")
        if out is not None:
            return self._imputed(X, out)
        if (blocks := blocks_of(X)) is not None:
            return [in_container_of(block, self._imputed) for block in blocks]
        return in_container_of(X, self._imputed)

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
        return self._for_each_sample(likelihood.squared_errors, FOR_SCORES, X)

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
        return self._for_each_sample(likelihood.log_likelihoods, FOR_LIKELIHOOD, X)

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
        scores = self.score_samples(X)
        if not isinstance(scores, list):
            scores = [scores]
        # A row with no value has no likelihood.
        return float(
            np.nanmean(np.concatenate([to_host(unwrap(x)).ravel() for x in scores], dtype=float))
        )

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

    def get_feature_names_out(self, input_features: Any = None) -> Host:
        """Return the names of the columns that `transform` gives: with ZCA, the input's own.

        Parameters
        ----------
        input_features : array of str, optional
            Checked against `feature_names_in_`, as in scikit-learn.

        Returns
        -------
        ndarray of str

        Examples
        --------
        >>> import gpupca
        >>> gpupca.PCA(1).fit([[0, 0], [2, 1]]).get_feature_names_out().tolist()
        ['pca0']
        """
        namer = OneToOneFeatureMixin if self.whiten == "zca" else ClassNamePrefixFeaturesOutMixin
        names: Host = namer.get_feature_names_out(self, input_features)
        return names

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        return replace(
            tags,
            transformer_tags=replace(tags.transformer_tags, preserves_dtype=["float64", "float32"]),
            input_tags=replace(tags.input_tags, sparse=True, allow_nan=self.missing != "error"),
        )

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)
