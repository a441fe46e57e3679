"""A stored detail answers only the question that it was worked out for."""

import msgspec

from tvmbuild.cache import codec
from tvmbuild.cache.details import Details, purely


def test_a_stored_detail_of_another_shape_is_worked_out_and_stored_again():
    details = Details("identity", {"key": msgspec.Raw(codec.encode("text"))})

    assert purely(lambda: details.get("key", list[int], lambda: [1])) == [1]
    assert details.to_store() == {"key": [1]}


def test_distributions_that_the_cache_does_not_keep_never_share_an_identity():
    assert len({Details().identity for _ in range(100)}) == 100
