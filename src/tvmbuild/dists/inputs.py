"""Turn an input that a user names (a file, a folder or a requirement) into distributions."""

import os
import re
from collections.abc import Sequence
from fnmatch import fnmatch
from hashlib import algorithms_guaranteed
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, urldefrag

from packaging.requirements import InvalidRequirement, Requirement

from tvmbuild import binary
from tvmbuild.dists.distribution import Distribution, Probe
from tvmbuild.dists.located import Located, LooseFile, UnpackedWheel, WheelFile
from tvmbuild.dists.wheel.folders import wheels_in
from tvmbuild.errors import FetchError, InputError, UsageError
from tvmbuild.platforms.targets import Target

if TYPE_CHECKING:
    from tvmbuild.dists.index.files import Index

_FILE_NAME = re.compile(
    r"\.(whl|so(\.\d+)*|dylib|dll|pyd|exe|a|o|zip|gz|tar|json|txt|in|toml|lock)$", re.IGNORECASE
)
_OUTPUT_FOLDERS = {"dist", "dists", "wheelhouse", "wheels", "build", "out", "output", "fixed"}
"""A gate on a folder that was never made must fail, and not audit a stranger's project."""
_REQUIREMENTS_FILE = re.compile(r"\.(txt|in|toml|lock)$", re.IGNORECASE)


def requirement_of(target: str | Path) -> Requirement | None:
    """Return the requirement that an input is, or None if it names a path, existing or not."""
    text = str(target).strip()
    if os.path.lexists(target) or text.lower() in _OUTPUT_FOLDERS:
        return None
    try:
        requirement = Requirement(text)
    except (InvalidRequirement, RecursionError):
        return None
    is_bare = text == requirement.name
    return None if is_bare and _FILE_NAME.search(text) else requirement


def locate(
    target: str | Path,
    platform: str | None = None,
    machine: Target | None = None,
    python: str | None = None,
) -> list[Path]:
    """Return an input's files. A requirement gives the wheel that an installer would choose."""
    path = Path(target)
    if not str(target):
        raise UsageError("a target is an empty string")
    if path.is_dir() and not is_unpacked_wheel(path):
        wheels = wheels_in(path)
        if not wheels:
            raise InputError(f"the folder {path} holds no wheel")
        return wheels
    if path.exists():
        return [path]
    if requirement := requirement_of(target):
        try:
            return [_download(requirement, platform, machine, python)]
        except FetchError as error:
            if str(target) != requirement.name:
                raise
            message = f"{target}: no such file or folder, and {error}"
            raise FetchError(message, error.remedy) from None
    if re.match(r"[\w.-]+\s*[<>~!=]=", str(target)):
        raise UsageError(f"{target} is not a valid name and version")
    raise InputError(
        f"{target}: no such file or folder",
        f"for the published project of that name, write '{target}>=0'"
        if str(target).lower() in _OUTPUT_FOLDERS
        else None,
    )


def located(path: Path) -> Located:
    """Return a file that `locate` gave as the kind of distribution that it is."""
    if is_unpacked_wheel(path):
        return UnpackedWheel(path)
    return WheelFile(path) if is_wheel(path) else LooseFile(path)


def read(path: Path, probes: Sequence[Probe] = ()) -> Distribution:
    return located(path).read(probes)


def is_unpacked_wheel(path: Path) -> bool:
    return path.suffix == ".whl" and path.is_dir() and any(path.glob("*.dist-info"))


def is_wheel(path: Path) -> bool:
    """Return True for a wheel and False for a loose binary. Raises InputError for neither."""
    if not path.is_file():
        cause = "it is not a regular file" if path.exists() else "it is a link to nothing"
        raise InputError(
            f"cannot read {path}: {cause if os.path.lexists(path) else 'no such file'}"
        )
    with path.open("rb") as file:
        head = file.read(binary.HEAD_SIZE)
    if head.startswith(b"PK") or path.suffix.lower() == ".whl":
        return True
    if _REQUIREMENTS_FILE.search(path.name) and not binary.is_binary(head):
        raise InputError(
            f"{path} is no wheel, and not an ELF, Mach-O or PE file",
            "for a requirements file, a project or a lock, use `tvmbuild audit -r FILE`",
        )
    return False


def _download(
    requirement: Requirement, platform: str | None, machine: Target | None, python: str | None
) -> Path:
    from tvmbuild.dists.index.files import Index
    from tvmbuild.platforms.interpreters import Interpreter

    with Index() as index:
        if requirement.url:
            return _linked_wheel(requirement.name, requirement.url, index)
        if python is not None:
            interpreter = Interpreter.chosen(python, platform, machine)
            wheel = index.best_wheel(requirement, interpreter.tags, interpreter.python)
            return index.download(wheel.url, wheel.filename, wheel.hashes)
        files = index.files(requirement)
        admitted = [file for file in files if requirement.specifier.contains(file.version, True)]
        offered = sorted({tag for file in admitted for tag in file.tags}, key=str, reverse=True)
        tags = (
            [tag for tag in offered if fnmatch(tag.platform, f"*{platform}*")] if platform else None
        )
        if machine and not platform:
            tags, platform = list(machine.tags()), f"{machine.arch} Linux"
        try:
            wheel = index.best_wheel(requirement, tags)
        except FetchError:
            if not offered:
                raise
            platforms = ", ".join(sorted({tag.platform for tag in offered}))
            raise FetchError(
                f"{requirement} has no wheel for {platform or 'this Python and machine'}",
                f"download one, or give audit or compat --platform: {platforms}",
            ) from None
        return index.download(wheel.url, wheel.filename, wheel.hashes)


def _linked_wheel(name: str, link: str, index: "Index") -> Path:
    from tvmbuild.dists.index import downloads, urls

    url, fragment = urldefrag(urls.as_url(link) if "#" not in link else link)
    hashes = {key: value for key, value in parse_qsl(fragment) if key in algorithms_guaranteed}
    if not urls.filename_of(url).lower().endswith(".whl"):
        raise InputError(f"{name} is not audited: its link is not to a wheel")
    if not (path := urls.local_file(url)):
        return index.download(url, urls.filename_of(url), hashes)
    if not path.is_file():
        raise InputError(f"there is no wheel {path}")
    downloads.check(path, path.name, hashes)
    return path
