import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpupca import PCA, batched_pca
from gpupca._arrays.interchange import to_host

from ..optional import need
from ..reference import assert_spectrum, normal, reference

ARRAYS = ["components_", "explained_variance_", "explained_variance_ratio_", "singular_values_"]
ARRAYS += ["noise_variance_", "mean_", "loadings_"]


@pytest.mark.parametrize("shape", [(40, 30, 6), (2, 3, 7, 20), (30, 6)])
@pytest.mark.parametrize(
    "options", [{}, {"standardize": True, "whiten": True}, {"center": False, "ddof": 0}], ids=str
)
def test_each_matrix_gets_its_own_pca(backend, shape, options):
    X = normal(*shape) * np.linspace(1, 3, shape[-1]) + 5
    given = backend.put(X)
    fits = batched_pca(given, 3, device=backend.device, **options)
    assert type(fits.components_) is type(given)
    scores = backend.call(fits.transform, X)
    back = backend.call(fits.inverse_transform, scores)
    arrays = {name: to_host(getattr(fits, name)) for name in ARRAYS}
    for index in np.ndindex(shape[:-2]):
        alone = PCA(3, **options).fit(X[index])
        for name, stack in arrays.items():
            assert_allclose(stack[index], getattr(alone, name), atol=1e-9, err_msg=name)
        assert_allclose(scores[index], alone.transform(X[index]), atol=1e-9)
        assert_allclose(back[index], alone.inverse_transform(scores[index]), atol=1e-9)


@pytest.mark.parametrize("shape", [(30, 5), (5, 30)])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_hard_matrices_share_a_stack(backend, shape, dtype):
    plain = normal(*shape)
    low_rank = plain[:, :1] @ plain[:1]
    X = np.stack([plain + 1e4, plain * 1e-25, plain * 1e18, low_rank, 0 * plain + 0.1]).astype(
        dtype
    )
    fits = batched_pca(backend.put(X), 5, device=backend.device, whiten=True)
    for matrix, singular, axes in zip(
        X, to_host(fits.singular_values_), to_host(fits.components_), strict=True
    ):
        assert axes.dtype == dtype
        assert_spectrum(singular, axes, reference(matrix), dtype, one_pass=True)
    scores = backend.call(fits.transform, X)
    assert_allclose(scores[:4, :, 0].var(axis=1, ddof=1), 1, rtol=1e-4)
    assert_array_equal(scores[3:, :, 1:], 0)


def test_torch_in_gives_torch_out_with_gradients():
    torch = need("torch")
    X = torch.tensor(normal(4, 10, 3), dtype=torch.float32, requires_grad=True)
    fits = batched_pca(X, 2)
    assert not fits.components_.requires_grad
    fits.transform(X).sum().backward()
    assert_allclose(X.grad[:, 0], fits.components_.sum(1), atol=1e-6)


def test_jax_in_gives_jax_out():
    jax = need("jax")
    X = jax.numpy.asarray(normal(4, 10, 3) + 100)
    scores = batched_pca(X, 2).transform(X)
    assert isinstance(scores, jax.Array)
    assert_allclose(scores[1], PCA(2).fit_transform(np.asarray(X[1])), atol=1e-4)


def test_the_result_is_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        batched_pca(normal(2, 5, 3), 1).mean_ = 0


def test_bad_stacks_are_refused(backend):
    X = normal(2, 3, 8, 4)
    fits = batched_pca(backend.put(X), 2, device=backend.device)
    with pytest.raises(ValueError, match="Pass 4 or fewer"):
        batched_pca(X, 5)
    with pytest.raises(ValueError, match="n_components"):
        batched_pca(X, 0.9)
    with pytest.raises(ValueError, match=r"Pass \(2, 3, 'm', 4\)"):
        fits.transform(X[:1])
    with pytest.raises(ValueError, match="too small"):
        batched_pca(backend.put(X * 1e-200), 2, device=backend.device)
    X[1, 2, 5, 3] = np.nan
    for call in (fits.transform, lambda X: batched_pca(X, 2, device=backend.device)):
        with pytest.raises(ValueError, match=r"X\[1, 2\] contains NaN.* row 5, column 3"):
            call(backend.put(X))


