"""Bootstrap intervals for a model's variances and loadings."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from .._arrays.types import Host
from .._estimators.batched import batched_pca
from .._estimators.pca import PCA
from .._sources import is_one_shot
from .._sources.weights import with_weights
from . import _model
from ._checks import check_count, check_share
from ._labels import by_component, feature_index, pandas
from ._resampling import STACK_VALUES, in_memory, seeded_parts, shaping_for

#: A resample has this many more components, since the model's last may fall behind the next ones.
SPARE_COMPONENTS = 2
#: A new fit of X must give the model's variances to this share of the largest.
SAME_VARIANCE = 1e-3
#: `batched_pca` fits matrices of up to the first number of values. It is given the second number of
#: stacks at once, so that it has work for its threads.
SMALL_MATRIX, STACKS_AT_ONCE = 1 << 19, 32

#: The variances and the axes of some fits: shapes (m, k) and (m, k, p).
Fits = tuple[Host, Host]


@dataclass(frozen=True, eq=False)
class Bootstrap:
    """The result of `bootstrap`.

    Attributes
    ----------
    variances : pandas.DataFrame
        A row for each component, with its "variance", and the interval's "low" and "high" ends.
    loadings : pandas.DataFrame
        A row for each feature. "loading", "low" and "high" each have a column for each component.

    Examples
    --------
    >>> from gpupca import PCA, analysis
    >>> X = [[i, i % 3] for i in range(30)]
    >>> analysis.bootstrap(PCA(1).fit(X), X).loadings["low"].shape
    (2, 1)
    """

    variances: Any
    loadings: Any


def bootstrap(
    model: Any,
    X: Any,
    *,
    n_resamples: int = 1000,
    confidence: float = 0.95,
    sample_weight: Any = None,
    random_state: Any = None,
) -> Bootstrap:
    """Give intervals for the variances and loadings, from fits of rows drawn with replacement.

    Each resample's components are matched to the model's in order and sign. Loadings get percentile
    intervals. Variances get basic intervals of their logarithms, which correct their bias.

    Parameters
    ----------
    model : PCA or IncrementalPCA
    X, sample_weight
        As the model was fitted on. The rows must be independent, and each keeps its weight.
    n_resamples : int
    confidence : float
        That of each interval on its own.
    random_state : int, Generator, RandomState or None
        None is a fixed seed.

    Returns
    -------
    Bootstrap

    Examples
    --------
    >>> from gpupca import PCA, analysis
    >>> from sklearn.datasets import load_iris
    >>> X = load_iris().data
    >>> analysis.bootstrap(PCA(1).fit(X), X).variances.round(1)
         variance  low  high
    PC1       4.2  3.7   4.9
    """
    check_count("n_resamples", n_resamples, least=2)
    check_share("confidence", confidence)
    if is_one_shot(X):
        raise ValueError("bootstrap reads X for each resample. Pass a list of the blocks.")
    variances, loadings = _model.variances(model), _model.loadings(model)
    if not len(variances):
        raise ValueError("The model has 0 components. Fit it with n_components=1 or more.")
    tail = (1 - confidence) / 2
    variance_tails, loading_tails = _Tails(n_resamples, tail), _Tails(n_resamples, tail)
    for fits in _resampled_fits(model, X, sample_weight, n_resamples, random_state):
        found, axes = _aligned(fits, np.asarray(model.components_, float))
        variance_tails.add(found)
        loading_tails.add(axes.mT * np.sqrt(found)[:, None, :])

    with np.errstate(divide="ignore", invalid="ignore"):
        high, low = (
            np.where(variances > 0, variances**2 / x, 0) for x in variance_tails.quantiles()
        )
    columns = {"variance": variances, "low": low, "high": high}
    ends = zip(("loading", "low", "high"), (loadings, *loading_tails.quantiles()), strict=True)
    index = feature_index(model)
    return Bootstrap(
        pandas().DataFrame(columns, _model.component_names(len(variances))),
        pandas().concat({name: by_component(values, index) for name, values in ends}, axis=1),
    )


def _resampled_fits(
    model: Any, X: Any, sample_weight: Any, count: int, random_state: Any
) -> Iterator[Fits]:
    """A resample is a weight for each row, so large data is read where it is."""
    rows = _Rows(model, X, sample_weight)
    live, n_components = np.flatnonzero(rows.weights), len(model.components_)
    n_columns = np.count_nonzero(getattr(model, "feature_weight_", np.ones(rows.source.n_columns)))
    wanted = min(n_components + SPARE_COMPONENTS * (model.missing != "iterative"), n_columns)
    n_values = len(rows.weights) * rows.source.n_columns
    is_plain = model.missing == "error" and not hasattr(model, "feature_weight_")
    matrix = None
    if is_plain and n_values <= SMALL_MATRIX:
        matrix = in_memory(rows.source)[live]
        matrix = matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
    at_once = 1 if matrix is None else STACKS_AT_ONCE * STACK_VALUES // n_values
    for span, rng in seeded_parts(count, at_once, random_state):
        picks = rng.integers(len(live), size=(span.stop - span.start, len(live)))
        if matrix is None:
            weights = rows.weights * np.bincount(live[picks[0]], minlength=len(rows.weights))
            fit = rows.fitted(int(min(wanted, np.count_nonzero(weights))), weights)
            yield fit.explained_variance_[None], fit.components_[None]
            continue
        options = {
            name: getattr(model, name) for name in ("center", "standardize", "ddof", "device")
        }
        own = None if sample_weight is None else rows.weights[live][picks]
        fits = batched_pca(
            matrix.take(picks, axis=0), min(wanted, len(live)), sample_weight=own, **options
        )
        yield fits.explained_variance_, fits.components_


class _Rows:
    """X, which must be what the model was fitted on, with a flat weight for each sample."""

    def __init__(self, model: Any, X: Any, sample_weight: Any) -> None:
        shaping = shaping_for(model.feature_axes)
        self._X, self._shaping = X, shaping
        self.source, weights = with_weights(
            shaping.open(X).counted(), shaping.flat_weights(sample_weight)
        )
        self.weights = np.ones(self.source.n_rows or 0) if weights is None else weights
        own = model.get_params()
        self._options = {name: own[name] for name in PCA().get_params() if name in own}
        del self._options["n_components"]
        variances = _model.variances(model)
        error = np.inf
        if self.source.n_columns == model.components_.shape[1]:
            found = self.fitted(len(variances), self.weights)
            # Each feature's explained variance tells columns apart, and is the same for any signs.
            own, theirs = (np.sum(_model.loadings(each) ** 2, axis=1) for each in (model, found))
            error = max(
                np.abs(own - theirs).max(), np.abs(found.explained_variance_ - variances).max()
            )
        if error > SAME_VARIANCE * variances.max():
            raise ValueError(
                "A fit of X does not give this model. Pass the rows, and any sample_weight, that "
                "it was fitted on, with the columns in the same order."
            )

    def fitted(self, count: int, weights: Host) -> Any:
        shaped = self._shaping.restore(weights, "value")
        return PCA(count, **self._options).fit(self._X, sample_weight=shaped)


def _aligned(fits: Fits, own_axes: Host) -> Fits:
    """Match each of the model's axes with the nearest one of each fit, in order and sign."""
    variances, axes = (np.asarray(part, float) for part in fits)
    lacking = max(len(own_axes) - axes.shape[1], 0)  # A resample has fewer distinct rows.
    variances = np.pad(variances, [(0, 0), (0, lacking)])
    axes = np.pad(axes, [(0, 0), (0, lacking), (0, 0)])
    cosines = own_axes @ axes.mT
    nearest = np.abs(cosines).argmax(axis=2)
    for index in np.flatnonzero((np.diff(np.sort(nearest), axis=1) == 0).any(axis=1)):
        nearest[index] = linear_sum_assignment(np.abs(cosines[index]), maximize=True)[1]
    flipped = np.take_along_axis(cosines, nearest[:, :, None], axis=2) < 0
    fit = np.arange(len(axes))[:, None]
    return variances[fit, nearest], axes[fit, nearest] * np.where(flipped, -1, 1)


class _Tails:
    """The lowest and highest of a stream of arrays, which is all that two outer quantiles need."""

    def __init__(self, count: int, tail: float) -> None:
        #: The quantile's place in the sorted values, by the rule that suits bootstrap intervals.
        self._place = min(max((count + 1) * tail - 1, 0), (count - 1) / 2)
        self._n_kept = int(self._place) + 2
        self._held: list[Host] = []

    def add(self, values: Host) -> None:
        self._held.append(values)
        if sum(map(len, self._held)) > 3 * self._n_kept:
            ordered = np.sort(np.concatenate(self._held), axis=0)
            self._held = [np.concatenate([ordered[: self._n_kept], ordered[-self._n_kept :]])]

    def quantiles(self) -> tuple[Host, Host]:
        ordered = np.sort(np.concatenate(self._held), axis=0)
        below, share = divmod(self._place, 1)
        low, high = (
            x[int(below)] * (1 - share) + x[int(below) + 1] * share
            for x in (ordered, ordered[::-1])
        )
        return low, high
