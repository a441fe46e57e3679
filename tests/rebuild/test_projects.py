"""`tvmbuild build PATH`, on a setuptools project. test_projects_real.py has the other back ends."""

import json
import re
import shutil
import tarfile

import pytest

from tests.rebuild.checkouts import (
    checkout,
    compiled,
    exports,
    only_wheel,
    requirements,
    snapshot,
)
from tests.rebuild.conftest import HOSTILE_HOST, Project
from tests.rebuild.test_pipeline import OFFLINE
from tvmbuild.errors import ConfigError, InputError, UsageError
from tvmbuild.rebuild.recipes import projects
from tvmbuild.rebuild.recipes.catalog import Catalog
from tvmbuild.rebuild.recipes.schema import Build
from tvmbuild.rebuild.toolchain.cuda import architectures

FFI = ("--ffi", "0.1.11")
SUM = "_ZN4demo3sumESt4spanIKiLm18446744073709551615EE"
DESCRIBE = "_ZN4demo8describeEi"


@pytest.fixture(scope="module")
def user(tmp_path_factory, new_cache):
    user = Project(tmp_path_factory.mktemp("user"), new_cache())
    user.recipes.mkdir()
    return user


@pytest.fixture(scope="module")
def first_build(user):
    source = checkout("with_setuptools", user.folder)
    before = snapshot(source)
    user.run("build", source, *FFI, env=HOSTILE_HOST)
    assert snapshot(source) == before
    return source, only_wheel(user.folder / "dist/linux-x86_64")


def test_a_bare_checkout_gives_a_sealed_wheel_that_can_be_published(user, first_build):
    _, wheel = first_build

    assert re.fullmatch(r"with_setuptools-1\.0-cp3\d+-cp3\d+-manylinux_2_28_x86_64.whl", wheel.name)
    assert exports(wheel) == {"__tvm_ffi_describe", SUM, DESCRIBE}
    # On 0.1.11 the linker could take newer libstdc++ functions from libtvm_ffi.so, and from no
    # later release, which would end the range here.
    (required,) = requirements(wheel)
    assert re.fullmatch(r"apache-tvm-ffi>=0\.1\.11,<.*", required), required
    user.run("audit", wheel, "--fail-on", "warning")


def test_nothing_is_resolved_or_built_twice(user, first_build):
    done = user.run("build", first_build[0], *FFI, env=OFFLINE)

    assert done.stdout.startswith("up to date")


def test_verify_runs_the_projects_own_test(user, first_build, tmp_path):
    source, wheel = first_build
    broken = shutil.copytree(source, tmp_path / "broken")
    (broken / "check.py").write_text("raise SystemExit('wrong sum')")
    options = ("verify", wheel, "--scenario", "*-test", "--format", "json", "--project")

    for folder, status, outcome in ((source, 0, "passed"), (broken, 1, "failed")):
        (ran,) = json.loads(user.run(*options, folder, status=status).stdout)["scenarios"]
        assert (ran["scenario"], ran["status"]) == ("with-setuptools-test", outcome)


def test_an_sdist_with_an_export_list_and_one_new_file(user, first_build, tmp_path):
    listed = '[tool.tvmbuild.build.exports.squares]\nsymbols = ["__tvm_ffi_*"]\n'
    source = checkout("with_setuptools", tmp_path, listed)
    (source / "extra.cc").write_text(f'int extra() {{ return sizeof "{tmp_path}"; }}\n')
    setup = source / "setup.py"
    setup.write_text(setup.read_text().replace('"squares.cc"', '"squares.cc", "extra.cc"'))
    (source / "setup.cfg").write_text("[bdist_wheel]\nbuild_number = 7\n")
    with tarfile.open(tmp_path / "x-1.0.tar.gz", "w:gz") as sdist:
        sdist.add(source, "x-1.0")
    user.run("build", tmp_path / "x-1.0.tar.gz", *FFI, "-w", tmp_path / "out")

    assert exports(only_wheel(tmp_path / "out")) == {"__tvm_ffi_describe"}
    assert compiled(user.cache, "with-setuptools") == ["extra.cc"]
    assert only_wheel(tmp_path / "out").name.startswith("with_setuptools-1.0-7-cp3")


def test_a_wheel_that_cannot_be_imported_is_refused(user, first_build, tmp_path):
    source = checkout("with_setuptools", tmp_path)
    with (source / "with_setuptools/__init__.py").open("a") as file:
        file.write("library.no_such_function\n")
    out = user.run("build", source, *FFI, "-w", tmp_path / "out", status=1).stdout

    assert "no_such_function" in out
    assert "refused with-setuptools: it cannot be imported" in out
    assert list((tmp_path / "out").iterdir()) == []


