import io
import subprocess
import tarfile

import pytest

from tvmbuild import storage
from tvmbuild.dists import checkouts
from tvmbuild.dists.index.files import Index
from tvmbuild.errors import BuildError, ConfigError, FetchError, InputError, UsageError
from tvmbuild.rebuild.recipes import plans, sources
from tvmbuild.rebuild.recipes.schema import Recipe, Source, WheelSpec

FILES = {"x-1/top.txt": "one\n", "x-1/vendor/y/inner.txt": "inner\n"}


def archive(path, files=FILES):
    with tarfile.open(path, "w:gz") as tar:
        for name, text in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(text)
            tar.addfile(info, io.BytesIO(text.encode()))
    return path


def recipe(source, patches=()):
    return Recipe(1, source, WheelSpec("x", ("x.so",)), patches)


def tree(source, tmp_path, pinned=None, name="tree"):
    with Index() as index:
        pinned = pinned or sources.pin(source, "0.1.11", tmp_path, index)
        job = plans.Job("x", recipe(source), "0.1.11", (), pinned, {}, {})
        sources.unpack(job, tmp_path, tmp_path / name, index)
    root = tmp_path / name
    return {str(p.relative_to(root)): p.read_text() for p in root.rglob("*") if p.is_file()}


def test_an_sdist_and_a_folder_of_it(index_server, tmp_path):
    index_server.publish("x", archive(tmp_path / "x-1.tar.gz"))

    assert set(tree(Source(sdist="X==1"), tmp_path)) == {"top.txt", "vendor/y/inner.txt"}
    assert tree(Source(sdist="x==1", folder="vendor/y"), tmp_path, name="y") == {
        "inner.txt": "inner\n"
    }
    with pytest.raises(ConfigError, match="has no folder vendor/z"):
        tree(Source(sdist="x==1", folder="vendor/z"), tmp_path, name="z")


def test_a_url_is_held_to_its_hash(index_server, tmp_path):
    sha256 = index_server.publish("x", archive(tmp_path / "x-1.tar.gz"))
    source = Source(url=f"{index_server.url}/x/x-1.tar.gz")

    with pytest.raises(FetchError, match="hash mismatch for x-1"):
        tree(source, tmp_path, {"x-1.tar.gz": "0" * 64})
    assert tree(source, tmp_path)["top.txt"] == "one\n"
    index_server.refusal = 503
    assert tree(source, tmp_path, {"x-1.tar.gz": sha256}, "offline")["top.txt"] == "one\n"


def test_a_git_commit_with_its_submodules(no_index_settings, tmp_path, monkeypatch):
    settings = {"protocol.file.allow": "always", "user.name": "x", "user.email": "x@example.com"}
    monkeypatch.setenv("GIT_CONFIG_COUNT", str(len(settings)))
    for number, (key, value) in enumerate(settings.items()):
        monkeypatch.setenv(f"GIT_CONFIG_KEY_{number}", key)
        monkeypatch.setenv(f"GIT_CONFIG_VALUE_{number}", value)

    def git(name, *arguments):
        return subprocess.check_output(["git", "-C", tmp_path / name, *arguments], text=True)

    def commit(name, text):
        git(".", "init", "-q", name)
        (tmp_path / name / "file").write_text(text)
        git(name, "add", ".")
        git(name, "commit", "-qm", text)
        return git(name, "rev-parse", "HEAD").strip()

    commit("inner", "pinned inner")
    commit("outer", "first")
    git("outer", "submodule", "add", "-q", str(tmp_path / "inner"), "sub")
    source = Source(git=str(tmp_path / "outer"), commit=commit("outer", "pinned outer"))
    commit("inner", "later")
    commit("outer", "later")
    files = tree(source, tmp_path)

    assert set(files) == {".gitmodules", "file", "sub/file"}
    assert (files["file"], files["sub/file"]) == ("pinned outer", "pinned inner")
    (storage.cache_dir() / "git" / source.commit / "sub/file").write_text("damaged")
    assert tree(source, tmp_path, name="again") == files


def test_no_entry_is_written_outside_its_folder(no_index_settings, tmp_path):
    archive(tmp_path / "x.tar.gz", {"x-1/../../../escaped": "text"})

    with pytest.raises(InputError, match=r"cannot unpack x\.tar\.gz"):
        tree(Source(path="x.tar.gz"), tmp_path)
    assert not (tmp_path / "escaped").exists()


def test_a_truncated_archive(no_index_settings, tmp_path):
    path = archive(tmp_path / "x.tar.gz")
    path.write_bytes(path.read_bytes()[:-60])

    with pytest.raises(InputError, match="cannot unpack"):
        tree(Source(path="x.tar.gz"), tmp_path)


def test_patches_apply_in_order_however_they_were_saved(toolchain, tmp_path):
    (tmp_path / "file").write_text("one\n")
    for name, old, new in (("a.patch", "one", "two"), ("b.patch", "two", "three")):
        text = f"Why.\r\n\r\n--- a/file\r\n+++ b/file\r\n@@ -1 +1 @@\r\n-{old}\r\n+{new}"
        (tmp_path / name).write_bytes(text.encode("utf-8-sig"))
    patches = plans.read_texts(tmp_path, ("a.patch", "b.patch"))

    with pytest.raises(BuildError, match=r"the patch b\.patch does not apply"):
        sources.apply_patches(patches[::-1], tmp_path, toolchain)
    sources.apply_patches(patches, tmp_path, toolchain)
    assert (tmp_path / "file").read_text() == "three\n"


def test_a_checkout_is_known_by_its_sources_alone(tmp_path):
    (tmp_path / "a.cc").write_text("one")
    before = checkouts.digest(tmp_path)
    for name in (".git/HEAD", "build/CMakeCache.txt", ".venv/pyvenv.cfg", "dist/x.whl"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text("")

    assert checkouts.digest(tmp_path) == before
    (tmp_path / "a.cc").write_text("two")
    assert checkouts.digest(tmp_path) != before


def test_a_checkout_that_changes_during_the_build_is_refused(tmp_path):
    (checkout := tmp_path / "checkout").mkdir()
    job = plans.Job(
        "x", recipe(Source(sdist="x")), "0.1.11", (), {}, {}, {}, checkouts.digest(checkout)
    )
    (checkout / "a.cc").write_text("late")

    with pytest.raises(UsageError, match="has changed since the build began"):
        sources.unpack(job, checkout, tmp_path / "copy", None)


def test_wheels_are_not_written_among_the_sources(tmp_path):
    checkouts.require_outside(tmp_path / "dist/thor", [tmp_path])
    with pytest.raises(UsageError, match="is inside the source"):
        checkouts.require_outside(tmp_path / "wheels", [tmp_path])


def test_a_patch_to_a_file_with_crlf(toolchain, tmp_path):
    (tmp_path / "file").write_bytes(b"one\r\n")
    (tmp_path / "p").write_bytes(b"--- a/file\n+++ b/file\n@@ -1 +1 @@\n-one\r\n+two\r\n")
    sources.apply_patches(plans.read_texts(tmp_path, ["p"]), tmp_path, toolchain)

    assert (tmp_path / "file").read_bytes() == b"two\r\n"
