"""Deleters that disagree on how to free an object, although no layout differs."""

import dataclasses
import subprocess
import sys
import zipfile

import msgspec
import pytest

from tests.audit.packages import of_rule, package
from tests.auditing import audit
from tests.wheels import make_wheel
from tvmbuild.abi.generate import allocators, from_wheels, headers
from tvmbuild.abi.tvm_ffi import changes, consumers, differences, header_match, records
from tvmbuild.abi.tvm_ffi.verdicts import judge
from tvmbuild.dists.scanning import read_loose
from tvmbuild.dists.wheel.reader import read_wheel

OLD, HOOKED, REVERTED = "0.1.12", "0.1.13", "0.1.13.post0"
PAIRS = [(HOOKED, OLD, True), (REVERTED, HOOKED, True), (REVERTED, OLD, False)]
"""The release whose deleter wins, the one that allocated, and whether that crashes."""
RULE = "symbol-collision"
PROGRAM = """\
import ctypes, sys
*first, last = sys.argv[1:]
for path in first:
    ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
print(ctypes.CDLL(last).string_length())
"""


@pytest.fixture
def strings(library):
    return lambda version: library(version, source="ffi_string.cc")


def as_on_macos(path):
    """There tvm-ffi's own weak deleters replace a consumer's, with no global load."""
    linux = consumers.of_distribution(read_loose(path, [header_match.probe]))
    return dataclasses.replace(linux, deleters={"macos-aarch64": linux.deleters["linux-x86_64"]})


def kinds(consumer, release):
    return {(reason.verdict, reason.kind) for reason in judge(consumer, release).reasons}


@pytest.mark.parametrize(("winner", "user", "crashes"), PAIRS)
def test_the_verdict_and_the_audit_agree_with_the_loader(
    ffi, strings, tmp_path, winner, user, crashes
):
    libraries = [ffi(HOOKED) / "lib/libtvm_ffi.so", strings(winner), strings(user)]
    done = subprocess.run([sys.executable, "-c", PROGRAM, *libraries], capture_output=True)
    assert (done.returncode < 0, done.stdout) == (crashes, b"" if crashes else b"26\n")

    reasons = kinds(as_on_macos(strings(user)), records.find(winner))
    assert (("broken", "allocator") in reasons) == crashes

    one = package(tmp_path, "one", strings(winner), mode="os.RTLD_GLOBAL")
    found = of_rule(audit([one, package(tmp_path, "two", strings(user))], together=True), RULE)
    assert ["delete_space" in f.detail for f in found if f.severity == "error"] == [True] * crashes


def test_another_allocator_is_harmless_where_each_side_keeps_its_deleter(strings):
    linux = consumers.of_distribution(read_loose(strings(OLD), [header_match.probe]))

    assert not any(kind == "allocator" for _, kind in kinds(linux, records.find(HOOKED)))


def test_imports_tell_releases_with_the_same_throw_sites_apart(strings):
    assert as_on_macos(strings(HOOKED)).headers.names == [HOOKED]
    assert HOOKED not in as_on_macos(strings(REVERTED)).headers.names


def test_a_release_without_a_record_is_caught_by_its_headers(ffi_wheel, strings, tmp_path):
    with zipfile.ZipFile(ffi_wheel(HOOKED)) as archive:
        names = [n for n in archive.namelist() if "/include/tvm/" in n or n.endswith("_ffi.so")]
        members = {name: archive.read(name) for name in names if "/3rdparty/" not in name}
    header = "tvm_ffi/include/tvm/ffi/memory.h"
    members[header] = members[header].replace(b"delete_space", b"free_block")
    wheel = make_wheel(tmp_path, members, name="apache-tvm-ffi", version="0.1.99", compression=0)
    future = from_wheels.release_of(read_wheel(wheel))
    future = msgspec.structs.replace(future, shared=records.find(HOOKED).shared)

    assert future.layouts is None
    assert ("broken", "allocator") in kinds(as_on_macos(strings(OLD)), future)


def test_a_record_without_allocators_passes_no_shared_deleter(strings):
    unread = msgspec.structs.replace(records.find(OLD), allocators={})

    assert ("unknown", "not-analysed") in kinds(as_on_macos(strings(OLD)), unread)


def release_that_frees(statement):
    text = f"""
        inline void Dispose(void* block) noexcept {{ std::free(block); }}
        template <typename T> class Handler {{
          static void Deleter_(void* p, int) {{ static_cast<T*>(p)->T::~T(); {statement} }}
        }};"""
    described = allocators.describe(headers.all_code({"memory.h": text.encode()}))
    return msgspec.structs.replace(records.find(OLD), allocators=described)


@pytest.mark.parametrize(
    ("statement", "outcome"),
    [
        ("Dispose(p);  // not: pool->release(p - 1)", "same"),
        ("CHECK(p); live -= 1; std::free(p);", "same"),
        ("Dispose(static_cast<char*>(p) - 16);", "fatal"),
        ("::operator delete(p);", "fatal"),
        ("TVMFFIObjectRecycle(p);", "fatal"),
        ("if (Pooled(p)) pool->release(p); else Dispose(p);", "doubtful"),
    ],
)
def test_what_counts_as_another_way_to_free(statement, outcome):
    plain = release_that_frees("std::free(p);")
    change = differences.allocators(plain, release_that_frees(statement)).get("Handler")

    assert ("same" if not change else "fatal" if change.is_fatal else "doubtful") == outcome


def test_the_change_is_listed_between_releases():
    def listed(new):
        found = changes.between(records.find(OLD), records.find(new))
        return [change.text for change in found if change.kind == "allocator"]

    (text,) = listed(HOOKED)
    assert "by free() in 0.1.12 and by delete_space()" in text
    assert listed(REVERTED) == []
