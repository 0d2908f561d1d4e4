"""An array of any shape gives what its rows give, and its results have its axes."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import gpupca
from gpupca._arrays.interchange import to_host
from gpupca._arrays.layout import Layout

from ..memory import peak_bytes
from ..optional import need
from ..reference import B, assert_accurate, normal

X = normal(9, 5, 4, 7) * np.linspace(1, 3, 7) + normal(5, 4, 1, seed=1) * normal(9, 1, 1, 7) + 3
AXES = [-1, 1, 0, (1, 2), (1, 2, 3), (3, 1)]
KINDS = [gpupca.PCA, gpupca.IncrementalPCA]


@pytest.fixture(autouse=True)
def read_in_boxes(monkeypatch):
    monkeypatch.setattr("gpupca._sources.reshaped.FEW_VALUES", 0)


def by_hand(array, axes):
    """Return the rows, their shape, and how to give a matrix of results the array's axes."""
    axes = [axis % array.ndim for axis in np.atleast_1d(axes)]
    moved = np.moveaxis(array, axes, range(-len(axes), 0))
    samples = moved.shape[: -len(axes)]

    def as_scores(scores):
        return np.moveaxis(scores.reshape(*samples, -1), -1, min(axes))

    def as_features(rows):
        return np.moveaxis(rows.reshape(moved.shape), range(-len(axes), 0), axes)

    return moved.reshape(np.prod(samples, dtype=int), -1), samples, as_scores, as_features


def close(found, right):
    assert_allclose(to_host(found), right, atol=1e-9, strict=True)


@given(st.data())
def test_boxes_hold_exactly_a_span(data):
    shape = tuple(data.draw(st.lists(st.integers(1, 4), min_size=1, max_size=5)))
    axes = tuple(data.draw(st.permutations(range(len(shape))))[: data.draw(st.integers(1, 3))])
    array, layout = np.arange(np.prod(shape)).reshape(shape), Layout(shape, axes)
    matrix, axis = by_hand(array, axes)[0], data.draw(st.integers(0, 1))
    start = data.draw(st.integers(0, matrix.shape[axis] - 1))
    stop = data.draw(st.integers(start + 1, matrix.shape[axis]))
    parts = [part.to_matrix(array[box]) for _, box, part in layout.boxes(slice(start, stop), axis)]
    assert_array_equal(np.concatenate(parts, axis), matrix.take(range(start, stop), axis))
    assert_array_equal(layout.from_matrix(matrix), array)
    assert layout.is_view(array) == np.shares_memory(layout.to_matrix(array), array)


