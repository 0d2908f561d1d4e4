import io
import json
import os
import pickle
import pickletools
import sys
import zipfile
from pathlib import Path

import joblib
import numpy as np
import pytest
import sklearn.decomposition
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

import gpupca

from ..optional import need
from ..reference import B, assert_accurate, planted

DATA = Path(__file__).parents[1] / "data"
ROWS = np.array([[1.0, 2, 0], [3, 5, 1], [4, 9, 0], [8, 16, 1], [2, 2, 7]])


def assert_same(first, second):
    assert type(first) is type(second)
    assert first.get_params() == second.get_params()
    names = {name for name in [*vars(first), *vars(gpupca.PCA().fit(B))] if name.endswith("_")}
    for name in names - (
        {"var_", "feature_variance_"} - vars(first).keys()
    ):  # Old files lack them.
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


def test_the_steps_of_an_escalation_are_saved(tmp_path, small_blocks):
    model = gpupca.PCA(3, svd_solver="covariance_eigh").fit(
        planted(400, 80, [1, 1e-2, 1e-4, 1e-5]).astype("f4")
    )
    model.save(tmp_path / "model")
    assert [step["outcome"] for step in model.steps_] == ["imprecise", "done"]
    assert gpupca.load(tmp_path / "model").steps_ == model.steps_
    assert gpupca.load(DATA / "format1_pca.npz").steps_ == []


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
    np.savez(tmp_path / "new.npz", gpupca=np.frombuffer(json.dumps({"format": 3}).encode(), "u1"))
    with pytest.raises(ValueError, match="format 3, from a newer gpupca"):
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


def test_format_1_edits_open_whole():
    model = gpupca.load(DATA / "format1_edited.npz")
    right = gpupca.PCA(1).fit(ROWS)
    assert model.note_ == "cut"
    assert_allclose(model.transform(ROWS), -right.transform(ROWS))
    assert_allclose(model.score_samples(ROWS), right.score_samples(ROWS))
    stream = gpupca.load(DATA / "format1_solved_incremental.npz")
    assert_allclose(stream.transform(ROWS), gpupca.PCA(2).fit_transform(ROWS) * [-1, 1], atol=1e-5)
    assert stream.partial_fit(ROWS.astype("f4")).components_.dtype == np.float32


@pytest.mark.parametrize("name", ["format1_pca.pkl", "format2_pca.pkl", "format2_pca.npz"])
def test_stored_models_open(name):
    path = DATA / name
    model = gpupca.load(path) if name.endswith("npz") else pickle.loads(path.read_bytes())
    assert (model.n_components, model.whiten, list(model.feature_names_in_)) == (2, True, [*"abc"])
    assert_accurate(model, ROWS)
    model.components_ = model.components_[:1]  # The record still knows this axis.
    right = gpupca.PCA(1, standardize=True).fit(ROWS)
    assert_allclose(model.get_covariance(), right.get_covariance())


@pytest.mark.parametrize(
    "name", ["format2_incremental.npz", "format2_incremental.pkl", "format2_wide.npz"]
)
def test_format_2_streams_open_and_resume(name):
    path, rows = DATA / name, np.tile(ROWS, 100) if "wide" in name else ROWS
    model = gpupca.load(path) if name.endswith("npz") else pickle.loads(path.read_bytes())
    assert_accurate(model, rows)
    assert_accurate(model.partial_fit(rows[:2] + 1), np.r_[rows, rows[:2] + 1])


@pytest.mark.parametrize(
    "model",
    [
        gpupca.PCA(2).fit(B),
        gpupca.PCA(2, random_state=3),
        gpupca.IncrementalPCA(2).fit(B),
        gpupca.IncrementalPCA(2).fit(np.tile(B[:5], 100)),
    ],
)
def test_a_pickle_names_only_the_public_class(model):
    words = [arg for _, arg, _ in pickletools.genops(pickle.dumps(model)) if isinstance(arg, str)]
    assert [word for word in words if word.startswith("gpupca")] == ["gpupca", "gpupca.format"]
    twin = pickle.loads(pickle.dumps(model))
    assert vars(twin).keys() == vars(model).keys()
    assert joblib.hash(twin) == joblib.hash(model)


def test_a_newer_pickle_says_so():
    with pytest.raises(ValueError, match="format 3, from a newer gpupca"):
        gpupca.PCA().__setstate__({"gpupca.format": 3})


@pytest.mark.parametrize(
    ("name", "stride"), [("format2_pca.npz", 3), ("format1_incremental.npz", 17)]
)
def test_any_flipped_bit_is_refused_or_harmless(tmp_path, name, stride):
    whole, path, right = (DATA / name).read_bytes(), tmp_path / "model", gpupca.load(DATA / name)
    with zipfile.ZipFile(DATA / name) as archive:
        # Each entry's zip and .npy headers, and the directory at the end.
        spans = [
            range(e.header_offset, e.header_offset + 50 + len(e.filename) + 128)
            for e in archive.infolist()
        ]
        spans.append(range(archive.start_dir, len(whole)))
    bits = {bit for span in spans for bit in range(8 * span.start, 8 * span.stop, stride)}
    bits |= set(np.random.default_rng(0).integers(8 * len(whole), size=1000).tolist())
    path.write_bytes(whole)
    expected = gpupca.load(path).__getstate__()
    with path.open("r+b", buffering=0) as file:
        for byte, bit in (divmod(position, 8) for position in sorted(bits)):
            file.seek(byte)
            file.write(bytes([whole[byte] ^ 1 << bit]))
            try:
                model = gpupca.load(path)
            except ValueError:
                pass
            else:
                assert pickle.dumps(model.__getstate__()) == pickle.dumps(expected), (byte, bit)
            file.seek(byte)
            file.write(whole[byte : byte + 1])
    assert_same(right, gpupca.load(path))


