"""The portable back end: all the arithmetic that PCA asks of a device, in the Array API."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
from array_api_compat import array_namespace, device, is_numpy_namespace

from .._arrays import dtypes, interchange, tracing
from .._arrays.memory import host_memory
from .._arrays.types import Array, Host, Precision, is_sparse
from .scheduling import Scheduling

#: Rows that are summed in one run. Over more, float32 picks up a bias.
RUN_ROWS = 256


class Backend(Scheduling):
    """The arithmetic of PCA, on any Array API library that has float64 and assignment.

    Every method has a working default. Override those that you can do faster, and pass the
    subclass, or an instance, as `device`. Each call of an estimator works on a copy of it. The
    interface is provisional until it has run on a GPU.

    Attributes
    ----------
    xp : module or None
        The array library. None means the data's own, or else NumPy.
    device : object
        The library's device, when `xp` is set.
    name : str
        What a fitted model reports as `device_`.
    exact_float32 : bool
        Whether float32 products are truly float32. An unknown library may run them in TF32 or
        bfloat16, so by default every product is given float64 arrays.
    scatter_rounding : float
        The worst rounding of a float32 `scatter`, as a multiple of BLAS's.
    dither_noise : float
        The usual deviation of the noise in `dithered_sums`, as a share of a column's. While it is
        0, that method is not called.
    tuning : Tuning
        The sizes of blocks and chunks, and the planner's thresholds.

    Examples
    --------
    >>> import gpupca
    >>> class Einsum(gpupca.backends.Backend):
    ...     def scatter(self, rows):
    ...         return self.xp.einsum("ij,ik->jk", rows, rows)
    >>> gpupca.PCA(1, device=Einsum).fit([[0, 0], [3, 4]]).components_.round(6)
    array([[0.6, 0.8]])
    """

    scatter_rounding: float = 1
    dither_noise: float = 0

    # The method itself

    def scatter(self, rows: Array) -> Array:
        """Return ``rows.T @ rows``, as one batched matmul whose products are summed in float64.

        Parameters
        ----------
        rows : array of shape (n, p)
            Dense, in any layout. It must not be written to.

        Returns
        -------
        array of shape (p, p)
            A new array, at least as precise as `rows`. The caller keeps it, and adds to it.
        """
        xp, (n_rows, n_columns) = self.xp, rows.shape
        # Parts at least as long as they are wide keep their products smaller than the rows.
        narrow = rows.dtype == xp.float32
        part_rows = max(RUN_ROWS if narrow else self.tuning.product_rows, n_columns)
        batched = n_rows - n_rows % part_rows
        total = xp.zeros((n_columns, n_columns), dtype=xp.float64, device=self.device)
        if batched:
            stack = xp.reshape(rows[:batched, :], (-1, part_rows, n_columns))
            total += xp.sum(xp.matrix_transpose(stack) @ stack, axis=0, dtype=xp.float64)
        if batched < n_rows:
            total += self.asarray(rows[batched:, :].T @ rows[batched:, :], "float64")
        return total

    def eigh(self, matrix: Array, count: int) -> tuple[Host, Array]:
        """Return the leading eigenpairs of a symmetric matrix.

        Parameters
        ----------
        matrix : float64 array of shape (p, p)
            On the device, or in NumPy.
        count : int

        Returns
        -------
        values : ndarray of shape (count,) or longer
            Descending.
        vectors : array of shape (count, p)
            Orthonormal rows.
        """
        values, vectors = descending_eigh(self.xp, self.asarray(matrix), count)
        return self.to_host(values), vectors

    # Other arithmetic

    def subtract(self, rows: Array, shift: Array | None, precision: Precision) -> Array:
        """Return ``rows - shift``.

        Parameters
        ----------
        rows : array of shape (n, p)
            Dense, of any real dtype.
        shift : array of shape (p,) or None
        precision : "float32" or "float64"

        Returns
        -------
        array of shape (n, p), in `precision`
            The caller neither writes to it nor keeps it past the next call, so it may be `rows`
            itself or a buffer.
        """
        rows = self.asarray(rows, precision)
        return rows if shift is None else rows - shift

    def add_to_rows(self, rows: Array, shift: Array) -> Array:
        """Add `shift` to `rows` in place, unless they are immutable, and return the result.

        Parameters
        ----------
        rows : array of shape (n, p)
        shift : array of shape (p,), of the same dtype

        Returns
        -------
        array of shape (n, p)
        """
        rows += shift
        return rows

    def sums(self, rows: Array, weights: Array | None) -> Array:
        """Return the sum of the rows.

        Parameters
        ----------
        rows : array of shape (n, p)
        weights : array of shape (n,) or None

        Returns
        -------
        array of shape (p,)
        """
        xp, (n_rows, n_columns) = self.xp, rows.shape
        terms = rows if weights is None else rows * weights[:, None]
        # In two stages, because one sum down a few long columns leaves most of a GPU idle.
        in_runs, parts = n_rows - n_rows % RUN_ROWS, []
        if in_runs:
            runs = xp.reshape(terms[:in_runs, :], (in_runs // RUN_ROWS, RUN_ROWS, n_columns))
            parts.append(xp.sum(runs, axis=1, dtype=xp.float64))
        if in_runs < n_rows:
            parts.append(self.asarray(terms[in_runs:, :], "float64"))
        return xp.sum(interchange.concatenate(parts), axis=0)

    def squares(self, rows: Array) -> Array:
        """Return the diagonal of `scatter`.

        Parameters
        ----------
        rows : array of shape (n, p)

        Returns
        -------
        array of shape (p,)
        """
        return self.sums(rows * rows, None)

    def row_squares(self, rows: Array) -> Array:
        """Return each row's sum of squares, as for its residuals.

        Parameters
        ----------
        rows : array of shape (n, p)

        Returns
        -------
        array of shape (n,)
        """
        return self.squares(rows.T)

    def shifted_sums(
        self,
        block: Array,
        shift: Array,
        root_weights: Array | None,
        precision: Precision,
        with_scatter: bool,
    ) -> tuple[Array, Array, Array | None]:
        """Apply `subtract`, `sums` and `scatter` to a block, one chunk at a time.

        Override it to fuse the three.

        Parameters
        ----------
        block : dense or CSR matrix of shape (n, p)
        shift : array of shape (p,)
        root_weights : array of shape (n,) or None
        precision : "float32" or "float64"
            That of the products. A float32 block's values may move by their own rounding in either.
        with_scatter : bool
            If False, `squares` takes the place of `scatter`.

        Returns
        -------
        sums : float64 array of shape (p,)
        scatter : float64 array of shape (p, p) or (p,)
        peak : array of shape (p,) or None
            Each column's greatest mean square in any chunk, by which a huge value shows. None if
            such a value cannot spoil the sums, as in float64.
        """
        (n_rows, n_columns), sums, scatter, peak = block.shape, None, None, None
        fewest = self.scatter_rows(n_columns) if with_scatter else 1
        for span in self.chunks(n_rows, n_columns, fewest):
            rows = self.subtract(self.densify(block[span, :]), shift, precision)
            root = None if root_weights is None else root_weights[span]
            if root is not None:
                rows = rows * root[:, None]
            sums = accumulate(self, sums, self.sums(rows, root))
            product = self.scatter(rows) if with_scatter else self.squares(rows)
            if precision == "float32":
                mean_squares = diagonal(product) / max(rows.shape[0], RUN_ROWS)
                peak = mean_squares if peak is None else self.xp.maximum(peak, mean_squares)
            scatter = accumulate(self, scatter, product)
        return sums, scatter, peak

    def dithered_sums(self, block: Array, shift: Array, seed: int) -> tuple[Array, Array, Host]:
        """Do as `shifted_sums`, with exact products of values that are first rounded at random.

        Parameters
        ----------
        block : dense array of shape (n, p)
        shift : float32 array of shape (p,)
        seed : int
            The same in every fit of the same data, and different for each block.

        Returns
        -------
        sums : float64 array of shape (p,)
        scatter : float64 array of shape (p, p)
            Less the squares of the roundings, which must be independent and have a mean of 0.
        noise : ndarray of shape (p,)
            The greatest variance of any rounding in each column.
        """
        wide_shift = self.asarray(shift, "float64")
        sums, scatter, _ = self.shifted_sums(block, wide_shift, None, "float64", True)
        return sums, scatter, np.zeros(block.shape[1])

    def observed_sums(self, block: Array, shift: Array, weights: Array | None) -> Array:
        """Sum what is not NaN in each column of ``block - shift``.

        Parameters
        ----------
        block : dense array of shape (n, p)
        shift : array of shape (p,)
            In the precision to work in, as the weights are.
        weights : array of shape (n,) or None

        Returns
        -------
        float64 array of shape (3, p)
            The weight of those values, their weighted sum, and that of their squares.
        """
        xp, precision, total = self.xp, dtypes.precision_of(shift), None
        for span in self.chunks(block.shape[0], 2 * block.shape[1]):
            rows = self.subtract(block[span, :], shift, precision)
            is_observed = self.asarray(rows == rows, precision)
            rows = self.fill(rows, xp.zeros_like(shift))
            own = None if weights is None else weights[span]
            sums = [self.sums(terms, own) for terms in (is_observed, rows, rows * rows)]
            total = accumulate(self, total, xp.stack(sums))
        return total

    def fill(self, rows: Array, values: Array) -> Array:
        """Return the rows with each NaN replaced.

        Parameters
        ----------
        rows : floating-point array of shape (n, p)
        values : array of shape (p,) or (n, p)
            In the same precision.

        Returns
        -------
        array of shape (n, p)
            The caller does not keep it past the next call, so it may be a buffer.
        """
        return self.xp.where(self.xp.isnan(rows), values, rows)

    def product(self, block: Array, thin: Array) -> Array:
        """Return ``block @ thin``, as in `transform` and in Krylov's passes.

        Parameters
        ----------
        block : dense or sparse matrix of shape (n, p)
        thin : array of shape (p, k)
            In the block's precision.

        Returns
        -------
        array of shape (n, k)
            A new array.
        """
        # BLAS is about a fifth faster when the thin matrix comes first.
        return block @ thin if is_sparse(block) else (thin.T @ block.T).T

    def normal_product(self, block: Array, thin: Array, offset: Array) -> tuple[Array, Array]:
        """Apply `product` to a block, and then to its transpose. Override it to read them once.

        Parameters
        ----------
        block : dense or CSR matrix of shape (n, p)
        thin : array of shape (p, k)
        offset : array of shape (k,)

        Returns
        -------
        scores : array of shape (n, k)
            ``block @ thin - offset``.
        product : array of shape (p, k)
            ``block.T @ scores``.
        """
        scores = self.product(block, thin)
        scores -= offset
        return scores, self.product(block.T, scores)

    def matmul(self, left: Array, right: Array) -> Array:
        """Return ``left @ right``, using the whole device.

        Parameters
        ----------
        left, right : float64 arrays of shapes (m, n) and (n, k)

        Returns
        -------
        array of shape (m, k)
        """
        return left @ right

    def add_outer(self, total: Array, root: Host, sign: int, term: Array | None = None) -> None:
        """Add ``sign * outer(root, root)``, and any `term`, to a symmetric matrix in place.

        Parameters
        ----------
        total : float64 array of shape (p, p)
        root : ndarray of shape (p,)
        sign : 1 or -1
        term : float64 array of shape (p, p), optional
        """
        total += self.asarray(sign * root)[:, None] * self.asarray(root)
        if term is not None:
            total += term

    def triangle(self, rows: Array) -> Array:
        """Return the R of a QR factorization.

        Parameters
        ----------
        rows : float64 array of shape (n, p)

        Returns
        -------
        array of shape (min(n, p), p)
        """
        return self.xp.linalg.qr(rows)[1]

    def all_finite(self, array: Array) -> bool:
        """Tell whether no value of a dense floating-point array is NaN or infinite."""
        array = tracing.detach(array)
        # A sum is quicker, and is in doubt only if it is not finite itself.
        return math.isfinite(self.xp.sum(array)) or bool(self.xp.all(self.xp.isfinite(array)))

    # Moving data

    def active(self) -> AbstractContextManager[Any]:
        """Return the context in which each call of an estimator runs."""
        return _quietly_beside(self._example)

    def asarray(self, array: Array, precision: Precision | None = None) -> Array:
        """Return a NumPy array, or one of this back end, on the device and in `precision`."""
        if not isinstance(array, np.ndarray | np.generic):
            dtype = array.dtype if precision is None else getattr(self.xp, precision)
            return self.xp.astype(array, dtype, copy=False)
        if is_numpy_namespace(self.xp):
            return np.asarray(array, precision)
        # A copy, since another library may not take NumPy's strides or read-only memory.
        copied = np.array(array, precision or dtypes.portable_dtype(np.asarray(array)))
        return self.xp.asarray(copied, device=self.device)

    def to_host(self, array: Array) -> Host:
        """Return one of this back end's arrays in NumPy."""
        host: Host = interchange.to_host(array)
        return host

    def empty(self, shape: tuple[int, ...], precision: Precision) -> Array:
        """Return an array on the device whose values are not set."""
        return self.xp.empty(shape, dtype=getattr(self.xp, precision), device=self.device)

    def view(self, array: Array) -> Array:
        """Return a whole input in the form from which blocks are cut, without copying it."""
        return tracing.detach(array)

    def load(self, block: Array) -> Array:
        """Return a dense or sparse block of any library on the device, in its own dtype."""
        values = interchange.stored_values(block)
        if array_namespace(values) is self.xp and device(values) == self.device:
            return block
        block = interchange.to_host(block)
        if is_sparse(block) and is_numpy_namespace(self.xp):
            return block
        return self.asarray(block.toarray() if is_sparse(block) else block)

    def densify(self, block: Array) -> Array:
        """Return a dense block as it is, and a sparse one with its zeros."""
        return block.toarray() if is_sparse(block) else block

    def free_memory(self) -> int:
        """Return the bytes that can still be allocated on the device."""
        return host_memory()


@contextmanager
def _quietly_beside(example: Array) -> Iterator[None]:
    # Results are checked for overflow, so NumPy need not warn of it.
    with np.errstate(all="ignore"), interchange.at_home(example):
        yield


def accumulate(backend: Backend, total: Array | None, term: Array) -> Array:
    """Add a term to a running float64 total, in place. None is no total yet."""
    if total is None:
        return backend.asarray(term, "float64")
    total += term
    return total


def diagonal(scatter: Array) -> Array:
    """Return a scatter's diagonal, which may be all that was computed."""
    if scatter.ndim == 1:
        return scatter
    xp = np if isinstance(scatter, np.ndarray) else array_namespace(scatter)
    return xp.linalg.diagonal(scatter)


def descending_eigh(xp: Array, matrix: Array, count: int) -> tuple[Array, Array]:
    """Return all eigenvalues, largest first, and `count` eigenvectors as rows. Stacks work too."""
    values, vectors = xp.linalg.eigh(matrix)
    leading = vectors[..., matrix.shape[-1] - count :]
    return xp.flip(values, axis=-1), xp.flip(xp.matrix_transpose(leading), axis=-2)
