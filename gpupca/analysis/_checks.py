"""Checks of the counts and shares that the tables and the plots take."""

from numbers import Integral
from typing import Any


def check_count(name: str, value: Any, least: int = 1) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name}={value!r} is not a count. Pass an integer of {least} or more.")
    return int(value)


def check_share(name: str, value: float, usual: float = 0.95) -> None:
    if not 0 < value < 1:
        raise ValueError(f"{name}={value} is not between 0 and 1. For {usual:.0%}, pass {usual}.")
