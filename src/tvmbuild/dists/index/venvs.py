"""Virtual environments and dependency resolution, through uv and the user's index settings."""

import os
import sys
import tomllib
from collections.abc import Iterable
from pathlib import Path

from packaging.requirements import Requirement

from tvmbuild.dists.index.installer import Installer, run_uv


def create(folder: Path, python: Path | str) -> Path:
    """Make an empty environment, and return its interpreter."""
    _uv("create an environment", "venv", "--clear", "--no-project", "--python", python, folder)
    return folder / "bin" / "python"


def install_files(python: Path, wheels: Iterable[Path], platform: str | None = None) -> None:
    """Install exactly these wheels, with no network. `platform` admits another machine's."""
    options = ("--offline", "--no-index", "--no-deps", "--reinstall")
    machine = ("--python-platform", platform) if platform else ()
    _uv("install wheels", "pip", "install", "--python", python, *options, *machine, *wheels)


def install_for(
    folder: Path, wheels: Iterable[Path], python: str, platform: str, without: Iterable[str]
) -> None:
    """Fill a folder for another machine's Python, leaving out the dependencies named."""
    machine = ("--python-version", python, "--python-platform", platform)
    install(Path(sys.executable), wheels, (), (f"--target={folder}", *machine), without)


def install(
    python: Path,
    requirements: Iterable[str | Path],
    overrides: Iterable[str] = (),
    uv_options: Iterable[str] = (),
    excludes: Iterable[str] = (),
) -> None:
    """Install wheels and requirements with their dependencies. Nothing is built from source."""
    lines = [r.absolute().as_uri() if isinstance(r, Path) else r for r in requirements]
    # An address with a token must keep uv from its cache, which would store the address.
    links = [("link", line) for line in lines if "://" in line]
    with Installer(given=links, is_own=True) as installer:
        command = ["install", "-r", "-", "--only-binary=:all:", *uv_options]
        for name, listed in (("overrides", [*overrides]), ("excludes", [*excludes])):
            (path := installer.scratch / f"{name}.txt").write_text("\n".join(listed), "utf-8")
            command += [f"--{name}={path}"] if listed else []
        installer.uv_pip("install the wheels", *command, text="\n".join(lines), python=python)


def resolve(requirements: Iterable[str], python: str, platform: str) -> list[Requirement]:
    """Return exact pins for a Python version and a platform such as `x86_64-manylinux_2_28`."""
    machine = ("--no-universal", "--python-version", python, "--python-platform", platform)
    options = ("--only-binary=:all:", "--resolution=highest", "--format=pylock.toml", *machine)
    with Installer(is_own=True) as installer:
        text = "\n".join(requirements)
        lock = installer.uv_pip("resolve the requirements", "compile", "-", *options, text=text)
    packages = tomllib.loads(lock).get("packages", ())
    return [Requirement(f"{package['name']}=={package['version']}") for package in packages]


def _uv(action: str, *arguments: str | Path) -> None:
    """Run a command that needs no index, and so none of the user's settings."""
    env = {k: v for k, v in os.environ.items() if not k.startswith("UV_")}
    run_uv(action, [*arguments, "--no-config", "--no-cache"], env)
