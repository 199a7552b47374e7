"""The release, stated once: packaging, --version and cluster workers all read it here."""

__version__ = "0.2.0"
