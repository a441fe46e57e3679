"""The packed table of exports answers as a list of the same symbols does."""

import struct
from contextlib import suppress
from itertools import product

import pytest

from tvmbuild import binary
from tvmbuild.binary import Exports, MalformedError, elf
from tvmbuild.binary.span import Span
from tvmbuild.binary.symbols import gnu_hash
from tvmbuild.cache import codec

# A linker stores `tail` inside `long_tail`, and `az` and `bY` have one hash.
NAMES = ["tail", "long_tail", "az", "bY", *(f"function_{number}" for number in range(300))]


@pytest.fixture(params=["x86_64-linux-gnu", "powerpc-linux-gnu"])
def packed(request, compiler):
    source = compiler.snippet("".join(f"int {name}(void) {{ return 1; }}\n" for name in NAMES))
    path = compiler.library("libn.so", source, "--hash-style=gnu", "-O2", target=request.param)
    exports = binary.read(path.read_bytes())[0].exports
    assert (exports.listed, len(exports)) == ((), len(NAMES))
    return exports


def test_a_name_is_found_by_its_hash(packed):
    assert gnu_hash("az") == gnu_hash("bY") == gnu_hash("c8")
    assert [packed[name].name for name in NAMES] == NAMES
    assert not any(name in packed for name in ("c8", "ail", "function_300", "", "\udcff"))
    assert sorted(packed.hashes) == sorted(map(gnu_hash, NAMES))


@pytest.mark.parametrize("part", ["tail", "long", "g_t", "function", "_29", "absent"])
def test_a_search_of_the_string_table(packed, part):
    listed = Exports(tuple(packed))

    assert packed.containing(part) == listed.containing(part)
    assert {s.name for s in packed.containing(part)} == {name for name in NAMES if part in name}


@pytest.mark.parametrize("count", [2, 200])
def test_few_names_or_many(packed, count):
    assert packed.among({"c8", *NAMES[:count]}) == set(NAMES[:count])


def test_it_comes_back_from_the_cache_as_it_was(packed):
    assert list(codec.decode(codec.encode(packed), Exports)) == list(packed)


def test_any_header_of_a_hash_table_gives_an_answer_or_a_clear_error(compiler):
    whole = compiler.library("libx.so", "answer.c", "--hash-style=gnu").read_bytes()
    reader = elf.Reader(Span(whole, 0, len(whole)))
    reader.binary()
    answered = 0
    # The number of buckets, the first hashed symbol, and the size of the Bloom filter.
    for header in product((0, 1, 2, 7, 0xFFFF_FFFF), repeat=3):
        image = bytearray(whole)
        struct.pack_into("<III", image, reader.table_at("DT_GNU_HASH"), *header)
        with suppress(MalformedError):
            exports = binary.read(bytes(image))[0].exports
            assert "absent" not in exports
            assert len(list(exports)) == len(exports)
            answered += 1

    assert answered
