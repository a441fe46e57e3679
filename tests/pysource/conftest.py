import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.pysource.packages import HERE, MARKERS

OPTIONAL = ["cffi", "numpy", "torch", "tvm_ffi"]


@pytest.fixture
def really_global(compiler, tmp_path_factory):
    """Return a function that imports a package, and gives the markers that became global."""

    def run(files):
        specs = [find_spec(name) for name in OPTIONAL if name in "".join(files.values())]
        if None in specs:
            pytest.skip("the control needs a package that is not installed")
        site = tmp_path_factory.mktemp("site")
        for name, text in files.items():
            (site / name).parent.mkdir(parents=True, exist_ok=True)
            (site / name).write_text(text)
        for member, marker in MARKERS.items():
            built = compiler.library(Path(member).name, "marker.c", defines=(f"MARKER={marker}",))
            (site / member).write_bytes(built.read_bytes())
        others = [Path(spec.origin).parents[1] for spec in specs]
        done = subprocess.run(
            [sys.executable, "-ISB", HERE / "control.py", site, *others],
            env={"CONTROL_MODE": "256", "CONTROL_FLAG": "RTLD_GLOBAL"},
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 0, done.stderr
        return set(done.stdout.split())

    return run
