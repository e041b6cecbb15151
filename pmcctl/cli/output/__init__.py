"""Readings as text."""
