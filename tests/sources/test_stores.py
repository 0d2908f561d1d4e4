"""How often a store is decoded, and how much of it is held."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpupca
from gpupca._arrays import memory
from gpupca._backends.cpu import CpuBackend
from gpupca._sources import open_source

from ..memory import peak_bytes
from ..optional import need
from ..reference import assert_accurate, decaying, normal
from .mocks import Store, Variable

X = decaying(1000, 8, "float32") + 1000


def test_a_tall_store_is_read_once_in_whole_chunks(small_blocks):
    store = Store(X, (96, 4))
    assert_accurate(gpupca.PCA(2).fit(store), X)
    assert (store.decoded == 1).all()


@pytest.mark.parametrize(
    ("shape", "chunks", "passes"),
    [((20, 20_000), (1, 20_000), 3), ((60_000, 5), (60_000, 1), 1), ((60_000, 5), (27_001, 1), 1)],
)
@pytest.mark.parametrize("shards", [1, 2])
def test_long_chunks_are_decoded_once_a_pass(host_backend, shape, chunks, passes, shards):
    rows = decaying(*shape)
    stores = [Store(part, chunks) for part in np.split(rows, shards)]
    given = stores if shards > 1 else stores[0]
    model = host_backend.pca(2).fit(given)
    assert_accurate(model, rows)
    assert max(store.decoded.max() for store in stores) <= passes
    assert_allclose(model.transform(given), model.transform(rows), atol=1e-9)


def test_a_wide_store_is_not_read_whole_in_little_memory(small_blocks, monkeypatch, tmp_path):
    wide = normal(20, 20_000)
    monkeypatch.setattr(memory, "host_memory", lambda: wide.nbytes // 2)
    with need("h5py").File(tmp_path / "X.h5", "w") as file:
        store, model = file.create_dataset("X", data=wide, chunks=(1, 20_000)), gpupca.PCA(1)
        assert peak_bytes(model.fit, store) < wide.nbytes
    assert_accurate(model, wide)


@pytest.mark.parametrize("chunk", [70, 450, 1000])
@pytest.mark.parametrize("frees", [(0, 20_000, 10**9), (10**9, 20_000, 0)])
def test_blocks_keep_their_edges_as_free_memory_changes(monkeypatch, chunk, frees):
    monkeypatch.setattr(memory, "host_memory", lambda: frees[0])
    source, passes = open_source(Store(X, (chunk, 1))).prepared(CpuBackend(), 0), []
    for free in frees:
        monkeypatch.setattr(memory, "host_memory", lambda free=free: free)
        reads = list(source.blocks(CpuBackend(), 20, 0))
        assert np.array_equal(np.concatenate([read() for _, read in reads]), X)
        passes.append([span for span, _ in reads])
    assert passes[0] == passes[1] == passes[2]


@pytest.mark.parametrize("shape", [(20_000, 6), (12, 9_000)])
@pytest.mark.parametrize("chunking", ["contiguous", [4, 3]])
@pytest.mark.parametrize("shards", [1, 2])
def test_a_packed_variable_is_read_in_parts_by_one_thread(host_backend, shape, chunking, shards):
    packed, scale = (normal(*shape) * 1000).astype("i2"), np.float32(0.01)
    parts = [Variable(part, scale, chunking) for part in np.split(packed, shards)]
    model = host_backend.pca(2)
    assert model.fit_transform(parts if shards > 1 else parts[0]).dtype == np.float32
    assert_accurate(model, packed * scale)
    assert parts[0].largest_read < parts[0].values.size


def test_chunks_that_are_no_shape_are_ignored():
    variable = Variable(X)
    variable.chunking, variable.chunks = None, ((500, 500), (8,))
    assert_accurate(gpupca.PCA(2).fit(variable), X)
