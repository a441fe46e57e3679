"""Attributes of modules, classes, instances and outside objects."""

from functools import partial

from tvmbuild.pysource.loads import models
from tvmbuild.pysource.loads.context import Context
from tvmbuild.pysource.loads.evaluator.module_globals import ModuleGlobals
from tvmbuild.pysource.loads.operators import NAMED_TUPLE
from tvmbuild.pysource.loads.state import Raised
from tvmbuild.pysource.loads.values import (
    ANYTHING,
    MISSING,
    Bound,
    Class,
    Decorated,
    Either,
    External,
    Function,
    Holder,
    Instance,
    Module,
    Unknown,
    Value,
    either,
    options,
    present,
    unknown_from,
)

SUPER = External("builtins.super")
_OBJECT = External("builtins.object")


class Attributes:
    def __init__(self, context: Context, module_globals: ModuleGlobals) -> None:
        self._context, self._globals = context, module_globals

    def get(self, owner: Value, name: str) -> Value:
        """Return an attribute, where MISSING may be among the options."""
        if name == "__dict__":
            return self._context.call(External("builtins.vars"), [owner], {})
        match owner:
            case Either(choices):
                return self._context.fork(partial(self.get, choice, name) for choice in choices)
            case Module():
                return self._module_attribute(owner, name)
            case Instance() if owner.cls == SUPER:
                receiver, lineage = owner.slots["receiver"], owner.slots["lineage"].items
                return self._bind(self._inherited(lineage, name), receiver)
            case Instance():
                found = self._instance_attribute(owner, name)
                # An attribute whose name was computed may be this one, unless this is a method.
                is_open = ANYTHING in owner.slots and not isinstance(found, Bound)
                return either([found, present(owner.slots[ANYTHING])]) if is_open else found
            case Function() if name in owner.attributes.slots:
                return owner.attributes.slots[name]
            case Class():
                found = self._inherited(owner.lineage, name)
                return owner.name if name == "__name__" else self._bind(found, owner)
            case External():
                return models.outside_attribute(self._context, owner, name)
            case Decorated() if name in ("setter", "deleter"):
                return Bound(External("first"), (owner,))
        return models.builtin_attribute(self._context, owner, name)

    def get_or_unknown(self, owner: Value, name: str) -> Value:
        """Return an attribute. Only the system's own modules are trusted to lack one."""
        found = self.get(owner, name)
        self._context.doubts += MISSING in options(found) or isinstance(found, Unknown)
        if (found := present(found)) is not MISSING:
            return found
        if owner is None or isinstance(owner, External):
            raise Raised("AttributeError")
        return Unknown(f"the attribute {name}")

    def _module_attribute(self, module: Module, name: str) -> Value:
        key = f"{module.key}/{name}"
        if self._context.layout.has(key) and not module.opened and name not in module.slots:
            return self._context.module(key)
        value = self._globals.value(module, name)
        if value is MISSING and self._context.layout.has(key):
            return self._context.module(key)
        if value is MISSING:
            value = self._globals.starred_value(module, name)
        if value is MISSING and isinstance(
            hook := self._globals.value(module, "__getattr__"), Function
        ):
            return self._context.call(hook, [name], {})
        return (
            models.guess_attribute(self._context, value, name)
            if isinstance(value, Unknown)
            else value
        )

    def _instance_attribute(self, instance: Instance, name: str) -> Value:
        own = instance.slots.get(name, MISSING)
        if MISSING not in options(own):
            return own
        if name == "__class__":
            return instance.cls
        lineage = getattr(instance.cls, "lineage", [instance.cls])
        found = self._bind(self._inherited(lineage, name), instance)
        if found is MISSING or isinstance(found, Unknown):
            hook = self._inherited(lineage, "__getattr__")
            if isinstance(hook, Function) or (isinstance(hook, External) and found is not MISSING):
                found = self._context.call(hook, [instance, name], {})
        return either([present(own), found]) if own is not MISSING else found

    def _inherited(self, lineage: list[Value] | tuple[Value, ...], name: str) -> Value:
        found = MISSING
        for cls in lineage:
            if isinstance(cls, Class):
                if name in cls.slots:
                    return present(cls.slots[name])
            elif isinstance(cls, External) and models.is_known(f"{cls.name}.{name}"):
                return self.get(cls, name)
            elif cls not in (_OBJECT, NAMED_TUPLE):
                found = models.guess_attribute(self._context, unknown_from([cls], name), name)
        return found

    def _bind(self, found: Value, receiver: Value) -> Value:
        """Return what a class's attribute gives when it is read from an instance or the class."""
        is_instance = isinstance(receiver, Instance)
        match found:
            case Either(choices):
                return either(self._bind(choice, receiver) for choice in choices)
            case Decorated("staticmethod", function):
                return function
            case Decorated("classmethod", function):
                return Bound(function, (receiver.cls if is_instance else receiver,))
            case Decorated("property", function) if is_instance:
                return self._context.call(function, [receiver], {})
            case Function() | Decorated("contextmanager") if is_instance:
                return Bound(found, (receiver,))
            case External(name) if is_instance and models.is_method(name):
                return Bound(found, (receiver,))
            case Instance(cls=Class() as cls):
                if isinstance(getter := self._inherited(cls.lineage, "__get__"), Function):
                    return self._context.call(getter, [found, receiver, Unknown("a class")], {})
        return found

    def special_method(self, owner: Value, name: str) -> Value:
        """Return a bound method that the class of an instance defines, or else None."""
        if not isinstance(owner, Instance):
            return None
        found = self._inherited(getattr(owner.cls, "lineage", [owner.cls]), name)
        is_known = isinstance(found, Function | External | Decorated)
        return self._bind(found, owner) if is_known else None

    def set(self, owner: Value, name: str, value: Value) -> None:
        if isinstance(owner, Either):
            self._context.fork(partial(self.set, option, name, value) for option in owner.options)
        elif isinstance(owner, External):
            self._context.write(self._context.patches, f"{owner.name}.{name}", value)
        elif isinstance(owner, Function):
            self._context.write(owner.attributes, name, value)
        elif isinstance(owner, Module | Class | Instance):
            if isinstance(owner, Module):
                self._globals.value(owner, name)
            self._set_slot(owner, name, value)

    def _set_slot(self, owner: Holder, name: str, value: Value) -> None:
        if isinstance(owner, Instance) and isinstance(owner.cls, Class):
            descriptor = self._inherited(owner.cls.lineage, name)
            if setter := self.special_method(descriptor, "__set__"):
                self._context.call(setter, [owner, value], {})
                return
        self._context.write(owner, name, value)
