"""A fitted PCA, or a stack of them: the maps between rows and scores."""

from typing import Any, NamedTuple

import numpy as np

from .._arrays.types import Array, Host, Precision
from . import accuracy, rank
from .backend import Backend


class Model(NamedTuple):
    """Arrays of one library. Any leading axes are a stack of models."""

    #: Shape (..., p), as is the scale.
    mean: Array
    scale: Array | None
    #: Shape (..., k, p).
    axes: Array
    #: Shape (..., k). None for a model that was put together without them, and does not need them.
    variances: Any
    noise: Array
    #: True, False or "zca".
    whiten: bool | str
    #: The number of rows that were fitted, and the precision of their values.
    n_rows: float
    precision: Precision
    #: Added to the variances that whiten.
    whiten_eps: float = 0.0
    #: Marks the columns that take part, if not all do. The others have no part in any axis.
    live: Host | None = None

    def encoder(self, xp: Any) -> tuple[Array, Array]:
        """Return the shift and the matrix of ``scores = (rows - shift) @ matrix.mT``.

        They are kept apart, so that a large mean can cancel before the product.
        """
        matrix = self.axes
        if self.whiten and matrix.shape[-2]:
            matrix = matrix * self.whitening(xp)[..., None]
        return self.mean, matrix if self.scale is None else matrix / self.scale[..., None, :]

    def decoder(self, xp: Any) -> tuple[Array, Array]:
        """Return the shift and the matrix of ``rows = scores @ matrix + shift``."""
        matrix = self.axes
        if self.whiten:
            matrix = matrix * xp.sqrt(self.whitening_variances())[..., None]
        return self.mean, matrix if self.scale is None else matrix * self.scale[..., None, :]

    def rotation(self) -> Array | None:
        """Return the matrix by which ZCA turns whitened scores back to the features' own axes."""
        return self.axes if self.whiten == "zca" else None

    def n_outputs(self) -> int:
        """Return the width of what `transform` gives."""
        return int(self.axes.shape[-1 if self.whiten == "zca" else -2])

    def whitening_variances(self) -> Array:
        return _in_float64(self.variances) + self.whiten_eps

    def narrowed(self) -> "Model":
        """Return the model of the live columns alone."""
        if (live := self.live) is None:
            return self
        scale = None if self.scale is None else self.scale[live]
        return self._replace(mean=self.mean[live], scale=scale, axes=self.axes[:, live], live=None)

    def scaled_mean(self) -> Array:
        """Return the mean in the units of the axes."""
        return self.mean if self.scale is None else self.mean / self.scale

    def rounding(self, xp: Any) -> Array:
        """Return the variance in each column that rounding may account for: shape (..., p)."""
        axes, variances = _in_float64(self.axes), _in_float64(self.variances)
        noise = self.noise if self._is_single() else self.noise[..., None]
        columns = (variances[..., None, :] @ (axes * axes))[..., 0, :] + noise
        return accuracy.column_rounding(
            xp, columns, self.scaled_mean(), self.n_rows, self.precision
        )

    def _is_single(self) -> bool:
        """Tell an estimator's one model on the host from a stack, whose noise is an array."""
        return isinstance(self.noise, float)

    def whitening(self, xp: Any) -> Array:
        """Return the factor that gives each score unit variance, and 0 for a null component.

        `whiten_eps` revives null components only if they fill the space. Otherwise they are an
        arbitrary part of what the others leave.
        """
        variances = judged = self.whitening_variances()
        if self.whiten_eps and self.axes.shape[-2] < self.narrowed().axes.shape[-1]:
            judged = _in_float64(self.variances)
        if self._is_single():  # A bound then spares the test.
            total, mean = variances.sum() + self.noise * len(self.mean), self.scaled_mean()
            if judged.min() > accuracy.most_rounding(total, mean, self.n_rows, self.precision):
                return variances**-0.5
        null = rank.is_null(_in_float64(self.axes), judged, self.rounding(xp))
        return 1 / xp.sqrt(xp.where(null, xp.inf, variances))


def _in_float64(array: Array) -> Array:
    """Widen an estimator's attribute. A stack's arrays are as wide as their device allows."""
    return array.astype(float, copy=False) if isinstance(array, np.ndarray) else array


def public_attributes(
    backend: Backend, model: Model, values: Array, total: Array, stored: Precision
) -> dict[str, Any]:
    """Return a float64 model's attributes, by their public names and in their public precision.

    `values` are the kept squared singular values, and `total` is the sum of all: shape (..., 1).
    `stored` is the precision for the variances.
    """
    xp, precision = backend.xp, model.precision
    ratios = values / xp.where(total > 0, total, xp.ones_like(total))
    noise = backend.asarray(model.noise, stored)
    return {
        "components_": backend.asarray(model.axes, precision),
        "explained_variance_": backend.asarray(model.variances, stored),
        "explained_variance_ratio_": backend.asarray(ratios, precision),
        "singular_values_": backend.asarray(xp.sqrt(values), stored),
        "noise_variance_": noise[()] if noise.ndim == 0 else noise,
        "mean_": model.mean,
        "scale_": model.scale,
        "n_components_": model.axes.shape[-2],
        "n_features_in_": model.axes.shape[-1],
        "n_samples_": model.n_rows,
    }
