import multiprocessing
import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import gpupca
from gpupca._backends import cuda
from gpupca._backends.cpu import CpuBackend
from gpupca._backends.cuda.hardware import Card
from gpupca._core.tuning import cpu_rates

from ..conftest import tune
from ..optional import need
from ..reference import B, assert_accurate, normal


@pytest.mark.parametrize("device", ["cuda", "cuda:3"])
def test_cuda_falls_back_with_one_warning(no_gpu, device):
    model = gpupca.PCA(2, device=device)
    with pytest.warns(gpupca.DeviceFallbackWarning, match="not installed.*pip install") as caught:
        model.inverse_transform(model.fit_transform(B))
    assert (len(caught), model.device_) == (1, "cpu")
    assert_accurate(model, B)


@pytest.mark.parametrize(
    "call",
    [
        lambda: gpupca.PCA(device="cuda").fit(B),
        lambda: gpupca.PCA(device="cuda").set_output(transform="default").fit_transform(B),
        lambda: gpupca.PCA(device="cuda").fit_covariance(np.eye(2), n_samples=9),
        lambda: gpupca.IncrementalPCA(device="cuda").partial_fit(B),
        lambda: gpupca.batched_pca(B, 1, device="cuda"),
        lambda: make_pipeline(gpupca.PCA(device="cuda"), "passthrough").fit(B),
    ],
)
def test_the_warning_points_at_the_users_line(no_gpu, call):
    with pytest.warns(gpupca.DeviceFallbackWarning) as caught:
        call()
    assert [(w.filename, w.lineno) for w in caught] == [(__file__, call.__code__.co_firstlineno)]


def test_a_stream_warns_once(no_gpu):
    model = gpupca.IncrementalPCA(2, device="cuda")
    with pytest.warns(gpupca.DeviceFallbackWarning) as caught:
        model.partial_fit(B).partial_fit(B).transform(B)
    assert len(caught) == 1


def test_a_gpu_model_warns_when_it_is_used_without_one(cupy, monkeypatch):
    model = pickle.loads(pickle.dumps(gpupca.PCA(2, device="cuda").fit(B)))
    scores = model.transform(B)
    monkeypatch.setattr(cuda, "obstacle", lambda index=None: "No driver.")
    with pytest.warns(gpupca.DeviceFallbackWarning, match="No driver"):
        assert_allclose(model.transform(B), scores, atol=1e-12)


def test_a_missing_index_is_an_error(cupy):
    with pytest.raises(ValueError, match="cuda:99' does not exist"):
        gpupca.PCA(device="cuda:99").fit(B)


def test_auto_sends_only_large_host_jobs_and_none_from_a_worker(cupy, monkeypatch):
    large = normal(3000, 1200).astype("f4")
    assert cuda.obstacle() is None  # Start-up is paid.
    assert gpupca.PCA(2).fit(B).device_ == "cpu"
    assert gpupca.PCA(2).fit(cupy.asarray(B)).device_ == "cuda:0"
    assert gpupca.PCA(0.9).fit(large).device_ == "cuda:0"
    monkeypatch.setattr(multiprocessing, "parent_process", object)
    assert gpupca.PCA(0.9).fit(large).device_ == "cpu"


@pytest.mark.parametrize("device", ["auto", "cpu", "cuda:0"])
def test_sparse_blocks_and_stacks_on_a_second_gpu(cupy, device):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    with cupy.cuda.Device(1):
        dense, stack = cupy.asarray(B), cupy.asarray(B.reshape(4, 50, 3))
        sparse = need("cupyx.scipy.sparse").coo_matrix(scipy.sparse.coo_matrix(B))
    for given in (sparse, [dense[:50], dense[50:]], iter([dense[:50], dense[50:]])):
        assert_accurate(gpupca.PCA(device=device).fit(given), B)
    fits = gpupca.batched_pca(stack, 3, device=device)
    restored = fits.inverse_transform(fits.transform(stack))
    with cupy.cuda.Device(1):
        assert_allclose(restored.get(), stack.get(), atol=1e-12)
    assert fits.loadings_.device.id == 1


def test_cpu_takes_gpu_arrays_and_returns_them(cupy):
    model = gpupca.PCA(2, device="cpu")
    assert isinstance(model.fit_transform(cupy.asarray(B)), cupy.ndarray)
    assert model.device_ == "cpu"
    assert_accurate(model, B)


