import random

import pytest

from tests.binary.code.libraries import BUILDS, build
from tvmbuild import binary
from tvmbuild.binary import search
from tvmbuild.binary.code import aarch64, dlopen_arguments, x86_64
from tvmbuild.binary.code.dlopen_arguments import DlopenArguments

DECLARED = "void *dlopen(const char *, int); void *handle; void step(int);\n"
SWITCH = " ".join(f"case {number}: step({number * number}); return;" for number in range(9))
CASES = {
    'void f(void) { handle = dlopen("liba.so", 0x102); }': ("liba.so", True),
    "void *f(void) { return dlopen(handle, 2); }": (None, False),
    "void *f(char *path) { return dlopen(path, 0x101); }": (None, True, True),
    f'void f(int n) {{ switch (n) {{ {SWITCH} case 9: handle = dlopen("liba.so", 0x102); }} }}': (
        "liba.so",
        True,
    ),
    "void *(*opener)(const char *, int) = dlopen;": (None, None),
}


def calls(compiler, how, text):
    layout = build(compiler, how, compiler.snippet(DECLARED + text)).layout
    return dlopen_arguments.find(layout.binary, layout.image).calls


@pytest.mark.parametrize("how", [how for how in BUILDS if "unwind" not in how])
def test_every_caller_is_found_in_every_build(compiler, how):
    for text, expected in CASES.items():
        assert calls(compiler, how, text) == (DlopenArguments(*expected),), text


@pytest.mark.parametrize("how", [how for how in BUILDS if "unwind" not in how])
def test_a_large_library_gets_the_same_modes(compiler, monkeypatch, how):
    monkeypatch.setattr(dlopen_arguments, "_MOST_SPECIAL_CODE", 0)
    either = 'void f(int n) { handle = dlopen("liba.so", n ? (step(0), 0x102) : 2); }'

    for text, expected in CASES.items():
        assert [call.is_global for call in calls(compiler, how, text)] == [expected[1]], text
    assert any(call.is_global is not False for call in calls(compiler, how, either))


def test_a_call_that_cannot_be_read_is_not_hidden_by_one_that_can(compiler):
    text = """void f(void) { handle = dlopen("liba.so", 2); }
    __attribute__((constructor)) static void start(void) { handle = dlopen("libb.so", 0x102); }"""

    assert set(calls(compiler, "clang-O2-no-unwind-tables", text)) == {
        DlopenArguments("liba.so", False),
        DlopenArguments(None, None),
    }


@pytest.mark.parametrize("target", [0x1000, 0x40_0810, 0x7F_FFF0])
def test_the_bulk_search_finds_a_call_at_any_distance(target):
    origin, chance = 0x40_0000, random.Random(target)
    places = range(0, 40 * 1024, 12)
    chosen = {at for at in places if chance.random() < 0.5}
    x86, arm = bytearray(places.stop + 12), bytearray(places.stop + 12)
    for at in places:
        distance = target + (0 if at in chosen else chance.choice((-16, 4, 256))) - origin - at
        x86[at : at + 5] = b"\xe8" + (distance - 5).to_bytes(4, "little", signed=True)
        arm[at : at + 4] = (0x9400_0000 | distance // 4 & 0x3FF_FFFF).to_bytes(4, "little")

    for machine, code in ((x86_64, x86), (aarch64, arm)):
        found = machine.references_to(bytes(code), origin, target)
        assert {address - origin for address in found} == chosen


@pytest.mark.parametrize("how", ["gcc-O2-stripped", "clang-aarch64-O2-hardened"])
@pytest.mark.parametrize("size", [4, 8, 20])
def test_a_call_across_the_end_of_a_block_is_found(compiler, monkeypatch, how, size):
    monkeypatch.setattr(search, "BLOCK_SIZE", size)
    text, expected = next(iter(CASES.items()))

    assert calls(compiler, how, text) == (DlopenArguments(*expected),)


@pytest.mark.parametrize("how", ["clang-O0", "clang-aarch64-O2-hardened"])
@pytest.mark.parametrize("limit", [0, 1 << 20])
def test_a_damaged_opener_is_read_or_unknown(compiler, monkeypatch, how, limit):
    monkeypatch.setattr(dlopen_arguments, "_MOST_SPECIAL_CODE", limit)
    sound = build(compiler, how, compiler.snippet(DECLARED + next(iter(CASES)))).layout.image
    chance, read = random.Random(0), 0
    for _ in range(200):
        image = bytearray(sound)
        for _ in range(12):
            image[chance.randrange(64, len(image))] = chance.randrange(256)
        try:
            (damaged,) = binary.read(bytes(image))
        except binary.MalformedError:
            continue
        assert dlopen_arguments.find(damaged, bytes(image)).calls
        read += 1
    assert read > 30
