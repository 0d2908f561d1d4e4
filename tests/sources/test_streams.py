"""Blocks of rows, stores and progress."""

import io
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpupca
from gpupca._arrays.interchange import to_host
from gpupca._runners import progress

from ..memory import peak_bytes
from ..optional import need
from ..reference import B, assert_accurate, decaying, normal

X = decaying(1000, 8, "float32") + 1000


def refilled_buffer(folder):
    buffer = np.empty((50, 8), "f4")
    for start in range(0, 1000, 50):
        buffer[:] = X[start : start + 50]
        yield buffer


def csv_chunks(folder):
    pd = need("pandas")
    pd.DataFrame(X).add_prefix("x").to_csv(folder / "X.csv", index=False)
    with pd.read_csv(folder / "X.csv", chunksize=170, dtype="float32") as chunks:
        yield from chunks


def parquet_batches(folder):
    pa, parquet = need("pyarrow"), need("pyarrow.parquet")
    table = pa.table({"embedding": pa.FixedSizeListArray.from_arrays(X.ravel(), 8)})
    parquet.write_table(table, folder / "X.parquet")
    return parquet.ParquetFile(folder / "X.parquet").iter_batches(130)


def data_loader(folder):
    torch = need("torch")
    pairs = torch.utils.data.TensorDataset(torch.tensor(X), torch.arange(1000))
    return torch.utils.data.DataLoader(pairs, batch_size=32)


@pytest.mark.parametrize("stream", [refilled_buffer, csv_chunks, parquet_batches, data_loader])
def test_a_stream_is_fitted_and_transformed_in_one_reading(host_backend, stream, tmp_path):
    weights = np.arange(1000) % 4
    model = host_backend.pca(0.9).fit(stream(tmp_path), sample_weight=weights)
    assert_accurate(model, X, weights, one_pass=True)
    scores = to_host(model.transform(stream(tmp_path)))
    assert scores.dtype == np.float32
    assert_allclose(scores, (X - model.mean_) @ model.components_.T, atol=1e-4)


def test_a_stream_of_device_blocks(backend):
    model = backend.pca(3).fit(backend.put(part) for part in np.split(X, 20))
    assert_accurate(model, X, one_pass=True)
    scores = model.transform(backend.put(part) for part in np.split(X, 20))
    assert type(scores) is type(backend.put(X))
    assert_allclose(to_host(scores), model.transform(X), atol=1e-4)


def test_a_later_float64_block_keeps_its_digits():
    model = gpupca.PCA().fit(iter([B[:9].astype("f4"), B[9:]]))
    assert_accurate(model, np.r_[B[:9].astype("f4"), B[9:]])


@pytest.mark.parametrize("kind", [gpupca.PCA, gpupca.IncrementalPCA])
def test_fit_transform_refuses_a_stream_without_consuming_it(kind):
    blocks = iter([B, B])
    with pytest.raises(ValueError, match="read only once"):
        kind().fit_transform(blocks)
    assert len(list(blocks)) == 2


@pytest.mark.parametrize(
    ("blocks", "options", "weights", "message"),
    [
        ([], {}, None, "no blocks"),
        ([B[:1]], {}, None, "1 sample"),
        ([B, B[:, :2]], {}, None, "Block 1 of X has 2 features"),
        ([B, B[0]], {}, None, "Block 1 of X: Expected 2D"),
        ([B, B * np.nan], {}, None, "row 200, column 0"),
        ([B[:2]], {"n_components": 3}, None, "Pass 2 or fewer"),
        ([B], {"svd_solver": "krylov"}, None, "only once"),
        ([B, B], {}, np.ones(300), "one weight a row"),
        ([B, B], {}, np.ones(500), "one weight a row"),
    ],
)
def test_bad_streams_are_refused(blocks, options, weights, message):
    with pytest.raises(ValueError, match=message):
        gpupca.PCA(**options).fit(iter(blocks), sample_weight=weights)


