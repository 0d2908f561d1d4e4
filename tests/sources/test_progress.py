"""A progress bar never fails the job that it reports on."""

import io
from types import SimpleNamespace

import pytest

import gpupca

from ..reference import B, assert_accurate


def closed():
    stream = io.StringIO()
    stream.close()
    return stream


def broken(*text):
    raise BrokenPipeError


STREAMS = {
    "absent": None,
    "closed": closed(),
    "only write": SimpleNamespace(write=len),
    "binary": io.BytesIO(),
    "broken": SimpleNamespace(write=broken, flush=broken, isatty=lambda: True),
}


@pytest.fixture(autouse=True)
def _no_delay(small_blocks, monkeypatch):
    monkeypatch.setattr("gpupca._runners.progress.DELAY", 0)


@pytest.mark.parametrize("progress", ["auto", True])
@pytest.mark.parametrize("name", STREAMS)
def test_any_stderr_will_do(monkeypatch, name, progress):
    with monkeypatch.context() as patch:
        patch.setattr("sys.stderr", STREAMS[name])
        model = gpupca.PCA(2, device="cpu", progress=progress).fit(iter([B[:100], B[100:]]))
    assert_accurate(model, B)


def test_a_logger_with_only_write_gets_the_bar(monkeypatch):
    lines = []
    with monkeypatch.context() as patch:
        patch.setattr("sys.stderr", SimpleNamespace(write=lines.append))
        gpupca.PCA(2, device="cpu", progress=True).fit(iter([B]))
    assert "gpupca pass" in "".join(lines)
