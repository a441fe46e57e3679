"""Split requirements files into lines, so that findings and errors can point at them.

What the lines install is for the installer to say.
"""

import argparse
import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from packaging.requirements import InvalidRequirement, Requirement

from tvmbuild import documents, redaction
from tvmbuild.dists.index.candidates import release_of
from tvmbuild.dists.index.settings import LOCATIONS
from tvmbuild.dists.index.urls import as_url, filename_of, local_file
from tvmbuild.dists.requirements.spec import InstallSpec, Line, Location
from tvmbuild.errors import ConfigError, InputError

MAX_DEPTH = 50
MAX_SIZE = 32 << 20
MAX_LINE = 100_000

_FLAGS = ("no-index", "pre", "prefer-binary", "require-hashes", "no-require-hashes")
_PLACE = re.compile(
    r"(?:[\w.-]+\s*(?:\[[^\]]*\])?\s*@\s*(?=\S+[:/]))?(.*?)(?:\[[^\]]*\])?\s*(;.*)?"
)
_IS_PLACE = re.compile(r"^\.|[/\\]|\.(whl|zip|tar|tgz|tar\.(gz|bz2|xz))$", re.IGNORECASE)


class _Options(argparse.ArgumentParser):
    def __init__(self) -> None:
        super().__init__(add_help=False)
        for flags in (
            *("-i --index-url", "--extra-index-url", "-f --find-links", "--trusted-host"),
            *("--no-binary", "--only-binary", "--all-releases", "--only-final", "--use-feature"),
            *("-r --requirement", "-c --constraint", "-e --editable", "--hash"),
            *("-C --config-settings", "--global-option", "--install-option"),
        ):
            self.add_argument(*flags.split(), action="append", default=[])
        for flag in _FLAGS:
            self.add_argument(f"--{flag}", action="append_const", const="true", default=[])

    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


_OPTIONS = _Options()


def read(
    path: Path, text: str, spec: InstallSpec, lines: list[Line], parents: tuple[str, ...] = ()
) -> None:
    """Add to `lines` those of a file and of the files that it includes."""
    if (real := os.path.realpath(path)) in parents:
        raise ConfigError(f"{path} includes itself")
    if len(parents) >= MAX_DEPTH:
        raise ConfigError(f"{path}: files include each other more than {MAX_DEPTH} deep")
    if (real, lines is spec.lines) in spec.included:
        return
    spec.included.add((real, lines is spec.lines))
    spec.files.append(path)
    for location, line in _logical_lines(path, text):
        spelled, *rest = re.split(r"(?:^|\s)(?=-)", line, maxsplit=1)
        if len(line) > MAX_LINE or len(spelled) > MAX_LINE // 10:
            raise ConfigError(f"{location}: the line is too long to be a requirement")
        try:
            # Backslashes are kept, for the paths in a file that was written on Windows.
            words = shlex.split("".join(rest).replace("\\", "\\\\"))
            options = vars(_OPTIONS.parse_args(words))
        except ValueError as error:
            raise ConfigError(f"{location}: {error}") from None
        hashes, editables = tuple(map(str.lower, options.pop("hash"))), options.pop("editable")
        if not all(re.fullmatch(r"sha(256|384|512):[0-9a-f]+", digest) for digest in hashes):
            raise ConfigError(f"{location}: a --hash must look like sha256:HEX")
        lines += [parse(place, location, path.parent, is_editable=True) for place in editables]
        if spelled:
            lines.append(parse(spelled.strip(), location, path.parent, hashes))
            continue
        for name, value in ((k.replace("_", "-"), v) for k in options for v in options[k]):
            if name in ("requirement", "constraint") and (local_file(value) or "://" not in value):
                other = local_file(value) or Path(os.path.normpath(path.parent / value))
                into = lines if name == "requirement" else spec.constraints
                read(other, read_limited(other, location), spec, into, (*parents, real))
                if name == "requirement":
                    continue
                value = other.absolute().as_uri()
            elif name in LOCATIONS:
                value = as_url(value, path.parent if (path.parent / value).exists() else Path())
            written = f"--{name}" if name in _FLAGS else f"--{name} {value}"
            lines.append(Line(written, location, (name, value)))


def parse(
    text: str,
    location: Location | None,
    folder: Path = Path(),
    hashes: tuple[str, ...] = (),
    *,
    is_editable: bool = False,
) -> Line:
    """Return a requirement's line. A path that is not found is also tried in `folder`."""
    text = text.replace("${PROJECT_ROOT}", Path.cwd().as_posix())  # as uv and PDM have it
    found = _PLACE.fullmatch(text)
    place = found[1] if found and (is_editable or _IS_PLACE.search(found[1])) else ""
    if place and not (":" in place or Path(place).exists()) and (folder / place).exists():
        text, place = text.replace(place, str(folder / place), 1), str(folder / place)
    if place and ";" not in text and (path := local_file(as_url(place))) and not path.exists():
        kind = "wheel" if place.endswith(".whl") else "file or folder"
        raise InputError(f"{location or 'a target'}: there is no {kind} {place}")
    try:
        if place and text.startswith(place):
            release = release_of(filename_of(place))
            name = release[0] if release else "".join(re.findall(r"[#&]egg=([\w.-]+)", place))
            requirement = Requirement(name) if name else None
        else:
            requirement = Requirement(text)
    except (InvalidRequirement, RecursionError) as error:
        cause = str(error).partition("\n")[0]
        if odd := next((c for c in text if not c.isascii() or not c.isprintable()), None):
            cause += f"; it holds the character U+{ord(odd):04X}"
        shown = redaction.redacted(text)[:200]
        raise ConfigError(
            f"{location or 'a target'}: {shown!r} is not a requirement: {cause}",
            "write == for an exact version" if re.match(r"[\w.-]+\s*=\s*\d", text) else None,
        ) from None
    if is_editable:
        url = as_url(place)  # The installers differ in how a path with a space is quoted.
        text, place = f"-e {text.replace(place, url, 1)}", url
    written = " ".join([text, *(f"--hash={digest}" for digest in hashes)])
    return Line(written, location, None, requirement, place, hashes)


def read_limited(path: Path, origin: Location | None = None) -> str:
    """Return the text of a file or a pipe, after refusing a device or a file that is too large."""
    try:
        if path.is_char_device() or (path.is_file() and path.stat().st_size > MAX_SIZE):
            raise ConfigError(f"{path} is not a file of at most {MAX_SIZE >> 20} MiB")
        return documents.read_text(path)
    except ConfigError as error:
        raise ConfigError(f"{origin}: {error}" if origin else str(error), error.remedy) from None


def _logical_lines(path: Path, text: str) -> Iterator[tuple[Location, str]]:
    """Yield each line with its continuations joined, its comment cut and its variables filled."""
    parts: list[str] = []
    for number, line in enumerate(re.split(r"\r\n?|\n", text.rstrip()), 1):
        line = re.sub(r"(^|\s)#.*", "", line).rstrip()
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if whole := "".join(parts).strip():
                yield Location(path, number - len(parts) + 1), redaction.expand_variables(whole)
            parts = []
    if parts:
        raise ConfigError(f"{path} is cut off: its last line ends in a backslash")
    if re.search(r"--hash[= ]sha256:[0-9a-f]{0,63}\Z", text[-100:]):
        raise ConfigError(f"{path} is cut off: it ends in the middle of a hash")
