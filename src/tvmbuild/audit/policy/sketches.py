"""A set of any number of names in 2.5 kB, from which a few changes can be told exactly.

It is an invertible Bloom lookup table (Goodrich and Mitzenmacher, 2011). Each name's hash is added
to three cells. Once today's names are taken out again, the cells that hold one hash give it up.
"""

import base64
import struct
from collections.abc import Collection, Iterable
from hashlib import blake2b
from typing import NamedTuple

_CELL = struct.Struct("<iQI")
"""How many hashes are in it, their exclusive or, and that of their checksums."""
_WIDTH = 40


class Difference(NamedTuple):
    added: Collection[str]
    removed: int
    is_exact: bool
    """False for more than about 80 changes. Then `added` is every name, or none if no cell grew."""


def sketch(names: Iterable[str]) -> str:
    cells = [[0, 0, 0] for _ in range(3 * _WIDTH)]
    for name in names:
        _add(cells, _hash(name), 1)
    return base64.b64encode(b"".join(_CELL.pack(*cell) for cell in cells)).decode()


def decode(text: str) -> list[list[int]]:
    """Return the cells of a sketch. Raises ValueError for text that is no sketch."""
    data = base64.b64decode(text, validate=True)
    if len(data) != 3 * _WIDTH * _CELL.size:
        raise ValueError("a `sketch` has the wrong length")
    return list(map(list, _CELL.iter_unpack(data)))


def difference(earlier: str, names: Collection[str]) -> Difference:
    """Return how these names differ from those of a sketch."""
    cells, by_hash = decode(earlier), {_hash(name): name for name in names}
    for key in by_hash:
        _add(cells, key, -1)
    has_grown, lost = any(cell[0] < 0 for cell in cells), sum(c[0] for c in cells[:_WIDTH])
    added, removed = [], 0
    for _ in cells:
        single = (c for c in cells if abs(c[0]) == 1 and c[2] == _checksum(c[1]))
        if not (cell := next(single, None)):
            break
        count, key, _ = cell
        added += [by_hash[key]] if key in by_hash else []
        removed += count > 0
        _add(cells, key, -count)
    if not any(map(any, cells)):
        return Difference(added, removed, is_exact=True)
    return Difference(names if has_grown else (), max(lost, 0), is_exact=False)


def _hash(name: str) -> int:
    return int.from_bytes(blake2b(ascii(name).encode(), digest_size=8).digest())


def _checksum(key: int) -> int:
    return int.from_bytes(blake2b(key.to_bytes(8), digest_size=4).digest())


def _add(cells: list[list[int]], key: int, count: int) -> None:
    checksum = _checksum(key)
    for third in range(3):
        cell = cells[third * _WIDTH + (key >> 20 * third & 0xFFFFF) % _WIDTH]
        cell[:] = cell[0] + count, cell[1] ^ key, cell[2] ^ checksum
