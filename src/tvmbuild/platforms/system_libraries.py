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
    return _matches(name, _known()["system"][format]) or _matches(
        posixpath.basename(name), _known()["drivers"]
    )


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
    return ["libtvm_ffi*", *_known()["drivers"], *_known()["toolkits"]]


def is_toolkit(name: str) -> bool:
    return _matches(posixpath.basename(name), _known()["toolkits"])


def is_usual(name: str) -> bool:
    return name in _known()["usual"]


def supplies(project: str, name: str) -> bool | None:
    """Return whether a project supplies a library, or None if their names do not tell."""
    library = _SUFFIX.sub("", posixpath.basename(name).lower()).removeprefix("lib")
    for pattern, libraries in _known()["suppliers"].items():
        if fnmatchcase(project, pattern):
            return _matches(library, libraries)
    # libz3.4.15.dylib and z3-solver; libcublasLt.so.12 and nvidia-cublas-cu12; libmkl_rt and mkl.
    first = re.split(r"[-_.]", library)[0]
    words = {word.removeprefix("lib") for word in project.split("-")} - {"python", "py", "lib", ""}
    return any(first == w or (len(w) > 3 and first.startswith(w)) for w in words) or None
