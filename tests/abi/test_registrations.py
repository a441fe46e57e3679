"""One name that two packages register, with the real libtvm_ffi as the control."""

import subprocess
from functools import cache

import pytest

from tests.audit.packages import executed, install, of_rule, package
from tests.auditing import audit
from tests.compiling import SOURCES

RELEASE = "0.1.11"
POWER = "powerpc64le-linux-gnu"


@pytest.fixture(scope="module")
def registering(ffi, locked_toolchain, tmp_path_factory):
    @cache
    def of(kind, name):
        path = tmp_path_factory.mktemp("registers") / "libuser.so"
        flags = ["-std=c++17", "-O2", "-s", "-fPIC", "-shared", "-fvisibility=hidden"]
        flags += [f"-I{ffi(RELEASE)}/include", f"-D{kind}", f'-DNAME="{name}"']
        source = SOURCES / "ffi_registers.cc"
        subprocess.run([locked_toolchain.cxx, *flags, source, "-o", path], check=True)
        return path

    return of


@pytest.mark.parametrize(
    ("first", "second", "aborts"),
    [
        (("FUNCTION", "demo.add_one"), ("FUNCTION", "demo.add_one"), True),
        (("FUNCTION", "demo.add_one"), ("LOOKS_UP", "demo.add_one"), False),
        (("FUNCTION", "demo.add_one"), ("TYPE", "demo.Thing"), False),
        (("TYPE", "demo.Thing"), ("TYPE", "demo.Thing"), True),
    ],
)
def test_a_name_that_is_registered_twice(registering, ffi, tmp_path, first, second, aborts):
    wheels = [
        package(tmp_path, "one", registering(*first)),
        package(tmp_path, "two", registering(*second)),
    ]
    runtime = f"import ctypes; ctypes.CDLL({str(ffi(RELEASE) / 'lib/libtvm_ffi.so')!r}, 0x100)"
    done = executed(install(tmp_path / "env", *wheels), f"{runtime}; import one, two")
    found = of_rule(audit(wheels, together=True), "duplicate-registration")

    assert (done.returncode != 0) == aborts, done.stderr
    assert [(f.severity, f.evidence) for f in found] == [("error", (first[1],))] * aborts


@pytest.mark.parametrize(("optimisation", "size"), [("-O0", 1), ("-O2", 5 << 20)])
@pytest.mark.parametrize(
    ("start", "aborts", "expected"),
    [
        ('add("demo.add_one");', True, ["error"]),
        (
            "for (const char *const *volatile name = names; *name; name++) add(*name);",
            True,
            ["warning"],
        ),
        ('} void setup(void) { add("demo.add_one");', True, ["warning"]),
        ('if (!find("demo.add_one")) add("demo.add_one");', False, ["warning"]),
        ('find("demo.add_one"); add(OWN);', False, []),
    ],
)
def test_names_that_plain_c_registers(
    compiler, ffi, tmp_path, start, aborts, expected, optimisation, size
):
    text = f"""#include <stdlib.h>\n#include <string.h>\n#include <tvm/ffi/c_api.h>
    static const char *const names[] = {{OWN, OWN "2", OWN "3", "demo.add_one", 0}};
    const char padding[{size}] = {{1}};
    static void add(const char *text) {{
      TVMFFIByteArray name = {{text, strlen(text)}}; TVMFFIObjectHandle function;
      TVMFFIFunctionCreate(0, 0, 0, &function);
      if (TVMFFIFunctionSetGlobal(&name, function, 0)) abort();
    }}
    static void *find(const char *text) {{
      TVMFFIByteArray name = {{text, strlen(text)}}; TVMFFIObjectHandle function = 0;
      TVMFFIFunctionGetGlobal(&name, &function); return function;
    }}
    __attribute__((constructor)) static void start(void) {{ {start} }}"""
    flags = (str(compiler.snippet(text)), "-shared", optimisation, f"-I{ffi(RELEASE)}/include")
    wheels = [
        package(tmp_path, name, compiler.hosted(f"lib{name}.so", *flags, f'-DOWN="{name}.own"'))
        for name in ("one", "two")
    ]
    runtime = f"import ctypes; ctypes.CDLL({str(ffi(RELEASE) / 'lib/libtvm_ffi.so')!r}, 0x100)"
    use = "import one, two; [getattr(p.library, 'setup', int)() for p in (one, two)]"
    done = executed(install(tmp_path / "env", *wheels), f"{runtime}; {use}")
    found = of_rule(audit(wheels, together=True), "duplicate-registration")

    assert done.returncode == (-6 if aborts else 0), done.stderr
    assert [finding.severity for finding in found] == expected


@pytest.mark.parametrize(("second", "expected"), [("demo.add", "warning"), ("other.add", "note")])
def test_names_in_code_that_has_no_decoder(compiler, tmp_path, second, expected):
    text = """int TVMFFIFunctionSetGlobal(const char *);
    __attribute__((constructor)) static void start(void) { TVMFFIFunctionSetGlobal("%s"); }"""

    def wheel(name, registered):
        source = compiler.snippet(text % registered)
        return package(tmp_path, name, compiler.library(f"lib{name}.so", source, target=POWER))

    result = audit([wheel("one", "demo.add"), wheel("two", second)], together=True)

    assert [f.severity for f in of_rule(result, "duplicate-registration")] == [expected]
