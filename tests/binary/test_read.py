"""Telling formats apart, archives, and what happens to bytes that lie."""

import random
import shutil
import struct

import pytest

from tests.compiling import LINUX, MACOS, WINDOWS
from tvmbuild import binary


@pytest.fixture(params=["elf", "elf32be", "object", "macho", "pe", "archive"])
def image(request, compiler, tmp_path):
    if request.param == "object":
        return compiler.object("kinds.c").read_bytes()
    if request.param == "archive":
        compiler.run("llvm-ar", "rc", tmp_path / "x.a", compiler.object("kinds.c"))
        return (tmp_path / "x.a").read_bytes()
    targets = {"elf": LINUX, "elf32be": "powerpc-linux-gnu", "macho": MACOS, "pe": WINDOWS}
    return compiler.library("x.so", "leaky.cc", target=targets[request.param]).read_bytes()


@pytest.mark.parametrize(
    "head",
    [b"", b"MZ is how this text begins" * 9, b"\xca\xfe\xba\xbe\0\0\0\x41 a Java class", b"ELF"],
)
def test_lookalikes_are_not_binaries(head):
    assert not binary.is_binary(head)
    with pytest.raises(binary.MalformedError, match="not an ELF, Mach-O or PE"):
        binary.read(head)


@pytest.mark.parametrize(("dialect", "target"), [("gnu", LINUX), ("darwin", MACOS)])
def test_archive(compiler, tmp_path, dialect, target):
    long = shutil.copy(compiler.object("user.c", target=target), tmp_path / "a rather long name.o")
    short = compiler.object("supplier.c", target=target)
    compiler.run("llvm-ar", f"--format={dialect}", "rcs", tmp_path / "x.a", long, short)
    parts = binary.read((tmp_path / "x.a").read_bytes())

    assert [(part.part, next(iter(part.exports)).name) for part in parts] == [
        ("a rather long name.o", "PyInit_user"),
        ("supplier.o", "supplied"),
    ]


def test_truncation_is_refused(image):
    for size in (20, 70, len(image) // 3):
        with pytest.raises(binary.MalformedError):
            binary.read(image[:size])


def test_corruption_raises_nothing_but_malformed_error(image):
    generator = random.Random(0)
    used = [index for index, byte in enumerate(image) if byte]
    refused = 0
    for _ in range(300):
        damaged = bytearray(image)
        for index in generator.sample(used, 6):
            damaged[min(index + generator.randrange(3), len(image) - 1)] = generator.choice(
                [0, 1, 0x7F, 0x80, 0xFF, generator.randrange(256)]
            )
        try:
            binary.read(bytes(damaged))
        except binary.MalformedError:
            refused += 1
    assert 0 < refused < 300


def test_symbol_count_has_a_limit(compiler):
    path = compiler.library("libk.so", "kinds.c", "--hash-style=sysv")
    count = len(compiler.nm(path, "-D")) + 1
    image = path.read_bytes().replace(
        struct.pack("<II", count, count), struct.pack("<II", 1, 2**31)
    )

    with pytest.raises(binary.MalformedError, match="over the limit of 2,000,000"):
        binary.read(image)
