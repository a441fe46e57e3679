"""A repeat audit of an environment is answered from the cache, until one of its files changes."""

import builtins
import errno
import io
import os
import time

import pytest

from tests.audit.packages import install, package
from tests.auditing import audit
from tvmbuild.audit.policy.settings import Policy, Settings
from tvmbuild.dists import scanning


@pytest.fixture
def site(facts, compiler, tmp_path):
    wheel = package(tmp_path, "one", compiler.library("libx.so", "answer.c"))
    return install(tmp_path / "env", wheel)


def audited(site, **options):
    """Return the result, and whether anything was read for it."""
    time.sleep(0.03)  # A file that has only just changed is not trusted to stay as it is.
    steps = []
    return audit(environment=site.parents[2], progress=steps.append, **options), bool(steps)


def test_nothing_is_read_again(site):
    (first, was_read), (again, is_read) = audited(site), audited(site)
    (site / "one/__pycache__").mkdir()

    assert (again, was_read, is_read) == (first, True, False)
    assert not audited(site)[1]
    assert audited(site, cache=False)[1]
    assert audited(site, policy=Policy(settings=Settings(1, forbidden_namespaces=("a",))))[1]


def test_a_library_edited_in_place_is_seen_though_its_size_and_time_are_kept(site):
    library = site / "one/libx.so"
    status = library.stat()
    assert audited(site)[0].exit_status() == 0
    with library.open("r+b") as file:
        file.write(b"junk")
    os.utime(library, ns=(status.st_atime_ns, status.st_mtime_ns))

    assert audited(site)[0].exit_status() != 0


@pytest.mark.parametrize("name", ["one/__init__.py", "two/__init__.py", "one/libx.so"])
def test_any_other_change_is_seen(site, name):
    (site / "two").mkdir()
    audited(site)
    if name.endswith(".so"):
        (site / name).unlink()
    else:
        (site / name).write_text("")

    assert audited(site)[1]


def test_a_folder_that_a_pth_file_names_is_seen_when_it_appears(site, tmp_path):
    (site / "later.pth").write_text(str(tmp_path / "elsewhere/later"))
    audited(site)
    (tmp_path / "elsewhere/later/two").mkdir(parents=True)
    (tmp_path / "elsewhere/later/two/__init__.py").touch()

    assert audited(site)[1]


def test_a_change_to_one_package_reads_no_other(site, compiler, tmp_path):
    install(site.parents[2], package(tmp_path, "two", compiler.library("liby.so", "answer.c")))
    expected, _ = audited(site)
    (site / "two/__init__.py").touch()
    opened = []
    with pytest.MonkeyPatch.context() as patch:
        for owner, name in ((os, "open"), (builtins, "open"), (io, "open")):
            real = getattr(owner, name)
            patch.setattr(
                owner, name, lambda p, *a, real=real, **k: opened.append(str(p)) or real(p, *a, **k)
            )
        again, _ = audited(site)
    read = {path.removeprefix(f"{site}/") for path in opened if path.startswith(f"{site}/")}

    assert again == expected
    assert {"two/__init__.py", "two/liby.so"} <= read
    assert not any(name.startswith("one/") for name in read)


def test_a_file_that_the_system_refused_once_is_tried_again(site):
    def refuse(*_, **__):
        raise OSError(errno.ENOMEM, os.strerror(errno.ENOMEM))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scanning.mmap, "mmap", refuse)
        assert audited(site)[0].exit_status() != 0

    assert audited(site)[0].exit_status() == 0
