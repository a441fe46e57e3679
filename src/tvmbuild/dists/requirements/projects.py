"""Projects, their uv.lock files and PEP 723 scripts, as `uv sync` would install them."""

import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from tvmbuild import documents
from tvmbuild.dists.index.installer import Installer, NeedsBuildError
from tvmbuild.dists.requirements.spec import InstallSpec
from tvmbuild.dists.source import metadata
from tvmbuild.dists.source.stand_ins import Overlay, workspace_of
from tvmbuild.errors import ConfigError, FetchError, UsageError

_SCRIPT_BLOCK = re.compile(r"(?m)^# /// script\n((?:^#(?: .*)?\n)*?)^# ///$")
_PYTHON = re.compile(r"(?:c?python[-@]?)?(3\.\d+(?:\.\d+)?)(?:-\w+-\w+-\w+)?")
# pyenv also writes the name of an environment in .python-version, and uv passes over that.
_ENVIRONMENT_NAME = re.compile(r"(?!(c?python|pypy|graalpy|pyodide)(\b|\d))[A-Za-z][\w.-]*")


def check(path: Path, spec: InstallSpec) -> bool:
    """Return whether a pyproject.toml is a package's. Raise unless its dependencies can be read."""
    data = documents.read_toml(path)
    if path.name != "pyproject.toml":
        raise ConfigError(f"{path} is neither a lock nor named pyproject.toml")
    stated = metadata.read(path.parent)
    has_members = "workspace" in metadata.table(data, "tool", "uv")
    if "project" not in data and (has_members or ("dependency-groups" in data and spec.groups)):
        return False
    is_listed = "dependencies" in metadata.table(data, "project") and not spec.extras
    if not (stated.is_complete or stated.is_static or is_listed):
        raise ConfigError(
            f"{path} does not list its dependencies under [project], and finding them out "
            "would run the project's code",
            "audit the project's requirements file or its lock",
        )
    return True


def require_names(kind: str, asked: Sequence[str], stated: Any, where: Path | str) -> None:
    """Raise for an extra or a group that is not stated, which would otherwise select nothing."""
    names = stated if isinstance(stated, list) else []
    known = sorted({canonicalize_name(str(name)) for name in names})
    if unknown := [name for name in asked if name not in known]:
        raise UsageError(f"{where} has no {kind} {unknown[0]}; it has {', '.join(known) or 'none'}")


def script_metadata(path: Path, text: str) -> dict[str, Any]:
    if not (block := _SCRIPT_BLOCK.search(text)):
        raise ConfigError(
            f"{path} is a script with no `# /// script` block of dependencies",
            "for a setup.py, audit a requirements file that holds the line `.`",
        )
    try:
        data = tomllib.loads(re.sub(r"(?m)^# ?", "", block[1]))
        documents.convert(data.get("dependencies", []), list[str], f"dependencies in {path}")
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"the script block of {path} is not valid TOML: {error}") from None
    return data


def script_settings(spec: InstallSpec) -> dict[str, Any]:
    """Return the `[tool.uv]` table of the script that was named, or whose lock was."""
    path = spec.document and (source_of(spec.document) if spec.is_lock else spec.document)
    if not (path and path.suffix.lower() != ".toml" and path.is_file()):
        return {}
    return metadata.table(script_metadata(path, documents.read_text(path)), "tool", "uv")


def pinned_python(folder: Path) -> str | None:
    """Return the version of Python that `uv sync` is told to use, or that its environment has."""
    if asked := os.environ.get("UV_PYTHON"):
        # An interpreter is never run, but its real name tells its version, as in python3.12.
        program = Path(asked, "bin/python") if Path(asked).is_dir() else Path(asked)
        found = _PYTHON.fullmatch(Path(os.path.realpath(program)).name)
        return found[1] if found else None
    root = workspace_of(folder.resolve())[0]
    for parent in (folder, root):
        if lines := re.findall(r"(?m)^[^#\s]\S*", metadata.read_text(parent, ".python-version")):
            if found := _PYTHON.fullmatch(lines[0]):
                return found[1]
            if _ENVIRONMENT_NAME.fullmatch(lines[0]):
                break
            raise UsageError(
                f"{parent / '.python-version'} names {lines[0]!r}, which is no version of CPython",
                "give the version to audit for, as in --python 3.12",
            )
    config = metadata.read_text(root, ".venv/pyvenv.cfg")
    return found[1] if (found := re.search(r"(?m)^version(?:_info)? = (3\.\d+)", config)) else None


