"""Finds the model for an outside name, and says what is assumed where there is none."""

import re

from tvmbuild.pysource.loaders import BY_ATTRIBUTE, FLAG_NAMES, LOADERS, RTLD
from tvmbuild.pysource.loads.context import REST, Context
from tvmbuild.pysource.loads.layout import SITE, normal
from tvmbuild.pysource.loads.models import (  # noqa: F401  Importing a module registers its models.
    containers,
    data_files,
    language,
    loaders,
    namespaces,
    packages,
    paths,
    platform,
    strings,
)
from tvmbuild.pysource.loads.models.registry import CONSTANTS, METHODS, MODELS
from tvmbuild.pysource.loads.operators import items_of
from tvmbuild.pysource.loads.values import (
    ELSEWHERE,
    FROM_CALLER,
    MISSING,
    Bound,
    Dictionary,
    External,
    Flags,
    Function,
    PathObject,
    Sequence,
    Unknown,
    Value,
    as_text,
    is_loader,
    item_value,
    options,
    or_else,
    unknown_from,
)

_SAME_AS = {
    "posixpath": "os.path",
    "ntpath": "os.path",
    "posix": "os",
    "importlib_resources": "importlib.resources",
    "importlib_metadata": "importlib.metadata",
    "os.sys": "sys",
}
_TYPE_NAMES = {PathObject: "path", Sequence: "list", Dictionary: "dict"}
_SOUNDS_LIKE_LOADING = re.compile(r"(?<!un)(?<!up)(?<!down)load|dl_?m?open|open_?lib", re.I)
_ORIGINS = dict.fromkeys(("argparse.", "optparse.", "builtins.input"), FROM_CALLER)
_ORIGINS |= dict.fromkeys(("tempfile.", "shutil.which", "cuda.pathfinder.", "rocm_sdk."), ELSEWHERE)
"""What the results of some outside functions can name, by the start of the function's name."""
_ONLY_LOOK = ("builtins.", "logging.", "typing.", "inspect.", "unittest.")
_CALLS_BACK = re.compile(r"submit|Thread|Timer|register|call|run|apply|invoke|retry")


def is_known(name: str) -> bool:
    return name in MODELS or name in CONSTANTS


def is_method(name: str) -> bool:
    return name in METHODS


def outside_attribute(context: Context, owner: External, name: str) -> Value:
    """Return an attribute of something from outside the distribution."""
    parent = _SAME_AS.get(owner.name, owner.name)
    dotted = f"{parent}.{name}"
    patched = context.patches.slots.get(dotted, MISSING)
    if MISSING not in options(patched):
        return patched
    return or_else(patched, _unpatched(context, parent, name))


def _unpatched(context: Context, parent: str, name: str) -> Value:
    dotted = f"{parent}.{name}"
    if dotted in CONSTANTS:
        return CONSTANTS[dotted](context)
    if dotted in MODELS:
        return External(dotted)
    if name in FLAG_NAMES and parent in ("os", "ctypes"):
        has_it = name in ("RTLD_GLOBAL", "RTLD_LOCAL") if parent == "ctypes" else True
        flags = RTLD[context.system] if parent == "ctypes" or context.system != "pe" else {}
        return Flags(flags[name]) if has_it and name in flags else MISSING
    if name in ("__file__", "__path__", "__spec__"):
        spec = packages.outside_spec(f"{SITE}/{parent.replace('.', '/')}")
        slot = {"__file__": "origin", "__path__": "submodule_search_locations"}.get(name)
        return spec.slots[slot] if slot else spec
    if len(dotted) > 200:
        return Unknown(parent)
    return guess_attribute(context, External(dotted), name)


def guess_attribute(context: Context, unknown: Value, name: str) -> Value:
    """Return the attribute of an object that is not known, going by its name if that tells."""
    if name in RTLD[context.system]:
        return Flags(RTLD[context.system][name])
    return External(BY_ATTRIBUTE[name]) if name in BY_ATTRIBUTE else unknown


def builtin_attribute(context: Context, owner: Value, name: str) -> Value:
    """Return an attribute of a string, number, path, container or function, or of an unknown."""
    kind = "str" if isinstance(owner, str) else _TYPE_NAMES.get(type(owner))
    if f"{kind}.{name}" in MODELS:
        return Bound(External(f"{kind}.{name}"), (owner,))
    if isinstance(owner, PathObject) and name in paths.PROPERTIES:
        return paths.PROPERTIES[name](owner.text)
    if name == "value" and isinstance(owner, str | int):
        return owner
    if isinstance(owner, Sequence) and name in ("major", "minor"):
        return owner.items[name == "minor"] if owner.exact and owner.items[1:] else MISSING
    if owner is None or (kind and not hasattr(str if kind == "str" else object, name)):
        return MISSING if owner is None or kind == "str" else Unknown(f"the attribute {name}")
    unknown = unknown_from([owner])
    is_telling = _SOUNDS_LIKE_LOADING.search(name) or "map" in name or name == "submit"
    if isinstance(owner, Unknown) and is_telling:
        unknown = Unknown(f"{owner.why[:80]}.{name}", owner.hole)
    return guess_attribute(context, unknown, name)