def rewritten(path, header=None, name="format2_pca.npz", **arrays):
    with np.load(DATA / name) as archive:
        entries = dict(archive)
    text = json.loads(entries["gpupca"].tobytes())
    text = header(text) if header else text
    text = text if isinstance(text, str) else json.dumps(text)
    np.savez(path, **entries | {"gpupca": np.frombuffer(text.encode(), "u1")} | arrays)
    return path


@pytest.mark.parametrize("name", ["format1_pca.npz", "format2_pca.npz"])
@pytest.mark.parametrize(
    "change",
    [
        {"components_": np.ones((2, 4))},
        {"components_": np.ones(3)},
        {"components_": np.full((2, 3), "1")},
        {"components_": np.full((2, 3), np.nan)},
        {"components_": np.ones((2, 3), complex)},
        {"explained_variance_": np.ones(3)},
        {"explained_variance_": -np.ones(2)},
        {"singular_values_": np.ones(7)},
        {"mean_": np.ones(2)},
        {"scale_": np.zeros(3)},
        {"header": lambda text: "[" * 100_000},
        {"header": lambda text: "[]"},
        {"header": lambda text: text | {"format": "1"}},
        {"header": lambda text: text | {"feature_names": [1, 2, 3]}},
        {"header": lambda text: text | {"parameters": {"whiten": "no"}}},
        {"header": lambda text: text | {"values": text["values"] | {"n_samples_": 1.5}}},
    ],
)
def test_a_file_with_wrong_contents_is_damaged(tmp_path, name, change):
    with pytest.raises(ValueError, match="truncated or damaged"):
        gpupca.load(rewritten(tmp_path / "model.npz", name=name, **change))


def test_an_array_of_another_shape_than_was_saved_is_damage(tmp_path):
    with pytest.raises(ValueError, match="not those that it lists"):
        gpupca.load(rewritten(tmp_path / "model.npz", components_=np.eye(3)[:1]))


def test_format_1_opens_with_more_axes_than_variances(tmp_path):
    path = rewritten(tmp_path / "model.npz", name="format1_pca.npz", components_=np.eye(3))
    model = gpupca.load(path).set_params(whiten=False)
    model.save(path)
    del model.feature_names_in_
    assert_allclose(model.transform(ROWS), (ROWS - ROWS.mean(axis=0)) / ROWS.std(axis=0))
    assert_array_equal(gpupca.load(path).components_, np.eye(3))


def test_a_model_copied_from_scikit_learn_is_saved(tmp_path):
    theirs, ours = sklearn.decomposition.PCA(2).fit(B), gpupca.PCA(2)
    vars(ours).update({name: value for name, value in vars(theirs).items() if name[-1] == "_"})
    ours.save(tmp_path / "model")
    assert_allclose(gpupca.load(tmp_path / "model").score_samples(B), theirs.score_samples(B))


def test_a_declared_size_is_checked_before_it_is_allocated(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f8", "fortran_order": False, "shape": (10**13,)}
    )
    with zipfile.ZipFile(tmp_path / "model.npz", "w") as archive:
        archive.writestr("gpupca.npy", header.getvalue())
    with pytest.raises(ValueError, match="not the size that it declares"):
        gpupca.load(tmp_path / "model.npz")


@pytest.mark.parametrize("parameter", [{"kernel": "rbf"}, {"standardize": "robust"}])
def test_an_unknown_parameter_is_newer(tmp_path, parameter):
    path = rewritten(
        tmp_path / "model.npz", lambda text: text | {"parameters": text["parameters"] | parameter}
    )
    with pytest.raises(ValueError, match="from a newer gpupca"):
        gpupca.load(path)


def test_what_could_not_be_loaded_is_not_saved(tmp_path):
    for name, value in [
        ("mean_", [1, np.nan, 2]),
        ("note_", object()),
        ("components_", np.ones((2, 9))),
    ]:
        model = gpupca.PCA().fit(B)
        setattr(model, name, value)
        with pytest.raises(ValueError, match="cannot be saved"):
            model.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_a_subclass_with_another_parameter_opens_as_its_base(tmp_path):
    class Tagged(gpupca.PCA):
        def __init__(self, n_components=None, *, tag=""):
            super().__init__(n_components, whiten=True)
            self.tag = tag

    model = Tagged(2, tag="x").fit(B)
    model.save(tmp_path / "model")
    assert_array_equal(gpupca.load(tmp_path / "model").transform(B), model.transform(B))


@pytest.mark.skipif(sys.platform == "win32", reason="needs file modes and FIFOs")
def test_save_keeps_a_files_mode_and_replaces_only_files(tmp_path):
    model, path = gpupca.PCA().fit(B), tmp_path / "model"
    for mode in (0o600, 0o666):
        path.touch()
        path.chmod(mode)
        model.save(path)
        assert path.stat().st_mode & 0o777 == mode
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="not a regular file"):
        model.save(tmp_path / "pipe")
    assert (tmp_path / "pipe").is_fifo()
