"""Share the work with other machines: ccache's remote storage, and distcc."""

import re
import shutil
import socket
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from tvmbuild import redaction
from tvmbuild.errors import UsageError
from tvmbuild.rebuild.progress import Progress
from tvmbuild.rebuild.recipes.plans import Job, Plan

_PORTS = {"redis": 6379, "http": 80}
_WORKER = re.compile(r"(?P<host>[\w.-]+)(?::(?P<port>\d{1,5}))?(?:/(?P<slots>[1-9]\d*))?")
_DISTCC_PORT, _DISTCC_SLOTS = 3632, 4
_CONNECT_SECONDS = 3


@dataclass(frozen=True)
class Worker:
    host: str
    port: int
    slots: int


@dataclass(frozen=True)
class BuildServers:
    remote_cache: str | None = None
    workers: tuple[Worker, ...] = ()

    @property
    def slots(self) -> int:
        return sum(worker.slots for worker in self.workers)

    def environment(self, state: Path, local_jobs: int) -> dict[str, str]:
        settings: dict[str, str] = {}
        if self.remote_cache:
            # Without resharing, what was compiled before the cache was shared would stay here.
            settings |= {"CCACHE_REMOTE_STORAGE": self.remote_cache, "CCACHE_RESHARE": "1"}
        if self.workers:
            hosts = [f"{worker.host}:{worker.port}/{worker.slots}" for worker in self.workers]
            # If the workers go away, no more compilers may start here than would have anyway.
            limits = [f"--localslots={local_jobs}", f"--localslots_cpp={local_jobs}"]
            settings |= {
                "CCACHE_PREFIX": _distcc(),
                "DISTCC_HOSTS": " ".join([*limits, *hosts, f"localhost/{local_jobs}"]),
                "DISTCC_DIR": str(state),
                # Debian's distcc would swap clang's name for its guess at a cross compiler's.
                "DISTCC_NO_REWRITE_CROSS": "1",
            }
        return settings


def connect(remote_cache: str | None, workers: str | None, progress: Progress) -> BuildServers:
    """Return the servers that the user named, without those that do not answer."""
    _remember_credentials(remote_cache or "")
    listed = re.findall(r"[^\s,]+", workers or "")
    wanted = BuildServers(remote_cache or None, tuple(map(_worker, listed)))
    if wanted.workers:
        _distcc()
    if remote_cache and (address := _address(remote_cache)) and (why := _unreachable(*address)):
        progress.warn(f"the shared cache at {why}; building without it")
        wanted = replace(wanted, remote_cache=None)
    answering = []
    for worker in wanted.workers:
        if why := _unreachable(worker.host, worker.port):
            progress.warn(f"the distcc worker at {why}; building without it")
        else:
            answering.append(worker)
    return replace(wanted, workers=tuple(answering))


def without_precompiled_headers(plan: Plan) -> Plan:
    """Return the plan without precompiled headers, which a distcc worker cannot use."""

    def plain(job: Job) -> Job:
        build = msgspec.structs.replace(job.recipe.build, precompiled={})
        if job.recipe.shared_files:  # They may hold a CMake project of their own.
            told = build.environment | {"TVMBUILD_NO_PRECOMPILED_HEADERS": "1"}
            build = msgspec.structs.replace(build, environment=told)
        return msgspec.structs.replace(job, recipe=msgspec.structs.replace(job.recipe, build=build))

    return replace(plan, jobs=tuple(map(plain, plan.jobs)))


def _remember_credentials(remote_cache: str) -> None:
    """ccache takes them in the address, and in attributes such as `|bearer-token=TOKEN`."""
    redaction.remember_addresses(remote_cache.replace("|", " "))
    for secret in re.findall(r"(?:bearer-token|header=[\w-]+)=([^|\s]+)", remote_cache):
        redaction.remember(secret)


def _distcc() -> str:
    if found := shutil.which("distcc"):
        return found
    raise UsageError("compiling on other machines needs distcc on PATH", "apt install distcc")


def _worker(text: str) -> Worker:
    found = _WORKER.fullmatch(text)
    if not found or int(found["port"] or 0) > 65535:
        raise UsageError(f"{text!r} is not a distcc worker: HOST, HOST:PORT or HOST:PORT/SLOTS")
    # To distcc, that name means compiling without a daemon.
    host = "127.0.0.1" if found["host"] == "localhost" else found["host"]
    return Worker(host, int(found["port"] or _DISTCC_PORT), int(found["slots"] or _DISTCC_SLOTS))


def _address(remote_cache: str) -> tuple[str, int] | None:
    """Return host and port, or None for a folder. Errors omit the URL: it may hold a password."""
    try:
        url = urlsplit(re.split(r"[|\s]", remote_cache.strip())[0])
        if url.scheme == "file" and url.path.startswith("/"):
            return None
        if url.scheme in _PORTS and url.hostname:
            return url.hostname, url.port or _PORTS[url.scheme]
    except ValueError:
        pass
    raise UsageError("the shared cache must be redis://HOST, http://HOST or file:/FOLDER")


def _unreachable(host: str, port: int) -> str | None:
    try:
        socket.create_connection((host, port), _CONNECT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        return f"{host}:{port} does not answer ({getattr(error, 'strerror', None) or error})"
    return None
