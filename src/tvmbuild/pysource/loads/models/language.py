"""Built-in functions, and the parts of the standard library that only pass values or calls on."""

import ast
from functools import partial

from tvmbuild.pysource.loads.context import Context
from tvmbuild.pysource.loads.models.registry import model, pure
from tvmbuild.pysource.loads.operators import UNDECIDED, binary, decided, plain, truth
from tvmbuild.pysource.loads.state import Raised
from tvmbuild.pysource.loads.values import (
    ANYTHING,
    MISSING,
    Bound,
    Class,
    Decorated,
    DefaultNumber,
    DefaultText,
    Dictionary,
    External,
    Flags,
    Function,
    Instance,
    PathObject,
    Sequence,
    Unknown,
    Value,
    as_text,
    either,
    item_value,
    options,
    or_else,
    present,
    unknown_from,
)

_C_TYPES = ("c_char_p", "c_wchar_p", "c_int", "c_uint", "c_long", "create_string_buffer")
_KINDS = {PathObject: "Path", Dictionary: "dict", bool: "bool", float: "float"}
_TELLS_APART = {"str", "list", "tuple", "set", "dict", "int", "bool", "float", "Path", "PathLike"}

model(
    "first",
    "copy.copy",
    "copy.deepcopy",
    "functools.cache",
    "functools.update_wrapper",
    "ctypes.cast",
    *(f"ctypes.{name}" for name in _C_TYPES),
)(lambda _, value, *args, **kwargs: value)
model("typing.cast")(lambda _, kind, value: value)
model("functools.wraps")(lambda _, *args, **kwargs: External("first"))
model("functools.partial")(lambda _, callee, /, *args, **kwargs: Bound(callee, args, kwargs))
model("types.SimpleNamespace")(lambda _, /, **slots: Instance(Class("namespace", [], {}), slots))
model("contextlib.nullcontext")(lambda _, value=None: value)
model("builtins.print", "warnings.warn")(lambda _, /, *args, **kwargs: None)
model("builtins.bool")(lambda _, value=False: decided(truth(value)))
pure("operator.or_", "operator.ior")(lambda _, left, right: binary(ast.BitOr(), left, right))
pure("operator.add")(lambda _, left, right: binary(ast.Add(), left, right))

for _name in ("property", "staticmethod", "classmethod"):
    model(f"builtins.{_name}")(lambda _, function, *args, kind=_name: Decorated(kind, function))
model("functools.cached_property")(lambda _, function: Decorated("property", function))
model("contextlib.contextmanager")(lambda _, function: Decorated("contextmanager", function))


@model("functools.lru_cache", "dataclasses.dataclass")
def _optional_arguments(context: Context, target: Value = None, /, **_: Value) -> Value:
    return External("first") if target is None or isinstance(target, int) else target


@model("dataclasses.field")
def _field(
    context: Context, default: Value = None, default_factory: Value = None, **_: Value
) -> Value:
    return context.call(default_factory, [], {}) if default_factory else default


@pure("builtins.str", "builtins.bytes", "os.fspath", "os.fsencode", "os.fsdecode")
def _text(context: Context, value: Value = "", *_: Value, **__: Value) -> Value:
    if isinstance(value, Instance):
        for name in ("__fspath__", "__str__"):
            if isinstance(method := context.attribute(value, name), Bound):
                return context.call(method, [], {})
    is_known = isinstance(value, PathObject) or plain(value, 0) is not MISSING
    return as_text(value) if is_known or isinstance(value, str) else unknown_from([value])


@pure("builtins.int")
def _integer(context: Context, value: Value = 0, base: Value = 10) -> Value:
    if isinstance(value, int | Unknown):
        return value
    if not isinstance(value, str) or len(value) >= 20:
        return unknown_from([value])
    return DefaultNumber(value, base) if isinstance(value, DefaultText) else int(value, base)


def _found_or_guessed(context: Context, owner: Value, name: Value) -> Value:
    """Return an attribute, with MISSING among the options unless it is known to be there."""
    found = []
    for option in options(name):
        if not isinstance(plain(option), str):
            found += [unknown_from([option]), MISSING]
            continue
        value = context.attribute(owner, option)
        if isinstance(option, DefaultText) and isinstance(value, Flags):
            value = DefaultNumber(value)
        is_guess = isinstance(value, External) and value.name.endswith(f".{option}")
        found += [value, MISSING] if isinstance(value, Unknown) else [value]
        found += [MISSING] if is_guess and not context.is_modelled(value) else []
    return either(found)


