"""A library that cannot load is as grave as what it does to a real import, which is the control."""

import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile

import pytest

from tests.audit.packages import OPENS, executed, install, of_rule, package
from tests.auditing import audit
from tests.wheels import make_wheel
from tvmbuild.audit.results import Installation
from tvmbuild.platforms import system_packages

SUPPLY = "int next_stage(void) { return 1; }"
ASK = "int next_stage(void); int ask(void) { return next_stage(); }"
LOAD = OPENS.format(file="libuser.so", mode=0)
BY_NAME = "import ctypes\nfrom ctypes.util import find_library\n"
MODULE = """#include <Python.h>
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "%s"};
PyMODINIT_FUNC PyInit_%s(void) { return PyModuleDef_Init(&definition); }"""


@pytest.fixture
def library(compiler):
    return lambda name, text, *link: compiler.library(name, compiler.snippet(text), *link)


@pytest.fixture
def judged(tmp_path):
    """Install the wheels, and return a rule's findings, which must be those of `-r` too."""

    def of(rule, *wheels):
        def verdicts(found):
            return [(f.severity, f.key, f.reproduce, str(f.fix)) for f in found]

        shutil.rmtree(tmp_path / "env", ignore_errors=True)
        site = install(tmp_path / "env", *wheels)
        found = of_rule(audit(environment=site), rule)
        resolved = of_rule(audit(wheels, installation=Installation(on_this_machine=True)), rule)
        assert verdicts(resolved) == verdicts(found)
        return site, found

    return of


def severities(found):
    return [finding.severity for finding in found]


@pytest.mark.parametrize("name", ["libabsent.so.2", "libcudart.so.99", "libOpenCL.so.99"])
def test_a_library_that_the_machine_lacks(compiler, library, judged, tmp_path, monkeypatch, name):
    """Alone, the wheel would get an error, a warning for a toolkit, and nothing for the third."""
    needed = library(name, SUPPLY)
    flags = ("-shared", "-Wl,--no-as-needed", "-lc", needed)
    user = compiler.hosted("libuser.so", str(compiler.snippet(ASK)), *flags)
    wheel = package(tmp_path, "demo", user)
    site, (finding,) = judged("missing-library", wheel)
    assert finding.severity == "error"
    assert name in executed(site, finding.reproduce).stderr

    monkeypatch.setenv("LD_LIBRARY_PATH", str(needed.parent))
    assert executed(site, finding.reproduce).returncode == 0
    assert judged("missing-library", wheel)[1] == []


def test_a_run_path_into_a_dependency_is_no_excuse_once_that_is_known(library, judged, tmp_path):
    user = library(
        "libuser.so", ASK, library("libusb-9.0.so.0", SUPPLY), "-rpath", "$ORIGIN/../../.."
    )
    site, (finding,) = judged(
        "missing-library", package(tmp_path, "demo", user, requires=["other"])
    )

    assert executed(site, finding.reproduce).returncode == 1
    assert finding.severity == "error"
    assert str(finding.fix).startswith("apt-get install libusb-9.0-0 ")


@pytest.mark.parametrize(("handler", "severity"), [("pass", "note"), ("raise", "error")])
@pytest.mark.parametrize("rule", ["missing-library", "undefined-symbol"])
def test_a_failure_that_the_package_catches(library, judged, tmp_path, rule, handler, severity):
    needs = [library("libabsent.so.2", SUPPLY)] if rule == "missing-library" else []
    source = f"try:\n    from . import _backend\nexcept OSError:\n    {handler}\n"
    members = {
        "demo/__init__.py": source,
        "demo/_backend.py": LOAD,
        "demo/libuser.so": library("libuser.so", ASK, *needs),
    }
    site, found = judged(rule, make_wheel(tmp_path, members))

    assert severities(found) == [severity]
    assert executed(site, "import demo").returncode == (severity == "error")


