"""Whichever of pip and uv the user has configured decides where a file comes from."""

import shutil
import socket
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
from packaging.version import Version

from tests.wheels import make_wheel
from tvmbuild import api
from tvmbuild.dists.index import venvs
from tvmbuild.dists.index.files import Index
from tvmbuild.dists.inputs import locate
from tvmbuild.errors import FetchError

PURE = "py3-none-any"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")


def stocked(server, *versions, **options):
    for version in versions:
        members = {"demo/origin": server.url}
        wheel = make_wheel(server.folder, members, version=version, tag=PURE)
        server.publish("demo", wheel, **options)
    return server


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def index_table(server, *lines, table="index"):
    return "\n".join([f"[[{table}]]", f'url = "{server.url}"', *lines, ""])


def comes_from(server, target="demo==1.0"):
    (wheel,) = locate(target)
    return wheel.read_bytes() == (server.folder / wheel.name).read_bytes()


def test_pip_goes_on_after_an_extra_index_refuses(index_server, start_index, monkeypatch):
    extra = start_index("extra")
    extra.refusal = 403
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", extra.url)

    assert comes_from(stocked(index_server, "1.0"))
    assert list(map(str, venvs.resolve(["demo"], "3.12", "linux"))) == ["demo==1.0"]


@pytest.mark.parametrize("section", ["install", "download"])
def test_a_section_of_pips_file(start_index, tmp_path, monkeypatch, section):
    own, general = stocked(start_index("own"), "1.0"), start_index("general")
    write("pip.conf", f"[global]\nindex-url = {general.url}\n[{section}]\nindex-url = {own.url}")
    monkeypatch.setenv("PIP_CONFIG_FILE", "pip.conf")

    assert comes_from(own)


def test_both_tools_reach_a_trusted_host_through_pips_proxy(start_index, monkeypatch):
    proxy = stocked(start_index("proxy"), "1.0")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{deaf.getsockname()[1]}"
        monkeypatch.setenv("PIP_INDEX_URL", f"http://{host}")
        monkeypatch.setenv("PIP_TRUSTED_HOST", host)
        monkeypatch.setenv("PIP_PROXY", proxy.address)

        assert comes_from(proxy)
        assert list(map(str, venvs.resolve(["demo"], "3.12", "linux"))) == ["demo==1.0"]

        if Version(metadata.version("uv")) < Version("0.10"):  # It has no such setting.
            return
        write("uv.toml", f'http-proxy = "{proxy.url}"\nindex-url = "http://{host}"')
        assert comes_from(proxy)


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_certificates(start_index, tmp_path, monkeypatch):
    pair = tmp_path / "certificate.pem", tmp_path / "key.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=loopback"
    names = ("-addext", "subjectAltName=IP:127.0.0.1", "-out", pair[0], "-keyout", pair[1])
    subprocess.run(["openssl", *request.split(), *names], check=True, capture_output=True)
    server = stocked(start_index("secure", pair), "1.0")
    monkeypatch.setenv("PIP_INDEX_URL", server.url)

    with pytest.raises(FetchError, match="certificate"):
        locate("demo==1.0")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(pair[0]))
    assert comes_from(server)
    write("uv.toml", f'allow-insecure-host = ["{server.address}"]\n' + index_table(server))
    monkeypatch.delenv("REQUESTS_CA_BUNDLE")
    assert comes_from(server)


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("PIP_INDEX_URL", "http://[", "index"),
        ("PIP_TIMEOUT", "soon", "timeout"),
    ],
)
def test_settings_that_make_no_sense(index_server, monkeypatch, variable, value, cause):
    monkeypatch.setenv(variable, value)

    with pytest.raises(FetchError, match=cause):
        locate("demo==1.0")


def test_uv_stops_at_the_first_index_that_has_the_project(index_server, start_index, tmp_path):
    private, public = stocked(start_index("private"), "1.0"), stocked(index_server, "1.0", "99.0")
    write("uv.toml", index_table(private) + index_table(public, "default = true"))

    assert comes_from(private)
    with pytest.raises(FetchError, match="demo==99"):
        locate("demo==99.0")
    python = venvs.create(tmp_path / "env", sys.executable)
    venvs.install(python, ["demo"])
    assert next((tmp_path / "env").rglob("origin")).read_text() == private.url
    assert public.requests == []


