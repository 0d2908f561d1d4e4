"""How long users wait for the import, a first fit, a refusal and Ctrl-C."""

import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import gpupca

from . import data
from .timing import duration

#: What a new process does first, and what is then timed.
STARTS = {
    "import gpupca, after sklearn.base": ("import sklearn.base", "import gpupca"),
    "a first long fit, less the second: it compiles the `simd` kernels": (
        "import gpupca, numpy; X = numpy.random.default_rng(0).random((40_000, 400), 'float32')",
        "gpupca.PCA(8, device='cpu').fit(X)",
    ),
}


@pytest.mark.parametrize("event", STARTS)
def test_start(report, small, event):
    setup, call = STARTS[event]
    script = f"import timeit; {setup}; a, b = timeit.repeat({call!r}, number=1, repeat=2, "
    script += "globals=globals()); print(a - b)"
    command = [sys.executable, "-c", script]
    runs = [float(subprocess.check_output(command)) for _ in range(1 if small else 5)]
    report("Latency", event=event, time=duration(np.median(runs)))


def test_refusal(report):
    X, start = np.broadcast_to(np.float32(1), (10**6, 10**6)), time.perf_counter()
    with pytest.raises(MemoryError):
        gpupca.PCA(device="cpu").fit(X)
    seconds = time.perf_counter() - start
    report("Latency", event="refusing an impossible fit", time=duration(seconds))


@pytest.mark.parametrize(("columns", "count"), [(64, 8), (2_000, None), (4_000, 20)])
def test_interrupt(report, small, interrupt, columns, count):
    X, sent = np.broadcast_to(data.factors(1, columns), (10**10 // columns, columns)), []

    def press():
        sent.append(time.perf_counter())
        interrupt()

    threading.Timer(0.05 if small else 1.5, press).start()
    with pytest.raises(KeyboardInterrupt):
        gpupca.PCA(count, device="cpu").fit(X)
    seconds = time.perf_counter() - sent[0]
    report("Latency", event=f"Ctrl-C in a fit of {columns:,} columns", time=duration(seconds))
