"""The counter daemon. Importing this package loads nothing: pmcctl starts fast because of it."""

__version__ = "0.1.0"
