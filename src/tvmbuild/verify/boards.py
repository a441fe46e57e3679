"""Where a target's programs run: on this machine, emulated or not, or on a board over SSH."""

import os
import shlex
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Protocol

from tvmbuild import processes
from tvmbuild.errors import UsageError
from tvmbuild.platforms.targets import Target

_SIGNALLED = 128  # a shell reports a signal as this plus its number


class Board(Protocol):
    @property
    def label(self) -> str: ...

    @property
    def python(self) -> str: ...

    def put(self, folder: Path) -> str:
        """Make a folder available there, and return its path. Neighbours stay neighbours."""

    def command(self, program: Sequence[str], env: Mapping[str, str]) -> list[str]:
        """Return the command line that runs a program there."""

    def server(self, program: Sequence[str], port: int, forwarded: int) -> tuple[list[str], int]:
        """Return the command of a server on its loopback `port`, and the local port to reach it."""

    def run(
        self, program: Sequence[str], env: Mapping[str, str], timeout: float
    ) -> processes.Exit: ...


@dataclass(frozen=True)
class LocalBoard:
    python: str
    emulator: tuple[str, ...]
    home: Path

    @property
    def label(self) -> str:
        return "under QEMU" if self.emulator else "on this machine"

    def put(self, folder: Path) -> str:
        return str(folder)

    def command(self, program: Sequence[str], env: Mapping[str, str]) -> list[str]:
        return [*_with(env, str(self.home)), *self.emulator, *program]

    def server(self, program: Sequence[str], port: int, forwarded: int) -> tuple[list[str], int]:
        return self.command(program, {}), port

    def run(self, program: Sequence[str], env: Mapping[str, str], timeout: float) -> processes.Exit:
        path = {"PATH": os.environ.get("PATH", os.defpath)}
        return processes.run(self.command(program, env), env=path, cwd=self.home, timeout=timeout)


@dataclass(frozen=True)
class Remote:
    host: str
    python: str
    home: str

    @property
    def label(self) -> str:
        return f"on {self.host}"

    def put(self, folder: Path) -> str:
        with tempfile.TemporaryFile() as stream:
            with tarfile.open(fileobj=stream, mode="w") as tar:
                tar.add(folder, folder.name)
            stream.seek(0)
            _call(self.host, shlex.join(["tar", "-x", "-m", "-C", self.home]), stream)
        return f"{self.home}/{folder.name}"

    def command(self, program: Sequence[str], env: Mapping[str, str], *options: str) -> list[str]:
        # JetPack does not put nvcc on the PATH of a command that comes over SSH.
        line = f'PATH="$PATH:/usr/local/cuda/bin" {shlex.join([*_with(env, self.home), *program])}'
        script = f"cd {shlex.quote(self.home)} && {line}; exit $?"
        # With a terminal, the program is hung up on when the connection ends.
        return [*_ssh(), "-tt", *options, "--", self.host, shlex.join(["sh", "-c", script])]

    def server(self, program: Sequence[str], port: int, forwarded: int) -> tuple[list[str], int]:
        tunnel = ("-o", "ExitOnForwardFailure=yes", "-L", f"127.0.0.1:{forwarded}:127.0.0.1:{port}")
        return self.command(program, {}, *tunnel), forwarded

    def run(self, program: Sequence[str], env: Mapping[str, str], timeout: float) -> processes.Exit:
        done = processes.run(self.command(program, env), env=os.environ, timeout=timeout)
        if _SIGNALLED < done.status < _SIGNALLED + 32:
            return replace(done, status=_SIGNALLED - done.status)
        return done


@contextmanager
def over_ssh(host: str, target: Target, python: str) -> Iterator[Remote]:
    """Yield a board with a scratch folder, which is removed afterwards."""
    arch = _call(host, "uname -m")
    if arch != target.arch:
        raise UsageError(f"{host} is {arch}, and the target is {target.arch}")
    interpreter = _call(host, f"command -v python{python} || echo")
    if not interpreter:
        raise UsageError(f"{host} has no python{python}, which the wheels are built for")
    home = _call(host, "mktemp -d -t tvmbuild.XXXXXXXX")
    try:
        yield Remote(host, interpreter, home)
    finally:
        with suppress(UsageError):  # a lost connection has already failed a scenario
            _call(host, shlex.join(["rm", "-rf", home]))


def _with(env: Mapping[str, str], home: str) -> list[str]:
    settings = {"HOME": home, "TMPDIR": home, **env}
    return ["env", *(f"{name}={value}" for name, value in settings.items())]


def _ssh() -> list[str]:
    chosen = shlex.split(os.environ.get("TVMBUILD_SSH") or "ssh")
    return [*chosen, "-o", "BatchMode=yes", "-o", "ConnectTimeout=20", "-o", "LogLevel=ERROR"]


def _call(host: str, script: str, stdin: IO[bytes] | int = subprocess.DEVNULL) -> str:
    """Run a script there, and return its last line: a login script may have printed others."""
    command = [*_ssh(), "--", host, shlex.join(["sh", "-c", script])]
    try:
        done = subprocess.run(command, stdin=stdin, capture_output=True, errors="replace")
    except FileNotFoundError:
        raise UsageError(f"--ssh needs {command[0]}, which is not on PATH") from None
    if done.returncode:
        raise UsageError(
            f"cannot run `{script}` on {host}: {done.stderr.strip()}",
            f"check that `ssh {host}` logs in without asking for anything",
        )
    return done.stdout.removesuffix("\n").rpartition("\n")[2]
