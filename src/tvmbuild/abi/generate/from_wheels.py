"""Make a release record from tvm-ffi's own wheels."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from tvmbuild import storage
from tvmbuild.abi import members
from tvmbuild.abi.generate import allocators, headers, layouts, leaks, requirements
from tvmbuild.abi.tvm_ffi import python_api, records, symbols
from tvmbuild.abi.tvm_ffi.records import Release, Symbols
from tvmbuild.binary import Binary
from tvmbuild.dists.distribution import Distribution, Native
from tvmbuild.errors import InputError, UsageError
from tvmbuild.linking.families.tvm_ffi import is_ffi

_INCLUDE = "tvm_ffi/include/"
_HEADERS = f"tvm_ffi/{headers.ROOT}"
_TEXT = (".h", ".py", ".pyi", ".pxi", ".pyx")


Compilers = Callable[[str], Path | None]
"""A function that returns the clang++ for a platform, or None if there is none."""


def release_of(runtime: Distribution, compilers: Compilers = lambda _: None) -> Release:
    """Return the record of a tvm-ffi wheel, made from its contents and not from its version.

    The layouts come from a recorded release with the same headers, or else from a compiler. With
    neither, they stay unknown.
    """
    known = records.find(runtime.metadata.version) if runtime.metadata else None
    release, includes = _described([runtime], yanked=known is not None and known.yanked)
    if same := next((r for r in records.releases() if r.has_headers_of(release)), None):
        return replace(release, layouts=same.layouts, other_layouts=same.other_layouts)
    # The wheel is judged only with consumers of its own platform, so one set of layouts will do.
    compiler = compilers(release.exports[0].platforms[0]) if release.headers else None
    try:
        return (
            replace(release, layouts=layouts.compute(includes, compiler)) if compiler else release
        )
    except UsageError:  # The headers may have been rearranged. Everything else can still be judged.
        return release


def record(
    wheels: Sequence[Distribution], compilers: Compilers, yanked: bool, earlier: Sequence[Release]
) -> Release:
    """Return a release's record from one wheel per build. Headers come from the first.

    Of a platform's builds, the one for the newest systems must come last. Layouts are taken from
    an `earlier` record with the same headers, where it has them.
    """
    compiler = compilers(records.BASE_PLATFORM)
    assert compiler
    release, includes = _described(wheels, yanked)
    same = [other for other in earlier if other.has_headers_of(release)]
    base = next((r.layouts for r in same if r.layouts), None) or layouts.compute(includes, compiler)
    others = next((r.other_layouts for r in same if r.other_layouts), None) or {
        platform: {
            name: layout
            for name, layout in layouts.compute(includes, own).items()
            if layout != base.get(name)
        }
        for platform in records.OTHER_PLATFORMS
        if (own := compilers(platform))
    }
    on_old_systems = leaks.missing_on_old_systems(_builds(wheels), compiler)
    return replace(release, layouts=base, other_layouts=others or None, libstdcxx=on_old_systems)


def _builds(wheels: Sequence[Distribution]) -> list[tuple[Distribution, Binary]]:
    """Return each libtvm_ffi among the wheels, with the wheel that holds it."""
    return [(w, n.binary) for w in wheels for n in w.loadable() if _stem(n) == "tvm_ffi"]


def _described(wheels: Sequence[Distribution], yanked: bool) -> tuple[Release, dict[str, bytes]]:
    """Return the part of a record that needs no compiler, and the include folder."""
    first = wheels[0]
    for wheel in wheels:
        wheel.require_readable()
    exported = {records.platform_of(b): {e.name for e in b.exports} for _, b in _builds(wheels)}
    exports = {platform: set(filter(is_ffi, own)) for platform, own in exported.items()}
    if first.metadata is None or not exports:
        raise InputError(f"{first.path} is not a tvm-ffi wheel: it has no libtvm_ffi")
    text = members.read(first, lambda name: name.startswith("tvm_ffi/") and name.endswith(_TEXT))
    own_headers = _below(_HEADERS, text)

    shared: dict[str, set[str]] = defaultdict(set)
    for wheel in wheels:
        for native in _interposing_libraries(wheel):
            shared[records.platform_of(native.binary)] |= {
                export.name
                for export in native.binary.exports
                if export.binding != "global" and symbols.deleter_handler(export.name)
                # There are hundreds of these, and whoever has one has the deleter of errors too.
                if "15FunctionObjImpl" not in export.name
            }
    release = Release(
        name=str(first.metadata.version),
        yanked=yanked,
        wheels={w.artifact: storage.sha256_of(w.path) for w in wheels if w.path.is_file()},
        exports=_grouped(exports),
        shared=_grouped(shared),
        headers=headers.describe(own_headers),
        callbacks=headers.callbacks(own_headers),
        layouts=None,
        python=python_api.describe(
            {
                name: content
                for name, content in text.items()
                if not name.endswith(".h") and "/3rdparty/" not in name
            }
        ),
        allocators=allocators.describe(headers.all_code(own_headers)),
        leaked=_grouped({platform: own - exports[platform] for platform, own in exported.items()}),
        libstdcxx={},
        needs=requirements.by_header(own_headers),
        struct_users=requirements.struct_users(own_headers),
        c_api=requirements.c_api(own_headers),
        dlpack=headers.digest(text.get(f"{_INCLUDE}dlpack/dlpack.h", b"")),
    )
    return release, _below(_INCLUDE, text)


def _interposing_libraries(wheel: Distribution) -> Iterator[Native]:
    """Yield the libraries that can interpose on a consumer: on ELF only libtvm_ffi, which is
    RTLD_GLOBAL; on Mach-O all that the extension links, since dyld merges weak definitions.
    """
    natives = list(wheel.loadable())
    linked = {
        PurePosixPath(needed).name
        for native in natives
        if _stem(native) == "core"
        for needed in native.binary.needed
    }
    for native in natives:
        is_loaded = _stem(native) == "core" or PurePosixPath(native.member).name in linked
        if _stem(native) == "tvm_ffi" or (native.binary.format == "macho" and is_loaded):
            yield native


def _stem(native: Native) -> str:
    return PurePosixPath(native.member).name.partition(".")[0].removeprefix("lib")


def _below(folder: str, files: Mapping[str, bytes]) -> dict[str, bytes]:
    return {n.removeprefix(folder): data for n, data in files.items() if n.startswith(folder)}


def _grouped(by_platform: Mapping[str, set[str]]) -> tuple[Symbols, ...]:
    groups = defaultdict(list)
    for name in sorted(set().union(*by_platform.values())):
        groups[tuple(sorted(p for p, names in by_platform.items() if name in names))].append(name)
    return tuple(Symbols(platforms, tuple(names)) for platforms, names in sorted(groups.items()))
