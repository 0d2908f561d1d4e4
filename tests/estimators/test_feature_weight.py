import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import gpupca

from ..optional import need
from ..reference import B, assert_spectrum, decaying, normal, reference

KINDS = [gpupca.PCA, gpupca.IncrementalPCA]
X = decaying(200, 10)
WEIGHTS = np.array([0, 1, 4, 0.25, 0, 9, 1, 2, 0, 1e-3])
LIVE = WEIGHTS > 0


@pytest.mark.parametrize("dtype", ["float32", "float64", "uint8"])
@pytest.mark.parametrize("drops", [False, True])
def test_every_solver_weights_the_columns(backend, solver, dtype, drops):
    data, weights = (X * 3 + 120).astype(dtype), WEIGHTS + (not drops)
    model = backend.fit(data, 3, feature_weight=weights, svd_solver=solver)
    right, promise = reference(data * np.sqrt(weights)), model.components_.dtype.name
    assert_spectrum(model.singular_values_, model.components_, right, promise)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_it_is_pca_of_the_weighted_live_columns(backend, tmp_path, kind, standardize):
    scale = (X.std(axis=0) if standardize else np.ones(10))[LIVE] / np.sqrt(WEIGHTS[LIVE])
    weighted, data = X[:, LIVE] / scale, X.copy()
    data[3, 4] = np.nan
    options = {"feature_weight": WEIGHTS, "standardize": standardize, "whiten": True}
    kind(device=backend.device, **options).fit(backend.put(data)).truncate(3).save(tmp_path / "a")
    model, plain = (
        gpupca.load(tmp_path / "a", backend.device),
        gpupca.PCA(3, whiten=True).fit(weighted),
    )
    assert_array_equal(model.feature_weight, WEIGHTS)
    assert not model.components_[:, ~LIVE].any()
    assert_allclose(model.explained_variance_ratio_, plain.explained_variance_ratio_)
    for name in ("transform", "reconstruction_error", "score_samples"):
        assert_allclose(
            backend.call(getattr(model, name), data), getattr(plain, name)(weighted), 1e-7, 1e-9
        )
    assert_allclose(model.get_precision()[np.ix_(LIVE, LIVE)], plain.get_precision(), atol=1e-9)
    scores = plain.transform(weighted)
    back = backend.call(model.inverse_transform, scores)
    assert_allclose(back[:, LIVE], plain.inverse_transform(scores) * scale, atol=1e-9)
    assert_allclose(back[0, ~LIVE], np.nanmean(data, axis=0)[~LIVE])


HOLDERS = {
    "sparse": scipy.sparse.csr_array,
    "blocks": lambda x: [x[:50], x[50:]],
    "stream": lambda x: iter([x[:50], x[50:]]),
    "zarr": lambda x: need("zarr").array(x, chunks=(64, 3)),
    "dask": lambda x: need("dask.array").from_array(x, chunks=(64, 3)),
    "sparse dask": lambda x: (
        need("dask.array").from_array(x, chunks=(64, 5)).map_blocks(scipy.sparse.csr_matrix)
    ),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_mask_drops_columns_of_any_source(small_blocks, holder):
    model, right = (
        gpupca.PCA(feature_weight=LIVE).fit(HOLDERS[holder](X)),
        gpupca.PCA().fit(X[:, LIVE]),
    )
    assert_allclose(model.transform(X), right.transform(X[:, LIVE]), atol=1e-9)
    assert_allclose(model.var_, X.var(axis=0))


@pytest.mark.parametrize("kind", KINDS)
def test_nan_is_taken_only_in_dropped_columns(kind):
    model, bad = kind(2, feature_weight=WEIGHTS).fit(X), X.copy()
    bad[1, 0] = bad[6, 5] = np.nan
    for call in (model.fit, model.transform):
        with pytest.raises(ValueError, match="row 6, column 5"):
            call(bad)


def test_a_covariance_a_stream_and_the_exports_follow_the_weights():
    right = gpupca.PCA(2, feature_weight=WEIGHTS, standardize=True).fit(X)
    scores, model = right.transform(X), gpupca.PCA(**right.get_params())
    model.fit_covariance(np.cov(X.T), n_samples=200, mean=X.mean(axis=0))
    stream = gpupca.IncrementalPCA(2, standardize=True).fit(X).set_params(feature_weight=WEIGHTS)
    for other in (model, stream, right.to_sklearn()):
        assert_allclose(other.transform(X), scores, atol=1e-9)
    assert not hasattr(model.set_params(feature_weight=None).fit(X), "feature_weight_")
    rows = need("torch").tensor(X)
    assert_allclose(right.to_torch()(rows), scores, atol=1e-9)


def test_weights_have_the_features_shape_and_labels(tmp_path):
    xarray, pandas = need("xarray"), need("pandas")
    field = xarray.DataArray(normal(30, 4, 4), {"lat": [1, 2, 3, 4]}, ("time", "lat", "lon"))
    right = gpupca.PCA(2, feature_axes=(1, 2)).fit(field * np.sqrt(field.lat))
    for weights in (field.lat, [[1], [2], [3], [4]], np.repeat([1, 2, 3, 4], 4)):
        model = gpupca.PCA(2, feature_axes=("lat", "lon"), feature_weight=weights).fit(field)
        model.save(tmp_path / "model")
        assert_allclose(gpupca.load(tmp_path / "model").fit(field).components_, right.components_)
    for weights, message in [
        ([1, 2, 3, 4], r"features have \(4, 4\)"),
        (field.lat[::-1], "label 4"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.set_params(feature_weight=weights).fit(field)
    by_name = pandas.Series([1, 2, 3], list("cba"))
    with pytest.raises(ValueError, match="feature_weight has the label 'c'"):
        gpupca.PCA(feature_weight=by_name).fit(pandas.DataFrame(B, columns=list("abc")))


def test_the_cosine_of_a_pole_is_no_weight():
    weights = np.cos(np.radians(np.array([-90, 0, 45], "f4")))
    assert gpupca.PCA(feature_weight=weights).fit(B).feature_weight_[0] == 0


def test_a_value_in_a_dropped_column_is_enough_for_impute():
    model = gpupca.PCA(feature_weight=[1, 1, 0], missing="mean").fit(B)
    assert_allclose(model.impute([[np.nan, np.nan, 7]]), [[*B.mean(axis=0)[:2], 7]])


@pytest.mark.parametrize("bad", [[1, -1, 1], [1, np.nan, 1], [0, 0, 0], [1, 1], "abc"], ids=str)
def test_bad_weights_are_refused_by_name(bad):
    with pytest.raises((TypeError, ValueError), match="feature_weight"):
        gpupca.PCA(feature_weight=bad).fit(B)


@pytest.mark.parametrize("ddof", [0, 1])
def test_correlation_gives_the_correlation_matrixs_eigenvalues(backend, ddof):
    counts, options = np.arange(200) % 3, {"standardize": "correlation", "ddof": ddof}
    repeated, given = X.repeat(counts, axis=0), backend.put(X)
    fits = [
        kind(device=backend.device, **options).fit(given, sample_weight=counts) for kind in KINDS
    ]
    for model in [*fits, gpupca.batched_pca(X, sample_weight=counts, **options)]:
        assert_allclose(
            model.explained_variance_[::-1], np.linalg.eigvalsh(np.corrcoef(repeated.T))
        )
        assert_allclose(model.scale_, repeated.std(axis=0, ddof=ddof))
