"""Strict reading of the TOML and JSON files that users write or keep."""

import codecs
import difflib
import hashlib
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import msgspec.inspect

from tvmbuild.errors import ConfigError

_T = TypeVar("_T")


class Table(
    msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True, rename="kebab"
):
    """Base of every stored table. A ValueError from `__post_init__` is reported with its key.

    Defaults are left out when a table is written, so a new optional key changes no digest.
    """


def read_text(path: Path) -> str:
    """A text file as editors save it: with a byte order mark, as UTF-16, or with CRLF."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}: line {line} is not UTF-8", "save the file as UTF-8") from None
    return text.replace("\r\n", "\n")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}") from None


def load(path: Path, shape: type[_T], schema: int = 1) -> _T:
    """Read a TOML file whose `schema` key gives the version of its format."""
    data = read_toml(path)
    check_schema(data, schema, str(path))
    return convert(data, shape, str(path))


def check_schema(data: dict[str, Any], newest: int, origin: str) -> None:
    found = data.get("schema")
    if found is None:
        raise ConfigError(f"{origin} has no `schema` key", f"add `schema = {newest}` at the top")
    if isinstance(found, int) and found > newest:
        raise ConfigError(
            f"{origin} has schema {found}, and this tvmbuild reads up to {newest}",
            "upgrade tvmbuild",
        )


def convert(data: object, shape: type[_T], origin: str) -> _T:
    try:
        return msgspec.convert(data, shape)
    except msgspec.ValidationError as error:
        message = str(error).replace("`$.", "`").replace("Object contains u", "u")
        message = message.replace("Object missing", "missing").replace(" field `", " key `")
        if unknown := re.match(r"unknown key `(.*?)`", message):
            keys = set(_keys(msgspec.inspect.type_info(shape), set())) - {unknown[1]}
            for near in difflib.get_close_matches(unknown[1].lower(), keys, n=1):
                message += f"; did you mean `{near}`?"
        raise ConfigError(f"{origin}: {message}") from None


def digest(*values: object) -> str:
    """A hash of tables and plain values that layout, comments and key order do not change."""
    return hashlib.sha256(msgspec.json.encode(values, order="sorted")).hexdigest()


def _keys(node: msgspec.inspect.Type, seen: set[type]) -> Iterator[str]:
    if isinstance(node, msgspec.inspect.StructType):
        if node.cls not in seen:
            for field in node.fields:
                yield field.encode_name
                yield from _keys(field.type, seen | {node.cls})
    elif isinstance(node, msgspec.inspect.UnionType):
        for member in node.types:
            yield from _keys(member, seen)
    elif isinstance(node, msgspec.inspect.DictType):
        yield from _keys(node.value_type, seen)
    elif isinstance(node, msgspec.inspect.CollectionType):
        yield from _keys(node.item_type, seen)
