"""Derives labels from annotations and label files."""
