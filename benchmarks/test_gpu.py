"""The GPU, beside its peers. Without one this only checks itself, with --small, on the stand-in."""

import time
from collections import defaultdict
from functools import partial
from importlib.util import find_spec

import numpy as np
import pytest
import sklearn
import sklearn.decomposition

import gpupca
from gpupca._arrays.interchange import to_host
from gpupca._solvers import covariance, gram
from gpupca._solvers.matrix import DataMatrix

from . import data, peers
from .timing import Entry, duration, standings

COUNT = 50
# Rows, columns, dtype, whether it is fit_transform of NumPy data, and the least ratio.
FITS = [
    (1_000_000, 128, "float32", False, "1.5x"),
    (1_000_000, 1_024, "float32", False, "3x"),
    (200_000, 4_096, "float32", False, "2x; 5x cuML's algorithm"),
    (4_000, 200_000, "float32", False, "2x"),
    (1_000_000, 1_024, "float32", True, "3x"),
    (1_000_000, 1_024, "float64", False, "1.3x"),
]


@pytest.fixture
def wait(cupy, request, small):
    if request.config.cuda != "gpu" and not small:
        pytest.skip("needs a GPU")
    yield lambda: cupy.cuda.Device().synchronize()
    cupy.get_default_memory_pool().free_all_blocks()
    if find_spec("torch") and peers.torch_device() == "cuda":
        pytest.importorskip("torch").cuda.empty_cache()


def best_of(call, wait):
    entry = Entry(call)
    entry.warm_up(wait)
    return min(entry.run(wait) for _ in range(3))


def upload(cupy, X):
    """Copy in parts, since one `asarray` would pin a buffer of the whole size and keep it."""
    rows = cupy.empty(X.shape, X.dtype)
    for part in data.parts(*X.shape):
        rows[part] = cupy.asarray(X[part])
    return rows


def reference_variances(cupy, X):
    centred = X.astype(float)
    centred -= centred.mean(axis=0)
    matrix = centred.T @ centred if X.shape[0] >= X.shape[1] else centred @ centred.T
    return cupy.linalg.eigvalsh(matrix).get()[::-1] / (len(X) - 1)


def cuml_algorithm(cupy, X, count, project=False):
    """The steps of cuML's `PCA.fit`, in CuPy."""
    rows = cupy.array(X, order="F")
    if not cupy.isfinite(rows.sum()):
        raise ValueError("not finite")
    mean = rows.mean(axis=0)
    rows -= mean
    values, vectors = cupy.linalg.eigh(rows.T @ rows / (len(X) - 1))
    if project:
        (rows @ vectors[:, -count:]).get()
    rows += mean
    return values[::-1][:count].get()


def plain_cupy(cupy, X, count, project=False):
    """What a user would write: subtract the mean, multiply on the shorter side, and call `eigh`."""
    rows = cupy.asarray(X)
    rows = rows - rows.mean(axis=0)
    tall = rows.shape[0] >= rows.shape[1]
    values, vectors = cupy.linalg.eigh(rows.T @ rows if tall else rows @ rows.T)
    axes = vectors[:, -count:] if tall else rows.T @ (vectors[:, -count:] / values[-count:] ** 0.5)
    (rows @ axes if project else axes).get()
    return values[::-1][:count].get() / (len(X) - 1)


def estimator(make, X, project):
    def call():
        model = make()
        to_host(model.fit_transform(X)) if project else model.fit(X)
        return to_host(model.explained_variance_)

    return call


def gpu_peers(cupy, host, given, count, error_of):
    found, project, narrow = {}, given is host, host.shape[1] <= 25_000
    found["plain CuPy"] = lambda: plain_cupy(cupy, given, count, project)
    if narrow and find_spec("cuml"):
        import cuml

        found["cuML"] = estimator(lambda: cuml.PCA(n_components=count), given, project)
    if narrow:
        found["cuML's algorithm in CuPy"] = lambda: cuml_algorithm(cupy, given, count, project)

    def through_array_api(solver):
        make = partial(
            sklearn.decomposition.PCA, count, svd_solver=solver, power_iteration_normalizer="QR"
        )
        with sklearn.config_context(array_api_dispatch=True):
            return estimator(make, cupy.asarray(given), project)()

    for solver in ["randomized"] + ["covariance_eigh"] * narrow:
        found[f"scikit-learn {solver} on CuPy"] = lambda solver=solver: through_array_api(solver)
    if find_spec("torch"):
        import torch

        tensor = host if project else torch.from_numpy(host).to(peers.torch_device())
        found |= peers.lowrank_peers(tensor, count, error_of, project=project)
    make = partial(sklearn.decomposition.PCA, count)
    return found | {"scikit-learn on the CPU": estimator(make, host, project)}


def time_stages(call, wait, monkeypatch):
    """Run once with a wait around each stage, and return each stage's seconds."""
    from gpupca._backends.cuda.backend import CudaBackend

    seconds, inside = defaultdict(float), []

    def watch(patch, owner, name, stage):
        function = getattr(owner, name)

        def timed(*args, **kwargs):
            wait()
            start = time.perf_counter()
            inside.append(0.0)
            result = function(*args, **kwargs)
            wait()
            spent = time.perf_counter() - start
            seconds[stage] += spent - inside.pop()
            if inside:
                inside[-1] += spent
            return result

        patch.setattr(owner, name, timed)

    with monkeypatch.context() as patch:
        watch(patch, CudaBackend, "shifted_sums", "scatter")
        watch(patch, CudaBackend, "scatter", "scatter")
        watch(patch, DataMatrix, "normal_product", "scatter")
        watch(patch, CudaBackend, "eigh", "eigensolve")
        watch(patch, covariance, "leading_eigenpairs", "eigensolve")
        watch(patch, gram, "leading_eigenpairs", "eigensolve")
        start = time.perf_counter()
        call()
        wait()
    return {**seconds, "rest": time.perf_counter() - start - sum(seconds.values())}


