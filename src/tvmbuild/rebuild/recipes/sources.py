"""Turn a job's source into a patched tree: from an archive, a git commit or the user's checkout."""

import hashlib
import os
import re
import shutil
import tempfile
import urllib.parse
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError

from filelock import FileLock
from packaging.requirements import Requirement

from tvmbuild import processes, redaction, storage
from tvmbuild.dists import checkouts, unpacking
from tvmbuild.dists.index.files import Index
from tvmbuild.errors import BuildError, ConfigError, FetchError, InputError, UsageError
from tvmbuild.rebuild.recipes.catalog import Catalog
from tvmbuild.rebuild.recipes.locks import Wheels
from tvmbuild.rebuild.recipes.plans import Job, Patch
from tvmbuild.rebuild.recipes.schema import Source

PATCH_OPTIONS = ("-p1", "--forward", "--batch", "--fuzz=0", "--no-backup-if-mismatch")
_USER_INFO = re.compile(r"^(https?://)[^/]*@([^/]*/)")


def pin(source: Source, ffi: str, recipe_folder: Path, index: Index) -> dict[str, str]:
    """Return the file name and hash that a source's archive has now, for the lock."""
    if source.sdist:
        sdist = index.sdist(source.sdist.replace("{ffi}", ffi))
        archive = index.fetch(sdist.project, sdist.filename, sdist.sha256)
    elif source.url:
        archive = _download(source.url, None)
    elif source.path:
        archive = _local(recipe_folder / source.path)
    else:
        return {}
    return {archive.name: storage.sha256_of(archive)}


def unpack(job: Job, folder: Path, destination: Path, index: Index) -> None:
    """Make `destination` the job's tree, unpatched. `folder` is as in `Plan.folders`."""
    if job.checkout:
        checkouts.copy(folder, checkouts.files(folder), destination)
        if checkouts.digest(destination) != job.checkout:
            raise UsageError(f"{folder} has changed since the build began", "run it again")
        return
    source = job.recipe.source
    with tempfile.TemporaryDirectory(dir=destination.parent) as scratch:
        root = Path(scratch) / "tree"
        if source.git and source.commit:
            clone = _clone(source.git, source.commit)
            shutil.copytree(clone, root, symlinks=True, ignore=shutil.ignore_patterns(".git"))
        else:
            root.mkdir()
            unpacking.unpack(_archive(job, folder, index), root, source.folder)
            entries = list(root.iterdir())
            if len(entries) == 1 and not (source.folder and (root / source.folder).is_dir()):
                root = entries[0]
        tree = root / (source.folder or "")
        if not tree.is_dir():
            raise ConfigError(f"the source of {job.name} has no folder {source.folder or '.'}")
        tree.rename(destination)
    # Some sdists ship the `.git` files of their submodules, which point nowhere.
    for link in destination.glob("**/.git"):
        if link.is_file():
            link.unlink()


@contextmanager
def source_tree(
    catalog: Catalog, name: str, ffi: str, index: Index
) -> Iterator[tuple[Path, dict[str, str]]]:
    """Yield a recipe's unpatched source in a temporary folder, and its archive's name and hash."""
    recipe, folder = catalog.recipe(name), catalog.recipe_folder(name)
    pinned = pin(recipe.source, ffi, folder, index)
    with tempfile.TemporaryDirectory() as scratch:
        tree = Path(scratch) / "source"
        unpack(Job(name, recipe, ffi, (), pinned, {}, {}), folder, tree, index)
        yield tree, pinned


def fetch_wheels(wheels: Wheels, index: Index) -> list[Path]:
    return [index.fetch(name.partition("-")[0], name, sha256) for name, sha256 in wheels.items()]


def applies(patch: Patch, tree: Path, tools: Path) -> bool:
    return not _patch(patch, tree, tools, "--dry-run").status


def _patch(patch: Patch, tree: Path, tools: Path, *options: str) -> processes.Exit:
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        file.write(patch.text.removesuffix("\n") + "\n")
        file.flush()
        command = [str(tools / "bin" / "patch"), *PATCH_OPTIONS, *options, "--input", file.name]
        return processes.run(command, cwd=tree, env={})


def apply_patches(patches: Sequence[Patch], tree: Path, tools: Path) -> None:
    for patch in patches:
        done = _patch(patch, tree, tools)
        if done.status:
            raise BuildError(
                f"the patch {patch.name} does not apply:\n  " + "\n  ".join(done.tail[-12:]),
                "update the patch, or drop it from a copy of the recipe and pass --recipes DIR",
            )


