"""A wheel's names, in every place where they reach a report, stay text in every format."""

import re
from xml.etree import ElementTree

import pytest

from tests.gate import ignore, write_policy
from tests.report.readers import commands, json_report, rendered, sarif_run
from tests.wheels import make_wheel
from tvmbuild.cli.audit import FORMATS

NAMES = [
    "a\x1b[2J\x9b\x07\x7f\u202e\u2028\ufffe\r\n::stop-commands::x",
    "::add-mask::x",
    "b##[error]x ##vso[task.complete]",
    "c%0A::warning::x,file=y",
    "d]]><failure>&x;\"'[[ATTACHMENT|x]]",
    "e`|\n```\n# x ```` <img src=x> [x](y) @x www.example.invalid",
    "f{0}\\",
]


@pytest.fixture
def output(run, compiler, tmp_path):
    """The names are members, symbols, file names and a reason. One symbol is not even UTF-8."""
    symbols = [*(name.encode() for name in NAMES), b"g\xff\xfe"]
    slots = [f"slot{number}".encode().ljust(len(name), b"x") for number, name in enumerate(symbols)]
    aliases = (f"--defsym={slot.decode()}=entry" for slot in slots)
    image = compiler.library("libx.so", "leaky.cc", *aliases).read_bytes()
    for slot, name in zip(slots, symbols, strict=True):
        image = image.replace(slot, name.ljust(len(slot), b"x"))
    old = make_wheel(tmp_path / "old")
    strays = dict.fromkeys(NAMES, b"")
    wheel = make_wheel(
        tmp_path,
        {f"{name}.so": image for name in NAMES[:6]},
        tamper=lambda files: files.update(strays),
    )
    wheel = wheel.rename(f"{NAMES[5]}{NAMES[3]}\udcff.whl")
    write_policy(
        ignore("llvm-export", member="b*", reason=" ".join(NAMES))
        + '[[exports]]\nmember = "*"\nallow = []'
    )

    def of(format):
        missing = (f"--baseline={name}.json" for name in NAMES)
        status, out, err = run(wheel, "-v", "--baseline", old, *missing, "--format", format)
        assert status == 2
        assert "stop-commands" in out
        assert commands(err) == []
        return out, err

    return of


@pytest.mark.parametrize("format", FORMATS)
def test_no_terminal_escape_and_no_log_command(output, format):
    out, err = output(format)

    assert all(line.isprintable() for line in (out + err).split("\n"))
    assert not re.search(r"##\w*\[", out + err)
    assert format == "github" or commands(out) == []


def test_github_has_only_its_own_commands(output):
    found = commands(output("github")[0])

    assert {name for name, _, _ in found} == {"error", "notice"}
    assert {key for _, properties, _ in found for key in properties} == {"title"}
    assert any(NAMES[3] in properties["title"] for _, properties, _ in found)
    assert not any("\n::" in message for _, _, message in found)


def test_junit_has_only_its_own_elements(output):
    out = output("junit")[0]
    root = ElementTree.fromstring(out)
    failures = root.findall("testsuite/testcase/failure")

    assert len(failures) == len(root.findall(".//failure")) == int(root.get("failures"))
    assert any("d]]><failure>&x;\"'" in failure.text for failure in failures)
    assert not any("[[ATTACHMENT" in (element.text or "") for element in root.iter())


def test_markdown_has_them_only_in_code(output):
    page = rendered(output("markdown")[0])
    own = {"body", "h2", "h3", "p", "pre", "code", "table", "thead", "tbody", "tr", "th", "td"}
    prose = [e.tail or "" for e in page.iter()]
    prose += [e.text or "" for e in page.iter() if e.tag != "code"]

    assert {element.tag for element in page.iter()} == own
    assert re.fullmatch(r"[\w\s:;,.()-]*", "".join(prose))
    assert not re.search(r"\bx\b|example", "".join(prose))


def test_sarif_has_no_link_or_placeholder(output):
    for result in sarif_run(output("sarif")[0])["results"]:
        uri = result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"]
        assert re.fullmatch(r"[\w%.~-][\w%./~-]*", uri, re.ASCII)
        assert not re.search(r"[][{}]", re.sub(r"\\.|{{|}}", "", result["message"]["text"]))


def test_json_keeps_the_names_exactly(output):
    document = json_report(output("json")[0])

    assert {name for f in document["findings"] for name in f["evidence"]} >= set(NAMES)


def test_such_names_survive_a_saved_baseline(run, output, tmp_path):
    (wheel,) = tmp_path.glob("*.whl")

    assert run(wheel, "--save-baseline", "b.json")[0] == 1
    assert run(wheel, "--baseline", "b.json")[0] == 0
