"""The name, version and requirements that a source tree states, without building it."""

import ast
import configparser
import re
import tomllib
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from email import message_from_string
from importlib.metadata import PathDistribution
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.version import Version

from tvmbuild import documents

MAX_FILE_SIZE = 4 << 20
UNKNOWN_VERSION = "9999"
"""Stands for a version that only a build would tell. It meets the lower bounds of dependants."""
MALFORMED = (ValueError, TypeError, AttributeError, LookupError, SyntaxError, RecursionError)
"""What reading a file of another shape than its format's raises."""

_ASKS_THE_MACHINE = re.compile(r"\b(version_info|platform|environ|getenv|os\.name|sys\.version)\b")
_Lists = Mapping[str, Iterable[str]]
"""The requirements of each extra. Those of the extra "" always hold."""


@dataclass(frozen=True)
class SourceMetadata:
    name: str
    version: str
    requires: tuple[str, ...]
    """As in Requires-Dist."""
    extras: tuple[str, ...] = ()
    requires_python: str = ""
    is_complete: bool = True
    """False if a build may tell of further requirements."""
    is_static: bool = False
    """Whether pyproject.toml states all of this, so that uv needs no build to learn it."""


def read(folder: Path) -> SourceMetadata:
    pyproject = read_pyproject(folder)
    project, config = table(pyproject, "project"), read_setup_cfg(folder)
    info = message_from_string(read_text(folder, "PKG-INFO"))
    arguments = _setup_arguments(folder)

    def first(key: str, *more: object) -> str:
        values = (project.get(key), info[key], *more, table(pyproject, "tool", "poetry").get(key))
        return next((value for value in values if value and isinstance(value, str)), "")

    name = first("name", arguments.get("name"), config.get("metadata", "name", fallback=""))
    stated = first("version", arguments.get("version"), config["metadata"].get("version"))
    version = UNKNOWN_VERSION
    with suppress(ValueError):
        version = str(Version(stated))
    requires, extras, dynamic = None, info.get_all("Provides-Extra", []), project.get("dynamic")
    with suppress(*MALFORMED, OSError):
        lists = _of_pyproject(folder, pyproject) if project else _of_setup(folder, arguments)
        requires = _recorded(folder, arguments) if lists is None else _requires_dist(lists)
        extras = [*extras, *(extra.partition(":")[0] for extra in lists or ())]
    is_complete = requires is not None
    with suppress(*MALFORMED):
        requires = requires or _requires_dist({"": project.get("dependencies", ())})
    return SourceMetadata(
        re.sub(r"[^A-Za-z0-9]+", "-", name or folder.resolve().name).strip("-") or "unnamed",
        version,
        requires or (),
        tuple(filter(None, dict.fromkeys(extras))),
        first("requires-python", arguments.get("python_requires")),
        is_complete=is_complete,
        is_static="version" in project and not dynamic,
    )


def read_text(folder: Path, name: str) -> str:
    """Return the text of a small regular file inside the folder, and otherwise an empty string."""
    path = folder / name
    with suppress(OSError, ValueError, RuntimeError):
        is_inside = path.resolve().is_relative_to(folder.resolve())
        if is_inside and path.is_file() and path.stat().st_size <= MAX_FILE_SIZE:
            return documents.decoded(path.read_bytes(), "replace")
    return ""


def read_pyproject(folder: Path) -> dict[str, Any]:
    with suppress(*MALFORMED):
        return tomllib.loads(read_text(folder, "pyproject.toml"))
    return {}


def read_setup_cfg(folder: Path) -> configparser.ConfigParser:
    config = configparser.ConfigParser(interpolation=None, strict=False)
    config.read_dict({"metadata": {}, "options": {}, "options.extras_require": {}})
    with suppress(configparser.Error):
        config.read_string(read_text(folder, "setup.cfg"))
    return config


def parse_python(folder: Path, name: str) -> ast.Module | None:
    """Return a file's syntax tree, which is empty if there is no file, or None if it has none."""
    text = read_text(folder, name)
    if not text and (folder / name).exists() and (folder / name).stat().st_size:
        return None
    with suppress(*MALFORMED, MemoryError), warnings.catch_warnings(action="ignore"):
        return ast.parse(text)
    return None


def table(data: Any, *keys: str) -> dict[str, Any]:
    """Return the TOML table at these keys, or an empty one."""
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, dict) else {}


