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
from tvmbuild.pysource.loads.layout import normal
from tvmbuild.pysource.loads.machine import REST, Machine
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


def _local(machine: Machine) -> Flags:
    return Flags(RTLD[machine.system]["RTLD_LOCAL"])


def _from_folder(folder: Value, path: Value) -> Value:
    """Return a path as it is understood once the code has changed its working directory."""
    text = as_text(path)
    is_relative = "/" in text and not has_hole(rest := text.removeprefix(f"{ELSEWHERE}/"))
    return posixpath.join(as_text(folder), rest) if is_relative and folder is not MISSING else path


def _open(machine: Machine, path: Value, mode: Value) -> None:
    machine.doubts += 1
    path = spread(lambda one: machine.patches.slots.get(as_text(one), one), path)
    if _WORKING_FOLDER in machine.patches.slots:
        path = spread(_from_folder, machine.patches.slots[_WORKING_FOLDER], path)
    if not machine.recorder.opened(machine.site_of_mode(mode), path, mode):
        raise Raised("OSError")


@model(CTYPES_INIT, "ctypes.PyDLL.__init__", method=True)
def _initialise(machine: Machine, library: Value, /, *args: Value, **kwargs: Value) -> None:
    given = dict(zip(("name", "mode", "handle"), args, strict=False)) | kwargs
    name = given.get("name", given.get(REST))
    machine.set_attribute(library, "_name", name)
    if given.get("handle") is None:
        _open(machine, name, given.get("mode", given.get(REST, _local(machine))))


@model(*CTYPES_CLASSES)
def _construct(machine: Machine, /, *args: Value, **kwargs: Value) -> Value:
    library = Instance(External("library"))
    initialiser = machine.attribute(External("ctypes.CDLL"), "__init__")
    depth = machine.hook_depth
    if initialiser != External(CTYPES_INIT) and depth is None:
        machine.hook_depth = len(machine.stack)
    try:
        machine.call(initialiser, [library, *args], kwargs)
    finally:
        machine.hook_depth = depth
    return library


@model(*DLOPEN)
def _dlopen(machine: Machine, /, *args: Value, **kwargs: Value) -> Value:
    given = dict(zip(("name", "flags"), args, strict=False)) | kwargs
    _open(machine, given.get("name", given.get(REST)), given.get("flags", given.get(REST, 0)))
    return Instance(External("library"))


@model("library.__getitem__", method=True)
def _function_of(machine: Machine, library: Value, name: Value) -> Value:
    return External("dlopen") if name == "dlopen" else Unknown("a function of a library")


model("ctypes.CFUNCTYPE", "ctypes.PYFUNCTYPE")(lambda _, *args, **kwargs: External("prototype"))


@model("prototype")
def _with_prototype(machine: Machine, target: Value, *_: Value) -> Value:
    """Return the function that an address, a callable or a (name, library) pair stands for."""
    is_pair = isinstance(target, Sequence) and target.items
    return _function_of(machine, None, target.items[0]) if is_pair else target


@model("os.symlink", "os.link", "shutil.copy", "shutil.copy2", "shutil.copyfile")
def _copy(machine: Machine, source: Value, target: Value, **_: Value) -> Value:
    """Note that opening the new file is as good as opening the old."""
    if "/" in as_text(target):
        machine.write(machine.patches, as_text(target), source)
    return target


@model("os.chdir", "contextlib.chdir")
def _change_folder(machine: Machine, folder: Value) -> None:
    machine.write(machine.patches, _WORKING_FOLDER, folder)


@model("ctypes.LibraryLoader")
def _library_loader(machine: Machine, dlltype: Value) -> Value:
    return Instance(External("ctypes.LibraryLoader"), {"_dlltype": dlltype})


@model(
    *(f"ctypes.LibraryLoader.{name}" for name in ("LoadLibrary", "__getitem__", "__getattr__")),
    method=True,
)
def _load_library(machine: Machine, loader: Value, name: Value) -> Value:
    return machine.call(machine.attribute(loader, "_dlltype"), [name], {})


