"""Real crashes of small packages: watched, and then read from what they print."""

import os
import platform
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.audit.packages import install, package
from tests.compiling import SOURCES
from tests.diagnose.conftest import blamed, output_of, python
from tests.wheels import make_wheel
from tvmbuild.diagnose.watch import ptrace, running

BOOM = "int *volatile nothing; int boom(void) { return *nothing; }"
HIDDEN_MODE = """import ctypes, os, pathlib
ctypes.CDLL(pathlib.Path(__file__).with_name("libone.so"), int(os.environ["MODE"]))
"""


@pytest.fixture
def registry(compiler):
    return lambda name: compiler.hosted(
        f"lib{name}.so", "registry.cc", "-shared", f"-DASK=ask_{name}"
    )


@pytest.fixture
def site(registry, compiler, tmp_path):
    """`one` crashes `two`, `lacking` needs an absent symbol, and `mine` has a bug of its own."""
    boom = compiler.hosted("libmine.so", str(compiler.snippet(BOOM)), "-shared")
    return install(
        tmp_path / "env",
        package(tmp_path, "one", registry("one"), mode="os.RTLD_GLOBAL"),
        package(tmp_path, "two", registry("two")),
        package(tmp_path, "lacking", compiler.library("liblacking.so", "user.c")),
        package(tmp_path, "mine", boom),
    )


@pytest.mark.parametrize(
    ("code", "causes"),
    [
        ("import one, two", [("symbol-collision", "one 1.0")]),
        ("import one, lacking", [("undefined-symbol", "lacking 1.0")]),
        ("import two, one, mine; mine.library.boom()", []),
        ("import two, one, ctypes; ctypes.string_at(0)", []),
        ("import two, one; {}['absent']", []),
    ],
)
def test_the_finding_that_explains_the_crash_and_no_other(site, of_command, of_text, code, causes):
    watched = of_command(*python(site, code))
    log = output_of(python(site, f"import faulthandler; faulthandler.enable(); {code}"))

    assert (watched["crashed"], blamed(watched)) == (True, causes)
    assert len(watched["other_errors"]) == 2 - len(causes)
    assert blamed(of_text(log, "--env", site)) == causes


def test_a_bare_signal_is_explained_only_by_a_run(site, of_command, of_text):
    code = "import signal; signal.signal(signal.SIGILL, signal.SIG_DFL); import one, two"
    command = python(site, code)
    assert output_of(command) == b""
    assert of_text("Illegal instruction (core dumped)", "--env", site)["causes"] == []

    # The shell forks, so the process that dies is not the one that was started.
    document = of_command("sh", "-c", '"$@"; exit 3', "sh", *command)
    frames = [(frame["function"], Path(frame["file"]).name) for frame in document["stack"]]
    assert (document["signal"], document["status"]) == ("SIGILL", 3)
    assert frames[:2] == [("llvm::add()", "libone.so"), ("option()", "libtwo.so")]
    assert "Py_RunMain" in dict(frames)
    assert (blamed(document), document["imports"]) == (
        [("symbol-collision", "one 1.0")],
        ["one", "two"],
    )
    assert {"user": "two 1.0", "definer": "one 1.0", "symbols": 2} in document["bindings"]


@pytest.mark.skipif(not shutil.which("gdb"), reason="no gdb on PATH")
def test_what_gdb_prints(site, of_text):
    gdb = ["gdb", "-nx", "-batch", "-readnever", "-ex", "run", "-ex", "bt", "--args"]
    document = of_text(output_of([*gdb, *python(site, "import one, two")]), "--env", site)
    assert blamed(document) == [("symbol-collision", "one 1.0")]


