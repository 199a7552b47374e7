"""The JSON that particular tools write. Each module's `read(document, file)` gives a set, or None if it is not its own."""
