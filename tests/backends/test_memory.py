"""The caps of containers and batch schedulers, on imitations of Linux's files."""

import psutil
import pytest

from gpupca._arrays import cgroups, memory

V1 = "40 36 0:36 {} /sys/fs/cgroup/memory rw,relatime shared:9 - cgroup cgroup rw,memory\n"
V2 = "46 36 0:42 {} /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n"
OTHER = "37 36 0:33 / /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu\n"


def v1(group, limit, usage, stat="total_active_file 0"):
    names = ("memory.limit_in_bytes", "memory.usage_in_bytes", "memory.stat")
    return {f"memory/{group}/{n}": x for n, x in zip(names, (limit, usage, stat), strict=True)}


def v2(group, limit, usage, stat="file 0"):
    names = ("memory.max", "memory.current", "memory.stat")
    return {f"{group}/{n}": x for n, x in zip(names, (limit, usage, stat), strict=True)}


V1_CACHE = "inactive_file 1\ntotal_active_file 100\ntotal_inactive_file 200"
V2_CACHE = "file 450\nshmem 150\nactive_file 100\ninactive_file 200"
CASES = {
    "v1": ("4:memory:/job\n1:cpu:/\n0::/", V1.format("/"), v1("job", 1000, 900, V1_CACHE), 400),
    "v2": ("0::/job", V2.format("/"), v2("job", 1000, 900, V2_CACHE), 400),
    "v1 parent": ("4:memory:/a/b", V1.format("/"), v1("a", 900, 800) | v1("a/b", 2**63, 5), 100),
    "v2 parent": ("0::/a/b", V2.format("/"), v2("a", 900, 800) | v2("a/b", "max", 5), 100),
    "v1 container": ("4:memory:/docker/x", V1.format("/docker/x"), v1(".", 1000, 300), 700),
    "v2 container": ("0::/", V2.format("/"), v2(".", 1000, 300), 700),
    "below a container": ("0::/pod/a", V2.format("/pod"), v2(".", 900, 1) | v2("a", 50, 1), 49),
    "hidden parent": (
        "4:memory:/a/b",
        V1.format("/a/b"),
        v1(".", 2**63, 300, "hierarchical_memory_limit 1000"),
        700,
    ),
    "no usage": ("0::/", V2.format("/"), {"memory.max": 1000}, 1000),
    "no cap": ("0::/a", V2.format("/"), v2("a", "max", 5), None),
    "unreadable": ("nonsense", V2.format("/"), {}, None),
}


@pytest.mark.parametrize(("groups", "mount", "files", "expected"), CASES.values(), ids=CASES)
def test_the_tightest_group_counts(tmp_path, groups, mount, files, expected):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    files |= {"proc/self/cgroup": groups, "proc/self/mountinfo": OTHER + mount.strip()}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert min(cgroups.headrooms(tmp_path), default=None) == expected


def test_a_system_without_groups(tmp_path):
    assert cgroups.headrooms(tmp_path) == []


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux has control groups")
@pytest.mark.parametrize(("left", "expected"), [(1234, 1234), (-5, 0)])
def test_free_memory_is_within_the_groups(monkeypatch, left, expected):
    monkeypatch.setattr(cgroups, "headrooms", lambda: [2**62, left])
    assert memory.host_memory() == expected
