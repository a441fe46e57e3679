"""From the files and targets that a user names to a request."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from tvmbuild import documents
from tvmbuild.dists.requirements import projects, text_files
from tvmbuild.dists.requirements.spec import InstallSpec, Location
from tvmbuild.dists.source import metadata
from tvmbuild.dists.wheel.folders import wheels_in
from tvmbuild.errors import ConfigError, UsageError
from tvmbuild.platforms.interpreters import Interpreter
from tvmbuild.platforms.targets import Target

# Some tools give the suffix .lock to a requirements file.
_TOML_LOCK = re.compile(r"(?m)^[ \t]*(\[\[package\]\]|lock-version\s*=|version\s*=\s*\d+\s*$)")
_MAX_PATCH = 40


def read(
    files: Sequence[Path],
    targets: Sequence[str],
    *,
    python: str | None = None,
    platform: str | None = None,
    machine: Target | None = None,
    extras: Iterable[str] = (),
    groups: Iterable[str] = (),
) -> InstallSpec:
    """Return what these files and further requirements or wheels ask for together."""
    spec = InstallSpec(
        Interpreter.chosen(python, platform, machine),
        tuple(map(canonicalize_name, extras)),
        tuple(map(canonicalize_name, groups)),
    )
    for path in files:
        text = text_files.read_limited(path)
        _refuse_other_formats(path, text)
        spec.is_lock = path.suffix.lower() in (".lock", ".toml") and bool(_TOML_LOCK.search(text))
        if not (spec.is_lock or path.suffix.lower() in (".toml", ".py") or text[:2] == "#!"):
            text_files.read(path, text, spec, spec.lines)
            continue
        spec.files.append(path)
        if len(files) + len(targets) == 1:
            spec.document = path
        elif spec.is_lock:
            raise UsageError("a lock is taken as it stands, so nothing can be added to it")
        if not spec.is_lock:
            _add_project_or_script(path, text, spec)
    for target in targets:
        wheels = wheels_in(Path(target)) if target and Path(target).is_dir() else []
        spec.lines += [text_files.parse(name, None) for name in [*map(str, wheels)] or [target]]
    if (spec.extras or spec.groups) and not (spec.projects or spec.is_lock):
        raise UsageError("--extra and --group need a pyproject.toml, a uv.lock or a pylock.toml")
    if spec.projects and spec.extras:
        stated = [metadata.read(path.parent) for path in spec.projects]
        if all(project.is_complete for project in stated):
            extras = [extra for project in stated for extra in project.extras]
            projects.require_names("extra", spec.extras, extras, spec.projects[0])
    if spec.document:
        asked = python
        if not (python or machine or spec.document.name.startswith("pylock.")):
            asked = projects.pinned_python(spec.document.absolute().parent)
            spec.interpreter = Interpreter.chosen(asked, platform, None)
        spec.interpreter = _admitted(spec.document, text, spec.interpreter, asked)
    return spec


def _admitted(path: Path, text: str, interpreter: Interpreter, asked: str | None) -> Interpreter:
    """Return the interpreter if the file admits it. "3.12" stands for any release of 3.12."""
    python = interpreter.python
    stated = re.search(r"(?m)^(?:# )?requires-python *= *[\"'](.*?)[\"']", text)
    with suppress(InvalidSpecifier):  # The installer says what is wrong with it.
        if stated and not SpecifierSet(stated[1]).contains(python, prereleases=True):
            patches = range(_MAX_PATCH) if asked and asked.count(".") == 1 else ()
            if later := [*SpecifierSet(stated[1]).filter(f"{asked}.{n}" for n in patches)]:
                return Interpreter(later[0], interpreter.platform_tag)
            raise UsageError(
                f"{path} requires Python {stated[1]}, which rules out {python}",
                "give the version to audit for, as in --python 3.12",
            )
    return interpreter


def constraints_in(path: Path, text: str, spec: InstallSpec) -> list[str]:
    """Return the lines of a constraints file that hold a package to some releases."""
    alone = InstallSpec(spec.interpreter)
    text_files.read(path, text, alone, alone.constraints)
    return [str(line.requirement) for line in alone.constraints if line.name and not line.place]


def _add_project_or_script(path: Path, text: str, spec: InstallSpec) -> None:
    """Add the lines that stand for the file where it is not all that is installed."""
    if path.suffix.lower() != ".toml":
        for spelled in projects.script_metadata(path, text).get("dependencies", ()):
            location = Location(path, text[: max(text.find(spelled), 0)].count("\n") + 1)
            spec.lines.append(text_files.parse(spelled, location))
        return
    spec.projects.append(path)
    if projects.check(path, spec):
        extras = f"[{','.join(spec.extras)}]" if spec.extras else ""
        line = text_files.parse(f"{path.absolute().parent}{extras}", None)
        spec.lines.append(replace(line, location=Location(path, 1)))


def _refuse_other_formats(path: Path, text: str) -> None:
    if "lock" in path.name.lower() and not text.strip():
        raise ConfigError(f"{path} is empty", "write the lock again")
    if path.name == "pyproject.toml" or path.suffix == ".py":
        return
    for known in documents.read_toml(Path(__file__).with_name("other_formats.toml"))["format"]:
        if re.search(known["text"], text):
            raise ConfigError(f"{path} is {known['name']}, which -r does not take", known["fix"])
