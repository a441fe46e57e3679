"""Measure each figure of `tvmbuild audit` beside its peer, and print the ratios.

python bench/audit.py [--parts PART...] [--rounds N]

Everything is timed as a whole process, from `wait4`, on two cores. `auditwheel show` runs once,
since it takes a minute on triton; the rest run in turns, and the median counts.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tvmbuild.dists.index import fetch

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.wheels import make_wheel

_LINUX = "manylinux_2_27_x86_64.manylinux_2_28_x86_64.whl"
WHEELS = {
    "apache-tvm": (f"apache_tvm-0.27.0.post1-py3-none-{_LINUX}", 2),
    "tilelang": (f"tilelang-0.1.16-cp39-abi3-{_LINUX}", 8),
    "triton": (f"triton-3.7.1-cp311-cp311-{_LINUX}", 25),
}
"""Each with how many times faster than `auditwheel show` its audit should be."""
PARTS = (*WHEELS, "repeat", "parallel", "scaling", "startup")

TVMBUILD = (sys.executable, "-m", "tvmbuild")
CACHED = (*TVMBUILD, "audit")
AUDIT = (*CACHED, "--no-cache")
HASH = "import hashlib, sys; hashlib.file_digest(open(sys.argv[1], 'rb'), 'sha256')"

Command = Sequence[str | Path]


class Sample(NamedTuple):
    wall: float
    cpu: float
    memory: float

    def __str__(self) -> str:
        return f"{self.wall:7.2f} s wall{self.cpu:7.2f} s CPU"


class Bench:
    def __init__(self, scratch: Path, rounds: int) -> None:
        self.scratch, self.rounds = scratch, rounds
        # Bytecode is compiled once, as an install does it, for the peers too.
        self.env = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
        self.env["PYTHONPYCACHEPREFIX"] = str(scratch / "bytecode")
        self.env["TVMBUILD_CACHE_DIR"] = str(scratch / "cache")
        self.empty = self.wheel("empty", {"libempty.so": self.library(1)})
        self.once([*CACHED, self.empty])
        self.once([sys.executable, "-m", "auditwheel", "show", self.empty])

    def once(self, command: Command) -> Sample:
        with tempfile.TemporaryFile() as errors:
            started = time.perf_counter()
            child = subprocess.Popen(
                command, stdout=subprocess.DEVNULL, stderr=errors, env=self.env
            )
            _, status, usage = os.wait4(child.pid, 0)
            wall = time.perf_counter() - started
            child.returncode = os.waitstatus_to_exitcode(status)
            errors.seek(0)
            said = errors.read().decode(errors="replace")
        # An audit with findings ends with 1, and so does a crash.
        if child.returncode not in (0, int("tvmbuild" in command)) or "Traceback" in said:
            raise SystemExit(f"{' '.join(map(str, command))} failed:\n{said}")
        memory = usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)
        return Sample(wall, usage.ru_utime + usage.ru_stime, memory)

    def medians(self, *commands: Command) -> list[Sample]:
        # In turns, so that a change in the machine's load falls on all alike.
        rounds = [[self.once(command) for command in commands] for _ in range(self.rounds)]
        return [
            Sample(*map(statistics.median, zip(*samples, strict=True)))
            for samples in zip(*rounds, strict=True)
        ]

    def library(self, symbols: int) -> Path:
        """It exports this many functions of LLVM's, so that every one is evidence."""
        source, library = self.scratch / f"{symbols}.s", self.scratch / f"lib{symbols}.so"
        with source.open("w") as file:
            for name in (f"_ZN4llvm9f{number:08}Ev" for number in range(symbols)):
                file.write(f".globl {name}\n.type {name}, %function\n{name}: ret\n")
        subprocess.run(["cc", "-shared", "-nostdlib", source, "-o", library], check=True)
        return library

    def wheel(self, folder: str, members: dict[str, Path | str], name: str = "demo") -> Path:
        placed = {f"{name}/{member}": content for member, content in members.items()}
        return make_wheel(self.scratch / folder, placed, name=name)


def row(name: str, sample: Sample, remark: str = "", *, memory: bool = True) -> None:
    peak = f"{sample.memory:5.0f} MiB" if memory else ""
    print(f"  {name:26}{sample}{peak}  {remark}".rstrip(), flush=True)


