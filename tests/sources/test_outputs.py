"""`out=` never overwrites the input, and never holds an overflow."""

import mmap
import os
import sys
from collections import deque

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import gpupca
from gpupca._arrays.interchange import to_host

from ..foreign import Tensor
from ..optional import need
from ..reference import B

MODEL = gpupca.PCA(device="cpu").fit(B)
SCORES = MODEL.transform(B)
pytestmark = pytest.mark.filterwarnings("ignore:X has feature names")


def assert_refused(X, out):
    with pytest.raises(ValueError, match="shares memory or storage with X"):
        MODEL.transform(X, out=out)
    assert_array_equal(to_host(out[...]), B)


def assert_filled(X, out):
    assert MODEL.transform(X, out=out) is out
    assert_allclose(to_host(out[...]), SCORES, atol=1e-10)


def csr_over(rows):
    columns, starts = np.tile(np.arange(3), len(rows)), np.arange(0, rows.size + 1, 3)
    return scipy.sparse.csr_array((rows.reshape(-1), columns, starts), copy=False)


def arrow_vectors(rows):
    arrow = need("pyarrow")
    return arrow.table({"x": arrow.FixedSizeListArray.from_arrays(rows.reshape(-1), 3)})


def dask_over(rows):
    return need("dask.array").from_delayed(need("dask").delayed(rows), rows.shape, rows.dtype)


#: The layout in which each can wrap an array without a copy, and how.
WRAPPERS = {
    "reversed": ("C", lambda x: x[::-1]),
    "memoryview": ("C", memoryview),
    "unknown": ("C", lambda x: type("Rows", (), {"__array__": lambda *_, **__: x})()),
    "tuple": ("C", lambda x: (x[:50].copy(), x[50:])),
    "pairs": ("C", lambda x: [(x[:50], None), (x[50:], None)]),
    "rows": ("C", list),
    "deque": ("C", lambda x: deque([x[:50].copy(), x[50:]])),
    "sparse": ("C", csr_over),
    "pandas": ("C", lambda x: need("pandas").DataFrame(x, copy=False)),
    "pandas vectors": ("C", lambda x: need("pandas").DataFrame({"x": list(x)})),
    "polars": ("F", lambda x: need("polars").DataFrame(dict(zip("abc", x.T, strict=True)))),
    "polars vectors": ("C", lambda x: need("polars").from_arrow(arrow_vectors(x))),
    "arrow": ("F", lambda x: need("pyarrow").table(list(x.T), names=list("abc"))),
    "arrow batch": ("F", lambda x: need("pyarrow").record_batch(list(x.T), names=list("abc"))),
    "arrow vectors": ("C", arrow_vectors),
    "xarray": ("C", lambda x: need("xarray").DataArray(x)),
    "dask": ("C", lambda x: dask_over(x).rechunk(50) * 1),
    "torch": ("C", lambda x: need("torch").from_numpy(x)),
    "torch blocks": ("C", lambda x: need("torch").from_numpy(x).split(50)),
    "strict": ("C", lambda x: need("array_api_strict").asarray(x)),
}


@pytest.mark.parametrize("name", WRAPPERS)
def test_a_wrapper_of_out_is_refused_and_one_of_its_neighbour_is_not(name):
    order, wrap = WRAPPERS[name]
    out = np.array(B, order=order)
    assert_refused(wrap(out), out)
    if name != "reversed":
        both = np.array(np.vstack([B, B]), order=order)
        assert_filled(wrap(both[:200]), both[200:])


def test_interleaved_columns_are_disjoint():
    both = np.hstack([B, B])
    assert_refused(both[:, 1:4], both[:, :3])
    assert_filled(both[:, :3], both[:, 3:])


def test_views_on_any_back_end(backend):
    both = backend.put(np.vstack([B, B]))
    assert_refused(both[1:201, :], both[:200, :])
    if backend.put.__name__ != "read_only":
        assert_filled(both[:200, :], both[200:, :])


def test_another_librarys_view_on_a_gpu(cupy):
    out = cupy.asarray(B)
    assert_refused(Tensor(out), out)


@pytest.fixture
def file(tmp_path):
    np.vstack([B, B]).tofile(tmp_path / "rows")
    return tmp_path / "rows"


def mapped(path, first_row, mode="r+"):
    return np.memmap(path, float, mode, offset=24 * first_row, shape=(200, 3))


def test_two_maps_of_one_file(file):
    os.link(file, file.with_name("link"))
    for X in (mapped(file, 0), mapped(file.with_name("link"), 1, "r"), mapped(file, 0, "c")):
        assert_refused(X, mapped(file, 0))
    assert_refused(np.asarray(mapped(file, 1)), mapped(file, 200))
    assert_filled(mapped(file, 0), mapped(file, 0, "c"))
    assert_filled(mapped(file, 0), mapped(file, 200))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists a process's maps")
def test_a_map_that_numpy_did_not_make(file):
    with file.open("r+b") as opened:
        rows = np.frombuffer(mmap.mmap(opened.fileno(), 0)).reshape(-1, 3)
    assert_refused(rows[1:201], mapped(file, 200))
    assert_refused(mapped(file, 1), rows[200:])
    assert_refused(need("torch").from_numpy(mapped(file, 0)), mapped(file, 0))
    assert_filled(rows[:200], mapped(file, 200))


def test_a_file_that_a_dask_task_opens(file):
    chunk = need("dask").delayed(mapped)(file, 0)
    assert_refused(need("dask.array").from_delayed(chunk, B.shape, float), mapped(file, 0))


