"""Lists, sets and dictionaries, and the functions that iterate."""

import itertools
from collections.abc import Callable, Iterable
from functools import partial

from tvmbuild.pysource.loads.context import REST, Context
from tvmbuild.pysource.loads.models.registry import model, pure
from tvmbuild.pysource.loads.operators import (
    decided,
    item_at,
    items_of,
    key_of,
    lookup,
    plain,
    spread,
    truth,
)
from tvmbuild.pysource.loads.state import Raised
from tvmbuild.pysource.loads.values import (
    ANYTHING,
    MAX_ITEMS,
    MISSING,
    DefaultNumber,
    DefaultText,
    Dictionary,
    External,
    Flags,
    Maybe,
    Sequence,
    Unknown,
    Value,
    as_text,
    bounded,
    either,
    item_value,
    options,
    or_else,
    present,
    unknown_from,
)


def _loosely(items: Iterable[Value]) -> list[Value]:
    """Return the items with nothing known of their positions."""
    return [Maybe(item_value(item)) for item in items]


def _each(context: Context, iterable: Value) -> tuple[Value, ...]:
    items = items_of(iterable)
    context.fuel -= len(items) // 4
    return items if context.fuel > 0 or len(items) < 8 else (Maybe(Unknown("a long sequence")),)


def _like(item: Value, value: Value) -> Value:
    return Maybe(value) if isinstance(item, Maybe) else value


def _set_items(context: Context, sequence: Sequence, items: Iterable[Value]) -> None:
    context.write(sequence, "items", bounded(items))
    context.fuel -= len(sequence.items) // 64


@model("list.append", "list.add")
def _append(context: Context, sequence: Sequence, item: Value) -> None:
    _set_items(context, sequence, (*sequence.items, item))


@model("list.extend", "list.update")
def _extend(context: Context, sequence: Sequence, more: Value) -> None:
    _set_items(context, sequence, (*sequence.items, *items_of(more)))


@model("list.insert")
def _insert(context: Context, sequence: Sequence, index: Value, item: Value) -> None:
    at = index if isinstance(index, int) else 0
    _set_items(context, sequence, (*sequence.items[:at], item, *sequence.items[at:]))


@model("list.__setitem__")
def _replace_item(context: Context, sequence: Sequence, index: Value, item: Value) -> None:
    items = list(sequence.items)
    if isinstance(index, int) and sequence.exact and -len(items) <= index < len(items):
        items[index] = item
    else:
        items = _loosely([*items, *(items_of(item) if isinstance(item, Sequence) else [item])])
    _set_items(context, sequence, items)


@model("list.pop")
def _pop_item(context: Context, sequence: Sequence, index: Value = -1) -> Value:
    items = list(sequence.items)
    if isinstance(index, int) and sequence.exact and -len(items) <= index < len(items):
        taken = items.pop(index)
    else:
        taken, items = or_else(either(map(item_value, items)), Unknown("pop")), _loosely(items)
    _set_items(context, sequence, items)
    return taken


@model("list.remove", "list.discard")
def _remove(context: Context, sequence: Sequence, item: Value) -> None:
    items = list(sequence.items)
    if plain(item) is not MISSING and item in items:
        items.remove(item)
        _set_items(context, sequence, items)


@model("builtins.sorted")
def _sorted(context: Context, iterable: Value, key: Value = None, reverse: Value = False) -> Value:
    items = _each(context, iterable)
    keys = [item_value(item) for item in items]
    keys = [plain(context.call(key, [value], {}) if key else value) for value in keys]
    if MISSING in keys or truth(reverse) is None or len(set(map(type, keys))) > 1:
        return Sequence(_loosely(items) if items[1:] else items)
    ranks = [k if isinstance(k, int | tuple) else as_text(k) for k in keys]
    order = sorted(range(len(items)), key=ranks.__getitem__, reverse=bool(truth(reverse)))
    return Sequence(items[index] for index in order)


