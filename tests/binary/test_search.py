import mmap
import random
import re

from tvmbuild.binary import search


def test_a_search_in_blocks_finds_what_a_plain_one_does(tmp_path, monkeypatch):
    monkeypatch.setattr(search, "BLOCK_SIZE", 1000)
    chance = random.Random(0)
    data = bytes(chance.choices(b"\0a\xff", k=20_000))
    (tmp_path / "data").write_bytes(data)
    with (
        (tmp_path / "data").open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as image,
    ):
        for size in (1, 2, 3, 4, 5, 8, 9, 33, 70):
            needle = data[1005 : 1005 + size]
            pattern = re.compile(b"(?=%s)" % re.escape(needle))
            expected = [match.start() for match in pattern.finditer(data, 7, 19_000)]
            assert list(search.find_all(image, needle, [(7, 19_000)])) == expected
            assert search.present(image, [needle, b"b"], [(7, 19_000)]) == {needle}
