"""A progress bar that appears only once a call has lasted long enough to want one."""

import sys
from contextlib import suppress
from time import monotonic
from typing import Any

#: Seconds before the bar appears.
DELAY = 2.0


class _Stderr:
    """`sys.stderr`, which may be absent, closed, or a logger that has only `write`.

    No failure to show a bar is worth the job that it reports on.
    """

    def __init__(self) -> None:
        self._stream = sys.stderr

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def isatty(self) -> bool:
        with suppress(Exception):
            return bool(self._stream.isatty())
        return False

    def write(self, text: str) -> None:
        with suppress(Exception):
            self._stream.write(text)

    def flush(self) -> None:
        with suppress(Exception):
            self._stream.flush()


class Progress:
    """One bar for a public call, which starts again at each pass over the data."""

    def __init__(self, setting: bool | str = False) -> None:
        self._setting, self._due = setting, monotonic() + DELAY
        self._bar: Any = None
        self._passes, self._note = 0, ""

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def note(self, note: str) -> None:
        """Show this beside the bars of the passes that follow."""
        self._note = note

    def watched(self) -> bool:
        """Tell whether a bar is wanted: on request, or else on a terminal or in a notebook."""
        if self._setting != "auto":
            return bool(self._setting)
        return "ipykernel" in sys.modules or _Stderr().isatty()

    def report(self, span: slice, total: int | None, axis: int) -> None:
        """Record that this span of rows or columns is done."""
        self._passes += span.start == 0
        if monotonic() < self._due or not self.watched():
            return
        if span.start == 0:
            self.close()
        if self._bar is None:
            from tqdm import tqdm

            self._bar = tqdm(
                desc=f"gpupca pass {self._passes}",
                postfix=self._note,
                total=total,
                initial=span.start,
                unit=" columns" if axis else " rows",
                unit_scale=True,
                leave=False,
                file=_Stderr(),
                dynamic_ncols=True,
            )
        self._bar.update(span.stop - self._bar.n)
