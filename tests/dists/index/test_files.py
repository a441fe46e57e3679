import hashlib
import json
import socket

import pytest
from packaging.tags import Tag

from tests.wheels import make_wheel
from tvmbuild.dists.index.files import Index, fetch
from tvmbuild.errors import FetchError

ANY, ARM = Tag("py3", "none", "any"), Tag("py3", "none", "linux_aarch64")


def test_chooses_as_an_installer_would(index_server, tmp_path):
    for version, tag, attributes in [
        ("1.0", ANY, ""),
        ("1.0", ARM, ""),
        ("1.1", ANY, 'data-requires-python="&gt;=3.13"'),
        ("1.2", ANY, 'data-yanked=""'),
        ("2.0rc1", ANY, ""),
    ]:
        wheel = make_wheel(tmp_path, name="de-mo", version=version, tag=str(tag))
        index_server.publish("de-mo", wheel, attributes)
    (tmp_path / "de_mo-1.0.tar.gz").write_bytes(b"source")
    digest = index_server.publish("de-mo", tmp_path / "de_mo-1.0.tar.gz")

    with Index() as index:
        assert [file.yanked for file in index.files("De_Mo")] == [False, True, *[False] * 4]
        assert str(index.best_wheel("De.Mo", [ANY]).version) == "1.1"
        assert index.best_wheel("de-mo", [ARM, ANY], python="3.12").tags == {ARM}
        assert index.best_wheel("de-mo==1.0", [ANY, ARM]).tags == {ANY}
        assert index.best_wheel("de-mo==1.2", [ANY]).yanked
        assert index.sdist("de-mo").sha256 == digest
        with pytest.raises(FetchError, match=r"no sdist that matches de-mo>1; .* 2\.0rc1, 1\.2"):
            index.sdist("de-mo>1")
        with pytest.raises(FetchError, match="no project named other"):
            index.files("other")


def test_a_locked_file_needs_no_network_until_it_is_corrupt(index_server, tmp_path):
    wheel = make_wheel(tmp_path)
    arguments = ("demo", wheel.name, index_server.publish("demo", wheel))
    cached = fetch(*arguments)
    index_server.requests.clear()

    assert (fetch(*arguments), index_server.requests) == (cached, [])
    cached.write_bytes(b"corrupt")
    assert fetch(*arguments).read_bytes() == wheel.read_bytes()


@pytest.mark.parametrize("fragment", [None, ""], ids=["hashed", "unhashed"])
def test_other_bytes_under_a_known_name_are_fetched(index_server, tmp_path, fragment):
    for content in ("first", "second"):
        wheel = make_wheel(tmp_path, {"demo/__init__.py": content})
        (index_server.folder / "demo/index.html").unlink(missing_ok=True)
        index_server.publish("demo", wheel, fragment=fragment)

        assert fetch("demo", wheel.name).read_bytes() == wheel.read_bytes()


def test_what_fails_its_hash_or_is_no_archive_is_not_kept(index_server, tmp_path):
    causes = {"md5": "expected md5", "sha256": "expected sha256", "sha512": "expected sha512"}
    with Index() as index:
        for name, cause in {**causes, "login": "not an archive"}.items():
            wheel = make_wheel(tmp_path, name=name)
            fragment = f"#{name}={hashlib.new(name).hexdigest()}" if name in causes else ""
            if name == "login":
                wheel.write_text("<form>Sign in</form>")
            index_server.publish(name, wheel, fragment=fragment)
            with pytest.raises(FetchError, match=cause):
                index.fetch(name, wheel.name)

        index_server.publish("demo", wheel := make_wheel(tmp_path))
        with pytest.raises(FetchError, match="hash mismatch"):
            index.fetch("demo", wheel.name, "0" * 64)

    assert not list((tmp_path / "cache" / "downloads").iterdir())


def test_a_refusal_is_named_without_the_password(index_server, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", index_server.url.replace("//", "//me:hunter2@"))
    with Index() as index:
        for status in (401, 403, 503):
            index_server.refusal = status
            with pytest.raises(FetchError, match=str(status)) as caught:
                index.fetch("demo", "demo-1.0.tar.gz")
            assert "hunter2" not in str(caught.value)


def test_an_index_that_is_down(no_index_settings, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("PIP_INDEX_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        with (
            Index() as index,
            pytest.raises(FetchError, match=r"cannot read the index page .*onnect"),
        ):
            index.files("demo")


def test_an_index_that_answers_nonsense(index_server, monkeypatch):
    name = "-1.0-py3-none-any.whl"

    def listed(**fields):
        return json.dumps({"files": [{"filename": f"@{name}", "url": f"@{name}", **fields}]})

    pages = [
        ("html", "<title>Sign in</title>", "no project named"),
        ("html", "\xff\xfe<a href=x>", "index"),
        ("html", f'<a href="@{name}">gone</a>', "404"),
        ("html", '<a href="@-x-py3-none-any.whl">x</a>', "no project named"),
        ("html", '<a href="//[">x</a>', "index"),
        *(("json", page, "cannot read the index page") for page in ("{", "[]", listed(url=7))),
        ("json", listed(**{"requires-python": 7}), "cannot read the index page"),
    ]
    # The server sends index.html for a folder, as the type that this table gives its suffix.
    handler = index_server.http.RequestHandlerClass.func
    kinds = {"html": "text/html", "json": "application/vnd.pypi.simple.v1+json"}
    with Index() as index:
        for number, (kind, content, cause) in enumerate(pages):
            monkeypatch.setattr(handler, "extensions_map", {".html": kinds[kind]})
            page = index_server.folder / f"p{number}/index.html"
            page.parent.mkdir(parents=True)
            page.write_text(content.replace("@", f"p{number}"), "latin-1")
            with pytest.raises(FetchError, match=cause):
                index.fetch(f"p{number}", f"p{number}{name}")


def test_find_links_without_an_index(no_index_settings, tmp_path, monkeypatch):
    wheel = make_wheel(tmp_path / "house")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", f"~no-such-user/wheels {wheel.parent}")

    assert fetch("demo", wheel.name).read_bytes() == wheel.read_bytes()
