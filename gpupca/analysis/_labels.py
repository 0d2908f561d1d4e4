"""The indexes of tables: a model's features, and an input's samples. Only this imports pandas."""

from typing import Any

import numpy as np

from .._arrays.types import Host, is_instance
from ._model import component_axis, component_names


def pandas() -> Any:
    try:
        import pandas
    except ImportError as error:
        raise ImportError(
            "gpupca.analysis needs pandas. Install the analysis extra: "
            "pip install 'gpupca[analysis]'"
        ) from error
    return pandas


def by_component(values: Host, index: Any) -> Any:
    """Return a table with a column for each component."""
    return pandas().DataFrame(values, index, component_names(values.shape[1]))


def feature_index(model: Any) -> Any:
    """Return the features' labels. On a grid, there is a level for each axis."""
    if len(getattr(model, "feature_shape_", ())) > 1:
        maps = model.component_maps_
        return _grid_index(maps, range(1, maps.ndim))
    if hasattr(model, "feature_labels_"):
        return pandas().Index(model.feature_labels_)
    return pandas().Index([f"x{index}" for index in range(model.components_.shape[1])])


def sample_index(model: Any, X: Any, scores: Any) -> Any:
    """Return the labels of the samples of one array or table, given its scores."""
    if is_instance(X, "pandas", "DataFrame"):
        return X.index
    if is_instance(X, "anndata", "AnnData"):
        return X.obs_names
    if is_instance(X, "xarray", "DataArray") and not hasattr(scores, "dims"):
        given = 1 if model.feature_axes is None else model.feature_axes
        return _grid_index(X, np.delete(np.arange(X.ndim), given))
    return _grid_index(scores, np.delete(np.arange(scores.ndim), component_axis(model, scores)))


def joined_index(indexes: list[Any]) -> Any:
    """Return the blocks' labels in order. Blocks that only count their rows are counted on."""
    whole = indexes[0].append(indexes[1:])
    counted = all(isinstance(index, pandas().RangeIndex) and not index.start for index in indexes)
    return pandas().RangeIndex(len(whole)) if counted and len(indexes) > 1 else whole


def _grid_index(array: Any, axes: Any) -> Any:
    levels = [
        array.get_index(array.dims[axis])
        if hasattr(array, "dims")
        else pandas().RangeIndex(array.shape[axis])
        for axis in axes
    ]
    if len(levels) > 1:
        return pandas().MultiIndex.from_product([level.to_flat_index() for level in levels])
    return levels[0] if levels else pandas().RangeIndex(1)
