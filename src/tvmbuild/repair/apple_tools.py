"""Stand-ins for the Apple programs that delocate calls, so that it works on Linux too."""

import shlex
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path

_FROM_LLVM = {
    "otool": "llvm-otool",
    "install_name_tool": "llvm-install-name-tool",
    "lipo": "llvm-lipo",
}


def install(folder: Path, toolchain: Callable[[], Path] | None) -> bool:
    """Fill a folder from LLVM's programs, on PATH or in the toolchain. Return False if none."""
    found = {name: shutil.which(program) for name, program in _FROM_LLVM.items()}
    if None not in found.values():
        _write(folder, found)
    elif toolchain:
        install_from(folder, toolchain())
    return folder.exists()


def install_from(folder: Path, llvm: Path) -> None:
    _write(folder, {name: llvm / program for name, program in _FROM_LLVM.items()})


def _write(folder: Path, programs: Mapping[str, object]) -> None:
    scripts = {name: f'exec {shlex.quote(str(path))} "$@"' for name, path in programs.items()}
    # -m keeps Apple's otool from reading `name(member)` as an archive. LLVM's has no such option.
    scripts["otool"] = (
        f'for a; do shift; [ "$a" = -m ] || set -- "$@" "$a"; done\n{scripts["otool"]}'
    )
    # llvm-install-name-tool signs again, ad hoc, whatever was signed.
    scripts["codesign"] = "exit 0"
    folder.mkdir()
    for name, script in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o700)
