"""The audit reads the very files that uv and pip really install, on generated projects.

With `-m "" -s`, pytest runs all 500 of them and prints the tally.
"""

import subprocess
import sys
import zipfile
from collections import Counter

import pytest
from uv import find_uv_bin

from tests.dists.requirements.projects import Generated
from tvmbuild.audit import Request, audit
from tvmbuild.errors import TvmbuildError

PROJECTS, QUICK = 500, {0, 1, 2, 28, 410}
"""Seed 28 has one release in two indexes, and 410 extras in a project with a dynamic version."""
OWN = {"app", "member"}


def installed(site, *command):
    """Return the origin of each package that a command installs, or None if it fails."""
    if subprocess.run(command, capture_output=True, check=False).returncode:
        return None
    origins = (path for path in site.rglob("origin") if path.parent.name not in OWN)
    return {path.parent.name: path.read_text() for path in origins}


def audited(file, options=()):
    """Return the origin of each package that the audit reads, or its reason for refusing."""
    pairs = [*zip(options[::2], options[1::2], strict=True)]
    extras, groups = ([v for k, v in pairs if k == flag] for flag in ("--extra", "--group"))
    try:
        result = audit(Request(requirements=[file], extras=extras, groups=groups, cache=False))
    except TvmbuildError as error:
        return str(error)
    assert not result.failures
    return {a.package: origin_of(a) for a in result.artifacts if a.package not in OWN}


def origin_of(artifact):
    if artifact.path.suffix != ".whl":
        return "source"
    root = artifact.path if artifact.path.is_dir() else zipfile.Path(artifact.path)
    return (root / artifact.package / "origin").read_text()


def comparisons(generated, monkeypatch):
    """Yield each way of installing, what it installed, and what the audit read."""
    site, uv = generated.folder / "site", [find_uv_bin(), "--no-cache"]
    folder, options = generated.project()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("UV_PYTHON", sys.executable)
    monkeypatch.setenv("UV_PROJECT_ENVIRONMENT", str(site / "sync"))
    before = audited(folder / "pyproject.toml", options)
    assert not (folder / "uv.lock").exists()
    synced = installed(site / "sync", *uv, "sync", "--no-install-workspace", *options)
    yield "pyproject.toml", synced, before
    if synced is not None:
        yield "uv.lock", synced, audited(folder / "uv.lock", options)

    monkeypatch.chdir(folder := generated.requirements_file())
    pip = [sys.executable, "-m", "pip", "install", "--no-build-isolation", "--no-compile"]
    for name, command in (("uv", [*uv, "pip", "install"]), ("pip", [*pip, "--no-cache-dir"])):
        monkeypatch.setenv("TVMBUILD_INSTALLER", name)
        target = ("--target", site / name, "-r", "requirements.txt")
        yield name, installed(site / name, *command, *target), audited(folder / "requirements.txt")


@pytest.fixture(scope="module")
def tally():
    counts = Counter()
    yield counts
    print(dict(counts))
    assert counts["refused"] <= max(0.05 * counts["projects"], 1)


@pytest.mark.parametrize(
    "seed", [pytest.param(n, marks=[pytest.mark.real] * (n not in QUICK)) for n in range(PROJECTS)]
)
def test_the_audit_reads_what_is_installed(seed, start_index, tmp_path, monkeypatch, tally):
    generated = Generated(seed, tmp_path, [start_index("main"), start_index("extra")])
    is_refused = False
    for way, really, read in comparisons(generated, monkeypatch):
        # A refusal is true only if the installer refuses too.
        assert read == really or (really is None and isinstance(read, str)), way
        is_refused |= really is None
        tally["installs"] += 1
    tally.update(projects=1, refused=is_refused)
