"""Wheels for tests, written with zipfile alone so that they owe nothing to the code under test."""

import base64
import csv
import hashlib
import io
import random
import re
import zipfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

MANYLINUX = "py3-none-manylinux_2_28_x86_64"
BALLAST = {"demo/weights": random.Random(0).randbytes(1 << 20)}
"""Makes a wheel large enough to be cached."""


def make_wheel(
    folder: Path,
    members: Mapping[str, bytes | str | Path] | None = None,
    *,
    name: str = "demo",
    version: str = "1.0",
    tag: str = MANYLINUX,
    requires: Iterable[str] = (),
    algorithm: str = "sha256",
    compression: int = zipfile.ZIP_DEFLATED,
    tamper: Callable[[dict[str, bytes]], object] = lambda _: None,
) -> Path:
    """A valid wheel. `tamper` may change its members after RECORD has been written."""
    release = f"{name.replace('-', '_')}-{version}"
    info = f"{release}.dist-info"
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    metadata += [f"Requires-Dist: {requirement}" for requirement in requires]
    extras = re.findall(r"extra == ['\"](.*?)['\"]", "\n".join(metadata))
    metadata += [f"Provides-Extra: {extra}" for extra in dict.fromkeys(extras)]
    everything = {
        f"{info}/METADATA": "\n".join(metadata) + "\n",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n",
        **(members or {}),
    }
    files = {member: _bytes(content) for member, content in everything.items()}
    record = io.StringIO()
    for member, content in files.items():
        digest = base64.urlsafe_b64encode(hashlib.new(algorithm, content).digest()).decode()
        csv.writer(record).writerow([member, f"{algorithm}={digest.rstrip('=')}", len(content)])
    files[f"{info}/RECORD"] = f"{record.getvalue()}{info}/RECORD,,\r\n".encode()
    tamper(files)

    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{release}-{tag}.whl"
    with zipfile.ZipFile(path, "w", compression) as archive:
        for member, content in files.items():
            archive.writestr(member, content)
    return path


def _bytes(content: bytes | str | Path) -> bytes:
    if isinstance(content, Path):
        return content.read_bytes()
    return content.encode() if isinstance(content, str) else content
