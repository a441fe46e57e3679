"""Wheels that have an FFI runtime of their own, and binaries that are left over in them."""

import subprocess
import sys

import pytest

from tests.audit.packages import install, of_rule
from tests.auditing import audit
from tests.compiling import MACOS
from tests.wheels import make_wheel

OPENS_BOTH = """\
import ctypes
ctypes.CDLL(__path__[0] + "/libengine.so", ctypes.RTLD_GLOBAL)
library = ctypes.CDLL(__path__[0] + "/libuser.so")
"""
LEFTOVERS = {
    "another architecture": {"target": "aarch64-linux-gnu"},
    "another system": {"target": MACOS},
    "an earlier build": {"defines": ("STALE",)},
}


@pytest.fixture
def members(compiler):
    return {
        "demo/__init__.py": OPENS_BOTH,
        "demo/libengine.so": compiler.library(
            "libengine.so", "ffi_private.c", defines=("RUNTIME",)
        ),
        "demo/libuser.so": compiler.library("libuser.so", "ffi_private.c"),
    }


@pytest.mark.parametrize("leftover", LEFTOVERS)
def test_a_leftover_does_not_ask_for_tvm_ffi(compiler, members, tmp_path, leftover):
    members["demo/build/old.so"] = compiler.library(
        "old.so", "ffi_private.c", **LEFTOVERS[leftover]
    )

    assert of_rule(audit([make_wheel(tmp_path, members)]), "ffi-range") == []
    del members["demo/libengine.so"]
    assert len(of_rule(audit([make_wheel(tmp_path, members)]), "ffi-range")) == 1


def test_a_leftover_has_no_say_in_the_headers_or_the_verdicts(wheel, library):
    foreign = bytearray(library("0.1.16").read_bytes())
    foreign[18:20] = (183).to_bytes(2, "little")  # EM_AARCH64
    result = audit([wheel("0.1.11", "==0.1.11", {"demo/build/libdemo.so": bytes(foreign)})])

    assert [finding for finding in result.findings if finding.rule.startswith("ffi-")] == []


def test_the_crash_beside_tvm_ffi_is_one_error(members, ffi, ffi_wheel, tmp_path):
    wheel = make_wheel(tmp_path, members)
    site = install(tmp_path / "env", wheel)

    def ask(*first):
        code = f"import ctypes; [ctypes.CDLL(p, ctypes.RTLD_GLOBAL) for p in {first}]; import demo"
        command = [sys.executable, "-B", "-c", f"{code}; print(demo.library.ask())"]
        return subprocess.run(command, cwd=site, capture_output=True, text=True)

    assert ask().stdout == "42\n"
    assert ask(str(ffi("0.1.11") / "lib/libtvm_ffi.so")).returncode < 0
    result = audit([wheel, ffi_wheel("0.1.11")], together=True)
    assert [finding.severity for finding in of_rule(result, "duplicate-library")] == ["error"]
    assert of_rule(result, "ffi-mismatch") == of_rule(result, "ffi-range") == []


def test_requiring_tvm_ffi_as_well_is_an_error(members, tmp_path):
    wheel = make_wheel(tmp_path, members, requires=["apache-tvm-ffi==0.1.11"])
    (finding,) = of_rule(audit([wheel]), "ffi-range")

    assert (finding.severity, finding.member) == ("error", "demo/libengine.so")
