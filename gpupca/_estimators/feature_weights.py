"""`feature_weight`, from any form that users hold it in to one weight for each column."""

from typing import Any

import numpy as np

from .._arrays.types import Host, broadcasts_to, is_instance
from .._sources.arrays import host_array
from .._sources.grid import Grid
from .._sources.labels import as_labels, first_conflict
from .._sources.weights import checked_weight_values
from .placement import aligned

#: A negative weight under this share of the largest is 0, as float32's cosine of 90° is.
ROUNDING = 1e-6


def flat_feature_weights(given: Any, columns: dict[str, Any]) -> Host:
    """Check the weights against a model's attributes, or those that it is about to have."""
    n_columns = columns["n_features_in_"]
    grid: Grid = columns.get("_gpupca_grid") or Grid((n_columns,))
    labels = columns.get("feature_names_in_", columns.get("_gpupca_labels"))
    if is_instance(given, "xarray", "DataArray") and grid.names:
        given = aligned(
            given, "feature_weight", grid.names, [*map(grid.labels, range(len(grid.names)))]
        )
    elif is_instance(given, "pandas", "Series"):
        _check_order(labels, given.index)
    elif (
        is_instance(given, "xarray", "DataArray")
        and given.ndim == 1
        and given.dims[0] in given.coords
    ):
        _check_order(labels, given.coords[given.dims[0]])
    weights = host_array(given, "feature_weight").astype(float)
    weights = weights.reshape(grid.shape) if weights.shape == (n_columns,) else weights
    if not broadcasts_to(weights.shape, grid.shape):
        raise ValueError(
            f"feature_weight has shape {weights.shape}, and the features have {grid.shape}. Pass "
            "one weight for each, in that shape. An axis of length 1 is broadcast."
        )
    weights = np.where((-ROUNDING * weights.max() < weights) & (weights < 0), 0, weights)
    if not checked_weight_values(weights, "feature_weight").any():
        raise ValueError("feature_weight is 0 in every column. Give at least one some weight.")
    return np.broadcast_to(weights, grid.shape).flatten()


def _check_order(labels: Host | None, found: Any) -> None:
    if (
        labels is not None
        and (index := first_conflict(as_labels(labels), as_labels(found))) is not None
    ):
        raise ValueError(
            f"feature_weight has the label {str(as_labels(found)[index])!r} where X has "
            f"{str(labels[index])!r}. Put the weights in the order of X's columns, as by .loc."
        )


def storable(given: Any, columns: dict[str, Any]) -> Host:
    """Return the weights as a plain array that means the same."""
    flat = flat_feature_weights(given, columns)
    if is_instance(given, "xarray", "DataArray"):
        return flat.reshape(columns.get("feature_shape_", -1))
    return host_array(given, "feature_weight")
