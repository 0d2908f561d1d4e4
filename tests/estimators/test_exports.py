"""`to_torch` and `to_sklearn` give the model's own numbers."""

import pickle

import numpy as np
import pytest
import sklearn.decomposition
from numpy.testing import assert_allclose

import gpupca

from ..optional import need
from ..reference import B, decaying, planted

X = decaying(240, 6)
FLAT = planted(240, 6, [30, 20, 10]) + 1
CASES = {
    "plain": (X, {"n_components": 3}),
    "uncentred": (X, {"n_components": 3, "center": False, "standardize": True}),
    "standardized and whitened": (X, {"n_components": 4, "standardize": True, "whiten": True}),
    "eps": (X, {"n_components": 3, "whiten": True, "whiten_eps": 0.5}),
    "null components": (FLAT, {"whiten": True}),
    "tiny units": (X * 1e-20, {"n_components": 2, "whiten": True}),
    "zca": (X, {"whiten": "zca", "standardize": True}),
    "thin zca": (X, {"n_components": 2, "whiten": "zca", "whiten_eps": 0.1}),
}
each_case = pytest.mark.parametrize(("data", "options"), CASES.values(), ids=CASES)
each_kind = pytest.mark.parametrize("kind", [gpupca.PCA, gpupca.IncrementalPCA])


def close(found, right, tolerance=1e-9):
    assert_allclose(np.asarray(found), right, atol=tolerance * np.abs(right).max(), strict=True)


@each_case
@each_kind
def test_the_layer_equals_transform(kind, data, options):
    torch, model = need("torch"), kind(**options).fit(data)
    layer, new = model.to_torch(), data[:20] * np.arange(1, 7)
    scores = layer(torch.tensor(new))
    close(scores, model.transform(new))
    close(layer.inverse(scores), model.inverse_transform(model.transform(new)))
    close(layer(torch.tensor(new).reshape(4, 5, 6)), model.transform(new).reshape(4, 5, -1))
    assert list(layer.parameters()) == []


@pytest.mark.parametrize("axes", [1, -1, (1, 2), (3, 0), ("dim_2", "dim_1")], ids=str)
@pytest.mark.parametrize("whiten", [True, "zca"])
def test_the_layer_has_the_feature_axes(axes, whiten):
    torch, images = need("torch"), X.reshape(8, 6, 5, 6)
    model = gpupca.PCA(2, feature_axes=axes, whiten=whiten).fit(need("xarray").DataArray(images))
    layer, scores = model.to_torch(), model.transform(images)
    close(layer(torch.tensor(images)), scores)
    close(layer.inverse(torch.tensor(scores)), model.inverse_transform(scores))
    with pytest.raises(ValueError, match="need"):
        layer(torch.tensor(images[:, :1, :, :1]))


def test_a_large_mean_costs_no_digits_in_any_dtype():
    torch, data = need("torch"), (X + 1e5).astype("f4")
    right = gpupca.PCA(3).fit_transform(data.astype(float))
    for fitted in (data, data.astype(float)):
        layer = gpupca.PCA(3).fit(fitted).to_torch()
        close(layer(torch.tensor(data)), right.astype("f4"), 1e-5)
        for dtype in (torch.float32, torch.float64):
            close(layer.to(dtype)(torch.tensor(data).to(dtype)).double(), right, 1e-5)


def test_the_layer_follows_to_and_ignores_autocast():
    torch, model = need("torch"), gpupca.PCA(3, whiten=True).fit(X.astype("f4"))
    layer, rows = model.to_torch(), torch.tensor(X).float()
    with torch.autocast("cpu"):
        close(layer(rows), model.transform(rows).numpy(), 1e-6)
        close(layer(rows.bfloat16()), model.transform(rows.bfloat16()).numpy(), 1e-6)
        assert layer.inverse(layer(rows)).dtype == torch.float32
    assert layer(rows.byte()).dtype == torch.float32
    assert layer.to(torch.bfloat16)(rows.bfloat16()).dtype == torch.bfloat16
    assert layer.to("meta")(rows.to("meta")).shape == (240, 3)


def test_the_layer_is_all_in_its_state_dict(tmp_path):
    torch, data = need("torch"), (X + 1e5).astype("f4")
    layer, other = (gpupca.PCA(3).fit(rows).to_torch() for rows in (data, FLAT.astype("f4")))
    torch.save(layer.state_dict(), tmp_path / "state")
    torch.save(layer, tmp_path / "layer")
    other.load_state_dict(torch.load(tmp_path / "state"))
    for loaded in (other, torch.load(tmp_path / "layer")):
        assert torch.equal(loaded(torch.tensor(data)), layer(torch.tensor(data)))


