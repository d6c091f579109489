"""Prints results as text, CSV or JSON."""
