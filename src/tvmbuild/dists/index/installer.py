"""Run the user's installer, pip or uv, so that it can answer questions and can build nothing.

uv runs a build back end with the interpreter that `sys.executable` names. It is given a Python that
answers its query with a file that does not exist, so no setting can make it start a build. pip runs
under `pip_guard`.
"""

import os
import re
import subprocess
import sys
import tempfile
import venv
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from tvmbuild import redaction, storage
from tvmbuild.dists.index import settings
from tvmbuild.dists.index.settings import LOCATIONS, IndexSettings
from tvmbuild.dists.index.urls import local_file, without_credentials
from tvmbuild.errors import ConfigError, FetchError

NO_INTERPRETER = "an-audit-builds-nothing"
_NAMES_INDEX = (*LOCATIONS, "index", "no-index", "torch-backend")
_UV_CHOICES = ("UV_OVERRIDE", "UV_CONSTRAINT", "UV_EXCLUDE", "UV_PRERELEASE", "UV_RESOLUTION")
_UV_LIMITS = ("UV_NO_BINARY", "UV_NO_BUILD", "UV_ONLY_BINARY", "UV_TORCH_")
_UV_PLACES = ("UV_PYTHON", "UV_PROJECT", "UV_WORKING", "UV_MANAGED", "UV_FROZEN", "UV_LOCKED")
_UV_INDEXES = ("UV_INDEX", "UV_DEFAULT_INDEX", "UV_EXTRA_INDEX", "UV_FIND_LINKS", "UV_CONFIG_FILE")
_DIRECT_ADDRESS = re.compile(r"""(?:@ *|\b(?:url|git) *= *["'])([\w+]+://[^\s"']+)""")
_UV_NETWORK = (
    *(*_UV_INDEXES, "UV_NO_CONFIG", "UV_OFFLINE", "UV_HTTP_", "UV_KEYRING_", "UV_TORCH_"),
    *("UV_INSECURE_HOST", "UV_NATIVE_TLS", "UV_SYSTEM_CERTS", "UV_TLS_", "UV_CREDENTIALS_DIR"),
)
# uv only warns of settings that it cannot read, and goes on with the public index in their place.
_UNREAD_SETTINGS = "during settings discovery"


class UnresolvableError(FetchError):
    """The installer found no set of releases that satisfies the requirements."""


class NeedsBuildError(FetchError):
    """uv stopped at a package whose metadata it would have to build."""


