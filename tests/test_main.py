"""``python -m gpupca``."""

import re
import subprocess
import sys

import pytest

from gpupca import __main__ as report
from gpupca._backends.cuda.hardware import Card
from gpupca._plan.options import Options
from gpupca._plan.plan import Machine, plan
from gpupca._sources.source import Description


@pytest.fixture
def short_check(small_blocks, monkeypatch):
    monkeypatch.setattr(report, "CHECK_ROWS", 20_000)


def test_the_report_lists_devices_and_checks_each_gpu(cupy, short_check, capsys):
    report.main()
    text = capsys.readouterr().out
    assert "cuda:0: usable" in text
    assert "on cuda:0" in text
    assert text.count("PC1    13.305   44.3%") >= 2
    (difference,) = re.findall(r"cuda:0: \d+ ms .* differ from the CPU's by (\S+): right", text)
    assert float(difference) < 1e-5


@pytest.mark.parametrize(
    "card", [Card("T4", 75, 40, 32), Card("A100", 80, 108, 2), Card("B200", 100, 148, 2)], ids=str
)
def test_the_check_is_large_enough_for_the_tensor_cores(card):
    data = Description(report.CHECK_ROWS, report.CHECK_COLUMNS, "float32")
    options = Options(n_components=report.CHECK_COMPONENTS, solver="covariance_eigh")
    assert plan(data, options, Machine(card.rates()))[0].precision == "float32"


def test_a_card_that_is_wrong_fails_the_check(machine, short_check, monkeypatch, capsys):
    machine.gain = 0.99
    monkeypatch.setattr("gpupca._core.accuracy.TENSOR_CORE_DIAGONAL", 1)
    with pytest.raises(SystemExit, match="differs from the CPU's"):
        report.main()
    assert re.search(r"on tensor cores.* by 1e-02: WRONG", capsys.readouterr().out)


def test_the_report_says_why_cuda_is_not_usable():
    script = (
        "import runpy, sys; sys.modules['cupy'] = None;"
        "runpy.run_module('gpupca', run_name='__main__')"
    )
    text = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "cuda: not usable. CuPy is not installed." in text
    assert "pip install" in text
    assert "PC10" in text


def test_it_says_how_to_get_the_vector_back_end(no_gpu, monkeypatch, capsys):
    monkeypatch.setattr("gpupca._backends.simd.obstacle", lambda: "Install it.")
    report.main()
    assert "simd: not in use. Install it." in capsys.readouterr().out
