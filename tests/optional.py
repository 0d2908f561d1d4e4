"""Optional libraries: their tests skip when they are absent, unless GPUPCA_TEST_ALL is set."""

import importlib
import os

import pytest


def need(name):
    if os.environ.get("GPUPCA_TEST_ALL"):
        return importlib.import_module(name)
    return pytest.importorskip(name)


def lacking(reason):
    (pytest.fail if os.environ.get("GPUPCA_TEST_ALL") else pytest.skip)(reason)
