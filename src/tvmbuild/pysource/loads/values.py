"""The values that evaluated code computes with.

None, booleans, numbers and strings stand for themselves, and bytes are held as strings. A string
that is only partly known has a hole, a control character, in place of each unknown part.

The hashable classes are never changed. Freezing them would make them slow to build.
"""

import ast
import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from tvmbuild.pysource.loaders import LOADERS

Value = Any

ANYTHING, FROM_CALLER, ELSEWHERE = "\x01", "\x02", "\x03"
"""The holes: any text, text that a caller outside the distribution supplies, and the name of
something that is not the distribution's, such as a temporary folder."""
HOLE = re.compile("[\x01-\x03]")

MAX_OPTIONS = 48
MAX_ITEMS = 5_000
MAX_TEXT = 1 << 16
MISSING: Value = type("Missing", (), {})()
"""The value of a name, attribute or key that is not there."""

FINISHED = 1 << 62
"""The cursor of a module that is not running."""

clock = itertools.count(1)


@dataclass(unsafe_hash=True, slots=True)
class Unknown:
    why: str
    """Where the value comes from, such as `json.load(...)`."""
    hole: str = ANYTHING
    ones: int = 0
    """Bits that are set whatever the rest is, as in `unknown | RTLD_GLOBAL`."""


ANY_ARGUMENT = Unknown("an argument", FROM_CALLER)
"""Unlike the other values that come from a caller, this one may be None."""


@dataclass(unsafe_hash=True, slots=True)
class Either:
    """One of several values. Make it with `either`."""

    options: tuple[Value, ...]


@dataclass(unsafe_hash=True, slots=True)
class Maybe:
    """An item of a sequence that may be absent."""

    value: Value


class Flags(int):
    """A number that was computed from an RTLD_ constant."""


class DefaultText(str):
    """What stands in for an environment variable that is not set."""


class DefaultNumber(int):
    """A number that an environment variable can change. Conditions go by it, but a mode cannot."""


@dataclass(unsafe_hash=True, slots=True)
class PathObject:
    text: str


@dataclass(unsafe_hash=True, slots=True)
class External:
    """Something from outside the distribution, by its dotted name."""

    name: str


class Holder:
    """An object with state. Change its slots through `State.write`, so that it can be undone."""

    def __init__(self, slots: dict[Any, Value] | None = None) -> None:
        self.slots = slots or {}
        self.born = next(clock)


class Sequence(Holder):
    """A list, tuple or set, or the items of an iterator."""

    def __init__(self, items: Iterable[Value], kind: str = "list") -> None:
        super().__init__({"items": bounded(items)})
        self.kind = kind

    @property
    def items(self) -> tuple[Value, ...]:
        items: tuple[Value, ...] = self.slots["items"]
        return items

    @property
    def exact(self) -> bool:
        return Maybe not in map(type, self.items)


class Dictionary(Holder):
    """The slot `ANYTHING` holds what was stored under keys that are not known."""


class Class(Holder):
    def __init__(self, name: str, bases: list[Value], slots: dict[Any, Value]) -> None:
        super().__init__(slots)
        self.name = name
        self.fields: list[str] = []
        """The annotated names, which a dataclass or a NamedTuple takes as arguments."""
        inherited = [c for b in bases for c in (b.lineage if isinstance(b, Class) else [b])]
        self.lineage: list[Value] = [self, *reversed(dict.fromkeys(reversed(inherited)))]


class Instance(Holder):
    def __init__(self, cls: Value, slots: dict[Any, Value] | None = None) -> None:
        super().__init__(slots)
        self.cls = cls


class Module(Holder):
    """One of the distribution's modules. Its statements run when their results are needed."""

    def __init__(self, key: str, member: str) -> None:
        super().__init__()
        self.born = 0
        self.key = key
        self.member = member
        self.opened = False
        self.done: set[int] = set()
        self.cursor = FINISHED
        """The index of the running statement. Only those before it have had their turn."""
        self.progress: dict[tuple[bool, str], int] = {}
        """How many of the statements that write (True) or read each name have been run."""


@dataclass(unsafe_hash=True, slots=True)
class ImportedName:
    """What `from module import name` leaves in a global variable, until the variable is read."""

    module: Module
    name: str


