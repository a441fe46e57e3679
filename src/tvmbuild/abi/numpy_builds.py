"""Which major release of NumPy's C API an extension was compiled for.

NumPy's headers, Cython and pybind11 each compile in the name of the module that holds the API's
table of functions, and NumPy 2 moved that module from `numpy.core` to `numpy._core`. A build that
supports both holds both names.
"""

from dataclasses import dataclass

from tvmbuild.binary import Binary, Image, search, strings

_NUMPY_2 = b"numpy._core"
_TABLE = b"_ARRAY_API"
_IMPORT_ARRAY = b"numpy.core._multiarray_umath\0"
_IMPORT_ARRAY_2 = b"numpy._core._multiarray_umath\0"
_VERSION_CHECK = b"module compiled against ABI version"
# After `cimport numpy`, Cython checks the size of `dtype` even if nothing calls `import_array`.
_CYTHON = (b"numpy.core.multiarray failed to import", b"flatiter\0", b"size changed, may indicate")
_MULTIARRAY = b"numpy.core.multiarray"
_SIGNS = (_NUMPY_2, _TABLE, _IMPORT_ARRAY, _IMPORT_ARRAY_2, _VERSION_CHECK, _MULTIARRAY, *_CYTHON)


@dataclass(frozen=True)
class NumpyBuild:
    supports_numpy_2: bool
    is_refused: bool = False
    """NumPy 2 or the extension's own check stops the import. pybind11 before 2.12 and rust-numpy
    check nothing, and go on to read NumPy 2's structures at the offsets of NumPy 1."""


def probe(binary: Binary, image: Image) -> NumpyBuild | None:
    """Return how a binary uses NumPy's C API, or None if it does not."""
    if not any(symbol.name.startswith("PyImport_") for symbol in binary.imports):
        return None
    ranges = strings.text_ranges(binary, image)
    if not search.present(image, [b"numpy."], ranges):
        return None
    held = search.present(image, _SIGNS, ranges)
    if {_IMPORT_ARRAY, _VERSION_CHECK} <= held and _IMPORT_ARRAY_2 not in held:
        return NumpyBuild(supports_numpy_2=False, is_refused=True)
    if _NUMPY_2 in held:
        return NumpyBuild(supports_numpy_2=True)
    # A module's name alone is only a mention, as in code that reads pickles.
    if {_TABLE, _IMPORT_ARRAY} <= held or held.issuperset(_CYTHON):
        return NumpyBuild(supports_numpy_2=False, is_refused=True)
    return NumpyBuild(supports_numpy_2=False) if {_TABLE, _MULTIARRAY} <= held else None
