"""What the records say will break when a project moves from one tvm-ffi release to another."""

from typing import NamedTuple

from tvmbuild.abi.tvm_ffi import advisories, differences, python_api
from tvmbuild.abi.tvm_ffi.records import Release
from tvmbuild.binary.mangling import demangle

_SHOWN = 4


class Incompatibility(NamedTuple):
    kind: str
    """`header`, `symbol`, `layout`, `allocator`, `c-api`, `callback`, `python-api`, or the name
    of an advisory."""
    text: str
    needs_source_change: bool
    """False if recompiling against the new headers is enough."""


def between(old: Release, new: Release, platform: str = "linux-x86_64") -> list[Incompatibility]:
    """Return what breaks when code written for `old` moves to `new`, which may be older."""
    changes = []

    def gone(kind: str, what: str, names: set[str], needs_source_change: bool) -> None:
        if names:
            more = f", and {len(names) - _SHOWN} more" if len(names) > _SHOWN else ""
            listed = "; ".join(sorted(names)[:_SHOWN]) + more
            changes.append(
                Incompatibility(kind, f"{new.name} lacks {what}: {listed}", needs_source_change)
            )

    gone("header", "these headers", old.headers.keys() - new.headers.keys(), True)
    exports = (old.exports_on(platform) or frozenset()) - (new.exports_on(platform) or frozenset())
    gone("symbol", "these exports", set(map(demangle, exports)), False)
    gone("python-api", "these Python names", _python_names_gone(old, new), True)
    changes += [
        Incompatibility("layout", change.describe(old.name, new.name), False)
        for change in differences.layouts(old, new, platform)
    ]
    texts = {c.describe(old.name, new.name) for c in differences.allocators(old, new).values()}
    changes += [Incompatibility("allocator", text, False) for text in sorted(texts)]
    for name, (before, after) in differences.c_api(old, new).items():
        text = f"{name} is {before} in {old.name} and {after} in {new.name}"
        changes.append(Incompatibility("c-api", text, "(" in before))
    for name in differences.callbacks(old, new):
        before, after = old.callbacks[name].signature, new.callbacks[name].signature
        text = f"{name} is {before} in {old.name} and {after} in {new.name}"
        changes.append(Incompatibility("callback", text, True))
    changes += [
        Incompatibility(name, f"{advisory.summary} ({advisory.source})", True)
        for name, advisory in advisories.advisories().items()
        if advisory.covers(new.version) and not advisory.covers(old.version)
    ]
    return changes


def _python_names_gone(old: Release, new: Release) -> set[str]:
    """Return the top-level names and public functions that `new` lacks. Others are imports."""
    wanted = (
        (f"{module}.{name}", keyword)
        for module, names in old.python.items()
        for name, takes in names.items()
        if (module == python_api.PACKAGE or takes is not None) and name != python_api.ANY
        for keyword in (None, *(takes or "").split())
    )
    missing = (python_api.lacks(new.python, name, keyword) for name, keyword in wanted)
    return {name for name in missing if name and "._" not in name and ".stub" not in name}
