"""The shipped stacks, built for real. A cold cache makes this take hours."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.rebuild.stacks import TORCH, built, tvmbuild, variant, verified
from tvmbuild.dists import venvs
from tvmbuild.dists.index import Index
from tvmbuild.rebuild import locking
from tvmbuild.rebuild.catalog import Catalog

pytestmark = pytest.mark.real

SLICES = {
    "tvm": (
        "tests/python",
        "codegen/test_target_codegen_llvm.py codegen/test_target_codegen_x86.py "
        "codegen/test_target_codegen_aarch64.py codegen/test_target_codegen_arm.py "
        "codegen/test_target_codegen_cross_llvm.py codegen/test_codegen_error_handling.py runtime",
    ),
    "tilelang": ("testing/python", "arith analysis layout"),
    "xgrammar": (
        "tests/python",
        "test_grammar_parser.py test_grammar_matcher_basic.py test_grammar_matcher_ebnf.py "
        "test_grammar_matcher_regex.py test_json_schema_converter.py test_regex_converter.py "
        "test_serialization.py test_token_bitmask_operations.py",
    ),
}
LEFT_OUT = {
    "tvm": (
        # They look for an older LLVM's choice of instructions. LLVM 23 takes NEON for the first
        # four, loads with ldr for the fifth, and no longer has SVE follow from v9a.
        *(f"test_{operator}[float" for operator in ("max", "min", "eq", "neq")),
        "test_not[",
        "test_vscale_range_function_attribute[+v9a",
        # They compile a server from headers that only a source tree has.
        "test_rpc_remote_module",
        "test_rpc_return_remote_object",
    ),
    # They compile for whichever GPU is present.
    "tilelang": (
        "test_valid_loop",
        "nested_loop_checker.py",
        "test_parallel_local_index_rejected",
        "test_parallel_independent_local_index_allowed",
        "test_layout_infer_compiles_and_runs",
        "choose_smallest_replication",
        "test_reject_fragment_write_from_non_owner_threads",
        "test_scalar_reduce_accumulator_owner_layout",
    ),
    # It tests torch's compiler.
    "xgrammar": ("torch_compile",),
}


@pytest.mark.parametrize("stack", ["default", "tilelang-0.1.9"])
def test_a_stack_passes_audit_and_verify(stack):
    tvmbuild("audit", built("--stack", stack), "--fail-on", "warning")
    outcomes = verified(built("--stack", stack), "--with", TORCH)

    for name in ("tilelang-error", "tilelang-then-xgrammar", "tilelang-rpc-release"):
        assert outcomes[name]["status"] == "passed"


def test_published_tilelang_fails_where_the_rebuilt_one_passes(tmp_path):
    # xgrammar 0.2.9 no longer exports the inline code through which the two crash.
    with Index() as index:
        for pin in ("tilelang==0.1.9", "xgrammar==0.2.3", "apache-tvm-ffi==0.1.11"):
            wheel = index.best_wheel(pin)
            shutil.copy(index.fetch(wheel.project, wheel.filename), tmp_path)
    names = ("tilelang-error", "tilelang-then-xgrammar", "tilelang-rpc-release", "tilelang-gemm")
    options = ("--with", TORCH, *(f"--scenario={name}" for name in names))
    outcomes = verified(tmp_path, *options, status=1)

    assert [outcomes[name]["signal"] for name in names[:2]] == ["SIGSEGV", "SIGSEGV"]
    assert [outcomes[name]["status"] for name in names[2:]] == ["failed", "passed"]

    (rebuilt,) = built("--stack", "tilelang-0.1.9").glob("tilelang-*.whl")
    others = [*tmp_path.glob("xgrammar-*.whl"), *tmp_path.glob("apache_tvm_ffi-*.whl")]
    outcomes = verified(rebuilt, *others, *options)
    assert [outcomes[name]["status"] for name in names] == ["passed"] * 4


def test_tvm_holds_llvm_and_exports_none_of_it(tmp_path):
    for wheel in built("tvm").glob("*.whl"):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(tmp_path)
    libraries = sorted(tmp_path.rglob("*.so"))
    listing = subprocess.check_output(["nm", "-DC", "--defined-only", *libraries], text=True)

    assert b"LLVM ERROR" in (tmp_path / "tvm/lib/libtvm_compiler.so").read_bytes()
    assert "TVMBackendAllocWorkspace" in listing
    names = [line.split(" ", 2)[2] for line in listing.splitlines() if line.count(" ") > 1]
    assert [name for name in names if name.startswith(("llvm::", "LLVM", "mlir::"))] == []


def test_the_same_tvm_unsealed_fails_the_audit_and_crashes(tmp_path):
    text = (Catalog().recipe_folder("tvm") / "recipe.toml").read_text()
    changes = {
        text[text.index("[exports.") : text.index("[wheel]")]: "",
        '"ffi-run-path.patch"': '"unsealed.patch"',
        '["tvm_compiler", "tvm_runtime", "tvm_deploy"]': '["tvm"]',
        '"tvm/lib/libtvm_compiler.so", "tvm/lib/libtvm_runtime.so"': '"tvm/lib/libtvm.so"',
    }
    options = variant("unsealed", changes, tmp_path)
    out = tvmbuild("build", *options, "-w", tmp_path / "out", status=1)
    print(out)

    assert "error[llvm-export] tvm/lib/libtvm.so" in out
    refused = Path(out.rpartition("stays at ")[2].strip())
    outcomes = verified(tmp_path / "out", refused, "--scenario=tvm-[lt]*", status=1)
    print(outcomes["tvm-then-triton"])
    assert outcomes["tvm-llvm-kernel"]["status"] == "passed"
    assert outcomes["tvm-then-triton"]["signal"] in ("SIGSEGV", "SIGABRT")


@pytest.mark.parametrize(
    ("recipe", "options"), [("xgrammar", ["--no-compiler-cache"]), ("tvm", [])]
)
def test_two_builds_in_different_folders_are_identical(recipe, options):
    for wheel in built(recipe).glob("*.whl"):
        assert tvmbuild("build", "--from", wheel, *options).startswith("identical")


@pytest.mark.parametrize("recipe", SLICES)
def test_upstream_tests_pass_on_the_installed_wheel(recipe, tmp_path):
    folder, selection = SLICES[recipe]
    # Only the tests are kept, so that nothing can import the source tree instead of the wheel.
    with Index() as index, locking.source_tree(Catalog(), recipe, "0.1.11", index) as (tree, _):
        tests = shutil.copytree(tree / folder, tmp_path / "tests")
    if recipe == "tvm":
        (tests / "conftest.py").write_text('pytest_plugins = ["tvm.testing.plugin"]\n')
    python = venvs.create(tmp_path / "env", sys.executable)
    extras = ["pytest"] if recipe == "tvm" else ["pytest", "pytest-run-parallel", TORCH]
    venvs.install(python, [*built(recipe).glob("*.whl"), *extras])
    report = tmp_path / "report.xml"
    options = ["-q", "-m", "not hf_token_required", f"--junitxml={report}"]
    options += ["-k", " and ".join(f"not {name}" for name in LEFT_OUT[recipe])]
    env = {**os.environ, "TVM_TEST_TARGETS": "llvm", "TVM_FFI_DISABLE_TORCH_C_DLPACK": "1"}
    done = subprocess.run(
        [python, "-m", "pytest", *options, *selection.split()], cwd=tests, env=env
    )

    suite = ElementTree.parse(report).getroot()[0]
    assert done.returncode == 0
    assert int(suite.get("tests")) - int(suite.get("skipped")) > 50
