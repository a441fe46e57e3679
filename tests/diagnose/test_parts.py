"""The parts of a crash, each in the forms that tools give it."""

import json

import pytest

from tests.audit.packages import install
from tests.diagnose.conftest import blamed
from tests.diagnose.test_text import SITE, traceback
from tests.wheels import make_wheel
from tvmbuild.diagnose import symbols
from tvmbuild.diagnose.text import frames, logs

LIBRARY = "/x/libone.so"
MANGLED = "_ZN3one3askEi"


@pytest.mark.parametrize(
    ("line", "file"),
    [
        (f"#3  0x00007f0000001000 in one::ask(int) () from {LIBRARY}", LIBRARY),
        ("#3  one::ask (n=0x1, m=<optimized out>) at src/one.cc:12", "src/one.cc"),
        ("    frame #3: 0x0000000104a0 libone.dylib`one::ask(int) + 64", "libone.dylib"),
        ("3   libone.dylib   \t  0x104a0 one::ask(int) + 64", "libone.dylib"),
        (f"frame #3: one::ask(int) + 0x57 (0x7f0000001000 in {LIBRARY})", LIBRARY),
        (f"  [bt] (3) {LIBRARY}(one::ask(int)+0x2f) [0x7f0000001000]", LIBRARY),
        (f"[host:00123] [ 3] {LIBRARY}({MANGLED}+0x2f)[0x7f0000001000]", LIBRARY),
        (f"{LIBRARY}({MANGLED}+0x2f)[0x7f0000001000]", LIBRARY),
        (f'  Binary file "{LIBRARY}", at {MANGLED}+0x4a [0x55e4437d8397]', LIBRARY),
        (f'#3   Object "{LIBRARY}", at 0x7f0000001000, in one::ask(int)', LIBRARY),
        (f" #3 0x00007f0000001000 one::ask(int) ({LIBRARY}+0x1000)", LIBRARY),
        (f"    #3 0x7f0000001000 in one::ask(int) ({LIBRARY}+0x1000)", LIBRARY),
        (f"#3  0x00007f0000001000 {MANGLED} (libone.so + 0x1000)", "libone.so"),
        (f"==12==    by 0x4F01000: one::ask(int) (in {LIBRARY})", LIBRARY),
        (f" 3# one::ask(int) in {LIBRARY}", LIBRARY),
        ("    @     0x7f0000001000        128  one::ask()", ""),
        ("  3: one::ask(int)", ""),
    ],
)
def test_a_frame_in_any_form(line, file):
    for prefix in ("", "2026-03-01 10:00:00 (Worker pid=7) "):
        frame = frames.parse(prefix + line).frame
        assert (frame.name, frame.file) == ("one::ask", file)


@pytest.mark.parametrize(
    "line",
    [
        "#12 [base 1/2] FROM x (cached)",
        "#12 3.456 Collecting numpy (from torch)",
        "[ 12%] Building CXX object src/one.cc.o",
        "[3/40] Linking CXX shared library libone.so",
        "got <Thing object at 0x7f0000001000>",
        "see #123 for more (fixed)",
        "\tlibone.so => /x/libone.so (0x00007f0000001000)",
        "7f0000001000-7f0000002000 r-xp 00000000 08:06 8518   /x/libone.so",
    ],
)
def test_other_lines_are_no_frames(line):
    assert frames.parse(line) is None


@pytest.mark.parametrize("form", ["#{n} 0x7f0000001000 in {f} ()", '  File "<unknown>", in {f}'])
@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    "functions",
    [["backtrace_handler", "a", "b"], ["a", "b", "main"], ["a", "b", "call_init", "dlopen", "c"]],
)
def test_frames_in_either_order(form, step, functions):
    lines = [form.format(n=number, f=function) for number, function in enumerate(functions)]
    stack = logs.parse("\n".join(["Segmentation fault", *lines[::step]])).stack
    assert [frame.function for frame in stack[:2]] == ["a", "b"]


