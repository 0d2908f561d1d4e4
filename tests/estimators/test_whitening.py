import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from numpy.testing import assert_allclose

import gpupca

from ..optional import need
from ..reference import B, decaying, normal, planted

X = decaying(300, 8)


@pytest.mark.parametrize("eps", [0, 0.5])
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("kind", [gpupca.PCA, gpupca.IncrementalPCA])
def test_zca_is_the_inverse_root_of_the_covariance(backend, kind, standardize, eps):
    model = kind(whiten="zca", whiten_eps=eps, standardize=standardize, device=backend.device)
    Z = (X - X.mean(axis=0)) / (X.std(axis=0) if standardize else 1)
    right = Z @ np.linalg.inv(scipy.linalg.sqrtm(np.cov(Z.T) + eps * np.eye(8)))
    assert_allclose(backend.call(model.fit_transform, X), right, atol=1e-9)
    assert_allclose(backend.call(model.transform, X[:2]), right[:2], atol=1e-9)
    assert_allclose(backend.call(model.inverse_transform, right), X, atol=1e-9)


@pytest.mark.parametrize("count", [0, 2, 7])
@pytest.mark.parametrize("hold", [np.asarray, scipy.sparse.csr_array])
def test_zca_with_fewer_components_keeps_their_span(count, hold):
    zca, pca = (gpupca.PCA(count, whiten=how).fit(X) for how in ("zca", True))
    whitened = zca.transform(hold(X))
    assert_allclose(whitened, pca.transform(X) @ pca.components_, atol=1e-12)
    projected = (X - pca.mean_) @ pca.components_.T @ pca.components_ + pca.mean_
    assert_allclose(zca.inverse_transform(hold(whitened)), projected, atol=1e-12)


def test_eps_is_added_to_the_variances_of_the_scores_alone():
    model, plain = gpupca.PCA(3, whiten=True, whiten_eps=2).fit(X), gpupca.PCA(3).fit(X)
    scores = model.transform(X)
    assert_allclose(scores, plain.transform(X) / np.sqrt(plain.explained_variance_ + 2))
    assert_allclose(model.inverse_transform(scores), plain.inverse_transform(plain.transform(X)))
    assert_allclose(model.score_samples(X), plain.score_samples(X))


def test_a_null_component_gives_0_unless_eps_outweighs_its_rounding():
    flat, new = (planted(50, 3, [3, 2]) + 1).astype("f4"), B[:5].astype("f4")
    for eps in (0, 1e-30):
        assert not gpupca.PCA(whiten=True, whiten_eps=eps).fit(flat).transform(new)[:, 2].any()
    model = gpupca.PCA(whiten="zca", whiten_eps=1e-2).fit(flat)
    assert_allclose(model.inverse_transform(model.transform(new)), new, atol=1e-5)


def test_eps_does_not_magnify_an_arbitrary_direction(solver):
    wide, new, options = normal(7, 30), normal(3, 30, seed=1), {"whiten": "zca", "whiten_eps": 1e-5}
    model = gpupca.PCA(svd_solver=solver, **options).fit(wide)
    assert_allclose(model.transform(new), gpupca.PCA(6, **options).fit(wide).transform(new))


def test_zca_keeps_the_inputs_names_and_shape():
    frame = need("pandas").DataFrame(B, columns=list("abc"))
    model = gpupca.PCA(2, whiten="zca").set_output(transform="pandas")
    whitened = model.fit_transform(frame)
    assert list(whitened.columns) == list("abc")
    assert_allclose(model.inverse_transform(whitened), model.inverse_transform(whitened.to_numpy()))
    with pytest.raises(ValueError, match="label 'c' at column 0"):
        model.inverse_transform(whitened[list("cba")])
    images = normal(40, 3, 2, 4)
    model = gpupca.PCA(whiten="zca", feature_axes=(1, 3)).fit(images)
    out = model.transform(images, out=np.empty(images.shape))
    assert_allclose(model.inverse_transform(out), images, atol=1e-12)


def test_a_stack_is_whitened_as_its_matrices_are():
    stack, options = X.reshape(3, 100, 8), {"whiten": "zca", "whiten_eps": 0.1, "standardize": True}
    fits = gpupca.batched_pca(stack, **options)
    assert_allclose(fits.transform(stack)[1], gpupca.PCA(**options).fit_transform(stack[1]))
    assert_allclose(fits.inverse_transform(fits.transform(stack)), stack)


@pytest.mark.parametrize("bad", [{"whiten": "ZCA"}, {"whiten": True, "whiten_eps": -1}], ids=str)
def test_bad_values_are_refused_whenever_they_are_set(bad):
    with pytest.raises(ValueError, match="whiten"):
        gpupca.PCA(**bad).fit(B)
    with pytest.raises(ValueError, match="whiten"):
        gpupca.PCA().fit(B).set_params(**bad).transform(B)
