"""The failures that are the user's to mend. Each message names the thing, the cause and the way out."""


class UsageError(ValueError):
    """The request cannot be carried out as it was put."""


class ReadError(UsageError):
    """A file cannot be read. The message starts with its name."""
