"""A fitted model as functions of rows: scores, reconstructions, residuals and likelihoods."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.linalg import solve_triangular

from . import rank
from .arrays import EPS, Array, Device, Host, Precision
from .graded import BEYOND_MIXING
from .tiles import SMALL_MEAN, Centring, Tile

#: Maps a chunk of rows to its results.
RowFunction: TypeAlias = Callable[[Array], Array]
#: Deviations below this leave float32 too little room before its subnormal values.
TINY = 1e-28
#: With noise below this share of the largest variance, float32 would round residuals away.
FAINT_NOISE = 1e-6
#: Axes this close to orthonormal are so but for their rounding.
ORTHONORMAL = 1e-4


def whitening(xp: Array, axes: Array, variances: Array, rounding: Array) -> Array:
    """Return the factor that gives each score unit variance, and 0 for a null component."""
    return 1 / xp.sqrt(xp.where(rank.is_null(axes, variances, rounding), xp.inf, variances))


def unscaled_axes(xp: Array, axes: Array, variances: Array | None, scale: Array | None) -> Array:
    """Return the matrix from scores, whitened if `variances` is given, to centred rows."""
    if variances is not None:
        axes = axes * xp.sqrt(variances)[..., None]
    return axes if scale is None else axes * scale[..., None, :]


class Projection(NamedTuple):
    """The attributes that make up a model. Each method prepares a function for one device."""

    mean: Host
    scale: Host | None
    axes: Host
    #: None for a model that was put together without them, and does not need them for this call.
    variances: Host | None
    noise: float
    whiten: bool
    rows: float

    def scores(self, device: Device, dtype: Precision, size: int) -> RowFunction:
        """Prepare `transform` for about `size` stored values."""
        matrix, dtype = self.axes, self._precision(dtype)
        if self.whiten and len(matrix):
            matrix = matrix * self._whitening()[:, None]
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
        count, width = self.axes.shape
        smallest = self.noise if count < width else np.inf
        return self._distances(device, dtype, 1.0, None, smallest)

    def log_likelihoods(self, device: Device, dtype: Precision, size: int) -> RowFunction:
        """Prepare `score_samples`: the log density of probabilistic PCA."""
        count, width = self.axes.shape
        variances = self._invertible_variances()
        # Measuring in units of the smallest variance keeps the squares within float32's range.
        unit = self.noise if count < width else variances.min()
        log_determinant = np.log(variances).sum() + (width - count) * np.log(unit)
        constant = float(log_determinant + width * np.log(2 * np.pi))
        distances = self._distances(device, dtype, unit**0.5, unit / variances, unit)
        return lambda rows: -0.5 * (distances(rows) + constant)

    def covariance(self) -> Host:
        """Return the covariance of probabilistic PCA."""
        return self._matrix(np.maximum(self._variances(), self.noise), self.noise)

    def precision(self) -> Host:
        """Return the inverse of `covariance`, which has the same axes."""
        count, width = self.axes.shape
        variances = self._invertible_variances()
        return self._matrix(1 / variances, 1 / self.noise if count < width else 0.0)

    def diagonalized(self) -> "Projection":
        """Return the same covariance on orthonormal axes, which edited ones may not be."""
        if self.is_orthonormal():
            return self
        signal = np.sqrt(np.maximum(self._variances() - self.noise, 0))
        _, singular, axes = np.linalg.svd(signal[:, None] * self.axes, full_matrices=False)
        return self._replace(axes=axes, variances=singular**2 + self.noise)

    def is_orthonormal(self) -> bool:
        """Tell whether the axes are orthonormal, from what they do to one arbitrary vector."""
        probe = np.cos(np.arange(len(self.axes)) ** 2.0).astype(self.axes.dtype)
        return bool(np.abs(self.axes @ (probe @ self.axes) - probe).max(initial=0) < ORTHONORMAL)

    def _variances(self) -> Host:
        assert self.variances is not None
        return self.variances.astype(float)

    def _stored(self) -> Precision:
        return "float32" if self.axes.dtype == np.float32 else "float64"

    def _whitening(self) -> Host:
        variances = self._variances()
        total = variances.sum() + self.noise * len(self.mean)
        if variances.min() > rank.most_rounding(total, self._mean(), self.rows, self._stored()):
            return variances**-0.5
        axes = self.axes.astype(float, copy=False)
        factors: Host = whitening(np, axes, variances, self._rounding(axes))
        return factors

    def _rounding(self, axes: Host) -> Host:
        rounding: Host = rank.model_rounding(
            np, axes, self._variances(), self.noise, self._mean(), self.rows, self._stored()
        )
        return rounding

    def _precision(self, wanted: Precision) -> Precision:
        """Return float64 for data near the bottom of float32's range, which a GPU takes for 0."""
        if wanted == "float64":
            return wanted
        if self.scale is not None:
            return "float64" if self.scale.min() < TINY else wanted
        # Variances that float32 holds are those of data far above that.
        if self.variances is None or self.variances.dtype == np.float32:
            return wanted
        smallest = self.variances.min(where=self.variances > 0, initial=np.inf)
        return "float64" if smallest < TINY**2 else wanted

    def _mean(self) -> Host:
        return self.mean if self.scale is None else self.mean / self.scale

    def _mean_is_large(self) -> bool:
        """Tell whether the mean must be subtracted before the product."""
        if self.variances is None:
            return True
        limit = SMALL_MEAN * np.sqrt(self._variances())
        return bool((np.linalg.norm(self.axes * self._mean(), axis=1) > limit).any())

    def _invertible_variances(self) -> Host:
        variances: Host = np.maximum(self._variances(), self.noise)
        axes, (count, width) = self.axes.astype(float, copy=False), self.axes.shape
        rounding, left = self._rounding(axes), self.noise * (width - count)
        eps = EPS[self._stored()]
        if rank.is_null(axes, variances, rounding).any() or (
            count < width and rank.is_null_residual(np, axes, variances, left, None, rounding, eps)
        ):
            raise np.linalg.LinAlgError(
                "The model's covariance is singular, so it has no precision or likelihood: its "
                f"{count} components leave no variance in some of the {width} directions. "
                "Fit fewer components than the rank of the data."
            )
        return variances

    def _is_faint(self, variance: float) -> bool:
        """Tell whether the rounding of float32 axes would show beside this variance."""
        return self.variances is not None and variance < FAINT_NOISE * self._variances().max(
            initial=0
        )

    def _exact_axes(self) -> Host:
        """Return the axes in float64, orthonormal again if only rounding kept them from it."""
        axes = self.axes.astype(float, copy=False)
        if self.axes.dtype == np.float32 and self.is_orthonormal():
            # In order, so that a small component takes nothing from a large one.
            factor = np.linalg.cholesky(axes @ axes.T)
            axes = solve_triangular(factor, axes, lower=True, check_finite=False)
        return axes

    def _matrix(self, along_axes: Host, elsewhere: float) -> Host:
        assert self.variances is not None
        dtype = np.result_type(self.variances, np.float32)
        faint = self._is_faint(self.noise or self._variances().min(initial=np.inf))
        axes = self._exact_axes() if faint else self.axes.astype(dtype, copy=False)
        matrix: Host = (axes.T * (along_axes - elsewhere).astype(axes.dtype)) @ axes
        matrix.flat[:: len(matrix) + 1] += elsewhere
        return matrix.astype(dtype, copy=False)

    def _distances(
        self, device: Device, dtype: Precision, unit: float, weights: Host | None, smallest: float
    ) -> RowFunction:
        """Prepare each row's squared residual plus its weighted squared scores, in `unit`.

        `smallest` is the least variance that they must resolve.
        """
        (count, width), faint = self.axes.shape, self._is_faint(smallest)
        dtype = "float64" if faint else self._precision(dtype)
        scale = unit * (np.ones(width) if self.scale is None else self.scale)
        centring = Centring.split(self.mean, None, scale, dtype).on(device)
        axes = device.asarray(self._exact_axes() if faint else self.axes, dtype)
        twice = (
            faint and smallest < BEYOND_MIXING * self._variances().max() and self.is_orthonormal()
        )
        factors = None if weights is None else device.asarray(weights, dtype)

        def distances(rows: Array) -> Array:
            rows = Tile(device, device.densify(rows), centring, dtype).dense()
            scores = rows @ axes.T
            total = 0.0 if factors is None else (scores * scores) @ factors
            if factors is None or count < width:
                # |row|² - |scores|² would cancel where the model fits well.
                residuals = scores @ axes
                residuals -= rows
                if twice:  # Or the rounding of the largest columns would swamp the others.
                    residuals -= (residuals @ axes.T) @ axes
                total = total + device.squares(residuals.T)
            return total

        return distances
