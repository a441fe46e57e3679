import ctypes
import signal
import subprocess

import pytest

from tests.audit.packages import of_rule
from tests.auditing import audit
from tests.compiling import LINUX, MACOS, SOURCES

SLOT = "__TVMBackendAllocWorkspace"


def unbound(path):
    return of_rule(audit([path]), "unbound-context")


@pytest.mark.parametrize("flags", [("-pie",), ("-no-pie",), ("-rdynamic",), ("-static",)])
@pytest.mark.parametrize("filled", [False, True])
def test_a_program_is_flagged_if_it_crashes(compiler, flags, filled):
    model = compiler.object("model.c")
    program = compiler.hosted("program", "model_host.c", model, *flags, *["-DFILL"] * filled)

    assert subprocess.run([program], check=False).returncode == (0 if filled else -signal.SIGSEGV)
    assert [f.evidence for f in unbound(program)] == ([] if filled else [(SLOT,)])


@pytest.mark.parametrize("target", [LINUX, "aarch64-linux-gnu", "armv7-linux-gnueabihf", MACOS])
@pytest.mark.parametrize("slot", ["__TVMFFIFunctionCall", "__TVMFuncCall", "__TVMAPISetLastError"])
def test_an_object_of_old_or_current_tvm(compiler, target, slot):
    (finding,) = unbound(compiler.object("model.c", f"-DSLOT={slot}", target=target))

    assert (finding.severity, finding.evidence) == ("error", (slot,))
    assert "system_lib_prefix" in str(finding.fix)


@pytest.mark.parametrize("filled", [False, True])
def test_an_archive_may_fill_its_own_slots(compiler, tmp_path, filled):
    host = compiler.object("model_host.c", *["-DFILL"] * filled)
    compiler.run("llvm-ar", "rc", tmp_path / "libmodel.a", compiler.object("model.c"), host)

    assert len(unbound(tmp_path / "libmodel.a")) == (not filled)


@pytest.mark.parametrize("hidden", [False, True])
def test_a_library_must_export_its_slots(compiler, hidden):
    flags = [f"--version-script={SOURCES / 'model.map'}"] * hidden
    library = compiler.library("model.so", "model.c", *flags)
    foreign = compiler.library("model.so", "model.c", *flags, target="armv7-linux-gnueabihf")

    assert hasattr(ctypes.CDLL(library), SLOT) != hidden
    assert len(unbound(library)) == len(unbound(foreign)) == hidden


def test_a_stripped_program_is_said_to_be_unknown(compiler):
    program = compiler.hosted("program", "model_host.c", compiler.object("model.c"), "-s")
    (finding,) = unbound(program)

    assert subprocess.run([program], check=False).returncode == -signal.SIGSEGV
    assert "is stripped" in finding.message
