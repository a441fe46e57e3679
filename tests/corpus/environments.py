"""Install a case, and run statements in it. Both are kept, so that only the audit is repeated."""

import hashlib
import json
import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import msgspec
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from tvmbuild import processes, storage
from tvmbuild.running import children

VARIABLE = "TVMBUILD_CORPUS"
"""Names the folder that keeps an environment for each case, and the results of the runs."""

_PROBE = Path(__file__).with_name("probe.py")
# Some packages send telemetry as soon as they are imported.
WITHOUT_NETWORK = ["unshare", "--map-root-user", "--net"]
_MADE_GLOBAL = re.compile(rb"add (\S+) \[0\] to global scope")


class Unavailable(Exception):
    """The case's Python, one of its wheels, or a network namespace cannot be had here."""


class Step(msgspec.Struct):
    """The process after one import, or after the whole statement. Paths are from site-packages."""

    source: str
    modules: set[str]
    loaded: set[str]
    made_global: set[str]


class Run(msgspec.Struct):
    status: int
    timed_out: bool
    output: str
    """The last lines, and then the signal if there was one."""
    steps: list[Step]
    """Those that were completed."""


def root():
    return Path(os.environ.get(VARIABLE) or storage.cache_dir() / "corpus")


@dataclass(frozen=True)
class Environment:
    folder: Path

    @property
    def python(self):
        return self.folder / "bin/python"

    @property
    def site(self):
        return next(self.folder.glob("lib/python*/site-packages"))

    @property
    def pins(self):
        found = (path.stem.split("-") for path in self.site.glob("*.dist-info"))
        return sorted(f"{canonicalize_name(name)}=={version}" for name, version in found)

    def run(self, statement):
        """Return what the statement does, from the record of an earlier run if there is one."""
        key = json.dumps([str(self.site), self.pins, statement, _PROBE.read_text()])
        record = root() / ".runs" / f"{hashlib.sha256(key.encode()).hexdigest()}.json"
        if record.exists():
            return msgspec.json.decode(record.read_bytes(), type=Run)
        run = self._watch(statement)
        if run.output.startswith("unshare:"):
            raise Unavailable(run.output.strip())
        if not run.timed_out:
            record.parent.mkdir(exist_ok=True)
            partial = record.with_suffix(f".{os.getpid()}")
            partial.write_bytes(msgspec.json.encode(run))
            partial.replace(record)
        return run

    def _watch(self, statement):
        bytecode = root() / ".bytecode"  # kept apart, so that a run leaves the environment as it is
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            (home := Path(scratch, "home")).mkdir()
            (snapshots := Path(scratch, "snapshots")).touch()
            variables = children.environment_of(self.python, home) | {
                "LD_DEBUG": "scopes",
                "LD_DEBUG_OUTPUT": str(Path(scratch, "loader")),
                "PYTHONPYCACHEPREFIX": str(bytecode),
            }
            python = [self.python, "-I", "-X", f"pycache_prefix={bytecode}"]
            command = [*WITHOUT_NETWORK, *python, _PROBE, statement, snapshots]
            done = processes.run(command, env=variables, cwd=home, timeout=children.TIMEOUT)
            steps = [self._step(json.loads(line)) for line in snapshots.read_text().splitlines()]
        return Run(done.status, done.timed_out, "\n".join([*done.tail, done.signal or ""]), steps)

    def _step(self, snapshot):
        with Path(snapshot["log"]).open("rb") as log:
            made_global = map(os.fsdecode, _MADE_GLOBAL.findall(log.read(snapshot["log_size"])))
        inside = f"{self.site}/"

        def members(paths):
            normal = map(os.path.normpath, paths)
            return {path.removeprefix(inside) for path in normal if path.startswith(inside)}

        loaded = members(snapshot["mapped"])
        made_global = members(map(os.path.realpath, made_global)) & loaded
        return Step(snapshot["source"], set(snapshot["modules"]), loaded, made_global)


def environment_of(case):
    """Return the case's environment, which is installed unless it is there with just those pins."""
    environment = Environment((root() / case.name).resolve())
    if not (environment.python.exists() and environment.pins == sorted(case.pins)):
        if (root() / case.name).is_symlink():  # it belongs to someone else
            raise Unavailable(f"{environment.folder} is linked here, and has other packages")
        install(case, environment)
    return environment


def install(case, environment):
    # uv does not read pip's settings, and a CPU build of torch may be found only through them.
    links = [f"--find-links={link}" for link in os.environ.get("PIP_FIND_LINKS", "").split()]
    install = ["pip", "install", "--python", environment.python, "--no-deps", "--no-build", *links]
    commands = [
        ["venv", "--clear", "--no-python-downloads", "--python", case.python, environment.folder],
        [*install, *(pin for pin in case.pins if pin != case.last)],
    ]
    if case.last:
        commands.append([*install, case.last])
    for command in commands:
        done = subprocess.run(
            [find_uv_bin(), "-q", *command], capture_output=True, text=True, check=False
        )
        if done.returncode:
            raise Unavailable(" ".join(done.stderr.split()))
