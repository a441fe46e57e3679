import os
import shutil
import subprocess
import sys
import zlib
from functools import partial
from pathlib import Path

import pytest

import tvmbuild
from tests.auditing import audit as any_audit
from tests.compiling import MACOS, WINDOWS
from tests.wheels import BALLAST, make_wheel
from tvmbuild.audit.reading import probes as all_probes
from tvmbuild.binary import fatbin
from tvmbuild.cache import entries
from tvmbuild.dists.facts_cache import FactsCache
from tvmbuild.dists.located import WheelFile
from tvmbuild.dists.wheel.reader import read_wheel
from tvmbuild.errors import InputError

# With a snapshot no result is kept, so each audit goes to the facts.
audit = partial(any_audit, with_snapshot=True)


@pytest.fixture
def wheel(compiler, tmp_path):
    members = {
        **BALLAST,
        "demo/libx.so": compiler.library("libx.so", "leaky.cc"),
        "demo/libffi_user.so": compiler.library("libffi_user.so", "throw_sites.c"),
        "demo/model.so": compiler.library("model.so", "model.c"),
        "demo/x.dylib": compiler.library("x.dylib", "leaky.cc", target=MACOS),
        "demo/x.dll": compiler.library("x.dll", "leaky.cc", target=WINDOWS),
        "demo/cut.so": b"\x7fELF\2\1\1",
        "demo/__init__.py": "from tvm_ffi.dataclasses import Enum\nCDLL('libx.so', RTLD_GLOBAL)",
        "demo/src/runtime/rpc/rpc_module.cc": "FreeHandle(space_.data)",
    }
    requires = ["apache-tvm-ffi[a]>=0.1.2; python_version > '3'"]
    return make_wheel(tmp_path, members, requires=requires, tamper=lambda f: f.update(extra=b""))


def stamps(folder):
    """An entry that is written again is a new file."""
    return {path.name: path.stat().st_ino for path in folder.iterdir()}


def test_an_entry_gives_the_facts_that_reading_does(facts, wheel):
    probes = (*all_probes(), fatbin.probe)
    FactsCache(probes).read(WheelFile(wheel))
    written = stamps(facts)
    cached = FactsCache(probes).read(WheelFile(wheel))

    assert (len(written), stamps(facts)) == (1, written)
    assert cached == read_wheel(wheel, probes)
    assert len({type(item) for native in cached.natives for item in native.evidence}) >= 2
    assert all((cached.sources, cached.defects, cached.unreadable))


def test_a_repeat_audit_finds_the_same_wherever_the_wheel_lies(facts, wheel, tmp_path):
    expected = audit([wheel], cache=False)
    assert not facts.parent.exists()
    first, written = audit([wheel]), stamps(facts)
    (tmp_path / "elsewhere").mkdir()
    moved = audit([shutil.copy(wheel, tmp_path / "elsewhere")])

    assert first == audit([wheel]) == expected
    assert moved.artifacts[0].path.parent.name == "elsewhere"
    assert stamps(facts) == written


def test_other_bytes_under_the_same_name_size_and_time(facts, tmp_path):
    def write(text):
        path = make_wheel(tmp_path, {**BALLAST, "a.py": text}, compression=0)
        os.utime(path, (0, 0))
        return FactsCache(all_probes()).read(WheelFile(path)).sources["a.py"]

    assert (write("x = 1"), write("x = 2")) == (b"x = 1", b"x = 2")


def test_a_name_that_contradicts_the_same_bytes(facts, tmp_path):
    path = make_wheel(tmp_path, BALLAST, tag="py3-none-any")
    assert audit([path]).findings == ()

    assert audit([path.rename(path.with_name("other-2-py3-none-any.whl"))]).findings


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-9],
        lambda data: bytes(4) + data[4:],
        lambda data: data[:15] + bytes([data[15] ^ 1]) + data[16:],
        lambda data: zlib.crc32(b"\x01").to_bytes(4) + b"\x01",
    ],
    ids=["empty", "cut", "checksum", "bit", "shape"],
)
def test_a_corrupt_entry_is_ignored_and_written_again(facts, wheel, damage):
    expected = audit([wheel])
    for path in facts.iterdir():
        path.write_bytes(damage(path.read_bytes()))
    damaged = stamps(facts)

    assert audit([wheel]) == expected
    assert all(stamp != damaged[name] for name, stamp in stamps(facts).items())


def test_a_cache_that_cannot_be_written(facts, wheel):
    facts.parent.write_text("a file is in the way")

    assert audit([wheel]) == audit([wheel], cache=False)


def test_what_has_gone_unused_makes_room(facts, tmp_path, monkeypatch):
    used, unused, new = (make_wheel(tmp_path, BALLAST, name=name) for name in "abc")
    audit([used])
    kept = set(facts.iterdir())
    audit([unused])
    dropped = set(facts.iterdir()) - kept
    for path in facts.iterdir():
        os.utime(path, (1, 1) if path in kept else (2, 2))
    monkeypatch.setattr(entries, "MAX_SIZE", sum(path.stat().st_size for path in kept) * 2 + 8)
    audit([used, new])
    left = set(facts.iterdir())

    assert (kept <= left, dropped & left, len(left)) == (True, set(), 2 * len(kept))


def test_an_edit_to_a_reader_is_seen_at_once(facts, wheel, tmp_path):
    copy = tmp_path / "src" / "tvmbuild"
    shutil.copytree(Path(tvmbuild.__file__).parent, copy)
    command = [sys.executable, "-m", "tvmbuild", "audit", wheel]

    def run():
        return subprocess.run(command, cwd=copy.parent, capture_output=True, text=True).stdout

    assert "past the end" in " ".join(run().split())
    assert stamps(facts)
    reader = copy / "binary" / "span.py"
    reader.write_text(reader.read_text().replace("past the end", "after the edit"))
    assert "after the edit" in " ".join(run().split())


def test_nothing_is_cached_by_a_process_older_than_its_code(facts, wheel, monkeypatch):
    monkeypatch.setattr(entries, "_IMPORTED_AT", -1)
    audit([wheel])

    assert not facts.exists()


def test_a_wheel_that_is_replaced_during_an_audit_is_a_clear_error(facts, wheel, tmp_path):
    FactsCache(all_probes()).read(WheelFile(wheel))
    cached = FactsCache(all_probes()).read(WheelFile(wheel))
    shutil.copy(make_wheel(tmp_path / "other", {}), wheel)

    with pytest.raises(InputError, match="has changed"):
        cached.sources["demo/__init__.py"]
    with pytest.raises(InputError, match="has changed"), cached.contents.image("demo/libx.so"):
        pass
