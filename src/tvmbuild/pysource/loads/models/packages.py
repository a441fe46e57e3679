"""`importlib`: imports by name, module specs, resources and the metadata of distributions."""

import posixpath
from functools import partial

from tvmbuild.pysource.loads.context import Context
from tvmbuild.pysource.loads.layout import SITE, installed_path, normal
from tvmbuild.pysource.loads.models.registry import CONSTANTS, model, pure
from tvmbuild.pysource.loads.operators import NAMED_TUPLE, items_of, plain
from tvmbuild.pysource.loads.values import (
    ELSEWHERE,
    HOLE,
    MISSING,
    Class,
    External,
    Function,
    Instance,
    Maybe,
    Module,
    PathObject,
    Sequence,
    Unknown,
    Value,
    as_text,
    either,
    has_hole,
    item_value,
    options,
    unknown_from,
)


def outside_spec(folder: str) -> Instance:
    """Return the spec of another distribution's module, which is taken to be a package."""
    slots = {"origin": f"{folder}/__init__.py", "submodule_search_locations": Sequence([folder])}
    return Instance(External("ModuleSpec"), slots)


def _absolute(name: Value, package: Value) -> str:
    text = as_text(name)
    if not (level := len(text) - len(text.lstrip("."))):
        return text
    return f"{as_text(package).rsplit('.', level - 1)[0]}.{text[level:]}".rstrip(".")


def _import_one(context: Context, name: str) -> Value:
    if not has_hole(name):
        return context.import_module(name)
    context.doubts += 1
    if flags := context.changed_flags():
        start = HOLE.split(name)[0]
        last = name.rpartition(".")[2] if not has_hole(name.rpartition(".")[2]) else ""
        found = [
            member
            for key, member in context.layout.modules.items()
            if member in context.layout.extensions
            and context.layout.name(key).startswith(start)
            and key.endswith(last)
        ]
        why = "the name of the imported module is computed"
        context.recorder.imported_some(context.flags_site(), found, either(flags), why)
    return unknown_from([name], "a module whose name is computed")


@model("importlib.import_module")
def _import_module(context: Context, name: Value, package: Value = None) -> Value:
    names = [_absolute(option, options(package)[0]) for option in options(name)]
    if len(names) == 1:
        return _import_one(context, names[0])
    return context.fork(partial(_import_one, context, each) for each in names)


@model("builtins.__import__", "importlib.__import__")
def _dunder_import(context: Context, /, *args: Value, **kwargs: Value) -> Value:
    given = dict(zip(("name", "globals", "locals", "fromlist", "level"), args, strict=False))
    given |= kwargs
    name, level = as_text(given.get("name")), given.get("level", 0)
    if has_hole(name) or not isinstance(level, int) or not 0 <= level < 64:
        return _import_one(context, unknown_from([name]).hole)
    module = context.import_module(name, level)
    wanted = [item_value(item) for item in items_of(given.get("fromlist") or "")]
    for item in wanted:
        if isinstance(module, Module) and context.layout.has(key := f"{module.key}/{item}"):
            context.import_key(key)
    return module if wanted else context.import_module(name.partition(".")[0], level)


CONSTANTS["sys.modules"] = lambda _: Instance(External("sys.modules"))


@model("sys.modules.__getitem__", method=True)
def _imported_module(context: Context, modules: Value, name: Value) -> Value:
    key = context.find_module(name) if isinstance(plain(name), str) else None
    if key and context.layout.has(key):
        return context.module(key)
    return External(name) if isinstance(plain(name), str) else unknown_from([name])


@model("sys.modules.get", method=True)
def _module_if_imported(
    context: Context, modules: Value, name: Value, default: Value = None
) -> Value:
    return either([_imported_module(context, modules, name), default])


@pure("importlib.util.find_spec")
def _find_spec(context: Context, name: Value, package: Value = None) -> Value:
    if has_hole(dotted := _absolute(name, package)):
        return unknown_from([name], "importlib.util.find_spec(...)")
    if (key := context.find_module(dotted)) is None:
        return either([outside_spec(f"{SITE}/{dotted.replace('.', '/')}"), None])
    return context.module(key).slots["__spec__"] if context.layout.has(key) else None


@model("importlib.util.spec_from_file_location", "importlib.machinery.ExtensionFileLoader")
def _spec_from_file(context: Context, name: Value, location: Value = None, **more: Value) -> Value:
    spec = Instance(External("ModuleSpec"), {"name": name, "origin": more.get("path", location)})
    spec.slots["loader"] = spec
    return spec


model("importlib.util.spec_from_loader")(lambda _, name, loader, **kwargs: loader)