def test_a_few_modules_of_many_give_one_warning_until_a_package_imports_one(
    compiler, library, judged, tmp_path
):
    def module(name, *needs):
        headers = f"-I{sysconfig.get_path('include')}"
        code = str(compiler.snippet(MODULE % (name, name)))
        return compiler.hosted(f"{name}.so", code, "-shared", headers, "-Wl,--no-as-needed", *needs)

    absent = library("libpulse.so.9", SUPPLY), library("libva.so.9", SUPPLY)
    members = {"kit/core.so": module("core"), "kit/xml.so": module("xml"), "kit/__init__.py": ""}
    kit = make_wheel(tmp_path, members | {"kit/sound.so": module("sound", *absent)}, name="kit")
    site, (warning, note) = judged("missing-library", kit)
    assert severities([warning, note]) == ["warning", "note"]
    assert "apt-get install libpulse9 libva9" in str(warning.fix)
    assert executed(site, "import kit.core, kit.xml").returncode == 0
    assert "libpulse" in executed(site, warning.reproduce).stderr

    app = make_wheel(
        tmp_path, {"app.py": "from kit import core, sound"}, name="app", requires=["kit"]
    )
    site, found = judged("missing-library", kit, app)
    assert severities(found) == ["error", "error"]
    assert "libpulse" in executed(site, "import app").stderr


@pytest.mark.parametrize("has_one", [False, True])
def test_one_build_of_a_module_is_enough(library, judged, tmp_path, monkeypatch, has_one):
    source = """import ctypes, glob
for path in glob.glob(__path__[0] + "/*.so"):
    try:
        ctypes.CDLL(path)
        break
    except OSError:
        pass
else:
    raise ImportError("no build loads")
"""
    members = {"demo/__init__.py": ""}
    for name in ("one", "two"):
        needed = library(f"lib{name}.so.1", SUPPLY)
        members[f"demo/net.{name}.abi3.so"] = library("net.so", "void PyInit_net() {}", needed)
    if has_one:
        monkeypatch.setenv("LD_LIBRARY_PATH", str(needed.parent))
    site, found = judged("missing-library", make_wheel(tmp_path, members))

    assert executed(site, f"from demo import __path__\n{source}").returncode == (not has_one)
    assert severities(found) == ["error"] * (not has_one) + ["note"]


@pytest.mark.parametrize(("imported", "severity"), [("framework", "note"), ("json", "error")])
def test_a_bridge_to_a_package_that_is_not_there(library, judged, tmp_path, imported, severity):
    members = {
        "demo/__init__.py": "",
        "demo/bridge.py": f"import {imported}\n{LOAD}",
        "demo/libuser.so": library("libuser.so", ASK, library("libcore.so", SUPPLY)),
    }
    site, found = judged("missing-library", make_wheel(tmp_path, members))

    assert severities(found) == [severity]
    assert ("libcore.so" in executed(site, "import demo.bridge").stderr) == (severity == "error")


def test_an_extra_without_which_the_package_cannot_be_imported(library, judged, tmp_path):
    needed = library("libengine.so", SUPPLY)
    user = library("libuser.so", ASK, needed, "-rpath", "$ORIGIN/../engine")
    demo = package(tmp_path, "demo", user, requires=["engine; extra == 'fast'"])
    site, (finding,) = judged("missing-library", demo)
    assert executed(site, finding.reproduce).returncode == 1
    assert (finding.severity, str(finding.fix)) == ("error", "pip install engine")

    site, found = judged("missing-library", demo, package(tmp_path, "engine", needed))
    assert (executed(site, finding.reproduce).returncode, found) == (0, [])


