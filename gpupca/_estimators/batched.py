"""Many small PCAs in one call."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils._param_validation import Interval, validate_params

from .._arrays import dtypes, interchange, tracing
from .._arrays.types import Array, Host, Precision
from .._backends.choice import choose_backend
from .._core import accuracy
from .._core.backend import Backend
from .._core.model import Model
from .._fit_stack import fit_stack
from .._plan.options import Options
from .._runners import outputs
from .._sources import checks
from .._sources.arrays import host_array, real_array
from .._sources.weights import checked_weight_values
from .base import Estimator

#: Takes a namespace, a stack of models, and rows or scores.
Formula = Callable[[Any, Model, Array], Array]


@dataclass(frozen=True, eq=False)
class BatchedPCA:
    """The result of `batched_pca`: one model for each matrix of a stack. It is frozen.

    The attributes are `PCA`'s with the stack's leading axes, in the library of the input.

    Attributes
    ----------
    components_ : array of shape (..., n_components, n_features)
    explained_variance_, singular_values_ : array of shape (..., n_components)
    explained_variance_ratio_ : array of shape (..., n_components)
    loadings_ : array of shape (..., n_features, n_components)
    noise_variance_ : array of shape (...)
    mean_ : array of shape (..., n_features)
    scale_ : array of shape (..., n_features) or None
    n_components_, n_features_in_ : int
    n_samples_ : int
        With weights, an array of shape (...) that counts the rows of positive weight.
    solver_, device_ : str
    whiten : bool or "zca"
    whiten_eps : float

    Examples
    --------
    >>> import gpupca
    >>> gpupca.batched_pca([[[0], [2]], [[0], [4]]], 1).explained_variance_
    array([[2.],
           [8.]])
    """

    __module__ = "gpupca"

    components_: Array = field(repr=False)
    explained_variance_: Array = field(repr=False)
    explained_variance_ratio_: Array = field(repr=False)
    singular_values_: Array = field(repr=False)
    noise_variance_: Array = field(repr=False)
    mean_: Array = field(repr=False)
    scale_: Array | None = field(repr=False)
    n_components_: int
    n_samples_: Any
    n_features_in_: int
    solver_: str
    device_: str
    whiten: bool | str
    whiten_eps: float = 0.0

    @property
    def loadings_(self) -> Array:
        """The loadings, of shape (..., n_features, n_components)."""
        with interchange.at_home(self.components_):
            return self.components_.mT * self.explained_variance_[..., None, :] ** 0.5

    @tracing.uncompiled
    def transform(self, X: Any) -> Array:
        """Project each matrix on its own components.

        Parameters
        ----------
        X : array of shape (..., m, n_features) or (m, n_features)
            The second shape gives the same rows to every model.

        Returns
        -------
        array of shape (..., m, n_components)
            In the library and on the device of `X`.

        Examples
        --------
        >>> import gpupca
        >>> gpupca.batched_pca([[[0], [2]], [[0], [4]]], 1).transform([[5]]).ravel()
        array([4., 3.])
        """
        return self._apply(_scores, X, self.n_features_in_)

    @tracing.uncompiled
    def inverse_transform(self, X: Any) -> Array:
        """Map scores back to rows in the original units.

        Parameters
        ----------
        X : array of shape (..., m, n_components) or (m, n_components)

        Returns
        -------
        array of shape (..., m, n_features)
            In the library and on the device of `X`.

        Examples
        --------
        >>> import gpupca
        >>> gpupca.batched_pca([[[0], [2]], [[0], [4]]], 1).inverse_transform([[1]]).ravel()
        array([2., 3.])
        """
        width = self.n_features_in_ if self.whiten == "zca" else self.n_components_
        return self._apply(_reconstructions, X, width)

    def _apply(self, formula: Formula, X: Any, width: int) -> Array:
        given, leading = real_array(X), tuple(self.components_.shape[:-2])
        shape = tuple(given.shape)
        if len(shape) < 2 or shape[-1] != width or shape[:-2] not in ((), leading):
            raise ValueError(f"X has shape {shape}. Pass {(*leading, 'm', width)} for any m rows.")
        in_place = interchange.runs_portably(given) or tracing.needs_gradient(given)
        array = given if in_place else interchange.to_host(given)
        backend = choose_backend("auto", array, applying=True)
        with backend.active():
            precision = dtypes.precision_of(given)
            return outputs.deliver(
                backend, self._evaluate(backend, formula, array, precision), given
            )

    def _evaluate(
        self, backend: Backend, formula: Formula, array: Array, precision: Precision
    ) -> Array:
        """Evaluate the formula beside the array, in float64 if its device has that."""
        widest: Precision = "float64" if interchange.has_float64(array) else "float32"

        def beside(values: Array) -> Array:
            view = backend.view(interchange.like(values, array))
            return backend.asarray(backend.load(view), widest)

        model = Model(
            mean=beside(self.mean_),
            scale=None if self.scale_ is None else beside(self.scale_),
            axes=beside(self.components_),
            variances=beside(self.explained_variance_),
            noise=beside(self.noise_variance_),
            whiten=self.whiten,
            n_rows=int(interchange.to_host(self.n_samples_).min()),
            precision=dtypes.precision_of(self.components_),
            whiten_eps=self.whiten_eps,
        )
        result = backend.asarray(formula(backend.xp, model, beside(array)), precision)
        if not backend.all_finite(result):  # NaN survives a product.
            checks.refuse_non_finite_stack(array, 0, tuple(array.shape[:-2]))
            raise accuracy.overflow()
        return result


def _scores(xp: Any, model: Model, rows: Array) -> Array:
    shift, matrix = model.encoder(xp)
    scores, rotation = (rows - shift[..., None, :]) @ matrix.mT, model.rotation()
    return scores if rotation is None else scores @ rotation


def _reconstructions(xp: Any, model: Model, scores: Array) -> Array:
    (shift, matrix), rotation = model.decoder(xp), model.rotation()
    scores = scores if rotation is None else scores @ rotation.mT
    return scores @ matrix + shift[..., None, :]


@validate_params(  # type: ignore[untyped-decorator]
    {
        name: Estimator._parameter_constraints[name]
        for name in ("standardize", "center", "whiten", "whiten_eps", "ddof")
    }
    | {"n_components": [Interval(Integral, 1, None, closed="left"), None]},
    prefer_skip_nested_validation=True,
)
def batched_pca(
    X: Any,
    n_components: int | None = None,
    *,
    sample_weight: Any = None,
    device: Any = "auto",
    standardize: bool | str = False,
    center: bool = True,
    whiten: bool | str = False,
    whiten_eps: float = 0.0,
    ddof: float = 1,
) -> BatchedPCA:
    """Fit a separate PCA to each matrix of a stack.

    Parameters
    ----------
    X : array of shape (..., n_samples, n_features)
    n_components : int or None
        None keeps as many as every matrix has: the fewest rows of positive weight, or the columns.
    sample_weight : array of shape (..., n_samples), optional
        It is broadcast over the leading axes. Zeros mask the padding of shorter matrices.
    device, standardize, center, whiten, whiten_eps, ddof
        As for `PCA`.

    Returns
    -------
    BatchedPCA
        Frozen. `components_` has shape (..., n_components, n_features), and so on.

    Examples
    --------
    >>> import gpupca, numpy as np
    >>> X = np.random.default_rng(0).normal(size=(500, 40, 6))
    >>> fits = gpupca.batched_pca(X, 2)
    >>> fits.components_.shape, fits.transform(X).shape
    ((500, 2, 6), (500, 40, 2))
    """
    array = real_array(X)
    array = array if interchange.is_foreign(array) else np.asarray(array)
    shape = tuple(array.shape)
    if len(shape) < 2 or not math.prod(shape):
        raise ValueError(
            f"X has shape {shape}. Pass a stack of shape (..., n_samples, n_features)."
        )
    options = Options(
        n_components=n_components, center=center, standardize=standardize, ddof=ddof, device=device
    )
    weights = None if sample_weight is None else _stack_weights(sample_weight, shape[:-1])
    whiten = whiten if isinstance(whiten, str) else bool(whiten)
    return BatchedPCA(**fit_stack(array, weights, options), whiten=whiten, whiten_eps=whiten_eps)


def _stack_weights(sample_weight: Any, shape: tuple[int, ...]) -> Host:
    """Return a row of weights for each matrix."""
    given = host_array(sample_weight, "sample_weight").astype(float)
    try:
        weights = np.broadcast_to(given, shape)
    except ValueError:
        raise ValueError(
            f"sample_weight has shape {given.shape}. Pass {shape}, with a weight for each row of "
            f"each matrix, or {shape[-1:]} if all the matrices share them."
        ) from None
    return checked_weight_values(weights).reshape(-1, shape[-1])
