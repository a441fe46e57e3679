"""Every error that reaches a user, each with its exit status."""

from tvmbuild.redaction import redacted


class TvmbuildError(Exception):
    """The job could not be done. The message names the cause; `remedy` says what to try."""

    exit_status = 2

    def __init__(self, message: str, remedy: str | None = None) -> None:
        super().__init__(redacted(message))
        self.remedy = remedy and redacted(remedy)


class UsageError(TvmbuildError):
    """The arguments ask for something that cannot be done."""


class InputError(TvmbuildError):
    """A wheel, binary, archive or environment is missing or cannot be read."""


class ConfigError(TvmbuildError):
    """A file that users write or keep (recipe, stack, lock, policy) is invalid or stale."""


class FetchError(TvmbuildError):
    """A download failed, or its hash is not the one expected."""


class BuildError(TvmbuildError):
    """A build step ran and failed."""

    exit_status = 1