def export_lock(spec: InstallSpec, installer: Installer) -> tuple[dict[str, Any], bool]:
    """Return the pylock of a uv.lock, and False if uv needs a build to tell if it is up to date."""
    assert spec.document
    path, folder = spec.document, installer.folder
    is_script = path.name.endswith(".py.lock")
    if not re.search(r"(?m)^[ \t]*\[\[package\]\]", documents.read_text(path)) and not is_script:
        raise ConfigError(f"{path} is empty or cut off: it locks no project", "uv lock")
    if not is_script and (path.name != "uv.lock" or not (folder / "pyproject.toml").exists()):
        _refuse_cut_off(path)
        (alone := installer.scratch / "alone").mkdir(exist_ok=True)
        _write_project_for(documents.read_text(path), alone)
        return _export(spec, installer, alone, "--frozen", "--no-config"), True
    script = [f"--script={path.stem}"] if is_script else []
    try:
        return _export(spec, installer, folder, "--locked", *script), True
    except NeedsBuildError:
        return _export(spec, installer, folder, "--frozen", *script), False
    except FetchError as error:
        # These raise for any other cause than a lock that is out of date.
        _export(spec, installer, folder, "--frozen", *script)
        python = installer.python_for_uv(spec.interpreter.python)
        changes = installer.uv(f"check {path}", "lock", "--dry-run", *script, python=python)
        cause = "\n".join([*str(error).splitlines()[1:], changes.strip()])
        raise out_of_date(path, cause) from None


def out_of_date(lock: Path, cause: str) -> ConfigError:
    fix = "uv lock" if lock.name == "uv.lock" else f"uv lock --script {source_of(lock)}"
    return ConfigError(f"{lock} is out of date, so `uv sync` would rewrite it:\n{cause}", fix)


def source_of(lock: Path) -> Path:
    """Return the script or the pyproject.toml that a lock of uv's was made from."""
    return lock.with_name(lock.stem if lock.name.endswith(".py.lock") else "pyproject.toml")


def export_project(
    spec: InstallSpec,
    installer: Installer,
    overlay: Overlay,
    pins: Sequence[str],
    variables: dict[str, str],
) -> tuple[dict[str, Any], Path]:
    """Return the pylock of a project or a script, and the folder from which its paths start.

    uv locks it in the overlay, so that the user's folder stays as it is.
    """
    assert spec.document
    folder, options = installer.folder, []
    if spec.projects:
        root = workspace_of(folder)[0]
        overlay.make_static([folder], pins={root: pins})
    else:
        import tomlkit

        data = script_metadata(spec.document, documents.read_text(spec.document))
        uv = data.setdefault("tool", {}).setdefault("uv", {})
        uv["constraint-dependencies"] = [*uv.get("constraint-dependencies", ()), *pins]
        block = "".join(f"# {line}\n" for line in tomlkit.dumps(data).splitlines())
        overlay.replace(folder / spec.document.name, f"# /// script\n{block}# ///\n")
        options.append(f"--script={spec.document.name}")
    view = overlay.open(folder)
    if not installer.is_uv and not (workspace_of(folder)[0] / "uv.lock").exists():
        variables = installer.indexes_of_pip | variables
        options += ["--no-index"] if installer.settings.is_on("no-index") else []
    return _export(spec, installer, view, *options, variables=variables), view


def _export(
    spec: InstallSpec,
    installer: Installer,
    folder: Path,
    *options: str,
    variables: Mapping[str, str] = {},
) -> dict[str, Any]:
    exported = installer.uv(
        f"work out what {spec.document} installs",
        *("export", "--format=pylock.toml", "--no-header", *options),
        *(["--no-emit-workspace"] if spec.is_lock and "--script" not in str(options) else []),
        *(f"--extra={name}" for name in spec.extras),
        *(f"--group={name}" for name in spec.groups),
        python=installer.python_for_uv(spec.interpreter.python),
        folder=folder,
        variables=variables,
    )
    # The export keeps the wheels that `uv sync` is told not to use.
    data, uv = tomllib.loads(exported), installer.uv_settings
    built = set(map(canonicalize_name, uv["no-binary-package"]))
    for package in data.setdefault("packages", []):
        if "sdist" in package and (uv.is_on("no-binary") or package["name"] in built):
            package.pop("wheels", None)
    return data


def _refuse_cut_off(lock: Path) -> None:
    """Raise if a package is needed by nothing: uv would export what is left of such a lock."""
    text = documents.read_text(lock)
    needed = set(re.findall(r'\{ *name *= *"([\w.-]+)"', text))
    with suppress(*metadata.MALFORMED):  # uv says what is wrong with it.
        for package in documents.read_toml(lock)["package"]:
            is_local = {"editable", "virtual"}.intersection(package.get("source", ()))
            if not (is_local or package["name"] in needed):
                cause = f"nothing in it needs {package['name']}"
                raise ConfigError(f"{lock} is cut off: {cause}", "uv lock")


def _write_project_for(lock: str, folder: Path) -> None:
    """Put a lock that has no project beside the least pyproject.toml that uv will take for one."""
    (folder / "uv.lock").write_text(lock, "utf-8")
    root = re.search(r'name = "([\w.-]+)"\n(version = .*\n)?source = \{ \w+ = "\." \}', lock)
    if root:
        (folder / "pyproject.toml").write_text(f'[project]\nname = "{root[1]}"\nversion = "0"\n')
