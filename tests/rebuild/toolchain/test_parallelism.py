import os

import pytest

from tvmbuild.rebuild.toolchain.parallelism import job_count

GIB = 1 << 30


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/a/b", {}, 16),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/b/memory.max": "max"}, 16),
        ("0::/a/b", {"a/cpu.max": "250000 100000"}, 3),
        ("0::/", {"memory.max": 9 * GIB}, 4),
        ("0::/", {"memory.max": GIB}, 1),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": 200000, "cpu/cpu.cfs_period_us": 100000}, 2),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 16),
        ("4:memory:/", {"memory/memory.limit_in_bytes": 10 * GIB}, 5),
    ],
)
def test_the_tightest_limit_decides(tmp_path, monkeypatch, membership, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    contents = {f"sys/fs/cgroup/{name}": value for name, value in files.items()}
    contents |= {"proc/self/cgroup": membership, "proc/meminfo": f"MemAvailable: {32 << 20} kB"}
    for name, value in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{value}\n")

    assert job_count(tmp_path) == expected
