"""The CPU, beside scikit-learn's default and every other peer that is installed."""

import time

import numpy as np
import pytest
import sklearn.decomposition

import gpupca
from tests.memory import peak_bytes

from . import data, peers
from .timing import describe_steps, duration, standings

# Rows, columns, n_components, dtype or density, and the least ratio to scikit-learn's default.
FITS = [
    (2_000_000, 32, 8, "float32", 3),
    (1_000_000, 128, 16, "float32", 1.8),
    (1_000_000, 128, 16, "float64", 1.3),
    (70_000, 784, 50, "float32", 1.1),
    (30_000, 1_536, 0.95, "float32", 5),
    (569, 30, 2, "float64", 1.2),
    (200_000, 768, 2, "float32", 2.5),
    (50_000, 2_048, 50, "float32", 3),
    (3_023, 5_655, 100, "float32", 3),
    (1_000, 50_000, 20, "float64", 4.5),
    (10_000, 10_000, 20, "float32", 3),
    (50_000, 2_000, 50, 0.07, 2),
    (20_000, 20_000, 50, 0.005, 2),
]


@pytest.fixture
def record(report):
    def add(job, mine, others, error_of, target):
        errors, lead, details = standings(mine, others, error_of)
        default = others["scikit-learn"]
        report(
            "CPU",
            job=job,
            gpupca=duration(mine.seconds),
            error=f"{error_of(mine.result):.0e}",
            scikit_learn=duration(default.seconds),
            its_error=f"{errors['scikit-learn']:.0e}",
            ratio=f"{default.seconds / mine.seconds:.2f}x",
            target=f"{target}x",
            against_the_fastest_accurate_peer=lead,
        )
        for row in details[1:]:
            report("Other CPU peers", job=job, **row)

    return add


def peak_rate(dtype):
    """Operations a second in a large GEMM."""
    square, best = np.ones((2000, 2000), dtype), np.inf
    for _ in range(4):
        start = time.perf_counter()
        square @ square
        best = min(best, time.perf_counter() - start)
    return 2 * 2000**3 / best


@pytest.mark.parametrize(("rows", "columns", "count", "kind", "target"), FITS)
def test_fit(race, record, report, size, small, rows, columns, count, kind, target):
    dense = isinstance(kind, str)
    shape = size(rows, columns)
    X = data.factors(*shape, kind) if dense else data.log_counts(*shape, max(kind, 0.2 * small))
    model = gpupca.PCA(count, device="cpu").fit(X)
    right = data.reference_variances(X, model.n_components_ + 2 * isinstance(count, float))
    data.assert_promise(model, X, right)

    def error_of(found):
        return data.variance_error(found[: len(right)], right)

    others = peers.cpu_peers(X, count, error_of)
    mine, others = race(lambda: model.fit(X).explained_variance_, others)
    job = f"fit {rows:,}×{columns:,} {kind if dense else f'sparse {kind:.1%}'}, k={count}"
    record(job, mine, others, error_of, target)

    allocated, work = peak_bytes(model.fit, X), sum(step["operations"] for step in model.steps_)
    report(
        "Where the CPU's time goes",
        job=job,
        steps=describe_steps(model),
        share_of_peak_GEMM_rate=f"{work / mine.seconds / peak_rate(X.dtype):.0%}",
        allocated=f"{allocated / 1e6:.0f} MB",
    )


@pytest.mark.parametrize(("rows", "target"), [(200_000, 1.8), (1, 3)])
def test_transform(race, record, size, rows, target):
    X = data.factors(*size(200_000, 256))
    ours, theirs = gpupca.PCA(20, device="cpu").fit(X), sklearn.decomposition.PCA(20).fit(X)
    theirs.components_, theirs.mean_ = ours.components_, ours.mean_.astype(X.dtype)
    X = X[:rows]
    right = (X - ours.mean_) @ ours.components_.T.astype(float)
    mine, others = race(lambda: ours.transform(X), {"scikit-learn": lambda: theirs.transform(X)})

    def error_of(scores):
        return np.abs(scores - right).max() / np.abs(right).max()

    assert error_of(mine.result) < 1e-5
    record(f"transform {rows:,}×256 float32 to 20", mine, others, error_of, target)


def test_stack(race, record, small):
    X = data.factors(200 * (20 if small else 2000), 16, "float64").reshape(-1, 200, 16)
    right = np.linalg.svd(X - X.mean(axis=1, keepdims=True), compute_uv=False) ** 2 / 199
    mine, others = race(
        lambda: gpupca.batched_pca(X, 3, device="cpu").explained_variance_,
        {"scikit-learn": lambda: [peers.scikit_learn(matrix, 3)() for matrix in X]},
    )
    assert data.variance_error(mine.result, right) < 1e-9
    job = "2,000 stacked 200×16 float64, k=3, against a loop"
    record(job, mine, others, lambda found: data.variance_error(found, right), 10)
