"""What there is to import and to load in a wheel."""

from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Self

from tvmbuild.dists.distribution import Distribution, installed_path


@dataclass(frozen=True)
class Importables:
    modules: tuple[str, ...] = ()
    """The dotted name of every package, module and extension module, packages first."""
    packages: tuple[str, ...] = ()
    """The outermost regular packages, and the modules that are in none; or else every module."""
    extensions: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()
    """The installed paths of the shared libraries that are not extension modules."""
    top_level: tuple[str, ...] = ()
    """The files and folders that the wheel puts directly in site-packages."""
    scripts: tuple[str, ...] = ()
    """The names of the programs that it holds as files, and not as entry points."""

    @classmethod
    def of(cls, wheel: Distribution) -> Self:
        extensions, libraries = [], []
        for native in wheel.loadable():
            path = PurePosixPath(installed_path(native.member))
            name = module_name(path).rpartition(".")[2]
            entry_points = (f"PyInit_{name}", f"PyModExport_{name}")
            if any(symbol.name in entry_points for symbol in native.binary.exports):
                extensions.append(path)
            elif native.binary.kind == "library":
                libraries.append(str(path))
        paths = [PurePosixPath(installed_path(member)) for member in wheel.members]
        code = [*(path for path in paths if path.suffix == ".py"), *extensions]
        regular = {path.parent for path in code if path.name == "__init__.py"}
        # A script beside a namespace's packages is as likely to be an example as a module.
        loose = [path for path in code if len(path.parts) == 1 or path.suffix != ".py"]
        outermost = [path for path in (*regular, *loose) if regular.isdisjoint(path.parents)]
        return cls(
            modules=_dotted(code),
            packages=_dotted(outermost or code),
            extensions=_dotted(extensions),
            libraries=tuple(libraries),
            top_level=tuple(sorted({path.parts[0] for path in paths if path.parts})),
            scripts=tuple(PurePosixPath(m).name for m in wheel.members if ".data/scripts/" in m),
        )


def module_name(path: PurePosixPath) -> str:
    """Return the name by which the file or folder at this path in site-packages is imported."""
    return ".".join([*path.parent.parts, path.name.partition(".")[0]]).removesuffix(".__init__")


def _dotted(paths: list[PurePosixPath]) -> tuple[str, ...]:
    names = {module_name(path) for path in paths if "." not in "".join(path.parent.parts)}
    return tuple(sorted(name for name in names if all(map(str.isidentifier, name.split(".")))))
