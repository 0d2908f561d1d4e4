"""Parallel analysis (Horn, 1965), with permuted columns (Buja and Eyuboglu, 1992)."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

from .._arrays.types import Array, Host
from .._backends.choice import choose_backend
from .._core.stacks import stack_products
from .._estimators.pca import PCA
from .._sources import is_one_shot
from . import _model
from ._checks import check_count, check_share
from ._labels import pandas
from ._resampling import STACK_VALUES, in_memory, seeded_parts, shaping_for

#: Up to these values and this order, whole spectra of dense float64 copies are quickest.
MOST_VALUES, LARGEST_ORDER = 1 << 23, 500
#: Of larger data, this many components are compared, and then twice as many while all stand out.
FIRST_COMPONENTS = 32
#: A variance within this share of its null quantile ties with it.
TIE = 1e-6


@dataclass(frozen=True, eq=False)
class ParallelAnalysis:
    """The result of `parallel_analysis`.

    Attributes
    ----------
    n_components : int
        How many leading variances exceed their null quantiles.
    variances, null_quantiles : pandas.Series
        For each component that was compared: the data's, and those of its permuted copies.

    Examples
    --------
    >>> from gpupca import analysis
    >>> result = analysis.parallel_analysis([[i, 2 * i] for i in range(30)])
    >>> (result.variances > result.null_quantiles).tolist()
    [True, False]
    """

    n_components: int
    variances: Any
    null_quantiles: Any


def parallel_analysis(
    X: Any,
    *,
    n_permutations: int = 100,
    quantile: float = 0.95,
    standardize: bool | str = True,
    feature_axes: Any = None,
    feature_weight: Any = None,
    missing: str = "error",
    random_state: Any = None,
    device: Any = "auto",
) -> ParallelAnalysis:
    """Count the components whose variances exceed those of the same columns, shuffled apart.

    It holds a few copies of X, and only the variances of each permutation.

    Parameters
    ----------
    X : matrix or blocks of rows, of shape (n_samples, n_features)
    n_permutations : int
    quantile : float
        The quantile of the shuffled variances that a component must exceed.
    standardize, feature_axes, feature_weight, missing, device
        As for `PCA`, except that `missing` cannot be "iterative".
    random_state : int, Generator, RandomState or None
        None is a fixed seed.

    Returns
    -------
    ParallelAnalysis

    Examples
    --------
    >>> from gpupca import analysis
    >>> from sklearn.datasets import load_wine
    >>> analysis.parallel_analysis(load_wine().data).n_components
    3
    """
    check_count("n_permutations", n_permutations, least=2)
    check_share("quantile", quantile)
    if missing == "iterative" or is_one_shot(X):
        raise ValueError(
            "parallel_analysis rereads X with any number of components. Pass a matrix or a list of "
            "blocks, and missing='mean' for any gaps."
        )
    source = shaping_for(feature_axes).open(X).counted()
    shape = source.n_rows or 0, source.n_columns
    is_small = math.prod(shape) <= MOST_VALUES and min(shape) <= LARGEST_ORDER
    options = {"standardize": standardize, "missing": missing, "device": device}
    count, rows = None if is_small else FIRST_COMPONENTS, None
    while True:
        model = _fitted(
            X, count, source, feature_axes=feature_axes, feature_weight=feature_weight, **options
        )
        rows = in_memory(source) if rows is None else rows
        variances, draw = _model.variances(model), _stacked_variances if is_small else _refitted
        null = np.quantile(draw(model, rows, n_permutations, random_state), quantile, axis=0)
        stands_out = variances > null * (1 + TIE)
        if not stands_out.all() or len(variances) != count:
            break
        count = 2 * len(variances)
    names = _model.component_names(len(variances))
    n_components = int(np.logical_and.accumulate(stands_out).sum())
    return ParallelAnalysis(n_components, *(pandas().Series(x, names) for x in (variances, null)))


def _fitted(X: Any, count: int | None, source: Any, **options: Any) -> PCA:
    """Fit this many components, or all if there may be no more."""
    if count is not None and count < min(source.n_rows, source.n_columns):
        try:
            return PCA(count, **options).fit(X)
        except ValueError as error:
            if "n_components=" not in str(error):  # Or fewer rows or columns have values.
                raise
    return PCA(**options).fit(X)


def _stacked_variances(model: PCA, rows: Array, count: int, random_state: Any) -> Host:
    """Shuffling commutes with centring, scaling and filling, so those are done once."""
    rows = rows if isinstance(rows, np.ndarray) else rows.toarray()
    live = _model.feature_variances(model) > 0
    rows = rows[:, live][~np.isnan(rows[:, live]).all(axis=1) | ~live.any()]
    columns = np.ascontiguousarray(np.nan_to_num(rows - model.mean_[live]).T)
    columns *= np.sqrt(_model.feature_variances(model)[live] / np.vecdot(columns, columns))[:, None]
    backend = choose_backend(model.device, columns, warn=False)
    parts = seeded_parts(count, STACK_VALUES // max(columns.size, 1), random_state)

    def shuffled(span: slice, rng: Any) -> Host:
        stack = np.repeat(columns[None], span.stop - span.start, axis=0)
        lines = stack.reshape(-1, columns.shape[1])
        rng.permuted(lines, axis=1, out=lines)
        return stack

    def spectra(span: slice, stack: Array) -> Host:
        return backend.to_host(backend.xp.linalg.eigvalsh(stack_products(stack)))[:, ::-1]

    variances = np.zeros((count, len(model.components_)))
    if columns.size:
        reads = [(span, partial(shuffled, span, rng)) for span, rng in parts]
        with backend.active():
            found = np.concatenate(
                list(backend.run(spectra, reads, long=len(parts) > 1, resident=False))
            )
        variances[:, : found.shape[1]] = found[:, : variances.shape[1]]
    return np.maximum(variances, 0)


def _refitted(model: PCA, rows: Array, count: int, random_state: Any) -> Host:
    flat = {"feature_axes": None, "feature_weight": getattr(model, "feature_weight_", None)}
    # A flat spectrum is slow to resolve, and its quantiles are far less sure than this.
    refit = PCA(**model.get_params() | flat | {"n_components": model.n_components_, "tol": 1e-3})
    generators = [rng for _, rng in seeded_parts(count, 1, random_state)]
    return np.array([refit.fit(_shuffled(rows, rng)).explained_variance_ for rng in generators])


def _shuffled(rows: Array, rng: Any) -> Array:
    if isinstance(rows, np.ndarray):
        columns = np.array(rows.T, order="C")
        return rng.permuted(columns, axis=1, out=columns).T
    columns = rows.tocsc()
    places = [rng.choice(rows.shape[0], size, replace=False) for size in np.diff(columns.indptr)]
    return scipy.sparse.csc_array(
        (columns.data, np.concatenate(places), columns.indptr), rows.shape
    )
