"""Make a test command use the installed wheel, and leave a mark when it does.

A `.pth` file starts this in each Python process of the environment.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

MARK = "tvmbuild-wheel-was-used"
_EVENTS_WITH_PATHS = ("open", "import", "ctypes.dlopen", "subprocess.Popen", "os.exec")


class Guard:
    def __init__(self, packages: Sequence[str], folders: Sequence[str]) -> None:
        """`packages` are the wheel's outermost ones, and `folders` its top-level entries."""
        self._site, self._packages, self._is_marked = Path(__file__).parent, packages, False
        self._prefixes = tuple(str(self._site / folder) for folder in folders)

    def start(self) -> None:
        sys.meta_path.insert(0, self)
        sys.addaudithook(self._on_event)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        """Find the wheel's package in site-packages, even if a checkout comes first on the path."""
        if name not in self._packages:
            return None
        self._mark()
        return PathFinder.find_spec(name, [str(self._site.joinpath(*name.split(".")[:-1]))])

    def _on_event(self, event: str, arguments: tuple[object, ...]) -> None:
        if self._is_marked or event not in _EVENTS_WITH_PATHS:
            return
        paths = [str(path) for path in arguments[:2] if isinstance(path, (str, Path))]
        if any(path.startswith(self._prefixes) and ".dist-info" not in path for path in paths):
            self._mark()

    def _mark(self) -> None:
        self._is_marked = True
        (self._site / MARK).touch()
