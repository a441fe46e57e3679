"""Size and depth hide nothing: past a limit the answer is a warning. The loader is the control."""

import pytest

from tests.audit.packages import executed, imported, install, of_rule, package
from tests.auditing import audit
from tests.compiling import MACOS
from tests.linking.collisions import PADDING, collisions
from tvmbuild.binary.code import call_graph, comparison, tracing

GLOBAL = "os.RTLD_GLOBAL"
REGISTER = "int registered; void f0(void) { if (registered++) __builtin_trap(); }\n"


def twins(library, tmp_path, text, other=None, **how):
    return (
        package(tmp_path, "one", library("one", text, **how), mode=GLOBAL),
        package(tmp_path, "two", library("two", other or text, **how)),
    )


def chain(depth, visibility=""):
    return "".join(f"{visibility} void f{i + 1}(void) {{ f{i}(); }}\n" for i in range(depth))


@pytest.mark.parametrize(("depth", "expected"), [(45, "error"), (tracing.MAX_DEPTH, "warning")])
def test_a_deep_initialiser(library, tmp_path, depth, expected):
    start = f"__attribute__((constructor)) static void start(void) {{ f{depth}(); }}"
    wheels = twins(library, tmp_path, REGISTER + chain(depth) + start)

    assert executed(install(tmp_path / "env", *wheels), "import one, two").returncode < 0
    assert collisions(*wheels) == [expected]


def test_an_initialiser_that_goes_through_a_jump_table(compiler, tmp_path):
    cases = " ".join(f"case {number}: sink = {number * 7}; break;" for number in range(9))
    text = f"""{REGISTER} static volatile int which = 9, sink;
    __attribute__((constructor)) static void start(void) {{
      switch (which) {{ {cases} case 9: f0(); }}
    }}"""

    def library(name, text):
        return compiler.hosted(f"lib{name}.so", str(compiler.snippet(text)), "-shared")

    wheels = twins(library, tmp_path, text)

    assert executed(install(tmp_path / "env", *wheels), "import one, two").returncode < 0
    assert collisions(*wheels) == ["error"]


@pytest.mark.parametrize(
    ("module", "limit"), [(None, ""), (tracing, "MAX_INSTRUCTIONS"), (call_graph, "MAX_CODE")]
)
def test_private_state_past_a_limit_is_unknown(library, tmp_path, monkeypatch, module, limit):
    text = """static int left;
    __attribute__((constructor)) static void start(void) { left = 1; }
    void take(void) { if (!left--) __builtin_trap(); }
    void use(void) { take(); }"""
    wheels = twins(library, tmp_path, text)
    if module:
        monkeypatch.setattr(module, limit, 3)

    both = "import one, two; one.library.use(); two.library.use()"
    assert executed(install(tmp_path / "env", *wheels), both).returncode < 0
    assert collisions(*wheels) == ["warning" if module else "error"]


@pytest.mark.parametrize(("limit", "expected"), [(comparison.MAX_PLACES, "error"), (50, "warning")])
def test_a_difference_behind_many_calls(library, tmp_path, monkeypatch, limit, expected):
    text = "static void f0(void) { volatile int zero = 0; if (zero == %d) __builtin_trap(); }"
    rest = chain(2100, "static") + "void run(void) { f2100(); } int ask_two(void) { run(); }"
    wheels = twins(library, tmp_path, text % 0 + rest, text % 1 + rest)
    monkeypatch.setattr(comparison, "MAX_PLACES", limit)

    assert imported(install(tmp_path / "env", *wheels), "one", "two").returncode < 0
    assert collisions(*wheels) == [expected]


def test_one_builds_copies_are_alike_past_the_limit(library, tmp_path, monkeypatch):
    text = "static void f0(void) {}" + chain(99, "static") + "void run(void) { f99(); }"
    wheels = twins(library, tmp_path, text + "int ask_two(void) { run(); return 0; }")
    monkeypatch.setattr(comparison, "MAX_PLACES", 50)

    assert imported(install(tmp_path / "env", *wheels), "one", "two").returncode == 0
    assert collisions(*wheels) == []


@pytest.mark.parametrize(
    ("padding", "table", "expected"),
    [
        (0, "const int all[] = {1, 7, 8, %d}", "error"),
        (0, f'const char all[] = "{"x" * 600}%d"', "error"),
        (2 << 20, "const int all[] = {1, 7, 8, %d}", "warning"),
    ],
    ids=["table", "long string", "table in much code"],
)
def test_the_end_of_a_constant_is_compared(library, tmp_path, padding, table, expected):
    text = f"""static {table}; const char large[2 << 20] = {{1}};
    int get(int at) {{ return all[at]; }}
    int ask_two(void) {{ return get(sizeof all / sizeof *all - 1 - (sizeof *all == 1)); }}"""
    wheels = twins(library, tmp_path, *(PADDING % padding + text % value for value in (1, 2)))
    site = install(tmp_path / "env", *wheels)

    assert imported(site, "one", "two").stdout != imported(site, "two").stdout
    assert collisions(*wheels) == [expected]


@pytest.mark.parametrize("target", ["powerpc64le-linux-gnu", "i686-linux-gnu", MACOS])
def test_code_that_has_no_decoder_is_unknown(library, tmp_path, target):
    """The same source crashes on this machine in `test_a_deep_initialiser`."""
    text = REGISTER + "__attribute__((constructor)) static void start(void) { f0(); }"
    link = ("-flat_namespace",) if target == MACOS else ()
    one, two = (library(name, text, *link, target=target) for name in ("one", "two"))
    wheels = package(tmp_path, "one", one, mode=GLOBAL), package(tmp_path, "two", two)

    (finding,) = of_rule(audit(wheels, together=True), "symbol-collision")
    assert finding.severity == "warning"
    assert "Machine code is read only" in finding.detail
