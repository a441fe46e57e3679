import pytest

from tvmbuild import redaction
from tvmbuild.errors import FetchError
from tvmbuild.redaction import redacted


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("https://me:pw@host/simple", "https://***@host/simple"),
        ("https://me:p@w@host/simple", "https://***@host/simple"),
        ("https://me:p/w@host/simple", "https://***@host/simple"),
        ("git+https://token@host/repo@v1", "git+https://***@host/repo@v1"),
        ("redis://:pw@host:6379", "redis://***@host:6379"),
        ("http:/me:pw@host/r.txt:3", "http:/***@host/r.txt:3"),
        (
            "(https://host/a.whl?sig=x%2F&se=1#sha256=0)",
            "(https://host/a.whl?sig=***&se=***#sha256=0)",
        ),
        (
            "url: /r.txt?token=abc (Caused",
            "url: /r.txt?token=*** (Caused",
        ),
        ("https://host/r.txt?abc: refused", "https://host/r.txt?***: refused"),
    ],
)
def test_the_credentials_of_an_address_are_masked(text, expected):
    assert redacted(text) == redacted(expected) == expected


@pytest.mark.parametrize(
    "text",
    [
        "git+ssh://git@host/repo@v1",
        "https://host:8080/repo@v1",
        "file:///home/a@b/x.whl",
        "C:/work@2/x.whl",
        "?name@llvm@@YAXXZ in demo/x.dll",
    ],
)
def test_other_text_is_left_alone(text):
    assert redacted(text) == text


@pytest.mark.parametrize(
    ("line", "quoted"),
    [
        ("-i https://me:${X}@host/simple", "bad password s3cr3t-value"),
        ("-i https://${X}@host/simple", "bad user s3cr3t-value"),
        ("-i https://host/${X}/simple", "with url: /s3cr3t-value/simple/demo/"),
        ("-i https://host/t-${X}/simple", "with url: /t-s3cr3t-value/simple/demo/"),
        ("-r https://host/r.txt?a=${X}", "refused s3cr3t-value"),
        ("demo==${MY_TOKEN}", "'demo==s3cr3t-value' is not a requirement"),
    ],
)
def test_a_variables_value_is_masked_wherever_it_is_quoted(monkeypatch, line, quoted):
    for name in ("X", "MY_TOKEN"):
        monkeypatch.setenv(name, "s3cr3t-value")

    assert "s3cr3t-value" in redaction.expand_variables(line)
    error = FetchError(quoted, quoted)
    assert "s3cr3t-value" not in f"{error!r} {error.remedy}"


def test_a_version_from_a_variable_stays_in_reports(monkeypatch):
    monkeypatch.setenv("VERSION", "0.1.11")
    redaction.expand_variables("other==${VERSION}")
    redaction.expand_variables("https://host/v${VERSION}/demo-${VERSION}-py3-none-any.whl")
    report = "/cache/demo-0.1.11-py3-none-any.whl needs other==0.1.11"

    assert redacted(report) == report


@pytest.mark.parametrize(
    ("path", "is_secret"),
    [
        ("a1b2c3d4e5f6a7b8/simple/", True),
        ("t/ab-12345678-1234-1234/channel", True),
        ("company-releases-2027/simple/", False),
        (f"packages/ab/{'0f' * 30}/demo-1-py3-none-any.whl", False),
    ],
)
def test_a_step_of_a_path_is_masked_if_it_looks_like_a_token(path, is_secret):
    redaction.remember_addresses(address := f"https://host/{path}")

    assert (redacted(address) != address) == is_secret
