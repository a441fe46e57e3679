"""Published wheels, each in a fresh environment where the original crashes."""

import subprocess
import sys

import pytest

from tests.repair.conftest import HERE, SOURCES
from tvmbuild.dists.index import venvs
from tvmbuild.dists.index.files import fetch
from tvmbuild.linking.families.llvm import is_llvm
from tvmbuild.repair import RefusalError, repair
from tvmbuild.verify.selection import Scenario

pytestmark = pytest.mark.real

LINUX = "manylinux_2_27_x86_64.manylinux_2_28_x86_64"
ORCJIT = f"apache_tvm_ffi_orcjit-0.1.0-py3-none-{LINUX}.whl"
TVM = f"apache_tvm-0.27.0.post1-py3-none-{LINUX}.whl"
TILELANG = f"tilelang-0.1.9-cp38-abi3-{LINUX}.whl"
PYTHON = f"cp3{sys.version_info.minor}"
TRITON = f"triton-3.7.1-{PYTHON}-{PYTHON}-{LINUX}.whl"
CRASHES = ("SIGSEGV", "SIGABRT", "SIGBUS")


def download(filename):
    return fetch(filename.partition("-")[0], filename)


def fixed(filename, folder):
    outcome = repair(download(filename), folder / "fixed")
    assert outcome.exit_status() == 0
    assert repair(outcome.wheel, None).changes is None
    return outcome.wheel


def run(python, program, *arguments):
    """One of this folder's programs, or with `steps.py`, steps of `tvmbuild verify`."""
    path = program if program == "steps.py" else str(HERE / "programs" / program)
    return Scenario(program, path, tuple(map(str, arguments))).run(python, "test")


def assert_passes(outcome):
    assert outcome.status == "passed", "\n".join(outcome.last_lines)


@pytest.fixture
def python(tmp_path):
    return venvs.create(tmp_path / "env", sys.executable)


def test_orcjit_imports_before_triton_and_runs_an_object(compiler, python, tmp_path):
    code = compiler.object(SOURCES / "add_one.c")
    venvs.install(python, [download(ORCJIT), download(TRITON), "apache-tvm-ffi==0.1.16"])
    assert run(python, "orcjit_then_triton.py", code).signal in CRASHES

    venvs.install_files(python, [fixed(ORCJIT, tmp_path)])
    assert_passes(run(python, "orcjit_then_triton.py", code))


def test_triton_compiles_after_a_global_llvm(toolchain, python, tmp_path):
    llvm = next(toolchain.glob("lib/libLLVM.so.*"))
    venvs.install(python, [download(TRITON), "setuptools"])
    assert run(python, "llvm_then_triton.py", llvm).signal in CRASHES

    venvs.install_files(python, [fixed(TRITON, tmp_path)])
    assert_passes(run(python, "llvm_then_triton.py", llvm))
    assert_passes(run(python, "triton_plugins.py"))


def test_tvm_from_plain_pip_works_and_exports_no_llvm(tmp_path, visibility):
    def install(name, wheel):
        python = venvs.create(tmp_path / name, sys.executable)
        pip = [sys.executable, "-m", "pip", "--python", python, "install", "--no-compile"]
        subprocess.run([*pip, wheel], check=True, capture_output=True)
        libraries = list((tmp_path / name).glob("lib/*/site-packages/tvm/lib/*.so"))
        assert libraries
        found = (item for library in libraries for item in visibility(library).items())
        return python, [name for name, how in found if how != "HIDDEN" and is_llvm(name)]

    python, exported = install("original", download(TVM))
    assert exported
    assert run(python, "pickle_ir.py").signal in CRASHES

    python, exported = install("repaired", fixed(TVM, tmp_path))
    assert exported == []
    assert_passes(run(python, "pickle_ir.py"))
    assert_passes(run(python, "steps.py", "tvm.kernel", "tvm.error"))


def test_tilelang_survives_xgrammar(python, tmp_path):
    # Both ask for torch, and xgrammar for a triton that plays no part here.
    pins = ["xgrammar==0.2.3", "apache-tvm-ffi==0.1.11", "torch==2.13.0"]
    venvs.install(python, [download(TILELANG), *pins], ["triton; sys_platform == 'never'"])
    steps = ("import:tilelang", "xgrammar.error", "xgrammar.tokens", "tvm.error", "tilelang.gemm")
    crash = run(python, "steps.py", *steps)
    assert crash.signal in CRASHES
    assert [step for step in steps if step in crash.last_lines][-1:] == ["xgrammar.error"]

    venvs.install_files(python, [fixed(TILELANG, tmp_path)])
    assert_passes(run(python, "steps.py", *steps))


def test_tvm_for_macos_is_refused(tmp_path):
    wheel = download("apache_tvm-0.27.0.post1-py3-none-macosx_11_0_arm64.whl")

    with pytest.raises(RefusalError, match=r"libtvm_compiler\.dylib exports .* only ELF"):
        repair(wheel, tmp_path / "fixed")
    assert not (tmp_path / "fixed").exists()
