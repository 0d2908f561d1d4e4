"""What is not a matrix is refused at once, with advice that works."""

import numpy as np
import pytest
import scipy.sparse

import gpupca

from ..optional import need
from ..reference import B, assert_accurate, normal
from .mocks import Annotated

CALLS = {
    "fit": lambda X: gpupca.PCA().fit(X),
    "fit_transform": lambda X: gpupca.PCA().fit_transform(X),
    "transform": lambda X: gpupca.PCA().fit(B).transform(X),
    "partial_fit": lambda X: gpupca.IncrementalPCA().partial_fit(X),
    "sample_weight": lambda X: gpupca.PCA().fit(B, sample_weight=X),
    "batched_pca": lambda X: gpupca.batched_pca(X, 1),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("wrap", [lambda X: X, lambda X: [X, X]])
def test_an_annotated_matrix_is_not_walked(call, wrap):
    with pytest.raises(TypeError, match=r"Annotated, which is not an array.*adata\.raw\.X"):
        CALLS[call](wrap(Annotated(B)))


def test_a_dtype_does_not_make_it_a_store():
    annotated = Annotated(B)
    annotated.dtype = B.dtype
    with pytest.raises(TypeError, match=r"adata\.raw\.X"):
        gpupca.PCA().fit(annotated)


@pytest.fixture(params=["dict", "npz", "h5py", "zarr", "xarray"])
def keyed(request, tmp_path):
    if request.param == "dict":
        yield {"target": B[:, 0], "rows": B}
    elif request.param == "npz":
        np.savez(tmp_path / "X.npz", rows=B)
        with np.load(tmp_path / "X.npz") as file:
            yield file
    elif request.param == "h5py":
        with need("h5py").File(tmp_path / "X.h5", "w") as file:
            file["rows"] = B
            yield file
    elif request.param == "zarr":
        group = need("zarr").open_group(tmp_path / "z")
        group["rows"] = B
        yield group
    else:
        yield need("xarray").Dataset({"rows": (("time", "band"), B)})


def test_a_collection_of_arrays_names_the_entry_to_pass(keyed):
    for call in CALLS.values():
        with pytest.raises(TypeError, match=r"not an array.* as \w+\['rows'\]"):
            call(keyed)
    assert_accurate(gpupca.PCA().fit(keyed["rows"]), B)


@pytest.mark.parametrize("blocks", [list, iter])
def test_keyed_batches_name_the_entry_to_pass(keyed, blocks):
    for batch in (keyed, (keyed, "y")):
        with pytest.raises(TypeError, match=r"Block 0 .*\(batch\['rows'\] for batch in X\)"):
            gpupca.PCA().fit(blocks([batch, batch]))


def test_columns_and_records_are_sent_to_a_table():
    for X in ({"a": B[:, 0], "b": B[:, 1]}, [{"a": 1, "b": 2}, {"a": 3, "b": 5}]):
        with pytest.raises(TypeError, match=r"pandas\.DataFrame\(X\)"):
            gpupca.PCA().fit(X)


def test_three_dimensions_get_every_way_to_flatten():
    ways = r"axes=-1 .*tokens.*axes=1 .*channels.*axes=\(1, 2\) .*image.*axes=0 .*cube.*batched_pca"
    with pytest.raises(ValueError, match=ways):
        gpupca.PCA().fit(normal(5, 4, 3))


@pytest.mark.parametrize("hold", [np.asarray, scipy.sparse.csr_array])
def test_an_empty_column_is_to_be_dropped(hold):
    X = B.copy()
    X[:, 2] = X[0, 1] = np.nan
    for call in ("fit", "transform", "partial_fit"):
        with pytest.raises(ValueError, match="Column 2 has no finite value in rows 0 to 199"):
            CALLS[call](hold(X))
    X[100, 2] = 0
    with pytest.raises(ValueError, match="Drop those rows"):
        gpupca.PCA().fit(hold(X))
    with pytest.raises(ValueError, match=r"Column 2 .* weighted rows .* Drop the column"):
        gpupca.PCA().fit(hold(X), sample_weight=np.arange(200) != 100)


def test_only_the_rows_seen_are_called_empty(small_blocks):
    X = normal(2000, 3)
    X[:1000, 1] = np.nan
    with pytest.raises(ValueError, match=r"in rows 0 to \d{1,3}\. Drop the column if"):
        gpupca.PCA().fit(X)


def test_rows_that_are_all_missing_blame_no_column():
    with pytest.raises(ValueError, match="Drop those rows"):
        gpupca.PCA().fit(B).transform(np.full((4, 3), np.nan))
