"""The memory left in Linux control groups, by which containers and batch schedulers cap a job."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath


@dataclass(frozen=True)
class _Names:
    """What one version of control groups calls its files and counters."""

    limit: str
    usage: str
    #: The file cache, which counts as used, and which the kernel drops before it kills a process.
    cache: tuple[str, str]


_VERSIONS = {
    "cgroup": _Names(
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
    "cgroup2": _Names("memory.max", "memory.current", ("active_file", "inactive_file")),
}


def headrooms(root: Path = Path("/")) -> list[int]:
    """Return the bytes left in each capped group that holds this process."""
    found = []
    with suppress(OSError, ValueError):  # A sandbox may hide /proc, or imitate only part of it.
        for folder, names in _groups(root):
            with suppress(OSError, ValueError):  # A group with no cap has no file, or says "max".
                found.append(_headroom(folder, names))
    return found


def _groups(root: Path) -> Iterator[tuple[Path, _Names]]:
    """Yield the folder of this process's group, and of each visible group above it."""
    memberships = {}
    for line in _lines(root / "proc/self/cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            memberships["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _lines(root / "proc/self/mountinfo"):
        mount, _, filesystem = line.partition(" - ")
        version, *_, options = filesystem.split()
        if version in memberships and (version == "cgroup2" or "memory" in options.split(",")):
            # A container mounts its own group, whose path is then no part of the folder's.
            top, point = mount.split()[3:5]
            group = memberships[version]
            below = group.relative_to(top) if group.is_relative_to(top) else PurePosixPath()
            for level in (below, *below.parents):
                yield root / point.lstrip("/") / level, _VERSIONS[version]


def _headroom(folder: Path, names: _Names) -> int:
    limit, usage = int((folder / names.limit).read_text()), 0
    counters: dict[str, int] = {}
    with suppress(OSError):
        usage = int((folder / names.usage).read_text())
        counters = {name: int(n) for name, n in map(str.split, _lines(folder / "memory.stat"))}
    # Version 1 also tells the cap of groups above the mount.
    limit = min(limit, counters.get("hierarchical_memory_limit", limit))
    cache = sum(counters.get(name, 0) for name in names.cache)
    return limit - max(usage - cache, 0)


def _lines(file: Path) -> list[str]:
    return file.read_text("utf-8", "surrogateescape").splitlines()
