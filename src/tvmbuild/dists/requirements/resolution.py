"""Have the user's installer say which files are installed. No wheel is fetched here."""

import os
import shlex
import shutil
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from packaging.requirements import Requirement
from packaging.version import Version

from tvmbuild import documents
from tvmbuild.dists.index.files import Index
from tvmbuild.dists.index.installer import Installer, UnresolvableError
from tvmbuild.dists.index.urls import as_url, local_file
from tvmbuild.dists.requirements import projects, pylock
from tvmbuild.dists.requirements.pylock import LockedPackage
from tvmbuild.dists.requirements.sdist_metadata import SdistMetadata
from tvmbuild.dists.requirements.spec import InstallSpec, Line
from tvmbuild.dists.source import metadata, stand_ins
from tvmbuild.errors import ConfigError, FetchError

_FOR_UV = ("no-binary", "only-binary", "constraint", "requirement")
"""The options of pip that uv takes as they are. The installer hands it the indexes."""
_REPOSITORIES = ("git+", "hg+", "svn+", "bzr+")
_OTHER_LOCKS = ("poetry.lock", "pdm.lock", "pixi.lock")
_Lock = tuple[dict[str, Any], Path]
"""A pylock, and the folder from which its paths start."""


@dataclass(frozen=True)
class Install:
    packages: tuple[LockedPackage, ...]
    remark: str | None = None
    """What the user should know of how it was worked out, such as whose answer it is."""