def _of_pyproject(folder: Path, pyproject: dict[str, Any]) -> _Lists | None:
    project, files = pyproject["project"], table(pyproject, "tool", "setuptools", "dynamic")
    lists = {"": project.get("dependencies", ()), **project.get("optional-dependencies", {})}
    for key in {"dependencies", "optional-dependencies"}.intersection(project.get("dynamic", ())):
        if key not in files:
            return None
        for extra, entry in ({"": files[key]} if key == "dependencies" else files[key]).items():
            names = [entry["file"]] if isinstance(entry["file"], str) else entry["file"]
            if not all((folder / name).is_file() for name in names):
                return None
            lists[extra] = [line for name in names for line in _lines(read_text(folder, name))]
    is_poetry = "dependencies" not in project and table(pyproject, "tool", "poetry", "dependencies")
    return None if is_poetry else lists


def _of_setup(folder: Path, arguments: Mapping[str, Any]) -> _Lists | None:
    """Return the lists in setup.py and setup.cfg, if those are all there is and are literal."""
    config = read_setup_cfg(folder)
    backend = table(read_pyproject(folder), "build-system").get("build-backend", "setuptools")
    has_setup = (folder / "setup.py").exists() or (folder / "setup.cfg").exists()
    always = arguments.get("install_requires", config["options"].get("install_requires", ""))
    extras = arguments.get("extras_require", dict(config["options.extras_require"]))
    is_hidden = "**" in arguments or "pbr" in arguments or str(always).startswith("file:")
    if not (has_setup and backend.startswith("setuptools")) or is_hidden or ... in (always, extras):
        return None
    lists = {"": always or (), **(extras or {})}
    return {key: _lines(v) if isinstance(v, str) else v for key, v in lists.items()}


def _recorded(folder: Path, arguments: Mapping[str, Any]) -> tuple[str, ...] | None:
    """Return the requirements that the build of an sdist wrote down, if they hold everywhere."""
    info = message_from_string(read_text(folder, "PKG-INFO"))
    listed = info.get_all("Requires-Dist", [])
    if not info["Metadata-Version"]:
        return None
    is_dynamic = "requires-dist" in map(str.lower, info.get_all("Dynamic", []))
    if Version(info["Metadata-Version"]) < Version("2.2") or is_dynamic:
        is_computed = "**" in arguments or arguments.get("install_requires") is ...
        if is_computed and _ASKS_THE_MACHINE.search(read_text(folder, "setup.py")):
            return None
        eggs = [*folder.glob("*.egg-info"), *folder.glob("*/*.egg-info")]
        if not listed and len(eggs) == 1:
            listed = PathDistribution(eggs[0]).requires or []
        elif not listed and (folder / "setup.py").exists() and is_computed:
            return None
    return _requires_dist({"": listed})


def _setup_arguments(folder: Path) -> dict[str, Any]:
    """Return the keywords of setup.py's call of `setup`. One that is not a constant is `...`.

    The key `**` stands for any that cannot be seen.
    """
    if (module := parse_python(folder, "setup.py")) is None:
        return {"**": ...}
    nodes = [*ast.walk(module)]
    calls = [n for n in nodes if isinstance(n, ast.Call) and _last_name(n.func) == "setup"]
    if len(calls) != 1:
        return {"**": ...} if module.body else {}
    names = [node.id for node in nodes if isinstance(node, ast.Name)]
    stored = [n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]
    assigned = {_last_name(n.targets[0]): n.value for n in module.body if isinstance(n, ast.Assign)}
    arguments: dict[str, Any] = {}
    for keyword in calls[0].keywords:
        value = keyword.value
        if isinstance(value, ast.Name) and value.id in assigned:
            # A list may be changed by any other use of its name, and a string only by assignment.
            is_fixed = isinstance(assigned[value.id], ast.Constant) and stored.count(value.id) == 1
            if is_fixed or names.count(value.id) == 2:
                value = assigned[value.id]
        try:
            arguments[keyword.arg or "**"] = ast.literal_eval(value)
        except MALFORMED:
            arguments[keyword.arg or "**"] = ...
    return arguments


def _last_name(node: ast.expr) -> str:
    return getattr(node, "attr", None) or getattr(node, "id", "")


def _lines(text: str) -> list[str]:
    return [line for raw in text.splitlines() if (line := re.sub(r"(^|\s)#.*", "", raw).strip())]


def _requires_dist(lists: _Lists) -> tuple[str, ...]:
    lines = []
    for key, requirements in lists.items():
        extra, _, condition = key.partition(":")  # setuptools allows `extra:marker`.
        for requirement in map(Requirement, requirements):
            markers = [requirement.marker, condition, extra and f'extra == "{extra}"']
            requirement.marker = None
            marker = " and ".join(f"({part})" for part in markers if part)
            lines.append(str(Requirement(f"{requirement} ; {marker}") if marker else requirement))
    return tuple(lines)
