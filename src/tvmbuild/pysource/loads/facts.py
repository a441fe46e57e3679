"""What the search for loads is given, and what it returns."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal

from tvmbuild.pysource.index import SourceIndex
from tvmbuild.pysource.loaders import System

Scope = Literal["global", "local", "unknown"]
When = Literal["startup", "import", "later"]


@dataclass(frozen=True)
class Load:
    """One call of dlopen that Python code makes, or an import under `sys.setdlopenflags`."""

    source: str
    line: int
    """With `source`, the place where the mode is chosen."""
    scope: Scope
    libraries: tuple[str, ...] = ()
    """The distribution's own binaries that it opens, as `Tree.libraries` names them."""
    names: tuple[str, ...] = ()
    """File names or fnmatch patterns of other libraries that it opens. `("*",)` stands for every
    extension that anyone imports afterwards, because the import flags were never restored."""
    certain: bool = True
    """False where the path stayed unresolved. `libraries` then has every binary that it admits."""
    lazy: bool = False
    deepbind: bool = False
    resolves_links: bool = False
    """The path went through `realpath` or `Path.resolve`."""
    by_name: bool = False
    """The library is opened by a bare name, so the loader searches for it."""
    when: When = "import"
    """From a .pth file, while `module` is imported, or only if somebody calls a function."""
    unknown: str = ""
    """A clause that says what could not be worked out."""
    module: str = ""
    """The module to import for the load to happen: a top-level one if importing that is enough.
    For a later load, it is the module of the function to call."""
    after: tuple[str, ...] = ()
    """The top-level modules of other distributions that are sure to have been imported by then."""
    imports: tuple[str, ...] = ()
    """The top-level modules of other distributions that it imports under changed flags."""

    @property
    def is_ambiguous(self) -> bool:
        """Whether the call opens only one library, but several fit what is known of its path."""
        is_pattern = any("*" in name for name in self.names if name != "*")
        return is_pattern or (not self.certain and bool(self.libraries[1:]))

    def __str__(self) -> str:
        return f"{self.source}:{self.line}"


@dataclass(frozen=True)
class Tree:
    """The members of one distribution."""

    sources: Mapping[str, bytes]
    """The .py and .pth members. Each is read at most once."""
    files: Collection[str]
    libraries: Collection[str]
    extensions: Collection[str]
    """The libraries that Python can import."""
    system: System
    index: SourceIndex | None = None
    """The index of `sources`, if it is at hand."""
