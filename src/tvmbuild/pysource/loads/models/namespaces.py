"""Attributes as a dictionary (`vars`, `globals`, `__dict__`), and classes that only hold fields."""

from functools import partial, reduce

from tvmbuild.pysource.loads.context import Context
from tvmbuild.pysource.loads.models.registry import MODELS, model
from tvmbuild.pysource.loads.operators import NAMED_TUPLE, items_of, plain
from tvmbuild.pysource.loads.values import (
    MISSING,
    Bound,
    Class,
    External,
    Instance,
    Value,
    clock,
    item_value,
    unknown_from,
)


@model("builtins.vars")
def _vars(context: Context, owner: Value) -> Value:
    return Instance(External("attributes"), {"of": owner})


model("builtins.globals")(lambda context: _vars(context, context.frame.module))


def _get(fallback: Value, context: Context, view: Instance, name: Value, *default: Value) -> Value:
    return MODELS["builtins.getattr"](context, view.slots["of"], name, *(default or [fallback]))


model("attributes.__getitem__", method=True)(partial(_get, MISSING))
model("attributes.get", method=True)(partial(_get, None))


@model("attributes.__setitem__", method=True)
def _set(context: Context, view: Instance, name: Value, value: Value) -> None:
    MODELS["builtins.setattr"](context, view.slots["of"], name, value)


@model("attributes.update", method=True)
def _update(context: Context, view: Instance, /, *args: Value, **kwargs: Value) -> None:
    for name, value in MODELS["builtins.dict"](context, *args, **kwargs).slots.items():
        _set(context, view, name, value)


model("operator.attrgetter")(lambda _, name: Bound(External("attrgetter"), (name,)))


@model("attrgetter")
def _dotted(context: Context, name: Value, owner: Value) -> Value:
    names = name.split(".") if isinstance(name, str) else [name]
    return reduce(partial(MODELS["builtins.getattr"], context), names, owner)


@model("collections.namedtuple")
def _named_tuple(context: Context, name: Value, fields: Value, defaults: Value = "") -> Value:
    names = plain(fields)
    if names is MISSING:
        return unknown_from([fields], "collections.namedtuple(...)")
    cls = Class(name, [NAMED_TUPLE], {})
    cls.fields = names.replace(",", " ").split() if isinstance(names, str) else list(names)
    cls.slots |= zip(cls.fields[::-1], map(item_value, items_of(defaults)[::-1]), strict=False)
    return cls


@model("dataclasses.replace", "copy.replace")
@model("typing.NamedTuple._replace", method=True)
def _replace(context: Context, old: Value, /, **changes: Value) -> Value:
    if not isinstance(old, Instance):
        return unknown_from([old], "replace(...)")
    return Instance(old.cls, old.slots | changes)


# All that is known of such a member is that it equals no other.
model("enum.auto")(lambda _: f"member {next(clock)}")