@pytest.mark.parametrize("chunks", [None, (50, 3)])
def test_handles_of_one_hdf5_data_set(tmp_path, chunks):
    h5py, path = need("h5py"), tmp_path / "rows.h5"
    with h5py.File(path, "w") as first, h5py.File(path, "r+") as second:
        out = first.create_dataset("x", data=B, chunks=chunks)
        first["link"] = out
        layout = h5py.VirtualLayout(B.shape, float)
        layout[:] = h5py.VirtualSource(out)
        virtual = first.create_virtual_dataset("virtual", layout)
        for X in (second["x"], first["link"], virtual, need("dask.array").from_array(first["x"])):
            assert_refused(X, out)
        assert_filled(out, first.create_dataset("z", B.shape, float, chunks=chunks))


def test_a_map_of_an_hdf5_data_set(tmp_path):
    with need("h5py").File(tmp_path / "rows.h5", "w") as file:
        out = file.create_dataset("x", data=B)
        file.flush()
        if sys.platform == "win32":
            pytest.skip("HDF5's lock keeps other handles from reading")
        assert_refused(np.memmap(file.filename, float, "r", out.id.get_offset(), B.shape), out)


@pytest.mark.parametrize("on_disk", [True, False])
def test_handles_of_one_zarr_array(tmp_path, on_disk):
    zarr = need("zarr")
    group = zarr.open_group(tmp_path / "rows" if on_disk else {}, mode="w")
    out, other = (group.create_array(name, shape=B.shape, dtype=float) for name in "xz")
    out[:] = B
    again = zarr.open_array(tmp_path / "rows" / "x") if on_disk else group["x"]
    for X in (again, [again], need("dask.array").from_array(again, 50, inline_array=True)):
        assert_refused(X, out)
    assert_filled(again, other)


NARROW = [("float16", 1e6, "float32"), ("bfloat16", 1e60, "float64"), ("float32", 1e60, "float64")]


def narrow_out(kind, dtype, request):
    if kind == "torch":
        return need("torch").zeros(B.shape, dtype=getattr(need("torch"), dtype))
    if dtype == "bfloat16" and kind != "numpy":
        pytest.skip("this library has no bfloat16")
    if kind == "zarr":
        return need("zarr").zeros(B.shape, dtype=dtype)
    zeros = np.zeros(B.shape, need("ml_dtypes").bfloat16 if dtype == "bfloat16" else dtype)
    return request.getfixturevalue("cupy").asarray(zeros) if kind == "cupy" else zeros


@pytest.mark.parametrize(("dtype", "factor", "wider"), NARROW)
@pytest.mark.parametrize("kind", ["numpy", "zarr", "torch", "cupy"])
@pytest.mark.parametrize("given", ["array", "stream", "dask"])
def test_scores_too_large_for_out(host_backend, request, given, kind, dtype, factor, wider):
    model, out = host_backend.pca().fit(B), narrow_out(kind, dtype, request)

    def wrap(rows):
        if given == "dask":
            return need("dask.array").from_array(rows, 70)
        return iter(np.split(rows, 4)) if given == "stream" else rows

    with pytest.raises(ValueError, match=f"{dtype}'s limit .* Pass a {wider} out"):
        model.transform(wrap(B * factor), out=out)
    assert np.isfinite(to_host(out[...]).astype(float)).all()
    model.transform(wrap(B), out=out)
    assert_allclose(to_host(out[...]).astype(float), SCORES, rtol=2**-7, atol=1e-6)


def test_scores_too_large_for_an_out_on_the_same_device(backend):
    if backend.put.__name__ == "read_only":
        pytest.skip("these arrays cannot be written to")
    out = backend.put(np.zeros(B.shape, "f4"))
    with pytest.raises(ValueError, match="float32's limit"):
        MODEL.transform(backend.put(B * 1e60), out=out)
    MODEL.transform(backend.put(B), out=out)
    assert_allclose(to_host(out), SCORES, atol=1e-5)


def test_an_xarray_out_may_share_coordinates_with_x():
    X = need("xarray").DataArray(B, {"row": np.arange(200.0)}, ["row", "column"])
    assert_filled(X, X.copy(deep=False, data=np.empty(B.shape)))


def test_a_dask_cluster_fills_out_through_its_client(monkeypatch):
    monkeypatch.setattr("gpupca._runners.dask.GATHERED_BYTES", 2000)
    rows = need("dask.array").from_array(B, 30)
    with need("distributed").Client(processes=False, n_workers=1, dashboard_address=None):
        assert_filled(rows, np.zeros(B.shape))
        with pytest.raises(ValueError, match="float16's limit"):
            MODEL.transform(rows * 1e6, out=np.zeros(B.shape, "f2"))


def test_dask_does_not_pickle_out():
    class Unpicklable(np.ndarray):
        def __reduce_ex__(self, protocol):
            pytest.fail("out was pickled")

    assert_filled(need("dask.array").from_array(B, 30), np.zeros(B.shape).view(Unpicklable))


@pytest.mark.parametrize("name", ["reversed", "pandas", "xarray", "torch"])
def test_a_stream_of_views_is_refused_as_they_arrive(name):
    out, wrap = B.copy(), WRAPPERS[name][1]
    assert_refused((wrap(block) for block in np.split(out, 4)), out)
    assert_refused(iter([(B[:50], None), (wrap(out[50:]), None)]), out)


def test_a_stream_of_second_maps(file):
    assert_refused(iter([mapped(file, 0)]), mapped(file, 0))
    assert_filled(iter([mapped(file, 0)]), mapped(file, 200))
