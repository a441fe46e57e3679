"""Python's operators on values that may be partly unknown. Nothing here has an effect."""

import ast
import itertools
import math
import operator
import posixpath
import re
from collections.abc import Callable
from typing import Any

from tvmbuild.pysource.loads.state import Raised
from tvmbuild.pysource.loads.values import (
    ANY_ARGUMENT,
    ANYTHING,
    FROM_CALLER,
    HOLE,
    MAX_ITEMS,
    MAX_OPTIONS,
    MAX_TEXT,
    MISSING,
    Class,
    DefaultNumber,
    Dictionary,
    Either,
    External,
    Flags,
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
    or_else,
    present,
    unknown_from,
)

UNDECIDED = Either((True, False))
NAMED_TUPLE = External("typing.NamedTuple")
_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.BitOr: operator.or_,
    ast.BitAnd: operator.and_,
    ast.BitXor: operator.xor,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
}
_ORDERINGS = {ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge}
_PERCENT_FIELD = re.compile(r"%(?:\((\w*)\))?([-+ #0-9.]*[a-zA-Z%])")


def spread(function: Callable[..., Value], *values: Value) -> Value:
    """Return the function's result for any combination of the values' options.

    A combination that raises is left out, since no code runs with its result.
    """
    if Either not in map(type, values):
        return function(*values)
    choices = [options(value) for value in values]
    if math.prod(map(len, choices)) > 4 * MAX_OPTIONS:
        return Unknown("a choice among too many values")
    results, error = [], Raised("Exception")
    for combination in itertools.product(*choices):
        try:
            results.append(function(*combination))
        except Raised as raised:
            error = raised
    if not results:
        raise error
    return either(results)


def plain(value: Value, depth: int = 2) -> Any:
    """Return the Python object for a value that is wholly known, or else MISSING."""
    if isinstance(value, Sequence):
        if not depth or (depth < 2 and len(value.items) > 16):
            return MISSING
        items = tuple(plain(item, depth - 1) for item in value.items)
        return MISSING if MISSING in items else items
    if isinstance(value, str | PathObject):
        return MISSING if has_hole(as_text(value)) else value
    return value if value is None or isinstance(value, int | float) else MISSING


def from_plain(value: Any) -> Value:
    if isinstance(value, list | tuple):
        return Sequence(map(from_plain, value), "list" if isinstance(value, list) else "tuple")
    return Unknown("a very long string") if isinstance(value, str) and value[MAX_TEXT:] else value


def decided(answer: bool | None) -> Value:
    return UNDECIDED if answer is None else answer


def truth(value: Value) -> bool | None:
    """Return whether a value is true, or None if it may be either."""
    match value:
        case Either(choices):
            answers = set(map(truth, choices))
            return answers.pop() if len(answers) == 1 else None
        case Unknown():
            return True if value.ones else None
        case External():
            return None if "." in value.name else True
        case str():
            return None if value and not HOLE.sub("", value) else bool(value)
        case Sequence():
            return any(type(item) is not Maybe for item in value.items) or (
                None if value.items else False
            )
        case Dictionary():
            return truth(Sequence(items_of(value)))
        case Instance():
            lineage = getattr(value.cls, "lineage", ())
            names = [name for cls in lineage for name in getattr(cls, "slots", ())]
            return None if "__bool__" in names or "__len__" in names else True
    return bool(value)


def items_of(value: Value) -> tuple[Value, ...]:
    """Return what iterating over a value gives."""
    match value:
        case Sequence():
            return value.items
        case Dictionary():
            keys = []
            for key, stored in value.slots.items():
                item = Unknown("a key that is not known") if key == ANYTHING else from_plain(key)
                keys.append(Maybe(item) if key == ANYTHING or MISSING in options(stored) else item)
            return tuple(keys)
        case Either(choices):
            found = (item_value(i) for c in choices if c is not None for i in items_of(c))
            return Sequence(map(Maybe, dict.fromkeys(found))).items
        case str() if not has_hole(value):
            return Sequence(value).items
        case Instance(cls=Class() as cls) if NAMED_TUPLE in cls.lineage:
            base = next((c for c in cls.lineage if isinstance(c, Class) and c.fields), cls)
            fields = base.slots | value.slots
            return tuple(fields.get(name, Unknown(name)) for name in base.fields)
    return (Maybe(unknown_from([value])),)


