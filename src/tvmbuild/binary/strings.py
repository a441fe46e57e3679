"""Where a binary keeps its strings, so that a search passes over its machine code and GPU code."""

from tvmbuild.binary import search, sections
from tvmbuild.binary.facts import Binary, Image
from tvmbuild.binary.search import Range

_LITERALS = (".rodata", ".lrodata")


def holds(binary: Binary, image: Image, text: bytes) -> bool:
    """Return whether the bytes occur in a binary's constants, variables or dynamic symbols."""
    return bool(search.present(image, [text], text_ranges(binary, image)))


def text_ranges(binary: Binary, image: Image) -> list[Range]:
    """Return the parts of a file that hold constants, variables and the names of symbols."""
    return _sections(binary, image, (*_LITERALS, ".data", ".dynstr"))


def data_ranges(binary: Binary, image: Image) -> list[Range]:
    """Return the parts of a file that hold constants and variables."""
    return _sections(binary, image, (*_LITERALS, ".data"))


def literal_ranges(binary: Binary, image: Image) -> list[Range]:
    """Return the parts of a file that can hold a string literal."""
    return _sections(binary, image, _LITERALS)


def _sections(binary: Binary, image: Image, prefixes: tuple[str, ...]) -> list[Range]:
    """Return the sections with these names or, with no section table, the likely segments."""
    if table := sections.read(binary, image):
        named = (section.contents for section in table if section.name.startswith(prefixes))
        return [(part.start, part.start + part.size) for part in named]
    # Linkers either keep code and strings apart, or put both in the first segment.
    parts = (s for index, s in enumerate(binary.segments) if index == 0 or not s.executable)
    return [(segment.offset, segment.offset + segment.size) for segment in parts]