def test_a_supplier_that_is_released_in_step_is_pinned_to_its_bound(library, judged, tmp_path):
    old = library("libcore.so", SUPPLY)
    new = library("libcore.so", SUPPLY.replace("stage", "stage_v2"))
    user = library("libuser.so", ASK, old, "-rpath", "$ORIGIN/../core")
    demo = package(tmp_path, "demo", user, requires=["core>=1.0"])
    site, (finding,) = judged("undefined-symbol", demo, package(tmp_path, "core", new, version="2"))
    assert "undefined symbol" in executed(site, finding.reproduce).stderr
    assert str(finding.fix).startswith("pip install core==1.0 ")

    site, found = judged("undefined-symbol", demo, package(tmp_path, "core", old))
    assert (executed(site, finding.reproduce).returncode, found) == (0, [])


@pytest.mark.parametrize(
    "opening",
    [
        "ctypes.CDLL('libaudio9.so.2')",
        "if not (path := find_library('audio9')):\n    raise OSError\nctypes.CDLL(path)",
        "for name in ('audio9', 'audio10'):\n    if path := find_library(name):\n        break\n"
        "else:\n    raise OSError\nctypes.CDLL(path)",
    ],
)
def test_a_library_that_python_opens_by_name(library, judged, tmp_path, monkeypatch, opening):
    wheel = make_wheel(tmp_path, {"demo.py": BY_NAME + opening})
    site, (finding,) = judged("missing-library", wheel)
    assert finding.severity == "error"
    assert "OSError" in executed(site, finding.reproduce).stderr

    app = make_wheel(tmp_path, {"app.py": ""}, name="app", requires=["demo"])
    assert severities(judged("missing-library", wheel, app)[1]) == ["warning"]

    (tmp_path / "lib").mkdir()
    for name in ("libaudio9.so.2", "libaudio9.so"):
        shutil.copy(library("libaudio9.so.2", SUPPLY), tmp_path / "lib" / name)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "lib"))
    site, found = judged("missing-library", wheel)
    assert (executed(site, finding.reproduce).returncode, found) == (0, [])


@pytest.mark.parametrize(
    "opening",
    [
        "try:\n    ctypes.CDLL('libaudio9.so.2')\nexcept OSError:\n    pass",
        "if path := find_library('audio9'):\n    ctypes.CDLL(path)",
        "if path := find_library('audio9') or find_library('audio10'):\n    ctypes.CDLL(path)",
        "ctypes.CDLL(find_library('audio9') or 'libm.so.6')",
        "ctypes.CDLL(find_library('audio9'))",
        "def start():\n    ctypes.CDLL('libaudio9.so.2')",
        "try:\n    windll = ctypes.LibraryLoader(ctypes.WinDLL)\nexcept AttributeError:\n    pass\n"
        "else:\n    windll.kernel32.GetStdHandle",
        "try:\n    from ctypes import WinDLL\nexcept ImportError:\n    pass\n"
        "else:\n    WinDLL('kernel32')",
        "try:\n    ctypes.CDLL(find_library('audio9'))\n"
        "except OSError:\n    ctypes.CDLL('libaudio9.so.2')",
        "def first(*names):\n    for name in names:\n        try:\n"
        "            return ctypes.CDLL(name)\n        except OSError:\n            pass\n"
        "    return ctypes.CDLL(names[0])\nfirst('libm.so.0', 'libm.so.6')",
        "if hasattr(ctypes, 'WinDLL'):\n    ctypes.WinDLL('kernel32')",
    ],
)
def test_an_import_that_does_without_the_library(judged, tmp_path, opening):
    site, found = judged("missing-library", make_wheel(tmp_path, {"demo.py": BY_NAME + opening}))

    assert (executed(site, "import demo").returncode, found) == (0, [])


@pytest.mark.parametrize(
    "members",
    [
        {"demo/__init__.py": "", "demo/audio.py": BY_NAME + "ctypes.CDLL('libaudio9.so.2')"},
        {
            "demo.py": BY_NAME
            + "try:\n import _fast\nexcept ImportError:\n ctypes.CDLL('libaudio9.so')"
        },
    ],
    ids=["in a submodule", "as a fallback"],
)
def test_a_library_that_an_import_may_open_by_name(judged, tmp_path, members):
    site, (finding,) = judged("missing-library", make_wheel(tmp_path, members))

    assert finding.severity == "warning"
    assert "OSError" in executed(site, finding.reproduce).stderr


