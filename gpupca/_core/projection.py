"""A fitted model as functions of rows: scores, reconstructions, residuals and likelihoods."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from .accuracy import is_null
from .arrays import Array, Device, Host, Precision
from .tiles import SMALL_MEAN, Centring, Tile

#: Maps a chunk of rows to its results.
RowFunction: TypeAlias = Callable[[Array], Array]
#: Deviations below this leave float32 too little room before its subnormal values.
TINY = 1e-28


def whitening(xp: Array, variances: Array, axes: Array, mean: Array, stored: Precision) -> Array:
    """Return the factor that gives each score unit variance, and 0 for a null component."""
    null = is_null(xp, variances, axes, mean, stored)
    return 1 / xp.sqrt(xp.where(null, xp.inf, variances))


def unscaled_axes(xp: Array, axes: Array, variances: Array | None, scale: Array | None) -> Array:
    """Return the matrix from scores, whitened if `variances` is given, to centred rows."""
    if variances is not None:
        axes = axes * xp.sqrt(variances)[..., None]
    return axes if scale is None else axes * scale[..., None, :]


@dataclass(frozen=True)
class Projection:
    """The attributes that make up a model. Each method prepares a function for one device."""

    mean: Host
    scale: Host | None
    axes: Host
    variances: Host
    noise: float
    whiten: bool

    def scores(self, device: Device, dtype: Precision, size: int) -> RowFunction:
        """Prepare `transform` for about `size` stored values."""
        matrix, dtype = self.axes, self._precision(dtype)
        if self.whiten and len(matrix):
            stored: Precision = "float32" if matrix.dtype == np.float32 else "float64"
            variances = self.variances.astype(float)
            matrix = matrix * whitening(np, variances, matrix, self._mean(), stored)[:, None]
        if self.scale is not None:
            matrix = matrix / self.scale
        # Seeing whether the mean is small costs as much as shifting a small input.
        explicit = size < max(16 * matrix.size, 1 << 16) or self._mean_is_large()
        centring = Centring.split(self.mean, None, None, dtype, explicit).on(device)
        columns = device.asarray(matrix, dtype).T
        return lambda rows: Tile(device, rows, centring, dtype).times(columns)

    def reconstructions(self, device: Device, dtype: Precision, size: int) -> RowFunction:
        """Prepare `inverse_transform`."""
        dtype = self._precision(dtype)
        matrix = unscaled_axes(np, self.axes, self.variances if self.whiten else None, self.scale)
        axes, mean = device.asarray(matrix, dtype), device.asarray(self.mean, dtype)

        def reconstruct(scores: Array) -> Array:
            rows = device.subtract(scores, None, dtype) @ axes
            rows += mean
            return rows

        return reconstruct

    def squared_errors(self, device: Device, dtype: Precision, size: int) -> RowFunction:
        """Prepare `reconstruction_error`."""
        return self._distances(device, dtype, unit=1.0, score_weights=None)

    def log_likelihoods(self, device: Device, dtype: Precision, size: int) -> RowFunction:
        """Prepare `score_samples`: the log density of probabilistic PCA."""
        count, width = self.axes.shape
        variances = self._invertible_variances()
        # Measuring in units of the smallest variance keeps the squares within float32's range.
        unit = self.noise if count < width else variances.min()
        log_determinant = np.log(variances).sum() + (width - count) * np.log(unit)
        constant = float(log_determinant + width * np.log(2 * np.pi))
        distances = self._distances(device, dtype, unit**0.5, unit / variances)
        return lambda rows: -0.5 * (distances(rows) + constant)

    def covariance(self) -> Host:
        """Return the covariance of probabilistic PCA."""
        return self._matrix(np.maximum(self.variances, self.noise), self.noise)

    def precision(self) -> Host:
        """Return the inverse of `covariance`, which has the same axes."""
        count, width = self.axes.shape
        variances = self._invertible_variances()
        return self._matrix(1 / variances, 1 / self.noise if count < width else 0.0)

    def _precision(self, wanted: Precision) -> Precision:
        """Return float64 for data near the bottom of float32's range, which a GPU takes for 0."""
        if wanted == "float64":
            return wanted
        if self.scale is not None:
            return "float64" if self.scale.min() < TINY else wanted
        # Variances that float32 holds are those of data far above that.
        if self.variances.dtype == np.float32 or not len(self.variances):
            return wanted
        return "float64" if self.variances[0] < TINY**2 else wanted

    def _mean(self) -> Host:
        return self.mean if self.scale is None else self.mean / self.scale

    def _mean_is_large(self) -> bool:
        """Tell whether the mean must be subtracted before the product."""
        limit = SMALL_MEAN * np.sqrt(self.variances.astype(float))
        return bool((np.linalg.norm(self.axes * self._mean(), axis=1) > limit).any())

    def _invertible_variances(self) -> Host:
        variances: Host = np.maximum(self.variances.astype(float), self.noise)
        count, width = self.axes.shape
        if not variances.all() or (count < width and self.noise == 0):
            raise np.linalg.LinAlgError(
                "The model's covariance is singular, so it has no precision or likelihood: its "
                f"{count} components leave no variance in some of the {width} directions. "
                "Fit fewer components than the rank of the data."
            )
        return variances

    def _matrix(self, along_axes: Host, elsewhere: float) -> Host:
        axes = self.axes.astype(self.variances.dtype, copy=False)
        matrix: Host = (axes.T * (along_axes - elsewhere).astype(axes.dtype)) @ axes
        matrix.flat[:: len(matrix) + 1] += elsewhere
        return matrix

    def _distances(
        self, device: Device, dtype: Precision, unit: float, score_weights: Host | None
    ) -> RowFunction:
        """Prepare each row's squared residual plus its weighted squared scores, in `unit`."""
        (count, width), dtype = self.axes.shape, self._precision(dtype)
        scale = unit * (np.ones(width) if self.scale is None else self.scale)
        centring = Centring.split(self.mean, None, scale, dtype).on(device)
        axes = device.asarray(self.axes, dtype)
        weights = None if score_weights is None else device.asarray(score_weights, dtype)

        def distances(rows: Array) -> Array:
            rows = Tile(device, device.densify(rows), centring, dtype).dense()
            scores = rows @ axes.T
            total = 0.0 if weights is None else (scores * scores) @ weights
            if weights is None or count < width:
                # |row|² - |scores|² would cancel where the model fits well.
                residuals = scores @ axes
                residuals -= rows
                total = total + device.squares(residuals.T)
            return total

        return distances
