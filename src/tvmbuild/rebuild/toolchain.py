"""Install a target's locked toolchain, and describe the environment that builds run in."""

import platform
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from tvmbuild import documents, storage
from tvmbuild.errors import ConfigError, UsageError
from tvmbuild.rebuild import conda
from tvmbuild.rebuild.jobs import Machine
from tvmbuild.rebuild.locks import CondaPackages

NATIVE = Path(__file__).parent / "native"

# The architecture's own pointer authentication is very slow to emulate; 128 bits is Neoverse's SVE.
_EMULATED_CPUS = {"aarch64": "max,pauth-impdef=on,sve-default-vector-length=16"}


@dataclass(frozen=True)
class Toolchain:
    machine: Machine
    tools: Path
    python: Path
    """The interpreter that runs on this machine."""
    system: Path
    """The prefix of the target's Python."""

    @property
    def cc(self) -> Path:
        return self.tools / "bin" / f"{_triple(self.machine)}-clang"

    @property
    def cxx(self) -> Path:
        return self.tools / "bin" / f"{_triple(self.machine)}-clang++"

    @property
    def sysroot(self) -> Path:
        return self.tools / _conda_triple(self.machine) / "sysroot"

    @property
    def system_python(self) -> Path:
        return self.system / "bin" / f"python{self.machine.python}"

    @property
    def emulator(self) -> tuple[str, ...]:
        """What goes before the command line of one of the target's programs."""
        if not self.machine.cross:
            return ()
        root = self.system / _conda_triple(self.machine) / "sysroot"
        return (
            str(self.tools / "bin" / f"qemu-execve-{self.machine.target.arch}"),
            *("-cpu", _EMULATED_CPUS.get(self.machine.target.arch, "max")),
            *("-L", str(root), "-E", f"LD_LIBRARY_PATH={root}/lib64:{self.system}/lib"),
        )

    @property
    def compiler_identity(self) -> str:
        """Changes only when the same input could compile differently, unlike the whole lock."""
        compiler = [
            sha256
            for path, sha256 in self.machine.tools.items()
            if conda.split(path)[0].startswith(("clang-", "libclang-cpp", "libllvm"))
        ]
        return documents.digest(compiler, _driver_options(self.machine))


def install(machine: Machine) -> Toolchain:
    """The toolchain in the cache. Once it is there, this needs no network."""
    host = platform.machine()
    subdirs = {path.partition("/")[0] for path in machine.tools} - {"noarch"}
    if subdirs != {conda.SUBDIRS.get(host)}:
        raise UsageError(f"this toolchain runs on {', '.join(subdirs)}, and this machine is {host}")
    home = _packages(machine.interpreter, host)
    system = _packages(machine.system, machine.target.arch) if machine.cross else home
    python = home / "bin" / "python"

    def install_tools(prefix: Path) -> None:
        conda.install(machine.tools, prefix, host)
        if not (shell := prefix / "bin" / "sh").exists():
            shell.symlink_to("bash")
        _add_driver(Toolchain(machine, prefix, python, system))

    nonshared = storage.sha256_of(NATIVE / "nonshared.cc")
    key = documents.digest(
        machine.tools | machine.system, machine.target.policy, _driver_options(machine), nonshared
    )
    return Toolchain(machine, _prefix(key, install_tools), python, system)


def _packages(packages: CondaPackages, arch: str) -> Path:
    return _prefix(documents.digest(packages), lambda prefix: conda.install(packages, prefix, arch))


def _prefix(key: str, fill: Callable[[Path], None]) -> Path:
    # conda packages have their prefix written into them, so a prefix cannot be made elsewhere and
    # renamed. A mark, written last, tells a whole one from one that was interrupted.
    prefix = storage.cache_dir() / "toolchains" / key[:16]
    mark = prefix / ".complete"
    if not mark.exists():
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(prefix.with_suffix(".lock")):
            if not mark.exists():
                shutil.rmtree(prefix, ignore_errors=True)
                fill(prefix)
                mark.touch()
    return prefix


def _triple(machine: Machine) -> str:
    return f"{machine.target.arch}-unknown-linux-gnu"


def _conda_triple(machine: Machine) -> str:
    return f"{machine.target.arch}-conda-linux-gnu"


def _version(machine: Machine, package: str) -> str:
    wanted = f"{package}_{conda.SUBDIRS[machine.target.arch]}"
    for name, version, _ in map(conda.split, machine.tools):
        if name == wanted:
            return version
    raise ConfigError(f"the target {machine.name} needs {wanted} among its `tools`")


def _driver_options(machine: Machine) -> list[str]:
    root, triple, target = "<CFGDIR>/..", _conda_triple(machine), machine.target
    cpu_option = "-march" if target.arch == "x86_64" else "-mcpu"
    gcc, library = _version(machine, "libgcc-devel"), _version(machine, "libstdcxx-devel")
    headers = f"{root}/{triple}/include/c++/{library}"
    return [
        f"--sysroot={root}/{triple}/sysroot",
        f"--gcc-install-dir={root}/lib/gcc/{triple}/{gcc}",
        f"-stdlib++-isystem {headers}",
        f"-stdlib++-isystem {headers}/{triple}",
        "-fuse-ld=lld",
        f"-L{root}/old-runtime",
        *([f"-L{root}/lib/gcc/{triple}/{library}"] if library != gcc else []),
        *([f"{cpu_option}={target.cpu}"] if target.cpu else []),
        *([f"-Wl,-z,max-page-size={size}"] if (size := target.segment_alignment) else []),
        *target.flags,
        *target.link_flags,
    ]


def _add_driver(toolchain: Toolchain) -> None:
    """Called as TRIPLE-clang, clang reads TRIPLE.cfg; so configure scripts get the flags too."""
    from tvmbuild.rebuild.old_runtime import write_old_runtime

    machine = toolchain.machine
    for name in (toolchain.cc, toolchain.cxx):
        name.symlink_to("clang")
    options = "".join(f"{option}\n" for option in _driver_options(machine))
    toolchain.cc.with_name(f"{_triple(machine)}.cfg").write_text(options)
    current = (toolchain.system if machine.cross else toolchain.tools) / "lib"
    write_old_runtime(toolchain.tools / "old-runtime", current, machine.target, toolchain.cxx)
