"""What the search for loads is given, and what it returns."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from tvmbuild.pysource.index import SourceIndex
from tvmbuild.pysource.loaders import System

Scope = Literal["global", "local", "unknown"]
When = Literal["startup", "import", "later"]
ONE_OF_SEVERAL = "the path is one of several"


class Site(NamedTuple):
    member: str
    line: int

    def __str__(self) -> str:
        return f"{self.member}:{self.line}"


def depends_on_condition(site: Site) -> str:
    """Return the clause that says that a step hangs on the undecided condition at a place."""
    return f"it depends on a condition that could not be worked out ({site})"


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
    may_be_none: bool = False
    """The path may be None, as from a `find_library` that is not checked. That opens nothing."""
    when: When = "import"
    """From a .pth file, while `module` is imported, or only if somebody calls a function."""
    unknown: str = ""
    """A clause that says what could not be worked out."""
    module: str = ""
    """The module whose import may lead to the load: a top-level one if importing that is enough.
    For a later load, it is the module of the function to call."""
    during: str = ""
    """The member whose top-level statement, or whose function, was running."""
    function: str = ""
    """For a later load, the public name in `module` that makes it when called with no arguments."""
    condition: str = ""
    """Why that statement or function may not make the load, as a clause with its place."""
    is_caught: bool = False
    """That statement or function goes on if the library fails to load."""
    after: tuple[str, ...] = ()
    """The top-level modules of other distributions that are sure to have been imported by then."""
    imports: tuple[str, ...] = ()
    """The top-level modules of other distributions that it imports under changed flags."""
    paths: tuple[str, ...] = ()
    """Where other distributions' libraries are sought: fnmatch patterns below site-packages."""
    path_from: str = ""
    """The top-level module of another distribution that gave a path of which nothing is known."""

    @property
    def is_only_a_choice(self) -> bool:
        """Whether the call is sure to be made, and `condition` is only about its library."""
        return self.condition.startswith(ONE_OF_SEVERAL)

    @property
    def is_ambiguous(self) -> bool:
        """Whether the call opens only one library, but several fit what is known of its path."""
        is_pattern = any("*" in name for name in self.names if name != "*")
        return is_pattern or (not self.certain and bool(self.libraries[1:]))

    def __str__(self) -> str:
        return f"{self.source}:{self.line}"


@dataclass(frozen=True)
class Route:
    """How the import of a public module leads to another module of its distribution."""

    module: str
    unknown: str = ""
    """A clause that names the first step which is not established, with its place."""
    is_later: bool = False
    """One step is in a function that no import calls."""
    is_caught: bool = False
    """The public module goes on if the other one fails."""

    @property
    def rank(self) -> tuple[bool, bool, bool]:
        """The sort key that puts the surest route first."""
        return bool(self.unknown), self.is_caught, self.is_later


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
    arch: str = ""
    """The architecture of the libraries, if they are all of one."""
    read_data: Callable[[str], bytes] = lambda _: b""
    """Returns the contents of a small member, or nothing for a large or an absent one."""
