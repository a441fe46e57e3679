"""A program that runs pip's caller of build hooks, with a back end that only reads files.

PEP 517 has the caller import the back end that a project names, and call it in the project's
folder. Whichever it names, it gets this one. Nor can it import from the project in another way,
since neither the import path nor the list of finders can be changed, or start a program.
"""

import importlib
import runpy
import sys
from pathlib import Path
from typing import Any, Self

from tvmbuild.dists.source import metadata


class _Backend:
    def __getattr__(self, name: str) -> Self:
        """Stand for any object inside the module, as in `setuptools.build_meta:__legacy__`."""
        return self

    def get_requires_for_build_wheel(self, *_: object, **__: object) -> list[str]:
        return []

    def prepare_metadata_for_build_wheel(self, metadata_directory: str, *_: Any, **__: Any) -> str:
        stated = metadata.read(Path())
        lines = ["Metadata-Version: 2.1", f"Name: {stated.name}", f"Version: {stated.version}"]
        lines += [f"Requires-Python: {stated.requires_python}"] if stated.requires_python else []
        lines += [f"Provides-Extra: {extra}" for extra in stated.extras]
        lines += [f"Requires-Dist: {line}" for line in stated.requires]
        name = f"{stated.name.replace('-', '_')}-{stated.version}.dist-info"
        Path(metadata_directory, name).mkdir()
        Path(metadata_directory, name, "METADATA").write_text("\n".join(lines) + "\n", "utf-8")
        return name

    get_requires_for_build_editable = get_requires_for_build_wheel
    prepare_metadata_for_build_editable = prepare_metadata_for_build_wheel


class _FixedList(list[Any]):
    def _ignore(self, *_: Any) -> Any:
        pass

    append = extend = insert = __setitem__ = _ignore


def _refuse_programs(event: str, _arguments: object) -> None:
    if event in ("subprocess.Popen", "os.exec", "os.fork", "os.posix_spawn", "os.system"):
        raise PermissionError("an audit starts no program for a build")


if __name__ == "__main__":
    sys.addaudithook(_refuse_programs)
    sys.path, sys.meta_path = _FixedList(sys.path), _FixedList(sys.meta_path)
    importlib.import_module = lambda *_: _Backend()  # type: ignore[assignment]
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
