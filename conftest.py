"""Options and the CuPy stand-in, shared by the tests and the benchmarks."""

import _thread
import importlib
import os
import shutil
import signal
import sys
import threading
from pathlib import Path

import pytest

os.environ["MPLBACKEND"] = "Agg"
# Subprocesses must find the package in a checkout that was never installed.
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])
)
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def pytest_addoption(parser):
    parser.addoption("--require-cuda", action="store_true", help="fail unless a GPU is usable")
    parser.addoption("--small", action="store_true", help="check the benchmarks on tiny inputs")
    parser.addoption("--results", default="results", help="the folder for benchmark reports")


def pytest_itemcollected(item):
    parameters = getattr(item, "callspec", None) and item.callspec.params.values()
    on_cuda = any(isinstance(value, str) and value.startswith("cuda") for value in parameters or ())
    if on_cuda or "cupy" in getattr(item, "fixturenames", ()):
        item.add_marker("cuda")


def pytest_collection_modifyitems(items):
    # The longest test goes first, so that no process waits for it at the end.
    items.sort(key=lambda item: item.name != "test_the_benchmarks_run_at_small_sizes")


def _imports(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        return None


def pytest_configure(config):
    from gpupca._backends import cuda

    if config.getoption("numprocesses", None):
        # The test processes' idle BLAS threads should sleep, not spin while another needs the core.
        os.environ["OPENBLAS_THREAD_TIMEOUT"] = "4"
    obstacle = cuda.obstacle()
    if obstacle is not None and config.getoption("--require-cuda"):
        raise pytest.UsageError(f"--require-cuda: {obstacle}")
    config.cuda = "gpu" if obstacle is None else None
    can_stand_in = sys.platform == "linux" and shutil.which("g++")
    if obstacle is not None and can_stand_in and _imports("cupy"):
        from tests import standin

        standin.install()
        config.cuda = "stand-in"


def pytest_report_header(config):
    return f"CUDA back end: {config.cuda or 'not tested (needs CuPy, and a GPU or Linux with g++)'}"


@pytest.fixture
def interrupt():
    """A function that presses Ctrl-C, which a process started in the background would ignore."""
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("signals go to the main thread")
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    if hasattr(signal, "pthread_kill"):  # A real signal also ends the main thread's wait.
        yield lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    else:
        yield _thread.interrupt_main
    signal.signal(signal.SIGINT, previous)


@pytest.fixture
def cupy(request):
    """CuPy with a usable GPU: a real one, or else two of the stand-in's."""
    from gpupca._backends import cuda
    from tests import standin
    from tests.optional import lacking

    if request.config.cuda is None:
        lacking("needs CuPy, and a GPU or Linux with g++")

    def start(devices):
        standin.machine.reset(devices)
        cuda._probe.cache_clear()
        cuda.describe.cache_clear()

    start(devices=2)
    yield importlib.import_module("cupy")
    freed_in_use = standin.machine.freed_in_use
    start(devices=0)
    assert not freed_in_use, "memory was freed under queued work"
