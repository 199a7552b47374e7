"""A module or a function against its port, which is another one or a dump."""
