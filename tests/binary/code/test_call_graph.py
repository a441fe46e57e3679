import contextlib
import random
import re

import pytest

from tests.binary.code.libraries import BUILDS, build, call_graph_of, definitions
from tests.compiling import MACOS
from tvmbuild import binary
from tvmbuild.binary.code import call_graph, comparison, layout, shared_state, x86_64


@pytest.mark.parametrize("how", BUILDS)
def test_initialisers_reach_what_they_call_and_nothing_else(compiler, how):
    library = build(compiler, how, "initialisers.c")
    reach = library.at_import
    assert reach.is_complete
    own = {name for name in reach.symbols if not name.startswith("_")}
    assert own == {"at_load", "defer", "counter", "exported_step"}
    assert "said at load" in reach.strings.values()
    assert "said later" not in reach.strings.values()
    assert library.layout.definition("counter").address in reach.data


@pytest.mark.parametrize("how", BUILDS)
def test_an_exported_function_reaches_its_own_symbols_strings_and_variables(compiler, how):
    library = build(compiler, how, "initialisers.c")
    symbols = definitions(library.layout)
    reach = library.reach([symbols["on_request"].address])
    assert reach.symbols == {"later"}
    assert set(reach.strings.values()) == {"said later"}
    assert reach.data & library.at_import.data
    # The table of names is written by the loader alone, and is then made read-only.
    assert not library.reach([symbols["table"].address]).data


def test_a_walk_past_the_bound_says_that_it_is_incomplete(compiler, monkeypatch):
    monkeypatch.setattr(call_graph, "MAX_CODE", 40)
    image = build(compiler, "clang-O0", "initialisers.c").layout.image
    assert not call_graph_of(image).at_import.is_complete


@pytest.mark.parametrize("target", [MACOS, "i686-linux-gnu", "powerpc64le-linux-gnu"])
def test_other_machines_are_not_supported(compiler, target):
    path = compiler.library("libanswer.so", "answer.c", target=target)
    assert not layout.is_supported(binary.read(path.read_bytes())[0])


def test_instructions_end_where_the_disassembler_says(compiler):
    text = "#include <algorithm>\nvoid sort(double* a, double* b) { std::stable_sort(a, b); }"
    source = compiler.snippet(text, ".cc")
    path = compiler.hosted("libsort.so", str(source), "-shared", "-O3", "-march=x86-64-v4")
    listing = compiler.run("llvm-objdump", "-d", "--section=.text", path)
    rows = re.findall(r"(?m)^ *([0-9a-f]+): ((?:[0-9a-f]{2} )+) *\t(\S+)(.*)", listing)
    code = call_graph_of(path.read_bytes()).layout
    assert len(rows) > 1000
    for address, encoded, name, operands in rows:
        at, data = int(address, 16), bytes.fromhex(encoded)
        if name != "lock":  # which is listed as an instruction of its own
            assert code.instruction(at)[1] == len(data), (name, operands)
        if target := re.search(r"%rip.*# 0x([0-9a-f]+)", operands):
            assert [r.target for r in x86_64.references(data, at)] == [int(target[1], 16)]


@pytest.mark.parametrize("how", ["clang-O0", "clang-aarch64-O2-hardened"])
def test_a_damaged_library_is_read_or_refused(compiler, how):
    sound = build(compiler, how, "shared_state.cc", "SINGLETON", "ASK=ask")
    chance, read = random.Random(0), 0
    for _ in range(150):
        image = bytearray(sound.layout.image)
        for _ in range(12):
            image[chance.randrange(64, len(image))] = chance.randrange(256)
        with contextlib.suppress(binary.MalformedError):
            if layout.is_supported(binary.read(bytes(image))[0]):
                damaged = call_graph_of(bytes(image))
                shared_state.find(damaged, sound, definitions(sound.layout))
                shared_state.find(sound, damaged, definitions(sound.layout))
                for symbol in definitions(damaged.layout).values():
                    comparison.Comparison(damaged.layout, sound.layout).verdict(symbol, symbol)
                read += 1
    assert read > 30
