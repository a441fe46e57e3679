"""Word a result's fixes for the installer that manages the packages."""

from collections import Counter
from contextlib import suppress
from pathlib import Path

from tvmbuild.audit.fixes import Installer
from tvmbuild.audit.results import Result


def of_environment(result: Result, folder: Path) -> Installer:
    """Return the installer that most packages of an environment name."""
    names = Counter[bytes]()
    for artifact in result.artifacts:
        with suppress(OSError):
            names[(artifact.path / "INSTALLER").read_bytes().strip()] += 1
    if 2 * names[b"uv"] <= names.total():
        return "pip"
    prefix = next((p for p in (folder, *folder.parents) if (p / "pyvenv.cfg").exists()), folder)
    is_synced = prefix.name == ".venv" and (prefix.parent / "uv.lock").exists()
    return "uv project" if is_synced else "uv"


def worded(result: Result, installer: Installer) -> Result:
    return result.with_fixes(lambda fix: fix.for_installer(installer))