def test_the_c_stack_of_python_3_14_starts_below_its_handler():
    files = ["/bin/python", "/bin/python", "/lib/libc.so.6", LIBRARY, "/bin/python"]
    places = ["_Py_DumpStack+0x4a", "+0x1a4232", "+0x3c050", "ask+0x1", "main+0x1"]
    lines = (
        f'  Binary file "{f}", at {p} [0x55e4437d8397]' for f, p in zip(files, places, strict=True)
    )
    assert logs.parse("\n".join(lines)).stack[0] == ("ask", LIBRARY)


@pytest.mark.parametrize(
    ("line", "signal"),
    [
        ("free(): double free detected in tcache 2", "SIGABRT"),
        ("malloc(): corrupted top size", "SIGABRT"),
        ("corrupted size vs. prev_size", "SIGABRT"),
        ("*** stack smashing detected ***: terminated", "SIGABRT"),
        ("python: a.c:3: f: Assertion `n > 0' failed.", "SIGABRT"),
        ("Fatal Python error: Floating-point exception", "SIGFPE"),
        ("Process finished with exit code -1073741819 (0xC0000005)", "SIGSEGV"),
        ("Disposing session as kernel process died ExitCode: 3221225477", "SIGSEGV"),
        ("Error: Process completed with exit code 132.", "SIGILL"),
        ("Caught signal 11 (Address not mapped)", "SIGSEGV"),
        ("ioctl gave error -11", None),
        ("exit code 0", None),
    ],
)
def test_a_signal_in_any_words(line, signal):
    assert logs.parse(line).signal == signal


@pytest.mark.parametrize(
    ("symbol", "words"),
    [
        ("_ZN3c105ErrorC2ENS_14SourceLocationESs", ["to torch", "ABI=0"]),
        ("_ZN3c104nameB5cxx11Ev", ["to torch", "ABI=1"]),
        ("_ZN4acme1fENSt3__16vectorIiEE", ["class acme", "libc++"]),
        ("?f@at@@YAXXZ", ["to torch", "MSVC"]),
        ("_ZNK3tvm7runtime8relax", ["to TVM"]),
        ("ncclCommRegister", ["to NCCL"]),
    ],
)
def test_a_symbol_tells_its_project_and_its_abi(symbol, words):
    explanation = symbols.origin(symbol).explanation
    assert [word for word in words if word not in explanation] == []


def test_a_report_in_prose_gets_the_release_that_has_the_symbol(of_text):
    symbol = "_ZN3tvm3ffi4json9StringifyERKNS0_3AnyENS0_8OptionalIivEE"
    text = f"Since apache-tvm-ffi 0.1.16, tilelang 0.1.9 will not load, as {symbol} is missing."
    (cause,) = of_text(text)["causes"]
    assert "apache-tvm-ffi 0.1.16, tilelang 0.1.9" in cause["detail"]
    assert cause["fix"].startswith("pip install apache-tvm-ffi==0.1.")


@pytest.mark.parametrize(
    ("installer", "command"), [("pip", "pip install"), ("uv", "uv pip install")]
)
def test_a_fix_is_in_the_words_of_the_environments_installer(of_text, tmp_path, installer, command):
    site = install(tmp_path / "env", make_wheel(tmp_path, {"demo.py": ""}))
    (site / "demo-1.0.dist-info/INSTALLER").write_text(installer)
    symbol = "_ZN3tvm3ffi4json9StringifyERKNS0_3AnyENS0_8OptionalIivEE"
    text = f"ImportError: {SITE}/serve/_C.so: undefined symbol: {symbol}"
    (cause,) = of_text(text, "--env", site)["causes"]

    assert cause["fix"].startswith(f"{command} apache-tvm-ffi==")


WARNED = f"WARNING Failed to import: ImportError('{SITE}/serve/_C.so: undefined symbol: f')\n"