@pytest.mark.filterwarnings("ignore:.*deprecated")
@pytest.mark.parametrize("options", [{}, {"feature_axes": (1, 2), "whiten": "zca"}], ids=str)
def test_the_layer_compiles_exports_and_maps(options):
    torch, data = need("torch"), (X + 300).reshape((240, 3, 2) if options else X.shape)
    model = gpupca.PCA(2, **options).fit(data)
    layer, rows, right = model.to_torch(), torch.tensor(data), model.transform(data)
    torch.compiler.reset()
    close(torch.compile(layer, fullgraph=True, backend="aot_eager")(rows), right)
    inverse = torch.compile(layer.inverse, fullgraph=True, backend="aot_eager")
    close(inverse(torch.tensor(right)), model.inverse_transform(right))
    exported = torch.export.export(layer, (rows[:9],), dynamic_shapes=[{0: torch.export.Dim("n")}])
    close(exported.module()(rows), right)
    close(torch.vmap(layer)(rows.unflatten(0, (4, 60))).flatten(0, 1), right)
    assert torch.autograd.gradcheck(lambda x: layer.inverse(layer(x)), rows[:2].requires_grad_())


@each_case
@each_kind
def test_scikit_learn_gives_the_same(kind, data, options):
    model, new = kind(**options).fit(data), data[:20] * np.arange(1, 7)
    stored = pickle.dumps(model.to_sklearn())
    assert b"gpupca" not in stored
    theirs = pickle.loads(stored)
    close(theirs.transform(new), model.transform(new))
    close(
        theirs.inverse_transform(theirs.transform(new)),
        model.inverse_transform(model.transform(new)),
    )


def test_a_layer_made_in_inference_mode_passes_gradients():
    torch, model = need("torch"), gpupca.PCA(2).fit(B)
    with torch.inference_mode():
        layer = model.to_torch()
    rows = torch.tensor(B, requires_grad=True)
    layer(rows).sum().backward()
    close(rows.grad[0], model.components_.sum(axis=0))


def test_a_pipeline_names_its_columns():
    model = gpupca.PCA(2, whiten=True, whiten_eps=1).set_output(transform="pandas").fit(B)
    need("pandas").testing.assert_frame_equal(model.to_sklearn().transform(B), model.transform(B))


@pytest.mark.parametrize("standardize", [False, True])
def test_it_has_scikit_learns_attributes_names_and_likelihood(standardize):
    frame = need("pandas").DataFrame(B, columns=list("abc"))
    model = gpupca.PCA(2, standardize=standardize).set_output(transform="pandas").fit(frame)
    theirs = model.to_sklearn()
    need("pandas").testing.assert_frame_equal(theirs.transform(frame), model.transform(frame))
    assert theirs.score(frame) == pytest.approx(model.score(frame))
    pca = theirs[-1] if standardize else theirs
    native = sklearn.decomposition.PCA(2).fit(B / B.std(axis=0) if standardize else B)
    for name in {name for name in vars(native) if name.endswith("_")} - {"mean_"}:
        assert_allclose(getattr(pca, name), getattr(native, name), err_msg=name)


def test_its_incremental_pca_goes_on():
    theirs = gpupca.IncrementalPCA().fit(B[:90]).to_sklearn().partial_fit(B[90:])
    assert_allclose(theirs.explained_variance_, gpupca.PCA().fit(B).explained_variance_)


def onnx_by_torch(model, rows):
    torch = need("torch")
    need("onnxscript")
    options = {"input_names": ["X"], "dynamic_shapes": [{0: torch.export.Dim.DYNAMIC}]}
    return torch.onnx.export(model.to_torch().eval(), (torch.tensor(rows),), **options).model_proto


def onnx_by_scikit_learn(model, rows):
    return need("skl2onnx").to_onnx(model.to_sklearn(), rows)


@pytest.mark.parametrize("case", [name for name in CASES if name != "tiny units"])
@pytest.mark.parametrize("convert", [onnx_by_torch, onnx_by_scikit_learn])
def test_onnx_gives_the_same_scores(convert, case):
    data, options = CASES[case]
    model = gpupca.PCA(**options).fit(data := data.astype("f4"))
    graph = convert(model, data[:2]).SerializeToString()
    session = need("onnxruntime").InferenceSession(graph, providers=["CPUExecutionProvider"])
    close(session.run(None, {"X": data})[0], model.transform(data), 1e-5)


def test_what_an_export_would_get_wrong_is_refused():
    class Doubled(gpupca.PCA):
        def transform(self, X):
            return 2 * super().transform(X)

    with pytest.raises(TypeError, match="transform of its own"):
        Doubled().fit(B).to_sklearn()
    with pytest.raises(ValueError, match="feature_axes=0"):
        gpupca.PCA(feature_axes=0).fit(B.T).to_sklearn()