model("list.sort")(
    lambda context, own, **how: _set_items(context, own, _sorted(context, own, **how).items)
)
model("list.reverse")(lambda context, own: _set_items(context, own, own.items[::-1]))
model("list.clear")(lambda context, own: _set_items(context, own, ()))
model("builtins.reversed")(lambda context, iterable: Sequence(_each(context, iterable)[::-1]))
model("builtins.list", "builtins.iter", "list.copy")(
    lambda context, of="": Sequence(_each(context, of))
)
model("builtins.tuple")(lambda context, of="": Sequence(_each(context, of), "tuple"))
model("builtins.set", "builtins.frozenset")(
    lambda context, of="": Sequence(dict.fromkeys(_each(context, of)), "set")
)
model("itertools.chain")(
    lambda context, *parts: Sequence(i for part in parts for i in _each(context, part))
)


@model("builtins.next")
def _next(context: Context, iterator: Value, default: Value = MISSING) -> Value:
    items = items_of(iterator)
    if (first := present(or_else(item_at(items, 0), default))) is MISSING:
        raise Raised("StopIteration")
    if isinstance(iterator, Sequence) and iterator.exact:
        _set_items(context, iterator, items[1:])
    return first


@pure("builtins.len")
def _length(context: Context, value: Value) -> Value:
    items = items_of(value)
    sure = sum(not isinstance(item, Maybe) for item in items)
    if any(isinstance(item, Maybe) and isinstance(item.value, Unknown) for item in items):
        return unknown_from([value], "len(...)")
    return either(range(sure, len(items) + 1))


@pure("builtins.range")
def _range(context: Context, *bounds: Value) -> Value:
    return Sequence(_each(context, Sequence(range(*bounds))))


@model("builtins.enumerate")
def _enumerate(context: Context, iterable: Value, start: Value = 0) -> Value:
    items = _each(context, iterable)
    exact = Maybe not in map(type, items) and isinstance(start, int)
    numbers = itertools.count(start) if exact else itertools.repeat(Unknown("enumerate(...)"))
    pairs = zip(numbers, items, strict=False)
    return Sequence(_like(i, Sequence([n, item_value(i)], "tuple")) for n, i in pairs)


def _combine(
    how: Callable[..., Iterable[tuple[Value, ...]]], context: Context, /, *parts: Value, **_: Value
) -> Value:
    columns = [_each(context, part) for part in parts]
    if any(Maybe in map(type, column) for column in columns):
        return Sequence([Maybe(Sequence(either(map(item_value, c)) for c in columns))])
    return Sequence(_each(context, Sequence(Sequence(row, "tuple") for row in how(*columns))))


model("builtins.zip")(partial(_combine, zip))
model("itertools.product")(partial(_combine, itertools.product))


@model("builtins.map")
def _map(context: Context, function: Value, *parts: Value) -> Value:
    rows = _combine(zip, context, *parts).items
    return Sequence(_like(r, context.call(function, list(item_value(r).items), {})) for r in rows)


@model("itertools.starmap")
def _starmap(context: Context, function: Value, rows: Value) -> Value:
    def call(row: Value) -> Value:
        given = items_of(item_value(row))
        rest = {REST: unknown_from([row])} if Maybe in map(type, given) else {}
        return _like(row, context.call(function, [] if rest else list(given), rest))

    return Sequence(map(call, _each(context, rows)))


@model("builtins.filter")
def _filter(context: Context, test: Value, iterable: Value) -> Value:
    kept = []
    for item in _each(context, iterable):
        value = item_value(item)
        answer = truth(value if test is None else context.call(test, [value], {}))
        kept += [item] if answer else [Maybe(value)] if answer is None else []
    return Sequence(kept)


@model("functools.reduce")
def _reduce(context: Context, function: Value, iterable: Value, *start: Value) -> Value:
    total, *items = (*start, *_each(context, iterable))
    for item in items:
        result = context.call(function, [item_value(total), item_value(item)], {})
        total = either([item_value(total), result]) if isinstance(item, Maybe) else result
    return item_value(total)


