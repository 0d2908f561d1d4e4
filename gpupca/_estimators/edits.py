"""Keeping a model's methods right when its attributes have been sliced, reordered or assigned."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import numpy as np

from .._arrays.dtypes import precision_of
from .._arrays.types import Host
from .._core import likelihood
from .._core.model import Model

#: The attributes that must be there, and agree, for each kind of method.
FOR_SCORES = ("components_", "mean_")
FOR_WHITENING = (*FOR_SCORES, "explained_variance_")
FOR_LIKELIHOOD = (*FOR_WHITENING, "noise_variance_")
#: Two axes are the same, but for sign and rounding, when their marks are this close.
SAME_MARK = 2e-5


@dataclass(frozen=True)
class Record:
    """What a fit left in the attributes, against which an edit shows."""

    variances: Host
    noise: float
    #: The number of directions over which the noise variance is the mean.
    noise_directions: float
    #: Two numbers that identify each axis.
    marks: Host
    standardized: bool

    @classmethod
    def of(cls, attributes: Mapping[str, Any], noise_directions: float) -> Self:
        return cls(
            variances=np.array(attributes["explained_variance_"], float),
            noise=float(attributes["noise_variance_"]),
            noise_directions=float(noise_directions),
            marks=_marks(np.asarray(attributes["components_"])),
            standardized=attributes["scale_"] is not None,
        )

    def origins(self, axes: Host) -> Host:
        """Return which fitted component each axis is, or -1 for one that was assigned."""
        marks, origins = _marks(axes), np.arange(len(axes))
        fitted = self.marks[: len(axes)]
        if fitted.shape == marks.shape and np.abs(marks - fitted).max(initial=0) < SAME_MARK:
            return origins
        for index, mark in enumerate(marks):
            (matches,) = np.nonzero(np.abs(self.marks - mark).max(axis=1) < SAME_MARK)
            origins[index] = index if index in matches else matches[0] if len(matches) else -1
        return origins


def current_model(
    state: Mapping[str, Any], needed: tuple[str, ...], scale: Any, whiten: bool | str, eps: float
) -> Model:
    """Return the model that an estimator's attributes describe now."""
    axes, record = np.asarray(state["components_"]), state.get("_gpupca_record")
    if axes.ndim != 2:
        raise ValueError(f"components_ has shape {axes.shape}, and must have one axis a row.")
    axes = axes if axes.dtype.kind == "f" else axes.astype(float)
    mean = _for_each_feature("mean_", state["mean_"], axes)
    scale = None if scale is None else _for_each_feature("scale_", scale, axes)
    live = None
    if "feature_weight_" in state:
        weights = _for_each_feature("feature_weight_", state["feature_weight_"], axes)
        if not weights.all():
            live = weights > 0
            mean = np.where(np.isnan(mean) & ~live, 0, mean)
        if not np.isin(weights, (0, 1)).all():
            scale = (1 if scale is None else scale) / np.sqrt(np.where(weights > 0, weights, 1))
    variances = np.asarray(state.get("explained_variance_", ()))
    noise = float(state.get("noise_variance_", 0))
    if "explained_variance_" in needed:
        variances = _paired_variances(record, axes, variances)
    if "noise_variance_" in needed:
        noise = _current_noise(record, axes, variances, noise)
    # Where they are not needed they only set the care to take, and the smallest ask for the most.
    n_spare = len(variances) - len(axes)
    smallest = variances[n_spare:] if n_spare >= 0 else None
    n_rows = state.get("n_samples_") or axes.shape[1]
    model = Model(mean, scale, axes, smallest, noise, whiten, n_rows, precision_of(axes), eps, live)
    return likelihood.diagonalized(model) if "noise_variance_" in needed else model


def _for_each_feature(name: str, value: Any, axes: Host) -> Host:
    values = np.asarray(value, float)
    if values.shape == axes.shape[1:]:
        return values
    if values.ndim:
        raise ValueError(f"{name} has shape {values.shape}, and components_ has {axes.shape}.")
    return np.full(axes.shape[1], values)


def _paired_variances(record: Record | None, axes: Host, variances: Host) -> Host:
    """Return the variance of each axis, or refuse if an edit has parted the two."""
    count = len(axes)
    origins = np.full(count, -1) if record is None else record.origins(axes)
    (moved,) = np.nonzero(origins != np.arange(count))
    if len(variances) < count or (len(variances) > count and len(moved)):
        raise ValueError(
            f"components_ has {count} rows, and explained_variance_ has {len(variances)} entries. "
            "Assign or slice them together."
        )
    if record is None or not len(record.variances):
        return variances[:count]
    if not np.array_equal(variances[:count], record.variances[origins]):
        # A variance that was assigned is the user's business. Another axis's is a slip.
        anothers = np.isin(variances[:count], record.variances) & (origins >= 0)
        if anothers.any() and (variances[:count] != record.variances[origins])[anothers].any():
            raise ValueError(
                "components_ and explained_variance_ were sliced or reordered in different ways. "
                "Index both in the same way."
            )
    return variances[:count]


def _current_noise(record: Record | None, axes: Host, variances: Host, noise: float) -> float:
    """Return the noise variance, with that of any components that were cut, unless it was set."""
    count = len(axes)
    if record is None or noise != record.noise or count >= len(record.variances):
        return noise
    kept = record.origins(axes)
    if (kept < 0).any():
        if not np.array_equal(variances, record.variances[:count]):
            raise ValueError(
                "components_ was replaced by fewer axes, so noise_variance_ no longer holds. "
                "Assign it too: it is the mean variance in the directions that they leave."
            )
        kept = np.arange(count)
    dropped = np.delete(record.variances, kept)
    total = noise * record.noise_directions + dropped.sum()
    return float(total / (record.noise_directions + len(dropped)))


def _marks(axes: Host) -> Host:
    marks: Host = np.abs(axes @ _probes(axes.shape[1], axes.dtype == np.float32)).astype(float)
    return marks


@lru_cache(maxsize=4)
def _probes(width: int, narrow: bool) -> Host:
    """Return two arbitrary columns. Saved models depend on them, so they are integer formulas."""
    index = np.arange(1, width + 1)[:, None]
    squares = (index * [40_503, 25_117] % [65_521, 65_519]) ** 2 % [8_191, 8_179]
    probes: Host = (squares / 4096 - 1).astype("float32" if narrow else "float64")
    return probes
