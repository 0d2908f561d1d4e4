"""The "full" solver: an SVD that never squares the data."""

from .._backends.portable import Backend
from .._core.accuracy import MIXED_RESOLUTION, resolved
from .._core.arrays import Array
from .._core.graded import graded_svd, is_graded
from .._core.spectrum import Spectrum
from .._core.tiles import Tile
from .passes import Standardized


def full_svd(data: Standardized) -> Spectrum:
    """Reduce the data to a triangle with the same singular values, in float64, and take its SVD.

    With m = min(n, p), it costs 2 * n * p * m slow operations and a few m x m matrices, in two
    passes (three for wide data).
    """
    triangle = data.backend.asarray(data.fold(_triangle, _join))
    if not data.transposed and is_graded(data.problem.squares):
        return data.spectrum(graded_svd(data.backend.to_host(triangle), data.problem.rank))
    _, singular, vectors = data.backend.xp.linalg.svd(triangle, full_matrices=False)
    values = data.backend.to_host(singular) ** 2
    values = resolved(values, 2 * MIXED_RESOLUTION**2 * values[0])
    return data.spectrum(Spectrum(values, vectors, complete=True))


def _triangle(tile: Tile) -> Array:
    return tile.device.triangle(tile.dense())


def _join(backend: Backend, first: Array, second: Array) -> Array:
    return backend.triangle(backend.xp.concat([first, second]))
