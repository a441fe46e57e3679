import re

import pytest

from tvmbuild import documents
from tvmbuild.errors import ConfigError, UsageError
from tvmbuild.rebuild.recipes import plans
from tvmbuild.rebuild.recipes.catalog import Catalog
from tvmbuild.rebuild.recipes.schema import Recipe, Stack

RECIPE = 'schema = 1\n[source]\nsdist = "x==1"\n[wheel]\nname = "x"\nlibraries = ["x/é.so"]\n'
SHIPPED = Catalog().home


def load(tmp_path, content, shape=Recipe):
    path = tmp_path / "file.toml"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return documents.load(path, shape)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(tmp_path, encoding):
    assert load(tmp_path, RECIPE.replace("\n", "\r\n").encode(encoding)) == load(tmp_path, RECIPE)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            RECIPE + "librarys = []",
            "unknown key `librarys` - at `wheel`; did you mean `libraries`?",
        ),
        (RECIPE + "[build]\nvendored_ffi = []", "did you mean `vendored-ffi`?"),
        (RECIPE.replace("schema = 1", ""), "has no `schema` key"),
        (RECIPE.replace("schema = 1", "schema = 2"), "has schema 2, and this tvmbuild reads up to"),
        (RECIPE.replace('sdist = "x==1"', ""), "exactly one of `sdist`"),
        (RECIPE.replace('sdist = "x==1"', 'git = "x"'), "`git` and `commit` go together"),
        (RECIPE.replace('sdist = "x==1"', 'git = "x"\ncommit = "main"'), "at `source.commit`"),
        (RECIPE.replace("x==1", "x=1"), "'x=1' is not a requirement"),
        (RECIPE + '[build]\nvendored-ffi = ["../x"]', "must be a relative path"),
        (RECIPE + '[build]\nflags = "-w"', "Expected `array`, got `str` - at `build.flags`"),
        (RECIPE + "[", "is not valid TOML"),
        (RECIPE.encode("latin-1"), "line 6 is not UTF-8"),
    ],
)
def test_mistakes_in_a_recipe_are_named(tmp_path, content, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        load(tmp_path, content)


def test_a_stack_groups_only_its_own_recipes(tmp_path):
    stack = 'schema = 1\ntvm-ffi = "0.1.11"\nrecipes = ["My_Lib", "tvm-ffi"]\n'

    assert load(tmp_path, stack + 'together = [["my-lib"]]', Stack).order == ("tvm-ffi", "my-lib")
    with pytest.raises(ConfigError, match="`together` names 'other'"):
        load(tmp_path, stack + 'together = [["other"]]', Stack)


@pytest.mark.parametrize("lock", sorted(SHIPPED.glob("stacks/*.lock")), ids=lambda path: path.stem)
def test_shipped_locks_are_current_and_name_no_address(lock):
    stack, target = lock.stem.removesuffix(".from-x86_64").rsplit(".", 1)
    catalog = Catalog()
    for python in catalog.target(target).python:
        possible = catalog.stack_for(catalog.stack(stack), catalog.target(target))
        names = [name for name in possible if catalog.recipe(name).pythons([python])]
        plan = plans.plan(catalog, stack, plans.load_target(catalog, target, python), names)
        assert [job.name for job in plan.jobs] == names
    tools = SHIPPED / "targets" / lock.name.removeprefix(f"{stack}.")
    assert "://" not in lock.read_text() + tools.read_text()


def test_a_python_that_a_recipe_rules_out():
    catalog = Catalog()
    with pytest.raises(UsageError, match=r"jax-tvm-ffi requires Python >=3\.11, not 3\.10"):
        plans.plan(catalog, "ffi-0.1.16", plans.load_target(catalog, "linux-x86_64", "3.10"))


def test_a_recipe_that_the_stack_lacks():
    catalog = Catalog()
    with pytest.raises(UsageError, match="has no recipe 'tmv'; it has tvm-ffi, tvm"):
        plans.plan(catalog, "default", plans.load_target(catalog, "linux-x86_64"), ["TMV"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('tvm-ffi = "v0.1.11"', "`tvm-ffi` is 'v0.1.11', not a version"),
        ('tvm-ffi\xa0= "0.1.11"', "the invisible character U.00A0"),
        ('tvm-ffi = "0.1.11"\nrecipes = ["tilelang", "tilelang-0.1.9"]', "both build tilelang"),
    ],
)
def test_mistakes_in_a_stack_are_named(tmp_path, text, message):
    (tmp_path / "stacks").mkdir()
    (tmp_path / "stacks/mine.toml").write_text(f"schema = 1\n{text}\n", encoding="utf-8")
    catalog = Catalog([tmp_path])

    with pytest.raises(ConfigError, match=message):
        plans.plan(catalog, "mine", plans.load_target(catalog, "linux-x86_64"))


def test_the_locks_of_a_stack():
    crossed = ("linux-aarch64", "macos-arm64", "orin", "spark", "thor")
    assert Catalog().stack_lock_names("Default") == {
        "stacks/default.linux-x86_64.lock",
        *(f"stacks/default.{target}.from-x86_64.lock" for target in crossed),
    }
