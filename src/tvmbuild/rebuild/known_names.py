"""The names of other projects that a build treats specially. known_names.toml explains each."""

from pathlib import Path
from typing import Literal

from tvmbuild import documents


class KnownNames(documents.Table, frozen=True):
    schema: Literal[1]
    version_from_git: frozenset[str]
    cxx_library_namespaces: frozenset[str]
    header_library_pattern: str
    one_in_a_process: tuple[str, ...]
    foreign_archive_pattern: str


KNOWN = documents.load(Path(__file__).with_suffix(".toml"), KnownNames)
