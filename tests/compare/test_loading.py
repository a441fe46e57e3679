"""Releases that keep a name and still break its user, or the reverse. The loader is the control."""

import json
import subprocess
import sys
import zipfile

import pytest

from tests.compiling import MACOS, WINDOWS
from tests.wheels import make_wheel
from tvmbuild.cli import main

F, G = "int f() { return 1; }", "int g() { return 1; }"
CALLS_F = "int f(); int u() { return f(); }"
TO_P = "-rpath=$ORIGIN/../p"


def opens(path, mode="ctypes.RTLD_LOCAL"):
    where = f"os.path.join(os.path.dirname(__file__), '{path}')"
    return f"import ctypes, os\nlibrary = ctypes.CDLL({where}, {mode})\n"


@pytest.fixture
def so(compiler):
    def of(name, code, *link, versions="", **options):
        script = [f"--version-script={compiler.snippet(versions, '.map')}"] if versions else []
        return compiler.library(name, str(compiler.snippet(code)), *link, *script, **options)

    return of


@pytest.fixture
def judge(tmp_path, capsys):
    """Return the verdict after and the exit status with no consumer, once the loader agrees."""

    def of(old, new, user, first="", **tag):
        releases = [
            make_wheel(tmp_path, {"p/__init__.py": "", **members}, name="p", version=version, **tag)
            for version, members in (("1", old), ("2", new))
        ]
        python = f"{first}\n{opens('libu.so')}assert library.u() == 1"
        members = {"u/__init__.py": python, **user}
        consumer = make_wheel(tmp_path, members, name="u", requires=["p"], **tag)
        capsys.readouterr()
        status = main(["diff", *map(str, releases), "--with", str(consumer), "--format=json"])
        (judged,) = json.loads(capsys.readouterr().out)["consumers"]
        assert (judged["before"], status) == ("ok", judged["after"] == "broken")
        for release, when in () if tag else zip(releases, ("before", "after"), strict=True):
            for wheel in (release, consumer):
                zipfile.ZipFile(wheel).extractall(tmp_path / when)
            done = subprocess.run([sys.executable, "-Sc", "import u"], cwd=tmp_path / when)
            assert (done.returncode == 0) == (judged[when] == "ok")
        return judged["after"], main(["diff", *map(str, releases)])

    return of


@pytest.mark.parametrize(
    ("place", "is_preloaded", "after"),
    [("lib/liba.so", False, "broken"), ("liba2.so", False, "broken"), ("lib/liba.so", True, "ok")],
)
def test_a_library_that_leaves_the_run_path(judge, so, place, is_preloaded, after):
    a = so("liba.so", F)
    new = {f"p/{place}": a, "p/__init__.py": opens(place) if is_preloaded else ""}
    user = {"u/libu.so": so("libu.so", CALLS_F, a, TO_P)}

    assert judge({"p/liba.so": a}, new, user, "import p")[0] == after


def test_a_release_that_stops_loading_its_library(judge, so):
    new = {"p/liba.so": (a := so("liba.so", F))}
    old, user = {**new, "p/__init__.py": opens("liba.so")}, so("libu.so", CALLS_F, a)

    assert judge(old, new, {"u/libu.so": user}, "import p")[0] == "broken"


@pytest.mark.parametrize(("mode", "after"), [("GLOBAL", "ok"), ("LOCAL", "broken")])
def test_a_consumer_that_counts_on_the_global_scope(judge, so, mode, after):
    old, new = (
        {"p/liba.so": so("liba.so", F), "p/__init__.py": opens("liba.so", f"ctypes.RTLD_{one}")}
        for one in ("GLOBAL", mode)
    )

    assert judge(old, new, {"u/libu.so": so("libu.so", CALLS_F)}, "import p")[0] == after


def test_a_library_that_the_consumers_python_opens_has_moved(judge, so):
    user = {"u/libu.so": so("libu.so", CALLS_F, a := so("liba.so", F))}

    assert judge({"p/liba.so": a}, {"p/lib/liba.so": a}, user, opens("../p/liba.so"))[0] == "risky"


@pytest.mark.parametrize(
    ("code", "after"),
    [
        (F + G, ("ok", 0)),
        ("int f = 1;" + G, ("broken", 1)),
        ("__thread int f = 1;" + G, ("broken", 1)),
    ],
)
def test_an_export_of_another_kind(judge, so, code, after):
    user = {"u/libu.so": so("libu.so", CALLS_F, a := so("liba.so", F), TO_P)}

    assert judge({"p/liba.so": a}, {"p/liba.so": so("liba.so", code)}, user) == after


def test_a_namesake_out_of_scope_supplies_nothing(judge, so):
    a = so("liba.so", F + G)
    user = {"u/libu.so": so("libu.so", CALLS_F, a, TO_P), "u/libother.so": so("libother.so", F)}

    assert judge({"p/liba.so": a}, {"p/liba.so": so("liba.so", G)}, user)[0] == "broken"


def test_a_release_with_an_import_that_nothing_supplies(judge, so):
    user = {"u/libu.so": so("libu.so", CALLS_F, a := so("liba.so", F), TO_P)}
    new = so("liba.so", "int forgotten(); int f() { return forgotten(); }")

    assert judge({"p/liba.so": a}, {"p/liba.so": new}, user)[0] == "broken"


