"""Who, outside a wheel, is expected to have a library: the platform, a driver or a dependency."""

import posixpath
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

from tvmbuild import documents
from tvmbuild.binary import Binary
from tvmbuild.platforms.auditwheel_policies import policies

_SUFFIX = re.compile(r"\.(?:so|dylib|dll|pyd)(?:\.[\d.]*)?$")
_COMMON_WORDS = {"", "lib", "py", "python", "cuda", "nvidia"}
"""Words that many projects have in their names, and that so tell nothing of their libraries."""


@cache
def _known() -> dict[str, Any]:
    return documents.read_toml(Path(__file__).with_suffix(".toml"))


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name.lower(), pattern) for pattern in patterns)


@cache
def _policy_libraries(platform: str) -> frozenset[str]:
    """Return the libraries that a platform tag's policy allows.

    A tag with no policy of its own, such as linux_x86_64, gets the most lenient one.
    """
    family = next((f for f in ("musllinux", "android") if platform.startswith(f)), "manylinux")
    candidates = policies(family)
    named = (
        policy
        for policy in candidates
        if any(platform.startswith(f"{name}_") for name in (policy["name"], *policy["aliases"]))
    )
    return frozenset(next(named, candidates[-1])["lib_whitelist"])


@cache
def _is_system(name: str, format: str) -> bool:
    return (
        _matches(name, _known()["system"][format])
        or _matches(posixpath.basename(name), _known()["driver_interfaces"])
        or is_driver(name)
    )


def is_driver(name: str) -> bool:
    """Return whether a library comes with a device, as when a container is started with a GPU."""
    return _matches(posixpath.basename(name), _known()["drivers"])


def on_platform(name: str, binary: Binary, platforms: Iterable[str]) -> bool:
    """Return whether a machine that accepts one of these tags has the library, or its driver."""
    if binary.format == "elf" and any(name in _policy_libraries(tag) for tag in platforms):
        return True
    interpreters = _known()["interpreters"]
    if any(_matches(name, interpreters.get(tag.partition("_")[0], ())) for tag in platforms):
        return True
    return _is_system(name, binary.format)


def never_bundled() -> list[str]:
    """Return lower-case patterns for libraries that must be the machine's, or one per process."""
    kinds = ("drivers", "driver_interfaces", "toolkits")
    return ["libtvm_ffi*", *(pattern for kind in kinds for pattern in _known()[kind])]


def is_toolkit(name: str) -> bool:
    return _matches(posixpath.basename(name), _known()["toolkits"])


def is_from_vendor(name: str) -> bool:
    """Return whether a library is a toolkit's that its vendor ships, and distributions do not."""
    return is_toolkit(name) and not _matches(name, _known()["packaged_toolkits"])


def is_usual(name: str) -> bool:
    return name in _known()["usual"]


def supplies(project: str, name: str) -> bool | None:
    """Return whether a project supplies a library, or None if their names do not tell."""
    for pattern, libraries in _known()["suppliers"].items():
        if fnmatchcase(project, pattern):
            return _matches(_stem(name), libraries)
    return bool(_naming_word(project, name)) or None


def likeliest_supplier(projects: Iterable[str], name: str) -> str | None:
    """Return the project that is most likely to have a library, or None if none of them seems to.

    A project that the data file lists for it comes first, and then the one with most of its name.
    """

    def likelihood(project: str) -> tuple[bool, int]:
        is_listed = any(fnmatchcase(project, pattern) for pattern in _known()["suppliers"])
        return is_listed, len(_naming_word(project, name))

    return max((p for p in projects if supplies(p, name)), key=likelihood, default=None)


def _stem(name: str) -> str:
    return _SUFFIX.sub("", posixpath.basename(name).lower()).removeprefix("lib")


def _naming_word(project: str, name: str) -> str:
    """Return the longest word of a project's name with which a library's name begins, or "".

    It is `z3` for z3-solver and libz3.4.15.dylib, and `cublas` for nvidia-cublas and libcublasLt.
    """
    first = re.split(r"[-_.]", _stem(name))[0]
    words = {word.removeprefix("lib") for word in project.split("-")} - _COMMON_WORDS
    fitting = (
        word for word in words if first == word or (len(word) > 3 and first.startswith(word))
    )
    return max(fitting, key=len, default="")
