import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_limits

import gpupca
from gpupca import analysis

from ..memory import peak_bytes
from ..optional import need
from ..reference import normal
from .simulations import AXES, DEVIATIONS, coverage

pd = need("pandas")
X = normal(200, 8) * DEVIATIONS @ AXES + 3
GAPPED = np.where(normal(200, 8, seed=2) > 1.5, np.nan, X)


@pytest.fixture
def as_if_large(monkeypatch):
    def switch():
        monkeypatch.setattr("gpupca.analysis._bootstrap.SMALL_MATRIX", 0)
        monkeypatch.setattr("gpupca.analysis._parallel.MOST_VALUES", 0)
        monkeypatch.setattr("gpupca.analysis._parallel.FIRST_COMPONENTS", 1)

    return switch


@pytest.mark.parametrize("standardize", [True, False])
def test_the_null_quantiles_are_those_of_permuted_columns(backend, standardize):
    rng, Z = np.random.default_rng(1), X / X.std(axis=0) if standardize else X
    null = [np.linalg.eigvalsh(np.cov(rng.permuted(Z, axis=0).T))[::-1] for _ in range(400)]
    options = {"n_permutations": 400, "standardize": standardize, "device": backend.device}
    result = analysis.parallel_analysis(backend.put(X), **options)
    assert_allclose(result.null_quantiles, np.quantile(null, 0.95, axis=0), rtol=0.02)
    assert_allclose(result.variances, np.linalg.eigvalsh(np.cov(Z.T))[::-1])
    assert result.n_components == 2


def test_noise_keeps_a_component_one_time_in_twenty():
    counts = [
        analysis.parallel_analysis(normal(40, 5, seed=seed)).n_components for seed in range(300)
    ]
    assert np.mean(np.array(counts) > 0) == pytest.approx(0.05, abs=0.035)


CASES = {
    "sparse": (scipy.sparse.csr_array(X * (X > 3)), {}),
    "gaps and weights": (GAPPED, {"missing": "mean", "feature_weight": np.arange(8)}),
    "shaped": (X.reshape(20, 10, 8).transpose(0, 2, 1), {"feature_axes": 1}),
}


@pytest.mark.parametrize(("data", "options"), CASES.values(), ids=CASES)
def test_large_data_gets_the_same_answers(as_if_large, data, options):
    model = gpupca.PCA(2, standardize=True, **options).fit(data)
    small = (
        analysis.parallel_analysis(data, **options),
        analysis.bootstrap(model, data, n_resamples=200),
    )
    as_if_large()
    large = (
        analysis.parallel_analysis(data, **options),
        analysis.bootstrap(model, data, n_resamples=200),
    )
    assert large[0].n_components == small[0].n_components > 0
    assert_allclose(large[0].null_quantiles[:2], small[0].null_quantiles[:2], rtol=0.05)
    assert_allclose(large[1].variances, small[1].variances, rtol=0.07)
    assert_allclose(large[1].loadings, small[1].loadings, atol=0.2)


def test_both_are_seeded():
    model = gpupca.PCA(2).fit(X)
    for call in (
        lambda seed: analysis.parallel_analysis(X, random_state=seed).null_quantiles,
        lambda seed: analysis.bootstrap(model, X, n_resamples=50, random_state=seed).loadings,
    ):
        assert call(None).equals(call(None))
        assert call(np.random.default_rng(1)).equals(call(np.random.default_rng(1)))
        assert not call(1).equals(call(2))


def test_the_drawn_matrices_are_not_held():
    """Only each one's spectrum may be, which here is a two-hundredth of it."""
    model = gpupca.PCA(2).fit(X)
    for call in (
        lambda count: analysis.parallel_analysis(X, n_permutations=count),
        lambda count: analysis.bootstrap(model, X, n_resamples=count),
    ):
        with threadpool_limits(1):  # Or the peak would depend on how workers overlap.
            assert peak_bytes(call, 12_000) - peak_bytes(call, 3_000) < 9_000 * X.nbytes / 25


@pytest.mark.parametrize("standardize", [False, "correlation"])
def test_the_intervals_cover_the_truth(standardize):
    """300 intervals of variances give their coverage to about 0.017."""
    assert_allclose(coverage(standardize, 150, n_resamples=199, confidence=0.9), 0.9, atol=0.045)


def test_resamples_are_aligned_in_sign_and_order():
    frame = pd.DataFrame(X, columns=list("abcdefgh"))
    model = gpupca.IncrementalPCA(2, whiten=True).fit(frame)
    right = analysis.bootstrap(model, frame).loadings
    assert ((right["low"] < right["loading"]) & (right["loading"] < right["high"])).all(axis=None)
    model.components_[0] *= -1
    flipped = analysis.bootstrap(model, frame).loadings
    assert_allclose(flipped["low"].PC1, -right["high"].PC1)
    near_tie = gpupca.PCA(2).fit(rows := normal(300, 3) * [2, 1.9, 0.3])
    assert (analysis.bootstrap(near_tie, rows).loadings["low"].max() > 1).all()


@pytest.mark.parametrize("large", [False, True])
def test_rows_keep_their_weights(as_if_large, large):
    if large:
        as_if_large()
    weights, spoiled = np.arange(200) % 2, X.copy()
    spoiled[::2] = np.nan
    model = gpupca.PCA(2).fit(spoiled, sample_weight=weights)
    found = analysis.bootstrap(model, spoiled, n_resamples=99, sample_weight=weights)
    assert_allclose(found.variances, analysis.bootstrap(model, X[1::2], n_resamples=99).variances)
    with pytest.raises(ValueError, match="any sample_weight"):
        analysis.bootstrap(model, X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: analysis.parallel_analysis(X, quantile=95), "pass 0.95"),
        (lambda: analysis.parallel_analysis(iter([X])), "list of blocks"),
        (lambda: analysis.parallel_analysis(GAPPED), "missing='mean'"),
        (lambda: analysis.bootstrap(gpupca.PCA().fit(X), X, n_resamples=1), "2 or more"),
        (lambda: analysis.bootstrap(gpupca.PCA().fit(X), X[:, ::-1]), "same order"),
        (lambda: analysis.outliers(gpupca.PCA().fit(X), X, 5), "pass 0.01"),
    ],
)
def test_bad_arguments_are_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()
