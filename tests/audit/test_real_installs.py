"""`audit -r` on published packages. The constraints are proved by installing and running."""

import subprocess
import sys
import time
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.corpus import cases
from tests.installing import installed

pytestmark = pytest.mark.real

SAVE = "import tvm; tvm.ir.save_json(tvm.tirx.IntImm('int32', 1))"
JIT = "import tvm_ffi_orcjit, triton; tvm_ffi_orcjit.ExecutionSession()"


def audit(*arguments):
    command = [sys.executable, "-m", "tvmbuild", "audit", "--no-policy", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("requirements", "code", "pinned"),
    [
        (["apache-tvm<=0.27.0.post1"], SAVE, ["apache-tvm-ffi"]),
        (["apache-tvm-ffi-orcjit<=0.1.3", "triton==3.7.1"], JIT, []),
        (["apache-tvm-ffi-orcjit==0.1.0", "triton<=3.7.1"], JIT, ["triton"]),
    ],
    ids=["tvm", "orcjit", "old-orcjit"],
)
def test_the_constraints_give_an_install_that_runs(
    requirements, code, pinned, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Path("r.txt").write_text("\n".join(requirements))
    done = audit("-r", "r.txt", "--constraints", "c.txt")
    assert done.returncode == 0, done.stderr
    pins = [line for line in Path("c.txt").read_text().splitlines() if not line.startswith("#")]
    print(pins)

    assert [pin.partition("=")[0].rstrip("<>") for pin in pins] == pinned
    for name, constraints, crashes in (("pinned", "c.txt", False), ("plain", "r.txt", bool(pins))):
        python = installed(tmp_path / name, requirements, "-c", constraints)
        status = subprocess.run([python, "-c", code], capture_output=True, check=False).returncode
        assert status == (-11 if crashes else 0)


def test_a_second_run_on_a_lock_is_quick(facts, tmp_path):
    source, lock = cases.FOLDER / "scientific.txt", tmp_path / "pylock.toml"
    compile_ = [find_uv_bin(), "-q", "pip", "compile", "--python", sys.executable, "--no-deps"]
    subprocess.run([*compile_, source, "-o", lock], check=True)
    seconds, runs = [], []
    for _ in range(2):
        start = time.perf_counter()
        runs.append(audit("-r", lock))
        seconds.append(time.perf_counter() - start)
    print(seconds)

    assert (runs[0].returncode, runs[1].stdout) == (0, runs[0].stdout)
    assert ("downloading" in runs[0].stderr, runs[1].stderr) == (True, "")
    assert seconds[1] < seconds[0] / 5