@pytest.mark.parametrize("mode", [os.RTLD_GLOBAL, os.RTLD_LOCAL])
def test_a_run_settles_an_unknown_load(registry, of_command, tmp_path, monkeypatch, mode):
    monkeypatch.setenv("MODE", str(mode))
    one = package(tmp_path, "one", registry("one"), source=HIDDEN_MODE)
    site = install(tmp_path / "env", one, package(tmp_path, "two", registry("two")))
    document = of_command(*python(site, "import one, two"))
    is_global = mode == os.RTLD_GLOBAL

    assert [
        (load["member"], load["is_global"], load["was_unknown"]) for load in document["loads"]
    ] == [
        ("one/libone.so", is_global, True),
        ("two/libtwo.so", False, False),
    ]
    assert (document["crashed"], len(document["causes"])) == (is_global, is_global)


def test_a_collision_between_libraries_of_no_package(registry, of_command, tmp_path):
    first, second = (str(registry(name)) for name in ("one", "two"))
    code = f"from ctypes import *; CDLL({first!r}, RTLD_GLOBAL); CDLL({second!r})"
    assert blamed(of_command(*python(tmp_path, code))) == [("symbol-collision", "libone.so")]


def test_a_model_that_jumps_to_address_0(compiler, of_command):
    broken, sound = (
        compiler.hosted("model", "model_host.c", SOURCES / "model.c", *flags)
        for flags in ((), ("-DFILL", "-O0"))
    )
    assert blamed(of_command(broken)) == [("unbound-context", "model")]
    assert not of_command(sound)["crashed"]


def test_the_stack_is_that_of_the_thread_and_not_of_a_handler(site, of_command):
    code = "import mine, threading; threading.Thread(target=mine.library.boom).start()"
    document = of_command(*python(site, code))
    assert (document["signal"], document["stack"][0]["function"]) == ("SIGSEGV", "boom")


def test_where_ptrace_is_refused(site, diagnose, monkeypatch):
    monkeypatch.setattr(ptrace, "seize", lambda _: False)
    status, out, _ = diagnose("--", *python(site, "import one, two"))
    assert (status, "native stack was not taken" in out, "at fault: one 1.0" in out) == (
        1,
        True,
        True,
    )


def test_markdown_for_an_issue(site, diagnose):
    status, out, _ = diagnose(
        "--format", "markdown", "--", *python(site, "import one, two  # hush")
    )
    assert (status, "import one\nimport two\n" in out, "one 1.0\ntwo 1.0\n" in out) == (
        1,
        True,
        True,
    )
    assert "hush" not in out and str(site) not in out


def test_of_two_crashes_behind_a_pipe_the_one_with_a_cause_is_reported(site, of_command):
    first, second = (
        shlex.join(python(site, code))
        for code in ("import mine; mine.library.boom()", "import one, two")
    )
    document = of_command("sh", "-c", f"{first}; {second} | cat")
    assert (document["status"], blamed(document)) == (0, [("symbol-collision", "one 1.0")])


def test_the_bindings_are_those_that_the_loader_logs(site, tmp_path):
    command = python(site, "import two, one, ssl")
    variables = {"LD_DEBUG": "bindings", "LD_BIND_NOW": "1"}
    with (tmp_path / "log").open("w") as log:
        assignments = [f"{name}={value}" for name, value in variables.items()]
        run = running.watch(["env", *assignments, *command], log.fileno(), log.fileno())
    lines = re.findall(r"binding file (/\S+) \[0\] to (/\S+) \[0\]: \w+ symbol `(\w+)", run.output)
    logged = {(os.path.realpath(a), os.path.realpath(b), name) for a, b, name in lines}
    state = run.tree.loaders[False]
    read = {(*pair, name) for pair, names in state.bindings.items() for name in names}

    def of_libraries(bindings):
        return {row for row in bindings if row[0] != row[1] and re.search("_ssl|libone", row[0])}

    assert len(of_libraries(read)) > 100
    assert of_libraries(read) == of_libraries(logged)
    assert [Path(path).name for path in state.global_scope if str(site) in path] == ["libone.so"]


