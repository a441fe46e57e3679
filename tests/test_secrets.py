"""Plant a secret in each place that takes one, and search everything that a command leaves.

The cache and the temporary folder are searched during each request to the server as well, since a
process that is killed outright would leave what they hold at that moment.
"""

import base64
import gzip
import io
import json
import subprocess
import tarfile
import tempfile
import zipfile
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

import pytest

from tests import index_server as servers
from tests.wheels import make_wheel
from tvmbuild import api, redaction, storage
from tvmbuild.cli import main
from tvmbuild.cli.audit import FORMATS
from tvmbuild.dists.index.files import Index
from tvmbuild.errors import TvmbuildError
from tvmbuild.rebuild import reproduce
from tvmbuild.rebuild.recipes import plans, sources
from tvmbuild.rebuild.recipes.catalog import Catalog
from tvmbuild.rebuild.recipes.schema import Recipe, Source, WheelSpec
from tvmbuild.rebuild.steps.runner import Step
from tvmbuild.rebuild.toolchain import build_servers, conda
from tvmbuild.report.progress import StepLines

SECRET = "s3cr3t0123456789abcdef"
WHEEL = "demo/demo-1.0-py3-none-any.whl"
PROJECT = '[project]\nname = "app"\nversion = "1"\ndependencies = ["demo"]\n'
PYLOCK = (
    'lock-version = "1.0"\ncreated-by = "x"\n[[packages]]\nname = "demo"\nversion = "1.0"\n'
    '[[packages.wheels]]\nhashes = {sha256 = "HASH"}\n'
)
LOGIN = "http://me:SECRET@HOST"
# uv and rattler write down each address that they fetch. They get folders that only the user can
# read, and that go when the command ends.
WHILE_RUNNING = (
    *("tmp/tvmbuild-*/cache/*", "tmp/tvmbuild-*/uv.lock", "tmp/tvmbuild-repodata-*"),
    "tmp/tvmbuild-*/overlay/*/job.py",  # uv is given a copy of the user's script.
)
# The files and variables of each place. The first file is the one that is audited.
PLACES = {
    "variable in user info": {"r.txt": "-i http://me:${PLANTED}@HOST\ndemo"},
    "variable in a path": {"r.txt": "-i http://HOST/${PLANTED}\ndemo"},
    "variable in an include": {"r.txt": "-r http://HOST/base.txt?key=${PLANTED}"},
    "variable in a requirement": {"r.txt": f"demo @ http://HOST/{WHEEL}?key=${{PLANTED}}"},
    "variable in a bad line": {"r.txt": "demo @ http://me:${PLANTED}@[HOST"},
    "index": {"r.txt": f"-i {LOGIN}\ndemo"},
    "token as a user": {"r.txt": "-i http://SECRET@HOST\ndemo"},
    "find-links": {"r.txt": "--no-index\n-f http://HOST/demo/?sig=SECRET\ndemo"},
    "requirement": {"r.txt": f"demo @ {LOGIN}/{WHEEL}"},
    "source requirement": {"r.txt": "other @ http://HOST/other-1.tar.gz?sig=SECRET"},
    "pip's variable": {"r.txt": "demo", "PIP_INDEX_URL": LOGIN},
    "pip's file": {
        "r.txt": "demo",
        "p.conf": f"[global]\nindex-url = {LOGIN}",
        "PIP_CONFIG_FILE": "CWD/p.conf",
    },
    "proxy": {"r.txt": "-i http://HOST\ndemo", "HTTP_PROXY": LOGIN},
    "uv's variable": {"r.txt": "demo", "UV_DEFAULT_INDEX": LOGIN},
    "uv's file": {"r.txt": "demo", "uv.toml": f'index-url = "{LOGIN}"'},
    "uv's password": {
        "pyproject.toml": f'{PROJECT}[[tool.uv.index]]\nname = "own"\nurl = "http://HOST"',
        "UV_DEFAULT_INDEX": "http://HOST",
        "UV_INDEX_OWN_USERNAME": "me",
        "UV_INDEX_OWN_PASSWORD": "SECRET",
    },
    "project's index": {"pyproject.toml": f'{PROJECT}[tool.uv]\nindex-url = "{LOGIN}"'},
    "project's requirement": {
        "pyproject.toml": PROJECT.replace('"demo"', f'"demo @ http://HOST/{WHEEL}?sig=SECRET"')
    },
    "project's path": {
        "pyproject.toml": PROJECT.replace('"demo"', f'"demo @ http://HOST/SECRET/{WHEEL}"')
    },
    "variable in a project": {
        "pyproject.toml": PROJECT.replace('"demo"', f'"demo @ http://HOST/${{PLANTED}}/{WHEEL}"')
    },
    "script's index": {
        "job.py": '# /// script\n# dependencies = ["demo"]\n'
        '# tool.uv.index = [{url = "http://HOST/SECRET", default = true}]\n# ///'
    },
    "lock's path": {
        "pylock.toml": f'{PYLOCK}url = "http://HOST/SECRET/{WHEEL}"'.replace(
            "[[packages.wheels]]", 'index = "http://HOST/SECRET"\n[[packages.wheels]]'
        )
    },
    "lock": {"pylock.toml": f'{PYLOCK}url = "{LOGIN}/{WHEEL}?sig=SECRET"'},
}


