"""Make text fit to publish: without home folders, and without anything that may be a secret.

This goes beyond `redaction`, because a crash's text comes from a program that tvmbuild knows
nothing of. Masking a harmless word there costs little.
"""

import os
import re
from pathlib import Path

from tvmbuild.redaction import MASK, redacted

_SECRET_NAME = r"TOKEN|SECRET|PASSW(?:OR)?D|API_?KEY|ACCESS_?KEY|PRIVATE_?KEY|CREDENTIAL|AUTH"
_SHORTEST_SECRET = 6
_REPLACEMENTS = (
    (r"(?<![^\s`'\"(=:])[^\s`'\"(=]*[/\\](?=(?:site|dist)-packages[/\\])", ".../"),
    (r"[A-Z]:\\Users\\[^\\\n:]{1,64}(?=\\)", "~"),
    (r"(?:/home\d*|/[Uu]sers|[A-Z]:\\Users)[/\\][^/\\\s`'\"]+|(?<![\w.])/root\b", "~"),
    (rf"(?i)((?:{_SECRET_NAME})\w{{0,20}}=|Bearer )[^\s&`]+", rf"\1{MASK}"),
    (
        r"\b(?:gh[pousr]_|github_pat_|glpat-|hf_|sk-|pypi-|AKIA|xox[bp]-)[A-Za-z0-9-]{16}[\w-]*",
        MASK,
    ),
)


def publishable(text: str) -> str:
    text = redacted(text)
    for name, value in os.environ.items():
        if len(value) >= _SHORTEST_SECRET and re.search(_SECRET_NAME, name, re.IGNORECASE):
            text = text.replace(value, MASK)
    if (home := Path(os.path.expanduser("~"))).name:  # noqa: PTH111 - it never raises
        text = re.sub(rf"{re.escape(str(home))}(?![\w.-])", "~", text)
    for pattern, replacement in _REPLACEMENTS:
        text = re.sub(pattern, replacement, text)
    return text
