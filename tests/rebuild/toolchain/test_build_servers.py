"""Builds that share a real Redis, and that compile on a real distccd."""

import os
import re
import shutil
from dataclasses import replace

import pytest

from tests import servers
from tests.rebuild.conftest import SHARED, contents, probe_wheel
from tvmbuild.errors import UsageError
from tvmbuild.rebuild.toolchain import build_servers

BUILD = ("build", "--stack", "sealed")
needs_distcc = pytest.mark.skipif(not shutil.which("distccd"), reason="distcc is not installed")


@pytest.fixture
def redis(tmp_path):
    with servers.redis(tmp_path) as url:
        yield url


@pytest.fixture
def worker(project, tmp_path):
    """Set up as docs/how-to/share-builds.md says. Yields its address and its log."""
    port, log, allowed = servers.free_port(), tmp_path / "distccd.log", tmp_path / "compilers"
    allowed.write_text(project.run("toolchain").stdout)
    # distccd will not stay root, and as anyone else it could not read root's cache.
    user = ["unshare", "--map-user=1000", "--map-group=1000"] if os.getuid() == 0 else []
    network = ["--listen", "127.0.0.1", "--allow", "127.0.0.1", "--port", port]
    command = [*user, "distccd", "--daemon", "--no-detach", *network, "--log-file", log]
    with servers.serving(command, port, env={**os.environ, "DISTCC_CMDLIST": str(allowed)}):
        yield f"127.0.0.1:{port}", log


def test_a_second_builder_compiles_next_to_nothing(sealed, project, new_cache, redis, tmp_path):
    first = replace(project, cache=new_cache())
    first.run(*BUILD, "-w", tmp_path / "first", "--remote-cache", redis)
    second = replace(project, cache=new_cache(set(SHARED) - {"ccache"}))
    second.run(*BUILD, "-w", tmp_path / "second", env={"TVMBUILD_REMOTE_CACHE": redis})

    logs = "".join(log.read_text() for log in second.cache.glob("work/*/*/*/logs/ccache.log"))
    hits, misses = logs.count("_cache_hit\n"), logs.count("\ncache_miss\n")
    print(f"{hits} hits, {misses} misses")
    assert hits > 0.95 * (hits + misses)
    assert contents(tmp_path / "second") == contents(sealed)


@needs_distcc
def test_compiles_reach_the_worker(sealed, project, worker, tmp_path):
    address, log = worker
    project.run(*BUILD, "-w", tmp_path / "out", "--distcc", address, "--no-compiler-cache")

    assert re.search(r"COMPILE_OK .*clang\+\+ .*unity", log.read_text()), log.read_text()
    assert project.run("build", "--from", probe_wheel(tmp_path / "out")).stdout.startswith("ident")


@pytest.mark.parametrize(
    ("option", "scheme", "what"),
    [
        ("--remote-cache", "redis://user:secret@", "the shared cache"),
        pytest.param("--distcc", "", "the distcc worker", marks=needs_distcc),
    ],
)
def test_a_server_that_is_down_is_a_warning(sealed, project, tmp_path, option, scheme, what):
    address = f"127.0.0.1:{servers.free_port()}"
    done = project.run(*BUILD, "-w", tmp_path, option, scheme + address)

    assert f"warning: {what} at {address} does not answer" in done.stderr
    assert "secret" not in done.stderr
    assert contents(tmp_path) == contents(sealed)


@pytest.mark.parametrize(
    ("remote_cache", "workers", "message"),
    [
        ("127.0.0.1:6379", None, "must be redis://HOST"),
        ("redis://127.0.0.1:port", None, "must be redis://HOST"),
        ("file:relative", None, "must be redis://HOST"),
        (None, "127.0.0.1:70000", "is not a distcc worker"),
        (None, "127.0.0.1/0", "is not a distcc worker"),
    ],
)
def test_a_bad_setting_is_refused(remote_cache, workers, message):
    with pytest.raises(UsageError, match=message):
        build_servers.connect(remote_cache, workers, None)
