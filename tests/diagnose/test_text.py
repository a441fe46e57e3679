"""Logs, with no environment. The samples are shortened, or written in each tool's format."""

import bz2
import gzip
import html
import json
import lzma
import re
import time

import pytest

from tests.diagnose.conftest import blamed
from tests.report.readers import rendered
from tvmbuild.abi.tvm_ffi.advisories import advisories
from tvmbuild.audit.registry import RULES
from tvmbuild.diagnose import signatures
from tvmbuild.diagnose.text import logs
from tvmbuild.report.publishing import publishable

SITE = "/home/someone/my project/.venv/lib/python3.12/site-packages"
DELETER = "tvm::ffi::details::SimpleObjAllocator::Handler<tvm::ffi::details::ErrorObjFromStd>::Deleter_(void*, int)"  # noqa: E501


def traceback(last, package="mylib"):
    return f"""Traceback (most recent call last):
  File "/srv/run.py", line 1, in <module>
    import {package}
  File "{SITE}/{package}/__init__.py", line 9, in <module>
    from . import _core
{last}
"""


def handler(*functions):
    frames = "".join(f'  File "<unknown>", line 0, in {function}\n' for function in functions)
    top = '  File "./signal/../sysdeps/unix/sysv/linux/x86_64/libc_sigaction.c", line 0, in 0x7f04f'
    return f"!!!!!!! Segfault encountered !!!!!!!\n{top}\n{frames}"