class Installer:
    """Use it in a `with` block. Neither tool is started until it is needed."""

    def __init__(
        self,
        folder: Path = Path(),
        given: Iterable[tuple[str, str]] = (),
        *,
        script: Mapping[str, Any] = {},
        is_own: bool = False,
    ) -> None:
        """uv's configuration is found from `folder`. `given` holds a requirements file's options.

        `script` is the `[tool.uv]` table of a PEP 723 script.
        `is_own` is for tvmbuild's locks and environments, which ignore variables like UV_OVERRIDE.
        """
        self.folder, self._given, self._is_own = folder.absolute(), [*given], is_own
        self._script = script
        self._scratch = tempfile.TemporaryDirectory(prefix="tvmbuild-")
        self.scratch = Path(self._scratch.name).resolve()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._scratch.cleanup()

    @cached_property
    def is_uv(self) -> bool:
        if chosen := os.environ.get("TVMBUILD_INSTALLER", "").lower():
            if chosen not in ("pip", "uv"):
                raise ConfigError(f"TVMBUILD_INSTALLER is {chosen!r}, and must be pip or uv")
            return chosen == "uv"
        if any(self.uv_settings[name] for name in _NAMES_INDEX):
            return True
        uses_uv = self.uv_settings["project-key"] or self.uv_settings["user-key"]
        if not (uses_uv or any(name.startswith(_UV_CHOICES) for name in os.environ)):
            return False
        return not any(self._pip_settings[name] for name in (*_NAMES_INDEX, "proxy", "cert"))

    @cached_property
    def uv_settings(self) -> IndexSettings:
        return settings.of_uv(self.folder, self._script)

    @cached_property
    def _pip_settings(self) -> IndexSettings:
        return settings.of_pip(self._guarded_pip("read pip's settings", ["config", "list"], ""))

    @cached_property
    def settings(self) -> IndexSettings:
        """The settings of the user's installer, with those of the requirements file."""
        merged = IndexSettings(
            dict((self.uv_settings if self.is_uv else self._pip_settings).options)
        )
        for name, value in self._given:
            if name == "index-url" and not self.is_uv:  # pip then forgets the extra indexes too.
                merged.options["extra-index-url"] = []
            merged.add(name, value)
        merged.options["offline"] = self.uv_settings["offline"]
        return merged

    @cached_property
    def may_cache(self) -> bool:
        """Whether what uv and pip fetch may stay in the caches from which the user installs.

        Not if an address holds a token, or if the project could put other files under an index's
        name, as with a proxy of its own.
        """
        addresses = [*map(without_credentials, self.settings.addresses), *self.settings["link"]]
        if (project := self.folder / "pyproject.toml").is_file():
            addresses += _DIRECT_ADDRESS.findall(project.read_text("utf-8", "replace"))
        addresses += self.uv_settings["link"]
        # uv fills in `${NAME}` in these too. This also remembers their secrets.
        addresses = [*map(redaction.expand_variables, addresses)]
        keys = [*self.uv_settings["project-key"], *(name for name, _ in self._given)]
        return not (
            self.uv_settings.is_on("no-cache")
            or self.settings["requirement"]  # A file that is included by its URL may do either.
            or any(redaction.redacted(url) != url for url in addresses)
            or any(re.search("cache-dir|proxy|-host|cert|tls", key) for key in keys)
        )

    def pip(self, action: str, *arguments: str | Path, text: str) -> str:
        """Return pip's output. `text` is a requirements file, which may hold passwords."""
        source = "/dev/stdin"
        if sys.platform == "win32":
            Path(source := str(self.scratch / "requirements.txt")).write_text(text, "utf-8")
        options = ["-r", source, "--no-input", *([] if self.may_cache else ["--no-cache-dir"])]
        return self._guarded_pip(action, [*arguments, *options], text)

    def uv(
        self,
        action: str,
        *arguments: str | Path,
        text: str = "",
        python: Path | None = None,
        folder: Path | None = None,
        variables: Mapping[str, str] = {},
    ) -> str:
        """Return uv's output, given `text` as its input and the installer's network settings.

        It can build only if it is given a real `python`, which an audit never does.
        """
        ignored = (*_UV_PLACES, "VIRTUAL_ENV", "CONDA_PREFIX", *(() if self.is_uv else _UV_INDEXES))
        if arguments[0] == "pip" and not self.is_uv:  # It then answers in pip's place.
            ignored += (*_UV_CHOICES, *_UV_LIMITS)
        env = {k: v for k, v in self.environment.items() if not k.startswith(ignored)}
        # uv would run the interpreter in the project's environment to learn its version.
        env |= {"UV_PROJECT_ENVIRONMENT": str(self.scratch / "none")}
        if self._is_own:
            env = {k: v for k, v in env.items() if k[:3] != "UV_" or k.startswith(_UV_NETWORK)}
        if not self.may_cache:
            env |= {"UV_CACHE_DIR": str(self.scratch / "cache"), "UV_NO_CACHE": "0"}
        elif self._is_own or ("TVMBUILD_CACHE_DIR" in env and "UV_CACHE_DIR" not in env):
            env["UV_CACHE_DIR"] = str(storage.cache_dir() / "uv")
        env |= {**self._network_of_pip(env), **variables}
        options = [f"--allow-insecure-host={host}" for host in self.settings["trusted-host"]]
        options += ["--python", str(python or self.python_for_uv())]
        try:
            return run_uv(action, [*arguments, *options], env, folder or self.folder, text)
        except FetchError as error:
            # uv's own advice, `uv self update`, would change another copy than the one that runs.
            if (needed := self.uv_settings.last("required-version")) and needed in str(error):
                exactly = "==" if needed[0].isdigit() else ""
                remedy = f"install that uv beside tvmbuild: pip install 'uv{exactly}{needed}'"
                raise FetchError(str(error), remedy) from None
            raise

    def uv_pip(
        self,
        action: str,
        *arguments: str | Path,
        text: str = "",
        python: Path | None = None,
        variables: Mapping[str, str] = {},
    ) -> str:
        """Run a command of `uv pip` on the indexes of the user's installer."""
        if not self.is_uv:
            variables = {"UV_NO_CONFIG": "1", **self.indexes_of_pip, **variables}
            arguments = (*arguments, *(["--no-index"] if self.settings.is_on("no-index") else []))
        if arguments[0] == "compile" and self.uv_settings["output-file"]:
            arguments = (*arguments, "--output-file", self.scratch / "pylock.toml")
        return self.uv(action, "pip", *arguments, text=text, python=python, variables=variables)

    @property
    def indexes_of_pip(self) -> dict[str, str]:
        """The variables that have uv search pip's indexes as pip does: all, and the last first."""
        index, extras, links = (self.settings[name] for name in LOCATIONS)
        # pip passes over a folder that does not exist, and uv does not.
        links = [url for url in links if not (path := local_file(url)) or path.exists()]
        variables = {
            "UV_DEFAULT_INDEX": "".join(index[-1:]),
            "UV_INDEX": " ".join(reversed(extras)),
            "UV_FIND_LINKS": ",".join(links),
            "UV_INDEX_STRATEGY": "unsafe-best-match",
        }
        return {name: value for name, value in variables.items() if value}

    def python_for_uv(self, version: str | None = None) -> Path:
        """Return the Python that can answer uv's query and nothing else, posing as any version."""
        folder = self.scratch / f"python{version or ''}"
        if not folder.exists():
            venv.create(folder, symlinks=sys.platform != "win32")
            missing = str(folder / NO_INTERPRETER)
            code = f"import platform, sys; sys.executable = sys._base_executable = {missing!a}"
            if version:
                code += f"; platform.python_version = lambda: {version!r}"
                code += f"; platform.python_version_tuple = lambda: {tuple(version.split('.'))!r}"
            (next(folder.rglob("site-packages")) / "no_builds.pth").write_text(code, "ascii")
        return folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")

    def _network_of_pip(self, env: Mapping[str, str]) -> dict[str, str]:
        pip, variables = IndexSettings() if self.is_uv else self.settings, {}
        if cert := pip.last("cert"):
            variables["SSL_CERT_DIR" if Path(cert).is_dir() else "SSL_CERT_FILE"] = cert
        if client_cert := pip.last("client-cert"):
            variables["SSL_CLIENT_CERT"] = client_cert
        if proxy := pip.last("proxy"):
            variables |= {name: "" for name in env if name.upper() == "NO_PROXY"}
            variables |= dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), proxy)
        if (timeout := (pip.last("timeout") or "").partition(".")[0]).isdigit():
            variables["UV_HTTP_TIMEOUT"] = str(max(int(timeout), 30))  # uv's own limit
        if pip.last("keyring-provider") in ("import", "subprocess"):
            variables["UV_KEYRING_PROVIDER"] = "subprocess"
        return variables | ({"UV_OFFLINE": "1"} if pip.is_on("offline") else {})

    def _guarded_pip(self, action: str, arguments: list[str | Path], text: str) -> str:
        guard = Path(__file__).with_name("pip_guard.py")
        env = self.environment | {"PIP_PYTHON": "", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
        env |= {"PIP_NO_COLOR": "1", "FORCE_COLOR": "", "TTY_COMPATIBLE": "0"}
        # These say where to install, and pip checks them against tvmbuild's own environment.
        env |= {"PIP_USER": "0", "PIP_REQUIRE_VIRTUALENV": "0"}
        done = _run([sys.executable, "-PE", "-Xutf8", guard, *arguments], env, None, text)
        if done.returncode:
            lines = (done.stdout + done.stderr).strip().splitlines()
            # pip warns of this feature, which tvmbuild asked for and the user did not.
            said = "\n".join([line for line in lines if "fast-deps" not in line][-25:])
            raise UnresolvableError(f"cannot {action}:\n{said}")
        return done.stdout

    @cached_property
    def environment(self) -> dict[str, str]:
        """The variables for either tool, with no folder of the project on the search path."""
        search_path = [
            entry
            for entry in map(Path, os.get_exec_path())
            if entry.is_absolute()
            if entry == Path(sys.executable).parent
            or storage.expanded("~").is_relative_to(self.folder)
            or not entry.is_relative_to(self.folder)
        ]
        return os.environ | {
            "PATH": os.pathsep.join(map(str, search_path)),
            "TMPDIR": str(self.scratch),
            "GIT_ALLOW_PROTOCOL": "https:http:ssh:git:file",
        }


def run_uv(
    action: str,
    arguments: list[str | Path],
    env: Mapping[str, str],
    folder: Path | None = None,
    text: str = "",
) -> str:
    """Return uv's output, or its messages if it has no other output."""
    from uv import find_uv_bin

    env = {**env, "UV_PYTHON_DOWNLOADS": "never", "UV_NO_WRAP": "1"}
    done = _run([find_uv_bin(), "--color=never", *arguments], env, folder, text)
    # The interpreter and the overlay are in a folder that means nothing to the user.
    said = re.sub(
        rf"(?m)^Using .*{NO_INTERPRETER}\n|/[\w/.-]*/tvmbuild-\w+/overlay", "", done.stderr
    )
    if not (done.returncode or _UNREAD_SETTINGS in said):
        return done.stdout or said
    message = f"cannot {action}:\n{said.strip()}"
    if NO_INTERPRETER in said:
        raise NeedsBuildError(message)
    raise (UnresolvableError if done.returncode == 1 else FetchError)(message)


def _run(
    command: list[str | Path], env: Mapping[str, str], folder: Path | None, text: str
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, env=env, cwd=folder, input=text, capture_output=True, encoding="utf-8",
        errors="replace",
    )  # fmt: skip