class Frame(Holder):
    """The variables of a call, a class body or a comprehension, or a view of a module's."""

    def __init__(self, module: Module, parent: "Frame | None" = None, mark: int = 0) -> None:
        super().__init__()
        self.module = module
        self.parent = parent
        self.source: str = parent.source if parent else module.member
        self.variables: Holder = self if parent else module
        self.declared: dict[str, Holder] = {}
        """Where the `global` and `nonlocal` names live."""
        self.function: Function | None = None
        self.is_class = False
        self.try_depth = 0
        self.mark = mark
        self.exits: list[Any] = []
        self.returns: list[Value] = []
        self.on_yield: Any = None


@dataclass(eq=False)
class Function:
    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    frame: Frame
    defaults: dict[str, Value]
    owner: Class | None = None
    attributes: Holder = field(default_factory=Holder)


@dataclass(eq=False)
class Bound:
    """A bound method or a `functools.partial`."""

    callee: Value
    args: tuple[Value, ...]
    kwargs: dict[str, Value] = field(default_factory=dict)


@dataclass(eq=False)
class Decorated:
    """A function under `property`, `staticmethod`, `classmethod` or `contextmanager`."""

    kind: str
    function: Value


@dataclass(eq=False)
class GeneratorContext:
    """What a `contextmanager` function returns: its call, which starts on entering."""

    call: Bound


def bounded(items: Iterable[Value]) -> tuple[Value, ...]:
    """Return the items as a tuple, with an unknown in place of those past the limit."""
    kept = tuple(itertools.islice(items, MAX_ITEMS + 1))
    if len(kept) > MAX_ITEMS:
        return (*kept[: MAX_ITEMS - 1], Maybe(Unknown("a very long sequence")))
    return kept


def options(value: Value) -> tuple[Value, ...]:
    return value.options if type(value) is Either else (value,)


def either(values: Iterable[Value]) -> Value:
    """Return the value that stands for any of these, or MISSING if there are none."""
    found: dict[Any, Value] = {}
    for value in values:
        for option in value.options if type(value) is Either else (value,):
            kind = type(option)
            found.setdefault(
                (option.hole, option.ones) if kind is Unknown else (kind, option), option
            )
    if len(found) > MAX_OPTIONS:
        loaders = [option for option in found.values() if is_loader(option)]
        return either([Unknown("a choice among too many values"), *loaders])
    return Either(tuple(found.values())) if len(found) > 1 else next(iter(found.values()), MISSING)


def is_loader(value: Value) -> bool:
    return isinstance(value, External) and value.name in LOADERS


def present(value: Value) -> Value:
    """Return the value without the possibility that it is missing, unless it surely is."""
    if type(value) is Either and MISSING in value.options:
        return either(option for option in value.options if option is not MISSING)
    return value


def or_else(value: Value, default: Value) -> Value:
    """Return the value with a default in place of the possibility that it is missing."""
    if type(value) is not Either:
        return default if value is MISSING else value
    return either(default if option is MISSING else option for option in value.options)


def item_value(item: Value) -> Value:
    return item.value if isinstance(item, Maybe) else item


def has_hole(text: str) -> bool:
    return HOLE.search(text) is not None


def as_text(value: Value) -> str:
    """Return what `str` gives for a single value, with a hole for what is not known."""
    if type(value) is str:
        return value
    if isinstance(value, PathObject):
        return value.text
    if value is None or isinstance(value, str | int | float):
        return str(int(value) if isinstance(value, Flags | DefaultNumber) else value)
    return unknown_from([value]).hole


def unknown_from(values: Iterable[Value], why: str = "") -> Unknown:
    """Return the unknown result of an operation on these values. It keeps their origin."""
    holes, cause = set(), ""
    for value in values:
        parts = map(item_value, value.items[:4]) if type(value) is Sequence else options(value)
        for part in parts:
            kind = type(part)
            if kind is Unknown:
                holes.add(part.hole)
                cause = cause or part.why
            elif kind is External:
                cause = cause or part.name
            elif kind is PathObject or isinstance(part, str):
                text = as_text(part)
                # A result that is computed from the package's own folder may lie in that folder.
                holes.update(HOLE.findall(text), ANYTHING if text.startswith("/<") else "")
    hole = FROM_CALLER if FROM_CALLER in holes else min(holes, default=ANYTHING)
    return Unknown(why or cause or "an expression that is not understood", hole)
