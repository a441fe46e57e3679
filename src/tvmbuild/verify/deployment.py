"""The scenarios in which this machine compiles a model, and the target runs it."""

import json
import os
import re
import socket
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from tvmbuild import processes
from tvmbuild.audit import Request, audit
from tvmbuild.dists import unpacking
from tvmbuild.dists.index import venvs
from tvmbuild.dists.wheel import provenance_files
from tvmbuild.errors import InputError, UsageError
from tvmbuild.platforms.targets import Target
from tvmbuild.running import children
from tvmbuild.running.children import Outcome
from tvmbuild.verify import selection, wheel_sets
from tvmbuild.verify.boards import Board
from tvmbuild.verify.selection import PROGRAMS, Scenario

_PIN = re.compile(r"\w[\w.-]*==[\w.!]+")


@dataclass(frozen=True)
class Tools:
    """The parts of a target's locked toolchain that verify uses."""

    target: Target
    python_version: str
    python: Path
    emulator: tuple[str, ...]
    cc: Path
    cxx: Path
    host_python: Path
    """The same version of Python, for this machine."""

    @property
    def platform(self) -> str:
        # Dependencies may need a newer glibc than the wheels do. The default is the emulator's.
        glibc = self.target.glibc or "2.39"
        return f"{self.target.arch}-manylinux_{glibc.replace('.', '_')}"


class Host:
    """This machine's TVM, which compiles the models and is the RPC client."""

    def __init__(
        self,
        wheels: Sequence[Path],
        published: Sequence[str],
        python: str,
        scratch: Path,
        announce: Callable[[str], None],
    ) -> None:
        """Take TVM from the `published` requirements, or from `wheels` if there are none."""
        self._wheels, self._published, self._python = wheels, published, python
        self.scratch, self._announce = scratch, announce

    def _own_wheels(self) -> list[Path]:
        found = wheel_sets.collect([path for path in self._wheels if path.exists()])
        if not any("tvm" in wheel.modules for wheel in found):
            raise UsageError(
                f"there is no TVM for this machine in {', '.join(map(str, self._wheels))}, "
                "and one must compile the models",
                "run `tvmbuild build tvm`, or name its folder with --host-wheels",
            )
        return [wheel.path for wheel in found if wheel.modules & {"tvm", "tvm_ffi"}]

    @cached_property
    def _interpreter(self) -> Path:
        wanted = self._published or self._own_wheels()
        self._announce("install this machine's TVM")
        interpreter = venvs.create(self.scratch / "host", self._python)
        venvs.install(interpreter, [*wanted, *selection.on_target().kernel_compiler])
        return interpreter

    def run(self, name: str, label: str, step: str, timeout: float, **settings: object) -> Outcome:
        scenario = Scenario(name, arguments=(f"{step}={json.dumps(settings)}",))
        return scenario.run(self._interpreter, label, timeout)


def find_archive(paths: Sequence[Path]) -> Path | None:
    """Return the deploy archive that is among the paths, or else in their folders."""
    folders = {(path if path.is_dir() else path.parent).resolve() for path in paths}
    found = [path for path in paths if path.match(wheel_sets.ARCHIVES)]
    found = found or sorted(path for folder in folders for path in folder.glob(wheel_sets.ARCHIVES))
    # A stack's archive has the version of its wheel, and one from --deploy-for may lie beside it.
    versions = [wheel.name.split("-")[1] for f in folders for wheel in f.glob("tvm-*.whl")]
    found = [path for path in found if any(f"-{v}-" in path.name for v in versions)] or found
    if found[1:]:
        names = " and ".join(path.name for path in found)
        raise InputError(f"{names} cannot both be verified", "name one deploy archive")
    return next(iter(found), None)


def published_client(archive: Path | None) -> list[str]:
    """Return pins of the releases that the archive was taken from; none if it was compiled."""
    record = archive and provenance_files.of_deploy_archive(archive)
    pins = record.build.get("client", []) if record else []
    if not (isinstance(pins, list) and all(_PIN.fullmatch(str(pin)) for pin in pins)):
        raise InputError(f"the provenance record of {archive} has a `client` that is not valid")
    return pins