def test_blocks_with_reordered_columns_are_refused():
    frame = need("pandas").DataFrame(B, columns=list("abc"))
    with pytest.raises(ValueError, match="Block 1 of X has the column 'c' where the first has 'a'"):
        gpupca.PCA().fit([frame, frame[["c", "b", "a"]]])


@pytest.mark.parametrize("store", ["memory map", "h5py", "zarr"])
@pytest.mark.parametrize("given", ["array", "stream", "dask"])
def test_scores_go_into_a_store(host_backend, store, given, tmp_path):
    if store == "memory map":
        out = np.lib.format.open_memmap(tmp_path / "out.npy", "w+", "f4", (1000, 3))
    elif store == "h5py":
        out = need("h5py").File(tmp_path / "out.h5", "w").create_dataset("z", (1000, 3), "f4")
    else:
        out = need("zarr").create_array(
            tmp_path / "z", shape=(1000, 3), chunks=(300, 2), dtype="f4"
        )
    model, rows = host_backend.pca(3).fit(X), X
    if given != "array":
        rows = iter(np.split(X, 8)) if given == "stream" else need("dask.array").from_array(X, 70)
    assert model.transform(rows, out=out) is out
    assert_allclose(out[:], model.transform(X), atol=1e-4)


def test_a_bad_out_is_refused():
    model, rows = gpupca.PCA().fit(B), B.copy()
    for out in (np.empty((199, 3)), np.empty((200, 2)), np.empty((200, 3), int), []):
        with pytest.raises(ValueError, match=r"floating-point array of shape \(200, 3\)"):
            model.transform(B, out=out)
    for length in (199, 201):
        with pytest.raises(ValueError, match=f"out has {length} rows"):
            model.transform(iter([B]), out=np.empty((length, 3)))
    with pytest.raises(ValueError, match="float16's limit"):
        model.transform(B * 1e6, out=np.empty((200, 3), "f2"))
    with pytest.raises(ValueError, match="shares memory"):
        model.transform(rows, out=rows[::-1])
    with pytest.raises(ValueError, match="frame"):
        model.set_output(transform="pandas").transform(B, out=rows)


@pytest.mark.parametrize("shape", [(250_000, 64), (100, 160_000)])
def test_a_memory_map_is_not_copied(tmp_path, shape):
    np.save(tmp_path / "X.npy", normal(*shape).astype("f4"))
    mapped, model = np.load(tmp_path / "X.npy", mmap_mode="r"), gpupca.PCA(2, device="cpu")
    with need("threadpoolctl").threadpool_limits(2):
        assert peak_bytes(model.fit_transform, mapped) < mapped.nbytes / 2
    assert_allclose(model.mean_, mapped.mean(axis=0, dtype=float), atol=1e-6)
    scores = (mapped - model.mean_.astype("f4")) @ model.components_.T
    assert_allclose(scores.var(axis=0, ddof=1, dtype=float), model.explained_variance_, rtol=1e-4)


def test_wide_data_forms_no_square_of_its_width():
    model, X = gpupca.PCA(device="cpu"), normal(20, 5000)
    assert peak_bytes(model.fit, X) < 5000**2 / 4
    assert_accurate(model, X)


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("setting", "stream", "delay", "shown"),
    [
        ("auto", Terminal, 0, True),
        ("auto", Terminal, 60, False),
        ("auto", io.StringIO, 0, False),
        (True, io.StringIO, 0, True),
        (False, Terminal, 0, False),
    ],
)
@pytest.mark.parametrize("lazy", [False, True])
def test_progress_shows_only_for_long_watched_work(
    small_blocks, monkeypatch, setting, stream, delay, shown, lazy
):
    rows = need("dask.array").from_array(X, (100, -1)) if lazy else X
    monkeypatch.setattr(progress, "DELAY", delay)
    monkeypatch.setattr(sys, "stderr", stream())
    gpupca.PCA(2, progress=setting).fit(rows)
    assert ("gpupca pass 1" in sys.stderr.getvalue()) == shown
    assert bool(sys.stderr.getvalue()) == shown
