import re

import pytest

from tests.binary.code.libraries import call_graph_of
from tvmbuild.binary.code.relocations import Pointer


@pytest.mark.parametrize("link", [(), ("-z", "nocombreloc"), ("-z", "pack-relative-relocs")])
def test_every_pointer_of_a_large_table_is_found(compiler, link):
    rows = ", ".join(f"{{text + {number}, {number}}}" for number in range(5000))
    text = f"static char text[5000]; struct {{ char *at; long number; }} table[] = {{{rows}}};"
    path = compiler.library("libtable.so", compiler.snippet(text), *link)
    start = int(re.search(r"(\w+) b text", compiler.run("llvm-nm", path))[1], 16)
    layout = call_graph_of(path.read_bytes()).layout
    table = layout.definition("table").address

    found = [layout.pointer(table + 8 * word) for word in range(10_000)]
    assert found[::2] == [Pointer(None, start + number) for number in range(5000)]
    assert not any(found[1::2])
