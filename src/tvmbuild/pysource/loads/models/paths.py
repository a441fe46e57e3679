"""`os.path`, `pathlib` and `glob`, over the files that the distribution installs."""

import posixpath
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from functools import partial
from pathlib import PurePosixPath

from tvmbuild.pysource.loads.context import Context
from tvmbuild.pysource.loads.layout import PREFIX, RESOLVED_PREFIX, normal
from tvmbuild.pysource.loads.models.registry import model, pure
from tvmbuild.pysource.loads.models.strings import matches
from tvmbuild.pysource.loads.operators import UNDECIDED, decided, from_path, from_plain
from tvmbuild.pysource.loads.state import Raised
from tvmbuild.pysource.loads.values import (
    ELSEWHERE,
    HOLE,
    Maybe,
    PathObject,
    Sequence,
    Unknown,
    Value,
    as_text,
    has_hole,
    item_value,
    unknown_from,
)

_PATH_CLASSES = [f"pathlib.{n}" for n in ("Path", "PurePath", "PosixPath", "PurePosixPath")]


def _dirname(text: str) -> str:
    # A hole may hold any number of folders.
    return text if HOLE.fullmatch(text) else posixpath.dirname(text)


def _normpath(text: str) -> str:
    return text if has_hole(text) else posixpath.normpath(text)


def _abspath(text: str) -> str:
    is_relative = not text.startswith("/") and not has_hole(text[:1])
    return f"{ELSEWHERE}/{text}" if is_relative else _normpath(text)


def _realpath(text: str) -> str:
    return _abspath(text).replace(PREFIX, RESOLVED_PREFIX)


def _expanduser(text: str) -> str:
    return f"/home{text[1:]}" if text.startswith("~") else text


def _edit(function: Callable[[str], Value], context: Context, path: Value, **_: Value) -> Value:
    if isinstance(path, str | PathObject):
        return from_plain(function(as_text(path)))
    if path is None:
        raise Raised("TypeError")
    return unknown_from([path])


realpath = partial(_edit, _realpath)
_EDITS: dict[str, Callable[[str], Value]] = {
    "dirname": _dirname,
    "basename": posixpath.basename,
    "normpath": _normpath,
    "normcase": str,
    "abspath": _abspath,
    "realpath": _realpath,
    "expanduser": _expanduser,
    "expandvars": str,
    "split": lambda text: (_dirname(text), posixpath.basename(text)),
    "splitext": posixpath.splitext,
    "isabs": lambda text: UNDECIDED if has_hole(text[:1]) else text.startswith("/"),
}
for _name, _function in _EDITS.items():
    pure(f"os.path.{_name}")(partial(_edit, _function))


@pure("os.path.join")
def _join(context: Context, *parts: Value) -> Value:
    if None in parts:
        raise Raised("TypeError")
    return from_plain(posixpath.join(*map(as_text, parts)))


@pure(*_PATH_CLASSES, "path.joinpath")
def _path(context: Context, *parts: Value) -> Value:
    return from_path(str(PurePosixPath(as_text(_join(context, ".", *parts)))))


def _parent(text: str) -> PathObject:
    return PathObject(_dirname(text.rstrip("/") or text) or ".")


def _parents(text: str) -> Value:
    if has_hole(text) or text.count("/") > 64:
        return unknown_from([text])
    return Sequence((PathObject(str(parent)) for parent in PurePosixPath(text).parents), "tuple")


def _part(name: str, text: str) -> Value:
    path = PurePosixPath(text)
    return unknown_from([text]) if has_hole(path.name) else from_plain(getattr(path, name))


PROPERTIES: dict[str, Callable[[str], Value]] = {
    "parent": _parent,
    "parents": _parents,
    "name": posixpath.basename,
    **{name: partial(_part, name) for name in ("stem", "suffix", "suffixes", "parts")},
}
model("path.resolve")(lambda _, path, *args, **kwargs: PathObject(_realpath(path.text)))
model("path.absolute")(lambda _, path: PathObject(_abspath(path.text)))
model("path.expanduser")(lambda _, path: PathObject(_expanduser(path.text)))
model("path.as_posix", "path.__str__", "path.__fspath__")(lambda _, path: path.text)
model("pathlib.Path.home")(lambda _: PathObject("/home"))
model("pathlib.Path.cwd")(lambda _: PathObject(ELSEWHERE))
pure("path.with_name")(lambda context, path, name: _path(context, _parent(path.text), name))
pure("path.with_suffix")(
    lambda _, path, suffix: from_path(posixpath.splitext(path.text)[0] + as_text(suffix))
)
pure("path.match")(lambda context, path, pattern: matches(context, path, f"*{as_text(pattern)}"))


