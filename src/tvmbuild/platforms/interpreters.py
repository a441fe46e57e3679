"""The Python that an install is for: its version, its wheel tags and its marker values."""

import platform
import re
from dataclasses import dataclass, field
from fnmatch import fnmatch
from functools import cache, cached_property
from typing import NamedTuple, Self

from packaging import tags as wheel_tags
from packaging.markers import Marker, default_environment
from packaging.tags import Tag

from tvmbuild.errors import UsageError
from tvmbuild.platforms import markers
from tvmbuild.platforms.targets import Target

_OLD_POLICIES = {"manylinux2014": 17, "manylinux2010": 12, "manylinux1": 5}
_UV_GLIBCS = (*range(40, 30, -1), 28, 17)
_DEFAULTS = (
    *("manylinux_2_39_x86_64", "manylinux_2_39_aarch64", "macosx_15_0_arm64", "macosx_15_0_x86_64"),
    *("win_amd64", "win_arm64", "win32", "musllinux_1_2_x86_64", "musllinux_1_2_aarch64"),
)
"""What a part of a platform tag stands for: the first of these that holds it."""
_WINDOWS = {"win_amd64": "x86_64", "win_arm64": "aarch64", "win32": "i686"}


class _Platform(NamedTuple):
    system: str
    machine: str
    tags: list[str]
    """The platform tags that it accepts, the best first."""
    uv_name: str
    uv_variables: dict[str, str] = {}


@dataclass(frozen=True)
class Interpreter:
    python: str
    """A full version, such as 3.12.0."""
    platform_tag: str | None = None
    """The newest platform tag that it accepts. None stands for this machine."""
    is_current: bool = field(default=False, repr=False)

    @classmethod
    @cache
    def current(cls) -> Self:
        return cls(platform.python_version().rstrip("+"), is_current=True)

    @classmethod
    def chosen(cls, python: str | None, part_of_tag: str | None, target: Target | None) -> Self:
        """Return the interpreter that `--python`, `--platform` and `--target` describe."""
        if python is not None and not re.fullmatch(r"3\.\d{1,2}(\.\d{1,3})?", python, re.ASCII):
            raise UsageError(f"{python!r} is not a Python version such as 3.12")
        own = cls.current()
        python = python or (target.python[0] if target else own.python)
        tag = _full_tag(part_of_tag) if part_of_tag else None
        if target and not tag:
            linux = f"manylinux_2_{target.glibc_version[1]}_{target.arch}"
            tag = target.platform_tag if target.macos else linux
        if not tag and f"{own.python}.".startswith(f"{python}."):
            return own
        return cls(python if python.count(".") > 1 else f"{python}.0", tag)

    def __str__(self) -> str:
        return f"Python {self.markers['python_version']} on {self.platform_tag or 'this machine'}"

    @cached_property
    def tags(self) -> tuple[Tag, ...]:
        """The wheel tags that it accepts, the best first."""
        if self.is_current:
            return tuple(wheel_tags.sys_tags())
        version = (3, int(self.python.split(".")[1]))
        name = f"cp3{version[1]}"
        platforms = self._platform.tags if self._platform else [*wheel_tags.platform_tags()]
        return (
            *wheel_tags.cpython_tags(version, [name], platforms),
            *wheel_tags.compatible_tags(version, name, platforms),
        )

    @cached_property
    def markers(self) -> dict[str, str]:
        """The values that a requirement's marker is evaluated against."""
        values = {name: str(value) for name, value in default_environment().items()}
        if self._platform:
            values |= markers.environments([self._platform.system], [self._platform.machine])[0]
        if not self.is_current:
            values |= {
                "python_version": self.python.rpartition(".")[0],
                "python_full_version": self.python,
                "implementation_version": self.python,
                "implementation_name": "cpython",
                "platform_python_implementation": "CPython",
            }
        return values

    def holds(self, marker: Marker | None, extra: str = "") -> bool:
        """Return whether a marker is true for it. One that cannot be evaluated is not."""
        try:
            return marker is None or marker.evaluate({**self.markers, "extra": extra})
        except (ValueError, LookupError):
            return False

    def for_uv(self) -> tuple[tuple[str, ...], dict[str, str]]:
        """Return the options and the variables that make uv resolve for this interpreter."""
        version = ("--python-version", self.python)
        if not self._platform:
            return version, {}
        return (*version, "--python-platform", self._platform.uv_name), self._platform.uv_variables

    @cached_property
    def _platform(self) -> _Platform | None:
        return _parsed(self.platform_tag) if self.platform_tag else None


def _full_tag(part: str) -> str:
    part = part.lower()
    for old, glibc in _OLD_POLICIES.items():
        part = re.sub(rf"^{old}(?!\d)", f"manylinux_2_{glibc}", part)
    # `manylinux_2_28` and `macosx_13_0` give a version, and leave the architecture open.
    guesses = [f"{part}_{arch}" for arch in ("arm64", "x86_64")] if part[-1].isdigit() else []
    matches = [tag for tag in _DEFAULTS if fnmatch(tag, f"*{part}*")]
    if tag := next(filter(_parsed, (part, *guesses, *matches)), None):
        return tag
    raise UsageError(
        f"cannot resolve for the platform {part!r}",
        f"give a platform tag like one of these, or a part of one: {', '.join(_DEFAULTS)}",
    )


def _parsed(tag: str) -> _Platform | None:
    if tag in _WINDOWS:
        machine = tag.partition("_")[2] or "x86"
        return _Platform("win", machine, [tag], f"{_WINDOWS[tag]}-pc-windows-msvc")
    if found := re.fullmatch(r"macosx_(\d\d)_(\d\d?)_(arm64|x86_64)", tag):
        major, minor, arch = found.groups()
        platforms = [*wheel_tags.mac_platforms((int(major), int(minor)), arch)]
        triple = f"{arch.replace('arm64', 'aarch64')}-apple-darwin"
        deployment = {"MACOSX_DEPLOYMENT_TARGET": f"{major}.{minor}"}
        return _Platform("macosx", arch, platforms, triple, deployment)
    if found := re.fullmatch(r"musllinux_1_(\d)_(x86_64|aarch64)", tag):
        arch = found[2]
        platforms = [f"musllinux_1_{minor}_{arch}" for minor in range(int(found[1]), -1, -1)]
        return _Platform("linux", arch, [*platforms, f"linux_{arch}"], f"{arch}-unknown-linux-musl")
    if found := re.fullmatch(r"manylinux_2_(\d\d?)_(x86_64|aarch64)", tag):
        glibc, arch = int(found[1]), found[2]
        aliases = {minor: old for old, minor in _OLD_POLICIES.items()}
        policies = (p for m in range(glibc, 4, -1) for p in (f"manylinux_2_{m}", aliases.get(m)))
        platforms = [f"{policy}_{arch}" for policy in (*policies, "linux") if policy]
        known = next((minor for minor in _UV_GLIBCS if minor <= glibc), _UV_GLIBCS[-1])
        return _Platform("linux", arch, platforms, f"{arch}-manylinux_2_{known}")
    return None
