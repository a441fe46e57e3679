"""Time a whole process, with everything that it waited for."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple

Command = Sequence[str | Path]
TVMBUILD = (sys.executable, "-m", "tvmbuild")


class Sample(NamedTuple):
    wall: float
    cpu: float
    memory: float
    """The peak of the largest process, in MiB."""

    def __str__(self) -> str:
        return f"{self.wall:8.2f} s wall{self.cpu:9.2f} s CPU"


def once(
    command: Command,
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    stdout: IO[bytes] | int = subprocess.DEVNULL,
    statuses: Container[int] = (0,),
) -> Sample:
    with tempfile.TemporaryFile() as errors:
        started = time.perf_counter()
        child = subprocess.Popen(command, stdout=stdout, stderr=errors, env=env, cwd=cwd)
        _, status, usage = os.wait4(child.pid, 0)
        wall = time.perf_counter() - started
        child.returncode = os.waitstatus_to_exitcode(status)
        errors.seek(0)
        said = errors.read().decode(errors="replace")
    # An audit with findings ends with 1, and so does a crash.
    if child.returncode not in statuses or "Traceback" in said:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{said}")
    memory = usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)
    return Sample(wall, usage.ru_utime + usage.ru_stime, memory)


def medians(jobs: Iterable[Callable[[], Sample]], rounds: int) -> list[Sample]:
    """In turns, so that a change in the machine's load falls on all alike."""
    jobs = list(jobs)
    taken = [[job() for job in jobs] for _ in range(rounds)]
    return [
        Sample(*map(statistics.median, zip(*samples, strict=True)))
        for samples in zip(*taken, strict=True)
    ]


def row(name: str, sample: Sample, remark: str = "", *, memory: bool = False) -> None:
    peak = f"{sample.memory:5.0f} MiB" if memory else ""
    print(f"  {name:26}{sample}{peak}  {remark}".rstrip(), flush=True)


def ratio(one: Sample, other: Sample) -> str:
    return f"{one.wall / other.wall:.2f} by wall, {one.cpu / other.cpu:.2f} by CPU"