def _exists(kind: str, context: Context, path: Value, *_: Value) -> Value:
    text = as_text(path)
    if path is None or text == "":
        return False
    if has_hole(text) or not text.startswith("/"):
        return UNDECIDED
    found = context.layout.exists(normal(text))
    if found is None:
        context.file_tests[context.site].add(posixpath.basename(text).partition(".")[0])
    is_folder = normal(text) in context.layout.folders
    return decided(found and kind in ("any", "folder" if is_folder else "file"))


pure("os.path.exists", "os.path.lexists", "os.access", "path.exists")(partial(_exists, "any"))
pure("os.path.isfile", "path.is_file")(partial(_exists, "file"))
pure("os.path.isdir", "path.is_dir")(partial(_exists, "folder"))


def _glob(context: Context, folder: str, parts: list[str]) -> Iterator[str]:
    context.fuel -= 1
    if not parts:
        yield folder
        return
    names = context.layout.folders.get(normal(folder), set())
    if parts[0] == "**":
        yield from _glob(context, folder, parts[1:] or ["*"])
        for name in sorted(names):
            if normal(f"{folder}/{name}") in context.layout.folders:
                yield from _glob(context, f"{folder}/{name}", parts)
    elif parts[0] in ("", ".", "..") or parts[0] in names:
        yield from _glob(context, posixpath.join(folder, parts[0]), parts[1:])
    else:
        context.fuel -= len(names) // 8
        for name in sorted(name for name in names if fnmatchcase(name, parts[0])):
            yield from _glob(context, f"{folder}/{name}", parts[1:])


def _matching(context: Context, pattern: str) -> list[Value]:
    """Return the paths that match. Where others' files may match too, a pattern stands for them."""
    parts = pattern.split("/")
    fixed = next((i for i, p in enumerate(parts) if set(p) & set("*?[") or has_hole(p)), -1)
    folder, rest = "/".join(parts[:fixed]), parts[fixed:]
    is_ours = context.layout.exists(normal(folder)) if folder.startswith("/") else None
    if is_ours is None and not has_hole(pattern):
        return [Maybe(pattern)]
    if is_ours is None or context.fuel <= 0 or len(pattern) > 1024 or rest.count("**") > 1:
        return [Maybe(pattern.replace("*", unknown_from([pattern]).hole))]
    found = list(_glob(context, folder, [HOLE.sub("*", part) for part in rest]))
    return list(map(Maybe, found)) if has_hole(pattern) else list(found)


def _as_paths(items: list[Value]) -> Sequence:
    return Sequence(
        Maybe(PathObject(item.value)) if isinstance(item, Maybe) else PathObject(item)
        for item in items
    )


@pure("glob.glob", "glob.iglob")
def _glob_text(
    context: Context, pattern: Value, recursive: Value = False, root_dir: Value = None
) -> Value:
    root = f"{as_text(root_dir)}/" if root_dir else ""
    text = posixpath.join(root, as_text(pattern))
    found = _matching(context, text if recursive else text.replace("**", "*"))
    return Sequence(path.removeprefix(root) if isinstance(path, str) else path for path in found)


pure("glob.escape")(lambda _, path: path)
pure("path.glob")(
    lambda context, path, what: _as_paths(_matching(context, f"{path.text}/{as_text(what)}"))
)
pure("path.rglob")(
    lambda context, path, what: _as_paths(_matching(context, f"{path.text}/**/{as_text(what)}"))
)


@pure("os.listdir")
def listdir(context: Context, folder: Value) -> Sequence:
    """Return the names in a folder, or an unknown name where the folder is not all ours."""
    text = as_text(folder)
    if not has_hole(text) and normal(text) in context.layout.folders:
        names = sorted(context.layout.folders[normal(text)])
        context.fuel -= len(names) // 8
        return Sequence(names)
    if _exists("any", context, folder) is False:
        raise Raised("FileNotFoundError")
    context.doubts += 1
    hole = unknown_from([text]).hole if has_hole(text) else ELSEWHERE
    return Sequence([Maybe(Unknown("os.listdir(...)", hole))])


@pure("path.iterdir", "os.scandir")
def _iterdir(context: Context, folder: Value) -> Value:
    names = listdir(context, folder).items
    texts = [f"{as_text(folder)}/{as_text(item_value(name))}" for name in names]
    return _as_paths([Maybe(t) if has_hole(t) else t for t in texts])


# An entry of `os.scandir` is modelled as a path.
PROPERTIES["path"] = str


@pure("os.walk")
def _walk(context: Context, top: Value, **_: Value) -> Value:
    if normal(as_text(top)) not in context.layout.folders or context.fuel <= 0:
        return unknown_from([top], "os.walk(...)")
    rows, folders = [], [as_text(top)]
    for folder in folders:
        names = listdir(context, folder).items
        inner = [n for n in names if normal(f"{folder}/{n}") in context.layout.folders]
        files = [n for n in names if normal(f"{folder}/{n}") not in context.layout.folders]
        rows.append(Sequence([folder, Sequence(inner), Sequence(files)], "tuple"))
        folders += [f"{folder}/{name}" for name in inner]
    return Sequence(rows)