@model("importlib.util.module_from_spec")
@model("ModuleSpec.load_module", "ModuleSpec.create_module", method=True)
def _module_from_spec(context: Context, spec: Value, *_: Value) -> Value:
    origin = either(o for o in options(context.attribute(spec, "origin")) if o is not MISSING)
    keys = {installed_path(member): key for key, member in context.layout.modules.items()}
    context.fuel -= len(keys) // 4
    texts = [normal(as_text(option)) for option in options(origin)]
    if all(text in keys for text in texts):
        return either(context.import_key(keys[text]) for text in texts)
    if flags := context.changed_flags():
        context.recorder.opened(context.flags_site(), origin, either(flags))
    return Unknown("a module that is imported by its path")


@pure("importlib.resources.files", "importlib.resources.path")
def _resource(context: Context, package: Value = None, *names: Value) -> Value:
    if package is None or isinstance(package, Module):
        key: str | None = (package or context.frame.module).key
    elif isinstance(package, External) or isinstance(plain(package), str):
        name = package.name if isinstance(package, External) else as_text(package)
        key = context.find_module(name) or f"{SITE}/{name.replace('.', '/')}"
    else:
        key = unknown_from([package]).hole
    if key in context.layout.modules and key not in context.layout.packages:
        key = posixpath.dirname(key)
    return PathObject(posixpath.join(key or "", *map(as_text, names)))


@model("pkg_resources.resource_filename")
def _resource_filename(context: Context, package: Value, name: Value) -> Value:
    path = context.call(External("importlib.resources.path"), [package, name], {})
    return context.call(External("builtins.str"), [path], {})


model("importlib.resources.as_file")(lambda _, path: path)


@pure("importlib.metadata.distribution", "importlib.metadata.Distribution.from_name")
def _distribution(context: Context, name: Value) -> Value:
    """Return a distribution whose list of files has only the libraries."""
    context.doubts += 1
    if not isinstance(plain(name), str):
        return unknown_from([name], "importlib.metadata.distribution(...)")
    files: list[Value] = [Maybe(PathObject(ELSEWHERE))]
    if context.layout.is_named(name):
        files = [PathObject(posixpath.relpath(path, SITE)) for path in context.layout.libraries]
    slots = {"files": Sequence(files), "_path": PathObject(f"{SITE}/{name}.dist-info")}
    return Instance(External("Distribution"), slots)


@model("importlib.metadata.files")
def _files(context: Context, name: Value) -> Value:
    distribution = context.call(External("importlib.metadata.distribution"), [name], {})
    return context.attribute(distribution, "files")


@model("Distribution.read_text", method=True)
def _read_text(context: Context, distribution: Instance, name: Value) -> Value:
    files = distribution.slots["files"]
    if name != "RECORD" or not files.exact:
        return Unknown("another distribution's metadata", ELSEWHERE)
    return "".join(f"{file.text},,\n" for file in files.items)


@model("Distribution.locate_file", method=True)
def _locate_file(context: Context, distribution: Instance, path: Value) -> Value:
    return context.call(External("pathlib.Path"), [SITE, path], {})


model("path.locate")(lambda _, path: PathObject(posixpath.join(SITE, path.text)))


@model("inspect.currentframe", "sys._getframe")
def _frame(context: Context, depth: Value = 0) -> Value:
    """Return the running frame. The one above a line of a .pth file has `sitedir`."""
    module = context.frame.module
    if depth and module.member:
        return Unknown("sys._getframe(...)")
    variables = context.call(External("builtins.vars"), [module], {})
    file = module.slots.get("__file__")
    slots = {"f_code": Instance(External("code"), {"co_filename": file}), "__file__": file}
    return Instance(External("frame"), slots | ({"f_locals": variables} if depth else {}))


@pure("inspect.getfile", "inspect.getsourcefile", "inspect.getabsfile")
def _file_of(context: Context, owner: Value) -> Value:
    owner = owner.frame.module if isinstance(owner, Function) else owner
    return context.call(External("builtins.getattr"), [owner, "__file__"], {})


@model("pkgutil.iter_modules")
def _modules_in(context: Context, folders: Value, prefix: Value = "") -> Value:
    if (known := plain(folders)) is MISSING:
        return unknown_from([folders], "pkgutil.iter_modules(...)")
    cls = Class("ModuleInfo", [NAMED_TUPLE], {})
    cls.fields = ["module_finder", "name", "ispkg"]
    context.fuel -= len(context.layout.modules) // 4
    inside = {normal(as_text(folder)) for folder in known}
    names = (
        posixpath.basename(k) for k in context.layout.modules if posixpath.dirname(k) in inside
    )
    return Sequence(Instance(cls, {"name": as_text(prefix) + name}) for name in names)
