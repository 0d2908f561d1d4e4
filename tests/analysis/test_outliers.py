import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpupca
from gpupca import analysis

from ..optional import need
from ..reference import decaying, normal, planted
from .simulations import SPECTRA, false_alarm_rates

pd = need("pandas")
X = decaying(300, 8)


@pytest.mark.parametrize("whiten", [False, "zca"])
def test_the_distances_meet_their_definitions(backend, whiten):
    model = backend.fit(X, 3, standardize=True, whiten=whiten, whiten_eps=0.5)
    table, Z = analysis.outliers(model, backend.put(X)), (X - X.mean(axis=0)) / X.std(axis=0)
    scores = Z @ model.components_.T
    assert_allclose(table.T2, np.sum(scores**2 / scores.var(axis=0, ddof=1), axis=1))
    assert_allclose(table.Q, np.sum((Z - scores @ model.components_) ** 2, axis=1))
    assert table.outlier.equals((table.T2_limit < table.T2) | (table.Q_limit < table.Q))


@pytest.mark.parametrize("alpha", [0.01, 0.05])
@pytest.mark.parametrize("spectrum", SPECTRA)
def test_the_false_alarm_rate_is_alpha(spectrum, alpha):
    """12,000 rows give the rate to a tenth of 0.01. Estimating the limits adds a little."""
    assert_allclose(false_alarm_rates(spectrum, alpha, 30), alpha, rtol=0.35)


def test_outliers_do_not_hide_each_other():
    deviations = SPECTRA["decaying noise"]
    model, new = (
        gpupca.PCA(3).fit(normal(500, 20) * deviations),
        normal(200, 20, seed=1) * deviations,
    )
    new[:30, 10] += 8
    assert analysis.outliers(model, new).outlier[:30].all()
    assert analysis.outliers(model, new[:30]).outlier.all()


def test_a_reference_gives_single_rows_one_limit():
    model = gpupca.PCA(3).fit(X)
    limits = [
        analysis.outliers(model, rows, reference=X).Q_limit[0] for rows in (X[:1], 3 * X[:50])
    ]
    assert limits[0] == limits[1] < analysis.outliers(model, X[:1]).Q_limit[0]


def test_rows_keep_their_labels_in_any_container():
    frame, model = pd.DataFrame(X, np.arange(300) * 2), gpupca.PCA(3).fit(X)
    right = analysis.outliers(model, frame)
    assert right.index.equals(frame.index)
    pd.testing.assert_frame_equal(analysis.outliers(model, iter([frame[:9], frame[9:]])), right)
    for given in ([X[:9], X[9:]], need("dask.array").from_array(X, chunks=100)):
        pd.testing.assert_frame_equal(analysis.outliers(model, given), right.reset_index(drop=True))
    cube = need("xarray").DataArray(X.reshape(100, 3, 8), {"site": list("abc")}, ("t", "site", "f"))
    for axes in ("f", -1):
        table = analysis.outliers(gpupca.PCA(3, feature_axes=axes).fit(cube), cube)
        assert table.index[4] == (1, "b")
        assert_allclose(table.Q, right.Q)


@pytest.mark.parametrize("missing", ["mean", "iterative"])
def test_a_rows_limit_allows_for_its_gaps(missing):
    rng, mixing = np.random.default_rng(0), 2 * normal(3, 50)
    fitted, new = (rng.normal(size=(n, 3)) @ mixing + rng.normal(size=(n, 50)) for n in (600, 5000))

    def hidden(rows, share):
        return np.where(rng.random(rows.shape) < share, np.nan, rows)

    model = gpupca.PCA(3, missing=missing).fit(fitted := hidden(fitted, 0.2))
    for share in (0, 0.2, 0.35):
        assert analysis.outliers(model, hidden(new, share), reference=fitted).outlier.mean() < 0.025


def test_rows_with_gaps():
    gapped = np.where(normal(300, 8, seed=1) > 1.5, np.nan, X)
    gapped[4] = np.nan
    table = analysis.outliers(gpupca.PCA(3, missing="mean").fit(gapped), gapped)
    assert np.isnan(table.T2[4])
    assert not table.outlier[4]
    assert 0 < table.outlier.sum() < 10


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("count", [3, 6])
def test_rounding_is_no_outlier(dtype, count):
    flat = (planted(2000, 6, [90, 60, 30]) + 5).astype(dtype)
    table = analysis.outliers(gpupca.PCA(count).fit(flat), flat, 0.05)
    assert (table.Q_limit >= table.Q).all()
    assert table.outlier.mean() == pytest.approx(0.05, abs=0.015)


@pytest.mark.parametrize("period", [3, 5, 7])
def test_periodic_faults_in_long_data_are_flagged(period):
    X = np.random.default_rng(0).normal(size=(20_000 * period, 8)) * [5, 4, 3, 1, 1, 1, 1, 1]
    model = gpupca.PCA(3).fit(X)
    X[::period, 3:] += 8
    assert analysis.outliers(model, X).outlier[::period].all()
