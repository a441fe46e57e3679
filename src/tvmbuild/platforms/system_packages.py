"""The command that installs a library of the system, on each family of Linux distributions."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from tvmbuild import documents
from tvmbuild.platforms import system_libraries

# auditwheel's hash marks a copy that was grafted into some wheel, which no system has.
_SONAME = re.compile(r"(?!.*-[0-9a-f]{8}[.-])(lib[\w.+-]+?)\.so\.(\d[\d.]*)")
_ANY_VERSION = re.compile(r"(lib[a-z-]+)\.so\*")


def install_commands(
    sonames: Sequence[str], bits: int, *, is_musl: bool
) -> dict[str, tuple[str, ...]]:
    """Return the commands by the distributions that they are for, or none if no system has these.

    apk and dnf find a package by the soname. apt needs the package's name, or a regular expression
    for it, and so can also serve `libzbar.so*`, which stands for any version.
    """
    if stems := [match[1] for soname in sonames if (match := _ANY_VERSION.fullmatch(soname))]:
        patterns = (f"^{stem}[0-9]+[a-z]?(t64)?$" for stem in stems)
        is_served = len(stems) == len(sonames) and not is_musl
        return {"Debian or Ubuntu": ("apt-get", "install", *patterns)} if is_served else {}
    packages = [package for soname in sonames if (package := _debian_package(soname))]
    if len(packages) < len(sonames) or any(map(system_libraries.is_from_vendor, sonames)):
        return {}
    if is_musl:
        return {"Alpine": ("apk", "add", *(f"so:{soname}" for soname in sonames))}
    suffix = "()(64bit)" if bits == 64 else ""
    return {
        "Debian or Ubuntu": ("apt-get", "install", *dict.fromkeys(packages)),
        "Fedora or RHEL": ("dnf", "install", *(soname + suffix for soname in sonames)),
    }


def _debian_package(soname: str) -> str | None:
    """Return `libodbc2` for libodbc.so.2, and `libusb-1.0-0` for libusb-1.0.so.0.

    That is the rule of Debian's policy, section 8.1. The data file has the packages that differ.
    """
    if soname in _exceptions():
        return str(_exceptions()[soname])
    match = _SONAME.fullmatch(soname)
    if match is None:
        return None
    stem = match[1].lower().replace("_", "-")
    return f"{stem}{'-' if stem[-1].isdigit() else ''}{match[2]}"


@cache
def _exceptions() -> dict[str, Any]:
    return documents.read_toml(Path(__file__).with_suffix(".toml"))
