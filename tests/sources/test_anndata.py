import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import gpupca

from ..conftest import shrink
from ..memory import peak_bytes
from ..optional import need
from ..reference import assert_accurate, decaying, normal

X = (decaying(300, 40) * (normal(300, 40, seed=4) > 0.6)).astype("f4")
GENES = [f"gene{index}" for index in range(40)]
HOLDERS = {"dense": np.asarray, "csr": scipy.sparse.csr_matrix, "csc": scipy.sparse.csc_matrix}


def annotated(matrix):
    return need("anndata").AnnData(matrix, var=need("pandas").DataFrame(index=GENES))


def backed(adata, folder):
    adata.write_h5ad(folder / "cells.h5ad")
    return need("anndata").read_h5ad(folder / "cells.h5ad", backed="r")


@pytest.mark.parametrize("on_disk", [False, True])
@pytest.mark.parametrize("holder", HOLDERS)
def test_it_is_its_matrix_with_its_names(host_backend, tmp_path, solver, holder, on_disk):
    adata = annotated(HOLDERS[holder](X))
    adata = backed(adata, tmp_path) if on_disk else adata
    model = host_backend.pca(3, svd_solver=solver)
    scores = model.fit_transform(adata)
    assert_accurate(model, X)
    assert list(model.feature_names_in_) == GENES
    assert_allclose(scores, (X - model.mean_) @ model.components_.T, atol=1e-4)


@pytest.mark.filterwarnings("ignore:.*[zZ]arr")
@pytest.mark.parametrize("form", ["csr", "csc"])
def test_a_zarr_matrix_is_read_by_slabs_when_memory_is_short(
    small_blocks, monkeypatch, tmp_path, form
):
    annotated(HOLDERS[form](X)).write_zarr(tmp_path / "cells")
    group = need("zarr").open_group(tmp_path / "cells", mode="r")["X"]
    monkeypatch.setattr("gpupca._sources.stores.SLAB_SHARE", 1e-6)
    assert_accurate(gpupca.PCA(3).fit(need("anndata").io.sparse_dataset(group)), X)
    assert_accurate(gpupca.IncrementalPCA(3).fit(group), X)


def test_a_backed_matrix_is_never_whole_in_memory(monkeypatch, tmp_path):

    shrink(monkeypatch, 1 << 17)
    matrix = scipy.sparse.csr_matrix(np.tile(X, (400, 1)))
    assert peak_bytes(gpupca.PCA(3).fit, backed(annotated(matrix), tmp_path)) < matrix.data.nbytes


def test_views_blocks_and_reordered_genes():
    adata = annotated(scipy.sparse.csr_matrix(X))
    model = gpupca.PCA(3).fit([adata[:100], adata[100:]])
    assert_accurate(model, X)
    with pytest.raises(ValueError, match="same order"):
        model.transform(adata[:, ::-1])
    with pytest.raises(ValueError, match="layers"):
        model.fit(need("anndata").AnnData(shape=(4, 3)))


def test_impute_keeps_the_other_layers():
    rows = np.arange(12.0).reshape(4, 3) ** 2
    gapped = np.where(rows == 16, np.nan, rows)
    held = need("anndata").AnnData(gapped, layers={"counts": rows})
    imputed = gpupca.PCA(1, missing="mean").fit(held).impute(held)
    assert imputed.X[1, 1] == pytest.approx(50)
    assert np.isnan(held.X[1, 1])
    assert (imputed.layers["counts"] == rows).all()


@pytest.mark.filterwarnings("ignore:Variable names are not unique")
def test_repeated_names_in_another_order_are_refused_for_their_order():
    genes = need("pandas").DataFrame(index=list("aabc"))
    cells = need("anndata").AnnData(np.eye(4), var=genes)
    with pytest.raises(ValueError, match="in the same order"):
        gpupca.PCA(2).fit(cells).transform(cells[:, ::-1])
