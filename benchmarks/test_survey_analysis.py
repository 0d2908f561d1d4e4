"""The survey's part on `gpupca.analysis`, beside loops over scikit-learn, and its error rates."""

import io
from functools import partial

import numpy as np
import pytest
import sklearn.decomposition
from sklearn.decomposition._factor_analysis import _ortho_rotation
from sklearn.preprocessing import scale

import gpupca
from gpupca import analysis
from tests.analysis.simulations import SPECTRA, coverage, false_alarm_rates

from . import data, inputs

SHAPES = [(200, 16, 1000), (5_000, 100, 50)]


@pytest.fixture
def record(compare):
    return partial(compare, "Survey", rounds=3)


@pytest.mark.parametrize(("rows", "columns", "count"), SHAPES)
def test_parallel_analysis(record, size, small, rows, columns, count):
    X, rng = scale(data.factors(*size(rows, columns), "float64")), np.random.default_rng(0)
    count, peer = 5 if small else count, sklearn.decomposition.PCA()
    record(
        f"parallel_analysis, {rows:,}×{columns}, {count:,} permutations",
        lambda: analysis.parallel_analysis(X, n_permutations=count, device="cpu"),
        "a loop over scikit-learn",
        lambda: [peer.fit(rng.permuted(X, axis=0)).explained_variance_ for _ in range(count)],
    )


@pytest.mark.parametrize(("rows", "columns", "count"), SHAPES)
def test_bootstrap(record, size, small, rows, columns, count):
    X, rng = data.factors(*size(rows, columns), "float64"), np.random.default_rng(0)
    count, model, peer = (
        5 if small else count,
        gpupca.PCA(3, device="cpu").fit(X),
        sklearn.decomposition.PCA(3),
    )
    record(
        f"bootstrap, {rows:,}×{columns}, {count:,} resamples",
        lambda: analysis.bootstrap(model, X, n_resamples=count),
        "a loop over scikit-learn, without alignment",
        lambda: [peer.fit(X[rng.integers(len(X), size=len(X))]).components_ for _ in range(count)],
    )


def test_outliers(record, size):
    X = data.factors(*size(300_000, 100))
    model, peer = gpupca.PCA(10, device="cpu").fit(X), sklearn.decomposition.PCA(10).fit(X)

    def by_hand():
        scores = peer.transform(X)
        residuals = X - peer.inverse_transform(scores)
        return scores**2 @ (1 / peer.explained_variance_), np.vecdot(residuals, residuals)

    record(
        "outliers, 300,000×100", lambda: analysis.outliers(model, X), "T² and Q by hand", by_hand
    )


@pytest.mark.parametrize("name", [inputs.SMALL, "diamonds", inputs.LARGE])
def test_tables(record, small, name):
    if small and name != inputs.SMALL:
        pytest.skip("not small")
    X, prince = inputs.frame(inputs.load(name)), pytest.importorskip("prince")

    def ours():
        model = gpupca.PCA(5, standardize=True, device="cpu").fit(X)
        return analysis.summary(model), analysis.features(model)

    def theirs():
        model = prince.PCA(n_components=5).fit(X)
        return model.eigenvalues_summary, model.column_correlations, model.column_contributions_

    record(f"fit, summary and features, {name}", ours, "prince", theirs)


@pytest.mark.parametrize(("name", "count"), [("digits", 5), ("MNIST", 30), (inputs.LARGE, 10)])
def test_varimax(record, small, name, count):
    if small and name != "digits":
        pytest.skip("not small")
    model = gpupca.PCA(count, device="cpu").fit(inputs.load(name))
    # What FactorAnalysis rotates by. At its default tolerance, it stops well short of the optimum.
    peer = partial(_ortho_rotation, model.loadings_.astype(float), tol=1e-14, max_iter=10_000)
    job = f"varimax, {name}, k={count}"
    record(job, lambda: analysis.varimax(model, normalize=False), "scikit-learn's, converged", peer)


@pytest.mark.parametrize("rows", [2_000, 1_000_000])
def test_score_plot(record, size, rows):
    pyplot, X = pytest.importorskip("matplotlib.pyplot"), data.factors(*size(rows, 10))
    model, classes = gpupca.PCA(2, device="cpu").fit(X), np.arange(len(X)) % 6

    def saved(ax):
        ax.figure.savefig(io.BytesIO())
        pyplot.close(ax.figure)

    def by_hand():
        ax = pyplot.subplots(layout="constrained")[1]
        ax.legend(*ax.scatter(*model.transform(X).T, c=classes).legend_elements(), loc=(1, 0))
        saved(ax)

    job = f"plot.scores of {rows:,} rows by class, saved"
    record(job, lambda: saved(gpupca.plot.scores(model, X, classes)), "a scatter by hand", by_hand)


@pytest.mark.parametrize("spectrum", SPECTRA)
def test_false_alarms(report, small, spectrum):
    rates = {
        alpha: false_alarm_rates(spectrum, alpha, 2 if small else 300) for alpha in (0.01, 0.05)
    }
    columns = {
        f"{rows}_at_{alpha}": f"{rate:.4f}"
        for alpha, pair in rates.items()
        for rows, rate in zip(("fitted", "new"), pair, strict=True)
    }
    report("False alarms", spectrum=spectrum, **columns)


@pytest.mark.parametrize("standardize", [False, "correlation"])
def test_coverage(report, small, standardize):
    variances, loadings = coverage(
        standardize, 2 if small else 1000, n_resamples=499, confidence=0.95
    )
    report(
        "Coverage of 95% intervals",
        standardize=standardize,
        variances=f"{variances:.3f}",
        loadings=f"{loadings:.3f}",
    )
