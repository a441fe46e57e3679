"""Where the user's pip and uv look for packages, and how they reach the network.

An installer reads its own settings. This copy is for the other one, and for tvmbuild's downloads.
"""

import ast
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tvmbuild import documents, redaction, storage
from tvmbuild.dists.index.urls import as_url, with_credentials, without_credentials
from tvmbuild.errors import ConfigError

LOCATIONS = ("index-url", "extra-index-url", "find-links")
_OFF = ("", "0", "false", "no", "off")
_UV_VARIABLES = {
    "UV_INDEX": "index", "UV_DEFAULT_INDEX": "index", "UV_INDEX_URL": "index",
    "UV_EXTRA_INDEX_URL": "index", "UV_FIND_LINKS": "find-links", "UV_OFFLINE": "offline",
    "UV_INSECURE_HOST": "allow-insecure-host", "UV_KEYRING_PROVIDER": "keyring-provider",
    "UV_TORCH_BACKEND": "torch-backend", "UV_HTTP_TIMEOUT": "timeout", "UV_NO_CACHE": "no-cache",
    "UV_NO_BINARY": "no-binary", "UV_NO_BINARY_PACKAGE": "no-binary-package",
    "SSL_CERT_DIR": "cert", "SSL_CERT_FILE": "cert", "SSL_CLIENT_CERT": "client-cert",
}  # fmt: skip


@dataclass(repr=False)
class IndexSettings:
    """The values of each option, by its name in pip or uv. They may hold passwords."""

    options: dict[str, list[str]] = field(default_factory=dict)

    def __getitem__(self, name: str) -> list[str]:
        return self.options.get(name, [])

    def last(self, name: str) -> str | None:
        return self[name][-1] if self[name] else None

    def is_on(self, name: str) -> bool:
        return (self.last(name) or "").lower() not in _OFF

    def add(self, name: str, *values: str) -> None:
        redaction.remember_addresses(" ".join(values))
        self.options[name] = [*self[name], *values]

    @property
    def addresses(self) -> list[str]:
        return [url for name in (*LOCATIONS, "index") for url in self[name]]

    def with_login(self, url: str) -> str:
        """Return an index's address as it is configured, with any credentials."""
        known = {without_credentials(address).rstrip("/"): address for address in self.addresses}
        return known.get(without_credentials(url).rstrip("/"), url)


def of_pip(config_list: str) -> IndexSettings:
    """Return what the output of `pip config list` sets for `pip install`."""
    sections: dict[str, dict[str, str]] = {"global": {}, "download": {}, "install": {}, ":env:": {}}
    for section, name, value in re.findall(r"(?m)^([^.\s]+)\.([\w-]+)=(['\"].*)$", config_list):
        sections.get(section, {})[name.removeprefix("default-")] = ast.literal_eval(value)
    if sections["install"].keys() & LOCATIONS:
        del sections["download"]
    values = {name: value for part in sections.values() for name, value in part.items() if value}
    settings = IndexSettings()
    settings.add("cert", *filter(None, map(os.getenv, ("CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"))))
    for name, value in values.items():
        if name in (*LOCATIONS, "constraint"):
            places = (p if "://" in p else str(storage.expanded(p)) for p in value.split())
            settings.add(name, *map(as_url, places))
        else:
            settings.add(name, *(value.split() if name == "trusted-host" else [value]))
    return settings


def of_uv(folder: Path, script: Mapping[str, Any] = {}) -> IndexSettings:
    """Return what uv's files and variables set in a folder, with a script's `[tool.uv]` table.

    `project-key` and `user-key` list the keys in the project's files and in the others.
    `source:NAME` names a package's own index, and `index:NAME` is the address of an index.
    `link` lists the addresses of the other sources.
    """
    settings = IndexSettings()
    home = os.getenv("XDG_CONFIG_HOME") or os.getenv("APPDATA") or storage.expanded("~/.config")
    projects = [
        p / name for p in (folder, *folder.parents) for name in ("uv.toml", "pyproject.toml")
    ]
    is_alone = os.environ.get("UV_CONFIG_FILE") or os.environ.get("UV_NO_CONFIG")
    found = [] if is_alone else [Path(home, "uv/uv.toml"), *reversed(projects)]
    for path in filter(os.path.isfile, [*filter(None, [system_file()]), *found]):
        table = documents.read_toml(path)
        try:
            if path.name == "pyproject.toml":
                table = table.get("tool", {}).get("uv", {})
            for part in (table, table.get("pip", {})):
                settings.add("project-key" if path in projects else "user-key", *part)
                _add_uv_table(settings, part, path.parent)
        except (AttributeError, LookupError, TypeError):
            raise ConfigError(f"the settings for uv in {path} are not in uv's format") from None
    with suppress(AttributeError, LookupError, TypeError):  # uv says what is wrong with it.
        settings.add("project-key", *script)
        _add_uv_table(settings, script, folder)
    for variable, key in _UV_VARIABLES.items():
        if value := os.environ.get(variable):
            values = [value] if "cert" in key else value.replace(",", " ").split()
            _add_uv_table(settings, {key: values}, folder)
    return settings


def system_file() -> Path | None:
    """Return uv's file for the whole system, or the one file that it is told to read."""
    if named := os.environ.get("UV_CONFIG_FILE"):
        return Path(named)
    folders = [
        *os.getenv("XDG_CONFIG_DIRS", "/etc/xdg").split(":"),
        os.getenv("PROGRAMDATA", "/etc"),
    ]
    paths = filter(os.path.isfile, (Path(folder, "uv/uv.toml") for folder in folders))
    return None if os.environ.get("UV_NO_CONFIG") else next(paths, None)


def _add_uv_table(settings: IndexSettings, table: Mapping[str, Any], folder: Path) -> None:
    for key, value in table.items():
        values = value if isinstance(value, list) else [value]
        if key in (*LOCATIONS, "index"):
            for index in values:
                name, url = _named_index(index, folder)
                settings.add("find-links" if key == "find-links" else "index", url)
                settings.add(f"index:{name}", url)
        elif key == "sources":
            for package, source in value.items():
                tied = source if isinstance(source, list) else [source]
                name = re.sub(r"[-_.]+", "-", package).lower()
                settings.add(f"source:{name}", *(s["index"] for s in tied if "index" in s))
                settings.add("link", *(s[k] for s in tied for k in ("url", "git") if k in s))
        else:
            settings.add("trusted-host" if key == "allow-insecure-host" else key, *map(str, values))


def _named_index(index: str | dict[str, str], folder: Path) -> tuple[str, str]:
    """Return an index's name and its URL, with the credentials that uv's variables hold for it."""
    if isinstance(index, str):
        name, url = index.split("=", 1) if re.match(r"[\w.-]+=", index) else ("", index)
    else:
        name, url = index.get("name", ""), index["url"]
    prefix = "UV_INDEX_" + re.sub(r"\W", "_", name).upper()
    user, password = (os.environ.get(f"{prefix}_{key}", "") for key in ("USERNAME", "PASSWORD"))
    return name, with_credentials(url, user, password) if user or password else as_url(url, folder)
