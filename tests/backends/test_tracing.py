"""Under a trace or a transformation, a model's methods are right or refuse."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpupca

from ..optional import need
from ..reference import decaying

X = decaying(700, 5, "float64") + 10
MODEL = gpupca.PCA(2, standardize=True, whiten=True).fit(X)
STACKED = gpupca.batched_pca(X, 2, standardize=True, whiten=True)
ZCA = gpupca.PCA(whiten="zca", whiten_eps=0.1).fit(X + 1e3)
METHODS = {
    "zca": (ZCA.transform, X + 1e3),
    "transform": (MODEL.transform, X),
    "inverse_transform": (MODEL.inverse_transform, X[:, :2]),
    "reconstruction_error": (MODEL.reconstruction_error, X),
    "score_samples": (MODEL.score_samples, X),
    "batched transform": (STACKED.transform, X),
    "batched inverse_transform": (STACKED.inverse_transform, X[:, :2]),
}
pytestmark = [
    pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated"),
    # The checks of X's shape are made once, and the model is a constant of the trace.
    pytest.mark.filterwarnings("ignore:.*(trace to be incorrect|as constants in the trace)"),
]
RECORDERS = ["torch.export", "torch.jit.trace"]
each_method = pytest.mark.parametrize(("method", "rows"), METHODS.values(), ids=METHODS)


def recorded(tracer, function, example):
    """Trace a function of one tensor, whose first axis may then have any length."""
    torch = need("torch")
    if tracer == "torch.jit.trace":
        if not hasattr(torch.jit, "trace"):
            pytest.skip("this PyTorch has no torch.jit.trace")
        return torch.jit.trace(lambda x: function(x), example)

    class Wrapper(torch.nn.Module):
        def forward(self, x):
            return function(x)

    shapes = [{0: torch.export.Dim.DYNAMIC}]
    return torch.export.export(Wrapper(), (example,), dynamic_shapes=shapes).module()


def slope(method, rows, direction):
    """A central difference, which is exact for these linear and quadratic functions."""
    return (method(rows + direction) - method(rows - direction)) / 2


@each_method
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-10), ("float32", 1e-5)])
@pytest.mark.parametrize("tracer", RECORDERS)
def test_a_trace_is_replayed_on_any_rows(small_blocks, tracer, method, rows, dtype, tolerance):
    torch, rows = need("torch"), rows.astype(dtype)
    traced = recorded(tracer, method, torch.tensor(rows[:300]))
    for other in (rows[300:600], rows[:1], rows):
        result = traced(torch.tensor(other)).numpy()
        assert result.dtype == dtype
        assert_allclose(result, method(other.astype(float)), rtol=tolerance, atol=tolerance)


@each_method
def test_forward_mode_gradients(method, rows):
    torch, rows = need("torch"), rows[:4]
    direction = np.random.default_rng(1).normal(size=rows.shape)
    x, tangent, forward = torch.tensor(rows), torch.tensor(direction), torch.autograd.forward_ad
    with forward.dual_level():
        dual = forward.unpack_dual(method(forward.make_dual(x, tangent))).tangent
    pushed = torch.func.jvp(method, (x,), (tangent,))[1]
    jacobian = torch.func.jacfwd(method)(x)
    for result in (dual, pushed, torch.tensordot(jacobian, tangent)):
        assert_allclose(result.numpy(), slope(method, rows, direction), rtol=1e-8)


@each_method
@pytest.mark.parametrize("library", ["torch", "jax"])
def test_vmap_and_grad(library, method, rows):
    module, rows = need(library), rows[:12].astype("f4")
    func, put = (module.func, module.tensor) if library == "torch" else (module, module.numpy.array)
    exact = rows.astype(float)
    mapped = np.asarray(func.vmap(method)(put(rows.reshape(3, 4, -1))))
    assert_allclose(np.concatenate(mapped), method(exact), rtol=1e-4, atol=1e-5)
    gradient = np.asarray(func.grad(lambda x: method(x).sum())(put(rows)))
    assert_allclose((gradient * exact).sum(), slope(method, exact, exact).sum(), rtol=1e-3)


@each_method
def test_jax_jit(method, rows):
    compiled, rows = need("jax").jit(method), rows.astype("f4")
    for other in (rows[:9], rows[9:18], rows):
        assert_allclose(compiled(other), method(other.astype(float)), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "call",
    [
        gpupca.PCA(2).fit_transform,
        lambda x: gpupca.IncrementalPCA(2).partial_fit(x).transform(x),
        lambda x: gpupca.batched_pca(x, 2).components_,
        MODEL.score,
        lambda x: MODEL.transform([x[:4], x[4:]]),
        lambda x: MODEL.transform([X[:4], x]),
        lambda x: MODEL.transform(x, out=np.empty((9, 2))),
    ],
    ids=["fit", "partial_fit", "batched_pca", "score", "blocks", "a later block", "out"],
)
@pytest.mark.parametrize("tracer", [*RECORDERS, "torch.func.grad", "jax.jit"])
def test_what_needs_the_values_is_refused(tracer, call):
    module, rows = need(tracer.partition(".")[0]), X[:9].astype("f4")
    run = {
        "torch.func.grad": lambda: module.func.grad(call)(module.tensor(rows)),
        "jax.jit": lambda: module.jit(call)(rows),
    }
    with pytest.raises(TypeError, match="cannot be traced"):
        run.get(tracer, lambda: recorded(tracer, call, module.tensor(rows)))()


@each_method
def test_torch_compile(method, rows):
    torch = need("torch")
    torch.compiler.reset()
    compiled = torch.compile(lambda x: method(2 * x) + 1, backend="eager")
    for other in (rows[:9], rows[9:18], rows):
        assert_allclose(compiled(torch.tensor(other)).numpy(), method(2 * other) + 1, atol=1e-10)


@pytest.mark.parametrize("axes", [-1, 1, (-2, -1)], ids=str)
@pytest.mark.parametrize("tracer", [*RECORDERS, "compile", "vmap", "jax.jit"])
def test_feature_axes_are_traced_for_any_number_of_samples(tracer, axes):
    images = X.reshape(35, 5, 4, 5).astype("f4")
    model = gpupca.PCA(2, feature_axes=axes, whiten=True).fit(images)

    def both(x):
        return model.inverse_transform(2 * model.transform(x))

    module = need("jax" if tracer == "jax.jit" else "torch")
    put = np.asarray if tracer == "jax.jit" else module.tensor
    traced = {
        "compile": lambda: module.compile(both, backend="eager"),
        "vmap": lambda: lambda x: module.vmap(both)(x[None])[0],
        "jax.jit": lambda: module.jit(both),
    }.get(tracer, lambda: recorded(tracer, both, put(images[:3])))()
    for other in (images[3:6], images):
        assert_allclose(np.asarray(traced(put(other))), both(other), atol=1e-4)


@pytest.mark.parametrize("lowered", ["autocast", "precision"])
def test_a_gradient_keeps_float32s_digits(lowered):
    torch, rows = need("torch"), decaying(64, 256, "float32")
    model, given = gpupca.PCA(32).fit(rows), torch.tensor(rows, requires_grad=True)
    torch.set_float32_matmul_precision("medium" if lowered == "precision" else "highest")
    try:
        with torch.autocast("cpu", enabled=lowered == "autocast"):
            scores = model.transform(given)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert_allclose(scores.detach().numpy(), model.transform(rows), atol=1e-4, strict=True)
