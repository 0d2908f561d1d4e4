"""Rates over many normal data sets, which the tests bound and the benchmarks report."""

import numpy as np

import gpupca
from gpupca import analysis

from ..reference import normal

#: Deviations, of which three are signal.
SPECTRA = {
    "flat noise": np.r_[9, 6, 4, np.ones(17)],
    "decaying noise": np.r_[9, 6, 4, 1.5 / np.arange(1, 18)],
    "one large residual": np.r_[9, 6, 4, 2, np.full(16, 0.4)],
    "wide": np.r_[40, 30, 20, np.ones(597)],
}
AXES = np.linalg.qr(normal(8, 8, seed=9))[0]
DEVIATIONS = np.r_[4, 2.5, np.linspace(1, 0.6, 6)]


def false_alarm_rates(spectrum, alpha, count):
    """Those among 400 fitted rows, and among 400 new ones."""
    deviations, rates = SPECTRA[spectrum], []
    for seed in range(count):
        both = normal(2, 400, len(deviations), seed=seed) * deviations
        model = gpupca.PCA(3).fit(both[0])
        rates.append([analysis.outliers(model, rows, alpha).outlier.mean() for rows in both])
    return np.mean(rates, axis=0)


def coverage(standardize, count, **options):
    """How often the intervals of two components hold the true variances, and the true loadings."""
    covariance = AXES.T * DEVIATIONS**2 @ AXES
    scale = np.sqrt(covariance.diagonal()) if standardize else np.ones(8)
    variances, axes = (x[..., :-3:-1] for x in np.linalg.eigh(covariance / np.outer(scale, scale)))

    def share_inside(table, truth):
        return np.mean((table["low"].to_numpy() < truth) & (truth < table["high"].to_numpy()))

    shares = []
    for seed in range(count):
        rows = normal(200, 8, seed=seed) * DEVIATIONS @ AXES
        model = gpupca.PCA(2, standardize=standardize).fit(rows)
        result = analysis.bootstrap(model, rows, **options)
        loadings = axes * np.sqrt(variances) * np.sign(np.vecdot(axes.T, model.components_))
        shares.append(
            [share_inside(result.variances, variances), share_inside(result.loadings, loadings)]
        )
    return np.mean(shares, axis=0)
