"""TVM's deploy archive, here, under QEMU and over SSH. A cold cache makes this take hours."""

import getpass
import os
import pwd
import shlex
import subprocess
from pathlib import Path

import pytest

from tests import servers
from tests.rebuild.stacks import built, tvmbuild, variant, verified

pytestmark = pytest.mark.real

DEPLOYMENT = ("rpc-network", "model-in-c", "model-in-c-shared", "model-in-c-naive")
OUTPUTS = {"linux-x86_64": ("tvm",), "thor": ("--target", "thor")}


def on(target, *options, host=None, status=0):
    wheels = built(*OUTPUTS[target]), "--host-wheels", host or built("tvm")
    return verified(*wheels, "--target", target, *options, status=status)


@pytest.fixture(scope="module")
def buggy_client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("client")
    options = variant("release-bug", {"patches = [": 'patches = ["release-bug.patch", '}, folder)
    tvmbuild("build", *options, "-w", folder / "out")
    return folder / "out"


@pytest.fixture
def board(tmp_path, monkeypatch):
    """An sshd on loopback, which knows one key and is known by its own."""
    separates = "sshd" in {user.pw_name for user in pwd.getpwall()} and Path("/var/empty").is_dir()
    if os.getuid() == 0 and not separates:
        pytest.skip("as root, sshd needs the account sshd and the folder /var/empty")
    programs, port = servers.programs(tmp_path / "openssh", "openssh"), servers.free_port()
    for key in ("host", "user"):
        generate = [programs / "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / key]
        subprocess.run(generate, check=True)
    known = tmp_path / "known_hosts"
    known.write_text(f"[127.0.0.1]:{port} {(tmp_path / 'host.pub').read_text()}")
    settings = {
        "ListenAddress": f"127.0.0.1:{port}",
        "HostKey": tmp_path / "host",
        "AuthorizedKeysFile": tmp_path / "user.pub",
        "AuthenticationMethods": "publickey",
        "PidFile": "none",
        "StrictModes": "no",  # the keys lie under a folder that anyone can write to
    }
    (tmp_path / "config").write_text("".join(f"{k} {v}\n" for k, v in settings.items()))
    client = [programs / "ssh", "-F", "none", "-i", tmp_path / "user", "-p", port]
    client += ["-o", f"UserKnownHostsFile={known}"]
    monkeypatch.setenv("TVMBUILD_SSH", shlex.join(map(str, client)))
    with servers.serving([programs / "sshd", "-D", "-e", "-f", tmp_path / "config"], port):
        yield f"{getpass.getuser()}@127.0.0.1"


@pytest.mark.parametrize("target", OUTPUTS)
def test_the_output_passes_audit_and_verify(target):
    tvmbuild("audit", built(*OUTPUTS[target]), "--target", target, "--fail-on", "warning")
    outcomes = on(target)

    for name in ("tvm-loads", "tvm-llvm-kernel", *DEPLOYMENT):
        assert outcomes[name]["status"] == "passed"
    assert outcomes["model-in-c-naive"]["signal"] == "SIGSEGV"
    if target == "thor":
        assert outcomes["cuda-compile"]["status"] == "passed"
        assert outcomes["cuda-run"]["status"] == "skipped"


@pytest.mark.parametrize("target", OUTPUTS)
def test_a_client_with_the_release_bug_fails(target, buggy_client):
    outcome = on(target, "--scenario=rpc-network", host=buggy_client, status=1)["rpc-network"]
    print(outcome)

    assert outcome["status"] == "failed"
    assert "releasing a tensor changed its data" in "".join(outcome["last_lines"])


def test_over_ssh(board):
    outcomes = on("linux-x86_64", "--ssh", board)

    for name in ("tvm-loads", "tvm-llvm-kernel", *DEPLOYMENT):
        assert (outcomes[name]["status"], outcomes[name]["environment"]) == (
            "passed",
            f"on {board}",
        )