def test_a_source_in_the_workspace_root_names_the_index(index_server, start_index, monkeypatch):
    private = stocked(start_index("private"), "1.0")
    stocked(index_server, "1.0")
    write(
        "pyproject.toml",
        '[tool.uv.workspace]\nmembers = ["member"]\n[tool.uv.sources]\nDemo = { index = "own" }\n'
        + index_table(private, 'name = "own"', "explicit = true", table="tool.uv.index")
        + index_table(index_server, "default = true", table="tool.uv.index"),
    )
    write("member/pyproject.toml", '[project]\nname = "member"\nversion = "1"')
    monkeypatch.chdir("member")

    assert comes_from(private)


@pytest.mark.parametrize("place", ["variables", "url"])
def test_uvs_credentials_serve_for_the_download(start_index, monkeypatch, place):
    server = stocked(start_index("private"), "1.0")
    server.login = "me:p@ss word"
    url = server.url.replace("//", "//me:p%40ss%20word@") if place == "url" else server.url
    write("uv.toml", f'[[index]]\nname = "in-house"\nurl = "{url}"\ndefault = true')
    if place == "variables":
        monkeypatch.setenv("UV_INDEX_IN_HOUSE_USERNAME", "me")
        monkeypatch.setenv("UV_INDEX_IN_HOUSE_PASSWORD", "p@ss word")

    assert comes_from(server)


def test_uv_finds_files_for_other_machines_and_builds_nothing(start_index, tmp_path, monkeypatch):
    server = start_index("own")
    monkeypatch.setenv("UV_DEFAULT_INDEX", server.url)
    wheel = make_wheel(tmp_path, tag="cp39-cp39-win_amd64")
    server.publish("demo", wheel)
    (tmp_path / "demo-2.0.tar.gz").write_text("Any attempt to build this would fail.")
    server.publish("demo", tmp_path / "demo-2.0.tar.gz")

    with Index() as index:
        assert index.fetch("demo", wheel.name).read_bytes() == wheel.read_bytes()
        assert index.sdist("demo").filename == "demo-2.0.tar.gz"
        assert [str(file.version) for file in index.files("demo")] == ["2.0", "1.0"]
    assert server.downloads == [wheel.name]


def test_an_override_that_names_a_source_tree_is_not_built(start_index, tmp_path):
    write("tree/setup.py", f"open({str(tmp_path / 'ran')!r}, 'w')")
    override = f'override-dependencies = ["demo @ {Path("tree").absolute().as_uri()}"]\n'
    index = index_table(start_index("own"), "default = true", table="tool.uv.index")
    write("pyproject.toml", f"[tool.uv]\n{override}{index}")

    with pytest.raises(FetchError):
        locate("demo==1.0")
    assert not (tmp_path / "ran").exists()


def test_offline_no_index_is_asked(index_server, monkeypatch):
    stocked(index_server, "1.0")
    monkeypatch.setenv("UV_OFFLINE", "1")

    with pytest.raises(FetchError, match="offline"):
        locate("demo==1.0")
    assert index_server.requests == []


def test_the_user_can_name_the_installer(index_server, start_index, monkeypatch):
    write("uv.toml", index_table(stocked(start_index("uvs"), "1.0"), "default = true"))
    monkeypatch.setenv("TVMBUILD_INSTALLER", "pip")

    assert comes_from(stocked(index_server, "1.0"))


def test_a_password_from_the_keyring(index_server, tmp_path, monkeypatch):
    as_json = """echo '{"username": "me", "password": "hunter2"}'"""
    program = f'#!/bin/sh\ncase "$*" in *json*) {as_json};; *) echo hunter2;; esac\n'
    write(keyring := tmp_path / "bin/keyring", program)
    keyring.chmod(0o755)
    monkeypatch.setenv("PATH", str(keyring.parent), prepend=":")
    monkeypatch.setenv("PIP_KEYRING_PROVIDER", "subprocess")
    monkeypatch.setenv("PIP_INDEX_URL", index_server.url.replace("//", "//me@"))
    index_server.login = "me:hunter2"

    assert comes_from(stocked(index_server, "1.0"))
    write("r.txt", "demo")
    assert api.audit(requirements="r.txt").passed
