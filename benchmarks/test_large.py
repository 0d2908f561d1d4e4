"""Streams, memory maps and Dask."""

from contextlib import suppress

import numpy as np
import pytest
import sklearn.decomposition

import gpupca
from tests.memory import peak_bytes

from . import data
from .timing import duration


@pytest.fixture
def record(report):
    def add(job, mine, name, peer, right):
        report(
            "Large data",
            job=job,
            gpupca=duration(mine.seconds),
            error=f"{data.variance_error(mine.result, right):.0e}",
            against=name,
            its_time=duration(peer.seconds),
            its_error=f"{data.variance_error(peer.result, right):.0e}",
            ratio=f"{peer.seconds / mine.seconds:.2f}x",
        )
        assert data.variance_error(mine.result, right) < 1e-4

    return add


@pytest.mark.parametrize(
    ("shape", "batch", "count"),
    [((200_000, 256), 5000, 20), ((2_000, 256 * 256), 200, 50)],
    ids=["tall", "wide"],
)
def test_partial_fit(race, record, size, shape, batch, count):
    X = data.factors(*size(*shape))

    def stream(model):
        for start in range(0, len(X), batch):
            model.partial_fit(X[start : start + batch])
        return model.explained_variance_

    mine, others = race(
        lambda: stream(gpupca.IncrementalPCA(count, device="cpu")),
        {"peer": lambda: stream(sklearn.decomposition.IncrementalPCA(count))},
    )
    job = f"partial_fit {shape[0]:,}×{shape[1]:,} in batches of {batch:,}, k={count}"
    record(job, mine, "scikit-learn", others["peer"], data.reference_variances(X, count))


def test_memory_map(race, record, report, size, tmp_path):
    shape, path = size(7_812_500, 256), tmp_path / "X.npy"
    try:
        data.factors(*shape, out=np.lib.format.open_memmap(path, "w+", "float32", shape)).flush()
        mapped = np.load(path, mmap_mode="r")
        held, model = np.array(mapped), gpupca.PCA(20, device="cpu")
        mine, others = race(
            lambda: model.fit(mapped).explained_variance_,
            {"peer": lambda: model.fit(held).explained_variance_},
        )
        right = data.reference_variances(held, 20)
        record(
            "8 GB memory map, 256 columns, k=20",
            mine,
            "itself, in memory",
            others["peer"],
            right,
        )
        for name, X in (("8 GB", mapped), ("0.8 GB", mapped[: len(mapped) // 10])):
            report("Memory", memory_map=name, allocated=f"{peak_bytes(model.fit, X) / 1e6:.1f} MB")
    finally:
        with suppress(OSError):  # Windows cannot delete a file that is still mapped.
            path.unlink()


def test_dask(race, record, size):
    peer = pytest.importorskip("dask_ml.decomposition")
    import dask.array
    import distributed

    X = data.factors(*size(2_000_000, 256))
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        parts = [(client.scatter(part), part.shape) for part in np.array_split(X, 16)]
        rows = dask.array.concatenate(
            [dask.array.from_delayed(*part, X.dtype) for part in parts]
        ).persist()
        mine, others = race(
            lambda: gpupca.PCA(20, device="cpu").fit(rows).explained_variance_,
            {"peer": lambda: peer.PCA(20).fit(rows).explained_variance_},
        )
    job = "Dask 2,000,000×256, k=20, two workers"
    record(job, mine, "dask-ml", others["peer"], data.reference_variances(X, 20))