def test_a_library_of_any_version_has_a_command_for_apt(judged, tmp_path):
    source = "if not (path := find_library('tune')):\n    raise OSError\nctypes.CDLL(path)"
    _, (finding,) = judged("missing-library", make_wheel(tmp_path, {"demo.py": BY_NAME + source}))
    ((*command, pattern),) = finding.fix.alternatives[0].commands
    packages = ["libtune2", "libtune0t64", "libtune2-dev", "libtuner1"]

    assert command == ["apt-get", "install"]
    assert [name for name in packages if re.search(pattern, name)] == ["libtune2", "libtune0t64"]


def test_a_fallback_for_a_module_that_is_installed(judged, tmp_path):
    source = "try:\n import _fast\nexcept ImportError:\n ctypes.CDLL('libaudio9.so')"
    fast = make_wheel(tmp_path, {"_fast.py": ""}, name="fast")
    site, found = judged(
        "missing-library", make_wheel(tmp_path, {"demo.py": BY_NAME + source}), fast
    )

    assert (executed(site, "import demo").returncode, found) == (0, [])


def test_reproduce_imports_the_top_module_that_leads_to_the_load(judged, tmp_path):
    members = {
        "demo/__init__.py": "from . import player",
        "demo/player.py": "from . import bindings",
        "demo/bindings.py": BY_NAME + "ctypes.CDLL('libaudio9.so.2')",
    }
    _, (finding,) = judged("missing-library", make_wheel(tmp_path, members))

    assert (finding.severity, finding.reproduce) == ("error", "import demo")


def test_a_plugin_finds_the_library_that_opens_it(compiler, library, judged, tmp_path):
    text = f"""#include <dlfcn.h>\n{SUPPLY}
    int start(void) {{ return !!dlopen("libplugin.so", RTLD_NOW | RTLD_GLOBAL); }}"""
    flags = ("-shared", "-ldl", "-Wl,-soname,libcore.so,-rpath,$ORIGIN,--enable-new-dtags")
    core = compiler.hosted("libcore.so", str(compiler.snippet(text)), *flags)
    user = library("libuser.so", ASK, core, "-rpath", "$ORIGIN")
    wheel = package(tmp_path, "demo", user, core, library("libplugin.so", ASK, core))
    site, found = judged("missing-library", wheel)

    assert executed(site, "import demo; print(demo.library.start())").stdout == "1\n"
    assert set(severities(found)) <= {"note"}


def test_the_supplier_that_is_named_has_the_library(library, judged, tmp_path):
    runtime = library("libcudart.so.99", SUPPLY)
    user = library("libuser.so", ASK, runtime, "-rpath", "$ORIGIN/../nvidia")
    projects = ["nvidia-cuda-nvrtc-cu99", "nvidia-cuda-runtime-cu99"]
    frame = package(tmp_path, "demo", user, requires=projects)
    site, (finding,) = judged("missing-library", frame)
    assert executed(site, finding.reproduce).returncode == 1
    assert str(finding.fix) == "pip install nvidia-cuda-runtime-cu99"

    members = {"nvidia/libcudart.so.99": runtime}
    supplier = make_wheel(tmp_path, members, name="nvidia_cuda_runtime_cu99")
    site, found = judged("missing-library", frame, supplier)
    assert (executed(site, finding.reproduce).returncode, found) == (0, [])


