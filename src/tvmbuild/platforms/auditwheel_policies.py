"""What each Linux platform tag promises, from the files that auditwheel ships."""

import json
from functools import cache
from importlib import util
from pathlib import Path
from typing import Any

from tvmbuild.errors import TvmbuildError


@cache
def policies(family: str) -> list[dict[str, Any]]:
    """Return auditwheel's `manylinux`, `musllinux` or `android` policies, the oldest first."""
    # Located and not imported: it has no supported API, and only its data is wanted.
    spec = util.find_spec("auditwheel")
    path = Path(spec.origin if spec and spec.origin else "").parent / f"policy/{family}-policy.json"
    try:
        return [p for p in json.loads(path.read_bytes()) if p["name"] != "linux"]
    except (OSError, ValueError, KeyError):
        raise TvmbuildError(
            f"cannot read auditwheel's {family} policy", "pip install --upgrade auditwheel"
        ) from None
