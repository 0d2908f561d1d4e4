"""The "full" solver: an SVD that never squares the data."""

from .._core import accuracy
from .._core.graded import graded_svd
from .._core.spectrum import Spectrum
from .._plan.options import Options
from .._plan.plan import Step
from .._runners.local import Runner
from .first_pass import read_matrix
from .matrix import Solved


def full_svd(runner: Runner, options: Options, step: Step) -> Solved:
    """Reduce the data to a triangle with the same singular values, in float64, and take its SVD.

    With m = min(n, p), it costs 2 * n * p * m slow operations and a few m x m matrices, in two
    passes (three for wide data).
    """
    data, backend = read_matrix(runner, options, step), runner.backend
    triangle = data.r_factor()
    if not data.transposed and accuracy.is_graded(data.stats.squares):
        spectrum = graded_svd(backend.to_host(triangle), data.stats.most_rank)
    else:
        _, singular, vectors = backend.xp.linalg.svd(triangle, full_matrices=False)
        values = backend.to_host(singular) ** 2
        values = accuracy.zero_unresolved(values, accuracy.mixing_error(values[0]))
        spectrum = Spectrum(values, vectors)
    return Solved(data.stats, data.to_axes(spectrum))
