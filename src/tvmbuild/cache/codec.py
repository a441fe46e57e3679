"""MessagePack for facts and results. It is decoded against fixed types, and holds no code."""

import os
from array import array
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import msgspec

UNDECODABLE = (ValueError, TypeError, LookupError, msgspec.MsgspecError)
"""What `decode` raises for bytes that are not of the shape."""


def encode(value: object) -> bytes:
    """Return the value's bytes. Raises TypeError for a type that cannot be stored."""
    return _encoder.encode(value)


def decode(data: bytes | msgspec.Raw, shape: Any) -> Any:
    return _decoder(shape).decode(data)


def _plain(value: object) -> object:
    if isinstance(value, array):
        return value.typecode, memoryview(value)
    if isinstance(value, Path):
        return os.fsencode(value)
    if type(value).__module__.startswith("packaging."):  # a requirement, a tag or a version
        return str(value)
    raise TypeError(type(value))


def _restored(kind: type, plain: Any) -> object:
    if kind is array:
        return array(*plain)
    return Path(os.fsdecode(plain)) if kind is Path else _parsed(kind, plain)


@lru_cache(maxsize=1024)
def _parsed(kind: type, text: str) -> object:
    return kind(*text.split("-")) if kind.__name__ == "Tag" else kind(text)


@cache
def _decoder(shape: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(shape, dec_hook=_restored)


_encoder = msgspec.msgpack.Encoder(enc_hook=_plain)