def contents(file):
    """Return the file's bytes, followed by what they inflate to."""
    with suppress(OSError):  # A folder, or a file that has just been deleted.
        content = b"" if file.is_symlink() else file.read_bytes()
        with suppress(OSError, EOFError):
            return content + gzip.decompress(content)
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(content)) as archive:
            return content + b"".join(map(archive.read, archive.namelist()))
        return content
    return b""


@pytest.fixture
def leaks(start_index, facts, tmp_path, monkeypatch, capfd):
    """A function that returns each place in which the secret has been seen."""
    folders = [tmp_path / "tmp", tmp_path / "out", tmp_path / "cache"]
    for folder in (*folders[:2], tmp_path / "project"):
        folder.mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setattr(tempfile, "tempdir", str(folders[0]))
    for name, value in {"TMPDIR": folders[0], "PLANTED": SECRET, "UV_HTTP_RETRIES": 0}.items():
        monkeypatch.setenv(name, str(value))
    spellings = [SECRET.encode(), base64.b64encode(f"me:{SECRET}".encode())]
    seen, answer = set(), servers._Handler.send_head

    def search_files(but=()):
        for file in (file for folder in folders for file in folder.rglob("*")):
            name = str(file.relative_to(tmp_path))
            if not any(fnmatch(name, pattern) for pattern in but):
                content = name.encode() + contents(file)
                seen.update(name for spelling in spellings if spelling in content)

    def search_and_answer(request):
        search_files(but=WHILE_RUNNING)
        request.path = request.path.replace(f"/{SECRET}/", "/")
        return answer(request)

    def found(*results):
        search_files()
        lines = "\n".join([*capfd.readouterr(), *map(repr, results)]).splitlines()
        return sorted(seen) + [line for line in lines if SECRET in line]

    monkeypatch.setattr(servers._Handler, "send_head", search_and_answer)
    return found


@pytest.fixture
def server(leaks, start_index, tmp_path):
    """An index with a wheel that has an error, so that every report has something to say."""
    server = start_index("index")
    wheel = make_wheel(tmp_path, {"x.so": b"\x7fELF cut short"}, tag="py3-none-any")
    server.sha256 = server.publish("demo", wheel)
    (server.folder / "base.txt").write_text(f"-i {server.url}\ndemo\n")
    return server


def filled(text, server):
    words = {"SECRET": SECRET, "HOST": server.address, "HASH": server.sha256, "CWD": Path.cwd()}
    for word, value in words.items():
        text = text.replace(word, str(value))
    return text


def result_of(call, *arguments, **options):
    try:
        return call(*arguments, **options)
    except TvmbuildError as error:
        return error, error.remedy


@pytest.mark.parametrize("place", PLACES)
def test_an_audit_of_requirements(place, server, leaks, tmp_path, monkeypatch):
    for name, text in PLACES[place].items():
        if name.isupper():
            monkeypatch.setenv(name, filled(text, server))
        else:
            Path(name).write_text(filled(text, server) + "\n")
    file = next(iter(PLACES[place]))
    outputs = [f"--output={name}={tmp_path}/out/{name}" for name in FORMATS]
    outputs.append(f"--save-baseline={tmp_path}/out/baseline")

    server.refusal = 403
    refused = result_of(api.audit, requirements=file)
    assert leaks(refused) == []

    monkeypatch.setattr(redaction, "_secrets", {})
    server.refusal = None
    status = main(["audit", "-r", file, "-v", *outputs])
    assert leaks() == []
    if place not in ("variable in a bad line", "source requirement"):
        assert status == 1 and "wheel-integrity" in (tmp_path / "out/sarif").read_text()


@pytest.mark.parametrize("refusal", [403, None])
@pytest.mark.parametrize("command", ["audit", "compat", "diff demo==1.0", "repair --dry-run"])
def test_a_requirement_as_an_argument(command, refusal, server, leaks, monkeypatch):
    server.refusal = refusal
    monkeypatch.setenv("PIP_INDEX_URL", filled(LOGIN, server))
    for target in ("demo==1.0", filled(f"demo @ {LOGIN}/{WHEEL}?sig=SECRET", server)):
        main([*command.split(), target, "--format=json"])

    assert server.requests and leaks() == []


