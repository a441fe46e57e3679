"""Tell uv the metadata of the sdists that it would otherwise have to build to resolve.

uv has unpacked such an sdist when it stops, so it is run again with an empty cache, in which the
sdist can be found and read. The setting `dependency-metadata` carries the answer back.
"""

import os
from collections.abc import Callable
from typing import Any, TypeVar

from tvmbuild import documents
from tvmbuild.dists.index.installer import Installer, NeedsBuildError
from tvmbuild.dists.index.settings import system_file
from tvmbuild.dists.source import stand_ins
from tvmbuild.errors import FetchError

_T = TypeVar("_T")


class SdistMetadata:
    def __init__(self, installer: Installer, *, reads_project: bool) -> None:
        self._installer, self._reads_project = installer, reads_project
        self._cache, self._config = installer.scratch / "cache", installer.scratch / "uv/uv.toml"
        self._entries: list[dict[str, Any]] = []

    def resolve(self, run_uv: Callable[[dict[str, str]], _T]) -> _T:
        """Return what `run_uv` gives once uv needs no build. It is passed variables for uv."""
        while True:
            try:
                return run_uv(self._variables() if self._config.exists() else {})
            except NeedsBuildError as error:
                known = len(self._entries)
                for entry in stand_ins.dependency_metadata(self._cache):
                    self._entries += [] if entry in self._entries else [entry]
                if self._config.exists() and len(self._entries) == known:
                    raise FetchError(
                        f"{error}\nonly a build would tell what it needs, and an audit runs none",
                        "install it, and run: tvmbuild audit --env .venv",
                    ) from None
                self._write_config()

    def _write_config(self) -> None:
        import tomlkit

        replaced = system_file() if self._installer.is_uv else None
        config = documents.read_toml(replaced) if replaced else {}
        config["dependency-metadata"] = [*config.get("dependency-metadata", ()), *self._entries]
        self._config.parent.mkdir(exist_ok=True)
        self._config.write_text(tomlkit.dumps(config), "utf-8")

    def _variables(self) -> dict[str, str]:
        """Have uv read the file as the whole system's, which adds to the others, or else alone."""
        variables = {"UV_CACHE_DIR": str(self._cache), "UV_NO_CACHE": "0"}
        is_told = "UV_NO_CONFIG" in os.environ or "UV_CONFIG_FILE" in os.environ
        if is_told or not (self._installer.is_uv or self._reads_project):
            return variables | {"UV_CONFIG_FILE": str(self._config), "UV_NO_CONFIG": "0"}
        return variables | {"XDG_CONFIG_DIRS": str(self._installer.scratch)}