def _archive(job: Job, recipe_folder: Path, index: Index) -> Path:
    source = job.recipe.source
    if len(job.source) != 1:
        raise ConfigError(f"the lock has no source for {job.name}", "run `tvmbuild lock --upgrade`")
    ((filename, sha256),) = job.source.items()
    if source.sdist:
        project = Requirement(source.sdist.replace("{ffi}", job.ffi)).name
        return index.fetch(project, filename, sha256)
    if source.url:
        return _download(source.url, sha256)
    archive = _local(recipe_folder / (source.path or ""))
    _check_hash(archive.name, sha256, storage.sha256_of(archive))
    return archive


def _local(archive: Path) -> Path:
    if not archive.is_file():
        raise InputError(f"the source archive {archive} does not exist")
    return archive


def _check_hash(name: str, expected: str | None, actual: str) -> None:
    if expected not in (None, actual):
        raise FetchError(
            f"hash mismatch for {name}: the lock has sha256 {expected}, the file has {actual}",
            "if the change is intended, run `tvmbuild lock --upgrade`",
        )


def _download(url: str, sha256: str | None) -> Path:
    redaction.remember_addresses(url)
    name = Path(urllib.parse.urlsplit(url).path).name or "source"
    path = storage.cache_dir() / "downloads" / hashlib.sha256(url.encode()).hexdigest()[:16] / name
    if sha256 and path.is_file() and storage.sha256_of(path) == sha256:
        return path
    with storage.whole_file(path) as partial:
        try:
            with urllib.request.urlopen(url, timeout=60) as response, partial.open("wb") as file:
                shutil.copyfileobj(response, file)
        except (OSError, ValueError, HTTPException) as error:
            if isinstance(error, HTTPError):
                error.close()  # It holds the connection.
            raise FetchError(f"cannot download {url}: {error}") from None
        _check_hash(name, sha256, storage.sha256_of(partial))
    return path


def _clone(url: str, commit: str) -> Path:
    """Return a cached clone. A commit names its submodules' commits, so it pins the whole tree."""
    clone = storage.cache_dir() / "git" / commit
    clone.parent.mkdir(parents=True, exist_ok=True)
    origin = _USER_INFO.sub(r"\1\2", url)
    with FileLock(clone.with_suffix(".lock")):
        if not (clone.is_dir() and _is_pristine(url, clone)):
            shutil.rmtree(clone, ignore_errors=True)
            with tempfile.TemporaryDirectory(dir=clone.parent) as scratch:
                tree = Path(scratch) / "tree"
                _git(url, "clone", "--no-checkout", "--filter=blob:none", "--", origin, tree)
                _git(url, "-C", tree, "fetch", "origin", commit)
                _git(url, "-C", tree, "checkout", "--detach", commit)
                _git(url, "-C", tree, "submodule", "update", "--init", "--recursive")
                tree.rename(clone)
    return clone


def _is_pristine(url: str, clone: Path) -> bool:
    place = ("--git-dir", clone / ".git", "--work-tree", clone)
    try:
        return not _git(
            url, *place, "status", "--porcelain", "--ignored", "--ignore-submodules=none"
        )
    except FetchError:
        return False


def _git(url: str, *arguments: str | Path) -> tuple[str, ...]:
    if not shutil.which("git"):
        raise UsageError(f"cannot clone {url}: git is not installed")
    # The user's git settings give access; their line-ending settings must not change the tree.
    command = ["git", "-c", "core.autocrlf=false", "-c", "core.eol=lf", *arguments]
    redaction.remember_addresses(url)
    env = {**os.environ, "GIT_TERMINAL_PROMPT": "0", **_credentials_for_git(url)}
    done = processes.run(command, env=env)
    if done.status:
        raise FetchError(f"cannot clone {url}: " + " ".join(done.tail[-3:]))
    return done.tail


def _credentials_for_git(url: str) -> dict[str, str]:
    """Return variables that give git the URL's credentials, which it would store in the clone."""
    if not (found := _USER_INFO.match(url)):
        return {}
    count = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    return {
        "GIT_CONFIG_COUNT": str(count + 1),
        f"GIT_CONFIG_KEY_{count}": f"url.{found[0]}.insteadOf",
        f"GIT_CONFIG_VALUE_{count}": found[1] + found[2],
    }
