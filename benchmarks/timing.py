"""Timing gpupca beside its peers, in alternation, so that a noisy machine treats them alike."""

import statistics
import time
from dataclasses import dataclass, field

import numpy as np

#: Long enough for the last call's BLAS or OpenMP threads to stop spinning.
PAUSE = 0.12
#: A product that is large enough to wake them, as the step before in a pipeline would.
WAKING = np.ones((300, 300))
#: A peer stops repeating once it has had this many seconds.
PATIENCE = 6.0
#: Quicker calls are timed in a loop.
RESOLUTION = 0.02


@dataclass
class Entry:
    """One contestant. `first` is its first call, which the median leaves out."""

    call: object
    first: float = 0.0
    repeats: int = 1
    times: list = field(default_factory=list)
    #: The same, straight after a threaded BLAS call.
    hurried_times: list = field(default_factory=list)
    result: object = None
    failure: str = ""

    def warm_up(self, wait):
        start = time.perf_counter()
        self.result = self.call()
        wait()
        self.first = time.perf_counter() - start
        if self.first < 50 * RESOLUTION:
            self.repeats = max(1, int(RESOLUTION / self.run(wait)))

    def run(self, wait):
        start = time.perf_counter()
        for _ in range(self.repeats):
            self.call()
        wait()
        return (time.perf_counter() - start) / self.repeats

    def run_hurried(self, wait):
        WAKING @ WAKING
        self.hurried_times.append(self.run(wait))

    @property
    def hurried_seconds(self):
        return statistics.median(self.hurried_times or [self.seconds])

    @property
    def seconds(self):
        return statistics.median(self.times or [self.first])


def race(benchmark, ours, peers, *, rounds, pause, wait=lambda: None, hurried=()):
    """Return the entry of `ours`, and those of the peers by name. `wait` drains a GPU's queue.

    Each call is timed after a rest of `pause`. Ours and the peers that `hurried` names are also
    timed back to back with BLAS.
    """
    mine, others = Entry(ours), {name: Entry(call) for name, call in peers.items()}
    mine.warm_up(wait)
    for entry in others.values():
        try:
            entry.warm_up(wait)
        except Exception as error:  # A peer that cannot take the input is a result too.
            entry.failure = f"{type(error).__name__}: {str(error)[:60]}"

    def between_rounds():
        for name, entry in others.items():
            if not entry.failure and entry.first + sum(entry.times) < PATIENCE:
                time.sleep(pause)
                entry.times.append(entry.run(wait))
                if name in hurried:
                    entry.run_hurried(wait)
        if hurried:
            mine.run_hurried(wait)
        time.sleep(pause)

    benchmark.pedantic(
        lambda: mine.times.append(mine.run(wait)), setup=between_rounds, rounds=rounds
    )
    return mine, others


def duration(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size or unit == "µs":
            return f"{seconds / size:.3g} {unit}"
    raise AssertionError


def ratio(theirs, ours):
    return f"{theirs / ours:.2f}x"


def describe_steps(model):
    return " → ".join(
        "{solver} {precision}, {passes}".format(**step) for step in model.steps_ if step["passes"]
    )


def standings(mine, others, error_of):
    """Return the report's columns for a race: times, errors, and the fastest accurate peer."""
    errors = {name: error_of(entry.result) for name, entry in others.items() if not entry.failure}
    accurate = [name for name, error in errors.items() if error <= 1e-4]
    best = min(accurate, key=lambda name: others[name].seconds, default=None)
    details = [
        {"peer": name, "time": entry.failure, "error": ""}
        if entry.failure
        else {"peer": name, "time": duration(entry.seconds), "error": f"{errors[name]:.0e}"}
        for name, entry in others.items()
    ]
    lead = f"{others[best].seconds / mine.seconds:.2f}x {best}" if best else "none is within 1e-4"
    return errors, lead, details
