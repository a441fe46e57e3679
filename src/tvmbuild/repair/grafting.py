"""Bundle missing libraries and correct the platform tag, through auditwheel or delocate."""

import importlib.metadata
import os
import posixpath
import re
import shutil
import sys
import sysconfig
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from tvmbuild import processes
from tvmbuild.audit.rules import missing_library
from tvmbuild.audit.subjects import Subject
from tvmbuild.cache.details import purely
from tvmbuild.dists.distribution import Distribution
from tvmbuild.platforms import manylinux, system_libraries
from tvmbuild.repair import apple_tools
from tvmbuild.repair.naming import WheelName
from tvmbuild.repair.outcomes import RefusalError

_SKIP_HINT = "For the other repairs alone, pass --skip graft"
_NOT_FOUND = re.compile(r'library "(.+)" could not be located')


def graft(
    subject: Subject,
    name: WheelName,
    library_path: Sequence[Path],
    scratch: Path,
    toolchain: Callable[[], Path] | None,
) -> tuple[Path, str] | None:
    """Return the grafted wheel and the tool that made it, or None if no graft is needed."""
    wanted, external = purely(lambda: missing_library.to_bundle(subject))
    if not wanted and not any(_exceeds_policy(subject.distribution, tag) for tag in name.platforms):
        return None
    # Both tools read the tags from the file's name.
    source, output = scratch / name.filename, scratch / "grafted"
    source.symlink_to(subject.distribution.path.absolute())
    folders = [str(folder.absolute()) for folder in library_path]
    env = {key: value for key, value in os.environ.items() if key != "AUDITWHEEL_PLAT"}
    # The pinned patchelf is installed beside tvmbuild, whose environment need not be activated.
    env["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), env.get("PATH", os.defpath)])
    env["TMPDIR"] = str(scratch)
    if any(platform.startswith("macosx") for platform in name.platforms):
        tool, arguments = "delocate", _delocate(external)
        if sys.platform != "darwin":
            if not apple_tools.install(scratch / "apple", toolchain):
                raise RefusalError(
                    f"cannot bundle {', '.join(sorted(wanted))}: llvm-otool, llvm-lipo and "
                    "llvm-install-name-tool are not on PATH",
                    f"install LLVM, or run the same command on macOS. {_SKIP_HINT}",
                )
            env["PATH"] = _prepended([str(scratch / "apple")], env["PATH"])
        env["DYLD_LIBRARY_PATH"] = _prepended(folders, env.get("DYLD_LIBRARY_PATH"))
    else:
        tool, arguments = "auditwheel", _auditwheel(external, env["PATH"])
        # Unlike --ldpaths this adds to the machine's folders. auditwheel passes over the libraries
        # in them that are for another architecture than the wheel.
        variable = "AUDITWHEEL_LD_LIBRARY_PATH"
        env[variable] = _prepended(folders, env.get(variable))
    done = processes.run(
        [sys.executable, "-m", *arguments, "-w", output, source], env=env, cwd=scratch
    )
    results = list(output.glob("*.whl"))
    if done.status or len(results) != 1:
        raise _failure(tool, subject.distribution.artifact, done)
    if tool == "delocate":
        with zipfile.ZipFile(results[0]) as archive:
            files = {posixpath.basename(member) for member in archive.namelist()}
        if absent := [library for library in wanted if posixpath.basename(library) not in files]:
            raise _not_found(subject.distribution.artifact, min(absent))
    return results[0], f"{tool} {importlib.metadata.version(tool)}"


def retagged(name: WheelName, grafted: Distribution) -> WheelName:
    """Return `name` with the old tags that the grafted wheel still meets, or else the tool's.

    auditwheel adds the oldest tag that the binaries allow, which is more than the wheel's authors
    promised, and leaves in place the tags that the binaries rule out.
    """
    assert grafted.metadata
    offered = WheelName.of(grafted.path, grafted.metadata).tags
    true = frozenset(tag for tag in offered if not _exceeds_policy(grafted, tag.platform))
    return replace(name, tags=(true & name.tags) or true or offered)


def _auditwheel(external: set[str], path: str) -> list[str]:
    if sys.platform != "linux":
        raise RefusalError("a Linux wheel can be grafted only on Linux", _SKIP_HINT)
    if not shutil.which("patchelf", path=path):
        raise RefusalError(
            "grafting needs patchelf, which is not installed",
            f"reinstall tvmbuild with its dependencies. {_SKIP_HINT}",
        )
    # The patterns also exclude libraries that the grafted libraries themselves need.
    patterns = {_any_case(pattern) for pattern in system_libraries.never_bundled()}
    excluded = sorted({re.sub(r"[*?[]", r"[\g<0>]", name) for name in external} | patterns)
    # Only `auto` works for a foreign architecture. The output is zipped again, so store it.
    options = ["--plat", "auto", "--zip-compression-level", "0"]
    return ["auditwheel", "repair", *options, *(f"--exclude={name}" for name in excluded)]


def _delocate(external: set[str]) -> list[str]:
    excluded = sorted({name.rpartition("/")[2] for name in external} | {"libtvm_ffi"})
    # Excluded libraries need not be on this machine. The final audit finds any others missing.
    options = ["--ignore-missing-dependencies", *(f"--exclude={name}" for name in excluded)]
    return ["delocate.cmd.delocate_wheel", *options]


def _any_case(pattern: str) -> str:
    def either(match: re.Match[str]) -> str:
        return match[0] if len(match[0]) > 1 else f"[{match[0]}{match[0].upper()}]"

    return re.sub(r"\[.*?\]|[a-z]", either, pattern)


def _prepended(folders: list[str], inherited: str | None) -> str:
    return os.pathsep.join(filter(None, [*folders, inherited]))


def _exceeds_policy(wheel: Distribution, platform: str) -> bool:
    return manylinux.outgrown(platform, (native.binary for native in wheel.loadable()))


def _failure(tool: str, artifact: str, done: processes.Exit) -> RefusalError:
    last = next((line.strip() for line in reversed(done.tail) if line.strip()), "no output")
    if absent := _NOT_FOUND.search(last):
        return _not_found(artifact, absent[1])
    return RefusalError(f"{tool} cannot repair {artifact}: {last}", f"rebuild it. {_SKIP_HINT}")


def _not_found(artifact: str, library: str) -> RefusalError:
    return RefusalError(
        f"{artifact} needs {library}, and there is none for its architecture to bundle",
        "name the folder that has it with --library-path, or the wheel of a dependency that "
        f"supplies it with --with. {_SKIP_HINT}",
    )
