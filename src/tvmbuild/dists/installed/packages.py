"""The packages of an installed environment, and the files of each. Nothing is hashed or run."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from tvmbuild.dists.disk import FilesOnDisk, is_file, read_file, statuses_of
from tvmbuild.dists.distribution import Contents, Distribution, Member, Metadata, Probe
from tvmbuild.dists.installed import editables, site_folders
from tvmbuild.dists.located import Located, digest_of
from tvmbuild.dists.wheel import dist_info
from tvmbuild.dists.wheel.non_binaries import LIBRARY_NAME
from tvmbuild.errors import InputError

_INFO = (".dist-info", ".egg-info")
_CLOCK_TICK = 20_000_000
"""In nanoseconds, how far a file's times may lag behind the clock."""
_Failed = Callable[[Path, InputError | OSError], None]


@dataclass(eq=False)
class InstalledPackage(Located):
    """What an installer, a link or a copy has put on the import path."""

    metadata: Metadata | None
    files: dict[str, str]
    digests: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def identity(self) -> str | None:
        """A digest of the status of its files, since hashing them would take as long as an audit.

        A file that is replaced or edited gets a new change time, even if its size and its
        modification time are kept. That is not so on Windows, nor within one tick of the clock.
        """
        now = time.time_ns()
        stamps = [
            (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            if isinstance(status, os.stat_result)
            else (0, 0, 0, getattr(status, "errno", 0))
            for status in statuses_of(self.files).values()
        ]
        if os.name != "posix" or any(stamp[3] > now - _CLOCK_TICK for stamp in stamps):
            return None
        # With no RECORD, the files that describe it are not among its own.
        described = None if self.digests else repr(self.metadata)
        return digest_of(str(self.path), described, self.files, self.digests, stamps)

    def read(self, probes: Sequence[Probe] = ()) -> Distribution:
        from tvmbuild.dists.scanning import read_installed

        return read_installed(self.path, self.metadata, self.files, self.digests, probes)

    def contents(self, members: Mapping[str, Member]) -> Contents:
        return FilesOnDisk(self.files)


def packages(environment: Path, failed: _Failed) -> list[InstalledPackage]:
    """Return an environment's packages. One that cannot be listed is reported to `failed`."""
    folders, sites = _import_path(environment)
    found: list[InstalledPackage] = []
    shadowed: list[InstalledPackage] = []
    for index, folder in enumerate(folders):
        earlier = {package.metadata.name for package in found if package.metadata}
        for info in sorted(path for path in folder.iterdir() if path.name.endswith(_INFO)):
            try:
                package = _listed(info, is_source_tree=index >= sites)
            except (InputError, OSError) as error:
                failed(info, error)
                continue
            is_hidden = package.metadata and package.metadata.name in earlier
            (shadowed if is_hidden else found).append(package)

    _add_unrecorded_libraries(found, shadowed)
    owned = {name.partition("/")[0] for package in (*found, *shadowed) for name in package.files}
    for folder in folders:
        for path in sorted(folder.iterdir()):
            try:
                if (
                    path.name not in owned
                    and path.suffix != ".py"
                    and editables.is_importable(path)
                ):
                    owned.add(path.name)
                    found.append(InstalledPackage(path, None, _as_text(_unrecorded_files(path))))
            except OSError as error:
                failed(path, error)
    return found


def _add_unrecorded_libraries(
    packages: Sequence[InstalledPackage], shadowed: Sequence[InstalledPackage]
) -> None:
    """Give each package the libraries that were built or copied into its folders of code."""
    recorded = {path for package in (*packages, *shadowed) for path in package.files.values()}
    for package in packages:
        code = (name for name in package.digests if name.endswith(".py") or ".so" in name)
        folders = {name.rpartition("/")[0] for name in code if not name.startswith("..")}
        for folder in sorted(folders - {""}):
            above = f"{package.path.parent}{os.sep}{folder}/"
            for name in _libraries_in(above):
                if above + name not in recorded and is_file(Path(above + name)):
                    recorded.add(above + name)
                    package.files[f"{folder}/{name}"] = above + name


def _libraries_in(folder: str) -> list[str]:
    try:
        names = os.listdir(folder)  # noqa: PTH208 - pathlib triples the time
    except (OSError, ValueError):
        return []  # The files that RECORD lists there report it.
    return sorted(name for name in names if not name.endswith(".py") and LIBRARY_NAME.search(name))


def _as_text(files: Mapping[str, Path]) -> dict[str, str]:
    return {name: str(path) for name, path in files.items()}


def _import_path(environment: Path) -> tuple[list[Path], int]:
    """Return the folders to import from, and how many come before those from `.pth` files."""
    folders = site_folders.site_folders(environment)
    sites = len(folders)
    for folder in folders:
        for file in filter(Path.is_file, sorted(folder.glob("*.pth"))):
            known = {known.resolve() for known in folders}
            folders += [f for f in site_folders.path_entries(file) if f.resolve() not in known]
    return folders, sites


def _unrecorded_files(path: Path) -> dict[str, Path]:
    """Return the files of a package with no RECORD, such as `python/tvm` in a TVM checkout."""
    files = editables.tree(path.name, path)
    above = path.resolve().parent
    return files | editables.built_in(above.parent) if above.name == "python" else files


def _listed(info: Path, is_source_tree: bool) -> InstalledPackage:
    site, is_egg = info.parent, info.name.endswith(".egg-info")
    remedy = f"reinstall the package, or delete {info} if it is left over"
    described = info if info.is_file() else info / ("PKG-INFO" if is_egg else "METADATA")
    wheel = read_file(info / "WHEEL") if is_file(info / "WHEEL") else None
    if not is_file(described):
        raise InputError(f"cannot read {info}: it has no {described.name}", remedy)
    metadata, defects = dist_info.parse_metadata(read_file(described), wheel)
    if metadata is None:
        raise InputError(f"cannot read {info}: {defects[-1].problem}", remedy)

    if is_file(info / "RECORD"):
        try:
            record = dist_info.parse_record(read_file(info / "RECORD"))
        except ValueError as error:
            raise InputError(f"cannot read {info / 'RECORD'}: {error}", remedy) from None
        files_only = ((name, row) for name, row in record.items() if not name.endswith("/"))
        digests = {name: row.digest for name, row in files_only if "__pycache__/" not in name}
        # Paths are text, since making a Path takes longer than all else that is done to a file.
        above = f"{site}{os.sep}"
        paths = {name: name if os.path.isabs(name) else above + name for name in digests}  # noqa: PTH117
        if project := editables.project_of(info):
            recorded = {name: Path(path) for name, path in paths.items()}
            paths = _as_text(editables.sources(project, recorded)) | paths
        return InstalledPackage(info, metadata, paths, digests)

    # Debian and `setup.py develop` keep no RECORD.
    files: dict[str, Path] = {}
    for top in _lines(info / "top_level.txt") or [metadata.name.replace("-", "_")]:
        if not top.isidentifier():
            continue
        for path in (site / top, *site.glob(f"{top}.*")):
            if path.exists() and not path.name.endswith(_INFO):
                files |= editables.tree(path.name, path)
    if is_source_tree:
        files |= editables.built_in(site.parent if site.name in ("python", "src") else site)
    metadata = replace(metadata, requires=metadata.requires or _requires(info))
    return InstalledPackage(info, metadata, _as_text(files))


def _lines(file: Path) -> list[str]:
    return read_file(file).decode("utf-8-sig", "replace").splitlines() if is_file(file) else []


def _requires(info: Path) -> tuple[Requirement, ...]:
    """Return an egg's unconditional requirements, which come before its first section."""
    found = []
    for line in filter(None, _lines(info / "requires.txt")):
        try:
            found.append(Requirement(line))
        except InvalidRequirement:
            break
    return tuple(found)
