"""The fuzzers' checks, on a fixed series of mutations of their seeds."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.fuzz.checks import CHECKS
from tests.fuzz.seeds import SEEDS

EXTREMES = [
    value.to_bytes(width, order)
    for width in (1, 2, 4, 8)
    for value in (0, 1, (1 << 8 * width - 1) - 1, (1 << 8 * width) - 1)
    for order in ("little", "big")
]


@pytest.fixture(scope="module", params=list(SEEDS))
def fuzzer(request, compiler, tmp_path_factory):
    return CHECKS[request.param], SEEDS[request.param](compiler, tmp_path_factory.mktemp("seeds"))


@st.composite
def mutated(draw, seeds):
    data = bytearray(seeds[draw(st.integers(0, len(seeds) - 1))])
    # Most of a small binary is padding, so aim at the bytes that are in use.
    used = [index for index, byte in enumerate(data) if byte]
    for _ in range(draw(st.integers(1, 4))):
        at = draw(st.sampled_from(used)) + draw(st.integers(0, 3))
        new = draw(st.sampled_from(EXTREMES) | st.binary(min_size=1, max_size=4))
        data[at : at + len(new)] = new
    is_cut = draw(st.integers(0, 9)) == 9
    return bytes(data[: draw(st.integers(0, len(data)))] if is_cut else data)


def test_the_seeds_are_valid(fuzzer):
    check, seeds = fuzzer

    assert seeds
    assert all(map(check, seeds))


@settings(derandomize=True, database=None, deadline=None, max_examples=120)
@given(data=st.data())
def test_damage_is_refused_or_read_soundly(fuzzer, data):
    check, seeds = fuzzer

    check(data.draw(mutated(seeds)))