def binary(op: ast.operator, left: Value, right: Value) -> Value:
    kind, left = type(op), str(left) if isinstance(left, str) else left
    if isinstance(left, int) and isinstance(right, int):
        return _arithmetic(kind, left, right)
    if left is None or right is None:
        if not (kind is ast.Mod and isinstance(left, str)):
            raise Raised("TypeError")
    elif kind is ast.BitOr and isinstance(left, Dictionary) and isinstance(right, Dictionary):
        return Dictionary(left.slots | right.slots)
    if kind is ast.Div and {type(left), type(right)} & {PathObject, str}:
        return from_path(posixpath.join(as_text(left), as_text(right)))
    if kind is ast.Mod and isinstance(left, str):
        return _percent(left, right)
    if kind in (ast.Add, ast.BitOr) and Sequence in (type(left), type(right)):
        return Sequence(items_of(left) + items_of(right), getattr(left, "kind", "list"))
    if kind is ast.Add and str in (type(left), type(right)):
        return from_plain(as_text(left) + as_text(right))
    if kind is ast.Mult and isinstance(right, int):
        if isinstance(left, str) and 0 <= right * (len(left) + 1) <= MAX_TEXT:
            return left * right
        if isinstance(left, Sequence) and 0 <= right * (len(left.items) + 1) <= MAX_ITEMS:
            return Sequence(left.items * right, left.kind)
    unknown = unknown_from([left, right])
    if kind is ast.BitOr:
        ones = [v if isinstance(v, int) else getattr(v, "ones", 0) for v in (left, right)]
        return Unknown(unknown.why, unknown.hole, ones[0] | ones[1])
    return unknown


def from_path(text: str) -> Value:
    return PathObject(text) if len(text) < MAX_TEXT else Unknown("a very long string")


def _arithmetic(kind: type, left: int, right: int) -> Value:
    grows = kind in (ast.Pow, ast.LShift, ast.RShift) and not 0 <= right < 64
    if kind not in _ARITHMETIC or grows or (kind in (ast.FloorDiv, ast.Mod) and not right):
        return Unknown("arithmetic that is not followed")
    result = _ARITHMETIC[kind](left, right)
    if abs(result) >> 64:
        return Unknown("a very large number")
    marks = (mark for mark in (DefaultNumber, Flags) if mark in (type(left), type(right)))
    return next(marks, int)(result)


def formatted(value: Value, specification: str) -> str:
    """Return the text of a field in a format string. Only the plain formats are followed."""
    return as_text(value) if specification in ("", "s", "d") else unknown_from([value]).hole


def _percent(template: str, right: Value) -> Value:
    given = right.items if isinstance(right, Sequence) and right.kind == "tuple" else (right,)
    named = right.slots if isinstance(right, Dictionary) else {}

    def fill(*values: Value) -> Value:
        remaining = iter(values)

        def field(match: re.Match[str]) -> str:
            if match[2] == "%":
                return "%"
            value = named.get(match[1], MISSING) if match[1] else next(remaining, MISSING)
            return formatted(value, match[2])

        return from_plain(_PERCENT_FIELD.sub(field, template))

    return spread(fill, *given) if template.count("%") < 64 else Unknown("a very long string")


def equal(left: Value, right: Value) -> bool | None:
    """Return whether two values are equal, or None if that is not known."""
    if isinstance(left, Either) or isinstance(right, Either):
        return truth(spread(lambda a, b: decided(equal(a, b)), left, right))
    if isinstance(left, Unknown) or isinstance(right, Unknown):
        is_given = getattr(left, "hole", "") == FROM_CALLER and left is not ANY_ARGUMENT
        return False if is_given and right is None else None
    if isinstance(left, External) or isinstance(right, External):
        other = right if isinstance(left, External) else left
        if isinstance(other, Module) and External("builtins.object") in (left, right):
            return False
        is_module = "." not in (left if other is right else right).name
        return True if left == right else False if other is None and is_module else None
    if left is None or right is None:
        return left is right
    first, second = plain(left), plain(right)
    if first is not MISSING and second is not MISSING:
        return bool(first == second)
    if isinstance(left, str) and isinstance(right, str):
        starts = [HOLE.split(text, maxsplit=1)[0] for text in (left, right)]
        return None if starts[0].startswith(starts[1]) or starts[1].startswith(starts[0]) else False
    return True if left is right else None


