"""Keep passwords and tokens out of everything that tvmbuild prints, returns or stores.

`redacted` masks the user information and the query of any address, and every secret that this
process has been shown through `remember_addresses`, `remember_variables` or `expand_variables`.
Errors, reports, progress, build logs and the API's results all pass through it on their way out.
"""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote, unquote

MASK = "***"
_SHORTEST_SECRET = 6
"""A shorter value is masked only in its place in an address, since it may be any word or number."""

# `:/` also finds an address that has been through `Path`. A password may hold an unescaped slash.
_USER_INFO = re.compile(
    r"(?<=[a-z]:/)(/?)(?!git@)"
    r"(?:(?<=//)[^\s/]{1,8192}|[^\s/:@]{0,256}:(?!\d+/)[^\s@]{1,8192})@"
)
# HTTP libraries name a request by its path and query alone.
_QUERY_VALUE = re.compile(
    r"(?<=\S)([?&][\w.%-]{1,100}=)(?!\*\*\*)([^\s&#'\"<>`)\\]*[^\s&#'\"<>`)\\:,.])"
)
_BARE_QUERY = re.compile(r"(https?://?[^\s?]{1,2000}\?)([\w.%+/-]*[\w%+/-])(?![\w.%+/-]*=)")
_ADDRESS = re.compile(r"(?<![\w+])(?!file:)[a-z][a-z0-9+]*://\S+")
# Anaconda's `/t/TOKEN`, or a long run of letters and digits that is not the folder of a file: an
# index names that folder for the file's hash.
_TOKEN_IN_PATH = re.compile(
    r"(?<=/t/)[\w-]{16,}|(?<=/)(?=[\w-]*\d)(?=[\w-]*[^\W_]{16})[\w-]+(?=/(?![^/]*\.\w)|$)"
)
_VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")
_SECRET_NAME = re.compile(r"(TOKEN|SECRET|PASSWORD|PASSWD|(^|_)(PASS|PAT|KEY|AUTH))$")
_INSTALLER_VARIABLE = re.compile(r"(PIP|UV|CONDA|RATTLER|TVMBUILD)_|.*_PROXY$", re.IGNORECASE)

_secrets: dict[str, tuple[re.Pattern[str], str]] = {}
"""For each spelling of a secret, longest first: the pattern that finds it, and its mask."""


def redacted(text: str) -> str:
    """Return the text with every secret in it masked."""
    for spelling, (pattern, mask) in _secrets.items():
        if spelling in text:
            text = pattern.sub(mask, text)
    if ":/" in text:
        text = _USER_INFO.sub(rf"\1{MASK}@", text)
        text = _BARE_QUERY.sub(rf"\1{MASK}", text)
    if "?" in text and "/" in text:
        text = _QUERY_VALUE.sub(rf"\1{MASK}", text)
    return text


def map_strings(change: Callable[[str], str], data: Any) -> Any:
    """Return a copy of JSON-like data in which `change` is applied to every string value."""
    if isinstance(data, str):
        return change(data)
    if isinstance(data, dict):
        return {key: map_strings(change, value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [map_strings(change, value) for value in data]
    return data


def remember(secret: str, mask: str = MASK, *, is_path_step: bool = False) -> None:
    """Mask this value from now on. A step of a path is masked only where it is a whole step."""
    global _secrets
    if len(secret) < _SHORTEST_SECRET:
        return
    before, after = ("(?<=/)", r"(?![\w-]|\.\w)") if is_path_step else ("", "")
    spellings = {secret, unquote(secret), quote(secret, safe="")}
    template = mask.replace("\\", r"\\")
    new = {text: (re.compile(before + re.escape(text) + after), template) for text in spellings}
    # A new dictionary, since another thread may be reading the old one.
    _secrets = dict(sorted((new | _secrets).items(), key=lambda item: -len(item[0])))


def remember_addresses(text: str) -> None:
    """Remember the credentials of each address in the text, which a tool may quote without it."""
    for address in _ADDRESS.findall(text):
        if found := _USER_INFO.search(address):
            user, _, password = found[0].strip("/@").partition(":")
            remember(password)
            # Some services take the token as the user's name, with no password or a fixed one.
            if len(password) < 2 or password == "x-oauth-basic":
                remember(user)
        for key, value in _QUERY_VALUE.findall(address):
            if len(value) >= 16 or _SECRET_NAME.search(key.strip("?&=").upper()):
                remember(value)
        for step in _TOKEN_IN_PATH.findall(address):
            remember(step, is_path_step=True)


def remember_variables(variables: Mapping[str, str]) -> None:
    """Remember the secrets in the variables that configure installers, proxies and tvmbuild."""
    for name in filter(_INSTALLER_VARIABLE.match, variables):
        remember_addresses(variables[name])
        if _SECRET_NAME.search(name):
            remember(variables[name])


def expand_variables(line: str) -> str:
    """Return a requirements file's line with each `${NAME}` filled in, as pip does.

    A value that goes into an address, or whose variable is named like a secret, is remembered.
    """
    expanded = _VARIABLE.sub(lambda found: os.environ.get(found[1]) or found[0], line)
    for name in filter(os.environ.get, _VARIABLE.findall(line)):
        value, mask = os.environ[name], f"${{{name}}}"
        if _SECRET_NAME.search(name):
            remember(value, mask)
        for address in _ADDRESS.findall(expanded):
            _remember_part(address, value, mask)
    remember_addresses(expanded)
    return expanded


def _remember_part(address: str, value: str, mask: str) -> None:
    """Remember a variable's value as the address holds it, if it does."""
    location, _, query = address.partition("?")
    if value in query or ("/" in value and value in address):
        remember(value, mask)
    for step in location.split("/"):
        # A wheel's name is what the reports are about, and often holds a variable's version.
        if value in step and not step.endswith(".whl"):
            remember(step, step.replace(value, mask), is_path_step=True)
