"""The failures that are the user's to mend. Each message names the thing, the cause and the way out."""

TROUBLE, INTERRUPTED = 2, 130  # exit codes


class UsageError(ValueError):
    """The request cannot be carried out as it was put."""


class ReadError(UsageError):
    """A file cannot be read. The message starts with its name."""