def call(context: Context, callee: External, args: list[Value], kwargs: dict[str, Value]) -> Value:
    """Return the result of calling something from outside the distribution."""
    if callee.name in MODELS and (REST not in kwargs or callee.name in LOADERS):
        try:
            return MODELS[callee.name](context, *args, **kwargs)
        except (TypeError, ValueError):
            # The model, like the real function, takes no such arguments.
            pass
    return call_unknown(context, callee, args, kwargs)


def call_unknown(
    context: Context, callee: Value, args: list[Value], kwargs: dict[str, Value]
) -> Value:
    """Return an unknown for a call that has no model, and record the load that it seems to make."""
    context.doubts += 1
    name = unknown_from([callee]).why
    given = [*args, *kwargs.values()]
    last = name.rpartition(".")[2]
    if (
        args[1:]
        and last.endswith(("map", "map_async", "map_unordered"))
        and _loads(context, args[0])
    ):
        MODELS["itertools.starmap" if "star" in last else "builtins.map"](context, *args[:2])
    elif _CALLS_BACK.search(last):
        _call_back(context, args, kwargs, is_thread=last in ("Thread", "submit"))
    elif not name.startswith(_ONLY_LOOK):
        # Whoever is handed a loader may call it with anything.
        inside = (item for value in given if isinstance(value, Sequence) for item in value.items)
        with_company = given if len(given) > 1 else []
        for loader in filter(is_loader, (*with_company, *inside)):
            context.call(loader, [], {REST: Unknown(f"{name}(...)")})
        _guess_load(context, name, given, sounds_like_it=bool(_SOUNDS_LIKE_LOADING.search(last)))
    is_named = isinstance(callee, External) or not name.endswith(")")
    has_no_path = isinstance(callee, External) and all(isinstance(v, int | None) for v in given)
    why = name.removeprefix("builtins.") + ("()" if has_no_path else "(...)") if is_named else name
    hole = next((hole for start, hole in _ORIGINS.items() if name.startswith(start)), None)
    return Unknown(why, hole) if hole else unknown_from([callee, *given], why)


def _loads(context: Context, value: Value) -> bool:
    if isinstance(value, Bound):
        return _loads(context, value.callee)
    return context.program.may_load(value) if isinstance(value, Function) else is_loader(value)


def _call_back(
    context: Context, args: list[Value], kwargs: dict[str, Value], *, is_thread: bool
) -> None:
    """Make the call that `pool.submit(f, *args)` or `Thread(target=f, args=...)` stands for."""
    callee = kwargs.get("target", args[0] if args else None)
    rest = [item_value(item) for item in items_of(kwargs["args"])] if "args" in kwargs else args[1:]
    if is_loader(callee) or ((rest or is_thread) and _loads(context, callee)):
        named = kwargs.get("kwargs")
        keywords = named.slots if isinstance(named, Dictionary) else kwargs if args else {}
        context.call(callee, rest, {str(key): value for key, value in keywords.items()})


def _guess_load(context: Context, name: str, given: list[Value], *, sounds_like_it: bool) -> None:
    """Record a load for a call that is given a path and RTLD_ flags, or that is named like a loader
    and is given one of the distribution's libraries."""
    mode = next((value for value in given if any(map(_is_mode, options(value)))), MISSING)
    if mode is MISSING and not sounds_like_it:
        return
    for value in given:
        texts = [as_text(o) for o in options(value) if isinstance(o, str | PathObject)]
        is_own = any(normal(text) in context.layout.libraries for text in texts)
        if value is not mode and (is_own or (mode is not MISSING and sounds_like_it)):
            if isinstance(mode, str):
                mode = Flags(RTLD[context.system].get(mode, 0))
            mode = Unknown(f"{name}(...)") if mode is MISSING else mode
            context.recorder.opened(context.site_of_mode(mode), value, mode)
            return


def _is_mode(value: Value) -> bool:
    return isinstance(value, Flags) or (isinstance(value, str) and value in FLAG_NAMES)
