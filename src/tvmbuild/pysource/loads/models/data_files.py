"""`json.load` of the distribution's own files, which often say what a build is to load."""

import json

from tvmbuild.pysource.loads.context import Context
from tvmbuild.pysource.loads.layout import SITE, normal
from tvmbuild.pysource.loads.models.registry import model
from tvmbuild.pysource.loads.operators import plain
from tvmbuild.pysource.loads.state import Raised
from tvmbuild.pysource.loads.values import (
    MISSING,
    Dictionary,
    External,
    Instance,
    Sequence,
    Value,
    as_text,
)

_FILE = External("file")


@model("builtins.open", "io.open", "path.open")
def _open_file(context: Context, file: Value, mode: Value = "r", **_: Value) -> Value:
    """Return a JSON file of the distribution. TypeError leaves any other call unknown."""
    path = normal(as_text(file))
    if plain(file) is MISSING or mode not in ("r", "rb", "rt") or ".json" not in path:
        raise TypeError
    if context.layout.exists(path) is False:
        raise Raised("FileNotFoundError")
    return Instance(_FILE, {"name": path})


@model("json.load")
def _load_json(context: Context, file: Value) -> Value:
    if not isinstance(file, Instance) or file.cls != _FILE:
        raise TypeError
    data = context.layout.tree.read_data(as_text(file.slots["name"]).removeprefix(f"{SITE}/"))
    context.fuel -= len(data) // 64
    return _from_json(json.loads(data))


def _from_json(value: object) -> Value:
    if isinstance(value, dict):
        return Dictionary({key: _from_json(item) for key, item in value.items()})
    return Sequence(map(_from_json, value)) if isinstance(value, list) else value
