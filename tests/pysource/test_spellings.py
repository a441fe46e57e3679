"""Each case in spellings/ is a package. It is analysed, and imported for real as the control."""

import re

import pytest

from tests.pysource.packages import GLOBAL, LOCAL, analyses, cases, foreseen, members


@pytest.mark.parametrize(
    ("name", "text"), [*cases("loaders", "modes", "paths", "callers", "import_flags", "later")]
)
def test_a_load_is_worked_out_exactly(name, text, really_global):
    shared, private = members(text, GLOBAL), members(text, LOCAL)
    is_later = "use" in re.findall(r"\w+", text)
    marker = "ext" if "_ext" in text else "core"

    for loads in analyses(shared):
        assert foreseen(loads) == {marker}
        assert [load for load in loads if load.unknown] == []
        assert any(not load.condition for load in loads if foreseen([load]))
        # A large package is not run whole, so a load on import may be taken for a later one.
        assert not is_later or all(load.when == "later" for load in loads if foreseen([load]))
        assert is_later or any("." not in load.module for load in loads if foreseen([load]))
    assert is_later or any(load.when != "later" for load in next(analyses(shared)))
    for loads in analyses(private):
        assert [load for load in loads if load.scope != "local" or load.unknown] == []
        assert marker == "ext" or any("host/libcore.so" in load.libraries for load in loads)
    assert (really_global(shared), really_global(private)) == ({marker}, set())


@pytest.mark.parametrize(("name", "text"), [*cases("never")])
def test_a_mention_of_the_flag_is_no_global_load(name, text, really_global):
    files = members(text, GLOBAL)

    assert [foreseen(loads) for loads in analyses(files)] == [set(), set()]
    assert really_global(files) == set()


@pytest.mark.parametrize(("name", "text"), [*cases("unknown")])
def test_what_cannot_be_worked_out_is_not_called_local(name, text, really_global):
    files = members(text, GLOBAL)
    marker = "ext" if "_ext" in text else "core"

    for loads in analyses(files):
        (reason,) = {load.unknown for load in loads if marker in foreseen([load])}
        assert name.partition(": ")[2] in reason
    assert really_global(files) == {marker}


@pytest.mark.parametrize(("name", "text"), [*cases("conditions")])
def test_a_load_that_hangs_on_an_undecided_condition_is_not_sure(name, text, really_global):
    files = members(text, GLOBAL)
    marker = "ext" if "_ext" in text else "core"

    for loads in analyses(files):
        assert marker in foreseen(loads)
        assert all(load.condition or load.unknown for load in loads if foreseen([load]))
    assert really_global(files) == {marker}