model("builtins.sum")(
    lambda context, items, start=0: _reduce(context, External("operator.add"), items, start)
)


def _any_is(wanted: bool, context: Context, iterable: Value) -> Value:
    answer: bool | None = not wanted
    for item in _each(context, iterable):
        found = truth(item_value(item))
        if found is wanted and not isinstance(item, Maybe):
            return wanted
        answer = answer if found is (not wanted) else None
    return decided(answer)


model("builtins.any")(partial(_any_is, True))
model("builtins.all")(partial(_any_is, False))
model("builtins.min", "builtins.max")(
    lambda context, first, *more, default=None, key=None: or_else(
        either(map(item_value, (first, *more) if more else items_of(first))), default
    )
)


@model("dict.__setitem__")
def _store(context: Context, dictionary: Dictionary, key: Value, value: Value) -> None:
    for option in options(key):
        slot = key_of(option) if len(dictionary.slots) < MAX_ITEMS else ANYTHING
        old = dictionary.slots.get(slot, MISSING)
        is_sure = slot != ANYTHING and option is key
        context.write(dictionary, slot, value if is_sure else either([old, value]))
        # A key that is not known may be that of a number, such as a default mode.
        if slot == ANYTHING:
            context.fuel -= len(dictionary.slots) // 64
            context.doubt_numbers(dictionary, dictionary.slots.keys() - {slot}, value)


@model("dict.get")
def _get(context: Context, dictionary: Dictionary, key: Value, default: Value = None) -> Value:
    if dictionary is context.environ and type(default) in (str, int, Flags):
        default = DefaultText(default) if isinstance(default, str) else DefaultNumber(default)
    return or_else(spread(partial(lookup, dictionary), key), default)


@model("dict.setdefault")
def _setdefault(context: Context, dictionary: Dictionary, key: Value, value: Value = None) -> Value:
    found = _get(context, dictionary, key, value)
    _store(context, dictionary, key, found)
    return found


@model("dict.pop")
def _pop(context: Context, dictionary: Dictionary, key: Value, default: Value = None) -> Value:
    found = _get(context, dictionary, key, default)
    if key_of(key) != ANYTHING:
        context.write(dictionary, key_of(key), MISSING)
    return found


@model("dict.items")
def _items(context: Context, dictionary: Dictionary) -> Value:
    context.fuel -= len(dictionary.slots)
    pairs = zip(items_of(dictionary), map(present, dictionary.slots.values()), strict=True)
    return Sequence(_like(key, Sequence([item_value(key), v], "tuple")) for key, v in pairs)


@model("dict.update")
def _update(context: Context, dictionary: Dictionary, other: Value = "", /, **more: Value) -> None:
    for option in options(other):
        for pair in items_of(_items(context, option) if isinstance(option, Dictionary) else option):
            key, value = (present(item_at(items_of(item_value(pair)), index)) for index in (0, 1))
            if isinstance(pair, Maybe) or option is not other:
                value = either([dictionary.slots.get(key_of(key), MISSING), value])
            _store(context, dictionary, key, value)
    for name, value in more.items():
        _store(context, dictionary, name, value)


@model("builtins.dict", "dict.copy", "collections.OrderedDict", "types.MappingProxyType")
def _dict(context: Context, other: Value = "", /, **more: Value) -> Value:
    result = Dictionary()
    _update(context, result, other, **more)
    return result


@model("builtins.dict.fromkeys")
def _from_keys(context: Context, keys: Value, value: Value = None) -> Value:
    pairs = (_like(key, Sequence([item_value(key), value])) for key in _each(context, keys))
    return _dict(context, Sequence(pairs))


model("dict.keys")(lambda context, own: Sequence(_each(context, own)))
model("dict.values")(
    lambda context, own: Sequence(
        _like(p, item_value(p).items[1]) for p in _items(context, own).items
    )
)
