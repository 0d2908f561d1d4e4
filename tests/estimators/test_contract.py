"""The estimator protocol, and the errors."""

import os
import pickle
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import gpupca

from ..optional import need
from ..reference import B, decaying, normal

with mock.patch.dict(os.environ, SCIPY_ARRAY_API="1"):  # scikit-learn 1.6 insists on it here.
    from sklearn.utils import estimator_checks


def expected_failures(estimator):
    if estimator.n_components is not None:
        return {}
    kinds = ("dense", "sparse")
    reason = "repeated rows give more components"
    return {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in kinds}


@estimator_checks.parametrize_with_checks(
    [
        gpupca.PCA(),
        gpupca.PCA(2),
        gpupca.PCA(2, standardize=True, whiten=True, svd_solver="krylov"),
        gpupca.IncrementalPCA(),
        gpupca.IncrementalPCA(2),
    ],
    expected_failed_checks=expected_failures,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", [gpupca.PCA, gpupca.IncrementalPCA])
@pytest.mark.parametrize(
    "check",
    [
        "check_dataframe_column_names_consistency",
        "check_transformer_get_feature_names_out_pandas",
        "check_get_feature_names_out_error",
        "check_param_validation",
        "check_set_output_transform_pandas",
        "check_global_output_transform_pandas",
        "check_set_output_transform_polars",
    ],
)
@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
def test_scikit_learns_checks_of_names_and_parameters(kind, check):
    need("pandas"), need("polars")
    getattr(estimator_checks, check)(kind.__name__, kind())


def test_grid_search_picks_the_informative_components():
    X = decaying(120, 8)
    y = gpupca.PCA(3).fit_transform(X)[:, 2]
    search = GridSearchCV(make_pipeline(gpupca.PCA(), Ridge()), {"pca__n_components": [1, 5]})
    assert search.fit(X, y).best_params_ == {"pca__n_components": 5}


def test_a_pipeline_routes_weights():
    weights = np.arange(200.0)
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(gpupca.PCA(2).set_fit_request(sample_weight=True), "passthrough")
        pipeline.fit(B, sample_weight=weights)
    assert_allclose(pipeline[0].mean_, np.average(B, axis=0, weights=weights))


def test_editing_the_attributes_edits_the_model(backend):
    model = backend.fit(B, whiten=True)
    scores = backend.call(model.transform, B)
    model.components_[0] *= -1
    model.components_ = model.components_[:2]
    model.explained_variance_ = model.explained_variance_ * 4
    model.mean_ = model.mean_ + 1
    assert_allclose(backend.call(model.transform, B + 1), scores[:, :2] * [-0.5, 0.5], atol=1e-12)
    assert model.loadings_.shape == (3, 2)
    assert list(model.get_feature_names_out()) == ["pca0", "pca1"]


@pytest.mark.parametrize("backend", ["portable", "cuda"], indirect=True)
def test_a_pickle_opens_without_a_gpu(backend, tmp_path):
    kinds = gpupca.PCA, gpupca.IncrementalPCA
    models = [kind(2, device=backend.device).fit(backend.put(B)) for kind in kinds]
    (tmp_path / "models.pkl").write_bytes(pickle.dumps(models))
    script = (
        "import pickle, sys; models = pickle.load(open('models.pkl', 'rb'));"
        "assert not {'cupy', 'array_api_strict'} & set(sys.modules);"
        "print(*[model.transform([[1, 2, 3]])[0, 0] for model in models])"
    )
    run = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, check=True
    )
    right = [model.transform([[1, 2, 3]])[0, 0] for model in models]
    assert list(map(float, run.stdout.split())) == pytest.approx(right)


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_first_bad_value_is_located(backend, solver, value, word, dtype):
    X = normal(300, 70).astype(dtype)
    model = backend.fit(X, 2, svd_solver=solver)
    X[[270, 270, 280], [66, 61, 0]] = value
    for method in (model.fit, model.transform, model.score_samples, model.reconstruction_error):
        with pytest.raises(ValueError, match=f"{word}.* row 270, column 61"):
            method(backend.put(X))
    with pytest.raises(ValueError, match=f"{word}.* row 270, column 1"):
        model.inverse_transform(backend.put(X[:, 60:62]))


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (B[:1], "1 sample"),
        (B[:0], "0 sample"),
        (B[:, :0], "0 feature"),
        (B[0], r"reshape\(-1, 1\)"),
        (normal(5, 4, 3), r"feature_axes=\(1, 2\).*batched_pca"),
        (normal(5, 4, 3).tolist(), r"feature_axes=\(1, 2\)"),
        (B + 1j, "Complex"),
        ([["1", "2"], ["3", "4"]], "text"),
        (np.array([[1, "007"], [3, 4]], object), "text '007'"),
        (np.zeros((3, 2), "datetime64[s]"), "datetime64"),
        ([[1, None], [2, 3]], "NaN.*row 0, column 1"),
        ([[1, 2], [3]], "inhomogeneous"),
        (np.ma.masked_greater(B, 5), "masked values, first at row"),
        (B * 1e200, "overflows"),
        (B * 1e-200, "too small"),
        ("data.npy", "Open a file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("kind", [gpupca.PCA, gpupca.IncrementalPCA])
def test_bad_data_is_refused_and_the_model_survives(kind, X, message):
    frame = need("pandas").DataFrame(B, columns=list("abc"))
    model = kind().fit(frame)
    before = pickle.dumps(model)
    for method in (model.fit, model.fit_transform):
        with pytest.raises((ValueError, TypeError), match=message):
            method(X)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    ("options", "weights", "message"),
    [
        ({"n_components": 4}, None, r"n_components=4 .*=3\. Pass 3 or fewer"),
        ({"n_components": 1.5}, None, "n_components"),
        ({"device": "gpu"}, None, "device='gpu' is not known"),
        ({"ddof": 200}, None, "ddof=200"),
        ({}, np.ones(199), "200 rows"),
        ({}, np.r_[1, -1, np.ones(198)], r"sample_weight\[1\] is -1"),
        ({}, np.r_[np.nan, np.ones(199)], r"sample_weight\[0\] is nan"),
        ({}, np.ma.masked_less(np.arange(200.0), 5), "sample_weight has masked"),
        ({}, ["1"] * 200, "sample_weight holds text"),
        ({}, np.zeros(200), "non-zero weight"),
        ({}, np.r_[1.0, np.full(199, 1e-30)], "too few"),
    ],
)
def test_bad_options_are_refused(options, weights, message):
    with pytest.raises(ValueError, match=message):
        gpupca.PCA(**options).fit(B, sample_weight=weights)


