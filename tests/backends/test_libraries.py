"""Outputs follow the input's library, and PyTorch's modes change nothing."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpupca
from gpupca._arrays.interchange import to_host
from gpupca._backends import cuda

from ..optional import need
from ..reference import B, assert_accurate, decaying

X = decaying(300, 20, "float32") + 100


def test_outputs_follow_each_call_and_attributes_are_numpy(backend):
    given = backend.put(X)
    model = backend.pca(3).fit(given)
    assert all(type(getattr(model, name)) is np.ndarray for name in ("components_", "mean_"))
    assert type(model.transform(X)) is np.ndarray
    assert model.transform(X.astype(float)).dtype == np.float64
    scores = model.transform(given)
    for result in (scores, model.inverse_transform(scores), model.score_samples(given)):
        assert (type(result), result.device, result.dtype) == (
            type(given),
            given.device,
            given.dtype,
        )


@pytest.fixture(params=["cpu", "cuda", "cuda without CuPy"])
def torch_device(request, monkeypatch):
    if request.param != "cpu":
        request.getfixturevalue("real_gpu")
        if not need("torch").cuda.is_available():
            pytest.skip("this build of PyTorch has no CUDA")
    if request.param == "cuda without CuPy":
        monkeypatch.setattr(cuda, "obstacle", lambda index=None: "CuPy is not installed.")
    return request.param.split()[0]


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("gradient", [False, True])
def test_torch_is_exact_under_autocast_and_tf32(small_blocks, torch_device, dtype, gradient):
    torch = need("torch")
    given = torch.tensor(X, device=torch_device).to(getattr(torch, dtype)).requires_grad_(gradient)
    stored = to_host(given).astype("f4")
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(torch_device):
            model = gpupca.PCA(3, device=torch.device(torch_device))
            scores = model.fit_transform(given)
            errors = model.reconstruction_error(given)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert_accurate(model, stored)
    assert (scores.dtype, scores.device, scores.requires_grad) == (
        torch.float32,
        given.device,
        gradient,
    )
    assert_allclose(to_host(scores), (stored - model.mean_) @ model.components_.T, atol=1e-4)
    assert_allclose(to_host(errors), model.reconstruction_error(stored.astype(float)), rtol=1e-4)


def test_projections_are_differentiable(torch_device):
    torch = need("torch")
    model = gpupca.PCA(2, standardize=True, whiten=True).fit(B)
    rows = torch.tensor(B[:4], device=torch_device, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: model.inverse_transform(model.transform(x)), rows)
    assert torch.autograd.gradcheck(model.reconstruction_error, rows)
    assert torch.autograd.gradcheck(model.score_samples, rows)


def test_the_portable_back_end_runs_on_torch(monkeypatch, solver):
    monkeypatch.setattr("gpupca._arrays.interchange.is_viewable", lambda array: False)
    data, weights = decaying(200, 120, "float32"), np.arange(200) % 3
    model = gpupca.PCA(3, svd_solver=solver)
    assert_accurate(model.fit(need("torch").tensor(data), sample_weight=weights), data, weights)


def test_tensors_that_cannot_be_fitted_say_why():
    torch = need("torch")
    with pytest.raises(TypeError, match="sparse tensor"):
        gpupca.PCA().fit(torch.eye(3).to_sparse())
    with pytest.raises(ValueError, match="Complex"):
        gpupca.PCA().fit(torch.eye(3) * 1j)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_jax_in_gives_jax_out(dtype):
    jax = need("jax")
    given = jax.numpy.asarray(X, dtype)
    model, stored = gpupca.PCA(3), np.asarray(given).astype("f4")
    scores = model.fit_transform(given)
    assert isinstance(scores, jax.Array)
    assert (scores.dtype, scores.device) == (np.float32, given.device)
    assert_accurate(model, stored)
    assert_allclose(scores, model.transform(stored), atol=1e-4)
