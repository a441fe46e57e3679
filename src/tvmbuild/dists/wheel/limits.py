"""The limits on a wheel's size, and the error for one member that cannot be read."""

from tvmbuild.errors import InputError

MAX_MEMBERS = 250_000
MAX_DIRECTORY_SIZE = 64 << 20
MAX_MEMBER_SIZE = 8 << 30
MAX_EXPANSION = 100
"""The limit on inflated size over file size, for a wheel that inflates to over 256 MiB."""
MAX_TEXT_SIZE = 64 << 20
"""The limit on a member that is held in memory: a metadata file or a Python source."""


class CorruptMemberError(InputError):
    """One member cannot be inflated. The caller adds which."""
