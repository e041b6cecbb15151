"""Measurements: their owners, totals and lives."""