@pytest.mark.parametrize("axes", AXES, ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_every_method_equals_the_rows(backend, kind, axes):
    rows, samples, as_scores, as_features = by_hand(X, axes)
    weights = np.arange(len(rows)) % 4
    flat = gpupca.PCA(3, standardize=True).fit(rows, sample_weight=weights)
    model = kind(3, feature_axes=axes, standardize=True, device=backend.device)
    given = backend.put(X)
    scores = model.fit_transform(given, sample_weight=weights.reshape(samples))
    assert type(scores) is type(given)
    assert_accurate(model, rows, weights)
    assert model.feature_shape_ == tuple(np.take(X.shape, np.atleast_1d(axes)))
    close(scores, as_scores(flat.transform(rows)))
    close(
        model.inverse_transform(scores), as_features(flat.inverse_transform(flat.transform(rows)))
    )
    close(model.reconstruction_error(given), flat.reconstruction_error(rows).reshape(samples))
    close(model.score_samples(given), flat.score_samples(rows).reshape(samples))
    assert model.score(given) == pytest.approx(flat.score(rows))


def in_hdf5(array, folder):
    file = need("h5py").File(folder / f"{array.shape}.h5", "w")
    return file.create_dataset("X", data=array, chunks=tuple(max(n // 4, 1) for n in array.shape))


def in_zarr(array, folder):
    return need("zarr").array(array, chunks=(4, *array.shape[1:]))


def mapped(array, folder):
    np.save(folder / f"{array.shape}.npy", array)
    return np.load(folder / f"{array.shape}.npy", mmap_mode="r+")


HOLDERS = {
    "Fortran": lambda array, _: np.asfortranarray(array),
    "reversed": lambda array, _: array[::-1].copy()[::-1],
    "masked": lambda array, _: np.ma.array(array, mask=False),
    "lists": lambda array, _: array.tolist(),
    "memory map": mapped,
    "h5py": in_hdf5,
    "zarr": in_zarr,
    "dask": lambda array, _: need("dask.array").from_array(array, chunks=4),
    "torch": lambda array, _: need("torch").tensor(array),
    "xarray": lambda array, _: need("xarray").DataArray(array),
}


@pytest.mark.parametrize("axes", [-1, 1, (3, 1, 2)], ids=str)
@pytest.mark.parametrize("holder", HOLDERS)
def test_any_container(small_blocks, tmp_path, holder, axes):
    rows, _, as_scores, _ = by_hand(X, axes)
    held = HOLDERS[holder](X, tmp_path)
    model = gpupca.PCA(3, feature_axes=axes).fit(held)
    assert_accurate(model, rows)
    right = as_scores((rows - model.mean_) @ model.components_.T)
    close(model.transform(held), right)
    out = np.empty(right.shape)
    assert model.transform(held, out=out) is out
    close(out, right)


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_every_solver_reads_boxes(host_backend, solver, dtype):
    data = (X * 5 + 90).astype(dtype)
    model = host_backend.fit(data, 2, feature_axes=(1, 3), svd_solver=solver)
    assert_accurate(model, by_hand(data, (1, 3))[0])


@pytest.mark.parametrize("holder", ["memory map", "h5py", "zarr", "torch"])
def test_scores_are_written_in_their_shape(host_backend, tmp_path, holder):
    model = host_backend.fit(X, 3, feature_axes=1)
    out = HOLDERS[holder](np.zeros((9, 3, 4, 7)), tmp_path)
    model.transform(iter([X[:2], X[2:]]), out=out)
    close(out[...], model.transform(X))
    with pytest.raises(ValueError, match=r"of shape \(9, 3, 4, 7\)"):
        model.transform(X, out=np.empty((252, 3)))
    with pytest.raises(ValueError, match="shares memory"):
        model.transform(X, out=X[:, :3])


@pytest.mark.parametrize("holder", ["memory map", "h5py"])
def test_no_whole_copy_is_made(small_blocks, tmp_path, holder):
    data = normal(2, 8, 300, 200)
    held = HOLDERS[holder](data, tmp_path)
    assert peak_bytes(gpupca.PCA(2, feature_axes=1).fit, held) < data.nbytes / 3


BATCHES = [normal(3, length, 6, seed=length) + 2 for length in (5, 9, 4)]
MASKS = [np.arange(batch.shape[1]) < np.array([[2], [4], [3]]) for batch in BATCHES]
TOKENS = np.concatenate([batch[mask] for batch, mask in zip(BATCHES, MASKS, strict=True)])


@pytest.mark.parametrize("blocks", [list, iter])
@pytest.mark.parametrize("kind", KINDS)
def test_batches_of_varying_length_with_masks(backend, kind, blocks):
    padded = [np.where(m[..., None], b, np.nan) for b, m in zip(BATCHES, MASKS, strict=True)]
    model = kind(2, feature_axes=-1, device=backend.device)
    model.fit(blocks(map(backend.put, padded)), sample_weight=MASKS)
    assert_accurate(model, TOKENS)
    scores = model.transform(blocks(map(backend.put, BATCHES)))
    for part, batch in zip(scores, BATCHES, strict=True):
        close(part, (batch - model.mean_) @ model.components_.T)
    assert [part.shape for part in model.inverse_transform(scores)] == [b.shape for b in BATCHES]
    everything = np.concatenate([batch.reshape(-1, 6) for batch in BATCHES])
    assert model.score(BATCHES) == pytest.approx(model.score(everything))


def test_a_wide_stream_goes_on_after_its_rows_were_copied():
    batches = [normal(2, 50, 260, seed=seed) for seed in range(5)]
    model = gpupca.PCA(2, feature_axes=-1).fit(iter(batches))
    assert_accurate(model, np.concatenate(batches).reshape(-1, 260))


def test_partial_fit_takes_an_attention_mask():
    torch, model = need("torch"), gpupca.IncrementalPCA(2, feature_axes=-1)
    for batch, mask in zip(BATCHES, MASKS, strict=True):
        model.partial_fit(
            torch.tensor(batch).requires_grad_(), sample_weight=torch.tensor(mask).long()
        )
    model.partial_fit(np.empty((0, 4, 6))).partial_fit(BATCHES[0], sample_weight=0 * MASKS[0])
    assert_accurate(model, TOKENS)


@pytest.mark.parametrize("blocks", [list, iter])
def test_even_blocks_are_joined_and_single_samples_stacked(blocks):
    model = gpupca.PCA(2, feature_axes=(-3, -2)).fit(blocks([X[:4], X[4:]]))
    close(model.transform(blocks([X[:4], X[4:]])), model.transform(X))
    model = gpupca.PCA(2, feature_axes=(-3, -2, -1)).fit(blocks(X))
    close(model.transform(blocks(X)), model.transform(X))
    close(model.transform(X[3]), model.transform(X)[3])
    assert model.inverse_transform(model.transform(X[3])).shape == X[3].shape


def test_weights_broadcast_but_are_never_guessed():
    model, weights = gpupca.PCA(2, feature_axes=1), np.arange(9.0)
    model.fit(X, sample_weight=weights[:, None, None])
    assert_accurate(model, by_hand(X, 1)[0], weights.repeat(28))
    for wrong in (weights, np.ones(252), np.ones((9, 7, 4))):
        with pytest.raises(ValueError, match=r"samples of X have \(9, 4, 7\)"):
            model.fit(X, sample_weight=wrong)
    for blocks in (list, iter):
        with pytest.raises(ValueError, match=r"sample_weight\[1\] has shape \(9, 3\)"):
            gpupca.PCA(feature_axes=-1).fit(
                blocks(BATCHES), sample_weight=[MASKS[0], MASKS[1].T, MASKS[2]]
            )


def test_one_array_of_weights_needs_even_blocks():
    uneven = [normal(2, length, 3) for length in (4, 3, 5)]
    for blocks in (list, iter):
        with pytest.raises(ValueError, match=r"samples of block 1 have \(2, 3\)"):
            gpupca.PCA(feature_axes=-1).fit(blocks(uneven), sample_weight=np.ones((6, 4)))
    weights = np.abs(X[:, 0])
    model = gpupca.PCA(2, feature_axes=1).fit([X[:4], X[4:]], sample_weight=weights)
    assert_accurate(model, by_hand(X, 1)[0], weights.ravel())


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_a_nested_tensor_is_refused_with_advice():
    torch, model = need("torch"), gpupca.PCA(2, feature_axes=-1).fit(B)
    for layout in (torch.strided, torch.jagged):
        nested = torch.nested.as_nested_tensor(
            [torch.tensor(B[:9]), torch.tensor(B[9:])], layout=layout
        )
        for call in (model.fit, model.transform, lambda x: model.fit([x])):
            with pytest.raises(TypeError, match=r"torch.cat\(X.unbind"):
                call(nested)
        assert_accurate(model.fit(torch.cat(nested.unbind())), B)


def test_matrices_by_rows_or_by_columns():
    frame = need("pandas").DataFrame(B, columns=list("abc"))
    assert list(gpupca.PCA(feature_axes=-1).fit(frame).feature_names_in_) == list("abc")
    model = gpupca.PCA(2, feature_axes=0)
    close(model.fit_transform(scipy.sparse.csr_array(B.T)), gpupca.PCA(2).fit_transform(B).T)
    with pytest.raises(ValueError, match=r"feature_axes=\(0,\) does not suit a DataFrame.* X\.T"):
        model.fit(frame)
    with pytest.raises(ValueError, match="no frame can hold it"):
        model.set_output(transform="pandas").transform(B.T)
    images = gpupca.PCA(2, feature_axes=(1, 2, 3)).set_output(transform="pandas")
    assert list(images.fit_transform(X).columns) == ["pca0", "pca1"]


@pytest.mark.parametrize("axes", [(), (1, 1), 1.5, True, (1, "x"), 4, -5, (3, -1), "time"], ids=str)
def test_bad_axes_are_refused_by_name(axes):
    with pytest.raises(ValueError, match="feature_axes="):
        gpupca.PCA(feature_axes=axes).fit(X)


def test_features_of_another_shape_are_refused():
    model, turned = gpupca.IncrementalPCA(feature_axes=(1, 2)).fit(X), X.swapaxes(1, 2)
    other = gpupca.IncrementalPCA(feature_axes=(1, 2)).fit(turned)
    calls = [model.transform, model.partial_fit, lambda x: model.merge(other)]
    for call in [*calls, lambda x: model.fit([X, x])]:
        with pytest.raises(ValueError, match=r"features of shape \(4, 5\)"):
            call(turned)
    with pytest.raises(ValueError, match="make no one array"):
        gpupca.PCA(2, feature_axes=-1).fit(BATCHES).transform(
            iter(BATCHES), out=np.empty((9, 5, 2))
        )


def test_a_covariance_takes_its_shape_from_the_mean():
    rows, model = by_hand(X, (1, 2))[0], gpupca.PCA(2, feature_axes=(1, 2))
    model.fit_covariance(np.cov(rows.T), n_samples=len(rows), mean=X.mean(axis=(0, 3)))
    close(model.transform(X), gpupca.PCA(2, feature_axes=(1, 2)).fit_transform(X))
    with pytest.raises(ValueError, match="a mean with an axis for each"):
        model.fit_covariance(np.cov(rows.T), n_samples=len(rows))


@pytest.fixture
def field():
    coordinates = {
        "time": np.arange(9).astype("datetime64[D]").astype("datetime64[ns]"),
        "lat": np.linspace(-40, 40, 5),
        "lon": list("abcd"),
        "area": (("lat", "lon"), normal(5, 4)),
        "run": 7,
    }
    return need("xarray").DataArray(X, coordinates, ("time", "lat", "lon", "member"))


@pytest.mark.parametrize("lazy", [False, True])
def test_named_axes_give_labelled_results(field, lazy):
    model, plain = (gpupca.PCA(3, feature_axes=axes) for axes in (("lat", "lon"), (1, 2)))
    scores = model.fit_transform(field.chunk(time=4) if lazy else field)
    assert scores.dims == ("time", "component", "member")
    assert (scores.chunks is not None, scores.run, list(scores.component)) == (lazy, 7, [1, 2, 3])
    close(scores.to_numpy(), plain.fit_transform(X))
    close(model.transform(X), plain.transform(X))
    back = model.inverse_transform(scores).compute()
    need("xarray").testing.assert_allclose(
        back, field.copy(data=plain.inverse_transform(plain.transform(X)))
    )
    assert model.reconstruction_error(field).dims == ("time", "member")
    assert model.score(field) == pytest.approx(plain.score(X))


def test_named_axes_may_come_in_any_order(field):
    xarray, model = need("xarray"), gpupca.PCA(3, feature_axes=("lat", "lon"))
    weights = xarray.DataArray(np.arange(7.0), dims="member")
    scores = model.fit_transform(field, sample_weight=weights)
    assert_accurate(model, by_hand(X, (1, 2))[0], np.tile(np.arange(7.0), 9))
    turned = model.transform(field.transpose("lon", "member", "lat", "time"))
    xarray.testing.assert_allclose(turned.transpose(*scores.dims), scores)
    xarray.testing.assert_allclose(model.transform([field[:4], field[4:]]), scores)
    assert model.inverse_transform(scores.isel(time=0)).dims == ("lat", "lon", "member")
    with pytest.raises(ValueError, match=r"label 40.0 at index 0 of 'lat'"):
        model.transform(field.isel(lat=slice(None, None, -1)))
    with pytest.raises(ValueError, match="Rename it"):
        model.transform(field.rename(member="component"))


@pytest.mark.parametrize("kind", KINDS)
def test_the_axes_and_coordinates_are_saved(field, tmp_path, kind):
    model = kind(3, feature_axes=("lat", "lon"), whiten="zca", whiten_eps=0.1).fit(field)
    model.save(tmp_path / "model")
    for loaded in (gpupca.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert (loaded.get_params(), loaded.feature_shape_) == (model.get_params(), (5, 4))
        assert loaded.transform(field).identical(model.transform(field))
        loaded.whiten = model.whiten = False
        scores = model.transform(field)
        assert loaded.inverse_transform(scores).identical(model.inverse_transform(scores))
        model.whiten = "zca"


def test_labels_of_weights_and_scores_are_respected(field):
    weights = abs(field.isel(lat=0, lon=0, drop=True))
    right = gpupca.PCA(3, feature_axes=(1, 2)).fit(X, sample_weight=weights.to_numpy())
    model = gpupca.PCA(3, feature_axes=(1, 2))
    close(model.fit(field, sample_weight=weights.T).components_, right.components_)
    close(model.fit([field], sample_weight=[weights.T]).components_, right.components_)
    with pytest.raises(ValueError, match="sample_weight has the label"):
        model.fit(field, sample_weight=weights[::-1])
    scores = model.set_params(feature_axes=("lat", "lon")).transform(field)
    with pytest.raises(ValueError, match="label 3 at index 0 of 'component'"):
        model.inverse_transform(scores.sel(component=[3, 2, 1]))


def test_a_stacked_axis_comes_back_stacked(field):
    stacked = field.drop_vars("area").stack(space=("lat", "lon"))
    model = pickle.loads(pickle.dumps(gpupca.PCA(feature_axes="space").fit(stacked)))
    back = model.inverse_transform(model.transform(stacked))
    need("xarray").testing.assert_allclose(back.unstack(), stacked.unstack())


@pytest.mark.parametrize("axes", [1, -1, ("lat", "lon")], ids=str)
def test_the_score_plot_has_a_point_for_each_sample(field, axes):
    pyplot, model = need("matplotlib.pyplot"), gpupca.PCA(2, feature_axes=axes, whiten="zca")
    ax = gpupca.plot.scores(model.fit(field), field)
    rows = by_hand(X, (1, 2) if isinstance(axes, tuple) else axes)[0]
    right = gpupca.PCA(2, whiten=True).fit_transform(rows)
    close(np.sort(ax.collections[0].get_offsets().data, axis=0), np.sort(right, axis=0))
    pyplot.close(ax.figure)


def test_images_need_no_shape():
    pyplot = need("matplotlib.pyplot")
    figure = gpupca.plot.images(gpupca.PCA(2, feature_axes=(1, 2)).fit(X))
    assert figure.axes[0].images[0].get_array().shape == (5, 4)
    pyplot.close(figure)
    with pytest.raises(ValueError, match="feature_axes"):
        gpupca.plot.images(gpupca.PCA(2).fit(B))
