"""A target, the machine that wheels are built and audited for; and the folders that hold them."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta
from packaging.tags import Tag, compatible_tags, cpython_tags, mac_platforms

from tvmbuild import documents
from tvmbuild.documents import Table
from tvmbuild.errors import ConfigError, UsageError

_LEGACY_POLICIES = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}
_GLIBC_OF_TOOLS = 28


class Emulation(Table, frozen=True):
    """conda-forge packages with which a machine of another architecture runs the target's code."""

    tools: tuple[str, ...]
    system: tuple[str, ...]


class Apple(Table, frozen=True):
    """What stands in for Apple's SDK, which may be used only on a Mac."""

    c_library: str
    """A wheel with macOS's C headers and libSystem.tbd."""
    cxx_library: str
    """A conda-forge libcxx that exports no more than the libc++ of the target's oldest macOS."""


class Target(Table, frozen=True):
    schema: Literal[1]
    arch: Literal["x86_64", "aarch64"]
    policy: Annotated[str, Meta(pattern=r"^(manylinux_2_\d+|macosx_(1[1-9]|[2-9]\d)_0)$")]
    python: Annotated[tuple[str, ...], Meta(min_length=1)]
    tools: tuple[str, ...]
    flags: tuple[str, ...] = ()
    link_flags: tuple[str, ...] = ()
    cpu: Annotated[str, Meta(pattern=r"^[a-z0-9][a-z0-9.-]*$")] | None = None
    """LLVM's name for the one processor that the code is for. By default, it suits them all."""
    emulation: Emulation | None = None
    glibc: Annotated[str, Meta(pattern=r"^2\.\d+$")] | None = None
    """The machine's own, where it is newer than the policy that our wheels are built to."""
    glibcxx: Annotated[str, Meta(pattern=r"^3\.4\.\d+$")] | None = None
    """The newest GLIBCXX version in its libstdc++. By default, that of its glibc's policy."""
    gpu: Annotated[str, Meta(pattern=r"^sm_[1-9]\d{1,2}$")] | None = None
    cuda: Annotated[str, Meta(pattern=r"^\d+\.\d+$")] | None = None
    """The CUDA release of its driver, which loads no code from a later major release."""
    emulated_cpu: Annotated[str, Meta(pattern=r"^[a-z0-9][\w.,=-]*$")] | None = None
    """QEMU's name for a processor with no instruction that the machine lacks."""
    segment_alignment: int | None = None
    """The largest page size that its kernel may have, in bytes."""
    apple: Apple | None = None

    def __post_init__(self) -> None:
        for version in self.python:
            if not re.fullmatch(r"3\.\d+", version):
                raise ValueError(f"{version!r} is not a Python version such as '3.12'")
        alignment = self.segment_alignment
        if alignment is not None and (alignment < 4096 or alignment.bit_count() != 1):
            raise ValueError("`segment-alignment` is a page size in bytes, such as 65536")
        if self.apple and not self.macos:
            raise ValueError("`apple` needs a macOS `policy`, such as macosx_14_0")
        if self.glibc_version < (2, self.policy_minor):
            raise ValueError(f"glibc {self.glibc} cannot run wheels of the policy {self.policy}")

    @property
    def macos(self) -> int | None:
        """The oldest major version of macOS that it stands for, or None for Linux."""
        return int(self.policy.split("_")[1]) if self.policy.startswith("macosx") else None

    @property
    def tag_arch(self) -> str:
        return "arm64" if self.macos and self.arch == "aarch64" else self.arch

    @property
    def platform_tag(self) -> str:
        return f"{self.policy}_{self.tag_arch}"

    @property
    def policy_minor(self) -> int:
        """The minor version of the oldest glibc that its wheels, or for macOS its tools, run on."""
        return _GLIBC_OF_TOOLS if self.macos else int(self.policy.rpartition("_")[2])

    @property
    def glibc_version(self) -> tuple[int, int]:
        return 2, int(self.glibc[2:]) if self.glibc else self.policy_minor

    def tags(self, platforms: Sequence[str] = ()) -> Iterator[Tag]:
        """Yield the wheel tags that the target accepts, best first, or would on `platforms`."""
        own = manylinux_platforms(self.arch, range(self.glibc_version[1], 4, -1))
        own.append(f"linux_{self.arch}")
        if self.macos:
            own = [*mac_platforms((self.macos, 0), self.tag_arch)]
        for python in self.python:
            yield from wheel_tags(python, platforms or own)


def manylinux_platforms(arch: str, glibc_minors: Iterable[int]) -> list[str]:
    """Return the platform tags of these glibcs. As in pip, a legacy tag follows its equivalent."""
    names = ((f"manylinux_2_{minor}", _LEGACY_POLICIES.get(minor)) for minor in glibc_minors)
    return [f"{name}_{arch}" for spellings in names for name in spellings if name]


def wheel_tags(python: str, platforms: Sequence[str]) -> Iterator[Tag]:
    """Yield the tags that a CPython such as `3.12` accepts on these platforms, best first."""
    version, interpreter = (3, int(python[2:])), "cp" + python.replace(".", "")
    yield from cpython_tags(version, [interpreter], platforms)
    yield from compatible_tags(version, interpreter, platforms)


def normal(name: str) -> str:
    """Return the name of a recipe, a stack or a target in lower case, with `-` for `_`."""
    return name.lower().replace("_", "-")


def search_order(folders: Sequence[Path]) -> tuple[Path, ...]:
    """Return the user's folders of recipes, and then the built-in one."""
    for folder in folders:
        if not folder.is_dir():
            raise UsageError(f"the recipes folder {folder} does not exist")
    package = Path(__file__).parent.parent
    installed = package / "recipes"
    shipped = installed if installed.is_dir() else package.parent.parent / "recipes"
    return (*(folder.absolute() for folder in folders), shipped)


def find_file(kind: str, name: str, searched: Sequence[Path]) -> Path:
    """Return a stack's or a target's file, from the first folder that has one of that name."""
    found = {
        normal(path.stem): path
        for folder in reversed(searched)
        for path in folder.glob(f"{kind}s/*.toml")
    }
    return choose(kind, name, found)


def choose(kind: str, name: str, found: Mapping[str, Path]) -> Path:
    try:
        return found[normal(name)]
    except KeyError:
        known = ", ".join(sorted(p.stem if p.is_file() else p.name for p in found.values()))
        raise ConfigError(
            f"there is no {kind} named {name!r}; the {kind}s are {known}",
            "to use one of your own, pass the folder that holds it as --recipes DIR",
        ) from None


def load(name: str, folders: Sequence[Path] = ()) -> Target:
    return documents.load(find_file("target", name, search_order(folders)), Target)
