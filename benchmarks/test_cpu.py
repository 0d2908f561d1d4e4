"""The CPU, beside scikit-learn's default and every other peer that is installed."""

import time

import numpy as np
import pytest
import sklearn.decomposition

import gpupca
from tests.memory import peak_bytes

from . import data, peers
from .timing import describe_steps, duration, ratio, standings

# Rows, columns, n_components, and dtype or density.
FITS = [
    (2_000_000, 32, 8, "float32"),
    (1_000_000, 128, 16, "float32"),
    (1_000_000, 128, 16, "float64"),
    (300_000, 384, 64, "float32"),
    (70_000, 784, 50, "float32"),
    (200_000, 1_024, 128, "float32"),
    (30_000, 1_536, 0.95, "float32"),
    (569, 30, 2, "float64"),
    (200_000, 768, 2, "float32"),
    (50_000, 2_048, 50, "float32"),
    (3_023, 5_655, 100, "float32"),
    (1_000, 50_000, 20, "float64"),
    (10_000, 10_000, 20, "float32"),
    (50_000, 2_000, 50, 0.07),
    (20_000, 20_000, 50, 0.005),
]


@pytest.fixture
def record(race, report, without_simd):
    def add(job, ours, others, error_of):
        mine, others = race(ours, others | {"plain": without_simd(ours)}, hurried=["scikit-learn"])
        plain, default = others.pop("plain"), others["scikit-learn"]
        errors, lead, details = standings(mine, others, error_of)
        report(
            "CPU",
            job=job,
            gpupca=duration(mine.seconds),
            error=f"{error_of(mine.result):.0e}",
            its_error=f"{errors['scikit-learn']:.0e}",
            rested=ratio(default.seconds, mine.seconds),
            back_to_back=ratio(default.hurried_seconds, mine.hurried_seconds),
            without_simd=ratio(default.seconds, plain.seconds),
            against_the_fastest_accurate_peer=lead,
        )
        for row in details:
            report("CPU peers", job=job, **row)
        return mine

    return add


def peak_rate(dtype):
    """Operations a second in a large GEMM."""
    square, best = np.ones((2000, 2000), dtype), np.inf
    for _ in range(4):
        start = time.perf_counter()
        square @ square
        best = min(best, time.perf_counter() - start)
    return 2 * 2000**3 / best


@pytest.mark.parametrize(("rows", "columns", "count", "kind"), FITS)
def test_fit(record, report, size, small, rows, columns, count, kind):
    dense = isinstance(kind, str)
    shape = size(rows, columns)
    X = data.factors(*shape, kind) if dense else data.log_counts(*shape, max(kind, 0.2 * small))
    model = gpupca.PCA(count, device="cpu").fit(X)
    right = data.reference_variances(X, model.n_components_ + 2 * isinstance(count, float))
    data.assert_promise(model, X, right)

    def error_of(found):
        return data.variance_error(found[: len(right)], right)

    others = peers.cpu_peers(X, count, error_of)
    job = f"fit {rows:,}×{columns:,} {kind if dense else f'sparse {kind:.1%}'}, k={count}"
    mine = record(job, lambda: model.fit(X).explained_variance_, others, error_of)

    allocated, work = peak_bytes(model.fit, X), sum(step["operations"] for step in model.steps_)
    report(
        "Where the CPU's time goes",
        job=job,
        steps=describe_steps(model),
        share_of_peak_GEMM_rate=f"{work / mine.seconds / peak_rate(X.dtype):.0%}",
        allocated=f"{allocated / 1e6:.0f} MB",
    )


@pytest.mark.parametrize("rows", [150_000, 1])
def test_transform(record, size, rows):
    X = data.factors(*size(150_000, 300))
    ours, theirs = gpupca.PCA(24, device="cpu").fit(X), sklearn.decomposition.PCA(24).fit(X)
    theirs.components_, theirs.mean_ = ours.components_, ours.mean_.astype(X.dtype)
    X = X[:rows]
    right = (X - ours.mean_) @ ours.components_.T.astype(float)

    def error_of(scores):
        return np.abs(scores - right).max() / np.abs(right).max()

    job, peer = f"transform {rows:,}×300 float32 to 24", lambda: theirs.transform(X)
    mine = record(job, lambda: ours.transform(X), {"scikit-learn": peer}, error_of)
    assert error_of(mine.result) < 1e-5


def test_stack(record, small):
    X = data.factors(200 * (20 if small else 2000), 16, "float64").reshape(-1, 200, 16)
    right = np.linalg.svd(X - X.mean(axis=1, keepdims=True), compute_uv=False) ** 2 / 199
    mine = record(
        "2,000 stacked 200×16 float64, k=3, against a loop",
        lambda: gpupca.batched_pca(X, 3, device="cpu").explained_variance_,
        {"scikit-learn": lambda: [peers.scikit_learn(matrix, 3)() for matrix in X]},
        lambda found: data.variance_error(found, right),
    )
    assert data.variance_error(mine.result, right) < 1e-9