def test_a_lock_is_the_only_change_and_is_obeyed(user, tmp_path):
    source = checkout("with_setuptools", tmp_path)
    settings = source / "pyproject.toml"
    python = 'version = "1.0"\nrequires-python = "==3.11.*"'
    settings.write_text(settings.read_text().replace('version = "1.0"', python))
    before = snapshot(source)
    user.run("lock", source, *FFI)

    def refusal(*options):
        return user.run("build", source, *options, status=2, env=OFFLINE).stderr

    assert snapshot(source).keys() - before.keys() == {source / "tvmbuild.lock"}
    assert "://" not in (source / "tvmbuild.lock").read_text()
    assert user.run("lock", source, env=OFFLINE).stdout == "the locks are current\n"
    assert "tvmbuild.lock pins tvm-ffi 0.1.11" in refusal("--ffi", "0.1.12")
    assert "has nothing for the target linux-aarch64" in refusal("--target", "linux-aarch64")
    assert "requires Python ==3.11.*, not 3.12" in refusal("--python", "3.12")
    settings.write_text(settings.read_text().replace('"setuptools", ', '"setuptools", "six", '))
    assert "tvmbuild.lock is stale" in refusal()


def described(folder, files):
    for name, text in {"pyproject.toml": '[project]\nname = "My_Lib"\n', **files}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    return projects.read(folder)


@pytest.mark.parametrize(
    ("files", "vendored"),
    [
        ({"ext/ffi/include/tvm/ffi/c_api.h": "", "ext/ffi/src/ffi/object.cc": ""}, "ext/ffi"),
        ({"include/tvm/ffi/c_api.h": "", "include/mine.h": ""}, "include/tvm/ffi"),
        ({".gitmodules": '[submodule "a"]\r\n path = a/b\r\n url = ../tvm-ffi.git\r\n'}, "a/b"),
    ],
)
def test_a_vendored_tvm_ffi_is_found(tmp_path, files, vendored):
    assert described(tmp_path, files).recipe.build.vendored_ffi == (vendored,)


@pytest.mark.parametrize(
    ("files", "cuda"),
    [
        ({"k.cu": "", "CMakeLists.txt": "project(x LANGUAGES CXX CUDA)"}, True),
        ({"k.cu": "", "setup.py": 'sources = ["k.cu"]'}, True),
        ({"jit/k.cu": "", "CMakeLists.txt": "project(x CXX)"}, False),
    ],
)
def test_nvcc_is_locked_only_for_cuda_that_the_build_compiles(tmp_path, files, cuda):
    assert described(tmp_path, files).recipe.build.cuda is cuda


def test_the_default_gpus_include_thors_where_it_can_be_found():
    names = ("linux-aarch64", "linux-x86_64")
    chosen = [architectures(Build(), Catalog().target(name)) for name in names]

    assert ["sm_110" in gpus for gpus in chosen] == [True, False]


def test_both_kinds_of_requirement_limit_tvm_ffi(tmp_path):
    text = '\ufeff[build-system]\r\nrequires = ["Apache_TVM_FFI<0.1.13"]\r\n'
    text += '[project]\r\nname = "My_Lib"\r\ndependencies = ["apache.tvm.ffi>=0.1.11"]\r\n'
    project = described(tmp_path, {"pyproject.toml": text})

    assert (project.name, project.admitted_ffi) == ("my-lib", ">=0.1.11,<0.1.13")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[tool.tvmbuild.build]\nsdk = []", "did you mean `sdks`?"),
        ('[tool.tvmbuild.build]\ncuda-architectures = ["90"]', "such as sm_90"),
        ('[tool.tvmbuild.build]\nvendored-ffi = ["../x"]', "must be a relative path"),
        ("[tool.tvmbuild]\nschema = 2", "has schema 2"),
        ('[build-system]\nrequires = ["x=1"]', "has an invalid requirement"),
        ('[project]\nrequires-python = "3.11"', "`requires-python` is invalid"),
    ],
)
def test_mistakes_in_pyproject_are_named(tmp_path, text, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        described(tmp_path, {"pyproject.toml": text})


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("x-1-py3-none-any.whl", "is a wheel, not a source"),
        ("x.tar.gz", "x.tar.gz"),
        ("", "neither"),
    ],
)
def test_a_path_that_is_no_project(tmp_path, name, message):
    if name:
        (tmp_path / name).write_text("text")
    with pytest.raises((InputError, UsageError), match=message), projects.opened(tmp_path / name):
        pass