@pytest.mark.parametrize(
    ("device", "used"), [("auto", "cuda:1"), ("cuda", "cuda:1"), ("cuda:0", "cuda:0")]
)
def test_a_second_gpu_leaves_the_current_one_alone(cupy, solver, device, used):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    with cupy.cuda.Device(1):
        given = cupy.asarray(np.c_[B, B])[:, :3]
    model = gpupca.PCA(2, device=device, svd_solver=solver)
    scores = model.fit_transform(given)
    assert (model.device_, scores.device.id, cupy.cuda.Device().id) == (used, 1, 0)
    assert_accurate(model, B)


def test_cupys_own_device_object_is_accepted(cupy, tmp_path):
    model = clone(gpupca.PCA(2, device=cupy.cuda.Device(0))).fit(B)
    model.save(tmp_path / "model.npz")
    assert model.device_ == gpupca.load(tmp_path / "model.npz").device_ == "cuda:0"


def test_auto_decides_with_the_cards_own_speeds(machine, monkeypatch):
    tune(monkeypatch, CpuBackend, rates=cpu_rates(16))
    X, chosen = normal(16_000, 1000), []
    assert cuda.obstacle() is None
    for multiprocessors, penalty in [(132, 2), (40, 32)]:
        machine.multiprocessors, machine.float64_penalty = multiprocessors, penalty
        cuda.describe.cache_clear()
        chosen.append(gpupca.IncrementalPCA(2).partial_fit(X).device_)
    assert chosen == ["cuda:0", "cpu"]


@pytest.mark.parametrize(
    ("name", "capability", "expected"),
    [
        ("Tesla V100-SXM2-16GB", 70, True),
        ("Tesla T4", 75, True),
        ("NVIDIA GeForce RTX 2060", 75, True),
        ("Tesla P100-PCIE-16GB", 60, False),
        ("NVIDIA GeForce GTX 1650", 75, False),
        ("Quadro T2000", 75, False),
    ],
)
def test_tensor_cores_are_recognized(name, capability, expected):
    assert Card(name, capability, 40, 32).has_tensor_cores == expected


def test_cupy_on_rocm_takes_the_portable_path_or_falls_back(cupy, monkeypatch):
    with monkeypatch.context() as patch:  # CuPy's own code must go on calling CUDA.
        patch.setattr(cupy.cuda.runtime, "is_hip", True)
        assert "ROCm" in cuda.obstacle()
        assert "ROCm" in cuda.obstacle(0)
    monkeypatch.setattr(cuda, "open_backend", None)
    assert_accurate(gpupca.PCA(2).fit(cupy.asarray(B)), B)
    large = normal(3000, 1200).astype("f4")
    assert gpupca.PCA(0.9).fit(large).device_ == "cpu"
    with pytest.warns(gpupca.DeviceFallbackWarning, match="built for ROCm"):
        assert_accurate(gpupca.PCA(2, device="cuda").fit(B), B)


@pytest.mark.parametrize(
    ("version", "usable"),
    [("13.6.0", False), ("14.0.0", False), ("14.0.1", True), ("14.1.0", False), ("14.1.1", True)],
)
def test_cupys_version_is_checked(cupy, monkeypatch, version, usable):
    monkeypatch.setattr(cupy, "__version__", version)
    assert (cuda.obstacle() is None) == usable


@pytest.mark.parametrize(
    ("state", "advice"),
    [
        ({"devices": 0, "driver": 0}, "no NVIDIA driver is.*install its driver"),
        ({"devices": 0, "driver": 12040}, "driver is for CUDA 12.*install .cupy-cuda12x"),
        ({"devices": 0}, "sees no GPU"),
        ({"name": "V100", "capability": 70}, "13 does not support the V100.*install .cupy-cuda12x"),
        ({}, r"library is missing, `pip install .cupy-cuda13x\[ctk"),
    ],
)
def test_the_advice_fits_the_obstacle(cupy, machine, monkeypatch, state, advice):
    def fail(*arguments):
        raise RuntimeError("failed to compile")

    monkeypatch.setattr("gpupca._backends.cuda.kernels.launch", fail)
    vars(machine).update(state)
    with pytest.warns(gpupca.DeviceFallbackWarning, match=advice) as caught:
        gpupca.PCA(2, device="cuda").fit(B)
    assert ("pip install" in str(caught[0].message)) == ("cupy-" in advice)
