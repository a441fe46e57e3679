"""What opens libraries: ctypes, cffi, the import flags, and the functions in loaders.toml."""

import ast
import posixpath
from functools import partial

from tvmbuild.pysource.loaders import (
    CTYPES_CLASSES,
    CTYPES_INIT,
    DLOPEN,
    RTLD,
    THIRD_PARTY,
    WORDS,
    ThirdPartyLoader,
)
from tvmbuild.pysource.loads.context import REST, Context
from tvmbuild.pysource.loads.layout import normal
from tvmbuild.pysource.loads.models.paths import realpath
from tvmbuild.pysource.loads.models.registry import CONSTANTS, model
from tvmbuild.pysource.loads.operators import binary, spread
from tvmbuild.pysource.loads.state import Raised
from tvmbuild.pysource.loads.values import (
    ANYTHING,
    ELSEWHERE,
    FROM_CALLER,
    MISSING,
    External,
    Flags,
    Instance,
    Sequence,
    Unknown,
    Value,
    as_text,
    either,
    has_hole,
    unknown_from,
)

_WORKING_FOLDER = "the working directory"


def _local(context: Context) -> Flags:
    return Flags(RTLD[context.system]["RTLD_LOCAL"])


def _from_folder(folder: Value, path: Value) -> Value:
    """Return a path as it is understood once the code has changed its working directory."""
    text = as_text(path)
    is_relative = "/" in text and not has_hole(rest := text.removeprefix(f"{ELSEWHERE}/"))
    return posixpath.join(as_text(folder), rest) if is_relative and folder is not MISSING else path


def _open(context: Context, path: Value, mode: Value) -> None:
    context.doubts += 1
    path = spread(lambda option: context.patches.slots.get(as_text(option), option), path)
    if _WORKING_FOLDER in context.patches.slots:
        path = spread(_from_folder, context.patches.slots[_WORKING_FOLDER], path)
    if not context.recorder.opened(context.site_of_mode(mode), path, mode):
        raise Raised("OSError")


@model(CTYPES_INIT, "ctypes.PyDLL.__init__", method=True)
def _initialise(context: Context, library: Value, /, *args: Value, **kwargs: Value) -> None:
    given = dict(zip(("name", "mode", "handle"), args, strict=False)) | kwargs
    name = given.get("name", given.get(REST))
    context.set_attribute(library, "_name", name)
    if given.get("handle") is None:
        _open(context, name, given.get("mode", given.get(REST, _local(context))))


@model(*CTYPES_CLASSES)
def _construct(context: Context, /, *args: Value, **kwargs: Value) -> Value:
    library = Instance(External("library"))
    initialiser = context.attribute(External("ctypes.CDLL"), "__init__")
    depth = context.hook_depth
    if initialiser != External(CTYPES_INIT) and depth is None:
        context.hook_depth = len(context.stack)
    try:
        context.call(initialiser, [library, *args], kwargs)
    finally:
        context.hook_depth = depth
    return library


@model(*DLOPEN)
def _dlopen(context: Context, /, *args: Value, **kwargs: Value) -> Value:
    given = dict(zip(("name", "flags"), args, strict=False)) | kwargs
    _open(context, given.get("name", given.get(REST)), given.get("flags", given.get(REST, 0)))
    return Instance(External("library"))


@model("library.__getitem__", method=True)
def _function_of(context: Context, library: Value, name: Value) -> Value:
    return External("dlopen") if name == "dlopen" else Unknown("a function of a library")


model("ctypes.CFUNCTYPE", "ctypes.PYFUNCTYPE")(lambda _, *args, **kwargs: External("prototype"))


@model("prototype")
def _with_prototype(context: Context, target: Value, *_: Value) -> Value:
    """Return the function that an address, a callable or a (name, library) pair stands for."""
    is_pair = isinstance(target, Sequence) and target.items
    return _function_of(context, None, target.items[0]) if is_pair else target


@model("os.symlink", "os.link", "shutil.copy", "shutil.copy2", "shutil.copyfile")
def _copy(context: Context, source: Value, target: Value, **_: Value) -> Value:
    """Note that opening the new file is as good as opening the old."""
    if "/" in as_text(target):
        context.write(context.patches, as_text(target), source)
    return target


@model("os.chdir", "contextlib.chdir")
def _change_folder(context: Context, folder: Value) -> None:
    context.write(context.patches, _WORKING_FOLDER, folder)


