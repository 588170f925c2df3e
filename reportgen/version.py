"""Holds the version. Raise it whenever output changes, because that tells stored reports to rebuild."""

__version__ = "1.4.0"
