"""A dlopen in a library of any size is read. The real loader is each case's control."""

import pytest

from tests.audit.packages import OPENS, imported, install, package
from tests.linking.collisions import PADDING, collisions

NULL_SLOT = "int *slot(void) { return 0; }"
OWN_SLOT = "int *slot(void) { static int x; return &x; } int ask_two(void) { return *slot(); }"


def opener(compiler, call, padding=0):
    text = f"""#include <dlfcn.h>\n{PADDING % padding}
    const char *volatile name = "libcore.so";
    __attribute__((constructor)) static void start(void) {{ {call}; }}"""
    flags = ("-shared", "-Wl,-rpath,$ORIGIN:$ORIGIN/../core", "-ldl")
    return compiler.hosted("libone.so", str(compiler.snippet(text)), *flags)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ('dlopen("libcore.so", RTLD_NOW | RTLD_GLOBAL)', ["error"]),
        ("dlopen(name, RTLD_NOW | RTLD_GLOBAL)", ["error"]),
        ("dlopen(name, RTLD_NOW)", []),
    ],
)
def test_an_opener_of_any_size_is_read(compiler, library, tmp_path, call, expected):
    one = package(tmp_path, "one", opener(compiler, call, 34 << 20), library("core", NULL_SLOT))
    two = package(tmp_path, "two", library("two", OWN_SLOT))
    done = imported(install(tmp_path / "env", one, two), "one", "two")

    assert (done.returncode < 0) == bool(expected)
    assert collisions(one, two) == expected


def test_a_dlopen_that_reaches_into_a_required_package(compiler, library, tmp_path):
    call = 'dlopen("libcore.so", RTLD_NOW | RTLD_GLOBAL)'
    core = package(tmp_path, "core", library("core", NULL_SLOT), source="pass")
    one = package(tmp_path, "one", opener(compiler, call), requires=["core"])
    two = package(tmp_path, "two", library("two", OWN_SLOT))

    assert imported(install(tmp_path / "env", core, one, two), "one", "two").returncode < 0
    assert collisions(core, one, two) == ["warning"]


@pytest.mark.parametrize(
    ("text", "use"),
    [
        ("void promote(char *path) { dlopen(path, MODE); }", "library.promote(b'libcore.so')"),
        (
            """static void open_it(char *path) { dlopen(path, MODE); }
            __attribute__((constructor)) static void start(void) {
              char path[] = {'l', 'i', 'b', 'c', 'o', 'r', 'e', '.', 's', 0, 0};
              path[9] = 'o'; open_it(path);
            }""",
            "",
        ),
        (
            """int *slot(void) { return 0; }
            void share(void) { Dl_info own; dladdr(share, &own); dlopen(own.dli_fname, MODE); }""",
            "library.share()",
        ),
    ],
    ids=["wrapper", "on load", "itself"],
)
def test_a_computed_path_in_a_large_library(compiler, library, tmp_path, text, use):
    head = "#define _GNU_SOURCE\n#include <dlfcn.h>\n#define MODE (RTLD_NOW | RTLD_GLOBAL)\n"
    source = str(compiler.snippet(head + PADDING % (2 << 20) + text))
    large = compiler.hosted("libone.so", source, "-shared", "-Wl,-rpath,$ORIGIN", "-ldl")
    python = OPENS.format(file="libone.so", mode=0) + use
    one = package(tmp_path, "one", large, library("core", NULL_SLOT), source=python)
    two = package(tmp_path, "two", library("two", OWN_SLOT))

    assert imported(install(tmp_path / "env", one, two), "one", "two").returncode < 0
    assert collisions(one, two) == ["warning"]


def test_a_plugin_loader_that_nothing_uses_is_no_finding(compiler, library, tmp_path):
    text = "#include <dlfcn.h>\nvoid *plugin(const char *path) { return dlopen(path, 0x102); }"
    source = str(compiler.snippet(PADDING % (2 << 20) + text, ".cc"))
    large = compiler.hosted("libone.so", source, "-shared", "-ldl")
    one = package(tmp_path, "one", large, library("core", NULL_SLOT))
    two = package(tmp_path, "two", library("two", OWN_SLOT))

    assert imported(install(tmp_path / "env", one, two), "one", "two").returncode == 0
    assert collisions(one, two) == []
