"""The GPU, beside its peers. Without one this only checks itself, with --small, on the stand-in."""

import time
from collections import defaultdict
from functools import cache

import numpy as np
import pytest

import gpupca
from gpupca._solvers import covariance, gram
from gpupca._solvers.matrix import DataMatrix

from . import data, peers, real
from .gpu_peers import cuml_algorithm, estimator, gpu_peers
from .timing import Entry, duration, ratio, standings

COUNT = 50
# Rows, columns, dtype, and whether it is fit_transform of NumPy data.
FITS = [
    (1_000_000, 128, "float32", False),
    (200_000, 512, "float32", False),
    (1_000_000, 1_024, "float32", False),
    (200_000, 4_096, "float32", False),
    (4_000, 200_000, "float32", False),
    (1_000_000, 1_024, "float32", True),
    (1_000_000, 1_024, "float64", False),
]
PIXELS = {
    "Fashion-MNIST": real.fashion_mnist,
    "photo patches": lambda: real.colour_patches(16, 400_000),
    "large photo patches": lambda: real.colour_patches(96, 3_000),
}
REAL = [(name, "float32", count) for name in PIXELS for count in (50, 0.95)]
REAL += [("Fashion-MNIST", "float32", None), ("photo patches", "float32", None)]
REAL += [("Fashion-MNIST", "uint8", 50), ("photo patches", "uint8", 50)]


@cache
def pixels(name):
    return PIXELS[name]()


def best_of(call, wait):
    entry = Entry(call)
    entry.warm_up(wait)
    return min(entry.run(wait) for _ in range(3))


def reference_variances(cupy, X):
    centred = X.astype(float)
    centred -= centred.mean(axis=0)
    matrix = centred.T @ centred if X.shape[0] >= X.shape[1] else centred @ centred.T
    return cupy.linalg.eigvalsh(matrix).get()[::-1] / (len(X) - 1)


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
    def add(table, job, mine, others, error_of):
        _, lead, details = standings(mine, others, error_of)
        plain = {
            column: ratio(others[name].seconds, mine.seconds) if name in others else ""
            for column, name in [
                ("plain_CuPy", "plain CuPy"),
                ("in_float64", "plain CuPy in float64"),
            ]
        }
        report(
            table,
            job=job,
            gpupca=duration(mine.seconds),
            first_call=duration(mine.first),
            error=f"{error_of(mine.result):.0e}",
            **plain,
            against_the_fastest_accurate_peer=lead,
        )
        for row in details:
            report("GPU peers", job=job, **row)

    return add


@pytest.fixture
def race_fit(cupy, wait, race, record, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # scikit-learn's Array API mode asks for it.

    def run(table, job, X, count, project=False):
        right = reference_variances(cupy, X)
        given = X.get() if project else X

        def error_of(found):
            return data.variance_error(found, right)

        ours = estimator(lambda: gpupca.PCA(count, device="cuda"), given, project)
        others = gpu_peers(cupy, given, count, error_of, project)
        mine, others = race(ours, others, wait=wait, pause=0)
        record(table, job, mine, others, error_of)
        data.assert_variances(mine.result, right)
        return ours, given

    return run


@pytest.mark.parametrize(("name", "dtype", "count"), REAL)
def test_real(cupy, race_fit, small, name, dtype, count):
    X = cupy.asarray(real.colour_patches(5, 400) if small else pixels(name))
    X = X if dtype == "uint8" else real.unit_range(X)
    job = "{}, {:,}×{:,} {}, k={}".format(name, *X.shape, dtype, count or "all")
    race_fit("GPU, real data", job, X, count)


@pytest.mark.parametrize(("rows", "columns", "dtype", "from_host"), FITS)
def test_fit(
    wait, race_fit, report, device_factors, small, monkeypatch, rows, columns, dtype, from_host
):
    shape = ((2000, 96) if rows > columns else (96, 2000)) if small else (rows, columns)
    job = f"{rows:,}×{columns:,} {dtype}" + ", fit_transform of NumPy" * from_host
    ours, given = race_fit("GPU", job, device_factors(*shape, dtype), COUNT, from_host)

    from gpupca._backends.cuda import pool

    held, release = [], pool.release
    with monkeypatch.context() as patch:
        patch.setattr(pool, "release", lambda: (held.append(pool._pool.total_bytes()), release()))
        stages = time_stages(ours, wait, monkeypatch)
    memory, sent = max(held, default=pool.RESERVE), ring_seconds(given, wait) if from_host else 0
    report(
        "GPU stages",
        job=job,
        upload_alone=f"{duration(sent)} ({given.nbytes / sent / 1e9:.1f} GB/s)" if sent else "",
        **{name: duration(stages.get(name, 0)) for name in ("scatter", "eigensolve", "rest")},
        device_memory=f"{memory / 1e9:.2f} GB",
    )


def test_stack(cupy, wait, race, record, device_factors, small):
    given = device_factors(256 * (8 if small else 10_000), 32).reshape(-1, 256, 32)
    host = given[:100].get()
    some = len(host)
    centred = host - host.mean(axis=1, keepdims=True, dtype=float)
    right = np.linalg.svd(centred, compute_uv=False) ** 2 / 255
    loops = {
        "cuML's algorithm in CuPy": lambda: [cuml_algorithm(cupy, x, 4) for x in given[:some]],
        "scikit-learn on the CPU": lambda: [peers.scikit_learn(x, 4)() for x in host],
    }
    ours = lambda: gpupca.batched_pca(given, 4).explained_variance_[:some].get()  # noqa: E731
    mine, others = race(ours, loops, wait=wait, pause=0)
    for entry in others.values():
        entry.times = [seconds * len(given) / some for seconds in entry.times]
    job = f"10,000 stacked 256×32, k=4, against a loop timed on {some} and scaled"
    record("GPU", job, mine, others, lambda found: data.variance_error(found, right))
    data.assert_variances(mine.result, right)


@pytest.mark.parametrize(
    "shape",
    [(2_000, 30), (500_000, 32), (20_000, 256), (200_000, 256), (20_000, 1_024), (500, 20_000)],
)
def test_auto(device_factors, wait, race, report, size, shape):
    X = device_factors(*size(*shape)).get()
    fits = {
        name: lambda name=name: gpupca.PCA(10, device=name).fit(X)
        for name in ("auto", "cpu", "cuda")
    }
    mine, others = race(fits.pop("auto"), fits, wait=wait, rounds=3)
    assert not any(entry.failure for entry in others.values())
    report(
        "device='auto' on host data",
        job="{:,}×{:,}, k=10".format(*shape),
        chosen=mine.result.device_,
        **{name: duration(entry.seconds) for name, entry in others.items()},
        auto_over_best=f"{mine.seconds / min(entry.seconds for entry in others.values()):.2f}x",
    )
