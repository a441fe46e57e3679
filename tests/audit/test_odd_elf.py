"""ELF files that break the standard's letter. The audit takes those that the loader takes."""

import struct
import subprocess

import pytest

from tests.audit.packages import executed, install, package
from tests.auditing import audit
from tests.wheels import make_wheel

PT_NULL, PT_LOAD, PT_DYNAMIC = 0, 1, 2
P_FILESZ, P_MEMSZ, E_TYPE, E_SHNUM = 32, 40, 16, 60
DT_GNU_HASH, DT_CHECKSUM = 0x6FFFFEF5, 0x6FFFFDF8


def headers(image, p_type):
    """Return the offsets of the program headers of one type."""
    start, count = struct.unpack_from("<32xQ16xH", image)
    offsets = range(start, start + 56 * count, 56)
    return [at for at in offsets if struct.unpack_from("<I", image, at) == (p_type,)]


def end_the_segment_early(image, *, clear_the_rest=False):
    last = headers(image, PT_LOAD)[-1]
    struct.pack_into("<Q", image, last + P_FILESZ, 1)
    if not clear_the_rest:
        struct.pack_into("<Q", image, last + P_MEMSZ, 1)


def begin_bss_early(image):
    end_the_segment_early(image, clear_the_rest=True)


def understate_the_dynamic_segment(image):
    struct.pack_into("<Q", image, headers(image, PT_DYNAMIC)[0] + P_FILESZ, 16)


def drop_the_hash_table(image):
    struct.pack_into("<Q", image, image.index(struct.pack("<Q", DT_GNU_HASH)), DT_CHECKSUM)


def drop_the_dynamic_segment(image):
    struct.pack_into("<I", image, headers(image, PT_DYNAMIC)[0], PT_NULL)


def make_a_core_dump(image):
    struct.pack_into("<H", image, E_TYPE, 4)


@pytest.fixture
def image(compiler):
    """A library whose last segment holds .data and then .dynamic."""
    code = compiler.snippet("int table[4] = {1}; int ask(void) { return 1; }")
    script = compiler.snippet("SECTIONS { .data : { *(.data) } } INSERT BEFORE .dynamic", ".ld")
    flags = ("-z", "norelro", "--hash-style=gnu", "-T", script)
    return bytearray(compiler.library("libodd.so", code, *flags).read_bytes())


@pytest.mark.parametrize(
    ("edit", "loads"),
    [
        (end_the_segment_early, True),
        (begin_bss_early, False),
        (understate_the_dynamic_segment, True),
        (drop_the_hash_table, True),
        (drop_the_dynamic_segment, False),
        (make_a_core_dump, False),
    ],
)
def test_a_library_passes_exactly_if_it_loads(image, tmp_path, edit, loads):
    edit(image)
    (tmp_path / "libodd.so").write_bytes(image)
    wheel = package(tmp_path, "odd", tmp_path / "libodd.so")
    done = executed(install(tmp_path / "env", wheel), "import odd")

    assert (done.returncode == 0) == loads
    assert [finding.rule for finding in audit([wheel]).findings] == ["wheel-integrity"] * (
        not loads
    )


def test_a_type_that_nothing_loads_is_data_under_another_name(image, tmp_path):
    make_a_core_dump(image)
    wheel = make_wheel(tmp_path, {"demo/tests/kernel.ir": bytes(image)})

    assert audit([wheel]).findings == ()
    assert audit(environment=install(tmp_path / "env", wheel)).findings == ()


def test_a_packed_program_needs_no_dynamic_segment(compiler, tmp_path):
    code = compiler.snippet('__asm__(".globl _start; _start: mov $60,%eax; mov $7,%edi; syscall");')
    program = tmp_path / "packed"
    compiler.run("ld.lld", "-pie", compiler.object(code), "-o", program)
    image = bytearray(program.read_bytes())
    drop_the_dynamic_segment(image)
    struct.pack_into("<H", image, E_SHNUM, 0)
    program.write_bytes(image)

    assert subprocess.run([program], check=False).returncode == 7
    assert audit([make_wheel(tmp_path, {"demo/bin/packed": program})]).findings == ()