def test_what_verify_installs(server, leaks, tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", filled(LOGIN, server))
    server.publish(
        "triton", make_wheel(tmp_path, {"triton.py": ""}, name="triton", version="3.7.1")
    )
    wheel = make_wheel(tmp_path, {"app.py": ""}, name="app")
    extra = filled(f"demo @ http://HOST/{WHEEL}?sig=SECRET", server)

    assert main(["verify", str(wheel), "--with", extra]) == 0
    assert leaks() == []


@pytest.mark.parametrize("spelling", [LOGIN, "http://HOST|bearer-token=SECRET"])
def test_a_remote_cache_in_a_builds_log(spelling, server, leaks, tmp_path):
    connected = build_servers.connect(filled(spelling, server), None, StepLines())
    step = Step("demo", "compile", tmp_path / "out", StepLines())
    command = ["/bin/sh", "-c", "env; exit 1"]

    failure = result_of(step.run, command, connected.environment(tmp_path, 1), tmp_path)

    assert "CCACHE_REMOTE_STORAGE" in step.log.read_text() and leaks(failure) == []


def git_source(server, tmp_path):
    identity = ("-c", "user.name=x", "-c", "user.email=x@example.com", "-c", "commit.gpgsign=false")
    git = ["git", "-C", server.folder, *identity]
    for words in ("init -q", "commit -q --allow-empty -m First", "update-server-info"):
        subprocess.run([*git, *words.split()], check=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    server.login = f"me:{SECRET}"
    return Source(git=filled(f"{LOGIN}/.git", server), commit=commit)


def archive_source(server, tmp_path):
    with tarfile.open(server.folder / "x.tar.gz", "w:gz") as archive:
        archive.add(server.folder / "demo", "x")
    return Source(url=filled("http://HOST/x.tar.gz?sig=SECRET", server))


@pytest.mark.parametrize("source_on", [git_source, archive_source])
def test_a_recipes_source(source_on, server, leaks, tmp_path):
    recipe = Recipe(1, source_on(server, tmp_path), WheelSpec("x", ("x.so",)))

    def fetch():
        with Index() as index:
            pinned = sources.pin(recipe.source, "0.1.11", tmp_path, index)
            job = plans.Job("x", recipe, "0.1.11", (), pinned, {}, {})
            sources.unpack(job, tmp_path, tmp_path / "out/tree", index)
        return job

    server.refusal = 403
    refused = result_of(fetch)
    server.refusal = None
    recorded = fetch().without_secrets()
    assert leaks(refused, recorded) == []

    (folder := tmp_path / "recipes/x").mkdir(parents=True)
    source = {name: getattr(recipe.source, name) for name in ("url", "git", "commit")}
    lines = [f"source.{key} = {json.dumps(value)}" for key, value in source.items() if value]
    lines += ["schema = 1", 'wheel = {name = "x", libraries = ["x.so"]}']
    (folder / "recipe.toml").write_text("\n".join(lines))
    assert reproduce._with_secrets(recorded, Catalog([folder.parent]), folder).recipe == recipe


@pytest.mark.parametrize("channel", [LOGIN, "http://HOST/t/SECRET"])
def test_a_conda_mirror(channel, server, leaks, tmp_path, monkeypatch):
    facts = {"name": "tool", "version": "1", "build": "0", "build_number": 0, "depends": []}
    members = {"index.json": facts, "paths.json": {"paths": [], "paths_version": 1}}
    root = server.folder / "t" if "/t/" in channel else server.folder
    for subdir in ("noarch", "linux-64"):
        (root / subdir).mkdir(parents=True)
        (root / subdir / "repodata.json").write_text('{"packages": {}}')
    with tarfile.open(package := root / "noarch/tool-1-0.tar.bz2", "w:bz2") as archive:
        for name, content in members.items():
            Path(name).write_text(json.dumps(content))
            archive.add(name, f"info/{name}")
    listed = {package.name: facts | {"sha256": storage.sha256_of(package), "subdir": "noarch"}}
    (root / "noarch/repodata.json").write_text(json.dumps({"packages": listed}))
    monkeypatch.setenv("TVMBUILD_CONDA_CHANNEL", filled(channel, server))

    locked = conda.resolve(["tool"], "x86_64", "2.28")
    conda.install(locked, tmp_path / "out/prefix", "x86_64")

    assert [*locked] == ["noarch/tool-1-0.tar.bz2"] and leaks(locked) == []
