"""What an audit is asked: one value for every option, whoever asks."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from tvmbuild.audit.policy.settings import Policy
from tvmbuild.audit.results import Installation
from tvmbuild.errors import UsageError

if TYPE_CHECKING:
    from tvmbuild.dists.distribution import Distribution
    from tvmbuild.platforms.targets import Target

Progress = Callable[[str], None]
"""Is told of each step as it begins."""


@dataclass(frozen=True)
class Request:
    targets: Sequence["str | Path | Distribution"] = ()
    """Wheels, folders of wheels, loose binaries, requirements, and what has been read already."""
    dependencies: Sequence["str | Path | Distribution"] = ()
    """These supply libraries to the targets, and are not judged."""
    together: bool = False
    """Also judge the targets as a set, in one process."""
    environment: Path | None = None
    """Judge its packages as a set, with each target in the place of the one that it replaces."""
    requirements: Sequence[Path] = ()
    """Judge as a set what an install of these files would give, with the targets added."""
    extras: Sequence[str] = ()
    groups: Sequence[str] = ()
    installation: Installation | None = None
    """Says that the targets are what `requirements` were resolved to."""
    target: "Target | None" = None
    """The machine whose rules are added."""
    platform: str | None = None
    python: str | None = None
    """With `platform`, it picks the wheel of a requirement."""
    policy: Policy = field(default_factory=Policy)
    baseline: Sequence[str | Path] | None = None
    """Saved baselines or earlier wheels, whose findings do not count. None for the policy's."""
    cache: bool = True
    confirm: bool = False
    """Run the statement of each error and warning. Only this makes an audit run anything."""
    rules: Collection[str] | None = None
    """Run only the rules of these names."""
    loaded_globally: Collection[Path] | None = None
    """The real paths of the libraries that a watched run of the environment put in the global
    scope. They take the place of what the Python source says."""
    with_snapshot: bool = False
    """Give the result what `--save-baseline` would write."""
    with_model: bool = False
    """Give the result the model that the rules saw."""

    def __post_init__(self) -> None:
        if self.requirements and (self.environment is not None or self.dependencies):
            raise UsageError("-r judges a whole install, so it takes neither --env nor --with")
        if self.confirm and (self.target or self.platform):
            raise UsageError(
                "--confirm runs the packages here, so it takes neither --target nor --platform"
            )
        if self.confirm and self.environment and (self.targets or self.dependencies):
            raise UsageError("--confirm runs an environment as it is: install the targets first")
        if self.confirm and not (self.is_set or self.requirements):
            raise UsageError("--confirm needs a process to run", "add --together, --env or -r")

    @property
    def baselines(self) -> Sequence[str | Path]:
        return self.policy.baselines if self.baseline is None else self.baseline

    @property
    def is_set(self) -> bool:
        """Whether the packages are judged as one process."""
        is_whole = self.environment is not None or self.installation is not None
        return is_whole or self.together or self.policy.settings.together