@model("sys.setdlopenflags")
def _set_import_flags(machine: Machine, flags: Value) -> None:
    if machine.system == "pe":
        raise Raised("AttributeError")
    machine.write(machine.process, "flags", flags)
    machine.write(machine.process, "flags set at", machine.site_of_mode(flags))


model("sys.getdlopenflags")(lambda machine: machine.process.slots["flags"])


@model("ctypes.util.find_library")
def _find_library(machine: Machine, name: Value) -> Value:
    suffix = {"elf": ".so*", "macho": ".dylib", "pe": ".dll"}[machine.system]
    return either([None, spread(lambda stem: f"lib{as_text(stem)}{suffix}", name)])


def _loader_object(cls: str, machine: Machine) -> Value:
    is_there = machine.system == "pe" or cls in CTYPES_CLASSES[:2]
    return _library_loader(machine, External(cls)) if is_there else MISSING


CONSTANTS["ctypes.DEFAULT_MODE"] = _local
CONSTANTS["ctypes.pythonapi"] = lambda _: Instance(External("library"))
for _cls in CTYPES_CLASSES:
    CONSTANTS[_cls.lower()] = partial(_loader_object, _cls)


def _own_file(machine: Machine, package: Value, stem: Value) -> Value:
    """Return the path of the library that tvm-ffi's `libinfo` finds for a target's name."""
    name = as_text(stem)
    wanted = {"elf": [f"lib{name}.so"], "macho": [f"lib{name}.dylib", f"lib{name}.so"]}
    names = wanted.get(machine.system, [f"{name}.dll"])
    if has_hole(name):
        return unknown_from([stem]) if name == FROM_CALLER else f"{ANYTHING}/{names[0]}"
    found = (path for path in machine.layout.libraries if posixpath.basename(path) in names)
    is_own = machine.find_module(as_text(package)) or machine.layout.is_named(as_text(package))
    if (path := next(found, None)) is None and is_own:
        raise Raised("RuntimeError")
    return path or f"/elsewhere/{names[0]}"


def _file_in(machine: Machine, stem: Value, folder: Value) -> Value:
    """Return the path of the library that `numpy.ctypeslib` finds in a folder, or beside a file."""
    name, where = as_text(stem), as_text(folder)
    if machine.layout.exists(normal(where)) and normal(where) not in machine.layout.folders:
        where = posixpath.dirname(where)
    path = posixpath.join(where, name)
    if "." in name:
        return path
    found = (p for p in machine.layout.libraries if p.startswith(f"{normal(path)}."))
    return next((posixpath.join(where, posixpath.basename(p)) for p in found), f"{path}.so")


def _call_outside(
    entry: ThirdPartyLoader, machine: Machine, /, *args: Value, **kwargs: Value
) -> Value:
    given = dict(zip(entry.parameters, args, strict=False)) | kwargs

    def argument(name: str) -> Value:
        return given.get(name, given.get(REST, Unknown(f"the argument {name}")))

    if entry.folder:
        path = spread(partial(_file_in, machine), argument(entry.stem), argument(entry.folder))
    elif entry.stem:
        path = spread(partial(_own_file, machine), argument("package"), argument(entry.stem))
    else:
        path = argument(entry.path)
    if entry.realpath:
        path = spread(partial(realpath, machine), path)
    flags = RTLD[machine.system]
    mode: Value = Flags(0)
    for name in entry.mode or [argument(entry.mode_name)]:
        flag = spread(lambda n: Flags(flags.get(n, 0)) if n in WORDS else unknown_from([n]), name)
        mode = spread(partial(binary, ast.BitOr()), mode, flag)
    if entry.ctypes:
        return _construct(machine, path, mode)
    _open(machine, path, mode)
    return Unknown(f"{entry.names[0]}(...)")


for _entry in THIRD_PARTY:
    model(*_entry.names)(partial(_call_outside, _entry))
