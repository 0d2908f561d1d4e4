"""Optional libraries: their tests skip when they are absent, except in CI."""

import importlib
import os

import pytest


def need(name):
    if os.environ.get("CI"):
        return importlib.import_module(name)
    return pytest.importorskip(name)


def lacking(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
