"""Each example runs, prints the right findings and saves its figures."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.optional import need

plt = need("matplotlib.pyplot")
EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run(name, *arguments, figures):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        assert [plt.imread(path).std() > 0 for path in tmp_path.iterdir()] == [True] * figures
        return capsys.readouterr().out

    yield run
    plt.close("all")


def numbers(pattern, text):
    return np.array(re.findall(pattern, text), float)


def test_breast_cancer(run):
    need("pandas")
    text = run("breast_cancer.py", figures=4)
    assert "10 components hold 95%" in text
    assert "first two hold 63.2%" in text
    assert numbers(r"(\S+)% correct", text) == pytest.approx([96.5, 96.1, 93.7], abs=1)
    assert numbers(r"(\S+)% of the variance lost", text).tolist() == [0, 1.4, 27.4]


def test_faces(run):
    need("skimage")
    text = run("faces.py", figures=2)
    k, kept, ratio = numbers(r"(\d+) components: (\S+)% of the variance, (\S+) times", text).T
    rows = need("skimage.data").lfw_subset()[:100].reshape(100, 625)
    variances = np.linalg.svdvals(rows - rows.mean(axis=0)) ** 2
    assert k.tolist() == [5, 15, 30, 60]
    assert kept == pytest.approx(
        [100 * variances[: int(i)].sum() / variances.sum() for i in k], abs=0.05
    )
    assert ratio == pytest.approx(100 * 625 / (k * 725 + 625), abs=0.05)


def test_geometry(run):
    text = run("geometry.py", figures=2)
    assert "after rotating: 0.000" in text
    roots = [(7 + 17**0.5) / 2, (7 - 17**0.5) / 2]
    assert numbers(r"Eigenvalue (\S+),", text) == pytest.approx(roots, abs=5e-4)
    textbook, fitted = numbers(r": \[(\S+) +(\S+) *\]", text)
    assert fitted == pytest.approx(textbook, abs=2e-6)


def test_large_embeddings(run):
    text = run("large_embeddings.py", "60000", figures=1)
    assert "60,000 rows of 256 in 3 shards" in text
    assert "5 components stand above the noise" in text
    assert "scores of shape (60000, 16)" in text
    [(modelled, written)] = numbers(r"(\S+) in the model, (\S+) in the file", text)
    assert written == pytest.approx(modelled, abs=0.011)