@pytest.mark.parametrize(
    ("C", "mean", "message"),
    [
        (B, None, "square"),
        ([[1, 2], [0, 1]], None, "not symmetric"),
        ([[1, 2], [2, 1]], None, "negative eigenvalue -1"),
        ([[1, np.nan], [np.nan, 1]], None, "C contains NaN"),
        (np.eye(2), [1, 2, 3], "mean must be 2"),
    ],
)
def test_what_is_not_a_covariance_is_refused(C, mean, message):
    with pytest.raises(ValueError, match=message):
        gpupca.PCA().fit_covariance(C, n_samples=9, mean=mean)


def test_a_covariance_may_have_more_rank_than_its_rows():
    model = gpupca.PCA().fit_covariance(np.diag([5, 4, 3, 2, 1]), n_samples=3)
    assert_allclose(model.explained_variance_, [5, 4, 3])


def test_dask_is_refused_where_it_would_not_be_lazy():
    lazy = need("dask.array").eye(3)
    for call in (
        lambda: gpupca.PCA().fit([lazy, lazy]),
        lambda: gpupca.PCA().fit_covariance(lazy, n_samples=9),
        lambda: gpupca.batched_pca(lazy[None], 1),
    ):
        with pytest.raises(TypeError, match=r"\.compute\(\)"):
            call()


def test_wrong_widths_and_unfitted_models_are_refused():
    model = gpupca.PCA(2).fit(B)
    with pytest.raises(ValueError, match="X has 2 features, but PCA is expecting 3"):
        model.transform(B[:, :2])
    with pytest.raises(ValueError, match="X has 3 columns, and the model has 2 components"):
        model.inverse_transform(B)
    with pytest.raises(NotFittedError):
        clone(model).transform(B)


def test_a_singular_model_has_no_likelihood():
    model = gpupca.PCA().fit(normal(4, 9))
    with pytest.raises(ValueError, match=r"singular.*fewer components"):
        model.score(normal(4, 9))


def test_refitting_forgets_old_names_and_scales():
    model = gpupca.PCA(standardize=True).fit(need("pandas").DataFrame(B, columns=list("abc")))
    model.set_params(standardize=False).fit(B)
    assert model.scale_ is None
    assert not hasattr(model, "feature_names_in_")


def test_no_global_generator_is_touched():
    before = pickle.dumps(np.random.get_state())  # noqa: NPY002
    gpupca.PCA(2, svd_solver="randomized").fit(decaying(300, 200))
    assert pickle.dumps(np.random.get_state()) == before  # noqa: NPY002


def test_optional_libraries_are_imported_only_when_used():
    script = (
        "import sys, sklearn.base; before = set(sys.modules); import gpupca;"
        "gpupca.PCA(1).fit_transform([[1, 2], [3, 5]]); print(*set(sys.modules) - before)"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    loaded = {name.split(".")[0] for name in run.stdout.split()}
    assert not loaded & {"cupy", "torch", "jax", "dask", "matplotlib", "polars", "tqdm", "h5py"}
    assert "sklearn.decomposition" not in run.stdout
