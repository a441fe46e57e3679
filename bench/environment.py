"""Time `tvmbuild audit --env` on an environment with torch, triton and tilelang.

python bench/environment.py [DIR] [--rounds N]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from tvmbuild.dists import venvs

# Which build of torch this is depends on the user's index. Point it at the CPU one.
REQUIREMENTS = ("torch==2.13.0", "triton==3.7.1", "tilelang==0.1.16")
BUDGET_SECONDS, BUDGET_MB = 10, 500


class Sample(NamedTuple):
    wall: float
    cpu: float
    peak_mb: float
    packages: int
    binaries: int


def measure(environment: Path) -> Sample:
    command = [sys.executable, "-m", "tvmbuild", "audit", "--format=json", f"--env={environment}"]
    with tempfile.TemporaryFile() as report:
        start = time.perf_counter()
        child = subprocess.Popen(command, stdout=report)
        _, status, usage = os.wait4(child.pid, 0)
        wall = time.perf_counter() - start
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode not in (0, 1):
            raise SystemExit(f"the audit could not be done (exit status {child.returncode})")
        report.seek(0)
        binaries = [artifact["binaries"] for artifact in json.load(report)["artifacts"]]
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return Sample(wall, usage.ru_utime + usage.ru_stime, peak, len(binaries), sum(binaries))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("environment", nargs="?", type=Path, help="default: a temporary one")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        environment = args.environment or Path(scratch)
        if args.environment is None:
            venvs.install(venvs.create(environment, sys.executable), REQUIREMENTS)
        samples = [measure(environment) for _ in range(max(args.rounds, 1))]
    median = Sample(*map(statistics.median_low, zip(*samples, strict=True)))
    print(f"{median.packages} packages, {median.binaries} binaries; median of {len(samples)}")
    print(f"wall {median.wall:.1f} s, CPU {median.cpu:.1f} s, peak {median.peak_mb:.0f} MB")
    # On a busy machine wall time measures the other jobs.
    is_within = median.cpu < BUDGET_SECONDS and median.peak_mb < BUDGET_MB
    print(f"{'within' if is_within else 'over'} {BUDGET_SECONDS} s of CPU and {BUDGET_MB} MB")
    return 0 if is_within else 1


if __name__ == "__main__":
    sys.exit(main())
