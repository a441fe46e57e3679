import pytest

from tvmbuild.errors import UsageError
from tvmbuild.report.constraints import AUDIT

RELEASED = (
    "# Written by tvmbuild audit. Use it with: pip install -c THIS_FILE ...\n"
    "# Ends symbol-collision: one takes the symbols of two.\none==1\n"
)


def update(path, *pins):
    path.write_bytes(AUDIT.updated(path, [(pin, "to end a crash\\") for pin in pins]))


def pins_in(text):
    return [line for line in text.splitlines() if line and not line.startswith("#")]


@pytest.mark.parametrize(
    ("encoding", "mark", "newline"),
    [
        ("utf-8", "", "\n"),
        ("utf-8", "\ufeff", "\r\n"),
        ("utf-16-le", "\ufeff", "\r\n"),
        ("utf-16-be", "\ufeff", "\n"),
        ("latin-1", "", "\n"),
    ],
)
def test_the_users_bytes_stay_and_earlier_pins_go(tmp_path, encoding, mark, newline):
    path, own = tmp_path / "c.txt", f"# caf\xe9{newline}urllib3>=2"
    path.write_bytes((mark + RELEASED.replace("\n", newline) + own).encode(encoding))

    update(path, "one==2", "two<3")
    update(path, "one==3")
    once = path.read_bytes()
    update(path, "one==3")

    assert path.read_bytes() == once
    assert once.startswith((mark + own + newline).encode(encoding))
    text = once.decode(encoding).removeprefix(mark)
    assert pins_in(text) == ["urllib3>=2", "one==3"]
    assert text.count("\n") == text.count(newline) == 4


def test_a_pin_that_the_user_has_edited_is_theirs(tmp_path):
    update(path := tmp_path / "c.txt", "one==1", "two==1")
    path.write_text(path.read_text().replace("\none==1\n", "\none==1.5\nthree \\\n"))

    update(path, "four==1")

    assert path.read_text().startswith("one==1.5\nthree \\\n\n#")
    assert AUDIT.users_text(path).split() == ["one==1.5", "three", "\\"]


@pytest.mark.parametrize("content", [b"[project]\nname = 'x'\n", b'{"a": 1}', b"PK\3\4\0"])
def test_another_kind_of_file_is_refused(tmp_path, content):
    (path := tmp_path / "file").write_bytes(content)

    with pytest.raises(UsageError, match="not a file of requirements"):
        update(path, "one==1")
