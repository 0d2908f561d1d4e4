"""Edited, hand-made and subclassed models: every method is right, or refuses."""

import pickle

import numpy as np
import pytest
import scipy.stats
import sklearn
import sklearn.decomposition
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

import gpupca

from ..optional import need
from ..reference import B, assert_accurate, normal

DIGITS = load_digits().data
RESULTS = ["explained_variance_", "explained_variance_ratio_", "singular_values_"]


@pytest.fixture(params=[gpupca.PCA, gpupca.IncrementalPCA])
def kind(request):
    return request.param


@pytest.mark.parametrize("others", [[], RESULTS[:1], RESULTS])
@pytest.mark.parametrize("count", [40, None])
def test_a_cut_model_is_the_smaller_fit(kind, others, count, tmp_path):
    model, right = kind(count, whiten=True).fit(DIGITS), kind(5, whiten=True).fit(DIGITS)
    for name in ["components_", *others]:
        setattr(model, name, getattr(model, name)[:5])
    model.save(tmp_path / "model")
    for cut in (model, gpupca.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert cut.score(DIGITS) == pytest.approx(-168.5, abs=0.05)
        for method in ("transform", "score_samples", "reconstruction_error"):
            assert_allclose(getattr(cut, method)(DIGITS), getattr(right, method)(DIGITS), atol=1e-8)
        assert_allclose(cut.get_covariance(), right.get_covariance(), atol=1e-9)
        assert_allclose(cut.get_precision(), right.get_precision(), atol=1e-9)


@pytest.mark.parametrize("rows", [np.s_[3:], np.s_[::-1], [0, 2]])
def test_components_that_part_from_their_variances_are_refused(kind, rows):
    model = kind(10, whiten=True).fit(DIGITS)
    white, plain = model.transform(DIGITS), kind(10).fit_transform(DIGITS)
    model.components_ = model.components_[rows]
    for call in (model.transform, model.score, lambda _: model.loadings_):
        with pytest.raises(ValueError, match="explained_variance_"):
            call(DIGITS)
    assert_allclose(model.set_params(whiten=False).transform(DIGITS), plain[:, rows], atol=1e-9)
    model.explained_variance_ = model.explained_variance_[rows]
    assert_allclose(model.set_params(whiten=True).transform(DIGITS), white[:, rows], atol=1e-9)


@pytest.mark.parametrize(
    ("rows", "values"), [(np.s_[:3], np.s_[2:]), (np.s_[2:], np.s_[1:4]), (np.s_[:], np.s_[::-1])]
)
def test_axes_with_other_axes_variances_are_refused(rows, values):
    model = gpupca.PCA(5, whiten=True).fit(DIGITS)
    model.components_, model.explained_variance_ = (
        model.components_[rows],
        model.explained_variance_[values],
    )
    with pytest.raises(ValueError, match="in different ways"):
        model.transform(DIGITS)


def test_assigned_axes_and_noise_give_their_own_density():
    model = gpupca.PCA(3).fit(DIGITS)
    model.components_, model.explained_variance_ = normal(2, 64), np.array([50.0, 30])
    with pytest.raises(ValueError, match="noise_variance_ no longer holds"):
        model.score(DIGITS)
    model.noise_variance_ = 9.0
    covariance = model.components_.T @ np.diag([41, 21]) @ model.components_ + 9 * np.eye(64)
    assert_allclose(model.get_covariance(), covariance, atol=1e-9)
    density = scipy.stats.multivariate_normal(model.mean_, covariance)
    assert_allclose(model.score_samples(DIGITS), density.logpdf(DIGITS))


def test_a_method_needs_only_what_it_uses(kind):
    fitted, model = gpupca.PCA(2).fit(B), kind(2)
    model.components_, model.mean_ = fitted.components_.tolist(), fitted.mean_
    scores = model.transform(B)
    assert_allclose(scores, fitted.transform(B))
    assert_allclose(model.inverse_transform(scores), fitted.inverse_transform(scores))
    assert_allclose(model.reconstruction_error(B), fitted.reconstruction_error(B))
    assert_allclose(pickle.loads(pickle.dumps(model)).transform(B), scores)
    with pytest.raises(NotFittedError, match="no explained_variance_"):
        model.score(B)
    with pytest.raises(ValueError, match="X has 2 features"):
        model.transform(B[:, :2])


def scaling(base):
    class Scaling(base):
        def fit(self, X, y=None):
            self.scale_, self.spread_ = X.std(axis=0), np.ptp(X)
            self._labels = self._scale = self._state = "mine"
            super().fit(X / self.scale_)
            self.loadings_ = self.components_.T
            return self

        def transform(self, X):
            return super().transform(X / self.scale_)

    return Scaling(2)


@pytest.mark.parametrize("standardize", [False, True])
def test_a_subclass_keeps_its_own_names(kind, tmp_path, standardize):
    ours = scaling(kind).set_params(standardize=standardize).fit(B).fit(B)
    assert ours._labels == "mine"
    theirs = scaling(sklearn.decomposition.PCA).fit(B)
    assert_allclose(ours.transform(B), theirs.transform(B), atol=1e-12)
    for name in ("scale_", "spread_", "loadings_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name))
    with pytest.raises(TypeError, match=r"transform of its own.*pickle"):
        ours.save(tmp_path / "model")


def test_a_subclass_that_standardizes_uses_our_scale(kind):
    model = type("Mine", (kind,), {})(standardize=True).fit(B)
    assert_allclose(model.transform(B), kind(standardize=True).fit_transform(B))
    assert model.set_params(standardize=False).fit(B).scale_ is None
    assert_accurate(model, B)


def test_a_plain_subclass_applies_a_copied_scale(kind):
    fitted, model = (
        gpupca.PCA(2, standardize=True).fit(B),
        type("Mine", (kind,), {"__eq__": None})(2),
    )
    model.components_, model.mean_, model.scale_ = fitted.components_, fitted.mean_, fitted.scale_
    assert_allclose(model.transform(B), fitted.transform(B))
    assert_accurate(model.fit(B), B)


def test_reordered_labels_are_refused(kind, tmp_path):
    xarray, pandas = need("xarray"), need("pandas")
    field = xarray.DataArray(B, dims=["time", "depth"], coords={"depth": [5.0, 10, 20]})
    table = pandas.DataFrame(B)
    for X, reordered in ((field, field[:, ::-1]), (table, table[[2, 1, 0]])):
        kind(2).fit(X).save(tmp_path / "model")
        model = gpupca.load(tmp_path / "model")
        assert_array_equal(model.transform(X), model.transform(B))
        for call in (model.transform, model.score, getattr(model, "partial_fit", model.score)):
            with pytest.raises(ValueError, match="has the label"):
                call(reordered)
        assert model.fit(B).transform(reordered).shape == (200, 2)


def test_weights_for_a_later_step_pass_by(kind):
    weights, y = np.arange(200.0), B[:, 0]
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(kind(2), Ridge().set_fit_request(sample_weight=True))
        pipeline.fit(B, y, sample_weight=weights)
    assert_allclose(pipeline[0].mean_, B.mean(axis=0))