SAMPLES = {
    "tvm's handler": (
        handler(
            "llvm::opt::OptTable::buildPrefixChars()", "_GLOBAL__sub_I_COFFDirectiveParser.cpp"
        ),
        ("symbol-collision", "unknown", "two copies of LLVM"),
    ),
    "gdb, all threads": (
        f"""Thread 1 "python" received signal SIGSEGV, Segmentation fault.
Thread 1 (Thread 0x7ffff7c (LWP 11) "python"):
#0  0x00007fffe0 in llvm::cl::Option::addArgument() () from {SITE}/leaky/libleaky.so
#1  0x00007fffe1 in _GLOBAL__sub_I_Debug.cpp () from {SITE}/triton/_C/libtriton.so
#2  call_init (l=<optimized out>, argc=3) at ./elf/dl-init.c:26
Thread 2 (Thread 0x7ffff7d (LWP 12) "python"):
#0  0x00007fffe2 in futex_wait (private=0) at ../sysdeps/nptl/futex-internal.h:146
#1  0x00007fffe3 in start_thread (arg=<optimized out>) at ./nptl/pthread_create.c:442
""",
        ("symbol-collision", "leaky", "two copies of LLVM"),
    ),
    "llvm's option": (
        ": CommandLine Error: Option 'help-list' registered more than once!\nAborted (core dumped)",
        ("symbol-collision", "unknown", "two copies of LLVM"),
    ),
    "lldb": (
        f"""* thread #1, queue = 'main-thread', stop reason = EXC_BAD_ACCESS (code=2, address=0x1)
  * frame #0: 0x0000000104a0 libtvm_ffi_testing.dylib`{DELETER} + 64
    frame #1: 0x0000000104b0 libtvm_ffi.dylib`TVMFFIObjectDecRef + 92
""",
        ("symbol-collision", "unknown", "another layout"),
    ),
    "macos report": (
        f"""Exception Type:        EXC_BAD_ACCESS (SIGBUS)
Thread 0 Crashed::  Dispatch queue: com.apple.main-thread
0   libtvm_ffi_testing.dylib      \t       0x104a0 {DELETER} + 64
1   libtvm_ffi.dylib              \t       0x104b0 TVMFFIObjectDecRef + 92

Thread 1:
0   libsystem_pthread.dylib       \t       0x18000 start_wqthread + 0
1   libsystem_pthread.dylib       \t       0x18001 thread_start + 8
""",
        ("symbol-collision", "unknown", "another layout"),
    ),
    "null slot": (
        """Program received signal SIGSEGV, Segmentation fault.
#0  0x0000000000000000 in ?? ()
#1  0x0000555555555278 in tvmgen_default_fused_add_compute_ ()
#2  0x0000555555555190 in main () at main.c:12
""",
        ("unbound-context", "unknown", "null slot"),
    ),
    "rpc": (
        handler("tvm::ffi::Object::DecRef()", "tvm::runtime::LocalSession::FreeHandle(void*)"),
        ("known-bug", "unknown", "the RPC client releases"),
    ),
    "hash callback": (
        handler("tvm::ffi::ToJSONGraph(tvm::ffi::Any const&, tvm::ffi::Any const&)"),
        ("ffi-mismatch", "unknown", "__any_hash__"),
    ),
    "repr twice": (
        "terminate called after throwing an instance of 'tvm::ffi::Error'\n"
        "  what():  TypeAttr `__ffi_repr__` is already registered for type index 130.",
        ("ffi-mismatch", "unknown", "AccessPath"),
    ),
    "function twice": (
        "  what():  Global Function `runtime.Get` is already registered",
        ("duplicate-registration", "unknown", "runtime.Get is registered twice"),
    ),
    "dict field": (
        traceback("AttributeError: attribute '__dict__' of 'type' objects is not writable"),
        ("ffi-mismatch", "mylib", "DictAttrs"),
    ),
    "slots": (
        traceback("AttributeError: '_Visitor' object has no attribute '_inst'", "tilelang"),
        ("ffi-mismatch", "tilelang", "__slots__"),
    ),
    "ffi symbol": (
        traceback(f"OSError: {SITE}/tvm/lib/libtvm.so: undefined symbol: _ZN3tvm3ffi4gone4callEv"),
        ("ffi-mismatch", "tvm", "tvm::ffi::gone::call()"),
    ),
    "symbol": (
        traceback(f"ImportError: {SITE}/mylib.libs/libx.so: undefined symbol: f, version V_2"),
        ("undefined-symbol", "mylib", "mylib.libs/libx.so needs f,"),
    ),
    "macos symbol": (
        traceback(f"ImportError: dlopen({SITE}/mylib/_c.so, 0x0002): Symbol not found: __ZN1a1bEv"),
        ("undefined-symbol", "mylib", "needs a::b()"),
    ),
    "glibcxx": (
        traceback(
            "ImportError: /opt/conda/lib/libstdc++.so.6: version `GLIBCXX_3.4.32' not found "
            f"(required by {SITE}/other/libx.so)"
        ),
        ("platform-tag", "other", "needs GLIBCXX_3.4.32"),
    ),
    "only the symbol": (
        "It fails with undefined symbol: _ZN1a1bEv.",
        ("undefined-symbol", "unknown", "needs a::b(),"),
    ),
    "only the version": (
        "version GLIBCXX_3.4.30 not found",
        ("platform-tag", "unknown", "needs GLIBCXX_3.4.30,"),
    ),
    "a repr": (
        "failed: ImportError('libGL.so.1: cannot open shared object file: No such file')",
        ("missing-library", "unknown", "cannot find libGL.so.1"),
    ),
    "tvm-ffi's first handler": (
        handler("tvm::ffi::ToJSONGraph()").replace(
            "Segfault encountered", "TVM FFI encountered a Segfault"
        ),
        ("ffi-mismatch", "unknown", "__any_hash__"),
    ),
    "llvm's option under a launcher": (
        "CommandLine Error: Option 'h' registered more than once!\n"
        "LLVM ERROR: inconsistency in registered CommandLine options\n"
        + "stopping a worker\n" * 20
        + "traceback : Signal 6 (SIGABRT) received by PID 12",
        ("symbol-collision", "unknown", "two copies of LLVM"),
    ),
    "library": (
        traceback("ImportError: libGL.so.1: cannot open shared object file: No such file", "cv2"),
        ("missing-library", "cv2", "cannot find libGL.so.1"),
    ),
}
PASTES = {
    "clean": lambda text: text,
    "timestamps": lambda text: re.sub(r"(?m)^", "2026-03-01T10:00:00.123Z [rank0]: ", text),
    "colour": lambda text: re.sub(r"(?m)^(.+)$", "\x1b[1;31m\\1\x1b[0m", text),
    "docker": lambda text: re.sub(r"(?m)^", "#12 3.456 ", f"Step (1)\n{text}\ndone (2)"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "web page": lambda text: text.replace("  ", "\xa0 ").replace("'", "\u2019"),
    "docker's json": lambda text: "".join(
        json.dumps({"log": line, "stream": "stderr", "time": "2026-03-01T10:00:00Z"}) + "\n"
        for line in text.splitlines(keepends=True)
    ),
    "one json record": lambda text: json.dumps({"level": "error", "event": {"message": text}}),
    "html": lambda text: html.escape(text),
    "quoted": lambda text: re.sub(r"(?m)^", "> ", text),
    "narrow gdb": lambda text: text.replace("() from ", "()\n   from "),
    "noise": lambda text: b"\xff\x00 50%\r100%\n" + text.encode() + b"\nbye",
}


@pytest.mark.parametrize("name", SAMPLES)
def test_a_known_crash_however_it_is_pasted(name, of_text):
    text, (rule, artifact, words) = SAMPLES[name]
    for how, paste in PASTES.items():
        document = of_text(paste(text))
        assert blamed(document) == [(rule, artifact)], how
        assert words in document["causes"][0]["message"] and document["causes"][0]["fix"]


def test_every_advisory_has_a_sample_and_every_signature_a_rule():
    shown = {m.name for text, _ in SAMPLES.values() for m in signatures.sightings(logs.parse(text))}
    assert shown >= advisories().keys()
    assert {rule for one in signatures.known().values() for rule in one.rules} <= RULES.keys()


@pytest.mark.parametrize(
    "after",
    [
        traceback("RuntimeError: a worker has died"),
        "\nDuring handling of the above exception, another exception occurred:\n\n"
        + traceback("KeyError: 1"),
    ],
)
def test_the_cause_may_be_in_an_earlier_traceback(after, of_text):
    assert blamed(of_text(SAMPLES["symbol"][0] + after)) == [("undefined-symbol", "mylib")]


@pytest.mark.parametrize(
    "paste",
    [
        lambda text: json.dumps({"level": "error", "exc_info": text}),
        lambda text: f"RuntimeError: a worker says {text!r}",
        lambda text: text.replace("symbol: ", "symbol: \n"),
    ],
    ids=["json", "repr", "wrapped"],
)
def test_a_traceback_with_its_lines_joined_or_broken(paste, of_text):
    assert blamed(of_text(paste(SAMPLES["ffi symbol"][0]))) == [("ffi-mismatch", "tvm")]


def test_an_ips_file(of_text):
    frames = [{"imageIndex": 0, "symbol": DELETER, "imageOffset": 8}]
    report = {
        "exception": {"type": "EXC_BAD_ACCESS", "signal": "SIGBUS"},
        "threads": [{"frames": []}, {"triggered": True, "frames": frames}],
        "usedImages": [{"path": f"{SITE}/tvm_ffi/lib/libtvm_ffi_testing.dylib"}],
    }
    document = of_text('{"app_name": "Python"}\n' + json.dumps(report, indent=2))
    assert (document["signal"], blamed(document)) == ("SIGBUS", [("symbol-collision", "unknown")])


@pytest.mark.parametrize(
    "text",
    [
        "Segmentation fault (core dumped)",
        traceback("KeyError: 'x'"),
        traceback("mylib.Refusal"),
        traceback("ModuleNotFoundError: No module named 'torch'"),
        traceback("AttributeError: module 'cv2' has no attribute 'imreed'"),
        f"x.py:3: UserWarning: no images: {SITE}/a/b.so: undefined symbol: f\n"
        + traceback("KeyError"),
        traceback("ImportError: b.so: undefined symbol: f") + traceback("KeyError: 1"),
        "ImportError: b.so: undefined symbol: f\n" + "working\n" * 20 + handler("boom"),
        "skipping b: ImportError: b.so: undefined symbol: f\n" + handler("boom"),
        traceback("AttributeError: ./libmine.so: undefined symbol: mistyped"),
        "ld.lld: error: undefined symbol: f\n" + traceback("RuntimeError: the build failed"),
        handler("boom", "ffi_call", "_PyEval_EvalFrameDefault"),
        handler("llvm::Value::getName() const", "my_pass()"),
        handler("mine()", *["helper()"] * 6, "tvm::ffi::ToJSONGraph()"),
    ],
)
def test_no_cause_is_invented(text, of_text):
    document = of_text(text)
    assert (document["crashed"], document["causes"]) == (True, [])


@pytest.mark.parametrize(
    "text",
    [
        "",
        "#1 [base 1/2] FROM x (cached)\n0 errors\n12 passed in 3 s",
        "installed a signal handler for SIGSEGV\ntest_x[SIGABRT] PASSED",
    ],
)
def test_no_crash(text, of_text):
    assert not of_text(text)["crashed"]


def test_markdown_holds_no_home_folder_secret_or_markup(diagnose, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "opensesame")
    paths = ("/home/someone/opensesame/```<img/src=x>.so", "https://me:pass@host/@team/x.so")
    lines = [f"OSError: {path}: undefined symbol: f{i}" for i, path in enumerate(paths)]
    (log := tmp_path / "log").write_text(traceback("\n".join([*lines, "KeyError: private"])))
    status, out, _ = diagnose(log, "--format", "markdown")

    assert (status, "undefined symbol: f0" in out) == (1, True)
    assert not re.search("someone|opensesame|me:pass|private", out)
    assert {element.tag for element in rendered(out).iter()} == {"body", "h2", "h3", "pre", "code"}


@pytest.mark.parametrize(
    "text",
    ["https://me:p@someone@host/x", "/nfs/users/someone/x.so", r"C:\Users\Dr someone\x.dll"],
)
def test_other_forms_of_home_folder_and_password(text):
    assert "someone" not in publishable(text)


def test_bad_input_is_refused(diagnose, tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "MAX_SIZE", 1 << 20)
    (tmp_path / "core").write_bytes(b"\x7fELF\x02")
    (tmp_path / "large").write_bytes(b"x" * (2 << 20))
    (tmp_path / "log").write_text("Segmentation fault")
    for arguments, words in (
        ([tmp_path / "core"], "for a core file"),
        ([tmp_path / "large"], "larger than 1 MiB"),
        ([tmp_path / "gone"], "cannot read"),
        ([tmp_path / "log", "--env", tmp_path / "gone"], "no such folder"),
        (["sh"], "put -- before it"),
        (["log", "--", "true"], "either a LOG"),
        (["--"], "either a LOG"),
        (["--", tmp_path / "gone"], "cannot run"),
    ):
        status, _, err = diagnose(*arguments)
        assert (status, words in err) == (2, True), err


@pytest.mark.parametrize("unit", ["a", "a.", "<", "#1 0x1 (", "1 ", 'File "', "dlopen(", "AError "])
def test_long_lines_take_little_time(unit, of_text):
    start = time.process_time()
    of_text("".join(f"#{n} 0x1 error {unit * 4000}()\n" for n in range(100)))
    assert time.process_time() - start < 2


@pytest.mark.parametrize(
    "saved",
    [
        gzip.compress,
        bz2.compress,
        lzma.compress,
        lambda data: data.decode().encode("utf-16-le"),
        lambda data: data.decode().encode("utf-32"),
        lambda data: data.decode().encode("cp500"),
        lambda data: b"all is well\n" * 5000 + data.decode().encode("utf-16"),
        lambda data: b"all is well\n" * 5000 + gzip.compress(data),
    ],
    ids=["gzip", "bzip2", "xz", "utf-16", "utf-32", "ebcdic", "added utf-16", "added gzip"],
)
def test_a_log_that_is_not_text_does_not_pass(saved, diagnose, tmp_path):
    (log := tmp_path / "log").write_bytes(saved(SAMPLES["symbol"][0].encode()))
    status, _, err = diagnose(log)
    assert (status, "unpack or convert" in err) == (2, True)


@pytest.mark.parametrize(
    "buried",
    [
        lambda line: "50% " * 5000 + line,
        lambda line: line + "".join(f"\nretry {number}: error" for number in range(3000)),
        lambda line: (
            line
            + "".join(
                f"\nAttributeError: a.so: undefined symbol: f{number}" for number in range(20)
            )
        ),
    ],
    ids=["long line", "many errors", "many hints"],
)
def test_no_amount_of_other_text_hides_a_cause(buried, of_text):
    document = of_text(buried("libGL.so.1: cannot open shared object file: No such file"))
    assert blamed(document) == [("missing-library", "unknown")]