class Resolver:
    """Use it in a `with` block."""

    def __init__(self, spec: InstallSpec) -> None:
        self.spec = spec
        self.lines = [*spec.lines, *spec.constraints]
        given = [line.option for line in self.lines if line.option]
        given += [("link", line.place) for line in self.lines if "://" in line.place]
        given += [("link", value) for name, value in given if name in _FOR_UV and "://" in value]
        first = spec.document or next(iter(spec.projects), None)
        folder = first.absolute().parent.resolve() if first else Path()
        self.installer = Installer(folder, given, script=projects.script_settings(spec))
        self.index = Index(self.installer)
        self._overlay = stand_ins.Overlay(self.installer.scratch / "overlay")
        self._sdists = SdistMetadata(self.installer, reads_project=bool(spec.document))
        self._remark: str | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.index.__exit__()

    @property
    def is_fixed(self) -> bool:
        """Whether the input is a lock. Hashes on every line make a requirements file one."""
        wanted = [line for line in self.spec.lines if not line.option]
        return self.spec.is_lock or bool(wanted and all(line.hashes for line in wanted))

    def install(self, pins: Sequence[str] = ()) -> Install:
        """Return what an install would give with these further constraints."""
        spec, self._remark = self.spec, None
        shutil.rmtree(self.installer.scratch / "overlay", ignore_errors=True)
        (self.installer.scratch / "pins.txt").write_text("\n".join(pins), "utf-8")
        if spec.is_lock:
            packages = self._of_lock()
        elif spec.document and self._is_for_uv_sync:
            packages = self._of_project(pins)
        else:
            packages = self._of_lines_without_unreachable()
        for lock in (path.with_name(name) for path in spec.projects for name in _OTHER_LOCKS):
            if lock.exists() and not lock.with_name("uv.lock").exists():
                self._remark = f"{lock.name} was not followed: export it to audit its releases"
        return Install(tuple(packages), self._remark)

    def releases(self, name: str) -> list[Version]:
        """Return a package's releases that have a wheel and that the user's files admit."""
        lines = [line for line in self.lines if line.name == name]
        if self.is_fixed or any(line.place for line in lines):
            return []
        requirement, interpreter = Requirement(name), self.spec.interpreter
        for stated in (line.requirement for line in lines):
            if stated and interpreter.holds(stated.marker):
                requirement.specifier &= stated.specifier
        try:
            files = self.index.ranked(requirement, interpreter.tags, interpreter.python, "wheel")
        except FetchError:
            return []
        return [*dict.fromkeys(file.version for file in files)]

    def _of_lock(self) -> list[LockedPackage]:
        spec, folder = self.spec, self.installer.folder
        assert spec.document
        data = documents.read_toml(spec.document)
        if "lock-version" in data:
            projects.require_names("extra", spec.extras, data.get("extras"), spec.document)
            projects.require_names(
                "group", spec.groups, data.get("dependency-groups"), spec.document
            )
            chosen = {"extras": spec.extras, "groups": spec.groups}
            return pylock.select(data, lambda path: folder / path, spec.interpreter, **chosen)
        exported, is_checked = projects.export_lock(spec, self.installer)
        packages = self._selected(exported, folder)
        if not is_checked:
            self._compare_with_project(packages)
        return packages

    def _compare_with_project(self, locked: list[LockedPackage]) -> None:
        """Raise if the project, resolved from its lock with no build, gives another install.

        uv's own check stops at any build that it needs, such as one for a dynamic version.
        """
        lock = self.spec.document
        assert lock
        source = projects.source_of(lock)
        named = [source] if source.name == "pyproject.toml" else []
        spec = replace(self.spec, document=source, projects=named, is_lock=False)
        doubt = f"only a build would tell whether {lock} is up to date, so it is taken as it stands"
        try:
            with Resolver(spec) as resolver:
                wanted = resolver._of_project(())
        except FetchError as error:
            # The version that stands in for a source tree's may be the cause of a conflict.
            is_exact = not any(p.kind == "directory" or p.is_linked for p in locked)
            if is_exact and isinstance(error, UnresolvableError):
                raise
            self._remark = doubt
            return
        before, after = _releases(locked), _releases(wanted)
        changes = [f"Add {release}" for release in sorted(after - before)]
        if all(map(_shows_its_requirements, wanted)):
            changes += [f"Remove {release}" for release in sorted(before - after)]
        else:
            self._remark = doubt if before != after else None
        if changes:
            raise projects.out_of_date(lock, "\n".join(changes))

    def _of_project(self, pins: Sequence[str]) -> list[LockedPackage]:
        def export(variables: dict[str, str]) -> _Lock:
            arguments = (self.spec, self.installer, self._overlay, pins, variables)
            return projects.export_project(*arguments)

        try:
            return self._selected(*self._sdists.resolve(export))
        except UnresolvableError:
            # uv locks for every Python and machine at once, which a user of pip has no need of.
            if self.installer.is_uv or (self.installer.folder / "uv.lock").exists():
                raise
        packages = self._of_lines(self.spec.lines)
        self._remark = self._remark or "uv cannot lock this project, so this is pip's answer"
        return packages

    def _of_lines_without_unreachable(self) -> list[LockedPackage]:
        """A repository is not read in any case, so one that cannot be cloned stops nothing."""
        lines = self.spec.lines
        linked = [line for line in lines if line.name and line.place.startswith(_REPOSITORIES)]
        try:
            return self._of_lines(lines)
        except FetchError:
            if not linked:
                raise
        packages = self._of_lines([line for line in lines if line not in linked])
        self._remark = "the requirements from version control could not be resolved"
        by_name = {package.name: package for package in packages}
        for line in linked:
            if line.requirement and self.spec.interpreter.holds(line.requirement.marker):
                by_name[line.name] = LockedPackage(line.name, None, "vcs")
        return [*by_name.values()]

    def _of_lines(self, lines: list[Line]) -> list[LockedPackage]:
        installer = self.installer
        if installer.is_uv and installer.uv_settings["no-emit-package"]:
            raise ConfigError("uv's no-emit-package hides packages that it would install")
        if installer.is_uv:
            return self._ask_uv(lines)
        if not self.spec.interpreter.is_current or installer.settings.is_on("offline"):
            self._remark = "pip resolves only online and for itself, so this is uv's answer"
            if installer.settings.is_on("prefer-binary"):
                with suppress(UnresolvableError):
                    return self._ask_uv(lines, "--only-binary=:all:")
            return self._ask_uv(lines)
        pinned = {line.name for line in lines if line.is_pin}
        if all(line.is_pin or (line.option and line.option[0] != "requirement") for line in lines):
            # If the file leaves no release to choose, uv says the same as pip, many times faster.
            try:
                packages = self._ask_uv(lines, "--prerelease=allow")
                if all(
                    package.name in pinned and self._is_pips_too(package) for package in packages
                ):
                    return packages
            except UnresolvableError:
                # pip might download every file before it said so.
                if self.is_fixed or installer.settings["constraint"]:
                    raise
            except FetchError:
                pass
        return self._ask_pip(lines)

    def _is_pips_too(self, package: LockedPackage) -> bool:
        """uv takes a release's best wheel in the first index that has it, and pip in any index."""
        if package.kind != "wheel" or package.is_linked:
            return package.kind == "wheel"
        pip, interpreter = self.installer.settings, self.spec.interpreter
        hosts = {urlsplit(url).hostname for url in (*pip["extra-index-url"], *pip["find-links"])}
        if urlsplit(package.url).hostname not in hosts:
            return True
        best = self.index.best_wheel(f"{package.name}=={package.version}", interpreter.tags)
        return (best.filename, best.sha256 or package.sha256) == (package.filename, package.sha256)

    def _ask_pip(self, lines: list[Line]) -> list[LockedPackage]:
        pins = self.installer.scratch / "pins.txt"
        report = self.installer.pip(
            self._action,
            *("install", "--dry-run", "--ignore-installed", "--progress-bar=off", "--report=-"),
            *("--no-build-isolation", "--use-feature=fast-deps", *self._groups),
            f"--src={self.installer.scratch / 'src'}",
            text="\n".join([*map(_for_pip, lines), f"-c {pins.as_uri()}"]),
        )
        return self._selected(pylock.of_pip_report(report), Path.cwd())

    def _ask_uv(self, lines: list[Line], *options: str) -> list[LockedPackage]:
        installer = self.installer
        pins = installer.scratch / "pins.txt"
        machine, machine_variables = self.spec.interpreter.for_uv()
        if not installer.is_uv:
            pip = installer.settings
            lines = [line for line in lines if not line.option]
            lines += [Line(f"--{name} {value}") for name in _FOR_UV for value in pip[name]]
            options += ("--no-sources", *(["--no-deps"] if pip.is_on("no-deps") else []))
            if pip.is_on("pre") or ":all:" in pip["all-releases"]:
                options = (*{*options, "--prerelease=allow"},)
            options += tuple(f"--exclude-newer={date}" for date in pip["uploaded-prior-to"][-1:])
        text = "\n".join([*map(self._for_uv, lines), f"-c {pins.as_uri()}"])
        command = ["compile", "-", "--format=pylock.toml", "--no-universal", *machine, *options]
        command += self._groups

        def compile_(variables: dict[str, str]) -> _Lock:
            variables |= machine_variables
            output = installer.uv_pip(self._action, *command, text=text, variables=variables)
            return tomllib.loads(output), installer.folder

        return self._selected(*self._sdists.resolve(compile_))

    def _for_uv(self, line: Line) -> str:
        """Return a line's text. A local tree is named in the overlay, where it needs no build."""
        path = local_file(as_url(line.place)) if line.place else None
        if not path or ("://" in line.place and not path.is_dir()):
            return line.text
        if path.is_dir():
            self._overlay.make_static([path])
            path = self._overlay.view(path)
        return line.text.replace(line.place, path.as_uri(), 1)

    def _selected(self, data: dict[str, Any], folder: Path) -> list[LockedPackage]:
        def locate(path: str) -> Path:
            # Releases of uv differ in whether a path starts at the project or at its workspace.
            places = (self._overlay.real(parent / path) for parent in (folder, *folder.parents))
            return next(filter(Path.exists, places), folder / path)

        stated = {digest for line in self.lines for digest in line.hashes}
        for package in data.setdefault("packages", []):
            files = [package.get("sdist", {}), *package.get("wheels", ())]
            listed = [f for f in files if f"sha256:{f.get('hashes', {}).get('sha256')}" in stated]
            if listed and "wheels" in package:  # An installer takes only a file that --hash names.
                package["wheels"] = [wheel for wheel in package["wheels"] if wheel in listed]
        return pylock.select(data, locate, self.spec.interpreter)

    @property
    def _is_for_uv_sync(self) -> bool:
        is_unmanaged = self.installer.uv_settings.last("managed") == str(False)
        return not (is_unmanaged or os.environ.get("TVMBUILD_INSTALLER", "").lower() == "pip")

    @property
    def _groups(self) -> list[str]:
        spec = self.spec
        return [f"--group={p.absolute()}:{name}" for p in spec.projects for name in spec.groups]

    @property
    def _action(self) -> str:
        given = {line.option[1] for line in self.lines if line.option}
        configured = [url for url in self.installer.settings["constraint"] if url not in given]
        files = ", ".join(str(local_file(url) or url) for url in configured)
        under = f" under the constraints of pip's settings, in {files}" if files else ""
        return f"resolve the requirements{under}"


def _releases(packages: list[LockedPackage]) -> set[str]:
    return {f"{p.name} {p.version}" for p in packages if p.kind in ("wheel", "sdist") and p.version}


def _shows_its_requirements(package: LockedPackage) -> bool:
    folder = local_file(package.url) if package.kind == "directory" else None
    return metadata.read(folder).is_complete if folder else package.kind == "wheel"


def _for_pip(line: Line) -> str:
    """Return a line's text. pip heeds a byte order mark only in a file named by its path."""
    name, value = line.option or ("", "")
    path = local_file(value) if name == "constraint" else None
    return f"-c {shlex.quote(str(path))}" if path else line.text
