"""Tell an audit's reports and baselines from other files, which must not be overwritten."""

import json
import re
from collections.abc import Callable
from typing import Any

_VERDICT = r"(passed|failed|incomplete): .* in [\d,]+ artifacts?\b"
_FIRST_LINE = rf"auditing |policy: |error: |the exports |\w+\[[\w-]+\] |::\w+ |{_VERDICT}"
_INSTALL_LINE = rf"{_FIRST_LINE}|$|  |[+-] |exports of |the baseline has |to mend the whole set: "
_MARKDOWN_FENCE = re.compile(r"^(```+)\w+\n.*?^\1$", re.MULTILINE | re.DOTALL)
_MARKDOWN_LINE = r"$|\|.*\|$|###? .*`|Policy: `|Left out for length|.* in [\d,]+ artifacts?\b"


def is_report(text: str) -> bool:
    """Return whether the text is a report in any format, with nothing of anyone else's added."""
    if text.startswith("{"):
        return _is_json(text, _is_audit) or _is_json(text, _is_sarif)
    if text.startswith("<?xml"):
        return 'name="tvmbuild audit"' in text[:100] and text.rstrip().endswith(">")
    if text.startswith("## tvmbuild audit: "):
        lines = _MARKDOWN_FENCE.sub("", text).splitlines()[1:]
        return all(re.match(_MARKDOWN_LINE, line) for line in lines)
    lines = text.rstrip().split("\n")
    *earlier, is_last = (bool(re.match(_VERDICT, line)) for line in lines)
    if earlier.count(True) == 1 and not is_last:  # The report on an install has it first.
        return all(re.match(_INSTALL_LINE, line) for line in lines)
    return bool(re.match(_FIRST_LINE, text)) and is_last and not any(earlier)


def is_baseline(text: str) -> bool:
    """Return whether the text is a saved baseline of any schema."""
    return _is_json(text, lambda document: document.keys() == {"schema", "artifacts"})


def _is_audit(document: Any) -> bool:
    return bool(document.keys() >= {"schema", "passed", "artifacts", "findings"})


def _is_sarif(document: Any) -> bool:
    return [run["tool"]["driver"]["name"] for run in document["runs"]] == ["tvmbuild"]


def _is_json(text: str, has_shape: Callable[[Any], bool]) -> bool:
    try:
        return has_shape(json.loads(text))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return False