@model("ctypes.LibraryLoader")
def _library_loader(context: Context, dlltype: Value) -> Value:
    return Instance(External("ctypes.LibraryLoader"), {"_dlltype": dlltype})


@model(
    *(f"ctypes.LibraryLoader.{name}" for name in ("LoadLibrary", "__getitem__", "__getattr__")),
    method=True,
)
def _load_library(context: Context, loader: Value, name: Value) -> Value:
    return context.call(context.attribute(loader, "_dlltype"), [name], {})


@model("sys.setdlopenflags")
def _set_import_flags(context: Context, flags: Value) -> None:
    if context.system == "pe":
        raise Raised("AttributeError")
    context.write(context.import_flags, "flags", flags)
    context.write(context.import_flags, "flags set at", context.site_of_mode(flags))


model("sys.getdlopenflags")(lambda context: context.import_flags.slots["flags"])


@model("ctypes.util.find_library")
def _find_library(context: Context, name: Value) -> Value:
    suffix = {"elf": ".so*", "macho": ".dylib", "pe": ".dll"}[context.system]
    context.recorder.is_search_unchecked = True
    return either([None, spread(lambda stem: f"lib{as_text(stem)}{suffix}", name)])


def _loader_class(cls: str, context: Context) -> Value:
    """Return one of ctypes' classes. The last two are there only on Windows."""
    return External(cls) if context.system == "pe" or cls in CTYPES_CLASSES[:2] else MISSING


def _loader_object(cls: str, context: Context) -> Value:
    found = _loader_class(cls, context)
    return MISSING if found is MISSING else _library_loader(context, found)


CONSTANTS["ctypes.DEFAULT_MODE"] = _local
CONSTANTS["ctypes.pythonapi"] = lambda _: Instance(External("library"))
for _cls in CTYPES_CLASSES:
    CONSTANTS[_cls] = partial(_loader_class, _cls)
    CONSTANTS[_cls.lower()] = partial(_loader_object, _cls)


def _own_file(context: Context, package: Value, stem: Value) -> Value:
    """Return the path of the library that tvm-ffi's `libinfo` finds for a target's name."""
    name = as_text(stem)
    wanted = {"elf": [f"lib{name}.so"], "macho": [f"lib{name}.dylib", f"lib{name}.so"]}
    names = wanted.get(context.system, [f"{name}.dll"])
    if has_hole(name):
        return unknown_from([stem]) if name == FROM_CALLER else f"{ANYTHING}/{names[0]}"
    found = (path for path in context.layout.libraries if posixpath.basename(path) in names)
    is_own = context.find_module(as_text(package)) or context.layout.is_named(as_text(package))
    if (path := next(found, None)) is None and is_own:
        raise Raised("RuntimeError")
    return path or f"/elsewhere/{names[0]}"


def _file_in(context: Context, stem: Value, folder: Value) -> Value:
    """Return the path of the library that `numpy.ctypeslib` finds in a folder, or beside a file."""
    name, where = as_text(stem), as_text(folder)
    if context.layout.exists(normal(where)) and normal(where) not in context.layout.folders:
        where = posixpath.dirname(where)
    path = posixpath.join(where, name)
    if "." in name:
        return path
    found = (p for p in context.layout.libraries if p.startswith(f"{normal(path)}."))
    return next((posixpath.join(where, posixpath.basename(p)) for p in found), f"{path}.so")


def _call_outside(
    entry: ThirdPartyLoader, context: Context, /, *args: Value, **kwargs: Value
) -> Value:
    given = dict(zip(entry.parameters, args, strict=False)) | kwargs

    def argument(name: str) -> Value:
        return given.get(name, given.get(REST, Unknown(f"the argument {name}")))

    if entry.folder:
        path = spread(partial(_file_in, context), argument(entry.stem), argument(entry.folder))
    elif entry.stem:
        path = spread(partial(_own_file, context), argument("package"), argument(entry.stem))
    else:
        path = argument(entry.path)
    if entry.realpath:
        path = spread(partial(realpath, context), path)
    flags = RTLD[context.system]
    mode: Value = Flags(0)
    for name in entry.mode or [argument(entry.mode_name)]:
        flag = spread(lambda n: Flags(flags.get(n, 0)) if n in WORDS else unknown_from([n]), name)
        mode = spread(partial(binary, ast.BitOr()), mode, flag)
    if entry.ctypes:
        return _construct(context, path, mode)
    _open(context, path, mode)
    return Unknown(f"{entry.names[0]}(...)")


for _entry in THIRD_PARTY:
    model(*_entry.names)(partial(_call_outside, _entry))
