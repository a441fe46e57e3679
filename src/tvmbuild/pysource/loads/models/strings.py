"""Methods of strings, and pattern matching."""

import fnmatch
import re
import string
from functools import partial

from tvmbuild.pysource.loads.context import Context
from tvmbuild.pysource.loads.models.registry import model, pure
from tvmbuild.pysource.loads.operators import (
    UNDECIDED,
    formatted,
    from_plain,
    items_of,
    plain,
    spread,
)
from tvmbuild.pysource.loads.values import (
    HOLE,
    MAX_TEXT,
    MISSING,
    External,
    Instance,
    Maybe,
    Sequence,
    Value,
    as_text,
    has_hole,
    item_value,
    unknown_from,
)

_KEEP_HOLES = "lower upper casefold title capitalize strip lstrip rstrip removeprefix removesuffix"
_NEED_ALL = "split rsplit splitlines partition rpartition find rfind count isdigit isalpha"
_REPEAT = re.compile(r"[*+{]")
_REPEATED_GROUP = re.compile(r"\)[*+{]")


def _method(name: str, context: Context, text: Value, /, *args: Value, **kwargs: Value) -> Value:
    known = [plain(value) for value in (*args, *kwargs.values())]
    if (
        MISSING in known
        or not isinstance(text, str)
        or (name in _NEED_ALL.split() and has_hole(text))
    ):
        return unknown_from([text, *args])
    context.fuel -= len(text) // 64
    return from_plain(getattr(text, name)(*args, **kwargs))


for _name in f"{_KEEP_HOLES} {_NEED_ALL}".split():
    pure(f"str.{_name}")(partial(_method, _name))
model("str.encode", "str.decode")(lambda _, text, *args, **kwargs: text)


def _has_end(side: int, context: Context, text: str, wanted: Value) -> Value:
    if (ends := plain(wanted)) is MISSING:
        return UNDECIDED
    known = HOLE.split(text)[side]
    test = str.endswith if side else str.startswith
    if test(known, ends):
        return True
    candidates = ends if isinstance(ends, tuple) else (ends,)
    return UNDECIDED if known != text and any(test(end, known) for end in candidates) else False


pure("str.startswith")(partial(_has_end, 0))
pure("str.endswith")(partial(_has_end, -1))


@pure("str.replace")
def _replace(context: Context, text: str, old: Value, new: Value, count: int = -1) -> Value:
    if plain(old) is MISSING or text.count(old) * len(as_text(new)) > MAX_TEXT:
        return unknown_from([text, old])
    return from_plain(text.replace(old, as_text(new), count))


@pure("str.join")
def _join(context: Context, separator: str, parts: Value) -> Value:
    items = items_of(parts)
    context.fuel -= len(items)
    if Maybe in map(type, items) or len(items) > 64:
        return unknown_from(map(item_value, items))
    return spread(lambda *each: from_plain(separator.join(map(as_text, each))), *items)


@model("str.format")
def _format(context: Context, template: str, /, *args: Value, **kwargs: Value) -> Value:
    def fill(*values: Value) -> Value:
        given = dict(zip([*map(str, range(len(args))), *kwargs], values, strict=True))
        parts, numbers = [], iter(range(len(template)))
        for text, name, specification, conversion in string.Formatter().parse(template):
            parts.append(text)
            if name is not None:
                value = given.get(name or str(next(numbers)), MISSING)
                parts.append(formatted(value, conversion or specification or ""))
        return from_plain("".join(parts))

    return spread(fill, *args, *kwargs.values()) if template.count("{") < 64 else unknown_from(args)


@pure("fnmatch.fnmatch", "fnmatch.fnmatchcase")
def matches(context: Context, name: Value, pattern: Value) -> Value:
    """Return whether a name matches a shell pattern."""
    text, wanted = as_text(name), as_text(pattern)
    if has_hole(text) or len(wanted) > 256:
        return UNDECIDED
    found = fnmatch.fnmatchcase(text, HOLE.sub("*", wanted))
    return UNDECIDED if found and has_hole(wanted) else found


@pure("fnmatch.filter")
def _filter(context: Context, names: Value, pattern: Value) -> Value:
    test = partial(matches, context, pattern=pattern)
    answers = ((item, spread(test, item_value(item))) for item in items_of(names))
    return Sequence(i if yes is True else Maybe(item_value(i)) for i, yes in answers if yes)


def _search(name: str, context: Context, pattern: Value, text: Value) -> Value:
    pattern = pattern.slots.get("pattern") if isinstance(pattern, Instance) else pattern
    if not all(isinstance(plain(part), str) and len(part) < 128 for part in (pattern, text)):
        return unknown_from([text], "a regular expression")
    # The audited code chooses the pattern, so one that could backtrack for long is not run.
    groups_repeat = _REPEATED_GROUP.search(pattern.replace(r"(\.\d+)*", ""))
    if groups_repeat or len(_REPEAT.findall(pattern)) + pattern.count("?") // 4 > 3:
        return unknown_from([text], "a regular expression")
    context.fuel -= 20
    try:
        return Instance(External("re.Match")) if getattr(re, name)(pattern, text) else None
    except (re.error, Warning, OverflowError):
        return unknown_from([text], "a regular expression")


for _name in ("match", "search", "fullmatch"):
    pure(f"re.{_name}")(partial(_search, _name))
    model(f"re.Pattern.{_name}", method=True)(
        lambda context, *args, name=_name: context.call(External(f"re.{name}"), list(args), {})
    )
model("re.compile")(lambda _, pattern: Instance(External("re.Pattern"), {"pattern": pattern}))
