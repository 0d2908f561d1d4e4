"""Streams with more columns than rows: exact, in the memory of the rows."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import gpupca
from gpupca import PCA, IncrementalPCA
from gpupca._backends.cpu import CpuBackend

from ..memory import peak_bytes
from ..optional import need
from ..reference import assert_accurate, decaying, normal

IMAGES = decaying(20, 160 * 160, "float32")


def feed(model, batches, weights=None):
    for index, batch in enumerate(batches):
        model.partial_fit(batch, sample_weight=None if weights is None else weights[index])
    return model


@pytest.mark.parametrize(
    "fit",
    [
        lambda X: IncrementalPCA(3, device="cpu").fit(X),
        lambda X: IncrementalPCA(3, device="cpu").fit(iter(np.split(X, 4))),
        lambda X: feed(IncrementalPCA(3, device="cpu"), np.split(X, 20)),
        lambda X: PCA(3, device="cpu").fit(iter(np.split(X, 4))),
    ],
)
def test_a_few_images_take_little_memory(fit):
    assert peak_bytes(lambda: fit(IMAGES).components_) < 12 * IMAGES.nbytes
    assert_accurate(fit(IMAGES), IMAGES)


@pytest.mark.parametrize(
    ("options", "count"),
    [({}, None), ({"standardize": True}, 4), ({"center": False}, 0.6)],
    ids=str,
)
def test_the_rows_give_way_to_the_scatter(backend, options, count):
    X, model = decaying(500, 300) + 1e3, IncrementalPCA(count, device=backend.device, **options)
    for start in range(0, 500, 100):
        model.partial_fit(backend.put(X[start : start + 100]))
        assert len(pickle.dumps(model._seen.on_host())) < 8 * 300 * (min(start + 100, 300) + 20)
        if start in (0, 200, 400):
            assert_accurate(model, X[: start + 100], one_pass=start > 200)
            assert_allclose(model.var_, X[: start + 100].var(axis=0))


@pytest.mark.parametrize("rows", [100, 700])
def test_a_stream_of_any_length_loses_no_row(host_backend, rows):
    X, weights = decaying(rows, 300), np.arange(rows) % 3

    def refilled():
        buffer = np.empty((50, 300))
        for part in np.split(X, rows // 50):
            buffer[:] = part
            yield buffer

    for model in (host_backend.pca(3), IncrementalPCA(3, device=host_backend.device)):
        assert_accurate(model.fit(refilled(), sample_weight=weights), X, weights)
    X[rows - 3, 5] = np.nan
    with pytest.raises(ValueError, match=f"NaN.*row {rows - 3}, column 5"):
        host_backend.pca(3).fit(refilled())


@pytest.mark.parametrize("cuts", [[30, 90], [100, 200, 280], [20, 350], [330, 660]])
def test_shards_of_either_kind_are_saved_and_merged(tmp_path, cuts):
    X, model = decaying(cuts[-1] + 10, 300), IncrementalPCA(5)
    weights = np.random.default_rng(0).integers(0, 3, len(X))
    weights[: cuts[0]] = 1
    holes = np.where(weights[:, None] > 0, X, np.nan)
    for index, (rows, part) in enumerate(
        zip(np.split(holes, cuts), np.split(weights, cuts), strict=True)
    ):
        shard = IncrementalPCA().partial_fit(rows, sample_weight=part if index else None)
        shard.save(tmp_path / "shard")
        model.merge(gpupca.load(tmp_path / "shard")).save(tmp_path / "all")
        model = gpupca.load(tmp_path / "all")
    assert_accurate(model, X, weights)
    assert model.n_samples_seen_ == np.count_nonzero(weights)


def test_any_mix_of_batches_is_kept(tmp_path):
    X = np.abs(decaying(60, 400) * 3).round() * (normal(60, 400) > 0)
    parts = np.split(X, 6)
    batches = [parts[0].astype("u1"), scipy.sparse.csc_array(parts[1]), parts[2].astype(">f8")]
    batches += [
        need("dask.array").from_array(parts[3], 4),
        parts[4].astype(np.longdouble),
        iter([parts[5]]),
    ]
    feed(IncrementalPCA(4), batches).save(tmp_path / "model")
    assert_accurate(gpupca.load(tmp_path / "model"), X)


def test_a_batch_is_copied():
    X = decaying(10, 300)
    buffer = X.copy()
    model = IncrementalPCA(2).partial_fit(buffer)
    buffer[:] = 0
    assert_accurate(model, X)


def test_the_width_of_the_scores_is_steady():
    model = IncrementalPCA(5, whiten=True).partial_fit(IMAGES[:3])
    assert_allclose(model.components_ @ model.components_.T, np.eye(5), atol=1e-6)
    assert_allclose(model.transform(IMAGES[:3]).var(axis=0, ddof=1), [1, 1, 0, 0, 0], atol=1e-5)


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr(CpuBackend, "free_memory", lambda self: 60e6)


def test_what_cannot_be_kept_is_refused_and_the_remedy_works(little_memory, tmp_path):
    X = decaying(600, 9000)
    model = IncrementalPCA(2, device="cpu").partial_fit(X[:50])
    with pytest.raises(MemoryError, match=r"PCA.fit as a memory map"):
        model.partial_fit(X[50:])
    assert_accurate(model, X[:50])
    with pytest.raises(MemoryError, match=r"PCA.fit as a memory map"):
        PCA(2, device="cpu").fit(iter(np.split(X, 6)))
    np.save(tmp_path / "X.npy", X)
    for kind in (PCA, IncrementalPCA):
        model = kind(2, device="cpu").fit(np.load(tmp_path / "X.npy", mmap_mode="r"))
        assert_accurate(model, X)
    assert_allclose(model.var_, X.var(axis=0))
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="too large to keep"):
        gpupca.load(tmp_path / "model").partial_fit(X[:5])


@pytest.mark.parametrize(
    ("backend", "weighted"), [("cpu", False), ("cpu", True), ("cuda", True)], indirect=["backend"]
)
def test_short_batches_wait_beside_the_scatter(backend, tmp_path, weighted):
    X, weights = decaying(1080, 260) + 1e3, np.arange(1080) % 3 if weighted else None
    model, other = (IncrementalPCA(4, device=backend.device) for _ in range(2))
    for rows in np.split(np.arange(1080), 18):
        model.partial_fit(backend.put(X[rows]), sample_weight=weights[rows] if weighted else None)
        if rows[0] == 660:
            assert_allclose(
                model.mean_, np.average(X[:720], 0, weights[:720] if weighted else None)
            )
    assert model._seen.rows
    assert model._seen.before
    model.save(tmp_path / "model")
    other.partial_fit(X[:5]).merge(model)
    for fitted in (model, gpupca.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_accurate(fitted, X, weights, one_pass=True)
    all_weights = np.r_[np.ones(5), weights] if weighted else None
    assert_accurate(other, np.r_[X[:5], X], all_weights, one_pass=True)
    assert_accurate(model.merge(IncrementalPCA().fit(X[:5])), np.r_[X[:5], X], all_weights)
