"""The benchmarks' fixtures, and their report: Markdown tables, and the same rows as JSON."""

import importlib.metadata
import json
import os
import platform
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_info

from gpupca._backends import simd

from . import data, timing

TABLES = defaultdict(list)
LIBRARIES = [
    "numpy",
    "scipy",
    "scikit-learn",
    "scikit-learn-intelex",
    "faiss-cpu",
    "torch",
    "llvmlite",
]
LIBRARIES += ["dask", "dask-ml", "cupy-cuda12x", "cupy-cuda13x", "cuml-cu12", "cuml-cu13"]


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.filterwarnings("ignore"))  # Peers warn of many things.


@pytest.fixture
def small(request):
    return request.config.getoption("--small")


@pytest.fixture
def size(small):
    """Shrinks a shape when the benchmarks are only being checked."""
    return lambda rows, columns: (min(rows, 400), min(columns, 130)) if small else (rows, columns)


@pytest.fixture
def race(benchmark, small, monkeypatch):
    if small:
        monkeypatch.setattr(timing, "RESOLUTION", 0)
    return partial(
        timing.race, benchmark, rounds=1 if small else 5, pause=0 if small else timing.PAUSE
    )


@pytest.fixture
def wait(cupy, request, small):
    """Drains the GPU's queue. Without one, a benchmark that asks for it only checks itself."""
    if request.config.cuda != "gpu" and not small:
        pytest.skip("needs a GPU")
    yield lambda: cupy.cuda.Device().synchronize()
    cupy.get_default_memory_pool().free_all_blocks()
    if "torch" in sys.modules:
        sys.modules["torch"].cuda.empty_cache()


@pytest.fixture
def device_factors(cupy, small):
    """Makes `data.factors` on the GPU. The stand-in has no random numbers."""
    xp = np if small else cupy
    return lambda *arguments: cupy.asarray(data.factors(*arguments, xp=xp))


@pytest.fixture
def without_simd():
    """Wraps a call so that it runs as it would without the `simd` extra."""

    def wrap(call):
        def plain():
            shortest, simd.SHORTEST_JOB = simd.SHORTEST_JOB, float("inf")
            try:
                return call()
            finally:
                simd.SHORTEST_JOB = shortest

        return plain

    return wrap


@pytest.fixture
def report():
    return lambda table, **row: TABLES[table].append(row)


def environment(config):
    installed = {dist.name.lower(): dist.version for dist in importlib.metadata.distributions()}
    blas = {
        f"{pool['internal_api']} {pool['version']} ({pool.get('architecture')})"
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    }
    facts = {
        "CPU": f"{platform.machine()}, {os.cpu_count()} cores",
        "BLAS": ", ".join(sorted(blas)),
    }
    facts["simd"] = simd.obstacle() or simd.targets()[-1].name
    if config.cuda == "gpu":
        from gpupca._backends import cuda

        facts["GPU"] = cuda.card(None).name
    else:
        facts["GPU"] = "none: no figure here is a GPU result"
    if config.getoption("--small"):
        facts["Sizes"] = "tiny, whatever the rows say: this run only checks the benchmarks"
    facts["Python"] = platform.python_version()
    return facts | {name: installed[name] for name in LIBRARIES if name in installed}


def markdown(facts, tables):
    lines = [f"- {name}: {value}" for name, value in facts.items()]
    for title, rows in tables.items():
        header = [name for name in rows[0] if name != "order"]
        lines += ["", f"### {title}", "", f"| {' | '.join(header).replace('_', ' ')} |"]
        lines.append("|" + "---|" * len(header))
        for row in sorted(rows, key=lambda row: row.get("order", 0)):
            lines.append(f"| {' | '.join(str(row[name]) for name in header)} |")
    return "\n".join(lines) + "\n"


def pytest_terminal_summary(terminalreporter, config):
    if TABLES:
        facts, folder = environment(config), Path(config.getoption("--results"))
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "report.json").write_text(
            json.dumps({"environment": facts, "tables": TABLES}, indent=1)
        )
        (folder / "report.md").write_text(markdown(facts, TABLES), encoding="utf-8")
        terminalreporter.write(
            f"\n{markdown(facts, TABLES)}\nWritten to {folder}/report.md and .json\n"
        )


@pytest.fixture
def compare(race, report, small):
    """Add a row to a table: a call's speed beside the quickest of its rivals, worst first."""

    def add(table, job, ours, against, *rivals, rounds=5):
        named = dict(enumerate(rivals))
        mine, others = race(ours, named, hurried=named, rounds=1 if small else rounds)
        assert not [entry.failure for entry in others.values() if entry.failure]
        rested = min(entry.seconds for entry in others.values()) / mine.seconds
        hurried = min(entry.hurried_seconds for entry in others.values()) / mine.hurried_seconds
        report(
            table,
            order=min(rested, hurried),
            job=job,
            gpupca=timing.duration(mine.seconds),
            against=against,
            rested=f"{rested:.2f}x",
            back_to_back=f"{hurried:.2f}x",
        )

    return add
