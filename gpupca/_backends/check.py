"""Comparing each method of a back end with the portable one's."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import scipy.sparse

from .._arrays import interchange
from .._arrays.types import EPS, Array, Host, Precision
from .._core.accuracy import DEVIATIONS, PRODUCT_ERROR
from .._core.backend import Backend
from . import cuda
from .choice import choose_backend, parse_device

#: Short, narrow, wide, and longer than one product of a scatter.
SHAPES = [(1, 1), (7, 3), (30, 210), (4500, 9)]
#: The methods whose results their callers keep.
NEW_RESULTS = (
    "scatter",
    "sums",
    "squares",
    "shifted_sums",
    "product",
    "matmul",
    "triangle",
    "eigh",
)
LONGEST_CHECKED = 1 << 19
#: A method's name, and a function from a back end to the results of one call.
Case = tuple[str, Callable[[Backend], Any]]


def check_backend(backend: type[Backend] | Backend | str) -> None:
    """Check that each method of a back end agrees with the portable one on NumPy.

    Each is called on several shapes and layouts, in float64, and in float32 if the back end has
    `exact_float32`. None may write to its arguments.

    Parameters
    ----------
    backend : Backend subclass or instance, "cpu" or "cuda"
        Anything that `device` takes.

    Raises
    ------
    AssertionError
        For the first method that fails or differs. The message names it, and its input.

    Examples
    --------
    >>> from gpupca.backends import Backend, check_backend
    >>> class Halved(Backend):
    ...     def scatter(self, rows):
    ...         return rows.T @ rows / 2
    >>> check_backend(Halved)
    Traceback (most recent call last):
    AssertionError: scatter, on 1 x 1 float64 rows in C order: it is off by 5e-01 of its size
    """
    kind, index = parse_device(backend)
    if kind == "cuda" and (obstacle := cuda.obstacle(index)) is not None:
        raise AssertionError(f"There is no GPU to check. {obstacle}")
    theirs, reference = (choose_backend(each, np.empty(0)) for each in (backend, Backend))
    precisions: list[Precision] = ["float64", "float32"] if theirs.exact_float32 else ["float64"]
    with theirs.active():
        if not theirs.free_memory() > 0:
            raise AssertionError("free_memory: it reports none")
        for precision, shape, order in product(precisions, SHAPES, "CF"):
            # A float64 sum may run down all the rows. In float32 that would gather a bias.
            roundings = PRODUCT_ERROR * theirs.scatter_rounding
            allowed = EPS[precision] * (roundings + (shape[0] if precision == "float64" else 0))
            rows = np.random.default_rng(0).normal(1, 1, shape).astype(precision, order=order)  # type: ignore[call-overload]
            for name, call in _cases(rows, precision):
                where = f"{name}, on {shape[0]} x {shape[1]} {precision} rows in {order} order"
                try:
                    _compare(theirs, call(theirs), call(reference), allowed)
                except Exception as error:
                    raise AssertionError(f"{where}: {error}") from error
        if theirs.exact_float32:
            _check_long_sums(theirs)
        if theirs.dither_noise:
            _check_dither(theirs)


def _two_valued(n_rows: int, n_columns: int) -> tuple[Host, Host]:
    """Return float32 rows whose roundings all lean one way, and their float64 scatter."""
    rows = np.random.default_rng(0).choice(np.array([-0.7, 0.1], "float32"), (n_rows, n_columns))
    return rows, rows.T.astype(float) @ rows


def _check_long_sums(backend: Backend) -> None:
    """Give `scatter` a whole chunk of two-valued columns."""
    n_rows = backend.longest_scatter_chunk(LONGEST_CHECKED, 3)
    rows, expected = _two_valued(n_rows, 3)
    allowed = PRODUCT_ERROR * backend.scatter_rounding * EPS["float32"]
    try:
        _compare(backend, backend.scatter(backend.load(rows)), expected, allowed)
    except AssertionError as error:
        raise AssertionError(
            f"scatter, on {n_rows} x 3 float32 rows: {error}. Multiply a few hundred rows at a "
            "time and add the products in float64, or raise scatter_rounding."
        ) from None


def _check_dither(backend: Backend) -> None:
    """The errors must be those of independent noise of the stated size, even on two values."""
    for n_rows, n_columns in (*SHAPES, (LONGEST_CHECKED // 4, 5)):
        rows, expected = _two_valued(n_rows, n_columns)
        shift = backend.asarray(np.zeros(n_columns, "float32"))
        _, found, noise = backend.dithered_sums(backend.load(rows), shift, 0)
        deviation = np.sqrt(np.outer(expected.diagonal(), noise))
        allowed = DEVIATIONS * (deviation + deviation.T) + 4 * EPS["float32"] * expected.max()
        if not (np.abs(backend.to_host(found) - expected) <= allowed).all():
            raise AssertionError(
                f"dithered_sums, on {n_rows} x {n_columns} rows: it is off by more than its noise"
            )


def _compare(backend: Backend, found: Any, expected: Any, allowed: float) -> None:
    if isinstance(expected, tuple):
        for found_part, expected_part in zip(found, expected, strict=True):
            _compare(backend, found_part, expected_part, allowed)
        return
    found, expected = np.asarray(backend.to_host(found), float), np.asarray(expected, float)
    if found.shape != expected.shape:
        raise AssertionError(f"its result has shape {found.shape}, not {expected.shape}")
    error = np.abs(found - expected).max() / (np.abs(expected).max() or 1)
    if not error <= allowed:
        raise AssertionError(f"it is off by {error:.0e} of its size")


def _calling(name: str, *arguments: Any, then: Callable[[Backend, Any], Any] | None = None) -> Case:
    """Return the case that calls a method, with its NumPy and SciPy arguments on the device."""

    def call(backend: Backend) -> Any:
        arrays = [i for i, value in enumerate(arguments) if hasattr(value, "shape")]
        loaded = list(arguments)
        for index in arrays:
            loaded[index] = backend.load(interchange.copy(arguments[index]))
        result = getattr(backend, name)(*loaded)
        if name in NEW_RESULTS:  # Another call must leave this one's result alone.
            getattr(backend, name)(backend.load(2 * arguments[0]), *loaded[1:])
        for index in arrays:
            after = backend.to_host(backend.densify(loaded[index]))
            if not np.array_equal(after, _dense(arguments[index]), equal_nan=True):
                raise AssertionError("it writes to an argument")
        return result if then is None else then(backend, result)

    return name, call


def _dense(array: Array) -> Host:
    return array if isinstance(array, np.ndarray) else array.toarray()


def _add_in_place(rows: Host, shift: Host, backend: Backend) -> tuple[Array, Array]:
    total = backend.asarray(rows.copy("K"))
    return backend.add_to_rows(total, backend.asarray(shift)), total


def _cases(rows: Host, precision: Precision) -> Iterator[Case]:
    (n_rows, n_columns), rng = rows.shape, np.random.default_rng(1)
    shift, weights = rows[0] / 2, rng.random(n_rows).astype(precision)
    thin = rng.random((n_columns, 2)).astype(precision)
    csr = scipy.sparse.csr_matrix(rows * (rows > 1))

    yield "asarray", lambda backend: backend.asarray(rows, "float64")
    yield "load", lambda backend: backend.asarray(backend.load(backend.view(rows > 1)), precision)
    yield "empty", lambda backend: np.array(backend.empty(rows.shape, precision).shape)
    yield _calling("densify", csr)
    yield _calling("scatter", rows)
    yield _calling("sums", rows, None)
    yield _calling("sums", rows, weights)
    yield _calling("squares", rows)
    yield _calling("row_squares", rows)
    yield _calling("subtract", rows, shift, precision)
    yield _calling("subtract", np.abs(9 * rows).astype("uint8"), None, "float64")
    yield "add_to_rows", partial(_add_in_place, rows, shift)
    for block in (rows, csr):
        yield _calling("product", block, thin)
        yield _calling("normal_product", block, thin, -thin[0])
        yield _calling("product", block.T, np.ones((n_rows, 3), precision))
        for root_weights, with_scatter in product((None, weights), (True, False)):
            arguments = (block, shift, root_weights, precision, with_scatter)
            yield _calling("shifted_sums", *arguments, then=lambda _, sums: sums[:2])
    gapped = np.where(rng.random(rows.shape) < 0.3, np.nan, rows).astype(precision)
    for values, row_weights in ((shift, None), (rows, weights)):
        yield _calling("fill", gapped, values)
        yield _calling("observed_sums", gapped, shift, row_weights)
    for value in (1, np.finfo(precision).max, np.nan, -np.inf):
        spoiled = rows.copy("K")
        spoiled[-1, :] = value
        yield _calling("all_finite", spoiled)
    pixels, whole_shift = np.abs(40 * rows).astype("uint8"), np.full(n_columns, 40.0)
    for with_scatter in (True, False):
        arguments = (pixels, whole_shift, None, "float64", with_scatter)
        yield _calling("shifted_sums", *arguments, then=lambda _, sums: sums[:2])
    if precision == "float64":
        yield from _float64_cases(rows, thin)


def _float64_cases(rows: Host, thin: Host) -> Iterator[Case]:
    scatter, count = rows.T @ rows, min(2, *rows.shape)

    def squared(backend: Backend, triangle: Array) -> Host:
        factor = backend.to_host(triangle)
        product: Host = np.triu(factor).T @ factor  # The signs of its rows are free.
        return product

    def recomposed(backend: Backend, pairs: tuple[Host, Array]) -> tuple[Host, ...]:
        if not isinstance(pairs[0], np.ndarray):
            raise AssertionError("its eigenvalues are not in NumPy")
        values, vectors = pairs[0][:count], backend.to_host(pairs[1])
        return values, vectors @ vectors.T, vectors @ scatter @ vectors.T

    def add_outer(backend: Backend) -> Array:
        total = backend.asarray(scatter.copy())
        backend.add_outer(total, thin[:, 0], -1)
        backend.add_outer(total, thin[:, 1], +1, backend.asarray(scatter))
        return total

    yield _calling("matmul", rows, thin)
    yield _calling("triangle", rows, then=squared)
    yield _calling("eigh", scatter, count, then=recomposed)
    yield "eigh", lambda backend: recomposed(backend, backend.eigh(scatter.copy(), count))
    yield "add_outer", add_outer