@pytest.mark.parametrize(
    ("caller", "causes"),
    [("two/libtwo.so", [("symbol-collision", "one 1.0")]), ("mine/libmine.so", [])],
)
@pytest.mark.parametrize("is_shortened", [False, True])
def test_a_collision_is_the_cause_only_with_its_victim_on_the_stack(
    site, of_text, caller, causes, is_shortened
):
    paths = [f"{site}/{member}" for member in ("one/libone.so", caller)]
    paths = [f"/Users/USER/*/{Path(path).name}" for path in paths] if is_shortened else paths
    text = "".join(f"#{n} 0x7f0000001000 in f () from {path}\n" for n, path in enumerate(paths))
    assert blamed(of_text(text, "--env", site)) == causes


def test_the_native_frames_of_an_exception_tie_it_to_nothing(site, of_text):
    text = f"RuntimeError: bad shape\nframe #0: f() + 0x1 (0x7f0000001000 in {site}/two/libtwo.so)"
    assert blamed(of_text(text, "--env", site)) == []


def test_an_overwritten_library_comes_before_the_symbol_that_it_lacks(compiler, of_text, tmp_path):
    def library(name, source, *flags):
        return compiler.hosted(name, str(compiler.snippet(source)), "-shared", *flags)

    soname = "-Wl,-soname,libcomm.so"
    new = library("new.so", "int join(void) { return 1; }", soname)
    old = library("old.so", "int leave(void) { return 2; }", soname)
    source = "int join(void); int ask(void) { return join(); }"
    user = library("libuser.so", source, str(new), "-Wl,-rpath,$ORIGIN/../comm")
    wheels = [
        make_wheel(tmp_path, {"comm/libcomm.so": file}, name=name)
        for name, file in (("comm_new", new), ("comm_old", old))
    ]
    site = install(tmp_path / "env", package(tmp_path, "user", user), *wheels)
    document = of_text(output_of(python(site, "import user")), "--env", site)
    assert [rule for rule, _ in blamed(document)][:1] == ["duplicate-library"]


@pytest.mark.parametrize(
    ("body", "rules"), [('__asm__(".byte 0xd6");', ["platform-tag"]), ("__builtin_trap();", [])]
)
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the instruction is of x86-64")
def test_a_trap_is_not_put_down_to_the_cpu(body, rules, compiler, of_command):
    program = compiler.hosted("main", str(compiler.snippet(f"int main(void) {{ {body} }}")))
    assert [rule for rule, _ in blamed(of_command(program))] == rules


def test_the_fix_for_a_damaged_cache_ends_the_crash(compiler, of_command, tmp_path):
    whole = compiler.hosted("kernel.so", str(compiler.snippet(BOOM)), "-shared")
    (cached := tmp_path / "my files/.cache/kernel.so").parent.mkdir(parents=True)
    cached.write_bytes(bytes(4096))
    code = f"""import ctypes, os, shutil
os.path.exists({str(cached)!r}) or shutil.copy({str(whole)!r}, {str(cached)!r})
ctypes.CDLL({str(cached)!r})"""
    (cause,) = of_command(*python(tmp_path, code))["causes"]
    subprocess.run(re.search("rm '.*?'", cause["fix"])[0], shell=True, check=True)
    assert not of_command(*python(tmp_path, code))["crashed"]


def test_the_fix_for_static_tls_ends_the_crash(compiler, of_command, tmp_path):
    source = '__thread char a[9000] __attribute__((tls_model("initial-exec")));'
    source += "char *f(void) { return a; }"
    library = compiler.hosted("libtls.so", str(compiler.snippet(source)), "-shared")
    command = python(tmp_path, f"import ctypes; ctypes.CDLL({str(library)!r})")
    (cause,) = of_command(*command)["causes"]
    for setting in (re.search(r"GLIBC_TUNABLES=\S+", cause["fix"])[0], f"LD_PRELOAD={library}"):
        assert not of_command("env", setting, *command)["crashed"]
