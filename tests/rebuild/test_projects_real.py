"""`tvmbuild build PATH` with each back end, on two tvm-ffi releases, natively and for Thor."""

import ctypes.util
import resource
import shutil
import zipfile

import pytest

from tests.rebuild.checkouts import checkout, exports, only_wheel, requirements
from tests.rebuild.conftest import HERE
from tests.rebuild.oldest_system import run_on_oldest_system
from tests.rebuild.stacks import tvmbuild
from tvmbuild.dists.index import venvs
from tvmbuild.dists.index.files import Index
from tvmbuild.dists.wheel import provenance_files
from tvmbuild.dists.wheel.reader import read_wheel

pytestmark = pytest.mark.real


def built(source, folder, *options):
    """Return the one wheel. The gate has imported it, and run the project's test command."""
    assert "not run" not in tvmbuild("build", source, "-w", folder / "out", *options)
    return only_wheel(folder / "out")


@pytest.mark.parametrize("target", ["linux-x86_64", "thor"])
@pytest.mark.parametrize("ffi", [("--ffi", "0.1.11"), ()], ids=["0.1.11", "newest"])
@pytest.mark.parametrize("name", ["with_cmake", "with_meson", "with_setuptools"])
def test_each_back_end(name, ffi, target, locked_toolchain, tmp_path):
    wheel = built(checkout(name, tmp_path), tmp_path, *ffi, "--target", target)
    tvmbuild("audit", wheel, "--fail-on", "warning", "--target", target)

    assert [s for s in exports(wheel) if not s.startswith(("__tvm_ffi_", "_ZN4demo"))] == []
    if target == "thor":
        return
    site, python = tmp_path / "site", locked_toolchain.target.python
    wanted = [wheel, f"apache-tvm-ffi=={provenance_files.read(wheel).tvm_ffi}"]
    venvs.install_for(site, wanted, python, locked_toolchain.target.uv_platform, ())
    check = HERE / "projects" / name / "check.py"
    command = (locked_toolchain.python, "-P", check)
    done = run_on_oldest_system(locked_toolchain, *command, PYTHONPATH=str(site))
    assert (done.returncode, done.stderr) == (0, "")


def test_a_one_file_project_takes_under_30_cpu_seconds(tmp_path):
    source = checkout("with_setuptools", tmp_path)
    built(source, tmp_path)
    (source / "README").write_text(str(tmp_path))
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    built(source, tmp_path, "--no-compiler-cache")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)

    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    print(f"{seconds:.1f} CPU-seconds")
    assert seconds < 30


@pytest.mark.parametrize(("name", "count"), [("with_cmake", 1), ("with_setuptools", 2)])
def test_a_wheel_that_suits_several_pythons_is_built_once(name, count, tmp_path):
    pythons = ("--python", "3.14", "--python", "3.10")
    out = tvmbuild("build", checkout(name, tmp_path), *pythons, "-w", tmp_path / "out")

    assert len(out.splitlines()) == len(list((tmp_path / "out").iterdir())) == count


def test_a_static_llvm_is_hidden_and_the_vendored_tvm_ffi_replaced(tmp_path):
    source = shutil.copytree(HERE / "probe", tmp_path / "probe")
    with (source / "pyproject.toml").open("a") as file:
        file.write((HERE / "probe-settings.toml").read_text())
    wheel = built(source, tmp_path)

    assert "LLVM" in provenance_files.read(wheel).contains
    assert "__tvm_ffi_count" in exports(wheel)
    assert [name for name in exports(wheel) if "4llvm" in name or name.startswith("LLVM")] == []
    assert "passed  probe-then-triton" in tvmbuild("verify", wheel)
    assert tvmbuild("build", "--from", wheel, "--source", f"probe={source}").startswith("identical")


def test_xgrammars_sdist_needs_no_recipe(tmp_path):
    with Index() as index:
        sdist = index.sdist("xgrammar==0.2.9")
        wheel = built(index.fetch(sdist.project, sdist.filename), tmp_path)
    tvmbuild("audit", wheel, "--fail-on", "warning")

    assert wheel.name.startswith("xgrammar-0.2.9-")
    assert "xgrammar/libxgrammar_bindings.so" in zipfile.ZipFile(wheel).namelist()
    assert any(line.startswith("apache-tvm-ffi") for line in requirements(wheel))
    assert "passed  xgrammar-tokens" in tvmbuild("verify", wheel, "--scenario", "xgrammar-tokens")


VENDORING = """\
cmake_minimum_required(VERSION 3.26)
project(with_cmake LANGUAGES CXX)
add_subdirectory(3rdparty/tvm-ffi)
add_library(kernels SHARED squares.cc)
target_compile_features(kernels PRIVATE cxx_std_20)
target_link_libraries(kernels PRIVATE tvm_ffi_static)
install(TARGETS kernels DESTINATION with_cmake/lib)
"""


def test_a_submodule_that_was_never_checked_out_is_supplied(tmp_path):
    source = checkout("with_cmake", tmp_path)
    (source / "CMakeLists.txt").write_text(VENDORING)
    (source / ".gitmodules").write_text(
        '[submodule "f"]\npath = 3rdparty/tvm-ffi\nurl = ../tvm-ffi'
    )
    (source / "check.py").write_text("import with_cmake; with_cmake.library.describe(1)")
    (source / "scale.cu").unlink()

    (native,) = read_wheel(built(source, tmp_path)).natives
    assert "libtvm_ffi.so" in native.binary.needed


@pytest.mark.parametrize(
    ("name", "text", "status", "message"),
    [
        ("check.py", "raise SystemExit(1)", 1, "it fails its test command"),
        ("pyproject.toml", "[tool.tvmbuild.build.exports.typo]", 1, "'typo' names no library"),
        (
            "with_setuptools/__init__.py",
            "import ctypes; ctypes.CDLL('libcuda.so.1')",
            0,
            "not run: with-setuptools-imports",
        ),
    ],
)
def test_what_the_gate_makes_of_one_more_line(name, text, status, message, tmp_path, capfd):
    if not status and ctypes.util.find_library("cuda"):
        pytest.skip("this machine has a GPU driver")
    source = checkout("with_setuptools", tmp_path)
    with (source / name).open("a") as file:
        file.write(f"{text}\n")
    out = tvmbuild("build", source, "-w", tmp_path / "out", status=status)

    assert message in out + capfd.readouterr().err
    assert len(list((tmp_path / "out").iterdir())) == (0 if status else 1)