@pytest.mark.parametrize(
    ("after", "is_cause"),
    [
        ("", True),
        (
            traceback("AttributeError: '_OpNamespace' '_C' object has no attribute 'f'", "serve"),
            True,
        ),
        (traceback("AttributeError: no such thing", "other"), False),
        (traceback("RuntimeError: out of memory", "serve"), False),
    ],
    ids=["no crash", "misses it", "another package", "another failure"],
)
def test_an_import_that_failed_with_a_warning(after, is_cause, of_text):
    document = of_text(WARNED + after)
    assert document["crashed"] == bool(after)
    assert blamed(document) == [("undefined-symbol", "serve")] * is_cause
    assert ("serve/_C.so" in str(document["remarks"])) != is_cause


def test_a_library_that_is_only_tried_is_no_failure(of_text):
    text = "W0301 dso_loader.cc:64] dlerror: libcudart.so.11: cannot open shared object file"
    assert of_text(text)["causes"] == []


@pytest.mark.parametrize("failure", ["file too short", "undefined symbol: f"])
def test_only_a_file_in_a_cache_is_to_be_deleted(failure, of_text):
    def fix(path):
        return of_text(f"OSError: {path}: {failure}")["causes"][0]["fix"]

    assert "rm '/my home/.cache/jit/a.so';" in fix("/my home/.cache/jit/a.so")
    assert "rm " not in fix("/usr/lib/liba.so") + fix("/h/.cache/uv/site-packages/a/a.so")


def test_a_package_that_only_passes_an_error_on_is_not_blamed(of_text):
    error = "libGL.so.1: cannot open shared object file: No such file"
    again = traceback(f"RuntimeError: Failed to import x: {error}", "wrapper")
    first = traceback(f"ImportError: {error}", "viewer")
    assert blamed(of_text(first + again)) == [("missing-library", "viewer")]
    assert blamed(of_text(again)) == [("missing-library", "unknown")]
    own = first.replace("    from . import _core", '  File "/srv/mine.py", line 1, in <module>')
    assert blamed(of_text(own)) == [("missing-library", "unknown")]


@pytest.mark.parametrize(
    ("called", "caller", "culprit"),
    [
        (f"{SITE}/big/libbig.so", "/usr/lib/libLLVM-17.so.1", "big"),
        (f"{SITE}/big/libbig.so", f"{SITE}/other/libother.so", "big"),
        ("/usr/lib/libLLVM-17.so.1", f"{SITE}/big/libbig.so", None),
    ],
)
def test_a_call_from_one_llvm_into_another(called, caller, culprit, of_text):
    text = f"#0  0x7f0000001000 in llvm::a() () from {called}\n"
    text += f"#1  0x7f0000002000 in llvm::b() () from {caller}\n"
    assert blamed(of_text(text)) == [("symbol-collision", culprit)] * bool(culprit)


def test_dylds_reasons_in_an_ips_file(of_text):
    reasons = [
        "Library not loaded: @rpath/libgone.dylib",
        f"Referenced from: <AB-12> {SITE}/a/a.so",
    ]
    report = {"threads": [], "usedImages": [], "termination": {"reasons": reasons}}
    assert blamed(of_text("{}\n" + json.dumps(report))) == [("missing-library", "a")]


def test_a_crash_with_no_frame_is_not_acquitted(diagnose, tmp_path):
    (log := tmp_path / "log").write_text("Segmentation fault (core dumped)")
    out = diagnose(log)[1]
    assert "no frame could be read" in out and "tvmbuild diagnose -- COMMAND" in out


@pytest.mark.parametrize(("importer", "count"), [("other", 1), ("base", 0)])
def test_a_missing_python_name_is_a_cause_only_between_packages(importer, count, of_text):
    error = "ImportError: cannot import name 'gone' from 'base.sub'"
    assert len(of_text(traceback(error, importer))["causes"]) == count
    assert of_text(traceback(error, importer).replace(SITE, "/srv"))["causes"] == []