def ratio(one: Sample, other: Sample) -> str:
    return f"{one.wall / other.wall:.1f} by wall, {one.cpu / other.cpu:.1f} by CPU"


def published(project: str) -> Path:
    return fetch(project, WHEELS[project][0])


def against_auditwheel(bench: Bench, project: str) -> None:
    wheel = published(project)
    print(f"{wheel.name}, {wheel.stat().st_size / 1e6:.0f} MB")
    peer = bench.once([sys.executable, "-m", "auditwheel", "show", wheel])
    (ours,) = bench.medians([*AUDIT, wheel])
    row("auditwheel show", peer)
    targets = f"targets: {WHEELS[project][1]} by wall, under 300 MiB"
    row("tvmbuild audit --no-cache", ours, f"times faster: {ratio(peer, ours)} ({targets})")


def repeat(bench: Bench) -> None:
    print("A repeat audit, from the facts cache")
    for project in WHEELS:
        wheel = published(project)
        bench.once([*CACHED, wheel])
        hashing, ours = bench.medians([sys.executable, "-c", HASH, wheel], [*CACHED, wheel])
        row(f"hashing {project}", hashing, memory=False)
        row(f"auditing {project}", ours, f"times as long: {ratio(ours, hashing)}")
    row("auditing an empty wheel", *bench.medians([*CACHED, bench.empty]))


def parallel(bench: Bench) -> None:
    print("The three wheels")
    wheels = [published(project) for project in WHEELS]
    together, *alone = bench.medians([*AUDIT, *wheels], *([*AUDIT, wheel] for wheel in wheels))
    walls, cpus, memories = zip(*alone, strict=True)
    apart = Sample(sum(walls), sum(cpus), max(memories))
    row("in three runs", apart)
    row("in one run", together, f"times faster: {ratio(apart, together)}")


def scaling(bench: Bench) -> None:
    print("Ten times the input, less the time of an empty wheel (target: about 10 times as long)")
    faulty: dict[str, Path | str] = {"libx.so": bench.library(200), "liby.so": "not a library"}

    def symbols(count: int) -> Path:
        return bench.wheel(f"symbols{count}", {"libx.so": bench.library(count)})

    def members(count: int) -> Path:
        return bench.wheel(f"members{count}", {f"m{i}.py": f"x = {i}\n" for i in range(count)})

    def wheels(count: int) -> Path:
        for number in range(count):
            last = bench.wheel(f"wheels{count}", faulty, name=f"demo{number}")
        return last.parent

    for make, count in ((wheels, 100), (members, 5_000), (symbols, 40_000)):
        targets = bench.empty, make(count), make(10 * count)
        base, one, ten = bench.medians(*([*AUDIT, target] for target in targets))
        net = [Sample(s.wall - base.wall, s.cpu - base.cpu, s.memory) for s in (one, ten)]
        row(f"{count:,} {make.__name__}", net[0], memory=False)
        growth = f"times as long: {ratio(net[1], net[0])}"
        row(f"{10 * count:,} {make.__name__}", net[1], growth, memory=False)


def startup(bench: Bench) -> None:
    print("Start-up")
    commands = [sys.executable, "-c", "import argparse, json, zipfile"], [*TVMBUILD, "--help"]
    for command in commands:
        bench.once(command)
    peer, ours = bench.medians(*commands)
    row("argparse, json, zipfile", peer, memory=False)
    row(
        "tvmbuild --help",
        ours,
        f"times as long: {ratio(ours, peer)} (target: under 3)",
        memory=False,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Time audits beside their peers.")
    parser.add_argument(
        "--parts", nargs="+", choices=PARTS, default=PARTS, metavar="PART", help=", ".join(PARTS)
    )
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 20), metavar="N")
    args = parser.parse_args()
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    print(f"median of {args.rounds}; load average {os.getloadavg()[0]:.1f} at the start")
    others = {part.__name__: part for part in (repeat, parallel, scaling, startup)}
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch), args.rounds)
        # In this order, because a child's peak memory is never below what this process holds.
        for part in (part for part in PARTS if part in args.parts):
            if part in WHEELS:
                against_auditwheel(bench, part)
            else:
                others[part](bench)


if __name__ == "__main__":
    main()
