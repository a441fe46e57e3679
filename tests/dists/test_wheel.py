import struct
import tracemalloc
import zipfile

import pytest

from tests.wheels import make_wheel
from tvmbuild.dists.wheel import archive
from tvmbuild.dists.wheel.reader import read_member, read_wheel
from tvmbuild.errors import InputError


@pytest.mark.parametrize(
    "compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]
)
def test_reads_metadata_binaries_and_sources(compiler, tmp_path, compression):
    members = {
        "demo-1.0.data/platlib/demo/no suffix": compiler.library("libk.so", "kinds.c"),
        "demo/café, crème.py": "x = 1\n",
        "demo/empty": "",
    }
    path = make_wheel(tmp_path, members, requires=["NumPy>=2"], compression=compression)
    wheel = read_wheel(path)

    assert (wheel.metadata.name, str(wheel.metadata.version)) == ("demo", "1.0")
    assert [str(requirement) for requirement in wheel.metadata.requires] == ["NumPy>=2"]
    assert [native.installed_path for native in wheel.natives] == ["demo/no suffix"]
    assert wheel.sources == {"demo/café, crème.py": b"x = 1\n"}
    assert (wheel.defects, wheel.unreadable) == ((), {})
    assert read_member(path, "demo/café, crème.py") == b"x = 1\n"


def test_zip64(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(zipfile, "ZIP64_LIMIT", 10)
        path = make_wheel(tmp_path, {"demo/a.py": "x = 1\n" * 9})
    wheel = read_wheel(path)

    assert b"PK\x06\x06" in path.read_bytes()
    assert (wheel.defects, wheel.unreadable, len(wheel.sources)) == ((), {}, 1)


def test_metadata_with_a_bom_and_crlf(tmp_path):
    metadata = "\ufeffMetadata-Version: 2.1\r\nname: DeMo\r\nVersion: 1.0\r\nRequires-Dist: a\r\n"
    wheel = read_wheel(make_wheel(tmp_path, {"demo-1.0.dist-info/METADATA": metadata}))

    assert (wheel.metadata.name, len(wheel.metadata.requires), wheel.defects) == ("demo", 1, ())


def test_a_large_binary_is_not_held_in_memory_and_probes_see_it(compiler, tmp_path):
    padded = compiler.library("libk.so", "kinds.c").read_bytes() + bytes(64 << 20) + b"tail"
    path = make_wheel(tmp_path, {"demo/libk.so": padded})

    tracemalloc.start()
    try:
        wheel = read_wheel(path, [lambda _, image: image[-4:], lambda *_: None])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (wheel.natives[0].found(bytes), wheel.natives[0].found(str)) == (b"tail", None)
    assert wheel.defects == ()
    assert peak < 32 << 20


def declare_size(path, size):
    """Change what the central directory says its last member inflates to."""
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, data.rindex(b"PK\1\2") + 24, size)
    path.write_bytes(data)


def test_expansion_has_a_limit(tmp_path):
    path = make_wheel(tmp_path)
    declare_size(path, 1 << 30)

    with pytest.raises(InputError, match="over the limit of 100 times its size"):
        read_wheel(path)


def test_a_member_is_not_inflated_past_its_declared_size(tmp_path):
    path = make_wheel(tmp_path, tamper=lambda files: files.update(bomb=bytes(8 << 20)))
    declare_size(path, 10)

    assert read_wheel(path).unreadable == {"bomb": "it inflates to more than its declared size"}


def test_member_count_has_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "MAX_MEMBERS", 2)

    with pytest.raises(InputError, match="3 members, over the limit of 2"):
        read_wheel(make_wheel(tmp_path))


def test_no_damaged_byte_passes_with_other_contents(tmp_path):
    path = make_wheel(tmp_path, {"demo/a.py": "x = 1\n" * 20})
    data, original = path.read_bytes(), read_wheel(path)
    for index in range(len(data)):
        path.write_bytes(data[:index] + bytes([data[index] ^ 0xFF]) + data[index + 1 :])
        try:
            wheel = read_wheel(path)
        except InputError:
            continue
        assert wheel.defects or wheel.unreadable or wheel.members == original.members
