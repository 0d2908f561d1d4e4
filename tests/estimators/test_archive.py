import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

import gpupca

from ..optional import need
from ..reference import B, assert_accurate

DATA = Path(__file__).parents[1] / "data"
ROWS = np.array([[1.0, 2, 0], [3, 5, 1], [4, 9, 0], [8, 16, 1], [2, 2, 7]])


def assert_same(first, second):
    assert type(first) is type(second)
    assert first.get_params() == second.get_params()
    names = {name for name in [*vars(first), *vars(gpupca.PCA().fit(B))] if name.endswith("_")}
    for name in names:
        assert_array_equal(getattr(first, name), getattr(second, name), name, strict=True)


@pytest.mark.parametrize("kind", [gpupca.PCA, gpupca.IncrementalPCA])
@pytest.mark.parametrize("count", [None, np.int64(2), 0.9, "mle"])
@pytest.mark.parametrize("standardize", [False, True])
def test_a_model_comes_back_whole(tmp_path, kind, count, standardize):
    frame = need("pandas").DataFrame(B.astype("f4"), columns=["007", "größe $x$", "tail\0"])
    model = kind(count, standardize=standardize, whiten=True, ddof=0).fit(frame)
    model.set_output(transform="pandas").components_[0] *= -1
    model.save(tmp_path / "model")
    loaded = gpupca.load(tmp_path / "model")
    assert_same(model, loaded)
    assert loaded.transform(frame).equals(model.transform(frame))
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


@pytest.mark.parametrize("cut", [1, 70])
def test_a_stream_resumes(tmp_path, cut):
    gpupca.IncrementalPCA(2).partial_fit(B[:cut] + 1e9).save(tmp_path / "part.npz")
    assert_accurate(gpupca.load(tmp_path / "part.npz").partial_fit(B[cut:] + 1e9), B + 1e9)


def test_a_gpu_model_opens_on_the_chosen_device(tmp_path, cupy):
    model = gpupca.PCA(2, device="cuda", random_state=np.random.RandomState(0)).fit(B)
    model.save(tmp_path / "model.npz")
    loaded = gpupca.load(tmp_path / "model.npz", device="cpu")
    assert (loaded.device, loaded.device_) == ("cpu", "cuda:0")
    assert_allclose(loaded.transform(B), model.transform(B), atol=1e-12)


def test_format_1_models_open():
    model = gpupca.load(DATA / "format1_pca.npz")
    assert (model.n_components, model.standardize, model.whiten) == (2, True, True)
    assert list(model.feature_names_in_) == ["a", "b", "c"]
    assert (model.n_samples_, model.solver_) == (5, "covariance_eigh")
    assert_accurate(model, ROWS)


def test_format_1_streams_open_and_resume():
    model = gpupca.load(DATA / "format1_incremental.npz")
    assert (model.n_samples_seen_, model.batch_size) == (5, 4)
    assert_accurate(model, ROWS)
    assert_accurate(model.partial_fit(B), np.r_[ROWS, B])


def test_a_truncated_or_damaged_file_says_so(tmp_path):
    whole, path = (DATA / "format1_pca.npz").read_bytes(), tmp_path / "model.npz"
    flipped = whole.replace(np.float64(3.6).tobytes(), np.float64(3.7).tobytes())
    for content in [whole[:length] for length in range(0, len(whole), 97)] + [flipped]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match="truncated or damaged"):
            gpupca.load(path)


def test_a_foreign_file_says_so(tmp_path):
    np.savez(tmp_path / "a.npz", x=B)
    np.save(tmp_path / "b.npy", B)
    (tmp_path / "c.csv").write_text("a,b\n1,2\n")
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match="not a gpupca model"):
            gpupca.load(path)


def test_a_newer_file_says_so(tmp_path):
    np.savez(tmp_path / "new.npz", gpupca=np.frombuffer(json.dumps({"format": 2}).encode(), "u1"))
    with pytest.raises(ValueError, match="format 2, from a newer gpupca"):
        gpupca.load(tmp_path / "new.npz")


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    path, model = tmp_path / "model.npz", gpupca.PCA().fit(B)
    model.save(path)

    def disk_full(file, **arrays):
        file.write(b"PK")
        raise OSError("No space left on device")

    monkeypatch.setattr(np, "savez", disk_full)
    with pytest.raises(OSError, match="No space"):
        gpupca.PCA(1).fit(B).save(path)
    with pytest.raises(NotFittedError):
        gpupca.PCA().save(path)
    assert_same(model, gpupca.load(path))
    assert list(tmp_path.iterdir()) == [path]
