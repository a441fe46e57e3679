import os
import random
import subprocess
import sys
from contextlib import contextmanager

import pytest
from filelock import FileLock

from tests.wheels import make_wheel
from tvmbuild import storage
from tvmbuild.cli import main

KEY = "0123456789abcdef"
OURS = {
    "facts": [f"facts/{KEY * 4}", f"facts/{KEY * 4}.uses"],
    "downloads": [
        f"downloads/{KEY}/a.tar.gz",
        f"downloads/{KEY * 4}/a.whl",
    ],
    "git": [f"git/{'a' * 40}/README"],
    "toolchains": [f"toolchains/{KEY}/bin/clang"],
    "conda": ["conda/packages/clang/bin/clang"],
    "uv": ["uv/archive-v0/a"],
    "work": ["work/linux/0.1.11/tvm/logs/a.log", "work/linux/0.1.11/tilelang/logs/a.log"],
    "ccache": ["ccache/0/a"],
    "wheels": [f"wheels/{KEY * 2}/a.whl"],
    "copies": [f"copies/{KEY * 4}"],
    "scratch": ["verify/tmpabcd_123/env/a", "from-abcd_123/a", f".{KEY}.partial/a"],
}
LOCKS = [f"git/{'a' * 40}.lock", f"toolchains/{KEY}.lock"]
LOCKS += [f"work/linux/0.1.11/{recipe}.lock" for recipe in ("tvm", "tilelang")]
THEIRS = ["notes.txt", "facts/mine", "downloads/mine.whl", "git/project/README", "verify/mine"]
THEIRS += ["toolchains/gcc/bin/gcc", "work/client/2024/report/logs/a", "wheels/ab/mine.whl"]


def fill(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(bytes(1024))


def left(root):
    files = (path.relative_to(root) for path in root.rglob("*") if path.is_file())
    return set(map(str, files)) - {storage.TAG, storage.IN_USE, *LOCKS}


def of(*kinds):
    return {name for kind in kinds for name in OURS[kind]}


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("TVMBUILD_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def full(root):
    storage.cache_dir(hold=False)
    fill(root, [*of(*OURS), *LOCKS])
    return root


@pytest.fixture
def run(root, capsys):
    def command(*arguments, status=0):
        assert main(["cache", *arguments]) == status
        return " ".join("".join(capsys.readouterr()).split())

    return command


def test_showing_changes_nothing(root, run):
    assert "total 0 B" in run()
    assert "nothing to prune" in run("prune", "--all")
    assert run("dir") == str(root)
    assert not root.exists()


def test_sizes_by_kind_count_a_linked_file_once(full, run):
    os.link(full / OURS["toolchains"][0], full / "conda/packages/linked")
    shown = run("show")

    for kind, names in OURS.items():
        assert f"{kind} {len(names)}.0 KiB" in shown
    assert f"total {len(of(*OURS))}.0 KiB" in shown


@pytest.mark.parametrize("kind", OURS)
def test_pruning_one_kind_leaves_the_others(full, run, kind):
    assert "would remove" in run("prune", kind, "--dry-run")
    assert left(full) == of(*OURS)
    assert run("prune", kind) == f"{kind}: removed {len(OURS[kind])}.0 KiB"
    assert left(full) == of(*OURS) - of(kind)


def test_an_entry_is_as_new_as_its_newest_file(full, run):
    for path in full.rglob("*"):
        os.utime(path, (0, 0))
    (full / OURS["work"][0]).touch()
    run("prune", "--all", "--older-than", "30")

    assert left(full) == {OURS["work"][0]}


def test_what_is_not_ours_stays(full, run, tmp_path):
    outside = tmp_path / "outside"
    fill(full, THEIRS)
    fill(outside, ["precious"])
    (full / "ccache/link").symlink_to(outside)
    (full / "wheels" / ("f" * 32)).symlink_to(outside)
    (full / "wheels" / (KEY * 2)).chmod(0o500)
    (full / "uv").rename(outside / "uv")
    (full / "uv").symlink_to(outside / "uv")
    run("prune", "--all")

    assert left(full) == set(THEIRS)
    assert left(outside) == {"precious", *of("uv")}


def test_in_a_shared_folder_the_users_own_tools_keep_their_caches(root, run):
    fill(root, of("uv", "ccache"))
    storage.cache_dir(hold=False)
    fill(root, of("facts"))

    assert "left out: uv, ccache" in run("prune", "--all")
    assert left(root) == of("uv", "ccache")


@contextmanager
def running(code):
    program = f"{code}; print(flush=True); import sys; sys.stdin.read()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as process:
        assert process.stdout.readline()
        yield process


def test_beside_a_build_only_what_it_cannot_need_goes(full, run):
    with FileLock(full / "work/linux/0.1.11/tvm.lock"):
        assert "toolchains: kept 1.0 KiB" in run("prune", "--all")

    assert left(full) == of(*OURS) - of("facts") - {OURS["work"][1]}


def test_a_job_holds_the_cache_until_it_is_killed(full, run):
    with running("from tvmbuild import storage; storage.cache_dir()") as job:
        run("prune", "--all")
        assert left(full) == of(*OURS) - of("facts", "work")
        job.kill()
    run("prune", "--all")

    assert left(full) == set()


def test_all_that_an_audit_of_a_pin_leaves_is_known(index_server, root, run, tmp_path):
    members = {"demo/weights": random.Random(0).randbytes(1 << 20)}
    index_server.publish("demo", make_wheel(tmp_path, members, tag="py3-none-any"))
    command = [sys.executable, "-m", "tvmbuild", "audit", "demo==1.0"]
    subprocess.run(command, check=True, capture_output=True)

    assert "downloads: removed 1.0 MiB" in run("prune", "--all")
    assert left(root) == set()


@pytest.mark.parametrize("arguments", [(), ("work", "--all"), ("wrok",)])
def test_a_prune_must_say_what(full, run, arguments):
    assert "the kinds are facts, " in run("prune", *arguments, status=2)
    assert left(full) == of(*OURS)


def test_the_home_of_an_unknown_user_is_a_plain_name(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TVMBUILD_CACHE_DIR", "~no-such-user/cache")

    assert main(["cache", "dir"]) == 0
    assert capsys.readouterr().out == f"{tmp_path.resolve()}/~no-such-user/cache\n"