def ring_seconds(X, wait):
    """Time the upload alone."""
    from gpupca._runners import open_runner
    from gpupca._runners.passes import Pass
    from gpupca._sources import open_source

    with open_runner(open_source(X), None, "cuda", False) as runner:
        return best_of(lambda: runner.fold(lambda *_: None, None, Pass()), wait)


def test_the_card(cupy, wait, report, small):
    import cupyx

    order, size = (64, 1 << 16) if small else (8192, 1 << 30)
    there, pinned = cupy.zeros(size, "uint8"), cupyx.empty_pinned(size, "uint8")
    stream = cupy.cuda.get_current_stream()
    sending = best_of(lambda: there.set(pinned, stream=stream), wait)
    rates = {
        "memory": f"{2 * size / best_of(there.copy, wait) / 1e9:.0f} GB/s",
        "pinned_upload": f"{size / sending / 1e9:.1f} GB/s",
    }
    for dtype in ("float16", "float32", "float64"):
        square = cupy.asarray(np.random.default_rng(0).normal(size=(order, order)).astype(dtype))
        seconds = best_of(lambda square=square: square @ square, wait)
        rates[f"{dtype}_GEMM"] = f"{2 * order**3 / seconds / 1e12:.0f} TFLOP/s"
    report("The card", **rates)


@pytest.fixture
def record(report):
    def add(job, mine, others, error_of, target):
        _, lead, details = standings(mine, others, error_of)
        plain = others.get("plain CuPy")
        report(
            "GPU",
            job=job,
            gpupca=duration(mine.seconds),
            first_call=duration(mine.first),
            error=f"{error_of(mine.result):.0e}",
            against_plain_CuPy=f"{plain.seconds / mine.seconds:.2f}x" if plain else "",
            against_the_fastest_accurate_peer=lead,
            target=target,
        )
        for row in details:
            report("GPU peers", job=job, **row)
        assert error_of(mine.result) < 1e-4

    return add


@pytest.mark.parametrize(("rows", "columns", "dtype", "from_host", "target"), FITS)
def test_fit(
    cupy, wait, race, record, report, small, monkeypatch, rows, columns, dtype, from_host, target
):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # scikit-learn's Array API mode asks for it.
    shape = ((2000, 96) if rows > columns else (96, 2000)) if small else (rows, columns)
    host = data.factors(*shape, dtype)
    given = upload(cupy, host)
    right = reference_variances(cupy, given)
    given = host if from_host else given

    def error_of(found):
        return data.variance_error(found, right)

    ours = estimator(lambda: gpupca.PCA(COUNT, device="cuda"), given, from_host)
    others = gpu_peers(cupy, host, given, COUNT, error_of)
    mine, others = race(ours, others, wait=wait, pause=0)
    job = f"{rows:,}×{columns:,} {dtype}, " + (
        "fit_transform of NumPy" if from_host else "on the device"
    )
    record(job, mine, others, error_of, target)

    from gpupca._backends.cuda import pool

    held, release = [], pool.release
    with monkeypatch.context() as patch:
        patch.setattr(pool, "release", lambda: (held.append(pool._pool.total_bytes()), release()))
        stages = time_stages(ours, wait, monkeypatch)
    memory, sent = max(held, default=pool.RESERVE), ring_seconds(host, wait) if from_host else 0
    report(
        "GPU stages",
        job=job,
        upload_alone=f"{duration(sent)} ({host.nbytes / sent / 1e9:.1f} GB/s)" if sent else "",
        **{name: duration(stages.get(name, 0)) for name in ("scatter", "eigensolve", "rest")},
        device_memory=f"{memory / 1e9:.2f} GB",
    )


def test_stack(cupy, wait, race, record, small):
    host = data.factors(256 * (8 if small else 10_000), 32).reshape(-1, 256, 32)
    given, some = cupy.asarray(host), min(len(host), 500)
    centred = host[:some] - host[:some].mean(axis=1, keepdims=True, dtype=float)
    right = np.linalg.svd(centred, compute_uv=False) ** 2 / 255
    loops = {
        "cuML's algorithm in CuPy": lambda: [cuml_algorithm(cupy, x, 4) for x in given[:some]],
        "scikit-learn on the CPU": lambda: [peers.scikit_learn(x, 4)() for x in host[:some]],
    }
    ours = lambda: gpupca.batched_pca(given, 4).explained_variance_[:some].get()  # noqa: E731
    mine, others = race(ours, loops, wait=wait, pause=0)
    for entry in others.values():
        entry.times = [seconds * len(host) / some for seconds in entry.times]
    job = f"10,000 stacked 256×32, k=4, against a loop timed on {some} and scaled"
    record(job, mine, others, lambda found: data.variance_error(found, right), "20x")


@pytest.mark.parametrize(
    "shape",
    [(2_000, 30), (500_000, 32), (20_000, 256), (200_000, 256), (20_000, 1_024), (500, 20_000)],
)
def test_auto(cupy, wait, race, report, size, shape):
    X = data.factors(*size(*shape))
    fits = {
        name: lambda name=name: gpupca.PCA(10, device=name).fit(X)
        for name in ("auto", "cpu", "cuda")
    }
    mine, others = race(fits.pop("auto"), fits, wait=wait)
    assert not any(entry.failure for entry in others.values())
    report(
        "device='auto' on host data",
        job="{:,}×{:,}, k=10".format(*shape),
        chosen=mine.result.device_,
        **{name: duration(entry.seconds) for name, entry in others.items()},
        auto_over_best=f"{mine.seconds / min(entry.seconds for entry in others.values()):.2f}x",
    )