@pytest.mark.parametrize("links_the_stub", [False, True])
@pytest.mark.parametrize(("wanted", "is_drivers"), [("cuCtxSet", True), ("kernel_run_v2", False)])
def test_what_the_driver_supplies_is_not_asked_of_a_stub(
    library, judged, tmp_path, monkeypatch, wanted, is_drivers, links_the_stub
):
    driver = library("libcuda.so.1", "int cuCtxSet(void) { return 7; }")
    stub = library("libstub.so", "void cuCtxGet(void) {} void kernel_run_v1(void) {}")
    link = (driver, stub) if links_the_stub else (driver,)
    user = library("libuser.so", f"int {wanted}(void); int ask() {{ return {wanted}(); }}", *link)
    site, found = judged(
        "undefined-symbol",
        package(tmp_path, "kernels", stub, mode="os.RTLD_GLOBAL"),
        package(tmp_path, "demo", user, source=f"import kernels\n{LOAD}", requires=["kernels"]),
    )
    monkeypatch.setenv("LD_LIBRARY_PATH", str(driver.parent))

    assert (executed(site, "import demo").returncode == 0) == is_drivers
    assert severities(found) == ["error"] * (links_the_stub and not is_drivers)


@pytest.mark.parametrize(("version", "severity"), [("2.34", "note"), ("2.99", "error")])
def test_a_false_tag_counts_only_if_the_machine_is_too_old(
    compiler, library, judged, tmp_path, version, severity
):
    script = compiler.snippet(f"GLIBC_{version} {{ global: dlerror; }};", ".map")
    libc = library("libc.so.6", "void dlerror(void) {}", f"--version-script={script}")
    user = library("libuser.so", "void dlerror(void); void ask(void) { dlerror(); }", libc)
    site, found = judged("platform-tag", package(tmp_path, "demo", user))

    assert severities(found) == [severity]
    assert executed(site, "import demo").returncode == (severity == "error")


@pytest.mark.parametrize("is_old", [False, True])
def test_a_new_name_of_libstdcxx_counts_only_where_it_is_lacking(
    library, judged, tmp_path, monkeypatch, is_old
):
    name = "_ZSt28__throw_bad_array_new_lengthv"
    old = library("libstdc++.so.6", SUPPLY)
    user = library("libuser.so", f"void {name}(void); void ask(void) {{ {name}(); }}", old)
    if is_old:
        monkeypatch.setenv("LD_LIBRARY_PATH", str(old.parent))
    site, found = judged("undefined-symbol", package(tmp_path, "demo", user))

    assert (name in executed(site, "import demo").stderr) == is_old
    assert severities(found) == ["error" if is_old else "note"]


@pytest.mark.parametrize(("arch", "severity"), [("x86_64", "note"), ("aarch64", "error")])
def test_a_wheel_tagged_any_counts_only_on_another_machine(
    compiler, judged, tmp_path, arch, severity
):
    code = compiler.snippet("void PyInit_libuser(void) {}")
    user = compiler.library("libuser.so", code, target=f"{arch}-linux-gnu")
    site, found = judged("platform-tag", package(tmp_path, "demo", user, tag="py3-none-any"))

    assert severities(found) == [severity]
    assert executed(site, "import demo").returncode == (severity == "error")


def test_a_record_that_the_installer_never_checks_is_a_note(tmp_path):
    wheel = make_wheel(tmp_path, {"demo/__init__.py": ""})
    with zipfile.ZipFile(wheel, "a") as archive:
        archive.writestr("demo/added.py", "")
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--target", tmp_path / "site"]

    assert subprocess.run([*pip, wheel], capture_output=True, check=False).returncode == 0
    assert severities(audit([wheel]).findings) == ["error"]
    assert severities(audit([wheel], installation=Installation(True)).findings) == ["note"]


@pytest.mark.skipif(not shutil.which("dpkg-query"), reason="needs Debian's packages")
@pytest.mark.parametrize("soname", ["libz.so.1", "libstdc++.so.6", "libgcc_s.so.1", "libacl.so.1"])
def test_the_debian_package_is_the_one_that_has_the_file(soname):
    commands = system_packages.install_commands([soname], 64, is_musl=False)
    listing = ["dpkg-query", "--listfiles", commands["Debian or Ubuntu"][-1]]

    assert f"/{soname}\n" in subprocess.run(listing, capture_output=True, text=True).stdout