class Deployment:
    def __init__(
        self, archive: Path | None, tools: Tools, board: Board, host: Host, timeout: float
    ) -> None:
        self._tools, self._board, self._host, self._timeout = tools, board, host, timeout
        self._archive = archive
        self._llvm = {"kind": "llvm", "mtriple": f"{tools.target.arch}-linux-gnu"}
        self._llvm |= {"mcpu": tools.target.cpu} if tools.target.cpu else {}

    def checks(self) -> dict[str, Callable[[], Outcome]]:
        checks: dict[str, Callable[[str], Outcome]] = {
            "rpc-network": self._rpc,
            "model-in-c": partial(self._program, "static"),
            "model-in-c-shared": partial(self._program, "shared"),
            "model-in-c-naive": self._naive,
        }
        if not self._archive:
            checks = dict.fromkeys(checks, self._skip)
        if self._tools.target.gpu:
            checks["cuda-compile"] = self._cuda
        return {name: partial(check, name) for name, check in checks.items()}

    def _skip(self, name: str) -> Outcome:
        return Outcome(name, self._board.label, "skipped", 0, "there is no deploy archive")

    @cached_property
    def _unpacked(self) -> Path:
        assert self._archive
        unpacking.unpack(self._archive, self._host.scratch / "deploy")
        servers = list(self._host.scratch.glob("deploy/*/bin/tvm_rpc"))
        if len(servers) != 1:
            raise InputError(f"{self._archive.name} has no bin/tvm_rpc")
        return servers[0].parent.parent

    @cached_property
    def _installed(self) -> str:
        return f"{self._board.put(self._unpacked.parent)}/{self._unpacked.name}"

    def _rpc(self, name: str) -> Outcome:
        with socket.socket() as first, socket.socket() as second:
            first.bind(("127.0.0.1", 0))
            second.bind(("127.0.0.1", 0))
            port, forwarded = first.getsockname()[1], second.getsockname()[1]
        # The archive may hold a tvm_rpc that would let anyone on the network run code.
        options = ["--host=127.0.0.1", f"--port={port}", f"--port-end={port + 1}"]
        program = [f"{self._installed}/bin/tvm_rpc", "server", *options]
        server, reach = self._board.server(program, port, forwarded)
        # The client starts the server, so that it ends with the scenario; ssh needs the user's own.
        login = {k: v for k, v in os.environ.items() if k in ("HOME", "PATH", "SSH_AUTH_SOCK")}
        settings = {"server": server, "login": login, "port": reach, "cxx": str(self._tools.cxx)}
        return self._on_host(name, "model.rpc_network", target=self._llvm, **settings)

    def _on_host(self, name: str, step: str, **settings: object) -> Outcome:
        return self._host.run(name, self._board.label, step, self._timeout, **settings)

    @cached_property
    def _programs(self) -> str | Outcome:
        """The folder of the C programs on the board, or the outcome of their failed build."""
        folder = self._host.scratch / "programs"
        folder.mkdir()
        made = self._on_host("", "model.object_file", target=self._llvm, folder=str(folder))
        if made.status != "passed":
            return made
        defines = {
            "CMAKE_SYSTEM_NAME": "Linux",
            "CMAKE_SYSTEM_PROCESSOR": self._tools.target.arch,
            "CMAKE_C_COMPILER": self._tools.cc,
            "CMAKE_PREFIX_PATH": self._unpacked,
        }
        configure = ["-GNinja", "-S", str(PROGRAMS / "model"), "-B", "."]
        configure += [f"-D{name}={value}" for name, value in defines.items()]
        env = {"PATH": str(self._tools.cc.parent)}
        for arguments in (configure, ["--build", "."]):
            command = [str(self._tools.cc.with_name("cmake")), *arguments]
            cmake = partial(processes.run, command, env=env, cwd=folder, timeout=self._timeout)
            if (made := children.timed("", self._board.label, cmake)).status != "passed":
                return made
        return self._board.put(folder)

    def _program(self, program: str, name: str) -> Outcome:
        started, folder = time.monotonic(), self._programs
        if isinstance(folder, Outcome):
            return replace(folder, scenario=name, reason=f"cannot build it: {folder.reason}")
        command = [f"{folder}/{program}", f"{folder}/arrays.bin"]
        env = {**children.SETTINGS, "LD_LIBRARY_PATH": f"{self._installed}/lib"}
        outcome = children.timed(
            name, self._board.label, lambda: self._board.run(command, env, self._timeout)
        )
        return replace(outcome, seconds=time.monotonic() - started)

    def _naive(self, name: str) -> Outcome:
        """Run the negative control: linked without the package's help, the program must crash."""
        outcome = self._program("naive", name)
        if isinstance(self._programs, Outcome):
            return outcome
        if outcome.signal != "SIGSEGV":
            return replace(outcome, status="failed", reason="the control did not crash")
        flagged = {
            program: "unbound-context" in self._rules(self._host.scratch / "programs" / program)
            for program in ("naive", "static")
        }
        if flagged != {"naive": True, "static": False}:
            return replace(outcome, reason="the audit cannot tell the control from the sound one")
        reason = "the control crashes, and the audit flags it"
        return replace(outcome, status="passed", reason=reason, last_lines=())

    def _cuda(self, name: str) -> Outcome:
        cubin = self._host.scratch / "kernel.cubin"
        settings = {"gpu": self._tools.target.gpu, "cubin": str(cubin)}
        outcome = self._host.run(name, "on this machine", "model.cubin", self._timeout, **settings)
        if outcome.status == "passed" and (rules := self._rules(cubin)):
            return replace(outcome, status="failed", reason=f"the audit finds {', '.join(rules)}")
        return outcome

    def _rules(self, binary: Path) -> list[str]:
        result = audit(Request([binary], target=self._tools.target))
        unread = [failure.message for failure in result.failures]
        return [*unread, *(finding.rule for finding in result.findings)]
