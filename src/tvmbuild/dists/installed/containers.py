"""The environments under a folder that is not one itself, such as a container's unpacked root."""

import os
from pathlib import Path

from tvmbuild.dists.installed import site_folders
from tvmbuild.errors import InputError

_KERNEL = ("proc", "sys", "dev")
_CACHES = {".cache", ".git", "node_modules", "__pycache__"}
_SYSTEM_DATA = ("usr/share", "usr/include", "var/cache")
_MARKS = ("pyvenv.cfg", "conda-meta")
_SITES = ("site-packages", "dist-packages")


def environments(folder: Path) -> list[Path]:
    """Return the folder if it is an environment or holds none, and else those that it holds."""
    # Where `lib` links to `usr/lib`, a root also looks like an environment.
    is_root = (folder / "usr").is_dir() and not any((folder / mark).exists() for mark in _MARKS)
    if not folder.is_dir() or (not is_root and (_sites_of(folder) or any(folder.glob("*.whl")))):
        return [folder]
    found: list[Path] = []
    for site in _sites_under(folder):
        # Debian's Python has two folders, which lie three and four steps below its prefix.
        prefixes = [p for p in site.parents[1:4] if p != folder and p.is_relative_to(folder)]
        owners = [prefix for prefix in prefixes if site.resolve() in _sites_of(prefix)]
        found.append(owners[-1] if owners else site)
    return [*dict.fromkeys(found)] or [folder]


def _sites_of(prefix: Path) -> set[Path]:
    try:
        return {site.resolve() for site in site_folders.site_folders(prefix)}
    except InputError:
        return set()


def _sites_under(root: Path) -> list[Path]:
    """Return the folders that hold installed packages. Links are not followed."""

    def refuse(error: OSError) -> None:
        raise InputError(
            f"cannot search {error.filename} for environments: {error.strerror}",
            "give --env the environment's own folder",
        )

    sites, kernel = [], {root / name for name in _KERNEL}
    # Installers keep unpacked wheels in such places, so only a real environment counts there.
    caches = {root / name for name in _SYSTEM_DATA}
    for place, folders, files in os.walk(root, onerror=refuse):
        here = Path(place)
        is_cache = here in caches and not any(mark in (*folders, *files) for mark in _MARKS)
        # `pip install --target` fills a folder of any name. A checkout may hold an .egg-info.
        suffixes = (".dist-info", ".egg-info") if here.name in _SITES else (".dist-info",)
        if not is_cache and any(name.endswith(suffixes) for name in folders):
            sites.append(here)
            folders.clear()
        folders[:] = sorted(name for name in folders if here / name not in kernel)
        of_conda = {"pkgs"} if "conda-meta" in folders else set()
        caches.update(here / name for name in folders if is_cache or name in _CACHES | of_conda)
    return sites
