"""Holds the version. Raise it whenever output changes, because that tells stored reports to rebuild."""

__version__ = "1.3.0"
