"""Whether building a source tree can give anything but the Python files that it holds.

The answer is yes unless the tree is plain: it has nothing to compile and no binary, its build uses
only tools that copy files, and its requirements can be read.
"""

import os
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tvmbuild import binary, documents
from tvmbuild.dists import unpacking
from tvmbuild.dists.source import metadata
from tvmbuild.dists.source.metadata import MALFORMED, SourceMetadata, table
from tvmbuild.dists.source.setup_scripts import SetupScript
from tvmbuild.errors import InputError

MAX_SIZE = 256 << 20
MAX_FILES = 50_000

_PLAIN = documents.read_toml(Path(__file__).with_name("plain_builds.toml"))


def of_archive(archive: Path) -> tuple[SourceMetadata | None, str | None]:
    """Return an sdist's metadata, and why it is not plainly pure Python, or None if it is."""
    try:
        if _is_too_large(archive):
            return None, f"it holds over {MAX_SIZE >> 20} MiB or {MAX_FILES:,} files"
        with tempfile.TemporaryDirectory() as scratch:
            unpacking.unpack(archive, Path(scratch))
            inside = [*Path(scratch).iterdir()]
            return of_tree(inside[0] if len(inside) == 1 and inside[0].is_dir() else Path(scratch))
    except (InputError, OSError, EOFError, tarfile.TarError, zipfile.BadZipFile):
        return None, "it cannot be unpacked"


def of_tree(folder: Path) -> tuple[SourceMetadata, str | None]:
    """Return a tree's metadata, and why it is not plainly pure Python, or None if it is."""
    stated = metadata.read(folder)
    try:
        doubt = next(_doubts_of_files(folder), None) or next(_doubts_of_build(folder), None)
    except (*MALFORMED, OSError):
        doubt = "its build files cannot be read"
    if not doubt and not stated.is_complete:
        doubt = "only a build would tell its requirements"
    return stated, doubt


def _is_too_large(archive: Path) -> bool:
    if zipfile.is_zipfile(archive):
        with zipfile.ZipFile(archive) as zipped:
            sizes = [member.file_size for member in zipped.infolist()]
        return len(sizes) > MAX_FILES or sum(sizes) > MAX_SIZE
    with tarfile.open(archive) as tar:
        total = 0
        for count, member in enumerate(tar, 1):
            total += member.size
            if count > MAX_FILES or total > MAX_SIZE:
                return True
    return False


def _doubts_of_files(folder: Path) -> Iterator[str]:
    count = 0
    for parent, children, names in os.walk(folder):
        # A checkout also holds its history and its environments, which no build ships.
        children[:] = sorted(
            name
            for name in children
            if name not in (".git", ".tox", ".nox")
            and not Path(parent, name, "pyvenv.cfg").exists()
        )
        for path in (Path(parent, name) for name in sorted(names)):
            shown, count = path.relative_to(folder).as_posix(), count + 1
            if count > MAX_FILES:
                yield f"it holds over {MAX_FILES:,} files"
            elif path.suffix.lower() in _PLAIN["compiled"] or path.name in _PLAIN["compiled"]:
                yield f"it has code to compile, such as {shown}"
            elif path.suffix.lower() in _PLAIN["packed"] or _is_binary(path):
                yield f"it holds a binary or an archive, {shown}"


def _is_binary(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return binary.is_binary(file.read(binary.HEAD_SIZE))


def _doubts_of_build(folder: Path) -> Iterator[str]:
    pyproject, config = metadata.read_pyproject(folder), metadata.read_setup_cfg(folder)
    if not pyproject and metadata.read_text(folder, "pyproject.toml").strip():
        yield "its pyproject.toml cannot be read"
    system = table(pyproject, "build-system")
    backend = system.get("build-backend", "setuptools.build_meta")
    if "backend-path" in system or backend.partition(":")[0] not in _PLAIN["backends"]:
        yield f"its build back end, {backend}, may compile or fetch"
    needs = [*system.get("requires", ()), *config["options"].get("setup_requires", "").split("\n")]
    for line in filter(None, needs):
        if canonicalize_name(Requirement(line).name) not in _PLAIN["tools"] or "@" in line:
            yield f"its build needs {Requirement(line).name}"
    for keys in _PLAIN["hooks"]:
        *parents, key = keys.split(".")
        hook = table(pyproject, *parents).get(key)
        if hook and not (isinstance(hook, dict) and hook.keys() <= {"vcs", "version"}):
            yield f"its build runs the hook {keys}"
    if "cmdclass" in config["options"] or any((folder / n).exists() for n in _PLAIN["hook-files"]):
        yield "its build runs a script of its own"
    if backend.startswith("setuptools"):
        yield from SetupScript(folder, _PLAIN["modules"], _PLAIN["tools"]).doubts()
