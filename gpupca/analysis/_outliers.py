"""Rows that are far from the centre along the components, or far from the components."""

from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from .._arrays.interchange import to_host
from .._arrays.types import Host
from .._estimators.pca import PCA
from .._sources import blocks_of
from .._sources.containers import unwrap
from . import _model
from ._checks import check_share
from ._gaps import gap_factors
from ._labels import joined_index, pandas, sample_index

#: With fewer rows, the spread of Q is taken to be the widest that the model allows.
FEWEST_ROWS = 20
#: A row this unlikely plays no part in the limit, which is estimated again up to this many times.
TRIMMED, TRIMMINGS = 2e-5, 6
#: The fitted rows' mean T² is known exactly, and is recognized to this precision.
SAME_MEAN = 1e-4
#: Where the components leave nothing, a residual of this many eps is rounding.
ROUNDING = 100


def outliers(model: Any, X: Any, alpha: float = 0.01, *, reference: Any = None) -> Any:
    """Flag the rows that are unlikely under the model, by Hotelling's T² or the residual Q.

    Parameters
    ----------
    model : PCA or IncrementalPCA
    X : matrix or blocks of rows, of shape (n_samples, n_features)
        The fitted rows, or new ones. Each kind has its own limits.
    alpha : float
        The share of normally distributed rows that are flagged. The two limits split it.
    reference : matrix or blocks of rows, optional
        Ordinary rows, such as the fitted ones, from which the spread of Q is estimated. By default
        it is X. Pass it if X has few rows, or may have many faulty ones.

    Returns
    -------
    pandas.DataFrame
        A row for each sample, with "T2", "Q", "T2_limit", "Q_limit" and the flag "outlier".

    Examples
    --------
    >>> import numpy as np
    >>> from gpupca import PCA, analysis
    >>> X = np.random.default_rng(0).normal(size=(500, 4)) * [9, 5, 1, 1]
    >>> new = [[9, 5, 1, 0], [90, 0, 0, 0], [0, 0, 0, 9]]
    >>> analysis.outliers(PCA(2).fit(X), new).outlier.tolist()
    [False, True, True]
    """
    check_share("alpha", alpha, usual=0.01)
    limits = _Limits(model)
    t2, q, factors, index = found = _distances(model, X)
    usual = found if reference is None else _distances(model, reference)
    usual_q = usual.q / usual.factors[:, 1]
    t2_limit, q_limit = (factors * limits.at(alpha, limits.are_fitted(t2), usual.t2, usual_q)).T
    columns = {"T2": t2, "Q": q, "T2_limit": t2_limit, "Q_limit": q_limit}
    return pandas().DataFrame(columns | {"outlier": (t2 > t2_limit) | (q > q_limit)}, index)


class _Distances(NamedTuple):
    t2: Host
    q: Host
    #: By which each row's gaps multiply its expected T² and Q.
    factors: Host
    labels: Any


def _distances(model: Any, X: Any) -> _Distances:
    whitened, t2, q, factors, indexes = _model.whitened(model), [], [], [], []
    for block in blocks_of(X) or [X]:
        q.append(to_host(unwrap(model.reconstruction_error(block))).ravel())
        scores = whitened.transform(block)
        rows = _model.score_rows(model, scores)
        t2.append(np.einsum("ij,ij->i", rows, rows))
        factors.append(gap_factors(model, block, len(rows)))
        indexes.append(sample_index(model, block, scores))
    return _Distances(
        np.concatenate(t2),
        np.concatenate(q, dtype=float),
        np.concatenate(factors),
        joined_index(indexes),
    )


