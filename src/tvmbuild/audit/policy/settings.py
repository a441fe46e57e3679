"""A project's own settings for the audit: `[tool.tvmbuild]` in pyproject.toml, or tvmbuild.toml."""

import os
import re
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any, Literal

from tvmbuild import documents
from tvmbuild.audit.findings import Finding, Key, Severity
from tvmbuild.audit.fixes import Fix
from tvmbuild.audit.registry import rule_named
from tvmbuild.binary.mangling import NAMESPACE
from tvmbuild.documents import Table
from tvmbuild.errors import ConfigError, UsageError

SCHEMA = 1


class Ignore(Table, frozen=True):
    rule: str
    reason: str
    wheel: str | None = None
    member: str | None = None
    symbol: str | None = None
    expires: date | None = None
    """The last day on which it holds."""

    def __post_init__(self) -> None:
        _rule(self.rule)
        _filled(reason=self.reason, wheel=self.wheel, member=self.member, symbol=self.symbol)

    def __str__(self) -> str:
        narrowed = {"wheel": self.wheel, "member": self.member, "symbol": self.symbol}
        where = ", ".join(f"{key} {value}" for key, value in narrowed.items() if value)
        return self.rule_name + (f" ({where})" if where else "")

    @property
    def rule_name(self) -> str:
        return _rule(self.rule)

    def has_expired(self, today: date) -> bool:
        return self.expires is not None and self.expires < today


class ExportList(Table, frozen=True):
    member: str
    allow: tuple[str, ...]
    wheel: str | None = None

    def __post_init__(self) -> None:
        _filled(member=self.member, wheel=self.wheel)


class Settings(Table, frozen=True):
    schema: Literal[1]
    fail_on: Literal["error", "warning"] = "error"
    severity: dict[str, Severity] = {}
    forbidden_namespaces: tuple[str, ...] = ()
    ignore: tuple[Ignore, ...] = ()
    exports: tuple[ExportList, ...] = ()
    baseline: str | tuple[str, ...] = ()
    together: bool = False
    accept_unread: tuple[str, ...] = ()
    """The packages that an install may build from source, although the audit cannot read them."""

    def __post_init__(self) -> None:
        if len(set(map(_rule, self.severity))) < len(self.severity):
            raise ValueError("`severity` has one rule under two spellings")
        for name in [self.baseline] if isinstance(self.baseline, str) else self.baseline:
            _filled(baseline=name)
        for namespace in self.forbidden_namespaces:
            if not NAMESPACE.fullmatch(namespace):
                raise ValueError(
                    f"{namespace!r} in `forbidden-namespaces` is not a namespace, "
                    "such as 'absl' or 'google::protobuf'"
                )


@dataclass(frozen=True)
class Policy:
    path: Path | None = None
    settings: Settings = field(default_factory=lambda: Settings(schema=1))
    # UTC, so that a laptop and a CI runner agree on the day that an ignore ends.
    today: date = field(default_factory=lambda: datetime.now(UTC).date())

    @property
    def baselines(self) -> list[str]:
        """Each is a requirement, or a path from the folder of the policy's file."""
        named = self.settings.baseline
        folder = self.path.parent if self.path else Path()
        names = [named] if isinstance(named, str) else named
        return [name if "==" in name else str(folder / name) for name in names]

    @property
    def accepted_unread(self) -> set[str]:
        return {re.sub(r"[-_.]+", "-", name).lower() for name in self.settings.accept_unread}

    def severity_of(self, finding: Finding) -> Severity:
        """Return the severity that the policy gives a finding.

        A note stays a note, since it is harmless as it stands, like an export on Windows.
        """
        if finding.severity == Severity.NOTE:
            return finding.severity
        chosen = {_rule(name): level for name, level in self.settings.severity.items()}
        return chosen.get(finding.rule, finding.severity)

    def finding(
        self, rule: str, severity: Severity, message: str, *, key: Key, detail: str, fix: Fix
    ) -> Finding:
        """A finding on the policy itself."""
        assert self.path
        return Finding(rule, severity, self.path.name, None, message, detail, fix, key)


def load(path: Path) -> Policy:
    if policy := _read(path, named=True):
        return policy
    raise ConfigError(f"{path} has no [tool.tvmbuild] table")


def find() -> Policy:
    """The current folder's policy, or the nearest above it within the same git repository."""
    here = Path.cwd()
    folders = [here, *here.parents]
    depth = next((n for n, folder in enumerate(folders) if (folder / ".git").exists()), 0)
    for folder in (Path(*[".."] * level) for level in range(depth + 1)):
        if policy := in_folder(folder):
            return policy
    return Policy()


def in_folder(folder: Path) -> Policy | None:
    paths = (folder / name for name in ("tvmbuild.toml", "pyproject.toml"))
    found = [policy for path in paths if os.path.lexists(path) and (policy := _read(path))]
    if found[1:]:
        raise ConfigError(
            f"both {found[0].path} and {found[1].path} hold a policy",
            "keep one, or choose with --policy FILE",
        )
    return found[0] if found else None


def _read(path: Path, *, named: bool = False) -> Policy | None:
    data, origin = documents.read_toml(path), str(path)
    if path.name.lower() == "pyproject.toml" or "tool" in data:
        if path.name.lower() == "tvmbuild.toml" and (outside := sorted(data.keys() - {"tool"})):
            raise ConfigError(f"{path}: `{outside[0]}` is outside the [tool.tvmbuild] table")
        table = _tool_table(data, path)
        if table is None and path.name.lower() == "pyproject.toml":
            return None
        if table is None:
            raise ConfigError(f"{path} has no [tool.tvmbuild] table")
        # `tvmbuild build` reads that table. With nothing beside it, the file holds no policy.
        if table.pop("build", None) is not None and table.keys() <= {"schema"}:
            return Policy(path) if named else None
        data, origin = table, f"[tool.tvmbuild] in {path}"
    documents.check_schema(data, SCHEMA, origin)
    return Policy(path, documents.convert(data, Settings, origin))


def _tool_table(data: dict[str, Any], path: Path) -> dict[str, Any] | None:
    # Under a near name, a policy would be passed over without a word.
    for group, tools in data.items():
        if not isinstance(tools, dict):
            continue
        for name in tools:
            is_ours = re.sub("[-_]", "", name.lower()) == "tvmbuild"
            is_near = group.lower() in ("tool", "tools") and (group, name) != ("tool", "tvmbuild")
            if is_ours and is_near:
                raise ConfigError(f"{path} has [{group}.{name}]; did you mean [tool.tvmbuild]?")
    tools = data.get("tool")
    table = tools.get("tvmbuild") if isinstance(tools, dict) else None
    if table is not None and not isinstance(table, dict):
        raise ConfigError(f"{path}: `tool.tvmbuild` is not a table")
    return table


def _rule(name: str) -> str:
    try:
        return rule_named(name).name
    except UsageError as error:
        raise ValueError(f"{error} ({error.remedy})") from None


def _filled(**values: str | None) -> None:
    for key, value in values.items():
        if value is not None and not value.strip():
            raise ValueError(f"`{key}` is empty")
