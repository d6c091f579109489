"""File system, CSV and SQLite utilities."""