@model("builtins.getattr")
def _getattr(context: Context, owner: Value, name: Value, default: Value = MISSING) -> Value:
    found = or_else(_found_or_guessed(context, owner, name), default)
    context.doubts += MISSING in options(found)
    if found is MISSING and isinstance(owner, External):
        raise Raised("AttributeError")
    return or_else(present(found), Unknown("getattr(...)"))


@model("builtins.hasattr")
def _hasattr(context: Context, owner: Value, name: Value) -> Value:
    if context.system == "pe" and name in ("setdlopenflags", "getdlopenflags"):
        return False
    return either(
        found is not MISSING for found in options(_found_or_guessed(context, owner, name))
    )


@model("builtins.setattr")
def _setattr(context: Context, owner: Value, name: Value, value: Value) -> None:
    for option in options(name):
        slot = option if isinstance(plain(option), str) else ANYTHING
        if slot == name != ANYTHING:
            context.set_attribute(owner, slot, value)
        else:
            context.perhaps(partial(context.set_attribute, owner, slot, value))


@pure("builtins.isinstance")
def _isinstance(context: Context, value: Value, classes: Value) -> Value:
    if isinstance(classes, Sequence):
        answers = [_isinstance(context, value, cls) for cls in classes.items]
        return True in answers or (UNDECIDED if UNDECIDED in answers else False)
    if isinstance(value, Instance) and isinstance(classes, Class):
        return classes in getattr(value.cls, "lineage", ())
    kind = value.kind if isinstance(value, Sequence) else _KINDS.get(type(value))
    kind = "str" if isinstance(value, str) else kind
    kind = kind or ("int" if isinstance(value, int) else "None" if value is None else None)
    wanted = classes.name.rpartition(".")[2] if isinstance(classes, External) else ""
    if kind is None or wanted not in _TELLS_APART:
        return UNDECIDED
    return kind == wanted or (kind, wanted) in (("bool", "int"), ("Path", "PathLike"))


@pure("builtins.callable")
def _callable(context: Context, value: Value) -> Value:
    if isinstance(value, Function | Bound | Class):
        return True
    return UNDECIDED if plain(value) is MISSING else False


@model("builtins.exec", "builtins.eval")
def _run_text(context: Context, text: Value, *_: Value) -> Value:
    if isinstance(plain(text), str):
        return context.run_text(text)
    if context.frame.variables is context.frame.module:
        context.write(context.frame.module, ANYTHING, Unknown("code that is run by exec"))
    return unknown_from([text])


@model("call_within")
def _call_within(
    context: Context, manager: Value, callee: Value, /, *args: Value, **kwargs: Value
) -> Value:
    """Call a function that a context manager decorates."""
    results: list[Value] = []
    context.within(manager, lambda _: results.append(context.call(callee, list(args), kwargs)))
    return either(results or [None])


model("contextlib.suppress")(lambda _, *errors: Instance(External("suppress")))
model("suppress.__enter__", "ExitStack.__enter__", method=True)(lambda _, manager: manager)
model("suppress.__exit__", method=True)(lambda _, *args: True)
model("contextlib.ExitStack")(lambda _: Instance(External("ExitStack"), {"exits": Sequence([])}))


@model("ExitStack.callback", method=True)
def _callback(
    context: Context, stack: Instance, callee: Value, /, *args: Value, **kwargs: Value
) -> None:
    exits = stack.slots["exits"]
    context.write(exits, "items", (*exits.items, Bound(callee, args, kwargs)))


@model("ExitStack.enter_context", method=True)
def _enter_context(context: Context, stack: Instance, manager: Value) -> Value:
    """Enter and leave a manager, but keep the import flags that it sets until the stack closes."""
    entered: list[Value] = []

    def note(value: Value) -> None:
        entered.append((value, context.import_flags.slots.copy()))

    before = context.import_flags.slots["flags"]
    context.within(manager, note)
    if context.system != "pe":
        _callback(context, stack, External("sys.setdlopenflags"), before)
    if not entered:
        return None
    for key, value in entered[0][1].items():
        context.write(context.import_flags, key, value)
    return either(value for value, _ in entered)


@model("ExitStack.__exit__", "ExitStack.close", method=True)
def _close(context: Context, stack: Instance, *_: Value) -> None:
    exits = stack.slots["exits"].items
    context.write(stack.slots["exits"], "items", ())
    for callback in reversed(exits):
        context.call(item_value(callback), [], {})