def test_a_version_that_moves_to_another_library(judge, so):
    a, b = (so(name, F, versions="V1 { f; };") for name in ("liba.so", "libb.so"))
    rest = so("liba.so", G, b, "-rpath=$ORIGIN", versions="V2 { g; };")
    user = {"u/libu.so": so("libu.so", CALLS_F, a, TO_P)}

    assert judge({"p/liba.so": a}, {"p/liba.so": rest, "p/libb.so": b}, user) == ("broken", 1)


def test_a_symbol_that_leaves_a_version_which_stays(judge, so):
    old, new = (so("liba.so", F + G, versions=f"V1 {{ {names} }};") for names in ("f; g;", "g;"))
    user = {"u/libu.so": so("libu.so", CALLS_F, old, TO_P)}

    assert judge({"p/liba.so": old}, {"p/liba.so": new}, user) == ("ok", 0)


def test_a_symbol_that_keeps_only_a_hidden_version(judge, so):
    code = G + 'int later() { return 1; } __asm__(".symver later, f@V2");'
    old, new = so("liba.so", F + G), so("liba.so", code, versions="V1 { g; }; V2 {} V1;")
    user = {"u/libu.so": so("libu.so", CALLS_F, old, TO_P)}

    assert judge({"p/liba.so": old}, {"p/liba.so": new}, user) == ("broken", 1)


def test_other_sonames_beside_the_old_one(judge, so):
    old = {"p/liba.so.1": (a := so("liba.so.1", F))}
    new = {"p/liba.so.0": so("liba.so.0", G), **old}

    assert judge(old, new, {"u/libu.so": so("libu.so", CALLS_F, a, TO_P)}) == ("ok", 0)


def test_copies_that_stand_for_links_are_one_library(judge, so):
    a, b = so("liba.so.1", F), so("liba.so.2", G)
    old = {"p/liba.so": a, "p/liba.so.1": a, "p/liba.so.1.0": a}
    new = {"p/liba.so": b, "p/liba.so.1": a, "p/liba.so.2": b}

    assert judge(old, new, {"u/libu.so": so("libu.so", CALLS_F, a, TO_P)}) == ("ok", 0)


def test_a_date_in_a_librarys_name_is_no_hash(judge, so):
    old, new = ({f"p/{name}": so(name, F)} for name in ("liba-20240101.so", "liba-20250101.so"))
    user = {"u/libu.so": so("libu.so", CALLS_F, *old.values(), TO_P)}

    assert judge(old, new, user) == ("broken", 1)


def test_dyld_seeks_a_symbol_in_the_library_that_had_it(judge, so):
    """No loader of macOS runs here."""
    a, b = (so(name, F, target=MACOS) for name in ("liba.dylib", "libb.dylib"))
    rest = so("liba.dylib", G, b, "-rpath", "@loader_path", target=MACOS)
    user = {"u/libu.so": so("libu.so", CALLS_F, a, "-rpath", "@loader_path/../p", target=MACOS)}
    old, tag = {"p/liba.dylib": a}, "py3-none-macosx_11_0_arm64"

    assert judge(old, old, user, tag=tag) == ("ok", 0)
    assert judge(old, {"p/liba.dylib": rest, "p/libb.dylib": b}, user, tag=tag) == ("risky", 1)
    assert judge(old, {"p/liba.dylib": rest, "p/libb.dylib": rest}, user, tag=tag)[0] == "broken"
    assert judge(old, {"p/lib/liba.dylib": a}, user, tag=tag)[0] == "broken"


def test_windows_seeks_a_symbol_in_the_library_that_had_it(judge, so):
    """No loader of Windows runs here."""
    a, b = (so(name, F, "/export:f", target=WINDOWS) for name in ("a.dll", "b.dll"))
    user = {"u/u.dll": so("u.dll", CALLS_F, a.with_suffix(".lib"), "/export:u", target=WINDOWS)}
    old, tag = {"p/a.dll": a}, "py3-none-win_amd64"
    new = {"p/a.dll": so("a.dll", G, "/export:g", target=WINDOWS), "p/b.dll": b}

    assert judge(old, old, user, tag=tag) == ("ok", 0)
    assert judge(old, new, user, tag=tag) == ("broken", 1)


def test_a_preload_helps_only_a_consumer_that_imports_the_release(judge, so):
    user = {"u/libu.so": so("libu.so", CALLS_F, a := so("liba.so", F), TO_P)}
    new = {"p/lib/liba.so": a, "p/__init__.py": opens("lib/liba.so")}

    assert judge({"p/liba.so": a}, new, user)[0] == "risky"


def test_a_lost_symbol_is_seen_although_a_third_package_is_not_at_hand(judge, so):
    """The consumer cannot be loaded here, since nothing supplies libthird.so."""
    a, third = so("liba.so", F + G), so("libthird.so", G)
    user = {"u/libu.so": so("libu.so", CALLS_F, a, third, TO_P)}
    new, tag = {"p/liba.so": so("liba.so", G)}, "py3-none-linux_x86_64"

    assert judge({"p/liba.so": a}, new, user, tag=tag) == ("broken", 1)
