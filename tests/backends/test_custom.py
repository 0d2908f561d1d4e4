"""Back ends that users write."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import gpupca
from gpupca.backends import Backend, Tuning, check_backend

from ..optional import need
from ..reference import assert_accurate, decaying

TALL, WIDE = decaying(400, 12), decaying(12, 400)


class Doubled(Backend):
    """Wrong on purpose, so that each result shows whether its `scatter` was used."""

    name = "doubled"

    def scatter(self, rows):
        return 2 * (rows.T @ rows)


class Counting(Backend):
    name = "counting"

    def __init__(self):
        self.shapes = []

    def scatter(self, rows):
        self.shapes.append(rows.shape)
        return self.xp.einsum("ij,ik->jk", rows, rows)


@pytest.mark.parametrize("X", [TALL, WIDE, TALL.astype("f4")], ids=["tall", "wide", "float32"])
@pytest.mark.parametrize("hold", [np.asarray, scipy.sparse.csr_array, lambda X: np.split(X, 4)])
def test_a_subclass_with_only_scatter_is_called_on_all_the_data(X, hold):
    device = Counting()
    model = gpupca.PCA(3, device=device)
    scores = model.fit_transform(hold(X))
    assert_accurate(model, X)
    assert_allclose(scores, gpupca.PCA(3).fit_transform(X), atol=1e-4)
    assert sum(rows * columns for rows, columns in device.shapes) == X.size
    assert model.device_ == "counting"


def test_streams_and_stacks_call_it_too():
    device = Counting()
    model = gpupca.IncrementalPCA(3, device=device).partial_fit(TALL[:150]).partial_fit(TALL[150:])
    assert_accurate(model, TALL)
    assert sum(rows for rows, _ in device.shapes) == len(TALL)
    fits = gpupca.batched_pca(TALL[None], 3, device=device)
    assert_allclose(fits.components_[0], model.components_, atol=1e-9)
    assert (model.device_, fits.device_) == ("counting", "counting")


@pytest.mark.parametrize("device", [Doubled, Doubled()], ids=["class", "instance"])
@pytest.mark.parametrize("copy", [clone, lambda model: pickle.loads(pickle.dumps(model))])
def test_it_survives_copies(device, copy):
    model = copy(gpupca.PCA(device=device, center=False)).fit(WIDE)
    right = gpupca.PCA(center=False).fit(WIDE)
    assert_allclose(model.explained_variance_, 2 * right.explained_variance_)


def test_a_file_holds_the_model_without_its_back_end(tmp_path):
    model = gpupca.PCA(3, device=Counting).fit(TALL)
    model.save(tmp_path / "model")
    loaded = gpupca.load(tmp_path / "model")
    assert (loaded.device, loaded.device_) == ("auto", "counting")
    assert_array_equal(loaded.components_, model.components_)
    assert gpupca.load(tmp_path / "model", device=Counting).device is Counting


def test_it_may_name_its_own_library(solver):
    torch = need("torch")

    class Torch(Backend):
        xp, exact_float32 = torch, True
        tuning = Tuning(block_bytes=1 << 13, merge_rows=1, float32_operations=0)

        def scatter(self, rows):
            assert isinstance(rows, torch.Tensor)
            return rows.T @ rows

    X = TALL.astype("f4")
    model = gpupca.PCA(3, device=Torch, svd_solver=solver)
    scores = model.fit_transform(X)
    assert_accurate(model, X)
    assert type(scores) is np.ndarray
    assert_allclose(scores, gpupca.PCA(3).fit_transform(X), atol=1e-3)


@pytest.mark.parametrize("device", [Backend, Counting, "cpu", "cuda"], ids=str)
def test_right_back_ends_pass_the_check(device, request):
    if device == "cuda":
        request.getfixturevalue("cupy")
    assert check_backend(device) is None


def spoiled(name, spoil):
    def method(self, *arguments):
        return spoil(getattr(Backend, name)(self, *arguments), *arguments)

    return type("Spoiled", (Backend,), {name: method})


def reused(result, buffers={}):  # noqa: B006
    buffer = buffers.setdefault(result.shape, result)
    buffer[:] = result
    return buffer


def slightly_off(result, *arguments):
    return result * (1 + 1e-11)


@pytest.mark.parametrize(
    ("name", "spoil", "complaint"),
    [
        *[
            (name, slightly_off, "off by")
            for name in ("scatter", "squares", "sums", "subtract", "product", "matmul", "triangle")
        ],
        ("scatter", lambda result, rows: np.triu(result), "off by"),
        ("scatter", lambda result, rows: (rows.fill(0), result)[1], "writes to an argument"),
        ("scatter", lambda result, rows: result[None], "shape"),
        ("scatter", lambda result, rows: reused(result), "off by"),
        ("eigh", lambda pairs, *_: (list(pairs[0]), pairs[1]), "not in NumPy"),
        ("eigh", lambda pairs, *_: (pairs[0][::-1], pairs[1]), "off by"),
        ("all_finite", lambda result, array: True, "off by"),
        ("add_outer", lambda _, total, *rest: total.fill(0), "off by"),
        ("free_memory", lambda result: 0, "none"),
    ],
)
def test_the_check_names_a_wrong_method(name, spoil, complaint):
    with pytest.raises(AssertionError, match=f"^{name}.*{complaint}"):
        check_backend(spoiled(name, spoil))


@pytest.mark.parametrize("device", [object, "tpu", 3])
def test_anything_else_is_refused(device):
    with pytest.raises(ValueError, match=r"subclass of gpupca\.backends\.Backend"):
        gpupca.PCA(device=device).fit(TALL)


def test_the_check_refuses_a_float32_sum_down_a_whole_chunk():
    class OneRun(Backend):
        exact_float32 = True

        def scatter(self, rows):
            if len(rows) < 5000:
                return super().scatter(rows)
            return (rows[:, :, None] * rows[:, None]).cumsum(axis=0)[-1]

    with pytest.raises(AssertionError, match="add the products in float64"):
        check_backend(OneRun)


def test_the_check_of_a_missing_gpu_fails(no_gpu):
    with pytest.raises(AssertionError, match="no GPU to check"):
        check_backend("cuda")


class OwnLibrary(Backend):
    exact_float32 = True

    def __init__(self, xp, device=None):
        self.xp, self.device = xp, device


def test_an_instance_may_hold_its_library():
    device = OwnLibrary(need("torch"), "cpu")
    check_backend(device)
    model = pickle.loads(pickle.dumps(clone(gpupca.PCA(3, device=device))))
    assert model.device.xp is device.xp
    assert_accurate(model.fit(TALL), TALL)


def test_a_library_that_cannot_serve_is_refused():
    with pytest.raises(ValueError, match="lacks float64"):
        gpupca.PCA(device=OwnLibrary(need("jax.numpy"))).fit(TALL)
    with pytest.raises(ValueError, match="set xp"):
        gpupca.PCA(device=OwnLibrary(None, "cuda")).fit(TALL)