class _Limits:
    """What a model tells of the distributions of T² and Q."""

    def __init__(self, model: Any) -> None:
        variances, columns = _model.variances(model), _model.feature_variances(model)
        self._n, self._count = model.n_samples_, _count_real_components(model)
        self._directions = int(np.count_nonzero(columns)) - self._count
        shares = getattr(model, "gap_share_", np.zeros(len(columns)))[columns > 0]
        self._observed = 1 - shares.sum() / max(len(shares), 1)
        self._largest_left = variances[: self._count].min(initial=np.inf)
        # Turns the model's variances into those with ddof=1.
        self._unbiased = (self._n - model.ddof) / (self._n - 1)
        left = columns.sum() - variances.sum()
        if left < 1e-3 * columns.sum():  # The difference has lost digits, which the noise keeps.
            n_live = np.count_nonzero(getattr(model, "feature_weight_", np.ones_like(columns)))
            left = model.noise_variance_ * (min(self._n, n_live) - len(variances))
        self._left = float(left) * self._unbiased
        mean = np.nan_to_num(model.mean_ / (1 if model.scale_ is None else model.scale_))
        size = columns.sum() + mean**2 @ getattr(model, "feature_weight_", np.ones_like(mean))
        self._rounding = (ROUNDING * float(np.finfo(model.components_.dtype).eps)) ** 2 * size

    def are_fitted(self, t2: Host) -> bool:
        """Tell whether these are the rows that the model was fitted on."""
        t2, expected = t2[~np.isnan(t2)], self._count * self._unbiased * (self._n - 1)
        return len(t2) == self._n and bool(abs(t2.sum() - expected) <= SAME_MEAN * expected)

    def at(self, alpha: float, fitted: bool, usual_t2: Host, usual_q: Host) -> tuple[float, float]:
        """Return both limits. For normal rows the two are independent (Šidák's correction)."""
        spare = self._n - self._count - 1
        if spare <= 0:  # The components pass through every fitted row.
            return np.inf, np.inf
        each = 1 - (1 - alpha) ** 0.5 if self._count and self._left else alpha
        q_limit = self._rounding
        if self._left:
            q_limit = self._q_limit(each, fitted, self.are_fitted(usual_t2), usual_q)
        return self._t2_limit(each, fitted), max(q_limit, self._rounding)

    def _t2_limit(self, alpha: float, fitted: bool) -> float:
        """A fitted row's T² is a multiple of a beta variable, and a new one's of an F variable."""
        n, k = self._n, self._count
        if not k:
            return np.inf
        if fitted:
            limit = (n - 1) ** 2 / n * stats.beta.isf(alpha, k / 2, (n - k - 1) / 2)
        else:
            limit = k * (n * n - 1) / (n * (n - k)) * stats.f.isf(alpha, k, n - k)
        return float(limit * self._unbiased)

    def _q_limit(self, alpha: float, fitted: bool, usual_are_fitted: bool, usual: Host) -> float:
        """Q is a weighted sum of χ² variables. Pearson's approximation matches three moments."""
        n, k, usual = self._n, self._count, usual[~np.isnan(usual)]
        mean = self._left * (n - 1) / n
        spread, skew = self._widest_shape()
        if len(usual) >= FEWEST_ROWS and np.median(usual) > 0:
            trimmed_mean, spread, skew = self._trimmed_shape(usual)
            mean = trimmed_mean if usual_are_fitted else mean
        if not fitted:  # The components lean towards the fitted rows, and away from new ones.
            seen = max(n * self._observed, k + 2)
            mean *= (seen + k + 1) / (seen - k - 1)
            if usual_are_fitted:  # That part of Q grows with T², and so varies as χ² does.
                leak = 2 * k / (seen + k + 1) ** 2
                third = skew * spread**3 + 8 * k / (seen + k + 1) ** 3
                spread = (spread**2 * (1 + 1 / n) + leak) ** 0.5
                skew = third / spread**3
        return float(mean * _quantile(alpha, spread, skew))

    def _widest_shape(self) -> tuple[float, float]:
        """No direction that is left has more variance than the last component."""
        spread = (2 / max(self._left / self._largest_left, 1)) ** 0.5
        return spread, 2 * spread

    def _trimmed_shape(self, q: Host) -> tuple[float, float, float]:
        """Return the mean, the deviation as a share of it, and the skewness, without outliers."""
        least = (2 / max(self._directions, 1)) ** 0.5
        # The lower half of the rows gives a start that outliers cannot move.
        lower, median = np.quantile(q, [0.16, 0.5])
        mean, spread = median, max(1 - lower / median, least)
        skew, n_kept = 2 * spread, 0
        for _ in range(TRIMMINGS):
            kept = q[q <= mean * _quantile(TRIMMED, spread, skew)]
            if len(kept) == n_kept:
                break
            mean, n_kept = kept.mean(), len(kept)
            spread = np.clip(kept.std() / mean, least, 2**0.5)
            # A sum of χ² variables is at least as skewed as one of equal weights.
            deviations = kept / mean - 1
            skew = np.clip(np.mean(deviations**2 * deviations) / spread**3, 2 * spread, 8**0.5)
        return float(mean), float(spread), float(skew)


def _quantile(alpha: float, spread: float, skew: float) -> float:
    """Return the upper quantile of a shifted χ² variable whose mean is 1."""
    return float(1 + spread * stats.pearson3.isf(alpha, skew))


def _count_real_components(model: Any) -> int:
    """Count the components that whitening does not take for rounding."""
    bare, unit = PCA(whiten=True, device="cpu"), np.eye(len(model.components_))
    names = ("components_", "explained_variance_", "noise_variance_", "mean_", "scale_")
    for name in (*names, "n_samples_", "feature_weight_"):
        if hasattr(model, name):
            setattr(bare, name, getattr(model, name))
    return int(bare.transform(bare.inverse_transform(unit)).any(axis=0).sum()) if len(unit) else 0
