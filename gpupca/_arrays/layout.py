"""An array of any shape as a matrix: some axes hold the features, and the others the samples."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
from array_api_compat import array_namespace

from . import interchange
from .types import Array

#: A slice of each axis.
type Box = tuple[slice, ...]


class Layout(NamedTuple):
    """Rows run over the sample axes, and columns over the feature axes, both in C order."""

    shape: tuple[int, ...]
    #: Counted from the front, in the order in which they are flattened.
    feature_axes: tuple[int, ...]

    @classmethod
    def of(
        cls, sample_shape: Sequence[int], feature_shape: Sequence[int], axes: tuple[int, ...]
    ) -> Self:
        """Return the layout whose feature axes, of this shape, lie at `axes`."""
        return cls(interleave(sample_shape, feature_shape, axes), axes)

    @property
    def sample_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis in range(len(self.shape)) if axis not in self.feature_axes)

    @property
    def sample_shape(self) -> tuple[int, ...]:
        return tuple(self.shape[axis] for axis in self.sample_axes)

    @property
    def feature_shape(self) -> tuple[int, ...]:
        return tuple(self.shape[axis] for axis in self.feature_axes)

    @property
    def matrix_shape(self) -> tuple[int, int]:
        return math.prod(self.sample_shape), math.prod(self.feature_shape)

    @property
    def is_matrix(self) -> bool:
        """Whether the array is its own matrix."""
        return len(self.shape) == 2 and self.feature_axes == (1,)

    def samples_first(self, array: Array) -> Array:
        """Return a view with the sample axes before the feature axes."""
        return _permuted(array, (*self.sample_axes, *self.feature_axes))

    def to_matrix(self, array: Array) -> Array:
        """Return the whole matrix, which is a copy unless the strides allow a view."""
        return _reshaped(self.samples_first(array), self.matrix_shape)

    def from_matrix(self, matrix: Array) -> Array:
        """Undo `to_matrix`."""
        order = (*self.sample_axes, *self.feature_axes)
        array = _reshaped(matrix, (*self.sample_shape, *self.feature_shape))
        return _permuted(array, tuple(order.index(axis) for axis in range(len(order))))

    def is_view(self, array: Array) -> bool:
        """Tell whether `to_matrix` needs no copy. That is unknown for an array with no strides."""
        strides = array.stride() if hasattr(array, "stride") else getattr(array, "strides", None)
        if strides is None:
            return False
        twin = np.lib.stride_tricks.as_strided(np.empty(1, "uint8"), self.shape, strides)
        try:
            self.samples_first(twin).reshape(self.matrix_shape, copy=False)
        except ValueError:
            return False
        return True

    def boxes(self, span: slice, axis: int) -> Iterator[tuple[slice, Box, Self]]:
        """Cover some rows (axis 0) or columns (axis 1) with a few boxes of the array.

        Yields each one's place within the span, the box, and its layout.
        """
        cut_axes, start = self.feature_axes if axis else self.sample_axes, 0
        for cuts in _cover(tuple(self.shape[i] for i in cut_axes), span.start, span.stop):
            cut_of = dict(zip(cut_axes, cuts, strict=True))
            box = tuple(cut_of.get(i, slice(0, length)) for i, length in enumerate(self.shape))
            part = self._replace(shape=tuple(cut.stop - cut.start for cut in box))
            stop = start + part.matrix_shape[axis]
            yield slice(start, stop), box, part
            start = stop


def interleave[T](
    of_samples: Sequence[T], of_features: Sequence[T], axes: tuple[int, ...]
) -> tuple[T, ...]:
    """Return one entry for each axis, with those of the features at `axes`."""
    entries = list(of_samples)
    for axis, entry in sorted(zip(axes, of_features, strict=True), key=lambda pair: pair[0]):
        entries.insert(axis, entry)
    return tuple(entries)


def _cover(shape: tuple[int, ...], start: int, stop: int) -> list[Box]:
    """Return the boxes that hold, in order, the entries from `start` to `stop` in C order."""
    if start == stop or not shape:
        return [()] * (stop - start)
    inner_shape, inner = shape[1:], math.prod(shape[1:])
    first_whole, after_whole = math.ceil(start / inner), stop // inner

    def within(index: int, low: int, high: int) -> list[Box]:
        boxes = _cover(inner_shape, low - index * inner, high - index * inner)
        return [(slice(index, index + 1), *box) for box in boxes]

    if first_whole > after_whole:
        return within(after_whole, start, stop)
    whole = (slice(first_whole, after_whole), *(slice(0, length) for length in inner_shape))
    return list(
        chain(
            within(first_whole - 1, start, first_whole * inner),
            [whole] if first_whole < after_whole else [],
            within(after_whole, after_whole * inner, stop),
        )
    )


def _permuted(array: Array, order: tuple[int, ...]) -> Array:
    if order == tuple(range(len(order))):
        return array
    return _namespace(array).permute_dims(array, order)


def _reshaped(array: Array, shape: tuple[int, ...]) -> Array:
    with interchange.at_home(array):
        return _namespace(array).reshape(array, shape)


def _namespace(array: Array) -> Any:
    return np if isinstance(array, np.ndarray) else array_namespace(array)