@pytest.mark.parametrize("options", [{}, {"standardize": True, "whiten": True}], ids=str)
def test_large_matrices_are_fitted_one_by_one(backend, monkeypatch, options):
    monkeypatch.setattr("gpupca._plan.costs.FIT_LATENCIES", -1e9)
    X = (normal(2, 2, 60, 9) * np.linspace(1, 3, 9) + 5).astype("f4")
    given = backend.put(X)
    fits = batched_pca(given, 3, device=backend.device, **options)
    alone = PCA(3, **options).fit(X[1, 0])
    assert type(fits.components_) is type(given)
    for name in ARRAYS:
        found, right = to_host(getattr(fits, name))[1, 0], getattr(alone, name)
        assert_allclose(found, right, rtol=1e-4, atol=1e-4, err_msg=name, strict=True)
    assert_allclose(backend.call(fits.transform, X)[1, 0], alone.transform(X[1, 0]), atol=1e-3)
    X[1, 0, 5, 3] = np.nan
    with pytest.raises(ValueError, match=r"X\[1, 0\] contains NaN.* row 5, column 3"):
        batched_pca(backend.put(X), 2, device=backend.device)


@pytest.mark.parametrize("shape", [(2, 3, 30, 5), (4, 8, 20)])
@pytest.mark.parametrize("options", [{"standardize": True}, {"center": False, "ddof": 0}], ids=str)
@pytest.mark.parametrize("one_by_one", [False, True])
def test_weights_and_all_components(backend, monkeypatch, shape, options, one_by_one):
    monkeypatch.setattr("gpupca._fit_stack._is_quicker_one_by_one", lambda *_: one_by_one)
    X, weights = normal(*shape) + 1e4, np.abs(normal(*shape[:-1], seed=1))
    weights[..., 0] = weights[0, ..., -2:] = 0
    X[weights == 0] = np.nan
    fits = batched_pca(backend.put(X), sample_weight=weights, device=backend.device, **options)
    assert fits.n_components_ == min(shape[-2] - 3, shape[-1])
    assert_array_equal(to_host(fits.n_samples_), np.count_nonzero(weights, axis=-1))
    for index in np.ndindex(shape[:-2]):
        alone = PCA(fits.n_components_, **options).fit(X[index], sample_weight=weights[index])
        for name in ARRAYS:
            found, right = to_host(getattr(fits, name))[index], getattr(alone, name)
            if name == "components_":  # The last may be any direction of no variance.
                found, right = found[:-1], right[:-1]
            assert_allclose(found, right, rtol=1e-7, atol=1e-7, err_msg=name)


def test_weights_may_be_shared_and_bad_ones_name_their_matrix():
    X, weights = normal(2, 3, 8, 4), np.ones((2, 3, 8))
    shared = batched_pca(X, 2, sample_weight=np.arange(8), whiten=True)
    repeated = batched_pca(X.repeat(np.arange(8), axis=2), 2, whiten=True)
    assert_allclose(shared.transform(X), repeated.transform(X))
    with pytest.raises(ValueError, match=r"Pass \(2, 3, 8\)"):
        batched_pca(X, 2, sample_weight=np.ones(3))
    weights[1, 2, 2:] = 0
    with pytest.raises(ValueError, match=r"X\[1, 2\] has 2 rows .* Pass 2 or fewer"):
        batched_pca(X, 3, sample_weight=weights)
    weights[0, 1, 5] = -1
    with pytest.raises(ValueError, match=r"sample_weight\[0, 1, 5\] is -1"):
        batched_pca(X, 2, sample_weight=weights)
