import os
import shutil
import subprocess
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from tvmbuild import storage

HERE = Path(__file__).parent
# What is slow to get and the same for everyone. Work folders and finished wheels are not shared.
SHARED = ("ccache", "conda", "downloads", "toolchains", "uv")


@dataclass
class Project:
    """A user's folder of recipes, and a cache of its own."""

    folder: Path
    cache: Path

    @property
    def recipes(self) -> Path:
        return self.folder / "recipes"

    def command(self, *arguments, env=None):
        own = ["--recipes", self.recipes] if arguments[0] in ("build", "lock") else []
        return {
            "args": [sys.executable, "-m", "tvmbuild", *map(str, [*arguments, *own])],
            "env": {**os.environ, "TVMBUILD_CACHE_DIR": str(self.cache), **(env or {})},
            "cwd": self.folder,
            "text": True,
        }

    def run(self, *arguments, env=None, status=0):
        done = subprocess.run(**self.command(*arguments, env=env), capture_output=True)
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    def add(self, name, edit=lambda text: text, files=None):
        """The probe project as the recipe `name`, in a locked stack of the same name."""
        folder = self.recipes / name
        folder.mkdir(parents=True)
        with tarfile.open(folder / "probe-1.0.tar.gz", "w:gz") as sdist:
            sdist.add(HERE / "probe", "probe-1.0")
        (folder / "recipe.toml").write_text(edit((HERE / "probe.toml").read_text()))
        for file, text in (files or {}).items():
            (folder / file).write_text(text)
        stack = self.recipes / "stacks" / f"{name}.toml"
        stack.parent.mkdir(exist_ok=True)
        stack.write_text(f'schema = 1\ntvm-ffi = "0.1.11"  # the pin\nrecipes = ["{name}"]\n')
        self.run("lock", "--stack", name)
        return folder


@pytest.fixture(scope="session")
def project(tmp_path_factory, locked_toolchain):
    cache = tmp_path_factory.mktemp("cache")
    for name in SHARED:
        (storage.cache_dir() / name).mkdir(exist_ok=True)
        (cache / name).symlink_to(storage.cache_dir() / name)
    yield Project(tmp_path_factory.mktemp("a user's project"), cache)
    shutil.rmtree(cache)
