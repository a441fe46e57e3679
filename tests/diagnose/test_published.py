"""Each known failure of published packages, in a real environment: run, and read from its log."""

import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.installing import installed
from tvmbuild import verify

pytestmark = pytest.mark.real

TABLES = Path(__file__).parents[1] / "audit"
NEIGHBOURS = csv.DictReader((TABLES / "neighbours.tsv").read_text().splitlines(), delimiter="\t")
TORCH = "torch==2.13.0"
STEPS = f"import sys; sys.path.append({str(Path(verify.__file__).with_name('scenarios'))!r}); "
TVM = "import tvm, pair_steps, tvm_steps; pair_steps.saved_ir(); tvm_steps.kernel()"
TILELANG = "import tilelang, tilelang_steps; tilelang_steps.gemm()"
SETS = {
    "apache_tvm_ffi_orcjit": ("import tvm_ffi_orcjit, triton", "apache-tvm-ffi-orcjit"),
    "tilelang": ("import tilelang, xgrammar, xgrammar_steps; xgrammar_steps.error()", "tilelang"),
    "apache_tvm": ("import tvm, tilelang", "tilelang"),
}
"""By a row's first package: the code that fails, and the package at fault."""
NEIGHBOUR_CAUSES = {
    "ortools": ("duplicate-library", {"ortools", "highspy"}),
    "PyQt6": ("duplicate-library", {"pyqt6-qt6", "pyside6-essentials"}),
    "opencv-contrib-python-headless": ("duplicate-library", {"opencv-python-headless"}),
    "numpy": ("numpy-abi", {"pandas"}),
    "torch": ("undefined-symbol", {"fbgemm-gpu-cpu"}),
}
CELLS = [
    ("apache-tvm==0.27.0.post1", "0.1.16", TVM, "callbacks return another type"),
    ("apache-tvm==0.27.0.post1", "0.1.15.post2", TVM, "callbacks return another type"),
    ("apache-tvm==0.27.0.post1", "0.1.13.post3", TVM, "are newer than tvm-ffi"),
    ("apache-tvm==0.27.0.post1", "0.1.12", TVM, "imports tvm::ffi::"),
    ("apache-tvm==0.25.0.post1", "0.1.16", TVM, "imports tvm::ffi::json::Stringify"),
    ("tilelang==0.1.8", "0.1.10", TILELANG, "`__slots__`"),
    ("tilelang==0.1.9", "0.1.12", TILELANG, "`__dict__`"),
    ("tilelang==0.1.9", "0.1.16", TILELANG, "imports tvm::ffi::json::Stringify"),
    ("tilelang==0.1.11", "0.1.12", TILELANG, "`__ffi_repr__`"),
    ("tilelang==0.1.16", "0.1.10", TILELANG, "uses tvm_ffi.dataclasses.Enum"),
    ("xgrammar==0.2.3", "0.1.3", "import xgrammar", "load_lib_module"),
]
"""Failing cells of tests/abi/matrix.tsv, of every class, with words from the true reason."""


def failing(rows):
    return [row for row in rows if row["result"] == "fails"]


def pin(filename):
    return "==".join(filename.split("-")[:2])


@pytest.fixture(scope="module")
def python_with(tmp_path_factory):
    """One environment is made over for each case, so that torch is installed only once."""
    python = installed(tmp_path_factory.mktemp("environment") / "env", [TORCH])
    (kept := python.with_name("kept.txt")).write_text(uv(python, "freeze"))

    def change(*groups):
        uv(python, "sync", kept)
        for group in groups:
            uv(python, "install", *group)
        return python

    return change


def uv(python, *arguments):
    command = [find_uv_bin(), "-q", "pip", *arguments, "--python", python]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def first_causes(python, code):
    """Return the first cause for the command, and that for what it prints when it runs alone."""
    command = [python, "-c", STEPS + code]
    env = os.environ | {"TVM_FFI_DISABLE_TORCH_C_DLPACK": "1", "PYTHONDONTWRITEBYTECODE": ""}
    alone = subprocess.run(command, env=env, capture_output=True, check=False)
    assert alone.returncode
    causes = []
    for arguments in (["--", *command], ["--env", python.parents[1], "-"]):
        diagnose = [sys.executable, "-m", "tvmbuild", "diagnose", "--format", "json", *arguments]
        done = subprocess.run(
            diagnose, env=env, input=alone.stderr, capture_output=True, check=False
        )
        assert done.returncode == 1, done.stderr
        found = json.loads(done.stdout)["causes"]
        print([(cause["rule"], cause["artifact"]) for cause in found])
        assert found, alone.stderr.decode()[-2000:]
        causes.append(found[0] | {"package": found[0]["artifact"].split()[0]})
    return causes


@pytest.mark.parametrize(
    "row",
    failing(csv.DictReader((TABLES / "sets.tsv").read_text().splitlines(), delimiter="\t")),
    ids=lambda row: pin(row["first"]),
)
def test_sets(row, python_with):
    code, culprit = SETS[row["first"].split("-")[0]]
    python = python_with([pin(row[key]) for key in ("first", "then", "tvm_ffi")])
    for cause in first_causes(python, code):
        assert (cause["rule"], cause["package"]) == (row["rule"], culprit)


@pytest.mark.parametrize("row", failing(NEIGHBOURS), ids=lambda row: row["requirements"].split()[0])
def test_neighbours(row, python_with):
    rule, culprits = NEIGHBOUR_CAUSES[row["requirements"].partition("==")[0]]
    python = python_with(*([line] for line in row["requirements"].split()))
    for cause in first_causes(python, row["code"]):
        assert (cause["rule"], cause["package"] in culprits) == (rule, True)


@pytest.mark.parametrize(
    ("wheel", "ffi", "code", "reason"), CELLS, ids=[f"{c[0]}+{c[1]}" for c in CELLS]
)
def test_tvm_ffi_releases(wheel, ffi, code, reason, python_with):
    python = python_with([wheel], ["--no-deps", f"apache-tvm-ffi=={ffi}"])
    for cause in first_causes(python, code):
        assert (cause["rule"], cause["package"]) == ("ffi-mismatch", wheel.partition("==")[0])
        assert reason in cause["detail"] and cause["fix"].removeprefix("uv ").startswith(
            "pip install"
        )


@pytest.mark.parametrize(
    "code",
    [
        "import tvm; {}['absent']",
        "import tvm; tvm.target.Target('no-such-kind')",
        "import ctypes, tvm; ctypes.CDLL({library!r}).boom()",
    ],
    ids=["exception", "tvm-error", "null"],
)
def test_the_users_own_fault_gets_no_cause_in_a_broken_environment(code, python_with, compiler):
    source = compiler.snippet("int *volatile nothing; int boom(void) { return *nothing; }")
    library = str(compiler.hosted("libmine.so", str(source), "-shared"))
    python = python_with(["apache-tvm==0.27.0.post1", "apache-tvm-ffi==0.1.16"])
    command = [python, "-c", code.replace("{library!r}", repr(library))]
    log = subprocess.run(command, capture_output=True, check=False).stderr
    for arguments in (["--", *command], ["--env", python.parents[1], "-"]):
        diagnose = [sys.executable, "-m", "tvmbuild", "diagnose", "--format", "json", *arguments]
        done = subprocess.run(diagnose, input=log, capture_output=True, check=False)
        document = json.loads(done.stdout)
        assert (done.returncode, document["causes"]) == (1, [])
        assert [error["rule"] for error in document["other_errors"]] == ["ffi-mismatch"]
