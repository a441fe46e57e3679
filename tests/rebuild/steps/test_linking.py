import subprocess

from tests.rebuild.conftest import HERE
from tests.rebuild.oldest_system import run_on_oldest_system
from tvmbuild.rebuild.recipes.schema import Exports
from tvmbuild.rebuild.steps.version_scripts import version_script


def run(*command):
    return subprocess.run(command, capture_output=True, text=True)


def test_an_export_list_keeps_tvm_without_the_inline_code_of_tvm_ffi(locked_toolchain, tmp_path):
    script, library = tmp_path / "exports.map", tmp_path / "lib.so"
    script.write_text(version_script(Exports(namespaces=("tvm",), symbols=("TVM*",))))

    def exports(*options):
        run(
            locked_toolchain.cxx,
            "-shared",
            "-fPIC",
            HERE / "namespaces.cc",
            "-o",
            library,
            *options,
        )
        nm = locked_toolchain.tools / "bin/llvm-nm"
        return set(run(nm, "-DCj", "--defined-only", library).stdout.splitlines())

    everything, kept = exports(), exports(f"-Wl,--version-script={script}")
    assert {"tvm::ffi::Deleter()", "llvm::Inline()", "EmitBBHash"} <= everything - kept
    assert "non-virtual thunk to tvm::Both::Two() const" in kept
    assert kept == {
        name
        for name in everything
        if name == "TVMEntry" or ("tvm::" in name and "tvm::ffi::" not in name)
    }


def test_newer_runtime_functions_are_supplied_or_fail_the_link(locked_toolchain, tmp_path):
    link = (locked_toolchain.cxx, HERE / "runtime.cc", "-o", tmp_path / "program")

    assert run(*link).stderr == ""
    assert run(tmp_path / "program").stdout == "caught alive freed 42 b"
    assert "undefined symbol: arc4random" in run(*link, "-DTOO_NEW").stderr


def test_cxx20_runs_on_glibc_2_28_and_gcc_8s_library(locked_toolchain, tmp_path):
    cxx, unit = locked_toolchain.cxx, tmp_path / "cxx20.o"
    assert run(cxx, "-std=c++20", "-fPIC", "-c", HERE / "cxx20.cc", "-o", unit).stderr == ""

    def on_oldest_system(*link):
        options = ("-shared", "-pthread", "-Wl,--gc-sections", "-o", tmp_path / "lib.so")
        assert run(cxx, unit, *link, *options).stderr == ""
        program = f"import ctypes; ctypes.CDLL({str(tmp_path / 'lib.so')!r}).run()"
        return run_on_oldest_system(locked_toolchain, locked_toolchain.python, "-c", program)

    done = on_oldest_system()
    assert (done.stdout, done.stderr) == ("321 2.50 0xff file 1 caught 7\n", "")
    # The control is linked as an ordinary toolchain does, against a current libstdc++.
    current = locked_toolchain.tools / "lib/libstdc++.so.6"
    assert "version `GLIBCXX_3.4." in on_oldest_system(current).stderr
