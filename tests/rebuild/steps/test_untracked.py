"""The copy that a build takes gives the wheel that the checkout itself gives."""

import subprocess
import sys
import zipfile

import pytest
from uv import find_uv_bin

from tvmbuild.dists import checkouts
from tvmbuild.rebuild.steps import untracked

PROJECT = '[project]\nname = "demo"\nversion = "1"\n'
BACK_ENDS = {
    "setuptools.build_meta": (
        ["setuptools", "setuptools-scm"],
        '[tool.setuptools]\npackages = ["demo"]\npackage-data = {demo = ["generated.dat"]}\n',
    ),
    "hatchling.build": (["hatchling"], '[tool.hatch.build]\nartifacts = ["generated.dat"]\n'),
    "poetry.core.masonry.api": (
        ["poetry-core"],
        '[tool.poetry]\ninclude = [{path = "demo/generated.dat", format = "wheel"}]\n',
    ),
}
FILES = ("__init__.py", "table.json", ".env", "my key.pem", "keys/a.pem", "generated.dat")


def git(folder, *words):
    identity = ("-c", "user.name=x", "-c", "user.email=x@example.com", "-c", "commit.gpgsign=false")
    subprocess.run(["git", *identity, *words], cwd=folder, check=True, capture_output=True)


def members(tree, output):
    build = [find_uv_bin(), "build", "-q", "--wheel", "--python", sys.executable, "-o", output]
    subprocess.run([*build, tree], check=True)
    with zipfile.ZipFile(next(output.glob("*.whl"))) as wheel:
        return {name.removeprefix("demo/") for name in wheel.namelist() if "dist-info" not in name}


@pytest.mark.parametrize("back_end", BACK_ENDS)
def test_ignored_files_stay_out_unless_the_project_names_them(tmp_path, back_end):
    checkout, (requires, settings) = tmp_path / "repository/python", BACK_ENDS[back_end]
    for name in FILES:
        (checkout / "demo" / name).parent.mkdir(parents=True, exist_ok=True)
        (checkout / "demo" / name).write_text("\n")
    system = f"[build-system]\nrequires = {requires}\nbuild-backend = {back_end!r}\n"
    (checkout / "pyproject.toml").write_text(system + PROJECT + settings)
    (checkout.parent / ".gitignore").write_text(".env\n*.pem\n*.dat\n")
    for words in (["init"], ["add", "-A"], ["commit", "-m", "First"]):
        git(checkout.parent, *words)
    found = untracked.of(checkout)
    for name in ("told", "control"):
        checkouts.copy(checkout, checkouts.files(checkout), tmp_path / name)
        (tmp_path / name / ".git_archival.txt").write_text(f"node: {'a' * 40}\n")

    untracked.tell_back_ends(found, tmp_path / "told")

    assert ".env" in members(tmp_path / "control", tmp_path / "control-out")
    wanted = {"__init__.py", "table.json", "generated.dat"}
    assert members(tmp_path / "told", tmp_path / "out") == wanted
    untracked.remove_ignored(found, tmp_path / "told")
    assert not (tmp_path / "told/demo/.env").exists() and (checkout / "demo/.env").exists()


def test_a_folder_that_an_outer_repository_ignores_loses_nothing(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/setup.py").touch()
    (tmp_path / ".gitignore").write_text("*\n")
    git(tmp_path, "init")

    assert untracked.of(tmp_path / "project").ignored == ()