def compare(op: ast.cmpop, left: Value, right: Value) -> Value:
    if isinstance(op, ast.In | ast.NotIn):
        answer = _contains(right, left)
    elif isinstance(op, ast.Eq | ast.NotEq | ast.Is | ast.IsNot):
        answer = equal(left, right)
    else:
        try:
            answer = _ORDERINGS[type(op)](plain(left), plain(right))
        except TypeError:
            answer = None
    if answer is None:
        return UNDECIDED
    return answer != isinstance(op, ast.NotIn | ast.NotEq | ast.IsNot)


def _contains(container: Value, wanted: Value) -> bool | None:
    if isinstance(container, str):
        if not isinstance(wanted, str) or has_hole(wanted):
            return None
        return wanted in container or (None if has_hole(container) else False)
    if isinstance(container, Dictionary) and plain(wanted) is not MISSING:
        found = options(lookup(container, wanted))
        return MISSING not in found or (None if found[1:] else False)
    answer: bool | None = False
    for item in items_of(container):
        same = equal(item_value(item), wanted)
        if same and not isinstance(item, Maybe):
            return True
        if same is not False:
            answer = None
    return answer


def key_of(value: Value) -> Any:
    """Return the slot of a dictionary under which a key is stored."""
    key = plain(value)
    return ANYTHING if key is MISSING else key


def lookup(dictionary: Dictionary, key: Value) -> Value:
    """Return what a dictionary holds under a key, where MISSING may be among the options."""
    slot = key_of(key)
    if slot == ANYTHING:
        return either([*dictionary.slots.values(), MISSING])
    found = dictionary.slots.get(slot, MISSING)
    if ANYTHING in dictionary.slots:
        return or_else(found, either([dictionary.slots[ANYTHING], MISSING]))
    return found


def item_at(items: tuple[Value, ...], index: int) -> Value:
    """Return the item at an index, where MISSING may be among the options."""
    if index < 0:
        items, index = items[::-1], -index - 1
    found, sure = [], 0
    for position, item in enumerate(items):
        # An unknown that may be absent stands for any number of items.
        if position >= index or (isinstance(item, Maybe) and isinstance(item.value, Unknown)):
            found.append(item_value(item))
        sure += not isinstance(item, Maybe)
        if sure > index:
            return either(found)
    return either([*found, MISSING])


def subscript(container: Value, index: Value) -> Value:
    if isinstance(container, Instance) and NAMED_TUPLE in getattr(container.cls, "lineage", ()):
        container = Sequence(items_of(container))
    if isinstance(container, Dictionary):
        found, error = present(lookup(container, index)), "KeyError"
    elif isinstance(container, Sequence) and isinstance(index, int):
        found, error = present(item_at(container.items, index)), "IndexError"
    elif isinstance(container, Sequence):
        found, error = either(map(item_value, container.items)), "IndexError"
    elif isinstance(plain(container), str) and isinstance(index, int):
        found, error = container[index:][:1] or MISSING, "IndexError"
    else:
        return unknown_from([container])
    if found is MISSING:
        raise Raised(error)
    return found


def sliced(container: Value, *bounds: Value) -> Value:
    known = all(b is None or isinstance(b, int) for b in bounds) and bounds[2] != 0
    if isinstance(container, Sequence):
        if known and container.exact:
            return Sequence(container.items[slice(*bounds)], container.kind)
        return Sequence((Maybe(item_value(item)) for item in container.items), container.kind)
    if known and isinstance(plain(container), str):
        return container[slice(*bounds)]
    return unknown_from([container])
