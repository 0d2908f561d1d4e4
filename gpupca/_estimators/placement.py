"""Where the samples of a shaped input lie, by which its results get their axes and labels."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from .._arrays import interchange
from .._arrays.layout import Layout, interleave
from .._arrays.types import Array, is_instance
from .._sources.grid import Grid

#: The name of the components' dimension in a DataArray.
COMPONENT = "component"


class Placement(NamedTuple):
    """It holds none of the input's values."""

    sample_shape: tuple[int, ...]
    #: Where the feature axes lie in an array of features.
    feature_axes: tuple[int, ...]
    grid: Grid
    #: The input's coordinates along its sample axes, if results are to be DataArrays.
    coordinates: dict[Any, Any] | None = None
    sample_names: tuple[Any, ...] = ()

    @classmethod
    def of(cls, data: Any, layout: Layout, grid: Grid, *, labelled: bool) -> Self:
        if not (labelled and is_instance(data, "xarray", "DataArray")):
            return cls(layout.sample_shape, layout.feature_axes, grid)
        names = tuple(data.dims[axis] for axis in layout.sample_axes)
        if COMPONENT in names:
            raise ValueError(
                f"X has a sample dimension called {COMPONENT!r}, which scores need for their own. "
                f"Rename it, as by X.rename({COMPONENT}='part')."
            )
        others = [name for name, axis in data.coords.items() if not set(axis.dims) <= set(names)]
        coordinates = data.coords.to_dataset().drop_vars(others).coords
        return cls(layout.sample_shape, layout.feature_axes, grid, coordinates, names)

    @classmethod
    def joined(cls, blocks: Sequence[Self]) -> Self | None:
        """Lay blocks end to end along their first sample axis, or else return None."""
        first = blocks[0]
        if len({(b.sample_shape[1:], b.feature_axes, b.sample_names) for b in blocks}) > 1:
            return None
        if not any(block.sample_shape for block in blocks):  # Each is one sample.
            axes = tuple(axis + 1 for axis in first.feature_axes)
            return cls((len(blocks),), axes, first.grid)
        if not all(block.sample_shape for block in blocks):
            return None
        length = sum(block.sample_shape[0] for block in blocks)
        return first._replace(sample_shape=(length, *first.sample_shape[1:]))

    def layout(self, form: str, width: int) -> Layout:
        """Return the layout of a result whose rows have this width."""
        if form == "features":
            return Layout.of(self.sample_shape, self.grid.shape, self.feature_axes)
        if form == "scores":
            return Layout.of(self.sample_shape, (width,), (min(self.feature_axes),))
        return Layout(self.sample_shape, ())

    def restore(self, result: Array, form: str) -> Any:
        """Give the rows' results their axes, and their labels if the input had them."""
        layout = self.layout(form, result.shape[-1])
        array = result if layout.is_matrix else layout.from_matrix(result)
        if self.coordinates is None:
            return array
        names: tuple[str, ...] = ()
        coordinates = {}
        if form == "features":
            names, coordinates = self.grid.names, grid_coordinates(self.grid)
        elif form == "scores":
            names, coordinates = (COMPONENT,), component_coordinates(result.shape[-1])
        dimensions = interleave(self.sample_names, names, layout.feature_axes)
        return labelled(array, dimensions, self.coordinates).assign_coords(coordinates)

    def concatenate(self, parts: list[Any]) -> Any:
        """Join the labelled results of blocks."""
        return sys.modules["xarray"].concat(parts, self.sample_names[0], join="exact")

    def aligned(self, weights: Any) -> Any:
        """Return labelled weights with the samples' axes in order. Those it lacks have length 1."""
        if not set(weights.dims) <= set(self.sample_names):
            raise ValueError(
                f"sample_weight has the dimensions {weights.dims}, and the samples of X have "
                f"{self.sample_names}."
            )
        lacking = [name for name in self.sample_names if name not in weights.dims]
        return weights.expand_dims(lacking).transpose(*self.sample_names)


def labelled(array: Array, dimensions: Sequence[Any], coordinates: Any) -> Any:
    """Return a DataArray, which cannot hold every library's arrays."""
    import xarray

    held = array if hasattr(array, "__array_function__") else interchange.to_host(array)
    return xarray.DataArray(held, coords=coordinates, dims=dimensions)


def grid_coordinates(grid: Grid) -> dict[str, Any]:
    return {name: (axes, values) for name, axes, values in grid.coordinates}


def component_coordinates(count: int) -> dict[str, Any]:
    return {COMPONENT: np.arange(1, count + 1)}
